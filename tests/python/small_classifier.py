"""A classifier as another tool would export it, and images for it."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

CLASSES = ["=1+1", 'a, "b"', "café", "d", "e", "f", "g"]
IMAGENET = {
    "color": "rgb",
    "resize": "center_crop",
    "filter": "bilinear",
    "crop_fraction": 0.875,
    "mean": [255 * mean for mean in (0.485, 0.456, 0.406)],
    "scale": [1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)],
}


def save_graph(path, nodes, inputs, outputs, weights=None, properties=None):
    constants = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, properties or {})
    onnx.save(model, path)
    return path


def write_classifier(
    path, batch="N", side=16, classes=CLASSES, channels_last=False, is_described=True
):
    """It stores class names and, if it is described, ImageNet's preprocessing."""
    random = np.random.default_rng(0)
    weights = {
        "filters": random.normal(0, 0.2, (8, 3, 3, 3)).astype(np.float32),
        "head": random.normal(0, 0.5, (8, len(classes))).astype(np.float32),
    }
    nodes = [
        helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2])
        if channels_last
        else helper.make_node("Identity", ["x"], ["planes"]),
        helper.make_node("Conv", ["planes", "filters"], ["features"]),
        helper.make_node("Relu", ["features"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "head"], ["y"]),
    ]
    dims = [batch, side, side, 3] if channels_last else [batch, 3, side, side]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, dims)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, len(classes)])]
    properties = {"pare.classes": json.dumps(classes)}
    if is_described:
        size = 224 if isinstance(side, str) else side
        layout = {"width": size, "height": size, "layout": "nhwc" if channels_last else "nchw"}
        properties["pare.preprocess"] = json.dumps(IMAGENET | layout)
    return save_graph(path, nodes, inputs, outputs, weights, properties)


def write_images(folder, count, classes=CLASSES, side=18):
    """A folder for each class, of noisy images around a colour of its own. The images of val
    and test differ a little from the others, as pare does not train on those that validate."""
    random = np.random.default_rng(1)
    shift = {"val": 1, "test": 2}.get(folder.name, 0)
    for name in classes:
        (folder / name).mkdir(parents=True)
        colour = random.uniform(30, 225, 3)
        for i in range(count):
            pixels = (
                colour + shift + random.normal(0, 20, 3) + random.normal(0, 20, (side, side, 3))
            )
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{i}.png")
    return folder
