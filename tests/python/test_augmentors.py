"""Blueoil's augmentors against Pillow, which it ran them on."""

import numpy as np
import pytest
from data_jobs import arrays, attempt, noise
from harness import pare_error
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

PICTURE = noise(12, 8).resize((48, 32), Image.BICUBIC)
MASK = Image.new("L", PICTURE.size)
MASK.paste(1, (10, 8, 30, 20))


def job_for(folder, text, seed=0):
    PICTURE.save(folder / "picture.png")
    MASK.save(folder / "mask.png")
    job = dict(kind="augment", input=folder / "picture.png", mask=folder / "mask.png", text=text)
    extras = {f"moved_{name}": {"output": folder / f"{name}.npy"} for name in ("mask", "box")}
    return job | extras | {"seed": seed}


def augment(folder, text, seed=0):
    """Gives the picture, the mask and the box."""
    (picture,) = arrays(folder, [job_for(folder, text, seed)])
    return picture.astype(int), np.load(folder / "mask.npy")[..., 0], np.load(folder / "box.npy")


def turn_hue(picture, amount):
    hue, *rest = picture.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda value: (value + amount) % 255), *rest]).convert(
        "RGB"
    )


@pytest.mark.parametrize(
    "text, expected, mean_error",
    [
        ("Blur: {value: [1.5, 1.5]}", PICTURE.filter(ImageFilter.GaussianBlur(1.5)), 1),
        ("Blur: {value: 0}", PICTURE, 0),
        ("Brightness: {value: 0.7}", ImageEnhance.Brightness(PICTURE).enhance(0.7), 1),
        ("color: {value: [1.3, 1.3]}", ImageEnhance.Color(PICTURE).enhance(1.3), 1),
        ("Contrast: {value: 0.6}", ImageEnhance.Contrast(PICTURE).enhance(0.6), 1),
        ("Hue: {value: [40, 40]}", turn_hue(PICTURE, 40), 1.5),
        ("FlipLeftRight: {probability: 1}", ImageOps.mirror(PICTURE), 0),
        ("FlipTopBottom: {probability: 1}", ImageOps.flip(PICTURE), 0),
        ("FlipTopBottom: {probability: 0}", PICTURE, 0),
        (
            "Pad: {value: [1, 2, 3, 4], fill: 9}",
            ImageOps.expand(PICTURE, (1, 2, 3, 4), (9, 9, 9)),
            0,
        ),
        ("Pad: {value: [1, 2]}", ImageOps.expand(PICTURE, (1, 2)), 0),
        ("Rotate: {angle_range: [25, 25]}", PICTURE.rotate(25), 0.1),
        ("Crop: {size: [20, 30], resize: [20, 30]}", PICTURE.resize((30, 20), Image.NEAREST), 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pictures_are_pillows(tmp_path, text, expected, mean_error):
    assert np.abs(augment(tmp_path, text)[0] - np.array(expected)).mean() <= mean_error


@pytest.mark.parametrize(
    "text",
    [
        "FlipLeftRight",
        "FlipTopBottom",
        "Pad: {value: 3}",
        "Crop: {size: [28, 40]}",
        "SSDRandomCrop",
        "Rotate: {angle_range: 20}",
    ],
)
def test_the_box_stays_around_its_mask(tmp_path, text):
    for seed in range(4):
        picture, mask, box = augment(tmp_path, text, seed)
        rows, columns = np.nonzero(mask == 1)
        assert picture.shape[:2] == mask.shape
        assert box == pytest.approx(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1
        )


@pytest.mark.parametrize(
    "text, colour, room, shares",
    [
        (
            "RandomErasing: {probability: 1, sl: 0.1, sh: 0.2}",
            [125, 122, 114],
            (0, 0, 48, 32),
            (0.09, 0.22),
        ),
        (
            "RandomErasingForDetection: {probability: 1, i_a: False, mean: 7}",
            [7] * 3,
            (10, 8, 30, 20),
            (0.01, 0.23),
        ),
        ("RandomPatchCut: {max_size: 50}", [0] * 3, (0, 0, 48, 32), (0.002, 0.17)),
    ],
)
def test_one_patch_is_erased(tmp_path, text, colour, room, shares):
    for seed in range(4):
        picture = augment(tmp_path, text, seed)[0]
        rows, columns = np.nonzero((picture != np.array(PICTURE)).any(2))
        patch = picture[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        left, top, right, bottom = room
        assert (patch == colour).all()
        assert (
            left <= columns.min()
            and columns.max() < right
            and top <= rows.min()
            and rows.max() < bottom
        )
        assert shares[0] <= len(rows) / (right - left) / (bottom - top) <= shares[1]


def test_mistakes_are_named(tmp_path):
    assert (
        "has 32; give it a 'resize'"
        in attempt(tmp_path, [job_for(tmp_path, "Crop: {size: 40}")])[0][0]
    )
    for text, message in {
        "Blurr": "the nearest is 'Blur'",
        "Blur: {valve: 1}": "the nearest is 'value'",
        "Blur: {value: [1, 2, 3]}": "from 0 to 20",
        "RandomErasing: {content_type: black}": "mean or random",
        "Crop": "Crop needs its 'size'",
        "[Blur]": "is written as",
    }.items():
        options = ["--data", tmp_path, "--augment", text, "-o", tmp_path / "m.onnx"]
        assert message in pare_error("train", "resnet8", *options, status=2)
