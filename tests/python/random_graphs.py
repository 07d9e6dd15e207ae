"""Seeded ONNX graphs with odd shapes, in the forms that exporters write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Sketch:
    """Tensors are names. Images are NCHW, and `sizes` holds their last three dimensions."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.sizes = [], [], {}

    def pick(self, low, high):
        return int(self.random.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.pick(0, len(choices) - 1)]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def noise(self, *shape, deviation=0.5):
        return self.constant(self.random.normal(0, deviation, shape))

    def node(self, operator, *inputs, size=None, count=1, **attributes):
        """An input that is no name becomes a constant. The size is by default the first input's."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [f"{operator}{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        self.sizes[outputs[0]] = size or next(filter(None, map(self.sizes.get, names)), None)
        return outputs[0] if count == 1 else outputs

    def window(self, x, kernels, may_dilate=True):
        """Returns the attributes, and the output's height and width."""
        axes = []
        for side in self.sizes[x][1:]:
            kernel, dilation = (
                self.one_of(*kernels),
                self.one_of(1, 1, 1, 2, 3) if may_dilate else 1,
            )
            stride = self.one_of(1, 1, 2, 3) if side > 5 else 1
            before, after = self.pick(0, kernel - 1), self.pick(0, kernel - 1)
            if (kernel - 1) * dilation >= side + before + after:
                before, after, dilation = kernel // 2, kernel // 2, 1
            output = (side + before + after - (kernel - 1) * dilation - 1) // stride + 1
            axes.append((kernel, stride, dilation, before, after, output))
        kernels, strides, dilations, befores, afters, outputs = zip(*axes, strict=True)
        attributes = {"kernel_shape": kernels, "strides": strides, "pads": befores + afters}
        return attributes | ({"dilations": dilations} if may_dilate else {}), outputs

    def conv(self, x, filters, groups=1, attributes=None, sides=None, kernel=1):
        attributes = attributes or {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4}
        shape = (filters, self.sizes[x][0] // groups, *attributes["kernel_shape"])
        weights = self.noise(*shape, deviation=1.3 * np.prod(shape[1:]) ** -0.5)
        size = (filters, *(sides or self.sizes[x][1:]))
        return self.node(
            "Conv", x, weights, self.noise(filters), size=size, group=groups, **attributes
        )

    def activation(self, x):
        node = self.node
        forms = [
            lambda: x,
            lambda: node("Relu", x),
            lambda: node("Clip", x, -0.4, 1.5),
            lambda: node("Mul", x, node("Sigmoid", x)),
            lambda: node("HardSwish", x),
            lambda: node("Div", node("Mul", x, node("Clip", node("Add", x, 3.0), 0.0, 6.0)), 6.0),
            lambda: node("LeakyRelu", x, alpha=0.1),
            lambda: node("Tanh", x),
            lambda: node(
                "Mul", node("Mul", x, node("Add", node("Erf", node("Div", x, 2**0.5)), 1.0)), 0.5
            ),
            lambda: node("Mul", x, node("Sigmoid", node("Mul", x, 1.1))),
            lambda: node("PRelu", x, self.noise(self.sizes[x][0], 1, 1)),
        ]
        return self.one_of(*forms)()

    def dense_block(self, x):
        attributes, sides = self.window(x, [1, 2, 3, 3])
        return self.activation(self.conv(x, self.pick(1, 70), 1, attributes, sides))

    def residual_block(self, x):
        inner = self.activation(self.conv(x, self.pick(2, 40), kernel=3))
        inner = self.conv(inner, self.sizes[x][0], kernel=self.one_of(1, 3))
        inner = self.node("Relu", inner) if self.pick(0, 2) == 0 else inner
        return self.activation(self.node("Add", *self.one_of((x, inner), (inner, x))))

    def depthwise_block(self, x):
        wide = self.activation(self.conv(x, self.pick(2, 70)))
        attributes, sides = self.window(wide, [1, 2, 3, 3, 3, 5, 7, 9])
        channels = self.sizes[wide][0]
        inner = self.conv(wide, channels, channels, attributes, sides)
        if self.sizes[inner] == self.sizes[wide] and self.pick(0, 1):
            inner = self.node("Add", inner, wide)
        return self.conv(self.activation(inner), self.pick(1, 30))

    def grouped_block(self, x):
        groups = self.pick(2, 5)
        x = self.conv(x, groups * self.pick(1, 9))
        return self.conv(x, groups * self.pick(1, 20), groups, *self.window(x, [1, 3]))

    def transposed_block(self, x):
        channels, *sides = self.sizes[x]
        groups = self.one_of(1, 1, channels)
        filters = self.pick(1, 20 if groups == 1 else 2)
        kernels, strides, dilations = ([self.pick(1, most) for _ in sides] for most in (4, 3, 2))
        pads = [self.pick(0, (kernels[i % 2] - 1) // 2) for i in range(4)]
        extras = [self.pick(0, stride - 1) for stride in strides]
        outputs = [
            (sides[i] - 1) * strides[i]
            + (kernels[i] - 1) * dilations[i]
            + 1
            + extras[i]
            - pads[i]
            - pads[i + 2]
            for i in range(2)
        ]
        if max(outputs) > 50:
            return x
        weights = self.noise(channels, filters, *kernels, deviation=(groups / channels) ** 0.5)
        settings = {
            "strides": strides,
            "dilations": dilations,
            "pads": pads,
            "output_padding": extras,
        }
        size = (groups * filters, *outputs)
        return self.activation(
            self.node(
                "ConvTranspose",
                x,
                weights,
                self.noise(size[0]),
                size=size,
                group=groups,
                **settings,
            )
        )

    def pool_block(self, x):
        attributes, sides = self.window(x, [1, 2, 3, 4], may_dilate=False)
        operator = self.one_of("MaxPool", "AveragePool")
        if operator == "AveragePool":
            attributes["count_include_pad"] = self.pick(0, 1)
        return self.node(operator, x, size=(self.sizes[x][0], *sides), **attributes)

    def resize_block(self, x):
        channels, sides = self.sizes[x][0], [self.pick(2, 24), self.pick(2, 24)]
        mode = self.one_of("nearest", "linear")
        # Rounding to the nearest would hinge on the last bit of some coordinates.
        rule = (
            self.one_of("half_pixel", "align_corners", "asymmetric")
            if mode == "linear"
            else "half_pixel"
        )
        sides = (
            sides
            if mode == "linear"
            else [min(2, 24 // side or 1) * side for side in self.sizes[x][1:]]
        )
        sizes = self.node("Concat", self.node("Shape", x, end=2), sides, axis=0)
        return self.node(
            "Resize",
            x,
            "",
            "",
            sizes,
            size=(channels, *sides),
            mode=mode,
            coordinate_transformation_mode=rule,
        )

    def excite_block(self, x):
        channels = self.sizes[x][0]
        pooled = self.node(
            self.one_of("GlobalAveragePool", "GlobalMaxPool"), x, size=(channels, 1, 1)
        )
        gate = self.conv(self.activation(self.conv(pooled, self.pick(1, 9))), channels)
        gate = self.node(self.one_of("Sigmoid", "HardSigmoid"), gate)
        return self.node("Mul", *self.one_of((x, gate), (gate, x)), size=self.sizes[x])

    def concat_block(self, x):
        channels, height, width = self.sizes[x]
        other = self.activation(self.conv(x, self.pick(1, 20), kernel=3))
        channels += self.sizes[other][0]
        joined = self.node("Concat", x, other, axis=1, size=(channels, height, width))
        statistics = [self.noise(channels) for _ in range(3)] + [
            self.random.uniform(0.5, 2, channels)
        ]
        return self.node("Relu", self.node("BatchNormalization", joined, *statistics))

    def shuffle_block(self, x):
        groups, each = self.pick(2, 4), self.pick(1, 20)
        x = self.conv(x, groups * each)
        channels, height, width = self.sizes[x]
        parts = self.node("Reshape", x, [0, groups, each, height, width])
        x = self.node(
            "Reshape", self.node("Transpose", parts, perm=[0, 2, 1, 3, 4]), [0, -1, height, width]
        )
        first = self.pick(1, channels - 1)
        left, right = self.node("Split", x, [first, channels - first], axis=1, count=2)
        return self.node("Concat", right, self.node("Relu", left), axis=1, size=self.sizes[x])

    def region_block(self, x):
        pads = [0, *(self.pick(0, 2) for _ in range(3)), 0, *(self.pick(0, 2) for _ in range(3))]
        size = [side + pads[i + 1] + pads[i + 5] for i, side in enumerate(self.sizes[x])]
        x = self.node("Pad", x, pads, self.one_of(0.0, 0.3))
        axis, step = self.pick(1, 3), self.one_of(1, 2, -1)
        start = self.pick(0, size[axis - 1] // 2)
        size[axis - 1] = len(range(size[axis - 1])[start::step])
        return self.node("Slice", x, [start], [999 * step], [axis], [step], size=tuple(size))

    def blocks_block(self, x):
        channels = self.pick(1, 9)
        x = self.conv(x, 4 * channels)
        wide = self.node("DepthToSpace", x, blocksize=2, mode=self.one_of("DCR", "CRD"))
        return self.node("SpaceToDepth", wide, blocksize=2)

    def channels_last_block(self, x):
        channels, height, width = self.sizes[x]
        x = self.node("Transpose", x, perm=[0, 2, 3, 1])
        x = self.node(self.one_of("Add", "Sub", "Mul"), x, self.noise(channels))
        form = self.pick(0, 3)
        if form == 0:
            x = self.node(
                "LayerNormalization", x, self.noise(channels), self.noise(channels), epsilon=0.1
            )
            channels = self.pick(1, 40)
            x = self.node("MatMul", x, self.noise(self.sizes[x][0], channels, deviation=0.3))
            x = self.node("Relu", self.node("Add", self.noise(channels), x))
        elif form == 1:
            x = self.node("Mul", x, self.node("ReduceMean", x, axes=[1, 2]))
        elif form == 2 and height < 20:
            x = self.node("Resize", x, "", [1.0, 2.0, 1.0, 1.0], mode="linear")
            height *= 2
        return self.node("Transpose", x, perm=[0, 3, 1, 2], size=(channels, height, width))

    def attention_block(self, x):
        channels, height, width = self.sizes[x]
        keys = self.node("Reshape", x, [0, channels, -1])
        scores = self.node("MatMul", self.node("Transpose", keys, perm=[0, 2, 1]), keys)
        weights = self.node(
            "Softmax", self.node("Div", scores, 2.0 * channels), axis=self.one_of(1, 2)
        )
        return self.node(
            "Reshape", self.node("MatMul", keys, weights), [0, channels, height, width]
        )

    def arithmetic_block(self, x):
        size = self.sizes[x]
        shape = [self.one_of(1, side) for side in size][self.pick(0, 2) :]
        x = self.node(self.one_of("Add", "Sub", "Mul", "Max", "Min"), self.noise(*shape), x)
        if self.pick(0, 1):
            return self.node("Add", x, self.node("Softmax", x, axis=self.pick(1, 3)))
        return self.node("Div", x, self.random.uniform(0.5, 2, shape))

    def save(self, path, outputs):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *self.sizes["x"]])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
            path,
        )
        return path


BLOCKS = [name for name in vars(Sketch) if name.endswith("_block")]


def random_graph(seed, path, block_count):
    """Writes a graph whose first block depends on the seed alone, and returns an input for it."""
    sketch = Sketch(seed)
    sketch.sizes["x"] = (sketch.pick(1, 5), sketch.pick(2, 19), sketch.pick(2, 21))
    top = sketch.conv("x", sketch.pick(2, 40), kernel=3) if sketch.pick(0, 4) else "x"
    for index in range(block_count):
        name = sketch.one_of(*BLOCKS) if index else BLOCKS[seed % len(BLOCKS)]
        top = getattr(sketch, name)(top)
    sketch.save(path, [sketch.node("Identity", top)])
    return sketch.random.normal(size=(sketch.pick(1, 3), *sketch.sizes["x"])).astype(np.float32)
