"""A pipeline and recipes on photos of flowers."""

import numpy as np
import pytest
from harness import ROOT, SAMPLE_DATA, pare, skip_outside_ci
from peers import check_file
from starter_pipeline import check_float_files, run_starter_pipeline
from train_support import weights_of, zero_blocks

pytestmark = pytest.mark.slow

SAMPLE_RECIPES = SAMPLE_DATA.parent / "formats" / "examples"


@pytest.fixture(scope="module")
def flowers(tmp_path_factory, sample_data):
    folder = tmp_path_factory.mktemp("flowers", numbered=False)
    return folder / "run", *run_starter_pipeline(sample_data("flowers"), folder)


def test_flowers(flowers, tmp_path):
    run, dense, engine = flowers
    assert dense["top1"] >= 0.88
    assert engine["top1"] >= dense["top1"] - 0.03
    inputs = np.random.default_rng(0).normal(size=(4, 3, 160, 160)).astype(np.float32)
    check_float_files(run, inputs, tmp_path)


def follow_recipe(recipe, source, data, folder, *options):
    """Returns the top-1 accuracy on the engine, and the weights of the ResNet's four stages."""
    if not recipe.exists():
        skip_outside_ci(f"{recipe} is not here")
    output = folder / "model.onnx"
    result = pare("train", source, "--data", data, "--recipe", recipe, *options, "-o", output)
    top1 = pare("evaluate", check_file(output), "--data", data)["top1"]
    print(f"\n{recipe.name}: {result['seconds']:.0f} s, top-1 {top1:.4f},", end=" ")
    print(f"sparsity {result['sparsity']:.4f}, simulated {result.get('simulated')}")
    assert top1 == result["top1"] or not result["quantized"]
    weights = weights_of(output).items()
    return top1, {name: item for name, item in weights if item.ndim == 4 and "layer" in name}


def count_blocks(layers):
    blocks = [zero_blocks(array, 4) for array in layers.values()]
    assert len(blocks) == 19
    return sum(item.sum() for item in blocks), sum(item.size for item in blocks)


def test_sparsemls_pruning_recipe(flowers, sample_data, tmp_path):
    recipe, source = SAMPLE_RECIPES / "resnet18_prune.yaml", flowers[0] / "dense" / "model.onnx"
    top1, layers = follow_recipe(recipe, source, sample_data("flowers"), tmp_path)
    assert len(layers) == 19 and top1 > 0.85
    for name, array in layers.items():
        share = 0.6 if "downsample" in name else [0.6, 0.8, 0.8, 0.9][int(name[len("layer")]) - 1]
        assert (array == 0).sum() == round(share * array.size), name


def test_sparsemls_quantizing_recipe(flowers, sample_data, tmp_path):
    recipe, source = SAMPLE_RECIPES / "resnet18_prune_quant.md", flowers[0] / "dense" / "model.onnx"
    # Its rate is for torchvision's weights, and timm's are several times as large.
    options = ["--recipe-args", "peak_lr=0.1"]
    top1, layers = follow_recipe(recipe, source, sample_data("flowers"), tmp_path, *options)
    zeros, total = count_blocks(layers)
    assert zeros == round(0.8 * total) and top1 > 0.85


def test_the_example_recipe_stays_within_three_points(flowers, sample_data, tmp_path):
    run, dense, _ = flowers
    recipe, source = ROOT / "examples" / "sparse_int8.yaml", run / "dense" / "model.onnx"
    options = ["--optimizer", "adamw", "--teacher", "self", "--mixup", 0.2]
    top1, layers = follow_recipe(recipe, source, sample_data("flowers"), tmp_path, *options)
    zeros, total = count_blocks(layers)
    assert zeros >= 0.9 * total and all(item.dtype == np.int8 for item in layers.values())
    assert pare("analyze", tmp_path / "model.onnx")["sparsity"] >= 0.9
    assert top1 >= dense["top1"] - 0.03
