"""Drops a batch's padding at the entry of a Hugging Face base model, and restores it at the exit.

heads.py decides for which callers that is safe. This file decides for which models and calls.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils.generic import ModelOutput

from attnops._flat_batch import Trial, differ, flatten, on_trial, positions_of
from attnops._roles import (
    Method,
    Role,
    class_path,
    is_being_recorded,
    parts_of,
    role_of,
    stock_class_of,
    why_no_role,
)
from attnops._torch.private import hooks_of, is_every_call_watched, is_sdpa_pinned
from attnops._transformers.as_sdpa import all_attend_on_attnops
from attnops._transformers.mpnet import MPNetEncoder, takes_table
from attnops._transformers.patches import code_in
from attnops._transformers.private import ConfigView
from attnops._transformers.rows import FLAT_ROW, FlatRow

# The families whose code has been read, by their folders in transformers.models. A trial on a few
# tokens cannot show what a model does only in training, or only on a long row.
KNOWN_FAMILIES = frozenset(
    "albert bert camembert data2vec distilbert electra ernie eurobert gemma gemma3 gpt2 "  # noqa: SIM905
    "jina_embeddings_v3 llama mistral modernbert mpnet nomic_bert qwen2 qwen3 roberta "
    "roberta_prelayernorm xlm_roberta xlm_roberta_xl".split()
)
# Classes that treat each token alone, by the start of their paths.
_PER_TOKEN_PARTS = (
    *(f"torch.nn.modules.activation.{name}" for name in ("GELU", "ReLU", "SiLU", "Tanh")),
    "torch.nn.modules.container.",
    "torch.nn.modules.linear.",
    "peft.peft_model.PeftModel",
    "peft.tuners.lora.",
    "peft.utils.other.ModulesToSaveWrapper",
    "transformers.activations.",
)
_PER_TOKEN_CLASSES = {
    "torch.nn.modules.dropout.Dropout",
    "torch.nn.modules.normalization.LayerNorm",
    "torch.nn.modules.normalization.RMSNorm",
    "torch.nn.modules.sparse.Embedding",
    "transformers.pytorch_utils.Conv1D",
}
_PER_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_HARMLESS_INPUTS = ("return_dict", "use_cache", "num_items_in_batch")
_REQUESTS = ("output_attentions", "output_hidden_states", "output_router_logits")


@dataclass(frozen=True)
class Consumer:
    """A module whose call is under way, and which alone will read the base model's result."""

    module: nn.Module
    # From the tokens and which of them are real, both (B, L).
    ignores_padding: Callable[[Tensor, Tensor], bool]
    # The paths of the classes that it may hold, beside the base model's.
    known_parts: frozenset[str] = frozenset()
    discards_cache: bool = False


_consumer: ContextVar[Consumer | None] = ContextVar("attnops_consumer", default=None)


@contextmanager
def consuming(consumer: Consumer) -> Iterator[None]:
    token = _consumer.set(consumer)
    try:
        yield
    finally:
        _consumer.reset(token)


class Unpadded(Role):
    """The role of a base model that has passed `fault_of`."""

    def __init__(self, model: Any, vouched: list[nn.Module], consumer: nn.Module | None) -> None:  # noqa: ANN401
        """The user's word and the trial vouch for the code of `vouched`, as it is now."""
        self.needs_consumer = consumer is not None
        self.is_known = family_of(model) in KNOWN_FAMILIES
        self.vouched_parts = frozenset(map(class_path, vouched))
        self.vouched_patches = frozenset(code_in(vouched).patches)
        owner = model if consumer is None else consumer
        self.tried_functions = frozenset(code_in(owner.modules()).functions)
        self.tried_offsets = _offsets_of(model)
        # The trial finds these two.
        self.leaking_tokens: list[int] = []
        self.has_cache = True

    def fault_of(self, model: Any) -> str | None:  # noqa: ANN401
        """Why a model that has passed `fault_in_structure` can never drop its padding.

        It runs the model on a few tokens.
        """
        if fault := why_no_role(model) or _fault_in_parts(model):
            return fault
        if obstacle := self.obstacle_in(model, nn.ModuleList([model])):  # The model's hooks too.
            return obstacle
        with on_trial(model), torch.random.fork_rng(devices=[]):
            trial = _StockTrial(model)
            try:
                if fault := trial.fault():
                    return f"it is a model {fault}"
                self.leaking_tokens = list(trial.leaking_tokens().values())
                self.has_cache = trial.has_cache()
            except Exception as error:  # A model's own code may raise anything.
                return f"it cannot take a row without padding: {type(error).__name__}: {error}"
        return None

    def obstacle_in(
        self, model: nn.Module, owner: nn.Module, known_parts: frozenset[str] = frozenset()
    ) -> str | None:
        """What could see the padding now, in the base model or in the module that holds it."""
        family, holds_model = f"{type(model).__module__}.", owner is model
        parts = list(parts_of(owner))
        for part in parts:
            holds_model |= part is model
            if "forward" in vars(part):
                return f"the forward of a {type(part).__name__} has been wrapped"
            if vars(part).get("chunk_size_feed_forward"):
                return f"a {type(part).__name__} cuts its rows into chunks"
            if (hooks := hooks_of(part)) and not all(map(_is_harmless, hooks)):
                return f"a {type(part).__name__} has a hook"
            if not _is_per_token(stock_class_of(part), family):
                path = class_path(part)
                if path not in known_parts and path not in self.vouched_parts:
                    return f"it holds a {type(part).__name__}, which may read padded positions"
        code = code_in([owner, *parts])
        if patches := (code.patches - self.vouched_patches) | (
            code.functions - self.tried_functions
        ):
            return f"it has a patch of {min(patches)}"
        return None if holds_model else "its caller is not the module that holds it"

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if not is_being_recorded() and ((consumer := _consumer.get()) or not self.needs_consumer):
            given = by_name(stock, args, kwargs)
            if self._can_drop(module, given, consumer):
                return _without_padding(module, given)
        outputs = stock(module, *args, **kwargs)
        if self.needs_consumer:
            return outputs
        return with_zeros(outputs, by_name(stock, args, kwargs), "last_hidden_state")

    def _can_drop(self, model: Any, given: dict[str, Any], consumer: Consumer | None) -> bool:  # noqa: ANN401
        tokens: Any = given.get("input_ids")
        mask: Any = given.get("attention_mask")
        if not _is_batch(tokens, tokens) or not _is_batch(mask, tokens) or is_every_call_watched():
            return False
        is_real = mask.bool()
        if is_real.all() or not _is_plain_call(model, given) or is_sdpa_pinned():
            return False
        # A cache holds the padded positions too.
        returns_cache = self.has_cache and _setting(model, given, "use_cache")
        if returns_cache and not (consumer and consumer.discards_cache):
            return False
        # Each row must be one run of tokens, or its distances would change.
        runs = is_real[:, 0] + (is_real[:, 1:] > is_real[:, :-1]).sum(1)
        if (runs != 1).any() or (mask != is_real).any():
            return False
        pooler = getattr(model, "pooler", None)
        if pooler is not None and not (is_real[:, 0].all() and _pools(model, pooler)):
            return False
        if self.leaking_tokens and torch.isin(tokens, torch.tensor(self.leaking_tokens)).any():
            return False
        # Code that no one has read may hold a row's length against its number of positions.
        positions = getattr(model.config, "max_position_embeddings", 0)
        if (not self.is_known and is_real.sum() > positions) or _fault_in_attention(model):
            return False
        if _offsets_of(model) != self.tried_offsets or not _counts_plainly(model, tokens.size(1)):
            return False
        if consumer is None:
            return not self.obstacle_in(model, model)
        return consumer.ignores_padding(tokens, is_real) and not self.obstacle_in(
            model, consumer.module, consumer.known_parts
        )


def family_of(model: object) -> str | None:
    """None for a subclass, or for code from elsewhere."""
    match type(model).__module__.split("."):
        case ["transformers", "models", family, _]:
            return family
    return None


def by_name(method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments. One that is given twice stays in the way, under its position."""
    names = _positional_names(method)
    named = {
        names[index] if index < len(names) and names[index] not in kwargs else str(index): value
        for index, value in enumerate(args)
    }
    return named | kwargs


def with_zeros(outputs: Any, given: dict[str, Any], ending: str) -> Any:  # noqa: ANN401
    """Puts 0 at the padded positions of the results whose names end so, or those of a tuple."""
    mask = given.get("attention_mask")
    if not isinstance(mask, Tensor) or mask.dim() != 2:
        return outputs

    def zeroed(x: object) -> object:
        if not isinstance(x, Tensor):  # such as the tuple of `router_logits`
            return x
        if x.dim() < 2 or x.size(0) != mask.size(0) or x.size(1) > mask.size(1):
            return x
        is_padding = mask[:, mask.size(1) - x.size(1) :] == 0  # A cache holds those before.
        return x.masked_fill(is_padding.view(*x.shape[:2], *[1] * (x.dim() - 2)).to(x.device), 0)

    if isinstance(outputs, ModelOutput):
        for name in [name for name in outputs if name.endswith(ending)]:
            outputs[name] = zeroed(outputs[name])
        return outputs
    count = 1 if ending == "last_hidden_state" else len(outputs)
    return (*map(zeroed, outputs[:count]), *outputs[count:])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _positional_names(method: Method) -> tuple[str, ...]:
    code = inspect.unwrap(method).__code__
    return code.co_varnames[1 : code.co_argcount]  # type: ignore[no-any-return]


@functools.cache
def _is_per_token(kind: type, family: str) -> bool:
    path = f"{kind.__module__}.{kind.__name__}"
    return path in _PER_TOKEN_CLASSES or path.startswith((family, *_PER_TOKEN_PARTS))


def _is_harmless(hook: object) -> bool:
    """transformers leaves these behind: one is idle without a request, and one sets a flag."""
    name = getattr(hook, "__name__", None)
    return name in ("output_capturing_hook", "make_inputs_require_grads") and (
        hook.__module__.startswith(("transformers.", "peft."))
    )


def _is_batch(x: object, tokens: Any) -> bool:  # noqa: ANN401
    return type(x) is Tensor and x.is_cpu and x.dim() == 2 and x.shape == tokens.shape


def _setting(model: Any, given: Mapping[str, Any], name: str) -> object:  # noqa: ANN401
    return getattr(model.config, name, None) if given.get(name) is None else given[name]


def _is_plain_call(model: nn.Module, given: dict[str, Any]) -> bool:
    """Whether all that it passes is tokens, and all that it wants is the last layer's result."""
    if any(_setting(model, given, name) for name in (*_REQUESTS, "chunk_size_feed_forward")):
        return False
    return all(
        value is None
        or name in _HARMLESS_INPUTS + _REQUESTS
        or (name in _PER_TOKEN_INPUTS and _is_batch(value, given["input_ids"]))
        for name, value in given.items()
    )


def _offsets_of(model: nn.Module) -> list[int | None]:
    """RoBERTa and its kin count positions from the first, and `positions_of` from the second."""
    embeddings = getattr(model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    return [getattr(part, "padding_idx", None) for part in (embeddings, table)]


def _counts_plainly(model: nn.Module, length: int) -> bool:
    """BERT and its kin read their positions from a buffer, which a user may have filled."""
    buffer = getattr(getattr(model, "embeddings", None), "position_ids", None)
    return buffer is None or buffer.flatten()[:length].tolist() == list(range(length))


def _pools(model: nn.Module, pooler: nn.Module) -> bool:
    """A replacement such as `Identity` hands on every position. ALBERT's is given only one."""
    return hasattr(model, "pooler_activation") or any(
        "Pooler" in type(part).__name__ for part in (pooler, *parts_of(pooler))
    )


def _fault_in_parts(model: Any) -> str | None:  # noqa: ANN401
    if not all(parameter.is_cpu for parameter in model.parameters()):
        return "it is not on the CPU"
    for part in parts_of(model):
        name = type(part).__name__
        if "BatchNorm" in name or "DropPath" in name:
            return f"it holds a {name}, which in training treats a row as a whole"
        if any(kind in str(vars(part).get("rope_type")) for kind in ("dynamic", "longrope")):
            return "its rotary frequencies depend on the padded length"
    return _fault_in_attention(model)


def _fault_in_attention(model: Any) -> str | None:  # noqa: ANN401
    is_ours = takes_table(model.encoder) if _is_mpnet(model) else all_attend_on_attnops(model)
    return None if is_ours else "its attention does not run on attnops"


def _is_mpnet(model: nn.Module) -> bool:
    return isinstance(role_of(getattr(model, "encoder", model)), MPNetEncoder)


def _without_padding(model: Any, given: Mapping[str, Any]) -> Any:  # noqa: ANN401
    batch = {name: given.get(name) for name in _PER_TOKEN_INPUTS}
    tokens: Any = batch["input_ids"]
    if batch["position_ids"] is None:
        # The stock model's positions, which count the padding too.
        batch["position_ids"] = positions_of(
            model, tokens, torch.ones_like(tokens, dtype=torch.bool)
        )
    flat = flatten(model, batch)
    inputs = {name: x for name, x in flat.inputs.items() if name in (*batch, "use_cache")}
    # Beside a mask, positions that do not rise by one start no sequence.
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    row = {FLAT_ROW: FlatRow(flat.inputs["cu_seq_lens_q"], flat.inputs["max_length_q"])}

    # Other threads may be running the model, so a shallow copy gets this call's changes.
    twin: Any = object.__new__(stock_class_of(model))
    vars(twin).update(vars(model))
    if (pooler := getattr(model, "pooler", None)) is not None:
        vars(twin)["pooler"] = None
    if _is_mpnet(model):
        vars(twin)["encoder"] = functools.partial(model.encoder, **row)
        inputs["attention_mask"] = None
    else:
        # Our masks take no memory, where a window's would have a value for each pair of tokens.
        vars(twin)["config"] = ConfigView(model.config, {"sdpa": "attnops"})
        inputs |= row
    outputs = twin.forward(**inputs, return_dict=True)

    results = dict(flat.restore(outputs))
    hidden = results["last_hidden_state"]
    if hasattr(model, "pooler_activation") and pooler is not None:  # ALBERT's pooler has two parts.
        results["pooler_output"] = model.pooler_activation(pooler(hidden[:, 0]))
    elif pooler is not None:
        results["pooler_output"] = pooler(hidden)
    outputs = type(outputs)(**results)
    return outputs if _setting(model, given, "return_dict") else outputs.to_tuple()


class _StockTrial(Trial):
    """It also compares all the results with those that the padded batch gives."""

    def fault(self) -> str | None:
        tokens = torch.stack([self.first, self.second, self.third])
        on_right = torch.arange(tokens.size(1)) < torch.tensor([[2], [5], [3]])
        for is_real in (on_right, on_right.flip(1)):
            padding = getattr(self.config, "pad_token_id", None) or 0
            batch = {
                "input_ids": tokens.masked_fill(~is_real, padding),
                "attention_mask": is_real.long(),
                "return_dict": True,
            }
            no_cache = {"use_cache": False} if getattr(self.config, "use_cache", False) else {}
            stock, ours = self.model(**batch, **no_cache), _without_padding(self.model, batch)
            rows = {"last_hidden_state": is_real, "pooler_output": is_real[:, 0]}
            if stock.keys() != ours.keys() or any(
                differ(ours[name][rows[name]], stock[name][rows[name]], self.rounding)
                for name in stock
            ):
                return "whose results change when its padding is dropped"
        return super().fault()

    def has_cache(self) -> bool:
        """BERT's configuration asks for one, which only its decoders give."""
        outputs = self.model(input_ids=self.first[None], use_cache=True, return_dict=True)
        return not outputs.keys() <= {"last_hidden_state", "pooler_output"}

    def _flattened(self, *sequences: Tensor) -> Tensor:
        tokens = torch.stack(sequences)
        batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        return _without_padding(self.model, batch)[0]  # type: ignore[no-any-return]
