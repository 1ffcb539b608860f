#!/usr/bin/env bash
# Measures the figures of docs/internals/performance.md, or those whose names are given: standard,
# tokens, loop, checkpoint, latency, memory, sandbox, data. It needs Linux, Node.js 22, git,
# GNU time, iproute2 and bubblewrap, and installs the peers under target/.
set -euo pipefail
cd "$(dirname "$0")/.."

export HANKWEAVE_BENCH_PEERS=${HANKWEAVE_BENCH_PEERS:-$PWD/target/peers}
npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$HANKWEAVE_BENCH_PEERS" \
  @anthropic-ai/claude-code@2.1.358 @earendil-works/pi-coding-agent@1.10.0 @openai/codex@0.177.3
cargo bench --locked --bench figures --no-run

# With loopback as their only network, the peers can reach nothing but the scripted server.
isolate=-rn
[ "$(id -u)" != 0 ] || isolate=-n
unshare "$isolate" sh -c 'ip link set lo up && exec "$@"' sh \
  cargo bench --offline --locked --bench figures -- "$@"
