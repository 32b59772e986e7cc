"""A tokenizer's padded batch as one row without padding, for a Hugging Face model."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from attnops._torch.private import Convolution
from attnops._transformers.private import implementation_of

Outputs = TypeVar("Outputs")

IGNORED_LABEL = -100
# Of a config's `layer_types`. The others mix positions, or count them through the whole row.
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
# For each model that was accepted, the special tokens that change its other sequences, by name.
_leaking_tokens: weakref.WeakKeyDictionary[nn.Module, dict[str, int]] = weakref.WeakKeyDictionary()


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
    implementation = implementation_of(getattr(model, "config", None))
    if implementation != "attnops":
        raise ValueError(
            'model must be a Hugging Face model with attn_implementation="attnops", '
            f"got {type(model).__name__} with {implementation!r}"
        )
    if model not in _leaking_tokens:
        with on_trial(model):
            if fault := fault_in_structure(model) or (trial := Trial(model)).fault():
                raise ValueError(
                    "model must mix positions only through attnops, "
                    f"got {type(model).__name__}, {fault}"
                )
            _leaking_tokens[model] = trial.leaking_tokens()
    flat = flatten(model, batch)
    for name, token in _leaking_tokens[model].items():
        if count := int((flat.inputs["input_ids"] == token).sum()):
            raise ValueError(
                f"input_ids must not hold the {name}, {token}, with which this "
                f"{type(model).__name__} changes every sequence in the row, got {count} of them. "
                "Run this batch with its padding"
            )
    return flat


def flatten(model: Any, batch: Mapping[str, Any]) -> FlatBatch:  # noqa: ANN401
    """It does not check that the model can take such a row."""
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
        given["position_ids"] = positions_of(model, tokens, is_real)
    if "labels" in given and model.can_generate():
        # Or each sequence's last token would learn to predict the next one's first.
        given["labels"] = given["labels"].masked_fill(is_real.cumsum(1) == 1, IGNORED_LABEL)

    inputs: dict[str, Any] = {name: x[is_real].unsqueeze(0) for name, x in given.items()}
    lengths = is_real.sum(1)
    starts = functional.pad(lengths.cumsum(0), [1, 0]).int()
    inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = starts
    inputs["max_length_q"] = inputs["max_length_k"] = int(lengths.max())
    if getattr(model.config, "use_cache", False):
        inputs["use_cache"] = False
    return FlatBatch(inputs, is_real)


def positions_of(model: nn.Module, tokens: Tensor, is_real: Tensor) -> Tensor:
    """RoBERTa and its kin give the padding token a position, and count on from it."""
    for module in model.modules():
        padding = getattr(getattr(module, "position_embeddings", None), "padding_idx", None)
        if padding is not None:
            counts = is_real & (tokens != padding)
            return counts.cumsum(1) * counts + padding  # type: ignore[no-any-return]
    return is_real.cumsum(1) - 1


def fault_in_structure(model: Any) -> str | None:  # noqa: ANN401
    if model.config.is_encoder_decoder:
        return "which is an encoder-decoder"
    for name, module in model.named_modules():
        is_convolution = isinstance(module, Convolution) and max(module.kernel_size) > 1
        if is_convolution or isinstance(module, nn.RNNBase):
            return f"whose '{name}' is a {type(module).__name__}"
    others = set(getattr(model.config, "layer_types", None) or ()) - _PACKABLE_LAYERS
    return f"which has layers of type {min(others)}" if others else None


@contextmanager
def on_trial(model: Any) -> Iterator[None]:  # noqa: ANN401
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class Trial:
    """Runs a model on short sequences, to see whether one's result depends on its neighbour."""

    def __init__(self, model: Any) -> None:  # noqa: ANN401
        self.model = model
        self.config = model.config.get_text_config()
        tokens = torch.arange(15, device=model.device).view(3, 5) * 37 + 5
        self.first, self.second, self.third = tokens % self.config.vocab_size
        self.rounding = max(1e-4, 4 * torch.finfo(model.dtype).eps)
        # A sequence that stays in place keeps its bits, unless experts batch it with the others.
        has_experts = any("expert" in name for name, _ in model.named_parameters())
        self.leak = self.rounding if has_experts else 1e-5

    def fault(self) -> str | None:
        model, first = self.model, self.first
        alone = model(input_ids=first.unsqueeze(0))[0]
        if alone.shape[:2] != (1, len(first)) or (
            alone.dim() == 2 and model(input_ids=first[None, 1:])[0].shape == alone.shape
        ):
            return "whose head pools each sequence. Flatten for its base_model"
        if differ(self._flattened(first), alone, self.rounding):
            return "which counts positions in a way of its own"
        ahead, behind = self._beside_second
        if (
            differ(ahead, behind, self.rounding)
            or differ(ahead, alone[0], 4 * self.rounding)
            or self._feels(self.third)
        ):
            return "whose result for a sequence depends on the others in its row"
        return None

    def leaking_tokens(self) -> dict[str, int]:
        """A model's code may treat a token apart, as ESM counts the masks in a row."""
        special = {
            name: token
            for config in (self.model.config, self.config)
            for name, token in config.to_dict().items()
            if name.endswith(("_token_id", "_index"))
            and type(token) is int
            and 0 <= token < self.config.vocab_size
        }
        middle = torch.arange(5, device=self.model.device) % 2 == 1
        return {
            name: token
            for name, token in special.items()
            if self._feels(self.second.masked_fill(middle, token))
        }

    def _feels(self, neighbour: Tensor) -> bool:
        """Both sides of each comparison have one shape, so that they round alike."""
        usual_ahead, usual_behind = self._beside_second
        ahead, behind = self._beside(neighbour)
        return differ(ahead, usual_ahead, self.leak) or differ(behind, usual_behind, self.leak)

    @cached_property
    def _beside_second(self) -> tuple[Tensor, Tensor]:
        return self._beside(self.second)

    def _beside(self, neighbour: Tensor) -> tuple[Tensor, Tensor]:
        """The first sequence's result ahead of a neighbour, and behind it."""
        return self._flattened(self.first, neighbour)[0], self._flattened(neighbour, self.first)[1]

    def _flattened(self, *sequences: Tensor) -> Tensor:
        flat = flatten(self.model, {"input_ids": torch.stack(sequences)})
        return flat.restore(self.model(**flat.inputs)[0])  # type: ignore[no-any-return]


def differ(actual: Tensor, expected: Tensor, share: float) -> bool:
    return not (actual - expected).abs().max() <= share * expected.abs().max()  # NaN too
