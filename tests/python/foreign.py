"""Small models as other tools export them: with no word on their task or preprocessing."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

ULTRALYTICS = {"author": "Ultralytics", "stride": "32", "batch": "1"}


class Net:
    """Builds a graph from the input "x". An argument that is no name becomes a constant."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def noise(self, *shape, deviation=1.0):
        return self.random.normal(0, deviation, shape)

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, count=1, **attributes):
        names = [f"{kind}{len(self.nodes)}_{i}" for i in range(count)]
        arguments = list(map(self.name_of, inputs))
        self.nodes.append(helper.make_node(kind, arguments, names, names[0], **attributes))
        return names[0] if count == 1 else names

    def conv(self, x, inputs, filters):
        weights = self.noise(filters, inputs, 3, 3, deviation=(2 / 9 / inputs) ** 0.5)
        return self.op("Relu", self.op("Conv", x, weights, self.noise(filters) / 10, pads=[1] * 4))

    def means(self, x="x"):
        return self.op("Flatten", self.op("GlobalAveragePool", x))

    def dense(self, outputs):
        """A convolution, pooling, and a dense layer."""
        return self.op("Gemm", self.means(self.conv("x", 3, 8)), self.noise(8, outputs))

    def save(self, path, *outputs, shape=("n", 3, 16, 16), **properties):
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "foreign", inputs, ports, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        helper.set_model_props(model, properties)
        onnx.save(model, path)
        return path


def write_identity(path, shape=("n", 3, 16, 16), **properties):
    """Its output is the image as pare prepared it."""
    net = Net()
    return net.save(path, net.op("Neg", net.op("Neg", "x")), shape=shape, **properties)


def write_photo(path, width=16, height=16, colour=None, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3))
    pixels = pixels if colour is None else np.clip(pixels // 16 - 8 + np.array(colour), 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def write_photos(folder, count=20):
    for i in range(count):
        write_photo(folder / f"{i}.png", seed=i)
    return folder


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}
