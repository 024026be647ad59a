"""The manual as it stands: its links and commands, and its guides in shortened form."""

import re
import runpy
import shlex
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from PIL import Image

import nas_attn
from nas_attn.cli.main import app
from nas_attn.study.loading import load_settings

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reports/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHORTENED = [
    "model={name: resnet8, width: 0.25, stem_stride: 2}",
    "space={attention: [none, eca], where: {per: network, position: pre_add}}",
    "data.image_size=14",
    *(f"data.max_{split}=16" for split in ("train", "val", "test")),
    "training.epochs=1",
    "cluster.runner=local",
    "cluster.gpus_per_trial=0",
]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def parse(words):
    command = typer.main.get_command(app).commands[words[0]]
    return command.make_context(command.name, words[1:]).params


def test_every_link_leads_to_a_file_and_a_heading():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_broken_link_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# One `b`\n```\n# two\n```\n[x](#one-b) [y](a.md#two) ![z](b.png)\n")
    assert list(broken_links(page)) == ["a.md#two", "b.png"]


def test_the_readme_leads_to_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in prose(ROOT / "README.md")
    ] == []


def test_every_command_that_is_shown_exists_and_every_one_that_exists_is_listed():
    scripts = [text for page in PAGES for kind, text in BLOCK.findall(page.read_text("utf-8")) if kind == "sh"]
    shown = [words for script in scripts for words in commands(script) if "nas-attn" in words]
    assert shown
    for words in shown:
        parse(words[words.index("nas-attn") + 1 :])
    listed = re.findall(r"^\| `nas-attn (\w+)", prose(ROOT / "docs/studies.md"), re.MULTILINE)
    assert set(listed) == set(typer.main.get_command(app).commands)


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Does what a page says, and returns what each kind of step printed last. The page's own `--set` prevails."""

    def run(words, settings):
        if words[0] == "python":
            monkeypatch.setattr(sys, "argv", words[1:])
            runpy.run_path(words[1], run_name="__main__")
            return "script"
        program, name, *rest = words
        assert program == "nas-attn"
        options = [word for setting in [*SHORTENED, *settings] for word in ("--set", setting)]
        extra = {"plan": options, "search": options, "export": ["--skip", "onnx", "--skip", "pt2"]}.get(name, [])
        if name != "doctor":  # it needs a cluster, and tests/runners/test_cluster.py has one
            assert not app([name, *extra, *rest], standalone_mode=False)
        return name

    def follow(page, *settings):
        printed = {}
        for kind, text in BLOCK.findall((ROOT / "docs" / page).read_text("utf-8")):
            if named := re.match(r"# (\w+\.\w+)\n", text):
                Path(named[1]).write_text(text, "utf-8")
                if kind == "yaml":
                    load_settings(named[1])  # before shortening can hide a mistake
            elif kind == "python":
                exec(text, {})
                printed["python"] = capsys.readouterr().out
            elif kind == "sh":
                for words in commands(text):
                    name = run(words, settings)
                    printed[name] = capsys.readouterr().out
        return printed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield follow
    sys.modules.pop("model", None)
    nas_attn.attention.TYPES.pop("mine", None)


def test_the_tutorial_leads_from_photographs_to_a_prediction(follow):
    folders = re.findall(r"^flowers/\w+", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.MULTILINE)
    pixels = np.random.default_rng(0).integers(256, size=(len(folders), 8, 12, 15, 3), dtype=np.uint8)
    for folder, images in zip(map(Path, folders), pixels, strict=True):
        folder.mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number}.jpg")
    Image.fromarray(pixels[0, 0]).save("photo.jpg")

    printed = follow("tutorial.md", "search.trials=1", "confirm.seeds=2")
    assert "5 classes: daisy, dandelion, roses, sunflowers, tulips" in printed["plan"]
    assert "Report: reports/flowers.html" in printed["search"]
    assert f"flowers/{printed['script'].strip()}" in folders
    assert printed["python"] == printed["script"]


def test_the_tutorials_pictures_are_of_the_study_that_it_describes():
    [text] = [text for kind, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8")) if kind == "yaml"]
    assert yaml.safe_load(text) == yaml.safe_load((ROOT / "reports/flowers.yaml").read_text("utf-8"))


def test_the_guide_for_a_paper_compares_a_plugin_with_cbam_and_adds_seeds(follow):
    printed = follow("own-module.md", "confirm.seeds=2")
    assert re.search(r"^Mine & .* & 2 & ", printed["results"], re.MULTILINE)
    assert ">Mine (2 seeds)<" in Path("figures/gains.svg").read_text("utf-8")
    assert "Compare two networks" in Path("reports/paper.html").read_text("utf-8")
    named = nas_attn.open_study("studies/paper").results().dropna(subset="name")
    assert dict(zip(named["name"], named["seeds"], strict=True)) == {"Mine": 9, "CBAM": 9}


def test_the_cluster_guide_rehearses_searches_and_reads_the_results(follow):
    printed = follow("cluster-guide.md", "data.source=fashion-mnist-sample", "search.trials=1", "confirm.seeds=0")
    assert nas_attn.open_study("rehearsal").history.study.trials == 2
    assert "search: 1 complete" in printed["status"]
    assert printed["results"].startswith("id,architecture") and Path("cifar.html").exists()
