#!/usr/bin/env bash
# Builds a release's files for this Linux machine's processor: a static command, and a wheel and npm
# packages that hold it and need only glibc 2.17.
#
# Usage: .github/linux.sh OUT [PROFILE]
#
# It needs Rust's musl target, and maturin[zig] and cargo-zigbuild from PyPI. Zig does the linking,
# since it has musl and every old glibc.
set -euo pipefail
mkdir -p "${1:?usage: .github/linux.sh OUT [PROFILE]}"
out=$(realpath "$1") profile=${2:-release}
cd "$(dirname "$0")/.."

gnu=$(uname -m)-unknown-linux-gnu musl=$(uname -m)-unknown-linux-musl
target=${CARGO_TARGET_DIR:-target} folder=${profile/#dev/debug}
command=$target/$musl/$folder/truetally

cargo zigbuild --locked --profile "$profile" --target "$musl" --package truetally
platform=$(node --print 'process.platform + "-" + process.arch')
tar -czf "$out/truetally-$platform-command.tar.gz" LICENSE -C "$target/$musl/$folder" truetally

# pyproject.toml names this folder for the wheel's command.
data=target/made-by-pip-wheel
trap 'rm -rf "$data"' EXIT
install -D "$command" "$data/scripts/truetally"
maturin build --locked --profile "$profile" --zig --compatibility manylinux2014 --out "$out"

cargo zigbuild --locked --profile "$profile" --target "$gnu.2.17" --package truetally-node
install "$command" "$target/$gnu/$folder"
node bindings/node/pack.mjs "$out" "$target/$gnu/$folder"
