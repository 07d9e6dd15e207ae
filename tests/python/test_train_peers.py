"""Training against PyTorch, on models that PyTorch exported."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import import_peer, pare, relative_error
from safetensors.numpy import load_file
from train_support import (
    MEAN,
    PLAIN,
    SCALE,
    distance,
    export,
    set_preprocessing,
    weights_of,
    write_batch,
)

CLASS_COUNT = 4


def randomized(network):
    torch = import_peer("torch")
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in [layer.weight, layer.running_var]:
                values.data.uniform_(0.6, 1.4)
            for values in [layer.bias, layer.running_mean]:
                values.data.uniform_(-0.3, 0.3)
    return network


def small_network(seed=0):
    torch = import_peer("torch")
    nn = torch.nn

    class Small(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 32, 5, 2, 2, bias=False),
                nn.BatchNorm2d(32),
                nn.ReLU(),
                nn.MaxPool2d(3, 2, 1),
            )
            self.block = nn.Sequential(
                nn.Conv2d(32, 11, 3, padding=1, bias=False),
                nn.BatchNorm2d(11),
                nn.ReLU6(),
                nn.Conv2d(11, 32, 3, padding=2, dilation=2),
            )
            self.last = nn.Sequential(nn.Conv2d(32, 8, 3, padding=1, groups=4), nn.AvgPool2d(2))
            self.fc = nn.Linear(32, CLASS_COUNT)

        def forward(self, x):
            x = self.stem(x)
            x = self.last(torch.relu(x + self.block(x)))
            return self.fc(x.view(x.size(0), -1))

    torch.manual_seed(seed)
    return randomized(Small())


def scaled_network():
    """Its resizing gives no whole size, and its dense layer has an alpha and a beta."""
    torch = import_peer("torch")
    nn = torch.nn

    class Scaled(nn.Linear):
        def forward(self, x):
            return torch.addmm(self.bias, x, self.weight.T, alpha=0.3, beta=2.5)

    torch.manual_seed(0)
    stem = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4)
    resizing = [nn.UpsamplingBilinear2d(scale_factor=factor) for factor in (1.5, 0.35)]
    return randomized(nn.Sequential(*stem, *resizing, nn.Flatten(), Scaled(36, CLASS_COUNT)))


def token_network():
    """Two parameters reach it only through Expand and Concat, and through Gather."""
    torch = import_peer("torch")
    nn = torch.nn

    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.token = nn.Parameter(torch.randn(2))
            self.table = nn.Parameter(torch.randn(5))

        def forward(self, x):
            x = torch.cat([self.token.expand(x.size(0), 2), x], 1)
            return x + self.table[torch.tensor([4, 0, 0, 1, 2, 3])]

    torch.manual_seed(0)
    stem = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return randomized(nn.Sequential(*stem, nn.Flatten(), Tokens(), nn.Linear(6, CLASS_COUNT)))


def deep_network():
    """It has more buffers than the planner fits into gaps."""
    torch = import_peer("torch")
    nn = torch.nn

    class Block(nn.Conv2d):
        def forward(self, x):
            return x + 0.02 * super().forward(x).tanh()

    torch.manual_seed(0)
    blocks = (Block(CLASS_COUNT, CLASS_COUNT, 1) for _ in range(1000))
    stem = nn.Conv2d(3, CLASS_COUNT, 1, bias=False), nn.BatchNorm2d(CLASS_COUNT)
    return randomized(nn.Sequential(*stem, *blocks, nn.AvgPool2d(2), nn.Flatten()))


def resnet18():
    import_peer("torch").manual_seed(0)
    return randomized(import_peer("torchvision").models.resnet18(num_classes=CLASS_COUNT))


def train_in_pytorch(network, images, labels, optimizer, rate, steps, l1=0.0, teacher=None):
    """In float64. Gives the last loss; the parameters keep their last gradients."""
    torch = import_peer("torch")
    functional = torch.nn.functional
    images = torch.tensor(images)
    parameters = list(network.double().train().parameters())
    groups = [
        {"params": [item for item in parameters if item.ndim > 1], "weight_decay": 0.01},
        {"params": [item for item in parameters if item.ndim == 1], "weight_decay": 0.0},
    ]
    if optimizer == "sgd":
        update = torch.optim.SGD(groups, rate, momentum=0.9, nesterov=True)
    else:
        update = torch.optim.AdamW(groups, rate)
    for _ in range(steps):
        update.zero_grad()
        logits = network(images)
        loss = functional.cross_entropy(logits, torch.tensor(labels), label_smoothing=0.1)
        if teacher is not None:
            wanted = (teacher(images).detach() / 3).softmax(1)
            soft = functional.kl_div((logits / 3).log_softmax(1), wanted, reduction="batchmean")
            loss = 0.25 * loss + 0.75 * 9 * soft
        (loss + l1 * sum(item.abs().sum() for item in groups[0]["params"])).backward()
        update.step()
    return loss.item()


@pytest.mark.parametrize(
    "build, side, optimizer, rate, steps, l1",
    [
        (small_network, 16, "sgd", 0.05, 1, 0),
        (small_network, 16, "sgd", 0.05, 3, 1e-3),
        (scaled_network, 9, "sgd", 0.05, 1, 0),
        (token_network, 8, "sgd", 0.05, 3, 0),
        (small_network, 16, "adamw", 1e-3, 1, 0),
        (small_network, 16, "adamw", 1e-3, 3, 1e-3),
        pytest.param(deep_network, 2, "sgd", 0.5, 1, 0, marks=pytest.mark.slow),
        pytest.param(resnet18, 64, "sgd", 0.05, 1, 0, marks=pytest.mark.slow),
        pytest.param(resnet18, 64, "adamw", 1e-3, 1, 0, marks=pytest.mark.slow),
    ],
)
def test_steps_match_pytorch(tmp_path, build, side, optimizer, rate, steps, l1):
    network = build()
    images, labels = write_batch(tmp_path / "data", 16, side, CLASS_COUNT)
    source = export(network, tmp_path / "in.onnx", side, is_dynamic=steps > 1)
    output = tmp_path / "out.onnx"
    options = ["--optimizer", optimizer, "--lr", rate, "--weight-decay", 0.01, "--l1", l1]
    options += ["--epochs", steps, "--precision", "fp32", *PLAIN]
    result = pare("train", source, "--data", tmp_path / "data", "-o", output, *options)
    loss = train_in_pytorch(network, images, labels, optimizer, rate, steps, l1)
    assert result["loss"] == pytest.approx(loss, rel=1e-4)

    # One Relu in a deep network that rounds the other way moves every gradient beneath it.
    tolerance = 1e-2 if build is resnet18 else 1e-4
    before, after = weights_of(source), weights_of(output)
    assert before.keys() <= after.keys()
    state = load_file(f"{output}.checkpoint/optimizer.safetensors")
    for name, expected in network.state_dict().items():
        if name.endswith("num_batches_tracked"):
            continue
        # A small change to a float32 has few digits, and Adam magnifies noise in tiny gradients.
        limit = tolerance if "running" in name else 10 * tolerance
        change = expected.numpy() - before[name]
        assert distance(after[name] - before[name], change) < limit, name
    for name, parameter in network.named_parameters() if steps == 1 else []:
        first = state[f"{name}.momentum"]
        decay = 0.01 * before[name] if parameter.ndim > 1 else 0
        gradient = first - decay if optimizer == "sgd" else first * 10
        assert distance(gradient, parameter.grad.numpy()) < tolerance, name


@pytest.mark.parametrize("teacher_side", [16, 24])
def test_distillation_matches_pytorch(tmp_path, teacher_side):
    """The teacher takes BGR with constants of its own, ends in Softmax, and may be larger."""
    torch = import_peer("torch")
    nn = torch.nn
    student = small_network()
    guide = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    guide.append(nn.Linear(8, CLASS_COUNT))
    images, labels = write_batch(tmp_path / "data", 8, 16, CLASS_COUNT)
    source = export(student, tmp_path / "in.onnx", 16)
    teacher = tmp_path / "teacher.onnx"
    export(nn.Sequential(guide, nn.Softmax(1)), teacher, teacher_side, is_dynamic=True)
    set_preprocessing(teacher, teacher_side, color="bgr", mean=[1, 2, 3], scale=[0.1] * 3)

    def run_teacher(seen):
        pixels = seen / torch.tensor(SCALE).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)
        pixels = nn.functional.interpolate(pixels.flip(1), teacher_side, mode="bilinear")
        return guide.double()((pixels - torch.tensor([1, 2, 3]).view(3, 1, 1)) * 0.1)

    output = tmp_path / "out.onnx"
    options = ["--teacher", teacher, "--teacher-weight", 0.75, "--temperature", 3, "--lr", 0.05]
    options += ["--weight-decay", 0.01, "--epochs", 2, "--precision", "fp32", *PLAIN]
    result = pare("train", source, "--data", tmp_path / "data", "-o", output, *options)
    loss = train_in_pytorch(student, images, labels, "sgd", 0.05, 2, teacher=run_teacher)
    assert result["loss"] == pytest.approx(loss, rel=1e-4)
    assert (
        relative_error(weights_of(output)["fc.weight"], student.fc.weight.detach().numpy()) < 1e-4
    )


@pytest.mark.parametrize("folds, precision", [(False, "fp32"), (True, "bf16")])
def test_an_exported_resnet_gets_a_new_head_and_learns(tmp_path, folds, precision):
    """Fresh from its constructor, so that the exporter merges its equal constants."""
    import_peer("torch").manual_seed(0)
    resnet = import_peer("torchvision").models.resnet
    network = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], num_classes=10)
    network.layer3 = network.layer4 = import_peer("torch").nn.Identity()
    network.fc = import_peer("torch").nn.Linear(128, 10)
    images, labels = write_batch(tmp_path / "data", 12, 24, 3)
    source = export(network, tmp_path / "in.onnx", 32, folds=folds)
    output = tmp_path / "out.onnx"
    options = ["--size", 24, "--epochs", 25, "--precision", precision, "--no-flip"]
    result = pare("train", source, "--data", tmp_path / "data", "-o", output, *options)

    onnx.checker.check_model(output, full_check=True)
    kinds = [node.op_type for node in onnx.load(output).graph.node]
    assert kinds.count("BatchNormalization") == kinds.count("Conv")
    session = onnxruntime.InferenceSession(output)
    (logits,) = session.run(None, {"x": images.astype(np.float32)})
    assert logits.shape == (12, 3)
    assert result["top1"] == (logits.argmax(1) == labels).mean() == 1


def test_a_new_head_before_a_reshape_that_counts_the_classes(tmp_path):
    nn = import_peer("torch").nn

    class Network(nn.Sequential):
        def forward(self, x):
            return super().forward(x).view(-1, 10).softmax(1)

    network = Network(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 10, 1))
    images, _ = write_batch(tmp_path / "data", 6, 8, 3)
    source, output = export(network, tmp_path / "in.onnx", 8, is_dynamic=True), tmp_path / "m.onnx"
    pare("train", source, "--data", tmp_path / "data", "-o", output, "--epochs", 1)
    onnx.checker.check_model(output, full_check=True)
    (scores,) = onnxruntime.InferenceSession(output).run(None, {"x": images.astype(np.float32)})
    assert scores.shape == (6, 3)
