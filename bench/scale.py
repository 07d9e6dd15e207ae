"""How time and memory grow with ten times the images, the classes or the nodes.

python bench/scale.py --pare build/pare --folder build/scale [images|classes|nodes ...]
"""

import argparse
import io
import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

SIDE = 8
WIDTH = 8
TRAINING = "--data data --max-steps 2 --batch-size 4 --no-validate --recreate -o trained.onnx"

COMMANDS = {
    "images": [
        "init --data data --force",
        f"train model.onnx {TRAINING}",
        "evaluate model.onnx --data data",
        "predict model.onnx data -o predictions",
        "quantize model.onnx --data data -o int8.onnx",
        "dataset check data",
        "run evaluation.yaml --recreate",
    ],
    "classes": [
        "init --data data --force",
        f"train resnet8 {TRAINING}",
        f"train model.onnx {TRAINING}",
        "evaluate model.onnx --data data",
        "predict model.onnx data -o predictions",
        "quantize model.onnx --data data -o int8.onnx",
        "compile model.onnx --emit source -o library",
        "dataset check data",
        "run evaluation.yaml --recreate",
        "report evaluation.run",
    ],
    "nodes": [
        "analyze model.onnx",
        "export model.onnx -o exported.onnx",
        "export model.onnx --precision fp16 -o half.onnx",
        "compile model.onnx -o model.engine",
        "bench model.engine --iterations 2 --warmup 1 --profile",
        "prune model.onnx --keep-macs 0.7 --granularity 1 --min-filters 1 -o pruned.onnx",
        "prune model.onnx --sparsity 0.5 -o sparse.onnx",
        "calibrate model.onnx --data data -o ranges.cache",
        "quantize model.onnx --data data -o int8.onnx",
        "evaluate int8.onnx --data data",
        f"train model.onnx {TRAINING}",
        f"train model.onnx --qat {TRAINING}",
    ],
}


def write_images(folder: Path, image_count: int, class_count: int) -> None:
    random = np.random.default_rng(0)
    for label in range(class_count):
        (folder / f"c{label:05}").mkdir(parents=True)
    for index in range(image_count):
        file = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(file, "bmp")
        (folder / f"c{index % class_count:05}" / f"{index}.bmp").write_bytes(file.getvalue())


def write_model(path: Path, node_count: int, class_count: int) -> None:
    """A residual network, with as many blocks as it takes."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def constant(values: object) -> str:
        weights.append(numpy_helper.from_array(np.float32(values), f"w{len(weights)}"))
        return str(weights[-1].name)

    def apply(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"n{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def layer(value: str, channels: int, gain: float) -> str:
        filters = constant(random.normal(0, 0.15, (WIDTH, channels, 3, 3)))
        norm = (constant([number] * WIDTH) for number in (gain, 0, 0, 1))
        return apply("BatchNormalization", apply("Conv", value, filters, pads=[1] * 4), *norm)

    value = apply("Relu", layer("x", 3, 1))
    while len(nodes) < node_count:
        branch = layer(apply("Relu", layer(value, WIDTH, 1)), WIDTH, 0.01)
        value = apply("Relu", apply("Add", value, branch))
    value = apply("Flatten", apply("GlobalAveragePool", value))
    head = constant(random.normal(0, 1, (class_count, WIDTH))), constant([0] * class_count)
    value = apply("Gemm", value, *head, transB=1)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, SIDE, SIDE])]
    outputs = [helper.make_tensor_value_info(value, TensorProto.FLOAT, ["N", class_count])]
    graph = helper.make_graph(nodes, "scale", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    names = [f"c{label:05}" for label in range(class_count)]
    preprocess = {
        "width": SIDE,
        "height": SIDE,
        "color": "rgb",
        "layout": "nchw",
        "resize": "stretch",
    }
    preprocess |= {
        "filter": "bilinear",
        "crop_fraction": 1,
        "mean": [128] * 3,
        "scale": [1 / 64] * 3,
    }
    properties = {"pare.classes": json.dumps(names), "pare.preprocess": json.dumps(preprocess)}
    helper.set_model_props(model, properties)
    onnx.save(model, path)


def write_job(folder: Path, images: int, classes: int, nodes: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    write_images(folder / "data", images, classes)
    write_model(folder / "model.onnx", nodes, classes)
    steps = {"evaluate": {"model": "model.onnx", "data": "data"}}
    (folder / "evaluation.yaml").write_text(json.dumps({"version": 1, "steps": steps}))


# The larger count, and the numbers of images, classes and nodes for a count.
JOBS: dict[str, tuple[int, Callable[[int], tuple[int, int, int]]]] = {
    "images": (500_000, lambda count: (count, 10, 1)),
    "classes": (10_000, lambda count: (5 * count, count, 1)),
    "nodes": (20_000, lambda count: (20, 2, count)),
}


def measure(program: Path, command: str, folder: Path, limit_seconds: int) -> str:
    """The processor's time, and the peak of memory."""
    watchers = ["time", "-o", "usage", "-f", "%U %S %M", "timeout", str(limit_seconds)]
    arguments = [*watchers, str(program), *command.split(), "--threads", "1"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        return f"failed with {done.returncode}: {done.stderr.strip()[-200:]}"
    user, system, kilobytes = map(float, (folder / "usage").read_text().split())
    return f"{user + system:.2f} s, {kilobytes / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--pare", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--share", type=float, default=1, help="of the usual counts")
    parser.add_argument("--limit", type=int, default=600, help="seconds for one command")
    arguments = parser.parse_args()
    for job in arguments.jobs:
        largest, sizes = JOBS[job]
        counts = [round(largest * arguments.share / divisor) for divisor in (10, 1)]
        folders = [arguments.folder / f"{job}-{count}" for count in counts]
        for folder, count in zip(folders, counts, strict=True):
            if not (folder / "evaluation.yaml").exists():
                write_job(folder, *sizes(count))
        print(f"| Command | {counts[0]:,} {job} | {counts[1]:,} |\n| --- | --- | --- |")
        for command in COMMANDS[job]:
            program = arguments.pare.resolve()
            figures = (measure(program, command, folder, arguments.limit) for folder in folders)
            print(f"| `{command}` |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main()
