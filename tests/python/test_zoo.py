"""torchvision's networks, with every parameter randomized, against ONNX Runtime."""

import itertools
import subprocess
import sys
import time

import numpy as np
import pytest
from emitted import tool
from harness import BUILD, INSTRUCTION_SETS, ROOT, import_peer, pare, relative_error
from onnx import TensorProto, helper
from peers import quantize_with_onnxruntime, run_onnxruntime, run_pare, run_raw
from random_graphs import BLOCKS, random_graph
from small_classifier import save_graph
from train_support import write_idx

pytestmark = pytest.mark.slow

NETWORKS = [
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "densenet121",
    "squeezenet1_1",
    "regnet_y_400mf",
    "convnext_tiny",
    "vit_b_16",
]
IMAGES = np.random.default_rng(1).normal(size=(2, 3, 224, 224)).astype(np.float32)


def zoo_file(name):
    import_peer("torchvision")
    subprocess.run([sys.executable, ROOT / "bench" / "zoo.py", BUILD / "zoo", name], check=True)
    return BUILD / "zoo" / f"{name}.onnx"


def run_on_arm(engine, array, cpu):
    command = [
        "qemu-aarch64",
        "-cpu",
        cpu,
        "-L",
        "/usr/aarch64-linux-gnu",
        BUILD / "arm" / "run_tensors",
    ]
    return run_raw(command, engine, array)[0]


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_agree_on_every_instruction_set(name, tmp_path):
    path, engine = zoo_file(name), tmp_path / "model.engine"
    pare("compile", path, "-o", engine, "--no-tune")
    expected = run_onnxruntime(path, IMAGES)
    errors = {
        isa: relative_error(
            run_pare(engine, IMAGES, folder=tmp_path, env={"PARE_ISA": isa})[0], expected
        )
        for isa in INSTRUCTION_SETS
    }
    if name != "vit_b_16":  # It would take minutes, and has no kernel of its own.
        errors["neon"] = relative_error(run_on_arm(engine, IMAGES[:1], "neoverse-n1"), expected[0])
    print(f"\n{name}:", *(f"{isa} {error:.1e}" for isa, error in errors.items()))
    assert max(errors.values()) < 1e-3


@pytest.mark.parametrize(
    "name", ["resnet18_irregular-int8", "mobilenet_v2-int8", "efficientnet_b0-int8"]
)
def test_int8_networks_give_the_same_bytes_everywhere(name, tmp_path):
    """The Cortex-A72 has no dot product."""
    engine = tmp_path / "model.engine"
    pare("compile", zoo_file(name), "-o", engine)
    results = [run_on_arm(engine, IMAGES[:1], cpu) for cpu in ("neoverse-n1", "cortex-a72")]
    for isa in INSTRUCTION_SETS:
        results.append(run_pare(engine, IMAGES[:1], folder=tmp_path, env={"PARE_ISA": isa})[0][0])
    assert len(np.unique(results[0])) > 50
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("network", ["lmnet_v1", "lm_resnet"])
def test_binary_networks_agree_on_arm(network, tmp_path):
    model, engine = tmp_path / "model.onnx", tmp_path / "model.engine"
    options = ["--data", write_idx(tmp_path / "data"), "--epochs", 2, "--batch-size", 10]
    pare("train", network, "--bits", "w1a2", *options, "-o", model)
    pare("compile", model, "-o", engine, "--no-tune")
    x = IMAGES[:, :1, :8, :8].copy()
    expected = run_pare(engine, x, folder=tmp_path)[0].ravel()
    assert relative_error(run_on_arm(engine, x, "cortex-a72"), expected) < 1e-5


@pytest.mark.parametrize("channels", [(5, 37, 70), (33, 8, 3), (130, 65, 16)])
def test_binary_kernels_are_exact_on_arm(channels, tmp_path):
    """All numbers are small multiples of powers of two, so ONNX Runtime's floats are exact too."""
    random, nodes = np.random.default_rng(0), []
    weights = {name: np.float32(n) for name, n in {"0": 0, "1": 1, "3": 3, "half": 0.5}.items()}
    for layer, (inputs, filters) in enumerate(itertools.pairwise(channels)):
        signs = random.choice([-1, 1], (filters, inputs, 3, 3))
        weights[f"w{layer}"] = np.float32(signs * random.integers(-2, 3, (filters, 1, 1, 1)) / 32)
        weights[f"b{layer}"] = np.float32(random.integers(0, 12, filters) / 4)
        steps = [("Clip", "0", "3"), ("Add", "half"), ("Floor",), ("Mul", "1")]
        for op, *rest in [*steps, ("Conv", f"w{layer}", f"b{layer}")]:
            names = [f"x{len(nodes)}", *rest], [f"x{len(nodes) + 1}"]
            nodes.append(helper.make_node(op, *names))
    x = np.float32(random.normal(1, 1.5, (1, channels[0], 9, 11)))
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)]
        for name, dims in (("x0", x.shape), ("x10", (1, channels[2], 5, 7)))
    ]
    path, engine = (
        save_graph(tmp_path / "model.onnx", nodes, *ports, weights),
        tmp_path / "m.engine",
    )
    pare("compile", path, "-o", engine, "--no-tune")
    profile = pare("bench", engine, "--profile", "--iterations", 1)["profile"]
    assert [row["precision"] for row in profile].count("w1a2") == 2
    assert np.array_equal(run_on_arm(engine, x, "cortex-a72"), run_onnxruntime(path, x).ravel())


@pytest.mark.parametrize("seed", range(6 * len(BLOCKS)))
def test_random_graphs_agree_on_arm(seed, tmp_path):
    path, engine = tmp_path / "model.onnx", tmp_path / "model.engine"
    x = random_graph(seed, path, block_count=1 + seed % 3)
    pare("compile", path, "-o", engine, "--no-tune")
    expected = run_onnxruntime(path, x, optimizes=False).ravel()
    assert relative_error(run_on_arm(engine, x, "neoverse-n1"), expected) < 1e-4

    x = random_graph(seed, path, block_count=1)
    pare("compile", quantize_with_onnxruntime(path, x, variant=seed), "-o", engine, "--no-tune")
    expected = run_pare(engine, x, folder=tmp_path)[0].ravel()
    for cpu in ("neoverse-n1", "cortex-a72"):
        errors = np.abs(run_on_arm(engine, x, cpu) - expected) / np.ptp(
            np.append(expected, [0, 1e-6])
        )
        assert errors.max() < 0.03 and errors.mean() < 1e-4, cpu


RUN_LIBRARY = """
#include "network.h"
#include <stdio.h>

int main(void) {
    network_context *context;
    if (network_create(1, 2, &context, NULL) != PARE_OK) return 1;
    const pare_tensor *input = network_input(context, 0), *output = network_output(context, 0);
    return !fread(input->data, 4 * input->element_count, 1, stdin) || network_run(context, NULL) ||
           !fwrite(output->data, 4 * output->element_count, 1, stdout);
}
"""


@pytest.mark.parametrize("target", ["native", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize(
    "name", ["resnet50", "resnet18_irregular-int8", "mobilenet_v2-int8", "efficientnet_b0-int8"]
)
def test_emitted_libraries_give_the_engines_answers(name, target, tmp_path):
    path = zoo_file(name)
    start = time.monotonic()
    options = ["--emit", "library", "--name", "network", "--target", target]
    result = pare("compile", path, "-o", tmp_path, *options)
    added = [file["bytes"] - result["file_bytes"] for file in result["files"][1:3]]
    print(f"\n{name}, {target}: {time.monotonic() - start:.1f} s, .a and .so add {added} bytes")
    assert max(added) < 400_000

    (tmp_path / "main.c").write_text(RUN_LIBRARY)
    compiler = "aarch64-linux-gnu-gcc" if target == "aarch64" else "cc"
    tool(compiler, "-static", "main.c", "libnetwork.a", "-lm", "-o", "main", cwd=tmp_path)
    runners = {
        "native": [[]],
        "x86-64-v4": [[], ["env", "PARE_ISA=avx2"]],
        "aarch64": [["qemu-aarch64", "-cpu", cpu] for cpu in ("neoverse-n1", "cortex-a72")],
    }
    expected = run_pare(path, IMAGES[:1], folder=tmp_path)[0][0]
    for runner in runners[target]:
        printed = tool(*runner, tmp_path / "main", input=IMAGES[0].tobytes())
        error = relative_error(np.frombuffer(printed, np.float32), expected)
        assert error <= (0 if name.endswith("int8") else 1e-4)
