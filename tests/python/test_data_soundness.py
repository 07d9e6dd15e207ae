"""What makes a score mean something: little data is lost, no image is in two splits, and 16-bit
images keep their values apart."""

import json
import os
import shutil
import struct

import numpy as np
import onnx
import pytest
from data_support import YOLO_LINE, check, coco, put_classes, put_photos, put_yolo
from harness import pare, pare_error, run
from PIL import Image
from shapes import put


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def training(data, *options):
    output = data.parent / "m.onnx"
    return ["train", "resnet8", "--data", data, "--size", 16, "--epochs", 1, "-o", output, *options]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A classifier of cats and dogs."""
    data = put_classes(tmp_path_factory.mktemp("model") / "data", 5)
    run("pare", *training(data))
    return data.parent / "m.onnx"


def commands(model, data):
    out = data.parent / "out"
    return [
        training(data),
        ["evaluate", model, "--data", data, "--split", "all"],
        ["predict", model, "--data", data, "--split", "all"],
        ["calibrate", model, "--data", data, "-o", out],
        ["dataset", "check", data],
        ["dataset", "split", data, "-o", out],
    ]


def test_a_class_that_is_all_tiff_fails_every_command(root, model):
    put_classes(root, 40, ["cat"])
    put_photos(root, ["dog/0.tiff", "dog/1.tiff"])
    for command in commands(model, root):
        assert "no image of the class 'dog'" in pare_error(*command)


def test_a_tenth_of_the_images_may_not_be_broken(root, model):
    put_classes(root, 10)
    held_out = pare("predict", model, "--data", root, "--split", "val")["predictions"]
    put(root / held_out[0]["image"], "")
    scores = pare("evaluate", model, "--data", root)
    assert (scores["images"], scores["skipped"]) == (3, 1)
    for i in range(5):
        put(root / "dog" / f"{i}.png", "")
    for command in commands(model, root):
        assert "a tenth is too many" in pare_error(*command)


def test_a_command_that_reads_a_part_judges_the_whole(root, model):
    put_classes(root, 150)
    for i in range(75):
        put(root / "dog" / f"{i}.png", "")
    command = ["calibrate", model, "--data", root, "--subset", 20, "-o", root.parent / "out"]
    assert "a tenth is too many" in pare_error(*command)


def test_an_empty_class_cannot_be_learnt(root):
    put(put_classes(root) / "owl" / "notes.txt", "no picture")
    assert "the class 'owl' is empty" in pare_error(*training(root))


@pytest.mark.parametrize(
    "text, message",
    [
        ("0 16 16 8 8", "not in shares of the picture's sides"),
        (YOLO_LINE * 9 + "0 0,5 0,5 0,5 0,5", "5 of the 50 boxes cannot be used"),
        (YOLO_LINE * 20 + "1 0.5 0.5 0 0", "no box of the class '1'"),
        ("0 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.6 2", "keypoints need kpt_shape"),
        ("0 0.9 0.9 0.8 0.8\n" * 3, "reach outside their pictures"),
    ],
)
def test_a_detector_does_not_train_on_lost_boxes(root, text, message):
    put_yolo(root / "images", root / "labels", 5, text)
    assert message in pare_error(*training(root))
    assert not (root.parent / "m.onnx").exists()


def test_other_ways_to_lose_the_boxes(tmp_path):
    shares = put_photos(tmp_path / "shares", ["a.png"])
    put(shares / "boxes.json", coco(["a.png"], bbox=[0.1, 0.1, 0.5, 0.5]))
    assert "is not in pixels" in pare_error(*training(shares))

    blank = tmp_path / "blank"
    put_yolo(blank / "images", blank / "labels", 5, "")
    put(blank / "data.yaml", "train: images\nnames: [a]")
    assert "has a box" in pare_error(*training(blank))

    renamed = tmp_path / "renamed"
    put_yolo(renamed / "images", renamed / "labels", 5)
    (renamed / "labels" / "0.txt").rename(renamed / "labels" / "ab12-0.txt")
    assert "ab12-0.txt' has no image" in pare_error(*training(renamed))


def split_size(model, data, split):
    return pare("evaluate", model, "--data", data, "--split", split)["images"]


@pytest.mark.parametrize("share", [os.symlink, os.link, shutil.copy])
def test_an_image_is_in_one_split_only(root, model, share):
    for split in ("train", "val", "test"):
        put_classes(root / split)
    share(root / "val" / "cat" / "0.png", root / "train" / "cat" / "from val.png")
    share(root / "test" / "cat" / "0.png", root / "train" / "cat" / "from test.png")
    share(root / "val" / "dog" / "0.png", root / "test" / "dog" / "from val.png")
    assert [split_size(model, root, split) for split in ("train", "val", "test")] == [6, 6, 6]
    assert len(check(root)["duplicates"]) == 3


def test_lists_that_overlap(root):
    put_yolo(root / "images", root / "labels", 6)
    put(root / "trainval.txt", "\n".join("012345"))
    put(root / "val.txt", "4\n5")
    records = pare("dataset", "convert", root, "--format", "tfrecord", "-o", root.parent / "out")
    assert records["images"] == {"train": 4, "val": 2}
    copying = run("pare", "dataset", "convert", root, "-o", root.parent / "coco")
    assert "2 images are also in the val split" in copying.stderr


def test_copies_of_the_fifth_are_not_trained_on(root, model):
    put_classes(root, 10)
    for path in list(root.rglob("*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))

    def contents(split):
        found = pare("predict", model, "--data", root, "--split", split)["predictions"]
        return {(root / item["image"]).read_bytes() for item in found}

    assert not contents("train") & contents("val")


def test_splits_with_the_same_images_are_refused(root):
    put_classes(root / "train")
    apart = ["--validation-data", root / "train"]
    assert "also in the validation data" in pare_error(*training(root / "train", *apart))
    (root / "val").symlink_to("train")
    assert "every image is also in the val split" in pare_error(*training(root))


def test_a_plain_folder_keeps_its_fifth_from_calibration(root, model):
    put_photos(root, [f"{i}.png" for i in range(20)])
    for number, (options, count) in enumerate(
        [([], 16), (["--hold-out"], 16), (["--no-hold-out"], 20)]
    ):
        output = root.parent / f"{number}.cache"
        assert pare("calibrate", model, "--data", root, *options, "-o", output)["images"] == count


def test_copies_are_found_among_many_images(root):
    random = np.random.default_rng(0)
    coarse = random.integers(20, 230, (3000, 8, 8), dtype=np.uint8)
    pixels = coarse.repeat(8, 1).repeat(8, 2)
    pixels[-1] = pixels[7]
    pixels[-2] = pixels[9] + random.integers(0, 20, (64, 64), dtype=np.uint8)
    root.mkdir()
    for name, part in {"train": pixels[:2000], "test": pixels[2000:]}.items():
        count = len(part)
        header = struct.pack(">4I", 0x803, count, 64, 64)
        (root / f"{name}-images-idx3-ubyte").write_bytes(header + part.tobytes())
        labels = struct.pack(">2I", 0x801, count) + bytes(count)
        (root / f"{name}-labels-idx1-ubyte").write_bytes(labels)
    pairs = [(pair["images"][0][-2:], pair["is_identical"]) for pair in check(root)["duplicates"]]
    assert pairs == [("#9", False), ("#7", True)]


def deep_image(low, high, seed):
    return Image.fromarray(np.random.default_rng(seed).integers(low, high, (16, 16), np.uint16))


@pytest.mark.parametrize(
    "dark, bright, stored_range",
    [
        ((0, 100), (150, 250), [0, 255]),
        ((0, 1000), (0, 4000), [0, 4095]),
        ((29000, 29060), (29070, 29130), [28936, 29193]),
    ],
)
def test_16_bit_images_keep_their_range(root, dark, bright, stored_range):
    """One image by itself is scaled as the training set was, and not by its own values."""
    for i in range(20):
        put(root / "dark" / f"{i}.png", deep_image(*dark, seed=i))
        put(root / "bright" / f"{i}.png", deep_image(*bright, seed=100 + i))
    model, engine = root.parent / "m.onnx", root.parent / "m.engine"
    options = ["--epochs", 6, "--batch-size", 8, "-o", model]
    assert pare("train", "resnet8", "--data", root, *options)["top1"] == 1
    stored = {item.key: item.value for item in onnx.load(model).metadata_props}
    assert json.loads(stored["pare.preprocess"])["range"] == stored_range
    run("pare", "compile", model, "--no-tune", "-o", engine)
    for name in ("dark", "bright"):
        (answer,) = pare("predict", engine, root / name / "0.png")["predictions"]
        assert answer["class"] == name
    beyond = put(root.parent / "beyond.png", deep_image(40000, 60000, seed=0))
    assert (
        "those of the training images were"
        in run("pare", "predict", engine, beyond, status=1).stderr
    )
