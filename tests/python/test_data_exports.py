"""Data as labelling tools and Kaggle hand it out: read as it is meant, or clearly refused."""

import unicodedata

import numpy as np
import pytest
from data_support import (
    HEIGHT,
    WIDTH,
    YOLO_LINE,
    check,
    class_counts,
    coco,
    converted,
    image_counts,
    photo,
    put_classes,
    put_photos,
    put_yolo,
    voc,
)
from harness import pare, pare_error
from PIL import Image
from shapes import put

BOX = [4, 6, 20, 10]
KITTI_LINE = "0 0 0 4 6 24 16 0 0 0 0 0 0 0"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    "train, test",
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("TrainData", "Testing Data"),
        ("train/images", "test/test"),
    ],
)
def test_splits_under_other_names(root, train, test):
    put_classes(root / train, 3)
    put_classes(root / test, 2)
    assert class_counts(root) == {"cat": 3, "dog": 3}
    assert class_counts(root, "test") == {"cat": 2, "dog": 2}


@pytest.mark.parametrize(
    "names",
    [
        ["bullet_train", "bus", "car", "ship", "tram", "test_tube", "train"],
        ["with_mask", "without_mask"],
        ["target", "non_target"],
        ["cat_images", "dog_images"],
        ["cat/indoor", "cat/outdoor", "dog/park", "dog/street"],
    ],
)
def test_classes_that_only_look_like_a_layout(root, names):
    put_classes(root, 2, names)
    rows = [f"{name}/{i}.png,{name}" for name in names for i in range(2)]
    put(root / "index.csv", "\n".join(["file,label", *rows]))
    assert check(root)["classes"] == sorted({name.split("/")[0] for name in names})


TABLE = "image_id,label\na0,cat\na1,dog\nb0,cat\nb1,dog"
JSON_LINES = '{"file_name": "p1/a0.png", "label": 0}\n{"file_name": "p1/a1.png", "label": 1}\n'


@pytest.mark.parametrize(
    "images, files, message",
    [
        ("train_images/a0.png test_images/c.png", {"train.csv": TABLE}, "train.csv"),
        ("images/a0.png images/a1.png", {"labels.csv": TABLE}, "labels.csv"),
        ("p1/a0.png p1/a1.png p2/b0.png p2/b1.png", {"meta.csv": TABLE}, "several classes"),
        ("data/a0.png", {"labels.json": {"labels": {"a0": 1}}}, "labels.json"),
        ("p1/a0.png p1/a1.png p2/b0.png", {"metadata.jsonl": JSON_LINES}, "several classes"),
        ("LR/0.png LR/1.png HR/0.png HR/1.png", {}, "pairs of images"),
        ("train/A/0.png train/A/1.png train/label/0.png train/label/1.png", {}, "pairs of images"),
        ("cat/c0.png cat/c1.png dog/d0.png", {"val.txt": "cat/c1.png 0"}, "sets images apart"),
        ("a.png", {"a.json": {"shapes": []}}, "a.json"),
        ("day/a.png night/b.png", {"day/a.xml": voc()}, "marks objects"),
        ("a/images/0.png b/images/0.png", {"a/labels/0.txt": YOLO_LINE}, "labels of its own"),
        ("cat/train/0.png cat/test/0.png dog/train/0.png dog/test/0.png", {}, "splits of its own"),
        ("dev/cat/0.png dev/dog/0.png new/cat/0.png new/dog/0.png", {}, "the same names"),
        ("ill/a.png ill/a_mask.png well/a.png well/a_mask.png", {}, "masks among its images"),
        ("bus/0.png car/0.png train/old/0.png train/new/0.png", {}, "may be a split"),
        ("a/0.png b/0.png all/a/0.png all/b/0.png", {}, "the other classes once more"),
        ("x/a/0.png x/b/0.png y/a/0.png y/b/0.png y/c/0.png", {}, "the same names"),
        ("cat/0.png dog/0.png no_label/0.png", {}, "without a class"),
        ("images/a0.png", {"train.txt": "images/a0.png 1"}, "train.txt"),
        ("a.png", {"train.json": coco(["a.png"]), "val.json": ""}, "val.json' lacks one of"),
        ("cat/0.png dog/0.png 1.png 2.png", {}, "in no class's folder"),
        ("images/0.png masks/0.jpg", {}, "not PNG files"),
        ("train/0.png test/1.png train_masks/0_mask.gif", {}, "not PNG files"),
        ("train/images/0.png train/masks/other.png", {}, "match no image's"),
    ],
)
def test_an_unknown_layout_is_refused(root, images, files, message):
    put_photos(root, images.split())
    for name, content in files.items():
        put(root / name, content)
    assert message in pare_error("dataset", "check", root)
    assert message in pare_error("train", "resnet8", "--data", root, "-o", root.parent / "m.onnx")


def test_splits_with_a_letter_are_no_classes(root):
    put_classes(root, 2, ["trainA", "trainB", "testA", "testB"])
    assert check(root)["classes"] == []


def test_the_task_settles_which_level_has_the_classes(root):
    put_classes(root, 1, ["cat/in", "cat/out", "dog/in", "dog/out"])
    assert check(root, "--task", "classify")["classes"] == ["cat", "dog"]


def test_two_folders_for_one_split_are_refused(root):
    for name in ("train2007", "train2012"):
        put_yolo(root / "images" / name, root / "labels" / name, 2)
    assert "are both the train split" in pare_error("dataset", "check", root)


@pytest.mark.parametrize(
    "stored, written",
    [
        ("train/cam/a.png", "{root}/train/cam/a.png"),
        ("train/a.png", r"\\server\share\train\a.png"),
        ("images/ab12-a.png", "../../label-studio/media/upload/1/ab12-a.png"),
        ("images/default/a.png", "a.png"),
        ("train/data/a.png", "a.png"),
        ("train/A.PNG", "a.png"),
        (decomposed("train/é.png"), "é.png"),
        ("../elsewhere/a.png", "{root}/../elsewhere/a.png"),
    ],
)
def test_cocos_images_are_found(root, stored, written):
    put(root / "annotations" / "train.json", coco([written.format(root=root)]))
    put_photos(root, [stored])
    assert converted(root) == [("cat", BOX)]


@pytest.mark.parametrize(
    "box, expected",
    [
        ({"bbox": ["4", "6", "20.0", "10"], "iscrowd": "0"}, BOX),
        ({"bbox": [10, 14, 24, 4], "attributes": {"rotation": 90.0}}, [20, 4, 4, 24]),
    ],
)
def test_cocos_boxes_as_tools_write_them(root, box, expected):
    put(put_photos(root, ["a.png"]) / "result.json", coco(["a.png"], **box))
    assert converted(root) == [("cat", expected)]


def test_coco_with_only_keypoints(root):
    for split in ("train", "val"):
        put_photos(root, [f"{split}2017/a.png"])
        path = root / "annotations" / f"person_keypoints_{split}2017.json"
        put(path, coco(["a.png"], [(1, "person")], keypoints=[5, 7, 2]))
    assert class_counts(root, "val") == {"person": 1}
    for split in ("train", "val"):
        put(root / "annotations" / f"instances_{split}2017.json", coco(["a.png"]))
    assert class_counts(root, "val") == {"cat": 1}


def test_cocos_classes_are_matched_by_name(root):
    orders = {
        "train": [(0, "cat"), (1, "dog"), (2, "cat")],
        "val": [(1, "Cat"), (0, "dog"), (2, "owl")],
    }
    for split, categories in orders.items():
        put_photos(root, [f"{split}/a.png"])
        put(root / split / "_annotations.coco.json", coco(["a.png"], categories))
    assert class_counts(root) == class_counts(root, "val") == {"cat": 1, "dog": 0, "owl": 0}
    assert converted(root, "val") == [("cat", BOX)]


def test_yolos_classes_are_matched_by_name(root):
    for split, names in {"train": "cat\ndog", "val": "dog\ncat", "test": None}.items():
        put_yolo(root / "images" / split, root / "labels" / split, 1)
        if names:
            put(root / "labels" / split / "classes.txt", names)
    assert class_counts(root, "val") == {"cat": 0, "dog": 1}
    assert class_counts(root, "test") == {"cat": 1, "dog": 0}


SPELLINGS = ["café noir", "café\u00a0noir", decomposed("café noir\u00a0"), "\u200bcafé noir"]


def test_names_that_look_the_same_are_one_class(tmp_path):
    rows = ["ImageID,LabelName,XMin,XMax,YMin,YMax"]
    for i, name in enumerate(SPELLINGS):
        put_photos(tmp_path, [f"voc/{i}.png", f"open/{i}.png"])
        put(tmp_path / "voc" / f"{i}.xml", voc(name))
        rows.append(f"{i},{name},0,1,0,1")
    put(tmp_path / "open" / "boxes.csv", "\n".join([*rows, ",,,,,"]))
    assert class_counts(tmp_path / "voc") == class_counts(tmp_path / "open") == {"café noir": 4}


def test_names_from_a_mac(tmp_path):
    put_classes(tmp_path / "folders", 1, [decomposed("café"), decomposed("thé")])
    put(tmp_path / "folders" / "labels.txt", "thé\ncafé")
    assert check(tmp_path / "folders")["classes"] == ["thé", "café"]
    put_photos(tmp_path / "yolo", [decomposed("images/é.png")])
    put(tmp_path / "yolo" / "labels" / "é.txt", YOLO_LINE)
    assert class_counts(tmp_path / "yolo") == {"0": 1}


def test_names_in_another_encoding_are_refused(root):
    put_classes(root, 1, ["Käfer", "Vögel"])
    (root / "labels.txt").write_bytes("Käfer\nVögel".encode("cp1252"))
    assert "save the file as UTF-8" in pare_error("dataset", "check", root)


def test_voc_in_the_encoding_that_it_declares(root):
    cases = [("utf-8", "Käfer"), ("windows-1252", "Käfer"), ("gb2312", "猫"), ("utf-16", "猫")]
    for i, (encoding, name) in enumerate(cases):
        text = f'<?xml version="1.0" encoding="{encoding}"?>{voc(name)}'
        (put_photos(root, [f"{i}.png"]) / f"{i}.xml").write_bytes(text.encode(encoding))
    assert class_counts(root) == {"Käfer": 2, "猫": 2}


def test_a_turned_box_in_voc(root):
    turn = "<attribute><name>rotation</name><value>90.0</value></attribute>"
    put(put_photos(root, ["a.png"]) / "a.xml", voc(extra=f"<attributes>{turn}</attributes>"))
    assert converted(root) == [("cat", [9, 1, 10, 20])]


def test_a_stated_size_must_have_the_pictures_shape(root):
    size = "<size><width>{}</width><height>{}</height></size>"
    put(put_photos(root, ["a.png"]) / "a.xml", voc(size=size.format(2 * WIDTH, 2 * HEIGHT)))
    assert converted(root) == [("cat", [2, 3, 10, 5])]
    put(root / "a.xml", voc(size=size.format(100, 100)))
    assert "is 40x32, but its boxes are for a picture of 100x100" in pare_error(
        "dataset", "check", root
    )


def test_kitti_with_scores_and_spaces(root):
    put_photos(root, ["image_2/a.png"])
    put(root / "label_2" / "a.txt", f"Car {KITTI_LINE} 0.98\ntraffic light {KITTI_LINE} 1")
    assert converted(root) == [("car", BOX), ("traffic light", BOX)]


def test_detections_in_dont_care_are_ignored(root):
    put_photos(root, ["val/image_2/a.png"])
    ignored = "DontCare -1 -1 -10 20 18 40 32 -1 -1 -1 -1000 -1000 -1000 -10"
    put(root / "val" / "label_2" / "a.txt", f"Car {KITTI_LINE}\n{ignored}")

    def score(other_box):
        boxes = [(other_box, 0.9), (BOX, 0.5)]
        results = [{"image_id": 1, "category_id": 1, "bbox": b, "score": s} for b, s in boxes]
        return pare("evaluate", put(root.parent / "r.json", results), "--data", root)["map50"]

    assert score([24, 20, 6, 6]) == pytest.approx(1)
    assert score([2, 20, 6, 6]) == pytest.approx(0.5)


VALUES = np.zeros((HEIGHT, WIDTH), np.uint8)
VALUES[:10, :10], VALUES[20:, :5] = 1, 2
COUNTS = [1120, 100, 60]
COLOURS = np.array([[0, 0, 0], [250, 50, 83], [52, 209, 183]], np.uint8)
OBJECT = (VALUES == 1).astype(np.uint8)


def put_masks(root, masks, images="images", folder="masks", ending=""):
    for i, mask in enumerate(masks):
        put(root / images / f"{i}.jpg", photo())
        put(root / folder / f"{i}{ending}.png", Image.fromarray(mask))
    return root


@pytest.mark.parametrize(
    "mask, name, text",
    [
        (VALUES, "labels.txt", "__ignore__\nground\ncat\ndog"),
        (VALUES, "data.yaml", "names: [ground, cat, dog]"),
        (VALUES, "labelmap.txt", "# label:color_rgb\nground:0,0,0::\ncat:9,9,9::\ndog:7,7,7::"),
        (COLOURS[VALUES], "labelmap.txt", "cat:250,50,83::\nground:0,0,0::\ndog:52,209,183::"),
        (
            COLOURS[VALUES],
            "class_dict.csv",
            "name,r,g,b\nground,0,0,0\ncat,250,50,83\ndog,52,209,183",
        ),
    ],
)
def test_the_names_of_masks_values(root, mask, name, text):
    put(put_masks(root, [mask], "JPEGImages", "SegmentationClass") / name, text)
    assert class_counts(root) == dict(zip(["ground", "cat", "dog"], COUNTS, strict=True))


def test_a_colour_without_a_class_is_refused(root):
    put(put_masks(root, [COLOURS[VALUES]]) / "labelmap.txt", "ground:0,0,0::\ncat:250,50,83::")
    assert "the colour 52,209,183" in pare_error("dataset", "check", root)


def test_roboflows_masks_lie_beside_their_images(root):
    for split, rows in {"train": "1, cat\n2, dog", "valid": "2, cat\n1, dog"}.items():
        put_masks(root, [VALUES], split, split, "_mask")
        put(root / split / "_classes.csv", f"Pixel Value, Class\n0, background\n{rows}")
    assert image_counts(root) == {"train": 1, "val": 1}
    assert class_counts(root, "val") == {"background": 1120, "cat": 60, "dog": 100}


@pytest.mark.parametrize(
    "masks, names",
    [
        ([OBJECT * 255, OBJECT], None),
        ([np.dstack([OBJECT * 0] * 3 + [OBJECT * 255])] * 2, None),
        ([OBJECT * 255] * 2, "road"),
        ([OBJECT] * 2, "road"),
        ([OBJECT * 0] * 67 + [OBJECT * 255] * 2, "good\nflaw"),
    ],
)
def test_masks_keep_their_objects(root, masks, names):
    put_masks(root, masks)
    if names:
        put(root / "classes.txt", names)
    assert list(class_counts(root).values())[1:] == [200]


@pytest.mark.parametrize(
    "mask, message", [(OBJECT * 255, "but 3 classes are named"), (OBJECT * 0, "show no object")]
)
def test_masks_without_objects_are_refused(root, mask, message):
    put(put_masks(root, [mask]) / "classes.txt", "ground\ncat\ndog")
    assert message in pare_error("dataset", "check", root)
