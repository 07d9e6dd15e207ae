"""ONNX's conformance cases, with their settings as constants and as inputs."""

import collections
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from harness import BUILD, SAMPLE_DATA, skip_outside_ci
from onnx import numpy_helper
from peers import run_pare, session

CONTRADICTED = ("test_qlinearmatmul_*_int8_*", "test_resize_downsample_scales_*_align_corners")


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
    if not any(map(folder.match, CONTRADICTED)):
        return read_tensors(folder, "output")
    folder = folder.with_name(folder.name.replace("float16", "float32"))
    runner = session(folder / "model.onnx")
    names = [port.name for port in runner.get_inputs()]
    return runner.run(None, dict(zip(names, read_tensors(folder, "input"), strict=True)))


def check_outputs(outputs, folder):
    for actual, expected in zip(outputs, expected_outputs(folder), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), folder.name
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-7, err_msg=folder.name)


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
        check_outputs(run_case(folder, tmp_path, holds_constants), folder)


def fetch_cases(version):
    """From ONNX's wheel, which is unpacked and never installed."""
    home = BUILD / f"onnx-{version}"
    if not home.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        download = BUILD / "onnx-download"
        subprocess.run(
            [*pip, "--only-binary=:all:", "-d", download, f"onnx=={version}"], check=True
        )
        with zipfile.ZipFile(next(download.glob(f"onnx-{version}-*.whl"))) as wheel:
            wheel.extractall(download, [name for name in wheel.namelist() if "/data/node/" in name])
        (download / "onnx/backend/test/data/node").rename(home)
    return sorted(home.iterdir())


def has_plain_ports(folder):
    """Whether npy files can carry its inputs and outputs."""
    graph = onnx.load(folder / "model.onnx").graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return all(
        number != 0
        and onnx.helper.tensor_dtype_to_np_dtype(number).type.__module__ == "numpy"
        and number != onnx.TensorProto.STRING
        for number in types
    )


def outcome_of(folder, scratch, holds_constants):
    try:
        outputs = run_case(folder, scratch, holds_constants)
    except AssertionError as failure:
        return "refused" if str(failure).startswith("exit 1\n") else "crashed"
    try:
        check_outputs(outputs, folder)
    except AssertionError:
        return "wrong"
    return "passed"


@pytest.mark.slow
@pytest.mark.parametrize("holds_constants", [True, False])
def test_the_whole_suite_passes_or_is_refused(holds_constants, tmp_path):
    folders = fetch_cases("1.21.0")
    assert len(folders) == 1678
    outcomes = collections.defaultdict(list)
    for folder in filter(has_plain_ports, folders):
        outcomes[outcome_of(folder, tmp_path, holds_constants)].append(folder.name)
    print({outcome: len(names) for outcome, names in outcomes.items()})
    assert outcomes["wrong"] + outcomes["crashed"] == []
    assert len(outcomes["passed"]) >= 950
