#!/usr/bin/env bash
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
pinned=$(sed -n 's/^torch==//p' "$root/requirements.txt")
releases=(2.11.0 "$pinned" 2.16.0)

usage() {
  cat <<EOF
Usage: scripts/check-pytorch.sh [RELEASE...] [-- TEST_ARGUMENT...]

Builds everything against each PyTorch release, with warnings as errors, and runs the tests there.
The default releases are ${releases[*]}. Each gets a folder of about 10 GB, build-torch-RELEASE,
but for the pinned one, which uses build and .venv.

The arguments after -- go to scripts/test.sh.
EOF
}

given=()
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ $1 == -* ]]; then
    usage
    [[ $1 == -h || $1 == --help ]]
    exit
  fi
  given+=("$1")
  shift
done
shift || true
((${#given[@]} == 0)) || releases=("${given[@]}")

verdict=0
outcomes=()
for release in "${releases[@]}"; do
  settings=(CI=true)
  if [[ $release != "$pinned" ]]; then
    settings+=(ATTNOPS_TORCH="$release" ATTNOPS_BUILD_DIR="$root/build-torch-$release")
  fi
  if env "${settings[@]}" "$root/scripts/test.sh" "$@"; then
    outcomes+=("PyTorch $release: passed")
  else
    outcomes+=("PyTorch $release: FAILED")
    verdict=1
  fi
done
printf '%s\n' "${outcomes[@]}"
exit "$verdict"
