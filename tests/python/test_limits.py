"""Files past a stated limit are refused by name, under a cap on memory and on processor time."""

import gzip
import io
import json
import os
import pickle
import resource
import struct
import subprocess
import zlib

import numpy as np
import onnx
import pytest
from frozen_graphs import FLOAT, FrozenGraph
from harness import BUILD, pare
from onnx import TensorProto, helper
from small_classifier import save_graph, write_classifier, write_images

MEMORY_CAP_BYTES = 1 << 30
TIME_CAP_SECONDS = 10
DEEP = 200_000


def refusal(*arguments, cwd):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (TIME_CAP_SECONDS,) * 2)

    command = [BUILD / "pare", *map(str, arguments), "--threads", "1"]
    done = subprocess.run(
        command, cwd=cwd, preexec_fn=cap, capture_output=True, text=True, timeout=120
    )
    assert done.returncode in (1, 2), done.stderr
    assert "out of memory" not in done.stderr
    return done.stderr


def write_chain(path, *steps, dims=(1, 4)):
    """A step is an operator and its inputs: names, or the values of constants. Step i makes 'i'."""
    weights, nodes = {}, []
    for operator, *inputs in steps:
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                inputs[index] = f"w{len(weights)}"
                weights[inputs[index]] = np.asarray(value)
        nodes.append(helper.make_node(operator, inputs, [str(len(nodes))]))
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name in ("x", "y")]
    nodes.append(helper.make_node("Add", ["x", str(len(nodes) - 1)], ["y"]))
    save_graph(path, nodes, ends[:1], ends[1:], weights)


ONE = np.float32([1])
FILLED = [("ConstantOfShape", [200_000_000]), ("ReduceMax", "0")]
GRAPHS = {
    "a product that overflows": ([("Expand", "x", [2**62, 2**62, 1, 4])], "limit of 2147483647"),
    "a negative size": ([("ConstantOfShape", [-5, -5])], "-5"),
    "nine axes": ([("Reshape", "x", [1] * 8 + [4])], "8"),
    "doubling": (
        [("Relu", ONE)] + [("Tile", str(i), [2]) for i in range(70)],
        "limit of 2",
    ),
    "one large constant": ([("ConstantOfShape", [2 * 10**9]), FILLED[1]], "limit of 2 GiB"),
    "many large constants": (
        FILLED + [("Sum", "0", "0"), ("Sum", "2", "0"), ("ReduceMax", "3")],
        "limit of 2 GiB",
    ),
    "a long range": ([("Range", *np.float32([0, 2e9, 1])), FILLED[1]], "limit of 2 GiB"),
    "a large product": (
        [("Expand", ONE, [8000, 8000]), ("MatMul", "0", "0"), ("ReduceMax", "1")],
        "10^10 multiplications",
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_small_graph_that_asks_for_too_much(tmp_path, name):
    steps, expected = GRAPHS[name]
    write_chain(tmp_path / "m.onnx", *steps)
    for command in (["analyze"], ["bench"], ["compile", "-o", "out"], ["export", "-o", "out"]):
        assert expected in refusal(*command, "m.onnx", cwd=tmp_path)
    assert not (tmp_path / "out").exists()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested_fields(numbers):
    """Protocol buffers, each the only field of the one before it."""
    heads, size = [], 0
    for number in reversed(numbers):
        heads.append(varint(number << 3 | 2) + varint(size))
        size += len(heads[-1])
    return b"".join(reversed(heads))


def many_nodes():
    node = helper.make_node("Relu", ["x"], ["y"]).SerializeToString()
    graph = (b"\x0a" + varint(len(node)) + node) * 200_001
    empty = onnx.ModelProto(
        ir_version=8, opset_import=[helper.make_opsetid("", 17)]
    ).SerializeToString()
    return empty + b"\x3a" + varint(len(graph)) + graph


def frozen_constant():
    graph = FrozenGraph()
    name = graph.node("Const", dtype=FLOAT)
    tensor = graph.message.node[-1].attr["value"].tensor
    tensor.dtype = FLOAT
    tensor.tensor_shape.dim.add(size=2 * 10**9)
    tensor.float_val.append(1)
    graph.node("Add", graph.placeholder("x", [1]), name)
    return graph.message.SerializeToString()


def laughs(key):
    rows = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    rows += [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 30)]
    return "\n".join([*rows, f"{key}: *a29\n"])


def npy(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue() + bytes(64)


def safetensors(shape):
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode()
    return struct.pack("<Q", len(header)) + header


def png(side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(99))) + chunk(b"IEND")
    )


def old_checkpoint(state):
    return (
        b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {}))
        + state
        + pickle.dumps([], 2)
    )


ENTITIES = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 9}">' for i in range(1, 30))
RECIPE = "train resnet8 --data images -o out --dry-run --recipe"
WEIGHTS = "pull -o out"

# The command's last argument is the file, or its folder.
FILES = {
    "nested graphs": (
        "analyze",
        "m.onnx",
        lambda: nested_fields([7] + [1, 5, 6] * DEEP),
        "100 deep",
    ),
    "empty parts": ("analyze", "m.onnx", lambda: b"\x72\0" * 6_000_000, "5000000 parts"),
    "many nodes": ("analyze", "m.onnx", many_nodes, "limit is 200000"),
    "a frozen constant": ("export -o out", "m.pb", frozen_constant, "limit of 2 GiB"),
    "aliases": ("run", "p.yaml", lambda: laughs("steps"), "100000 values"),
    "aliases in a recipe": (RECIPE, "r.yaml", lambda: laughs("modifiers"), "100000 values"),
    "nested lists": ("run", "p.yaml", lambda: "steps: " + "[" * DEEP, "64 deep"),
    "a long pipeline": ("run", "p.yaml", lambda: "#" * 1_000_001, "1000000 bytes"),
    "a nested spec": (
        "tao classification train -k K -r out -e",
        "spec.cfg",
        lambda: "model_config { " + "a { " * DEEP,
        "spec.cfg",
    ),
    "an array that overflows": (
        "predict good.onnx -o out --input",
        "x.npy",
        lambda: npy((2**62, 4)),
        "limit",
    ),
    "an array that is not there": (
        "predict good.onnx -o out --input",
        "x.npy",
        lambda: npy((2**31 - 1,)),
        "cut off",
    ),
    "weights that overflow": (WEIGHTS, "w.safetensors", lambda: safetensors([2**62, 4]), "limit"),
    "a long header": (
        WEIGHTS,
        "w.safetensors",
        lambda: struct.pack("<Q", 2**62) + b"{}",
        "not a safetensors",
    ),
    "a nested pickle": (
        WEIGHTS,
        "w.pth",
        lambda: old_checkpoint(b"\x80\x02" + b"}X\x01\0\0\0a" * DEEP + b"}" + b"s" * DEEP + b"."),
        "128",
    ),
    "a large image": ("predict good.onnx --strict", "a.png", lambda: png(60000), "past the limit"),
    "nested JSON": (
        "dataset check",
        "d/annotations/train.json",
        lambda: (
            '{"images": [{"id": 1, "file_name": "0.png"}], "categories": [], "annotations": '
            + "[" * DEEP
        ),
        "depth",
    ),
    "entities": (
        "dataset check --strict",
        "d/Annotations/0.xml",
        lambda: f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e29;</annotation>',
        "0.xml",
    ),
    "IDX images that are not there": (
        "dataset check",
        "d/train-images-idx3-ubyte.gz",
        lambda: gzip.compress(struct.pack(">IIII", 0x803, 2_000_000, 28, 28)),
        "idx3",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit(tmp_path, name):
    command, file, make, expected = FILES[name]
    write_classifier(tmp_path / "good.onnx")
    write_images(tmp_path / "images", 2, ["a", "b"])
    path, content = tmp_path / file, make()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if "ubyte" in file:
        path.with_name("train-labels-idx1-ubyte").write_bytes(
            struct.pack(">II", 0x801, 2_000_000) + bytes(2_000_000)
        )
    if "nnotations" in file:
        (tmp_path / "images" / "a").rename(tmp_path / "d" / "images")
    assert expected in refusal(*command.split(), file.split("/")[0], cwd=tmp_path)


@pytest.mark.parametrize("command", ["analyze", "bench", "pull -o out", "run"])
def test_a_named_pipe_is_not_waited_for(tmp_path, command):
    os.mkfifo(tmp_path / "pipe.pth")
    assert "pipe.pth" in refusal(*command.split(), "pipe.pth", cwd=tmp_path)


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "link", "{}/secret"])
def test_external_data_stays_in_its_folder(tmp_path, location):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    (tmp_path / "secret").write_bytes(bytes(4))
    (folder / "sub" / "own").write_bytes(bytes(4))
    (folder / "link").symlink_to(tmp_path / "secret")

    def write(place):
        write_chain(folder / "m.onnx", ("Relu", ONE))
        model = onnx.load(folder / "m.onnx")
        tensor = model.graph.initializer[0]
        onnx.external_data_helper.set_external_data(tensor, place)
        tensor.ClearField("raw_data")
        (folder / "m.onnx").write_bytes(model.SerializeToString())

    write("sub/own")
    pare("analyze", folder / "m.onnx")
    write(location.format(tmp_path))
    message = refusal("analyze", "m.onnx", cwd=folder)
    assert ("cannot read" if "{}" in location else "outside the model's folder") in message
