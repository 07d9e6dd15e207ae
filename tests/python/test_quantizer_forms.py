"""The ways in which quantizers spell their files. Each must give what its graph says, in few
operations, and the same bytes on every instruction set."""

import numpy as np
import pytest
from foreign import Net
from harness import INSTRUCTION_SETS, pare
from peers import run_pare, session

CHANNELS = 21
SHAPE = (2, CHANNELS, 9, 7)
STEP = 0.04


class Forms(Net):
    """Pieces of quantized graphs, with about unit variance between them."""

    def scales(self):
        return STEP * self.random.uniform(0.5, 1, CHANNELS)

    def rounded(self, x, scale=STEP, zero=120, top=None, axis=1, signed=False):
        """QuantizeLinear, a Clip of the integers if `top` is given, and DequantizeLinear."""
        kind, offset = (np.int8, -128) if signed else (np.uint8, 0)
        zero = (np.broadcast_to(zero, np.shape(scale)) + offset).astype(kind)
        integers = self.op("QuantizeLinear", x, scale, zero, axis=axis)
        if top is not None:
            integers = self.op("Clip", integers, kind(offset), kind(top + offset))
        return self.op("DequantizeLinear", integers, scale, zero, axis=axis)

    def weights(self, *shape, axis=0):
        depth = np.prod(shape) / shape[axis]
        scales = self.random.uniform(0.5, 1.5, shape[axis]) / 73 / depth**0.5
        integers = self.random.integers(-127, 128, shape).astype(np.int8)
        return self.op("DequantizeLinear", integers, scales, np.zeros(len(scales), "i1"), axis=axis)

    def layer(self, x, side=3, groups=1, inputs=CHANNELS, bias=None):
        weights = self.weights(CHANNELS, inputs // groups, side, side)
        bias = self.noise(CHANNELS) / 4 if bias is None else bias
        return self.op("Conv", x, weights, bias, pads=[side // 2] * 4, group=groups)

    def float_layer(self, x):
        weights = self.noise(CHANNELS, CHANNELS, 3, 3, deviation=(9 * CHANNELS) ** -0.5)
        return self.op("Conv", x, weights, self.noise(CHANNELS) / 4, pads=[1] * 4)

    def product(self, x):
        """Along the last axis, which it makes CHANNELS long."""
        return self.op("MatMul", x, self.weights(SHAPE[-1], CHANNELS, axis=1))

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def gelu(self, x):
        share = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, share), 0.5)


FORMS = {}


def form(layers=1, others=(), is_exact=True):
    """`others` are the operations besides the layers, the input's quantizer, the output's
    dequantizer and reorders; None allows copies. Instruction sets may sum floats differently."""

    def register(build):
        FORMS[build.__name__] = (build, layers, others, is_exact)

    return register


@form()
def narrow_operands(net):
    made = net.layer(net.rounded("x", zero=60, top=127))
    return net.rounded(net.op("Relu", made), zero=0, top=40)


@form()
def narrow_signed_operands(net):
    return net.rounded(net.layer(net.rounded("x", top=150, signed=True)), top=130, signed=True)


@form()
def narrow_after_a_table(net):
    return net.rounded(net.silu(net.rounded(net.layer(net.rounded("x")))), zero=10, top=50)


@form(layers=2, others=["max_pool"])
def narrow_through_pooling(net):
    made = net.rounded(net.layer(net.rounded("x")), top=140)
    pooled = net.op("MaxPool", made, kernel_shape=[2, 2])
    return net.rounded(net.layer(net.rounded(pooled, top=140)))


@form()
def silu_before_the_quantizer(net):
    return net.rounded(net.silu(net.layer(net.rounded("x", signed=True))), signed=True)


@form()
def hard_swish_and_a_scale_for_each_channel(net):
    made = net.op("HardSwish", net.layer(net.rounded("x"), side=1))
    return net.rounded(made, net.scales(), zero=20, top=100)


@form()
def relu6_with_bounds_that_differ(net):
    return net.rounded(net.op("Clip", net.layer(net.rounded("x")), 0.0, 1.0), net.scales(), zero=0)


@form(layers=2)
def depthwise_with_a_scale_for_each_channel(net):
    made = net.rounded(net.layer(net.rounded("x"), side=1), net.scales(), signed=True)
    return net.rounded(net.silu(net.layer(made, groups=CHANNELS)))


@form(layers=2)
def depthwise_with_a_zero_point_for_each_channel(net):
    zeros = net.random.integers(90, 160, CHANNELS)
    made = net.rounded(net.layer(net.rounded("x"), side=1), net.scales(), zeros)
    return net.rounded(net.layer(made, groups=CHANNELS))


@form(layers=2)
def a_dead_channel_whose_bias_fits_no_integer(net):
    scales = net.scales()
    scales[3] = 1e-12
    made = net.rounded(net.layer(net.rounded("x")), scales)
    return net.rounded(net.layer(made, groups=CHANNELS))


@form()
def residual_after_silu_and_its_quantizer(net):
    x = net.rounded("x")
    return net.rounded(net.op("Add", x, net.rounded(net.silu(net.layer(x)))), 0.05)


@form()
def residual_without_a_quantizer_before_it(net):
    x = net.rounded("x")
    return net.rounded(net.op("Relu", net.op("Add", net.layer(x), x)), zero=0, top=100)


@form()
def float_residual_and_bytes_out(net):
    return net.rounded(net.silu(net.op("Add", net.layer(net.rounded("x")), "x")))


@form()
def byte_residual_and_floats_out(net):
    x = net.rounded("x")
    return net.op("Add", net.layer(x), x)


@form(layers=2)
def residual_with_a_scale_for_each_channel(net):
    x = net.rounded(net.layer(net.rounded("x")), net.scales())
    made = net.rounded(net.layer(x, groups=CHANNELS))
    return net.rounded(net.op("Add", made, x), 2 * net.scales())


@form(is_exact=False)
def float_layer_before_a_quantizer(net):
    return net.rounded(net.silu(net.float_layer("x")))


@form(is_exact=False)
def float_residual_after_an_activation(net):
    return net.op("Add", "x", net.silu(net.float_layer("x")))


@form()
def gelu_after_a_dense_layer(net):
    made = net.op("Add", net.noise(CHANNELS), net.product(net.rounded("x")))
    return net.rounded(net.gelu(made), net.scales(), zero=10, axis=-1)


@form()
def a_quantizer_between_a_product_and_its_bias(net):
    bias = net.random.integers(0, 256, CHANNELS).astype(np.uint8)
    bias = net.op("DequantizeLinear", bias, 0.005, np.uint8(100))
    return net.rounded(net.op("Add", bias, net.rounded(net.product(net.rounded("x")))), 0.05)


@form(layers=2)
def integer_products_with_a_bias_a_cast_and_a_scale(net):
    x = "x"
    for kind, zero in (np.uint8, 120), (np.int8, -100):
        integers = net.op("QuantizeLinear", x, STEP, kind(zero))
        weights = net.random.integers(-127, 128, (CHANNELS, CHANNELS, 3, 3))
        weights = (weights + 128).astype("u1") if kind is np.uint8 else weights.astype("i1")
        middle = kind(128 * (kind is np.uint8))
        sums = net.op("ConvInteger", integers, weights, kind(zero), middle, pads=[1] * 4)
        sums = net.op("Add", sums, net.random.integers(-9999, 9999, (CHANNELS, 1, 1)).astype("i4"))
        x = net.op("Relu", net.op("Mul", net.op("Cast", sums, to=1), STEP / 1000))
    return net.rounded(x)


@form()
def a_batch_norm_that_was_not_folded(net):
    statistics = [net.noise(CHANNELS) / 2 for _ in range(3)] + [net.scales() / STEP]
    statistics[0][2] = 0
    normalized = net.op("BatchNormalization", net.layer(net.rounded("x")), *statistics)
    return net.rounded(net.op("Relu", normalized))


@form()
def layer_scale_before_a_residual(net):
    made = net.op("Add", net.product(net.rounded("x")), net.noise(CHANNELS))
    made = net.op("Mul", made, net.noise(CHANNELS) / 2)
    return net.rounded(net.op("Add", made, net.noise(*SHAPE[:-1], CHANNELS)))


@form(is_exact=False)
def layer_scale_in_float_without_a_bias(net):
    made = net.op("Mul", net.noise(CHANNELS), net.op("MatMul", "x", net.noise(7, CHANNELS)))
    return net.op("Sub", net.op("Div", made, 3.0), net.noise(CHANNELS))


@form()
def smoothing_between_gelu_and_its_quantizer(net):
    made = net.gelu(net.product(net.rounded("x")))
    return net.rounded(net.op("Mul", made, net.scales() / STEP), zero=10, signed=True)


@form(layers=2)
def a_quantizer_for_each_reader(net):
    made = net.silu(net.layer(net.rounded("x")))
    again = net.rounded(net.layer(net.rounded(made, top=200)))
    return net.rounded(net.op("Add", again, net.rounded(made, top=200)))


@form(others=["max_pool"])
def a_quantizer_after_pooling_alone(net):
    made = net.silu(net.layer(net.rounded("x")))
    return net.rounded(net.op("MaxPool", made, kernel_shape=[2, 2]), top=150)


@form(layers=2, others=None)
def channel_scales_through_a_transpose(net):
    made = net.rounded(net.product(net.rounded("x")), net.scales(), axis=3)
    return net.rounded(net.layer(net.op("Transpose", made, perm=[0, 3, 1, 2]), groups=CHANNELS))


@form(layers=3, others=None)
def channel_scales_through_concat_and_split(net):
    x = net.rounded("x")
    both = net.op("Concat", net.layer(x), net.silu(net.layer(x)), axis=1)
    both = net.rounded(both, np.concatenate([net.scales(), net.scales()]))
    first, second = net.op("Split", both, count=2, axis=1)
    return net.rounded(net.op("Add", first, net.layer(second, groups=CHANNELS)))


@form(layers=3, others=None)
def parts_with_their_own_scales_before_a_depthwise_layer(net):
    x = net.rounded("x")
    parts = net.rounded(net.layer(x), 0.03, 100), net.rounded(net.layer(x), net.scales())
    middle = net.op("Slice", net.op("Concat", *parts, axis=1), [8], [8 + CHANNELS], [1])
    return net.rounded(net.layer(middle, groups=CHANNELS))


@form()
def residual_after_a_quantizer_that_scales_channels(net):
    x = net.rounded("x")
    zeros = np.full(CHANNELS, 30, np.uint8)
    integers = net.op("QuantizeLinear", net.silu(net.layer(x)), net.scales(), zeros)
    return net.rounded(net.op("Add", x, net.op("DequantizeLinear", integers, STEP, zeros[0])), 0.05)


@form(others=["multiply"])
def bytes_times_a_float_gate(net):
    gate = net.op("Expand", net.random.uniform(0, 1, (2, CHANNELS, 1, 1)), list(SHAPE))
    return net.rounded(net.op("Mul", net.rounded(net.layer(net.rounded("x"))), gate), top=130)


@form(others=["add"])
def a_tree_of_arithmetic_between_channel_scales(net):
    zeros = net.random.integers(90, 160, CHANNELS)
    made = net.rounded(net.layer(net.rounded("x")), net.scales(), zeros)
    gated = net.op("Mul", net.op("Sigmoid", net.op("Sub", made, 0.5)), "x")
    return net.rounded(net.silu(net.op("Add", gated, "x")), net.scales(), zeros[::-1])


def operations_of(path):
    result = pare("bench", path, "--profile", "--iterations", 1, "--warmup", 0, "--no-processing")
    return [row for row in result["profile"] if row["method"] != "reorder"]


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_fused_and_follows_its_graph(name, tmp_path):
    build, layer_count, others, is_exact = FORMS[name]
    net = Forms()
    path = net.save(tmp_path / "form.onnx", build(net), shape=SHAPE)
    x = net.noise(*SHAPE).astype(np.float32)
    (expected,) = session(path, optimizes=False).run(None, {"x": x})
    results = [run_pare(path, x, folder=tmp_path, env={"PARE_ISA": s})[0] for s in INSTRUCTION_SETS]
    for result in results:
        # A rounding that falls the other way is one step off, and moves those after it.
        errors = np.abs(result - expected)
        assert errors.max() <= 2.1 * STEP and (errors > 1e-3).mean() < 0.03
        assert not is_exact or np.array_equal(result, results[0])

    operations = operations_of(path)
    layers = [row for row in operations if row["macs"]]
    assert len(layers) == layer_count
    assert not is_exact or all(row["precision"] == "int8" for row in layers)
    between = [row["method"] for row in operations if not row["macs"]]
    conversions = [method for method in between if method in ("convert", "quantize")]
    assert len(conversions) <= 2 and "reference" not in between
    assert others is None or [method for method in between if method not in conversions] == [
        *others
    ]
