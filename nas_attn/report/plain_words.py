"""The top of the page for a reader who is new to the field: the advice, and the meaning of each term that is used."""

import re
from collections.abc import Sequence

from nas_attn.errors import counted
from nas_attn.report.diagram import stage_title
from nas_attn.report.view import View

_LONGEST_ACRONYM = 5
_TERMS = [
    ("Attention", r"attention|modules?", "A small module added to a network, which learns what to stress in an image."),
    ("Model as given", r"as given", "Your model, unchanged."),
    ("Plain backbone", r"plain|backbones?", "The model without added attention, perhaps made wider or narrower."),
    ("Rival", r"rival", "The plain backbone that costs as much as the network that is being judged."),
    ("Stage", r"stages?", "A group of layers that work at one image size. Stage 1 is nearest to the input."),
    ("Width", r"widths?", "A factor on the number of channels in every layer."),
    (
        "type(settings) place@stage",
        r"\S+(?<!map)@\w+",
        "Short for a module and where it sits, as drawn further down.",
    ),
    ("Run", r"runs?", "One training of one network."),
    ("Seed", r"seeds?", "The number that fixes a run's random start. Fresh seeds were not used in the search."),
    ("Finalist", r"finalists?|confirm\w*", "A promising network that is confirmed: trained again on fresh seeds."),
    ("Win", r"wins?", "Shown to be more accurate at the same cost, or as accurate and cheaper."),
    ("Validation", r"validation", "Images that are kept out of training and used to choose among networks."),
    ("Test split", r"test", "Images that are kept out of both training and the search, to check the result."),
    ("Fold", r"folds?", "One of several parts of the images, which take turns as the test images."),
    ("Estimate", r"estimates?", "The validation score to expect of a network, once luck is discounted."),
    ("Point", r"points?", "One percentage point, as from 90% to 91%."),
    ("Interval", r"intervals?", "The range in which the true value very likely lies. If it holds 0, no gain is shown."),
    ("Parameters", r"parameters", "The numbers that a network learns, and so its size. k is a thousand, M a million."),
    ("MACs", r"macs", "The multiplications that a network needs for one image."),
    ("Latency", r"latency", "The time that a network takes to answer."),
    ("E", r"(?-i:E)", "Efficiency: the score in percent, divided by the millions of parameters."),
    ("Front", r"front", "The networks that no other beats in both score and cost."),
    ("Constraints", r"constraints?", "The upper limits on cost that the study was given."),
    ("Gate", r"gates?", "The part of a module that weights the features anew for each image."),
    ("Map", r"(?-i:maps?)", "The features that one layer hands to the next."),
    ("Diverged", r"diverged", "Training broke down, and its loss was no longer a number."),
    ("Balanced accuracy", r"balanced accuracy", "The share of right answers in each class, averaged over the classes."),
    ("Macro-F1", r"macro-f1", "A score that counts both misses and false alarms, averaged over the classes."),
    ("AUROC", r"auroc", "How often an image of a class is ranked above an image of another. Guessing scores 50%."),
    ("mAP", r"(?-i:mAP)", "How well objects are found, averaged over the classes. After @ is the overlap they need."),
]


def terms(text: str) -> list[tuple[str, str]]:
    """Those that the text uses, and those that their meanings use in turn."""
    found: dict[str, str] = {}
    while True:
        said = " ".join([text, *found.values()])
        used = {term: meaning for term, form, meaning in _TERMS if re.search(rf"\b(?:{form})\b", said, re.I)}
        if used == found:
            return list(found.items())
        found = used


def advice(view: View) -> str:
    if not view.recommendation:
        return "There is no network to recommend yet."
    name, win = view.recommendation.id, view.recommendation.win
    if view.record.command == "train":
        return f"This page describes {in_words(view, name)}."
    if win:
        return (
            f"{'Use' if view.recommendation.conclusive else 'Consider'} {in_words(view, name)}. Its advantage held "
            "when it was trained again and tested on images that the search never saw."
        )
    if view.history.given and name == view.history.given.id:
        return "Keep your model as it is. No change that was tried has been shown to be a safe improvement."
    return f"The safest choice is {in_words(view, name)}. It has not been shown to be better than the others."


def in_words(view: View, architecture_id: str) -> str:
    """For example, "your model with SE attention in stage 2 and width 0.5"."""
    record = view.history.architectures[architecture_id]
    stages = {site.name: stage_title(site.stage) for site in view.history.backbones[record.plain_id].sites}
    places: dict[str, set[str]] = {}
    for site, spec in record.attention.items():
        kind = str(spec["type"])
        places.setdefault(kind.upper() if len(kind) <= _LONGEST_ACRONYM else kind, set()).add(stages.get(site, site))
    changes = [f"{kind} attention in {_places(sorted(where))}" for kind, where in places.items()]
    changes += [f"{knob} {value}" for knob, value in record.backbone.items()]
    words = f"your model with {listed(changes)}" if changes else "your model as it is"
    label = view.label(architecture_id)
    return words if label == record.label else f"{label}, which is {words}"


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _places(places: list[str]) -> str:
    numbers = [place.removeprefix("stage ") for place in places]
    if len(places) > 1 and all(map(str.isdigit, numbers)):
        return f"stages {listed(sorted(numbers, key=int))}"
    return listed(places) if len(places) <= 4 else counted(len(places), "place")
