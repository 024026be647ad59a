"""A backbone's outline, into which the page and the figures put a network's attention modules."""

from collections.abc import Sequence
from typing import TypedDict

from nas_attn.models.site import Site


class Step(TypedDict):
    """The backbone's own layers, or a module. With a `site`, it is drawn only if that site has a module."""

    layers: str | None
    site: str | None
    caption: str | None


class Block(TypedDict):
    title: str
    steps: list[Step]


class Stage(TypedDict):
    title: str
    shape: str
    blocks: list[Block]
    steps: list[Step]
    """Those outside its blocks."""


def outline(sites: Sequence[Site]) -> list[Stage]:
    stages = dict.fromkeys(site.stage for site in sites)
    return [_stage([site for site in sites if site.stage == stage]) for stage in stages]


def stage_title(stage: int | str) -> str:
    return f"stage {stage}" if str(stage).isdigit() else str(stage)


def _stage(sites: list[Site]) -> Stage:
    blocks: dict[int, dict[str, str]] = {}
    outside = []
    for site in sites:
        if site.block is None or site.position == "stage_end":
            outside.append(Step(layers=None, site=site.name, caption=f"at {site.name}"))
        else:
            blocks.setdefault(site.block, {})[site.position] = site.name
    last = next((site for site in sites if site.position == "stage_end"), sites[0])
    return Stage(
        title=stage_title(last.stage),
        shape="×".join(map(str, [last.channels, *last.size])),
        blocks=[Block(title=f"block {number}", steps=_steps(at)) for number, at in blocks.items()],
        steps=outside,
    )


def _steps(at: dict[str, str]) -> list[Step]:
    """`at` has the block's sites by position."""

    def module(position: str, caption: str | None = None) -> list[Step]:
        return [Step(layers=None, site=at[position], caption=caption)] if position in at else []

    def layers(text: str, site: str | None = None) -> Step:
        return Step(layers=text, site=site, caption=None)

    return [
        *([layers("layers", at["mid"])] if "mid" in at else []),
        *module("mid"),
        layers("layers"),
        *module("replace", "for the 3×3"),
        *module("pre_add"),
        *([layers("+ skip")] if "pre_add" in at else []),
        *module("after"),
    ]
