#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<EOF
Usage: scripts/demo.sh [--steps N | --seconds N] [--seed N]

Sets up and builds attnops, trains an encoder-decoder to pronounce English words, exports it, runs
the archive from C++, and times the operator against PyTorch's own. Training takes a fixed number of
steps, so a busy machine is slower but learns the same.

The arguments go to \`seq2seq train\`, whose --help lists more.
scripts/setup.sh lists the environment variables.
EOF
}

heading() {
  printf '\n== %s\n' "$1"
}

for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    usage
    exit
  fi
done

heading "Setting up and building"
if ! nvidia-smi --list-gpus &>/dev/null; then
  export ATTNOPS_CUDA=${ATTNOPS_CUDA:-OFF}
fi
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
build_targets seq2seq run_torchscript attnops_bench

heading "Training attnops::nn::EncoderDecoder on the CMU Pronouncing Dictionary"
model=$build_dir/pronounce.pt
"$build_dir/bin/seq2seq" train --out "$model" --overwrite "$@"

heading "Decoding with a beam, and the letters that each phoneme attended to"
echo attention | "$build_dir/bin/seq2seq" decode --model "$model" --beam 4 --heat-map

heading "Exporting it as TorchScript, and running that on a few letters"
"$build_dir/bin/seq2seq" export --model "$model" --out "$build_dir/pronounce_script.pt"
"$build_dir/bin/run_torchscript" "$build_dir/pronounce_script.pt" --tokens 3 4 5 6

heading "How many times as fast attnops is as PyTorch's own attention, on this machine"
"$build_dir/bin/attnops_bench" --quick --time-only
