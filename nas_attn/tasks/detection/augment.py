"""Augmenting a whole batch of N×H×W×C images and their boxes, on its device and without waiting for it."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from nas_attn.tasks.detection import PADDING
from nas_attn.training.recipe import Augmentation

_LEAST_VISIBLE = 0.25
_MOST_HUE = math.radians(15)


def move(
    images: Tensor, targets: Tensor, augment: Augmentation, generator: Generator, background: int = 0
) -> tuple[Tensor, Tensor]:
    """Zoom, shift and mirror the images, or mosaics of them. Boxes that end up mostly outside become padding."""
    if not (augment.shift or augment.flip or augment.zoom or augment.mosaic):
        return images, targets
    count, height, width, _ = images.shape
    shift, device = augment.shift or 0, images.device
    draws = torch.rand(count, 2, generator=generator, device=device)
    scale = ((1 - augment.zoom) ** (2 * draws[:, :1] - 1)).repeat(1, 2)
    if augment.flip:
        scale[:, 0] *= torch.where(draws[:, 1] < 0.5, -1, 1)
    size = torch.stack([scale.new_full((), width), scale.new_full((), height)])
    offset = size / 2 * (1 - scale) + torch.randint(-shift, shift + 1, (count, 2), generator=generator, device=device)
    if not augment.mosaic:
        return _warped(images, scale, offset, background), _moved(targets, scale, offset, size)
    # A mosaic is an image with three others to its right and below, seen around a point between their four centres.
    draws = torch.rand(count, 3, generator=generator, device=device)
    is_mosaic = draws[:, :1] < augment.mosaic
    offset = offset - is_mosaic * draws[:, 1:] * size * scale
    pixels = _warped_mosaics(images, scale, offset, is_mosaic, background)
    return pixels, _objects_first(_moved(_mosaic_targets(targets, is_mosaic, size), scale, offset, size))


def recolour(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Scale each image's brightness and saturation by up to 1 ± `strength`, and turn its hue a little."""
    if not strength:
        return images
    draws = strength * (2 * torch.rand(3, len(images), 1, 1, generator=generator, device=images.device) - 1)
    brightness, saturation, angle = 1 + draws[0], 1 + draws[1], _MOST_HUE * draws[2]
    matrix = brightness
    if images.shape[3] == 3:  # a colour is its grey, plus a part that turns around the axis of greys
        same = torch.eye(3, device=images.device)
        quarter_turn = (same.roll(1, 0) - same.roll(1, 1)) / math.sqrt(3)
        matrix = brightness * (1 / 3 + saturation * (angle.cos() * (same - 1 / 3) + angle.sin() * quarter_turn))
    return (images.flatten(1, 2).float() @ matrix).clamp_(0, 255).view(images.shape)


def _sources(scale: Tensor, offset: Tensor, axis: int, side: int) -> Tensor:
    """What was at the point p is now at p × scale + offset. Where each column or row comes from, by image."""
    return (torch.arange(side, device=scale.device) + 0.5 - offset[:, axis, None]) / scale[:, axis, None]


def _warped(images: Tensor, scale: Tensor, offset: Tensor, background: int) -> Tensor:
    count, height, width, _ = images.shape
    grid = scale.new_empty(count, height, width, 2)
    for axis, side in enumerate((width, height)):
        grid[..., axis] = (2 * _sources(scale, offset, axis, side) / side - 1).unsqueeze(1 + axis)
    return _sampled(images, grid, background)


def _warped_mosaics(images: Tensor, scale: Tensor, offset: Tensor, is_mosaic: Tensor, background: int) -> Tensor:
    """The batch is sampled as one tall picture, so a mosaic costs no more than a single image."""
    count, height, width, channels = images.shape
    tiles, places, outside = [], [], []
    for axis, side in enumerate((width, height)):
        sources = _sources(scale, offset, axis, side)
        tile = (sources / side).floor()
        tiles.append(tile.unsqueeze(1 + axis))
        places.append((sources - tile * side).clamp(0.5, side - 0.5).unsqueeze(1 + axis))
        outside.append(((tile < 0) | (tile > is_mosaic)).unsqueeze(1 + axis))
    owners = (torch.arange(count, device=images.device)[:, None, None] + tiles[0] + 2 * tiles[1]) % count
    across = torch.where(outside[0] | outside[1], 9.0, 2 * places[0] / width - 1)
    down = 2 * (owners + places[1] / height) / count - 1
    grid = torch.stack([across, down], 3).view(1, count * height, width, 2)
    return _sampled(images.reshape(1, count * height, width, channels), grid, background).view(images.shape)


def _sampled(images: Tensor, grid: Tensor, background: int) -> Tensor:
    planes = images.permute(0, 3, 1, 2).to(torch.float32, copy=True).sub_(background)
    return F.grid_sample(planes, grid, align_corners=False).add_(background).permute(0, 2, 3, 1).contiguous()


def _mosaic_targets(targets: Tensor, is_mosaic: Tensor, size: Tensor) -> Tensor:
    tiles = [targets]
    for number in (1, 2, 3):
        rows = targets.roll(-number, 0)
        rows[..., 0:4:2] += size[0] * (number % 2)
        rows[..., 1:4:2] += size[1] * (number // 2)
        rows[..., 4] = torch.where(is_mosaic, rows[..., 4], PADDING)
        tiles.append(rows)
    return torch.cat(tiles, 1)


def _moved(targets: Tensor, scale: Tensor, offset: Tensor, size: Tensor) -> Tensor:
    corners = targets[..., :4].unflatten(2, (2, 2)) * scale[:, None, None] + offset[:, None, None]
    whole = torch.stack([corners.amin(2), corners.amax(2)], 2)
    visible = whole.clamp(min=0).minimum(size)
    seen, area = ((boxes[:, :, 1] - boxes[:, :, 0]).prod(2) for boxes in (visible, whole))
    classes = torch.where(seen > _LEAST_VISIBLE * area, targets[..., 4], PADDING)
    return torch.cat([visible.flatten(2), classes[..., None]], 2)


def _objects_first(targets: Tensor) -> Tensor:
    """So that a loss can leave out the padding at the end."""
    order = (targets[..., 4] == PADDING).to(torch.uint8).argsort(dim=1, stable=True)
    return targets.gather(1, order[..., None].expand_as(targets))
