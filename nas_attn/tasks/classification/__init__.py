"""Image classification: one class for each image."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, NonNegativeInt

from nas_attn.tasks.classification.predictions import Predictions
from nas_attn.tasks.info import Insight, Share, TaskInfo

if TYPE_CHECKING:
    import pandas as pd

SAMPLE = "fashion-mnist-sample"


DATASETS = {
    SAMPLE: "13,000 Fashion-MNIST images inside the package: 28×28 grey, 10 classes, no download",
    "fashion-mnist": "70,000 images of clothing: 28×28 grey, 10 classes",
    "cifar10": "60,000 photographs: 32×32 colour, 10 classes",
    "cifar100": "60,000 photographs: 32×32 colour, 100 classes",
    "stl10": "13,000 labelled photographs: 96×96 colour, 10 classes",
    "tiny-imagenet": "110,000 labelled photographs: 64×64 colour, 200 classes",
}

Png = Annotated[str, Field(pattern=r"^iVBORw0KGgo[A-Za-z0-9+/]*={0,2}$")]
"""In base64."""


HeatRow = Annotated[list[Annotated[int, Field(ge=0, le=100)]], Field(min_length=1, max_length=64)]


class Example(BaseModel):
    image: Png
    label: NonNegativeInt
    guess: NonNegativeInt
    confidence: Share
    heat: Annotated[list[HeatRow], Field(min_length=1, max_length=64)]


class ClassifierInsight(Insight):
    examples: list[Example] = Field(default=[], max_length=32)
    predictions: Predictions | None = None

    def tables(self, classes: list[str]) -> dict[str, "pd.DataFrame"]:
        return self.predictions.tables(classes) if self.predictions else {}


INFO = TaskInfo(
    "nas_attn.tasks.classification.task:Classification",
    metrics={
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "macro_f1": "macro-F1",
        "auroc": "AUROC",
    },
    datasets=DATASETS,
    takes_own_metric=True,
    refused_keys=("augment.mosaic", "augment.colour"),
    insight=ClassifierInsight,
    panels=(Path(__file__).with_name("scores.html"), Path(__file__).with_name("gradcam.html")),
    figures=(f"{__name__}.figures:confusion", f"{__name__}.figures:gradcam"),
)
