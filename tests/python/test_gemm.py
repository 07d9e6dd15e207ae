"""Dense layers in all of Gemm's forms are treated as their plain twins are."""

import base64
import json

import numpy as np
import onnx
import pytest
from harness import pare
from peers import rms_error, run_onnxruntime, run_pare
from random_graphs import Sketch
from small_classifier import write_classifier, write_images

INPUTS = np.random.default_rng(0).normal(size=(64, 24)).astype(np.float32)
WIDTHS = [24, 32, 32, 8]


def write_network(path, alpha=1.0, beta=1.0, form="plain"):
    """Whatever its settings, it computes the same."""
    sketch = Sketch(0)
    sketch.sizes["x"], x = INPUTS.shape[1:], "x"
    for depth, width in zip(WIDTHS, WIDTHS[1:], strict=False):
        weights = sketch.random.normal(0, depth**-0.5, (depth, width)) / alpha
        bias = sketch.random.normal(0, 0.3, width) / beta
        settings = dict(alpha=alpha, beta=beta)
        x = x if x == "x" else sketch.node("Relu", x)
        if form == "transposed":
            x, weights = sketch.node("Transpose", x), weights.T.copy()
            settings |= dict(transA=1, transB=1)
        elif form == "row":
            bias = bias[None]
        elif form == "computed":
            zeros = sketch.node("Mul", sketch.node("ReduceMax", x, axes=[1]), 0.0)
            bias = sketch.node("Add", zeros, bias)
        x = sketch.node("Gemm", x, weights, bias, **settings)
        alpha, beta = 1 / alpha, 1 / beta
    return sketch.save(path, [x])


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "x.npy", INPUTS)
    return ["--data", tmp_path / "x.npy"]


@pytest.mark.parametrize("form", ["plain", "transposed", "row", "computed"])
def test_each_form_is_quantized(form, data, tmp_path):
    source, path = write_network(tmp_path / "m.onnx", 2.5, -0.4, form), tmp_path / "q.onnx"
    assert pare("quantize", source, *data, "-o", path)["int8_layers"] == 3
    expected = run_onnxruntime(source, INPUTS)
    assert rms_error(run_onnxruntime(path, INPUTS), expected) < 0.03
    assert rms_error(run_pare(path, INPUTS, folder=tmp_path)[0], expected) < 0.03


@pytest.mark.parametrize("options", [["--keep-macs", 0.6], ["--sparsity", 0.5]])
def test_alpha_and_beta_change_nothing_in_pruning(options, data, tmp_path):
    outputs = []
    for alpha, beta in [(1.0, 1.0), (4.0, 0.25)]:
        source = write_network(tmp_path / "m.onnx", alpha, beta)
        pare("prune", source, *options, *data, "-o", tmp_path / "p.onnx")
        outputs.append(run_onnxruntime(tmp_path / "p.onnx", INPUTS))
    assert rms_error(*outputs) < 1e-5


def test_a_cache_may_describe_a_layers_input_as_a_whole(data, tmp_path):
    source, cache = write_network(tmp_path / "m.onnx", 2.5), tmp_path / "cache.json"
    pare("calibrate", source, *data, "-o", cache)
    stored = json.loads(cache.read_text())
    for entry in stored["ranges"]:
        entry["channels"] = base64.b64encode(base64.b64decode(entry["channels"])[:32]).decode()
    cache.write_text(json.dumps(stored))
    pare("quantize", source, "--calibration", cache, "-o", path := tmp_path / "q.onnx")
    assert rms_error(run_onnxruntime(path, INPUTS), run_onnxruntime(source, INPUTS)) < 0.05


def test_a_new_head_starts_alike_whatever_the_old_ones_alpha(tmp_path):
    options = ["--data", write_images(tmp_path / "images", 10, ["p", "q", "r"]), "--max-steps", 1]
    options += ["--mean", 0, "--std", 1, "-o"]
    model, losses = onnx.load(path := write_classifier(tmp_path / "m.onnx")), []
    for attributes in ([], [onnx.helper.make_attribute("alpha", -3.0)]):
        model.graph.node[-1].attribute.extend(attributes)
        onnx.save(model, path)
        losses.append(pare("train", path, *options, tmp_path / f"{len(losses)}.onnx")["loss"])
    assert losses[0] == losses[1]
