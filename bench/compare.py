"""Times pare beside ONNX Runtime, OpenVINO and PyTorch, and prints tables in Markdown."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contest import Pare, Timing, contest, peer
from PIL import Image

CLASS_COUNT = 5
TRAINING_BATCH = 32


@dataclass
class Case:
    """pare runs `ours`, and the peers `theirs`: the same file unless the name says otherwise."""

    name: str
    ours: Path
    theirs: Path
    side: int


def write_images(folder: Path) -> Path:
    """Speed does not depend on what the pictures show."""
    random = np.random.default_rng(0)
    for index in range(320):
        path = folder / str(index % CLASS_COUNT) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8)).save(path)
    return folder


def inference_cases(pare: Pare, folder: Path, images: Path, run: Path | None) -> list[Case]:
    def step(command: str, source: object, name: str, *options: object) -> Path:
        pare(command, source, "-o", folder / name, *options)
        return folder / name

    def quantize(source: Path) -> Path:
        return step("quantize", source, f"{source.stem}-int8.onnx", "--data", images, "--subset", 8)

    cases = []
    for depth in (18, 50):
        pulled = step("pull", f"timm/resnet{depth}.a1_in1k", f"pulled{depth}.onnx")
        exported = step("export", pulled, f"resnet{depth}.onnx")
        quantized = quantize(exported)
        cases.append(Case(f"ResNet-{depth} fp32", exported, exported, 224))
        cases.append(Case(f"ResNet-{depth} INT8", quantized, quantized, 224))

    if run is None:
        options = ["--data", images, "--size", 160, "--max-steps", 1, "--no-validate"]
        dense = step("train", folder / "pulled18.onnx", "dense.onnx", *options)
        small = quantize(step("prune", dense, "pruned.onnx", "--keep-macs", 0.5))
    else:
        dense, small = run / "dense" / "model.onnx", run / "quantize" / "model.onnx"
    side = pare("analyze", dense)["inputs"][0]["shape"][-1]
    exported = step("export", dense, "dense-exported.onnx")
    cases.append(Case("pruned INT8", small, small, side))
    cases.append(Case("pruned INT8; peers: dense fp32", small, exported, side))
    return cases


def time_inference(pare: Pare, case: Case, threads: int, batch: int, rounds: int) -> list[Timing]:
    engine = case.ours.with_name("timed.engine")
    options = ["--threads", threads, "--batch-size", batch]
    pare("compile", case.ours, "-o", engine, *options)
    first = pare("bench", engine, *options, "--warmup", 1, "--iterations", 1)["latency_ms"]["min"]
    iterations = max(2, round(400 / first))

    def ours() -> Timing:
        result = pare("bench", engine, *options, "--warmup", 1, "--iterations", iterations)
        return Timing(result["latency_ms"]["min"] / 1e3, result["latency_ms"]["median"] / 1e3)

    shape = [batch, 3, case.side, case.side]
    with (
        peer("ONNX Runtime", 0.4, model=case.theirs, threads=threads, shape=shape) as onnxruntime,
        peer("OpenVINO", 0.4, model=case.theirs, threads=threads, shape=shape) as openvino,
    ):
        timings = contest([ours, onnxruntime, openvino], rounds)
    engine.unlink()
    return timings


def time_training(pare: Pare, images: Path, side: int, precision: str, rounds: int) -> list[Timing]:
    options = ["--data", images, "--size", side, "--batch-size", TRAINING_BATCH, "--threads", 2]
    options += ["--precision", precision, "--no-validate", "--max-steps", 6 if side > 100 else 20]

    def ours() -> Timing:
        result = pare("train", "resnet18", "-o", images.parent / "trained.onnx", *options)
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


def compare_inference(pare: Pare, cases: list[Case], rounds: int) -> None:
    for threads, batch in ((1, 1), (2, 1), (2, 16)):
        title = f"Threads {threads}, batch {batch}: least (median) ms"
        peers = ["ONNX Runtime", "OpenVINO"]
        print_heading(title, "model", "pare", *peers, *(f"speed over {name}" for name in peers))
        for case in cases:
            timings = time_inference(pare, case, threads, batch, rounds if batch == 1 else 2)
            times = [f"{t.least * 1e3:.2f} ({t.median * 1e3:.2f})" for t in timings]
            print_row(
                case.name, *times, *(f"{t.least / timings[0].least:.2f}" for t in timings[1:])
            )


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pare", type=Path, required=True, help="the program")
    parser.add_argument("--folder", type=Path, required=True, help="for models and images")
    parser.add_argument("--run", type=Path, help="take the pruned model from this run folder")
    parser.add_argument("--only", choices=["inference", "training"])
    parser.add_argument("--rounds", type=int, default=5, help="for inference at batch 1")
    arguments = parser.parse_args()

    pare = Pare(arguments.pare)
    images = write_images(arguments.folder / "images")
    info = pare("info")
    print(f"pare {info['version']}, {info['kernels']} kernels, {info['cpu']}")
    if arguments.only != "training":
        cases = inference_cases(pare, arguments.folder, images, arguments.run)
        compare_inference(pare, cases, arguments.rounds)
    if arguments.only != "inference":
        compare_training(pare, images, "avx512_bf16" in info["features"])


if __name__ == "__main__":
    main()
