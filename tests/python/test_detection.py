"""Detectors, through every step."""

import csv
import ctypes
import importlib
import json

import numpy as np
import onnx
import pytest
import shapes
from coco_peer import check_against_pycocotools
from emitted import engine_context, library_context
from harness import ROOT, import_peer, pare, pare_error, relative_error, run
from peers import check_file, run_pare, session
from PIL import Image
from shapes import CLASSES, put
from test_report import look_at
from train_support import PLAIN, weights_of

EDGES = ("left", "top", "right", "bottom")


def evaluate(model, folder, *options):
    return pare("evaluate", model, "--data", folder / "data", *options)


def first_image(folder):
    return min((folder / "data" / "val2017").iterdir())


def rows_of(answer):
    return np.array([[box[key] for key in ("index", "score", *EDGES)] for box in answer["boxes"]])


@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_pycocotools_on_noisy_boxes(seed, sample_data, tmp_path):
    root = sample_data("coco-sample")
    truth = root / "annotations" / "instances_val2017.json"
    file, random, results = json.loads(truth.read_text()), np.random.default_rng(seed), []
    for number, box in enumerate(file["annotations"]):
        for _ in range(130 if number % 70 == seed else random.integers(0, 5)):
            noise = (
                random.normal(size=4) * random.choice([0, 0.05, 0.2]) * np.tile(box["bbox"][2:], 2)
            )
            other = random.choice(file["annotations"])
            results.append(
                {
                    key: (other if random.random() < 0.1 else box)[key]
                    for key in ("image_id", "category_id")
                }
                | {"bbox": np.abs(box["bbox"] + noise).tolist(), "score": round(random.random(), 2)}
            )
    path = put(tmp_path / "results.json", results)
    result = pare("evaluate", path, "--data", root)
    _, lines = check_against_pycocotools(result, truth, path)
    assert 0.1 < result["map"] < 0.9
    assert "\n".join(lines) in run("pare", "evaluate", path, "--data", root).stdout

    assert pare("evaluate", put(path, []), "--data", root)["map"] == 0
    put(path, [results[0] | {"image_id": 1}])
    assert "result 1: the data has no image with the id 1" in pare_error(
        "evaluate", path, "--data", root
    )


@pytest.mark.parametrize(
    ("backbone", "channels", "class_count"),
    [
        ("resnet18", [256, 512, 512, 256, 256, 128], 2),
        pytest.param("resnet50", [1024, 512, 512, 256, 256, 256], 80, marks=pytest.mark.slow),
    ],
)
def test_ssd300_equals_pytorch(backbone, channels, class_count, tmp_path):
    torch = import_peer("torch")
    ssd = importlib.import_module("torch_ssd")
    torch.manual_seed(0)
    scenes = shapes.make_scenes(3, 0)["train"]
    scenes["nothing"] = (next(iter(scenes.values()))[0], None, [])
    file = shapes.coco_of(scenes, (1, 2))
    file["categories"] = [{"id": 1 + number, "name": str(number)} for number in range(class_count)]
    put(tmp_path / "data" / "annotations" / "train.json", file)
    put(tmp_path / "data" / "annotations" / "val.json", file | {"images": [], "annotations": []})
    pixels = [scene[0].resize((300, 300), Image.BILINEAR) for scene in scenes.values()]
    for stem, scene in scenes.items():
        put(tmp_path / "data" / "images" / f"{stem}.png", scene[0])
    x = (np.array(pixels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = torch.tensor(x.transpose(0, 3, 1, 2).copy(), dtype=torch.float32)

    network = ssd.Network(backbone, channels, class_count)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1.5), module.bias.normal_(0, 0.2)
                module.momentum = 1
        for head in network.conf:
            head.weight *= 3
            head.bias[: len(head.bias) // (class_count + 1)] += 6
        network(x)
        wanted = network.eval()(x[:1])
    checkpoint = {"epoch": 3, "model_state_dict": network.state_dict(), "scheduler": {}}
    torch.save(checkpoint, tmp_path / "SSD.pth")
    model = tmp_path / "ssd.onnx"
    assert pare("pull", tmp_path / "SSD.pth", "-o", model)["architecture"] == f"ssd_{backbone}"
    check_file(model)
    for actual, expected in zip(
        run_pare(model, x[:1].numpy(), folder=tmp_path), wanted, strict=True
    ):
        print(f"outputs: {relative_error(actual, expected.numpy()):.1e}")
        assert relative_error(actual, expected.numpy()) < 1e-3

    image = tmp_path / "data" / "images" / f"{next(iter(scenes))}.png"
    for score, overlap in ((0.05, 0.5), (0.2, 0.1)):
        options = ["--score-threshold", score, "--nms-threshold", overlap]
        answer = pare("predict", model, image, *options)["predictions"][0]
        rows = np.array(ssd.decode(wanted[0][0], wanted[1][0], score, overlap)) * [
            1,
            1,
            80,
            64,
            80,
            64,
        ]
        distances = np.abs(rows_of(answer)[:, None] - rows).max(2)
        assert len(rows) == len(answer["boxes"]) > 10 and np.mean(distances.min(0) < 0.02) > 0.98
    if class_count == 80:
        assert answer["boxes"][0]["class"][0].isalpha()

    losses = [
        ssd.image_loss(
            offsets,
            logits,
            torch.tensor([box[1:] for box in boxes]).reshape(-1, 4)
            / torch.tensor([80, 64, 80, 64]),
            torch.tensor([box[0] for box in boxes]),
        )
        for offsets, logits, (_, _, boxes) in zip(*network.train()(x), scenes.values(), strict=True)
    ]
    loss = sum(losses) / len(losses)
    loss.backward()
    labels = put(tmp_path / "labels.txt", "\n".join(map(str, range(class_count))))
    options = [*PLAIN, "--color-jitter", 0, "--momentum", 0, "--weight-decay", 0, "--lr", 1]
    options += ["--precision", "fp32", "--epochs", 1, "--no-validate", "--labels", labels]
    result = pare("train", model, "--data", tmp_path / "data", *options, "-o", tmp_path / "m.onnx")
    print(f"loss: {result['loss']} against {loss.item()}")
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-4)
    before, after = weights_of(model), weights_of(tmp_path / "m.onnx")
    for name in ("loc.1.weight", "conf.1.weight", "conf.0.bias"):
        gradient = network.get_parameter(name).grad.numpy()
        assert relative_error(before[name] - after[name], gradient) < 1e-2


@pytest.mark.parametrize(
    ("name", "size"), [("ssd_resnet50", 300), ("ssd_resnet18", 256), ("ssd_mobilenet_v2", 130)]
)
def test_architectures_at_any_size(name, size):
    analysis = pare("analyze", name, "--size", size)
    offsets, logits = (output["shape"] for output in analysis["outputs"])
    assert (offsets[1], logits[1], offsets[2]) == (4, 81, logits[2])
    if size == 300:
        assert (analysis["params"], logits[2]) == (22_894_902, 8732)


def test_training_finds_the_objects_as_pycocotools_counts(detector, tmp_path):
    result = evaluate(detector / "model.onnx", detector, "--results", tmp_path / "results.json")
    truth = detector / "data" / "annotations" / "instances_val2017.json"
    check_against_pycocotools(result, truth, tmp_path / "results.json")
    assert result["map50"] > 0.85 and [row["name"] for row in result["classes"]] == CLASSES

    written = pare("predict", detector / "model.onnx", "--data", detector / "data", "-o", tmp_path)
    check_against_pycocotools(result, truth, written["coco_results"])
    answers = json.loads((tmp_path / "predictions.json").read_text())["predictions"]
    rows = list(csv.DictReader((tmp_path / "predictions.csv").open()))
    assert len(rows) == sum(len(answer["boxes"]) for answer in answers)
    best = answers[0]["boxes"][0]
    assert rows[0]["class"] == best["class"] and float(rows[0]["left"]) == best["left"]
    drawn, source = (np.array(Image.open(answers[0][key])) for key in ("picture", "image"))
    is_changed = (drawn != source).any(2)
    assert is_changed[round(best["bottom"]) - 1, round(best["left"]) : round(best["right"])].all()


def test_validation_in_training_is_the_engines_and_a_run_resumes_exactly(detector, tmp_path):
    command = ["train", detector / "model.onnx", "--data", detector / "data", "--epochs", 1]
    command += ["--precision", "fp32", "--teacher", "self", "--size", 48]
    whole = pare(*command, "-o", tmp_path / "whole.onnx")
    assert whole["map"] == pytest.approx(
        evaluate(tmp_path / "whole.onnx", detector)["map"], abs=0.01
    )
    assert whole["map50"] > 0.7
    pare(*command, "-o", tmp_path / "parts.onnx", "--max-steps", 3)
    pare(*command, "-o", tmp_path / "parts.onnx", "--resume")
    assert (tmp_path / "parts.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_crowds_and_other_classes_train(detector, sample_data, tmp_path):
    pare("dataset", "split", sample_data("coco-sample"), "-o", tmp_path / "coco")
    command = ["train", detector / "model.onnx", "--data", tmp_path / "coco", "--epochs", 1]
    assert np.isfinite(pare(*command, "-o", tmp_path / "m.onnx")["loss"])
    assert pare("analyze", tmp_path / "m.onnx")["outputs"][1]["shape"][1] == 81


def test_pruning_and_quantizing_keep_the_heads(detector, tmp_path):
    data, source = ["--data", detector / "data"], detector / "model.onnx"
    pruned, tuned, int8 = (tmp_path / f"{name}.onnx" for name in ("pruned", "tuned", "int8"))
    pare("prune", source, "--keep-macs", 0.6, "--importance", "taylor", *data, "-o", pruned)
    assert pare("analyze", pruned)["outputs"] == pare("analyze", source)["outputs"]
    pare(
        "train",
        pruned,
        *data,
        "--teacher",
        source,
        "--epochs",
        6,
        "--lr",
        0.002,
        "--optimizer",
        "adamw",
        "-o",
        tuned,
    )
    assert pare("quantize", tuned, *data, "--max-drop", 10, "-o", int8)["output_error"] < 0.2
    result = evaluate(int8, detector, "--compare", source)
    low, high = result["drop_interval"]
    assert result["map50"] > 0.8 and low < result["drop"] < high
    assert result["baseline"]["map"] == pytest.approx(evaluate(source, detector)["map"])
    for path in (pruned, int8):
        check_file(path)
    makers = {node.output[0]: node.op_type for node in onnx.load(int8).graph.node}
    assert makers["offsets"] == makers["class_logits"] == "Concat"

    aware = pare("train", source, *data, "--qat", "--epochs", 2, "-o", tmp_path / "aware.onnx")
    assert aware["quantized"] and aware["map50"] > 0.8


@pytest.mark.parametrize("postprocess", ["none", "decode", "nms"])
def test_exports_give_the_same_boxes_in_onnxruntime(postprocess, detector, tmp_path):
    source, exported = detector / "model.onnx", tmp_path / "exported.onnx"
    pare("export", source, "--postprocess", postprocess, "--score-threshold", 0.3, "-o", exported)
    check_file(exported)
    wanted = pare("predict", source, first_image(detector), "--score-threshold", 0.3)
    rows = rows_of(wanted["predictions"][0])
    found = rows_of(pare("predict", exported, first_image(detector))["predictions"][0])
    np.testing.assert_allclose(found, rows, atol=1e-3)
    if postprocess == "nms":
        pare("compile", exported, "-o", tmp_path / "m.engine")
        context = engine_context(tmp_path / "m.engine", (1, 3, 40, 40))
        x = context.set_image(np.array(Image.open(first_image(detector))))
        boxes, scores, selected = session(exported).run(None, {"input": x})
        found = [
            [label, scores[0, label, index], *boxes[0, index].clip(0, 1) * [80, 64, 80, 64]]
            for _, label, index in selected
        ]
        np.testing.assert_allclose(sorted(found, key=lambda row: -row[1]), rows, atol=1e-3)
        command = ["train", exported, "--data", detector / "data", "-o", tmp_path / "m.onnx"]
        assert "it was exported from" in pare_error(*command)
        command = ["export", exported, "--nms-threshold", 0.1, "-o", tmp_path / "m.onnx"]
        assert "in its graph already" in pare_error(*command, status=2)


def test_the_runtime_and_a_library_give_boxes_in_the_images_pixels(detector, tmp_path):
    picture = Image.open(first_image(detector)).resize((400, 128))
    answer = pare("predict", detector / "model.onnx", put(tmp_path / "wide.png", picture))
    pare("compile", detector / "model.onnx", "-o", tmp_path / "m.engine")
    pare(
        "compile", detector / "model.onnx", "--emit", "library", "--name", "finder", "-o", tmp_path
    )
    for context in (
        engine_context(tmp_path / "m.engine", (1, 3, 40, 40)),
        library_context(tmp_path / "libfinder.so", (1, 3, 40, 40)),
    ):
        context.run(context.set_image(np.array(picture)))
        rows = rows_of(answer["predictions"][0])
        np.testing.assert_allclose(context.boxes(400, 128), rows, atol=0.01)
        context.check("set_thresholds", context.handle, ctypes.c_float(0), ctypes.c_float(1))
        assert len(context.boxes(400, 128)) == 200 > len(rows) > 0
        with pytest.raises(RuntimeError, match="no segmenter"):
            context.mask(400, 128)
    assert pare("bench", tmp_path / "m.engine", "--iterations", 3)["decoding_ms"]["median"] > 0


@pytest.mark.parametrize("has_labels", [True, False])
def test_optimize_and_its_report(has_labels, detector, tmp_path):
    data = detector / "data" / ("" if has_labels else "train2017")
    options = ["--max-drop", 60, "--rounds", 1, "--epochs", 2, "--time-budget", "60s"]
    result = pare(
        "optimize", detector / "model.onnx", "--data", data, *options, "-o", tmp_path / "out"
    )
    key = "map" if has_labels else "agreement"
    assert result["is_met"] and result["stages"][2]["macs"] < result["baseline"]["macs"]
    baseline = result["baseline"]["map"] if has_labels else 1
    assert result["drop"] == pytest.approx(100 * (baseline - result[key]))
    if has_labels:
        seen = look_at(tmp_path / "out" / "report.html", tmp_path)
        assert any(chart.startswith("Precision and recall") for chart in seen["charts"])
        assert [row[0] for row in seen["tables"][-1]] == ["Class", *CLASSES]
        assert seen["pictures"] and set(seen["pictures"]) == {480}


@pytest.mark.parametrize("name", ["detector-1.onnx", "detector-1.engine"])
def test_stored_detectors_keep_their_default_boxes(name, tmp_path):
    """One row of two cells, whose offsets are zero and whose score grows with the brightness."""
    picture = Image.new("L", (200, 100))
    picture.paste(255, (100, 0, 200, 100))
    result = pare("predict", ROOT / "tests" / "fixtures" / name, put(tmp_path / "a.png", picture))
    score = 1 / (1 + np.exp(4 - 6))
    wanted = [[0, score, 130, 40, 170, 60], [0, score, 110, 30, 190, 70]]
    np.testing.assert_allclose(rows_of(result["predictions"][0]), wanted, atol=1e-3)


def test_a_task_is_not_mixed_up_with_another(detector, trained, tmp_path):
    model, classifier = detector / "model.onnx", trained / "model.onnx"
    cases = [
        (["evaluate", classifier, "--data", detector / "data"], 1, "holds boxes (COCO), but"),
        (["evaluate", model, "--data", trained / "images"], 1, "the model is a detector"),
        (
            ["predict", classifier, trained / "images", "--nms-threshold", 0.5],
            2,
            "needs a detector",
        ),
        (["export", classifier, "--postprocess", "nms", "-o", tmp_path / "m"], 1, "no detector"),
    ]
    training = ["train", model, "--data", detector / "data", "-o", tmp_path / "m.onnx"]
    cases += [
        ([*training, "--mixup", 0.2], 2, "needs a classifier"),
        ([*training, "--balance-batches"], 2, "needs a segmenter"),
        ([*training, "--teacher", classifier], 1, "its task is not to detect"),
    ]
    for command, status, words in cases:
        assert words in pare_error(*command, status=status)
