"""YOLO's data.yaml, whose paths lead where Ultralytics takes them."""

import json

import pytest
from data_support import YOLO_BOX, check, class_counts, converted, image_counts, put_yolo
from harness import pare, pare_error, run
from shapes import put

FOLDERS = {
    "images/day": 5,
    "images/night": 3,
    "images/holdout": 2,
    "site/images": 4,
    "valid/images": 6,
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "datasets" / "cells"
    for name, count in FOLDERS.items():
        put_yolo(root / name, root / name.replace("images", "labels"), count)
    put(root / "some.txt", f"./images/day/0.png\r\n{root}/images/day/1.png\r\nimages/night/0.png")
    put(root / "lists" / "moved.txt", "C:\\cells\\images\\holdout\\0.png")
    return root


@pytest.mark.parametrize(
    "text, train_count, val_count",
    [
        ("train: images/day/\nval: images\\holdout", 5, 2),
        ("train: [images/day, ./images/night]\nval: [images/holdout]\ntest:", 8, 2),
        ("train: site/images\nvalidation: images/holdout", 4, 2),
        ("train: site\nval: valid", 4, 6),
        ("train: ../site/images\nval: ../valid/images\ntest: ../test/images", 4, 6),
        ("train: {root}/images/night\nval: /content/cells/valid/images", 3, 6),
        ("path: {root}/images\ntrain: day\nval: night", 5, 3),
        ("path: ../datasets/cells\ntrain: images/day\nval: images/night", 5, 3),
        ("path: /elsewhere/cells\ntrain: images/day\nval: images/night", 5, 3),
        ("train: some.txt\nval: lists/moved.txt", 3, 1),
        ("train: [some.txt, site/images]\nval: valid/images", 7, 6),
    ],
)
def test_the_splits_are_those_that_it_names(root, text, train_count, val_count):
    path = put(root / "data.yaml", text.format(root=root) + "\nnames: [cell]")
    assert image_counts(root) == image_counts(path) == {"train": train_count, "val": val_count}
    assert class_counts(path) == {"cell": train_count}


def test_it_may_lie_apart_from_its_data(root, tmp_path):
    put(tmp_path / "config" / "a.yml", "path: cells\ntrain: images/day\nval: site/images\nnc: 2")
    assert image_counts("config/a.yml", cwd=tmp_path) == {"train": 5, "val": 4}
    assert check("../config/a.yml", cwd=root.parent)["classes"] == ["0", "1"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("train: images/day\nval: images/dusk\nnames: [a]", "val split at"),
        ("train: a/images\nval: b/images\nnames: [a]", "which does not exist"),
        ("train: images/day\nval: images/night\nnames: [a]\nnc: 2", "1 names, but its nc is 2"),
        ("train: images/day\nval: images/night\nnames: a", "names must be a list"),
        ("train: {a: b}\nnames: [a]", "a split is a folder"),
    ],
)
def test_a_faulty_one_is_not_passed_over(root, text, message):
    assert message in pare_error("dataset", "check", put(root / "data.yaml", text).parent)
    assert message in pare_error("dataset", "check", root / "data.yaml")


def test_of_two_one_must_be_chosen(root):
    for name in ("day", "night"):
        put(root / f"{name}.yaml", f"train: images/{name}\nval: images/holdout\nnames: [a]")
    assert "both describe the data" in pare_error("dataset", "check", root)
    assert image_counts(root / "night.yaml") == {"train": 3, "val": 2}


def test_one_folder_for_both_splits_gives_up_a_fifth(root):
    path = put(root / "data.yaml", "train: images/day\nval: ./images/day/\nnames: [a]")
    assert len(check(path)["duplicates"]) == 5
    records = pare("dataset", "convert", path, "--format", "tfrecord", "-o", root.parent / "out")
    assert records["images"] == {"train": 4, "val": 1}


def test_every_command_takes_it(root, tmp_path):
    text = f"path: {root}\ntrain: images/day\nval: images/night\nnames: [cell]"
    data = ["--data", put(tmp_path / "cells.yaml", text)]
    model = tmp_path / "m.onnx"
    run("pare", "train", "resnet8", *data, "--size", 32, "--epochs", 1, "-o", model)
    assert pare("evaluate", model, *data)["images"] == 3
    assert len(pare("predict", model, *data, "--split", "val")["predictions"]) == 3
    assert pare("calibrate", model, *data, "-o", tmp_path / "ranges.cache")["images"] == 5
    run("pare", "init", *data, "-o", tmp_path / "pipeline.yaml")
    assert "cells.yaml" in (tmp_path / "pipeline.yaml").read_text()


@pytest.mark.parametrize(
    "text, boxes",
    [
        ("0 0.5 0.5 0.5 0.5 0.9", [YOLO_BOX]),
        ("0 0.5 0.5 0.5 0.5 0.9 1", [YOLO_BOX]),
        ("0 0.5 0.5 0.5 0.5 0.9 1\n0 0.5 0.5 0.5 0.5 0.8 12", [YOLO_BOX, YOLO_BOX]),
        ("0 0.5 0.5 0.5 0.5\n0 0.25 0.5 0.5 0.5 0.5 1", [YOLO_BOX, [10, 16, 10, 16]]),
    ],
)
def test_confidences_and_tracks_are_no_corners(tmp_path, text, boxes):
    put_yolo(tmp_path / "data" / "images", tmp_path / "data" / "labels", 1, text)
    assert [box for _, box in converted(tmp_path / "data")] == boxes


def coco_names():
    names = [f"thing{label}" for label in range(80)]
    names[0], names[22], names[79] = "person", "zebra", "toothbrush"
    return names


@pytest.mark.parametrize(
    "stem, image_id, category_id",
    [("000000397133", 397133, 13), ("street", "street", 13), ("7", 7, 12)],
)
def test_cocos_results_match_by_the_images_numbers(tmp_path, stem, image_id, category_id):
    """Class 11 has the id 13 in COCO, and 12 where the classes are counted from 1."""
    root = tmp_path / "data"
    put_yolo(root / "images" / "val", root / "labels" / "val", 1, "11 0.5 0.5 0.5 0.5")
    for path in list(root.rglob("0.*")):
        path.rename(path.with_stem(stem))
    put(root / "data.yaml", f"val: images/val\nnames: {json.dumps(coco_names())}")
    results = [{"image_id": image_id, "category_id": category_id, "bbox": YOLO_BOX, "score": 0.9}]
    scores = pare("evaluate", put(tmp_path / "results.json", results), "--data", root)
    assert scores["map50"] == pytest.approx(1)
