"""A foreign model's task and preprocessing come from evidence, or the command stops."""

import ast
import json

import numpy as np
import pytest
from data_support import put_classes
from foreign import ULTRALYTICS, Net, metadata_of, write_identity, write_photo, write_photos
from harness import import_peer, pare, pare_error, run
from peers import run_onnxruntime
from PIL import Image
from serving import served

CHOICES = "--preprocess imagenet|unit|symmetric|bytes|bytes-bgr|caffe"
UNIT = ["--preprocess", "unit"]
CONVENTIONS = {
    "imagenet": lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "unit": lambda x: x / 255,
    "symmetric": lambda x: x / 127.5 - 1,
    "bytes": lambda x: x,
    "bytes-bgr": lambda x: x[..., ::-1],
    "caffe": lambda x: x[..., ::-1] - [103.939, 116.779, 123.68],
}


def planes(pixels):
    return np.asarray(pixels, np.float32).transpose(2, 0, 1)[None]


def answer(model, photo, *options):
    return pare("predict", model, photo, *options)["predictions"][0]


def raw_output(model, photo, *options):
    (output,) = answer(model, photo, *options)["outputs"]
    return np.reshape(output["values"], output["shape"])


@pytest.fixture
def photo(tmp_path):
    return write_photo(tmp_path / "photo.png")


@pytest.mark.parametrize("name", CONVENTIONS)
def test_each_convention_gives_its_pixels(tmp_path, photo, name):
    found = raw_output(write_identity(tmp_path / "m.onnx"), photo, "--preprocess", name)
    wanted = planes(CONVENTIONS[name](np.asarray(Image.open(photo), float)))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_standardizing_takes_each_images_own_statistics(tmp_path, photo):
    model, pixels = write_identity(tmp_path / "m.onnx"), planes(Image.open(photo))
    pare("compile", model, "--standardize", "-o", tmp_path / "m.engine")
    wanted = (pixels - pixels.mean()) / pixels.std()
    np.testing.assert_allclose(raw_output(tmp_path / "m.engine", photo), wanted, atol=1e-5)


def test_commands_with_images_stop_and_list_the_choices(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.dense(1000))
    photos, out = write_photos(tmp_path / "photos"), tmp_path / "out"
    for command in (
        ["predict", model, photos],
        ["predict", model, photos, "--resize", "stretch"],
        ["calibrate", model, "--data", photos, "-o", out],
        ["quantize", model, "--data", photos, "-o", out],
        ["prune", model, "--data", photos, "--keep-macs", 0.5, "-o", out],
        ["export", model, "--data", photos, "-o", out],
        ["export", model, "--color", "bgr", "-o", out],
        ["optimize", model, "--data", photos, "--max-drop", 1, "-o", out],
        ["train", model, "--data", photos, "--teacher", "self", "--unlabelled", "-o", out],
    ):
        assert CHOICES in pare_error(*command), command
        assert not out.exists()


def test_labels_alone_store_no_preprocessing(tmp_path, photo):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.dense(2))
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    pare("export", model, "--labels", tmp_path / "names.txt", "-o", tmp_path / "named.onnx")
    assert "pare.preprocess" not in metadata_of(tmp_path / "named.onnx")
    assert answer(tmp_path / "named.onnx", photo, *UNIT)["class"] in ("cat", "dog")


def write_colour_namer(folder, convention):
    """The nearest of eight colours, as that convention gives them, and images of each."""
    colours = np.array([[r, g, b] for r in (190, 220) for g in (30, 60) for b in (70, 100)], float)
    for label, colour in enumerate(colours):
        for i in range(8):
            write_photo(folder / "data" / "val" / f"c{label}" / f"{i}.png", colour=colour, seed=i)
    centres = CONVENTIONS[convention](colours)
    net = Net()
    scores = net.op("Gemm", net.means(), 2 * centres.T, -(centres**2).sum(1))
    return net.save(folder / "m.onnx", scores)


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_trial_on_labels_finds_the_convention_and_stores_it(tmp_path, name):
    model = write_colour_namer(tmp_path, name)
    done = run("pare", "export", model, "--data", tmp_path / "data", "-o", tmp_path / "e.onnx")
    assert f"--preprocess {name} is clearly the most accurate" in done.stderr
    assert pare("evaluate", tmp_path / "e.onnx", "--data", tmp_path / "data")["top1"] == 1


def test_a_cache_brings_the_preprocessing_that_it_was_made_with(tmp_path):
    net = Net()
    model, cache = net.save(tmp_path / "m.onnx", net.dense(4)), tmp_path / "ranges"
    options = ["--data", write_photos(tmp_path / "photos"), "--preprocess", "caffe"]
    pare("calibrate", model, *options, "-o", cache)
    pare("quantize", model, "--calibration", cache, "-o", tmp_path / "two.onnx")
    pare("quantize", model, *options, "-o", tmp_path / "one.onnx")
    assert (tmp_path / "two.onnx").read_bytes() == (tmp_path / "one.onnx").read_bytes()


def test_a_tie_in_the_trial_stops_with_the_accuracies(tmp_path):
    for label, colour in enumerate([(200, 0, 0), (0, 200, 0)]):
        for i in range(20):
            write_photo(tmp_path / "data" / "val" / f"c{label}" / f"{i}.png", colour=colour, seed=i)
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Gemm", net.means(), np.eye(3, 2)))
    message = pare_error("evaluate", model, "--data", tmp_path / "data")
    assert "unit 100.00%, symmetric 100.00%" in message and CHOICES in message


@pytest.mark.parametrize(
    ("count", "ending", "is_classifier"),
    [
        (1000, None, True),
        (1001, None, True),
        (5, "Softmax", True),
        (5, "LogSoftmax", True),
        (512, None, False),
        (2, None, False),
        (1000, "Tanh", False),
        (3, "Sigmoid", False),
        (1, "Sigmoid", False),
    ],
)
def test_a_model_is_a_classifier_only_on_evidence(tmp_path, photo, count, ending, is_classifier):
    net = Net()
    scores = net.dense(count)
    model = net.save(tmp_path / "m.onnx", net.op(ending, scores) if ending else scores)
    exact = run_onnxruntime(model, planes(Image.open(photo)) / 255)
    if is_classifier:
        assert answer(model, photo, *UNIT, "--resize", "stretch")["index"] == exact.argmax()
    else:
        np.testing.assert_allclose(raw_output(model, photo, *UNIT), exact, atol=1e-5)


def test_a_final_sigmoid_gets_no_softmax(tmp_path, photo):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Sigmoid", net.dense(3)))
    found = answer(model, photo, *UNIT, "--task", "classify", "--resize", "stretch")
    exact = run_onnxruntime(model, planes(Image.open(photo)) / 255)[0]
    np.testing.assert_allclose([x["score"] for x in found["top"]], np.sort(exact)[::-1], atol=1e-5)
    raw = answer(model, photo, *UNIT)
    assert (raw["index"], raw["score"]) == (found["index"], found["score"])

    net = Net()
    single = net.save(tmp_path / "one.onnx", net.op("Sigmoid", net.dense(1)))
    assert "one score" in pare_error("predict", single, photo, *UNIT, "--task", "classify")


def spelled_softmax(net, logits):
    powers = net.op("Exp", logits)
    return net.op("Div", powers, net.op("ReduceSum", powers, [1]))


def ensemble(net, logits):
    both = net.op("Add", net.op("Softmax", logits), net.op("Softmax", net.dense(4)))
    return net.op("Mul", both, 0.5)


ENDINGS = {
    "spelled out": spelled_softmax,
    "ensemble": ensemble,
    "exp": lambda net, logits: net.op("Exp", net.op("LogSoftmax", logits)),
    "clipped": lambda net, logits: net.op("Clip", net.op("Sigmoid", logits), 1e-7, 0.9999),
    "hard": lambda net, logits: net.op("HardSigmoid", logits),
    "part": lambda net, logits: net.op("Slice", net.op("Softmax", logits), [1], [4], [1]),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_probabilities_get_no_second_softmax(tmp_path, photo, ending):
    net, engine = Net(), tmp_path / "m.engine"
    model = net.save(tmp_path / "m.onnx", ENDINGS[ending](net, net.dense(4)))
    options = [*UNIT, "--task", "classify", "--resize", "stretch"]
    pare("compile", model, *options, "-o", engine)
    exact = np.sort(run_onnxruntime(model, planes(Image.open(photo)) / 255)[0])[::-1]
    for found in (answer(model, photo, *options), answer(engine, photo)):
        np.testing.assert_allclose([x["score"] for x in found["top"]], exact, atol=1e-5)


@pytest.mark.parametrize("ending", ["ensemble", "clipped"])
def test_probabilities_are_not_trained_as_logits(tmp_path, ending):
    net, data = Net(), put_classes(tmp_path / "data", 5, "abcd")
    model = net.save(tmp_path / "m.onnx", ENDINGS[ending](net, net.dense(4)))
    assert "logits" in pare_error("train", model, "--data", data, "-o", tmp_path / "t.onnx")


@pytest.mark.parametrize(
    "shape, order", [(("n", 3, 16, 16), [0, 2, 3, 1]), (("n", 16, 16, 3), [0, 3, 1, 2])]
)
def test_a_segmenters_classes_need_not_lie_where_its_channels_do(tmp_path, shape, order):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Transpose", "x", perm=order), shape=shape)
    green = write_photo(tmp_path / "green.png", colour=(0, 200, 0))
    found = answer(model, green, *UNIT, "--task", "segment")["classes"]
    assert [(x["index"], x["share"]) for x in found] == [(1, 1)]


def test_a_deviation_of_bytes_needs_its_pixel_range(tmp_path, photo):
    command = ["predict", write_identity(tmp_path / "m.onnx"), photo, "--std", 255]
    assert "--pixel-range 255" in pare_error(*command, status=2)
    pare(*command, "--pixel-range", 255)


def test_training_on_labels_turns_a_final_sigmoid_into_a_softmax(tmp_path):
    for label, colour in enumerate([(200, 0, 0), (0, 200, 0)]):
        for i in range(10):
            write_photo(tmp_path / "data" / f"c{label}" / f"{i}.png", colour=colour, seed=i)
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Sigmoid", net.dense(1)))
    pare("train", model, "--data", tmp_path / "data", "--epochs", 1, "-o", tmp_path / "t.onnx")
    scores = run_onnxruntime(tmp_path / "t.onnx", np.ones((1, 3, 16, 16), np.float32))
    assert scores.shape == (1, 2) and scores.sum() == pytest.approx(1)


@pytest.mark.parametrize("scales", [[100.0, 1.0], [1.0] * 512], ids=["regressor", "embedding"])
def test_raw_models_are_judged_by_their_error_or_refused(tmp_path, scales):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Mul", net.dense(len(scales)), scales))
    photos, small = write_photos(tmp_path / "photos"), tmp_path / "q.onnx"
    data = ["--data", photos, *UNIT]
    assert "task is raw" in pare_error("optimize", model, *data, "--max-drop", 1, "-o", small)
    assert "--compare" in pare_error("evaluate", model, *data)
    assert pare("quantize", model, *data, "--max-drop", 5, "-o", small)["metric"] == "fidelity"

    result = pare("evaluate", small, *data, "--compare", model, "--split", "all")
    inputs = np.concatenate([planes(Image.open(path)) / 255 for path in photos.iterdir()])
    exact, rough = (run_onnxruntime(path, inputs) for path in (model, small))
    error = np.linalg.norm(rough - exact) / np.linalg.norm(exact)
    assert result["images"] == 20 and result["relative_error"] == pytest.approx(error, rel=0.05)


def test_raw_outputs_go_to_files(tmp_path):
    photo = write_photo(tmp_path / "photo.png", 40, 40)
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.op("Neg", "x"), net.means(), shape=(2, 3, 40, 40))
    pare("predict", model, photo, *UNIT, "-o", tmp_path / "out")
    (found,) = json.loads((tmp_path / "out" / "predictions.json").read_text())["predictions"]
    large, small = found["outputs"]
    pixels = planes(Image.open(photo)) / 255
    np.testing.assert_allclose(np.load(large["file"]), -pixels, atol=1e-6)
    np.testing.assert_allclose(small["values"], pixels.mean((0, 2, 3)), atol=1e-5)
    assert "values" not in large
    assert "[1, 3, 40, 40]" in run("pare", "predict", model, photo, *UNIT).stdout


def test_the_server_takes_images_only_if_it_knows_how(tmp_path, photo):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.means())
    with served(model) as server:
        status, reply = server.ask("/v2/models/m/predict", photo.read_bytes())
        assert status == 400 and CHOICES in reply["error"]
    with served(model, "--preprocess", "bytes") as server:
        (output,) = server.ask("/v2/models/m/predict", photo.read_bytes())[1]["outputs"]
    means = planes(Image.open(photo)).mean((0, 2, 3))
    np.testing.assert_allclose(output["values"], means, rtol=1e-5)


@pytest.mark.parametrize("size", [(100, 61), (45, 200), (20, 13)])
def test_an_ultralytics_detector_gets_its_letterbox(tmp_path, size):
    torch = import_peer("torch")
    properties = ULTRALYTICS | {"task": "detect", "imgsz": "[32, 64]", "names": "{0: 'a'}"}
    model = write_identity(tmp_path / "m.onnx", ("n", 3, "h", "w"), **properties)
    photo = write_photo(tmp_path / "photo.png", *size)
    factor = min(64 / size[0], 32 / size[1])
    width, height = (round(side * factor) for side in size)
    pixels = torch.from_numpy(planes(Image.open(photo)))
    # With dynamic sides, the margins are reduced modulo the stride.
    spare_rows, spare_columns = (32 - height) % 32, (64 - width) % 32
    wanted = np.full((1, 3, height + spare_rows, width + spare_columns), 114.0)
    top, left = spare_rows // 2, spare_columns // 2
    wanted[..., top : top + height, left : left + width] = torch.nn.functional.interpolate(
        pixels, (height, width), mode="bilinear"
    )
    np.testing.assert_allclose(255 * raw_output(model, photo, "--task", "raw"), wanted, atol=1.01)


NAMES = ["red", 'it\'s "green", {1: x}\\', "bl\u00e9\u200b\U0001f600"]


def write_ultralytics_classifier(path, **more):
    net = Net()
    pooled = net.means(net.op("Conv", "x", np.eye(3)[:, :, None, None]))
    scores = net.op("Softmax", net.op("Gemm", pooled, 5 * np.eye(3), np.zeros(3)))
    facts = {"task": "classify", "imgsz": "[16, 16]", "names": repr(dict(enumerate(NAMES)))}
    return net.save(path, scores, shape=(1, 3, 16, 16), **ULTRALYTICS | facts | more)


def test_an_ultralytics_classifier_needs_no_options(tmp_path):
    model = write_ultralytics_classifier(tmp_path / "m.onnx")
    for name, colour in zip(NAMES, 200 * np.eye(3), strict=True):
        assert answer(model, write_photo(tmp_path / "a.png", 30, 20, colour))["class"] == name
    damaged = write_ultralytics_classifier(tmp_path / "d.onnx", names="{0: 'a', 2: 'b'}")
    assert "metadata 'names'" in pare_error("predict", damaged, tmp_path / "a.png")


def test_ultralytics_metadata_follows_a_new_head_and_size(tmp_path):
    model = write_ultralytics_classifier(tmp_path / "m.onnx")
    for name in ("o'k", "\u00e9"):
        write_photos(tmp_path / "data" / name, 5)
    pare("train", model, "--data", tmp_path / "data", "--epochs", 1, "-o", tmp_path / "t.onnx")
    assert ast.literal_eval(metadata_of(tmp_path / "t.onnx")["names"]) == {0: "o'k", 1: "\u00e9"}
    pare("export", model, "--shape", "1x3x24x32", "--batch-size", 2, "-o", tmp_path / "e.onnx")
    stored = metadata_of(tmp_path / "e.onnx")
    assert (stored["imgsz"], stored["batch"]) == ("[24, 32]", "2")
    assert stored["names"] == metadata_of(model)["names"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 24}}),
        ("Bit", {"size": {"shortest_edge": 28}, "crop_size": 24, "image_mean": [0.4, 0.5, 0.6]}),
        ("ConvNext", {"size": {"shortest_edge": 24}, "crop_pct": 0.75, "resample": 3}),
        ("DeiT", {"size": {"height": 32, "width": 32}, "crop_size": 24}),
        ("MobileViT", {"size": {"shortest_edge": 28}, "crop_size": 24}),
    ],
)
def test_a_processor_beside_the_model_gives_transformers_pixels(tmp_path, kind, settings):
    processor = getattr(import_peer("transformers"), f"{kind}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path)
    (tmp_path / "onnx").mkdir()
    model = write_identity(tmp_path / "onnx" / "model.onnx", ("n", 3, "h", "w"))
    photo = write_photo(tmp_path / "photo.png", 90, 60)
    wanted = processor(Image.open(photo), return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(raw_output(model, photo), wanted, atol=1e-5)


def test_a_configuration_counts_only_where_it_fits(tmp_path, photo):
    net = Net()
    model = net.save(tmp_path / "m.onnx", net.dense(11))
    config = {"model_type": "vit", "id2label": {str(i): f"n{i}" for i in reversed(range(11))}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    processor = {"size": 224, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    done = run("pare", "predict", model, photo, status=1)
    assert "it is for 224x224 pixels" in done.stderr and CHOICES in done.stderr

    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor | {"size": 16}))
    exact = run_onnxruntime(model, planes(Image.open(photo)) / 127.5 - 1)
    assert answer(model, photo)["class"] == f"n{exact.argmax()}"
    deployed = pare("deploy", model, "--repository", tmp_path / "repository")["path"]
    assert answer(deployed, photo) == answer(model, photo)

    (tmp_path / "config.json").write_text(json.dumps(config | {"problem_type": "regression"}))
    values = [item["value"] for item in answer(model, photo)["values"]]
    np.testing.assert_allclose([values], exact, atol=1e-5)


def test_timms_configuration_beside_the_model_counts(tmp_path, photo):
    settings = {"input_size": [3, 16, 16], "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "any", "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    wanted = (planes(Image.open(photo)) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(
        raw_output(write_identity(tmp_path / "m.onnx"), photo), wanted, atol=1e-5
    )
