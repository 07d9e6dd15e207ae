"""Whole networks from both of PyTorch's exporters, also after ONNX Runtime's optimizer.

$PARE_EXPORTS names a folder that keeps the exported files from one run to the next."""

import os

import numpy as np
import onnxruntime
import pytest
from harness import import_peer, pare
from peers import check_file, rms_error, run_pare, session

pytestmark = pytest.mark.slow

FAMILIES = (
    "yolov8n yolo11n yolo26n rt_detr detr vit_s clip dinov2 swin_t mobilevit convnext_v2 "
    "segformer_b0 depth_anything crnn"
).split()
CASES = [(family, exporter) for family in FAMILIES for exporter in ("traced", "dynamo")]

# Traced, transformers' RT-DETR has a Cos of float64, which ONNX Runtime cannot run. Ultralytics'
# can only be traced.
CASES[CASES.index(("rt_detr", "traced"))] = ("ultralytics_rt_detr", "traced")


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def exported(request, tmp_path_factory):
    """The file, three images, and ONNX Runtime's answers."""
    for name in ("torch", "timm", "transformers", "onnxscript"):
        import_peer(name)
    networks = import_peer("exported_networks")
    family, exporter = request.param
    folder = os.environ.get("PARE_EXPORTS") or tmp_path_factory.mktemp("exported")
    path = networks.export(family, exporter, folder)
    side = networks.FAMILIES[family][0]
    images = np.random.default_rng(0).normal(size=(3, 3, side, side)).astype(np.float32)
    expected = session(path, optimizes=False).run(None, {"x": images})
    for output in expected:
        assert rms_error(output[0], output[1]) > 0.01, "the answer hardly depends on the image"
    return path, images, expected


def assert_agree(actual, expected):
    """Also channel by channel, as a detector's coordinates would drown its scores."""
    for got, wanted in zip(actual, expected, strict=True):
        assert rms_error(got, wanted) < 1e-3
        along = (0, 1 + int(np.argmax(wanted.shape[1:])))
        assert (np.abs(got - wanted).max(along) <= 1e-3 * np.abs(wanted).max(along)).all()


def test_it_runs_at_any_batch_size(exported, tmp_path):
    path, images, expected = exported
    for count in (1, 3):
        actual = run_pare(path, images[:count], folder=tmp_path)
        assert_agree(actual, [output[:count] for output in expected])


def test_it_runs_after_onnx_runtimes_optimizer(exported, tmp_path):
    path, images, expected = exported
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    assert_agree(run_pare(tmp_path / "optimized.onnx", images, folder=tmp_path), expected)
    pare("export", tmp_path / "optimized.onnx", "-o", tmp_path / "plain.onnx")
    assert_agree(session(check_file(tmp_path / "plain.onnx")).run(None, {"x": images}), expected)


def test_its_attention_runs_as_one_layer(exported, tmp_path):
    """A product of computed matrices would be a part of one."""
    pare("compile", exported[0], "-o", tmp_path / "model.engine", "--no-tune")
    quick = ["--iterations", 1, "--warmup", 0, "--no-processing"]
    profile = pare("bench", tmp_path / "model.engine", "--profile", *quick)["profile"]
    methods = {row["method"] for row in profile}
    has_none = exported[0].name.split("-")[0] in ("yolov8n", "convnext_v2", "crnn")
    assert ("attention" in methods) != has_none and "matmul" not in methods


def test_it_exports_and_compiles(exported, tmp_path):
    path, images, expected = exported
    pare("export", path, "-o", tmp_path / "exported.onnx")
    assert_agree(session(check_file(tmp_path / "exported.onnx")).run(None, {"x": images}), expected)
    pare("compile", path, "-o", tmp_path / "model.engine")
    assert_agree(run_pare(tmp_path / "model.engine", images, folder=tmp_path), expected)


def test_it_quantizes(exported, tmp_path):
    """Random weights make rounding chaotic, so pare need only be as near as ONNX Runtime is."""
    path, images, expected = exported
    np.save(tmp_path / "seen.npy", images)
    pare("quantize", path, "--data", tmp_path / "seen.npy", "-o", tmp_path / "int8.onnx")
    theirs = session(check_file(tmp_path / "int8.onnx")).run(None, {"x": images})
    ours = run_pare(tmp_path / "int8.onnx", images, folder=tmp_path)
    for got, peer, wanted in zip(ours, theirs, expected, strict=True):
        assert rms_error(got, wanted) < 1.5 * rms_error(peer, wanted) + 0.01
