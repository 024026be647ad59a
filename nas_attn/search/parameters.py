"""Points as conditional Optuna parameters: a knob exists only under its type."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from optuna.distributions import CategoricalDistribution
from optuna.trial import BaseTrial

from nas_attn.space.domain import Domain, Point, Slot


@dataclass(frozen=True)
class _Question:
    """A parameter, and for each answer the next question or the index of the option that the answers name."""

    name: str
    distribution: CategoricalDistribution
    answers: dict[str, "_Question | int"]


class Parameters:
    """Translates both ways. Names look like `stage2.type` and `stage2.se.reduction`; choices are text."""

    def __init__(self, domain: Domain) -> None:
        self.distributions: dict[str, CategoricalDistribution] = {}
        self._paths: list[dict[int, dict[str, str]]] = [{} for _ in domain.slots]
        self._roots = [
            self._branch(slot, list(range(len(slot.options))), slot.name, {}, paths)
            for slot, paths in zip(domain.slots, self._paths, strict=True)
        ]

    def _branch(
        self, slot: Slot, indices: list[int], prefix: str, path: dict[str, str], paths: dict[int, dict[str, str]]
    ) -> _Question | int:
        keys = dict.fromkeys(["type", *(key for index in indices for key in slot.options[index])])
        for key in keys:
            groups: dict[str, list[int]] = {}
            for index in indices:
                groups.setdefault(_label(slot.options[index].get(key)), []).append(index)
            if len(groups) > 1:
                break
        else:
            paths.update(dict.fromkeys(indices, path))
            return indices[0]
        name, distribution = f"{prefix}.{key}", CategoricalDistribution(list(groups))
        # Optuna allows a name one set of choices, and not every combination of knobs need exist.
        while self.distributions.setdefault(name, distribution) != distribution:
            name += "'"
        answers = {
            label: self._branch(
                slot, members, f"{prefix}.{label}" if key == "type" else prefix, path | {name: label}, paths
            )
            for label, members in groups.items()
        }
        return _Question(name, distribution, answers)

    def _follow(self, answer: Callable[[_Question], Any]) -> Point:
        point = []
        for node in self._roots:
            while isinstance(node, _Question):
                node = node.answers[answer(node)]
            point.append(node)
        return tuple(point)

    def suggest(self, trial: BaseTrial) -> Point:
        """Ask a trial for a point, one parameter after another."""
        return self._follow(lambda question: trial.suggest_categorical(question.name, question.distribution.choices))

    def point(self, params: dict[str, Any]) -> Point:
        """The point of a trial's parameters. Raises KeyError if some are missing."""
        return self._follow(lambda question: params[question.name])

    def params(self, point: Point) -> dict[str, str]:
        return {name: label for paths, at in zip(self._paths, point, strict=True) for name, label in paths[at].items()}


def _label(value: Hashable) -> str:
    return value if isinstance(value, str) else repr(value)
