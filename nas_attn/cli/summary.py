"""What `search`, `train` and `status` print."""

from collections import Counter
from pathlib import Path

from nas_attn.analysis.answer import answer
from nas_attn.analysis.confirmation import rounds
from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import duration, export_command, one_line
from nas_attn.report.destination import Destination
from nas_attn.report.formats import aligned, brief
from nas_attn.study.folder import is_running

_FRONT_ROWS = 40


def summary(study: Study, out: Path | None) -> str:
    headline, sentences = answer(study)
    report = Destination.of(study.folder.name, out).report
    parts = ["\n".join([headline, *sentences]), _front(study)]
    if len(rungs := study.early_stopping()):
        parts.append(f"Early stopping, and how well each rung predicted the final ranking:\n{aligned(rungs)}")
    export = f"\nExport: {export_command(study)}" if study.recommendation() else ""
    parts.append(f"Study:  {study.folder}\nReport: {report}{export}")
    return "\n\n".join(filter(None, parts))


def progress(study: Study) -> str:
    history, running = study.history, is_running(study.folder)
    search = history.study.settings.search
    lines = [f"{one_line(study.name)}: {'running' if running else 'not running'}, {duration(history.elapsed)} spent"]
    lines[0] += f" of {duration(search.time)}" if search.time else ""
    planned = {"search": history.study.trials, "confirm": _confirmation_runs(study)}
    for phase in ("baseline", "search", "confirm", "train"):
        statuses = Counter(run.status for run in history.runs.values() if run.phase == phase)
        if statuses or planned.get(phase):
            counts = ", ".join(f"{count} {status}" for status, count in statuses.items()) or "none started"
            lines.append(
                f"  {phase}: {counts}"
                + (f" ({'up to ' * (phase == 'confirm')}{planned[phase]} planned)" if planned.get(phase) else "")
            )
    return "\n\n".join(filter(None, ["\n".join(lines), _front(study)]))


def _confirmation_runs(study: Study) -> int:
    return len({(name, seed) for each in rounds(study.history) for name in each.members for seed in each.record.seeds})


def _front(study: Study) -> str:
    results = study.results()
    front = results[results["on_front"] | results["recommended"]].sort_values(study.cost)
    more = f"\nand {len(front) - _FRONT_ROWS} more" * (len(front) > _FRONT_ROWS)
    return f"Pareto front, and the pick:\n{brief(front[:_FRONT_ROWS])}{more}" if len(front) else ""
