"""PyTorch's private names, each with its reason. tests/integrations/test_private.py checks them."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# The public torch.utils has no walk over a call's nested arguments in every supported release.
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

# These two record a condition in a graph, where Python's `assert` would need its value at once.
assert_sizes = torch._check
assert_values = torch._assert_async
# The only way to make a tensor that has a shape and no storage, on a real device.
make_wrapper_subclass = Tensor._make_wrapper_subclass
# The convolutions have no public base class.
Convolution = nn.modules.conv._ConvNd
ONNX_DECOMPOSITIONS = "torch.onnx._internal.exporter._decomp"


class AttentionWithoutFastPath(nn.MultiheadAttention):
    """While one flag is true, an evaluating TransformerEncoderLayer skips our `forward`."""

    def _reset_parameters(self) -> None:
        self._allow_fast_path()  # The flag also says which weights there are.
        super()._reset_parameters()  # type: ignore[no-untyped-call, unused-ignore]
        self._refuse_fast_path()

    def _allow_fast_path(self) -> None:
        self._qkv_same_embed_dim = self.in_proj_weight is not None

    def _refuse_fast_path(self) -> None:
        self._qkv_same_embed_dim = False


def stock_attention_flags(module: nn.MultiheadAttention) -> dict[str, bool]:
    """What `_refuse_fast_path` has changed, and PyTorch's own `forward` needs."""
    return {"_qkv_same_embed_dim": module.in_proj_weight is not None}


def guard_default_arguments() -> None:
    """The compiler of PyTorch 2.11 takes a default argument for fixed, and so runs a stale one.

    This gives it the setting of later releases. The mark below makes it run this as it traces.
    """
    if getattr(torch._dynamo.config, "skip_guards_on_constant_func_defaults", False):
        torch._dynamo.config.skip_guards_on_constant_func_defaults = False


# What torch.compiler.assume_constant_result does, without the seconds that it takes to import.
guard_default_arguments._dynamo_marked_constant = True  # type: ignore[attr-defined]


def has_forward_hooks(module: nn.Module) -> bool:
    """Hooks can be added in public, but not listed."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def hooks_of(module: nn.Module) -> list[Any]:
    """Those of the backward pass too."""
    return [
        *module._forward_hooks.values(),
        *module._forward_pre_hooks.values(),
        *module._backward_hooks.values(),
        *module._backward_pre_hooks.values(),
    ]


def children_of(module: nn.Module) -> list[nn.Module]:
    """The public iterators take several times as long, which each call of a model would pay."""
    return [child for child in module._modules.values() if child is not None]


def parameters_of(module: nn.Module) -> dict[str, Any]:
    """Reading one as an attribute takes a microsecond, and may run a parametrization."""
    return module._parameters


def has_other_views(tensor: Tensor) -> bool:
    """Whether another tensor, or an array that one has given, holds its storage."""
    storage = tensor.untyped_storage()  # This object is a holder too.
    return torch._C._storage_Use_Count(storage._cdata) > 2


def checkpoint_state() -> object:
    """It changes where either kind of checkpoint begins. A compiler keeps its own account."""
    if torch.compiler.is_compiling():
        return None
    return torch.is_grad_enabled(), torch._C._autograd._top_saved_tensors_default_hooks(True)


def is_sdpa_pinned() -> bool:
    """`sdpa_kernel` turns off all that it is not given, and one back end has no public flag."""
    return not (
        torch._C._get_overrideable_sdp_enabled()
        and torch._C._get_flash_sdp_enabled()
        and torch._C._get_math_sdp_enabled()
    )


def has_stock_sdpa() -> bool:
    """Only the private name still leads to a function that has been patched."""
    return functional.scaled_dot_product_attention is torch._C._nn.scaled_dot_product_attention


def has_stock_linear() -> bool:
    return (
        functional.linear is torch._C._nn.linear
        and torch.addmm is torch._C._VariableFunctions.addmm
    )


def has_stock_activations() -> bool:
    return functional.gelu is torch._C._nn.gelu and all(
        getattr(function, "__globals__", None) is vars(functional)
        for function in (functional.relu, functional.silu)
    )


def is_transformed() -> bool:
    """By torch.func, whose tensors look like any others."""
    return torch._C._are_functorch_transforms_active()


def is_every_call_watched() -> bool:
    """By a hook on all modules, a dispatch mode or torch.func, none of which says so in public."""
    return bool(
        nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
        or nn.modules.module._global_backward_hooks
        or nn.modules.module._global_backward_pre_hooks
        or torch._C._len_torch_dispatch_stack()
        or is_transformed()
    )


def version_of(tensor: Tensor) -> int:
    """It rises with each write, which nothing else shows without reading the values."""
    return tensor._version


def jagged_axis(batch: Any) -> int:  # noqa: ANN401
    return batch._ragged_idx  # type: ignore[no-any-return]


def known_lengths(batch: Any) -> tuple[int | None, int | None]:  # noqa: ANN401
    """A jagged tensor's least and greatest. To compute them would break a compiler's graph."""
    return batch._maybe_min_seqlen, batch._maybe_max_seqlen


def by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:  # noqa: ANN401
    """A dispatched call's arguments, whose names only the schema has."""
    names = (argument.name for argument in operator._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def add_dtensor_handlers(dtensor: Any, handlers: dict[Any, Any]) -> None:  # noqa: ANN401
    """The public `register_sharding` cannot change an argument, such as the seed, by rank."""
    dtensor._op_dispatcher._custom_op_handlers.update(handlers)


def add_onnx_decompositions(decompositions: Any, ways: dict[Any, Any]) -> None:  # noqa: ANN401
    """PyTorch's shared table would serve, but its compilers read that table too."""
    make_table = decompositions.create_onnx_friendly_decomposition_table

    @functools.wraps(make_table)
    def make_table_with_attnops(translated: set[object]) -> object:
        return make_table(translated) | {op: ways[op] for op in ways if op not in translated}

    decompositions.create_onnx_friendly_decomposition_table = make_table_with_attnops


def add_write_order(block_mask: Any, dq_kv_order: bool) -> None:  # noqa: ANN401
    """Only PyTorch's create_block_mask computes this in public, and it stores every pair."""
    from torch.nn.attention import flex_attention

    orders = flex_attention._compute_dq_write_order_from_block_mask(block_mask, dq_kv_order)
    block_mask.dq_write_order, block_mask.dq_write_order_full = orders
    block_mask.dq_kv_order_spt = dq_kv_order
