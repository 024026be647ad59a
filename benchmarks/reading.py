"""How fast a large study is read: the commands, and the report in a browser.

    python benchmarks/reading.py [--runs 10000] [--epochs 50] [--repeats 3] [--keep DIR]

The study is synthetic and awkward: every run is another network, with attention chosen for each of 16 blocks.
The last line is JSON with median wall-clock seconds. The browser part needs Playwright, and Chromium on the PATH.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nas_attn.space.catalog import module_label
from nas_attn.study.folder import FILE_NAME
from nas_attn.study.loading import load_settings
from nas_attn.study.records import FORMAT, Outcome

MODULES = [{"type": "se", "reduction": 4}, {"type": "eca", "kernel": 3}, {"type": "cbam", "kernel": 7, "reduction": 8}]
WIDTHS = [0.5, 0.75, 1.0, 1.5]
BLOCKS = [(stage, block) for stage, blocks in enumerate([3, 4, 6, 3], start=1) for block in range(1, blocks + 1)]
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def records(runs: int, epochs: int) -> Iterator[dict]:
    rng = np.random.default_rng(0)
    settings = load_settings("quickstart", {"name": "synthetic", "training.epochs": epochs}).model_dump(mode="json")
    images = {"train": 40_000, "val": 10_000, "test": 10_000}
    yield {
        "kind": "study", "format": FORMAT, "date": "", "command": "search", "settings": settings, "versions": {},
        "data": {"classes": list("0123456789"), "shape": [3, 32, 32], "images": images, "fingerprint": "synthetic"},
        "notes": [], "rungs": [], "train_on": "train", "trials": runs,
    }  # fmt: skip
    for width in WIDTHS:
        sites = [
            {"name": f"stage{stage}.block{block}.pre_add", "stage": stage, "block": block, "position": "pre_add"}
            | {"channels": int(width * 16 * 2**stage), "size": [64 >> stage] * 2, "module": "", "side": "output"}
            for stage, block in BLOCKS
        ]
        yield {"kind": "backbone", "id": f"n{WIDTHS.index(width)}", "knobs": {"width": width}, "sites": sites}
    for run in range(runs):
        width, is_plain = WIDTHS[run % len(WIDTHS)], run < len(WIDTHS)
        draws = [] if is_plain else zip(BLOCKS, rng.integers(len(MODULES) + 1, size=len(BLOCKS)), strict=True)
        placed = {block: MODULES[draw] for block, draw in draws if draw < len(MODULES)}
        parts = [f"{module_label(spec)} pre_add@{stage}.{block}" for (stage, block), spec in placed.items()]
        params = int(1e6 * width**2 * (1 + len(placed) * rng.uniform(0, 0.06)))
        yield {
            "kind": "architecture", "id": f"n{run}", "label": "; ".join([*(parts or ["plain"]), f"width={width}"]),
            "role": "plain" if is_plain else "search", "backbone": {"width": width}, "point": None,
            "attention": {f"stage{stage}.block{block}.pre_add": spec for (stage, block), spec in placed.items()},
            "plain_id": f"n{run % len(WIDTHS)}", "params": params, "macs": int(params * rng.uniform(40, 50)),
            "other_ops": 0,
        }  # fmt: skip
        yield {"kind": "start", "run": run, "id": f"n{run}", "phase": "search", "seed": run}
        accuracy = round(88 + 1.5 * np.log(params / 1e6) + rng.normal(0, 0.6), 2)
        decay = np.exp(-np.linspace(0.5, 6, epochs)) * rng.uniform(0.9, 1.1, epochs)
        curve = list(zip((0.2 + 2 * decay).round(4).tolist(), (accuracy * (1 - decay)).round(2).tolist(), strict=True))
        outcome = Outcome("complete", accuracy, curve=curve, seconds=60.0, device="synthetic")
        if run % 97 == 96:
            outcome = Outcome("diverged", curve=curve[:2], seconds=3.0, error="the loss is not finite in epoch 2")
        yield {"kind": "finish", "run": run, "elapsed": 15.0 * run, **vars(outcome)}


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_commands(folder: Path) -> dict[str, float]:
    commands = {
        "help": ["--help"],
        "status": ["status", str(folder)],
        "results": ["results", str(folder)],
        "report": ["report", str(folder), "--out", str(folder / "report.html")],
    }
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    return {name: seconds(partial(run, [sys.executable, "-m", "nas_attn", *words])) for name, words in commands.items()}


def time_page(report: Path, chromium: str) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*BROWSER_FLAGS, "--no-first-run"])
        page = browser.new_context(offline=True, reduced_motion="reduce").new_page()

        def load() -> None:
            page.goto(report.resolve().as_uri())
            page.wait_for_selector("article[data-ready]")

        def click(selector: str) -> float:
            page.locator(selector).last.scroll_into_view_if_needed()
            box = page.locator(selector).last.bounding_box()
            assert box
            middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            page.mouse.move(*middle)
            page.evaluate(PAINTED)
            return seconds(lambda: (page.mouse.click(*middle), page.evaluate(PAINTED)))

        times = {"page_load": seconds(load)}
        before = page.inner_text("[data-part=name]")
        times["page_click"] = click("[data-plot=front] .point >> nth=0")
        assert page.inner_text("[data-part=name]") != before, "the click selected nothing"
        times["page_switch"] = click("[data-panel=front] .switch button")
        times["page_sort"] = click("[data-sort=params]")
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the study and its report")
    arguments = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        print("Chromium is not on the PATH, so the page is not timed.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch, "study")
        folder.mkdir(parents=True)
        # Not through the ledger, which would wait for the disk after each record.
        lines = (
            json.dumps(record, separators=(",", ":")) + "\n" for record in records(arguments.runs, arguments.epochs)
        )
        (folder / FILE_NAME).write_text("".join(lines))
        report = folder / "report.html"
        samples = [
            time_commands(folder) | (time_page(report, chromium) if chromium else {}) for _ in range(arguments.repeats)
        ]
        medians = {
            f"{name}_seconds": round(statistics.median(each[name] for each in samples), 3) for name in samples[0]
        }
        print(
            json.dumps({"runs": arguments.runs, "report_megabytes": round(report.stat().st_size / 1e6, 2), **medians})
        )


if __name__ == "__main__":
    main()
