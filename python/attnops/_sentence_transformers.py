"""Which models of sentence-transformers ignore their padded token embeddings."""

from typing import Any

from torch import nn

from attnops._roles import class_path, stock_class_of

_TRANSFORMER = "sentence_transformers.base.modules.transformer.Transformer"
_POOLING = "sentence_transformers.sentence_transformer.modules.pooling.Pooling"
# None of the others mixes the tokens' embeddings.
KNOWN_PARTS = frozenset(
    {
        _TRANSFORMER,
        _POOLING,
        "sentence_transformers.base.modules.dense.Dense",
        "sentence_transformers.base.modules.normalize.Normalize",
        "sentence_transformers.sentence_transformer.modules.dropout.Dropout",
        "sentence_transformers.sentence_transformer.modules.layer_norm.LayerNorm",
    }
)


def pools_real_tokens(model: nn.Module) -> bool:
    """Whether it runs a Transformer and then a Pooling, each of whose modes heeds the mask."""
    forward = getattr(stock_class_of(model), "forward", None)
    if getattr(forward, "__module__", None) != "sentence_transformers.base.model":
        return False
    return [class_path(step) for step in model.children()][:2] == [_TRANSFORMER, _POOLING]


def reads_first_position(model: Any) -> bool:  # noqa: ANN401
    """First-token pooling does, in a row that has only a prompt, if it leaves prompts out."""
    return "cls" in model[1].pooling_mode and not model[1].include_prompt
