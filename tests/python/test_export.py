"""pare export: simplification, opsets, shapes, half precision and samples."""

import json

import numpy as np
import onnx
import onnxsim
import pytest
from harness import pare, pare_error, relative_error, run
from onnx import TensorProto, helper
from peers import check_file, rms_error, run_onnxruntime, run_pare, session
from PIL import Image
from random_graphs import BLOCKS, random_graph
from small_classifier import CLASSES, save_graph, write_classifier, write_images
from test_foreign_models import MODELS, noise

OPSETS = range(11, 24)


def floats(name, *dims):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)


def operators_of(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def input_dims(path):
    dims = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    return [dim.dim_value or None for dim in dims]


@pytest.mark.parametrize("seed", range(2 * len(BLOCKS)))
def test_every_opset_gives_the_same_answers(seed, tmp_path):
    source, path = tmp_path / "source.onnx", tmp_path / "exported.onnx"
    x = random_graph(seed, source, block_count=1 + seed % 3)
    expected = run_onnxruntime(source, x, optimizes=False)
    for opset in (11, OPSETS[1 + seed % (len(OPSETS) - 1)]):
        pare("export", source, "-o", path, "--opset", opset)
        assert [entry.version for entry in onnx.load(path).opset_import] == [opset]
        actual = run_onnxruntime(check_file(path), x, optimizes=False)
        assert relative_error(actual, expected) < 1e-4, opset


@pytest.mark.parametrize("seed", range(2 * len(BLOCKS)))
def test_half_precision_runs_everywhere(seed, tmp_path):
    source, path = tmp_path / "source.onnx", tmp_path / "half.onnx"
    x = random_graph(seed, source, block_count=1 + seed % 2)
    pare("export", source, "-o", path, "--precision", "fp16")
    expected = run_onnxruntime(source, x, optimizes=False)
    assert rms_error(run_onnxruntime(check_file(path), x), expected) < 0.02
    assert rms_error(run_pare(path, x, folder=tmp_path)[0], expected) < 0.02


def test_an_opset_too_old_for_the_model_is_refused(tmp_path):
    source = write_classifier(tmp_path / "source.onnx")
    images = write_images(tmp_path / "images", 2)
    pare("quantize", source, "--data", images, "-o", tmp_path / "int8.onnx")
    out = tmp_path / "out.onnx"
    assert "opset 13" in pare_error("export", tmp_path / "int8.onnx", "-o", out, "--opset", 11)
    assert "quantized" in pare_error(
        "export", tmp_path / "int8.onnx", "-o", out, "--precision", "fp16"
    )
    assert not list(tmp_path.glob("out*"))


def write_overflowing(path):
    """Its tensor `large` reaches 1e5 and more, between two ordinary layers."""
    random = np.random.default_rng(0)
    weights = {
        "first": random.normal(0, 0.2, (64, 3, 3, 3)).astype(np.float32),
        "up": random.normal(0, 1e4, (8, 64, 1, 1)).astype(np.float32),
        "down": random.normal(0, 1e-5, (64, 8, 1, 1)).astype(np.float32),
        "last": random.normal(0, 0.2, (64, 64, 3, 3)).astype(np.float32),
    }
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "up"], ["raw"], name="up"),
        helper.make_node("Relu", ["raw"], ["large"]),
        helper.make_node("Conv", ["large", "down"], ["c"], name="down"),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("Conv", ["d", "last"], ["y"], name="last"),
    ]
    return save_graph(
        path, nodes, [floats("x", "N", 3, 8, 8)], [floats("y", "N", 64, 4, 4)], weights
    )


@pytest.mark.parametrize("precision", ["fp16", "mixed"])
def test_a_tensor_too_large_for_fp16_stays_fp32_and_is_named(precision, tmp_path):
    source, path = write_overflowing(tmp_path / "source.onnx"), tmp_path / "half.onnx"
    x = 2 * np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    command = ["export", source, "-o", path, "--precision", precision, "--data", tmp_path / "x.npy"]
    result = pare(*command)
    peaks = {entry["name"]: entry["peak"] for entry in result["large_tensors"]}
    assert peaks["large"] > 1e5
    assert {"up", "down"} <= set(result["fp32_nodes"]) and "last" not in result["fp32_nodes"]
    assert "Too large for fp16: large" in run("pare", *command).stdout
    inferred = onnx.shape_inference.infer_shapes(onnx.load(check_file(path))).graph.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in inferred}
    assert types["large"] == TensorProto.FLOAT and TensorProto.FLOAT16 in types.values()
    assert path.stat().st_size < 0.55 * source.stat().st_size
    expected = run_onnxruntime(source, x)
    assert rms_error(run_onnxruntime(path, x), expected) < 0.01
    assert rms_error(run_pare(path, x, folder=tmp_path)[0], expected) < 0.01


def test_mixed_precision_keeps_the_nodes_that_lose_digits(tmp_path):
    """The sum of a large offset leaves fp16 no digits for the signal, which is then recovered."""
    random = np.random.default_rng(0)
    weights = {
        "first": random.normal(0, 0.2, (8, 3, 3, 3)).astype(np.float32),
        "offset": np.full(8, 3000, np.float32),
        "last": random.normal(0, 0.2, (8, 8, 3, 3)).astype(np.float32),
        "back": np.float32(3000),
    }
    nodes = [
        helper.make_node("Conv", ["x", "first", "offset"], ["a"], name="first"),
        helper.make_node("Abs", ["a"], ["b"]),
        helper.make_node("Sub", ["b", "back"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("Conv", ["d", "last"], ["y"], name="last"),
    ]
    inputs, outputs = [floats("x", "N", 3, 8, 8)], [floats("y", "N", 8, 4, 4)]
    source = save_graph(tmp_path / "source.onnx", nodes, inputs, outputs, weights)
    x = random.normal(size=(8, 3, 8, 8)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    command = ["export", source, "-o", tmp_path / "half.onnx", "--data", tmp_path / "x.npy"]
    assert "first" in pare(*command, "--precision", "fp16")["fp32_nodes"]
    result = pare(*command, "--precision", "mixed")
    assert "first" in result["fp32_nodes"] and "last" not in result["fp32_nodes"]
    assert rms_error(run_onnxruntime(tmp_path / "half.onnx", x), run_onnxruntime(source, x)) < 0.01
    assert "needs --data" in pare_error(*command[:4], "--precision", "mixed", status=2)


def write_with_computed_shape(path):
    """A classifier that flattens as x.view(x.size(0), -1) is exported."""
    random = np.random.default_rng(0)
    weights = {
        "first": random.normal(0, 0.2, (32, 3, 3, 3)).astype(np.float32),
        "second": random.normal(0, 0.1, (32, 32, 3, 3)).astype(np.float32),
        "head": random.normal(0, 0.3, (32, len(CLASSES))).astype(np.float32),
        "zero": np.array([0]),
        "rest": np.array([-1]),
    }
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "second"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("GlobalAveragePool", ["d"], ["pooled"]),
        helper.make_node("Shape", ["pooled"], ["shape"]),
        helper.make_node("Gather", ["shape", "zero"], ["batch"]),
        helper.make_node("Concat", ["batch", "rest"], ["target"], axis=0),
        helper.make_node("Reshape", ["pooled", "target"], ["flat"]),
        helper.make_node("Gemm", ["flat", "head"], ["y"]),
    ]
    inputs, outputs = [floats("x", "N", 3, 12, 12)], [floats("y", "N", len(CLASSES))]
    return save_graph(path, nodes, inputs, outputs, weights, {"pare.classes": json.dumps(CLASSES)})


def test_a_computed_shape_keeps_its_batch_through_every_step(tmp_path):
    path = write_with_computed_shape(tmp_path / "source.onnx")
    data = ["--data", write_images(tmp_path / "images", 6)]
    x = np.random.default_rng(0).normal(size=(8, 3, 12, 12)).astype(np.float32)
    for step, *options in (
        ["train", *data, "--epochs", 1],
        ["prune", "--keep-macs", 0.6],
        ["export"],
        ["quantize", *data],
        ["export"],
        ["compile"],
    ):
        source, path = path, path.with_stem(f"{path.stem}-{step}")
        pare(step, source, "-o", path, *options)
        singles = np.concatenate([run_pare(path, item[None], folder=tmp_path)[0] for item in x])
        for size in (3, 8):
            assert (
                relative_error(run_pare(path, x[:size], folder=tmp_path)[0], singles[:size]) < 1e-5
            )
            if step != "compile":
                assert relative_error(run_onnxruntime(path, x[:size]), singles[:size]) < 0.03
        assert step != "export" or "Shape" not in operators_of(path)


def test_the_size_and_the_batch_can_be_set(tmp_path):
    source = write_classifier(tmp_path / "source.onnx", side="side")
    sized, fixed, freed = (tmp_path / f"{name}.onnx" for name in ("sized", "fixed", "freed"))
    pare("export", source, "-o", sized, "--shape", "1x3x20x24")
    pare("export", sized, "-o", fixed, "--batch-size", 4)
    pare("export", fixed, "-o", freed, "--dynamic-batch")
    assert input_dims(sized) == input_dims(freed) == [None, 3, 20, 24]
    assert input_dims(fixed) == [4, 3, 20, 24]
    x = noise((4, 3, 20, 24))
    expected = run_onnxruntime(source, x)
    assert relative_error(run_onnxruntime(check_file(fixed), x), expected) < 1e-5
    assert relative_error(run_onnxruntime(check_file(freed), x[:3]), expected[:3]) < 1e-5

    pare("export", sized, "-o", freed, "--shape", "1x3x10x10")
    assert input_dims(freed) == [None, 3, 10, 10]
    assert "at that shape" in pare_error("export", sized, "-o", freed, "--shape", "1x3x2x2")
    assert "--batch-size 2" in pare_error(
        "export", sized, "-o", freed, "--shape", "2x3x9x9", status=2
    )


def test_a_sample_holds_what_onnxruntime_computes(tmp_path):
    source, path = write_classifier(tmp_path / "source.onnx"), tmp_path / "exported.onnx"
    folder = tmp_path / "the sample"
    images = write_images(tmp_path / "images", 1)
    pare("export", source, "-o", path, "--sample", folder, "--data", images)
    index = json.loads((folder / "index.json").read_text())
    model = onnx.load(path)
    names = [entry["name"] for entry in index["activations"]]
    assert names == [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    onnx.save(model, tmp_path / "tapped.onnx")
    feed = {entry["name"]: np.load(folder / entry["file"]) for entry in index["inputs"]}
    for entry in index["outputs"] + index["activations"]:
        (expected,) = session(tmp_path / "tapped.onnx").run([entry["name"]], feed)
        assert relative_error(np.load(folder / entry["file"]), expected) < 1e-5


@pytest.mark.slow
def test_a_quantized_model_that_is_slower_is_reported(tmp_path):
    """Finding the range and rounding take several times as long as this layer's one product."""
    node = helper.make_node("Conv", ["x", "w"], ["y"], group=64)
    inputs, outputs = [floats("x", "N", 64, 64, 64)], [floats("y", "N", 64, 64, 64)]
    weights = {"w": np.ones((64, 1, 1, 1), np.float32)}
    source = save_graph(tmp_path / "float.onnx", [node], inputs, outputs, weights)
    done = run("pare", "quantize", source, "--dynamic", "-o", tmp_path / "int8.onnx")
    assert "slower than the float one" in done.stderr


def test_resize_follows_its_scale_rather_than_the_rounded_size(tmp_path):
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear")
    scales = {"scales": np.array([1, 1, 2.5, 2.5], np.float32)}
    inputs, outputs = [floats("x", 1, 1, 3, 3)], [floats("y", 1, 1, 7, 7)]
    source = save_graph(tmp_path / "source.onnx", [node], inputs, outputs, scales)
    pare("export", source, "-o", tmp_path / "exported.onnx", "--opset", 11)
    x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    for y in (
        run_pare(source, x, folder=tmp_path)[0],
        run_onnxruntime(tmp_path / "exported.onnx", x),
    ):
        assert y.shape == (1, 1, 7, 7)
        assert y[0, 0, 0] == pytest.approx([0, 0.1, 0.5, 0.9, 1.3, 1.7, 2], abs=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_no_more_nodes_stay_than_onnxsim_leaves(name, sample_data, tmp_path):
    source = sample_data("foreign-models") / MODELS[name][0]
    result = pare("export", source, "-o", tmp_path / "exported.onnx")
    theirs = [
        node
        for node in onnxsim.simplify(onnx.load(source))[0].graph.node
        if node.op_type != "Constant"
    ]
    print(name, result["nodes"], len(theirs))
    assert result["nodes"] == len(operators_of(tmp_path / "exported.onnx")) <= 1.05 * len(theirs)


FORMS = {
    "fp16": ["export", "--precision", "fp16"],
    "int8": ["quantize"],
    "int16": ["quantize", "--weights", "int16"],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_foreign_models_agree_in_every_precision(name, form, sample_data, tmp_path):
    file, shapes, largest = MODELS[name]
    _, *dims = shapes[0]
    channels_last = dims[-1] == 3
    size = (dims[1], dims[0]) if channels_last else (dims[2], dims[1])
    photos = sorted(sample_data("imagenet-sample").rglob("*.[jJ][pP]*[gG]"))[::97][:3]
    x = np.stack([Image.open(photo).convert("RGB").resize(size) for photo in photos])
    x = (x if channels_last else x.transpose(0, 3, 1, 2)).astype(np.float32) * (largest / 255)
    np.save(tmp_path / "x.npy", x)
    path = tmp_path / f"{form}.onnx"
    step, *options = FORMS[form]
    pare(
        step,
        sample_data("foreign-models") / file,
        "-o",
        path,
        "--data",
        tmp_path / "x.npy",
        *options,
    )
    feed = {onnx.load(check_file(path)).graph.input[0].name: x[:1]}
    fused, literal = (session(path, optimizes=each).run(None, feed) for each in (True, False))
    ours = run_pare(path, x[:1], folder=tmp_path)

    # One rounding that falls the other way spreads, also between ONNX Runtime's own two modes.
    # The outputs count together, as without a face in the picture YuNet's scores are all near 0.
    fused, literal, ours = (np.concatenate(each, axis=None) for each in (fused, literal, ours))
    spread, error = rms_error(fused, literal), rms_error(ours, fused)
    print(name, form, error, spread)
    assert error < (0.01 if form == "fp16" else max(0.02, 2 * spread))
