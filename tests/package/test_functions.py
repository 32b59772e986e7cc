"""The package's functions are the operators."""

import inspect

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples
from skips import script
from torch.testing import assert_close

import attnops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

OPERATORS = sorted(
    name.removeprefix("attnops::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("attnops::") and not name.startswith("attnops::_")
)


@pytest.mark.parametrize("name", OPERATORS)
def test_arguments_are_the_schema_s(name):
    parameters = inspect.signature(getattr(attnops, name)).parameters.values()
    schema = getattr(torch.ops.attnops, name).default._schema
    assert [(p.name, p.default) for p in parameters] == [
        (a.name, a.default_value if a.has_default_value() else inspect.Parameter.empty)
        for a in schema.arguments
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, script], ids=["eager", "scripted"])
@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_every_argument_arrives(name, wrap):
    sample = make_samples(torch.float32)[name]
    function = wrap(getattr(attnops, sample.op.name().removeprefix("attnops::")))
    results = []
    for way in (function, sample.op):
        torch.manual_seed(1)
        results.append(way(*sample.args, **sample.kwargs))
    assert_close(*results, rtol=0, atol=0)
