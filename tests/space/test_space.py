from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from nas_attn.errors import UserError
from nas_attn.models import create
from nas_attn.models.cost import count
from nas_attn.models.factory import Factory
from nas_attn.models.settings import ModelSettings
from nas_attn.runners.worker import make_space
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import Catalog, label
from nas_attn.space.space import Space
from nas_attn.space.spec import SpaceSpec
from nas_attn.strategy.exploration import baselines
from nas_attn.study.loading import load_settings


def make(attention, where=None, backbone=None, constraints=None, name="resnet8", **model):
    catalog = Catalog(Factory(ModelSettings(name=name, **model), (1, 8, 8), 10))
    spec = SpaceSpec.model_validate({"attention": attention, "where": where, "backbone": backbone})
    return Space(spec, catalog, ["params"], constraints or {})


def every_point(space):
    return np.array(list(product(*(range(len(slot.options)) for slot in space.slots))))


@pytest.fixture(scope="module")
def wide():
    attention = {"none": {}, "se": {"reduction": [4, 16, 32]}, "cbam": {"kernel": [3, 7]}, "psa": {}, "m3att": {}}
    where = {"per": "block", "position": ["mid", "after", "stage_end", "replace"]}
    return make(attention, where, {"width": [0.5, 1.0], "depth": [1, 2]}, identity=True)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.data())
def test_any_point_costs_what_its_network_costs_and_is_found_again(wide, data):
    point = tuple(data.draw(st.integers(0, len(slot.options) - 1)) for slot in wide.slots)
    architecture, factory = wide.architecture(point), wide.catalog.factory
    cost = count(factory.build(architecture.backbone, architecture.attention, seed=0), factory.example)
    assert wide.all_costs(np.array([point]))[0, :2].tolist() == [cost.params, cost.macs]
    assert wide.locate(architecture) == (architecture, tuple(wide.canonical(np.array([point]))[0]))


def test_a_knob_exists_only_under_its_type(wide):
    options = wide.slots[-1].options
    assert {option["type"] for option in options if "kernel" in option} == {"cbam"}
    assert {option["type"] for option in options if option.get("position") == "replace"} == {"psa"}


def test_equal_networks_are_one_architecture():
    # At 16 channels both ratios leave one hidden unit, one block's output is its stage's end, and 0.501 rounds to 0.5.
    where = {"stages": [1, 3], "position": ["after", "stage_end"]}
    space = make({"none": {}, "se": {"reduction": [16, 32]}}, where, {"width": [0.5, 0.501, 1.0]})
    networks = {space.architecture(tuple(point)) for point in every_point(space)}
    models = {repr(space.catalog.factory.build(each.backbone, each.attention, 0)) for each in networks}
    assert len(models) == len(networks) == space.size() < len(every_point(space))
    spelt_otherwise = Architecture.of({"width": 1}, {"stage1.end": {"type": "se", "reduction": 99}})
    assert space.locate(spelt_otherwise)[0] in networks


def test_an_architecture_outside_the_space_has_no_point():
    space = make({"none": {}, "se": {}})
    assert space.locate(Architecture.of({}, {"stem": {"type": "eca"}}))[1] is None
    assert space.locate(Architecture.of({"width": 2}, {}))[1] is None


@pytest.mark.parametrize(("per", "slots"), [("network", 1), ("stage", 4), ("block", 7)])
def test_one_choice_per_network_stage_or_block(per, slots):
    assert len(make(["none", "se"], {"per": per}, name="resnet14").slots) == slots


def test_sites_can_be_modules():
    space = make(["none", "ECA"], {"modules": "stages.*.0.conv1", "per": "block", "stages": ["stage2", 3]})
    assert set(space.architecture((1, 1)).attention) == {"stages.1.0.conv1", "stages.2.0.conv1"}


def test_constraints_and_a_missing_none_make_points_infeasible():
    space = make({"se": {"reduction": [1, 16]}}, {"position": "after"}, constraints={"params": 80_000})
    points = every_point(space)
    feasible = points[space.feasible(points)]
    assert 0 < len(feasible) < 16
    assert feasible.all()
    assert (space.costs(feasible) <= 80_000).all()


def test_a_type_is_left_out_where_it_cannot_serve():
    space = make(["none", "simam"], stem_stride=2)  # the last maps are a single pixel
    assert [slot.name for slot in space.slots] == ["stem", "stage1", "stage2"]
    assert "simam is left out at stage3" in space.exclusions()[0]


def test_baselines_are_the_model_then_each_type_everywhere_within_a_share_of_the_trials():
    space = make({"none": {}, "se": {"reduction": [4, 16]}, "eca": {}}, backbone={"width": [0.5, 1.0]})
    labels = [label(*space.catalog.unpack(each)) for each in baselines(space, 30)]
    assert labels == ["plain", "se(reduction=16) pre_add@1,2,3", "eca pre_add@1,2,3", "plain; width=0.5"]
    assert [len(baselines(space, trials)) for trials in (0, 3)] == [1, 2]


def test_a_plain_backbone_is_widened_to_a_networks_cost():
    catalog = make(["none"]).catalog
    heavy = Architecture.of({}, {"stage2.end": {"type": "gcsa"}})
    widened = catalog.widened(heavy, "params")
    assert not widened.attention
    assert catalog.counts(widened)["params"] == pytest.approx(catalog.counts(heavy)["params"], rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention": ["cbma"]}, "Did you mean 'cbam'"),
        ({"attention": {"cbam": {"kernel": [4, 7]}}}, r"space\.attention\.cbam: .*odd"),
        ({"attention": {"se": {"redution": [4]}}}, "Did you mean 'reduction'"),
        ({"attention": ["se"], "where": {"stages": [4]}}, "no stage 4; it has stem, 1, 2, 3"),
        ({"attention": ["se"], "where": {"stages": [1], "position": "replace"}}, "not made to replace"),
        (
            {"attention": ["se"], "where": {"position": "pre_add"}, "name": "torchvision:shufflenet_v2_x0_5"},
            "no site at pre_add",
        ),
        ({"attention": {"cbam": {"reduction": [*range(1, 999)], "kernel": [3, 5]}}}, "the limit is"),
        ({"attention": ["se"], "backbone": {"widht": [1]}}, "Did you mean 'width'"),
    ],
)
def test_mistakes_are_refused_with_their_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        make(**arguments)


def test_a_knob_that_acts_only_in_training_makes_another_network():
    assert make(["none"], backbone={"drop_rate": [0.0, 0.3]}, name="timm:test_resnet").size() == 2


def standard(model, **overrides):
    settings = load_settings({"model": model, "data": "fashion-mnist-sample"}, overrides)
    return make_space(settings, Factory(settings.model, (1, 8, 8), 10))


def test_the_default_space_spans_gates_replacements_and_the_models_own_width():
    width, stem, *stages = standard({"name": "resnet8", "width": 0.5}).slots
    assert [option["value"] for option in width.options] == [0.375, 0.5, 0.625]
    assert {option["type"] for option in stem.options} == {"none", "se", "eca", "cbam", "ca"}
    for option in stages[-1].options[1:]:
        assert (option["position"] == "replace") == (option["type"] in ("sk", "psa"))
    assert {"sk", "psa", "se"} <= {option["type"] for option in stages[-1].options}


def test_a_relative_width_is_left_out_where_weights_must_fit(tmp_path):
    save_file(create("resnet8", 10, channels=1, size=8).state_dict(), tmp_path / "w.safetensors")
    space = standard({"name": "resnet8", "checkpoint": tmp_path / "w.safetensors"})
    assert len(space.backbones) == 1 and "sk" in {option["type"] for option in space.slots[-1].options}


def test_positions_of_a_type_that_is_not_listed_are_refused():
    with pytest.raises(UserError, match="Did you mean 'psa'"):
        standard("resnet8", **{"space.where.position_of": {"pssa": "replace"}})
