"""Data and models for the tests of `pare train`."""

import json
import struct
import warnings
from pathlib import Path

import numpy as np
import onnx
from harness import import_peer
from onnx import helper, numpy_helper
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MEAN = [120.0, 110.0, 100.0]
SCALE = [1 / 60, 1 / 50, 1 / 70]
PLAIN = ["--schedule", "constant", "--warmup-epochs", 0, "--no-flip", "--min-crop", 0]


def write_idx(folder, count=40, side=8, class_count=3):
    """Stripes whose period gives the class. The bytes never change, so a checkpoint can rely on
    them."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, first, length in [("train", 0, count), ("val", count, 12)]:
        index, y, x = np.ogrid[first : first + length, :side, :side]
        labels = index % class_count
        noise = (index * 31 + y * 17 + x * 7) ** 2 % 61
        pixels = (y // (labels + 1) % 2 * 150 + noise).astype(np.uint8)
        for name, array in [("images-idx3", pixels), ("labels-idx1", labels.ravel())]:
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{split}-{name}-ubyte").write_bytes(
                header + array.astype(np.uint8).tobytes()
            )
    return folder


def write_batch(folder, count, side, class_count):
    """Writes one batch of training images; gives the tensor that the model sees, and the labels."""
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (count, side, side, 3), dtype=np.uint8)
    labels = np.arange(count) % class_count
    for index, label in enumerate(labels):
        # The same pixels in other bytes, as pare leaves copies of val's files out of training.
        for split, level in [("train", 6), ("val", 0)]:
            (folder / split / f"c{label}").mkdir(parents=True, exist_ok=True)
            path = folder / split / f"c{label}" / f"{index}.png"
            Image.fromarray(pixels[index]).save(path, compress_level=level)
    return ((pixels - np.array(MEAN)) * SCALE).transpose(0, 3, 1, 2).copy(), labels


def set_preprocessing(path, side, **changes):
    model = onnx.load(path)
    settings = {"width": side, "height": side, "color": "rgb", "layout": "nchw"}
    settings |= {"resize": "stretch", "filter": "bilinear", "crop_fraction": 1}
    settings |= {"mean": MEAN, "scale": SCALE} | changes
    helper.set_model_props(model, {"pare.preprocess": json.dumps(settings)})
    onnx.save(model, path)


def export(network, path, side, folds=False, is_dynamic=False):
    torch = import_peer("torch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            torch.zeros(1, 3, side, side),
            path,
            input_names=["x"],
            dynamic_axes={"x": {0: "N"}} if is_dynamic else None,
            do_constant_folding=folds,
            dynamo=False,
        )
    set_preprocessing(path, side)
    return path


def weights_of(path):
    return {item.name: numpy_helper.to_array(item) for item in onnx.load(path).graph.initializer}


def scalars(output):
    events = EventAccumulator(f"{output}.logs", size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def everything_of(output):
    files = ["", ".checkpoint/optimizer.safetensors", ".checkpoint/state.json", ".logs/log.csv"]
    return [Path(f"{output}{name}").read_bytes() for name in files], scalars(output)


def zero_blocks(weights, length):
    """Which runs of `length` input channels are all zero, as [filter, run, tap]."""
    return ~weights.reshape(len(weights), weights.shape[1] // length, length, -1).any(2)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def largest_difference(first, second):
    a, b = weights_of(first), weights_of(second)
    return max(np.abs(a[name] - b[name]).max() for name in a)
