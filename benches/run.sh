#!/usr/bin/env bash
# Measures the figures of docs/internals/performance.md, or those whose names are given: standard,
# tokens, loop, checkpoint, growth, resume, latency, memory, sandbox, data, batch, items, reuse. It
# needs Linux, Node.js 22, Python 3, git, GNU time, iproute2, Valgrind and bubblewrap, and installs
# the peers under target/. `soak` and `workers` are measured only if named; `workers` needs
# micromamba and curl. HANKWEAVE_BENCH_BINARY names a build to measure in place of the published one.
set -euo pipefail
cd "$(dirname "$0")/.."

export HANKWEAVE_BENCH_PEERS=${HANKWEAVE_BENCH_PEERS:-$PWD/target/peers}
npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$HANKWEAVE_BENCH_PEERS" \
  @anthropic-ai/claude-code@2.1.358 @earendil-works/pi-coding-agent@1.10.0 @openai/codex@0.177.3
python3 -m venv "$HANKWEAVE_BENCH_PEERS/python"
"$HANKWEAVE_BENCH_PEERS/python/bin/pip" install --quiet --disable-pip-version-check langgraph==1.3.6 \
  langchain==1.7.1 langchain-anthropic==1.9.3 langgraph-checkpoint-sqlite==3.2.0 dbos==3.9.0
features=()
if [[ " $* " == *" workers "* ]]; then
  features=(--features cluster)
  scripts/install_cluster.sh "$HANKWEAVE_BENCH_PEERS/cluster"
  export HANKWEAVE_TEST_CLUSTER=$HANKWEAVE_BENCH_PEERS/cluster/bin
fi
cargo bench --locked "${features[@]}" --bench figures --no-run
if [ -z "${HANKWEAVE_BENCH_BINARY:-}" ]; then
  scripts/build_release.sh "${features[@]}"
  export HANKWEAVE_BENCH_BINARY=$PWD/target/dist/hankweave
fi

# With loopback as their only network, the peers can reach nothing but the scripted server.
isolate=-rn
[ "$(id -u)" != 0 ] || isolate=-n
unshare "$isolate" sh -c 'ip link set lo up && exec "$@"' sh \
  cargo bench --offline --locked "${features[@]}" --bench figures -- "$@"
