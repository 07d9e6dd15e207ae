"""Resizing, cropping and normalizing, against Pillow and timm."""

import itertools
import random

import numpy as np
import pytest
from data_jobs import arrays, noise
from harness import import_peer
from PIL import Image, ImageEnhance

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.NEAREST]
MODES = {1: "L", 3: "RGB"}
MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])


def random_axis(chance, size):
    """begin, end, scaled, first, count"""
    begin, end = chance.choice(
        [
            (0, size),
            sorted(chance.sample(range(size + 1), 2)),
            (chance.uniform(0, 0.4 * size), chance.uniform(0.6 * size, size)),
        ]
    )
    scaled = chance.choice([max(round(end - begin), 1), chance.randint(1, 150)])
    first = chance.choice([0, chance.randrange(scaled)])
    return begin, end, scaled, first, chance.randint(1, scaled - first) if first else scaled


@pytest.mark.parametrize("filter_number", range(len(FILTERS)))
def test_resizing_gives_pillows_bytes(tmp_path, filter_number):
    pytest.importorskip("PIL", minversion="13")  # Earlier ones order the two passes otherwise.
    chance = random.Random(filter_number)
    jobs, expected = [], []
    sizes = [(1, 1), (2, 7), (28, 28), (97, 61), (90, 333), (640, 48)]
    for size, mode in itertools.product(sizes, MODES.values()):
        picture = noise(*size, mode)
        path = tmp_path / f"{size}{mode}.png"
        picture.save(path)
        for _ in range(30):
            x, y = (random_axis(chance, side) for side in size)
            channels = chance.choice([1, 3])
            jobs.append(
                dict(kind="resize", input=path, x=x, y=y, filter=filter_number, channels=channels)
            )
            scaled = picture.convert(MODES[channels]).resize(
                (x[2], y[2]), FILTERS[filter_number], box=(x[0], y[0], x[1], y[1])
            )
            expected.append(np.atleast_3d(scaled.crop((x[3], y[3], x[3] + x[4], y[3] + y[4]))))
    results = zip(jobs, arrays(tmp_path, jobs), expected, strict=True)
    assert [job for job, ours, theirs in results if not np.array_equal(ours, theirs)] == []


def test_centre_crop_is_timms(tmp_path):
    timm = import_peer("timm")
    jobs, expected = [], []
    for size in [(500, 375), (333, 500), (235, 236), (31, 20), (160, 213)]:
        picture = noise(*size)
        path = tmp_path / f"{size}.png"
        picture.save(path)
        for (width, height), crop, (number, name) in itertools.product(
            [(224, 224), (65, 65), (96, 48), (33, 70)],
            [0.875, 0.95, 1.0],
            enumerate(["bilinear", "bicubic"]),
        ):
            transform = timm.data.create_transform(
                (3, height, width), interpolation=name, crop_pct=crop
            )
            expected.append(transform(picture).numpy().ravel())
            job = dict(kind="preprocess", input=path, width=width, height=height, channels=3)
            jobs.append(job | dict(crop=crop, filter=number))
    for job, ours, theirs in zip(jobs, arrays(tmp_path, jobs), expected, strict=True):
        assert np.abs(ours - theirs).max() < 1e-5, job


@pytest.mark.parametrize("bgr, channels_last", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_channel_order_and_layout(tmp_path, bgr, channels_last):
    picture = noise(13, 9)
    picture.save(tmp_path / "a.png")
    job = dict(kind="preprocess", input=tmp_path / "a.png", width=13, height=9, channels=3)
    [ours] = arrays(tmp_path, [job | dict(bgr=bgr, channels_last=channels_last)])
    expected = (np.asarray(picture) / 255 - MEAN) / DEVIATION
    expected = expected[:, :, ::-1] if bgr else expected
    expected = expected if channels_last else expected.transpose(2, 0, 1)
    assert np.abs(ours - expected.ravel()).max() < 1e-5


@pytest.mark.parametrize("factor", [0.3, 1.0, 1.6])
def test_colour_changes_are_pillows(tmp_path, factor):
    picture = noise(40, 30)
    picture.save(tmp_path / "a.png")
    enhancers = [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color]
    jobs = [
        dict(kind="colors", input=tmp_path / "a.png", factors=list(factors))
        for factors in np.where(np.eye(3), factor, 1.0)
    ]
    for ours, enhancer in zip(arrays(tmp_path, jobs), enhancers, strict=True):
        assert np.abs(ours - np.asarray(enhancer(picture).enhance(factor), int)).max() <= 1
