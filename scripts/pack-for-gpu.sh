#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/pack-for-gpu.sh ARCHIVE [GOOGLETEST]

Packs the working tree and GoogleTest's sources into ARCHIVE, a .tar.gz, for a machine with a GPU
and no network. There, run:

  tar xf ARCHIVE && attnops/scripts/gpu-check.sh results

GOOGLETEST is the folder of those sources (default: /usr/src/googletest, from the Debian package
googletest).
EOF
}

if (($# == 0 || $# > 2)) || [[ $1 == -* ]]; then
  usage
  [[ ${1:-} == -h || ${1:-} == --help ]]
  exit
fi
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
googletest=${2:-/usr/src/googletest}
if [[ ! -f $googletest/googletest/src/gtest-all.cc ]]; then
  echo "pack-for-gpu.sh: GOOGLETEST must be a folder of GoogleTest's sources, got '$googletest'." \
    "Install the Debian package googletest, or name a checkout." >&2
  exit 2
fi

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir "$staging/attnops"
git -C "$root" ls-files --cached --others --exclude-standard -z |
  tar -C "$root" --null --ignore-failed-read --files-from - --create |
  tar -C "$staging/attnops" --extract
cp -rL "$googletest" "$staging/attnops/googletest"
git -C "$root" describe --always --dirty >"$staging/attnops/COMMIT"
tar -C "$staging" --create --gzip attnops >"$1"
