"""Importing Ultralytics so that it contacts nothing and leaves the process and the user's settings alone."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image


@cache
def import_offline() -> TemporaryDirectory[str] | None:
    """Returns its settings folder, which lasts as long as the process. None if the caller has imported it already."""
    if "ultralytics" in sys.modules:
        return None
    folder = TemporaryDirectory(prefix="yolo-settings-")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=folder.name)
    with _undoing_its_patches():
        from ultralytics import utils
    # It reads YOLO_OFFLINE again before each look-up, and by then the caller may have its environment back.
    for name, module in list(sys.modules.items()):
        if name.startswith("ultralytics.") and "is_online" in vars(module):
            vars(module)["is_online"] = lambda: False
    # Each switch is for usage reports or an experiment tracker.
    utils.SETTINGS.update({key: False for key, value in utils.SETTINGS.items() if value is True})
    # It downloads these fonts even when offline, unless files of their names are there.
    if (plotting := find_spec("matplotlib")) and plotting.origin:
        for name in ("Arial.ttf", "Arial.Unicode.ttf"):
            font = Path(plotting.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
            shutil.copyfile(font, utils.USER_CONFIG_DIR / name)
    return folder


@contextmanager
def _undoing_its_patches() -> Iterator[None]:
    """Its `Image.open` asks for a package whenever a file is damaged, and child processes would get one thread."""
    opener, saver, level, threads = Image.open, torch.save, logging.root.manager.disable, os.getenv("OMP_NUM_THREADS")
    logging.disable(logging.INFO)  # it announces new settings on standard output
    try:
        with np.printoptions():
            yield
    finally:
        Image.open, torch.save = opener, saver
        logging.disable(level)
        if threads is None:
            os.environ.pop("OMP_NUM_THREADS", None)
