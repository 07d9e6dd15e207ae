"""prune, export, calibrate, quantize, compile, analyze and bench, beside ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest
import safetensors.numpy
from data_jobs import resnet8_weights
from harness import BUILD, pare, pare_error, relative_error, run
from onnx import numpy_helper
from onnxruntime import quantization
from peers import check_file, fused_operators, run_onnxruntime, run_pare
from PIL import Image
from random_graphs import Sketch
from small_classifier import write_images

INPUTS = np.random.default_rng(0).normal(size=(24, 3, 32, 32)).astype(np.float32)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A small ResNet with every parameter random, taken through each step."""
    folder = tmp_path_factory.mktemp("compression")
    random = np.random.default_rng(1)
    weights = resnet8_weights(folder)
    for name, array in weights.items():
        if array.ndim == 1:
            middle = name.endswith(("weight", "var"))
            weights[name] = random.uniform(middle - 0.3, middle + 0.3, array.shape).astype("f4")
    safetensors.numpy.save_file(weights, folder / "weights.safetensors")
    np.save(folder / "inputs.npy", INPUTS)
    for line in (
        "pull weights.safetensors --preprocess imagenet -o dense.onnx",
        "prune dense.onnx --keep-macs 0.6 -o pruned.onnx",
        "export pruned.onnx -o exported.onnx",
        "calibrate exported.onnx --data inputs.npy -o ranges.cache",
        "quantize exported.onnx --calibration ranges.cache -o int8.onnx",
        "compile int8.onnx -o int8.engine",
    ):
        pare(*line.split(), cwd=folder)
    return folder


@pytest.mark.parametrize("name", ["dense", "pruned", "exported"])
@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
def test_float_files_agree_with_onnxruntime(files, name, isa, tmp_path):
    path = check_file(files / f"{name}.onnx")
    (actual,) = run_pare(path, INPUTS[:3], folder=tmp_path, env={"PARE_ISA": isa})
    assert relative_error(actual, run_onnxruntime(path, INPUTS[:3])) < 1e-4


def test_pruning_on_data_moves_a_copied_channel_onto_its_twin(tmp_path):
    """Half of each layer's filters are multiples of the others, so nothing need be lost."""
    sketch = Sketch(0)
    sketch.sizes["x"] = (3, 32, 32)
    top = "x"
    for channels in (3, 16):
        filters, factors = (
            sketch.random.normal(0, 0.3, (8, channels, 3, 3)),
            np.repeat([1.0, 2.5], 8),
        )
        weights = np.concatenate([filters, filters]) * factors[:, None, None, None]
        top = sketch.node("Relu", sketch.node("Conv", top, weights, factors))
    top = sketch.node("Conv", top, sketch.noise(5, 16, 1, 1), sketch.noise(5))
    source = sketch.save(tmp_path / "source.onnx", [top])
    np.save(tmp_path / "inputs.npy", INPUTS[:16])
    errors = []
    for options in ([], ["--data", tmp_path / "inputs.npy"]):
        result = pare("prune", source, "--keep-macs", 0.4, "-o", tmp_path / "out.onnx", *options)
        assert [group["filters"] for group in result["groups"]] == [8, 8, 5]
        pruned = run_onnxruntime(check_file(tmp_path / "out.onnx"), INPUTS[16:])
        errors.append(relative_error(pruned, run_onnxruntime(source, INPUTS[16:])))
    assert errors[0] > 0.1 and errors[1] < 0.02
    assert "needs --data" in pare_error(
        "prune", source, "--keep-macs", 0.4, "--subset", 9, "-o", tmp_path / "x", status=2
    )


def test_export_folds_batch_norm_and_keeps_the_answers(files):
    assert "BatchNormalization" in {n.op_type for n in onnx.load(files / "pruned.onnx").graph.node}
    model = onnx.load(files / "exported.onnx")
    assert "BatchNormalization" not in {n.op_type for n in model.graph.node}
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    expected = run_onnxruntime(files / "pruned.onnx", INPUTS)
    assert relative_error(run_onnxruntime(files / "exported.onnx", INPUTS), expected) < 1e-5


def test_onnxruntime_runs_the_quantized_file_in_integers(files, tmp_path):
    operators = fused_operators(check_file(files / "int8.onnx"), tmp_path)
    assert operators["QLinearConv"] == 9 and operators["QLinearAdd"] == 3
    assert operators["QGemm"] == operators["QuantizeLinear"] == 1
    assert not {"Conv", "Add", "Relu", "Gemm", "DequantizeLinear"} & set(operators)


def test_engine_runs_in_integers_with_the_same_bytes_everywhere(files, tmp_path):
    profile = pare("bench", files / "int8.engine", "--profile", "--iterations", 3)["profile"]
    assert [row["method"] for row in profile if row["precision"] != "int8"] == ["quantize"]
    assert len(profile) == 12  # Sums and ReLUs are fused, and nothing is reordered.
    (fast,) = run_pare(files / "int8.engine", INPUTS, folder=tmp_path)
    (plain,) = run_pare(
        files / "int8.engine", INPUTS, folder=tmp_path, env={"PARE_ISA": "portable"}
    )
    assert fast.tobytes() == plain.tobytes()
    assert relative_error(fast, run_onnxruntime(files / "int8.onnx", INPUTS)) < 0.01


@pytest.mark.parametrize("method", ["auto", "minmax", "average", "entropy", "percentile", "mse"])
def test_each_method_stays_close_to_float(files, method, tmp_path):
    options = ["--data", files / "inputs.npy", "--method", method, "-o", tmp_path / "q.onnx"]
    assert pare("quantize", files / "pruned.onnx", *options)["int8_layers"] == 10
    expected = run_onnxruntime(files / "pruned.onnx", INPUTS)
    assert relative_error(run_onnxruntime(tmp_path / "q.onnx", INPUTS), expected) < 0.05
    same = (tmp_path / "q.onnx").read_bytes() == (files / "int8.onnx").read_bytes()
    assert same == (method == "auto")


def test_minmax_is_what_onnxruntime_sees_and_entropy_clips_outliers(files, tmp_path):
    def ranges(method):
        options = ["--data", tmp_path / "x.npy", "--method", method, "-o", tmp_path / "cache"]
        pare("calibrate", files / "exported.onnx", *options)
        return json.loads((tmp_path / "cache").read_text())["ranges"]

    spiked = INPUTS.copy()
    spiked[0, :, 5, 5] = 60
    np.save(tmp_path / "x.npy", spiked)
    extremes, clipped = ranges("minmax"), ranges("entropy")
    model = onnx.load(files / "exported.onnx")
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=extremes[1]["tensor"]))
    onnx.save(model, tmp_path / "tap.onnx")
    assert extremes[1]["max"] == pytest.approx(
        run_onnxruntime(tmp_path / "tap.onnx", spiked).max(), 1e-4
    )
    assert clipped[1]["max"] < 0.6 * extremes[1]["max"]


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("per_channel", [False, True])
def test_files_from_onnxruntimes_quantizer(files, signed, per_channel, tmp_path):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"input": INPUTS}])

        def get_next(self):
            return next(self.batches, None)

    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    path = tmp_path / "theirs.onnx"
    quantization.quantize_static(
        files / "exported.onnx", path, Reader(), per_channel=per_channel, activation_type=kind
    )
    (actual,) = run_pare(path, INPUTS, folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(path, INPUTS)) < 0.02


def test_zero_filters_and_dead_activations_get_a_warning_and_finite_scales(files, tmp_path):
    model = onnx.load(files / "exported.onnx")
    first = model.graph.node[0]
    for constant in model.graph.initializer:
        if constant.name in first.input[1:]:
            values = numpy_helper.to_array(constant) * 0 - (constant.name == first.input[2])
            constant.CopyFrom(numpy_helper.from_array(values, constant.name))
    onnx.save(model, tmp_path / "dead.onnx")
    options = ["--data", files / "inputs.npy", "-o", tmp_path / "q.onnx"]
    warnings = run("pare", "quantize", tmp_path / "dead.onnx", *options).stderr
    assert f"'{first.input[1]}' has" in warnings and "was zero for every" in warnings
    for constant in onnx.load(tmp_path / "q.onnx").graph.initializer:
        if constant.name.endswith("_scale"):
            assert np.all(np.isfinite(np.log(numpy_helper.to_array(constant))))
    (actual,) = run_pare(tmp_path / "q.onnx", INPUTS, folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(tmp_path / "dead.onnx", INPUTS)) < 0.05


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("quantize dense.onnx --calibration ranges.cache", 1, "made for another model"),
        ("quantize dense.onnx --calibration dense.onnx", 1, "not a calibration cache"),
        ("quantize int8.onnx --data inputs.npy", 1, "quantized already"),
        ("quantize dense.onnx", 2, "either --data or --calibration"),
        ("quantize dense.onnx --calibration ranges.cache --method mse", 2, "goes with --data"),
        ("prune int8.onnx --keep-macs 0.5", 1, "prune before quantizing"),
        ("prune int8.engine --keep-macs 0.5", 1, "is an engine"),
        ("prune dense.onnx --keep-macs 0.5 --threshold 0.5", 2, "give one of"),
        ("prune dense.onnx --threshold 0.5 --exclude conv2", 2, "did you mean 'conv1'"),
    ],
)
def test_wrong_requests_say_why(files, line, status, text):
    assert text in pare_error(*line.split(), "-o", "unwanted", status=status, cwd=files)
    assert not (files / "unwanted").exists()


def test_analyze_counts_as_pytorch_does(files):
    result = pare("analyze", "resnet18")
    assert (result["params"], result["macs"]) == (11_689_512, 1_814_073_344)
    assert sum(layer["macs"] for layer in result["layers"]) == result["macs"]
    dense, exported, engine = (
        pare("analyze", files / name) for name in ("dense.onnx", "exported.onnx", "int8.engine")
    )
    assert (engine["params"], engine["macs"]) == (exported["params"], exported["macs"])
    assert 0.45 * dense["macs"] < engine["macs"] <= 0.6 * dense["macs"]
    assert dense["sparsity"] == 0 < engine["sparsity"]


def test_bench_gives_consistent_figures(files):
    options = ["--iterations", 7, "--batch-size", 3, "--threads", 2]
    result = pare("bench", files / "int8.engine", *options)
    times = result["latency_ms"]
    assert (result["iterations"], result["batch_size"], result["threads"]) == (7, 3, 2)
    assert 0 < times["min"] <= times["median"] <= times["p90"] <= times["p99"] <= times["max"]
    assert result["images_per_second"] == pytest.approx(3000 / times["mean"])


def test_the_c_example_agrees_with_predict_and_needs_only_libc(files, tmp_path):
    write_images(tmp_path, 1, side=40)
    for photo in tmp_path.glob("*/0.png"):
        Image.open(photo).save(tmp_path / "photo.ppm")
        with open(tmp_path / "photo.ppm", "rb") as source:
            line = subprocess.check_output(
                [BUILD / "classify", files / "int8.engine"], stdin=source
            )
        (expected,) = pare("predict", files / "int8.engine", photo)["predictions"]
        assert int(line.split()[0]) == expected["top"][0]["index"]
    needed = subprocess.check_output(["readelf", "-d", BUILD / "libpare_rt.so"], text=True)
    libraries = {
        line.split("[")[1].split(".")[0] for line in needed.splitlines() if "NEEDED" in line
    }
    assert libraries <= {"libc", "libm", "libpthread"}
