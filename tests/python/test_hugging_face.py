"""Published models against their makers' answers, and the commands of docs/hugging-face.md."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD, import_peer, pare, relative_error
from hugging_face import LABELS, embedding_of, infer, pixels_of, save_transformers
from PIL import Image
from test_families import answer, export_as_optimum
from test_manual import PROLOGUE, commands_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def photos(sample_data):
    return sorted((sample_data("coco-yolo") / "images" / "val2017").glob("*.jpg"))[:4]


def pull(name, folder):
    """Checks the peak memory too. A child of this process would start with this one's."""
    weights = import_peer("huggingface_hub").hf_hub_download(name, "model.safetensors")
    path = folder / "m.onnx"
    program = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    program += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-S", "-c", program, BUILD / "pare", "pull", name, "-o", path]
    peak, size = 1024 * int(subprocess.check_output(command).split()[-1]), os.path.getsize(weights)
    print(f"{name}: {peak / 1e6:.0f} MB for {size / 1e6:.0f} MB of weights")
    assert peak <= 3 * size
    return path


def load(name, kind):
    transformers = import_peer("transformers")
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return getattr(transformers, kind).from_pretrained(name).eval(), processor


def assert_top_classes(found, logits):
    scores, classes = logits.softmax(1)[0].topk(5)
    assert [item["index"] for item in found["top"]] == classes.tolist()
    error = np.abs([item["score"] for item in found["top"]] - scores.numpy()).max()
    print(f"scores differ by {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_a_classifier_of_transformers(tmp_path, photos, name):
    model = pull(name, tmp_path)
    network, processor = load(name, "AutoModelForImageClassification")
    for photo in photos:
        found = answer(model, photo, "--top", 5)
        assert_top_classes(found, infer(network, pixels_of(processor, photo)).logits)
        assert found["class"] == network.config.id2label[found["index"]]


def test_dinov2(tmp_path, photos):
    model = pull("facebook/dinov2-small", tmp_path)
    network, processor = load("facebook/dinov2-small", "AutoModel")
    for photo in photos:
        wanted = embedding_of(infer(network, pixels_of(processor, photo)))
        error = relative_error(np.array([answer(model, photo)["embedding"]]), wanted)
        print(f"embeddings differ by {error:.1e}")
        assert error < 1e-4


def test_detr(tmp_path, photos):
    model = pull("facebook/detr-resnet-50", tmp_path)
    network, processor = load("facebook/detr-resnet-50", "AutoModelForObjectDetection")
    for photo in photos[:2]:
        width, height = Image.open(photo).size
        output = infer(network, pixels_of(processor, photo))
        (wanted,) = processor.post_process_object_detection(output, target_sizes=[(height, width)])
        order = wanted["scores"].argsort(descending=True)
        boxes = answer(model, photo)["boxes"]
        names = [network.config.id2label[label] for label in wanted["labels"][order].tolist()]
        assert names and [box["class"] for box in boxes] == names
        corners = [[box[key] for key in ("left", "top", "right", "bottom")] for box in boxes]
        clipped = wanted["boxes"][order].numpy().clip(0, [width, height] * 2)
        score_error = np.abs(
            [box["score"] for box in boxes] - wanted["scores"][order].numpy()
        ).max()
        box_error = np.abs(corners - clipped).max()
        print(f"{len(names)} scores differ by {score_error:.1e}, and corners by {box_error:.1e}")
        assert score_error < 1e-3 and box_error < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "timm/mobilenetv3_small_100.lamb_in1k",
        "timm/mobilenetv3_large_100.ra_in1k",
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    ],
)
def test_a_model_of_timms(tmp_path, photos, name):
    timm = import_peer("timm")
    model = pull(name, tmp_path)
    network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for photo in photos:
        logits = infer(network, transform(Image.open(photo).convert("RGB"))[None])
        assert_top_classes(answer(model, photo, "--top", 5), logits)


@pytest.mark.filterwarnings("ignore")
def test_the_guide(tmp_path, photos):
    (tmp_path / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, tmp_path / "photos")
    shutil.copy(photos[0], tmp_path / "photo.jpg")
    kind = "ViTForImageClassification"
    save_transformers(tmp_path / "my-model", kind, shard="8KB", **LABELS)
    network, _ = save_transformers(tmp_path / "exported", kind, **LABELS)
    export_as_optimum(tmp_path / "exported", network, ["logits"])

    script = "\n".join([PROLOGUE, "set -x", *commands_of("hugging-face")])
    settings = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-1500:]
    assert np.load(tmp_path / "vectors" / "embeddings.npy").shape == (len(photos), 384)
    assert pare("analyze", tmp_path / "dino-int8.onnx")["file_bytes"] < 30e6
