"""Runs the built programs for the tests."""

import importlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PARE_BUILD", ROOT / "build")).resolve()
SAMPLE_DATA = Path(os.environ.get("PARE_SAMPLE_DATA", ROOT.parent / "shared" / "data"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


# Each caps the kernels, so on a lesser CPU some repeat others.
INSTRUCTION_SETS = ("portable", "avx2", "avxvnni", "avx512")


def skip_outside_ci(reason):
    """CI has everything, so there a missing prerequisite is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def import_peer(name):
    """Imports one of the large peers that `make peers` installs."""
    try:
        return importlib.import_module(name)
    except ImportError:
        skip_outside_ci(f"{name} is not installed; `make peers` installs it")


def run(program, *arguments, status=0, env=None, cwd=None):
    """Runs a program of the build folder and checks its exit status."""
    done = subprocess.run(
        [BUILD / program, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {key: str(value) for key, value in (env or {}).items()},
        cwd=cwd,
    )
    assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def pare(*arguments, **options):
    """Runs a command that must succeed, and returns its JSON result."""
    return json.loads(run("pare", *arguments, "--json", **options).stdout)


def pare_error(*arguments, status=1, **options):
    """Runs a command that must fail, and returns its last line on standard error."""
    return run("pare", *arguments, status=status, **options).stderr.strip().splitlines()[-1]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-30))
