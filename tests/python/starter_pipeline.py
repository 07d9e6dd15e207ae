"""Runs the pipeline that `init` writes on real data, and prints its figures."""

import json
import time

import numpy as np
import onnx
from harness import pare, relative_error
from peers import check_file, run_onnxruntime, run_pare


def run_starter_pipeline(data, folder, *options):
    """Returns the rows of the dense model and of the engine."""
    pare("init", "--data", data, cwd=folder)
    start = time.monotonic()
    stages = pare("run", "pipeline.yaml", "--workdir", "run", *options, cwd=folder)["stages"]
    print(f"\n{data.name}: {time.monotonic() - start:.0f} s", *stages, sep="\n")
    rows = {row["stage"]: row for row in stages}
    assert rows["engine"]["macs"] <= rows["dense"]["macs"] / 2
    for path in (folder / "run").rglob("*.onnx"):
        check_file(path)
    return rows["dense"], rows["engine"]


def normalize(pixels, model_path):
    properties = {entry.key: entry.value for entry in onnx.load(model_path).metadata_props}
    spec = json.loads(properties["pare.preprocess"])
    return ((pixels - spec["mean"][0]) * spec["scale"][0]).astype(np.float32)


def check_float_files(run, inputs, folder):
    for step in ("dense", "prune", "pruned", "export"):
        path = run / step / "model.onnx"
        (actual,) = run_pare(path, inputs, folder=folder)
        error = relative_error(actual, run_onnxruntime(path, inputs))
        print(f"{step}: {error:.1e} from ONNX Runtime")
        assert error < 1e-4
