"""Named data sets are read from small stand-ins in the official formats, served from the loopback interface."""

import gzip
import hashlib
import pickle
import shutil
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from unittest.mock import Mock
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from nas_attn.data import download
from nas_attn.data.download import Archive
from nas_attn.errors import UserError
from nas_attn.tasks import named_datasets
from nas_attn.tasks.classification import SAMPLE
from nas_attn.tasks.classification.readers import named
from nas_attn.tasks.detection import KITTI, VOC2007, VOC2007_2012

OFFICIAL_ARCHIVES = named.archives


def md5(file):
    return hashlib.md5(file.read_bytes()).hexdigest()


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that stands in for every download site."""
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        site = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(
            named,
            "archives",
            lambda name: [
                Archive(f"{site}/{file}", md5(folder / file) if (folder / file).exists() else "")
                for file in named.NAMED[name].files
            ],
        )
        yield folder
        server.shutdown()


@pytest.fixture
def publish(tmp_path, served, monkeypatch, clothes):
    """Write a data set unpacked under `copy` and packed under `served`; return its test images and class names."""

    def publish(name):
        place = tmp_path / "copy" / named.NAMED[name].unpacked
        place.mkdir(parents=True)
        if name == "tiny-imagenet":
            monkeypatch.setitem(named.NAMED, name, named.NAMED[name]._replace(classes=4))
        count = named.NAMED[name].classes
        side = {"fashion-mnist": 28, "stl10": 96, "tiny-imagenet": 64}.get(name, 32)
        x = clothes[0][: 12 * count].reshape(-1, 3, 28, 28).transpose(0, 2, 3, 1)
        x = np.pad(x, ((0, 0), (0, side - 28), (0, side - 28), (0, 0)))[..., : 1 if side == 28 else 3]
        y = (np.arange(len(x)) % count).astype(np.uint8)
        parts = {"train": (x[count:], y[count:]), "test": (x[:count], y[:count])}
        classes = datasets.FashionMNIST.classes if side == 28 else [f"n{number:03}" for number in range(count)]
        {"fashion-mnist": idx, "stl10": stl, "tiny-imagenet": tiny}.get(name, cifar)(place, parts, classes)
        if name == "fashion-mnist":
            for file in place.iterdir():
                (served / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        else:
            file = named.NAMED[name].files[0]
            kind = "zip" if file.endswith("zip") else "gztar"
            shutil.make_archive(served / file.split(".")[0], kind, place.parent, place.name)
        return {(image.tobytes(), classes[label]) for image, label in zip(*parts["test"], strict=True)}

    def idx(place, parts, _):
        for prefix, (x, y) in zip(("train", "t10k"), parts.values(), strict=True):
            (place / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, len(x), 28, 28) + x.tobytes())
            (place / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, len(y)) + y.tobytes())

    def cifar(place, parts, classes):
        loader = getattr(datasets, f"CIFAR{len(classes)}")
        for part, (x, y) in parts.items():
            file = place / getattr(loader, f"{part}_list")[0][0]
            file.write_bytes(pickle.dumps({"data": x.transpose(0, 3, 1, 2).reshape(len(x), -1), "labels": y.tolist()}))
            monkeypatch.setattr(loader, f"{part}_list", [[file.name, md5(file)]])
        (place / loader.meta["filename"]).write_bytes(pickle.dumps({loader.meta["key"]: classes}))
        monkeypatch.setitem(loader.meta, "md5", md5(place / loader.meta["filename"]))

    def stl(place, parts, classes):
        for part, (x, y) in parts.items():
            (place / f"{part}_X.bin").write_bytes(x.transpose(0, 3, 2, 1).tobytes())
            (place / f"{part}_y.bin").write_bytes((y + 1).tobytes())
            files = [place / f"{part}_{kind}.bin" for kind in "Xy"]
            monkeypatch.setattr(datasets.STL10, f"{part}_list", [[file.name, md5(file)] for file in files])
        (place / "class_names.txt").write_text("\n".join(classes))

    def tiny(place, parts, classes):
        for part, (x, y) in parts.items():
            for number, (image, label) in enumerate(zip(x, y, strict=True)):
                folder = place / ("val" if part == "test" else f"train/{classes[label]}") / "images"
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(folder / f"{number}.JPEG", "PNG")
        lines = [f"{number}.JPEG\t{classes[label]}\t0\t0\t63\t63\n" for number, label in enumerate(parts["test"][1])]
        (place / "val" / "val_annotations.txt").write_text("".join(lines))

    return publish


@pytest.mark.parametrize("name", named.NAMED)
def test_a_download_an_archive_and_an_unpacked_copy_agree(publish, load, contents, tmp_path, served, name):
    official_test = publish(name)
    before = set(tmp_path.rglob("*"))
    downloaded = load(name)
    assert contents(downloaded, "test") == official_test
    assert downloaded.mirror
    for root in (served, tmp_path / "copy", tmp_path / "copy" / named.NAMED[name].unpacked):
        assert load(name, root=str(root)).fingerprint == downloaded.fingerprint
    assert set(tmp_path.rglob("*")) == before


def test_every_name_has_a_reader_that_expects_the_official_files():
    assert {SAMPLE, VOC2007, VOC2007_2012, KITTI, *named.NAMED} == set(named_datasets())
    for name, entry in named.NAMED.items():
        assert {archive.name for archive in OFFICIAL_ARCHIVES(name)} == set(entry.files)


def test_a_failed_download_says_what_to_put_where_and_that_works(load, publish, served, cache):
    with pytest.raises(UserError, match=r"/cifar-10-python\.tar\.gz") as failure:
        load("cifar10")
    folder = cache / "downloads" / "cifar10"
    assert str(folder) in str(failure.value)
    publish("cifar10")
    shutil.move(served / "cifar-10-python.tar.gz", folder)
    assert load("cifar10").shape == (3, 32, 32)


def test_without_a_network_every_missing_file_is_listed(load, monkeypatch):
    monkeypatch.setattr(download, "urlopen", Mock(side_effect=URLError("Name or service not known")))
    with pytest.raises(UserError, match="Name or service not known") as failure:
        load("fashion-mnist")
    assert all(archive.url in str(failure.value) for archive in named.archives("fashion-mnist"))


def test_a_download_with_the_wrong_checksum_is_not_kept(load, served, cache, monkeypatch):
    (served / "cifar-10-python.tar.gz").write_text("Please sign in to the guest network")
    (archive,) = named.archives("cifar10")
    monkeypatch.setattr(named, "archives", lambda _: [archive._replace(md5="0" * 32)])
    with pytest.raises(UserError, match="checksum"):
        load("cifar10")
    assert not list((cache / "downloads" / "cifar10").iterdir())


def test_a_wrong_or_damaged_copy_is_refused(load, publish, served, tmp_path):
    with pytest.raises(UserError, match="does not hold cifar10"):
        load("cifar10", root=str(served))
    publish("cifar10")
    archive = served / "cifar-10-python.tar.gz"
    archive.write_bytes(archive.read_bytes()[:5000])
    (tmp_path / "copy" / "cifar-10-batches-py" / "test_batch").write_text("changed")
    for root in (served, tmp_path / "copy"):
        with pytest.raises(UserError, match="damaged"):
            load("cifar10", root=str(root))


def test_a_copy_in_class_folders(write, load):
    root = write(*(f"{part}/{label}/{n}.png" for part in ("train", "test") for label in range(10) for n in range(2)))
    assert load("cifar10", root=str(root)).mirror
    with pytest.raises(UserError, match="100 classes"):
        load("cifar100", root=str(root))


def test_the_embedded_sample(load):
    dataset = load(SAMPLE)
    assert named.SAMPLE_FILE.stat().st_size <= 6_000_000
    assert "Zalando" in named.SAMPLE_FILE.with_name("LICENSE.txt").read_text(encoding="utf-8")
    assert (dataset.shape, dataset.notes) == ((1, 28, 28), [])
    assert [set(np.bincount(split.labels)) for split in dataset.splits.values()] == [{800}, {250}, {250}]


def test_the_sample_respects_the_official_split_of_debians_copy(load, contents):
    root = Path("/usr/share/datasets/fashion-mnist")
    if not root.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    sample, whole = load(SAMPLE), load("fashion-mnist", root=str(root))
    assert [len(split) for split in whole.splits.values()] == [54_000, 6_000, 10_000]
    assert contents(sample, "test") <= contents(whole, "test")
    assert contents(sample, "train", "val") <= contents(whole, "train", "val")
