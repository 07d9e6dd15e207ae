"""A bad result is mended, or is a failure that leaves no file."""

import json
import re

import numpy as np
import pytest
from foreign import Net, write_photo, write_photos
from harness import pare, pare_error, run
from peers import rms_error, run_onnxruntime, session

UNIT = ["--preprocess", "unit"]


def write_classes(folder, side=16):
    for label, colour in enumerate(200 * np.eye(3)):
        for i in range(10):
            write_photo(folder / f"c{label}" / f"{i}.png", side, side, colour, i)
    return folder


@pytest.mark.parametrize("cause", ["weights", "arithmetic"])
def test_nan_fails_every_command(tmp_path, cause):
    net = Net()
    if cause == "weights":
        scores = net.op("Gemm", net.means(net.conv("x", 3, 8)), np.full((8, 3), np.nan))
    else:
        scores = net.op("Sqrt", net.op("Sub", net.op("Tanh", net.dense(3)), 2.0))
    model = net.save(tmp_path / "m.onnx", scores)
    data, out = write_classes(tmp_path / "data"), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", np.ones((1, 3, 16, 16), np.float32))
    for command in (
        ["evaluate", model, "--data", data],
        ["evaluate", model, "--data", data, *UNIT],
        ["predict", model, data / "c0", *UNIT],
        ["predict", model, data / "c0", *UNIT, "--task", "classify"],
        ["predict", model, "--input", tmp_path / "x.npy", "-o", tmp_path / "tensors"],
        ["export", model, "-o", out],
        ["quantize", model, "--data", data, *UNIT, "-o", out],
        ["quantize", model, "--dynamic", "-o", out],
        ["optimize", model, "--data", data, *UNIT, "--max-drop", 1, "-o", tmp_path / "search"],
    ):
        assert "NaN" in pare_error(*command), command
        assert not out.exists()


def test_infinite_scores_are_no_answer(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Exp", net.op("Add", net.dense(3), 1000.0)))
    data = write_classes(tmp_path / "data")
    assert "infinite" in pare_error("evaluate", model, "--data", data, *UNIT)
    assert "infinite" in pare_error("predict", model, data / "c0", *UNIT)


def test_training_that_blows_up_short_of_nan_writes_no_model(tmp_path):
    net, out = Net(), tmp_path / "out.onnx"
    model, data = net.save(tmp_path / "m.onnx", net.dense(3)), write_classes(tmp_path / "data")
    options = ["--data", data, "--epochs", 2, "--batch-size", 12, "--lr", 1000, "-o", out]
    assert "has grown to" in pare_error("train", model, *options)
    assert not out.exists()


def test_a_segmenter_of_nan_gives_no_mask(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Sqrt", net.op("Sub", "x", 2.0)))
    photo = write_photo(tmp_path / "a.png")
    assert "NaN" in pare_error("predict", model, photo, *UNIT, "--task", "segment")


def write_mixed_units(folder, layer_count=2):
    """One channel is in millimetres, and a range that holds it leaves the others no steps."""
    net, units = Net(), np.array([1, 1, 3000.0]).reshape(1, 3, 1, 1)
    y = net.op("Conv", "x", net.noise(16, 3, 3, 3) / units)
    if layer_count == 2:
        y = net.op("Conv", net.op("Relu", y), net.noise(4, 16, 1, 1))
    np.save(folder / "x.npy", (net.noise(32, 3, 16, 16) * units).astype(np.float32))
    return net.save(folder / "m.onnx", y), folder / "x.npy"


@pytest.mark.parametrize("source", ["data", "cache", "dynamic"])
def test_a_layer_that_ruins_the_outputs_stays_in_float(tmp_path, source):
    model, inputs = write_mixed_units(tmp_path)
    pare("calibrate", model, "--data", inputs, "-o", tmp_path / "ranges")
    options = {
        "data": ["--data", inputs],
        "cache": ["--calibration", tmp_path / "ranges"],
        "dynamic": ["--dynamic", "--data", inputs],
    }[source]
    result = pare("quantize", model, *options, "-o", tmp_path / "q.onnx")
    assert (result["float_layers"], result["int8_layers"]) == (["Conv0_0"], 1)
    exact, rough = (run_onnxruntime(path, np.load(inputs)) for path in (model, result["output"]))
    assert rms_error(rough, exact) < 0.05


def test_what_no_float_layer_mends_is_not_written(tmp_path):
    model, inputs = write_mixed_units(tmp_path, layer_count=1)
    command = ["quantize", model, "--data", inputs, "-o", tmp_path / "q.onnx"]
    assert "--tolerance is 0.25" in pare_error(*command)
    assert not (tmp_path / "q.onnx").exists()
    assert pare(*command, "--tolerance", 1)["output_error"] > 0.25


def test_a_cache_with_wrong_ranges_is_refused(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.conv(net.conv("x", 3, 8), 8, 8))
    cache = tmp_path / "ranges"
    pare("calibrate", model, "--data", write_photos(tmp_path / "photos"), *UNIT, "-o", cache)
    content = json.loads(cache.read_text())
    for entry in content["ranges"]:
        entry["max"] /= 50
    cache.write_text(json.dumps(content))
    options = ["--calibration", cache, "--no-equalize", *UNIT, "-o", tmp_path / "q.onnx"]
    assert "give --data" in pare_error("quantize", model, *options)


def test_scores_are_not_drowned_by_the_boxes_beside_them(tmp_path):
    net, units = Net(), np.array([1, 1, 3000.0]).reshape(1, 3, 1, 1)
    boxes = net.op("Mul", net.op("Conv", net.op("Tanh", "x"), net.noise(4, 3, 1, 1)), 300.0)
    scores = net.op("Sigmoid", net.op("Conv", "x", 3 * net.noise(2, 3, 1, 1) / units))
    model = net.save(tmp_path / "m.onnx", net.op("Concat", boxes, scores, axis=1))
    inputs = (net.noise(16, 3, 16, 16) * units).astype(np.float32)
    np.save(tmp_path / "x.npy", inputs)
    pare("quantize", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "q.onnx")
    exact, rough = (run_onnxruntime(path, inputs) for path in (model, tmp_path / "q.onnx"))
    assert rms_error(rough[:, 4:], exact[:, 4:]) < 0.05


def test_rows_in_another_order_are_no_error(tmp_path):
    net = Net()
    features = net.op("Flatten", net.op("Conv", net.conv("x", 3, 8), net.noise(1, 8, 1, 1)))
    _, order = net.op("TopK", features, [100], count=2)
    model = net.save(tmp_path / "m.onnx", net.op("Gather", net.noise(256, 4), order))
    photos = write_photos(tmp_path / "photos")
    result = pare("quantize", model, "--data", photos, *UNIT, "-o", tmp_path / "q.onnx")
    assert result["float_layers"] == [] and 0 < result["output_error"] < 0.05


def test_a_tensor_that_was_always_zero_gets_no_made_up_range(tmp_path):
    net = Net()
    rare = net.op("Relu", net.op("Conv", "x", np.ones((4, 3, 1, 1)), np.full(4, -10.0)))
    model = net.save(tmp_path / "m.onnx", net.op("Conv", rare, net.noise(4, 4, 1, 1)))
    np.save(tmp_path / "x.npy", net.random.random((8, 3, 16, 16), np.float32))
    done = run("pare", "quantize", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "q.onnx")
    assert re.search(r"'Relu1_0' was zero .* 'Conv2_0' stays in float", done.stderr)

    for value, cause in ((0.5, "one flat value"), (np.nan, "not finite")):
        np.save(tmp_path / "x.npy", np.full((8, 3, 16, 16), value, np.float32))
        command = ["calibrate", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "ranges"]
        assert cause in pare_error(*command)


def test_fp16_leaves_in_fp32_what_would_pass_the_tolerance(tmp_path):
    net = Net()
    shifted = net.op("Conv", "x", net.noise(4, 3, 1, 1), np.full(4, 300.0))
    model = net.save(tmp_path / "m.onnx", net.conv(net.op("Sub", shifted, 300.0), 4, 4))
    done = run("pare", "export", model, "--precision", "fp16", "-o", tmp_path / "h.onnx", "--json")
    result = json.loads(done.stdout)
    assert result["output_error"] <= 0.01 and "warning" not in done.stderr
    inputs = net.noise(2, 3, 16, 16).astype(np.float32)
    exact, rough = (run_onnxruntime(path, inputs) for path in (model, tmp_path / "h.onnx"))
    assert rms_error(rough, exact) < 0.01


def test_pooling_over_the_whole_map_follows_a_new_size(tmp_path):
    net = Net()
    pooled = net.op("AveragePool", net.conv("x", 3, 8), kernel_shape=[16, 16])
    scores = net.op("Gemm", net.op("Reshape", pooled, [-1, 8]), net.noise(8, 3))
    model = net.save(tmp_path / "m.onnx", scores, shape=(1, 3, 16, 16))
    pare("export", model, "--shape", "1x3x24x40", "-o", tmp_path / "e.onnx")
    data = write_classes(tmp_path / "data", 32)
    pare("train", model, "--data", data, "--size", 32, "--epochs", 1, "-o", tmp_path / "t.onnx")
    assert run_onnxruntime(tmp_path / "t.onnx", np.ones((1, 3, 32, 32), np.float32)).shape == (1, 3)

    # A window that kept its size would not see this corner.
    inputs = np.zeros((1, 3, 24, 40), np.float32)
    dark = run_onnxruntime(tmp_path / "e.onnx", inputs)
    inputs[..., 20:, 36:] = 10
    assert (
        dark.shape == (1, 3)
        and rms_error(run_onnxruntime(tmp_path / "e.onnx", inputs), dark) > 0.01
    )


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        ([-1, 8, 16, 16], "1x3x32x32"),
        ([1, 8, -1, 16], "1x3x16x32"),
        ([1, 2, 4, 16, 16], "1x3x8x32"),
    ],
)
def test_a_reshape_that_would_mix_axes_refuses_a_new_size(tmp_path, target, shape):
    net = Net()
    y = net.op("Tanh", net.op("Reshape", net.conv("x", 3, 8), target))
    model = net.save(tmp_path / "m.onnx", y, shape=(1, 3, 16, 16))
    assert "has the old size" in pare_error("export", model, "--shape", shape, "-o", tmp_path / "e")


def test_a_reshape_that_joins_the_pixels_takes_a_new_size(tmp_path):
    net = Net()
    y = net.op("Reshape", net.conv("x", 3, 8), [1, 8, -1])
    model = net.save(tmp_path / "m.onnx", y, shape=(1, 3, 16, 16))
    pare("export", model, "--shape", "1x3x8x24", "-o", tmp_path / "e.onnx")
    assert session(tmp_path / "e.onnx").get_outputs()[0].shape == [1, 8, 192]


def test_pixels_that_spill_into_the_batch_are_no_answers(tmp_path):
    net = Net()
    pooled = net.op("AveragePool", "x", kernel_shape=[16, 16], strides=[16, 16])
    scores = net.op("Softmax", net.op("Reshape", pooled, [-1, 3]))
    model = net.save(tmp_path / "m.onnx", scores, shape=("n", 3, "h", "w"))
    photo = write_photo(tmp_path / "a.png")
    assert "not one row for each image" in pare_error("predict", model, photo, *UNIT)
