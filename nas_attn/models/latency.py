"""Inference time."""

import statistics
import time

import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.models.settings import LatencySettings
from nas_attn.models.threads import threads

_WARM_UP_CALLS = 3
_LEAST_CALLS = 7


def measure_latency(module: nn.Module, example: Tensor, settings: LatencySettings, seconds: float = 0.1) -> float:
    """Median milliseconds per batch in float32. The module is left on the device, in evaluation mode."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UserError("latency.device is cuda, but there is no GPU here; set it to cpu")
    device = torch.device(settings.device)
    module.to(device).eval()
    batch = example[:1].repeat_interleave(settings.batch_size, dim=0).to(device)
    readings: list[float] = []
    with threads(settings.threads), torch.no_grad():
        while len(readings) < _WARM_UP_CALLS + _LEAST_CALLS or sum(readings[_WARM_UP_CALLS:]) < seconds:
            start = time.perf_counter()
            module(batch)
            torch.get_device_module(device).synchronize()
            readings.append(time.perf_counter() - start)
    return 1000 * statistics.median(readings[_WARM_UP_CALLS:])
