"""How the front grew while a study searched."""

import moocore
import numpy as np
import pandas as pd

from nas_attn.analysis.pareto import MAXIMISED, efficiency
from nas_attn.analysis.study import Study

_STEPS = 200


def progress(study: Study) -> dict[str, list[float]]:
    """Training seconds, and the hypervolume reached by then in percent of the search's last.

    A network enters with its first complete run, at its estimate. Each objective is scaled to its range in
    the study, costs logarithmically, and the reference point lies a tenth of that range beyond the worst.
    """
    history, results = study.history, study.results()
    spent = 0.0
    found_at: dict[str, float] = {}
    for run in (history.runs[number] for event, number in history.order if event == "finish"):
        if run.phase in ("baseline", "search"):
            spent += run.seconds
            if run.status == "complete":
                found_at.setdefault(run.id, spent)
    objectives = [name for name in history.study.settings.objectives if results[name].notna().any()]
    results = results.assign(
        accuracy=results["estimate"], efficiency=efficiency(results["estimate"], results["params"])
    )
    table = results[results["feasible"]].set_index("id")[objectives].reindex(list(found_at)).dropna()
    if table.empty:
        return {"seconds": [], "share": []}
    losses = pd.DataFrame({name: -table[name] if name in MAXIMISED else np.log1p(table[name]) for name in objectives})
    scaled = ((losses - losses.min()) / (losses.max() - losses.min())).fillna(0).to_numpy()
    # Early finds matter most, so the steps grow.
    ends = np.unique(np.geomspace(1, len(scaled), _STEPS).round().astype(int))
    volumes = np.array([moocore.hypervolume(scaled[:end], ref=np.full(len(objectives), 1.1)) for end in ends])
    shares = (100 * volumes / volumes[-1]).round(2).tolist()
    return {"seconds": [*(found_at[table.index[end - 1]] for end in ends), spent], "share": [*shares, shares[-1]]}
