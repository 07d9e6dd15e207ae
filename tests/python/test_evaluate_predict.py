"""evaluate and predict, against ONNX Runtime on images that Pillow read."""

import csv
import json
import os

import numpy as np
import onnxruntime
import pytest
from harness import pare, pare_error, relative_error, run
from onnx import TensorProto, helper
from PIL import Image
from small_classifier import CLASSES, save_graph, write_classifier, write_images


@pytest.fixture
def model(tmp_path):
    return write_classifier(tmp_path / "m.onnx")


@pytest.fixture
def data(tmp_path):
    write_images(tmp_path / "data" / "train", count=1)
    write_images(tmp_path / "data" / "val", count=3)
    return tmp_path / "data"


def reference_scores(model, paths):
    """At 18 pixels, ImageNet's rule for a side of 16 only crops."""
    pixels = np.stack([np.asarray(Image.open(path))[1:17, 1:17] for path in paths]) / 255
    batch = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    logits = onnxruntime.InferenceSession(model).run(None, {"x": batch.astype(np.float32)})[0]
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "variant, batch_size",
    [({}, 1), ({}, 8), ({}, 100), ({"batch": 4}, 8), ({"channels_last": True}, 8)],
)
def test_evaluate_counts_as_the_reference_does(model, data, tmp_path, variant, batch_size):
    paths = sorted(data.glob("val/*/*"))
    labels = np.array([CLASSES.index(path.parent.name) for path in paths])
    ranked = np.argsort(-reference_scores(model, paths), axis=1)
    confusion = np.zeros((len(CLASSES), len(CLASSES)), int)
    np.add.at(confusion, (labels, ranked[:, 0]), 1)
    assert np.count_nonzero(confusion.sum(axis=0)) > 1

    other = write_classifier(tmp_path / "other.onnx", **variant)
    result = pare("evaluate", other, "--data", data, "--batch-size", batch_size)
    assert (result["images"], result["skipped"]) == (21, 0)
    assert result["confusion"] == confusion.tolist()
    assert result["top1"] == pytest.approx(np.mean(ranked[:, 0] == labels))
    assert result["top5"] == pytest.approx(np.mean((ranked[:, :5] == labels[:, None]).any(axis=1)))
    for i, entry in enumerate(result["classes"]):
        answered = confusion[:, i].sum()
        assert entry["recall"] == pytest.approx(confusion[i, i] / 3)
        assert entry["precision"] == (
            pytest.approx(confusion[i, i] / answered) if answered else None
        )


def test_options_give_what_a_file_does_not_store(data, tmp_path):
    source = write_classifier(tmp_path / "m.onnx", is_described=False)
    names = [f"näme {index}" for index in range(7)]
    (tmp_path / "names.txt").write_text("\r\n".join(names) + "\r\n\r\n", "utf-8-sig")
    options = ["--color", "bgr", "--pixel-range", 255, "--mean", "104,117,123", "--std", 60]
    options += ["--resize", "stretch", "--labels", tmp_path / "names.txt"]
    photo = data / "val" / "d" / "0.png"
    pixels = np.asarray(Image.open(photo).resize((16, 16), Image.Resampling.BILINEAR))[..., ::-1]
    batch = ((pixels - [104, 117, 123]) / 60).transpose(2, 0, 1)[None].astype(np.float32)
    scores = np.exp(onnxruntime.InferenceSession(source).run(None, {"x": batch})[0][0])

    note = run("pare", "compile", source, *options, "-o", tmp_path / "e").stderr
    assert "stores no preprocessing" in note and "16x16, --color bgr" in note
    pare("export", source, *options, "-o", tmp_path / "described.onnx")
    for arguments in ([source, *options], [tmp_path / "described.onnx"], [tmp_path / "e"]):
        best = pare("predict", arguments[0], photo, *arguments[1:])["predictions"][0]["top"][0]
        assert best["class"] == names[scores.argmax()]
        assert best["score"] == pytest.approx(scores.max() / scores.sum(), rel=1e-4)

    assert "--pixel-range 255" in pare_error("predict", source, photo, "--mean", 104, status=2)
    assert "has 2 numbers" in pare_error("predict", source, photo, "--std", "1,2", status=2)
    (tmp_path / "names.txt").write_text("a\nb\n")
    assert "names 2 classes" in pare_error("predict", source, photo, *options)


def test_evaluate_shows_few_classes_whole_and_of_many_the_worst(model, data, tmp_path):
    done = run("pare", "evaluate", model, "--data", data, "--split", "train")
    assert "café" in done.stdout and "on 7 train images" in done.stdout

    names = [f"kind{i}" for i in range(30)]
    many = write_images(tmp_path / "many" / "val", count=1, classes=names).parent
    model = write_classifier(tmp_path / "many.onnx", classes=names)
    assert run("pare", "evaluate", model, "--data", many).stdout.count("kind") == 20


def test_broken_images_are_skipped_unless_strict(model, data):
    broken = data / "val" / "d" / "1.png"
    broken.write_bytes(broken.read_bytes()[:100])
    result = pare("evaluate", model, "--data", data, "--batch-size", 1)
    assert (result["images"], result["skipped"]) == (20, 1)
    assert "1.png" in pare_error("evaluate", model, "--data", data, "--strict")
    assert pare("predict", model, broken.parent)["skipped"] == 1
    assert "1.png" in pare_error("predict", model, broken)


def test_predict_gives_the_reference_probabilities(model, data):
    single = data / "train" / "e" / "0.png"
    answers = pare("predict", model, single, data / "val", "--top", 3)["predictions"]
    assert len(answers) == 22
    references = reference_scores(model, [answer["image"] for answer in answers])
    for answer, scores in zip(answers, references, strict=True):
        best = np.argsort(-scores)[:3]
        assert [entry["class"] for entry in answer["top"]] == [CLASSES[i] for i in best]
        assert [entry["score"] for entry in answer["top"]] == pytest.approx(scores[best], rel=1e-4)
    assert answers[0]["class"] in run("pare", "predict", model, single).stdout


def test_predict_writes_json_and_csv_that_keep_names_as_text(model, data, tmp_path):
    (data / "val/d/0.png").rename(data / "val/d" / os.fsdecode(b"caf\xe9\n.png"))
    result = pare("predict", model, "--data", data, "--top", 99, "-o", tmp_path / "out")
    answers = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    with open(result["csv"], newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(answers) == result["images"] == 21
    assert {row["label"] for row in rows} == {"'=1+1", *CLASSES[1:]}
    assert any(row["image"].endswith("caf\ufffd\n.png") for row in rows)
    for row, answer in zip(rows, answers, strict=True):
        assert row["image"] == answer["image"]
        assert row["class_7"].lstrip("'") == answer["top"][6]["class"]
        assert float(row["score"]) == answer["score"]


@pytest.mark.parametrize(
    "batch, count, dtype",
    [("N", 1, "f4"), ("N", 5, "f8"), ("N", 3, "u1"), (1, 3, "f4"), (4, 6, "f2"), (4, 4, "f4")],
)
def test_predict_runs_raw_tensors(model, tmp_path, batch, count, dtype):
    x = np.random.default_rng(2).uniform(0, 9, (count, 3, 16, 16)).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    other = write_classifier(tmp_path / "other.onnx", batch=batch)
    pare("predict", other, "--input", tmp_path / "x.npy", "-o", tmp_path / "out")
    expected = onnxruntime.InferenceSession(model).run(None, {"x": x.astype(np.float32)})[0]
    assert relative_error(np.load(tmp_path / "out/output_0.npy"), expected) < 1e-4


def test_predict_takes_several_inputs_and_refuses_wrong_ones(tmp_path):
    describe = helper.make_tensor_value_info
    save_graph(
        tmp_path / "m.onnx",
        [helper.make_node("Gather", ["a", "b"], ["y"]), helper.make_node("Shape", ["y"], ["z"])],
        [describe("a", TensorProto.FLOAT, ["R", 2]), describe("b", TensorProto.INT64, ["K"])],
        [describe("y", TensorProto.FLOAT, ["K", 2]), describe("z", TensorProto.INT64, [2])],
    )
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    np.save(tmp_path / "a.npy", table)
    np.save(tmp_path / "b.npy", np.array([3, 0, 3, 1, 4]))
    np.save(tmp_path / "c.npy", np.array([0.5]))

    def predict(*names, status):
        inputs = [f"--input={name}.npy" for name in names]
        return run("pare", "predict", "m.onnx", *inputs, "-o", "out", cwd=tmp_path, status=status)

    assert "[5, 2]" in predict("a", "b", status=0).stdout
    assert np.load(tmp_path / "out/output_0.npy").tolist() == table[[3, 0, 3, 1, 4]].tolist()
    assert np.load(tmp_path / "out/output_1.npy").tolist() == [5, 2]
    assert "2 in all, not 1" in predict("a", status=2).stderr
    assert "the input 'a' takes float32 [?, 2]" in predict("b", "b", status=1).stderr
    assert "the input 'b' takes int64" in predict("a", "c", status=1).stderr
    assert "would replace an input" in predict("out/output_0", "out/output_1", status=2).stderr
    message = pare_error("predict", "m.onnx", ".", cwd=tmp_path)
    assert "does not take one batch of images" in message
