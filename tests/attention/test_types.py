"""What every entry of the table must do."""

import copy
import pickle
from typing import Literal, get_args, get_origin

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nas_attn.attention import TYPES, create, ops, signature, unfit
from nas_attn.models.cost import count
from nas_attn.tasks.classification.readers.named import SAMPLE_FILE

REAL = [name for name in TYPES if name != "none"]
# Knobs that matter only together with another.
NEEDS = {("ge", "reduction"): {"variant": "theta-plus"}}


def other_values(name, knob):
    default, annotation = TYPES[name].defaults[knob], TYPES[name].parameters[knob].annotation
    if get_origin(annotation) is Literal:
        return [option for option in get_args(annotation) if option != default]
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, tuple):
        return [(default[0] + 2, *default[1:]) if "kernel" in knob else (2,) * len(default)]
    if "kernel" in knob:
        return [(default or 7) + 2]
    return [default / 2] if isinstance(default, float) else [default * 2 if default < 8 else default // 2]


CHANGES = [
    (name, NEEDS.get((name, knob), {}), {knob: value})
    for name in TYPES
    for knob in TYPES[name].defaults
    for value in other_values(name, knob)
]
VARIANTS = [(name, {}) for name in REAL] + [(name, base | change) for name, base, change in CHANGES]
# Those that take another path through the code, and not only other sizes.
FORMS = [(name, knobs) for name, knobs in VARIANTS if all(isinstance(value, str | bool) for value in knobs.values())]


def each(cases):
    return pytest.mark.parametrize("name, knobs", cases, ids=[f"{name}{knobs or ''}" for name, knobs in cases])


def train_and_evaluate(module, x, output_shape=None):
    y = module.train()(x.requires_grad_())
    assert y.shape == (output_shape or x.shape) and y.dtype == x.dtype
    y += 1  # as a host block may
    y.float().square().mean().backward()
    assert x.grad.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
    with torch.no_grad():
        assert module.eval()(x[:1]).isfinite().all()


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("channels", [1, 3, 8, 24])
def test_serves_every_site_that_it_does_not_refuse(name, channels):
    for size in [(1, 1), (1, 2), (2, 1), (7, 9), (56, 56)]:
        if unfit(name, channels, size, {}) is None:
            x = torch.randn(2, channels, *size).contiguous(memory_format=torch.channels_last)
            train_and_evaluate(create(name, channels, size=size), x)


@pytest.mark.parametrize("name", REAL)
def test_runs_at_2048_channels(name):
    module = create(name, 2048, size=(2, 1))
    with torch.no_grad():
        y = module(torch.randn(2, 2048, 2, 1))
    assert y.shape == (2, 2048, 2, 1) and y.isfinite().all()


@pytest.mark.parametrize("name", REAL)
def test_an_ordinary_site_is_never_refused(name):
    assert unfit(name, 3, (7, 9), {}) is None
    assert unfit(name, 256, (28, 28), {}) is None


@each(FORMS)
def test_tiny_maps_and_blank_input(name, knobs):
    for size in [(1, 1), (3, 2)]:
        if unfit(name, 5, size, knobs) is None:
            train_and_evaluate(create(name, 5, size=size, **knobs), torch.zeros(2, 5, *size))


@pytest.mark.parametrize("name", [name for name in TYPES if TYPES[name].replaces])
@pytest.mark.parametrize("channels", [3, 24])
def test_replacement_takes_a_stride(name, channels):
    train_and_evaluate(create(name, channels, stride=2), torch.randn(2, channels, 7, 9), (2, channels, 4, 5))


@each(FORMS)
def test_bf16_channels_last_is_close_to_float32(name, knobs, lively):
    module, x = lively(name, 24, **knobs).eval(), (0.5 * torch.randn(2, 24, 7, 9)).bfloat16()
    expected = module(x.float())
    module, x = module.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    converted = copy.deepcopy(module).bfloat16()(x)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = module(x)
        train_and_evaluate(module, x)
    for y in (converted, mixed):
        assert y.dtype == torch.bfloat16 and y.is_contiguous(memory_format=torch.channels_last)
        assert (y - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_float16_autocast_holds_the_large_values_of_pretrained_networks(name, dtype):
    module, x = create(name, 16, size=(12, 12)), 20 * torch.randn(2, 16, 12, 12)
    x[:, 3] *= 40
    x = x.clamp(-2500, 2500).to(dtype).requires_grad_()
    expected = module(x.float())
    with torch.autocast("cpu", torch.float16):
        y = module(x)
    y.float().mean().backward()
    assert (y - expected).norm() < 0.02 * expected.norm()
    assert x.grad.isfinite().all()


@each(VARIANTS)
def test_eager_shortcuts_give_the_values_and_gradients_of_the_plain_formulas(name, knobs, lively, monkeypatch):
    def step(module, x):
        y = module(x.requires_grad_())
        return y, torch.autograd.grad(y.sin().sum(), [x, *module.parameters()]), list(module.buffers())

    for channels, size, layout in [(20, (5, 7), torch.channels_last), (72, (4, 3), torch.contiguous_format)]:
        module = lively(name, channels, size, **knobs).double()
        twin, x = copy.deepcopy(module), torch.randn(3, channels, *size, dtype=torch.float64)
        fast = step(module.to(memory_format=layout), x.clone(memory_format=layout))
        with monkeypatch.context() as patch:
            patch.setattr(ops, "is_eager", lambda x: False)
            torch.testing.assert_close(fast, step(twin, x), atol=1e-4, rtol=1e-4)


@each(FORMS)
def test_every_parameter_gets_a_gradient(name, knobs, lively):
    module, x = lively(name, 64, **knobs), 0.5 * torch.randn(8, 64, 7, 9)
    torch.optim.swa_utils.update_bn([x], module)
    module.eval()(x.requires_grad_()).sin().sum().backward()
    idle = {key for key, parameter in module.named_parameters() if not parameter.grad.any()}
    # A constant added to all inputs of a softmax has no effect; the authors' layers have these biases all the same.
    assert idle <= {"score.bias" if name == "gc" else "key.bias", "position.key.bias"}


@pytest.mark.parametrize("name, base, change", CHANGES, ids=[f"{name}{change}" for name, _, change in CHANGES])
def test_every_knob_changes_the_network(name, base, change, lively):
    channels = 1024 if (name, *change) == ("sk", "reduction") else 512 if name in ("ca", "spcii") else 128
    assert signature(name, channels, (7, 9), base) != signature(name, channels, (7, 9), base | change)
    x, outputs = torch.randn(2, channels, 7, 9) / (50 if name == "simam" else 1), []
    for knobs in (base, base | change):
        torch.manual_seed(0)
        module = lively(name, channels, **knobs).eval()
        outputs.append(module(x))
    assert not torch.allclose(*outputs)
    assert count(module, x).uncounted == ()


@pytest.mark.parametrize("name", REAL)
def test_survives_pickling_and_leaves_its_input_alone(name, lively):
    module, x = lively(name, 8).eval(), torch.randn(2, 8, 7, 9)
    before = x.clone()
    y = module(x)
    assert torch.equal(pickle.loads(pickle.dumps(module))(x), y)
    y.detach().zero_()
    assert torch.equal(x, before)


class SideBySide(nn.ModuleList):
    def forward(self, x):
        return [module(x) for module in self]


# Pooling to a fixed grid and resizing export differently when the map is smaller than the grid.
RESAMPLING = [case for case in FORMS if case[0] in ("fca", "spanet", "residual_attention", "nonlocal", "ge")]
STRIDED = [(name, {"stride": 2}) for name in ("psa", "sk")]


@pytest.mark.parametrize("cases, size", [(FORMS, (7, 9)), (RESAMPLING + STRIDED, (1, 3))], ids=["all", "tiny map"])
def test_torch_export_and_onnx_agree_with_eager_at_any_batch_size(cases, size, lively):
    # A width that is no multiple of 4 takes the most code.
    cases = [(name, knobs) for name, knobs in cases if not knobs or name not in ("m3att", "triplet")]
    network = SideBySide(lively(name, 18, size, **knobs) for name, knobs in cases).eval()
    program = torch.export.export(network, (torch.randn(2, 18, *size),), dynamic_shapes=({0: torch.export.Dim("n")},))
    graph = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, exported = onnxruntime.InferenceSession(graph, options), program.module()
    for batch in (1, 3):
        x = torch.randn(batch, 18, *size)
        from_onnx = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        for case, expected, *outputs in zip(cases, network(x), exported(x), from_onnx, strict=True):
            for output in outputs:
                assert torch.allclose(torch.as_tensor(output), expected, atol=1e-4, rtol=1e-3), case


def test_compiles_as_one_graph_for_training():
    network = SideBySide(create(name, 18, size=(7, 9)) for name in REAL)
    x = torch.randn(2, 18, 7, 9)
    torch.testing.assert_close(
        torch.compile(network, fullgraph=True, backend="eager")(x), network(x), atol=1e-4, rtol=1e-3
    )


@pytest.fixture(scope="module")
def fashion():
    with np.load(SAMPLE_FILE) as file:
        images, labels = torch.from_numpy(file["x_train"]), torch.from_numpy(file["y_train"]).long()
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:1780]
    return F.avg_pool2d(images[order, None] / 80 - 0.9, 2), labels[order]


@pytest.mark.parametrize("name", REAL)
def test_learns_from_real_images(name, fashion):
    images, labels = fashion
    module = create(name, 16, size=(7, 7), **({"hidden": 16} if name == "gsop" else {}))
    initial = copy.deepcopy(list(module.parameters()))
    stem = nn.Sequential(nn.Conv2d(1, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
    network = nn.Sequential(stem, module, nn.Flatten(), nn.BatchNorm1d(16 * 49), nn.Linear(16 * 49, 10))
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    for x, y in zip(images[500:].split(32), labels[500:].split(32), strict=True):
        optimizer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn(images[-256:].split(128), network)
    with torch.no_grad():
        assert (network.eval()(images[:500]).argmax(1) == labels[:500]).float().mean() > 0.65
    assert not initial or not all(map(torch.equal, initial, module.parameters()))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", REAL)
def test_gpu_agrees_with_cpu_and_never_waits_for_the_host(name, lively):
    module, x = lively(name, 32).eval(), torch.randn(2, 32, 7, 9)
    expected = module(x)
    module, x = module.cuda(), x.cuda().contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(module(x).cpu(), expected, atol=1e-2, rtol=1e-2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            y = module.train()(x.bfloat16().requires_grad_())
        y.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
