#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/test.sh [--quick | --full] [CTEST_ARGUMENT...]

Sets up, builds everything, installs the Python package in .venv and runs the tests. Of the
exhaustive ones it runs a sample, as CI does.

  --quick  Build and run only the operators' quick tests: the loop for editing a kernel.
  --full   Run every case on every CPU path, under the sanitizers and in the emulator.

Other arguments go to ctest, as in: scripts/test.sh -R Causal
scripts/setup.sh lists the environment variables.
EOF
}

target=all
full_tests=OFF
ctest_arguments=()
for argument in "$@"; do
  case $argument in
    -h | --help)
      usage
      exit
      ;;
    --quick)
      target=attnops_tests
      ctest_arguments+=(-L quick)
      ;;
    --full) full_tests=ON ;;
    *) ctest_arguments+=("$argument") ;;
  esac
done

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
build_targets "$target"
if [[ $target == all ]]; then
  install_package
fi
ctest --test-dir "$build_dir" --output-on-failure --no-tests=error \
  --parallel "$CMAKE_BUILD_PARALLEL_LEVEL" "${ctest_arguments[@]}"
