"""Forward passes on fake CUDA tensors, which need no GPU and still refuse mixed devices and precisions."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from nas_attn import attention
from nas_attn.models.settings import ModelSettings
from nas_attn.models.sources import BuiltIn
from nas_attn.tasks import TASKS
from nas_attn.tasks.detection.networks.factory import BuiltInDetector
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
PRECISIONS = [torch.bfloat16, torch.float16]


@contextmanager
def fake_gpu(precision=None):
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        # `torch.autocast` would switch itself off on a machine without a GPU.
        before = torch.get_autocast_dtype("cuda")
        torch.set_autocast_enabled("cuda", precision is not None)
        torch.set_autocast_dtype("cuda", precision or before)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", before)


def on_gpu(module):
    """Moves only what `Module.to` would, so that any other tensor that a module keeps stays behind."""
    for layer in module.modules():
        for kept in (layer._parameters, layer._buffers):
            for name, tensor in kept.items():
                if tensor is not None:
                    moved = torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
                    kept[name] = torch.nn.Parameter(moved, False) if kept is layer._parameters else moved
    return module


def maps(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device="cuda", memory_format=torch.channels_last)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", list(attention.TYPES))
def test_an_attention_type_stays_on_the_gpu_and_in_16_bits(name, precision):
    module = attention.create(name, 16, size=(6, 6))
    with fake_gpu(precision):
        y = on_gpu(module)(maps(2, 16, 6, 6, dtype=precision))
    assert (y.device.type, y.dtype) == ("cuda", precision)


@pytest.mark.parametrize("name", list(BuiltIn.models))
def test_a_backbone_keeps_its_maps_on_the_gpu_and_in_16_bits(name):
    with torch.device("meta"):
        model, seen = BuiltIn.models[name](), set()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].dtype))
    with fake_gpu(torch.bfloat16):
        scores = on_gpu(model)(maps(2, 3, 32, 32, dtype=torch.bfloat16))
    assert (scores.device.type, seen) == ("cuda", {torch.bfloat16})


def task_on(device, name, recipe):
    data = Data(SimpleNamespace(classes=["a", "b", "c"], resize="pad"), [0.0] * 3, [1.0] * 3, torch.device(device))
    return TASKS[name].load()(recipe, data)


@pytest.mark.parametrize("training", [{}, {"mixup": 0.2, "label_smoothing": 0.1}, {"class_weights": [1, 2, 3]}])
def test_a_classifiers_batch_and_loss(training, monkeypatch):
    monkeypatch.setattr(torch, "_sample_dirichlet", lambda shape, generator: shape)  # which has no fake kernel
    recipe, model = (
        Recipe(augment={"shift": 4, "flip": True, "zoom": 0.1}, **training),
        BuiltIn.models["resnet8"](classes=3),
    )
    with fake_gpu():
        task, images = (
            task_on("cuda", "classification", recipe),
            torch.empty(4, 32, 32, 3, dtype=torch.uint8, device="cuda"),
        )
        inputs, targets = task.training_batch(images, torch.empty(4, dtype=torch.long, device="cuda"), None)
        torch.set_autocast_enabled("cuda", True)
        loss = task.loss(on_gpu(model), inputs, targets)
    assert [(each.device.type, each.dtype) for each in (inputs, loss)] == [("cuda", torch.float32)] * 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", list(BuiltInDetector.models))
def test_a_detectors_batch_loss_and_boxes(name, device):
    """Their shapes depend on values, which fake tensors lack. A tensor made without a device lands on `meta` here."""
    kind = TASKS["detection"].load()
    task = task_on(device, "detection", Recipe().resolved(False, kind.recipe_defaults(False, True, 64)))
    model = kind.factory_type(ModelSettings(name=name, width=0.125, depth=0.1), (3, 64, 64), 3).backbone({}, seed=0)
    images = torch.randint(255, (4, 64, 64, 3), dtype=torch.uint8, device=device)
    labels = torch.tensor([[[8.0, 8, 40, 50, 1, 0], [0, 0, 0, 0, -1, 0]]] * 4, device=device)
    model.to(device).train()
    with torch.device("meta"):
        batch = task.training_batch(images, labels, torch.Generator(device))
        with torch.autocast(device, torch.bfloat16):
            loss = task.loss(model, *batch)
    boxes = task.predict(model.eval(), batch[0])
    assert (loss.dtype, loss.device.type, boxes.device.type) == (torch.float32, device, device) and loss.isfinite()
    if device == "cpu":
        with fake_gpu(torch.float16):
            assert {each.dtype for each in on_gpu(model.network)(maps(2, 3, 64, 64))} == {torch.float16}


def test_a_tensor_left_on_the_cpu_is_caught():
    with fake_gpu(), pytest.raises(RuntimeError, match="device"):
        maps(2, 16, 6, 6) * torch.ones(6)
