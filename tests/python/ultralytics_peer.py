"""Ultralytics as an oracle: its predictions, and exports of its configurations."""

import contextlib
import os
import tarfile
import tempfile

import numpy as np
import pytest
from harness import SAMPLE_DATA, import_peer, skip_outside_ci
from PIL import Image

SIDE = 128
EDGES = ("left", "top", "right", "bottom")


def ultralytics():
    """It must neither reach the network, nor install anything, nor touch the user's settings."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.mkdtemp())
    peer = import_peer("ultralytics")
    peer.settings.update(sync=False)
    import_peer("ultralytics.data.utils").check_font = lambda *_: None
    return peer


@pytest.fixture(scope="session")
def trained_models(tmp_path_factory):
    archive, folder = SAMPLE_DATA / "trained-models.tar.xz", tmp_path_factory.mktemp("trained")
    if not archive.exists():
        skip_outside_ci(f"{archive} is not here; set PARE_SAMPLE_DATA to its folder")
    with tarfile.open(archive) as contents:
        contents.extractall(folder)
    return folder / "trained-models"


def write_photo(source, path, size):
    """At a size that needs margins but no resizing, both programs feed the same pixels."""
    Image.open(source).convert("RGB").resize(size).save(path)
    return path


def export(configuration, photo, folder, **options):
    """Seeded random weights. Batch statistics from the photo keep the features apart, and
    biases keep the activations nearly linear, so that the scores neither vanish nor tie at 1."""
    peer, torch = ultralytics(), import_peer("torch")
    torch.manual_seed(0)
    model = (peer.RTDETR if "detr" in configuration else peer.YOLO)(f"{configuration}.yaml")
    for name, part in model.model.named_modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
            torch.nn.init.constant_(part.bias, 1.0)
        elif isinstance(part, torch.nn.Conv2d) and part.bias is not None and "cv3" in name:
            torch.nn.init.normal_(part.weight, std=0.05)
            torch.nn.init.constant_(part.bias, -2.5)
    picture, boxed = Image.open(photo), Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    boxed.paste(picture, ((SIDE - picture.width) // 2, (SIDE - picture.height) // 2))
    views = np.array([boxed, boxed.rotate(90), picture.resize(boxed.size)], np.float32) / 255
    with torch.no_grad():
        model.model.train()(torch.from_numpy(views).permute(0, 3, 1, 2))
    with contextlib.chdir(folder):
        return folder / model.export(format="onnx", imgsz=SIDE, simplify=False, **options)


def predict(model, photo, **options):
    peer = ultralytics()
    opened = peer.RTDETR if "detr" in model.name else peer.YOLO
    return opened(str(model)).predict(str(photo), retina_masks=True, **options)[0]


def rows_of(boxes):
    """As Ultralytics has them: edges, score and class."""
    return np.reshape([[box[key] for key in (*EDGES, "score", "index")] for box in boxes], (-1, 6))


def pair_up(found, wanted, pixels=0.05):
    """Checks rows that end in a score and a class, and gives the index of the wanted one for each
    that was found. Nearly equal scores may come in either order."""
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape and len(found) > 0
    tolerance = [pixels] * (found.shape[1] - 2) + [1e-3, 0.1]
    misses = (np.abs(found[:, None] - wanted[None]) / tolerance).max(2)
    assert misses.min(0).max() < 1 and misses.min(1).max() < 1
    return misses.argmin(1)
