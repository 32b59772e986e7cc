"""FlopCounterMode, ONNX and PEFT, which need nothing but `import attnops`."""

import copy
import subprocess
import sys

import onnxruntime
import peft
import pytest
import torch
from samples import SAMPLE_NAMES, make_samples
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import attnops
from attnops import _import_hook


def test_importing_attnops_imports_none_of_them():
    """Here the flop counter comes first. In the other tests attnops does."""
    program = """
import sys, torch
from torch.utils.flop_counter import flop_registry
before = set(sys.modules)
import attnops
assert torch.ops.attnops._attention in flop_registry
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "attnops\n"


def test_the_import_hook_works_beside_other_finders(monkeypatch):
    """One that also asks the rest, as a second copy of ours does, and one without find_spec."""
    monkeypatch.setattr(sys, "meta_path", [object(), *sys.meta_path])
    _import_hook.install()
    spec = sys.meta_path[0].find_spec("torch.utils.flop_counter", torch.utils.__path__)
    assert spec.origin == torch.utils.flop_counter.__file__


def test_a_library_that_has_changed_still_imports(tmp_path):
    lora = tmp_path / "peft/tuners/lora"
    lora.mkdir(parents=True)
    (tmp_path / "peft/__init__.py").touch()
    (lora / "layer.py").touch()
    program = [sys.executable, "-c", "import attnops, peft.tuners.lora.layer"]
    result = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "attnops cannot support this peft.tuners.lora.layer" in result.stderr


def flops(run):
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_flops(device):
    q, k, v = (
        torch.ones(2, heads, length, depth, device=device, requires_grad=True)
        for heads, length, depth in [(6, 3, 4), (2, 5, 4), (2, 5, 7)]
    )
    pairs = 2 * 6 * 3 * 5

    def attend():
        return attnops.attention(q, k, v, is_causal=True, enable_gqa=True)

    assert flops(attend) == flops(torch.inference_mode()(attend)) == 2 * pairs * (4 + 7)
    assert flops(attend().sum().backward) == 2 * pairs * (3 * 4 + 2 * 7)
    assert flops(lambda: attnops.attention_weights(q, k, enable_gqa=True)) == 2 * pairs * 4
    x, starts = torch.ones(9, 2, 4, device=device), torch.tensor([0, 2, 9], device=device)
    packed = flops(lambda: attnops.attention_packed(x, x, x, starts, starts, 7, 7))
    assert packed == 2 * 2 * (2 * 2 + 7 * 7 if device == "cpu" else 2 * 7 * 7) * (4 + 4)
    assert packed == flops(lambda: attnops.attention_packed_with_lse(x, x, x, starts, starts, 7, 7))


def exported(module, inputs, dynamic_shapes=None):
    program = torch.onnx.export(module.eval(), inputs, dynamic_shapes=dynamic_shapes, verbose=False)
    assert {node.domain for node in program.model.graph} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*given):
        names = (each.name for each in session.get_inputs())
        feeds = {name: x.detach().numpy() for name, x in zip(names, given, strict=True)}
        return [torch.from_numpy(x) for x in session.run(None, feeds)]

    return run


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_onnx_has_every_operator_and_option():
    samples = make_samples(torch.float32)
    for sample in samples.values():
        sample.kwargs.pop("dropout_p", None)
    functions, inputs = zip(*(samples[name].as_function() for name in SAMPLE_NAMES), strict=True)

    def every(*given):
        rest = iter(given)
        pairs = zip(functions, inputs, strict=True)
        return tree_leaves([function(*(next(rest) for _ in own)) for function, own in pairs])

    flat = tuple(x.detach() for x in tree_leaves(inputs))
    assert_close(exported(Wrapped(every), flat)(*flat), every(*flat), rtol=1e-4, atol=1e-5)


def test_onnx_takes_other_lengths():
    def attend(query, key, lengths, starts):
        options = {"is_causal": True, "align_end": True, "window_left": 2, "enable_gqa": True}
        out = attnops.attention(query, key, key, key_lengths=lengths, **options)
        tokens = out.transpose(1, 2).flatten(0, 1)
        return out, attnops.attention_packed(tokens, tokens, tokens, starts, starts, 99, 99)

    def inputs_of(batch, queries, keys):
        tensors = torch.randn(batch, 4, queries, 8), torch.randn(batch, 2, keys, 8)
        return *tensors, torch.arange(batch) * 3, torch.arange(batch + 1) * (queries - 1)

    free = torch.export.Dim.DYNAMIC
    shapes = ({0: free, 2: free}, {0: free, 2: free}, {0: free}, {0: free})
    run = exported(Wrapped(attend), inputs_of(2, 5, 6), (shapes,))
    for sizes in [(3, 9, 11), (1, 1, 4)]:
        inputs = inputs_of(*sizes)
        assert_close(run(*inputs), list(attend(*inputs)))


def test_lora_on_a_converted_model():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True, dtype=torch.float64)
    stock = nn.TransformerEncoder(layer, 2)
    models = []
    for model in (attnops.convert(copy.deepcopy(stock)), stock):
        torch.manual_seed(1)
        config = peft.LoraConfig(target_modules=["self_attn", "linear1"], init_lora_weights=False)
        models.append(peft.get_peft_model(model, config))
    x, padding = torch.randn(2, 5, 16).double(), torch.arange(5) >= torch.tensor([[5], [3]])
    results = []
    for model in models:
        out = model(x, src_key_padding_mask=padding)[~padding]
        adapters = [p for p in model.parameters() if p.requires_grad]
        results.append((out, torch.autograd.grad(out.sin().sum(), adapters)))
    assert_close(*results)
    with torch.no_grad():
        ours = models[0].eval()
        assert_close(ours(x, src_key_padding_mask=padding)[~padding], out)
        assert_close(ours.merge_and_unload()(x, src_key_padding_mask=padding)[~padding], out)
