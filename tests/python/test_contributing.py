"""The examples of CONTRIBUTING.md, added to a copy of the tree as it says."""

import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from harness import ROOT, relative_error
from peers import run_onnxruntime
from small_classifier import write_classifier, write_images

# A table's file, the text that a row or a declaration follows, and that row.
ROWS = [
    ("ops/op.c", "&op_swish,", "&op_tan,"),
    ("ops/op.h", "op_swish,", "op_tan,"),
    ("graph/rules.c", "pool_rules[],", "tan_rules[],"),
    ("graph/rules.c", "pool_rules,", "tan_rules,"),
    ("runtime/planner.c", "&table_layer,", "&tangent_layer,"),
    ("runtime/layers/layers.h", "table_layer,", "tangent_layer,"),
    ("steps/table.c", "step_def step_copy;", "extern const step_def step_nodes;"),
    ("steps/table.c", "&step_copy,", "&step_nodes,"),
]


def add_examples(tree):
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    files = re.findall(r"`(src/[\w/]+\.c)`[^`]*```c\n(.*?)```", guide, re.S)
    assert len(files) == 4
    for name, code in files:
        (tree / name).write_text(code)
    for name, before, row in ROWS:
        text = (tree / "src" / name).read_text()
        assert text.count(before) == 1
        (tree / "src" / name).write_text(text.replace(before, f"{before} {row}"))


@pytest.mark.slow
def test_the_examples_build_and_work(tmp_path):
    for folder in ("cmake", "examples", "include", "src"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    add_examples(tmp_path)

    def tool(*arguments):
        command = list(map(str, arguments))
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    def pare(*arguments):
        return json.loads(tool("build/pare", *arguments, "--json"))

    flags = ["-DPARE_WERROR=ON", "-DPARE_TESTS=OFF", "-DPARE_CUDA=OFF", "-DCMAKE_BUILD_TYPE=Debug"]
    tool("cmake", "-B", "build", "-G", "Ninja", *flags)
    tool("cmake", "--build", "build", "--target", "pare")

    model = onnx.load(write_classifier(tmp_path / "m.onnx", classes=["a", "b"]))
    model.graph.node[2].op_type = "Tan"
    onnx.save(model, tmp_path / "m.onnx")
    x = np.random.default_rng(0).normal(0, 0.1, (2, 3, 16, 16)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    pare("predict", "m.onnx", "--input", "x.npy", "-o", "out")
    expected = run_onnxruntime(tmp_path / "m.onnx", x)
    assert relative_error(np.load(tmp_path / "out" / "output_0.npy"), expected) < 1e-4
    assert "tangent" in json.dumps(pare("bench", "m.onnx", "--profile", "--iterations", 1))
    assert pare("nodes", "m.onnx")["nodes"] >= 5

    write_images(tmp_path / "images", 4, ["a", "b"])
    pare("train", "m.onnx", "--data", "images", "--epochs", 1, "-o", "trained.onnx")
    pare(
        "prune",
        "m.onnx",
        "--keep-macs",
        0.5,
        "--granularity",
        1,
        "--min-filters",
        1,
        "-o",
        "p.onnx",
    )
    assert pare("analyze", "p.onnx")["params"] < pare("analyze", "m.onnx")["params"]
