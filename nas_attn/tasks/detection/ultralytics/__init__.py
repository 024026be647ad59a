"""Ultralytics' detectors, from their yaml or .pt files and back. The library is imported only when a study names one.

Exports copy from `offline`, `network` and `way_back`, so those may use only code that can go along.
"""

from typing import Any

from nas_attn.models.settings import ModelSettings
from nas_attn.training.recipe import Recipe

PREFIX = "ultralytics:"
USUAL_SIDE = 640


def has_weights(name: str) -> bool:
    return name.lower().endswith(".pt")


def study_defaults(model: ModelSettings, recipe: Recipe) -> dict[str, Any]:
    """Images are prepared and augmented much as the library does it, so that weights can pass both ways."""
    is_trained = has_weights(model.name)
    is_new = not (is_trained or model.checkpoint)
    # The first gradients are so large that Adam, which remembers them, would take small steps for a long time.
    training = {
        "clip": 1.0,
        "schedule": "linear",
        "augment": {"flip": True, "zoom": 0.33, "mosaic": 1.0, "colour": 0.4},
    }
    return {
        "model": {"pretrained": is_trained},
        "data": {"resize": "letterbox"} | ({"image_size": USUAL_SIDE} if is_new else {}),
        "training": training | ({"learning_rate": 0.005} if is_new and recipe.optimizer == "adamw" else {}),
    }
