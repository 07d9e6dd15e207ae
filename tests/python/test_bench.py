"""What `pare bench` reports, saves and compares."""

import json

import pytest
from harness import ROOT, pare, pare_error, run
from small_classifier import write_classifier

SAVED = ROOT / "tests" / "fixtures" / "bench-1.json"


@pytest.fixture
def model(tmp_path):
    return write_classifier(tmp_path / "model.onnx")


def test_processing_is_timed_apart(model):
    result = pare("bench", model, "--iterations", 8, "--batch-size", 2)
    assert result["frames_per_second"] == pytest.approx(2000 / result["end_to_end_ms"]["mean"])
    assert result["end_to_end_ms"].keys() == result["latency_ms"].keys()
    assert "end_to_end_ms" not in pare("bench", model, "--iterations", 1, "--no-processing")


def test_profile_gives_shares_of_the_measured_peak(model):
    result = pare("bench", model, "--iterations", 1, "--profile")
    assert sum(row["macs"] for row in result["profile"]) == result["macs"]
    for row in result["profile"]:
        rate = row["macs"] / row["ms"] / 1e6
        assert row["peak_share"] == pytest.approx(rate / result["peak_gmacs"][row["precision"]])


def test_a_saved_result_is_shown_and_compared(model, tmp_path):
    path = tmp_path / "résultat 1.JSON"
    result = pare("bench", model, "--iterations", 3, "-o", path)
    assert json.loads(path.read_text()) == result == pare("bench", path)
    assert result["machine"]["cpu"] == pare("info")["cpu"]
    path.write_text("\ufeff" + path.read_text(), newline="\r\n")

    old = json.loads(SAVED.read_text())
    expected = old["latency_ms"]["median"] / result["latency_ms"]["median"]
    assert pare("bench", path, "--compare", SAVED)["speedup"] == pytest.approx(expected)
    assert (
        "times the speed"
        in run("pare", "bench", model, "--iterations", 1, "--compare", SAVED).stdout
    )


def test_wrong_requests_say_why(model, tmp_path):
    assert "--profile is for timing" in pare_error("bench", SAVED, "--profile", status=2)
    (tmp_path / "other.json").write_text("{}")
    assert "not a result that" in pare_error("bench", model, "--compare", tmp_path / "other.json")
    (tmp_path / "new.json").write_text(json.dumps(json.loads(SAVED.read_text()) | {"version": 2}))
    assert "upgrade pare" in pare_error("bench", tmp_path / "new.json")
    pare("compile", model, "-o", tmp_path / "model.engine", "--precision", "bf16")
    assert "compiled with" in pare_error(
        "bench", tmp_path / "model.engine", "--precision", "fp32", status=2
    )
