"""Runs a model on arrays and images."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, overload, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pare._call import encode_options
from pare._library import call, call_for_json, library

# Each holds a copy of the weights.
_IDLE_CONTEXT_LIMIT = 8
_INT_LIMIT = 2**31 - 1

_Shapes = tuple[tuple[int, ...], ...]


@runtime_checkable
class _Picture(Protocol):
    """Pillow's Image."""

    def convert(self, mode: str, /) -> Any: ...


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. In its shape, -1 is any length."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def _free(free: Callable[[object], None], pointer: object, process: int, parent: object) -> None:
    # After a fork, freeing a context would wait for threads that stayed behind.
    if process == os.getpid():
        free(pointer)


class _Owned:
    """Something of the library's. It is freed with its last reference, and before its parent."""

    def __init__(self, free: Callable[[object], None], parent: object = None) -> None:
        self.pointer = ctypes.c_void_p()
        self.receiver = ctypes.byref(self.pointer)
        self.process = os.getpid()
        weakref.finalize(self, _free, free, self.pointer, self.process, parent).atexit = False


def _view(address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    size = int(np.prod(shape)) * dtype.itemsize
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


def _decode(engine: _Owned, file: bytes) -> NDArray[np.uint8]:
    pixels = _Owned(ctypes.CDLL(None).free)
    width, height, channels = sizes = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    outputs = pixels.receiver, *map(ctypes.byref, sizes)
    call("engine_decode_image", engine.pointer, file, len(file), *outputs)
    shape = height.value, width.value, channels.value
    return _view(pixels.pointer.value or 0, np.dtype(np.uint8), shape).copy()


def _pixels_of(engine: _Owned, image: object) -> NDArray[np.uint8]:
    """Rows, columns and channels."""
    if isinstance(image, str | os.PathLike):
        return _decode(engine, Path(image).read_bytes())
    if isinstance(image, bytes | bytearray):
        return _decode(engine, bytes(image))
    if isinstance(image, _Picture) and getattr(image, "mode", "").startswith("I"):
        # Pillow's convert() would clip such a picture to 255.
        raise ValueError("a 16-bit image must be given as its PNG file's path or bytes")
    # Nothing says which float is white, so a picture of floats is refused below.
    if isinstance(image, _Picture) and getattr(image, "mode", "") != "F":
        image = image.convert("RGB")
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(
            f"an image is uint8 rows of grey or RGB, not {pixels.dtype} {list(pixels.shape)}"
        )
    return np.ascontiguousarray(np.atleast_3d(pixels))


def _array_for(info: TensorInfo, given: ArrayLike) -> NDArray[Any]:
    array = np.asarray(given)
    if array.ndim != len(info.shape):
        raise ValueError(
            f"the input '{info.name}' takes the shape {list(info.shape)}, not {list(array.shape)}"
        )
    if array.dtype == info.dtype or not {array.dtype.kind, info.dtype.kind} <= {"i", "u"}:
        return array.astype(info.dtype, order="C", casting="same_kind", copy=False)
    converted = array.astype(info.dtype, order="C")
    if not np.array_equal(converted, array):
        raise ValueError(f"the input '{info.name}' has a number that is no {info.dtype}")
    return converted


def _values_of(context: ctypes.c_void_p) -> NDArray[np.float32]:
    count = ctypes.c_size_t()
    call("context_values", context, 0, None, 0, ctypes.byref(count))
    values = np.empty(count.value, np.float32)
    call("context_values", context, 0, values.ctypes.data, values.size, ctypes.byref(count))
    return values


def _picture_of(
    context: ctypes.c_void_p, width: int, height: int, form: Mapping[str, int]
) -> dict[str, NDArray[Any]]:
    """Gives "picture", and for one channel the model's own numbers as "map"."""
    is_map = form["channels"] == 1
    shape = (form["height"], form["width"]) + (() if is_map else (form["channels"],))
    pixels, values = np.empty(shape, np.uint8), np.empty(shape if is_map else 0, np.float32)
    arrays = pixels.ctypes.data, values.ctypes.data if is_map else None
    call("context_picture", context, 0, width, height, (ctypes.c_int * 5)(), *arrays)
    return {"picture": pixels} | ({"map": values} if is_map else {})


def _add_masks(
    context: ctypes.c_void_p, width: int, height: int, boxes: list[dict[str, Any]]
) -> None:
    """Replaces the runs of each box's mask by an array."""
    found, count = ctypes.c_void_p(), ctypes.c_size_t()
    call("context_boxes", context, 0, width, height, ctypes.byref(found), ctypes.byref(count))
    for index, box in enumerate(boxes):
        mask = box["mask"] = np.empty((height, width), np.bool_)
        call("context_box_mask", context, index, mask.ctypes.data, width)


class Engine:
    """A model that is ready to run: an engine file, or ONNX, which is compiled without tuning.

    `threads` is how many a run uses; 0 takes every core. Threads may share an Engine, and their
    runs go on side by side. For a model from another tool, `description` takes the commands'
    options that say what its file does not, as in `preprocess="imagenet", labels="names.txt"`.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int = 0, **description: object
    ) -> None:
        self._threads = min(max(threads, -_INT_LIMIT), _INT_LIMIT)
        self._engine = _Owned(library.pare_engine_free)
        call(
            "engine_open_as", os.fsencode(path), encode_options(description), self._engine.receiver
        )
        facts = call_for_json("engine_describe", self._engine.pointer)
        self.task: str = facts["task"]
        self.classes: list[str] = facts["classes"]
        self.inputs, self.outputs = (
            [
                TensorInfo(item["name"], np.dtype(item["type"]), tuple(item["shape"]))
                for item in items
            ]
            for items in (facts["inputs"], facts["outputs"])
        )
        self._lock = threading.Lock()
        self._idle: list[tuple[_Shapes | None, _Owned]] = []

    def _create_context(self, shapes: _Shapes | None) -> _Owned:
        context = _Owned(library.pare_context_free, self._engine)
        if shapes is None:
            batch_size = max([*self.inputs[0].shape[:1], 1]) if self.inputs else 1
            call(
                "context_create", self._engine.pointer, batch_size, self._threads, context.receiver
            )
            return context
        dims = np.array([size for shape in shapes for size in shape], np.int64)
        arguments = dims.ctypes.data, dims.size, self._threads, context.receiver
        call("context_create_shaped", self._engine.pointer, *arguments)
        return context

    @contextmanager
    def _context(self, shapes: _Shapes | None) -> Iterator[ctypes.c_void_p]:
        """Lends one for inputs of these shapes, or with None for one image."""
        with self._lock:
            self._idle = [entry for entry in self._idle if entry[1].process == os.getpid()]
            found = next((entry for entry in self._idle if entry[0] == shapes), None)
            if found is not None:
                self._idle.remove(found)
        entry = found or (shapes, self._create_context(shapes))
        try:
            yield entry[1].pointer
        finally:
            with self._lock:
                self._idle = [entry, *self._idle][:_IDLE_CONTEXT_LIMIT]

    def _run(self, given: list[ArrayLike]) -> list[NDArray[Any]]:
        if len(given) != len(self.inputs):
            raise ValueError(f"the model takes {len(self.inputs)} arrays, not {len(given)}")
        arrays = list(map(_array_for, self.inputs, given))
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        with self._context(tuple(array.shape for array in arrays)) as context:
            call("context_run_on", context, pointers)
            return self._copy_outputs(context)

    def _copy_outputs(self, context: ctypes.c_void_p) -> list[NDArray[Any]]:
        tensors = (library.pare_context_output(context, i)[0] for i in range(len(self.outputs)))
        return [
            _view(tensor.data, info.dtype, tuple(tensor.dims[: tensor.rank])).copy()
            for info, tensor in zip(self.outputs, tensors, strict=True)
        ]

    @overload
    def run(self, inputs: Mapping[str, ArrayLike], /) -> dict[str, NDArray[Any]]: ...

    @overload
    def run(self, *inputs: ArrayLike) -> NDArray[Any] | list[NDArray[Any]]: ...

    def run(self, *inputs: Any) -> Any:
        """Gives the output for an array for each input; a list, if the model has several.

        A mapping from the inputs' names gives one from the outputs' names. An array that is
        C-contiguous and of the input's type is not copied.
        """
        if len(inputs) != 1 or not isinstance(inputs[0], Mapping):
            outputs = self._run(list(inputs))
            return outputs[0] if len(outputs) == 1 else outputs
        names = [info.name for info in self.inputs]
        if set(inputs[0]) != set(names):
            raise ValueError(f"the model's inputs are {names}, not {list(inputs[0])}")
        outputs = self._run([inputs[0][name] for name in names])
        return {info.name: output for info, output in zip(self.outputs, outputs, strict=True)}

    def predict(
        self, image: str | os.PathLike[str] | bytes | _Picture | ArrayLike, top: int | None = None
    ) -> dict[str, Any]:
        """Gives what `pare predict` does: classes, boxes, labels or numbers. A "mask", an
        "embedding", a "picture" or "map", all labels' "scores" and raw "values" are arrays.

        The image is a path, a file's bytes, a Pillow image, or uint8 rows of grey or RGB.
        """
        if top is not None and top < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        pixels = _pixels_of(self._engine, image)
        height, width, channels = (min(size, _INT_LIMIT) for size in pixels.shape)
        with self._context(None) as context:
            rows = pixels.ctypes.data, width, height, channels, width * channels
            call("context_set_image", context, 0, *rows)
            call("context_run", context)
            if self.task == "embed" and top is None:
                return {"embedding": _values_of(context)}
            # Raw values may be millions, and come much faster as arrays than through JSON.
            wants_arrays = self.task == "raw" and top is None
            count = 1 if wants_arrays else min(top or 0, _INT_LIMIT)
            answer = call_for_json("context_answer", context, 0, width, height, count)
            if wants_arrays:
                for output, array in zip(
                    answer["outputs"], self._copy_outputs(context), strict=True
                ):
                    shape = output["shape"]
                    output["values"] = array.ravel()[: int(np.prod(shape))].reshape(shape)
            if self.task == "segment":
                mask = answer["mask"] = np.empty((height, width), np.uint8)
                call("context_mask", context, 0, mask.ctypes.data, width, height, width)
            if any("mask" in box for box in answer.get("boxes", ())):
                _add_masks(context, width, height, answer["boxes"])
            if self.task == "multilabel":
                answer["scores"] = _values_of(context)
            if self.task == "image":
                answer |= _picture_of(context, width, height, answer["result"])
            return answer
