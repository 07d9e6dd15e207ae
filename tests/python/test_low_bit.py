"""Low-bit models: training against PyTorch, and running against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from emitted import engine_context, library_context
from harness import INSTRUCTION_SETS, import_peer, pare, pare_error, relative_error
from onnx import TensorProto, helper
from peers import check_file, run_onnxruntime, run_pare
from safetensors.numpy import load_file
from small_classifier import save_graph
from train_support import PLAIN, distance, everything_of, export, scalars, write_batch, write_idx

BITS = ["--bits", "w1a2"]


def noise(*dims):
    return np.random.default_rng(0).normal(size=dims).astype(np.float32)


def binary_layers(path, *options):
    profile = pare("bench", path, "--profile", "--iterations", 1, "--no-processing", *options)[
        "profile"
    ]
    return [row["name"] for row in profile if row["precision"] == "w1a2"]


def check_agreement(path, images, folder, env=None):
    """A sum that lies on a threshold may fall either way, and so change one image."""
    actual, expected = (
        run_pare(path, images, folder=folder, env=env)[0],
        run_onnxruntime(path, images),
    )
    errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    assert np.quantile(errors, 0.8) < 1e-4


@pytest.fixture(scope="module")
def lmnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lmnet")
    options = ["--data", write_idx(folder / "data"), "--epochs", 8, "--batch-size", 10, *BITS]
    return folder, pare("train", "LmnetV1", *options, "-o", folder / "model.onnx")


def test_lmnet_learns_and_runs_alike_everywhere(lmnet, tmp_path):
    folder, result = lmnet
    model, engine = check_file(folder / "model.onnx"), tmp_path / "model.engine"
    assert result["top1"] == 1 and result["binary_layers"] == 5
    assert {node.domain for node in onnx.load(model).graph.node} == {""}
    for isa in INSTRUCTION_SETS:
        check_agreement(model, noise(20, 1, 8, 8), tmp_path, {"PARE_ISA": isa})
    pare("compile", model, "-o", engine, "--no-tune")
    assert engine.stat().st_size * 20 < model.stat().st_size
    assert binary_layers(engine) == [f"conv{number}" for number in range(2, 7)]
    assert pare("evaluate", engine, "--data", folder / "data")["top1"] == 1
    assert pare("analyze", model)["params"] == result["params"]


@pytest.mark.parametrize("opset", [11, 18])
def test_an_export_stays_binary(lmnet, tmp_path, opset):
    path = tmp_path / "exported.onnx"
    pare("export", lmnet[0] / "model.onnx", "--opset", opset, "-o", path)
    assert "BatchNormalization" not in {
        node.op_type for node in onnx.load(check_file(path)).graph.node
    }
    check_agreement(path, noise(10, 1, 8, 8), tmp_path)
    assert pare("compile", path, "--no-tune", "-o", tmp_path / "m.engine")["file_bytes"] < 110_000
    options = ["--data", lmnet[0] / "data", "--max-steps", 2, "--batch-size", 4]
    assert pare("train", path, *options, "-o", tmp_path / "again.onnx")["binary_layers"] == 5
    assert len(binary_layers(tmp_path / "again.onnx")) == 5


def test_a_library_holds_one_bit_a_weight(lmnet, tmp_path):
    model, engine = lmnet[0] / "model.onnx", tmp_path / "model.engine"
    pare("compile", model, "-o", engine, "--no-tune")
    pare("compile", engine, "--emit", "library", "--name", "tiny", "-o", tmp_path)
    assert (tmp_path / "libtiny.so").stat().st_size < 110_000 + 400_000
    x = noise(3, 1, 8, 8)
    ours, theirs = (
        library_context(tmp_path / "libtiny.so", x.shape, 2),
        engine_context(engine, x.shape),
    )
    assert relative_error(ours.run(x), theirs.run(x)) < 1e-5


def test_other_steps_say_what_to_do(lmnet, tmp_path):
    model, data = lmnet[0] / "model.onnx", ["--data", lmnet[0] / "data", "-o", tmp_path / "out"]
    for command, *options in (
        ["prune", "--keep-macs", 0.5],
        ["quantize"],
        ["optimize", "--max-drop", 1],
    ):
        assert "prune the float model" in pare_error(command, model, *data, *options)
    for options, message in [
        ([*BITS, "--qat"], "neither pruned nor quantized"),
        (["--bits", "w2a2"], "w1a1 to w1a8"),
        (["--keep-float", "conv2"], "needs --bits"),
        ([*BITS, "--keep-float", "conv9"], "no float layer 'conv9'"),
        (["--size", 12], "multiples of 8"),
    ]:
        assert message in pare_error("train", "lmnet_v1", *data, *options, status=2)
    for options in (["--bits", "w1a4"], ["--bits", "w1a32"], [*BITS, "--activation-max", 3]):
        assert "with other activations" in pare_error("train", model, *data, *options)
    pare("train", model, *data, *BITS, "--max-steps", 1)


def test_a_deep_network_is_eased_into_its_rounding(tmp_path):
    """ResNet-20 has 18 roundings. At a rate of zero, on one batch, only they change the loss."""
    data = write_idx(tmp_path / "data", count=16)
    command = ["train", "resnet20", "--bits", "w1a2", "--data", data, "--epochs", 10, "--no-flip"]
    pare(*command, "--lr", 0, "-o", tmp_path / "still.onnx", env={"PARE_ISA": "avx2"})
    losses = np.array([loss for _, loss in scalars(tmp_path / "still.onnx")["train/loss"]])

    # The order of the images changes sums in their last bit, which now and then moves a level.
    stages = [np.median(losses[first:end]) for first, end in ((0, 3), (3, 5), (5, 6), (6, 10))]
    assert np.abs(np.diff(stages)).min() > 2 * np.ptp(losses[:3])

    pare(*command, "-o", tmp_path / "whole.onnx")
    assert pare(*command, "-o", tmp_path / "parts.onnx", "--max-steps", 2)["binary_layers"] > 8
    pare(*command, "-o", tmp_path / "parts.onnx", "--resume", "--max-steps", 4)
    pare(*command, "-o", tmp_path / "parts.onnx", "--resume")
    assert (tmp_path / "whole.onnx").read_bytes() == (tmp_path / "parts.onnx").read_bytes()


def test_a_resumed_run_ends_with_the_same_bytes(lmnet, tmp_path):
    options = ["lmnet_v1", "--data", lmnet[0] / "data", "--epochs", 1, "--batch-size", 10, *BITS]
    options += ["--augment", "Blur", "--snapshot-steps", 1, "--keep-snapshots", 2]
    pare("train", *options, "-o", tmp_path / "a.onnx")
    pare("train", *options, "-o", tmp_path / "b.onnx", "--max-steps", 1)
    assert "--bits" in pare_error(
        "train", *options, "--bits", "w1a3", "-o", tmp_path / "b.onnx", "--resume"
    )
    pare("train", *options, "-o", tmp_path / "b.onnx", "--resume")
    assert everything_of(tmp_path / "a.onnx") == everything_of(tmp_path / "b.onnx")
    assert sorted(path.name for path in (tmp_path / "b.onnx.snapshots").iterdir()) == [
        "step-3.onnx",
        "step-4.onnx",
    ]


@pytest.mark.parametrize(
    "source, options, count",
    [
        ("self", [*BITS, "--keep-float", "layer3.*"], 9),
        ("self", ["--bits", "w1a4", "--binarize-ends", "both"], 16),
        ("lm_resnet", ["--bits", "w1a1", "--size", 8], 16),
        ("mobilenet_v2", [*BITS, "--size", 16], 51),
        ("efficientnet_b0", ["--bits", "w1a32", "--size", 16], 80),
    ],
)
def test_any_graph_takes_bits(trained, tmp_path, source, options, count):
    if source == "self":
        source, options = trained / "model.onnx", [*options, "--teacher", "self"]
    options += ["--data", trained / "images", "--max-steps", 2, "--batch-size", 4, "--no-validate"]
    result = pare("train", source, *options, "-o", tmp_path / "model.onnx")
    assert result["binary_layers"] == count
    side = pare("analyze", check_file(tmp_path / "model.onnx"))["inputs"][0]["shape"][-1]
    check_agreement(tmp_path / "model.onnx", noise(10, 3, side, side), tmp_path)


@pytest.mark.parametrize("between", ["zeros", "dropout", "channels last"])
def test_the_rounding_goes_where_it_belongs(trained, tmp_path, between):
    torch = import_peer("torch")
    nn = torch.nn

    class ChannelsLast(nn.Module):
        def forward(self, x):
            return x.permute(0, 2, 3, 1).tanh().permute(0, 3, 1, 2)

    middle = {
        "zeros": [nn.ReLU(), nn.ZeroPad2d((0, 1, 0, 1))],
        "dropout": [nn.ReLU(), nn.Dropout(0.2)],
        "channels last": [ChannelsLast()],
    }[between]
    torch.manual_seed(0)
    head = [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)]
    source, model = tmp_path / "source.onnx", tmp_path / "model.onnx"
    export(nn.Sequential(nn.Conv2d(3, 8, 3), *middle, nn.Conv2d(8, 8, 3), *head), source, 12)
    options = ["--data", trained / "images", "--max-steps", 1, "--batch-size", 4, "--no-validate"]
    pare("train", source, *BITS, *options, "-o", model)
    norms = [item.dims for item in onnx.load(model).graph.initializer if "norm.weight" in item.name]
    assert norms == ([[8]] if between == "channels last" else [])
    assert len(binary_layers(model)) == 1
    check_agreement(model, noise(10, 3, 12, 12), tmp_path)


def test_another_programs_spelling_is_recognized(tmp_path):
    """Blueoil's own order of operations, and weights that are binary already."""
    signs = np.sign(noise(7, 5, 3, 3))
    numbers = {"zero": 0, "top": 2, "steps": 3, "half": 0.5}
    weights = {name: np.float32(value) for name, value in numbers.items()} | {
        "w": signs * np.float32(0.3)
    }
    steps = [("Clip", "zero", "top"), ("Div", "top"), ("Mul", "steps"), ("Add", "half"), ("Floor",)]
    weights |= {"b": noise(7), "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1])}
    steps += [("Div", "steps"), ("Mul", "top"), ("Pad", "pads"), ("Conv", "w", "b")]
    nodes = [
        helper.make_node(op, [f"x{i}", *rest], [f"x{i + 1}"], name=op + str(i))
        for i, (op, *rest) in enumerate(steps)
    ]
    nodes[-2].attribute.append(helper.make_attribute("mode", "reflect"))
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", *dims])]
        for name, dims in (("x0", (5, 6, 6)), ("x9", (7, 6, 6)))
    ]
    path = save_graph(tmp_path / "model.onnx", nodes, *ports, weights)
    assert len(binary_layers(path)) == 1
    check_agreement(path, noise(10, 5, 6, 6), tmp_path)


@pytest.mark.parametrize("scale, bits, top", [("channel", 2, 2), ("tensor", 3, 1.5)])
def test_gradients_go_straight_through_as_in_pytorch(tmp_path, scale, bits, top):
    torch = import_peer("torch")
    nn = torch.nn
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 6, 3),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.Conv2d(6, 9, 3, bias=False),
        nn.BatchNorm2d(9),
    ]
    network = nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(36, 4))
    network[3].weight.data[0, 0, 0, 0] = 0
    # Otherwise a sum that equals its channel's mean lies on ReLU's corner.
    network[4].bias.data.uniform_(-0.3, 0.3)
    images, labels = write_batch(tmp_path / "data", 8, 6, 4)
    options = [
        "--bits",
        f"w1a{bits}",
        "--weight-scale",
        scale,
        "--activation-max",
        top,
        "--epochs",
        1,
        *PLAIN,
    ]
    options += [
        "--lr",
        0.1,
        "--weight-decay",
        0,
        "--precision",
        "fp32",
        "--data",
        tmp_path / "data",
    ]
    options += ["--clip-gradients", 0.05, "-o", tmp_path / "out.onnx"]
    result = pare("train", export(network, tmp_path / "in.onnx", 6), *options)

    network.double().train()
    steps, weights = 2**bits - 1, network[3].weight
    x = network[:2](torch.tensor(images)).clamp(0, top)
    x = x + (torch.floor(x / top * steps + 0.5) * top / steps - x).detach()
    sizes = weights.abs().mean((1, 2, 3) if scale == "channel" else (0, 1, 2, 3), keepdim=True)
    binary = weights + (torch.where(weights < 0, -sizes, sizes) - weights).detach()
    logits = network[4:](nn.functional.conv2d(x, binary))
    loss = nn.functional.cross_entropy(logits, torch.tensor(labels), label_smoothing=0.1)
    loss.backward()
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-5)
    state = load_file(tmp_path / "out.onnx.checkpoint" / "optimizer.safetensors")
    for name, parameter in network.named_parameters():
        if name != "0.bias":  # Batch norm leaves it no gradient.
            assert (
                distance(state[f"{name}.momentum"], parameter.grad.clamp(-0.05, 0.05).numpy())
                < 1e-4
            ), name
