"""What the first release stored opens whole, and its unfinished work goes on.

That release is built from the repository's history, unless PARE_RELEASED names its program.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import shapes
from colour_model import contents_of, write_data, write_model, write_picture, write_pipeline
from harness import BUILD, ROOT, pare, pare_error, run, skip_outside_ci
from small_classifier import write_images
from test_formats import assert_keeps
from train_support import largest_difference

pytestmark = pytest.mark.slow

COMMIT = "2a21b06"
RECIPE = ROOT / "tests" / "fixtures" / "checkpoint-v1-recipe" / "recipe.yaml"
TRAINING = {"model": "resnet8", "data": "data", "batch-size": 4, "epochs": 3}


@pytest.fixture(scope="module")
def released():
    if "PARE_RELEASED" in os.environ:
        return Path(os.environ["PARE_RELEASED"]).resolve()
    folder = BUILD / f"release-{COMMIT}"
    if not (folder / "CMakeLists.txt").exists():
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
        if archive.returncode != 0:
            skip_outside_ci(f"this checkout's history lacks {COMMIT}")
        folder.mkdir(exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    options = ["-DPARE_TESTS=OFF", "-DPARE_CUDA=OFF", "-DPARE_MPI=OFF"]
    subprocess.run(["cmake", "-B", "build", "-G", "Ninja", *options], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    return folder / "build" / "pare"


@pytest.fixture
def old(released, project):
    """Runs a command of that release in the project, and gives its result."""
    return lambda *arguments: json.loads(run(released, *arguments, "--json").stdout)


def kill_old(released, is_time, *arguments):
    with subprocess.Popen([released, *map(str, arguments)], stderr=subprocess.DEVNULL) as job:
        while not is_time():
            assert job.poll() is None, "it ended first"
            time.sleep(0.002)
        job.kill()


def read(path):
    return json.loads(Path(path).read_text())


def words_of(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def statuses(*arguments):
    return {step["name"]: step["status"] for step in pare("run", *arguments)["steps"]}


@pytest.mark.parametrize(
    "task, options",
    [("classify", []), ("classify", ["--qat"]), ("detect", []), ("segment", [])],
)
def test_models_and_engines_give_the_same_outputs(old, project, task, options):
    if task != "classify":
        shutil.rmtree("data")
        write = shapes.write_coco if task == "detect" else shapes.write_mask_folders
        write(project / "data", shapes.make_scenes(16, 8))
    old("train", *words_of(TRAINING), "--size", 32, *options, "-o", "m.onnx")
    old("compile", "m.onnx", "-o", "m.engine")
    old("export", "m.onnx", "-o", "m.etlt", "-k", "key")
    old("export", "m.onnx", "-o", "keyless.etlt")
    np.save("x.npy", np.random.default_rng(0).normal(size=(1, 3, *input_size())).astype("f4"))
    for name in ["m.onnx", "m.engine", "m.etlt", "keyless.etlt"]:
        key = ["-k", "key"] if name == "m.etlt" else []
        before = old("predict", name, "--input", "x.npy", "-o", f"old-{name}.out", *key)
        after = pare("predict", name, "--input", "x.npy", "-o", f"new-{name}.out", *key)
        for one, other in zip(before["outputs"], after["outputs"], strict=True):
            assert np.allclose(np.load(one["file"]), np.load(other["file"]), atol=1e-4)
        figure = {"classify": "top1", "detect": "map", "segment": "miou"}[task]
        figures = [each("evaluate", name, "--data", "data", *key)[figure] for each in (old, pare)]
        assert figures[1] == pytest.approx(figures[0], abs=1e-3)


def input_size():
    stored = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    preprocessing = json.loads(stored["pare.preprocess"])
    return preprocessing["height"], preprocessing["width"]


@pytest.mark.parametrize(
    "source, options, output",
    [
        ("resnet8", [], "t.onnx"),
        ("resnet8", ["--optimizer", "adamw", "--qat"], "t.onnx"),
        ("resnet8", ["--recipe", RECIPE], "t.onnx"),
        ("resnet8", ["-k", "key"], "t.tlt"),
        ("m.onnx", ["--teacher", "m.onnx"], "t.onnx"),
    ],
)
def test_training_goes_on_from_a_checkpoint(old, source, options, output):
    command = ["train", *words_of(TRAINING | {"model": source}), *options, "--threads", 1]
    whole = old(*command, "-o", f"whole-{output}")
    old(*command, "--max-steps", 3, "-o", output)
    assert "--recreate" in pare_error(*command, "--seed", 1, "-o", output)
    done = run("pare", *command, "-o", output, "--json")
    assert "resuming after step 3" in done.stderr
    assert json.loads(done.stdout)["loss"] == pytest.approx(whole["loss"], rel=1e-3)
    if output.endswith(".onnx") and not whole["quantized"]:
        assert largest_difference(output, f"whole-{output}") < 1e-4
    assert pare(*command, "--seed", 1, "-o", f"whole-{output}")["finished"]


def test_a_checkpoint_that_was_being_replaced_is_found(old):
    command = ["train", *words_of(TRAINING), "-o", "t.onnx"]
    old(*command, "--max-steps", 3)
    shutil.copytree("t.onnx.checkpoint", "t.onnx.checkpoint.partial")
    os.rename("t.onnx.checkpoint", "t.onnx.checkpoint.old")
    assert "resuming after step 3" in run("pare", *command).stderr


def test_a_checkpoint_is_not_taken_for_a_model_with_other_preprocessing(old, project):
    command = ["train", *words_of(TRAINING | {"model": "m.onnx"}), "-o", "t.onnx"]
    old(*command, "--max-steps", 3)
    write_model(project / "m.onnx", color="bgr")
    assert "preprocessing or classes have changed" in pare_error(*command)


@pytest.mark.parametrize("form", ["json", "tensorrt"])
def test_a_calibration_cache_quantizes(old, form):
    old("train", *words_of(TRAINING), "-o", "m.onnx")
    old("calibrate", "m.onnx", "--data", "data", "--format", form, "-o", "cache")
    command = ["quantize", "m.onnx", "--calibration", "cache", "-o"]
    old(*command, "old.onnx")
    pare(*command, "new.onnx")
    figures = [pare("evaluate", name, "--data", "data") for name in ["old.onnx", "new.onnx"]]
    assert figures[1]["cross_entropy"] == pytest.approx(figures[0]["cross_entropy"], abs=0.01)


def test_a_finished_run_opens_and_is_not_trained_again(old, project):
    write_pipeline(
        project / "p.yaml",
        train=TRAINING,
        predict={"model": "${train.output}", "data": "data"},
        dataset={"action": "split", "source": "data/train"},
        compile={"model": "${train.output}"},
        evaluate={"model": "${compile.output}", "data": "data"},
    )
    before = old("run", "p.yaml")
    assert pare("report", "p.run", "-o", "r.html")["runs"] == 1
    shutil.copy("p.run/train/model.onnx", "before.onnx")
    done = run("pare", "run", "p.yaml", "--json")
    assert "resuming after step 6" in done.stderr and "epoch 1/" not in done.stderr
    assert largest_difference("before.onnx", "p.run/train/model.onnx") == 0
    assert json.loads(done.stdout)["stages"][0]["top1"] == before["stages"][0]["top1"]
    assert set(statuses("p.yaml").values()) == {"skipped"}


def test_a_run_is_not_taken_for_other_external_data(old, project):
    write_model(project / "m.onnx", is_external=True)
    evaluate = {"model": "${compile.output}", "data": "data"}
    write_pipeline(project / "p.yaml", compile={"model": "m.onnx"}, evaluate=evaluate)
    old("run", "p.yaml")
    write_model(project / "m.onnx", -1, is_external=True)
    assert pare("run", "p.yaml")["steps"][1]["result"]["top1"] == 0


def test_a_killed_run_goes_on(released, project):
    write_pipeline(project / "p.yaml", train=TRAINING | {"epochs": 100})
    kill_old(released, Path("p.run/train/model.onnx.checkpoint").exists, "run", "p.yaml")
    done = run("pare", "run", "p.yaml")
    assert "resuming after step" in done.stderr and "epoch 1/" not in done.stderr


def test_a_run_of_an_encrypted_model_loses_its_plain_files(old, project):
    old("export", "m.onnx", "-o", "m.etlt", "-k", "key")
    write_pipeline(project / "p.yaml", compile={"model": "m.etlt"})
    old("run", "p.yaml", "-k", "key")
    pare("run", "p.yaml", "-k", "key")
    assert Path("p.run/compile/model.engine").read_bytes().startswith(b"pare.key")


def test_a_search_for_the_fastest_model_goes_on(old, project):
    write_images(project / "many", 40, ["a", "b", "c"], side=16)
    old("train", "resnet14", "--data", "many", "--epochs", 3, "-o", "m.onnx")
    command = ["optimize", "m.onnx", "--data", "many", "--max-drop", 100, "--epochs", 1, "-o", "o"]
    command += ["--time-budget", "100s"]
    before = old(*command, "--rounds", 1)
    kept = {name: data for name, data in contents_of(project / "o").items() if "model." in name}
    assert "had other preprocessing" in pare_error(*command, "--color", "bgr")

    os.utime("many/a/0.png")
    assert "was modified after the search" in pare_error(*command)
    os.utime("o/search.json")
    after = pare(*command, "--rounds", 2)
    assert [row["stage"] for row in after["stages"]] == ["original", "int8", "round1", "round2"]
    assert [row["drop"] for row in after["stages"][:3]] == [row["drop"] for row in before["stages"]]
    assert kept.items() <= contents_of(project / "o").items()


def test_a_search_for_options_goes_on(old, released, project):
    command = ["tune", "train", "--set", "model=resnet8", "--set", "data=data", "-o", "tuned"]
    command += ["--vary", "lr=log:0.001:0.1", "--set", "epochs=16", "--trials", 6]
    kill_old(released, Path("tuned/search.json").exists, *command)
    first = read("tuned/search.json")["trials"]
    trials = pare(*command)["trials"]
    assert len(trials) > 6 > len(first) and trials[: len(first)] == first

    old(*command, "-o", "second")
    write_picture(project / "data/train/cat/0.bmp", 2)
    assert "was modified after the search" in pare_error(*command, "-o", "second")


def test_an_experiment_opens_and_goes_on(old, project):
    write_data(project / "dataset")
    settings = {"task_type": "classification", "network_name": "LmnetV1Quantize"}
    settings |= {"dataset": {"format": "Caltech101", "train_path": "train", "test_path": "val"}}
    settings |= {"trainer": {"batch_size": 4, "epochs": 2}, "common": {"image_size": [8, 8]}}
    Path("my.yaml").write_text(json.dumps(settings))
    old("experiment", "train", "-c", "my.yaml", "-e", "first")
    before = old("experiment", "evaluate", "-e", "first")
    assert (
        pare("experiment", "evaluate", "-e", "first")["result"]["top1"] == before["result"]["top1"]
    )
    assert "resuming after step 4" in run("pare", "experiment", "train", "-e", "first").stderr
    old("experiment", "export", "-e", "first")
    assert pare("experiment", "export", "-e", "first")["checkpoint"] == before["checkpoint"]


def test_saved_figures_are_shown_and_compared(old):
    timing = old("bench", "m.onnx", "--iterations", 3, "-o", "bench.json")
    assert pare("bench", "bench.json")["latency_ms"] == timing["latency_ms"]
    assert "baseline" in pare("bench", "m.onnx", "--iterations", 3, "--compare", "bench.json")
    analysis = old("analyze", "m.onnx", "-o", "analysis.json")
    assert pare("analyze", "analysis.json")["layers"] == analysis["layers"]


@pytest.mark.parametrize(
    "command, written",
    [
        ("predict m.onnx data/val -o out", "predictions.json"),
        ("export m.onnx -o e.onnx --sample out", "index.json"),
    ],
)
def test_files_for_other_programs_keep_their_keys(old, command, written):
    old(*command.split())
    Path("out").rename("before")
    pare(*command.split())
    assert_keeps(read(f"out/{written}"), read(f"before/{written}"))
