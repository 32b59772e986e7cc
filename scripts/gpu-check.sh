#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/gpu-check.sh RESULTS_DIR [STAGE...]

Builds against the PyTorch that is installed, with no network, and checks the CUDA kernels on the
GPU. Each stage writes RESULTS_DIR/STAGE.log as it goes. By default all run, in this order:

  build       the library and the tests, for the GPU that is present
  primitives  mma, ldmatrix, cp.async and the conversions
  cases       the case table, the breaking inputs and the random cases
  runtime     streams, CUDA graphs, autocast and the absence of waits (needs pytest)
  modules     each model against the CPU, short training runs, and TorchScript archives
  sanitizer   compute-sanitizer's memcheck and racecheck
  bench       times beside each native back end, also as bench.json

  PYTHON             an interpreter with PyTorch (default: python3)
  ATTNOPS_BUILD_DIR  the build folder (default: build-gpu)
  ATTNOPS_SOURCES    a folder that holds googletest/, if GoogleTest is not installed
  CUDAARCHS          the architectures, if not those of the GPUs that are present

It exits with 1 if a stage failed, and else with 77 if one was skipped for want of a GPU.
EOF
}

readonly skipped=77
all_stages=(build primitives cases runtime modules sanitizer bench)

if (($# == 0)) || [[ $1 == -* ]]; then
  usage
  [[ ${1:-} == -h || ${1:-} == --help ]]
  exit
fi
results=$(realpath -m "$1")
shift
for stage in "$@"; do
  if [[ " ${all_stages[*]} " != *" $stage "* ]]; then
    echo "gpu-check.sh: a stage must be one of ${all_stages[*]}, got '$stage'" >&2
    exit 2
  fi
done
(($# > 0)) || set -- "${all_stages[@]}"

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$(realpath -m "${ATTNOPS_BUILD_DIR:-$root/build-gpu}")
python=${PYTHON:-python3}
tests=("$build_dir/bin/attnops_gpu_tests" --device=cuda --gtest_brief=1)
export ATTNOPS_LIBRARY=$build_dir/lib/libattnops.so PYTHONUNBUFFERED=1 OMP_WAIT_POLICY=passive

stage_build() {
  local torch_prefix
  torch_prefix=$("$python" -c 'import torch; print(torch.utils.cmake_prefix_path)')
  nvidia-smi || true
  git -C "$root" describe --always --dirty || true
  cmake -S "$root" -B "$build_dir" -DCMAKE_PREFIX_PATH="$torch_prefix" -DATTNOPS_CUDA=ON \
    -DATTNOPS_BUILD_TESTS=ON -DATTNOPS_SANITIZED_TESTS=OFF -DATTNOPS_EMULATOR_TESTS=OFF \
    -DATTNOPS_CUDA_COMPILE_CHECKS=OFF -G Ninja \
    -DATTNOPS_GOOGLETEST_DIR="${ATTNOPS_SOURCES:+$(realpath "$ATTNOPS_SOURCES")/googletest}"
  cmake --build "$build_dir" --target attnops attnops_gpu_tests attnops_nn_tests
}

stage_primitives() {
  "${tests[@]}" --gtest_filter='Primitives.*'
}

stage_cases() {
  "${tests[@]}"
}

skip_without_gpu() {
  "$python" -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else $skipped)"
}

stage_runtime() {
  skip_without_gpu
  "$python" -m pytest -q -rs -p no:cacheprovider "$root/tests/python/test_cuda.py"
}

stage_modules() {
  skip_without_gpu
  "$build_dir/bin/attnops_nn_tests" --gtest_filter='Cuda/*' | tee "$build_dir/modules.txt"
  # PyTorch sees a GPU, so a skip means that the tests were not linked for it.
  ! grep -q SKIPPED "$build_dir/modules.txt"
}

stage_sanitizer() {
  "${tests[@]}" --gtest_filter='Primitives.*'
  # Without PyTorch's cache, each tensor is an allocation whose bounds memcheck knows.
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=run_blocks "${tests[@]}" \
      --gtest_filter='Cuda/Tiling.*options*:*Lengths.*:ManyHeads.*'
  done
}

stage_bench() {
  "$python" "$root/benchmarks/python/gpu_bench.py" "$ATTNOPS_LIBRARY" --json "$results/bench.json"
}

mkdir -p "$results"
verdict=0
for stage in "$@"; do
  start=$SECONDS
  set +e
  (
    set -e
    "stage_$stage"
  ) 2>&1 | tee "$results/$stage.log"
  status=${PIPESTATUS[0]}
  set -e
  case $status in
    0) outcome=passed ;;
    "$skipped") outcome=skipped verdict=$((verdict == 0 ? skipped : verdict)) ;;
    *) outcome=FAILED verdict=1 ;;
  esac
  echo "$stage: $outcome in $((SECONDS - start)) s" | tee -a "$results/summary.txt"
  if [[ $stage == build && $status != 0 ]]; then
    break
  fi
done
exit "$verdict"
