"""Graphs that look like ones the compiler rewrites or fuses, but must be treated with more care.
Each has a dynamic batch, so it is compiled for one image, and runs on three."""

import numpy as np
import pytest
from harness import relative_error
from peers import run_onnxruntime, run_pare
from random_graphs import Sketch

CHANNELS, HEIGHT, WIDTH = 4, 5, 6
CASES = []


def case(build):
    CASES.append(build)
    return build


def rounded(sketch, x, scale=0.03, zero_point=128, **axis):
    settings = sketch.constant(scale), sketch.constant(np.asarray(zero_point, np.uint8))
    integers = sketch.node("QuantizeLinear", x, *settings, **axis)
    return sketch.node("DequantizeLinear", integers, *settings, **axis)


def rounded_by_channel(sketch, x, count=CHANNELS, axis=1):
    scales, zero_points = sketch.random.uniform(0.02, 0.04, count), 120 + np.arange(count)
    return rounded(sketch, x, scales, zero_points, axis=axis)


def out_of_one_image(sketch):
    """As StyleGAN does, this works on the whole batch as one image with more channels."""
    joined = sketch.node("Softmax", sketch.node("Reshape", "x", [1, -1, HEIGHT * WIDTH]))
    return sketch.node("Reshape", joined, [-1, CHANNELS, HEIGHT, WIDTH])


@case
def channel_factors_after_the_batch_is_split_off(sketch):
    return sketch.node("Mul", out_of_one_image(sketch), sketch.noise(CHANNELS, 1, 1))


@case
def channel_scales_after_the_batch_is_split_off(sketch):
    return rounded_by_channel(sketch, out_of_one_image(sketch))


@case
def channel_scales_before_the_batch_is_joined_in(sketch):
    return sketch.node("Softmax", sketch.node("Flatten", rounded_by_channel(sketch, "x"), axis=2))


@case
def scales_along_a_concat_of_parts_that_vary(sketch):
    filling = sketch.noise(5, CHANNELS, HEIGHT, WIDTH)
    rest = sketch.node("Slice", filling, sketch.node("Shape", "x", end=1), [5])
    return rounded_by_channel(sketch, sketch.node("Concat", "x", rest, axis=0), count=5, axis=0)


@case
def normalized_sum_that_is_read_scaled_and_unscaled(sketch):
    total = sketch.node("Add", "x", sketch.node("Tanh", "x"))
    normal = sketch.node("LayerNormalization", total, sketch.noise(HEIGHT, WIDTH), axis=-2)
    half = sketch.node("Mul", normal, 0.5)
    return sketch.node("Add", sketch.node("Softmax", half), half)


@case
def choice_with_scales_for_each_channel_everywhere(sketch):
    options = [rounded_by_channel(sketch, x) for x in ("x", sketch.node("Neg", "x"))]
    chosen = sketch.node("Where", sketch.node("Greater", "x", 0.1), *options)
    return rounded_by_channel(sketch, chosen)


@case
def identity_matrix_like_a_tensor_that_is_quantized(sketch):
    rows = sketch.node("Reshape", "x", [-1, WIDTH])
    return sketch.node("Add", rounded(sketch, rows), sketch.node("EyeLike", rows))


@case
def offsets_after_ternary_filters(sketch):
    integers = sketch.random.integers(-1, 2, (CHANNELS, CHANNELS, 1, 1), np.int8)
    weights = sketch.node("DequantizeLinear", integers, 1.0)
    sums = sketch.node("Conv", rounded(sketch, "x", scale=0.5), weights)
    return sketch.node("Add", sums, sketch.noise(CHANNELS, 1, 1))


@case
def upsampled_part_beside_an_empty_one(sketch):
    large = sketch.node("Resize", sketch.conv("x", 64), "", [1.0, 1, 2, 2])
    empty = sketch.node("Slice", sketch.node("Tile", "x", [1, 1, 2, 2]), [0], [0], [1])
    return sketch.conv(sketch.node("Concat", large, empty, axis=1), 5)


@case
def upsampling_to_a_fixed_batch(sketch):
    sizes = [1, 64, 2 * HEIGHT, 2 * WIDTH]
    return sketch.conv(sketch.node("Resize", sketch.conv("x", 64), "", "", sizes), 5)


@case
def softmax_along_the_width_between_convolutions(sketch):
    return sketch.conv(sketch.node("Softmax", sketch.conv("x", 19)), 5)


@pytest.mark.parametrize("build", CASES)
def test_results_agree(build, tmp_path):
    sketch = Sketch(1)
    sketch.sizes["x"] = (CHANNELS, HEIGHT, WIDTH)
    path = sketch.save(tmp_path / "model.onnx", [build(sketch)])
    x = sketch.random.normal(size=(3, CHANNELS, HEIGHT, WIDTH)).astype(np.float32)
    (actual,) = run_pare(path, x, folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(path, x, optimizes=False)) < 1e-4
