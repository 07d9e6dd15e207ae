"""Frozen graphs convert to ONNX that computes what OpenVINO reads in them."""

import numpy as np
import onnx
import pytest
from frozen_graphs import BOOL, FLOAT, INT32, FrozenGraph
from harness import import_peer, pare, pare_error, relative_error
from peers import check_file, run_onnxruntime, run_pare

X = np.random.default_rng(1).normal(size=(3, 10, 11, 4)).astype(np.float32)
DEPTHWISE = "DepthwiseConv2dNative"


def classifier(g, x):
    x = g.node("Relu6", g.batch_norm(g.conv(x, (3, 3, 4, 8), stride=2), 8))
    branch = g.node("BiasAdd", g.conv(x, (3, 3, 8, 1), operator=DEPTHWISE), g.noise(8))
    x = g.node("ConcatV2", g.node("AddV2", x, branch), g.node("Relu", x), 3, N=2)
    x = g.conv(g.pool("MaxPool", x, 3, 2, "SAME"), (1, 1, 16, 12))
    x = g.node("Mean", x, [1, 2], keep_dims=False)
    return g.node("Softmax", g.node("MatMul", x, g.noise(5, 12), transpose_b=True))


def batch_of(g, x):
    shape = g.node("Shape", x, out_type=INT32)
    return g.node("StridedSlice", shape, [0], [1], [1], shrink_axis_mask=1, T=INT32)


def flattened(g, x):
    target = g.node("Pack", batch_of(g, x), -1, N=2, axis=0, T=INT32)
    return g.node("MatMul", g.node("Reshape", g.conv(x, (1, 1, 4, 2)), target), g.noise(220, 5))


def transposed(g, x, padding, height, width):
    sizes = g.node("Pack", batch_of(g, x), height, width, 6, N=4, axis=0, T=INT32)
    window = {"strides": [1, 2, 2, 1], "padding": padding}
    return g.node("Conv2DBackpropInput", sizes, g.noise(3, 3, 6, 4), x, **window)


def dilated_in_blocks(g, x):
    x = g.node("SpaceToBatchND", x, [2, 2], [[2, 2], [2, 3]])
    return g.node(
        "BatchToSpaceND", g.conv(x, (3, 3, 4, 5), padding="VALID"), [2, 2], [[0, 0], [0, 1]]
    )


def split_and_joined(g, x):
    halves = g.node("Split", 3, x, num_split=2)
    parts = g.node("SplitV", x, [1, -1], 3, num_split=2)
    product = g.node("Mul", halves, g.node("Tanh", f"{halves}:1"))
    return g.node("ConcatV2", f"{parts}:1", product, parts, -1, N=3)


def normalized(g, x):
    mean = g.node("Mean", x, [1, 2], keep_dims=True)
    variance = g.node("Mean", g.node("SquaredDifference", x, mean), [1, 2], keep_dims=True)
    return g.node("Mul", g.node("Sub", x, mean), g.node("Rsqrt", g.node("AddV2", variance, 0.01)))


def resized(operator, **attributes):
    return lambda g, x: g.node(operator, x, [23, 17], **attributes)


CASES = {
    "classifier": classifier,
    "flattened": flattened,
    "valid": lambda g, x: g.conv(x, (2, 3, 4, 5), stride=3, padding="VALID"),
    "explicit": lambda g, x: g.conv(
        x, (3, 3, 4, 5), padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 0, 3, 0, 0]
    ),
    "dilated": lambda g, x: g.conv(x, (3, 2, 4, 5), dilations=[1, 2, 3, 1]),
    "dilated in blocks": dilated_in_blocks,
    "grouped": lambda g, x: g.conv(x, (3, 3, 2, 6)),
    "depth multiplier": lambda g, x: g.conv(x, (3, 3, 4, 3), stride=2, operator=DEPTHWISE),
    "transposed same": lambda g, x: transposed(g, x, "SAME", 20, 22),
    "transposed valid": lambda g, x: transposed(g, x, "VALID", 21, 23),
    "average same": lambda g, x: g.pool("AvgPool", x, 3, 2, "SAME"),
    "maximum valid": lambda g, x: g.pool("MaxPool", x, 2, 2, "VALID"),
    "bilinear": resized("ResizeBilinear"),
    "bilinear corners": resized("ResizeBilinear", align_corners=True),
    "bilinear centres": resized("ResizeBilinear", half_pixel_centers=True),
    "nearest": resized("ResizeNearestNeighbor"),
    "nearest centres": lambda g, x: g.node(
        "ResizeNearestNeighbor", x, [20, 33], half_pixel_centers=True
    ),
    "padded": lambda g, x: g.conv(g.node("Pad", x, [[0, 0], [1, 2], [3, 0], [0, 0]]), (3, 3, 4, 5)),
    "mirrored": lambda g, x: g.node(
        "MirrorPad", x, [[0, 0], [1, 2], [3, 0], [0, 0]], mode="REFLECT"
    ),
    "blocks": lambda g, x: g.node("DepthToSpace", g.conv(x, (1, 1, 4, 12)), block_size=2),
    "split": split_and_joined,
    "normalized": normalized,
    "sliced": lambda g, x: g.node("Slice", x, [0, 2, 1, 0], [-1, 5, -1, 3]),
    "strided": lambda g, x: g.node(
        "StridedSlice",
        x,
        [0, 0, -2, 1],
        [0, 0, 0, 2],
        [1, 1, -3, 1],
        ellipsis_mask=1,
        new_axis_mask=2,
        end_mask=4,
        shrink_axis_mask=8,
    ),
    "gathered": lambda g, x: g.node("GatherV2", x, [3, 0, 3], 3),
    "activations": lambda g, x: g.node(
        "Maximum", g.node("LeakyRelu", x, alpha=0.1), g.node("RealDiv", g.node("Elu", x), -3.0)
    ),
    "labels": lambda g, x: g.node(
        "Cast", g.node("ArgMax", x, 3, output_type=INT32), SrcT=INT32, DstT=FLOAT
    ),
    "axes": lambda g, x: g.node(
        "Squeeze",
        g.node("Sum", g.node("ExpandDims", g.node("Transpose", x, [0, 2, 3, 1]), 1), 3),
        squeeze_dims=[1],
    ),
}


def write(case, path, dims=(-1, *X.shape[1:])):
    g = FrozenGraph()
    g.node("Identity", case(g, g.placeholder("image", dims)), name="result")
    return g.save(path)


def run_openvino(path, x):
    core = import_peer("openvino").Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_openvino(name, tmp_path):
    source, path = write(CASES[name], tmp_path / "frozen.pb"), tmp_path / "model.onnx"
    pare("export", source, "--inputs", "image:0", "--outputs", "result:0", "-o", path)
    expected = run_openvino(source, X)
    assert relative_error(run_onnxruntime(check_file(path), X), expected) < 1e-4
    assert relative_error(run_pare(path, X, folder=tmp_path)[0], expected) < 1e-4


def test_response_normalization_follows_tensorflows_formula(tmp_path):
    """OpenVINO scales alpha in another way."""
    settings = {"depth_radius": 1, "alpha": 0.3, "beta": 0.75, "bias": 2.0}
    source = write(lambda g, x: g.node("LRN", x, **settings), tmp_path / "frozen.pb")
    pare("export", source, "-o", tmp_path / "model.onnx")
    sums = np.stack([(X[..., max(c - 1, 0) : c + 2] ** 2).sum(-1) for c in range(4)], -1)
    expected = X / (2 + 0.3 * sums) ** 0.75
    assert relative_error(run_onnxruntime(tmp_path / "model.onnx", X), expected) < 1e-5


def test_a_network_keeps_one_transposition_and_can_be_quantized(tmp_path):
    source, path = write(classifier, tmp_path / "frozen.pb"), tmp_path / "model.onnx"
    pare("export", source, "-o", path)
    graph = onnx.load(path).graph
    operators = [node.op_type for node in graph.node]
    assert operators.count("Transpose") == 1 and "BatchNormalization" not in operators
    assert (graph.input[0].name, graph.output[0].name) == ("image", "result")
    np.save(tmp_path / "x.npy", X)
    result = pare("quantize", path, "--data", tmp_path / "x.npy", "-o", tmp_path / "int8.onnx")
    assert result["output_error"] < 0.05


def test_inputs_and_outputs_cut_off_what_cannot_be_converted(tmp_path):
    g = FrozenGraph()
    decoded = g.node("DecodeJpeg", g.placeholder("bytes", X.shape), name="decoded")
    first = g.node("Relu", decoded, name="first")
    g.node("ScatterNd", g.node("Neg", first, name="second"))
    command = ["export", g.save(tmp_path / "frozen.pb"), "-o", tmp_path / "model.onnx"]
    message = pare_error(*command)
    assert "DecodeJpeg" in message and "ScatterNd" in message
    assert "'third'" in pare_error(*command, "--outputs", "third")
    pare(*command, "--inputs", "decoded", "--outputs", "second,first", "--shape", "1x10x11x4")
    second, first = run_pare(tmp_path / "model.onnx", X, folder=tmp_path)
    assert (first == X.clip(0)).all() and (second == -first).all()


def test_the_branch_for_training_is_left_out(tmp_path):
    def branched(g, x):
        is_training = g.node("PlaceholderWithDefault", False, dtype=BOOL)
        both = g.node("Switch", x, is_training)
        dropped = g.node("Mul", f"{both}:1", g.node("RandomUniform", [1]))
        return g.node("Merge", dropped, g.node("Neg", both), N=2)

    pare("export", write(branched, tmp_path / "frozen.pb"), "-o", tmp_path / "model.onnx")
    assert (run_onnxruntime(tmp_path / "model.onnx", X) == -X).all()


@pytest.mark.parametrize(
    "case, text",
    [
        (lambda g, x: g.batch_norm(x, 4, is_training=True), "training mode"),
        (lambda g, x: g.node("Mul", x, g.node("VariableV2")), "not frozen"),
        (lambda g, x: g.node("Relu", "missing"), "missing"),
        (lambda g, x: g.node("Add", x, "result"), "loop"),
        (lambda g, x: g.conv(x, (3, 3, 3, 8)), "Conv2D"),
    ],
)
def test_bad_graphs_are_refused(case, text, tmp_path):
    source = write(case, tmp_path / "frozen.pb")
    assert text in pare_error("export", source, "--outputs", "result", "-o", tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_files_that_are_no_frozen_graphs_are_refused(tmp_path):
    whole = write(classifier, tmp_path / "frozen.pb").read_bytes()
    for name, text in (("short.pb", "cut off"), ("saved_model.pb", "SavedModel")):
        (tmp_path / name).write_bytes(whole[:-3])
        assert text in pare_error("export", tmp_path / name, "-o", tmp_path / "model.onnx")
