"""The sites of an Ultralytics network: the outputs of its yaml's layers, under their numbers."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from nas_attn.models.site import Site
from nas_attn.models.sites import Layout
from nas_attn.tasks.detection.networks.layout import Part


def part_of_layer(network: Any, path: str) -> Part:
    """Of a path such as `network.model.9.cv1`. The yaml's `head` is what its users call the neck, and then the head."""
    number = int(path.split(".")[2])
    return (
        "backbone" if number < len(network.yaml["backbone"]) else "head" if number == len(network.model) - 1 else "neck"
    )


class UltralyticsLayout(Layout):
    def __init__(self, model: Any, example: Tensor) -> None:
        super().__init__(model, example)
        network = model.network
        # Fusing for inference drops or replaces what is inside these, and any attention with it.
        fused = tuple(f"{path}." for path, module in model.named_modules() if hasattr(module, "forward_fuse"))
        self._outputs = {
            name: replace(site, name=name, stage=part)
            for path, site in self._outputs.items()
            if (name := path.removeprefix("network.")).startswith("model.") and not path.startswith(fused)
            if (part := part_of_layer(network, path)) != "head"
        }
        weighted = (f"model.{layer.i}" for layer in network.model if list(layer.parameters()))
        self.adopt([self._outputs[name] for name in weighted if name in self._outputs])
        self._handed_on = {
            f"model.{source % layer.i}"
            for layer in network.model[len(network.yaml["backbone"]) :]
            for source in ([layer.f] if isinstance(layer.f, int) else layer.f)
        }

    def adopt(self, recorded: list[Site]) -> None:
        self._outputs |= {site.name: site for site in recorded}
        self.sites = [site for site in dict.fromkeys(recorded) if site.name.count(".") == 1]
        self._by_name = {site.name: site for site in self.sites}

    def stages_of(self, site: Site) -> list[int | str]:
        is_output = site.stage == "backbone" and site.name in self._handed_on
        return [site.stage, "outputs"] if is_output else [site.stage]
