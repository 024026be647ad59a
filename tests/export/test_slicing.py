import ast
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_attn import attention
from nas_attn.attention import convolution, layers, ops
from nas_attn.codegen.own_code import Script, detached
from nas_attn.codegen.slicing import Slice, call, literal
from nas_attn.data.decode import load_image
from nas_attn.export.script import attention_lines
from nas_attn.guest import threads
from nas_attn.models.factory import Factory
from nas_attn.models.insertion import attach
from nas_attn.models.settings import ModelSettings
from nas_attn.models.sources import BuiltIn, Torchvision
from nas_attn.space.architecture import Architecture

BUILT_IN = [name for name, entry in attention.TYPES.items() if entry.built_in]


@pytest.fixture(autouse=True)
def one_thread():
    with threads(1), torch.no_grad():
        yield


def run(code, *lines):
    source, namespace = "\n".join([code.imports(), code.definitions(), *lines]), {}
    assert "nas_attn" not in source and "is_eager" not in source
    exec(source, namespace)
    return namespace


def assert_same(original, copy, inputs):
    copy.load_state_dict(original.state_dict())
    torch.testing.assert_close(copy.eval()(inputs), original.eval()(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_type_matches_its_slice(kind):
    torch.manual_seed(0)
    original, code = attention.create(kind, 16, size=(7, 9)), Slice()
    for parameter in original.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))  # some types start as the identity
    made = call(code.take(type(original)), ["16"], attention.constructor_arguments(kind, 16, size=(7, 9)))
    assert_same(original, run(code, f"copy = {made}")["copy"], torch.randn(2, 16, 7, 9))


def test_everything_fits_in_one_file():
    code = Slice()
    definitions = [attention.TYPES[name].module for name in BUILT_IN] + [each.func for each in BuiltIn.models.values()]
    names = {code.take(each) for each in (*definitions, load_image, attach)}
    assert names <= set(run(code))
    assert not {"build", "read", "normalise", "predict", "describe", "HERE", "SHAPE"} & set(run(code))


@pytest.mark.parametrize(
    ("model", "placement"),
    [
        ({"name": "cifar_resnet50", "width": 0.125}, {"stage2.block1.replace": {"type": "sk"}, "stem": {"type": "ge"}}),
        ({"name": "cifar_mobilenet_v2", "width": 0.25, "identity": True}, {"stage2.block1.mid": {"type": "ca"}}),
        ({"name": "upanet16", "width": 0.25, "head": "final_spa"}, {}),
        ({"name": "timm:test_convnext"}, {"stage1.block1.after": {"type": "eca"}}),
    ],
    ids=lambda each: each.get("name", ""),
)
def test_backbones_are_rebuilt_with_their_attention(model, placement):
    if model["name"].startswith("timm:"):
        pytest.importorskip("timm")
    factory, code = Factory(ModelSettings(**model), (1, 32, 32), 3), Script()
    original = factory.build({}, placement, seed=0)
    lines = [
        *factory.lines({}, original, code),
        *attention_lines(factory, Architecture.of({}, placement), original, code),
    ]
    assert_same(original, run(code, *lines)["model"], factory.example)


def test_googlenet_keeps_what_its_pretrained_weights_switch_on():
    knobs = {"transform_input": True, "aux_logits": False, "init_weights": False}
    original = Torchvision("torchvision:googlenet").build(knobs)
    factory, code = Factory(ModelSettings(name="torchvision:googlenet"), (3, 32, 32), 1000), Script()
    factory._unfitted = lambda _: original  # as if downloaded
    copy = run(code, *factory.lines({}, original, code))["model"]
    assert copy.transform_input
    assert_same(original, copy, factory.example)


def test_every_definition_stands_verbatim_in_our_source():
    code = Slice()
    for definition in [attention.TYPES[name].module for name in BUILT_IN]:
        code.take(definition)
    for backbone in BuiltIn.models.values():
        code.take(backbone.func)
    ours = "\n".join(path.read_text() for path in Path(attention.__file__).parents[1].rglob("*.py"))
    assert all(f"\n{text}\n" in ours for text in code.definitions().split("\n\n\n"))
    assert not any(word in code.definitions() for word in ("fast_path", "dense(", "merge_groups"))


@pytest.mark.parametrize("module", [ops, convolution, layers])
def test_a_plug_in_may_borrow_any_operation_or_layer(module):
    names = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in set(names) - {"P", "R", "fast_path", "is_eager"}:
        borrowed = Slice()
        copy = detached(f"from {module.__name__} import {name}\nused = {name}", borrowed)
        assert copy == f"import borrowed_layers\nused = borrowed_layers.{name}"
        assert name in run(borrowed)


@pytest.mark.parametrize(
    "source",
    [
        "from nas_attn.attention import register\n@register('a')\nclass A: pass",
        "from nas_attn.attention import *\n@register('a')\nclass A: pass",
        "import os, nas_attn as n; é = os\n@n.attention.register(\n'a')\nclass A: pass",
        "class A: pass\nif A:\n    from nas_attn import attention\nA = attention.register('a')(A)",
    ],
)
def test_a_plug_in_loses_its_registration(source):
    copy, namespace = detached(source, Slice()), {}
    exec(copy, namespace)
    assert "nas_attn" not in copy and isinstance(namespace["A"], type)
    assert "a" not in attention.TYPES


def test_a_plug_in_may_create_built_in_types():
    borrowed = Slice()
    copy = detached("import nas_attn\ngate = nas_attn.attention.create('se', 8, size=(2, 2), reduction=2)", borrowed)
    assert copy == "import borrowed_layers\ngate = borrowed_layers.SqueezeExcitation(8, reduction=2)"
    assert "SqueezeExcitation" in run(borrowed)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.dictionaries(
        st.text("a\"'\\\n{}#\0\ud800é)"), st.lists(st.text("a\"'\\\n\u2028") | st.floats(-9, 9) | st.none())
    )
)
def test_text_stays_text(value):
    assert ast.literal_eval(literal(value)) == value
    assert eval(call("dict", [], value).encode()) == value
