"""LMFYolo: its loss against one written in PyTorch, and its boxes against ONNX Runtime's."""

import numpy as np
import onnx
import pytest
import shapes
from emitted import engine_context
from harness import import_peer, pare, pare_error
from peers import check_file, session
from safetensors.numpy import load_file
from train_support import PLAIN, distance

ANCHORS = np.array(
    [
        [1.3221, 1.73145],
        [3.19275, 4.00944],
        [5.05587, 8.09892],
        [9.47112, 4.84053],
        [11.2364, 10.0071],
    ]
)
GRID = (2, 3)
SCENES = shapes.make_scenes(4, 2)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """Its heads are given large weights, so that its boxes differ."""
    folder = tmp_path_factory.mktemp("yolo")
    shapes.write_coco(folder / "data", SCENES)
    options = [
        "--size",
        96,
        "--height",
        64,
        "--epochs",
        1,
        "--interpolation",
        "nearest",
        "--mean",
        0,
    ]
    pare("train", "lmf_yolo", "--data", "data", *options, "-o", "model.onnx", cwd=folder)
    model = onnx.load(folder / "model.onnx")
    for item in model.graph.initializer:
        if item.name in ("loc.0.bias", "conf.0.bias"):
            values = np.random.default_rng(0).normal(size=item.dims).astype(np.float32)
            item.CopyFrom(onnx.numpy_helper.from_array(values, item.name))
    onnx.save(model, folder / "model.onnx")
    return folder


def inputs_of(scenes):
    pictures = [np.array(picture.resize((96, 64), 0)) for picture, _, _ in scenes.values()]
    return (np.stack(pictures).transpose(0, 3, 1, 2) / 255).astype(np.float32)


def overlap(a, b):
    sides = np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2) - np.maximum(
        a[:2] - a[2:] / 2, b[:2] - b[2:] / 2
    )
    shared = sides.clip(0).prod()
    return shared / (a[2:].prod() + b[2:].prod() - shared)


def loss_of_image(torch, offsets, logits, boxes):
    """While it warms up. Lengths are in cells."""
    unit = np.tile([shapes.WIDTH / GRID[1], shapes.HEIGHT / GRID[0]], 2)
    truths = [
        (label, np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / unit)
        for label, x0, y0, x1, y1 in boxes
    ]
    owners = {}
    for label, box in truths:
        likeness = [overlap(np.r_[0, 0, anchor], np.r_[0, 0, box[2:]]) for anchor in ANCHORS]
        owners[np.argmax(likeness), int(box[1]), int(box[0])] = label, box
    total = 0
    for index, place in enumerate(np.ndindex(5, *GRID)):
        anchor, corner = ANCHORS[place[0]], np.array(place[:0:-1])
        moves = torch.cat([offsets[:2, index].sigmoid(), offsets[2:, index]])
        found = np.r_[
            corner + moves[:2].detach().numpy(), anchor * np.exp(moves[2:].detach().numpy())
        ]
        confidence = (-logits[0, index]).sigmoid()
        label, box = owners.get(place, (None, np.r_[corner + 0.5, anchor]))
        total += (
            (moves - torch.tensor(np.r_[box[:2] - corner, np.log(box[2:] / anchor)])) ** 2
        ).sum()
        if label is not None:
            total += (
                5 * (confidence - overlap(found, box)) ** 2
                - logits[1:, index].log_softmax(0)[label]
            )
        elif max(overlap(found, truth) for _, truth in truths) <= 0.6:
            total += confidence**2
    return total


def test_the_loss_is_yolo_v2s(detector, tmp_path):
    torch = import_peer("torch")
    options = [
        "--data",
        detector / "data",
        "--epochs",
        1,
        "--lr",
        0.01,
        *PLAIN,
        "--color-jitter",
        0,
    ]
    options += ["--freeze-statistics", "--precision", "fp32", "-o", tmp_path / "out.onnx"]
    result = pare("train", detector / "model.onnx", *options)
    outputs = session(detector / "model.onnx").run(None, {"input": inputs_of(SCENES["train"])})
    offsets, logits = (
        torch.tensor(item, dtype=torch.float64, requires_grad=True) for item in outputs
    )
    scenes = SCENES["train"].values()
    loss = (
        sum(loss_of_image(torch, offsets[i], logits[i], scene[2]) for i, scene in enumerate(scenes))
        / 4
    )
    loss.backward()
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-4)
    state = load_file(tmp_path / "out.onnx.checkpoint" / "optimizer.safetensors")
    for name, output in (("loc", offsets), ("conf", logits)):
        gradient = output.grad.reshape(4, -1, np.prod(GRID)).sum((0, 2))
        assert distance(state[f"{name}.0.bias.momentum"], gradient.numpy()) < 1e-3


def test_boxes_are_decoded_alike_in_the_graph_and_the_runtime(detector, tmp_path):
    model, engine, decoded = (
        detector / "model.onnx",
        tmp_path / "model.engine",
        tmp_path / "decoded.onnx",
    )
    pare("compile", model, "-o", engine, "--no-tune", "--nms-threshold", 1)
    pare("export", model, "--postprocess", "decode", "-o", decoded)
    x = inputs_of(SCENES["val"])[:1]
    offsets, logits = (item[0] for item in session(model).run(None, {"input": x}))
    corners, scores = (item[0] for item in session(check_file(decoded)).run(None, {"input": x}))
    kinds, rows, columns = np.indices((5, *GRID)).reshape(3, -1)
    centres = (np.stack([columns, rows], 1) + 1 / (1 + np.exp(-offsets[:2].T))) / GRID[::-1]
    halves = ANCHORS[kinds] * np.exp(offsets[2:].T) / GRID[::-1] / 2
    assert corners == pytest.approx(np.c_[centres - halves, centres + halves], abs=1e-4)
    assert scores == pytest.approx(
        np.exp(logits[1:]) / np.exp(logits[1:]).sum(0) / (1 + np.exp(logits[0])), abs=1e-5
    )

    context = engine_context(engine, x.shape)
    context.run(x)
    found = np.array(context.boxes(1000, 1000))
    labels, indices = np.nonzero(scores > 0.05)
    expected = np.c_[labels, scores[labels, indices], 1000 * corners[indices].clip(0, 1)]
    assert len(found) > 20 and found == pytest.approx(
        expected[np.argsort(-expected[:, 1])], abs=0.05
    )


def test_a_low_bit_student_follows_its_teacher(detector, tmp_path):
    teacher, student = detector / "model.onnx", tmp_path / "student.onnx"
    options = [
        "--data",
        detector / "data",
        "--teacher",
        "self",
        "--unlabelled",
        "--bits",
        "w1a2",
        "-o",
        student,
    ]
    losses = [pare("train", teacher, *options, "--epochs", epochs)["loss"] for epochs in (1, 8)]
    assert losses[1] < losses[0] / 2
    smaller = ["--size", 32, "--data", detector / "data", "--teacher", teacher, "-o", student]
    assert "default boxes like the model's" in pare_error("train", "lmf_yolo", *smaller)
