"""pare experiment: Blueoil's configuration and commands."""

import json
import shutil

import numpy as np
import pytest
import shapes
import yaml
from emitted import library_context
from harness import ROOT, pare, pare_error, relative_error, run
from peers import run_onnxruntime
from PIL import Image
from small_classifier import write_images

CLASSES = ["=1+1", 'a: "b"', "café"]
CONFIGURATION = """\ufefftask_type: Classification

network_name: LmnetV1Quantize
dataset:
  format: Caltech101
  train_path: my images
  test_path: test
trainer:
  batch_size: 6
  epochs: 4
  optimizer: Adam
  initial_learning_rate: 0.003
  learning_rate_schedule: 3-step-decay-with-warmup
  save_checkpoint_steps: 5
  keep_checkpoint_max: 2
network:
  quantize_first_convolution: no
common:
  image_size:
    - 8  # height
    - 16
  pretrain_model: False
  data_augmentation:
    - Brightness:
      - value: (0.9, 1.1)
    - FlipLeftRight:
""".replace("\n", "\r\n")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder in which the experiment "first" was trained."""
    folder = tmp_path_factory.mktemp("blueoil")
    write_images(folder / "dataset" / "my images", 10, CLASSES)
    write_images(folder / "dataset" / "test", 10, CLASSES)
    (folder / "my.yml").write_bytes(CONFIGURATION.encode())
    pare("experiment", "train", "-c", "my.yml", "-e", "first", cwd=folder)
    return folder


def experiment(home, action, *options):
    return pare("experiment", action, "-e", "first", *options, cwd=home)


def test_training_follows_the_configuration(home):
    folder = home / "saved" / "first"
    log = np.genfromtxt(folder / "train" / "model.onnx.logs" / "log.csv", delimiter=",", names=True)
    assert list(log["step"]) == [5, 10, 15, 20]
    assert log["lr"] == pytest.approx([0.0027, 3e-4, 3e-5, 3e-6], rel=1e-4)
    saved = yaml.safe_load((folder / "config.yaml").read_text())
    assert saved["common"]["data_augmentation"] == [
        {"Brightness": {"value": [0.9, 1.1]}},
        {"FlipLeftRight": {}},
    ]
    assert (folder / "report.html").exists()

    trained = (folder / "train" / "model.onnx").stat().st_mtime_ns
    assert experiment(home, "train", "-c", "my.yml")["result"]["binary_layers"] == 6
    assert (folder / "train" / "model.onnx").stat().st_mtime_ns == trained


def test_evaluating_checkpoints_other_data_and_other_networks(home, tmp_path):
    own = pare(
        "evaluate",
        "saved/first/train/model.onnx",
        "--data",
        home / "dataset/test",
        "--split",
        "all",
        cwd=home,
    )
    result = experiment(home, "evaluate")
    record = json.loads((home / "saved/first/evaluate/json/20.json").read_text())
    assert (
        result["checkpoint"] == "save.ckpt-20" and result["result"]["mistakes"] == own["mistakes"]
    )
    assert record["metrics"]["accuracy"] == own["top1"] and record["metrics"]["images"] == 30

    assert experiment(home, "evaluate", "-p", "save.ckpt-15")["output"].endswith("json/15.json")
    assert "save.ckpt-20 save.ckpt-15" in pare_error(
        "experiment", "evaluate", "-e", "first", "-p", 10, cwd=home
    )
    write_images(tmp_path / "few", 2, CLASSES)
    assert experiment(home, "evaluate", "--dataset", tmp_path / "few")["result"]["images"] == 6
    (tmp_path / "more.yaml").write_text(f"dataset:\n  test_path: {tmp_path / 'few'}\n")
    assert (
        experiment(home, "evaluate", "-c", tmp_path / "more.yaml", "--network", "LmnetV1")[
            "result"
        ]["images"]
        == 6
    )
    assert "another network" in pare_error(
        "experiment", "evaluate", "-e", "first", "--network", "LmResnet", cwd=home
    )
    assert (
        experiment(home, "predict", "-i", tmp_path / "few", "-o", tmp_path / "out")["result"][
            "images"
        ]
        == 6
    )


def test_converting_at_another_size(home):
    photo = home / "dataset" / "test" / "café" / "0.png"
    experiment(home, "convert", "--size", "24x32", "--image", photo, "--project_name", "eye")
    folder = home / "saved/first/export/save.ckpt-20/24x32"
    meta = yaml.safe_load((folder / "meta.yaml").read_text())
    assert meta["CLASSES"] == CLASSES and meta["IMAGE_SIZE"] == [24, 32]
    assert meta["TASK"] == "IMAGE.CLASSIFICATION" and meta["POST_PROCESSOR"] is None
    assert meta["PRE_PROCESSOR"][1] == {"PerImageStandardization": None}

    data = folder / "inference_test_data"
    raw, x = np.load(data / "raw_image.npy"), np.load(data / "preprocessed_image.npy")
    resized = np.array(Image.open(photo).resize((32, 24), Image.NEAREST)).transpose(2, 0, 1)
    assert (raw == np.array(Image.open(photo))).all()
    assert x[0] == pytest.approx((resized - resized.mean()) / resized.std(), abs=1e-5)
    expected = np.load(data / "tensors" / "output_0.npy")
    assert relative_error(run_onnxruntime(folder / "model.onnx", x), expected) < 1e-3
    library = library_context(folder / "output/models/lib/libeye.so", x.shape)
    assert (library.set_image(raw) == x).all()
    assert relative_error(library.run(x), expected[0]) < 1e-3


@pytest.mark.parametrize(
    "network, side, class_count, parameters, megaflops",
    [("LmnetV1Quantize", 32, 10, 717_226, 267), ("LMFYoloQuantize", 224, 1, 4_834_198, 1142)],
)
def test_profiles_give_blueoils_published_counts(
    tmp_path, network, side, class_count, parameters, megaflops
):
    (tmp_path / "c.yaml").write_text(
        f"network_name: {network}\ncommon: {{image_size: [{side}, {side}]}}"
    )
    options = ["experiment", "profile", "-c", "c.yaml"]
    if class_count == 1:
        shapes.write_voc(
            tmp_path / "data",
            {
                "train": {
                    "a": (*shapes.make_scenes(1, 0)["train"].popitem()[1][:2], [(0, 1, 1, 9, 9)])
                }
            },
        )
        options += ["--dataset", "data"]
    result = pare(*options, cwd=tmp_path)
    assert result["parameters"]["total_parameters"] == parameters
    assert round(result["flops"]["total_flops"] / 1e6) == pytest.approx(megaflops, abs=3)
    saved = json.loads((tmp_path / f"saved/profile/{network}_profile.json").read_text())
    assert saved["parameters"] == result["parameters"]
    assert f"| **total** | **{parameters}** |" in (tmp_path / result["output"]).read_text()


def test_unquantized_layers_count_as_float(home):
    sizes = [
        experiment(home, "profile", *options)["parameters"]["total_quant_size"]
        for options in ([], ["--bit", 2], ["--unquant-layers", "conv1"])
    ]
    binary, floats = 715_616, 2 * 480 + 65 * 3
    assert sizes == [binary + 32 * floats, 2 * binary + 32 * floats, sizes[0] + 31 * 864]


def test_the_latency_report(home, tmp_path):
    result = pare(
        "experiment",
        "latency",
        "-c",
        ROOT / "examples" / "blueoil.yaml",
        "--size",
        16,
        "-n",
        2,
        cwd=tmp_path,
    )
    assert result["image_size"] == [16, 16] and result["checkpoint"] is None
    for part in (result["overall"], result["network"]):
        times, rates = part["latency_ms"], part["fps"]
        assert times["stdev"] == pytest.approx((times["max"] - times["min"]) / 2)
        assert rates["mean"] == pytest.approx(500 / times["min"] + 500 / times["max"])
    assert result["overall"]["total_ms"] > result["network"]["total_ms"]
    text = run("pare", "experiment", "latency", "-e", "first", "-n", 1, cwd=home).stdout
    assert text.count("---- measure latency result ----") == 2 and text.count("FPS: mean") == 2


@pytest.mark.parametrize(
    "network, write, key",
    [
        ("LMFYoloQuantize", shapes.write_open_images, "map50"),
        ("LmSegnetV1Quantize", shapes.write_mask_lists, "mean_iou"),
    ],
)
def test_the_other_tasks(tmp_path, network, write, key):
    write(tmp_path / "data", shapes.make_scenes(4, 2))
    settings = {"network_name": network, "dataset": {"train_path": "data", "test_path": "data"}}
    settings |= {"trainer": {"epochs": 1}, "common": {"image_size": [32, 64]}}
    (tmp_path / "c.yaml").write_text(yaml.dump(settings))
    places = {"cwd": tmp_path, "env": {"DATA_DIR": tmp_path, "OUTPUT_DIR": "runs"}}
    name = pare("experiment", "train", "-c", "c.yaml", **places)["experiment_id"]
    assert name.startswith("c_2") and len(name) == 16
    result = pare("experiment", "evaluate", "-e", name, **places)
    assert key in json.loads((tmp_path / result["output"]).read_text())["metrics"]
    assert result["result"]["images"] == 2
    result = pare("experiment", "export", "-e", name, "--size", 32, **places)
    meta = yaml.safe_load((tmp_path / result["output"] / "meta.yaml").read_text())
    assert [next(iter(item)) for item in meta["POST_PROCESSOR"] or []] == [
        "FormatYoloV2",
        "ExcludeLowScoreBox",
        "NMS",
    ] * (key == "map50")


def test_only_recreate_deletes_an_experiment(home, tmp_path):
    shutil.copytree(home / "saved", tmp_path / "saved")
    (tmp_path / "short.yaml").write_text("trainer: {epochs: 1, learning_rate_schedule: cosine}")
    command = ["experiment", "train", "-e", "first"]
    assert "another trainer.epochs" in pare_error(*command, "-c", "short.yaml", cwd=tmp_path)
    old = shapes.put(tmp_path / "saved/first/export/save.ckpt-5/16x16/meta.yaml", "")
    notes = shapes.put(tmp_path / "saved/first/notes.txt", "keep")
    assert "multiples of 8" in pare_error(
        *command, "--recreate", "--size", 12, cwd=tmp_path, status=2
    )
    inside = shutil.copy(home / "my.yml", old.parent)
    assert "would delete" in pare_error(
        *command, "--recreate", "-c", inside, "--data-dir", home / "dataset", cwd=tmp_path, status=2
    )
    assert old.exists()
    pare(*command, "--recreate", "--size", 8, cwd=tmp_path)
    assert not old.exists() and notes.exists()

    mine = shapes.put(tmp_path / "saved" / "mine" / "notes.txt", "keep")
    options = ["-c", home / "my.yml", "-e", "mine", "--data-dir", home / "dataset", "--recreate"]
    assert "no run folder" in pare_error("experiment", "train", *options, cwd=tmp_path, status=2)
    assert mine.exists()


def test_changed_data_does_not_cost_an_experiment(home, tmp_path):
    shutil.copytree(home / "dataset", tmp_path / "dataset")
    command = ["experiment", "train", "-e", "new", "-c", home / "my.yml", "--size", 8]
    first = pare(*command, cwd=tmp_path)
    assert pare(*command, cwd=tmp_path)["result"] == first["result"]
    next((tmp_path / "dataset").rglob("*.*g")).unlink()
    assert "the data has changed" in pare_error(*command, cwd=tmp_path)
    assert (tmp_path / "saved" / "new" / "train" / "model.onnx").exists()


@pytest.mark.parametrize(
    "name, text, message",
    [
        (
            "c.yaml",
            "network_name: LmnetV1\ntrainer: {epochs: 1, learning_rate_schedule: 2-step-decay}",
            "2 or more",
        ),
        ("c.py", "NETWORK_CLASS = LmnetV1Quantize", "short YAML form"),
        ("c.yaml", "BATCH_SIZE: 3", "full configuration"),
        ("c.yaml", "version: 2", "newer pare"),
        (
            "c.yaml",
            "trainer:\n  epoch: 3",
            "c.yaml:2: there is no setting 'trainer.epoch'; the nearest is 'trainer.epochs'",
        ),
        ("c.yaml", "trainer: {optimizer: sgd}", "Momentum or Adam"),
        ("c.yaml", "common: {image_size: 32}", "[height, width]"),
        ("c.yaml", "common: {data_augmentation: [Blurr]}", "the nearest is 'Blur'"),
        ("c.yaml", "network_name: LmnetV0Quantize", "take LmnetV1"),
        ("c.yaml", "network_name: LMFYolo\ntask_type: classification", "needs object_detection"),
        ("c.yaml", "network_name: LmnetV1\ndataset: {train_path: absent}", "does not exist"),
    ],
)
def test_bad_configurations_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in pare_error("experiment", "train", "-c", name, cwd=tmp_path)
    assert not (tmp_path / "saved").exists()


def test_the_first_versions_configuration_opens(tmp_path):
    result = pare(
        "experiment",
        "profile",
        "-c",
        ROOT / "tests" / "fixtures" / "experiment-1.yaml",
        cwd=tmp_path,
    )
    assert result["model_name"] == "LmnetV1Quantize" and result["image_size_width"] == 16
