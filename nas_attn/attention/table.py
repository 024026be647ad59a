"""The table of attention types. A type's knobs, with their defaults and value types, are its constructor's."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import nn

from nas_attn.attention import (
    cbam,
    context,
    coordinate,
    elementwise,
    gather,
    grouped,
    m3att,
    multiscale,
    pixel,
    squeeze,
)

Knobs = Mapping[str, Any]
Limit = Callable[[int, int, Knobs], str | None]
"""From the channels, the pixels and all knobs to the reason why a type cannot serve a site, if there is one."""

# At this length, one float32 table of all pairs takes 512 MB for a batch of 128.
MOST_PAIRED = 1024


def several_pixels(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return "it compares pixels, and this map has only one" if pixels == 1 else None


def several_channels(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return "it splits the channels in two, and this map has only one" if channels == 1 else None


def pixel_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    if not knobs.get("position", True):
        return None
    most = 2 * MOST_PAIRED if knobs.get("subsample") else MOST_PAIRED
    return _too_many("grows with the square of the pixels", pixels, most) or several_pixels(channels, pixels, knobs)


def channel_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    paired = channels if knobs.get("channel", True) else 0
    return _too_many("grows with the square of the channels", paired, MOST_PAIRED)


def row_and_column_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return _too_many("grows with the pixels times the side", pixels, 80 * 80)


def _too_many(growth: str, count: int, most: int) -> str | None:
    return f"its memory {growth}: {count:,} here, and at most {most:,} fit" if count > most else None


@dataclass(frozen=True)
class AttentionType:
    module: type[nn.Module]
    summary: str
    paper: str
    limits: tuple[Limit, ...] = ()
    built_in: bool = True
    constant_gate: Knobs = field(default_factory=dict)
    """For a type that also brings convolutions, the knobs that keep those and hold its gates constant."""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The constructor's named parameters after the first, which is the number of channels."""
        _, *rest = inspect.signature(self.module).parameters.values()
        return {each.name: each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.parameters.items() if name not in ("size", "stride")}

    @property
    def replaces(self) -> bool:
        """Whether it can stand in for a block's 3×3 convolution, stride included."""
        return "stride" in self.parameters


TYPES: dict[str, AttentionType] = {
    "none": AttentionType(squeeze.NoAttention, "No attention", ""),
    "se": AttentionType(
        squeeze.SqueezeExcitation,
        "Channel gate from the spatial mean, through a bottleneck",
        "Squeeze-and-Excitation Networks (2018)",
    ),
    "eca": AttentionType(
        squeeze.EfficientChannelAttention,
        "Channel gate from the spatial mean, through a few shared taps",
        "ECA-Net: Efficient Channel Attention for Deep Convolutional Neural Networks (2020)",
    ),
    "scse": AttentionType(
        squeeze.ConcurrentSqueezeExcitation,
        "A channel gate and a pixel gate side by side",
        "Concurrent Spatial and Channel Squeeze & Excitation in Fully Convolutional Networks (2018)",
    ),
    "gct": AttentionType(
        squeeze.GatedChannelTransformation,
        "Channel gate from each channel's relative norm; starts as the identity",
        "Gated Channel Transformation for Visual Recognition (2020)",
    ),
    "ge": AttentionType(
        gather.GatherExcite,
        "Channel gate from a mean or a learned sum of the map",
        "Gather-Excite: Exploiting Feature Context in Convolutional Neural Networks (2018)",
    ),
    "fca": AttentionType(
        gather.FrequencyChannelAttention,
        "Channel gate from cosine components of the map",
        "FcaNet: Frequency Channel Attention Networks (2021)",
    ),
    "spanet": AttentionType(
        gather.SpatialPyramidAttention,
        "Channel gate from a pyramid of pooled maps",
        "SPANet: Spatial Pyramid Attention Network for Enhanced Image Recognition (2020)",
    ),
    "gsop": AttentionType(
        gather.SecondOrderPooling,
        "Channel gate from the covariance of the channels",
        "Global Second-order Pooling Convolutional Networks (2019)",
        (several_pixels,),
    ),
    "cbam": AttentionType(
        cbam.CBAM,
        "Channel gate, then spatial gate, each from a mean and a maximum",
        "CBAM: Convolutional Block Attention Module (2018)",
    ),
    "bam": AttentionType(
        cbam.BAM,
        "One gate from a channel branch and a dilated spatial branch",
        "BAM: Bottleneck Attention Module (2018)",
    ),
    "ham": AttentionType(
        cbam.HybridAttention,
        "Channel gate, then separate spatial gates for strong and weak channels",
        "HAM: Hybrid Attention Module in Deep Convolutional Neural Networks for Image Classification (2022)",
        (several_channels,),
    ),
    "triplet": AttentionType(
        cbam.TripletAttention,
        "Mean of three gates, one over each pair of axes",
        "Rotate to Attend: Convolutional Triplet Attention Module (2021)",
    ),
    "ca": AttentionType(
        coordinate.CoordinateAttention,
        "Row gate times column gate",
        "Coordinate Attention for Efficient Mobile Network Design (2021)",
    ),
    "spcii": AttentionType(
        coordinate.SPCII,
        "Coordinate attention with max pooling and a channel mixer",
        "An attention mechanism module with spatial perception and channel information interaction (2024)",
    ),
    "shuffle": AttentionType(
        grouped.ShuffleAttention,
        "Channel gate on half of each group, spatial gate on the rest, then a shuffle",
        "SA-Net: Shuffle Attention for Deep Convolutional Neural Networks (2021)",
        (several_pixels, several_channels),
    ),
    "ema": AttentionType(
        grouped.EfficientMultiscaleAttention,
        "Spatial gate per group, from strips crossed with a 3×3 convolution",
        "Efficient Multi-Scale Attention Module with Cross-Spatial Learning (2023)",
        (several_pixels,),
    ),
    "simam": AttentionType(
        elementwise.SimAM,
        "Gate without parameters that favours values far from their channel's mean",
        "SimAM: A Simple, Parameter-Free Attention Module for Convolutional Neural Networks (2021)",
        (several_pixels,),
    ),
    "gcsa": AttentionType(
        elementwise.GCSA,
        "Channel gate at every pixel, a shuffle, then a convolutional gate",
        "GCSA-ResNet: a deep neural network architecture for Malware detection (2025)",
    ),
    "residual_attention": AttentionType(
        elementwise.ResidualAttention,
        "Gate from an hourglass of residual units",
        "Residual Attention Network for Image Classification (2017)",
    ),
    "rga": AttentionType(
        context.RelationAwareAttention,
        "Pixel gate, then channel gate, from all pairwise affinities",
        "Relation-Aware Global Attention for Person Re-identification (2020)",
        (pixel_pairs, channel_pairs),
    ),
    "gc": AttentionType(
        context.GlobalContext,
        "Adds one context vector, pooled with learned attention",
        "GCNet: Non-local Networks Meet Squeeze-Excitation Networks and Beyond (2019)",
    ),
    "nonlocal": AttentionType(
        context.NonLocal,
        "Adds self-attention between pixels",
        "Non-local Neural Networks (2018)",
        (pixel_pairs,),
    ),
    "danet": AttentionType(
        context.DualAttention,
        "Adds self-attention between pixels and between channels",
        "Dual Attention Network for Scene Segmentation (2019)",
        (pixel_pairs, channel_pairs),
    ),
    "crisscross": AttentionType(
        context.CrissCross,
        "Adds self-attention along each pixel's row and column",
        "CCNet: Criss-Cross Attention for Semantic Segmentation (2019)",
        (several_pixels, row_and_column_pairs),
    ),
    "cpa": AttentionType(
        pixel.ChannelPixelAttention,
        "Adds a mix of the channels at each pixel, then normalises",
        "UPANets: Learning from the Universal Pixel Attention Networks",
    ),
    "m3att": AttentionType(
        m3att.M3Att,
        "Four slices at four scales compete through shared gates",
        "Multibranch Attention Mechanism Based on Channel and Spatial Attention Fusion",
        constant_gate={"channel": False, "spatial": False},
    ),
    "psa": AttentionType(
        multiscale.PyramidSplitAttention,
        "Four convolutions of different scales, weighed per channel",
        "EPSANet: An Efficient Pyramid Squeeze Attention Block on Convolutional Neural Network (2021)",
        constant_gate={"gate": False},
    ),
    "ma": AttentionType(
        multiscale.MultiscaleAttention,
        "PSA with a spatial and a channel mixer in every branch",
        "Multiscale Hybrid Convolutional Deep Neural Networks with Channel Attention (2022)",
        constant_gate={"gate": False},
    ),
    "sk": AttentionType(
        multiscale.SelectiveKernel,
        "Each channel blends two convolutions of different reach",
        "Selective Kernel Networks (2019)",
        constant_gate={"gate": False},
    ),
}
