"""Counts the instructions in the CUDA kernels' main loops, beside PyTorch's FlashAttention-2."""

import argparse
import sys
from pathlib import Path

from sass_loops import Binary, Loop

ALLOWED = 1.1  # times FlashAttention-2's counts
OUR_KERNELS = {
    "ForwardKernel": "Forward",
    "QueryGradientKernel": "Query gradient",
    "KeyGradientKernel": "Key gradient",
}


def our_pattern(kernel: str, head_size: int) -> str:
    """With a plain loop: the shape's fifth number is there only if it is not 0."""
    return rf"{kernel}.*TensorCoreEngineILi{head_size}EXtl\w*?(Li\d+E){{5}}E"


def flash_pattern(kernel: str, head_size: int) -> str:
    """In bfloat16, on whole tiles, and with no option."""
    if kernel == "ForwardKernel":
        name, flags = "flash_fwd_kernel", "00001100"
    else:
        name, flags = "flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel", "0000110"
    switches = "".join(f"Lb{flag}E" for flag in flags)
    return rf"{name}I\w+?traitsILi{head_size}E\w*bfloat16\w*EE{switches}EEv"


def cells(ours: Loop, theirs: Loop) -> str:
    return (
        f"{ours.others:.1f}, {theirs.others:.1f} | {ours.cycles:.1f}, {theirs.cycles:.1f} | "
        f"{ours.branches}, {theirs.branches}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libattnops.so, built for sm_90")
    parser.add_argument("torch_cuda", type=Path, help="PyTorch's libtorch_cuda.so")
    parser.add_argument("--cuobjdump", default="cuobjdump", help="nvdisasm must lie beside it")
    arguments = parser.parse_args()
    library = Binary(arguments.cuobjdump, arguments.library)
    torch_cuda = Binary(arguments.cuobjdump, arguments.torch_cuda)

    print("| Loop | D | Others: ours, theirs | Cycles: ours, theirs | Branches: ours, theirs |")
    print("|---|--:|--:|--:|--:|")
    is_level = True
    for kernel, title in OUR_KERNELS.items():
        for head_size in (64, 128):
            ours = library.main_loop(our_pattern(kernel, head_size))
            theirs = torch_cuda.main_loop(flash_pattern(kernel, head_size))
            print(f"| {title} | {head_size} | {cells(ours, theirs)} |", flush=True)
            is_level &= ours.others <= ALLOWED * theirs.others
            is_level &= ours.cycles <= ALLOWED * theirs.cycles
    sys.exit(0 if is_level else f"A count is over {ALLOWED} times FlashAttention-2's.")


if __name__ == "__main__":
    main()
