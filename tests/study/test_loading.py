import json

import pytest

from nas_attn.errors import UserError
from nas_attn.study.loading import load_settings, parse_overrides

CLEAN = """\
model: {name: resnet8, width: 0.5}
data: {source: fashion-mnist-sample}
space: {attention: {none: {}, se: {reduction: [4]}}, where: {position: [pre_add]}}
objectives: [accuracy, macs]
constraints: {params: 300000}
training: {learning_rate: 0.001, optimizer: sgd}
search: {time: 5400}
"""
AS_TYPED = """\
---
# My study

Model: {Name: ResNet8, width: 5e-1}
data: Fashion-MNIST-sample
space:
  attention:
    none:
    se: {reduction: 4}
  where: {position: Pre-Add}

objectives: [Accuracy, MACs]
constraints:
  params: 300,000
training: {learning-rate: 1e-3, optimizer: SGD}
confirm:
search: {time: 1h 30m}
"""


def load(tmp_path, content, **overrides):
    (tmp_path / "study.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_settings(tmp_path / "study.yaml", overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_and_save_it_reads_like_a_clean_one(tmp_path, encoding):
    assert load(tmp_path, AS_TYPED.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, CLEAN)


def test_paths_are_relative_to_the_file_and_overrides_to_the_working_directory(tmp_path, monkeypatch):
    for folder in ("study/images/cats", "here/other"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "study/space.yaml").write_text("attention: [se]")
    (tmp_path / "study/mine.json").write_text(json.dumps({"attention": {"stem": "se"}}, indent="\t"))
    monkeypatch.chdir(tmp_path / "here")
    text = "model: Net.py:build\ndata: images\\cats\nspace: space.yaml\ncandidates: mine.json"
    settings = load(tmp_path / "study", text)
    assert settings.model.name == f"{tmp_path}/study/Net.py:build"
    assert settings.data.source == f"{tmp_path}/study/images/cats"
    assert (list(settings.space.attention), settings.candidates[0].attention) == (["se"], {"stem": "se"})
    assert load(tmp_path / "study", text, **{"data.source": "other"}).data.source == f"{tmp_path}/here/other"


def test_overrides_reach_into_a_shipped_space():
    overrides = parse_overrides(["space.where.per=block", "constraints.params=1.5M", "objectives=[accuracy, macs]"])
    settings = load_settings({"model": "resnet8", "data": "cifar10"}, overrides)
    assert (settings.space.where.per, settings.constraints.params, settings.costs) == ("block", 1.5e6, ["macs"])
    assert "cbam" in settings.space.attention


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("serch: {trials: 3}", r"study\.yaml: unknown key 'serch'. Did you mean 'search'"),
        ("search: {trails: 3}", "search: unknown key 'trails'. Did you mean 'trials'"),
        ("search: {trials: many}", r"search\.trials: 'many' should be a valid integer"),
        ("search: {time: 1:30}", "cannot read '1:30'"),
        ("search: 5", "search: '5' should hold keys and values"),
        ("constraints: {params: '1,5M'}", "cannot read '1,5M'"),
        ("training: {optimizer: adma}", "Did you mean 'adam'"),
        ("training: {learning_rate: .nan}", "finite"),
        ("confirm: {seeds: 1}", "one seed gives no interval"),
        ("cluster: {gpus_per_trial: 2}", "at most one GPU"),
        ("objectives: [params]", "include accuracy"),
        ("space: lightwieght", "Did you mean 'lightweight'"),
        ("model: resnet20", "line 3: the key 'model' is given twice"),
        ("search:\n\ttrials: 3", "line 4: .*not tabs"),
        ("name: !!python/object/apply:os.getcwd []", "cannot be read"),
        ("name: " + "[" * 5000, "deeper than"),
        ("name: &a [*a]", "contains itself"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than 100,000"),
        ("#" * 2**20, "larger than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, addition, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, f"model: resnet8\ndata: cifar10\n{addition}")


def test_required_keys_and_other_encodings_are_named(tmp_path):
    with pytest.raises(UserError, match="data: this key is required"):
        load(tmp_path, "model: resnet8")
    with pytest.raises(UserError, match="save it as UTF-8"):
        load(tmp_path, "name: café".encode("cp1252"))
