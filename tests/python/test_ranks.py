"""Several ranks under mpirun, against one."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import shapes
from harness import BUILD, ROOT, pare, pare_error, run, skip_outside_ci
from small_classifier import write_images
from train_support import largest_difference, write_idx

TCP = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"]
EXACT = ["--precision", "fp32", "--threads", 1]


@pytest.fixture(scope="module", autouse=True)
def has_mpi():
    if not (BUILD / "libpare_mpi.so").exists() or not shutil.which("mpirun"):
        skip_outside_ci("this build has no MPI")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("stripes"), count=43)


def mpirun(count, *arguments, launcher=()):
    start = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", count, *launcher]
    return [str(word) for word in (*start, BUILD / "pare", *arguments, "--json")]


def training(data, output, *options, model="resnet8"):
    return ["train", model, "--data", data, "-o", output, "--batch-size", 12, *EXACT, *options]


@pytest.mark.parametrize("count, launcher", [(2, []), (2, TCP), (3, [])], ids=["two", "tcp", "3"])
def test_ranks_give_one_ranks_weights(data, tmp_path, count, launcher):
    options = ["--freeze-statistics", "--epochs", 2, "--lr", 0.01, "--mixup", 0.4, "--shift", 1]
    options += ["--clip-gradients", 0.5]
    alone = pare(*training(data, tmp_path / "one.onnx", *options))
    command = mpirun(count, *training(data, tmp_path / "all.onnx", *options), launcher=launcher)
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    shared = json.loads(done.stdout)
    assert (shared["workers"], shared["batch_size"], shared["steps"]) == (count, 12, 8)
    assert shared["top1"] == alone["top1"] and shared["loss"] == pytest.approx(alone["loss"], 1e-5)
    assert done.stderr.count("epoch 1/2") == 1
    assert largest_difference(tmp_path / "one.onnx", tmp_path / "all.onnx") < 1e-5
    pare(*training(data, tmp_path / "start.onnx", *options, "--max-steps", 1))
    assert largest_difference(tmp_path / "one.onnx", tmp_path / "start.onnx") > 1e-3


def test_a_new_head_and_many_buckets(tmp_path):
    """ResNet-10's five million gradients leave in several buckets."""
    first = write_images(tmp_path / "first", 5, ["a", "b"], side=32)
    second = write_images(tmp_path / "second", 9, ["c", "d", "e"], side=32)
    source = tmp_path / "source.onnx"
    pare(*training(first, source, "--epochs", 1, "--lr", 0, model="resnet10"))
    for name, workers in (("one", 1), ("two", 2)):
        options = ["--freeze-statistics", "--epochs", 1, "--lr", 1e-3, "--workers", workers]
        pare(*training(second, tmp_path / f"{name}.onnx", *options, model=source))
    assert largest_difference(tmp_path / "one.onnx", tmp_path / "two.onnx") < 1e-5


def test_masks_and_quantization_across_ranks(data, tmp_path):
    recipe = ROOT / "tests" / "fixtures" / "checkpoint-v1-recipe" / "recipe.yaml"
    pare(*training(data, tmp_path / "dense.onnx", "--epochs", 10, "--lr", 0.05, "--workers", 2))
    options = ["--recipe", recipe, "--epochs", 6, "--lr", 0.01, "--workers", 2]
    result = pare(*training(data, tmp_path / "m.onnx", *options, model=tmp_path / "dense.onnx"))
    assert result["quantized"] and result["sparsity"] == pytest.approx(0.5, abs=0.01)

    # Each rank validated half of the images on its own model, and rank 0's was saved.
    assert result["top1"] == pare("evaluate", tmp_path / "m.onnx", "--data", data)["top1"] > 0.9


def test_channels_are_removed_alike_on_every_rank(data, tmp_path):
    options = ["--keep-macs", 0.5, "--importance", "taylor", "--epochs", 12, "--workers", 2]
    result = pare(*training(data, tmp_path / "m.onnx", *options, "--lr", 0.05))
    assert result["top1"] == pare("evaluate", tmp_path / "m.onnx", "--data", data)["top1"] > 0.9


def all_close(first, second):
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(all_close(first[k], second[k]) for k in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(all_close, first, second))
    return first == (pytest.approx(second, 1e-5) if isinstance(first, float) else second)


@pytest.mark.parametrize("task", ["classify", "detect", "segment"])
def test_evaluation_is_that_of_one_rank(tmp_path, task):
    folder, model = tmp_path / "data", tmp_path / "m.onnx"
    if task == "classify":
        write_images(folder, 21, ["a", "b", "c"])
        for index in range(6):
            (folder / "b" / f"{index}.png").write_bytes(b"")
    else:
        write = shapes.write_coco if task == "detect" else shapes.write_mask_folders
        write(folder, shapes.make_scenes(16, 7))
    options = ["--size", 32, "--epochs", 10, "--optimizer", "adamw", "--lr", 0.01, "--workers", 2]
    trained = pare(*training(folder, model, *options))
    command = ["evaluate", model, "--data", folder, "--compare", model, "--batch-size", 3]
    alone, shared = pare(*command), pare(*command, "--workers", 2)
    assert all_close(alone, shared)
    key = {"classify": "top1", "detect": "map50", "segment": "miou"}[task]
    assert alone[key] > 0 and trained[key] == pytest.approx(alone[key], abs=0.01)
    assert task != "classify" or (trained["skipped"] == 6 and alone["skipped"] > 0)


def test_tune_goes_on_past_a_trial_that_fails_on_all_ranks(data, tmp_path):
    fixed = ["model=resnet8", f"data={data}", "epochs=4", "batch-size=12"]
    options = [f"--set={item}" for item in fixed] + ["--vary", "lr=0.05,1e30", "--trials", 2]
    result = pare("tune", "train", *options, "--rungs", 1, "-o", tmp_path / "out", "--workers", 2)
    assert sorted(trial["score"] is None for trial in result["trials"]) == [False, True]
    record = json.loads((tmp_path / "out" / "best" / "train" / "step.json").read_text())
    assert record["result"]["workers"] == 2


def test_a_failure_of_one_rank_is_told_once(tmp_path):
    folder = write_images(tmp_path / "data" / "train", 40, ["a", "b"], side=8).parent
    command = training(folder, tmp_path / "m.onnx", "--epochs", 1, "--no-validate", "--strict")
    messages = set()
    for seed in range(4):
        (folder / "train" / "a" / "1.png").write_bytes(b"")
        done = run("pare", *command, "--seed", seed, "--workers", 2, status=1)
        assert done.stderr.count("pare: ") == 1 and "1.png" in done.stderr.splitlines()[-1]
        messages.add("rank 1" in done.stderr)
    assert messages == {True, False} and not (tmp_path / "m.onnx").exists()


def test_a_dead_rank_ends_the_job_and_it_resumes(data, tmp_path):
    options = ["--epochs", 40, "--lr", 0.01, "--no-validate"]
    pare(*training(data, tmp_path / "whole.onnx", *options, "--workers", 2))
    command = training(data, tmp_path / "m.onnx", *options)
    with subprocess.Popen(mpirun(2, *command), stderr=subprocess.DEVNULL) as job:
        while not (tmp_path / "m.onnx.checkpoint").exists():
            assert job.poll() is None
            time.sleep(0.01)
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        assert job.wait(60) != 0
    assert not (tmp_path / "m.onnx").exists()
    assert "resuming after step" in run("pare", *command, "--resume", "--workers", 2).stderr
    assert (tmp_path / "m.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_wrong_uses_of_workers(data, tmp_path):
    command = training(data, tmp_path / "m.onnx", "--epochs", 1)
    assert "--workers takes a whole number" in pare_error(*command, "--workers=0", status=2)
    assert "no option '--workers'" in pare_error("info", "--workers", 2, status=2)
    assert "no option '--epocs'" in pare_error(*command, "--epocs", 1, "--workers", 2, status=2)
    done = run("pare", *command, "--batch-size", 5, "--workers", 2, "--json")
    assert json.loads(done.stdout)["batch_size"] == 6 and "grows to 6" in done.stderr


def test_a_program_of_a_pipeline_may_start_its_own_ranks(data, tmp_path):
    inner = [BUILD / "pare", *training(data, "m.onnx", "--epochs", 1, "--workers", 2, "--json")]
    steps = {"execute": {"arguments": [str(word) for word in inner]}}
    (tmp_path / "p.yaml").write_text(json.dumps({"version": 1, "steps": steps}))
    result = pare("run", tmp_path / "p.yaml", "--workers", 2)
    assert result["steps"][0]["result"]["json"]["workers"] == 2
