"""Inserting attention at sites, by changing a model from outside."""

import copy
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn import attention
from nas_attn.attention.factory import type_in
from nas_attn.errors import UserError
from nas_attn.models.fitting import initialise_lazy
from nas_attn.models.site import Site
from nas_attn.models.sites import Layout
from nas_attn.models.trace import evaluating

Spec = Mapping[str, Any]
"""An attention module as data: `{"type": "se", "reduction": 8}`."""


class AttentionSlot(nn.Module):
    """Applies attention to a feature map of another module, as that module's hook."""

    def __init__(self, attention: nn.Module, blend: bool = False, channels_last: bool = False) -> None:
        super().__init__()
        self.attention = attention
        self.channels_last = channels_last
        # How much of the attention's output is used: none at first, so the network starts unchanged.
        self.blend = nn.Parameter(torch.zeros(1)) if blend else None

    def forward(self, features: Tensor) -> Tensor:
        x = features.permute(0, 3, 1, 2) if self.channels_last else features
        y = self.attention(x)
        if self.blend is not None:
            y = x + self.blend.to(x.dtype) * (y - x)
        y = y.permute(0, 2, 3, 1) if self.channels_last else y
        return y.contiguous() if features.is_contiguous() else y  # the model may go on to `view` it

    def on_input(self, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (self(args[0]), *args[1:])

    def on_output(self, module: nn.Module, args: tuple[Any, ...], output: Tensor) -> Tensor:
        return self(output)


class AttentionSlots(nn.ModuleDict):
    """Owns the slots, so that the model's own modules and `state_dict` keys stay as they were."""

    def forward(self, output: Any) -> Any:
        # A model that is an nn.Sequential calls every child.
        return output


def attach(model: nn.Module, name: str, slot: AttentionSlot, module: str, side: str) -> None:
    """Put `slot` on the "input" or "output" of `module`, or "replace" that module by it."""
    if side == "replace":
        model.set_submodule(module, slot)
        return
    if not hasattr(model, "attention_slots"):
        model.add_module("attention_slots", AttentionSlots())
    model.get_submodule("attention_slots").add_module(name, slot)
    if side == "input":
        model.get_submodule(module).register_forward_pre_hook(slot.on_input)
    else:
        model.get_submodule(module).register_forward_hook(slot.on_output)


def insert(
    model: nn.Module, placement: Mapping[str, Spec | str], example: Tensor, identity: bool | None = None
) -> nn.Module:
    """A copy of `model` with attention at the given site names, module paths or patterns.

    With `identity`, the copy computes what the original does until it is trained. That is the default for the
    pretrained models of `nas_attn.models.create`.
    """
    if identity is None:
        identity = getattr(model, "starts_pretrained", False)
    result = copy.deepcopy(model)
    initialise_lazy(result, tuple(example.shape[1:]))
    placed = resolve(Layout(result, example), placement)
    place(result, placed, partial(make_slot, identity=identity), seed=int(torch.randint(2**31, ())))
    return result


def resolve(layout: Layout, placement: Mapping[str, Spec | str]) -> dict[Site, Spec]:
    """Check a placement against a model, and spell it out site by site."""
    placed: dict[Site, Spec] = {}
    names = attention.names_of(map(type_in, placement.values()))
    for key, given in placement.items():
        if isinstance(given, str) or callable(given):
            given = {"type": given}
        if not (isinstance(given, Mapping) and "type" in given):
            raise UserError(f"{key}: expected an attention type, as in {{'type': 'se', 'reduction': 8}}, not {given!r}")
        kind, knobs = split(given)
        kind = names[kind] if callable(kind) else kind
        spec = {"type": kind, **attention.check_knobs(kind, knobs)}
        for site in layout.select(key):
            if kind == "none":
                placed.pop(site, None)
            elif reason := unfit(site, spec):
                raise UserError(f"{kind} cannot go at {site.name}: {reason}")
            else:
                placed[site] = spec
    return placed


def split(spec: Spec) -> tuple[str, dict[str, Any]]:
    return spec["type"], {knob: value for knob, value in spec.items() if knob != "type"}


def unfit(site: Site, spec: Spec) -> str | None:
    kind, knobs = split(spec)
    if site.side == "replace" and not attention.TYPES[kind].replaces:
        return "it is not made to replace a convolution"
    return attention.unfit(kind, site.channels, site.output_size, knobs)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw CPU random numbers from `seed`, and leave the caller's stream where it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def make_slot(site: Site, spec: Spec, identity: bool) -> AttentionSlot:
    kind, knobs = split(spec)
    module = attention.create(kind, site.channels, size=site.size, stride=site.stride, **knobs)
    initialise_lazy(module, (site.channels, *site.size))
    # Blending a module that already starts as the identity would leave both without a gradient for ever.
    blend = identity and site.side != "replace" and not _is_identity(module, site)
    return AttentionSlot(module, blend, site.channels_last)


def example_at(site: Site, batch_size: int = 1) -> Tensor:
    features = torch.randn(batch_size, site.channels, *site.size, generator=torch.Generator().manual_seed(0))
    return features.permute(0, 2, 3, 1) if site.channels_last else features


def slot_name(site: Site) -> str:
    return "at_" + site.name.replace(".", "_")


def slot_path(site: Site) -> str:
    return site.module if site.side == "replace" else f"attention_slots.{slot_name(site)}"


def in_attachment_order(sites: Mapping[Site, Spec]) -> list[Site]:
    # Replacements go first: a hook on a module that is replaced afterwards would be lost.
    return sorted(sites, key=lambda site: (site.side != "replace", site.position == "stage_end", site.name))


def place(
    model: nn.Module, placed: Mapping[Site, Spec], make: Callable[[Site, Spec], AttentionSlot], seed: int
) -> None:
    """Insert in place. Each site draws its own random numbers, so its weights do not depend on the other sites."""
    like = next(model.parameters())
    for site in in_attachment_order(placed):
        name = slot_name(site)
        if name in getattr(model, "attention_slots", ()):
            raise UserError(f"{site.name} already holds inserted attention; insert into the original model instead")
        with seeded(zlib.crc32(f"{seed} {name}".encode())):
            slot = make(site, placed[site])
        attach(model, name, slot.to(like.device, like.dtype).train(model.training), site.module, site.side)


def _is_identity(module: nn.Module, site: Site) -> bool:
    features = torch.randn(1, site.channels, *site.size)
    with evaluating(module):
        return torch.equal(module(features), features)
