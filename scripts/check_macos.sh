#!/usr/bin/env bash
# Type-checks and lints the macOS build on Linux, with tools that it installs into DIR. It needs
# micromamba. Zig builds the C dependencies; nothing is linked or run.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
[ -x "$1/bin/cargo" ] ||
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
    rust=1.96.0 "rust-std-$target=1.96.0" zig=0.15.2

# Zig has its own name for the target, and takes none of Apple's flags for it.
cat >"$1/bin/macos-cc" <<'SCRIPT'
#!/usr/bin/env bash
flags=()
while [ $# -gt 0 ]; do
  case $1 in
    -arch) shift ;;
    --target=* | -mmacosx-version-min=*) ;;
    *) flags+=("$1") ;;
  esac
  shift
done
exec zig cc -target aarch64-macos "${flags[@]}"
SCRIPT
chmod +x "$1/bin/macos-cc"

PATH=$1/bin:$PATH ZIG_GLOBAL_CACHE_DIR=$1/zig-cache \
  CC_aarch64_apple_darwin=macos-cc AR_aarch64_apple_darwin="zig ar" \
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc \
  cargo clippy --locked --target "$target" --target-dir "$1/build" -- -D warnings
