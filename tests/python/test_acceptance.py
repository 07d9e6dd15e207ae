"""The whole job on real data. Each test prints its figures; none asserts a time."""

import gzip
import json
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import import_peer, pare, relative_error
from peers import check_file, quantize_with_onnxruntime, run_onnxruntime, run_pare
from PIL import Image

pytestmark = pytest.mark.slow

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def run_starter_pipeline(data, folder):
    """Returns the rows of the dense model and of the engine."""
    pare("init", "--data", data, cwd=folder)
    start = time.monotonic()
    stages = pare("run", "pipeline.yaml", "--workdir", "run", cwd=folder)["stages"]
    print(f"\n{data.name}: {time.monotonic() - start:.0f} s", *stages, sep="\n")
    rows = {row["stage"]: row for row in stages}
    assert rows["engine"]["macs"] <= rows["dense"]["macs"] / 2
    for path in (folder / "run").rglob("*.onnx"):
        check_file(path)
    return rows["dense"], rows["engine"]


def check_float_files(run, inputs, folder):
    for step in ("dense", "prune", "pruned", "export"):
        path = run / step / "model.onnx"
        (actual,) = run_pare(path, inputs, folder=folder)
        error = relative_error(actual, run_onnxruntime(path, inputs))
        print(f"{step}: {error:.1e} from ONNX Runtime")
        assert error < 1e-4


def normalize(pixels, model_path):
    properties = {entry.key: entry.value for entry in onnx.load(model_path).metadata_props}
    spec = json.loads(properties["pare.preprocess"])
    return ((pixels - spec["mean"][0]) * spec["scale"][0]).astype(np.float32)


def test_fashion_mnist(tmp_path):
    dense, engine = run_starter_pipeline(FASHION_MNIST, tmp_path)
    assert engine["top1"] >= max(0.91, dense["top1"] - 0.01)

    quantized = tmp_path / "run" / "quantize" / "model.onnx"
    pixels = gzip.decompress((FASHION_MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    inputs = normalize(np.frombuffer(pixels, np.uint8).reshape(-1, 1, 28, 28), quantized)
    check_float_files(tmp_path / "run", inputs[:500], tmp_path)
    (ours,) = run_pare(tmp_path / "run" / "engine" / "model.engine", inputs, folder=tmp_path)
    for exact in (True, False):
        theirs = run_onnxruntime(quantized, inputs, exact_integers=exact)
        agreement = np.mean(ours.argmax(1) == theirs.argmax(1))
        print(f"INT8 top-1 agreement with ONNX Runtime, exact integers {exact}: {agreement:.4f}")
        assert agreement >= 0.995


def test_flowers(tmp_path, sample_data):
    dense, engine = run_starter_pipeline(sample_data("flowers"), tmp_path)
    assert dense["top1"] >= 0.88
    assert engine["top1"] >= dense["top1"] - 0.03
    inputs = np.random.default_rng(0).normal(size=(4, 3, 160, 160)).astype(np.float32)
    check_float_files(tmp_path / "run", inputs, tmp_path)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_int8_is_as_close_to_float_as_onnxruntimes(name, tmp_path, sample_data):
    timm = import_peer("timm")
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**settings)
    photos = sorted(sample_data("imagenet-sample").rglob("*.jpg"))
    inputs = np.stack([transform(Image.open(photo)).numpy() for photo in photos])
    seen, unseen = inputs[::2], inputs[1::2]
    np.save(tmp_path / "seen.npy", seen)
    pare("pull", f"timm/{name}", "-o", "pulled.onnx", cwd=tmp_path)
    pare("export", "pulled.onnx", "-o", "float.onnx", cwd=tmp_path)
    expected = run_onnxruntime(tmp_path / "float.onnx", unseen)

    def error_of(label, logits):
        error = np.sqrt(np.mean((logits - expected) ** 2))
        agreement = np.mean(logits.argmax(1) == expected.argmax(1))
        print(f"{name}, {label}: RMS logit error {error:.4f}, top-1 agreement {agreement:.3f}")
        return error

    theirs = quantize_with_onnxruntime(tmp_path / "float.onnx", seen)
    theirs = error_of("ONNX Runtime", run_onnxruntime(theirs, unseen))
    pare("quantize", "pulled.onnx", "--data", "seen.npy", "-o", "ours.onnx", cwd=tmp_path)
    ours = check_file(tmp_path / "ours.onnx")
    logits = [run_pare(ours, part, folder=tmp_path)[0] for part in np.array_split(unseen, 2)]
    assert error_of("pare", np.concatenate(logits)) <= 1.2 * theirs
