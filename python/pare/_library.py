"""libpare, as include/pare declares it. ctypes releases the GIL for each call."""

import atexit
import ctypes
import enum
import json
import logging
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any


class Status(enum.IntEnum):
    FAILED = 1
    INVALID_ARGUMENT = 2
    OUT_OF_MEMORY = 3
    IO_ERROR = 4
    BAD_FILE = 5
    NEWER_VERSION = 6
    UNSUPPORTED = 7
    CANCELLED = 8


class Error(Exception):
    """A failure in the library. `result` is what a command had to report all the same."""

    def __init__(
        self, message: str, status: Status = Status.FAILED, result: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.result = result


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int),
        ("dims", POINTER(c_int64)),
        ("element_count", c_size_t),
        ("data", c_void_p),
    ]


_LogHandler = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)
_ERROR_BYTES = 1024
_any = c_void_p

# The arguments, but for the last one, of the functions that return a status.
_FALLIBLE: dict[str, list[Any]] = {
    "step_run": [c_char_p, c_char_p, _any],
    "engine_open_as": [c_char_p, c_char_p, _any],
    "engine_describe": [_any, _any],
    "engine_decode_image": [_any, c_char_p, c_size_t, _any, _any, _any, _any],
    "context_create": [_any, c_int, c_int, _any],
    "context_create_shaped": [_any, _any, c_size_t, c_int, _any],
    "context_set_image": [_any, c_int, _any, c_int, c_int, c_int, c_size_t],
    "context_run": [_any],
    "context_run_on": [_any, _any],
    "context_answer": [_any, c_int, c_int, c_int, c_int, _any],
    "context_values": [_any, c_int, _any, c_size_t, _any],
    "context_picture": [_any, c_int, c_int, c_int, _any, _any, _any],
    "context_boxes": [_any, c_int, c_int, c_int, _any, _any],
    "context_box_mask": [_any, c_size_t, _any, c_size_t],
    "context_mask": [_any, c_int, _any, c_int, c_int, c_size_t],
}
_OTHERS: dict[str, tuple[Any, list[Any]]] = {
    "version": (c_char_p, []),
    "text_free": (None, [_any]),
    "step_cancel": (None, []),
    "log_set_handler": (None, [_any, _any]),
    "engine_free": (None, [_any]),
    "context_free": (None, [_any]),
    "context_output": (POINTER(Tensor), [_any, c_size_t]),
}


def _load() -> ctypes.CDLL:
    (path,) = Path(__file__).with_name("lib").glob("libpare.so.*.*")
    loaded = ctypes.CDLL(str(path))
    signatures = {name: (c_int, [*types, c_char_p]) for name, types in _FALLIBLE.items()}
    for name, (result, arguments) in (signatures | _OTHERS).items():
        function = getattr(loaded, f"pare_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


def version() -> str:
    return str(library.pare_version().decode())


def call(name: str, *arguments: object) -> None:
    message = ctypes.create_string_buffer(_ERROR_BYTES)
    status = getattr(library, f"pare_{name}")(*arguments, message)
    if status != 0:
        raise Error(message.value.decode(errors="replace"), Status(status))


def call_for_json(name: str, *arguments: object) -> dict[str, Any]:
    """For a function whose last argument but the error receives JSON."""
    text = c_char_p()
    try:
        call(name, *arguments, ctypes.byref(text))
        result: dict[str, Any] = json.loads(text.value or b"")
        return result
    except Error as failure:
        failure.result = json.loads(text.value or b"null")
        raise
    finally:
        library.pare_text_free(text)


def _log(user: int | None, level: int, text: bytes) -> None:
    logging.getLogger("pare").log(
        logging.INFO if level == 0 else logging.WARNING, "%s", text.decode(errors="replace")
    )


_log_handler = _LogHandler(_log)
library.pare_log_set_handler(_log_handler, None)
atexit.register(library.pare_log_set_handler, None, None)
