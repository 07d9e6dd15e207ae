"""Judges pare's searches.

search.py speed FOLDER...             the result of `pare optimize` beside ONNX Runtime
search.py uniform FOLDER --data DIR   beside uniform pruning, at its latency and training time
search.py grid FOLDER --data DIR      `pare tune` beside a full grid, in a new folder
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from contest import Pare, Timing, contest, peer

TURN_SECONDS = 0.3
ROUNDS = 10
WIDTH_STEP = 8
# Widths come in steps, so a uniform cut may be this much slower and still count as equal.
LEAST_SPEED = 0.9
GRID = {"lr": [0.003, 0.02, 0.15, 1], "weight-decay": [1e-5, 1e-4, 1e-3, 1e-2]}


def result_of(folder: Path) -> Any:
    return json.loads((folder / "result.json").read_text())


def speed(pare: Pare, folder: Path) -> None:
    def ours() -> Timing:
        times = pare("bench", folder / "best.engine", "--threads", 1, "--no-processing")[
            "latency_ms"
        ]
        return Timing(times["min"] / 1000, times["median"] / 1000)

    exported = folder / "rounds" / "exported.onnx"
    pare("export", folder / "original.onnx", "-o", exported)
    shape = pare("analyze", exported)["inputs"][0]["shape"]
    with peer(
        "ONNX Runtime", TURN_SECONDS, Path(sys.executable), model=exported, threads=1, shape=shape
    ) as theirs:
        best, original = contest([ours, theirs], ROUNDS)
    result = result_of(folder)
    errors = [
        abs(row["predicted_ms"] / row["latency_ms"]["median"] - 1)
        for row in result["stages"]
        if "predicted_ms" in row
    ]
    low, high = result["drop_interval"]
    print(
        f"{folder.name}: {1000 * best.least:.3g} ms against {1000 * original.least:.3g}, "
        f"{original.least / best.least:.1f} times; "
        f"drop {result['drop']:.2f} ({low:.2f} to {high:.2f}) "
        f"on {result['images']} images; predictions off by {max(errors, default=0):.0%} at most; "
        f"{result['seconds'] / 60:.1f} minutes"
    )


def speed_beside(pare: Pare, model: Path, other: Path) -> float:
    turns = [pare("bench", model, "--compare", other, "--threads", 1) for _ in range(3)]
    own = min(turn["latency_ms"]["min"] for turn in turns)
    return float(min(turn["baseline"]["latency_ms"]["min"] for turn in turns) / own)


def uniform(pare: Pare, folder: Path, data: Path) -> None:
    """The widest uniform cut that is about as fast, trained for as long as all the rounds were."""
    original, work = folder / "original.onnx", folder / "rounds" / "uniform"
    cut, trained, quantized = (work / f"{name}.onnx" for name in ("cut", "trained", "int8"))
    groups = pare("prune", original, "--keep-macs", 1, "-o", cut)["groups"]
    best_macs = result_of(folder)["macs"]
    tried = []
    for percent in range(95, 0, -5):
        widths = [
            f"--width={group['layers'][0]}="
            f"{WIDTH_STEP * max(round(group['filters'] * percent / 100 / WIDTH_STEP), 1)}"
            for group in groups
            if group["whole_because"] is None
        ]
        if widths in tried:
            continue
        tried.append(widths)
        pare("prune", original, *widths, "-o", cut)
        if pare("analyze", cut)["macs"] < 2 * best_macs:
            pare("quantize", cut, "--data", data, "--subset", 8, "--tolerance", 1, "-o", quantized)
            if (ratio := speed_beside(pare, quantized, folder / "best.onnx")) > LEAST_SPEED:
                break
    pare("prune", original, *tried[-1], "--data", data, "-o", cut)

    state = json.loads((folder / "search.json").read_text())
    rounds = [each for each in state["candidates"] if "training" in each]
    records = (folder / "rounds" / f"{each['name']}-train" / "step.json" for each in rounds)
    seconds = sum(json.loads(path.read_text())["seconds"] for path in records)
    options = [
        f"--{key}={json.dumps(value).strip(chr(34))}"
        for key, value in rounds[0]["training"].items()
        if key not in ("size", "epochs")
    ]
    teacher = folder / "rounds" / "int8-quantize" / "model.onnx"
    command = [
        "train",
        cut,
        "--data",
        data,
        "--teacher",
        teacher,
        *options,
        "--recreate",
        "-o",
        trained,
    ]
    probe = pare(*command, "--epochs", 100, "--max-steps", 200)
    training = pare(*command, "--epochs", seconds * probe["epochs"] / probe["seconds"])
    pare("quantize", trained, "--data", data, "-o", quantized)
    both = pare(
        "evaluate", quantized, "--data", data, "--half", "second", "--compare", folder / "best.onnx"
    )
    low, high = both["drop_interval"]
    print(
        f"{folder.name}: optimize {both['baseline']['top1']:.2%} in {seconds:.0f} s of training; "
        f"uniform at {percent}% of the widths and {ratio:.2f} times the speed "
        f"{both['top1']:.2%} in {training['seconds']:.0f} s; {low:.2f} to {high:.2f} points less"
    )


def grid(pare: Pare, folder: Path, data: Path, settings: list[str]) -> None:
    command = ["tune", "train", f"--set=data={data}", *(f"--set={each}" for each in settings)]
    ranges = [f"--vary={key}=log:{values[0]}:{values[-1]}" for key, values in GRID.items()]
    points = [f"--vary={key}={','.join(map(str, values))}" for key, values in GRID.items()]
    for name, options in (("halving", ranges), ("grid", [*points, "--rungs=1"])):
        result = pare(*command, *options, "-o", folder / name)
        best = result["best"]
        print(
            f"{name}: {best['score']:.2%} with {best['values']}, {result['resource_spent']} epochs"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["speed", "uniform", "grid"])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    usual = ["model=resnet8", "size=14", "epochs=3", "threads=1"]
    parser.add_argument("--set", nargs="+", default=usual, help="for grid: options of train")
    parser.add_argument("--pare", type=Path, default=Path("build/pare"))
    options = parser.parse_args()
    pare = Pare(options.pare)
    for folder in options.folders:
        if options.what == "speed":
            speed(pare, folder)
        elif options.what == "uniform":
            uniform(pare, folder, options.data)
        else:
            grid(pare, folder, options.data, options.set)


if __name__ == "__main__":
    main()
