"""The kept files of each format. Those that pare reads are opened by their commands' tests."""

import json
import re

import pytest
from harness import ROOT, pare
from PIL import Image

FIXTURES = ROOT / "tests" / "fixtures"


def test_the_manual_lists_every_kept_file():
    page = (ROOT / "docs" / "formats.md").read_text()
    table = page[page.index("| Format |") : page.index("### Going on")]
    assert set(re.findall("`(.*?)`", table)) == {path.name for path in FIXTURES.iterdir()}


def assert_keeps(new, old):
    """Keys may be added."""
    if isinstance(old, dict):
        for key in old:
            assert_keeps(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_keeps(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)


@pytest.mark.parametrize(
    "kept, command, written",
    [
        ("predictions-1.json", "predict im/a.png -o out", "predictions.json"),
        ("sample-1.json", "export -o m.onnx --sample out", "index.json"),
    ],
)
def test_files_for_other_programs_keep_their_keys(tmp_path, kept, command, written):
    (tmp_path / "im").mkdir()
    Image.new("RGB", (8, 8), (10, 200, 90)).save(tmp_path / "im" / "a.png")
    name, *arguments = command.split()
    pare(name, FIXTURES / "model-1.onnx", *arguments, cwd=tmp_path)
    new = json.loads((tmp_path / "out" / written).read_text())
    assert_keeps(new, json.loads((FIXTURES / kept).read_text()))
