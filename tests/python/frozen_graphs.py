"""Writes TensorFlow frozen graphs, with the messages that TensorBoard brings along."""

import numpy as np
from tensorboard.compat.proto import graph_pb2, types_pb2

FLOAT, INT32, BOOL = types_pb2.DT_FLOAT, types_pb2.DT_INT32, types_pb2.DT_BOOL
TYPES = {"f": (FLOAT, np.float32), "i": (INT32, np.int32), "b": (BOOL, np.bool_)}
TYPE_ATTRIBUTES = {"T", "dtype", "SrcT", "DstT", "Index", "out_type", "output_type"}


class FrozenGraph:
    """Each method adds a node and returns its name. An input that is no name is a constant."""

    def __init__(self):
        self.message = graph_pb2.GraphDef()
        self.random = np.random.default_rng(0)

    def node(self, operator, *inputs, name=None, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"scope/{operator}_{len(self.message.node)}"
        node = self.message.node.add(op=operator, name=name, input=inputs)
        if operator not in ("Const", "Placeholder", "Cast"):
            attributes = {"T": FLOAT} | attributes
        for key, value in attributes.items():
            if isinstance(value, list):
                node.attr[key].list.i.extend(value)
            elif isinstance(value, str):
                node.attr[key].s = value.encode()
            else:
                field = {bool: "b", int: "i", float: "f"}[type(value)]
                setattr(node.attr[key], "type" if key in TYPE_ATTRIBUTES else field, value)
        return name

    def constant(self, values):
        code, kind = TYPES[np.asarray(values).dtype.kind]
        values = np.asarray(values, kind)
        name = self.node("Const", dtype=code)
        tensor = self.message.node[-1].attr["value"].tensor
        tensor.dtype = code
        for size in values.shape:
            tensor.tensor_shape.dim.add(size=size)
        # As TensorFlow does, a number that fills its tensor is stored once.
        if np.unique(values).size == 1:
            field = {FLOAT: tensor.float_val, INT32: tensor.int_val, BOOL: tensor.bool_val}[code]
            field.append(values.flat[0].item())
        else:
            tensor.tensor_content = values.tobytes()
        return name

    def placeholder(self, name, dims):
        self.node("Placeholder", name=name, dtype=FLOAT)
        shape = self.message.node[-1].attr["shape"].shape
        shape.unknown_rank = dims is None
        for size in dims or ():
            shape.dim.add(size=size)
        return name

    def noise(self, *dims):
        """Weights, behind the Identity that freezing a variable leaves."""
        return self.node("Identity", self.random.normal(0, 0.3, dims))

    def conv(self, x, dims, stride=1, padding="SAME", operator="Conv2D", **attributes):
        strides = [1, stride, stride, 1]
        return self.node(
            operator, x, self.noise(*dims), strides=strides, padding=padding, **attributes
        )

    def pool(self, operator, x, side, stride, padding):
        window = {"ksize": [1, side, side, 1], "strides": [1, stride, stride, 1]}
        return self.node(operator, x, padding=padding, **window)

    def batch_norm(self, x, channels, is_training=False):
        statistics = [self.noise(channels) for _ in range(3)] + [
            self.random.uniform(1, 2, channels)
        ]
        return self.node("FusedBatchNormV3", x, *statistics, epsilon=0.01, is_training=is_training)

    def save(self, path):
        path.write_bytes(self.message.SerializeToString())
        return path
