"""Ultralytics' exports, against Ultralytics itself."""

import json

import numpy as np
import onnx
import pytest
from emitted import engine_context
from harness import pare
from PIL import Image
from pycocotools import mask as coco_mask
from ultralytics_peer import (  # noqa: F401
    SIDE,
    export,
    pair_up,
    predict,
    rows_of,
    trained_models,
    ultralytics,
    write_photo,
)

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's tracer has hundreds.


@pytest.fixture(scope="module")
def street(sample_data):
    return sorted((sample_data("coco-yolo") / "images" / "val2017").iterdir())[0]


def check_answer(model, photo, score=0.25, **options):
    (answer,) = pare("predict", model, photo, "--score-threshold", score)["predictions"]
    boxes, wanted = answer["boxes"], predict(model, photo, conf=score, **options)
    if wanted.obb is not None:
        keys = "x", "y", "width", "height", "angle"
        found = [
            [*(box["oriented"][key] for key in keys), box["score"], box["index"]] for box in boxes
        ]
        order = pair_up(np.array(found), wanted.obb.data)
        corners = [box["oriented"]["corners"] for box in boxes]
        np.testing.assert_allclose(corners, wanted.obb.xyxyxyxy[order], atol=0.1)
        return
    if wanted.masks is not None:
        boxes = [box for box in boxes if box["mask"]["area"] > 0]
    rows = wanted.boxes.data.numpy().copy()
    rows[:, :4] = rows[:, :4].clip(0, [answer["width"], answer["height"]] * 2)
    order = pair_up(rows_of(boxes), rows)
    if wanted.keypoints is not None:
        points = [[list(point.values()) for point in box["keypoints"]] for box in boxes]
        np.testing.assert_allclose(points, wanted.keypoints.data[order], atol=0.05)
    if wanted.masks is not None:
        masks = np.array([coco_mask.decode(box["mask"]) for box in boxes])
        assert [box["mask"]["area"] for box in boxes] == list(masks.sum((1, 2)))
        assert (masks != wanted.masks.data[order].numpy()).sum() < 0.01 * masks.sum()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        pytest.param("yolov8n", (640, 427), marks=pytest.mark.slow),
        ("yolo26n", (480, 640)),
        ("yolov8n-seg", (320, 216)),
    ],
)
def test_trained_models_give_its_predictions(trained_models, street, tmp_path, name, size):
    check_answer(trained_models / f"{name}.onnx", write_photo(street, tmp_path / "a.png", size))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("configuration", "options"),
    [
        ("yolo11n-pose", {}),
        ("yolo11n-obb", {}),
        ("yolo26n-pose", {"nms": False}),
        ("yolo26n-obb", {"nms": False}),
        ("yolo26n-seg", {"nms": False}),
        ("yolov8n", {"dynamic": True}),
        ("yolo11n-pose", {"nms": True}),
        ("rtdetr-l", {}),
    ],
)
def test_seeded_exports_give_its_predictions(street, tmp_path, configuration, options):
    size = (SIDE, SIDE if "detr" in configuration else 88)
    photo = write_photo(street, tmp_path / "a.png", size)
    model = export(configuration, photo, tmp_path, **options)
    check_answer(model, photo, score=0.01 if "detr" in configuration else 0.25, imgsz=SIDE)

    pare("compile", model, "--no-tune", "-o", tmp_path / "m.engine")
    context = engine_context(tmp_path / "m.engine", (1, 3, SIDE, SIDE))
    context.set_image(np.array(Image.open(photo)))
    context.check("run", context.handle)
    boxes = pare("predict", model, photo)["predictions"][0]["boxes"]
    if "dynamic" not in options and boxes:
        pair_up(np.array(context.boxes(*size))[:, [2, 3, 4, 5, 1, 0]], rows_of(boxes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_map_is_that_of_its_validation(trained_models, sample_data, tmp_path, monkeypatch, name):
    model, data = trained_models / f"{name}.onnx", sample_data("coco-yolo") / "data.yaml"
    monkeypatch.chdir(data.parent)
    settings = {"plots": False, "workers": 0, "project": str(tmp_path)}
    wanted = ultralytics().YOLO(str(model)).val(data=str(data), **settings).box.map
    assert pare("evaluate", model, "--data", data)["map"] == pytest.approx(wanted, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("yolov8n-seg", ["export"]),
        ("yolov8n-seg", ["export", "--precision", "fp16"]),
        ("yolov8n-seg", ["quantize", "--subset", 16]),
        ("yolo26n", ["export", "--precision", "fp16"]),
        ("yolo26n", ["quantize", "--subset", 16]),
    ],
)
def test_it_loads_what_pare_writes(trained_models, sample_data, street, tmp_path, name, command):
    source, written = trained_models / f"{name}.onnx", tmp_path / f"{name}.onnx"
    data = ["--data", sample_data("coco-yolo")] if command[0] == "quantize" else []
    pare(command[0], source, *command[1:], *data, "-o", written)
    before, after = predict(source, street), predict(written, street)
    assert after.names == before.names and (after.masks is None) == (before.masks is None)
    distances = (after.boxes.data - before.boxes.data[0]).abs()
    assert (distances.numpy() < [15, 15, 15, 15, 0.15, 0.5]).all(1).any()


@pytest.mark.slow
def test_it_loads_a_dynamic_export_at_a_fixed_size(street, tmp_path):
    photo = write_photo(street, tmp_path / "a.png", (96, 40))
    model, fixed = export("yolov8n", photo, tmp_path, dynamic=True), tmp_path / "yolov8n-96.onnx"
    pare("export", model, "--shape", "1x3x96x96", "-o", fixed)
    stored = {entry.key: entry.value for entry in onnx.load(fixed).metadata_props}
    assert json.loads(stored["imgsz"]) == [96, 96]
    check_answer(fixed, photo)
