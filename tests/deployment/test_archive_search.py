"""The search of an archive that `to_torchscript` wrote, called from Python."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from skips import needs_python_torchscript
from torch.testing import assert_close

pytestmark = [
    needs_python_torchscript,
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
]

LANGUAGE_MODEL = Path(__file__).parents[1] / "releases/0.3.0/stored/language.script.pt"
PROMPTS = torch.tensor([[0, 5, 1], [7, 3, 8]])


@pytest.fixture
def model():
    return torch.jit.load(LANGUAGE_MODEL)


def assert_search_follows_forward(model):
    """`forward` is TorchScript source, and reads the parameters themselves."""
    tokens, _, scores = model.generate(PROMPTS, None, 4, beam_size=2)
    with torch.no_grad():
        logs = model(torch.cat([PROMPTS, tokens], 1))[:, 2:-1].log_softmax(2)
    assert_close(scores, logs.gather(2, tokens.unsqueeze(2)).sum((1, 2)), rtol=0, atol=1e-4)
    return scores


@pytest.mark.parametrize("fused", [False, True])
def test_it_follows_an_optimizer(model, fused):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=fused)
    before = assert_search_follows_forward(model)
    model(PROMPTS).square().mean().backward()
    optimizer.step()
    assert not torch.allclose(assert_search_follows_forward(model), before)


def test_it_follows_every_other_change(model):
    def through_numpy():
        model.embedding.weight.detach().numpy()[:] *= 0.5

    def load_others():
        model.load_state_dict({k: torch.randn_like(v) for k, v in model.state_dict().items()})

    def assign():
        model.embedding.weight = torch.nn.Parameter(torch.randn(9, 8))

    for change in [through_numpy, load_others, assign, model.double, model.share_memory]:
        assert_search_follows_forward(model)
        change()
    assert assert_search_follows_forward(model).dtype == torch.float64


@pytest.mark.parametrize("view_of", [torch.Tensor.numpy, torch.from_dlpack])
def test_it_follows_a_write_through_a_view_that_was_taken_before(model, view_of):
    weight = dict(model.named_parameters())["stack.layers.0.linear2.weight"]
    view = view_of(weight.detach())
    before = assert_search_follows_forward(model)
    view *= -3
    assert not torch.allclose(assert_search_follows_forward(model), before)
    assert not torch._C._is_cow_tensor(weight)


def test_it_survives_saving_copying_and_freezing(model, tmp_path):
    expected = model.generate(PROMPTS, None, 4)
    model.save(tmp_path / "again.pt")
    frozen = torch.jit.freeze(model, preserved_attrs=["generate"])
    for other in [model, torch.jit.load(tmp_path / "again.pt"), copy.deepcopy(model), frozen]:
        assert_close(other.generate(PROMPTS, None, 4), expected, rtol=0, atol=0)


def test_threads_share_it(model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: model.search(PROMPTS, 6, beam_size=3), range(8)))
    assert_close(results, [model.search(PROMPTS, 6, beam_size=3)] * 8, rtol=0, atol=0)


def test_a_prompt_s_own_generator_fixes_its_samples(model):
    def sample(prompts, seeds):
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return model.search(prompts, 12, num_outputs=3, temperature=5.0, generators=generators)[0]

    assert torch.equal(sample(PROMPTS, [1, 2])[1:], sample(PROMPTS[1:], [2]))
    assert not torch.equal(sample(PROMPTS[1:], [3]), sample(PROMPTS[1:], [2]))


def test_rules_take_python_s_lists_and_dictionaries(model):
    tokens, _, _ = model.generate(PROMPTS, None, 3, forced_tokens={3: 4}, forced_last_tokens=[6])
    assert tokens[:, [0, 2]].tolist() == [[4, 6], [4, 6]]
    with pytest.raises(RuntimeError, match="top_p must be above 0 and at most 1, got 2"):
        model.generate(PROMPTS, None, 3, temperature=1.0, top_p=2.0)
