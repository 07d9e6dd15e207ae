"""Small vision transformers in INT8, as exporters spell them, in all three runtimes."""

import numpy as np
import onnx
from harness import pare
from peers import rms_error, run_onnxruntime, run_openvino, run_pare
from random_graphs import Sketch

INPUTS = np.random.default_rng(0).normal(size=(40, 3, 16, 16)).astype(np.float32)
WIDTH = 32


def erf_gate(node, x, root=2**0.5):
    return node("Add", node("Erf", node("Div", x, root)), 1.0)


def tanh_gate(node, x, cube, factor=0.7978845608):
    inner = node("Mul", node("Add", x, node("Mul", cube, 0.044715)), factor)
    return node("Add", node("Tanh", inner), 1.0)


GELUS = {
    "pytorch": lambda n, x: n("Mul", n("Mul", x, erf_gate(n, x)), 0.5),
    "dynamo": lambda n, x: n("Mul", x, n("Mul", 0.5, erf_gate(n, x))),
    "keras": lambda n, x: n("Mul", n("Mul", x, 0.5), erf_gate(n, x)),
    "half": lambda n, x: n("Mul", n("Mul", x, erf_gate(n, x, 1.4140625)), 0.5),
    "tanh": lambda n, x: n("Mul", n("Mul", x, 0.5), tanh_gate(n, x, n("Pow", x, 3.0))),
    "products": lambda n, x: n(
        "Mul", n("Mul", x, tanh_gate(n, x, n("Mul", x, n("Mul", x, x)), 0.7979)), 0.5
    ),
    "quick": lambda n, x: n("Mul", x, n("Sigmoid", n("Mul", x, 1.702))),
}


def write_transformer(path, gelu, has_stem):
    """Its batch is dynamic, so it expands its class token to a size that it reads as it runs."""
    sketch = Sketch(0)
    node = sketch.node
    sketch.sizes["x"] = INPUTS.shape[1:]

    def dense(x, inputs, outputs):
        weights = sketch.noise(inputs, outputs, deviation=inputs**-0.5)
        return node("Add", node("MatMul", x, weights), sketch.noise(outputs))

    def normalized(x):
        return node("LayerNormalization", x, np.ones(WIDTH), np.zeros(WIDTH))

    x = gelu(node, sketch.conv("x", 8, kernel=3)) if has_stem else "x"
    x = sketch.conv(x, WIDTH, attributes={"kernel_shape": [4, 4], "strides": [4, 4]})
    x = node("Transpose", node("Reshape", x, [0, WIDTH, -1]), perm=[0, 2, 1])
    size = node("Concat", node("Gather", node("Shape", x), [0]), [1, WIDTH], axis=0)
    x = node("Concat", node("Expand", sketch.noise(1, 1, WIDTH), size), x, axis=1)

    queries, keys, values = (dense(normalized(x), WIDTH, WIDTH) for _ in range(3))
    scores = node("MatMul", queries, node("Transpose", keys, perm=[0, 2, 1]))
    x = node("Add", x, node("MatMul", node("Softmax", node("Mul", scores, WIDTH**-0.5)), values))
    hidden = gelu(node, dense(normalized(x), WIDTH, 2 * WIDTH))
    return sketch.save(path, [normalized(node("Add", x, dense(hidden, 2 * WIDTH, WIDTH)))])


def test_each_runtime_gives_the_float_models_answers(tmp_path):
    seen, unseen = INPUTS[:32], INPUTS[32:]
    np.save(tmp_path / "seen.npy", seen)
    paths, expected = [], []
    for index, (name, gelu) in enumerate(GELUS.items()):
        source = write_transformer(tmp_path / "float.onnx", gelu, has_stem=index % 2 == 1)
        paths.append(tmp_path / f"{name}.onnx")
        expected.append(run_onnxruntime(source, unseen))
        # Without VNNI, OpenVINO's sums of products of 8-bit weights saturate.
        pare("quantize", source, "--data", tmp_path / "seen.npy", "--reduce-range", "-o", paths[-1])
        # The image, the inputs of three dense layers, and Q, K and V; a stem adds its result.
        operators = [node.op_type for node in onnx.load(paths[-1]).graph.node]
        assert operators.count("QuantizeLinear") == 7 + index % 2, name
    for path, wanted, theirs in zip(paths, expected, run_openvino(paths, unseen), strict=True):
        (ours,) = run_pare(path, unseen, folder=tmp_path)
        for actual in (ours, run_onnxruntime(path, unseen), theirs):
            assert rms_error(actual, wanted) < 0.03, path.name
