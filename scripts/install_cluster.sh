#!/usr/bin/env bash
# Installs into DIR/bin the servers that the tests and benchmarks of workers need: Temporal, an S3
# server, and one that ignores conditional writes.
set -euo pipefail

[ -x "$1/bin/temporal" ] ||
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge temporalio-cli=1.7.0 seaweedfs=4.18 rclone
