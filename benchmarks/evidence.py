"""Whether a run's losses say more about a network than its accuracy alone, on tables/fashion-attention.csv.

Each repeat serves one seed's runs of some random networks to the accuracy model, and judges its picks by the other
seeds. A loss enters as the accuracy that a line through all served runs gives for it. The last line printed is JSON.
"""

import argparse
import json

import numpy as np
import pandas as pd
from make_table import TABLE
from scipy import stats
from threadpoolctl import threadpool_limits

from nas_attn.analysis.surrogate import Surrogate
from tests.replay import Replay, Table

MIXES = {
    "accuracy alone": ["accuracy"],
    "with log loss": ["accuracy", "log_loss"],
    "with training loss": ["accuracy", "training_loss"],
    "with both": ["accuracy", "log_loss", "training_loss"],
}


def regrets(table: Table, frame: pd.DataFrame, runs: int, repeat: int) -> dict[str, float]:
    replay = Replay(table, repeat)
    rows, seed = np.random.default_rng(repeat).permutation(len(frame))[:runs], replay.order[0, 0]
    accuracy = np.array([replay.serve(tuple(point)) for point in table.points[rows].tolist()])
    found = {}
    for name, figures in MIXES.items():
        columns = [frame[f"{figure}_seed{seed}"].to_numpy()[rows] for figure in figures]
        scores = np.mean([np.polyval(np.polyfit(column, accuracy, 1), column) for column in columns], axis=0)
        model = Surrogate.fit(table, table.points[rows], scores, [seed] * runs)
        found[name] = replay.regret(rows, model.predict(table.points[rows])[0])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=150)
    repeats, table, frame, summary = parser.parse_args().repeats, Table(TABLE), pd.read_csv(TABLE), {}
    for runs in (25, 50):
        with threadpool_limits(1):
            found = pd.DataFrame([regrets(table, frame, runs, repeat) for repeat in range(repeats)])
        changes = found.sub(found["accuracy alone"], axis=0)
        summary[runs] = {
            name: {"regret": round(found[name].mean(), 3), "error_of_change": round(stats.sem(changes[name]), 3)}
            for name in MIXES
        }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
