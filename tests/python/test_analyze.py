"""`pare analyze`: SparseML's descriptions, saved analyses and sensitivity."""

import json

import numpy as np
import onnx
import pytest
from harness import ROOT, pare, pare_error, run
from onnx import numpy_helper
from peers import run_onnxruntime
from small_classifier import write_classifier

SAVED = ROOT / "tests" / "fixtures" / "analysis-1.json"


def test_layers_are_described_as_sparseml_did():
    layers = {item["name"]: item for item in pare("analyze", "resnet18")["descriptions"]}
    assert layers["conv1"] == {
        "name": "conv1",
        "type": "Conv2d",
        "params": 9408,
        "zeroed_params": 0,
        "prunable_params": 9408,
        "params_dims": {"weight": [64, 3, 7, 7]},
        "prunable_params_dims": {"weight": [64, 3, 7, 7]},
        "execution_order": 0,
        "input_shape": [[1, 3, 224, 224]],
        "output_shape": [[1, 64, 112, 112]],
        "stride": [2, 2],
        "flops": 2 * 9408 * 112 * 112,
        "total_flops": 2 * 9408 * 112 * 112,
        "terminal": True,
        "prunable": True,
    }
    assert (layers["bn1"]["params"], layers["bn1"]["flops"]) == (128, 2 * 64 * 112 * 112)
    assert (layers["fc"]["type"], layers["fc"]["flops"]) == ("Linear", 2 * 512_000 + 1000)


def test_a_saved_analysis_is_shown_again(tmp_path):
    source, saved = write_classifier(tmp_path / "m.onnx"), tmp_path / "saved.json"
    first = run("pare", "analyze", source, "--sensitivity", "--levels", 0.5, "-o", saved).stdout
    assert run("pare", "analyze", saved).stdout == first
    assert pare("analyze", SAVED)["macs"] == pare("analyze", source)["macs"]

    stored = json.loads(SAVED.read_text())
    saved.write_text(json.dumps({"descriptions": stored["descriptions"]}), encoding="utf-8-sig")
    assert pare("analyze", saved)["macs"] == stored["macs"]
    for content, message in [(stored | {"analysis_version": 2}, "newer"), ({}, "not a saved")]:
        saved.write_text(json.dumps(content))
        assert message in pare_error("analyze", saved)


@pytest.mark.parametrize("pattern", ["unstructured", "block4", "block4x4"])
def test_sensitivity_is_the_divergence_from_the_dense_model(tmp_path, pattern):
    source = write_classifier(tmp_path / "m.onnx")
    inputs = np.random.default_rng(0).normal(size=(37, 3, 16, 16)).astype(np.float32)
    np.save(tmp_path / "x.npy", inputs)
    options = ["--data", tmp_path / "x.npy", "--subset", 0, "--levels", "0.25,0.5"]
    result = pare("analyze", source, "--sensitivity", "--pattern", pattern, *options)
    (layer,) = result["sensitivity"]["layers"]
    dense = np.exp(run_onnxruntime(source, inputs).astype(np.float64))
    dense /= dense.sum(1, keepdims=True)
    for level in layer["levels"]:
        model = onnx.load(source)
        head = numpy_helper.to_array(model.graph.initializer[1])
        length = 1 if pattern == "unstructured" else 4
        scores = np.abs(head).reshape(-1, length, 7).mean(1)
        widths = [4, 3] if pattern == "block4x4" else [1] * 7
        scores = np.add.reduceat(scores, np.cumsum(widths) - widths, 1) / widths
        limit = np.sort(scores, axis=None)[round(level["sparsity"] * scores.size)]
        pruned = head * (scores >= limit).repeat(length, 0).repeat(widths, 1)
        model.graph.initializer[1].CopyFrom(numpy_helper.from_array(pruned, "head"))
        onnx.save(model, tmp_path / "pruned.onnx")
        sparse = np.exp(run_onnxruntime(tmp_path / "pruned.onnx", inputs).astype(np.float64))
        sparse /= sparse.sum(1, keepdims=True)
        assert level["loss"] == pytest.approx(np.sum(dense * np.log(dense / sparse)) / 37, 1e-2)
        assert level["ms"] > 0
        assert level["saved_ms"] == pytest.approx(layer["dense_ms"] - level["ms"])
