"""What each type, stage, position and knob contributes, as contrasts of the accuracy model."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.linalg import cho_solve

from nas_attn.analysis.kernel import Floats
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.space.domain import Domain, Points
from nas_attn.study.records import Effect

MAX_BACKBONES = 8
MAX_PAIRS = 128
CAUTION = 2.0
"""The fitted weights are themselves uncertain, and one that is too small hides interactions. Effects scale them up."""
WIDE_PRIOR = 25.0
"""The prior variance added to an effect, in units of the variance of the runs' accuracies."""


@dataclass(frozen=True)
class Contrast:
    """The mean accuracy of the networks `treated`, minus that of their counterparts in `control`."""

    kind: str
    type: str | None
    stage: str | None
    name: str | None
    value: Hashable
    treated: Points
    control: Points
    options: Mapping[int, list[int]]
    """For each slot, the options that have the ingredient."""


def true_effects(domain: Domain, accuracy: Callable[[Points], Floats]) -> list[float]:
    """What `effects` estimates, in the same order, where every point's true mean accuracy is known."""
    return [float(np.mean(accuracy(each.treated) - accuracy(each.control))) for each in contrasts(domain)]


def contrasts(domain: Domain) -> list[Contrast]:
    """The definition of every effect.

    An ingredient is placed at every site that allows it, with no attention elsewhere, and compared with the plain
    network of the same backbone. What it leaves open (the type, its position and knobs, the backbone) is averaged
    over. A backbone's value is compared with that knob's first value, both without attention. At a site that does not
    allow `none`, the first option stands in for it.
    """
    rng = np.random.default_rng(0)
    backbones = _backbones(domain, rng)
    found = []
    for kind, wanted, stage, name in _ingredients(domain):
        options = _matching(domain, wanted, stage)
        types = dict.fromkeys(domain.slots[at].options[i]["type"] for at in options for i in options[at])
        placements = [_placements(domain, _matching(domain, {**wanted, "type": each}, stage)) for each in types]
        # Each type counts equally, however many settings it has.
        settings = min(math.lcm(*map(len, placements)), 4 * max(map(len, placements)))
        attention = np.concatenate([each[np.arange(settings) % len(each)] for each in placements])
        pairs = rng.permutation(len(attention) * len(backbones))[:MAX_PAIRS]
        control = backbones[pairs % len(backbones)]
        treated = control + attention[pairs // len(backbones)]
        label = wanted.get("type"), stage, name, wanted[name] if name else None
        found.append(Contrast(kind, *label, domain.canonical(treated), domain.canonical(control), options))
    for at, slot in enumerate(domain.slots):
        for index in range(1, len(slot.options) if slot.stage is None else 0):
            treated, control = backbones.copy(), backbones.copy()
            treated[:, at], control[:, at] = index, 0
            label = None, None, slot.name, slot.options[index]["value"]
            pair = domain.canonical(treated), domain.canonical(control)
            found.append(Contrast("backbone", *label, *pair, {at: [index]}))
    return [each for each in found if (each.treated != each.control).any()]


def _ingredients(domain: Domain) -> Iterator[tuple[str, dict[str, Any], str | None, str | None]]:
    """The kind, the required entries of an option, the stage and the name of each attention effect."""
    placed = [(s.stage, o) for s in domain.slots if s.stage is not None for o in s.options if o["type"] != "none"]
    for name in dict.fromkeys(option["type"] for _, option in placed):
        yield "type", {"type": name}, None, None
    for stage in dict.fromkeys(stage for stage, _ in placed):
        yield "stage", {}, stage, None
    for name, stage in dict.fromkeys((option["type"], stage) for stage, option in placed):
        yield "type_stage", {"type": name}, stage, None
    settings: dict[tuple[Hashable, str], dict[Hashable, None]] = {}
    for _, option in placed:
        for key in (key for key in option if key != "type"):
            settings.setdefault((None if key == "position" else option["type"], key), {})[option[key]] = None
    for (name, key), values in settings.items():
        for value in values if len(values) > 1 else ():
            yield ("knob", {"type": name, key: value}, None, key) if name else ("position", {key: value}, None, key)


def _matching(domain: Domain, wanted: Mapping[str, Hashable], stage: str | None) -> dict[int, list[int]]:
    matches = {
        at: [i for i, each in enumerate(slot.options) if each["type"] != "none" and wanted.items() <= each.items()]
        for at, slot in enumerate(domain.slots)
        if slot.stage is not None and stage in (None, slot.stage)
    }
    return {at: options for at, options in matches.items() if options}


def _placements(domain: Domain, options: Mapping[int, list[int]]) -> Points:
    """The k-th row has the k-th of the given options at every site."""
    points = np.zeros((max(map(len, options.values())), len(domain.slots)), dtype=np.int64)
    for at, indices in options.items():
        points[:, at] = np.resize(indices, len(points))
    return points


def _backbones(domain: Domain, rng: np.random.Generator) -> Points:
    """The plain networks, or a fixed sample where there are many."""
    points = np.zeros((1, len(domain.slots)), dtype=np.int64)
    for at, slot in enumerate(domain.slots):
        if slot.stage is None:
            points = np.repeat(points, len(slot.options), axis=0)
            points[:, at] = np.arange(len(points)) % len(slot.options)
            points = rng.permutation(points)[:256]
    return points[:MAX_BACKBONES]


def effects(surrogate: Surrogate) -> list[Effect]:
    """Every contrast of the surrogate's domain, with its interval. The intervals hold one at a time, not jointly."""
    cautious = np.append(CAUTION * surrogate.variances[:-1], surrogate.variances[-1])
    surrogate = Surrogate(
        surrogate.features, surrogate.points, surrogate.seeds, surrogate.scores, surrogate.scale, cautious
    )
    process, relative_noise, found = surrogate.process, surrogate.relative_noise(), []
    quantile = stats.t.ppf(0.975, max(2, len(surrogate.points) / 2))
    for each in contrasts(surrogate.domain):
        rows = surrogate.rows(np.concatenate([each.treated, each.control]))
        signs = np.repeat([1, -1], len(each.treated)) / len(each.treated)
        to_runs = process.kernel_(rows, process.X_train_)
        scores = to_runs @ process.alpha_
        accuracies, slopes = surrogate.scale.accuracies(scores)
        slope = slopes.mean()
        prior = max(signs @ process.kernel_(rows) @ signs, 1e-12)
        covariance = signs @ to_runs
        influence = cho_solve((process.L_, True), covariance, check_finite=False)
        posterior = max(prior - covariance @ influence, 1e-9 * prior)
        # The fitted prior pulls a lone real effect towards zero, and its interval with it. So each effect's own prior
        # is swapped for a wide one, while the others keep theirs.
        variance = 1 / (1 / posterior - 1 / prior + 1 / (prior + WIDE_PRIOR))
        estimate = signs @ accuracies + slope * (signs @ scores) * (variance / posterior - 1)
        # Where the runs that decide this effect are noisier than the rest, the interval grows to match.
        shares = influence**2 * process.X_train_[:, -1] + 1e-18
        excess = max(1.0, np.average(relative_noise, weights=shares))
        margin = quantile * slope * (variance * excess) ** 0.5
        runs = np.any([np.isin(surrogate.points[:, at], options) for at, options in each.options.items()], axis=0)
        if each.kind == "backbone":  # its runs say nothing until the first value has some too
            runs &= (surrogate.points[:, next(iter(each.options))] == 0).any()
        interval = float(estimate), float(estimate - margin), float(estimate + margin)
        found.append(Effect(each.kind, each.type, each.stage, each.name, each.value, *interval, int(runs.sum())))
    return found
