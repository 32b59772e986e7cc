"""The consumers of a Hugging Face base model, and which of its positions each one reads."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from attnops._flat_batch import IGNORED_LABEL, fault_in_structure
from attnops._optimize.report import Notes
from attnops._roles import (
    Method,
    Role,
    give_role,
    is_being_recorded,
    role_of,
    why_no_role,
)
from attnops._sentence_transformers import KNOWN_PARTS, pools_real_tokens, reads_first_position
from attnops._transformers.unpadding import (
    KNOWN_FAMILIES,
    Consumer,
    Unpadded,
    by_name,
    consuming,
    family_of,
    with_zeros,
)

# By the endings of their names. In the known families, the first kind reads one token of each row,
# or a masked mean.
_POOLING_HEADS = ("ForSequenceClassification", "ForMultipleChoice", "ForNextSentencePrediction")
_TOKEN_HEADS = (
    "ForCausalLM",
    "ForMaskedLM",
    "ForQuestionAnswering",
    "ForTokenClassification",
    "LMHeadModel",
)
_HINT = "If you ignore padded positions, pass drop_padding=True"


class PoolingHead(Role):
    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if is_being_recorded():
            return stock(module, *args, **kwargs)
        given = by_name(stock, args, kwargs)

        def ignores_padding(tokens: Tensor, is_real: Tensor) -> bool:
            # On request it may be any head, such as BertForPreTraining, with a loss for tokens too.
            has_token_labels = getattr(given.get("labels"), "shape", None) == is_real.shape
            for_tokens = given if has_token_labels else given | {"labels": None}
            return _pools_a_real_token(module, tokens, is_real) and _loss_ignores_padding(
                module, for_tokens, tokens, is_real
            )

        with consuming(Consumer(module, ignores_padding)):
            return stock(module, *args, **kwargs)


class TokenHead(Role):
    """Only for a user who ignores padded positions. Its loss may still read them."""

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        given = by_name(stock, args, kwargs)
        if is_being_recorded():
            outputs = stock(module, *args, **kwargs)
        else:
            ignores = partial(_loss_ignores_padding, module, given)
            with consuming(Consumer(module, ignores)):
                outputs = stock(module, *args, **kwargs)
        # A search must go on from its last position, whatever the mask says of it.
        is_searching = given.get("logits_to_keep") is not None
        return outputs if is_searching else with_zeros(outputs, given, "logits")


class SentencePooling(Role):
    """The role of a whole model of sentence-transformers."""

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if is_being_recorded():
            return stock(module, *args, **kwargs)

        def ignores_padding(_: Tensor, is_real: Tensor) -> bool:
            return pools_real_tokens(module) and (
                not reads_first_position(module) or bool(is_real[:, 0].all())
            )

        with consuming(Consumer(module, ignores_padding, KNOWN_PARTS, discards_cache=True)):
            return stock(module, *args, **kwargs)


def take_padding(model: nn.Module, drop_padding: bool | None, notes: Notes) -> None:
    for holder, whole in _outermost(model, None):
        if whole.main_input_name != "input_ids":
            continue
        if drop_padding is False:
            notes.leave("padding", whole, "drop_padding is False")
        elif reason := _take(holder, whole, is_asked=bool(drop_padding)):
            notes.leave("padding", whole, reason)
        else:
            role: Any = role_of(whole.base_model)
            is_cached = role.has_cache and (holder is None or drop_padding)
            notes.take("padding", whole, "in calls with use_cache=False" if is_cached else "")


def _outermost(module: nn.Module, holder: nn.Module | None) -> Iterator[tuple[Any, Any]]:
    """Each Hugging Face model that no other holds, after its model of sentence-transformers."""
    if isinstance(module, PreTrainedModel):
        yield holder, module
        return
    for child in module.children():
        yield from _outermost(child, module if pools_real_tokens(module) else holder)


def _take(holder: nn.Module | None, whole: Any, *, is_asked: bool) -> str | None:  # noqa: ANN401
    """Gives the roles, or else the reason for none."""
    base, name = whole.base_model, type(whole).__name__
    if fault := fault_in_structure(base):
        return f"it is a model {fault}"
    is_known = family_of(base) in KNOWN_FAMILIES and family_of(whole) == family_of(base)
    if not is_known and not is_asked:
        return f"attnops does not know this architecture well enough. {_HINT}"
    consumer: tuple[nn.Module, Role] | None = None
    if whole is not base:
        if name.endswith(_TOKEN_HEADS) and is_asked:
            consumer = whole, TokenHead()
        elif is_asked or (name.endswith(_POOLING_HEADS) and _summarizes_one_token(whole)):
            consumer = whole, PoolingHead()
        else:
            return f"its head returns or reads padded positions. {_HINT}"
    elif holder is not None and not is_asked:
        consumer = holder, SentencePooling()
    elif not is_asked:
        return f"it returns padded positions, and its caller is not known to ignore them. {_HINT}"

    vouched = list(whole.modules()) if is_asked else []
    role = Unpadded(base, vouched, None if consumer is None else consumer[0])
    if consumer is not None:
        if reason := why_no_role(consumer[0]):
            return f"the {type(consumer[0]).__name__} that calls it must stay stock: {reason}"
        if reason := role.obstacle_in(base, consumer[0], KNOWN_PARTS):
            return reason
    if reason := role.fault_of(base):
        return reason
    give_role(base, role)
    if consumer is not None:
        give_role(*consumer)
    return None


def _summarizes_one_token(head: nn.Module) -> bool:
    """ELECTRA's summary may also be the last position, or a mean that knows no mask."""
    return getattr(getattr(head, "sequence_summary", None), "summary_type", "first") == "first"


def _has_lost_its_pooling(head: nn.Module) -> bool:
    """RoBERTa and its kin give every position to a classifier, which a user may have replaced."""
    family, is_classifier, _ = type(head).__name__.partition("ForSequenceClassification")
    pooling = getattr(sys.modules[type(head).__module__], f"{family}ClassificationHead", None)
    if not is_classifier or pooling is None:
        return False
    return not any(isinstance(part, pooling) for part in head.modules())


def _pools_a_real_token(head: Any, tokens: Tensor, is_real: Tensor) -> bool:  # noqa: ANN401
    if not hasattr(head, "score"):
        return bool(is_real[:, 0].all()) and not _has_lost_its_pooling(head)
    # A decoder's classifier finds its last token by its id, and not by the mask.
    padding = getattr(head.config.get_text_config(), "pad_token_id", None)
    if padding is None:
        return bool(is_real[:, -1].all())
    last = (torch.arange(tokens.size(1)) * (tokens != padding)).argmax(1, keepdim=True)
    return bool(is_real.gather(1, last).all())


def _loss_ignores_padding(head: Any, given: dict[str, Any], _: Tensor, is_real: Tensor) -> bool:  # noqa: ANN401
    if given.get("start_positions") is not None:  # Its softmax runs over the whole row.
        return False
    if given.get("logits_to_keep") is not None and not is_real[:, -1].all():
        return False
    labels = given.get("labels")
    if labels is None:
        return True
    if not isinstance(labels, Tensor) or labels.shape != is_real.shape:
        return False
    counts = labels != IGNORED_LABEL
    if head.can_generate():  # Each position predicts the next one's label.
        counts, is_real = counts[:, 1:], is_real[:, :-1]
    return not (counts & ~is_real).any()
