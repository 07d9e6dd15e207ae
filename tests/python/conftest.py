"""Fixtures that every test may use."""

import tarfile
from pathlib import Path

import pytest
from harness import SAMPLE_DATA, skip_outside_ci


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """Returns a function that unpacks one of the sample archives, once, and gives its folder."""
    root = tmp_path_factory.mktemp("sample-data")

    def unpack(name: str) -> Path:
        archive = SAMPLE_DATA / f"{name}.tar"
        if not archive.exists():
            skip_outside_ci(f"{archive} is not here; set PARE_SAMPLE_DATA to its folder")
        if not (root / name).exists():
            with tarfile.open(archive) as contents:
                contents.extractall(root)
        return root / name

    return unpack
