import pytest

from nas_attn.models.sources import OwnFile
from nas_attn.study.loading import load_settings, parse_overrides

CLEAN = """\
model: {name: resnet8, width: 0.5, stem_stride: 2}
data: {source: cifar10, seed: 10, image_size: [8, 9]}
space: {attention: [se], backbone: {width: [0.5, 1]}}
candidates: [{backbone: {width: 2}}]
training: {learning_rate: 0.001}
confirm: {seeds: 3}
"""
AS_TYPED = """\
model: {name: resnet8, width: "0.5", stem_stride: '2'}
data: {source: cifar10, seed: 010, image_size: [08, "9"]}
space: {attention: [se], backbone: {width: ["0.5", "1"]}}
candidates: [{backbone: {width: "2"}}]
training: {learning_rate: "1e-3"}
confirm: {seeds: "3"}
"""


def load(tmp_path, text):
    (tmp_path / "study.yaml").write_text(text)
    return load_settings(tmp_path / "study.yaml")


def test_quotes_and_leading_zeros_change_no_number(tmp_path):
    assert load(tmp_path, AS_TYPED) == load(tmp_path, CLEAN)


@pytest.mark.parametrize("name", ["2024", "007", "2024.10", "2024_01", "no"])
def test_a_name_that_looks_like_a_number_stays_as_typed(tmp_path, name):
    (tmp_path / name).mkdir()
    settings = load(tmp_path, f"name: {name}\nmodel: resnet8\ndata: {{source: {name}, label_column: {name}}}")
    assert (settings.name, settings.data.source, settings.data.label_column) == (name, str(tmp_path / name), name)


def test_a_name_given_as_a_number_on_the_command_line():
    assert load_settings({"model": "resnet8", "data": "cifar10"}, parse_overrides(["name=2024"])).name == "2024"


def test_a_users_function_gets_numbers_only_where_it_takes_them(tmp_path):
    (tmp_path / "net.py").write_text("def build(depth: int, width=8, variant='18'): ...")
    model = load(tmp_path, "data: cifar10\nmodel: {name: 'net.py:build', depth: '3', width: '16', variant: '50'}").model
    assert OwnFile(model.name).arguments((3, 8, 8), 2, model.knobs) == {"depth": 3, "width": 16, "variant": "50"}
