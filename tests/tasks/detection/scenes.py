"""Pictures of coloured rectangles, saved with their boxes in each format."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

COLOURS = {"red": (250, 20, 20), "green": (20, 250, 20), "blue": (20, 20, 250)}
SPLITS = {"train": 8, "val": 4, "test": 4}
TINY_YOLO = {
    "nc": 3,
    "reg_max": 4,
    "scales": {"n": [1, 0.25, 1024], "s": [1, 0.5, 1024]},
    "backbone": [[-1, 1, "Conv", [channels, 3, 2]] for channels in (32, 64, 64, 128)],
    "head": [
        [-1, 1, "nn.Upsample", [None, 2]],
        [[-1, 2], 1, "Concat", [1]],
        [-1, 1, "Conv", [64, 3]],
        [[6, 3], 1, "Detect", ["nc"]],
    ],
}
"""A user's own yaml for Ultralytics."""


class Scene(NamedTuple):
    name: str
    split: str
    image: Image.Image
    boxes: list  # of (class, left, top, right, bottom)


def scenes(sizes=SPLITS, shapes=((64, 48), (45, 70))):
    """Each has one rectangle in its left half and one in its right."""
    rng, made = np.random.default_rng(0), []
    for split, count in sizes.items():
        for number in range(count):
            width, height = shapes[number % len(shapes)]
            pixels, boxes = rng.integers(60, 110, (height, width, 3), np.uint8), []
            for half in range(2):
                name = list(COLOURS)[(number + half) % 3]
                across, down = rng.integers(12, 20, 2).tolist()
                left, top = half * width // 2 + int(rng.integers(width // 2 - across)), int(rng.integers(height - down))
                pixels[top : top + down, left : left + across] = COLOURS[name]
                boxes.append((name, left, top, left + across, top + down))
            made.append(Scene(f"p{len(made)}", split, Image.fromarray(pixels), boxes))
    return made


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save(path) if isinstance(content, Image.Image) else path.write_text(content, "utf-8")


def xml(boxes, size, extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
        f"<ymax>{bottom}</ymax></bndbox></object>"
        for name, left, top, right, bottom in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def as_voc(root, made):
    for scene in made:
        put(root / "JPEGImages" / f"{scene.name}.png", scene.image)
        put(root / "Annotations" / f"{scene.name}.xml", xml(scene.boxes, scene.image.size))
    for word, splits in {**{split: [split] for split in SPLITS}, "trainval": ["train", "val"]}.items():
        put(root / "ImageSets/Main" / f"{word}.txt", "\n".join(each.name for each in made if each.split in splits))
    return root


def as_coco(root, made):
    ids = {"red": 90, "green": 3, "blue": 7, "never used": 1}
    for split in {scene.split for scene in made}:
        images, annotations = [], []
        for scene in (scene for scene in made if scene.split == split):
            name, (width, height) = f"{len(images)}.png", scene.image.size  # the same names in every split
            put(root / f"{split}2017" / name, scene.image)
            images.append({"id": 5 * len(images), "file_name": name, "width": width, "height": height})
            annotations += [
                {"image_id": images[-1]["id"], "category_id": ids[label], "bbox": [x, y, right - x, bottom - y]}
                for label, x, y, right, bottom in reversed(scene.boxes)
            ]
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        content = {"images": images, "annotations": annotations, "categories": categories}
        put(root / "annotations" / f"instances_{split}2017.json", json.dumps(content))
    return root


def as_yolo(root, made):
    for scene in made:
        (width, height), folder, lines = scene.image.size, root / scene.split.replace("val", "valid"), []
        for name, left, top, right, bottom in scene.boxes:
            shares = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / [
                [width, height] * 2
            ]
            lines.append(" ".join([str(list(COLOURS).index(name)), *(f"{each:.6f}" for each in shares[0])]))
        put(folder / "images" / f"{scene.name}.png", scene.image)
        put(folder / "labels" / f"{scene.name}.txt", "\n".join(lines))
    put(
        root / "data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [red, green, blue]",
    )
    return root


def as_kitti(root, made):
    for scene in made:
        lines = ["{} 0.00 0 -1.57 {} {} {} {} 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5".format(*box) for box in scene.boxes]
        put(root / scene.split / "image_2" / f"{scene.name}.png", scene.image)
        put(root / scene.split / "label_2" / f"{scene.name}.txt", "\n".join(lines))
        put(root / scene.split / "calib" / f"{scene.name}.txt", "P0: 7.07e+02 0.0 6.04e+02")
    return root
