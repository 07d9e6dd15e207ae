"""The defaults of training that are decided on the data."""

import numpy as np
import pytest
import shapes
from harness import pare, run
from PIL import Image, ImageDraw, ImageFont

FONTS = {size: ImageFont.load_default(size) for size in range(14, 22)}


def draw_letter(letter, random, side=24):
    """Of any size and colour, anywhere, on noise. Gives the picture and the letter's box."""
    picture = Image.fromarray(random.integers(0, 90, (side, side, 3), dtype=np.uint8))
    pen, font = ImageDraw.Draw(picture), FONTS[random.integers(14, 22)]
    left, top, right, bottom = pen.textbbox((0, 0), letter, font)
    x, y = random.integers(0, [side - (right - left), side - (bottom - top)]).tolist()
    pen.text((x - left, y - top), letter, tuple(random.integers(170, 256, 3).tolist()), font)
    return picture, (x, y, x + right - left, y + bottom - top)


def write_letters(root, counts, validation_count=20):
    random = np.random.default_rng(0)
    for label, (letter, count) in enumerate(counts.items()):
        for split, size in (("train", count), ("val", validation_count)):
            for i in range(size):
                shapes.put(root / split / f"c{label}" / f"{i}.png", draw_letter(letter, random)[0])
    return root


def settings_for(data, *options):
    command = ["train", "resnet8", "--data", data, "--dry-run", "-o", data / "m.onnx", *options]
    return pare(*command)["settings"]


@pytest.mark.parametrize(("letters", "flips"), [("bd", False), ("AH<>O", False), ("AHOT", True)])
def test_images_are_flipped_unless_a_mirror_swaps_classes(tmp_path, letters, flips):
    data = write_letters(tmp_path, dict.fromkeys(letters, 30), 1)
    assert settings_for(data)["flip"] is flips
    assert settings_for(data, "--no-flip" if flips else "--flip")["flip"] is not flips


def test_b_and_d_are_learned_with_no_options(tmp_path):
    data = write_letters(tmp_path / "data", {"b": 100, "d": 100})
    assert pare("train", "resnet8", "--data", data, "-o", tmp_path / "m.onnx")["top1"] > 0.9


def scene_of_sides(random):
    """Two like discs, whose classes are their sides."""
    picture, mask, boxes = Image.new("RGB", (80, 64)), Image.new("L", (80, 64)), []
    for side in range(2):
        left, top = 40 * side + int(random.integers(20)), int(random.integers(40))
        ImageDraw.Draw(picture).ellipse([left, top, left + 19, top + 19], "white")
        ImageDraw.Draw(mask).ellipse([left, top, left + 19, top + 19], side + 1)
        boxes.append((side, left, top, left + 20, top + 20))
    return picture, mask, boxes


@pytest.mark.parametrize("write", [shapes.write_coco, shapes.write_mask_folders])
@pytest.mark.parametrize(("draw", "flips"), [(scene_of_sides, False), (shapes.draw_scene, True)])
def test_boxes_and_masks_of_left_and_right_are_not_flipped(tmp_path, write, draw, flips):
    random = np.random.default_rng(0)
    write(
        tmp_path, {"train": {f"s{i}": draw(random) for i in range(30)}, "val": {"v": draw(random)}}
    )
    assert settings_for(tmp_path)["flip"] is flips


def test_rare_classes_are_learned_with_no_options(tmp_path):
    random = np.random.default_rng(0)
    colours = [(170, 90, 90), (90, 90, 170), (170, 130, 90), (90, 130, 170), (130, 90, 170)]
    for label, (colour, count) in enumerate(zip(colours, (240, 240, 6, 6, 6), strict=True)):
        for split, size in (("train", count), ("val", 20)):
            for i in range(size):
                pixels = colour + random.normal(0, 6, 3) + random.normal(0, 30, (12, 12, 3))
                picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                shapes.put(tmp_path / "data" / split / f"c{label}" / f"{i}.png", picture)
    model, data = tmp_path / "m.onnx", ["--data", tmp_path / "data"]
    done = run("pare", "train", "resnet8", *data, "--epochs", 4, "-o", model)
    assert "rare ones are drawn more often" in done.stderr
    assert min(row["recall"] for row in pare("evaluate", model, *data)["classes"]) >= 0.7
    assert settings_for(tmp_path / "data", "--no-balance-classes")["balance-classes"] is None


def test_even_classes_are_left_as_they_are(tmp_path):
    assert settings_for(write_letters(tmp_path, {"A": 30, "O": 10}, 1))["balance-classes"] is None


def test_a_segmenter_weighs_a_class_of_few_pixels(tmp_path):
    splits = shapes.make_scenes(12, 2)
    shapes.write_mask_folders(tmp_path / "even", splits)
    assert settings_for(tmp_path / "even")["class-weights"] is None
    for _, mask, _ in splits["train"].values():
        mask.paste(mask.point(lambda value: min(value, 1)))
        mask.paste(2, (0, 0, 4, 4))
    shapes.write_mask_folders(tmp_path / "uneven", splits)
    background, _, rare = settings_for(tmp_path / "uneven")["class-weights"]
    assert rare > 10 * background
