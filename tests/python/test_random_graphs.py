"""Seeded random graphs against ONNX Runtime, in float and from its quantizer."""

import os

import numpy as np
import onnx
import pytest
from harness import INSTRUCTION_SETS, pare, relative_error
from peers import check_file, quantize_with_onnxruntime, run_onnxruntime, run_pare
from random_graphs import BLOCKS, random_graph

ROUNDS = int(os.environ.get("PARE_RANDOM_ROUNDS", 4))


@pytest.mark.parametrize("seed", range(ROUNDS * len(BLOCKS)))
def test_float_graphs_agree(seed, tmp_path):
    path = tmp_path / "model.onnx"
    x = random_graph(seed, path, block_count=1 + seed % 4)
    expected = run_onnxruntime(path, x, optimizes=False)
    for name in INSTRUCTION_SETS:
        (actual,) = run_pare(path, x, folder=tmp_path, env={"PARE_ISA": name})
        assert relative_error(actual, expected) < 1e-4, name
    pare("export", path, "-o", tmp_path / "exported.onnx")
    exported = check_file(tmp_path / "exported.onnx")
    assert relative_error(run_onnxruntime(exported, x, optimizes=False), expected) < 1e-4


def with_unsigned_weights(path):
    """The same model, in the types whose products ONNX Runtime does not saturate without VNNI."""
    model = onnx.load(path)
    constants = {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        is_product = node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")
        if is_product and constants[node.input[2]].data_type == onnx.TensorProto.UINT8:
            for constant in filter(None, map(constants.get, (node.input[3], node.input[5]))):
                values = onnx.numpy_helper.to_array(constant)
                if values.dtype == np.int8:
                    shifted = np.asarray(values.view(np.uint8) ^ 128, np.uint8)
                    constant.CopyFrom(onnx.numpy_helper.from_array(shifted, constant.name))
    onnx.save(model, path.with_name("unsigned.onnx"))
    return path.with_name("unsigned.onnx")


@pytest.mark.parametrize("seed", range(ROUNDS * len(BLOCKS)))
def test_quantized_graphs_agree(seed, tmp_path):
    """A value on the edge of two steps may round either way, and later layers pass that on."""
    x = random_graph(seed, tmp_path / "float.onnx", block_count=1)
    path = quantize_with_onnxruntime(tmp_path / "float.onnx", x, variant=seed // len(BLOCKS) + seed)
    expected = run_onnxruntime(with_unsigned_weights(path), x, optimizes=False)
    for name in INSTRUCTION_SETS:
        (actual,) = run_pare(path, x, folder=tmp_path, env={"PARE_ISA": name})
        errors = np.abs(actual - expected) / np.ptp(np.append(expected, [0, 1e-6]))
        assert errors.max() < 0.03 and errors.mean() < 0.001, name
