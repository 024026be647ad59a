"""Channel gates that gather more from the map than its mean."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import global_conv2d
from nas_attn.attention.layers import ChannelMLP, NormedLinear, reduced_width
from nas_attn.attention.ops import per_channel, pixel_rows, pool_to, spatial_mean, weighted_sum

# FcaNet's (row, column) frequencies on a 7×7 grid, best first.
FCA_ROWS = (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2)
FCA_COLUMNS = (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2)


class GatherExcite(nn.Module):
    def __init__(
        self,
        channels: int,
        variant: Literal["theta-minus", "theta", "theta-plus"] = "theta-minus",
        extent: Literal["global", 2, 4, 8] = "global",
        reduction: int = 16,
        *,
        size: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        covers_map = extent == "global" or (size is not None and extent >= max(size))
        self.variant, self.extent = variant, "global" if covers_map else extent
        if variant == "theta-minus":
            return
        if extent != "global":
            raise ValueError(f"a local extent needs the variant theta-minus; {variant} gathers from the whole map")
        if size is None:
            raise ValueError(f"the variant {variant} is built for one size of map; give size=(height, width)")
        self.conv = nn.Conv2d(channels, channels, size, groups=channels, bias=False)
        self.bn = nn.BatchNorm1d(channels)
        self.mlp = nn.Identity() if variant == "theta" else nn.Sequential(nn.ReLU(), ChannelMLP(channels, reduction))

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.extent, int):
            local = F.avg_pool2d(x, 2 * self.extent - 1, self.extent, self.extent - 1, count_include_pad=False)
            return x * F.interpolate(local.sigmoid(), x.shape[2:]).to(x.dtype)
        if self.variant == "theta-minus":
            return x * per_channel(spatial_mean(x).sigmoid(), x)
        return x * per_channel(self.mlp(self.bn(global_conv2d(x, self.conv))).sigmoid(), x)


def cosine_waves(frequencies: tuple[int, ...], grid: int) -> Tensor:
    return torch.tensor(
        [
            [
                math.sqrt((2 if u else 1) / grid) * math.cos(math.pi * u * (grid // 7) * (a + 0.5) / grid)
                for a in range(grid)
            ]
            for u in frequencies
        ],
        device="cpu",
    )


class FrequencyChannelAttention(nn.Module):
    waves: Tensor

    def __init__(self, channels: int, reduction: int = 16, frequencies: int = 16, grid: int = 7) -> None:
        super().__init__()
        if frequencies > len(FCA_ROWS) or grid < 7:
            raise ValueError(f"frequencies must be at most {len(FCA_ROWS)}, and grid at least 7")
        self.grid, self.frequencies = grid, math.gcd(frequencies, channels)
        rows, columns = (cosine_waves(each[: self.frequencies], grid) for each in (FCA_ROWS, FCA_COLUMNS))
        waves = (rows[:, :, None] * columns[:, None]).repeat_interleave(channels // self.frequencies, 0)
        self.register_buffer("waves", waves[None].to(torch.get_default_device()), persistent=False)
        self.mlp = ChannelMLP(channels, reduction, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        spectrum = weighted_sum(pool_to(x, self.grid), self.waves)
        return x * per_channel(self.mlp(spectrum).sigmoid(), x)


class SpatialPyramidAttention(nn.Module):
    def __init__(
        self, channels: int, reduction: int = 16, form: Literal["conference", "journal"] = "conference"
    ) -> None:
        super().__init__()
        hidden, self.form = reduced_width(channels, reduction), form
        if form == "journal":
            self.level_weights = nn.Parameter(torch.ones(3))
        self.reduce = NormedLinear(channels, hidden) if form == "journal" else nn.Linear(21 * channels, hidden, False)
        self.expand = nn.Linear(hidden, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        whole, halves, quarters = spatial_mean(x), pool_to(x, 2), pool_to(x, 4)
        if self.form == "conference":
            pyramid = torch.cat([whole, halves.flatten(1), quarters.flatten(1)], 1)
            return x * per_channel(self.expand(self.reduce(pyramid).relu()).sigmoid(), x)
        fine, middle, coarse = self.level_weights.unbind()
        pyramid = fine * quarters + middle * F.interpolate(halves, 4) + coarse * whole[:, :, None, None]
        mask = self.expand(self.reduce(pyramid.permute(0, 2, 3, 1)).relu()).sigmoid().permute(0, 3, 1, 2)
        return x * F.interpolate(mask, x.shape[2:]).to(x.dtype)


class SecondOrderPooling(nn.Module):
    def __init__(self, channels: int, hidden: int = 128) -> None:
        super().__init__()
        self.hidden = hidden
        self.reduce = NormedLinear(channels, hidden, bias=True)
        self.row_bn = nn.BatchNorm1d(hidden)
        # Outputs 4i to 4i + 3 read row i of the covariance only.
        self.row = nn.Linear(hidden, 4 * hidden)
        self.expand = nn.Linear(4 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        features = self.reduce(pixel_rows(x.relu())).relu()
        centred = features + features.sum(1, keepdim=True) / -features.shape[1]
        covariance = self.row_bn(centred.mT @ centred / features.shape[1])
        rows = covariance.transpose(0, 1) @ self.row.weight.view(self.hidden, 4, self.hidden).mT
        return x * per_channel(self.expand(rows.transpose(0, 1).flatten(1) + self.row.bias).sigmoid(), x)
