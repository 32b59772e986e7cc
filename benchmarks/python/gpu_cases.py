"""The CUDA benchmark's cases, and the ways to compute each."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import graph_cases
import torch
from neighborhood_cases import CASES as GRIDS
from neighborhood_cases import step, stock_way
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

BACK_ENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}
GRAPHS = {f"{name}-graph": name for name in ("citations", "molecules", "large", "hub")}
REACH = 128  # of a window and of a relative bias


@dataclass(frozen=True)
class Case:
    kind: str
    shape: tuple[int, int, int, int, int]  # B, H, L, S, D
    train: bool
    target: float
    against: str  # a native way, "best" of them, or "copy" for the device's bandwidth
    dtype: torch.dtype = torch.bfloat16

    def shrunk(self, divisor: int) -> "Case":
        batch, heads, queries, keys = (max(1, size // divisor) for size in self.shape[:4])
        return replace(self, shape=(batch, heads, queries, keys, self.shape[4]))


def all_cases() -> Iterator[Case]:
    for length in (4096, 1024, 16384):
        for dim in (64, 128):
            shape = (16384 // length, 2048 // dim, length, length, dim)
            for train in (False, True):
                share_of_flash = 0.85 if train else 0.95
                yield Case("dense", shape, train, share_of_flash, "flash")
                yield Case("causal", shape, train, share_of_flash, "flash")
                yield Case("float32", shape, train, 1, "efficient", torch.float32)
                if length == 16384:
                    yield Case("window", shape, train, 15, "best")
                elif train:
                    yield Case("learned-bias", shape, train, 1.5, "best")
                    yield Case("relative-bias", shape, train, 1.5, "best")
    yield Case("additive", (32, 1, 256, 256, 256), True, 10, "plain")
    yield Case("weights", (4, 16, 2048, 2048, 64), False, 1, "plain")
    yield Case("block-mask", (1, 16, 8192, 8192, 64), True, 1, "best")
    for dim in (32, 96):
        yield Case(f"head-{dim}", (4, 16, 4096, 4096, dim), True, 0.85, "flash")
    for kind in ("image", "large", "video", "swin"):
        grid = GRIDS[kind]
        shape = (
            8 * grid.batch,
            grid.heads,
            math.prod(grid.sizes),
            math.prod(grid.kernel),
            grid.depth,
        )
        for train in (False, True):
            yield Case(kind, shape, train, 10, "stock")
    for kind, name in GRAPHS.items():
        graph = graph_cases.CASES[name]
        for train in (False, True):
            yield Case(
                kind, (1, graph.heads, graph.nodes, graph.edges, graph.depth), train, 4, "stock"
            )
    yield Case("decode", (8, 16, 1, 16384, 128), False, 0.8, "copy")
    yield Case("narrow-decode", (8, 16, 1, 16384, 128), False, 0.8, "copy")
    for train in (False, True):
        for kind in ("flex-mask", "flex-score"):
            yield Case(kind, (1, 16, 8192, 8192, 64), train, 1, "best")


def grid_ways_of(case: Case, device: torch.device) -> dict[str, Callable[[], object]]:
    """The shape's L is the pixels, and its S a window's. A shrunk case has one window."""
    grid = replace(GRIDS[case.kind], batch=case.shape[0], heads=case.shape[1])
    if case.shape[2] < math.prod(grid.sizes):
        grid = grid.with_sizes(*grid.kernel)
    inputs = grid.inputs(device=device, dtype=case.dtype, requires_grad=case.train)
    return {
        "attnops": step(grid.ours, inputs),
        "stock": step(stock_way(grid, device, case.dtype), inputs),
    }


def graph_ways_of(case: Case, device: torch.device) -> dict[str, Callable[[], object]]:
    """The shape's L is the nodes, and its S the edges."""
    _, heads, nodes, edges, _ = case.shape
    graph = replace(graph_cases.CASES[GRAPHS[case.kind]], nodes=nodes, edges=edges, heads=heads)
    inputs = graph.inputs(device=device, dtype=case.dtype, requires_grad=case.train)
    edge_index = graph.edge_index(device)
    ways = {"attnops": graph_cases.ours, "stock": graph_cases.plain}
    return {name: step(partial(way, edge_index), inputs) for name, way in ways.items()}


def flex_way(kind: str, table: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Callable[[], Any]:
    """`table` has ALiBi's slope for each head, or else the document of each token."""
    import attnops  # Not at the top, where it would load another library than the one to time.

    if kind == "flex-score":
        return partial(
            attnops.flex_attention, q, k, v, lambda s, b, h, i, j: s - table[h] * (i - j).abs()
        )
    mask = attnops.create_block_mask(
        lambda b, h, i, j: table[i] == table[j], None, None, q.size(2), k.size(2), q.device
    )
    return partial(attnops.flex_attention, q, k, v, block_mask=mask)


def ways_of(case: Case, device: torch.device) -> dict[str, Callable[[], object]]:
    """Ours and native's, on the same tensors. Masks are built here, outside the timing."""
    if case.kind in GRIDS:
        return grid_ways_of(case, device)
    if case.kind in GRAPHS:
        return graph_ways_of(case, device)
    batch, heads, queries, keys, dim = case.shape
    draw = partial(torch.randn, device=device, dtype=case.dtype, requires_grad=case.train)
    q, k, v = (draw(batch, heads, rows, dim) for rows in (queries, keys, keys))
    if case.kind == "weights":
        return {
            "attnops": partial(torch.ops.attnops.attention_weights, q, k),
            "plain": lambda: (q * dim**-0.5 @ k.mT).softmax(-1),
        }
    out_gradient = torch.randn_like(q)
    is_causal = case.kind == "causal"
    options: dict[str, object] = {"is_causal": is_causal}
    mask = None

    def distances() -> Tensor:
        return torch.arange(keys, device=device) - torch.arange(queries, device=device)[:, None]

    if case.kind == "learned-bias":
        options["attn_mask"] = mask = draw(1, heads, queries, keys)
    elif case.kind == "relative-bias":
        options["relative_bias"] = table = draw(heads, 2 * REACH + 1)
        bins = distances().clamp(-REACH, REACH) + REACH
        mask = table.detach()[None, :, bins].requires_grad_(case.train)
    elif case.kind == "flex-score":
        slopes = torch.linspace(0.5, 0.01, heads, device=device)
        mask = (-slopes.view(1, -1, 1, 1) * distances().abs()).to(q.dtype)
    elif case.kind in ("block-mask", "flex-mask"):
        blocks = torch.arange(keys, device=device) * 8 // keys
        options["attn_mask"] = shown = blocks == blocks[:, None]
        mask = q.new_zeros(queries, keys).masked_fill(~shown, -torch.inf)
    elif case.kind == "window":
        options |= {"window_left": REACH, "window_right": REACH}
        mask = q.new_zeros(queries, keys).masked_fill(distances().abs() > REACH, -torch.inf)

    def way(forward: Callable[[], Tensor], *extras: object) -> Callable[[], object]:
        leaves = [x for x in (q, k, v, *extras) if isinstance(x, Tensor) and x.requires_grad]
        if not case.train:
            return forward
        return lambda: torch.autograd.grad(forward(), leaves, out_gradient)

    def native(back_end: SDPBackend) -> Tensor:
        with sdpa_kernel(back_end):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, 0, is_causal)

    if case.kind == "additive":
        weight = draw(dim)
        options |= {"score": "additive", "score_weight": weight}

        def plain() -> Tensor:
            scores: Tensor = (q.unsqueeze(3) + k.unsqueeze(2)).tanh() @ weight
            return scores.softmax(-1) @ v

        ways = {"plain": way(plain, weight)}
    else:
        ways = {name: way(partial(native, back_end), mask) for name, back_end in BACK_ENDS.items()}
    if case.against == "copy":
        # Reading and writing the keys moves as many bytes as reading the keys and the values.
        ways["copy"] = partial(torch.empty_like(k).copy_, k)
    if case.kind.startswith("flex"):
        table = slopes if case.kind == "flex-score" else blocks
        return {"attnops": way(flex_way(case.kind, table, q, k, v)), **ways}
    query = q.float() if case.kind == "narrow-decode" else q
    ours = partial(torch.ops.attnops.attention, query, k, v, **options)
    return {"attnops": way(ours, *options.values()), **ways}
