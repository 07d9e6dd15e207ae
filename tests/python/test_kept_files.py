"""pare replaces or deletes no file of the user's, no input, and no finished work too early."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from colour_model import contents_of, write_model, write_picture, write_pipeline
from harness import pare, pare_error, run
from tao_support import tao, write_data, write_spec

TRAIN = ["train", "m.onnx", "--data", "data", "--batch-size", 4, "--epochs", 2, "-o", "t.onnx"]
OPTIMIZE = ["optimize", "m.onnx", "--data", "data", "--max-drop", 50, "--rounds", 0, "-o", "o"]
OPTIMIZE += ["--time-budget", "5s"]
TUNE = ["tune", "export", "--set", "model=m.onnx", "--vary", "opset=17,18", "-o", "o"]
TUNE += ["--metric", "nodes"]


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    "line, name",
    [
        ("predict seg.onnx data/val -o out", "out/masks/0.png"),
        ("predict seg.onnx data/val -o out", "out/pictures/3.png"),
        ("predict m.onnx data/val -o out", "out/predictions.csv"),
        ("predict m.onnx --input x.npy -o out", "out/output_0.npy"),
        ("export m.onnx -o e.onnx --sample out", "out/index.json"),
        ("compile m.onnx --emit source --no-tune -o out", "out/m.h"),
        ("copy m.onnx -o out/", "out/m.onnx"),
        ("copy data/val -o out", "out/dog/1.bmp"),
        ("kubeflow p.yaml", "p.v2.yaml"),
        ("tao classification export -m m.onnx -o out/e.onnx --gen_ds_config", "out/labels.txt"),
        (
            "tao classification inference -m m.onnx -d data/val -cm map.json -e spec.cfg",
            "data/val/result.csv",
        ),
    ],
)
def test_a_name_that_pare_chooses_replaces_only_its_own_file(project, line, name):
    write_model(project / "seg.onnx", task="segment")
    write_pipeline(project / "p.yaml", analyze={"model": "m.onnx"})
    write_spec(project)
    np.save("x.npy", np.ones((1, 3, 8, 8), np.float32))
    put("map.json", '{"cat": 0, "dog": 1}')
    mine = put(name)
    before = contents_of(project)
    assert mine.name in pare_error(*line.split())
    Path("e.onnx").unlink(missing_ok=True)
    assert contents_of(project) == before

    mine.unlink()
    run("pare", *line.split())
    mine.chmod(0o600)
    write_model(project / "m.onnx", -2)
    write_model(project / "seg.onnx", -2, task="segment")
    Path("out/e.onnx").unlink(missing_ok=True)
    run("pare", *line.split())
    assert mode_of(mine) == 0o600

    put(name, "corrected")
    Path("out/e.onnx").unlink(missing_ok=True)
    assert "is not as pare wrote it" in pare_error(*line.split())
    assert mine.read_text() == "corrected"


def test_default_names_leave_other_files_alone(project):
    write_pipeline(project / "p.yaml", analyze={"model": "m.onnx"})
    pare("run", "p.yaml")
    for command, name in [
        ("report p.run", "report.html"),
        ("tao converter m.onnx", "saved.engine"),
    ]:
        mine = put(name)
        assert name in pare_error(*command.split()) and mine.read_text() == "mine"
        mine.unlink()
        for _ in range(2):
            pare(*command.split())


def test_scratch_files_take_no_name_that_a_user_might(project):
    names = ["e.onnx.unchecked", "t.onnx.checkpoint.old/a", "t.onnx.checkpoint.partial/a"]
    names += ["split.split-partial/a", "lib/m_neon.c", "lib/m_avx512.c", "t.onnx.snapshots/a.onnx"]
    mine = [put(name) for name in names]
    pare("export", "m.onnx", "-o", "e.onnx")
    pare("dataset", "split", "data/train", "-o", "split")
    pare("compile", "m.onnx", "--emit", "source", "--no-tune", "--target", "x86-64", "-o", "lib")
    pare(*TRAIN)
    mine.append(put("t.onnx.checkpoint/notes.txt"))
    pare(*TRAIN, "--seed", 1)
    assert all(path.read_text() == "mine" for path in mine)


def test_a_librarys_log_replaces_no_other(project):
    mine = put("lib/m.log")
    assert "m.log" in pare_error("compile", "m.onnx", "--emit", "library", "--no-tune", "-o", "lib")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        "export m.onnx -o m.onnx.data",
        "compile m.onnx -o m.onnx.data",
        "calibrate m.onnx --data data -o data/labels.txt",
        "dataset check data -o data/labels.txt",
        "quantize m.onnx --data data -o data/val/cat/0.bmp",
        "run p.yaml",
    ],
)
def test_no_part_of_an_input_is_replaced(project, line):
    write_model(project / "m.onnx", is_external=True)
    put("data/labels.txt", "cat\ndog\n")
    pull = {"model": "resnet8", "output": "m.onnx.data"}
    write_pipeline(project / "p.yaml", analyze={"model": "m.onnx"}, pull=pull)
    before = contents_of(project)
    assert "input" in pare_error(*line.split(), status=2)
    assert contents_of(project) == before


def test_an_output_inside_an_input_folder_may_be_written_again(project):
    for count in [2, 3]:
        pare("calibrate", "m.onnx", "--data", "data", "--subset", count, "-o", "data/m.cache")
        pare("quantize", "m.onnx", "--data", "data", "--subset", count, "-o", "data/q.onnx")


def test_predictions_that_have_become_inputs_stay(project):
    write_model(project / "seg.onnx", task="segment")
    pare("predict", "seg.onnx", "data/val/cat", "-o", "out")
    before = contents_of(project)
    assert "input" in pare_error("predict", "seg.onnx", "out/pictures", "-o", "out", status=2)
    assert contents_of(project) == before


def test_a_failed_prediction_leaves_the_earlier_one_whole(project):
    write_model(project / "seg.onnx", task="segment")
    command = ["predict", "seg.onnx", "data/val", "--strict", "--batch-size", 1, "-o", "out"]
    pare(*command)
    before = contents_of(project / "out")
    write_model(project / "seg.onnx", -1, task="segment")
    put("data/val/dog/9.png", "broken")
    assert "9.png" in pare_error(*command) and contents_of(project / "out") == before


def test_a_copy_takes_all_of_a_model_along(project):
    write_model(project / "m.onnx", is_external=True)
    put("config.json", '{"password": 1}')
    put("preprocessor_config.json", "{}")
    for output in ["release/", "elsewhere/renamed.onnx", "twin.onnx"]:
        copy = pare("copy", "m.onnx", "-o", output)["path"]
        assert pare("evaluate", copy, "--data", "data")["top1"] == 1
    assert Path("release/preprocessor_config.json").exists()
    assert not Path("release/config.json").exists()

    os.remove("m.onnx.data")
    write_model(project / "other/m.onnx", -1, is_external=True)
    write_model(project / "m.onnx", is_external=True)
    command = ["copy", "m.onnx", "-o", "other/second.onnx"]
    assert "m.onnx.data" in pare_error(*command)
    assert pare("evaluate", "other/m.onnx", "--data", "data")["top1"] == 0
    assert pare("evaluate", pare(*command, "--force")["path"], "--data", "data")["top1"] == 1


@pytest.mark.parametrize(
    "command, names",
    [
        (["export", "m.onnx", "-o", "e.onnx"], ["e.onnx"]),
        (["compile", "m.onnx", "--no-tune", "-o", "m.engine"], ["m.engine"]),
        (["copy", "m.onnx", "-o", "c.onnx"], ["c.onnx"]),
        (TRAIN, ["t.onnx", "t.onnx.checkpoint", "t.onnx.checkpoint/model.onnx"]),
        (OPTIMIZE, ["o/best.onnx", "o/front/int8.onnx"]),
        (["run", "p.yaml", "--recreate"], ["p.run/export/model.onnx", "p.run/predict/predictions"]),
    ],
    ids=lambda value: value[0],
)
def test_what_is_replaced_keeps_its_mode(project, command, names):
    predict = {"model": "m.onnx", "data": "data"}
    write_pipeline(project / "p.yaml", export={"model": "m.onnx"}, predict=predict)
    pare(*command)
    names = [name for name in names if "front" not in name or os.path.exists(name)]
    for name in names:
        os.chmod(name, 0o710)
    pare(*command)
    assert [mode_of(name) for name in names] == [0o710] * len(names)


def test_training_goes_on_by_itself_and_drops_nothing_unasked(project):
    pare(*TRAIN, "--max-steps", 3)
    before = contents_of(project)
    assert "--recreate" in pare_error(*TRAIN, "--seed", 1)
    assert "past --max-steps" in pare_error(*TRAIN, "--max-steps", 1)
    assert contents_of(project) == before
    assert "resuming after step 3" in run("pare", *TRAIN).stderr
    assert "resuming" not in run("pare", *TRAIN, "--seed", 1, "--max-steps", 3).stderr
    assert pare(*TRAIN, "--max-steps", 1, "--recreate")["steps"] == 1


@pytest.mark.parametrize("name", ["snapshots/step-2.onnx", "checkpoint/model.onnx"])
def test_training_keeps_its_input(project, name):
    pare(*TRAIN, "--snapshot-steps", 2)
    before = contents_of(project)
    assert "would replace" in pare_error("train", f"t.onnx.{name}", *TRAIN[2:], status=2)
    assert contents_of(project) == before


def test_a_finished_training_stays_until_the_next_is_whole(project):
    pare(*TRAIN, "--snapshot-steps", 2)
    before = contents_of(project)
    assert "NaN" in pare_error(*TRAIN, "--lr", 1e38, "--warmup-epochs", 0)
    assert contents_of(project) == before

    pare_error(*TRAIN, "--lr", 3e4, "--weight-decay", 1, "--epochs", 40, "--warmup-epochs", 40)
    kept = contents_of(project / "t.onnx.earlier")
    assert len(kept) == 7 and all(before[f"t.onnx.{name}"] == kept[name] for name in kept)
    assert Path("t.onnx").read_bytes() == before["t.onnx"]
    pare(*TRAIN, "--recreate")
    assert not Path("t.onnx.earlier").exists() and not os.listdir("t.onnx.snapshots")


def test_a_step_that_fails_leaves_its_earlier_work(project):
    train = {"model": "m.onnx", "data": "data", "epochs": 1}
    predict = {"model": "m.onnx", "images": "data/val", "strict": True}
    write_pipeline(project / "p.yaml", train=train, predict=predict)
    pare("run", "p.yaml")
    before = contents_of(project / "p.run/train")
    assert "lyer1" in pare_error("run", "p.yaml", "--set", "train.freeze=lyer1", status=2)
    assert contents_of(project / "p.run/train") == before
    assert pare("run", "p.yaml")["steps"][0]["status"] == "skipped"

    before = contents_of(project / "p.run/predict/predictions")
    put("data/val/dog/9.png", "broken")
    assert "9.png" in pare_error("run", "p.yaml", "--only", "predict")
    assert contents_of(project / "p.run/predict/predictions") == before


def test_a_step_that_runs_again_keeps_the_users_files_and_none_of_its_own(project):
    write_model(project / "seg.onnx", task="segment")
    write_pipeline(
        project / "p.yaml",
        export={"model": "m.onnx"},
        predict={"model": "seg.onnx", "images": "data/val/cat"},
        dataset={"action": "split", "source": "data/train"},
    )
    pare("run", "p.yaml")
    names = ["export/model.onnx.bak", "predict/predictions/masks/notes.txt", "dataset/data/README"]
    mine = [put(f"p.run/{name}") for name in names]
    os.remove("data/val/cat/3.bmp")
    write_picture(project / "data/val/cat/7.bmp", 0)
    for _ in range(2):
        pare("run", "p.yaml", "--recreate")
    assert all(path.read_text() == "mine" for path in mine)
    masks = sorted(os.listdir("p.run/predict/predictions/masks"))
    assert masks == ["0.png", "1.png", "2.png", "7.png", "notes.txt"]


def test_a_steps_output_may_turn_from_a_file_into_a_folder_and_back(project):
    write_pipeline(project / "p.yaml", compile={"model": "m.onnx", "tune": False})
    for emit in ["engine", "source", "engine"]:
        pare("run", "p.yaml", "--set", f"compile.emit={emit}")
        assert sorted(os.listdir("p.run/compile")) == ["model.engine", "step.json"]
        assert os.path.isdir("p.run/compile/model.engine") == (emit == "source")


def test_a_pipeline_drops_no_checkpoint_that_it_did_not_make(project):
    pare(*TRAIN, "--max-steps", 1)
    before = contents_of(project / "t.onnx.checkpoint")
    write_pipeline(
        project / "p.yaml", train={"model": "m.onnx", "data": "data", "output": "t.onnx"}
    )
    for _ in range(2):
        assert "--recreate" in pare_error("run", "p.yaml")
    assert contents_of(project / "t.onnx.checkpoint") == before


@pytest.mark.parametrize(
    "command, folders",
    [(OPTIMIZE, ["front", "rounds", "rounds/int8-quantize"]), (TUNE, ["best", "work/export"])],
    ids=["optimize", "tune"],
)
def test_a_search_that_starts_again_keeps_the_users_files(project, command, folders):
    pare(*command)
    mine = [put(f"o/{folder}/notes.txt") for folder in folders]
    pare(*command, "--recreate")
    assert all(path.read_text() == "mine" for path in mine)

    write_pipeline(project / "p.yaml", analyze={"model": "m.onnx"})
    assert "holds a search" in pare_error("run", "p.yaml", "--workdir", "o", status=2)
    pare("run", "p.yaml")
    assert "a pipeline's run folder" in pare_error(*command, "-o", "p.run", status=2)


def test_tuning_keeps_an_input_that_was_its_best(project):
    pare(*TUNE)
    before = contents_of(project / "o/best")
    again = [word.replace("=m.onnx", "=o/best/export/model.onnx") for word in TUNE]
    assert "would replace its input" in pare_error(*again, "--recreate", status=2)
    assert "would replace" in pare_error("tune", "o/best.yaml", *TUNE[4:], "--recreate", status=2)
    assert contents_of(project / "o/best") == before


def test_taos_training_keeps_an_earlier_run_and_its_own_input(tmp_path):
    write_data(tmp_path, 2)
    write_spec(tmp_path, train="n_epochs: 1")
    line = "classification train -e spec.cfg -r out -k key"
    for name in ["classmap.json", "training.csv"]:
        mine = put(tmp_path / "out" / name)
        assert name in tao(line, tmp_path, status=1).stderr and mine.read_text() == "mine"
        mine.unlink()
    tao(line, tmp_path)
    before = contents_of(tmp_path / "out/weights")
    assert "--recreate" in tao(line, tmp_path, status=1).stderr
    write_spec(tmp_path, train='n_epochs: 1 pretrained_model_path: "out/weights/resnet_001.tlt"')
    assert "pretrained_model_path" in tao(f"{line} --recreate", tmp_path, status=2).stderr
    assert contents_of(tmp_path / "out/weights") == before
    shutil.copy(tmp_path / "out/weights/resnet_001.tlt", tmp_path / "start.tlt")
    write_spec(tmp_path, train='n_epochs: 1 pretrained_model_path: "start.tlt"')
    tao(f"{line} --recreate", tmp_path)
