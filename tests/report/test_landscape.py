import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import nas_attn
from nas_attn.analysis.landscapes import read_landscapes
from nas_attn.cli.main import app
from nas_attn.driver.landscape import direction
from nas_attn.export.trained import restore, trained_model
from tests.report.made_up import add_file, add_landscape, bowl, usual


def test_a_direction_has_each_filters_norm_and_moves_no_bias_or_norm():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 2))
    model[0].weight.data *= torch.tensor([0, 1, 10, 100]).view(-1, 1, 1, 1)
    first, second = direction(model, 0), direction(model, 1)
    assert list(first) == ["0.weight", "2.weight"]
    for name, step in first.items():
        assert torch.allclose(step.flatten(1).norm(dim=1), model.get_parameter(name).flatten(1).norm(dim=1))
    assert abs(F.cosine_similarity(first["0.weight"].flatten(), second["0.weight"].flatten(), dim=0)) < 0.5
    assert torch.equal(direction(model[:1], 0)["0.weight"], first["0.weight"])


def test_the_surfaces_of_a_released_study_are_its_networks_losses_and_errors(tmp_path, capsys):
    project = shutil.copytree(Path(__file__).parents[1] / "study/released/format-1", tmp_path / "project")
    folder, file = project / "study", project / "study.yaml"
    ledger = (folder / "ledger.jsonl").read_bytes()
    options = ["--points", "3", "--reach", "0.25", "--images", "9999", "--study", str(file)]
    app(["landscape", str(folder), *options], standalone_mode=False)
    assert "9/9 points" in capsys.readouterr().err and (folder / "ledger.jsonl").read_bytes() == ledger

    study = nas_attn.open_study(folder)
    (landscape,), _ = read_landscapes(study)
    finalist = study.results().query("role == 'finalist'").iloc[0]
    assert [surface.id for surface in landscape.surfaces] == [finalist["id"], finalist["plain_id"]]
    worker = restore(study, file, progress=False)
    ((images, labels),) = worker.data["train"].batches(torch.arange(landscape.images), landscape.images)
    for surface in landscape.surfaces:
        model = trained_model(study, surface.id, worker, progress=False).model
        for column, reach in ((1, 0), (2, 0.25)):
            moved = {name: model.get_parameter(name) + reach * step for name, step in direction(model, 0).items()}
            scores = torch.func.functional_call(model, moved, worker.data.normalise(images)).detach()
            assert surface.loss[1][column] == pytest.approx(F.cross_entropy(scores, labels).item(), abs=1e-4)
            assert surface.error[1][column] == pytest.approx(100 * (scores.argmax(1) != labels).float().mean(), abs=0.5)


def test_raw_surfaces_share_a_scale_and_a_damaged_file_is_named(tmp_path):
    made = usual(tmp_path / "s")
    add_landscape(made)
    add_file(made, "landscapes/eca.json", {"steps": [-2, -1, 0, 1, 2], "images": 9, "surfaces": [bowl("eca", 5)]})
    (landscape,), (problem,) = read_landscapes(made.open())
    raw, scaled = landscape.scales("loss")
    assert (raw.low, raw.high) == (1, 41) and scaled.grids[:, 1].tolist() == [[1, 0, 1]] * 2
    assert [round(surface.flat_share) for surface in landscape.surfaces] == [89, 11]
    assert problem.startswith("landscapes/eca.json is damaged")


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"points": 4}, "must be odd"),
        ({}, {"reach": float("nan")}, "--reach"),
        ({}, {"images": 0}, "--images"),
        ({}, {"pick": "absent"}, "unknown --pick"),
        ({}, {"pick": "front"}, "name one by its id"),
        ({"task": "detection", "training.metric": "map50"}, {}, "this study's task is detection"),
    ],
)
def test_mistakes_are_refused_before_anything_is_computed(tmp_path, overrides, options, message):
    with pytest.raises(nas_attn.UserError, match=message):
        nas_attn.write_landscape(usual(tmp_path / "s", overrides).folder, **options)
    assert not (tmp_path / "s/landscapes").exists()
