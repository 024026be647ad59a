"""A study's answer: a headline, the sentences that back it, and the next step."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from nas_attn.analysis.confirmation import SAME_COST_WITHIN, Round, finished_rounds
from nas_attn.analysis.recommendation import Recommendation, against_model, against_rival
from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import amount, interval, metric_name, one_line
from nas_attn.errors import counted
from nas_attn.study.records import MISHAPS

LEAST_ACTIVITY = 0.01
"""Modules that change their maps by less than this share have stayed switched off."""
_LONGEST_NAME = 120
_SEEDS_WORTH_TRYING = 100
_SAVINGS = {"params": "fewer parameters", "macs": "fewer MACs", "latency": "less latency"}
_RUNTIMES = {"onnx": "ONNX Runtime", "torch": "PyTorch"}
_CANNOT_TELL = "This study cannot tell whether attention helps"


def answer(study: Study) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    if recommendation := study.recommendation():
        told = _Answer(study, recommendation)
        headline, sentences = told.headline(), list(told.sentences())
    elif (study.results()["runs"] > 0).any():
        headline, sentences = "No trained network meets the constraints.", _incomplete_runs(study)
    else:
        errors = [f"The first failure: {run.error}" for run in study.history.runs.values() if run.error]
        headline, sentences = "No run has completed.", _incomplete_runs(study) + errors[:1]
    return one_line(headline), [one_line(sentence) for sentence in sentences]


def comparisons(study: Study, finalist: str) -> list[str]:
    """How a finalist did on fresh seeds, in the answer's words."""
    told = _Answer(study, Recommendation(finalist, conclusive=False))
    return list(told.comparisons(told.pick, "It"))


class _Answer:
    def __init__(self, study: Study, recommendation: Recommendation) -> None:
        self.study, self.history, self.recommendation = study, study.history, recommendation
        self.given = study.history.given.id if study.history.given else ""
        self.results = results = study.results().set_index("id", drop=False)
        for end in ("", "_low", "_high"):
            results[f"rival_gain{end}"] = against_rival(results, self.given, end)
            results[f"model_gain{end}"] = against_model(results, self.given, end)
        self.pick = results.loc[recommendation.id]
        self.finalists = results[results["verdict"].notna()].sort_values("rival_gain", ascending=False)
        self.winners = self.finalists[self.finalists["win"].notna()]
        self.switched_off = self.finalists[self.finalists["activity"] < LEAST_ACTIVITY]
        self.rounds = finished_rounds(study.history)
        self.is_unfinished = len(self.rounds) < len(study.history.rounds)
        self.is_training = study.history.study.command == "train"

    @property
    def tolerance(self) -> str:
        points = self.history.rounds[-1].tolerance
        return f"{points:g} point{'' if points == 1 else 's'}"

    def headline(self) -> str:
        pick, win = self.pick, self.recommendation.win
        if self.is_training:
            both = " on the training and validation splits" * (self.history.study.train_on != "train")
            return f"Trained {self._name(pick)}{both}."
        if win:
            claims = []
            if win != "more_accurate":
                cost = self.study.cost
                saved = 1 - pick[cost] / self.results.loc[self.given, cost]
                level = "more accurate than" if pick["model_gain_low"] > 0 else "as accurate as"
                claims.append(f"{level} the model as given with {saved:.0%} {_SAVINGS[cost]}")
            if win != "cheaper" and not (claims and self._rival(pick) == self.given):
                claims.append(f"more accurate than {self._rival_name(pick)}")
            return f"Found a better network: {', and '.join(claims)}."
        if len(self.winners):
            reason = (
                "breaks the constraints" if not self.winners["feasible"].any() else "falls short of the model as given"
            )
            return f"A finalist beats the plain network of its cost, but {reason}."
        if self.is_unfinished:
            return f"{_CANNOT_TELL}: confirmation is unfinished."
        if self.finalists.empty:
            return f"{_CANNOT_TELL}: no network with attention has been confirmed."
        if len(self.switched_off) == len(self.finalists):
            return f"{_CANNOT_TELL}: the finalists' modules stayed switched off."
        if self.recommendation.conclusive:
            return f"No win: no finalist gains more than {self.tolerance} over its plain rival."
        return f"No win was shown. {_CANNOT_TELL}."

    def sentences(self) -> Iterator[str]:
        if self.is_training:
            yield self._figures()
            yield from self.history.study.remarks
            yield from _incomplete_runs(self.study)
            return
        yield self._choice()
        yield self._figures()
        if self.recommendation.win:
            yield from self.comparisons(self.pick, "It")
            yield from self._speed()
            yield from self._gates()
        elif len(self.finalists):
            witness = (self.winners if len(self.winners) else self.finalists).iloc[0]
            yield from self.comparisons(witness, f"The best finalist, {self._name(witness)},")
        if off := len(self.switched_off):
            yield (
                f"In {off} of {counted(len(self.finalists), 'finalist')} the modules stayed switched off: they changed "
                f"their maps by less than {LEAST_ACTIVITY:.0%}, which says nothing about attention."
            )
        if not self.pick["on_front"] and self.results["on_front"].any():
            yield "Some networks on the front look better on validation, but only a win on fresh seeds makes a pick."
        yield from self.history.study.remarks
        yield from _incomplete_runs(self.study)
        yield f"Next: {self._next_step()}"

    def _choice(self) -> str:
        name = self._name(self.pick)
        if self.recommendation.win:
            doubt = f" It is not shown to be within {self.tolerance} of the model as given."
            return f"Recommended: {name}.{'' if self.recommendation.conclusive else doubt}"
        if self.pick["id"] == self.given:
            return "Recommended: the model as given, since no change is shown to improve on it."
        return f"Best estimate: {name}. No network has shown a win, and the model as given is not on offer."

    def _figures(self) -> str:
        row = self.pick
        scores = [
            f"{row[key]:.2f}% on {split}"
            for key, split in (("accuracy", "validation"), ("test_accuracy", "test"))
            if pd.notna(row[key])
        ]
        costs = [f"{amount(row['params'])} parameters", f"{amount(row['macs'])} MACs"]
        costs += [f"a latency of {row['latency']:.3g} ms"] if pd.notna(row["latency"]) else []
        costs += [f"E = {row['efficiency']:.1f}"] if pd.notna(row["efficiency"]) else []
        basis = "Its mean" if row["runs"] > 1 else "In its one complete run,"
        figures = f"{' and '.join(scores)}, with {', '.join(costs[:-1])} and {costs[-1]}"
        return f"{basis} {metric_name(self.study)} is {figures}."

    def comparisons(self, row: Any, subject: str) -> Iterator[str]:
        rival = self._rival(row)
        references = {rival: ("rival_gain", self._rival_name(row))}
        references.setdefault(self.given, ("model_gain", "the model as given"))
        references.setdefault(row["plain_id"], ("gain", "its own backbone without attention"))
        if row["id"] == row["plain_id"]:
            references = {self.given: ("model_gain", "the model as given")}
        parts = [f"{interval(row, gain)} against {name}" for gain, name in references.values() if pd.notna(row[gain])]
        if not parts:
            yield f"{subject} cannot be judged: fewer than two confirmation runs of its plain backbone completed."
            return
        scores = f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]
        folds = self.history.study.data.folds
        where = f"{folds} folds of the images outside validation" if folds > 1 else "the test split"
        yield f"{subject} was retrained on {row['seeds']} fresh seeds. On {where} it scores {scores}."
        last = self._round(row["id"])
        pairs: Any = zip(*(last.runs(name, last.ends[row["id"]]) for name in (row["id"], rival)), strict=True)
        if lost := sum(run.status == "diverged" and other.status == "complete" for run, other in pairs if other):
            yield f"That counts {counted(lost, 'run')} that diverged as 0."

    def _speed(self) -> Iterator[str]:
        if ratios := self.history.relative_latencies.get(self.pick["id"]):
            times = " and ".join(f"{ratio:.2f} times as long in {_RUNTIMES[name]}" for name, ratio in ratios.items())
            warning = "It is cheaper, but slower. " * (next(iter(ratios.values())) > 1 + SAME_COST_WITHIN)
            yield f"{warning}Compared with the model as given, it takes {times}."

    def _gates(self) -> Iterator[str]:
        pick = self.pick
        if pd.isna(pick["gate_gain"]):
            return
        if pick["gate_gain_low"] > 0:
            finding = "so that much of its gain is attention"
        elif pick["gate_gain_high"] < 0:
            finding = "so its gain comes from the new convolutions, and the gates take away from it"
        else:
            finding = "so its gain may well come from the new convolutions alone"
        yield (
            f"Its modules also bring convolutions. Against the same network with the gates held constant "
            f"({self.history.ablations[pick['id']]}) it scores {interval(pick, 'gate_gain')}, {finding}."
        )

    def _next_step(self) -> str:
        finalists = self.finalists
        if self.is_unfinished or any(run.status == "unfinished" for run in self.history.runs.values()):
            return "let the search finish, or run it again to resume it."
        if self.recommendation.win:
            return "export it."
        if finalists.empty:
            if self.history.study.settings.confirm.seeds == 0:
                return "confirm the best networks: run the search again with --set confirm.seeds=auto."
            return "run the search again with more search.trials, and time for confirm.finalists to be confirmed."
        if len(self.switched_off) == len(finalists):
            return "give the modules more steps to open, with more training.epochs or more images, in a new study."
        if len(self.winners) and self.winners["feasible"].any():
            return f"if the saving is worth the loss, export it with --pick {self.winners['id'].iloc[0]}."
        undecided = finalists[finalists["rival_gain_high"] > self.history.rounds[-1].tolerance]
        to_decide = pd.Series([self._round(name).seeds_to_decide(name) for name in undecided["id"]], dtype="Int64")
        for needed, outcome in ((finalists["seeds_to_win"], "show a win"), (to_decide, "decide it")):
            if (needed <= _SEEDS_WORTH_TRYING).any():
                return (
                    f"more seeds. If the differences stay as they are, about {needed.min()} would {outcome}: "
                    f"run the search again with --set confirm.seeds={needed.min()}."
                )
        if len(undecided):
            images = counted(self.history.study.data.tested("images"), "test image")
            return f"more images. Even {_SEEDS_WORTH_TRYING} seeds would not decide it on {images}."
        if finalists["rival_gain"].isna().all():
            return "find out why the plain backbone's runs failed; `nas-attn results --runs` gives the causes."
        return "a wider space, with other types, positions or widths. The networks not confirmed were not judged."

    def _round(self, finalist: str) -> Round:
        return [each for each in self.rounds if finalist in each.ends][-1]

    def _rival(self, row: Any) -> str:
        return row["equal_cost_id"] if pd.notna(row["equal_cost_id"]) else self.given

    def _rival_name(self, row: Any) -> str:
        return "the model as given" if self._rival(row) == self.given else "the plain network of the same cost"

    def _name(self, row: Any) -> str:
        if pd.notna(row["name"]):
            return str(row["name"])
        record = self.history.architectures[row["id"]]
        knobs = "".join(f", {knob}={value}" for knob, value in record.backbone.items())
        if not record.attention:
            return "the plain backbone" + f" ({knobs[2:]})" * bool(knobs)
        if len(record.label) <= _LONGEST_NAME:
            return record.label
        types = ", ".join(sorted({spec["type"] for spec in record.attention.values()}))
        return f"network {row['id']} ({types} at {counted(len(record.attention), 'site')}{knobs})"


def _incomplete_runs(study: Study) -> list[str]:
    """Early stopping is the user's own wish, so it is mentioned only if it left nothing."""
    statuses = Counter(run.status for run in study.history.runs.values())
    total, expected = statuses.total(), ("complete", "stopped") if statuses["complete"] else ()
    parts = [f"{number:,} {status.replace('_', ' ')}" for status, number in statuses.items() if status not in expected]
    more = " The study is still running, or was interrupted." * ("unfinished" in statuses)
    for run in [run for run in study.history.runs.values() if run.status in MISHAPS][:1]:
        more += f" Runs that the machine lost are no evidence, and resuming tries them again. The first: {run.error}"
    return [f"Of {counted(total, 'run')}: {', '.join(parts)}.{more}"] if parts else []
