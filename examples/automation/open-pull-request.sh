#!/bin/sh
# Reads a run's status JSON on stdin. If the run made a branch, pushes it and opens a pull request.
set -eu

status=$(cat)
field() { printf %s "$status" | jq -r "$1 // empty"; }

branch=$(field .branch.name)
[ -n "$branch" ] || exit 0
base=$(field .branch.base)
cd "$(field .data)"

git push origin "refs/heads/$branch"
# A run with nothing to do reports its branch again.
if [ -z "$(gh pr list --head "$branch" --json number --jq '.[].number')" ]; then
  gh pr create --draft --fill --head "$branch" ${base:+--base "$base"}
fi
