import numpy as np
import pytest

import nas_attn
from nas_attn.analysis.answer import answer
from nas_attn.driver.setup import set_up
from nas_attn.runners import latency
from nas_attn.study.loading import load_settings


@pytest.fixture
def worker(tiny):
    with set_up(load_settings(tiny), tiny, False) as setup:
        yield setup.worker("cpu")


def test_a_busy_spell_does_not_enter_a_latency(worker, monkeypatch):
    load = iter([4.5, 4.5, 1, 3, 1, 1, 1, 4.5, 1, 2, 4.5])

    def readings(calls, *_):
        return next(load) * np.tile([[11.4], [12.54]][: len(calls)], 7)

    monkeypatch.setattr(latency, "readings", readings)
    assert latency.given_latency(worker).latency == pytest.approx(11.4)
    assert latency.latencies(worker, [latency.GIVEN], 11.4)[0].latency == pytest.approx(12.54)


@pytest.mark.parametrize(("limit", "timings"), [(20, 1), (10.5, 5)])
def test_a_network_is_timed_again_while_the_limit_is_within_its_spread(worker, monkeypatch, limit, timings):
    seen = []
    monkeypatch.setattr(latency, "readings", lambda *_: seen.append(1) or np.array([[1.0] * 3, [0.9, 1.0, 1.2]]))
    latency.latencies(worker, [latency.GIVEN], 10, limit)
    assert len(seen) == timings


def test_limits_can_be_relative_and_latency_can_be_that_of_onnx_runtime(tiny, tmp_path):
    limits = {"constraints": {"params": "1.005X", "latency": "9x"}, "latency.runtime": "onnx"}
    study = nas_attn.search(tiny, tmp_path, limits | {"search.trials": 1, "confirm.seeds": 0}, progress=False)
    given, results = study.history.given, study.results()
    assert study.history.limits == {"params": 1.005 * given.params, "latency": 9 * given.latency}
    assert len(results) == 2 and (results["params"] <= 1.005 * given.params).all()
    assert (results["latency_low"] <= results["latency"]).all()


def test_a_cheaper_pick_is_timed_and_the_answer_says_if_it_is_slower(tiny, tmp_path):
    # Everything scores alike, so the network with SK wins by its fewer parameters.
    sk = {"attention": {"stage*.block*.replace": "sk"}}
    tiny |= {"candidates": [sk], "search": {"trials": 0}, "confirm": {"seeds": 2, "tolerance": 20}}
    study = nas_attn.search(tiny, tmp_path, {"training.metric": lambda scores, labels: 50.0}, progress=False)
    ratios = study.history.relative_latencies[study.recommendation().id]
    assert list(ratios) == ["onnx", "torch"] and min(ratios.values()) > 0
    for ratio, is_slower in ((1.3, True), (0.8, False)):
        ratios["onnx"] = ratio
        text = " ".join(answer(study)[1])
        assert f"{ratio}0 times as long in ONNX Runtime" in text and ("but slower" in text) == is_slower


@pytest.mark.parametrize("limit", ["0x", "x", "-1x", "fast"])
def test_a_limit_that_means_nothing_is_refused(tiny, limit):
    with pytest.raises(nas_attn.UserError, match=r"constraints\.latency"):
        load_settings(tiny, {"constraints.latency": limit})
