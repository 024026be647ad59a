"""Every confirmed network against every other, paired by seed, on the test split."""

from itertools import permutations
from math import comb

import pandas as pd

from nas_attn.analysis.confirmation import Round, finished_rounds
from nas_attn.analysis.difference import error_rate
from nas_attn.analysis.study import Study
from nas_attn.study.records import Look

PAIR_COLUMNS = ["id", "against_id", "gain", "gain_low", "gain_high", "verdict", "seeds", "comparisons"]


def pairs(study: Study) -> pd.DataFrame:
    """A row for each ordered pair. The intervals hold together, so a reader may choose a pair after seeing them all."""
    rounds = finished_rounds(study.history)
    if not rounds:
        return pd.DataFrame(columns=PAIR_COLUMNS)
    stops, last = _stops(rounds, study.history.ablations), rounds[-1].record
    # Never fewer than the round allowed for, so that no pair looks surer here than in the answer.
    comparisons = max(comb(len(stops), 2), last.comparisons)
    alpha, rows = error_rate(last.number, comparisons), []
    for name, other in permutations(stops, 2):
        # Rounds share their first seeds. The look was planned, so its share of the error rate pays for stopping there.
        look, then = min(stops[name], stops[other], key=lambda stop: (stop[0].seeds, stop[0].share))
        if gain := then.difference(name, other, look):
            verdict = gain.verdict(alpha, last.tolerance)
            rows.append((name, other, gain.mean, *gain.interval(alpha), verdict, gain.seeds, comparisons))
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def _stops(rounds: list[Round], ablations: dict[str, str]) -> dict[str, tuple[Look, Round]]:
    """The furthest look to which each network was retrained, as a finalist or for the sake of one."""
    stops: dict[str, tuple[Look, Round]] = {}
    for each in rounds:
        for finalist in each.record.finalists:
            look = each.ends[finalist.id]
            for name in filter(None, (finalist.id, *finalist.references.values(), ablations.get(finalist.id))):
                if all(each.runs(name, look)) and (name not in stops or look.seeds >= stops[name][0].seeds):
                    stops[name] = look, each
    return stops
