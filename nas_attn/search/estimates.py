"""Recording what the accuracy model makes of the search, so that reading a study needs no model."""

from nas_attn.analysis.effects import effects
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.search.books import Books


def record_estimates(books: Books) -> None:
    """Confirmation runs are left out: finalists are chosen from these estimates, and judged on those runs."""
    history = books.history
    runs = [
        (run["id"], point, run["accuracy"])
        for run in history.runs.values()
        if run["phase"] in ("baseline", "search") and run["status"] == "complete"
        if (point := history.architectures[run["id"]]["point"])
    ]
    if len(runs) == history.estimates.get("runs", 0):
        return
    surrogate = Surrogate.fit(books.space, [point for _, point, _ in runs], [accuracy for *_, accuracy in runs])
    trained = {name: point for name, point, _ in runs}
    means, _ = surrogate.predict(list(trained.values()))
    books.ledger.append(
        "estimates",
        runs=len(runs),
        noise=surrogate.noise,
        accuracy=dict(zip(trained, means.round(4).tolist(), strict=True)),
        effects=[vars(effect) for effect in effects(surrogate)],
    )
