"""A small member of every CNN family of torchvision and timm: sites, insertion, a training step and export.

python benchmarks/model_families.py [NAME ...]
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import nas_attn

TORCHVISION = """
    alexnet convnext_tiny densenet121 efficientnet_b0 googlenet inception_v3 mnasnet0_5 mobilenet_v2 mobilenet_v3_small
    regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 vgg11
"""
# A family is a file of the library. Those of transformers, mixers and their hybrids with CNNs are left out.
TIMM = """
    lambda_resnet26t repvgg_a0 convmixer_768_32 convnext_atto cs3darknet_focus_s cspnext_tiny densenet121 dla46x_c
    dpn48b mnasnet_small fasternet_t0 focalnet_tiny_srf ghostnet_050 hardcorenas_a hgnetv2_b0 hrnet_w18_small
    inception_next_atto inception_resnet_v2 inception_v3 inception_v4 lcnetv2_small mambaout_femto lcnet_035
    nasnetalarge nf_regnet_b0 pnasnet5large rdnet_tiny regnetx_002 repghostnet_050 repvit_m0_9 res2next50 resnest14d
    resnet10t resnetv2_18 rexnet_100 selecsls42 legacy_seresnet18 skresnet18 starnet_s050 tresnet_m vgg11
    ese_vovnet19b_slim_dw legacy_xception xception41
"""
MODELS = [f"torchvision:{name}" for name in TORCHVISION.split()] + [f"timm:{name}" for name in TIMM.split()]
SIDE = 64
LARGER = {"inception_v3": 96, "inception_v4": 96, "inception_resnet_v2": 96}
CLASSES = 3


def write_images(file: Path) -> None:
    """One batch for each split."""
    rng, arrays = np.random.default_rng(0), {}
    for split in ("train", "val", "test"):
        arrays[f"x_{split}"] = rng.integers(256, size=(CLASSES, SIDE, SIDE, 3), dtype=np.uint8)
        arrays[f"y_{split}"] = np.arange(CLASSES)
    np.savez(file, **arrays)


def check(name: str, folder: Path, skip: list[str]) -> str:
    side = LARGER.get(name.partition(":")[2], SIDE)
    model, example = nas_attn.models.create(name, CLASSES, size=side).eval(), torch.randn(1, 3, side, side)
    sites = nas_attn.find_sites(model, example)
    # The last site of each position, so that every way of attaching is used.
    placement = {
        site.name: "eca" for site in {site.position: site for site in sites if site.side != "replace"}.values()
    }
    with torch.no_grad():
        torch.testing.assert_close(nas_attn.insert(model, placement, example, identity=True)(example), model(example))
    del model
    study = {
        "model": name,
        "data": {"source": folder / "images.npz", "image_size": side},
        "training": {"epochs": 1, "learning_rate": 1e-5},
        "cluster": {"cpus_per_trial": 1},
    }
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        trained = nas_attn.train(study, {"attention": placement}, Path(scratch, "study"), progress=False)
        (export,) = nas_attn.write_export(trained, Path(scratch, "export"), skip=skip, progress=False)
    return f"{len(sites)} sites, {len(placement)} filled, {' '.join(export.differences)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--skip", action="append", default=[], help="a format to leave out: onnx or pt2")
    arguments, working = parser.parse_args(), 0
    logging.getLogger("nas_attn").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        write_images(Path(scratch, "images.npz"))
        for name in arguments.names:
            start = time.process_time()
            try:
                result = f"works: {check(name, Path(scratch), arguments.skip)}"
                working += 1
            except Exception as error:
                kind = "refused" if isinstance(error, nas_attn.UserError) else "fails"
                result = f"{kind}: {' '.join(str(error).split())[:400]}"
            print(f"{name:<32} {time.process_time() - start:4.0f} s  {result}", flush=True)
    print(f"{working} of {len(arguments.names)} work ({working / len(arguments.names):.0%})")


if __name__ == "__main__":
    main()
