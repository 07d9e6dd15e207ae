"""A tiny classifier that tells red pictures from green ones, and such pictures."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper
from PIL import Image
from small_classifier import save_graph

CLASSES = ["cat", "dog"]
PREPROCESSING = {"width": 8, "height": 8, "color": "rgb", "layout": "nchw", "resize": "stretch"}
PREPROCESSING |= {"filter": "bilinear", "crop_fraction": 1, "mean": [0] * 3, "scale": [0.01] * 3}


def write_model(path, sign=1, is_external=False, task="classify", **preprocessing):
    """With a sign of -1 it is always wrong. With external data, the sign is in that file alone."""
    weights = {
        "filters": sign * np.eye(2, 3, dtype=np.float32).reshape(2, 3, 1, 1),
        "head": np.eye(2, dtype=np.float32),
    }
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["map"], "conv"),
        helper.make_node("GlobalAveragePool", ["map"], ["pooled"], "pool"),
        helper.make_node("Flatten", ["pooled"], ["flat"], "flatten"),
        helper.make_node("Gemm", ["flat", "head"], ["y"], "head"),
    ]
    output = ("y", ["N", 2])
    if task == "segment":
        nodes, weights, output = nodes[:1], {"filters": weights["filters"]}, ("map", ["N", 2, 8, 8])
    properties = {"pare.task": task, "pare.classes": json.dumps(CLASSES)}
    properties["pare.preprocess"] = json.dumps(PREPROCESSING | preprocessing)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, 8, 8])]
    outputs = [helper.make_tensor_value_info(output[0], TensorProto.FLOAT, output[1])]
    path.parent.mkdir(parents=True, exist_ok=True)
    save_graph(path, nodes, inputs, outputs, weights, properties)
    if is_external:
        data = path.with_name(f"{path.name}.data")
        data.unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": data.name, "size_threshold": 0}
        onnx.save(onnx.load(path), path, **options)
    return path


def write_picture(path, colour, seed=0):
    pixels = np.random.default_rng([colour, seed]).integers(0, 90, (8, 8, 3))
    pixels[..., colour] += 150
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def write_data(folder, count=4):
    for number, split in enumerate(["train", "val", "test"]):
        for colour, name in enumerate(CLASSES):
            for i in range(count):
                write_picture(folder / split / name / f"{i}.bmp", colour, 100 * number + i)
    return folder


def write_pipeline(path, **steps):
    path.write_text(json.dumps({"version": 1, "steps": steps}))


def contents_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
