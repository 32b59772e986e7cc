"""What Hugging Face models pass to an attention function, beside the operator's own options."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# Models hand most of their own arguments down. These never change attention, or have already
# shaped the mask, the queries or the keys.
HARMLESS = frozenset(
    {
        "cache",
        "cache_position",
        "decoder_input_ids",
        "deterministic",
        "encoder_attention_mask",
        "encoder_hidden_states",
        "input_ids",
        "interpolate_pos_encoding",
        "kernel_options",
        "labels",
        "logits_to_keep",
        "max_length_k",
        "max_length_q",
        "mm_token_type_ids",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "past_key_values",
        "position_embeddings",
        "position_ids",
        "return_dict",
        "seq_idx",
        "shift_labels",
        "token_type_ids",
        "use_cache",
    }
)
REFUSED = {
    "block_indices": "a model that passes it gives no padding mask",
    "block_table": "it needs a paged cache",
    "k_cache": "it needs a paged cache",
    "v_cache": "it needs a paged cache",
}
_warned: set[str] = set()


def account_for(arguments: Mapping[str, object]) -> None:
    """Takes the arguments that are not applied."""
    for name, value in arguments.items():
        if value is None or name in HARMLESS:
            continue
        if name in REFUSED:
            raise ValueError(
                f"attnops cannot apply the argument {name}, since {REFUSED[name]}. It must be "
                f'None, got a {type(value).__name__}. Use attn_implementation="sdpa" for this model'
            )
        _warn_once(name)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _warn_once(name: str) -> None:
    if name not in _warned:
        _warned.add(name)
        warnings.warn(
            f"attnops does not know the argument {name}, and attends as if it were absent. "
            'If it should change attention, use attn_implementation="eager"',
            stacklevel=2,
        )


def window_options(size: int | tuple[int, int] | None, is_causal: bool) -> dict[str, Any]:
    """A size counts the query's own position. A pair is the keys on each side, or -1 for all."""
    if size is None:
        return {}
    left, right = size if isinstance(size, tuple | list) else (size - 1, size - 1)
    return {
        "window_left": left if left >= 0 else None,
        "window_right": right if right >= 0 else None,
        "is_causal": is_causal,
        "align_end": True,
    }


def selection_mask(indices: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
    """(B, 1, L, S), from the keys that each query has chosen, (B, L, k). A negative one is none."""
    if indices is None:
        return None
    batch, _, queries, _ = query.shape
    if indices.is_floating_point() or indices.shape[:-1] != (batch, queries):
        raise ValueError(
            f"indices must be integers of shape [{batch}, {queries}, k], "
            f"got {indices.dtype} {list(indices.shape)}"
        )
    keys = key.size(2)
    places = indices.long().where((indices >= 0) & (indices < keys), keys)
    chosen = query.new_zeros(batch, queries, keys + 1, dtype=torch.bool).scatter(2, places, True)
    return chosen[:, None, :, :keys]
