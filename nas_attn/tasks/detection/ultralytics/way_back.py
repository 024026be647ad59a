"""Handing a trained detector back to Ultralytics, with its attention. This runs in an export's model.py."""

import copy
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nas_attn.tasks.detection.ultralytics.network import class_layers, set_classes
from nas_attn.tasks.detection.ultralytics.offline import import_offline

_MARK = "exported_by_nas_attn"
_ABSENT_LOGIT = -12.0


def own_network(detector: Any) -> Any:
    """The library's network, which now holds the attention that is hooked onto it."""
    network = detector.network
    network.yaml[_MARK] = True
    if hasattr(detector, "attention_slots"):
        network.attention_slots = detector.attention_slots
    return network


def as_yolo(detector: Any, names: list[tuple[str, int | None]], side: int, checkpoint: str | Path | None) -> Any:
    """`names` are the data set's classes in its own order, each with the detector's number for it, if it has one."""
    from ultralytics import YOLO

    if checkpoint is not None:
        return YOLO(Path(checkpoint).resolve(strict=True))  # it would try to download a file that is missing
    network = own_network(detector)
    trained = class_layers(network)
    set_classes(network, len(names))
    for path, layer in class_layers(network).items():
        weight, bias = layer.weight.detach().zero_(), layer.bias.detach().fill_(_ABSENT_LOGIT)
        for row, (_, number) in enumerate(names):
            if number is not None:
                weight[row], bias[row] = trained[path].weight[number].detach(), trained[path].bias[number].detach()
    network.names = {row: name for row, (name, _) in enumerate(names)}

    with TemporaryDirectory() as folder:
        (file := Path(folder, "yolo.yaml")).write_text(json.dumps(network.yaml))
        yolo = YOLO(file, task="detect")
    yolo.overrides.update(model=file.name, imgsz=side)
    network.args, network.task = yolo.model.args | yolo.overrides, "detect"
    network.pt_path = "yolo.pt"  # what it exports is named after this
    yolo.model, yolo.ckpt = network, {"epoch": -1}  # without a checkpoint, training would start from new weights
    return yolo


def keep_attention_in_training(untrained: Callable[[], Any]) -> None:
    """The library's trainer rebuilds each network from its yaml. Make it keep the layers that attention is hooked onto.

    Its own trainer is changed, and not a subclass made, so that this also holds for `YOLO("best.pt").train()`.
    """
    import_offline()
    from ultralytics.models.yolo.detect import DetectionTrainer

    rebuild = DetectionTrainer.get_model

    def get_model(trainer: Any, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        if not (isinstance(cfg, Mapping) and cfg.get(_MARK)):
            return rebuild(trainer, cfg, weights, verbose)
        if trainer.args.amp is True:  # it would download a model to check float16, in which some attention overflows
            is_native = trainer.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            trainer.args.amp = "bf16" if is_native else False
        network = rebuild(trainer, cfg, None, verbose)
        is_ours = getattr(weights, "yaml", {}).get(_MARK)
        given = (copy.deepcopy(weights) if is_ours else own_network(untrained())).float().requires_grad_().train()
        for number, layer in enumerate(given.model[:-1]):
            network.model[number] = layer
        if hasattr(given, "attention_slots"):
            network.attention_slots = given.attention_slots
        if weights is not None:
            network.load(weights)
        return network

    DetectionTrainer.get_model = get_model
