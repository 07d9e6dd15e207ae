"""A stored result is used again only while all that it depends on is the same."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest
from colour_model import write_model, write_picture, write_pipeline
from harness import pare, pare_error, run
from PIL import Image
from serving import served, wait_for
from tao_support import tao

OPTIMIZE = ["optimize", "m.onnx", "--data", "data", "--max-drop", 50, "--rounds", 0, "-o", "o"]
OPTIMIZE += ["--time-budget", "5s"]
TRAIN = ["train", "m.onnx", "--data", "data", "--batch-size", 4, "--epochs", 3, "-o", "t.onnx"]


def repaint(path):
    """The picture keeps its size in bytes, and its time."""
    before = path.stat()
    write_picture(path, 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def statuses():
    return [step["status"] for step in pare("run", "p.yaml")["steps"]]


def test_a_pipeline_sees_all_the_files_of_a_model(project):
    evaluate = {"model": "${compile.output}", "data": "data"}
    write_pipeline(project / "p.yaml", compile={"model": "m.onnx"}, evaluate=evaluate)
    for sign, top1 in [(1, 1), (-1, 0)]:
        write_model(project / "m.onnx", sign, is_external=True)
        assert pare("run", "p.yaml")["steps"][1]["result"]["top1"] == top1
    assert statuses() == ["skipped", "skipped"]
    for name in ["config.json", "preprocessor_config.json"]:
        (project / name).write_text("{}")
        assert statuses()[0] == "ran"


def test_a_pipeline_sees_labels_of_the_same_size_and_time(project):
    write_pipeline(project / "p.yaml", evaluate={"model": "m.onnx", "data": "data"})
    for names in ["cat\ndog\n", "dog\ncat\n"]:
        (project / "data/labels.txt").write_text(names)
        os.utime(project / "data/labels.txt", (0, 0))
        assert statuses() == ["ran"]
    assert statuses() == ["skipped"]


def test_a_pipeline_sees_what_a_data_yaml_points_to(project):
    for split in ["train", "val"]:
        write_picture(project / f"far/{split}/images/a.png", len(split) % 3)
        (project / f"far/{split}/labels").mkdir()
        (project / f"far/{split}/labels/a.txt").write_text("0 .5 .5 .4 .4\n")
    (project / "near").mkdir()
    paths = {split: str(project / "far" / split / "images") for split in ["train", "val"]}
    (project / "near/data.yaml").write_text(json.dumps(paths | {"names": ["a", "b"]}))
    program = {"arguments": ["touch", "done"], "output": "done"}
    write_pipeline(
        project / "p.yaml",
        by_folder={"command": "execute", "input": "near", **program},
        by_file={"command": "execute", "input": "near/data.yaml", "output": "too"}
        | {"arguments": ["touch", "too"]},
    )
    assert statuses() + statuses() == ["ran", "ran", "skipped", "skipped"]
    (project / "far/val/labels/a.txt").write_text("1 .5 .5 .4 .4\n")
    assert statuses() == ["ran", "ran"]


def test_timings_are_only_for_their_cpu_and_threads(project):
    timing = {"model": "m.onnx", "iterations": 2}
    write_pipeline(project / "p.yaml", analyze={"model": "m.onnx"}, bench=timing)
    pare("run", "p.yaml")
    for path in project.glob("p.run/*/step.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"cpu": "another"}))
    pare("run", "p.yaml", "--collect", "--threads", 7)
    assert statuses() == ["skipped", "ran"]

    command = ["tune", "p.yaml", "--vary", "bench.batch-size=1,2", "--metric", "latency_ms.median"]
    pare(*command, "-o", "tuned", "--threads", 1)
    assert "another --threads" in pare_error(*command, "-o", "tuned", "--threads", 2)


def test_a_search_is_refused_after_any_change(project):
    pare(*OPTIMIZE)
    for options in [["--color", "bgr"], ["--mean", 0.5], ["--interpolation", "bicubic"]]:
        assert "had another preprocessing" in pare_error(*OPTIMIZE, *options)
    shutil.copytree("data", "before")
    for split, name in [("train", "training split"), ("val", "data"), ("test", "test split")]:
        repaint(project / "data" / split / "cat/3.bmp")
        assert f"had another {name};" in pare_error(*OPTIMIZE)
        shutil.copytree("before", "data", dirs_exist_ok=True, copy_function=shutil.copy)
    assert "going on with the search" in run("pare", *OPTIMIZE).stderr


def test_tuning_is_refused_after_an_input_has_changed(project):
    write_model(project / "m.onnx", is_external=True)
    command = ["tune", "evaluate", "--set", "model=m.onnx", "--set", "data=data", "-o", "tuned"]
    command += ["--vary", "batch-size=1,2"]
    assert pare(*command)["best"]["score"] == 1
    write_model(project / "m.onnx", -1, is_external=True)
    assert "had another 'm.onnx'" in pare_error(*command)
    assert pare(*command, "--recreate")["best"]["score"] == 0
    repaint(project / "data/val/dog/1.bmp")
    assert "had another 'data'" in pare_error(*command)


def test_a_checkpoint_is_refused_after_any_change(project):
    for i in range(4, 40):
        write_picture(project / f"data/train/cat/{i}.bmp", 0, 1000 + i)
    pare(*TRAIN, "--max-steps", 1)
    write_model(project / "m.onnx", color="bgr")
    assert "the model has changed" in pare_error(*TRAIN)
    write_model(project / "m.onnx")
    repaint(project / "data/train/cat/1.bmp")
    assert "the data has changed" in pare_error(*TRAIN)


def test_a_checkpoint_is_refused_after_a_mask_has_changed(project):
    write_model(project / "m.onnx", task="segment")
    shutil.rmtree("data")
    (project / "data/masks").mkdir(parents=True)
    (project / "data/classes.txt").write_text("cat\ndog\n")
    for i in range(90):
        write_picture(project / f"data/images/{i:02}.png", 0, i)
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(project / f"data/masks/{i:02}.png")
    pare(*TRAIN, "--max-steps", 1)
    for i in [1, 2]:
        Image.fromarray(np.eye(8, k=1, dtype=np.uint8)).save(project / f"data/masks/{i:02}.png")
    assert "the data has changed" in pare_error(*TRAIN)


def test_a_finished_checkpoint_is_validated_again(project):
    before = pare(*TRAIN)["top1"]
    for old, new in [("cat", "swap"), ("dog", "cat"), ("swap", "dog")]:
        (project / "data/val" / old).rename(project / "data/val" / new)
    assert pare(*TRAIN, "--resume")["top1"] == 1 - before


@pytest.mark.parametrize("form", ["json", "tensorrt"])
def test_a_calibration_cache_is_only_for_its_model_and_preprocessing(project, form):
    pare("calibrate", "m.onnx", "--data", "data", "--format", form, "-o", "cache")
    command = ["quantize", "m.onnx", "--calibration", "cache", "-o", "q.onnx"]
    pare(*command)
    assert "other preprocessing" in pare_error(*command, "--color", "bgr")
    write_model(project / "m.onnx", -1)
    assert "another model" in pare_error(*command)


def write_with_range(path, white):
    pare("export", "m.onnx", "-o", path)
    model = onnx.load(path)
    entry = next(x for x in model.metadata_props if x.key == "pare.preprocess")
    entry.value = json.dumps(json.loads(entry.value) | {"range": [0, white]})
    onnx.save(model, path)


def test_a_calibration_cache_is_only_for_its_16_bit_range(project):
    write_with_range("deep.onnx", 4095)
    pare("calibrate", "deep.onnx", "--data", "data", "-o", "cache")
    write_with_range("deep.onnx", 1023)
    command = ["quantize", "deep.onnx", "--calibration", "cache", "-o", "q.onnx"]
    assert "other preprocessing" in pare_error(*command)


def test_a_teacher_needs_the_students_16_bit_range(project):
    write_with_range("student.onnx", 4095)
    write_with_range("teacher.onnx", 1023)
    command = "train student.onnx --data data --teacher teacher.onnx -o t.onnx".split()
    assert "from 0 to 1023, and the model from 0 to 4095" in pare_error(*command)


def test_taos_export_never_takes_another_models_cache(project):
    export = "classification export -m m.onnx --data_type int8 -o"
    tao(f"{export} a.onnx --cal_image_dir data/train", project)
    first = (project / "cal.bin").read_text()
    tao(f"{export} b.onnx --engine_file b.engine", project)

    write_model(project / "m.onnx", 3)
    assert "another model" in tao(f"{export} c.onnx", project, status=1).stderr
    tao(f"{export} c.onnx --cal_image_dir data/train", project)
    assert (project / "cal.bin").read_text().splitlines()[2:] != first.splitlines()[2:]
    assert "another model" in tao("converter a.onnx -t int8", project, status=1).stderr

    (project / "cal.bin").write_text(foreign := "TRT-8000-EntropyCalibration2\nx: 3c010204\n")
    done = tao(f"{export} d.onnx --cal_image_dir data/train", project, status=1)
    assert "'./cal.bin' exists" in done.stderr and (project / "cal.bin").read_text() == foreign


@pytest.mark.parametrize("poll_seconds", [0, 0.02])
def test_the_server_follows_external_data(project, poll_seconds):
    path = write_model(project / "models/m/1/model.onnx", is_external=True)
    other = write_model(project / "other/model.onnx", -1, is_external=True)
    assert path.read_bytes() == other.read_bytes()
    image = np.ones((1, 3, 8, 8))
    with served("models", "--poll", poll_seconds) as server:
        assert server.infer("m", image)[1].min() > 0
        os.replace(f"{other}.data", f"{path}.data")
        if poll_seconds == 0:
            assert server.ask("/v2/repository/models/m/load", "")[0] == 200
        wait_for(lambda: server.infer("m", image)[1].max() < 0, 5)
