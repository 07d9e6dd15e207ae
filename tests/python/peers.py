"""Runs ONNX files in ONNX Runtime and in pare, for comparing the two."""

import collections

import numpy as np
import onnx
import onnxruntime
from harness import pare


def session(path, exact_integers=True, optimized_path=None):
    """Without VNNI, ONNX Runtime's integer kernels saturate unless they are asked to be exact."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if exact_integers:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if optimized_path:
        options.optimized_model_filepath = str(optimized_path)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run_onnxruntime(path, array, **options):
    runner = session(path, **options)
    name = runner.get_inputs()[0].name
    parts = np.array_split(array, -(-len(array) // 64))
    return np.concatenate([runner.run(None, {name: part})[0] for part in parts])


def run_pare(path, *arrays, folder, env=None):
    """Returns every output."""
    arguments = []
    for index, array in enumerate(arrays):
        np.save(folder / f"input_{index}.npy", array)
        arguments += ["--input", folder / f"input_{index}.npy"]
    result = pare("predict", path, *arguments, "-o", folder / "outputs", env=env)
    return [np.load(folder / "outputs" / f"output_{i}.npy") for i in range(len(result["outputs"]))]


def check_file(path):
    onnx.checker.check_model(onnx.load(path), full_check=True)
    return path


def fused_operators(path, folder):
    """How often each operator occurs in the graph that ONNX Runtime really runs."""
    session(path, optimized_path=folder / "optimized.onnx")
    nodes = onnx.load(folder / "optimized.onnx").graph.node
    return collections.Counter(node.op_type for node in nodes)
