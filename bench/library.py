"""Emits a library from each model's engine, and times the two in turns.

python bench/library.py model.onnx...
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 15
TURN_SECONDS = 0.05


def compile_model(pare: Path, *arguments: object) -> float:
    """Returns the seconds that it took."""
    start = time.perf_counter()
    command = [str(each) for each in (pare, "compile", *arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def open_engine(runtime: Path, path: Path, batch: int, threads: int) -> Callable[[], object]:
    library = ctypes.CDLL(str(runtime))
    engine, context = ctypes.c_void_p(), ctypes.c_void_p()
    if library.pare_engine_load(
        bytes(path), ctypes.byref(engine), None
    ) or library.pare_context_create(engine, batch, threads, ctypes.byref(context), None):
        raise RuntimeError(f"cannot run {path}")
    return lambda: library.pare_context_run(context, None)


def open_library(path: Path, batch: int, threads: int) -> Callable[[], object]:
    library = ctypes.CDLL(str(path))
    context = ctypes.c_void_p()
    if library.timed_create(batch, threads, ctypes.byref(context), None):
        raise RuntimeError(f"cannot run {path}")
    return lambda: library.timed_run(context, None)


def median_milliseconds(*runners: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(ROUNDS):
        for run, own in zip(runners, times, strict=True):
            run()
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                run()
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--pare", type=Path, default=Path("build/pare"))
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    columns = [f"engine, library ms on {threads}" for threads in options.threads]
    print("| model | build s | .so kB | .a kB | " + " | ".join(columns) + " |")
    for model in options.models:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            engine = folder / "model.engine"
            seconds = compile_model(options.pare, model, "-o", engine)
            seconds += compile_model(
                options.pare, engine, "--emit=library", "--name=timed", "-o", folder
            )
            cells = [model.stem, f"{seconds:.1f}"]
            for file in ("libtimed.so", "libtimed.a"):
                cells.append(
                    f"{((folder / file).stat().st_size - engine.stat().st_size) / 1000:.0f}"
                )
            for threads in options.threads:
                runtime = options.pare.resolve().with_name("libpare_rt.so")
                times = median_milliseconds(
                    open_engine(runtime, engine, options.batch_size, threads),
                    open_library(folder / "libtimed.so", options.batch_size, threads),
                )
                cells.append(", ".join(f"{each:.3g}" for each in times))
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
