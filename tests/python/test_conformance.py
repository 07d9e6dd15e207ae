"""ONNX's conformance cases, with their settings as constants and as inputs."""

import tarfile

import numpy as np
import onnx
import pytest
from harness import SAMPLE_DATA, skip_outside_ci
from onnx import numpy_helper
from peers import run_pare, session


def read_tensors(folder, kind):
    paths = sorted((folder / "test_data_set_0").glob(f"{kind}_*.pb"))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run_case(folder, scratch, holds_constants):
    """Weights, axes and shapes come as graph inputs; a real model holds them as constants."""
    model = onnx.load(folder / "model.onnx")
    inputs = read_tensors(folder, "input")
    if holds_constants:
        for port, array in zip(model.graph.input[1:], inputs[1:], strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        inputs = inputs[:1]
    onnx.save(model, scratch / "case.onnx")
    return run_pare(scratch / "case.onnx", *inputs, folder=scratch)


def expected_outputs(folder):
    """The stored int8 product of QLinearMatMul wraps around, but the standard saturates. The stored
    Resize does not align its last corner, as ONNX Runtime and PyTorch do."""
    contradicted = ("test_qlinearmatmul_*_int8_*", "test_resize_downsample_scales_*_align_corners")
    if not any(map(folder.match, contradicted)):
        return read_tensors(folder, "output")
    folder = folder.with_name(folder.name.replace("float16", "float32"))
    runner = session(folder / "model.onnx")
    names = [port.name for port in runner.get_inputs()]
    return runner.run(None, dict(zip(names, read_tensors(folder, "input"), strict=True)))


@pytest.mark.parametrize("holds_constants", [True, False])
def test_every_case_passes(holds_constants, tmp_path):
    archive = SAMPLE_DATA / "onnx-node-tests.tar.gz"
    if not archive.exists():
        skip_outside_ci(f"{archive} is not here")
    with tarfile.open(archive) as contents:
        contents.extractall(tmp_path)
    folders = sorted(path.parent for path in tmp_path.rglob("test_*/model.onnx"))
    assert len(folders) == 418
    for folder in folders:
        outputs = run_case(folder, tmp_path, holds_constants)
        for actual, expected in zip(outputs, expected_outputs(folder), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), folder.name
            np.testing.assert_allclose(actual, expected, 1e-3, 1e-7, err_msg=folder.name)
