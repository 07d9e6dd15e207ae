"""The lean form, which networks with smooth activations get, and the narrow layers of --fast."""

import numpy as np
import onnx
import pytest
from harness import pare, pare_error
from peers import fused_operators, rms_error, run_onnxruntime, run_openvino, run_pare
from random_graphs import random_graph
from test_quantize import (
    SEEN,
    UNSEEN,
    constants_of,
    error_of,
    quantize,
    residual_network,
    start_sketch,
    weights_of,
)
from test_transformers import GELUS, INPUTS, write_transformer


def silu(sketch, x):
    return sketch.node("Mul", x, sketch.node("Sigmoid", x))


def gated_network(path):
    """A block of EfficientNet, in which the channels' sizes differ a hundredfold."""
    sketch, sizes = start_sketch(), np.geomspace(0.1, 10, 24)[:, None, None, None]
    node, normal = sketch.node, sketch.random.normal
    skip = sketch.conv(silu(sketch, sketch.conv("x", 16, kernel=3)), 16)
    top = silu(
        sketch, node("Conv", skip, normal(0, 0.25, (24, 16, 1, 1)) * sizes, size=(24, 12, 13))
    )
    top = silu(
        sketch, node("Conv", top, normal(0, 0.4, (24, 1, 3, 3)) / sizes, group=24, pads=[1] * 4)
    )
    gate = silu(sketch, sketch.conv(node("GlobalAveragePool", top), 4))
    top = node("Mul", top, node("Sigmoid", sketch.conv(gate, 24)))
    top = node("Add", sketch.conv(top, 16), skip)
    return sketch.save(path, [sketch.conv(top, 5)])


def rounded_operators(path):
    """For each quantizer, the operator whose output it rounds."""
    nodes = onnx.load(path).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    return [makers.get(n.input[0], "input") for n in nodes if n.op_type == "QuantizeLinear"]


def narrow_ranges(path):
    """For each layer whose input is narrow, its largest byte and its weights' spread."""
    nodes, constants = onnx.load(path).graph.node, constants_of(path)
    makers, found = {node.output[0]: node for node in nodes}, {}
    for layer in (n for n in nodes if n.op_type in ("Conv", "MatMul", "Gemm")):
        clip, weights = makers.get(makers[layer.input[0]].input[0]), makers.get(layer.input[1])
        if clip and clip.op_type == "Clip" and weights and weights.input[0] in constants:
            spread = np.ptp(constants[weights.input[0]].astype(int))
            found[layer.name] = int(constants[clip.input[2]]), int(spread)
    return found


def test_a_gated_network_rounds_only_what_is_stored(tmp_path):
    source = gated_network(tmp_path / "float.onnx")
    lean, result = quantize(source)
    assert rounded_operators(lean) == ["input", "Mul", "Conv", "Mul", "Mul", "Mul", "Add"]
    assert len(result["float_layers"]) == 2 and result["narrow_layers"] == 0
    fused, _ = quantize(source, "--target", "onnxruntime", "--tolerance", 1, name="fused.onnx")
    assert fused_operators(fused, tmp_path)["QLinearConv"] == 8
    assert error_of(lean, source) < min(0.03, error_of(fused, source) / 2)
    (actual,) = run_pare(lean, UNSEEN, folder=tmp_path)
    assert rms_error(actual, run_onnxruntime(lean, UNSEEN)) < 0.005
    for weights in (w.astype(int) for w in weights_of(lean) if w.dtype == np.int8):
        pairs = weights.shape[1] // 2 * 2
        assert np.abs(weights[:, 0:pairs:2] + weights[:, 1:pairs:2]).max(initial=0) <= 130


def test_biases_make_up_for_a_common_value_between_two_levels(tmp_path):
    """Each channel is near SiLU's least value but for rare peaks, and the model sums them."""
    sketch, random = start_sketch(), np.random.default_rng(1)
    top = sketch.node("Conv", "x", random.uniform(0.5, 1, (8, 3, 1, 1)), np.full(8, -1.3))
    top = sketch.node("Conv", silu(sketch, top), np.ones((2, 8, 1, 1)))
    source = sketch.save(tmp_path / "float.onnx", [top])
    peaks = (random.random((48, 1, 12, 13)) < 0.01) * random.uniform(0, 80, (48, 3, 12, 13))
    seen, unseen = np.split(peaks.astype(np.float32), [32])
    errors = []
    for flag in ("--bias-correction", "--no-bias-correction"):
        path, _ = quantize(source, flag, inputs=seen)
        errors.append(
            np.median(np.abs(run_onnxruntime(path, unseen) - run_onnxruntime(source, unseen)))
        )
    assert errors[0] < errors[1] / 4


@pytest.mark.parametrize("network", [residual_network, gated_network])
def test_fast_narrows_layers_within_its_budget(network, tmp_path):
    source = network(tmp_path / "float.onnx")
    path, result = quantize(source, "--fast")
    assert result["output_error"] <= result["error_budget"] < result["conventional_error"]
    narrow = {layer["name"]: layer for layer in result["layers"] if "input_top" in layer}
    assert len(narrow) == result["narrow_layers"] > 0
    for name, layer in narrow.items():
        top, spread = narrow_ranges(path)[name]
        assert top == layer["input_top"] and spread <= 2 * layer["weight_limit"] <= 255 - top
    (actual,) = run_pare(path, UNSEEN, folder=tmp_path)
    (portable,) = run_pare(path, UNSEEN, folder=tmp_path, env={"PARE_ISA": "portable"})
    assert np.array_equal(actual, portable)
    assert rms_error(actual, run_onnxruntime(path, UNSEEN)) < 0.01
    assert rms_error(actual, run_onnxruntime(source, UNSEEN)) < 0.05


def test_openvino_runs_narrow_layers_and_scales_for_each_channel(tmp_path):
    source = gated_network(tmp_path / "float.onnx")
    paths = [quantize(source, flag, name=f"{flag[2:]}.onnx")[0] for flag in ("--fast", "--no-fast")]
    for path, theirs in zip(paths, run_openvino(paths, UNSEEN), strict=True):
        assert rms_error(theirs, run_pare(path, UNSEEN, folder=tmp_path)[0]) < 0.02, path.name


def test_fast_takes_a_cache_and_a_tolerance(tmp_path):
    source, cache = gated_network(tmp_path / "float.onnx"), tmp_path / "ranges.cache"
    np.save(tmp_path / "seen.npy", SEEN)
    pare("calibrate", source, "--data", tmp_path / "seen.npy", "-o", cache)
    _, free = quantize(source, "--fast", "--calibration", cache)
    bound = 0.9 * free["stand_in_error"]
    _, held = quantize(source, "--fast", "--calibration", cache, "--tolerance", bound)
    assert held["stand_in_error"] <= bound and held["narrow_share"] < free["narrow_share"]


def test_max_drop_narrows_unless_it_is_told_not_to(tmp_path):
    source = residual_network(tmp_path / "float.onnx")
    path, result = quantize(source, "--max-drop", 50)
    assert result["is_met"] and result["narrow_layers"] == 3 and narrow_ranges(path)
    path, result = quantize(source, "--max-drop", 50, "--no-fast")
    assert result["is_met"] and result["narrow_layers"] == 0 and not narrow_ranges(path)


def test_a_fast_transformer_has_no_product_in_float(tmp_path):
    source = write_transformer(tmp_path / "float.onnx", GELUS["pytorch"], has_stem=False)
    path, result = quantize(source, "--fast", inputs=INPUTS[:32])
    assert result["float_layers"] == []
    (actual,) = run_pare(path, INPUTS[32:], folder=tmp_path)
    assert rms_error(actual, run_onnxruntime(source, INPUTS[32:])) < 0.04
    rows = pare("bench", path, "--profile", "--iterations", 1)["profile"]
    assert "reference" not in {row["method"] for row in rows}


@pytest.mark.parametrize("seed", range(100, 116))
def test_random_graphs_survive_fast(seed, tmp_path):
    x = random_graph(seed, source := tmp_path / "float.onnx", 8)
    path, _ = quantize(source, "--fast", inputs=x)
    (actual, *_) = run_pare(path, x, folder=tmp_path)
    assert rms_error(actual, run_onnxruntime(source, x)) < 0.15
    assert rms_error(actual, run_onnxruntime(path, x, optimizes=False)) < 0.03


@pytest.mark.parametrize(
    "option", ["--symmetric", "--reduce-range", "--target onnxruntime", "--weights int16"]
)
def test_fast_refuses_other_integers(option, tmp_path):
    source = residual_network(tmp_path / "float.onnx")
    np.save(tmp_path / "seen.npy", SEEN)
    options = ["--data", "seen.npy", "--fast", *option.split(), "-o", "q.onnx"]
    assert "--fast chooses" in pare_error("quantize", source, *options, status=2, cwd=tmp_path)


def test_a_wide_layer_goes_before_its_upsampling(tmp_path):
    sketch = start_sketch()
    small = sketch.node("Relu", sketch.conv("x", 64))
    large = sketch.node("Resize", small, "", [1.0, 1.0, 4.0, 4.0], mode="linear", size=(64, 48, 52))
    top = sketch.conv(sketch.node("Relu", sketch.conv(large, 64)), 2)
    source = sketch.save(tmp_path / "float.onnx", [top])
    path, result = quantize(source)
    order = [n.op_type for n in onnx.load(path).graph.node if n.op_type in ("Conv", "Resize")]
    assert order == ["Conv", "Conv", "Resize", "Conv"] and result["float_layers"] == []
    pare("calibrate", source, "--data", tmp_path / "seen.npy", "-o", cache := tmp_path / "cache")
    unmoved, _ = quantize(source, "--calibration", cache, name="unmoved.onnx")
    assert error_of(path, source) < 1.5 * error_of(unmoved, source) < 0.1
