"""What a trained network looks at, as data that a report can draw without the network."""

import base64
import io
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from nas_attn.models.insertion import AttentionSlot
from nas_attn.models.trace import Call, Value, evaluating, trace
from nas_attn.tasks.classification.metric import Ranking
from nas_attn.training.feed import Data
from nas_attn.training.scoring import Supervision, predict

EXAMPLES = 6
_THUMBNAIL_SIDE = 128
_HEAT_SIDE = 16


def describe_classifier(model: nn.Module, task: Supervision, data: Data) -> dict[str, Any]:
    """The fields are those of `ClassifierInsight`."""
    feed = data["val"]
    # The first image of each class, then the first of all: the same for every network of a study.
    firsts = np.unique(feed.labels.cpu().numpy(), return_index=True)[1].tolist()
    chosen = list(dict.fromkeys([*firsts, *range(min(len(feed), EXAMPLES))]))[:EXAMPLES]
    images, labels = next(feed.batches(torch.tensor(chosen), EXAMPLES))
    heat, scores = grad_cam(model, task, data.normalise(images), labels)
    confidences, guesses = scores.softmax(1).max(1)
    examples = [
        {
            "image": thumbnail(images[index]),
            "label": int(labels[index]),
            "guess": int(guesses[index]),
            "confidence": round(float(confidences[index]), 3),
            "heat": (100 * heat[index]).round().int().tolist(),
        }
        for index in range(len(chosen))
    ]
    return {"examples": examples}


def predictions_on_test(model: nn.Module, task: Supervision, data: Data, batch_size: int) -> dict[str, Any]:
    """The fields are those of `Predictions`."""
    images, labels = torch.arange(len(data["test"])), data["test"].labels.cpu().numpy()
    logs = predict(model, task, data, "test", images, batch_size).double().log_softmax(1).numpy()
    areas = Ranking(logs, labels).areas(images.numpy())
    return {
        "labels": labels.tolist(),
        "guesses": logs.argmax(1).tolist(),
        "confidences": np.exp(logs.max(1)).round(4).tolist(),
        "auroc": [None if np.isnan(area) else round(area, 2) for area in areas.tolist()],
    }


def thumbnail(image: Tensor) -> str:
    """An image as stored (H×W×C) as a small PNG in base64."""
    pixels = image.cpu().float()
    if pixels.shape[2] != 3:
        pixels = pixels.mean(2)
    if image.dtype != torch.uint8:
        pixels = (255 * (pixels - pixels.min()) / (pixels.max() - pixels.min())).nan_to_num()
    picture, file = Image.fromarray(pixels.round().to(torch.uint8).numpy()), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def grad_cam(model: nn.Module, task: Supervision, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each image, the evidence for its label from 0 to 1 on a coarse grid; and the network's scores."""
    module, value = _last_map(model, inputs)
    maps: list[Tensor] = []

    def cut(module: nn.Module, args: object, output: Tensor) -> Tensor:
        maps.append(output.detach().requires_grad_())
        torch.set_grad_enabled(True)  # only from here on; `evaluating` restores the mode
        return maps[0].clone()  # the next layer may work in place

    with evaluating(model), module.register_forward_hook(cut):
        scores = task.predict(model, inputs)
        (gradient,) = torch.autograd.grad(scores.gather(1, labels[:, None]).sum(), maps)
    features, gradient = (each.detach().movedim(3 if value.channels_last else 1, 1) for each in (maps[0], gradient))
    heat = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu().float().cpu()
    heat = F.adaptive_avg_pool2d(heat, (min(heat.shape[1], _HEAT_SIDE), min(heat.shape[2], _HEAT_SIDE)))
    return (heat / heat.amax((1, 2), keepdim=True)).nan_to_num(), scores.detach()


def _last_map(model: nn.Module, inputs: Tensor) -> tuple[nn.Module, Value]:
    """The last map of at least 3×3 cells that no shortcut passes by, or else that the fewest do."""
    graph = trace(model, inputs)
    calls, outputs = list(graph.root.children), []
    for call in calls:
        if not isinstance(call.module, AttentionSlot):
            calls += call.children
        if call.once and call.output and call.output.is_map and "adaptive" not in call.output.op:
            outputs.append((call, call.output))
    size = max(outputs, key=lambda each: (min(*each[1].size, 3), each[1].index))[1].size
    spans = [(value.index, value.consumers[-1].index) for value in graph.values if value.consumers]

    def merit(candidate: tuple[Call, Value]) -> tuple[int, int]:
        index = candidate[1].index
        return -sum(made < index < last_used for made, last_used in spans), index

    call, value = max((each for each in outputs if each[1].size == size), key=merit)
    return call.module, value
