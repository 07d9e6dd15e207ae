"""The examples of CONTRIBUTING.md, added to a copy of the tree as it says."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from harness import ROOT, relative_error
from onnx.numpy_helper import to_array
from peers import run_onnxruntime
from small_classifier import write_classifier, write_images

# A table's file, the text that a row or a declaration follows, and that row.
ROWS = [
    ("ops/op.h", "X(op_swish),", "X(op_tan),"),
    ("graph/rules.c", "pool_rules[],", "tan_rules[],"),
    ("graph/rules.c", "pool_rules,", "tan_rules,"),
    ("runtime/plan/planner.c", "&table_layer,", "&tangent_layer,"),
    ("runtime/layers/layers.h", "table_layer,", "tangent_layer,"),
    ("steps/table.c", "step_def step_analyze,", "step_nodes,"),
    ("steps/table.c", "&step_copy,", "&step_nodes,"),
]


GUIDE = (ROOT / "CONTRIBUTING.md").read_text()


def insert(path, before, addition):
    text = path.read_text()
    assert text.count(before) == 1
    path.write_text(text.replace(before, before + addition))


def add_activation(tree):
    """Gives the files that it edits."""
    edits = re.findall(r"`(src/[\w/]+\.[ch])`:\s+```diff\n(.*?) *```", GUIDE, re.S)
    for name, diff in edits:
        lines = [line.removeprefix("   ") for line in diff.splitlines(keepends=True)]
        context, added = ("".join(line[1:] for line in lines if line[0] == mark) for mark in " +")
        insert(tree / name, context, added)
    row, name = re.search(r"Its name, `(X.op_softsign.,)`, in the list of `(.*?)`", GUIDE).groups()
    insert(tree / name, "X(op_softplus),", row)
    return [name for name, _ in edits] + [name]


def add_other_examples(tree):
    files = re.findall(r"`(src/[\w/]+\.c)`[^`]*```c\n(.*?)```", GUIDE, re.S)
    assert len(files) == 4
    for name, code in files:
        (tree / name).write_text(code)
    for name, before, row in ROWS:
        insert(tree / "src" / name, before, f" {row}")


def tool(tree, *arguments, **environment):
    command, env = list(map(str, arguments)), os.environ | environment
    return subprocess.run(command, cwd=tree, env=env, check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for folder in ("cmake", "examples", "include", "src", "tests"):
        shutil.copytree(ROOT / folder, tree / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tree)
    assert len(set(add_activation(tree))) == 5
    add_other_examples(tree)
    flags = ["-DPARE_WERROR=ON", "-DPARE_CUDA=OFF", "-DCMAKE_BUILD_TYPE=Debug"]
    tool(tree, "cmake", "-B", "build", "-G", "Ninja", *flags)
    tool(tree, "cmake", "--build", "build", "--target", "pare", "simulated_gpu")
    write_images(tree / "images", 8, ["a", "b"])
    return tree


@pytest.fixture
def pare(tree):
    def run(line):
        environment = {"LD_LIBRARY_PATH": "build/simulated", "XDG_CACHE_HOME": str(tree / "cache")}
        return json.loads(tool(tree, "build/pare", *line.split(), "--json", **environment))

    return run


def check_runs_and_prunes(tree, pare, operator):
    """Writes OPERATOR.onnx, and gives the methods of its operations."""
    path = tree / f"{operator}.onnx"
    model = onnx.load(write_classifier(path, classes=["a", "b"]))
    model.graph.node[2].op_type = operator
    onnx.save(model, path)
    x = np.random.default_rng(0).normal(0, 0.1, (2, 3, 16, 16)).astype(np.float32)
    np.save(tree / "x.npy", x)
    pare(f"predict {path.name} --input x.npy -o {operator}")
    assert (
        relative_error(np.load(tree / operator / "output_0.npy"), run_onnxruntime(path, x)) < 1e-4
    )
    pruned = pare(f"prune {path.name} --keep-macs 0.5 --granularity 1 --min-filters 1 -o p.onnx")
    assert pruned["params"] < pruned["params_before"]
    return methods_of(pare, path.name)


def methods_of(pare, name):
    return [row["method"] for row in pare(f"bench {name} --profile --iterations 1")["profile"]]


@pytest.mark.slow
def test_an_activation_takes_five_files(tree, pare):
    methods = check_runs_and_prunes(tree, pare, "Softsign")
    write_classifier(tree / "relu.onnx", classes=["a", "b"])
    assert len(methods) == len(methods_of(pare, "relu.onnx"))  # It is fused, as a ReLU is.

    options = "--data images --epochs 2 --batch-size 4 --precision fp32"
    for device in ("cpu", "cuda"):
        own, with_relu = (
            pare(f"train {name} {options} --device {device} --dry-run -o none.onnx")["plan"]
            for name in ("Softsign.onnx", "relu.onnx")
        )
        assert (own["kernels"], own["host_nodes"]) == (
            with_relu["kernels"],
            with_relu["host_nodes"],
        )
        pare(f"train Softsign.onnx {options} --device {device} -o {device}.onnx")
    before, on_cpu, on_gpu = (
        next(to_array(t) for t in onnx.load(tree / name).graph.initializer if t.name == "filters")
        for name in ("Softsign.onnx", "cpu.onnx", "cuda.onnx")
    )
    assert np.abs(on_cpu - on_gpu).max() < 0.01 * np.abs(on_cpu - before).max()

    result = pare("quantize Softsign.onnx --data images -o int8.onnx")
    assert result["int8_layers"] == 2 and result["output_error"] < 0.05
    assert "reference" not in methods + methods_of(pare, "int8.onnx")


@pytest.mark.slow
def test_the_other_examples_work(tree, pare):
    assert "tangent" in check_runs_and_prunes(tree, pare, "Tan")
    assert pare("nodes Tan.onnx")["nodes"] >= 5
    assert pare("train Tan.onnx --data images --epochs 1 -o trained.onnx")["steps"] > 0
