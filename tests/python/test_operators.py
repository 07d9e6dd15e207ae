"""Older opsets and bad files, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import pare, pare_error, relative_error
from onnx import TensorProto, helper, numpy_helper
from peers import check_file, run_onnxruntime, run_pare


def save(path, opset, nodes, output_rank, constants=(), input_shape=("n", 4, 3, 5)):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * output_rank)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    helper.set_model_props(model, {"author's note": "kept"})
    onnx.save(model, path)
    return path


node = helper.make_node
WEIGHTS = np.random.default_rng(0).normal(size=(60, 7)).astype(np.float32)
FORMS = {
    "clip attributes": (10, [node("Clip", ["x"], ["y"], min=-0.5, max=0.25)], 4),
    "clip above only": (9, [node("Clip", ["x"], ["y"], max=0.25)], 4),
    "softmax over three axes": (11, [node("Softmax", ["x"], ["y"])], 4),
    "softmax over one axis": (13, [node("Softmax", ["x"], ["y"], axis=1)], 4),
    "dropout with a mask": (7, [node("Dropout", ["x"], ["y", "mask"], ratio=0.3)], 4),
    "mean": (13, [node("ReduceMean", ["x"], ["y"], axes=[-1, 2], keepdims=0)], 2),
    "upsample attribute": (7, [node("Upsample", ["x"], ["y"], scales=[1.0, 1.0, 2.0, 3.0])], 4),
    "upsample input": (
        9,
        [node("Upsample", ["x", "s"], ["y"], mode="linear")],
        4,
        [("s", np.float32([1, 1, 2, 2]))],
    ),
    "first resize": (
        10,
        [node("Resize", ["x", "s"], ["y"])],
        4,
        [("s", np.float32([1, 1, 1.5, 2]))],
    ),
    "pad attributes": (8, [node("Pad", ["x"], ["y"], pads=[0, 0, 1, 2, 0, 1, 0, 1], value=0.5)], 4),
    "slice attributes": (
        9,
        [node("Slice", ["x"], ["y"], starts=[1, -4], ends=[99, -1], axes=[1, 3])],
        4,
    ),
    "split attribute": (11, [node("Split", ["x"], ["a", "y"], axis=1, split=[1, 3])], 4),
    "even split": (13, [node("Split", ["x"], ["a", "y"], axis=1)], 4),
    "sum attribute": (11, [node("ReduceSum", ["x"], ["y"], axes=[1])], 4),
    "top k attribute": (9, [node("TopK", ["x"], ["y", "places"], k=2)], 4),
    "gelu": (23, [node("Gelu", ["x"], ["y"], approximate="tanh")], 4),
    "remainder": (13, [node("Mod", ["x", "m"], ["y"], fmod=1)], 4, [("m", np.float32([-0.3]))]),
    "modulo": (
        13,
        [
            node("Mul", ["x", "ten"], ["large"]),
            node("Cast", ["large"], ["whole"], to=TensorProto.INT64),
            node("Mod", ["whole", "divisors"], ["rest"]),
            node("Cast", ["rest"], ["y"], to=TensorProto.FLOAT),
        ],
        4,
        [("ten", np.float32(10)), ("divisors", [3, -4, 1, -1, 7])],
    ),
    "dilated average": (
        19,
        [node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], dilations=[1, 2])],
        4,
    ),
    "shape arithmetic": (
        11,
        [
            node("Shape", ["x"], ["shape"]),
            node("Constant", [], ["zero"], value=numpy_helper.from_array(np.array(0))),
            node("Gather", ["shape", "zero"], ["count"]),
            node("Unsqueeze", ["count"], ["counts"], axes=[0]),
            node("Concat", ["counts", "rest"], ["target"], axis=0),
            node("Reshape", ["x", "target"], ["flat"]),
            node("MatMul", ["flat", "weights"], ["product"]),
            node("Add", ["bias", "product"], ["y"]),
        ],
        2,
        [("rest", [-1]), ("weights", WEIGHTS), ("bias", WEIGHTS[0])],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_opsets_keep_their_meaning(form, tmp_path):
    source = save(tmp_path / "source.onnx", *FORMS[form])
    pare("export", source, "-o", tmp_path / "exported.onnx")
    pare("compile", source, "-o", tmp_path / "model.engine", "--no-tune")
    exported = check_file(tmp_path / "exported.onnx")
    assert ("author's note", "kept") in [
        (p.key, p.value) for p in onnx.load(exported).metadata_props
    ]
    for batch in (1, 3, 8):
        x = np.random.default_rng(batch).normal(size=(batch, 4, 3, 5)).astype(np.float32)
        expected = run_onnxruntime(source, x)
        assert relative_error(run_onnxruntime(exported, x), expected) < 1e-5
        (actual,) = run_pare(tmp_path / "model.engine", x, folder=tmp_path)
        assert relative_error(actual, expected) < 1e-5


def test_unsupported_operators_are_named_with_their_nodes(tmp_path):
    nodes = [
        node("Det", ["x"], ["a"], name="my/determinant"),
        node("Mystery", ["a"], ["y"], name="odd one", domain="com.example"),
    ]
    message = pare_error("analyze", save(tmp_path / "m.onnx", 17, nodes, 2))
    assert "m.onnx" in message
    assert "Det (node 'my/determinant'), com.example.Mystery (node 'odd one')" in message


def test_a_node_that_does_not_fit_is_named(tmp_path):
    nodes = [node("Conv", ["x", "w"], ["y"], name="misfit")]
    path = save(tmp_path / "m.onnx", 17, nodes, 4, [("w", np.zeros((2, 3, 1, 1), np.float32))])
    assert "Conv node 'misfit': weights of shape" in pare_error("bench", path)


@pytest.mark.parametrize(
    "command",
    [["analyze"], ["bench"], ["export", "-o", "out"], ["compile", "-o", "out"]]
    + [["prune", "--keep-macs", "0.5", "-o", "out"], ["quantize", "--data", ".", "-o", "out"]],
)
def test_missing_cut_off_and_foreign_files(command, tmp_path):
    whole = save(tmp_path / "whole.onnx", *FORMS["shape arithmetic"]).read_bytes()
    files = {"cut.onnx": whole[: len(whole) // 2], "empty.onnx": b"", "zip.onnx": b"PK\x03\x04" * 9}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        message = pare_error(command[0], name, *command[1:], cwd=tmp_path)
        assert name in message and "not an ONNX model, or it is cut off" in message
    assert "absent.onnx" in pare_error(command[0], "absent.onnx", *command[1:], cwd=tmp_path)
    assert not (tmp_path / "out").exists()


COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.mark.parametrize("scales", [(0.5, 0.25), (1.5, 1.7), (0.6, 2 / 3), (1.02, 1.01), (0.04, 1)])
def test_resizing_by_scales_that_give_no_whole_size(scales, tmp_path):
    kinds = [dict(mode="linear"), *(dict(nearest_mode=name) for name in ROUNDINGS)]
    nodes = [
        node("Resize", ["x", "", "s"], [f"{rule}{i}"], coordinate_transformation_mode=rule, **kind)
        for rule in COORDINATES
        for i, kind in enumerate(kinds)
    ]
    nodes.append(node("Concat", [each.output[0] for each in nodes], ["y"], axis=1))
    x = np.random.default_rng(0).normal(size=(1, 2, 33, 15)).astype(np.float32)
    path = save(tmp_path / "m.onnx", 19, nodes, 4, [("s", np.float32([1, 1, *scales]))], x.shape)
    assert relative_error(run_pare(path, x, folder=tmp_path)[0], run_onnxruntime(path, x)) < 1e-5
