"""Telling YOLO's two kinds of long line apart: a box followed by keypoints, and the corners of an outline."""

import numpy as np

from nas_attn.errors import UserError


def keypoint_numbers(rows: list[list[float]], source: str) -> int:
    """How many of the numbers after each class are keypoints; 0 if the rows are boxes or outlines."""
    long = [row for row in rows if len(row) > 5]
    if len(set(map(len, long))) != 1:  # every object has the same keypoints
        return 0
    numbers = np.array(long)
    count = numbers.shape[1] - 4
    if count % 3 == 0 and np.isin(numbers[:, 6::3], (0, 1, 2)).all():  # whether each is visible
        return count
    if count % 2:
        return 0
    points = numbers.reshape(len(long), -1, 2)
    centre, size = points[:, :1], points[:, 1:2]
    inside = (np.abs(points - centre) <= 0.55 * size).all(axis=2)
    fits = (np.abs(centre - 0.5) + size / 2 < 0.51).all(axis=(1, 2))
    is_hidden = ~points.any(axis=2)
    is_rectangle = count == 4 and np.allclose(points[:, ::2].sum(axis=1), points[:, 1::2].sum(axis=1), atol=0.005)
    if is_rectangle or np.mean(fits & (inside | is_hidden)[:, 2:].all(axis=1)) < 0.9:
        return 0
    # An outline's second corner lies near its first, but a box's size has no reason to be near its centre.
    if inside[:, 1].mean() > 0.5:
        raise UserError(
            f"the labels of {source} could be outlines, or boxes with {count // 2} keypoints each. Add "
            f"`kpt_shape: [{count // 2}, 2]` to its data.yaml for keypoints, or `kpt_shape: [0, 2]` for outlines."
        )
    return count
