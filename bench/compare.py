"""Times pare beside ONNX Runtime, OpenVINO and PyTorch, and prints tables in Markdown."""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from unittest import mock

import cases
import numpy as np
from cases import CLASS_COUNT, Case
from contest import Pare, Timing, contest, peer
from families import FAMILIES
from zoo import title_of

TRAINING_BATCH = 32
TURN_SECONDS = 0.3
PEERS = ["ONNX Runtime", "OpenVINO"]

MAIN_NETWORKS = ["resnet18", "resnet50", "yolov8n", "vit_s"]
FAMILY_NETWORKS = ["resnet18", "resnet50", "mobilenet_v2", *FAMILIES]
OTHER_NETWORKS = [
    "efficientnet_b0",
    "densenet121",
    "regnety_004",
    "ghostnet_100",
    "levit_128s",
    "poolformer_s12",
    "fastvit_t8",
]

UNQUANTIZABLE = ["rt_detr-nncf"]

# For each of pare's caps: the CPU feature that it needs, and OpenVINO's name for it.
CAPS = {"avx2": ("avx2", "AVX2"), "avxvnni": ("avx_vnni", "AVX2_VNNI")}


@dataclass
class Bench:
    pare: Pare
    folder: Path
    peer_python: Path
    rounds: int
    run: Path | None

    @cached_property
    def features(self) -> list[str]:
        return list(self.pare("info")["features"])

    @cached_property
    def images(self) -> Path:
        return cases.write_images(self.folder / "images")

    def zoo(self, *names: str) -> list[Case]:
        return cases.zoo_cases(self.folder, self.peer_python, list(names))

    def fast(self, *names: str) -> list[Case]:
        return [cases.fast_case(self.pare, self.folder, self.peer_python, name) for name in names]


def time_inference(bench: Bench, case: Case, threads: int = 1, batch: int = 1) -> list[Timing]:
    """pare's time, and each peer's on its best file."""
    pare, engine = bench.pare, bench.folder / "timed.engine"
    shape = [batch, *case.shape]
    options = ["--threads", threads, "--shape", "x".join(map(str, shape))]
    pare("compile", case.ours, "-o", engine, *options, *["--precision", "bf16"] * case.is_bf16)
    options += ["--no-processing", "--warmup", 1, "--iterations"]
    first = pare("bench", engine, *options, 1)["latency_ms"]["min"]

    def ours() -> Timing:
        result = pare("bench", engine, *options, max(2, round(1e3 * TURN_SECONDS / first)))
        return Timing(result["latency_ms"]["min"] / 1e3, result["latency_ms"]["median"] / 1e3)

    settings = {"threads": threads, "shape": shape, "precision": "bf16" if case.is_bf16 else "f32"}
    with ExitStack() as stack:
        turns = [
            stack.enter_context(peer(kind, TURN_SECONDS, bench.peer_python, model=path, **settings))
            for path in case.theirs
            for kind in PEERS
        ]
        own, *others = contest(
            [ours, *turns], bench.rounds if batch == 1 else bench.rounds // 2 + 1
        )
    engine.unlink()
    return [own, *(min(others[i :: len(PEERS)], key=lambda t: t.least) for i in range(len(PEERS)))]


def speedup(timings: list[Timing]) -> float:
    """Infinite where no peer runs the file."""
    return min(t.least for t in timings[1:]) / timings[0].least


def cell(timing: Timing) -> str:
    return (
        f"{timing.least * 1e3:.2f} ({timing.median * 1e3:.2f})"
        if math.isfinite(timing.least)
        else "fails"
    )


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def compare_inference(bench: Bench, title: str, chosen: list[Case], scales: bool = False) -> None:
    more = {"Two threads": (2, 1), "And batch 16": (2, 16)} if scales else {}
    print_heading(f"{title}: least (median) ms", "Model", "pare", *PEERS, "Speedup", *more)
    for case in chosen:
        timings = time_inference(bench, case)
        cells = [*map(cell, timings), f"{speedup(timings):.2f}"]
        for threads, batch in more.values():
            if batch == 1 or case.takes_batches:
                cells.append(f"{speedup(time_inference(bench, case, threads, batch)):.2f}")
        print_row(case.name, *cells)


def compare_forms(bench: Bench, title: str, networks: list[str], forms: list[str]) -> None:
    title = f"{title}: the faster peer's least ms / pare's = speedup"
    print_heading(title, "Model", *(cases.FORM_TITLES[form] for form in forms))
    ratios = []
    for network in networks:
        cells = []
        for name in (f"{network}-{form}".rstrip("-") for form in forms):
            if name in UNQUANTIZABLE:
                cells.append("NNCF fails")
                continue
            (case,) = bench.zoo(name)
            timings = time_inference(bench, case)
            ours, ratio = timings[0].least * 1e3, speedup(timings)
            ratios += [ratio] * math.isfinite(ratio)
            cells.append(
                f"{ours * ratio:.1f} / {ours:.1f} = {ratio:.2f}"
                if math.isfinite(ratio)
                else f"{ours:.1f}; both peers fail"
            )
        print_row(title_of(network), *cells)
    mean = statistics.geometric_mean(ratios)
    print(f"\n{len(ratios)} files: geometric mean {mean:.2f}, least {min(ratios):.2f}")


def compare_capped(bench: Bench) -> None:
    for cap, (feature, theirs) in CAPS.items():
        if feature not in bench.features:
            print(f"\n{cap} is not timed: this CPU lacks it.")
            continue
        with mock.patch.dict(os.environ, {"PARE_ISA": cap, "ONEDNN_MAX_CPU_ISA": theirs}):
            print_heading(f"--fast, both capped to {cap}", "Model", "pare", "OpenVINO", "Speedup")
            for case in bench.fast("resnet50", "yolov8n"):
                ours, _, openvino = time_inference(bench, case)
                print_row(case.name, cell(ours), cell(openvino), f"{speedup([ours, openvino]):.2f}")


def compare_bf16(bench: Bench) -> None:
    if "avx512_bf16" not in bench.features:
        print("\nbf16 is not timed: this CPU lacks it.")
        return
    chosen = [
        replace(case, name=case.name.replace("fp32", "bf16"), is_bf16=True)
        for case in bench.zoo(*MAIN_NETWORKS)
    ]
    compare_inference(bench, "bf16, but for ONNX Runtime, which has none", chosen)


def compare_sparse(bench: Bench, patterns: list[str], percents: list[int], scales: bool) -> None:
    chosen = [
        cases.sparse_case(bench.pare, bench.folder, bench.images, pattern, percent)
        for pattern in patterns
        for percent in percents
    ]
    compare_inference(bench, "Zeros by global magnitude", chosen, scales)


def time_first_answer(bench: Bench) -> None:
    pare, folder = bench.pare, bench.folder
    (case,) = bench.zoo("resnet50-int8")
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
        "PyTorch",
        4,
        Path(sys.executable),
        threads=2,
        shape=shape,
        classes=CLASS_COUNT,
        precision=precision,
    ) as torch:
        return contest([ours, torch], rounds)


def compare_training(bench: Bench) -> None:
    has_bf16 = "avx512_bf16" in bench.features
    title = "Training ResNet-18, two threads, batch 32: best (median) images a second"
    print_heading(title, "size", "precision", "pare", "PyTorch channels_last", "speed over PyTorch")
    for precision in ("fp32", "bf16") if has_bf16 else ("fp32",):
        for side in (224, 64):
            ours, theirs = time_training(bench.pare, bench.images, side, precision, 3)
            rates = [
                f"{TRAINING_BATCH / t.least:.1f} ({TRAINING_BATCH / t.median:.1f})"
                for t in (ours, theirs)
            ]
            print_row(f"{side} px", precision, *rates, f"{theirs.least / ours.least:.2f}")
    if not has_bf16:
        print("\nbf16 is not timed: this CPU has no bf16 instructions.")


SUITES: dict[str, Callable[[Bench], None]] = {
    "main": lambda b: compare_inference(b, "The same file", b.zoo(*MAIN_NETWORKS), scales=True),
    "families": lambda b: compare_forms(b, "Families", FAMILY_NETWORKS, ["", "int8", "nncf"]),
    "others": lambda b: compare_forms(b, "Other families", OTHER_NETWORKS, ["", "int8"]),
    "foreign": lambda b: compare_inference(
        b, "Third parties' files", cases.foreign_cases(b.folder)
    ),
    "fast": lambda b: compare_inference(b, "quantize --fast", b.fast(*MAIN_NETWORKS), scales=True),
    "caps": compare_capped,
    "bf16": compare_bf16,
    "start": time_first_answer,
    "sparse": lambda b: compare_sparse(b, ["block4", "block4x4", "unstructured"], [90], True),
    "sparsities": lambda b: compare_sparse(b, ["block4", "unstructured"], [50, 70, 80], False),
    "channels": lambda b: compare_inference(
        b,
        "With channels removed",
        cases.narrowed_cases(b.pare, b.folder, b.images, b.zoo("mobilenet_v2")[0].ours),
    ),
    "pipeline": lambda b: compare_inference(
        b, "Files from pare's quantizer", cases.pipeline_cases(b.pare, b.folder, b.images, b.run)
    ),
    "detector": lambda b: compare_inference(
        b, "Detection, without decoding", cases.detector_cases(b.pare, b.folder, b.images)
    ),
    "low-bit": lambda b: compare_inference(
        b, "At 128 px", cases.low_bit_cases(b.pare, b.folder, b.images), scales=True
    ),
    "training": compare_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pare", type=Path, required=True, help="the program")
    parser.add_argument("--folder", type=Path, required=True, help="for models and images")
    parser.add_argument(
        "--peers", type=Path, required=True, help="a Python with bench/requirements.txt"
    )
    parser.add_argument("--run", type=Path, help="take the pruned model from this run folder")
    parser.add_argument("--only", choices=SUITES, nargs="+", default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5, help="for inference at batch 1")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        Pare(arguments.pare), arguments.folder, arguments.peers, arguments.rounds, arguments.run
    )
    info = bench.pare("info")
    print(f"pare {info['version']}, {info['kernels']} kernels, {info['cpu']}")
    for name in arguments.only:
        SUITES[name](bench)


if __name__ == "__main__":
    main()
