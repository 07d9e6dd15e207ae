"""Blueoil's networks on real data, for fewer epochs than their defaults."""

import gzip

import numpy as np
import pytest
from harness import FASHION_MNIST, pare
from peers import check_file, run_onnxruntime, run_pare
from PIL import Image
from starter_pipeline import normalize

pytestmark = pytest.mark.slow

BITS = ["--bits", "w1a2"]


def agreement_on_fashion_mnist(model, folder):
    pixels = gzip.decompress((FASHION_MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    images = np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)
    enlarged = [Image.fromarray(image).resize((32, 32), Image.BILINEAR) for image in images]
    inputs = normalize(np.stack(enlarged)[:, None], model)
    ours = np.concatenate(
        [run_pare(model, part, folder=folder)[0] for part in np.split(inputs, 10)]
    )
    return np.mean(ours.argmax(1) == run_onnxruntime(model, inputs).argmax(1))


def test_lmnet_on_fashion_mnist(tmp_path):
    model = tmp_path / "model.onnx"
    result = pare("train", "lmnet_v1", *BITS, "--data", FASHION_MNIST, "--epochs", 2, "-o", model)
    top1 = pare("evaluate", check_file(model), "--data", FASHION_MNIST)["top1"]
    agreement = agreement_on_fashion_mnist(model, tmp_path)
    print(f"\n{result['seconds']:.0f} s, top-1 {top1:.4f}, agreement {agreement:.4f}")
    assert top1 >= 0.89 and agreement >= 0.995


@pytest.mark.parametrize(
    "network, name, size, epochs, key",
    [("lmf_yolo", "bccd", 224, 50, "map50"), ("lm_segnet_v1", "camvid", 96, 12, "miou")],
)
def test_three_quarters_of_float_are_kept(sample_data, tmp_path, network, name, size, epochs, key):
    model, data = tmp_path / "model.onnx", ["--data", sample_data(name)]
    scores = []
    for bits in ([], BITS):
        pare(
            "train",
            network,
            *bits,
            *data,
            "--size",
            size,
            "--epochs",
            epochs,
            "--no-validate",
            "-o",
            model,
        )
        scores.append(pare("evaluate", check_file(model), *data)[key])
    print(f"\n{network}: {key} {scores[0]:.4f} in float, {scores[1]:.4f} in w1a2")
    assert scores[1] >= 0.75 * scores[0] > 0.2
