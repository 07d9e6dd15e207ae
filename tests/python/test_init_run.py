"""The pipeline that init writes, read by PyYAML and run to its end."""

import json
import os
import subprocess

import pytest
import yaml
from harness import BUILD, pare, pare_error, run
from small_classifier import write_images

QUICK = ["--threads=1"] + [
    f"--set={step}.{setting}"
    for step in ("dense", "pruned")
    for setting in ("epochs=6", "batch-size=16", "lr=0.05")
]


def write_data(folder, side=12, count=20):
    return write_images(folder, count, classes=["a", "b", "c"], side=side)


@pytest.mark.parametrize("side, size", [(50, 64), (160, 160), (185, 192), (300, 224)])
def test_photos_start_from_pretrained_weights_at_their_own_size(tmp_path, side, size):
    write_data(tmp_path / "data", side, count=5)
    assert pare("init", "--data", "data", cwd=tmp_path)["width"] == size
    steps = yaml.safe_load((tmp_path / "pipeline.yaml").read_text())["steps"]
    assert steps["pull"]["model"] == "timm/resnet18.a1_in1k" and steps["dense"]["size"] == size

    # The whole file is checked before the run folder is looked at.
    assert "no run folder" in pare_error(
        "run", "pipeline.yaml", "--workdir=data/a", status=2, cwd=tmp_path
    )


@pytest.mark.parametrize("name", ["no", "1e3", "a: #b", " [é]\n'\"\\", "${x}", "caf\udce9"])
def test_any_folder_name_stays_text(tmp_path, name):
    write_data(tmp_path / name, count=5)
    pare("init", "--data", name, cwd=tmp_path)
    stored = yaml.safe_load((tmp_path / "pipeline.yaml").read_bytes())["parameters"]["data"]
    assert os.fsdecode(stored).replace("${$}", "$") == name
    assert "no run folder" in pare_error(
        "run", "pipeline.yaml", "--workdir=.", status=2, cwd=tmp_path
    )


def test_init_keeps_an_existing_file_and_needs_labels(tmp_path):
    data = write_data(tmp_path / "data", count=5)
    output = tmp_path / "elsewhere" / "p.yaml"
    assert f"pare run {output}" in run("pare", "init", "--data", data, "-o", output).stdout
    assert yaml.safe_load(output.read_text())["parameters"]["data"] == str(data)
    output.write_text("mine")
    assert "--force" in pare_error("init", "--data", data, "-o", output)
    assert "two or more classes" in pare_error(
        "init", "--data", data / "a", "-o", output, "--force"
    )
    assert output.read_text() == "mine"
    assert pare("init", "--data", data, "-o", output, "--force")["model"] == "resnet14"


def test_the_starter_pipeline_ends_with_a_table_and_is_then_skipped(tmp_path):
    """The pipeline and its run folder lie among the class folders, and must not become one."""
    write_data(tmp_path)
    pare("init", "--data", ".", cwd=tmp_path)
    result = pare("run", tmp_path / "pipeline.yaml", *QUICK)
    dense, pruned, engine = result["stages"]
    assert [row["stage"] for row in result["stages"]] == ["dense", "pruned", "engine"]
    assert pruned["macs"] <= dense["macs"] / 2 and engine["file_bytes"] < pruned["file_bytes"]
    for row in result["stages"]:
        measured = pare("evaluate", row["model"], "--data", tmp_path)
        assert row["top1"] == measured["top1"] and len(measured["classes"]) == 3
        assert row["params"] > 0 and row["latency_ms"]["median"] > 0
        assert row["file_bytes"] == os.path.getsize(row["model"])

    resolved = yaml.safe_load((tmp_path / "pipeline.run" / "resolved.yaml").read_text())
    assert resolved["steps"]["dense"]["epochs"] == 6
    again = run("pare", "run", tmp_path / "pipeline.yaml", *QUICK)
    assert again.stdout.splitlines()[-4].split()[:3] == ["stage", "top-1", "parameters"]
    assert again.stderr.count("unchanged, skipped") == len(result["steps"])


def test_a_run_killed_in_training_ends_with_the_same_model(tmp_path):
    write_data(tmp_path / "data")
    options = {"model": "resnet8", "data": "data", "epochs": 20, "threads": 1}
    pipeline = tmp_path / "p.yaml"
    pipeline.write_text(json.dumps({"version": 1, "steps": {"train": options}}))
    with subprocess.Popen([BUILD / "pare", "run", pipeline], stderr=subprocess.PIPE) as job:
        assert any(line.startswith(b"epoch 3/") for line in job.stderr)
        job.kill()
    resumed = run("pare", "run", pipeline)
    assert "going on where it stopped" in resumed.stderr and "epoch 1/" not in resumed.stderr

    pare("run", pipeline, "--workdir", tmp_path / "whole")
    models = [(tmp_path / name / "train/model.onnx").read_bytes() for name in ("p.run", "whole")]
    assert models[0] == models[1]
