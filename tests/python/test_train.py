"""`pare train`: resuming, logs, options and bad input."""

import csv
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BUILD, ROOT, pare, pare_error, run
from small_classifier import CLASSES, write_classifier, write_images
from train_support import everything_of, scalars, weights_of, write_idx

FIXTURE = ROOT / "tests" / "fixtures" / "checkpoint-v1"
AUGMENTED = ["--mixup", 0.4, "--shift", 1, "--color-jitter", 0.2, "--min-crop", 0.7]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("stripes"))


def command(data, output, *options, model="resnet8"):
    return ["train", model, "--data", data, "-o", output, "--batch-size", 16, *options]


def test_it_learns_and_logs(tmp_path, data):
    output = tmp_path / "m.onnx"
    result = pare(*command(data, output, "--epochs", 12.5, "--lr", 0.05))
    assert (result["steps"], result["finished"], result["top1"]) == (38, True, 1)
    assert result["images_per_second"] > 0 and result["step_images_per_second"] > 0
    assert pare("evaluate", output, "--data", data)["top1"] == 1
    onnx.checker.check_model(output, full_check=True)
    assert "layer1.0.bn1.running_var" in weights_of(output)

    rows = list(csv.DictReader(Path(result["logs"], "log.csv").open()))
    assert [int(row["step"]) for row in rows] == [*range(3, 37, 3), 38]
    assert float(rows[-1]["loss"]) == pytest.approx(result["loss"])
    events = scalars(output)
    assert [step for step, _ in events["train/loss"]] == list(range(1, 39))
    first_losses = [loss for _, loss in events["train/loss"][:3]]
    assert np.mean(first_losses) == pytest.approx(float(rows[0]["loss"]))
    assert max(rate for _, rate in events["train/lr"]) == pytest.approx(0.05, rel=0.01)
    assert events["val/top1"][-1] == (38, 1)


@pytest.mark.parametrize("optimizer, precision", [("sgd", "fp32"), ("adamw", "bf16")])
def test_stopping_anywhere_and_resuming_gives_the_same_bytes(tmp_path, data, optimizer, precision):
    options = ["--epochs", 4, "--optimizer", optimizer, "--precision", precision, *AUGMENTED]
    whole = pare(*command(data, tmp_path / "whole.onnx", *options))
    output = tmp_path / "parts.onnx"
    for steps in [1, 3, 8]:
        result = pare(*command(data, output, *options, "--resume", "--max-steps", steps))
        assert (result["steps"], result["finished"]) == (steps, False)
    # A process may die between the two renames that replace a checkpoint.
    Path(f"{output}.checkpoint").rename(tmp_path / ".parts.onnx.checkpoint.old")
    for _ in range(2):
        result = pare(*command(data, output, *options, "--resume"))
        assert (result["loss"], result["top1"]) == (whole["loss"], whole["top1"])
        assert everything_of(output) == everything_of(tmp_path / "whole.onnx")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_loses_nothing(tmp_path, stop):
    data = write_idx(tmp_path / "data", count=640)
    options = ["--epochs", 5, "--threads", 1, *AUGMENTED]
    output = tmp_path / "parts.onnx"
    arguments = [BUILD / "pare", *map(str, command(data, output, *options))]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not Path(f"{output}.checkpoint").exists():
            time.sleep(0.002)
        time.sleep(0.01)
        process.send_signal(stop)
        last_line = process.stderr.read().splitlines()[-1]
    assert process.returncode != 0 and not output.exists()
    assert stop == signal.SIGKILL or "the same command goes on" in last_line

    assert "resuming after step" in run("pare", *command(data, output, *options, "--resume")).stderr
    pare(*command(data, tmp_path / "whole.onnx", *options))
    assert everything_of(output) == everything_of(tmp_path / "whole.onnx")


def test_resuming_with_anything_else_is_refused(tmp_path, data):
    output = tmp_path / "m.onnx"
    pare(*command(data, output, "--max-steps", 2))
    kept = everything_of(output)
    other_data = write_idx(tmp_path / "other", count=41)
    for arguments, message in [
        (command(data, output, "--lr", 0.5), "made with --lr 0.025, not 0.5"),
        (command(data, output, "--freeze", "conv1"), "--freeze"),
        (command(data, output, "--seed", 1), "--seed 0, not 1"),
        (command(data, output, model="resnet14"), "the model has changed"),
        (command(other_data, output), "the data has changed"),
    ]:
        assert message in pare_error(*arguments, "--resume")
    assert everything_of(output) == kept
    moved = shutil.copytree(data, tmp_path / "moved")
    assert pare(*command(moved, output, "--resume", "--max-steps", 3))["steps"] == 3
    assert pare(*command(data, output, "--lr", 0.5, "--max-steps", 1, "--recreate"))["steps"] == 1


def test_a_checkpoint_of_version_1_resumes(tmp_path, data):
    output = tmp_path / "m.onnx"
    folder = shutil.copytree(FIXTURE / "m.onnx.checkpoint", f"{output}.checkpoint")
    arguments = command(
        data, output, "--resume", "--optimizer", "sgd", model=FIXTURE / "source.onnx"
    )
    done = run("pare", *arguments, "--json")
    assert "resuming after step 4" in done.stderr and json.loads(done.stdout)["steps"] == 15

    state = Path(folder, "state.json")
    stored = json.loads(state.read_text())
    for text, message in [
        (json.dumps(stored | {"version": 3}), "from a newer pare"),
        (json.dumps(stored | {"step": 99}), "damaged"),
        (json.dumps(stored)[:50], "damaged"),
    ]:
        state.write_text(text)
        assert message in pare_error(*arguments)


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path, data):
    output = tmp_path / "m.onnx"
    options = ["--lr", 2000, "--weight-decay", 0.1, "--epochs", 40, "--warmup-epochs", 40]
    message = pare_error(*command(data, output, *options))
    assert ("NaN" in message or "infinite" in message) and "is kept in" in message
    assert not output.exists()
    kept = weights_of(f"{output}.checkpoint/model.onnx")
    assert all(np.isfinite(array).all() for array in kept.values())


def test_frozen_layers_stay_as_they_were(tmp_path, data):
    source = tmp_path / "source.onnx"
    pare(*command(data, source, "--max-steps", 2))
    before = weights_of(source)
    for options, is_frozen in [
        (
            ["--freeze", "layer[12]", "--freeze", "conv1"],
            lambda name: name < "f" and "bn" not in name or name.startswith(("layer1", "layer2")),
        ),
        (["--freeze-statistics"], lambda name: "running" in name),
    ]:
        pare(*command(data, tmp_path / "m.onnx", "--epochs", 1, *options, model=source))
        for name, array in weights_of(tmp_path / "m.onnx").items():
            assert np.array_equal(array, before[name]) == is_frozen(name), name


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_head_follows_the_classes(tmp_path, channels_last):
    source = write_classifier(tmp_path / "in.onnx", batch=1, channels_last=channels_last)
    output = tmp_path / "m.onnx"
    for classes, expected in [(CLASSES, CLASSES), (["y", "x"], ["x", "y"])]:
        images = write_images(tmp_path / f"data-{len(classes)}", 3, classes)
        result = pare(*command(images, output, "--lr", 0, "--epochs", 1, model=source))
        assert result["batch_size"] == 2 * len(classes)
        properties = {item.key: item.value for item in onnx.load(output).metadata_props}
        assert json.loads(properties["pare.classes"]) == expected
        is_kept = np.array_equal(weights_of(output)["head"], weights_of(source)["head"])
        assert is_kept == (classes == CLASSES)
        assert result["top1"] == pytest.approx(pare("evaluate", output, "--data", images)["top1"])


def test_a_new_head_is_fitted_before_the_first_step(tmp_path, data):
    source = tmp_path / "source.onnx"
    pare(*command(write_idx(tmp_path / "four", class_count=4), source, "--epochs", 6))
    options = ["--lr", 0, "--epochs", 1, "--freeze-statistics"]
    assert pare(*command(data, tmp_path / "m.onnx", *options, model=source))["top1"] == 1

    # Mixing this slight only swaps images, and their labels must go with them.
    pare(*command(data, tmp_path / "mixed.onnx", *options, "--mixup", 1e-4, model=source))
    heads = [weights_of(tmp_path / name)["fc.weight"] for name in ("mixed.onnx", "m.onnx")]
    assert heads[0] == pytest.approx(heads[1], abs=0.02 * float(np.abs(heads[1]).max()))


def test_a_dry_run_shows_the_schedule_and_writes_nothing(tmp_path, data):
    options = ["--schedule", "step", "--step-epochs", "2,3.5", "--epochs", 4, "--lr", 1]
    arguments = command(data, tmp_path / "m.onnx", "--dry-run", *options)
    result = pare(*arguments)
    rates = {point["epoch"]: point["lr"] for point in result["schedule"]}
    assert [rates[epoch] for epoch in [0, 1, 2, 3.5]] == pytest.approx([0, 1, 0.1, 0.01])
    assert result["plan"]["steps"] == 12
    assert "weight-decay" in run("pare", *arguments).stdout
    assert not list(tmp_path.iterdir())


def test_bad_requests_are_refused_before_training(tmp_path, data):
    other = write_classifier(tmp_path / "other.onnx")
    for options, status, message in [
        (["--freeze", "layer9"], 2, "'layer9' matches no parameter"),
        (["--freeze", "*"], 2, "nothing to train"),
        (["--temperature", 2], 2, "needs --teacher"),
        (["--step-factor", 0.5], 2, "needs --schedule step"),
        (["--epochs", 1, "--warmup-epochs", 2], 2, "--warmup-epochs"),
        (["--teacher", other], 1, "it has 7 classes and the data has 3"),
    ]:
        assert message in pare_error(*command(data, tmp_path / "m.onnx", *options), status=status)
    assert list(tmp_path.iterdir()) == [other]

    (tmp_path / "m.onnx.checkpoint" / "mine").mkdir(parents=True)
    assert "move it away" in pare_error(*command(data, tmp_path / "m.onnx"))


def test_running_a_model_loads_no_training_library(tmp_path):
    source = write_classifier(tmp_path / "m.onnx")
    traced = {"LD_DEBUG": "files"}
    assert "libdnnl" in run("pare", "info", env=traced).stderr
    loaded = run("pare", "bench", source, "--iterations", 1, env=traced).stderr
    assert "libdnnl" not in loaded and "libgomp" not in loaded


def test_validation_data_is_apart_and_nothing_is_held_out(tmp_path):
    images, others = (write_images(tmp_path / name, n, "ab") for name, n in (("a", 10), ("b", 3)))
    (others / "a").rename(others / "c")
    (others / "b").rename(others / "a")
    (others / "c").rename(others / "b")
    options = ["--validation-data", others, "--epochs", 8, "--batch-size", 5]
    result = pare("train", "resnet8", "--data", images, *options, "-o", tmp_path / "m.onnx")
    assert result["steps"] == 8 * 20 / 5
    assert (
        result["top1"]
        == pare("evaluate", result["output"], "--data", others, "--split", "all")["top1"]
    )
    assert result["top1"] < 0.5 < pare("evaluate", result["output"], "--data", images)["top1"]


def test_prune_epochs_say_when_the_last_channels_go(tmp_path, data):
    def macs_after_two_epochs(name, prune_epochs):
        options = [
            "--epochs",
            8,
            "--max-steps",
            7,
            "--keep-macs",
            0.3,
            "--prune-epochs",
            prune_epochs,
        ]
        return pare(*command(data, tmp_path / name, *options))["macs"]

    whole = pare(*command(data, tmp_path / "whole.onnx", "--max-steps", 1))["macs"]
    assert macs_after_two_epochs("soon.onnx", 2) <= 0.3 * whole
    assert 0.5 * whole < macs_after_two_epochs("late.onnx", 7) < whole
