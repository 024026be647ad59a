"""Augmentation of a whole batch at once, on its device."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor


def shift_and_flip(images: Tensor, shift: int, flip: bool, generator: Generator) -> Tensor:
    """Pad N×H×W×C images with `shift` black pixels, crop each at random, and mirror half of them if `flip`."""
    if not shift and not flip:
        return images
    count, height, width, channels = images.shape
    device = images.device
    offsets = torch.randint(2 * shift + 1, (2, count, 1), generator=generator, device=device)
    rows = offsets[0] + torch.arange(height, device=device)
    columns = offsets[1] + torch.arange(width, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, generator=generator, device=device) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (0, 0, shift, shift, shift, shift))
    rows = rows + torch.arange(count, device=device)[:, None] * padded.shape[1]
    pixels = rows[:, :, None] * padded.shape[2] + columns[:, None, :]
    return padded.view(-1, channels).index_select(0, pixels.flatten()).view(images.shape)


def zoom(inputs: Tensor, most: float, generator: Generator) -> Tensor:
    """Enlarge a random window of each N×C×H×W image, whose sides are shorter by up to the share `most`."""
    draws = torch.rand(len(inputs), 3, generator=generator, device=inputs.device)
    scale = 1 - most * draws[:, :1]
    centre = (2 * draws[:, 1:] - 1) * (1 - scale)
    theta = torch.cat([torch.diag_embed(scale.expand(-1, 2)), centre[:, :, None]], dim=2)
    grid = F.affine_grid(theta, list(inputs.shape), align_corners=False)
    zoomed = F.grid_sample(inputs, grid, padding_mode="border", align_corners=False)
    return torch.empty_like(inputs).copy_(zoomed)  # in the same memory layout


def mixup(inputs: Tensor, labels: Tensor, classes: int, alpha: float, generator: Generator) -> tuple[Tensor, Tensor]:
    """Blend each image with its neighbour in the shuffled batch. The targets become class probabilities."""
    concentration = torch.full((len(inputs), 2), alpha, device=inputs.device)
    share = torch._sample_dirichlet(concentration, generator=generator)[:, :1]  # Beta takes no generator
    targets = torch.zeros(len(labels), classes, device=inputs.device).scatter_(1, labels[:, None], 1.0)
    return inputs.lerp(inputs.roll(1, 0), share[:, :, None, None]), targets.lerp(targets.roll(1, 0), share)
