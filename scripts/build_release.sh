#!/usr/bin/env bash
# Builds target/dist/hankweave, the binary that is published. Its arguments go to cargo, as in
# `--features cluster`. On Linux it needs Python 3 and Valgrind.
set -euo pipefail
cd "$(dirname "$0")/.."

linker=()
[ "$(uname)" != Linux ] || linker=(-C "linker=$PWD/scripts/ordering_linker.py" -C linker-flavor=gcc)
cargo rustc --locked --profile dist --bin hankweave "$@" -- ${linker[@]+"${linker[@]}"}
