#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/lint.sh [--format] [PATH_REGEX...]

Runs clang-format, ruff, mypy and clang-tidy, at pinned versions that it installs in .venv.

  --format    Rewrite the sources with the two formatters, and stop.
  PATH_REGEX  Give clang-tidy only the source files that match.
EOF
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
cd "$root"

clang_tools=$venv/tools/clang-tools/bin
if [[ ! -x $clang_tools/clang-tidy ]]; then
  fetch_packages "$venv/tools" clang-tools
fi

sources() {
  git ls-files --cached --others --exclude-standard -z -- "$@"
}

if [[ ${1:-} == --format ]]; then
  sources '*.h' '*.hpp' '*.cpp' '*.cu' | xargs -0 "$clang_tools/clang-format" -i
  ruff format
  exit
fi

sources '*.h' '*.hpp' '*.cpp' '*.cu' | xargs -0 "$clang_tools/clang-format" --dry-run --Werror
ruff format --check
ruff check
sources '*.py' ':!tests' | xargs -0 mypy --strict &
mypy_job=$!
trap 'kill $mypy_job 2>/dev/null || true' EXIT

# A configuration of its own, since clang cannot read GCC's precompiled headers.
build_dir=$build_dir/lint
configure_build -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DATTNOPS_SANITIZED_TESTS=OFF
tidy=("$python" "$clang_tools/run-clang-tidy" -quiet -hide-progress -p "$build_dir"
  -clang-tidy-binary "$clang_tools/clang-tidy" -j "$CMAKE_BUILD_PARALLEL_LEVEL"
  -config-file "$root/.clang-tidy" -extra-arg=-Wreserved-identifier)

# Most of a file's time would go to parsing LibTorch's headers, so clang precompiles them once.
header=$build_dir/libtorch.pch
header_flags=(-O0 -fPIC -fopenmp -fvisibility=hidden -fvisibility-inlines-hidden)
printf '#include <torch/%s.h>\n' library serialize nn/cloneable nn/modules/{embedding,linear} \
  csrc/autograd/custom_function csrc/jit/serialization/import >"$header.h"
"$clang_tools/clang++-22" -x c++-header -std=c++20 -DNDEBUG -DFMT_HEADER_ONLY "${header_flags[@]}" \
  -isystem "$site_packages/torch/include" \
  -isystem "$site_packages/torch/include/torch/csrc/api/include" \
  -fpch-instantiate-templates "$header.h" -o "$header" &
header_job=$!

light='csrc/(cpu|cuda)/|tests/(core|emulator|examples)/|examples_text|transcribe_parts|attnops_tokenizers|benchmarks/(common|cuda)/'
without_libtorch=".*/($light|attnops_bench.dir/Unity/unity_other|peak\.)|.*\.cu$"
status=0
"${tidy[@]}" -source-filter "$without_libtorch" "$@" || status=1
wait "$header_job"
header_flags+=(-include-pch "$header")
"${tidy[@]}" -source-filter "(?!$without_libtorch)" "${header_flags[@]/#/-extra-arg=}" "$@"
wait "$mypy_job"
exit $status
