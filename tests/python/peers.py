"""Runs ONNX files in ONNX Runtime, in OpenVINO and in pare, for comparing them."""

import collections
import importlib.util
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
from harness import pare, skip_outside_ci
from onnxruntime import quantization


def session(path, exact_integers=True, optimized_path=None, optimizes=True):
    """Without VNNI, ONNX Runtime's integer kernels saturate unless they are asked to be exact."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if exact_integers:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if optimized_path:
        options.optimized_model_filepath = str(optimized_path)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run_onnxruntime(path, array, **options):
    runner = session(path, **options)
    name = runner.get_inputs()[0].name
    parts = np.array_split(array, -(-len(array) // 64))
    return np.concatenate([runner.run(None, {name: part})[0] for part in parts])


OPENVINO_PROGRAM = """
import sys
sys.modules["openvino_telemetry"] = None
import numpy as np, openvino
array, *paths = np.load(sys.argv[1]), *sys.argv[2:]
for path in paths:
    runner = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.save(path + ".npy", runner(array)[0])
"""


def run_openvino(paths, array):
    """Returns each file's first output. OpenVINO can crash in a process that has imported onnx."""
    if importlib.util.find_spec("openvino") is None:
        skip_outside_ci("openvino is not installed; `make peers` installs it")
    np.save(array_path := paths[0].with_name("openvino-input.npy"), array)
    subprocess.run([sys.executable, "-c", OPENVINO_PROGRAM, array_path, *paths], check=True)
    return [np.load(f"{path}.npy") for path in paths]


def run_pare(path, *arrays, folder, env=None):
    """Returns every output."""
    arguments = []
    for index, array in enumerate(arrays):
        np.save(folder / f"input_{index}.npy", array)
        arguments += ["--input", folder / f"input_{index}.npy"]
    result = pare("predict", path, *arguments, "-o", folder / "outputs", env=env)
    return [np.load(folder / "outputs" / f"output_{i}.npy") for i in range(len(result["outputs"]))]


def rms_error(actual, expected):
    """As a share of the expected values' root mean square."""
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def check_file(path):
    onnx.checker.check_model(onnx.load(path), full_check=True)
    return path


def fused_operators(path, folder):
    """How often each operator occurs in the graph that ONNX Runtime really runs."""
    session(path, optimized_path=folder / "optimized.onnx")
    nodes = onnx.load(folder / "optimized.onnx").graph.node
    return collections.Counter(node.op_type for node in nodes)


def reader_of(source, inputs):
    name = onnx.load(source).graph.input[0].name

    class Reader(quantization.CalibrationDataReader):
        batches = ({name: item[None]} for item in inputs)

        def get_next(self):
            return next(self.batches, None)

    return Reader()


def quantize_with_onnxruntime(source, inputs, variant=0, **options):
    """The bits of `variant` choose the file's form and its types; 0 is QDQ with uint8 inputs."""
    signed, unsigned = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
    path = source.with_name("onnxruntime-int8.onnx")
    quantization.quantize_static(
        source,
        path,
        reader_of(source, inputs),
        quantization.QuantFormat.QOperator if variant & 2 else quantization.QuantFormat.QDQ,
        per_channel=not variant & 4,
        activation_type=signed if variant & 1 else unsigned,
        weight_type=unsigned if variant & 5 == 4 else signed,
        **options,
    )
    return path


def run_raw(command, engine, array, runs=1, threads=2, env=None):
    """Runs examples/run_tensors.c. Returns all its outputs as float32, and what else it printed."""
    arguments = map(str, [*command, engine, threads, runs, *array.shape])
    done = subprocess.run(list(arguments), input=array.tobytes(), capture_output=True, env=env)
    assert done.returncode == 0, done.stderr
    return np.frombuffer(done.stdout, np.float32), done.stderr.decode()
