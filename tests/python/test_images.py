"""Image decoding and whole batches, against Pillow and torchvision."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
import pytest
from data_jobs import arrays, attempt, noise
from harness import import_peer, skip_outside_ci
from PIL import Image, ImageOps

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

# Format, mode and Pillow's options.
VARIANTS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
    ("JPEG", "RGB", {"restart_marker_rows": 1}),
    ("JPEG", "L", {}),
    ("JPEG", "CMYK", {}),
    *[("PNG", mode, {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]],
    ("PNG", "P", {"transparency": 3}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("WEBP", "RGB", {"save_all": True, "append_images": [noise(37, 22, seed=1)]}),
    *[("BMP", mode, {}) for mode in ["1", "L", "P", "RGB", "RGBA"]],
    ("GIF", "P", {"interlace": False}),
    ("GIF", "P", {"transparency": 3, "comment": "x" * 300}),
    ("GIF", "L", {"save_all": True, "loop": 0, "append_images": [noise(37, 22, "L", seed=1)]}),
]


def encode(kind, mode, options):
    stream = io.BytesIO()
    source = noise(37, 22, "CMYK" if mode == "CMYK" else "RGBA" if "A" in mode else "RGB")
    source.convert(mode).save(stream, kind, **options)
    return stream.getvalue()


def write_all(folder, contents):
    """Under names that say nothing true of the format."""
    paths = [folder / f"{number}.JPG" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def decoding(paths):
    return [dict(kind="decode", input=path) for path in paths]


def pillows_rgb(path):
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode.startswith("I"):
        # convert() would clip 16-bit grey to 255 rather than scale it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return np.asarray(picture.convert("RGB"), int)


def differences(folder, paths, tolerance):
    found = {}
    for path, ours in zip(paths, arrays(folder, decoding(paths)), strict=True):
        theirs = pillows_rgb(path)
        worst = np.abs(ours - theirs).max() if ours.shape[:2] == theirs.shape[:2] else np.inf
        if worst > tolerance:
            found[path.name] = worst
    return found


@pytest.mark.filterwarnings("ignore:Palette images")
def test_sample_variants_equal_pillows(tmp_path, sample_data):
    root = sample_data("image-variants")
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".png", ".jpg", ".jpeg"))
    assert len(paths) == 195
    assert differences(tmp_path, paths, 1) == {}


def test_every_format_is_told_by_content(tmp_path):
    paths = write_all(tmp_path, [encode(*variant) for variant in VARIANTS])
    assert differences(tmp_path, paths, 1) == {}


def test_bmp_whose_rows_run_downwards(tmp_path):
    content = bytearray(encode("BMP", "RGB", {}))
    struct.pack_into("<i", content, 22, -22)
    assert differences(tmp_path, write_all(tmp_path, [content]), 0) == {}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation(tmp_path, kind):
    contents = []
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        contents.append(encode(kind, "RGB", {"exif": exif}))
    assert differences(tmp_path, write_all(tmp_path, contents), 1) == {}


def test_cut_off_files_are_errors(tmp_path):
    wholes = [encode(*variant) for variant in VARIANTS if "save_all" not in variant[2]]
    parts = [whole[:end] for whole in wholes for end in range(0, len(whole) - 8, len(whole) // 23)]
    paths = write_all(tmp_path, parts)
    errors, _ = attempt(tmp_path, decoding(paths))
    for path, error in zip(paths, errors, strict=True):
        assert error is not None and path.name in error, path.read_bytes()[:16]


def test_jpeg_that_lacks_only_its_end_marker(tmp_path):
    whole = encode("JPEG", "RGB", {})
    first, second = arrays(tmp_path, decoding(write_all(tmp_path, [whole, whole[:-2]])))
    assert np.array_equal(first, second)


def test_damaged_files_are_decoded_or_named(tmp_path):
    chance = np.random.default_rng(0)
    contents = []
    for whole in [encode(*variant) for variant in VARIANTS] * 8:
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[chance.integers(len(whole), size=3)] = chance.integers(256, size=3)
        contents.append(damaged.tobytes())
    paths = write_all(tmp_path, contents)
    errors, outputs = attempt(tmp_path, decoding(paths))
    for path, error, output in zip(paths, errors, outputs, strict=True):
        assert path.name in error if error else output.exists()


def test_pixel_limit_is_read_from_the_header(tmp_path):
    jpeg = bytearray(encode("JPEG", "RGB", {}))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    bmp = bytearray(encode("BMP", "RGB", {}))
    struct.pack_into("<ii", bmp, 18, 60000, 60000)
    gif = bytearray(encode("GIF", "P", {}))
    struct.pack_into("<HH", gif, 6, 60000, 60000)
    errors, _ = attempt(tmp_path, decoding(write_all(tmp_path, [jpeg, bmp, gif])))
    assert all("60000x60000 is past the limit" in error for error in errors), errors


def first_batch(folder, data, **settings):
    job = dict(kind="batch", input=data, split="val", labels=folder / "labels.npy")
    return arrays(folder, [job | settings])[0], np.load(folder / "labels.npy")


def test_class_folders_give_torchvisions_batch(tmp_path, sample_data):
    torchvision, timm = import_peer("torchvision"), import_peer("timm")
    root = sample_data("flowers")
    images, labels = first_batch(tmp_path, root, count=700, width=32, height=32, channels=3, crop=1)
    transform = timm.data.create_transform(32, interpolation="bilinear", crop_pct=1)
    theirs = torchvision.datasets.ImageFolder(root / "val", transform)
    assert list(labels) == theirs.targets
    for index in range(0, len(theirs), 7):
        assert np.abs(images[index] - theirs[index][0].numpy()).max() < 1e-5


def test_fashion_mnist(tmp_path):
    if not FASHION_MNIST.exists():
        skip_outside_ci("dataset-fashion-mnist is not installed")

    def contents(name, offset):
        packed = (FASHION_MNIST / f"t10k-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=offset)

    settings = dict(count=10000, width=28, height=28, channels=1)
    images, labels = first_batch(tmp_path, FASHION_MNIST, **settings)
    assert np.array_equal(labels, contents("labels-idx1", 8))
    expected = (contents("images-idx3", 16) / 255 - 0.449) / 0.226
    assert np.abs(images.ravel() - expected).max() < 1e-5
