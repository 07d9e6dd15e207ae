"""Single operators, in settings that ONNX's conformance cases leave out, against ONNX Runtime."""

import itertools
import re

import numpy as np
import onnx
import pytest
from emitted import engine_context, library_context
from harness import import_peer, pare, pare_error, relative_error
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from peers import check_file, rms_error, run_pare, session
from small_classifier import write_images
from test_operators import save

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 9, 10)).astype(np.float32)


def noise(*dims):
    return RANDOM.normal(size=dims).astype(np.float32)


class Network:
    """Reads X as "x". All that `keep` is given is joined into the one output, as floats."""

    def __init__(self):
        self.nodes, self.constants, self.kept = [], [], []

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        self.constants.append((f"constant{len(self.constants)}", operand))
        return self.constants[-1][0]

    def add(self, operator, *operands, outputs=1, **settings):
        names = [f"{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(
            helper.make_node(operator, [*map(self.name, operands)], names, **settings)
        )
        return names[0] if outputs == 1 else names

    def keep(self, operator, *operands, **settings):
        for name in np.atleast_1d(self.add(operator, *operands, **settings)).tolist():
            self.kept.append(
                self.add("Reshape", self.add("Cast", name, to=TensorProto.FLOAT), [-1])
            )

    def save(self, path, opset, input_shape=X.shape):
        nodes = [*self.nodes, helper.make_node("Concat", self.kept, ["y"], axis=0)]
        return save(path, opset, nodes, 1, self.constants, input_shape)


def indexing(net):
    for axis, size in enumerate(X.shape):
        places = RANDOM.integers(-size, size, (2, 3, 4, 5))
        net.keep("GatherElements", "x", np.int32(places), axis=axis)
        net.keep("ScatterElements", "x", places[:1, :1, :1, :1], noise(1, 1, 1, 1), axis=axis)
    net.keep("GatherND", "x", [[[1, -1], [0, 2]]])
    net.keep("ScatterND", "x", [[1, 3, 2], [0, 0, -1]], noise(2, 10))
    net.keep("OneHot", [[1, -2, 7], [0, 3, -9]], 4, np.float32([-1, 2]), axis=1)
    net.keep("ReverseSequence", "x", [3, 2], batch_axis=0, time_axis=1)
    net.keep("Tile", "x", [1, 2, 1, 3])


def batched_indexing(net):
    net.keep("GatherND", "x", [[[1, -1], [0, 2]], [[3, 8], [2, 2]]], batch_dims=1)


def scattered_sums(net):
    for reduction in ("add", "mul"):
        net.keep("ScatterND", "x", [[1, 3], [1, 3]], noise(2, 9, 10), reduction=reduction)


def reductions(net):
    small = net.add("Clip", "x", np.float32(0.95), np.float32(1.05))
    for count in (1, 2, 3):
        for axes in itertools.combinations(range(4), count):
            for operator in ("ReduceMax", "ReduceMin", "ReduceMean"):
                net.keep(operator, "x", axes)
            net.keep("ReduceProd", small, axes, keepdims=0)
    for axis, flag in itertools.product(range(4), (0, 1)):
        net.keep("ArgMin", small, axis=axis)
        net.keep("CumSum", "x", axis, exclusive=flag, reverse=axis % 2)


def rankings(net):
    tied = net.add("Round", "x")
    for axis, largest in itertools.product(range(4), (0, 1)):
        for count in (1, X.shape[axis] // 2, X.shape[axis]):
            net.keep("TopK", tied, [count], axis=axis, largest=largest, outputs=2)
    net.keep("TopK", net.add("Reshape", "x", [-1]), [300], outputs=2)
    net.keep("MaxPool", "x", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], outputs=2)


def logic(net):
    limit = np.float32([0, 1] * 5)
    whole = net.add("Round", "x")
    high, low = net.add("GreaterOrEqual", whole, limit), net.add("LessOrEqual", whole, -limit)
    for operator in ("And", "Or", "Xor"):
        net.keep(operator, high, low)
    net.keep("IsNaN", net.add("Sqrt", "x"))
    net.keep("IsInf", net.add("Reciprocal", whole), detect_negative=0)
    net.keep("Where", high, net.add("Sin", "x"), net.add("Cos", limit))
    net.keep("Mish", net.add("Mul", "x", np.float32(9)))


def triangles(net):
    for diagonal, upper in itertools.product((-99, -2, 0, 3, 99), (0, 1)):
        net.keep("Trilu", "x", diagonal, upper=upper)


def grids(net):
    grid = RANDOM.uniform(-2.5, 2.5, (2, 7, 6, 2)).astype(np.float32)
    for mode, padding, aligns in itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "reflection"), (0, 1)
    ):
        net.keep("GridSample", "x", grid, mode=mode, padding_mode=padding, align_corners=aligns)


def boxes(net, **settings):
    edges = np.float32([[1, 2, 15, 13], [-4, -6, 30, 8], [5, 5, 5.5, 5.2], [17, 15, 19, 21]])
    for mode, ratio in itertools.product(("avg", "max"), (0, 1, 2)):
        sizes = dict(output_height=3, output_width=2, spatial_scale=0.5, sampling_ratio=ratio)
        net.keep("RoiAlign", "x", edges, [0, 1, 1, 0], mode=mode, **sizes, **settings)


def resizings(net):
    for mode, antialias, excludes, rule in itertools.product(
        ("linear", "cubic"), (0, 1), (0, 1), ("half_pixel", "align_corners", "asymmetric")
    ):
        if excludes and not antialias and mode == "linear":
            continue
        for sizes in ((4, 3), (13, 23), (2, 17)):
            kind = dict(mode=mode, antialias=antialias, exclude_outside=excludes)
            net.keep(
                "Resize", "x", "", "", [2, 4, *sizes], **kind, coordinate_transformation_mode=rule
            )
    crop = np.float32([0, 0, -0.1, 0.25, 1, 1, 0.8, 1.2])
    for sizes in ((5, 7), (11, 12)):
        net.keep(
            "Resize",
            "x",
            crop,
            "",
            [2, 4, *sizes],
            mode="linear",
            extrapolation_value=3.0,
            coordinate_transformation_mode="tf_crop_and_resize",
        )


def equations(net):
    for equation, *others in (
        ("bchw,bqc->bqhw", (2, 5, 4)),
        ("bchw,bchv->bwv", (2, 4, 9, 3)),
        ("bchw,bchw->bh", (2, 4, 9, 10)),
        ("bchw,bkw->bchk", (1, 3, 10)),
        ("bchw,k->bck", (3,)),
        ("...w,wk", (10, 3)),
        ("b...w, ...wk -> bk...", (1, 9, 10, 2)),
        ("bchw,ck,kh->wb", (4, 3), (3, 9)),
        ("bchw,ww->bw", (10, 10)),
        ("bchw->whb",),
    ):
        net.keep("Einsum", "x", *(noise(*dims) for dims in others), equation=equation)


def recurrences(net):
    steps = net.add("Reshape", "x", [6, 3, 40])
    for operator, gates, settings in (
        ("LSTM", 4, {}),
        (
            "LSTM",
            4,
            dict(
                input_forget=1,
                activations=["HardSigmoid", "Tanh", "Relu"],
                activation_alpha=[0.3],
                activation_beta=[0.4],
            ),
        ),
        ("GRU", 3, dict(clip=0.7)),
        ("GRU", 3, dict(linear_before_reset=1)),
        ("RNN", 1, dict(activations=["Relu"])),
    ):
        for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            rows, states = gates * 19, [noise(count, 3, 19)]
            states += [noise(count, 3, 19), noise(count, 57)] if gates == 4 else []
            weights = noise(count, rows, 40) / 5, noise(count, rows, 19) / 5
            own = {
                key: item * count if isinstance(item, list) else item
                for key, item in settings.items()
            }
            own |= dict(direction=direction, hidden_size=19, outputs=2 + (gates == 4))
            net.keep(operator, steps, *weights, **own)
            net.keep(
                operator,
                steps,
                *weights,
                noise(count, 2 * rows),
                np.int32([6, 1, 4]),
                *states,
                **own,
            )


def foldings(net):
    patches = net.add("Reshape", "x", [2, 12, 30])
    net.keep("Col2Im", patches, [11, 6], [3, 2], strides=[2, 1], pads=[1, 0, 1, 0])


# Each builder, the opset of its file, and the oldest one that pare can write it at.
CASES = {
    indexing: (11, 11),
    batched_indexing: (13, 12),
    scattered_sums: (18, 16),
    reductions: (18, 11),
    rankings: (11, 11),
    logic: (18, 11),
    triangles: (14, 14),
    grids: (16, 16),
    boxes: (16, 16),
    resizings: (18, 18),
    equations: (12, 12),
    recurrences: (14, 11),
    foldings: (18, 18),
}


def built(*builders):
    net = Network()
    for build in builders:
        build(net)
    return net


def answer_of(path):
    return session(path).run(None, {"x": X})[0]


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_operators_run_and_are_written_back(build, tmp_path):
    opset, oldest = CASES[build]
    source = built(build).save(tmp_path / "source.onnx", opset)
    # ONNX Runtime fails on some of the equations, though it runs what pare makes of them.
    peer = ReferenceEvaluator(str(source)) if build is equations else session(source)
    (expected,) = peer.run(None, {"x": X})
    pare("compile", source, "-o", tmp_path / "model.engine", "--no-tune")
    (actual,) = run_pare(tmp_path / "model.engine", X, folder=tmp_path)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)
    for version in (oldest, 20):
        pare("export", source, "-o", (path := tmp_path / f"{version}.onnx"), "--opset", version)
        np.testing.assert_allclose(answer_of(check_file(path)), expected, 1e-4, 1e-4)
    if oldest > 11:
        message = pare_error("export", source, "-o", tmp_path / "old.onnx", "--opset", oldest - 1)
        assert re.search(rf"\w+ node '\w+' needs opset {oldest} or later", message)


def test_an_old_roi_align_keeps_its_coordinates(tmp_path):
    source = built(boxes).save(tmp_path / "source.onnx", 11)
    assert relative_error(run_pare(source, X, folder=tmp_path)[0], answer_of(source)) < 1e-5
    for version in (11, 18):
        pare("export", source, "-o", (path := tmp_path / f"{version}.onnx"), "--opset", version)
        assert relative_error(answer_of(check_file(path)), answer_of(source)) < 1e-5


def test_equations_become_matrix_products(tmp_path):
    net = Network()
    net.keep("Einsum", "x", "x", equation="bchw,bdhw->bcd")
    pare("export", net.save(tmp_path / "source.onnx", 18), "-o", tmp_path / "out.onnx")
    operators = [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert "MatMul" in operators and "Einsum" not in operators


def layers_around(net):
    """Five convolutions, with an operator between each two that the passes must see through."""
    x = net.add("Mish", net.add("Conv", "x", noise(16, 3, 3, 3) / 5))
    x = net.add("GridSample", x, RANDOM.uniform(-1, 1, (1, 8, 8, 2)).astype(np.float32))
    x = net.add("Sin", net.add("Conv", x, noise(16, 16, 1, 1) / 4))
    x = net.add("Resize", x, "", np.float32([1, 1, 1.5, 1.5]), mode="cubic")
    x = net.add("Relu", net.add("Conv", x, noise(16, 16, 1, 1) / 4))
    x = net.add("RoiAlign", x, np.float32([[1, 2, 9, 11]]), [0], output_height=4, output_width=5)
    x = net.add("Conv", x, noise(16, 16, 1, 1) / 4)
    x = net.add("Conv", net.add("ReduceMin", x, [2]), noise(6, 16, 1, 1) / 4)
    x = net.add("Einsum", x, noise(6, 7) / 2, equation="bchw,ck->wbk")
    x = net.add("GRU", x, noise(1, 9, 7) / 3, noise(1, 9, 3), hidden_size=3)
    net.keep("CumSum", x, 0)


def test_layers_around_them_are_pruned_quantized_and_halved(tmp_path):
    x = RANDOM.random((1, 3, 12, 12), np.float32)
    source = built(layers_around).save(tmp_path / "source.onnx", 18, x.shape)
    (expected,) = session(source).run(None, {"x": x})
    data = ["--data", write_images(tmp_path / "images", 2), "--preprocess", "unit"]
    pare("prune", source, "--keep-macs", 0.365, "-o", tmp_path / "pruned.onnx")
    pare("quantize", source, *data, "-o", tmp_path / "int8.onnx")
    pare("export", source, "--precision", "fp16", "-o", tmp_path / "half.onnx")
    for name in ("pruned", "int8", "half"):
        path = check_file(tmp_path / f"{name}.onnx")
        (theirs,) = session(path).run(None, {"x": x})
        assert rms_error(run_pare(path, x, folder=tmp_path)[0], theirs) < 0.02
        assert name == "pruned" or rms_error(theirs, expected) < 0.1
    pruned = onnx.load(tmp_path / "pruned.onnx").graph
    sizes = {weights.name: weights.dims for weights in pruned.initializer}
    filters = [sizes[node.input[1]][0] for node in pruned.node if node.op_type == "Conv"]
    assert max(filters) < 16


@pytest.mark.parametrize("floor", [0, 99])
def test_layers_take_a_batch_that_may_be_empty(floor, tmp_path):
    net = Network()
    is_kept = net.add(
        "Greater", net.add("ReduceMax", "x", [1, 2, 3], keepdims=0), np.float32(floor)
    )
    x = net.add("Conv", net.add("Compress", "x", is_kept, axis=0), noise(3, 4, 3, 3))
    x = net.add("ConvTranspose", net.add("MaxPool", x, kernel_shape=[2, 2]), noise(3, 2, 2, 2))
    x = net.add("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear")
    net.keep("GlobalAveragePool", net.add("Pad", x, [0, 0, 0, 0, 1, 0, 0, 0]))
    (actual,) = run_pare(net.save(tmp_path / "m.onnx", 18), X, folder=tmp_path)
    expected = answer_of(tmp_path / "m.onnx") if floor == 0 else np.zeros(2, np.float32)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)


def test_suppression_of_many_boxes(tmp_path):
    corners = RANDOM.uniform(0, 100, (1, 1500, 2)).astype(np.float32)
    constants = [("boxes", np.dstack([corners, corners + 9])), ("most", 900)]
    constants += [("overlap", np.float32(0.3)), ("floor", np.float32(0.1))]
    node = helper.make_node("NonMaxSuppression", ["boxes", "x", "most", "overlap", "floor"], ["y"])
    model = onnx.load(save(tmp_path / "m.onnx", 18, [node], 2, constants, (1, 2, 1500)))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    onnx.save(model, tmp_path / "m.onnx")
    scores = RANDOM.random((1, 2, 1500), np.float32)
    (expected,) = session(tmp_path / "m.onnx").run(None, {"x": scores})
    assert run_pare(tmp_path / "m.onnx", scores, folder=tmp_path)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("operator", ["GatherElements", "GatherND"])
def test_an_index_out_of_range_names_its_node(operator, tmp_path):
    net = Network()
    net.keep(operator, "x", [[[[2]]]])
    np.save(tmp_path / "x.npy", X)
    path = net.save(tmp_path / "m.onnx", 18)
    message = pare_error("predict", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "out")
    assert f"{operator} node '{operator}0_0': an input is out of range" in message


@pytest.mark.slow
def test_what_onnx_runtime_lacks_agrees_with_pytorch(tmp_path):
    torch, torchvision = import_peer("torch"), import_peer("torchvision")
    grid, weights, bias = noise(2, 7, 6, 2), noise(6, 2, 3, 2), noise(6)
    offsets, mask = noise(2, 24, 5, 8) * 3, noise(2, 12, 5, 8)
    net = Network()
    net.keep("GridSample", "x", grid, mode="bicubic", padding_mode="border")
    net.keep(
        "DeformConv",
        "x",
        weights,
        offsets,
        bias,
        mask,
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
        dilations=[1, 2],
    )
    x, grid, *layer, mask = map(torch.from_numpy, (X, grid, offsets, weights, bias, mask))
    expected = [
        torch.nn.functional.grid_sample(x, grid, "bicubic", "border", False),
        torchvision.ops.deform_conv2d(x, *layer, (2, 1), (1, 0), (1, 2), mask),
    ]
    pare("export", net.save(tmp_path / "m.onnx", 19), "-o", tmp_path / "out.onnx")
    (actual,) = run_pare(check_file(tmp_path / "out.onnx"), X, folder=tmp_path)
    assert relative_error(actual, np.concatenate([part.ravel() for part in expected])) < 1e-5


@pytest.mark.slow
def test_a_library_holds_the_operators_that_it_uses(tmp_path):
    for name, builders in (("all", CASES), ("few", [triangles])):
        source = built(*builders).save(tmp_path / f"{name}.onnx", 18)
        pare("compile", source, "-o", tmp_path / f"{name}.engine", "--no-tune")
        pare("compile", source, "--emit", "library", "-o", tmp_path, "--no-tune")
        ours = library_context(tmp_path / f"lib{name}.so", X.shape)
        theirs = engine_context(tmp_path / f"{name}.engine", X.shape)
        assert relative_error(ours.run(X), theirs.run(X)) < 1e-6
        library = (tmp_path / f"lib{name}.so").read_bytes()
        for word in (b"padding_mode", b"hidden_size", b"sampling_ratio", b"batch_dims"):
            assert (word in library) == (name == "all")
