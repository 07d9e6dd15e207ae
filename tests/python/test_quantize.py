"""Every way to quantize, beside ONNX Runtime and OpenVINO."""

import json
import struct
import subprocess

import numpy as np
import onnx
import pytest
from harness import BUILD, import_peer, pare, pare_error, run
from onnx import TensorProto, numpy_helper
from peers import check_file, fused_operators, rms_error, run_onnxruntime, run_pare
from random_graphs import Sketch, random_graph
from small_classifier import write_classifier, write_images

INPUTS = np.random.default_rng(0).normal(size=(48, 3, 12, 13)).astype(np.float32)
SEEN, UNSEEN = INPUTS[:32], INPUTS[32:]
METHODS = ["auto", "minmax", "average", "entropy", "percentile", "mse"]


def start_sketch():
    sketch = Sketch(0)
    sketch.sizes["x"] = INPUTS.shape[1:]
    return sketch


def residual_network(path):
    sketch = start_sketch()
    top = sketch.node("Relu", sketch.conv("x", 20, kernel=3))
    inner = sketch.node("Clip", sketch.conv(top, 20, groups=20, kernel=3), 0.0, 6.0)
    top = sketch.node("Relu", sketch.node("Add", top, sketch.conv(inner, 20)))
    top = sketch.node("Flatten", sketch.node("GlobalAveragePool", sketch.conv(top, 24, kernel=3)))
    return sketch.save(path, [sketch.node("Gemm", top, sketch.noise(24, 9), sketch.noise(9))])


def uneven_network(path, factors, clips):
    """A depthwise layer's filters have these sizes, which the layer before makes up for."""
    sketch, count = start_sketch(), len(factors)
    factors = np.asarray(factors)[:, None, None, None]
    first = sketch.random.normal(0, 0.3, (count, 3, 1, 1)) * (factors if clips else 1)
    top = sketch.node("Conv", "x", first)
    top = sketch.node("Clip", top, 0.0, 6.0) if clips else sketch.node("Relu", top)
    filters = sketch.random.normal(0, 0.3, (count, 1, 3, 3)) * factors ** (-1 if clips else 1)
    top = sketch.node("Relu", sketch.node("Conv", top, filters, group=count))
    last = sketch.random.normal(0, 0.3, (5, count, 1, 1))
    last = last if clips else last / factors.reshape(1, -1, 1, 1)
    return sketch.save(path, [sketch.node("Conv", top, last)])


@pytest.fixture
def source(tmp_path):
    return residual_network(tmp_path / "float.onnx")


def quantize(source, *options, inputs=SEEN, name="quantized.onnx"):
    """Returns the file and the result."""
    np.save(source.with_name("seen.npy"), inputs)
    has_ranges = "--dynamic" in options or "--calibration" in options
    data = [] if has_ranges else ["--data", source.with_name("seen.npy")]
    result = pare("quantize", source, *data, *options, "-o", source.with_name(name))
    return check_file(source.with_name(name)), result


def error_of(path, source):
    return rms_error(run_pare(path, UNSEEN, folder=path.parent)[0], run_onnxruntime(source, UNSEEN))


def constants_of(path):
    return {item.name: numpy_helper.to_array(item) for item in onnx.load(path).graph.initializer}


def conversions(path, operator):
    """The scale and the zero point of each."""
    constants, nodes = constants_of(path), onnx.load(path).graph.node
    return [[constants[name] for name in n.input[1:]] for n in nodes if n.op_type == operator]


def weights_of(path):
    return [array for array in constants_of(path).values() if array.ndim == 4]


def opset_of(path):
    (opset,) = onnx.load(path).opset_import
    return opset.version


SCHEMES = {
    "--activations int8": lambda p: conversions(p, "QuantizeLinear")[0][1].dtype == np.int8,
    "--symmetric": lambda p: {int(z) for _, z in conversions(p, "QuantizeLinear")} == {128},
    "--symmetric --activations int8": lambda p: (
        not any(z for _, z in conversions(p, "QuantizeLinear"))
    ),
    "--weights int16": lambda p: opset_of(p) == 21 and weights_of(p)[0].max() > 30_000,
    "--no-per-channel": lambda p: all(s.size == 1 for s, _ in conversions(p, "DequantizeLinear")),
    "--no-symmetric-weights": lambda p: any(
        z.size > 1 and z.any() for _, z in conversions(p, "DequantizeLinear")
    ),
    "--reduce-range": lambda p: max(np.abs(w.astype(int)).max() for w in weights_of(p)) == 64,
    "--dynamic": lambda p: not conversions(p, "QuantizeLinear") and weights_of(p)[0].itemsize == 1,
    "--dynamic --no-per-channel --no-symmetric-weights": lambda p: weights_of(p)[0].itemsize == 1,
    "--exclude Gemm": lambda p: any(
        c.shape == (24, 9) and c.dtype == np.float32 for c in constants_of(p).values()
    ),
}


@pytest.mark.parametrize("options", SCHEMES)
def test_each_scheme_is_what_it_says_and_runs_alike_everywhere(source, options):
    path, _ = quantize(source, *options.split())
    assert SCHEMES[options](path)
    (actual,) = run_pare(path, UNSEEN, folder=path.parent)
    assert rms_error(actual, run_onnxruntime(source, UNSEEN)) < 0.02
    assert rms_error(actual, run_onnxruntime(path, UNSEEN, optimizes=False)) < 0.004
    rows = pare("bench", path, "--profile", "--iterations", 1)["profile"]
    assert "reference" not in {row["method"] for row in rows}


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_survive_each_scheme(seed, tmp_path):
    x = random_graph(seed, source := tmp_path / "float.onnx", 8)
    choices = ["", "--target tensorrt", "--rounding adaptive", *SCHEMES][:-1]
    path, _ = quantize(source, *choices[seed % len(choices)].split(), inputs=x)
    (actual, *_) = run_pare(path, x, folder=tmp_path)
    assert rms_error(actual, run_onnxruntime(source, x)) < 0.15
    assert rms_error(actual, run_onnxruntime(path, x, optimizes=False)) < 0.03


def test_onnxruntime_and_openvino_fuse_the_default_form(source, tmp_path):
    path, _ = quantize(source)
    operators = fused_operators(path, tmp_path)
    assert operators["QLinearConv"] == 4 and not {"Conv", "Add", "Gemm"} & set(operators)
    compiled = import_peer("openvino").compile_model(path, "CPU")
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    precisions = [
        info["runtimePrecision"].astype(str)
        for info in layers
        if info["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    assert precisions and set(precisions) <= {"u8", "i8"}


def test_the_tensorrt_form_is_symmetric_and_leaves_outputs_to_fuse(source):
    path, _ = quantize(source, "--target", "tensorrt")
    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        assert all(z.dtype == np.int8 and not z.any() for _, z in conversions(path, operator))
    (residual,) = (node for node in nodes if node.op_type == "Add")
    assert sorted(makers[name] for name in residual.input) == ["Conv", "DequantizeLinear"]
    assert all(node.input[2] not in makers for node in nodes if node.op_type == "Conv")
    assert error_of(path, source) < 0.02


def test_tensorrt_caches_go_both_ways(source, tmp_path):
    np.save(tmp_path / "seen.npy", SEEN)
    options = ["--data", tmp_path / "seen.npy", "--method", "minmax", "--format", "tensorrt"]
    pare("calibrate", source, *options, "-o", cache := tmp_path / "table")
    header, *lines = cache.read_text().splitlines()
    scales = {name: bits for name, bits in (line.rsplit(": ", 1) for line in lines)}
    assert header.startswith("TRT-")
    (scale,) = struct.unpack(">f", bytes.fromhex(scales["x"]))
    assert scale == pytest.approx(np.abs(SEEN).max() / 127)
    path, _ = quantize(source, "--calibration", cache, "--target", "tensorrt")
    assert conversions(path, "QuantizeLinear")[0][0] == pytest.approx(scale)
    assert error_of(path, source) < 0.02

    cache.write_bytes(("\ufeff" + "\r\n\r\n".join([header, *lines, "unknown: 3C000000"])).encode())
    other, _ = quantize(source, "--calibration", cache, "--target", "tensorrt", name="other.onnx")
    assert other.read_bytes() == path.read_bytes()
    cache.write_text(f"{header}\nx: none\n")
    assert "line 2" in pare_error("quantize", source, "--calibration", cache, "-o", other)


def test_the_constant_moves_the_average(source, tmp_path):
    np.save(tmp_path / "seen.npy", SEEN)
    for constant in (0.1, 0.9):
        options = ["--method", "average", "--average-constant", constant, "--subset", 20]
        pare("calibrate", source, "--data", "seen.npy", *options, "-o", "cache", cwd=tmp_path)
        expected = SEEN[0].max()
        for image in SEEN[1:20]:
            expected += constant * (image.max() - expected)
        found = json.loads((tmp_path / "cache").read_text())["ranges"][0]
        assert (found["tensor"], found["max"]) == ("x", pytest.approx(expected, 1e-5))


def test_the_percentile_is_numpys(source, tmp_path):
    np.save(tmp_path / "seen.npy", SEEN)
    options = ["--data", "seen.npy", "--method", "percentile", "--percentile", 99]
    pare("calibrate", source, *options, "-o", "cache", cwd=tmp_path)
    found = json.loads((tmp_path / "cache").read_text())["ranges"][1]
    model = onnx.load(source)
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=found["tensor"]))
    onnx.save(model, source)
    assert found["max"] == pytest.approx(np.percentile(run_onnxruntime(source, SEEN), 99), 0.01)


@pytest.fixture(scope="module")
def many_images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images"), 500, ["a", "b"])


@pytest.mark.parametrize("method", METHODS)
def test_memory_does_not_grow_with_the_images(method, many_images, tmp_path):
    model = write_classifier(tmp_path / "model.onnx", side=64)
    peaks = []
    for count in (10, 1000):
        options = ["--data", many_images, "--subset", count, "--method", method, "-o", "cache"]
        options += ["--mean", 0.5, "--std", 0.25, "--threads", 2]
        command = ["time", "-f", "%M", BUILD / "pare", "calibrate", model, *options]
        done = subprocess.run(
            list(map(str, command)), cwd=tmp_path, capture_output=True, check=True
        )
        peaks.append(int(done.stderr.split()[-1]))
    assert peaks[1] < peaks[0] + 3000  # In kB. The inputs alone are 49,000.


def test_wide_ranges_of_depthwise_filters(tmp_path):
    source = uneven_network(tmp_path / "float.onnx", np.geomspace(1e-6, 10, 16), clips=False)
    errors = {}
    for options in ("", "--no-per-channel", "--no-equalize", "--no-per-channel --no-equalize"):
        path, result = quantize(source, *options.split(), "--tolerance", 1)
        errors[options] = error_of(path, source)
        ranking = [layer["error"] for layer in result["layers"]]
        assert ranking == sorted(ranking, reverse=True) and len(ranking) == 3
    assert result["layers"][0]["name"] == "Conv4_0" and ranking[0] > 0.5
    assert errors["--no-equalize"] <= errors["--no-per-channel --no-equalize"] * 1.001
    assert errors[""] <= errors["--no-per-channel"] < errors["--no-equalize"] / 2


def test_equalization_through_relu6_leaves_the_float_answers(tmp_path):
    """Taking the quantizers out of a file with int16 weights leaves the equalized float model."""
    source = uneven_network(tmp_path / "float.onnx", np.geomspace(0.01, 30, 16), clips=True)
    path, _ = quantize(source, "--weights", "int16", "--no-bias-correction")
    model, constants = onnx.load(path), constants_of(path)
    for node in model.graph.node:
        if node.op_type.endswith("Linear") and node.input[0] not in constants:
            node.op_type = "Identity"
            del node.input[1:]
    assert "Clip" in {node.op_type for node in model.graph.node}
    onnx.save(model, path)
    assert rms_error(run_onnxruntime(path, UNSEEN), run_onnxruntime(source, UNSEEN)) < 1e-3
    equalized, plain = (
        error_of(quantize(source, flag, "--tolerance", 1)[0], source)
        for flag in ("--equalize", "--no-equalize")
    )
    assert equalized < plain / 2


def test_better_rounding_and_bias_correction_pay(tmp_path):
    """Smooth, positive inputs, as images are, and weights coarse enough to show."""
    sketch = start_sketch()
    filters = sketch.random.normal(0, 0.1, (16, 3, 5, 5))
    filters[0, 0, 0, 0] = 9
    top = sketch.node("GlobalAveragePool", sketch.node("Conv", "x", filters, sketch.noise(16)))
    source = sketch.save(tmp_path / "float.onnx", [top])
    smooth = INPUTS[:, :, :1, :1] + 0.1 * INPUTS + 3
    errors = []
    for options in ("nearest --no-bias-correction", "nearest", "balanced", "adaptive"):
        options = ["--no-per-channel", "--rounding", *options.split()]
        path, _ = quantize(source, *options, inputs=smooth[:32])
        actual, expected = (run_onnxruntime(file, smooth[32:]) for file in (path, source))
        errors.append(rms_error(actual, expected))
    assert errors[0] > 1.5 * errors[1] and errors[1] > 1.5 * max(errors[2:])


def test_a_bias_past_int32_widens_its_scale(tmp_path):
    sketch = start_sketch()
    top = sketch.node("Conv", "x", sketch.noise(4, 3, 1, 1, deviation=1e-9), [5.0, -3.0, 1.0, 2.0])
    source = sketch.save(tmp_path / "float.onnx", [top])
    assert error_of(quantize(source)[0], source) < 0.01


def test_scores_that_are_joined_to_coordinates_survive(tmp_path):
    sketch = start_sketch()
    top = sketch.node("Relu", sketch.conv("x", 16, kernel=3))
    boxes = sketch.node("Conv", top, sketch.noise(4, 16, 1, 1, deviation=100))
    joined = sketch.node("Concat", boxes, sketch.node("Sigmoid", sketch.conv(top, 3)), axis=1)
    source = sketch.save(tmp_path / "float.onnx", [joined])
    actual, expected = (run_onnxruntime(path, UNSEEN) for path in (quantize(source)[0], source))
    assert rms_error(actual[:, 4:], expected[:, 4:]) < 0.03


def test_max_drop_leaves_only_the_fragile_layer_in_float(tmp_path):
    """The second layer's weights are large and cancel, on two channels that are equal."""
    sketch = start_sketch()
    first = np.repeat(sketch.random.normal(0, 0.5, (4, 3, 1, 1)), 2, axis=0)
    second = sketch.random.normal(0, 0.5, (8, 8, 1, 1))
    second[:, :2] += np.array([300, -300])[:, None, None]
    top = sketch.node("Conv", sketch.node("Conv", "x", first), second, size=(8, 12, 13))
    source = sketch.save(tmp_path / "float.onnx", [sketch.conv(sketch.conv(top, 8), 4)])
    assert quantize(source, "--tolerance", 1)[1]["output_error"] > 0.25
    path, result = quantize(source, "--max-drop", 4, "--no-equalize", "--method", "minmax")
    assert result["is_met"] and result["float_layers"] == ["Conv1_0"]
    assert max(result["layers"], key=lambda layer: layer["sensitivity"])["name"] == "Conv1_0"
    assert error_of(path, source) < 0.05

    options = ["--data", tmp_path / "seen.npy", "--max-drop", 0.0001, "-o", tmp_path / "near.onnx"]
    assert "MISSED" in run("pare", "quantize", source, *options, status=1).stdout
    table = json.loads((tmp_path / "near.onnx.trials.json").read_text())
    assert not table["is_met"] and table["drop"] == min(trial["drop"] for trial in table["trials"])
    assert error_of(check_file(tmp_path / "near.onnx"), source) < 0.05


def test_max_drop_goes_by_the_labels_where_there_are_some(tmp_path):
    model, images = write_classifier(tmp_path / "model.onnx"), write_images(tmp_path / "data", 10)
    options = ["--data", images, "--mean", 0.5, "--std", 0.25]
    result = pare("quantize", model, *options, "--max-drop", 20, "-o", tmp_path / "q.onnx")
    before = pare("evaluate", model, *options)["top1"]
    after = pare("evaluate", tmp_path / "q.onnx", "--data", images)["top1"]
    assert (result["metric"], result["baseline"]) == ("top1", pytest.approx(100 * before))
    assert result["drop"] == pytest.approx(100 * (before - after))


def test_integer_products_of_other_tools_run_on_the_kernels(tmp_path):
    sketch = start_sketch()
    stored = sketch.random.integers(0, 256, (6, 3, 3, 2), np.uint8)
    integers, _, zero_point = sketch.node("DynamicQuantizeLinear", "x", count=3)
    sums = sketch.node(
        "ConvInteger",
        integers,
        stored,
        zero_point,
        np.uint8(120),
        pads=[2, 0, 1, 1],
        strides=[2, 1],
    )
    path = sketch.save(tmp_path / "model.onnx", [sketch.node("Cast", sums, to=TensorProto.FLOAT)])
    assert np.array_equal(run_pare(path, UNSEEN, folder=tmp_path)[0], run_onnxruntime(path, UNSEEN))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--dynamic --max-drop 1", "needs --data"),
        ("--dynamic --method mse", "needs static"),
        ("--dynamic --weights int16", "only int8 weights"),
        ("--data seen.npy --target tensorrt --activations uint8", "symmetric int8"),
        ("--data seen.npy --percentile 99", "--method percentile"),
        ("--data seen.npy --exclude nothing", "fits no node"),
        ("--data seen.npy --exclude Conv --exclude Gemm", "no layer is left"),
    ],
)
def test_options_that_cannot_work_are_refused(source, options, text, tmp_path):
    np.save(tmp_path / "seen.npy", SEEN)
    assert text in pare_error(
        "quantize", source, *options.split(), "-o", "q", status=2, cwd=tmp_path
    )
