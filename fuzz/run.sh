#!/usr/bin/env bash
# Usage: fuzz/run.sh [SECONDS] [GROUP...]
#
# Fuzzes each group, or all of them, for ten minutes or the SECONDS given. It needs cargo-fuzz and a
# C++ compiler. An input that fails is left in fuzz/artifacts; once it passes, add it to fuzz/seeds.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=600
if [[ ${1-} =~ ^[0-9]+$ ]]; then
  seconds=$1
  shift
fi
groups=("$@")
if [ $# -eq 0 ]; then
  for folder in fuzz/seeds/*; do groups+=("${folder##*/}"); done
fi

# Lets cargo-fuzz pass its flags to stable Rust.
export RUSTC_BOOTSTRAP=1
# So that the product's own versions of its dependencies are fuzzed.
cp Cargo.lock fuzz/Cargo.lock
build=(--strip-dead-code=true --sanitizer none --codegen-units 4)
cargo fuzz build "${build[@]}"

# In memory where that is possible, since the repair of a log syncs.
parent=${TMPDIR:-/tmp}
[ ! -w /dev/shm ] || parent=/dev/shm
scratch=$(mktemp -d "$parent/hankweave-fuzz.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

failed=()
for group in "${groups[@]}"; do
  mkdir -p "fuzz/corpus/$group"
  TMPDIR=$scratch cargo fuzz run "${build[@]}" "$group" "fuzz/corpus/$group" "fuzz/seeds/$group" -- \
    -max_total_time="$seconds" -max_len=4096 -timeout=20 -rss_limit_mb=2048 -print_final_stats=1 ||
    failed+=("$group")
done
if [ ${#failed[@]} -gt 0 ]; then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
