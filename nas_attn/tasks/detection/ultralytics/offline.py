"""Importing Ultralytics so that it contacts nothing and leaves the user's settings alone."""

import logging
import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory


@cache
def import_offline() -> TemporaryDirectory[str] | None:
    """Returns its settings folder, which lasts as long as the process. None if the caller has imported it already."""
    if "ultralytics" in sys.modules:
        return None
    folder = TemporaryDirectory(prefix="yolo-settings-")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=folder.name)
    before = logging.root.manager.disable
    logging.disable(logging.INFO)  # it announces new settings on standard output
    try:
        from ultralytics import utils
    finally:
        logging.disable(before)
    # Each switch is for usage reports or an experiment tracker.
    utils.SETTINGS.update({key: False for key, value in utils.SETTINGS.items() if value is True})
    # It downloads these fonts even when offline, unless files of their names are there.
    if (plotting := find_spec("matplotlib")) and plotting.origin:
        for name in ("Arial.ttf", "Arial.Unicode.ttf"):
            font = Path(plotting.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
            shutil.copyfile(font, utils.USER_CONFIG_DIR / name)
    return folder
