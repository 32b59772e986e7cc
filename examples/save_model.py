"""Saves a small model that calls attnops, for `run_torchscript` or `run_aoti` to load."""

import argparse
import tempfile
import warnings
import zipfile
from pathlib import Path

import torch

import attnops

MARK = b"save_model.py"  # by which it knows its own files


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
        attended = attnops.attention(query, key, value, is_causal=True)
        output: torch.Tensor = self.out_proj(attended.transpose(1, 2).flatten(2))
        return output


def save_torchscript(model: torch.nn.Module, path: Path) -> None:
    warnings.filterwarnings("ignore", message=r"`torch\.jit\.\w+` is deprecated")
    torch.jit.save(torch.jit.script(model), path)


def save_aoti(model: torch.nn.Module, path: Path) -> None:
    any_size = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    program = torch.export.export(model, (torch.randn(2, 16, 64),), dynamic_shapes=(any_size,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))


def may_replace(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.is_file() and path.stat().st_size == 0
    with zipfile.ZipFile(path) as archive:
        return archive.comment == MARK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="AOTInductor if it ends in .pt2, else TorchScript")
    path = parser.parse_args().file
    if not path.parent.is_dir():
        parser.exit(1, f"file must be in a folder that exists, got {path}\n")
    if path.exists() and not may_replace(path):
        parser.exit(1, f"file must be new, empty or a model that this saved, got {path}\n")
    torch.manual_seed(0)
    save = save_aoti if path.suffix == ".pt2" else save_torchscript
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        whole = Path(folder, path.name)
        save(CausalSelfAttention(width=64, num_heads=4).eval(), whole)
        with zipfile.ZipFile(whole, "a") as archive:
            archive.comment = MARK
        if target.exists():
            whole.chmod(target.stat().st_mode)
        whole.replace(target)
    print(f"saved {path}", flush=True)


if __name__ == "__main__":
    main()
