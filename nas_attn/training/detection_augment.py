"""Augmentation that moves the boxes with the images, a whole batch at once."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from nas_attn.data.boxes import PADDING
from nas_attn.training.recipe import Augmentation

_LEAST_VISIBLE = 0.25


def move(images: Tensor, targets: Tensor, augment: Augmentation, generator: Generator) -> tuple[Tensor, Tensor]:
    """Zoom, shift and mirror N×H×W×C images over black. Boxes that end up mostly outside become padding."""
    if not augment.is_on:
        return images, targets
    count, height, width, _ = images.shape
    shift, device = augment.shift or 0, images.device
    draws = torch.rand(count, 2, generator=generator, device=device)
    scale = ((1 - augment.zoom) ** (2 * draws[:, :1] - 1)).repeat(1, 2)
    if augment.flip:
        scale[:, 0] *= torch.where(draws[:, 1] < 0.5, -1, 1)
    size = scale.new_tensor([width, height])
    offset = size / 2 * (1 - scale) + torch.randint(-shift, shift + 1, (count, 2), generator=generator, device=device)
    return _warped(images, scale, offset), _moved(targets, scale, offset, size)


def _warped(images: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    """What was at the point p is now at p × scale + offset."""
    count, height, width, _ = images.shape
    grid = scale.new_empty(count, height, width, 2)
    for axis, side in enumerate((width, height)):
        sources = (torch.arange(side, device=scale.device) + 0.5 - offset[:, axis, None]) / scale[:, axis, None]
        grid[..., axis] = (2 * sources / side - 1).unsqueeze(1 + axis)
    planes = images.permute(0, 3, 1, 2).float()
    return F.grid_sample(planes, grid, align_corners=False).permute(0, 2, 3, 1).contiguous()


def _moved(targets: Tensor, scale: Tensor, offset: Tensor, size: Tensor) -> Tensor:
    corners = targets[..., :4].unflatten(2, (2, 2)) * scale[:, None, None] + offset[:, None, None]
    whole = torch.stack([corners.amin(2), corners.amax(2)], 2)
    visible = whole.clamp(min=0).minimum(size)
    seen, area = ((boxes[:, :, 1] - boxes[:, :, 0]).prod(2) for boxes in (visible, whole))
    classes = torch.where(seen > _LEAST_VISIBLE * area, targets[..., 4], PADDING)
    return torch.cat([visible.flatten(2), classes[..., None]], 2)
