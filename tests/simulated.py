"""Studies with simulated training, in worlds where the truth is known. All else is the product's own."""

import zlib
from functools import cache

import numpy as np
from scipy.special import ndtri

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.effects import true_effects
from nas_attn.models.factory import Factory
from nas_attn.runners.interface import Job
from nas_attn.runners.worker import make_space
from nas_attn.space.space import Space
from nas_attn.strategy.phases import phases
from nas_attn.strategy.search import Search
from nas_attn.study.folder import Ledger
from nas_attn.study.loading import load_settings
from nas_attn.study.records import DataSummary, History, Outcome, StudyRecord
from nas_attn.study.settings import Settings
from nas_attn.training.scoring import RESAMPLES

STUDY = {"model": "resnet8", "data": "fashion-mnist-sample"}
TYPES = ["none", "se", "eca", "cbam", "ca"]
BASE, NOISE, IMAGES = 85.0, 0.5, 10_000
# An image's difficulty is mostly its own, partly the architecture's and partly the run's. The squares add up to 1.
OWN, ARCHITECTURE, RUN = 0.96, 0.168, 0.224
SCENARIOS = {"none": (0.0, 0.0), "interactions": (0.4, 0.2), "planted": (0.0, 0.05)}


@cache
def simulated_space() -> Space:
    settings = load_settings(STUDY)
    return make_space(settings, Factory(settings.model, (1, 8, 8), 10))


@cache
def resampling(images: int) -> np.ndarray:
    counts = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), size=RESAMPLES)
    return (counts * 100 / images).astype(np.float32)


class World:
    def __init__(self, scenario: str, seed: int, images: int = IMAGES) -> None:
        self.space, self.seed, self.images = simulated_space(), seed, images
        rng = np.random.default_rng([seed, 1])
        self.types = [np.array([TYPES.index(option["type"]) for option in slot.options]) for slot in self.space.slots]
        slots, (main, pairs) = len(self.types), SCENARIOS[scenario]
        present = np.tile(np.arange(len(TYPES)) > 0, slots)
        self.main = rng.normal(0, main, present.size) * present
        self.pairs = np.triu(rng.normal(0, pairs, (present.size,) * 2), 1) * np.outer(present, present)
        self.unstable, helpful = rng.permutation(np.arange(1, len(TYPES)))[:2]
        self.planted = rng.integers(slots) * len(TYPES) + helpful
        self.main[self.planted] += 2 * NOISE * (scenario == "planted")
        self.noise = NOISE * np.append(1, rng.uniform(0.6, 1.4, len(TYPES) - 1))
        self.difficulty = OWN * rng.standard_normal((2, images), dtype=np.float32)

    def ingredients(self, points: np.ndarray) -> np.ndarray:
        return np.hstack(
            [np.eye(len(TYPES))[types[column]] for types, column in zip(self.types, points.T, strict=True)]
        )

    def truth(self, points: np.ndarray) -> np.ndarray:
        has = self.ingredients(points)
        return BASE + has @ self.main + ((has @ self.pairs) * has).sum(axis=1)

    def train(self, job: Job, point: list[int]) -> Outcome:
        identity = zlib.crc32(job.architecture.id.encode())
        rng = np.random.default_rng([self.seed, identity, job.seed])
        types = [types[option] for types, option in zip(self.types, point, strict=True)]
        if rng.random() < (0.1 if self.unstable in types else 0.002):
            return Outcome("diverged", error="the loss is not finite")
        accuracy = self.truth(np.array([point]))[0] + rng.normal(0, self.noise[max(types)])
        shape = (1 + job.test, self.images)
        difficulty = self.difficulty[: shape[0]] + RUN * rng.standard_normal(shape, dtype=np.float32)
        difficulty += ARCHITECTURE * np.random.default_rng([self.seed, identity]).standard_normal(shape, np.float32)
        right = (difficulty < ndtri(accuracy / 100)).astype(np.float32)
        scores = (100 * right.mean(axis=1, dtype=float)).tolist()
        resampled = (right @ resampling(self.images).T).astype(float).round(3).tolist() if job.test else []
        return Outcome("complete", *scores, *resampled, seconds=1.0)


def conduct(world: World, ledger: Ledger, overrides: dict, most_runs: int | None = None) -> History:
    """Run, resume or extend the study in `ledger`; stop with a run in flight after `most_runs` runs."""
    settings: Settings = load_settings(STUDY, {"search.seed": world.seed, **overrides})
    images = {"val": world.images, "test": world.images}
    ledger.append(StudyRecord(settings, DataSummary([], (1, 8, 8), images, "simulated")))
    history = ledger.history
    for phase in phases(Search(settings, world.space, ledger, runner=None)):
        while job := phase.ask():
            if job.run == most_runs:
                return history
            phase.tell(job.run, world.train(job, history.architectures[job.architecture.id].point))
    return history


def judge(scenario: str, seed: int) -> dict[str, float]:
    world, ledger = World(scenario, seed), Ledger(None)
    history = conduct(world, ledger, {"search.trials": 100 if scenario == "planted" else 30})
    if scenario == "none":
        conduct(world, ledger, {"search.trials": 45})
        conduct(world, ledger, {"search.trials": 45, "confirm.seeds": 16})
    covered, false_claim, found = [], False, False
    for finished in finished_rounds(history):
        for finalist in finished.record.finalists:
            if "gain" in (findings := finished.findings(finalist)):
                point = np.array([history.architectures[finalist.id].point])
                gain, is_better = world.truth(point)[0] - BASE, findings["verdict"] == "better"
                covered.append(findings["gain_low"] <= gain <= findings["gain_high"])
                false_claim |= is_better and gain <= 0
                found |= is_better and bool(world.ingredients(point)[0, world.planted])
    effects = zip(history.estimates.effects, true_effects(world.space, world.truth), strict=True)
    return {
        "falsely_better": false_claim,
        "gain_coverage": np.mean(covered),
        "all_gains_covered": all(covered),
        "effect_coverage": np.mean([each.low <= truth <= each.high for each, truth in effects]),
        **({"found_and_confirmed": found} if scenario == "planted" else {}),
    }
