#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/gpu-check.sh [--rehearse] RESULTS_DIR [STAGE...]

Builds against the PyTorch that is installed, with no network, and checks the CUDA kernels on the
GPU. By default all stages but the last run, in this order. Their limits add up to 8 minutes.

  Stage       Seconds  Writes         Does
  build       ${limits[build]}      build.log      the library and the tests, for the GPU that is present
  primitives  ${limits[primitives]}       tests.log      mma, ldmatrix, cp.async and the conversions
  bench       ${limits[bench]}       bench.log      times beside each native back end, also as bench.json
  cases       ${limits[cases]}       tests.log      the case table, breaking inputs and random cases
  runtime     ${limits[runtime]}       tests.log      streams, CUDA graphs, autocast and NCCL (needs pytest)
  python      ${limits[python]}       tests.log      every operator and Python entry against the CPU (needs pytest)
  modules     ${limits[modules]}       tests.log      each model against the CPU, training, and TorchScript
  sanitizer   ${limits[sanitizer]}       sanitizer.log  compute-sanitizer's memcheck and racecheck
  tune        ${limits[tune]}      tune.log       builds the kernels alone in several tile shapes, and times them

Each stage writes as it goes, and ends with a line in summary.txt. One that fails or runs out of
time does not stop the others.

  --rehearse           with no GPU: the emulator and the CPU stand in for it
  PYTHON               an interpreter with PyTorch (default: python3)
  ATTNOPS_BUILD_DIR    the build folder (default: build-gpu)
  ATTNOPS_SOURCES      a folder that holds googletest/ (default: the tree, if it was packed)
  ATTNOPS_TIME_FACTOR  a whole number that multiplies the limits, which suit 16 cores
  CUDAARCHS            the architectures, if not those of the GPUs that are present

It exits with 1 if a stage failed or ran out of time, and else with 77 if one was skipped.
EOF
}

readonly skipped=77
default_stages=(build primitives bench cases runtime python modules sanitizer)
declare -A limits=([build]=150 [primitives]=15 [bench]=90 [cases]=80 [runtime]=35 [python]=20
  [modules]=40 [sanitizer]=50 [tune]=300)

rehearses=OFF
if [[ ${1:-} == --rehearse ]]; then
  rehearses=ON
  shift
fi
if (($# == 0)) || [[ $1 == -* ]]; then
  usage
  [[ ${1:-} == -h || ${1:-} == --help ]]
  exit
fi
results=$(realpath -m "$1")
shift
for stage in "$@"; do
  if [[ " ${!limits[*]} " != *" $stage "* ]]; then
    echo "gpu-check.sh: a stage must be one of ${default_stages[*]} tune, got '$stage'" >&2
    exit 2
  fi
done
(($# > 0)) || set -- "${default_stages[@]}"
time_factor=${ATTNOPS_TIME_FACTOR:-1}
if [[ ! $time_factor =~ ^[1-9][0-9]{0,3}$ ]]; then
  echo "gpu-check.sh: ATTNOPS_TIME_FACTOR must be from 1 to 9999, got '$time_factor'" >&2
  exit 2
fi

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
commit=$(cat "$root/COMMIT" 2>/dev/null || git -C "$root" describe --always --dirty || true)
mkdir -p "$results"
{
  echo "attnops $commit, $(date -u '+%F %R') UTC, $(nproc) cores"
  if [[ $rehearses == ON ]]; then
    echo "A rehearsal: nothing runs on a GPU"
  else
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || echo "No GPU"
  fi
} | tee -a "$results/summary.txt"

trap 'kill -- -$group 2>/dev/null; exit 130' INT TERM
verdict=0
for stage in "$@"; do
  case $stage in
    primitives | cases | runtime | python | modules) log=tests.log ;;
    *) log=$stage.log ;;
  esac
  start=$SECONDS
  status=0
  echo "== $stage" >>"$results/$log"
  # timeout starts a process group, and signals all of it. Its last lines may take a moment.
  timeout --kill-after=2 $((limits[$stage] * time_factor)) \
    "$root/scripts/gpu-stage.sh" "$stage" "$results" $rehearses </dev/null \
    >>"$results/$log" 2>&1 &
  group=$!
  wait $group || status=$?
  for _ in {1..20}; do
    kill -0 -- -$group 2>/dev/null && sleep 0.1
  done
  kill -KILL -- -$group 2>/dev/null || true
  case $status in
    0) outcome=passed ;;
    "$skipped") outcome=skipped verdict=$((verdict == 0 ? skipped : verdict)) ;;
    124) outcome="RAN OUT OF TIME" verdict=1 ;;
    *) outcome=FAILED verdict=1 ;;
  esac
  {
    echo "$stage: $outcome in $((SECONDS - start)) s"
    for telling in '^(FAILED|UNFINISHED|ERROR|Skipped)|[Ee]rror[: ]|WRONG|No such file' \
      '^Total: |SUMMARY|^=+ .* in [0-9.]+s'; do
      tac "$results/$log" | sed '/^== /Q' | tac | grep -E -m 12 "$telling" |
        cut -c 1-200 | sed 's/^/    /' || true
    done
  } | tee -a "$results/summary.txt"
done
exit "$verdict"
