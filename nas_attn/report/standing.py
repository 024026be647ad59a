"""Why each network is, or is not, the one to use."""

import numpy as np
import pandas as pd

STANDINGS = {
    "no result": "None of its runs has completed.",
    "trained": "It was trained on request, with no search and no comparison.",
    "recommended": "This is the recommended network.",
    "over a limit": "It breaks the study's constraints, so it cannot be recommended.",
    "has won": (
        "It has shown a win on fresh seeds. It is not recommended, because it may be less accurate than the model as "
        "given, or because another winner is cheaper or better on validation."
    ),
    "no win shown": "It was retrained on fresh seeds and showed no win, so any lead that it has may be luck.",
    "being confirmed": "Its retraining on fresh seeds is unfinished, so it has not been judged yet.",
    "for comparison": "It was retrained only so that other networks could be compared with it.",
    "not confirmed": (
        "It was not retrained on fresh seeds, so any lead that it has may be luck. To have it judged, add it to the "
        "study's candidates."
    ),
}


def standings(results: pd.DataFrame, is_training: bool) -> np.ndarray:
    """For each network, the first of `STANDINGS` that applies."""
    applies = {
        "no result": results["runs"] == 0,
        "trained": np.full(len(results), is_training),
        "recommended": results["recommended"],
        "over a limit": ~results["feasible"],
        "has won": results["win"].notna(),
        "no win shown": results["verdict"].notna() | results["model_verdict"].notna(),
        "being confirmed": results["role"].isin(["finalist", "candidate"]),
        "for comparison": results["test_accuracy"].notna(),
    }
    return np.select([np.asarray(each, dtype=bool) for each in applies.values()], list(applies), "not confirmed")
