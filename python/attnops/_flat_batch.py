"""A tokenizer's padded batch as one row without padding, for a Hugging Face model."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Outputs = TypeVar("Outputs")

_IGNORED_LABEL = -100
# Of a config's `layer_types`. The others mix positions, or count them through the whole row.
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
_accepted: weakref.WeakSet[nn.Module] = weakref.WeakSet()


@dataclass(frozen=True)
class FlatBatch:
    inputs: dict[str, Any]  # the model's keyword arguments
    _is_real: Tensor  # (B, L)

    def restore(self, outputs: Outputs) -> Outputs:
        """From (1, tokens, ...) to (B, L, ...), with 0 for padding.

        Takes a tensor, a tuple of them, or a model's output. That keeps its `loss`, and loses its
        `pooler_output`, which is of the first sequence alone.
        """
        return self._restored("outputs", outputs)  # type: ignore[no-any-return]

    def _restored(self, name: str, value: Any) -> Any:  # noqa: ANN401
        if isinstance(value, Mapping):
            parts = {
                key: part if key.endswith("loss") else self._restored(key, part)
                for key, part in value.items()
                if key != "pooler_output"
            }
            return type(value)(**parts)
        if isinstance(value, tuple):
            return tuple(self._restored(name, part) for part in value)
        flat = self.inputs["input_ids"].shape
        if not isinstance(value, Tensor) or value.shape[:2] != flat:
            got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(
                f"{name} must have a row for each token, [1, {flat[1]}, ...], got {got}"
            )
        padded = value.new_zeros(*self._is_real.shape, *value.shape[2:])
        return padded.index_put_((self._is_real.to(value.device),), value[0])


def flatten_batch(model: nn.Module, batch: Mapping[str, Any]) -> FlatBatch:
    """Drops the padding of a batch, for a model with `attn_implementation="attnops"`.

    `model(**flat.inputs)` then treats each sequence as if it were alone, and `flat.restore` pads
    its outputs again. The first call for a model runs it on a few tokens, to check that.
    """
    implementation = getattr(getattr(model, "config", None), "_attn_implementation", None)
    if implementation != "attnops":
        raise ValueError(
            'model must be a Hugging Face model with attn_implementation="attnops", '
            f"got {type(model).__name__} with {implementation!r}"
        )
    if model not in _accepted:
        if fault := _fault_in_structure(model) or _fault_in_trial(model):
            raise ValueError(
                "model must mix positions only through attnops, "
                f"got {type(model).__name__}, {fault}"
            )
        _accepted.add(model)
    return _flatten(model, batch)


def _flatten(model: Any, batch: Mapping[str, Any]) -> FlatBatch:  # noqa: ANN401
    tokens = batch.get("input_ids")
    if not isinstance(tokens, Tensor) or tokens.dim() != 2:
        got = list(tokens.shape) if isinstance(tokens, Tensor) else type(tokens).__name__
        raise ValueError(
            f'input_ids must be a tensor of (batch, length), from return_tensors="pt", got {got}'
        )
    given = {name: value for name, value in batch.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, Tensor) or value.shape[:2] != tokens.shape:
            got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(
                f"{name} must have a value for each token, {list(tokens.shape)}, got {got}"
            )
    is_real = given.pop("attention_mask", torch.ones_like(tokens)).bool()
    if not is_real.any():
        raise ValueError("attention_mask must have at least 1 real token, got 0")
    if "position_ids" not in given:
        given["position_ids"] = _positions(model, tokens, is_real)
    if "labels" in given and model.can_generate():
        # Or each sequence's last token would learn to predict the next one's first.
        given["labels"] = given["labels"].masked_fill(is_real.cumsum(1) == 1, _IGNORED_LABEL)

    inputs: dict[str, Any] = {name: x[is_real].unsqueeze(0) for name, x in given.items()}
    lengths = is_real.sum(1)
    starts = functional.pad(lengths.cumsum(0), [1, 0]).int()
    inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = starts
    inputs["max_length_q"] = inputs["max_length_k"] = int(lengths.max())
    if getattr(model.config, "use_cache", False):
        inputs["use_cache"] = False
    return FlatBatch(inputs, is_real)


def _positions(model: nn.Module, tokens: Tensor, is_real: Tensor) -> Tensor:
    """RoBERTa and its kin give the padding token a position, and count on from it."""
    for module in model.modules():
        padding = getattr(module._modules.get("position_embeddings"), "padding_idx", None)
        if padding is not None:
            counts = is_real & (tokens != padding)
            return counts.cumsum(1) * counts + padding  # type: ignore[no-any-return]
    return is_real.cumsum(1) - 1


def _fault_in_structure(model: Any) -> str | None:  # noqa: ANN401
    if model.config.is_encoder_decoder:
        return "which is an encoder-decoder"
    for name, module in model.named_modules():
        is_convolution = isinstance(module, nn.modules.conv._ConvNd) and max(module.kernel_size) > 1
        if is_convolution or isinstance(module, nn.RNNBase):
            return f"whose '{name}' is a {type(module).__name__}"
    others = set(getattr(model.config, "layer_types", None) or ()) - _PACKABLE_LAYERS
    return f"which has layers of type {min(others)}" if others else None


@torch.no_grad()
def _fault_in_trial(model: Any) -> str | None:  # noqa: ANN401
    """Both sides of each comparison have one shape, so that they round alike."""
    vocabulary = model.config.get_text_config().vocab_size
    first, second, third = (torch.arange(15, device=model.device).view(3, 5) * 37 + 5) % vocabulary

    def flattened(*sequences: Tensor) -> Tensor:
        flat = _flatten(model, {"input_ids": torch.stack(sequences)})
        return flat.restore(model(**flat.inputs)[0])  # type: ignore[no-any-return]

    rounding = max(1e-4, 4 * torch.finfo(model.dtype).eps)
    # A sequence that stays in its place keeps its bits, unless experts batch it with the others.
    has_experts = any("expert" in name for name, _ in model.named_parameters())
    leak = rounding if has_experts else 1e-5

    def differ(actual: Tensor, expected: Tensor, share: float = rounding) -> bool:
        return bool((actual - expected).abs().max() > share * expected.abs().max())

    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.autocast(model.device.type, enabled=False):
            alone = model(input_ids=first.unsqueeze(0))[0]
            if alone.shape[:2] != (1, len(first)) or (
                alone.dim() == 2 and model(input_ids=first[None, 1:])[0].shape == alone.shape
            ):
                return "whose head pools each sequence. Flatten for its base_model"
            if differ(flattened(first), alone):
                return "which counts positions in a way of its own"
            ahead, behind = flattened(first, second)[0], flattened(second, first)[1]
            if (
                differ(ahead, behind)
                or differ(ahead, flattened(first, third)[0], leak)
                or differ(behind, flattened(third, first)[1], leak)
            ):
                return "whose result for a sequence depends on the others in its row"
            return None
    finally:
        for module, mode in modes.items():
            module.training = mode
