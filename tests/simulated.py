"""Studies with simulated training, in worlds where the truth is known. All else is the product's own."""

import copy
import zlib
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.effects import true_effects
from nas_attn.models.factory import Factory
from nas_attn.runners.interface import Job
from nas_attn.runners.worker import make_space
from nas_attn.space.architecture import Architecture
from nas_attn.space.domain import Point
from nas_attn.space.space import Space
from nas_attn.strategy.phases import phases
from nas_attn.strategy.search import Search
from nas_attn.study.folder import Ledger
from nas_attn.study.loading import load_settings
from nas_attn.study.records import DataSummary, History, Outcome, StudyRecord
from nas_attn.study.settings import Settings
from nas_attn.training.scoring import RESAMPLES

STUDY = {"model": "resnet8", "data": "fashion-mnist-sample", "space": "lightweight"}
WIDTHS = {"space.backbone": {"width": [0.75, 1.0]}}
TYPES = ["none", "se", "eca", "cbam", "ca"]
BASE, NOISE, SEED_LUCK, TOLERANCE, IMAGES = 85.0, 0.5, 0.4, 0.5, 10_000
# An image's difficulty is mostly its own, partly the architecture's and partly the run's. The squares add up to 1.
OWN, ARCHITECTURE, RUN = 0.96, 0.168, 0.224
SCENARIOS = {
    "none": (0.0, 0.0),
    "interactions": (0.4, 0.2),
    "planted": (0.0, 0.05),
    "faint": (0.0, 0.05),
    "narrow": (0.0, 0.0),
}
PLANTED = {"planted": 2 * NOISE, "faint": 1.4 * NOISE}


@cache
def simulated_space(has_widths: bool = False) -> Space:
    settings = load_settings(STUDY, WIDTHS if has_widths else {})
    return make_space(settings, Factory(settings.model, (1, 8, 8), 10))


@cache
def resampling(images: int) -> np.ndarray:
    counts = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), size=RESAMPLES)
    return (counts * 100 / images).astype(np.float32)


class World:
    def __init__(self, scenario: str, seed: int, images: int = IMAGES) -> None:
        self.space, self.seed, self.images = simulated_space(scenario == "narrow"), seed, images
        self.is_narrow = scenario == "narrow"
        rng = np.random.default_rng([seed, 1])
        self.types = [
            np.array([TYPES.index(option["type"]) for option in slot.options]) for slot in self.space.attention_slots
        ]
        slots, (main, pairs) = len(self.types), SCENARIOS[scenario]
        present = np.tile(np.arange(len(TYPES)) > 0, slots)
        self.main = rng.normal(0, main, present.size) * present
        self.pairs = np.triu(rng.normal(0, pairs, (present.size,) * 2), 1) * np.outer(present, present)
        self.unstable, helpful = rng.permutation(np.arange(1, len(TYPES)))[:2]
        self.planted = rng.integers(slots) * len(TYPES) + helpful
        self.main[self.planted] += PLANTED.get(scenario, 0)
        self.noise = NOISE * np.append(1, rng.uniform(0.6, 1.4, len(TYPES) - 1))
        self.difficulty = OWN * rng.standard_normal((2, images), dtype=np.float32)

    def ingredients(self, points: np.ndarray) -> np.ndarray:
        return np.hstack(
            [
                np.eye(len(TYPES))[types[column]]
                for types, column in zip(self.types, points.T[-len(self.types) :], strict=True)
            ]
        )

    def truth(self, points: np.ndarray) -> np.ndarray:
        has = self.ingredients(points)
        return BASE + has @ self.main + ((has @ self.pairs) * has).sum(axis=1)

    def truth_of(self, architecture: Architecture, point: Point | None) -> float:
        """In the narrow world, a narrower backbone loses exactly the tolerance."""
        if self.is_narrow:
            return BASE - TOLERANCE * (architecture.backbone.get("width", 1) < 1)
        return self.truth(np.array([point]))[0] if point else BASE

    def train(self, job: Job, point: Point | None) -> Outcome:
        identity = zlib.crc32(job.architecture.id.encode())
        rng = np.random.default_rng([self.seed, identity, job.seed])
        types = [
            types[option] for types, option in zip(self.types, (point or [0] * 9)[-len(self.types) :], strict=True)
        ]
        if rng.random() < (0.1 if self.unstable in types else 0.002):
            return Outcome("diverged", error="the loss is not finite")
        accuracy = self.truth_of(job.architecture, point) + rng.normal(0, self.noise[max(types)])
        accuracy += np.random.default_rng([self.seed, job.seed]).normal(0, SEED_LUCK)
        shape = (1 + job.test, self.images)
        difficulty = self.difficulty[: shape[0]] + RUN * rng.standard_normal(shape, dtype=np.float32)
        difficulty += ARCHITECTURE * np.random.default_rng([self.seed, identity]).standard_normal(shape, np.float32)
        right = (difficulty < ndtri(accuracy / 100)).astype(np.float32)
        scores = (100 * right.mean(axis=1, dtype=float)).tolist()
        resampled = (right @ resampling(self.images).T).astype(float).round(3).tolist() if job.test else []
        return Outcome("complete", *scores, *resampled, seconds=1.0)


class OneSlot:
    def slots(self) -> int:
        return 1


def conduct(world: World, ledger: Ledger, overrides: dict, most_runs: int | None = None) -> History:
    """Run, resume or extend the study in `ledger`; stop with a run in flight after `most_runs` runs."""
    settings: Settings = load_settings(
        STUDY, {"search.seed": world.seed, **(WIDTHS if world.is_narrow else {}), **overrides}
    )
    images = {"val": world.images, "test": world.images}
    ledger.append(
        StudyRecord(settings, DataSummary([], (1, 8, 8), images, "simulated"), trials=settings.search.most_trials)
    )
    history = ledger.history
    for phase in phases(Search(settings, world.space, ledger, runner=OneSlot)):
        while job := phase.ask():
            if job.run == most_runs:
                return history
            phase.tell(job.run, world.train(job, history.architectures[job.architecture.id].point))
    return history


def judge(scenario: str, seed: int) -> dict[str, float]:
    """One search, confirmed both in sequence and with all 12 seeds. Worlds without a win are then extended."""
    world, ledger = World(scenario, seed), Ledger(None)
    search = {"search.trials": 100 if scenario == "planted" else 30}
    conduct(world, ledger, search | {"confirm.seeds": 0})
    fixed = conduct(world, copy.deepcopy(ledger), search | {"confirm.seeds": 12})
    history = conduct(world, ledger, search)
    found = {"runs": confirmation_runs(history), "runs_with_all_seeds": confirmation_runs(fixed)}
    if scenario in ("none", "narrow"):
        conduct(world, ledger, {"search.trials": 45})
        conduct(world, ledger, {"search.trials": 45, "confirm.seeds": 16})
    else:
        found["true_win_with_all_seeds"] = claims(world, fixed)["true_win"]
    if scenario != "narrow":
        effects = zip(history.estimates.effects, true_effects(world.space, world.truth), strict=True)
        found["effect_coverage"] = np.mean([each.low <= truth <= each.high for each, truth in effects])
    estimates = history.estimates.intervals.items()
    # An estimate is of the score on these validation images, which are a little easier or harder than others.
    ease = 100 * ndtr((ndtri(BASE / 100) - world.difficulty[0]) / np.hypot(ARCHITECTURE, RUN)).mean() - BASE
    covered = [low <= truth(world, history, name) + ease <= high for name, (low, high) in estimates]
    found["estimate_coverage"] = np.mean(covered)
    return found | claims(world, history)


def confirmation_runs(history: History) -> int:
    return sum(run.phase == "confirm" for run in history.runs.values())


def truth(world: World, history: History, name: str) -> float:
    return world.truth_of(history.architectures[name].architecture, history.architectures[name].point)


def claims(world: World, history: History) -> dict[str, float]:
    covered, wins = [], []
    for finished in finished_rounds(history):
        for finalist in finished.record.finalists:
            findings, own = finished.findings(finalist), truth(world, history, finalist.id)
            gains = {column: own - truth(world, history, name) for column, name in finalist.references.items()}
            covered += [
                findings[f"{column}_low"] <= gain <= findings[f"{column}_high"]
                for column, gain in gains.items()
                if column in findings
            ]
            if findings["win"] in ("more_accurate", "both"):
                wins.append(gains["equal_cost_gain"] > 0)
            if findings["win"] in ("cheaper", "both"):
                wins.append(gains["model_gain"] > -TOLERANCE)
    return {
        "false_win": not all(wins),
        "true_win": any(wins),
        "gain_coverage": np.mean(covered),
        "all_gains_covered": all(covered),
    }
