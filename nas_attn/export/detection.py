"""What is particular to the export of a detector."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nas_attn import usercode
from nas_attn.export.editing import call, literal
from nas_attn.export.network import built_in_call
from nas_attn.export.own_code import OwnCode
from nas_attn.export.slicing import Slice
from nas_attn.models import origins
from nas_attn.space.architecture import Architecture

OUTPUT = (
    "N × 100 × 6 rows of left, top, right, bottom, score and class index, best first, after non-maximum suppression. "
    "Unused rows have the class -1. Boxes are in the input's pixels; `model.locate(rows, file)` gives them in the "
    "file's. The differences above are in pixels, between corresponding boxes. Rounding may swap boxes of equal score, "
    "or tip one over a threshold; an export is refused if it tips more than 2%."
)
DESCRIBE = '''\
def locate(rows: Tensor, path: str | Path, least_score: float = 0.25) -> Tensor:
    """One image's confident detections, with their boxes in the pixels of the upright file."""
    with open_image(path) as image:
        width, height = ImageOps.exif_transpose(image).size
    corner, inner = window((height, width), SHAPE[1:], PREPROCESSING["resize"])
    rows = rows[(rows[:, 4] >= least_score) & (rows[:, 5] >= 0)]
    shares = (rows[:, :4] - torch.tensor(corner * 2)) / torch.tensor(inner * 2)
    return torch.cat([shares.clamp(0, 1) * torch.tensor([width, height] * 2), rows[:, 4:]], 1)


def describe(rows: Tensor, path: str | Path) -> str:
    """One image's detections: class, score, and left, top, right and bottom."""
    found = locate(rows, path).tolist()
    lines = [f"{CLASSES[int(label)]} {score:.2f} {[round(edge) for edge in box]}" for *box, score, label in found]
    return "; ".join(lines) or "nothing"'''

_MOST_TIPPED = 0.02
_SAME_SCORE, _TIED_SCORE = 1e-3, 1e-5


def detector_lines(factory: Any, architecture: Architecture, model: Any, code: Slice, own: OwnCode) -> Iterator[str]:
    """Assign `model` the wrapped network, without fetching any weights."""
    from nas_attn.models.detection.vision import Prepared, skip_transform

    name, arguments = factory.settings.name, factory.arguments(architecture.backbone)
    if name.startswith("torchvision:"):
        code.require("import torchvision")
        made = call("torchvision.models.get_model", [literal(name.partition(":")[2])], arguments)
    elif usercode.is_reference(name):
        made = call(own.member(*usercode.split_reference(name)), [], arguments)
    else:
        made = built_in_call(origins.DETECTORS[name], arguments, code)
    yield f"network = {made}"
    if isinstance(getattr(model.network, "transform", None), Prepared):
        yield call(code.take(skip_transform), ["network"])
    yield f"model = {call(code.take(type(model)), ['network', 'len(CLASSES)'])}"


def box_difference(outputs: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The largest distance between corresponding boxes; above `tolerance` if too many have no counterpart."""
    distances = np.concatenate([_distances(outputs, expected), _distances(expected, outputs)])
    close = distances <= tolerance
    return float(distances[close].max(initial=0) if (~close).sum() <= _MOST_TIPPED * len(close) else distances.max())


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each box to the nearest other one of its image, class and score."""
    apart = np.abs(rows[:, :, None] - others[:, None])
    nearest = np.where((apart[..., 4] <= _SAME_SCORE) & (apart[..., 5] == 0), apart[..., :4].max(3), np.inf).min(2)
    # On a uniform area many boxes get one score, and each runtime keeps others among them.
    scores = rows[..., 4]
    is_tied = (np.abs(scores[:, :, None] - scores[:, None]) <= _TIED_SCORE * scores[..., None]).sum(2) > 1
    return nearest[(rows[..., 5] != -1) & ~(is_tied & np.isfinite(nearest))]
