"""Runs a command so that Ctrl-C stops it at its next safe point."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from pare._library import call_for_json, library

Path = str | os.PathLike[str]
Result = dict[str, Any]

_CANCEL_INTERVAL_SECONDS = 0.05

# The library runs one command at a time. Waiting here, a caller never cancels another's.
_turn = threading.Lock()


def _plain(value: Any) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)


def encode_options(options: dict[str, object]) -> bytes:
    return json.dumps(options, default=_plain, allow_nan=False).encode()


def run_step(name: str, options: dict[str, object]) -> Result:
    text = encode_options(options)
    # Python handles a signal only between its own instructions, so this thread just waits.
    with _turn, ThreadPoolExecutor(1) as executor:
        running = executor.submit(call_for_json, "step_run", name.encode(), text)
        try:
            return running.result()
        finally:
            while not running.done():
                library.pare_step_cancel()
                wait([running], _CANCEL_INTERVAL_SECONDS)
