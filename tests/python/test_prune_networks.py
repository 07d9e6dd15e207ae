"""Pruning networks that PyTorch exported: channels against the oracle, and one-shot zeros."""

import numpy as np
import onnx
import pytest
from harness import ROOT, import_peer, pare, pare_error, relative_error, run
from onnx import TensorProto, helper, numpy_helper
from peers import check_file, run_onnxruntime, run_pare
from safetensors.numpy import load_file
from small_classifier import save_graph
from train_support import PLAIN, distance, export, weights_of, write_batch, zero_blocks
from zoo import randomized

CLASS_COUNT = 4


def images_of(side, count=2):
    return np.random.default_rng(0).normal(size=(count, 3, side, side)).astype(np.float32)


def turned_back(arrays, path, suffix=""):
    """pare folds the Transpose between a linear layer's weights and its MatMul."""
    names = {node.input[1] for node in onnx.load(path).graph.node if node.op_type == "MatMul"}
    turned = {name + suffix for name in names if name.endswith(".weight")}
    return {name: array.T if name in turned else array for name, array in arrays.items()}


def kept_of(original, pruned, groups=1):
    """Which weights are left, going by their values alone. The first axis may have lost filters,
    and the second inputs, other ones in each group of filters."""

    def most_found(found, count):
        return np.sort(np.argsort(-found.reshape(len(found), -1).mean(1), kind="stable")[:count])

    kept = np.zeros(original.shape, bool)
    rows = most_found(np.isin(original, pruned), len(pruned))
    for group in range(groups):
        is_in_group = rows // (len(original) // groups) == group
        found = np.isin(original[rows[is_in_group]], pruned[is_in_group]).swapaxes(0, 1)
        if is_in_group.any():
            kept[np.ix_(rows[is_in_group], most_found(found, pruned.shape[1]))] = True
    assert np.array_equal(original[kept], pruned.ravel())
    return kept


def prune_and_check(source, inputs, *options):
    """The oracle: the original, with zeros for the weights that are gone, gives the same answer."""
    output, oracle = source.with_name("pruned.onnx"), source.with_name("oracle.onnx")
    result = pare("prune", source, *options, "-o", output)
    model, left = onnx.load(source), turned_back(weights_of(check_file(output)), output)
    groups = {
        node.input[1]: attribute.i
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.name == "group"
    }
    for constant in model.graph.initializer:
        array = numpy_helper.to_array(constant)
        if array.ndim in (2, 4) and array.shape != left.get(constant.name, array).shape:
            kept = kept_of(array, left[constant.name], groups.get(constant.name, 1))
            constant.CopyFrom(numpy_helper.from_array(array * kept, constant.name))
    onnx.save(model, oracle)
    expected = run_onnxruntime(oracle, inputs)
    assert relative_error(run_onnxruntime(output, inputs), expected) < 1e-4
    assert relative_error(run_pare(output, inputs, folder=source.parent)[0], expected) < 1e-3
    assert relative_error(run_onnxruntime(source, inputs), expected) > 1e-3
    return result, left


def network_of(forward, **layers):
    """A stem of 32 filters, the given part, and a head."""
    torch = import_peer("torch")
    nn = torch.nn

    class Network(nn.ModuleDict):
        def forward(self, x):
            return self.fc(forward(self, self.stem(x).relu()).flatten(1))

    torch.manual_seed(0)
    layers = {
        name: nn.Conv2d(*sizes, padding="same") if isinstance(sizes, tuple) else sizes
        for name, sizes in layers.items()
    }
    network = Network(dict(stem=nn.Conv2d(3, 32, 3), fc=nn.LazyLinear(CLASS_COUNT), **layers))
    network(torch.zeros(1, 3, 6, 6))
    return network


def prune_small(folder, network, *options):
    source = export(network, folder / "source.onnx", 6, is_dynamic=True)
    options = options or ["--keep-macs", 0.5, "--granularity", 1, "--min-filters", 1]
    return prune_and_check(source, images_of(6), *options)


def check_gradients(network, path, side, folder, tolerance):
    """Gives the module the file's weights, whatever their shapes, and takes one step in both."""
    torch = import_peer("torch")
    before = turned_back(weights_of(path), path)
    network.train().zero_grad()
    for name, item in network.state_dict(keep_vars=True).items():
        item.data = torch.tensor(before[name]) if name in before else item.data

    def count_groups(layer, inputs):
        layer.groups = inputs[0].shape[1] // layer.weight.shape[1]

    for layer in network.modules():
        if type(layer).__name__ in ("Dropout", "StochasticDepth"):
            layer.eval()
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(count_groups)
    images, labels = write_batch(folder / "data", 8, side, CLASS_COUNT)
    logits = network.double()(torch.tensor(images))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), label_smoothing=0.1)
    loss.backward()

    output = folder / "trained.onnx"
    options = ["--lr", 0.01, "--weight-decay", 0, "--epochs", 1, "--precision", "fp32", *PLAIN]
    result = pare(
        "train", path, "--data", folder / "data", "-o", output, *options, "--no-restore-batch-norm"
    )
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-3)
    state = turned_back(
        load_file(f"{output}.checkpoint/optimizer.safetensors"), output, ".momentum"
    )
    gradients = {name: item.grad.numpy() for name, item in network.named_parameters()}

    # A bias before a batch norm has no gradient, but for rounding.
    floor = 1e-10 * max(np.abs(gradient).max() for gradient in gradients.values())
    errors = {
        name: distance(state[f"{name}.momentum"], gradient)
        for name, gradient in gradients.items()
        if np.abs(gradient).max() > floor
    }
    assert len(errors) > len(gradients) / 2
    assert max(errors.values()) < tolerance, max(errors, key=errors.get)
    return max(errors.values()), weights_of(check_file(output))


def test_each_group_loses_the_same_count(tmp_path):
    nn = import_peer("torch").nn
    network = network_of(
        lambda self, x: self.grouped(x).relu(), grouped=nn.Conv2d(32, 48, 3, groups=4)
    )
    _, left = prune_small(tmp_path, network)
    filters, inputs = left["grouped.weight"].shape[:2]
    assert filters < 48 and filters % 4 == 0 and 4 * inputs == len(left["stem.weight"]) < 32
    check_gradients(network, tmp_path / "pruned.onnx", 6, tmp_path, 1e-4)


def test_the_multiplied_outputs_of_a_depthwise_layer_go_together(tmp_path):
    nn = import_peer("torch").nn
    network = network_of(lambda self, x: self.each(x).relu(), each=nn.Conv2d(32, 96, 3, groups=32))
    _, left = prune_small(tmp_path, network)
    assert len(left["each.weight"]) == 3 * len(left["stem.weight"]) < 96
    check_gradients(network, tmp_path / "pruned.onnx", 6, tmp_path, 1e-4)


def test_a_layer_with_one_filter_is_not_depthwise(tmp_path):
    network = network_of(
        lambda self, x: self.one(self.wide(x).relu()), wide=(32, 64, 1), one=(64, 1, 3)
    )
    _, left = prune_small(tmp_path, network)
    assert left["one.weight"].shape[:2] == (1, len(left["wide.weight"])) != (1, 64)


def test_a_gate_is_pruned_on_all_sides(tmp_path):
    functional = import_peer("torch").nn.functional

    def forward(self, x):
        gate = self.excite(functional.silu(self.squeeze(x.mean((2, 3), keepdim=True))))
        return functional.hardswish(x * gate.sigmoid())

    network = network_of(forward, squeeze=(32, 16, 1), excite=(16, 32, 1))
    _, left = prune_small(tmp_path, network)
    wide, narrow = left["excite.weight"].shape[:2]
    assert wide == len(left["stem.weight"]) < 32 and narrow < 16
    assert left["squeeze.weight"].shape[:2] == (narrow, wide)
    check_gradients(network, tmp_path / "pruned.onnx", 6, tmp_path, 1e-4)


def test_a_shared_weight_stays_one(tmp_path):
    torch = import_peer("torch")
    network = network_of(
        lambda self, x: torch.cat([self.both(self.left(x)), self.both(self.right(x))], 1),
        left=(32, 24, 1),
        right=(32, 24, 1),
        both=(24, 16, 3),
    )
    _, left = prune_small(tmp_path, network)
    before = weights_of(tmp_path / "source.onnx")
    rows = [
        kept_of(before[name], left[name]).any((1, 2, 3)) for name in ("left.weight", "right.weight")
    ]
    assert np.array_equal(*rows) and not rows[0].all()
    _, trained = check_gradients(network, tmp_path / "pruned.onnx", 6, tmp_path, 1e-4)
    assert trained.keys() == left.keys()


def test_cuts_joins_and_enlargements(tmp_path):
    torch = import_peer("torch")

    def forward(self, x):
        first, second = self.wide(x).split([12, 20], 1)
        larger = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        return torch.cat([self.up(torch.cat([second, x, first], 1)), larger], 1)

    network = network_of(forward, wide=(32, 32, 3), up=torch.nn.ConvTranspose2d(64, 16, 2, 2))
    source = export(network, tmp_path / "whole.onnx", 6, is_dynamic=True)
    _, left = prune_small(tmp_path, network)
    assert len(left["wide.weight"]) < 32 and left["up.weight"].shape[1] < 16
    check_gradients(network, source, 6, tmp_path, 1e-4)


def test_a_group_that_cannot_be_pruned_is_named(tmp_path):
    network = network_of(
        lambda self, x: self.last(self.inner(x).softmax(1)), inner=(32, 16, 3), last=(16, 16, 1)
    )
    result, left = prune_small(tmp_path, network)
    (group,) = [item for item in result["groups"] if "inner" in item["layers"][0]]
    assert len(left["inner.weight"]) == 16 and "Softmax" in group["whole_because"]
    shown = run("pare", "prune", tmp_path / "source.onnx", "--keep-macs", 0.5, "-o", tmp_path / "x")
    assert group["whole_because"] in shown.stdout


@pytest.mark.parametrize("importance", ["scale", "taylor"])
def test_global_ranking_takes_the_channels_that_do_nothing(tmp_path, importance):
    """They all lie in one layer, and their filters are the largest."""
    nn = import_peer("torch").nn
    network = network_of(
        lambda self, x: self.second_norm(self.second(self.first_norm(self.first(x)).relu())),
        first=(32, 32, 3),
        first_norm=nn.BatchNorm2d(32),
        second=(32, 32, 3),
        second_norm=nn.BatchNorm2d(32),
    )
    network.first.weight.data[::2] *= 3
    network.first_norm.weight.data[::2] = 1e-4
    source = export(network, tmp_path / "source.onnx", 6, is_dynamic=True)
    write_batch(tmp_path / "data", 16, 6, CLASS_COUNT)
    options = ["--importance", importance, "--keep-macs", 0.55, "--exclude", "*stem*"]
    options += ["--data", tmp_path / "data"] * (importance == "taylor")
    pare("prune", source, *options, "-o", tmp_path / "pruned.onnx")
    left = weights_of(tmp_path / "pruned.onnx")
    assert np.array_equal(left["first.weight"], weights_of(source)["first.weight"][1::2])
    assert len(left["second.weight"]) == 32


@pytest.mark.parametrize("share", [0.9, 0.7, 0.5])
def test_mobilenet_keeps_widths_that_suit_the_kernels(tmp_path, share):
    import_peer("torchvision")
    network = randomized("mobilenet_v2", (8, 3, 64, 64), num_classes=CLASS_COUNT)
    source = export(network, tmp_path / "source.onnx", 64, is_dynamic=True)
    result, _ = prune_and_check(source, images_of(64), "--keep-macs", share)
    assert share - 0.1 < result["macs"] / result["macs_before"] <= share
    for group in result["groups"][:-1]:
        assert group["filters"] % (16 if group["filters_before"] >= 64 else 8) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["resnet50", "mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "shufflenet_v2_x1_0"]
    + ["densenet121", "squeezenet1_1", "regnet_y_400mf", "convnext_tiny"],
)
def test_torchvisions_networks_prune_and_train(tmp_path, name):
    import_peer("torchvision")
    network = randomized(name, (4, 3, 96, 96), num_classes=CLASS_COUNT)
    for folds in (True, False):
        source = export(network, tmp_path / "source.onnx", 96, folds=folds, is_dynamic=not folds)
        result, _ = prune_and_check(source, images_of(96, 1), "--keep-macs", 0.5)
        assert 0.4 < result["macs"] / result["macs_before"] <= 0.5
    # One ReLU that rounds the other way in float32 moves every gradient beneath it by a percent or
    # so. With SiLU in its place, the same graph must agree closely.
    error, _ = check_gradients(network, tmp_path / "pruned.onnx", 96, tmp_path, 0.05)
    nn = import_peer("torch").nn
    for owner in list(network.modules()):
        for label, layer in owner.named_children():
            if isinstance(layer, nn.ReLU | nn.ReLU6):
                setattr(owner, label, nn.SiLU())
    smooth = export(network.float(), tmp_path / "smooth.onnx", 96, is_dynamic=True)
    smooth_error, _ = check_gradients(network, smooth, 96, tmp_path, 5e-3)
    whole = sum(group["whole_because"] is not None for group in result["groups"])
    print(f"\n{name}: {whole} of {len(result['groups'])} groups whole;", end=" ")
    print(f"gradients within {error:.0e}, and without corners {smooth_error:.0e}")


@pytest.mark.parametrize(
    "pattern, block, share",
    [("unstructured", 1, 0.8), ("block4", 4, 0.7), ("block4x4", 4, 0.75), ("2:4", 1, 0.5)],
)
def test_correction_on_data_beats_magnitude(tmp_path, pattern, block, share):
    network = network_of(
        lambda self, x: self.second(self.first(x).relu()).relu(),
        first=(32, 32, 3),
        second=(32, 16, 1),
    )
    source = export(network, tmp_path / "source.onnx", 6, is_dynamic=True)
    inputs = images_of(6, 400)
    np.save(tmp_path / "x.npy", inputs[:300])
    options = ["--sparsity", share, "--pattern", pattern, "-o", tmp_path / "sparse.onnx"]
    options += ["--ranking", "layer"] * (pattern != "2:4")
    errors = []
    for data in ([], ["--data", tmp_path / "x.npy"]):
        pare("prune", source, *options, *data)
        for name, array in weights_of(check_file(tmp_path / "sparse.onnx")).items():
            if name.endswith("weight") and name != "stem.weight":
                zeros = zero_blocks(array, block)
                assert zeros.sum() == round(share * zeros.size), name
                assert pattern != "block4x4" or np.array_equal(zeros, zeros[::4].repeat(4, 0))
                assert pattern != "2:4" or np.all(
                    zeros.reshape(len(zeros), -1, 4, zeros.shape[2]).sum(2) == 2
                )
        outputs = [
            run_onnxruntime(path, inputs[300:]) for path in (tmp_path / "sparse.onnx", source)
        ]
        errors.append(distance(*outputs))
    assert errors[1] < 0.6 * errors[0]


def test_a_sparse_engine_is_small_and_gives_the_same_answers(tmp_path):
    network = network_of(
        lambda self, x: self.second(self.first(x).relu()), first=(32, 256, 3), second=(256, 128, 3)
    )
    source = export(network, tmp_path / "dense.onnx", 6, is_dynamic=True)
    inputs = images_of(6, 8)
    np.save(tmp_path / "x.npy", inputs)
    for pattern in ("unstructured", "block4", "block4x4"):
        options = ["--sparsity", 0.9, "--pattern", pattern, "-o", tmp_path / "sparse.onnx"]
        assert pare("prune", source, *options)["sparsity"] == pytest.approx(0.9, abs=1e-4)
        sizes = []
        for name in ("dense", "sparse"):
            path, engine = tmp_path / f"{name}.onnx", tmp_path / "m.engine"
            if pattern != "unstructured":
                pare(
                    "quantize",
                    path,
                    "--data",
                    tmp_path / "x.npy",
                    "-o",
                    path := tmp_path / "int8.onnx",
                )
            pare("compile", path, "-o", engine)
            sizes.append(engine.stat().st_size)
            (stored,), (fresh,) = (
                run_pare(item, inputs, folder=tmp_path) for item in (engine, path)
            )
            assert relative_error(stored, fresh) < 1e-4
            assert relative_error(stored, run_onnxruntime(path, inputs)) < 0.02
        assert sizes[1] < sizes[0] / 4

    for options, message in [
        (["--sparsity", 0.9, "--pattern", "2:4"], "needs --sparsity 0.5"),
        (["--sparsity", 0.9, "--pattern", "block3"], "not 'block3'"),
        (["--keep-macs", 0.5, "--pattern", "block4"], "needs --sparsity"),
    ]:
        assert message in pare_error("prune", source, *options, "-o", tmp_path / "x", status=2)


def test_a_sparse_engine_of_version_1_opens(tmp_path):
    """Its first layer has zeros in blocks, and its second single ones."""
    rows, columns = np.ogrid[:16, :16]
    weights = np.float32(16 * rows + columns + 1) / 64
    first = weights * ((rows + columns // 4) % 5 == 0)
    second = weights * ((3 * rows + columns) % 7 == 0)
    engine = ROOT / "tests" / "fixtures" / "engine-1-sparse.engine"
    (actual,) = run_pare(engine, np.eye(16, dtype=np.float32), folder=tmp_path)
    assert relative_error(actual, first.T @ second.T) < 1e-6


def test_batch_norms_that_share_their_constants_are_cut_apart(tmp_path):
    """As PyTorch exports them when their values are equal."""
    random = np.random.default_rng(0)
    weights = {"ones": np.ones(8, np.float32), "zeros": np.zeros(8, np.float32)}
    nodes, value = [], "x"
    for layer in range(3):
        weights[f"w{layer}"] = random.normal(0, 1, (8, 8, 1, 1)).astype(np.float32)
        weights[f"w{layer}"][: 4 - 2 * layer] = 0
        norm = [f"c{layer}", "ones", "zeros", "zeros", "ones"]
        nodes.append(helper.make_node("Conv", [value, f"w{layer}"], [f"c{layer}"]))
        nodes.append(helper.make_node("BatchNormalization", norm, [value := f"n{layer}"]))
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 8, 2, 2])] for n in ("x", value)
    ]
    source = save_graph(tmp_path / "m.onnx", nodes, *ends, weights)
    options = ["--threshold", 1e-6, "--granularity", 1, "--min-filters", 1]
    pare("prune", source, *options, "-o", tmp_path / "p.onnx")
    dims = {item.name: item.dims[:2] for item in onnx.load(tmp_path / "p.onnx").graph.initializer}
    assert (dims["w0"], dims["w1"], dims["w2"], dims["ones"]) == ([4, 8], [6, 4], [8, 6], [8])
    x = random.normal(0, 1, (1, 8, 2, 2)).astype(np.float32)
    assert (
        relative_error(run_onnxruntime(tmp_path / "p.onnx", x), run_onnxruntime(source, x)) < 1e-5
    )
