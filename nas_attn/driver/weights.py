"""The settings that a new study takes from its model's trained weights."""

import math
from typing import Any

import numpy as np
import torch

from nas_attn import usercode
from nas_attn.data.dataset import Dataset
from nas_attn.data.settings import DataSettings
from nas_attn.models.factory import Factory
from nas_attn.models.normalisation import shown_normalisation, usual_normalisations
from nas_attn.models.sources import Normalisation

_PIXELS = 2**21
"""A normalisation is judged on about this many, in 32 to 512 images."""


def with_trained_inputs(data: DataSettings, inputs: dict[str, Any]) -> DataSettings:
    """A crop belongs to its size and way of resizing, so it is taken over only with both."""
    trained = DataSettings.model_validate({"source": data.source, **inputs})
    if not trained.size or data.size not in (None, trained.size):
        return data
    update: dict[str, Any] = {"image_size": data.image_size or trained.image_size}
    # A data set that the user's code makes may be cropped already.
    if data.resize in (None, trained.resize) and not usercode.is_reference(data.source):
        update |= {"resize": trained.resize} | ({} if "crop" in data.model_fields_set else {"crop": trained.crop})
    return data.model_copy(update=update)


def trained_normalisation(factory: Factory, dataset: Dataset) -> Normalisation | None:
    """The one that weights of unknown origin state, or that they are measured to fit."""
    settings, train = factory.settings, dataset.splits["train"]
    facts, is_8_bit = factory.checkpoint.facts if factory.checkpoint else {}, train.images.dtype == "uint8"
    if facts.get("is_8_bit") == is_8_bit and len(facts.get("mean", ())) == dataset.shape[0]:
        return facts["mean"], facts["std"]
    assumed = factory.normalisation()
    if not is_8_bit or (assumed and not settings.checkpoint) or factory.source.has_fixed_normalisation:
        return None
    own = [each / 255 for each in dataset.mean], [each / 255 for each in dataset.std]
    count = min(max(_PIXELS // math.prod(dataset.shape[1:]), 32), 512)
    images = torch.from_numpy(np.array(train.images[:count])).permute(0, 3, 1, 2).contiguous() / 255
    labels = torch.tensor(train.labels[:count]) if train.labels.ndim == 1 else None
    candidates = [assumed or own, own, *usual_normalisations(dataset.shape[0])]
    return shown_normalisation(factory.backbone({}, seed=0), images, labels, candidates)
