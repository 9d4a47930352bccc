#!/usr/bin/env bash
# Makes docs/report.png from the example. Needs Chromium.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cargo run --quiet -- report --from examples/zones.yaml >"$folder/report.html"
# Chromium does not start as root with its sandbox.
as_root=()
((EUID != 0)) || as_root=(--no-sandbox)
chromium --headless "${as_root[@]}" --hide-scrollbars --host-resolver-rules='MAP * ~NOTFOUND' --no-proxy-server \
  --user-data-dir="$folder/profile" --window-size=1100,1030 --screenshot=docs/report.png "file://$folder/report.html"
