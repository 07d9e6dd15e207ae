"""What pare rewrites as it loads a file, against ONNX Runtime on the file as it is."""

import numpy as np
import onnx
import pytest
from harness import pare, pare_error
from onnx import AttributeProto, TensorProto, helper
from peers import check_file, run_pare, session
from random_graphs import Sketch

MICROSOFT = {"domain": "com.microsoft"}


class Form(Sketch):
    """A graph of one float input, x."""

    def __init__(self):
        super().__init__(0)
        self.functions = []

    def fused(self, operator, *inputs, **attributes):
        return self.node(operator, *inputs, **attributes, **MICROSOFT)

    def branch(self, build):
        first = len(self.nodes)
        result = self.node("Identity", build())
        nodes = self.nodes[first:]
        self.nodes[first:] = [None] * len(nodes)  # Their places keep the names unique.
        port = helper.make_empty_tensor_value_info(result)
        return helper.make_graph(list(filter(None, nodes)), "branch", [], [port])

    def choose(self, condition, if_true, if_false):
        branches = {"then_branch": self.branch(if_true), "else_branch": self.branch(if_false)}
        return self.node("If", condition, **branches)

    def length(self, axis):
        return self.node("Gather", self.node("Shape", "x"), axis)

    def write(self, path, shape, outputs, opset):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        graph = helper.make_graph(
            list(filter(None, self.nodes)),
            "form",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid(*pair) for pair in [("", opset), *OTHER_OPSETS]]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=10, functions=self.functions
        )
        onnx.save(model, path)
        return path


OTHER_OPSETS = [("com.microsoft", 1), ("local", 1)]


def define(form, name, nodes, inputs=("a",), outputs=("b",), **more):
    opsets = [helper.make_opsetid(*pair) for pair in [("", 18), *OTHER_OPSETS]]
    form.functions.append(
        helper.make_function("local", name, inputs, outputs, nodes, opsets, **more)
    )


def referring(node, name, reference):
    node.attribute.add(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT)
    return node


def functions(f):
    """Nested calls that reuse names, with a default attribute, an overload and an absent input."""
    leaky = referring(helper.make_node("LeakyRelu", ["a"], ["x"]), "alpha", "slope")
    clip = helper.make_node("Clip", ["x", "low"], ["b"])
    default = [helper.make_attribute("slope", 0.3)]
    define(f, "Inner", [leaky, clip], inputs=["a", "low"], attribute_protos=default)
    define(f, "Inner", [helper.make_node("Neg", ["a"], ["b"])], overload="negated")
    first = referring(helper.make_node("Inner", ["a"], ["x"], domain="local"), "slope", "steep")
    second = helper.make_node("Inner", ["x"], ["b"], domain="local", overload="negated")
    define(f, "Outer", [first, second], attributes=["steep"])
    y = f.node("Outer", "x", domain="local", steep=0.7)
    return [y, f.node("Inner", y, -0.2, domain="local")]


def line_network(f):
    y = f.node("Conv", "x", f.noise(6, 4, 3), f.noise(6), pads=[2, 1], dilations=[2])
    statistics = [f.noise(6), f.noise(6), f.noise(6), np.full(6, 1.5)]
    y = f.node("Relu", f.node("BatchNormalization", y, *statistics))
    y = f.node("MaxPool", y, kernel_shape=[3], strides=[2], ceil_mode=1)
    y = f.node("Add", y, f.node("Conv", y, f.noise(6, 1, 3), group=6, auto_pad="SAME_UPPER"))
    y = f.node("ConvTranspose", y, f.noise(6, 2, 3), strides=[2], output_padding=[1], pads=[1, 0])
    return f.node("AveragePool", f.node("Mul", y, f.noise(2, 1)), kernel_shape=[2], pads=[1, 0])


def quantized_line(f):
    filters = f.random.integers(-99, 99, (6, 4, 3)).astype(np.int8)
    return f.node("Conv", "x", f.node("DequantizeLinear", filters, np.arange(1, 7) / 99, axis=0))


def squeeze_if_single(f):
    is_single = f.node("Equal", f.length([1]), [1])
    return f.choose(is_single, lambda: f.node("Squeeze", "x", [1]), lambda: f.node("Neg", "x"))


def nested_branches(f):
    """The branch that is not taken could not run."""
    is_cube = f.node("Equal", f.node("Size", f.node("Shape", "x")), 3)
    return f.choose(
        is_cube,
        lambda: f.choose(False, lambda: f.node("Reshape", "x", [7]), lambda: f.node("Relu", "x")),
        lambda: f.node("Selu", "x"),
    )


def branch_on_data(f):
    is_bright = f.node("Greater", f.node("ReduceSum", "x", keepdims=0), 0.0)
    sides = (lambda: f.node("Relu", "x"), lambda: f.node("Abs", "x"))
    return [f.choose(is_bright, *sides), f.choose(f.node("Not", is_bright), *sides)]


def sequences(f):
    chunks = f.node("SplitToSequence", "x", 3, axis=2)
    rows = f.node("SplitToSequence", "x", axis=-1, keepdims=0)
    edited = f.node(
        "SequenceInsert", f.node("SequenceErase", rows, 1), f.node("SequenceAt", rows, 1)
    )
    halves = f.node("SplitToSequence", "x", f.node("Div", f.length(2), 2), axis=2)
    grown = f.node("SequenceInsert", f.node("SequenceEmpty"), "x")
    return [
        f.node("SequenceAt", chunks, -1),
        f.node("ConcatFromSequence", edited, axis=0, new_axis=1),
        f.node("SequenceAt", halves, 1),
        f.node(
            "ConcatFromSequence", f.node("SequenceInsert", grown, f.node("Neg", "x"), 0), axis=1
        ),
        f.node("SequenceLength", chunks),
    ]


def attention(f):
    """Four heads of queries and two of keys. The second query may see nothing."""
    q = f.node("Reshape", "x", [0, 4, 5, 2])
    k, v = (f.node("Mul", f.node("Slice", q, [0], [2], [1]), f.noise(2, 5, 2)) for _ in range(2))
    mask = f.random.random((5, 5)) > 0.3
    mask[:, 0] = True
    return [
        f.node("Attention", q, k, v),
        f.node("Attention", q, q, q, mask),
        f.node("Attention", q, k, v, f.noise(5, 5), is_causal=1, scale=0.3),
        f.node("Attention", "x", "x", "x", q_num_heads=2, kv_num_heads=2, softcap=0.5),
    ]


def fused_attention(f):
    x = f.node("Slice", "x", [0], [1], [0])
    dense = (x, f.noise(10, 30), f.noise(30))
    mask, bias = np.int32([[1, 1, 0, 1]]), f.noise(1, 2, 4, 4)
    uneven = (x, f.noise(10, 14), f.noise(14))
    return [
        f.fused("Attention", *dense, num_heads=2),
        f.fused("Attention", *dense, mask, "", bias, num_heads=2),
        f.fused("Attention", *dense, np.int32([3]), num_heads=2, unidirectional=1),
        f.fused("Attention", *uneven, num_heads=2, qkv_hidden_sizes=[4, 4, 6]),
        f.fused("MultiHeadAttention", x, x, x, f.noise(30), mask, bias, num_heads=2, scale=0.2),
        f.fused("MultiHeadAttention", x, f.noise(1, 2, 3, 5), f.noise(1, 2, 3, 5), num_heads=2),
    ]


def fused_convolutions(f):
    def conv(activation, settings, *more):
        attributes = {"activation_params": settings} if settings else {}
        inputs = ("x", f.noise(3, 3, 3, 3), f.noise(3), *more)
        return f.fused("FusedConv", *inputs, pads=[1] * 4, activation=activation, **attributes)

    return [
        conv("Relu", None, "x"),
        conv("Clip", [-0.5, 1.0]),
        conv("LeakyRelu", [0.2]),
        conv("HardSigmoid", [0.3, 0.4]),
    ]


def fused_layers(f):
    rows, row = f.node("Flatten", "x"), f.noise(10)
    integers = f.random.integers(-60, 60, (10, 3)).astype(np.int8)
    skip = f.fused("SkipLayerNormalization", "x", "x", row, f.noise(10), f.noise(10), count=4)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    return [
        f.fused("FusedGemm", rows, f.noise(5, 40), f.noise(5), transB=1, **leaky),
        f.fused("FusedMatMul", "x", "x", transB=1, alpha=0.5),
        f.fused("FusedMatMul", "x", "x", transA=1, transBatchA=1, transBatchB=1),
        f.fused("QuickGelu", "x"),
        f.fused("FastGelu", "x", row),
        f.fused("BiasGelu", "x", row),
        *skip[::3],
        f.fused("SkipSimplifiedLayerNormalization", "x", "x", row, epsilon=0.1),
        f.node("SimplifiedLayerNormalization", "x", row),
        f.fused("DynamicQuantizeMatMul", "x", integers, np.arange(1, 4) / 50, "", f.noise(3)),
    ]


def rotary(f):
    heads, places = f.node("Reshape", "x", [0, 2, 2, 10]), np.int64([[3, 1], [0, 2]])
    return [
        f.node("RotaryEmbedding", heads, f.noise(4, 5), f.noise(4, 5), places),
        f.node(
            *("RotaryEmbedding", "x", f.noise(2, 4, 2), f.noise(2, 4, 2)),
            num_heads=1,
            interleaved=1,
            rotary_embedding_dim=4,
        ),
    ]


def reductions(f, *axes, **settings):
    kinds = ("L1", "L2", "LogSumExp", "SumSquare", "Min", "Prod")
    return [
        *(f.node(f"Reduce{kind}", "x", *axes, **settings) for kind in kinds),
        f.node("ReduceLogSum", f.node("Abs", "x"), *axes, **settings),
        f.node("ReduceLogSumExp", f.node("Mul", "x", 200.0), *axes, **settings),
    ]


def formulas(f):
    return [
        f.node("Celu", "x", alpha=0.5),
        f.node("Selu", "x"),
        f.node("Shrink", "x", bias=0.2),
        f.node("ThresholdedRelu", "x", alpha=0.4),
        f.node("Hardmax", "x", axis=1),
        f.node("Mean", "x", f.noise(6), "x"),
        f.node("CastLike", "x", np.int32(0)),
        f.node("Size", "x"),
        f.node("LpNormalization", f.node("Relu", "x"), axis=1),
        f.node("LpNormalization", "x", p=1),
        f.node("MeanVarianceNormalization", "x"),
        f.node("GlobalLpPool", "x", p=3),
        f.node("LpPool", "x", kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
        f.node("CenterCropPad", "x", [3, 9], axes=[2, 3]),
    ]


def affine_grids(f):
    theta = f.node("Slice", f.node("Reshape", "x", [0, 2, -1]), [0], [3], [2])
    return [f.node("AffineGrid", theta, f.node("Shape", "x"), align_corners=i) for i in range(2)]


def standardized_filters(f, count, **mode):
    filters = f.node("Reshape", f.noise(4, 3, 3, 3), [1, 4, -1])
    parameters = (f.noise(4), f.noise(4), np.zeros(4), np.ones(4))
    filters = f.node("BatchNormalization", filters, *parameters, count=count, **mode)[0]
    return f.node("Conv", "x", f.node("Reshape", filters, [4, 3, 3, 3]))


def pool_over_channels(f):
    volume = f.node("Unsqueeze", "x", [1])
    return f.node("AveragePool", volume, kernel_shape=[3, 1, 1], pads=[1, 0, 0, 0, 0, 0])


def typed_quantizer(f):
    integers = f.node("QuantizeLinear", "x", 0.02, output_dtype=TensorProto.INT8)
    return f.node("DequantizeLinear", integers, 0.02)


def groups(count):
    return lambda f: f.node("GroupNormalization", "x", f.noise(count), f.noise(count), num_groups=2)


LINES, IMAGES = ["batch", 4, 10], ["batch", 3, 6, 6]

# Each form's input, opset and builder.
FORMS = {
    "lines": (["batch", 4, "length"], 17, line_network),
    "quantized line": (LINES, 17, quantized_line),
    "if on a fixed size": ([2, 1, 10], 13, squeeze_if_single),
    "if with a dynamic batch": (["batch", 1, 10], 13, squeeze_if_single),
    "nested ifs": (LINES, 18, nested_branches),
    "if on the data": (LINES, 18, branch_on_data),
    "sequences": (LINES, 18, sequences),
    "attention": (LINES, 23, attention),
    "rotary": ([2, 4, 10], 23, rotary),
    "fused attention": ([2, 4, 10], 17, fused_attention),
    "fused convolutions": (IMAGES, 17, fused_convolutions),
    "fused layers": (LINES, 17, fused_layers),
    "old reductions": (LINES, 11, lambda f: reductions(f, axes=[-1], keepdims=0)),
    "reductions": (LINES, 18, lambda f: reductions(f, [0, 2])),
    "formulas": (IMAGES, 18, formulas),
    "old hardmax": (IMAGES, 11, lambda f: f.node("Hardmax", "x")),
    "affine grids": (IMAGES, 20, affine_grids),
    "scales by group": (LINES, 18, groups(2)),
    "scales by channel": (LINES, 21, groups(4)),
    "rms": (LINES, 23, lambda f: f.node("RMSNormalization", "x", f.noise(4, 10), axis=1)),
    "standardized filters": (IMAGES, 17, lambda f: standardized_filters(f, 3, training_mode=1)),
    "old standardized filters": (IMAGES, 13, lambda f: standardized_filters(f, 5)),
    "pool over channels": (IMAGES, 17, pool_over_channels),
    "output_dtype": (LINES, 21, typed_quantizer),
    "dynamic channels": (
        ["n", "c", "h", "w"],
        14,
        lambda f: f.node("Conv", "x", f.noise(2, 3, 1, 1)),
    ),
}


def write(folder, shape, opset, build):
    form = Form()
    return form.write(folder / "form.onnx", shape, build(form), opset)


def sample(shape):
    sizes = {"batch": 2, "length": 11, "n": 2, "c": 3, "h": 5, "w": 4}
    return np.random.default_rng(1).normal(size=[sizes.get(s, s) for s in shape]).astype("f4")


def assert_same(actual, expected):
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), index
        np.testing.assert_allclose(got, wanted, 1e-4, 2e-5, err_msg=f"output {index}")


@pytest.mark.parametrize("name", FORMS)
def test_a_form_runs_and_exports_as_onnx_runtime_computes_it(name, tmp_path):
    source, x = write(tmp_path, *FORMS[name]), sample(FORMS[name][0])
    expected = session(source, optimizes=False).run(None, {"x": x})
    assert_same(run_pare(source, x, folder=tmp_path), expected)

    sizes = ["--shape", "1x4x11"] if "length" in FORMS[name][0] else []
    pare("export", source, *sizes, "-o", tmp_path / "exported.onnx")
    exported = session(check_file(tmp_path / "exported.onnx"), optimizes=False)
    assert_same(exported.run(None, {"x": x}), expected)


def test_functions_are_inlined(tmp_path):
    """ONNX Runtime cannot load overloads."""
    x = sample(LINES)
    y = -np.where(x < 0, 0.7 * x, x)
    expected = [y, np.maximum(np.where(y < 0, 0.3 * y, y), -0.2)]
    assert_same(run_pare(write(tmp_path, LINES, 18, functions), x, folder=tmp_path), expected)


def test_a_query_that_sees_no_key_gives_zeros(tmp_path):
    mask = np.tril(np.ones((4, 4), bool), -1)
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    source = write(tmp_path, LINES, 23, lambda f: f.node("Attention", "x", "x", "x", mask, **heads))
    x = sample(LINES)
    (y,) = run_pare(source, x, folder=tmp_path)
    assert not y[:, 0].any()
    np.testing.assert_allclose(y[:, 1], x[:, 0], 1e-5, 1e-6)


@pytest.mark.parametrize("penalty", [-np.inf, -1e30])
def test_a_guard_against_nan_stays_only_where_a_row_can_be_hidden(penalty, tmp_path):
    def build(f):
        scores = f.node("MatMul", "x", f.node("Transpose", "x", perm=[0, 2, 1]))
        mask = f.node("Where", f.node("Greater", scores, 12.0), 0.0, penalty)
        weights = f.node("Softmax", f.node("Add", scores, mask))
        return f.node("Where", f.node("IsNaN", weights), 0.0, weights)

    source, x = write(tmp_path, LINES, 18, build), sample(LINES)
    assert_same(run_pare(source, x, folder=tmp_path), session(source).run(None, {"x": x}))
    pare("export", source, "-o", tmp_path / "exported.onnx")
    operators = {node.op_type for node in onnx.load(tmp_path / "exported.onnx").graph.node}
    assert ("IsNaN" in operators) == (penalty == -np.inf)


def test_lines_reach_the_fast_kernels(tmp_path):
    source = write(tmp_path, [1, 4, 32], 17, line_network)
    layers = pare("bench", source, "--profile", "--iterations", 1)["profile"]
    assert layers and "reference" not in {layer["method"] for layer in layers}


def test_a_branch_chosen_by_a_dynamic_size_is_never_the_wrong_one(tmp_path):
    source = write(tmp_path, [2, "length", 10], 13, squeeze_if_single)
    x = sample([2, 5, 10])
    assert_same(run_pare(source, x, folder=tmp_path), [-x])
    np.save(tmp_path / "single.npy", x[:, :1])
    said = pare_error("predict", source, "--input", tmp_path / "single.npy", "-o", tmp_path / "y")
    assert "takes its other branch at this size; export the model with fixed sizes" in said


@pytest.mark.parametrize("threshold", [0.0, 99.0])
def test_suppression_is_skipped_without_boxes_as_torchvision_writes_it(threshold, tmp_path):
    def build(f):
        passes = f.node("Greater", f.node("Gather", "x", 0, axis=1), threshold)
        boxes = f.node("Gather", "x", f.node("Squeeze", f.node("NonZero", passes), [0]))
        scores = f.node("Unsqueeze", f.node("Gather", boxes, 1, axis=1), [0, 1])

        def suppress():
            inputs = (f.node("Unsqueeze", boxes, [0]), scores, [99], [0.3])
            picked = f.node("Gather", f.node("NonMaxSuppression", *inputs), [2], axis=1)
            return f.node("Squeeze", picked, [1])

        is_empty = f.node("Equal", f.node("Size", boxes), 0)
        kept = f.choose(is_empty, lambda: np.zeros(0, np.int64), suppress)
        return f.node("Gather", boxes, kept)

    source, x = write(tmp_path, [12, 4], 17, build), sample([12, 4])
    assert_same(run_pare(source, x, folder=tmp_path), session(source).run(None, {"x": x}))


def test_shapes_are_found_at_the_one_size_that_fits(tmp_path):
    def build(f):
        y = f.node("Add", "x", f.noise(384, 1))
        return f.node("GroupNormalization", y, f.noise(2), f.noise(2), num_groups=1)

    source, x = write(tmp_path, [1, 2, "h", "w"], 21, build), sample([1, 2, 384, 384])
    assert_same(run_pare(source, x, folder=tmp_path), session(source).run(None, {"x": x}))


def calls(f, depth, width):
    """Functions of which each calls the next `width` times. The last one calls the first."""
    for level in range(depth):
        names = ["a", *(f"t{i}" for i in range(width - 1)), "b"]
        callee = f"F{(level + 1) % depth}" if width == 1 or level + 1 < depth else "Relu"
        domain = "" if callee == "Relu" else "local"
        pairs = zip(names, names[1:], strict=False)
        define(
            f, f"F{level}", [helper.make_node(callee, [a], [b], domain=domain) for a, b in pairs]
        )
    return f.node("F0", "x", domain="local")


def uneven_branches(f):
    is_bright = f.node("Greater", f.node("ReduceSum", "x", keepdims=0), 0.0)
    return f.choose(is_bright, lambda: f.node("Flatten", "x"), lambda: "x")


def long_sequences(f):
    items = f.node("SequenceEmpty")
    for _ in range(1500):
        items = f.node("SequenceInsert", items, "x")
    return f.node("SequenceAt", items, 0)


REFUSALS = {
    "ORT_ENABLE_EXTENDED": lambda f: f.node("ReorderInput", "x", domain="com.microsoft.nchwc"),
    "nested past the limit of 64": lambda f: calls(f, 2, 1),
    "the limit is 200000": lambda f: calls(f, 30, 2),
    "its condition depends on the data": uneven_branches,
    "a sequence can only be indexed": lambda f: f.node("SplitToSequence", "x", axis=1),
    "outside its sequence": lambda f: f.node("SequenceAt", f.node("SequenceConstruct", "x"), 1),
    "limit of 1000000 tensors": long_sequences,
    "unsupported operator: Det": lambda f: f.choose(True, lambda: f.node("Det", "x"), lambda: "x"),
    "wrong number of inputs": lambda f: f.node("RMSNormalization", "x"),
    "the activation 'Conv'": lambda f: f.fused("FusedGemm", "x", "x", activation="Conv"),
    "cannot become [7]": lambda f: f.node("Hardmax", f.node("Reshape", "x", [7])),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_cannot_be_rewritten_is_refused_with_its_cause(cause, tmp_path):
    assert cause in pare_error("analyze", write(tmp_path, LINES, 18, REFUSALS[cause]))
