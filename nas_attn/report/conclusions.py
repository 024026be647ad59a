"""The sentences that open the panels. Each claims no more than its panel shows."""

from collections import Counter

from nas_attn.analysis.answer import LEAST_ACTIVITY
from nas_attn.analysis.landscapes import NEAR, Landscape
from nas_attn.analysis.wording import duration
from nas_attn.errors import counted
from nas_attn.report.diagram import stage_title
from nas_attn.report.plain_words import listed
from nas_attn.report.view import View
from nas_attn.study.records import Effect
from nas_attn.tasks.info import Gate

_NEARLY_ALL = 99
_SET_ASIDE = {
    "over a limit": "broke the constraints",
    "has won": "won too, but cost more or might be less accurate than the model as given",
    "no win shown": "showed no win when retrained",
    "being confirmed": "had not finished retraining",
    "for comparison": "served only for comparison",
    "not confirmed": "had no retraining",
}


def front(view: View) -> str:
    results, pick = view.results, view.pick
    if not pick:
        return "No trained network meets the constraints."
    if view.record.command == "train":
        return f"{pick['label']} scores {pick['score']:.2f}%."
    better = results[(results["score"] > pick["score"]) & (results["runs"] > 0)]
    if better.empty:
        return f"The recommended network has the highest estimate, {pick['score']:.2f}%."
    counts = Counter(better["standing"]).most_common()
    reasons = listed([f"{count:,} {_SET_ASIDE[standing]}" for standing, count in counts])
    return (
        f"The recommended network's estimate is {pick['score']:.2f}%, and {counted(len(better), 'network')} "
        f"{'looks' if len(better) == 1 else 'look'} better. A high estimate can be luck, so the recommendation rests "
        f"on retraining with fresh seeds. Of those that look better, {reasons}."
    )


def confirmation(view: View) -> str:
    judged = [row for row in view.finalists if row["id"] != row["plain_id"]]
    if not judged:
        return "No network with attention was confirmed, so this study cannot tell."
    wins = Counter(row["win"] for row in judged)
    share = f"of {counted(len(judged), 'finalist')} with attention"
    if accurate := wins["more_accurate"] + wins["both"]:
        finding = f"For {accurate} {share}, the gain over the plain rival is shown to be above zero."
        if any(row["win"] and row["gate_gain_low"] is not None and row["gate_gain_low"] <= 0 for row in judged):
            return f"{finding} A winner's new convolutions may explain that, since its gates show no gain."
        return finding
    if wins["cheaper"]:
        return (
            f"{wins['cheaper']} {share} matched the model as given at a lower cost. None is shown to beat a plain "
            "backbone of its own cost, so the saving need not come from attention."
        )
    return f"No gain was shown: 0 {share} won. That says nothing of the networks that were not confirmed."


def effects(view: View) -> str:
    tried = [each for each in view.effects if each.runs and each.kind != "backbone"]
    if not tried:
        return "No run tried attention, so only the backbone's knobs have an effect to show."
    best, worst = max(tried, key=lambda each: each.low), min(tried, key=lambda each: each.high)
    gain = "No type, stage or knob of attention shows a clear gain."
    if best.low > 0:
        gain = f"The clearest lead is {_with_interval(best)}."
    return gain + (f" The clearest loss is {_with_interval(worst)}." if worst.high < 0 else "")


def effect_name(effect: Effect) -> str:
    if effect.name:
        owner = "backbone" if effect.kind == "backbone" else effect.type or ""
        return f"{owner} {effect.name} = {knob_value(effect.value)}".strip()
    return f"{effect.type or 'any type'} in {stage_title(effect.stage) if effect.stage else 'all stages'}"


def knob_value(value: object) -> str:
    return "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def landscape(view: View, found: Landscape) -> str:
    shares = listed([f"{each.flat_share:.0f}% of the area for “{view.label(each.id)}”" for each in found.surfaces])
    return (
        f"As the weights move, the error stays within {NEAR} points of its trained value on {shares}. A larger share "
        "means a flatter minimum, though one run and two directions cannot prove a difference."
    )


def gates(view: View) -> str:
    modules = [gate for _, insight in view.insights for gate in insight.gates]
    constant = sum(map(is_constant, modules))
    outcome = f"The other {constant} did the same for every image." if constant else "None is constant."
    return f"{len(modules) - constant} of {counted(len(modules), 'module')} responded to the image. {outcome}"


def is_constant(gate: Gate) -> bool:
    return any(share is not None and share < LEAST_ACTIVITY for share in (gate.gate, gate.output))


def progress(view: View) -> str:
    total, seconds, shares = view.statuses.total(), view.progress["seconds"], view.progress["share"]
    sentences = [f"{view.statuses['complete']:,} of {counted(total, 'run')} completed."]
    if view.statuses["unfinished"]:
        sentences.append("The study was still running, or had been interrupted, when this page was written.")
    if len(seconds) > 2:
        reached = next(time for time, share in zip(seconds, shares, strict=True) if share >= _NEARLY_ALL)
        sentences.append(
            f"The front had {_NEARLY_ALL}% of its present quality after {duration(reached)} "
            f"of the search's {duration(seconds[-1])} of training."
        )
    return " ".join(sentences)


def _with_interval(effect: Effect) -> str:
    figures = f"{effect.effect:+.2f} points ({effect.low:+.2f} to {effect.high:+.2f})"
    return f"{effect_name(effect)}, at {figures.replace('-', '−')}"
