"""Object detection.

A split's labels are float32 N×M×6: left, top, right and bottom in the stored image's pixels, the class, and the kind
of box. Rows of class -1 pad each image to M.
"""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt

from nas_attn.tasks.detection import ultralytics
from nas_attn.tasks.info import Insight, Library, Share, TaskInfo

PADDING = -1
ORDINARY, DIFFICULT, CROWD = range(3)
VOC2007, VOC2007_2012, KITTI = "voc2007", "voc2007+2012", "kitti-object"

Jpeg = Annotated[str, Field(pattern=r"^/9j/[A-Za-z0-9+/]*={0,2}$")]


Percent = Annotated[float, Field(ge=0, le=100)]


class Curve(BaseModel):
    """A detector's figures for one class."""

    label: NonNegativeInt
    objects: NonNegativeInt
    ap50: Percent
    ap: Percent
    precision: Annotated[list[Percent], Field(min_length=101, max_length=101)]
    """At an overlap of 0.5, for each percent of recall."""


class DrawnBox(BaseModel):
    corners: tuple[Share, Share, Share, Share]
    label: NonNegativeInt
    score: Share


class Scene(BaseModel):
    image: Jpeg
    truth: list[DrawnBox]
    found: list[DrawnBox]


class DetectorInsight(Insight):
    curves: list[Curve] = Field(default=[])
    scenes: list[Scene] = Field(default=[], max_length=32)


INFO = TaskInfo(
    "nas_attn.tasks.detection.task:Detection",
    metrics={"map50": "mAP@0.5", "map": "mAP@0.5:0.95"},
    datasets={
        VOC2007: "9,963 photographs with boxes, for detection: 20 classes",
        VOC2007_2012: "the same, with 11,540 more from 2012 to train on",
        KITTI: "7,481 street scenes with boxes, for detection: 8 classes; needs data.root",
    },
    libraries=(Library(ultralytics.PREFIX, "yolo", ultralytics.study_defaults),),
    refused_keys=("mixup", "label_smoothing", "class_weights", "loss", "transform"),
    insight=DetectorInsight,
    panels=(Path(__file__).with_name("detections.html"),),
    figures=(f"{__name__}.figures:precision_recall",),
)
