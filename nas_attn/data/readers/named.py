"""Data sets by name."""

from pathlib import Path

from nas_attn.data.listing import Source
from nas_attn.data.readers import arrays
from nas_attn.data.settings import DataSettings

SAMPLE_FILE = Path(__file__).parents[1] / "sample" / "fashion-mnist-sample.npz"


def find(settings: DataSettings) -> Source:
    return Source([str(SAMPLE_FILE)], lambda scratch, _: arrays.read(SAMPLE_FILE, None, scratch))
