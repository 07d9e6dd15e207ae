"""Hands jobs to tests/tools/data_tool.c, and makes pictures for them."""

import json

import numpy as np
import onnx
from harness import run
from PIL import Image


def attempt(folder, jobs):
    """Runs the jobs; gives the error of each, or None, and the path of its output."""
    outputs = [folder / f"output-{number}" for number in range(len(jobs))]
    listed = [job | {"output": output} for job, output in zip(jobs, outputs, strict=True)]
    (folder / "jobs.json").write_text(json.dumps(listed, default=str))
    return json.loads(run("data_tool", folder / "jobs.json").stdout), outputs


def files(folder, jobs):
    """Runs jobs that must succeed."""
    errors, outputs = attempt(folder, jobs)
    assert not any(errors), [error for error in errors if error]
    return outputs


def arrays(folder, jobs):
    return [np.load(output) for output in files(folder, jobs)]


def resnet8_weights(folder):
    [built] = files(folder, [dict(kind="build", input="resnet8")])
    tensors = onnx.load(built, format="protobuf").graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def noise(width, height, mode="RGB", seed=0):
    size = width * height * Image.getmodebands(mode)
    return Image.frombytes(mode, (width, height), np.random.default_rng(seed).bytes(size))
