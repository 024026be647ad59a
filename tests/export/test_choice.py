import pytest

from nas_attn import UserError
from nas_attn.export.choice import Limits, choose


def picked(study, pick, accuracy=None, params=None, macs=None):
    return [each.row["id"] for each in choose(study, pick, Limits.read(accuracy, params, macs))]


def test_each_rule(searched):
    results = searched.results().set_index("id")
    assert picked(searched, "recommended") == [searched.recommendation().id]
    assert picked(searched, "Accuracy") == [results["accuracy"].idxmax()]
    assert picked(searched, "efficiency") == [results["efficiency"].idxmax()]
    assert picked(searched, "plain") == [searched.history.runs[0].id]
    assert picked(searched, "front") == list(searched.front()["id"])
    assert picked(searched, results.index[-1][:8].upper()) == [results.index[-1]]


@pytest.mark.parametrize("rule", ["recommended", "accuracy", "efficiency", "front"])
def test_limits_bind_every_rule(searched, rule):
    results = searched.results().set_index("id")
    assert picked(searched, rule, params=f"{results['params'].min() / 1000}K") == [results["params"].idxmin()]
    assert picked(searched, rule, macs=int(results["macs"].min())) == [results["macs"].idxmin()]
    best = results["accuracy"].max()
    assert set(results["accuracy"][picked(searched, rule, accuracy=f"{best}%")]) == {best}


@pytest.mark.parametrize(
    ("pick", "limits", "message"),
    [
        ("acuracy", {}, "Did you mean 'accuracy'"),
        ("", {}, "unknown --pick"),
        ("n", {}, "type more"),
        ("front", {"params": "1k"}, "no network meets the limits"),
        ("front", {"params": "many"}, "--max-params: cannot read"),
        ("front", {"accuracy": "0.9"}, "write 90"),
        ("front", {"accuracy": "high"}, "--min-accuracy: cannot read"),
    ],
)
def test_mistakes_are_named(searched, pick, limits, message):
    with pytest.raises(UserError, match=message):
        picked(searched, pick, **limits)


def test_weak_evidence_and_plain_backbones_are_pointed_out(searched):
    (choice,) = choose(searched, "recommended", Limits(params=searched.results()["params"].min()))
    assert "Found" not in choice.remarks[0] and choice.row["id"] == searched.history.given.id
    assert "plain backbone, with no attention" in choice.remarks[1]
