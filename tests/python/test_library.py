"""The shared library, as a program in another language loads it."""

import ctypes
import json
import re
import subprocess

from harness import BUILD, ROOT, pare


def test_the_library_exports_its_headers_and_nothing_else():
    headers = "".join(path.read_text() for path in (ROOT / "include" / "pare").glob("*.h"))
    declared = set(re.findall(r"^PARE_API [^(]*\b(pare_\w+)\(", headers, re.MULTILINE))
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", BUILD / "libpare.so"])
    assert set(listing.decode().split()) == declared


def test_a_step_gives_what_its_command_does():
    library = ctypes.CDLL(str(BUILD / "libpare.so"))
    text = ctypes.c_char_p()
    assert library.pare_step_run(b"info", b'{"threads": 3}', ctypes.byref(text), None) == 0
    assert json.loads(text.value) == pare("info", "--threads", 3)
    library.pare_text_free(text)
