name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Advisories appear without any commit.
  schedule:
    - cron: "17 4 * * 1"
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    # The run on kind is untried. It should hold up a release only once it has passed.
    continue-on-error: ${{ matrix.command == 'tests/e2e/kind' }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/lint, .ci/advisories, tests/run, tests/e2e/kind]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - name: Allow the user namespaces that the chart's tests need
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.command }}
