"""How soon a whole search reaches the front that the stock stack ends with, both with Ray on the same cores.

Both search three widths, and five types in each of the last two stages of the quickstart's network, on its images. What
they recommend within each parameter budget is judged by tables/fashion-attention.csv, whose seeds neither has seen.
The last line printed is JSON.
"""

import argparse
import json
import os
import tempfile

import numpy as np
import pandas as pd
import stock
from make_table import CHOICES, KNOBS, SETTINGS, TABLE, TYPES
from scipy import stats
from torch import nn

import nas_attn
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.driver.setup import Setup, set_up
from nas_attn.study.loading import load_settings

WIDTHS = CHOICES[0]
SPACE = {
    "attention": {kind: {knob: [value] for knob, value in KNOBS.get(kind, {}).items()} for kind in TYPES},
    "where": {
        "stages": [2, 3],
        "position": "pre_add",
        "position_of": {kind: stock.position(kind) for kind in ("sk", "psa")},
    },
    "backbone": {"width": WIDTHS},
}
OURS = SETTINGS | {"space": SPACE, "confirm.seeds": 0, "search.trials": 10_000}
SHARES = np.array([1 / 8, 1 / 6, 1 / 5, 1 / 4, 1 / 3])
"""Of the stock stack's time, at which ours is judged."""


class Judge:
    def __init__(self) -> None:
        table = pd.read_csv(TABLE).query("choice_1 == 'none'").set_index(["choice_0", "choice_2", "choice_3"])
        self.params, self.truth = table["params"], table.filter(like="accuracy").mean(axis=1)
        self.budgets = np.linspace(self.params.quantile(0.05), self.params.max(), 200)

    def regret(self, runs: list[dict], estimates: np.ndarray) -> float:
        """With nothing to recommend within a budget, a search is as good as a blind pick."""
        kinds = [run["kinds"] for run in runs]
        params, truth = self.params[kinds].to_numpy(), self.truth[kinds].to_numpy()
        regrets = []
        for budget in self.budgets:
            possible, within = self.truth[self.params <= budget], params <= budget
            regrets.append(
                possible.max() - (truth[within][estimates[within].argmax()] if within.any() else possible.mean())
            )
        return float(np.mean(regrets))

    def surplus(self, runs: list[dict]) -> list[float]:
        return [run["accuracy"] - self.truth[run["kinds"]] for run in runs]


def build(choices: list) -> nn.Module:
    return stock.resnet("resnet8", ["none", *choices[1:]], 14, channels=1, stem_stride=2, width=choices[0])


def our_search(seed: int, seconds: float) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        history = nas_attn.search(
            "quickstart", folder, OURS | {"search.seed": seed, "search.time": seconds}, False
        ).history
    runs = []
    for run in history.runs.values():
        if run.status == "complete":
            record = history.architectures[run.id]
            types = {site[:6]: spec["type"] for site, spec in record.attention.items()}
            kinds = (record.backbone.get("width", 1.0), *(types.get(stage, "none") for stage in ("stage2", "stage3")))
            runs.append(vars(run) | {"kinds": kinds, "point": record.point})
    return runs


def our_regret(setup: Setup, judge: Judge, runs: list[dict], seconds: float) -> float:
    runs = [run for run in runs if run["elapsed"] <= seconds]
    points, accuracies, seeds = ([run[key] for run in runs] for key in ("point", "accuracy", "seed"))
    return judge.regret(
        runs, Surrogate.fit(setup.space, points, accuracies, seeds).predict(points)[0] if runs else np.empty(0)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--trials", type=int, default=50, help="of the stock stack")
    options, judge = parser.parse_args(), Judge()
    rows, surplus = [], {"stock": [], "ours": []}
    with set_up(load_settings("quickstart", OURS), "quickstart", progress=False) as setup:
        recipe, splits = setup.settings.training, setup.dataset.splits
        data = {name: stock.Arrays(splits[name].images, splits[name].labels) for name in ("train", "val")}
        training = stock.Training(recipe.epochs, recipe.batch_size, recipe.learning_rate)
        for seed in range(options.repeats):
            theirs = stock.search(build, data, training, options.trials, seed, os.cpu_count(), [WIDTHS, TYPES, TYPES])
            seconds = theirs[-1]["elapsed"]
            ours = our_search(seed, seconds * SHARES[-1] + 5)
            surplus["stock"] += judge.surplus(theirs)
            surplus["ours"] += judge.surplus(ours)
            row = {
                "stock_seconds": seconds,
                "stock": judge.regret(theirs, np.array([run["accuracy"] for run in theirs])),
            }
            row |= {f"1/{1 / share:.0f}": our_regret(setup, judge, ours, share * seconds) for share in SHARES}
            rows.append(row | {"our_runs_in_a_fifth": sum(run["elapsed"] <= seconds / 5 for run in ours)})
            print({name: round(value, 3) for name, value in rows[-1].items()}, flush=True)
    means = pd.DataFrame(rows).mean()
    stays_as_good = np.logical_and.accumulate(means.filter(like="1/").to_numpy()[::-1] <= means["stock"])[::-1]
    gap = stats.ttest_ind(surplus["ours"], surplus["stock"], equal_var=False).confidence_interval()
    summary = {
        "speedup": round(1 / SHARES[stays_as_good][0], 1) if stays_as_good.any() else None,
        "means": means.round(3).to_dict(),
        "accuracy_ours_minus_stock": [round(gap.low, 2), round(gap.high, 2)],
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
