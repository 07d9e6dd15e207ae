"""Tiny data sets for the tests of layouts, and what pare makes of them."""

import json
import shutil

import numpy as np
from harness import pare
from PIL import Image
from shapes import put

WIDTH, HEIGHT = 40, 32
YOLO_LINE = "0 0.5 0.5 0.5 0.5\n"
YOLO_BOX = [10, 8, 20, 16]

_random = np.random.default_rng(0)


def photo(width=WIDTH, height=HEIGHT):
    """No two are alike."""
    return Image.fromarray(_random.integers(0, 256, (height, width, 3), dtype=np.uint8))


def put_photos(root, names):
    for name in names:
        put(root / name, photo())
    return root


def put_classes(root, count=3, names=("cat", "dog")):
    return put_photos(root, [f"{name}/{i}.png" for name in names for i in range(count)])


def put_yolo(images, labels, count, text=YOLO_LINE):
    for i in range(count):
        put(images / f"{i}.png", photo())
        put(labels / f"{i}.txt", text)


def coco(file_names, categories=((1, "cat"),), **box):
    """One box in each image; by default of the first category."""
    box = {"category_id": categories[0][0], "bbox": [4, 6, 20, 10]} | box
    return {
        "images": [
            {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for i, name in enumerate(file_names)
        ],
        "annotations": [{"id": i, "image_id": i} | box for i in range(len(file_names))],
        "categories": [{"id": id, "name": name} for id, name in categories],
    }


def voc(name="cat", extra="", size=""):
    box = "<bndbox><xmin>5</xmin><ymin>7</ymin><xmax>24</xmax><ymax>16</ymax></bndbox>"
    return f"<annotation><object><name>{name}</name>{box}{extra}</object>{size}</annotation>"


def check(source, *options, **keywords):
    return pare("dataset", "check", source, *options, **keywords)


def image_counts(source, **keywords):
    return {name: split["images"] for name, split in check(source, **keywords)["splits"].items()}


def class_counts(source, split="train"):
    found = check(source)
    return dict(zip(found["classes"], found["splits"][split]["counts"], strict=True))


def converted(source, split="train"):
    """The class and the box of each object, as `dataset convert` writes them."""
    output = source.with_name("converted")
    shutil.rmtree(output, ignore_errors=True)
    pare("dataset", "convert", source, "-o", output)
    file = json.loads((output / "annotations" / f"instances_{split}.json").read_text())
    names = {category["id"]: category["name"] for category in file["categories"]}
    return [(names[box["category_id"]], box["bbox"]) for box in file["annotations"]]
