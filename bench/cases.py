"""The files that compare.py times: what pare runs, and what its peers run."""

import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contest import Pare
from PIL import Image
from zoo import shape_of, title_of

CLASS_COUNT = 5
# Every layer is to be timed in integers, though untrained or uncorrected weights round badly.
FOR_TIMING = ("--subset", 8, "--tolerance", 1)
FORM_TITLES = {"": "fp32", "int8": "INT8", "nncf": "INT8 from NNCF"}
TRAINED_CLASSIFIERS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vit_s": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
}
FOREIGN_MODELS = {
    "YuNet, 320x320": ("yunet/yunet_n_dynamic.onnx", (3, 320, 320)),
    "PP-OCR direction, 48x192": ("ppocr-cls/ch_ppocr_mobile_v2.0_cls_infer.onnx", (3, 48, 192)),
    "road-segmentation-adas, 512x896": ("road-segmentation/model_float32.onnx", (512, 896, 3)),
}
SAMPLE_DATA = Path(os.environ.get("PARE_SAMPLE_DATA", Path(__file__).parents[2] / "shared/data"))


@dataclass
class Case:
    """pare runs `ours`. Each peer runs all of `theirs`, and its best counts."""

    name: str
    ours: Path
    theirs: list[Path]
    shape: tuple[int, ...] = (3, 224, 224)
    is_bf16: bool = False
    takes_batches: bool = True


def same_file(name: str, path: Path, shape: tuple[int, ...] = (3, 224, 224)) -> Case:
    return Case(name, path, [path], shape)


def write_images(folder: Path) -> Path:
    """Speed does not depend on what the pictures show."""
    random = np.random.default_rng(0)
    for index in range(320):
        path = folder / str(index % CLASS_COUNT) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8)).save(path)
    return folder


def unpacked(folder: Path, archive: str) -> Path:
    root = folder / archive.partition(".")[0]
    if not (SAMPLE_DATA / archive).exists():
        sys.exit(f"this part needs {archive} in the folder that PARE_SAMPLE_DATA names")
    if not root.exists():
        with tarfile.open(SAMPLE_DATA / archive) as contents:
            contents.extractall(folder)
    return root


def zoo_cases(folder: Path, peer_python: Path, names: list[str]) -> list[Case]:
    """This Python has PyTorch to export with, and the peers' has their quantizers."""
    script = Path(__file__).with_name("zoo.py")
    subprocess.run(
        [sys.executable, script, folder, *(name.partition("-")[0] for name in names)], check=True
    )
    subprocess.run([peer_python, script, folder, *names], check=True, stdout=subprocess.DEVNULL)
    cases = []
    for name in names:
        network, _, form = name.partition("-")
        title = f"{title_of(network)} {FORM_TITLES[form]}"
        cases.append(same_file(title, folder / f"{name}.onnx", shape_of(network)))
    return cases


def foreign_cases(folder: Path) -> list[Case]:
    root = unpacked(folder, "foreign-models.tar")
    return [
        same_file(f"{name} fp32", root / file, shape)
        for name, (file, shape) in FOREIGN_MODELS.items()
    ]


def fast_case(pare: Pare, folder: Path, peer_python: Path, name: str) -> Case:
    """How far `--fast` goes depends on the weights and the images, so pare gets real ones. The
    peers' speed does not, and they get the same network from both their quantizers."""
    path = folder / f"{name}-fast.onnx"
    if not path.exists():
        if name in TRAINED_CLASSIFIERS:
            source, photos = TRAINED_CLASSIFIERS[name], unpacked(folder, "imagenet-sample.tar")
        else:
            source = str(next(unpacked(folder, "trained-models.tar.xz").rglob(f"{name}.onnx")))
            photos = unpacked(folder, "coco-sample.tar")
        pare("quantize", source, "--data", photos, "--subset", 32, "--fast", "-o", path)
    theirs = zoo_cases(folder, peer_python, [f"{name}-int8", f"{name}-nncf"])
    files = [case.ours for case in theirs]
    return Case(
        title_of(name), path, files, shape_of(name), takes_batches=name in TRAINED_CLASSIFIERS
    )


def pipeline_cases(pare: Pare, folder: Path, images: Path, run: Path | None) -> list[Case]:
    def step(command: str, source: object, name: str, *options: object) -> Path:
        pare(command, source, "-o", folder / name, *options)
        return folder / name

    def quantize(source: Path) -> Path:
        return step("quantize", source, f"{source.stem}-int8.onnx", "--data", images, *FOR_TIMING)

    pulled = step("pull", "timm/resnet18.a1_in1k", "pulled.onnx")
    if run is None:
        options = ["--data", images, "--size", 160, "--max-steps", 1, "--no-validate", "--recreate"]
        dense = step("train", pulled, "dense.onnx", *options)
        small = quantize(step("prune", dense, "pruned.onnx", "--keep-macs", 0.5))
    else:
        dense, small = run / "dense" / "model.onnx", run / "quantize" / "model.onnx"
    shape = tuple(pare("analyze", dense)["inputs"][0]["shape"][1:])
    exported, quantized = step("export", dense, "dense-exported.onnx"), quantize(pulled)
    return [
        same_file("timm's ResNet-18 INT8", quantized),
        same_file("pruned INT8", small, shape),
        Case("pruned INT8; peers: dense fp32", small, [exported], shape),
    ]


def detector_cases(pare: Pare, folder: Path, images: Path) -> list[Case]:
    """With a trained backbone and new heads."""
    pulled, exported, quantized = (folder / f"ssd{end}.onnx" for end in ("", "-fp32", "-int8"))
    pare("pull", "timm/resnet50.a1_in1k", "--arch", "ssd_resnet50", "-o", pulled)
    pare("export", pulled, "-o", exported)
    pare("quantize", pulled, "--data", images, *FOR_TIMING, "-o", quantized)
    return [
        same_file(f"SSD300 ResNet-50 {precision}", path, (3, 300, 300))
        for precision, path in (("fp32", exported), ("INT8", quantized))
    ]


def low_bit_cases(pare: Pare, folder: Path, images: Path) -> list[Case]:
    """The peers run the float network's INT8 form, from pare's quantizer."""
    binary, dense, quantized = (folder / f"lmnet-{end}.onnx" for end in ("w1a2", "fp32", "int8"))
    options = [
        "--data",
        images,
        "--size",
        128,
        "--batch-size",
        4,
        "--max-steps",
        1,
        "--no-validate",
        "--recreate",
    ]
    pare("train", "lmnet_v1", *options, "--bits", "w1a2", "-o", binary)
    pare("train", "lmnet_v1", *options, "-o", dense)
    pare("quantize", dense, "--data", images, *FOR_TIMING, "-o", quantized)
    return [
        Case("LmnetV1 w1a2; peers: INT8", binary, [quantized], (3, 128, 128)),
        same_file("LmnetV1 INT8", quantized, (3, 128, 128)),
    ]


def sparse_case(pare: Pare, folder: Path, images: Path, pattern: str, percent: int) -> Case:
    """Trained weights, as one threshold over them leaves some layers and filters much denser."""
    precision = "fp32" if pattern == "unstructured" else "INT8"
    path, pruned = folder / f"resnet50-{pattern}-{percent}.onnx", folder / "resnet50-pruned.onnx"
    pare(
        "prune",
        TRAINED_CLASSIFIERS["resnet50"],
        "--sparsity",
        percent / 100,
        "--pattern",
        pattern,
        "-o",
        pruned,
    )
    if precision == "INT8":
        pare("quantize", pruned, "--data", images, *FOR_TIMING, "-o", path)
    else:
        pare("export", pruned, "-o", path)
    return same_file(f"ResNet-50 {precision}, {percent}% {pattern}", path)


def narrowed_cases(pare: Pare, folder: Path, images: Path, whole: Path) -> list[Case]:
    cases = []
    for percent in (100, 90, 70, 50):
        path, quantized = (folder / f"narrowed-{percent}{end}.onnx" for end in ("", "-int8"))
        pare("prune", whole, "--keep-macs", percent / 100, "-o", path)
        pare(
            "quantize",
            path,
            "--data",
            images,
            *FOR_TIMING,
            "--preprocess",
            "imagenet",
            "-o",
            quantized,
        )
        cases.append(same_file(f"MobileNetV2 fp32, {percent}% of the MACs", path))
        cases.append(same_file(f"MobileNetV2 INT8, {percent}% of the MACs", quantized))
    return cases[::2] + cases[1::2]
