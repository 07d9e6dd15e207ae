"""The whole job on real data. Each test prints its figures; none asserts a time."""

import gzip
import json
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT, SAMPLE_DATA, import_peer, pare, relative_error, skip_outside_ci
from onnxruntime import quantization
from peers import check_file, quantize_with_onnxruntime, reader_of, run_onnxruntime, run_pare
from PIL import Image
from train_support import weights_of, zero_blocks

pytestmark = pytest.mark.slow

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SAMPLE_RECIPES = SAMPLE_DATA.parent / "formats" / "examples"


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


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion", numbered=False)
    return folder / "run", *run_starter_pipeline(FASHION_MNIST, folder)


@pytest.fixture(scope="module")
def flowers(tmp_path_factory, sample_data):
    folder = tmp_path_factory.mktemp("flowers", numbered=False)
    return folder / "run", *run_starter_pipeline(sample_data("flowers"), folder)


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


def calibrate_with_onnxruntime(path, inputs):
    """Returns the seconds that its fastest method, MinMax, takes for calibration alone."""
    start = time.monotonic()
    calibrator = quantization.create_calibrator(
        path, augmented_model_path=path.with_name("augmented.onnx")
    )
    calibrator.collect_data(reader_of(path, inputs))
    calibrator.compute_data()
    return time.monotonic() - start


@pytest.mark.parametrize(
    "name", ["resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "efficientnet_b0.ra_in1k"]
)
def test_int8_is_closer_to_float_than_onnxruntimes(name, tmp_path, sample_data):
    """Few images calibrate, as ONNX Runtime keeps all their tensors for its histograms."""
    timm = import_peer("timm")
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**settings)
    photos = sorted(sample_data("imagenet-sample").rglob("*.jpg"))
    classes = (sample_data("imagenet-sample") / "labels.txt").read_text().split()
    labels = np.array([classes.index(photo.stem) for photo in photos[1::2]])
    inputs = np.stack([transform(Image.open(photo)).numpy() for photo in photos])
    seen, unseen = inputs[::10], inputs[1::2]
    np.save(tmp_path / "seen.npy", seen)
    pare("pull", f"timm/{name}", "-o", "pulled.onnx", cwd=tmp_path)
    pare("export", "pulled.onnx", "-o", source := tmp_path / "float.onnx", cwd=tmp_path)
    expected = run_onnxruntime(source, unseen)

    def error_of(label, logits):
        error = np.sqrt(np.mean((logits - expected) ** 2))
        top1, agreement = (
            np.mean(logits.argmax(1) == each) for each in (labels, expected.argmax(1))
        )
        print(
            f"{name}, {label}: logit error {error:.4f}, top-1 {top1:.3f}, agreement {agreement:.3f}"
        )
        return error

    print()
    error_of("float", expected)
    theirs = []
    for method in ("MinMax", "Entropy", "Percentile"):
        choice = quantization.CalibrationMethod[method]
        path = quantize_with_onnxruntime(source, seen, calibrate_method=choice)
        theirs.append(error_of(f"ONNX Runtime {method}", run_onnxruntime(path, unseen)))
    pare("quantize", "pulled.onnx", "--data", "seen.npy", "-o", "ours.onnx", cwd=tmp_path)
    ours = check_file(tmp_path / "ours.onnx")
    logits = [run_pare(ours, part, folder=tmp_path)[0] for part in np.array_split(unseen, 2)]
    assert error_of("pare", np.concatenate(logits)) < min(theirs)

    np.save(tmp_path / "seen.npy", inputs[::2])
    seconds = fastest = np.inf
    for _ in range(2):
        start = time.monotonic()
        pare("calibrate", "pulled.onnx", "--data", "seen.npy", "-o", "ranges.cache", cwd=tmp_path)
        seconds = min(seconds, time.monotonic() - start)
        fastest = min(fastest, calibrate_with_onnxruntime(source, inputs[::2]))
    print(f"calibration on 250 images: {seconds:.2f} s; ONNX Runtime MinMax {fastest:.2f} s")
