"""Scripts a small model that calls attnops::attention, and saves it for a C++ program to load."""

import argparse
import warnings
from pathlib import Path

import torch


class CausalSelfAttention(torch.nn.Module):
    """(batch, length, width) -> (batch, length, width)."""

    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.in_proj = torch.nn.Linear(width, 3 * width)
        self.out_proj = torch.nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.in_proj(x).unflatten(2, (3 * self.num_heads, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        attended = torch.ops.attnops.attention(query, key, value, is_causal=True)
        output: torch.Tensor = self.out_proj(attended.transpose(1, 2).flatten(2))
        return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libattnops.so")
    parser.add_argument("model", type=Path, help="the file to write")
    arguments = parser.parse_args()
    if not arguments.library.is_file():
        parser.error(f"the library {arguments.library} does not exist")

    torch.ops.load_library(str(arguments.library))  # type: ignore[no-untyped-call, unused-ignore]
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", message=r"`torch\.jit\.\w+` is deprecated")
    scripted = torch.jit.script(CausalSelfAttention(width=64, num_heads=4))
    torch.jit.save(scripted, arguments.model)
    print(f"saved {arguments.model}")


if __name__ == "__main__":
    main()
