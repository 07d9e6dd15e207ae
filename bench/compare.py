"""Times pare beside ONNX Runtime, OpenVINO and PyTorch, and prints tables in Markdown."""

import argparse
import os
import statistics
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from contest import Pare, Timing, contest, peer
from PIL import Image
from zoo import NETWORKS

CLASS_COUNT = 5
TRAINING_BATCH = 32
TURN_SECONDS = 0.3
# Every layer is to be timed in integers, though untrained or uncorrected weights round badly.
FOR_TIMING = ("--subset", 8, "--tolerance", 1)
SPARSITIES = [0, 30, 50, 70, 80, 90, 95]
AVX2_CAPS = {"PARE_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
AVX2_TITLE = "Capped to AVX2, but for ONNX Runtime, which has no cap"

MAIN_NETWORKS = ["resnet18", "resnet50", "mobilenet_v2"]
MAIN_FILES = MAIN_NETWORKS + [f"{name}-int8" for name in [*MAIN_NETWORKS, "resnet18_irregular"]]
OTHER_NETWORKS = [name for name in NETWORKS if f"{name}-int8" not in MAIN_FILES]
# OpenVINO crashes on the quantized DenseNet.
FLOAT_ONLY = ["densenet121"]
FOREIGN_MODELS = {
    "YuNet, 320x320": ("yunet/yunet_n_dynamic.onnx", (3, 320, 320)),
    "PP-OCR direction, 48x192": ("ppocr-cls/ch_ppocr_mobile_v2.0_cls_infer.onnx", (3, 48, 192)),
    "road-segmentation-adas, 512x896": ("road-segmentation/model_float32.onnx", (512, 896, 3)),
}
SAMPLE_DATA = Path(os.environ.get("PARE_SAMPLE_DATA", Path(__file__).parents[2] / "shared/data"))


@dataclass
class Case:
    """pare runs `ours`, and the peers `theirs`: the same file unless the name says otherwise."""

    name: str
    ours: Path
    theirs: Path
    shape: tuple[int, ...] = (3, 224, 224)
    is_bf16: bool = False


def write_images(folder: Path) -> Path:
    """Speed does not depend on what the pictures show."""
    random = np.random.default_rng(0)
    for index in range(320):
        path = folder / str(index % CLASS_COUNT) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8)).save(path)
    return folder


def zoo_cases(folder: Path, names: list[str]) -> list[Case]:
    subprocess.run([sys.executable, Path(__file__).with_name("zoo.py"), folder, *names], check=True)
    cases = []
    for name in names:
        network, _, precision = name.partition("-")
        path = folder / f"{name}.onnx"
        cases.append(Case(f"{NETWORKS[network]} {precision.upper() or 'fp32'}", path, path))
    return cases


def foreign_cases(folder: Path) -> list[Case]:
    if not (SAMPLE_DATA / "foreign-models.tar").exists():
        return []
    with tarfile.open(SAMPLE_DATA / "foreign-models.tar") as contents:
        contents.extractall(folder)
    root = folder / "foreign-models"
    return [
        Case(f"{name} fp32", root / file, root / file, shape)
        for name, (file, shape) in FOREIGN_MODELS.items()
    ]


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
        Case("timm's ResNet-18 INT8", quantized, quantized),
        Case("pruned INT8", small, small, shape),
        Case("pruned INT8; peers: dense fp32", small, exported, shape),
    ]


def detector_cases(pare: Pare, folder: Path, images: Path) -> list[Case]:
    """With a trained backbone and new heads."""
    pulled, exported, quantized = (folder / f"ssd{end}.onnx" for end in ("", "-fp32", "-int8"))
    pare("pull", "timm/resnet50.a1_in1k", "--arch", "ssd_resnet50", "-o", pulled)
    pare("export", pulled, "-o", exported)
    pare("quantize", pulled, "--data", images, *FOR_TIMING, "-o", quantized)
    return [
        Case(f"SSD300 ResNet-50 {precision}", path, path, (3, 300, 300))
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
        Case("LmnetV1 w1a2; peers: INT8", binary, quantized, (3, 128, 128)),
        Case("LmnetV1 INT8", quantized, quantized, (3, 128, 128)),
    ]


def sparse_cases(pare: Pare, folder: Path, images: Path) -> list[Case]:
    """Trained weights, as one threshold over them leaves some layers and filters much denser."""
    pulled = folder / "resnet50-trained.onnx"
    pare("pull", "timm/resnet50.a1_in1k", "-o", pulled)
    cases = []
    for precision, pattern in [("INT8", "block4"), ("fp32", "unstructured")]:
        for percent in SPARSITIES:
            source, path = pulled, folder / f"resnet50-{pattern}-{percent}.onnx"
            if percent > 0:
                source = folder / "resnet50-pruned.onnx"
                pare(
                    "prune", pulled, "--sparsity", percent / 100, "--pattern", pattern, "-o", source
                )
            if precision == "INT8":
                pare("quantize", source, "--data", images, *FOR_TIMING, "-o", path)
            else:
                pare("export", source, "-o", path)
            zeros = f"{percent}% {pattern}" if percent > 0 else "dense"
            cases.append(Case(f"ResNet-50 {precision}, {zeros}", path, path))
    return cases


def narrowed_cases(pare: Pare, folder: Path, images: Path) -> list[Case]:
    (whole,) = zoo_cases(folder, ["mobilenet_v2"])
    cases = []
    for percent in (100, 90, 70, 50):
        path, quantized = (folder / f"narrowed-{percent}{end}.onnx" for end in ("", "-int8"))
        pare("prune", whole.ours, "--keep-macs", percent / 100, "-o", path)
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
        cases.append(Case(f"MobileNetV2 fp32, {percent}% of the MACs", path, path))
        cases.append(Case(f"MobileNetV2 INT8, {percent}% of the MACs", quantized, quantized))
    return cases[::2] + cases[1::2]


def compare_sizes(pare: Pare, cases: list[Case]) -> None:
    print_heading("The engine files", "model", "MB")
    for case in cases:
        engine = case.ours.with_name("timed.engine")
        pare("compile", case.ours, "-o", engine, "--no-tune")
        print_row(case.name, f"{engine.stat().st_size / 1e6:.1f}")
        engine.unlink()


def time_inference(pare: Pare, case: Case, threads: int, batch: int, rounds: int) -> list[Timing]:
    engine = case.ours.with_name("timed.engine")
    shape = [batch, *case.shape]
    options = ["--threads", threads, "--shape", "x".join(map(str, shape))]
    pare("compile", case.ours, "-o", engine, *options, *["--precision", "bf16"] * case.is_bf16)
    options += ["--no-processing", "--warmup", 1, "--iterations"]
    first = pare("bench", engine, *options, 1)["latency_ms"]["min"]

    def ours() -> Timing:
        result = pare("bench", engine, *options, max(2, round(1e3 * TURN_SECONDS / first)))
        return Timing(result["latency_ms"]["min"] / 1e3, result["latency_ms"]["median"] / 1e3)

    settings = {"model": case.theirs, "threads": threads, "shape": shape}
    precision = "bf16" if case.is_bf16 else "f32"
    with (
        peer("ONNX Runtime", TURN_SECONDS, **settings) as onnxruntime,
        peer("OpenVINO", TURN_SECONDS, precision=precision, **settings) as openvino,
    ):
        timings = contest([ours, onnxruntime, openvino], rounds)
    engine.unlink()
    return timings


def time_training(pare: Pare, images: Path, side: int, precision: str, rounds: int) -> list[Timing]:
    options = ["--data", images, "--size", side, "--batch-size", TRAINING_BATCH, "--threads", 2]
    options += ["--precision", precision, "--no-validate", "--max-steps", 6 if side > 100 else 20]

    def ours() -> Timing:
        result = pare(
            "train", "resnet18", "-o", images.parent / "trained.onnx", "--recreate", *options
        )
        seconds = TRAINING_BATCH / result["step_images_per_second"]
        return Timing(seconds, seconds)

    shape = [TRAINING_BATCH, 3, side, side]
    with peer(
        "PyTorch", 4, threads=2, shape=shape, classes=CLASS_COUNT, precision=precision
    ) as torch:
        return contest([ours, torch], rounds)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def compare_inference(
    pare: Pare, title: str, cases: list[Case], rounds: int, threads: int = 1, batch: int = 1
) -> None:
    peers = ["ONNX Runtime", "OpenVINO"]
    title = f"{title}; threads {threads}, batch {batch}: least (median) ms"
    print_heading(title, "model", "pare", *peers, *(f"speed over {name}" for name in peers))
    for case in cases:
        timings = time_inference(pare, case, threads, batch, rounds)
        times = [f"{t.least * 1e3:.2f} ({t.median * 1e3:.2f})" for t in timings]
        print_row(case.name, *times, *(f"{t.least / timings[0].least:.2f}" for t in timings[1:]))


def time_first_answer(pare: Pare, folder: Path) -> None:
    (case,) = zoo_cases(folder, ["resnet50-int8"])
    engine, image, report = (folder / f"first-answer.{end}" for end in ("engine", "raw", "txt"))
    pare("compile", case.ours, "-o", engine, "--threads", 1)
    np.zeros(case.shape, np.float32).tofile(image)

    # A child of Python would count Python's memory as its own peak.
    command = ["time", "-f", "%M", "-o", report, pare.program.with_name("run_tensors"), engine]
    times = []
    for _ in range(30):
        with image.open("rb") as source:
            start = time.perf_counter()
            arguments = list(map(str, [*command, 1, 1, 1, *case.shape]))
            subprocess.run(arguments, stdin=source, stdout=subprocess.DEVNULL, check=True)
            times.append(1e3 * (time.perf_counter() - start))
    print_heading(
        "From process start to first answer, one thread", "model", "least (median) ms", "MiB"
    )
    peak = int(report.read_text()) / 1024
    print_row(case.name, f"{min(times):.0f} ({statistics.median(times):.0f})", f"{peak:.0f}")


def compare_training(pare: Pare, images: Path, has_bf16: bool) -> None:
    title = "Training ResNet-18, two threads, batch 32: best (median) images a second"
    print_heading(title, "size", "precision", "pare", "PyTorch channels_last", "speed over PyTorch")
    for precision in ("fp32", "bf16") if has_bf16 else ("fp32",):
        for side in (224, 64):
            ours, theirs = time_training(pare, images, side, precision, 3)
            rates = [
                f"{TRAINING_BATCH / t.least:.1f} ({TRAINING_BATCH / t.median:.1f})"
                for t in (ours, theirs)
            ]
            print_row(f"{side} px", precision, *rates, f"{theirs.least / ours.least:.2f}")
    if not has_bf16:
        print("\nbf16 is not timed: this CPU has no bf16 instructions.")


def run_suite(name: str, pare: Pare, arguments: argparse.Namespace, has_bf16: bool) -> None:
    folder, rounds = arguments.folder, arguments.rounds
    if name == "main":
        cases = zoo_cases(folder, MAIN_FILES)
        compare_inference(pare, "The same file", cases, rounds)
        compare_inference(pare, "The same file", cases, rounds, threads=2)
        compare_inference(pare, "The same file", cases, rounds // 2 + 1, threads=2, batch=16)
    elif name == "others":
        names = OTHER_NETWORKS + [
            f"{network}-int8" for network in OTHER_NETWORKS if network not in FLOAT_ONLY
        ]
        compare_inference(
            pare, "Other models", zoo_cases(folder, names) + foreign_cases(folder), rounds
        )
    elif name == "avx2":
        with mock.patch.dict(os.environ, AVX2_CAPS):
            compare_inference(pare, AVX2_TITLE, zoo_cases(folder, MAIN_FILES), rounds)
    elif name == "bf16" and has_bf16:
        cases = zoo_cases(folder, MAIN_NETWORKS)
        cases = [
            replace(case, name=case.name.replace("fp32", "bf16"), is_bf16=True) for case in cases
        ]
        compare_inference(pare, "bf16, but for ONNX Runtime, which has none", cases, rounds)
    elif name == "start":
        time_first_answer(pare, folder)
    elif name == "pipeline":
        cases = pipeline_cases(pare, folder, write_images(folder / "images"), arguments.run)
        compare_inference(pare, "Files from pare's quantizer", cases, rounds)
    elif name == "sparse":
        cases = sparse_cases(pare, folder, write_images(folder / "images"))
        compare_inference(pare, "Zeros by global magnitude", cases, rounds)
        chosen = [case for case in cases if "90%" in case.name]
        compare_inference(pare, "Zeros by global magnitude", chosen, rounds, threads=2)
        compare_inference(pare, "Zeros by global magnitude", chosen, rounds // 2 + 1, 2, 16)
        with mock.patch.dict(os.environ, AVX2_CAPS):
            compare_inference(pare, AVX2_TITLE, chosen, rounds)
        compare_sizes(pare, cases)
    elif name == "detector":
        cases = detector_cases(pare, folder, write_images(folder / "images"))
        compare_inference(pare, "Detection, without decoding", cases, rounds)
    elif name == "low-bit":
        cases = low_bit_cases(pare, folder, write_images(folder / "images"))
        compare_inference(pare, "At 128 px", cases, rounds)
        compare_inference(pare, "At 128 px", cases[:1], rounds, threads=2)
        compare_inference(pare, "At 128 px", cases[:1], rounds // 2 + 1, threads=2, batch=16)
    elif name == "channels":
        cases = narrowed_cases(pare, folder, write_images(folder / "images"))
        compare_inference(pare, "With channels removed", cases, rounds)
    elif name == "training":
        compare_training(pare, write_images(folder / "images"), has_bf16)


def main() -> None:
    suites = [
        "pipeline",
        "training",
        "main",
        "sparse",
        "channels",
        "others",
        "detector",
        "low-bit",
        "avx2",
        "bf16",
        "start",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pare", type=Path, required=True, help="the program")
    parser.add_argument("--folder", type=Path, required=True, help="for models and images")
    parser.add_argument("--run", type=Path, help="take the pruned model from this run folder")
    parser.add_argument("--only", choices=suites, nargs="+", default=suites)
    parser.add_argument("--rounds", type=int, default=5, help="for inference at batch 1")
    arguments = parser.parse_args()

    pare = Pare(arguments.pare)
    info = pare("info")
    print(f"pare {info['version']}, {info['kernels']} kernels, {info['cpu']}")
    for name in arguments.only:
        run_suite(name, pare, arguments, "avx512_bf16" in info["features"])


if __name__ == "__main__":
    main()
