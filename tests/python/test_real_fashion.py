"""Pipelines and a search on Fashion-MNIST."""

import gzip

import numpy as np
import pytest
from harness import (
    FASHION_MNIST,
    pare,
)
from peers import run_onnxruntime, run_pare
from starter_pipeline import check_float_files, normalize, run_starter_pipeline

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion", numbered=False)
    return folder / "run", *run_starter_pipeline(FASHION_MNIST, folder)


def test_fashion_mnist(fashion, tmp_path):
    run, dense, engine = fashion
    assert engine["top1"] >= max(0.91, dense["top1"] - 0.01)

    quantized = run / "quantize" / "model.onnx"
    pixels = gzip.decompress((FASHION_MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    inputs = normalize(np.frombuffer(pixels, np.uint8).reshape(-1, 1, 28, 28), quantized)
    check_float_files(run, inputs[:500], tmp_path)
    (ours,) = run_pare(run / "engine" / "model.engine", inputs, folder=tmp_path)
    for exact in (True, False):
        theirs = run_onnxruntime(quantized, inputs, exact_integers=exact)
        agreement = np.mean(ours.argmax(1) == theirs.argmax(1))
        print(f"INT8 top-1 agreement with ONNX Runtime, exact integers {exact}: {agreement:.4f}")
        assert agreement >= 0.995


def test_a_folded_model_recovers_as_well_as_one_with_batch_norm(fashion, tmp_path):
    dense = fashion[0] / "dense" / "model.onnx"
    pare("export", dense, "-o", tmp_path / "folded.onnx")
    scores = []
    for source in (dense, tmp_path / "folded.onnx"):
        pare("prune", source, "--keep-macs", 0.5, "-o", "pruned.onnx", cwd=tmp_path)
        options = ["--data", FASHION_MNIST, "--epochs", 2, "-o", "retrained.onnx"]
        scores.append(pare("train", "pruned.onnx", *options, cwd=tmp_path)["top1"])
    print(f"\nretrained with batch norm: {scores[0]:.4f}; from the folded file: {scores[1]:.4f}")
    assert scores[1] >= scores[0] - 0.005


def test_optimize_keeps_its_bound_on_fashion_mnist(tmp_path):
    data, dense = ["--data", FASHION_MNIST], tmp_path / "dense.onnx"
    assert pare("train", "resnet14", *data, "--epochs", 8, "-o", dense)["top1"] >= 0.93
    options = ["--max-drop", 1, "--time-budget", "10m", "-o", tmp_path / "out"]
    result = pare("optimize", dense, *data, *options)
    whole = pare("evaluate", result["engine"], *data, "--compare", dense)
    print(f"\n{result['speedup']:.1f} times as fast, with a drop of {whole['drop']:.2f}")
    assert whole["drop"] <= 1.3 and result["macs"] < result["baseline"]["macs"] / 2
