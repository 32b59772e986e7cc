"""A script written against release 0.1.0, which uses each of its public Python names.

Every later release must pass it as it stands. Arguments go by position and by name, since both
are promised.
"""

import torch
import torch.distributed
import transformers
from torch.testing import assert_close

import attnops
import attnops.distributed
import attnops.nn

torch.manual_seed(0)
q, k, v = torch.randn(2, 4, 5, 8), torch.randn(2, 4, 6, 8), torch.randn(2, 4, 6, 3)
SHARED = {
    "scale": 0.5,
    "enable_gqa": True,
    "score": "additive",
    "score_weight": torch.randn(8),
    "softcap": 3.0,
    "window_left": 3,
    "window_right": 2,
    "align_end": True,
    "relative_bias": torch.randn(4, 5),
    "alibi_slopes": torch.rand(4),
}
PADDED = SHARED | {
    "query_offset": -1,
    "query_lengths": torch.tensor([5, 3]),
    "key_lengths": torch.tensor([4, 6]),
}


def call(name, **arguments):
    """The function by name and by position, and the operator. `arguments` are in their order."""
    result = getattr(attnops, name)(**arguments)
    assert_close(getattr(attnops, name)(*arguments.values()), result)
    assert_close(getattr(torch.ops.attnops, name)(**arguments), result)
    return result


def use_operators():
    logits = q @ k.mT / 8**0.5
    assert_close(call("attention", query=q, key=k, value=v), logits.softmax(-1) @ v)
    parts = [
        call("attention_with_lse", query=q, key=k[:, :, keys], value=v[:, :, keys])
        for keys in (slice(0, 2), slice(2, 6))
    ]
    merged = call("merge_attention", outputs=[p[0] for p in parts], lses=[p[1] for p in parts])
    assert_close(merged, (logits.softmax(-1) @ v, logits.logsumexp(-1)))

    mask = torch.randn(5, 6)
    leading = {"query": q, "key": k, "value": v, "attn_mask": mask, "dropout_p": 0.0}
    out = call("attention", **leading, is_causal=True, **PADDED)
    assert_close(call("attention_with_lse", **leading, is_causal=True, **PADDED)[0], out)
    of_weights = {"query": q, "key": k, "attn_mask": mask, "is_causal": True} | PADDED
    weights = call("attention_weights", **of_weights)
    assert_close(weights @ v, out)
    assert_close(call("attention_weights", **of_weights, average_heads=True), weights.mean(1))

    def tokens(x):
        return x.transpose(1, 2).flatten(0, 1)

    packed = call(
        "attention_packed",
        query=tokens(q),
        key=tokens(k),
        value=tokens(v),
        cu_seqlens_q=torch.tensor([0, 5, 10]),
        cu_seqlens_k=torch.tensor([0, 6, 12]),
        max_seqlen_q=5,
        max_seqlen_k=6,
        dropout_p=0.0,
        is_causal=True,
        **SHARED,
    )
    assert_close(packed, tokens(attnops.attention(q, k, v, is_causal=True, **SHARED)))
    assert attnops.build_info() == torch.ops.attnops.build_info()
    assert attnops.build_info().startswith(f"attnops {attnops.__version__}\n")


def use_modules():
    stock = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    ours = attnops.nn.MultiheadAttention(embed_dim=8, num_heads=2, batch_first=True)
    ours.load_state_dict(stock.state_dict())
    x = torch.randn(2, 5, 8)
    arguments = {
        "query": x,
        "key": x,
        "value": x,
        "key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3]]),
        "need_weights": True,
        "attn_mask": torch.ones(5, 5, dtype=torch.bool).triu(1),
        "average_attn_weights": False,
        "is_causal": True,
    }
    expected = stock(**arguments)
    assert_close(ours(**arguments), expected)
    assert attnops.convert(model=stock) is stock
    assert isinstance(stock, attnops.nn.MultiheadAttention)
    assert_close(stock(*arguments.values()), expected)


def use_transformers():
    attnops.register_transformers()
    logits = []
    for implementation in ("attnops", "eager"):
        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2)
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=implementation
        )
        logits.append(model.eval()(torch.arange(6).view(2, 3)).logits)
    assert_close(*logits)


def use_ring():
    slice_positions = attnops.distributed.slice_positions
    assert slice_positions(4, 1, 2).tolist() == [2, 3]
    assert slice_positions(length=4, rank=0, ranks=2, layout="zigzag").tolist() == [0, 3]
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    options = SHARED | {"dropout_p": 0.0, "is_causal": True, "query_offset": -1}
    ring = attnops.distributed.ring_attention(
        query=q, key=k, value=v, group=None, layout="contiguous", **options
    )
    assert_close(ring, attnops.attention(q, k, v, **options))
    torch.distributed.destroy_process_group()


use_operators()
use_modules()
use_transformers()
use_ring()
print("Every public name of 0.1.0 works")
