#!/usr/bin/env bash
# One stage of gpu-check.sh, which documents them. Arguments: STAGE RESULTS_DIR REHEARSES(ON|OFF)
set -euo pipefail

readonly skipped=77 stage=$1 results=$2 rehearses=$3
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$(realpath -m "${ATTNOPS_BUILD_DIR:-$root/build-gpu}")
python=${PYTHON:-python3}
export ATTNOPS_LIBRARY=$build_dir/lib/libattnops.so PYTHONUNBUFFERED=1 OMP_WAIT_POLICY=passive
export PYTHONPATH=$root/python:$root/tests/support/python:$build_dir/metadata${PYTHONPATH:+:$PYTHONPATH}

test_program=attnops_gpu_tests device=cuda tuner=attnops_tune suites='Cuda/*'
if [[ $rehearses == ON ]]; then
  test_program=attnops_emulator_tests device=cpu tuner=attnops_emulated_tune suites='Cpu/*'
fi
tests=("$build_dir/bin/$test_program" "--device=$device" --gtest_color=no)

# build TARGET...: as much of them as compiles.
build() {
  local torch_prefix googletest=
  torch_prefix=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").origin)')
  if [[ -n ${ATTNOPS_SOURCES:-} || -d $root/googletest ]]; then
    googletest=$(realpath "${ATTNOPS_SOURCES:-$root}/googletest")
  fi
  cmake -S "$root" -B "$build_dir" -G Ninja -DCMAKE_PREFIX_PATH="$(dirname "$torch_prefix")" \
    -DATTNOPS_CUDA=ON -DATTNOPS_BUILD_TESTS=ON -DATTNOPS_SANITIZED_TESTS=OFF \
    -DATTNOPS_EMULATOR_TESTS="$rehearses" -DATTNOPS_CUDA_COMPILE_CHECKS=OFF \
    -DATTNOPS_GOOGLETEST_DIR="$googletest"
  cmake --build "$build_dir" --target "$@" -- -k 0
}

needs_gpu() {
  if [[ $rehearses == OFF ]] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    echo "Skipped: there is no GPU"
    exit $skipped
  fi
}

# Passes on all of GoogleTest's lines but those of tests that pass. At the end, even if the time ran
# out, it names the tests that crashed or hung, and gives a total.
tally() {
  trap '' TERM
  local -A running=() count=([OK]=0 [FAILED]=0 [SKIPPED]=0)
  local line
  while IFS= read -r line; do
    if [[ $line =~ ^\[\ RUN\ +\]\ (.+) ]]; then
      running[${BASH_REMATCH[1]}]=1
    elif [[ $line =~ ^\[\ +(OK|FAILED|SKIPPED)\ +\]\ ([^ ,]+).*ms\)$ ]]; then
      local outcome=${BASH_REMATCH[1]} name=${BASH_REMATCH[2]}
      count[$outcome]=$((count[$outcome] + 1))
      unset 'running[$name]'
      [[ $outcome == OK ]] || echo "$outcome $name"
    elif [[ ! $line =~ ^(\[[-=\ ]|Note:\ |$) ]]; then
      printf '%s\n' "$line"
    fi
  done
  for line in "${!running[@]}"; do
    echo "UNFINISHED $line"
  done
  echo "Total: ${count[OK]} passed, ${count[FAILED]} failed, ${count[SKIPPED]} skipped," \
    "${#running[@]} unfinished"
  ((count[OK] > 0))
}

# in_shards COUNT COMMAND...: a GoogleTest program, since its float64 references take one core each.
in_shards() {
  local count=$1
  shift
  # A shell stands between, since xargs would stop waiting once a shard dies of a signal.
  seq 0 $((count - 1)) |
    OMP_NUM_THREADS=1 GTEST_TOTAL_SHARDS=$count xargs -P "$count" -I{} \
      env GTEST_SHARD_INDEX={} bash -c '"$@" || exit 1' shard "$@" 2>&1 | tally
}

stage_build() {
  # The Python package runs from the tree, and this gives it a version.
  mkdir -p "$build_dir/metadata/attnops-0.dist-info"
  printf 'Name: attnops\nVersion: 0\n' >"$build_dir/metadata/attnops-0.dist-info/METADATA"
  build attnops attnops_gpu_tests "$test_program" attnops_nn_tests
}

stage_primitives() {
  in_shards 1 "${tests[@]}" --gtest_filter='Primitives*'
}

stage_bench() {
  "$python" "$root/benchmarks/python/gpu_bench.py" "$ATTNOPS_LIBRARY" --targets \
    --json "$results/bench.json" $([[ $rehearses == OFF ]] || echo --rehearse)
}

stage_cases() {
  local left_out='*/PlantedError.*'
  if [[ $rehearses == ON ]]; then
    left_out+=':Large/*'
  fi
  # Shuffled, so that a run that is cut short has still seen every kind.
  in_shards "$(nproc)" "${tests[@]}" --gtest_filter="-$left_out" --gtest_shuffle --gtest_random_seed=1
}

stage_runtime() {
  local status=0
  # pytest explains failures at its end, so a hang in NCCL must not share a run with the others.
  for chosen in 'not nccl' nccl; do
    "$python" -m pytest -v -rsf --tb=short -k "$chosen" "$root/tests/runtime/test_cuda.py" || status=1
  done
  ((status == 0))
  [[ $rehearses == OFF ]] || exit $skipped
}

stage_python() {
  "$python" -m pytest -v -rsf --tb=short -k "$device" "$root/tests/runtime/test_devices.py"
}

stage_modules() {
  in_shards 4 "$build_dir/bin/attnops_nn_tests" --gtest_color=no --gtest_filter="$suites"
}

stage_sanitizer() {
  local filter='Cuda/Tiling.*options_64*:Cuda/Tiling.*plain*BFloat16:DenseMask.*' status=0
  filter+=':Flex.*:Random/RandomFunctions.*/1:Random/NarrowKeys.*/1?:Grid.A*'
  for tool in memcheck racecheck; do
    local sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=run_blocks)
    [[ $rehearses == OFF ]] || sanitizer=()
    # Without PyTorch's cache, each tensor is an allocation whose bounds memcheck knows.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 in_shards 4 "${sanitizer[@]}" "${tests[@]}" \
      --gtest_filter="$filter" || status=1
  done
  return $status
}

stage_tune() {
  build attnops_tune "$tuner"
  needs_gpu
  "$build_dir/bin/$tuner"
}

[[ $stage == build || $stage == tune ]] || needs_gpu
"stage_$stage"
