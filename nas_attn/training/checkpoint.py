"""A trainer's whole state as safetensors bytes, so that resuming unpickles nothing."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nas_attn.training.loop import Trainer


def pack(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses tied weights and channels-last strides.
    layout = torch.contiguous_format
    return safetensors.torch.save(
        {key: each.to("cpu", copy=True, memory_format=layout) for key, each in tensors.items()}, metadata
    )


def save(trainer: Trainer) -> bytes:
    tensors = dict(_in_place_state(trainer))
    plain: dict[str, Any] = {}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        for name, value in state.items():
            (tensors if isinstance(value, Tensor) else plain)[f"optimizer/{index}/{name}"] = value
    for name, generator in _generators(trainer).items():
        tensors[name] = generator.get_state()
    facts = {"step": trainer.step, "curve": trainer.curve, "scaler": trainer.scaler.state_dict(), "optimizer": plain}
    return pack(tensors | {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)})


def restore(trainer: Trainer, checkpoint: bytes) -> None:
    tensors = safetensors.torch.load(checkpoint)
    facts = json.loads(tensors["facts"].numpy().tobytes())
    trainer.step, trainer.curve = facts["step"], [tuple(point) for point in facts["curve"]]
    if facts["scaler"]:
        trainer.scaler.load_state_dict(facts["scaler"])
    for key, tensor in _in_place_state(trainer).items():
        tensor.copy_(tensors[key])
    for name, generator in _generators(trainer).items():
        if name in tensors:  # absent if the run has moved to another kind of device
            generator.set_state(tensors[name])
    parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Any]] = {}
    for key, value in (tensors | facts["optimizer"]).items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            parameter = parameters[int(index)]
            if isinstance(value, Tensor) and value.dim() == 4 and value.shape == parameter.shape:
                value = torch.empty_like(parameter).copy_(value)  # fused optimisers assume the parameter's layout
            state.setdefault(int(index), {})[name] = value
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})


def _in_place_state(trainer: Trainer) -> dict[str, Tensor]:
    return {
        "loss_sum": trainer.loss_sum,
        **{f"model/{key}": tensor for key, tensor in trainer.model.state_dict().items()},
        **{f"average/{index}": tensor for index, tensor in enumerate(trainer.averages)},
    }


def _generators(trainer: Trainer) -> dict[str, torch.Generator]:
    device = trainer.data.device
    generators = {f"random/augment/{device.type}": trainer.generator, "random/cpu": torch.default_generator}
    if device.type == "cuda":
        generators["random/cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return generators
