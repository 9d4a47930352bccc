# shellcheck shell=bash
# What the release's scripts share. Each works in the top of the repository, and writes to DIST, or else to dist/.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

dist=${DIST:-dist}
mkdir -p "$dist"
# shellcheck disable=SC2034 # The scripts read it.
version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q;}' Cargo.toml)

die() {
  echo "$0: $*" >&2
  exit 1
}

# The section of CHANGELOG.md for this version, without its heading.
changes() {
  awk -v heading="## $version" '/^## / { inside = ($0 == heading); next } inside' CHANGELOG.md
}
