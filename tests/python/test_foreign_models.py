"""Models that other frameworks exported, and the forms that such files take."""

import re

import numpy as np
import onnx
import pytest
from harness import BUILD, INSTRUCTION_SETS, pare, pare_error, relative_error, run
from onnx import TensorProto, helper, numpy_helper
from peers import check_file, quantize_with_onnxruntime, run_onnxruntime, run_pare, run_raw, session
from random_graphs import Sketch, random_graph

# The file, the shapes to try, and the largest pixel value.
MODELS = {
    "yunet": ("yunet/yunet_n_dynamic.onnx", [(1, 3, 320, 320), (3, 3, 96, 160)], 255),
    "road": ("road-segmentation/model_float32.onnx", [(1, 512, 896, 3)], 255),
    "text": ("ppocr-cls/ch_ppocr_mobile_v2.0_cls_infer.onnx", [(1, 3, 48, 192), (5, 3, 50, 77)], 1),
}


def noise(shape, largest=1):
    return np.random.default_rng(0).uniform(0, largest, shape).astype(np.float32)


def methods_of(path, *options):
    rows = pare("bench", path, "--profile", "--iterations", 1, "--warmup", 0, *options)["profile"]
    return [method for row in rows for method in row["method"].split("+")]


@pytest.mark.parametrize("name", MODELS)
def test_one_engine_agrees_at_every_shape(name, sample_data, tmp_path):
    file, shapes, largest = MODELS[name]
    path, engine = sample_data("foreign-models") / file, tmp_path / "model.engine"
    pare("compile", path, "-o", engine, "--shape", "x".join(map(str, shapes[0])))
    assert "reference" not in methods_of(engine)
    pare("export", path, "-o", tmp_path / "exported.onnx")
    source, exported = session(path), session(check_file(tmp_path / "exported.onnx"))
    for shape in shapes:
        feed = {source.get_inputs()[0].name: noise(shape, largest)}
        results = [exported.run(None, feed)]
        for isa in INSTRUCTION_SETS:
            results.append(run_pare(engine, *feed.values(), folder=tmp_path, env={"PARE_ISA": isa}))
        for index, expected in enumerate(source.run(None, feed)):
            assert max(relative_error(outputs[index], expected) for outputs in results) < 1e-3


def test_a_dynamic_size_needs_a_shape_only_for_timing(sample_data, tmp_path):
    path, engine = sample_data("foreign-models") / MODELS["yunet"][0], tmp_path / "model.engine"
    assert "--shape" in run("pare", "compile", path, "-o", engine).stderr
    assert "give its size with --shape" in pare_error("bench", engine)
    small, large = (
        pare("bench", engine, "--iterations", 1, "--shape", shape)
        for shape in ("2,3,32,64", "input=1x3x64x64")
    )
    assert (small["batch_size"], 2 * small["macs"]) == (2, large["macs"])
    assert pare("analyze", path, "--shape", "1x3x64x64")["macs"] == large["macs"]
    for shape, text in (
        ("1x4x64x64", "takes the shape"),
        ("1x3x64x", "sizes such as"),
        ("y=1", "no input"),
    ):
        assert text in pare_error("bench", engine, "--shape", shape, status=2)


@pytest.mark.parametrize("variant", range(4))
def test_files_of_onnxruntimes_quantizer_run_in_integers(variant, tmp_path):
    sketch = Sketch(0)
    sketch.sizes["x"] = (3, 12, 13)
    top = sketch.node("Relu", sketch.conv("x", 20, kernel=3))
    top = sketch.node("Add", top, sketch.conv(top, 20, groups=20, kernel=3))
    top = sketch.node("Concat", top, sketch.node("Sigmoid", top), axis=1)
    top = sketch.node("MaxPool", top, kernel_shape=[2, 2])
    top = sketch.node("Mul", top, sketch.node("GlobalAveragePool", top))
    top = sketch.node("Flatten", sketch.node("GlobalAveragePool", top))
    top = sketch.node("Gemm", top, sketch.noise(40, 9), sketch.noise(9))
    x = noise((4, 3, 12, 13))
    path = quantize_with_onnxruntime(sketch.save(tmp_path / "float.onnx", [top]), x, variant)
    (actual,) = run_pare(path, x, folder=tmp_path)
    # Without VNNI, asking for exact sums makes the weights uint8, which int8 operators refuse.
    expected = run_onnxruntime(path, x, exact_integers=variant != 3)
    assert relative_error(actual, expected) < 0.02
    rows = pare("bench", path, "--profile", "--iterations", 1)["profile"]
    assert [row["method"] for row in rows if row["precision"] != "int8"] == ["quantize", "convert"]


def test_transposes_of_an_nhwc_model_are_removed(tmp_path):
    sketch = Sketch(0)
    sketch.sizes["x"] = (9, 8, 6)
    top = "x"
    for _ in range(3):
        planes = sketch.node("Transpose", top, perm=[0, 3, 1, 2], size=(6, 9, 8))
        result = sketch.node("Transpose", sketch.conv(planes, 6), perm=[0, 2, 3, 1])
        result = sketch.node("Add", sketch.node("Mul", result, sketch.noise(6)), sketch.noise(6))
        top = sketch.node("Relu", result if top == "x" else sketch.node("Add", top, result))
    path, x = sketch.save(tmp_path / "model.onnx", [top]), noise((2, 9, 8, 6))
    assert relative_error(run_pare(path, x, folder=tmp_path)[0], run_onnxruntime(path, x)) < 1e-5
    assert methods_of(path) == ["direct"] * 3
    pare("export", path, "-o", tmp_path / "exported.onnx")
    assert [n.op_type for n in onnx.load(tmp_path / "exported.onnx").graph.node].count(
        "Transpose"
    ) == 2


def test_raw_pixels_and_unusual_parameters_stay_on_the_kernels(tmp_path):
    sketch = Sketch(0)
    sketch.sizes["x"] = (3, 6, 7)
    top = sketch.node("Div", sketch.node("Cast", "x", to=TensorProto.FLOAT), 255.0)
    stored = sketch.random.integers(-127, 127, (3, 3, 3, 20), np.int8)
    weights = sketch.node(
        "DequantizeLinear", stored, np.full(20, 0.01), np.zeros(20, np.int8), axis=3
    )
    top = sketch.node("Conv", top, sketch.node("Transpose", weights, perm=[3, 2, 0, 1]))
    top = sketch.node("Gemm", sketch.node("Flatten", top), sketch.noise(400, 9), [0.5])
    model = onnx.load(sketch.save(tmp_path / "model.onnx", [top]))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(model, path := tmp_path / "model.onnx")
    x = noise((2, 3, 6, 7), 255).astype(np.uint8)
    expected = run_onnxruntime(path, x, optimizes=False)
    assert relative_error(run_pare(path, x, folder=tmp_path)[0], expected) < 1e-5
    assert "reference" not in methods_of(path)


def test_layer_normalization_of_old_opsets_is_recognised(tmp_path):
    sketch = Sketch(0)
    sketch.sizes["x"] = (5, 37)
    centered = sketch.node("Sub", "x", sketch.node("ReduceMean", "x", axes=[-1]))
    variance = sketch.node("ReduceMean", sketch.node("Pow", centered, 2.0), axes=[-1])
    top = sketch.node("Div", centered, sketch.node("Sqrt", sketch.node("Add", variance, 0.01)))
    top = sketch.node("Add", sketch.node("Mul", top, sketch.noise(37)), sketch.noise(37))
    path, x = sketch.save(tmp_path / "model.onnx", [top]), noise((2, 5, 37))
    assert relative_error(run_pare(path, x, folder=tmp_path)[0], run_onnxruntime(path, x)) < 1e-5
    assert methods_of(path) == ["layer_norm"]


def test_external_data_is_read_from_the_models_folder_alone(tmp_path):
    x = random_graph(1, tmp_path / "whole.onnx", 2)
    path = tmp_path / "model folder" / "model.onnx"
    path.parent.mkdir()
    model = onnx.load(tmp_path / "whole.onnx")
    onnx.save(model, path, save_as_external_data=True, location="données.bin", size_threshold=0)
    (actual,) = run_pare(path, x, folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(tmp_path / "whole.onnx", x)) < 1e-4

    weights = (path.parent / "données.bin").rename(tmp_path / "données.bin")
    assert "données.bin" in pare_error("analyze", path)
    (path.parent / "données.bin").write_bytes(weights.read_bytes()[:50])
    assert "données.bin" in pare_error("analyze", path)
    model = onnx.load(path, load_external_data=False)
    for constant in model.graph.initializer:
        constant.external_data[0].value = "../données.bin"
    path.write_bytes(model.SerializeToString())
    assert "folder" in pare_error("analyze", path).replace("model folder", "")


def test_running_allocates_nothing(tmp_path):
    """glibc's libmemusage counts the calls. TopK and Erf stand for the plain operators."""
    x = random_graph(2, tmp_path / "model.onnx", 8)
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.initializer.append(numpy_helper.from_array(np.array([1]), "k"))
    model.graph.node.append(helper.make_node("Erf", [model.graph.output[0].name], ["erf"]))
    model.graph.node.append(helper.make_node("TopK", ["erf", "k"], ["best", "place"], axis=1))
    model.graph.output.append(helper.make_tensor_value_info("best", TensorProto.FLOAT, None))
    onnx.save(model, tmp_path / "model.onnx")
    pare("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.engine", "--no-tune")
    counts = []
    for runs in (1, 9):
        _, report = run_raw(
            [BUILD / "run_tensors"],
            tmp_path / "model.engine",
            x,
            runs,
            env={"LD_PRELOAD": "libmemusage.so"},
        )
        counts.append(re.findall(r"(\w*alloc|free)\|\S*\s+(\d+)", report))
    assert len(counts[0]) == 4 and counts[0] == counts[1]
