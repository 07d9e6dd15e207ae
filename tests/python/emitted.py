"""Runs the libraries that `pare compile` emits, and the engines that they must equal."""

import ctypes
import subprocess

import numpy as np
from harness import BUILD


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("element_count", ctypes.c_size_t),
        ("data", ctypes.POINTER(ctypes.c_float)),
    ]


class Box(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_float) for name in ("left", "top", "right", "bottom", "score")),
        ("class_index", ctypes.c_int32),
    ]


class Context:
    """For float tensors. `opening` comes before the other arguments of create_shaped."""

    def __init__(self, library, prefix, dims, threads, opening=()):
        self.library, self.prefix, self.handle = library, prefix, ctypes.c_void_p()
        sizes = (ctypes.c_int64 * len(dims))(*dims), ctypes.c_size_t(len(dims))
        self.check("create_shaped", *opening, *sizes, threads, ctypes.byref(self.handle))

    def check(self, name, *arguments):
        error = ctypes.create_string_buffer(1024)
        if self.library[f"{self.prefix}_{name}"](*arguments, error) != 0:
            raise RuntimeError(error.value.decode())

    def tensors(self, role):
        function = self.library[f"{self.prefix}_{role}"]
        function.restype = ctypes.POINTER(Tensor)
        arrays = []
        while port := function(self.handle, ctypes.c_size_t(len(arrays))):
            arrays.append(np.ctypeslib.as_array(port[0].data, port[0].dims[: port[0].rank]))
        return arrays

    def set_image(self, pixels):
        """Returns the input that it becomes."""
        height, width, channels = pixels.shape
        data, row_bytes = ctypes.c_void_p(pixels.ctypes.data), ctypes.c_size_t(pixels.strides[0])
        self.check("set_image", self.handle, 0, data, width, height, channels, row_bytes)
        return self.tensors("input")[0]

    def run(self, x):
        self.tensors("input")[0][...] = x
        self.check("run", self.handle)
        return np.concatenate([output.ravel() for output in self.tensors("output")])

    def boxes(self, width, height):
        """Rows of class, score and edges."""
        boxes, count = ctypes.POINTER(Box)(), ctypes.c_size_t()
        self.check("boxes", self.handle, 0, width, height, ctypes.byref(boxes), ctypes.byref(count))
        return [
            [box.class_index, box.score, box.left, box.top, box.right, box.bottom]
            for box in boxes[: count.value]
        ]

    def mask(self, width, height):
        rows = np.zeros((height, width + 3), np.uint8)
        data, row_bytes = ctypes.c_void_p(rows.ctypes.data), ctypes.c_size_t(width + 3)
        self.check("mask", self.handle, 0, data, width, height, row_bytes)
        return rows[:, :width]

    def values(self):
        count = ctypes.c_size_t()
        self.check("values", self.handle, 0, None, ctypes.c_size_t(0), ctypes.byref(count))
        values = np.zeros(count.value, np.float32)
        self.check(
            "values",
            self.handle,
            0,
            ctypes.c_void_p(values.ctypes.data),
            count,
            ctypes.byref(count),
        )
        return values

    def picture(self, width, height):
        form = (ctypes.c_int * 5)()
        self.check("picture", self.handle, 0, width, height, form, None, None)
        pixels = np.zeros((form[1], form[0], form[2]), np.uint8)
        self.check(
            "picture",
            self.handle,
            0,
            width,
            height,
            form,
            ctypes.c_void_p(pixels.ctypes.data),
            None,
        )
        return pixels


def library_context(path, dims, threads=1):
    return Context(ctypes.CDLL(path), path.stem.removeprefix("lib"), dims, threads)


def engine_context(path, dims, threads=1):
    runtime, engine = ctypes.CDLL(BUILD / "libpare_rt.so"), ctypes.c_void_p()
    assert runtime.pare_engine_load(bytes(path), ctypes.byref(engine), None) == 0
    return Context(runtime, "pare_context", dims, threads, [engine])


def tool(*command, **options):
    """Runs a program that must succeed without a warning, and returns the bytes that it prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout
