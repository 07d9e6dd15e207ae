"""Segmenters, through every step."""

import json

import numpy as np
import pytest
import shapes
from emitted import engine_context, library_context
from harness import import_peer, pare, pare_error, relative_error
from onnx import TensorProto, helper
from peers import check_file, run_onnxruntime, run_pare
from PIL import Image
from shapes import CLASSES, put
from small_classifier import save_graph
from test_report import look_at
from train_support import MEAN, PLAIN, SCALE, export, set_preprocessing, weights_of


def test_miou_is_that_of_the_written_masks(segmenter, tmp_path):
    model, data = segmenter / "model.onnx", ["--data", segmenter / "data"]
    result = pare("evaluate", model, *data)
    pare("predict", model, *data, "-o", tmp_path)
    confusion = np.zeros((3, 3), int)
    for answer in json.loads((tmp_path / "predictions.json").read_text())["predictions"]:
        truth = np.array(Image.open(answer["image"].replace("images", "masks")))
        found = np.array(Image.open(answer["mask"]))
        np.add.at(confusion, (truth[truth != 255], found[truth != 255]), 1)
        first = answer["classes"][0]
        assert first["share"] == pytest.approx(np.mean(found == first["index"]))
        assert Image.open(answer["picture"]).size == (80, 64)
    overlaps = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
    assert result["confusion"] == confusion.tolist() and result["miou"] > 0.7
    assert [row["iou"] for row in result["classes"]] == pytest.approx(overlaps)
    assert result["miou"] == pytest.approx(overlaps.mean())
    assert result["pixel_accuracy"] == pytest.approx(confusion.trace() / confusion.sum())


def test_masks_are_the_best_of_the_interpolated_scores(segmenter, tmp_path):
    torch = import_peer("torch")
    model = segmenter / "model.onnx"
    check_file(model)
    pare("compile", model, "-o", tmp_path / "m.engine")
    pare("compile", model, "--emit", "library", "--name", "painter", "-o", tmp_path)
    picture = Image.open(min((segmenter / "data" / "val" / "images").iterdir()))
    for context in (
        engine_context(tmp_path / "m.engine", (1, 3, 32, 32)),
        library_context(tmp_path / "libpainter.so", (1, 3, 32, 32)),
    ):
        x = context.set_image(np.array(picture))
        scores = run_onnxruntime(model, x)
        assert relative_error(context.run(x), scores.ravel()) < 1e-4
        for size in ((64, 80), (301, 517), (9, 20)):
            wanted = torch.nn.functional.interpolate(torch.tensor(scores), size, mode="bilinear")
            assert np.mean(context.mask(size[1], size[0]) == wanted[0].argmax(0).numpy()) > 0.999

    pare("compile", model, "--crop-fraction", 1, "-o", tmp_path / "crop.engine")
    context = engine_context(tmp_path / "crop.engine", (1, 3, 32, 32))
    context.run(x)
    is_unseen = context.mask(80, 64) == 255
    assert is_unseen[:, :8].all() and is_unseen[:, 72:].all() and not is_unseen[:, 8:72].any()


def test_a_foreign_network_trains_as_in_pytorch(tmp_path):
    torch = import_peer("torch")
    torch.manual_seed(0)
    nn, random = torch.nn, np.random.default_rng(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.ReLU(),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(8, 3, 3, padding=1),
    )
    model, weights = tmp_path / "source.onnx", [0.5, 2, 1]
    export(network, model, 16)
    set_preprocessing(model, 16)
    pixels = random.integers(0, 256, (4, 16, 16, 3), dtype=np.uint8)
    masks = random.choice(np.array([0, 1, 2, 255], np.uint8), (4, 16, 16))
    masks[3] = 255
    scenes = {
        str(index): (Image.fromarray(pixels[index]), Image.fromarray(masks[index]), [])
        for index in range(4)
    }
    mirrored = {"0": (Image.fromarray(pixels[0, ::-1]), Image.fromarray(masks[0, ::-1]), [])}
    shapes.write_mask_folders(tmp_path / "data", {"train": scenes, "val": mirrored})
    x = torch.tensor(((pixels - np.array(MEAN)) * SCALE).transpose(0, 3, 1, 2), dtype=torch.float32)
    loss = nn.functional.cross_entropy(
        network(x), torch.tensor(masks).long(), torch.tensor(weights), ignore_index=255
    )
    loss.backward()
    options = [*PLAIN, "--color-jitter", 0, "--momentum", 0, "--weight-decay", 0, "--lr", 1]
    options += [
        "--precision",
        "fp32",
        "--epochs",
        1,
        "--no-restore-batch-norm",
        "--task",
        "segment",
    ]
    options += ["--class-weights", ",".join(map(str, weights)), "-o", tmp_path / "m.onnx"]
    result = pare("train", model, "--data", tmp_path / "data", *options)
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-5)
    before, after = weights_of(model), weights_of(tmp_path / "m.onnx")
    for name, parameter in network.named_parameters():
        assert relative_error(before[name] - after[name], parameter.grad.numpy()) < 1e-3


def test_a_new_head_reaches_through_a_resize_to_fixed_sizes(segmenter, tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["small"], strides=[2, 2]),
        helper.make_node("Resize", ["small", "", "", "sizes"], ["y"], mode="linear"),
    ]
    weights = {"w": np.full((5, 3, 2, 2), 0.1, np.float32), "sizes": np.array([1, 5, 16, 16])}
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 16, 16])]
        for name, channels in (("x", 3), ("y", 5))
    ]
    source, model = save_graph(tmp_path / "five.onnx", nodes, *ports, weights), tmp_path / "m.onnx"
    options = ["--task", "segment", "--data", segmenter / "data", "--max-steps", 1]
    pare("train", source, *options, "-o", model)
    assert run_onnxruntime(model, np.zeros((1, 3, 16, 16), np.float32)).shape == (1, 3, 16, 16)


@pytest.mark.parametrize("name", ["unet_resnet18", "unet_mobilenet_v2"])
def test_backbones_give_a_score_for_each_pixel(name, segmenter, tmp_path):
    command = [
        "train",
        name,
        "--data",
        segmenter / "data",
        "--max-steps",
        1,
        "-o",
        tmp_path / "m.onnx",
    ]
    assert "multiples of 32" in pare_error(*command, "--size", 100)
    pare(*command)
    x = np.random.default_rng(0).normal(size=(2, 3, 64, 96)).astype(np.float32)
    (scores,) = run_pare(tmp_path / "m.onnx", x, folder=tmp_path)
    assert scores.shape == (2, 3, 64, 96)
    assert relative_error(scores, run_onnxruntime(tmp_path / "m.onnx", x)) < 1e-4


def test_a_pipeline_prunes_quantizes_and_reports(segmenter, tmp_path):
    assert pare("init", "--data", segmenter / "data", cwd=tmp_path)["task"] == "segment"
    text = (tmp_path / "pipeline.yaml").read_text()
    start, end = text.index("  # Weights trained"), text.index("  # Fit them")
    source = str(segmenter / "model.onnx")
    put(tmp_path / "pipeline.yaml", (text[:start] + text[end:]).replace("${pull.output}", source))
    settings = ["--set", "dense.epochs=1", "--set", "pruned.epochs=4"]
    stages = pare("run", "pipeline.yaml", *settings, cwd=tmp_path)["stages"]
    assert stages[-1]["macs"] <= stages[0]["macs"] / 2 and stages[-1]["miou"] > 0.65
    check_file(tmp_path / "pipeline.run" / "quantize" / "model.onnx")
    seen = look_at(tmp_path / "pipeline.run" / "report.html", tmp_path)
    assert any(card.startswith("mIoU") for card in seen["cards"])
    assert [row[0] for row in seen["tables"][-2]] == ["Class", "ground", *CLASSES]
    assert set(seen["pictures"]) == {480}


def test_recipes_tuning_and_searches(segmenter, tmp_path):
    model, data = segmenter / "model.onnx", ["--data", segmenter / "data"]
    recipe = """modifiers:
  - !EpochRangeModifier {start_epoch: 0, end_epoch: 4}
  - !GMPruningModifier {params: __ALL_PRUNABLE__, init_sparsity: 0.1, final_sparsity: 0.5,
      start_epoch: 0, end_epoch: 2, update_frequency: 0.5}
  - !QuantizationModifier {start_epoch: 3}
"""
    options = ["--recipe", put(tmp_path / "recipe.yaml", recipe), "-o", tmp_path / "m.onnx"]
    result = pare("train", model, *data, *options)
    assert result["quantized"] and result["sparsity"] > 0.45 and result["miou"] > 0.65
    layers = pare("analyze", model, *data, "--sensitivity", "--levels", "0.3,0.9", "--subset", 2)
    few, many = layers["sensitivity"]["layers"][1]["levels"]
    assert 0 < few["loss"] < many["loss"]

    settings = [f"--set=model={model}", f"--set=data={segmenter / 'data'}", "--set=epochs=1"]
    tuned = pare(
        "tune", "train", *settings, "--vary=lr=0.001,5", "--rungs=1", "-o", tmp_path / "tuned"
    )
    assert tuned["metric"] == "miou" and tuned["best"]["values"]["lr"] == "0.001"

    options = ["--max-drop", 50, "--rounds", 1, "--epochs", 2, "--time-budget", "60s"]
    images = segmenter / "data" / "train" / "images"
    result = pare("optimize", model, "--data", images, *options, "-o", tmp_path / "out")
    assert result["is_met"] and 0.5 < result["agreement"] <= 1


def test_a_batch_weighs_each_class_by_one_minus_its_share(tmp_path):
    splits = shapes.make_scenes(4, 1)
    shapes.write_mask_folders(tmp_path / "data", splits)
    pixels = np.concatenate([np.ravel(mask) for _, mask, _ in splits["train"].values()])
    weights = ",".join(str(1 - share) for share in np.bincount(pixels) / pixels.size)

    def first_loss(*options):
        plain = [
            "--no-flip",
            "--min-crop",
            0,
            "--color-jitter",
            0,
            "--batch-size",
            4,
            "--size",
            160,
        ]
        command = ["train", "resnet8", "--data", "data", "--max-steps", 1, "--no-validate", *plain]
        return pare(*command, *options, "--recreate", "-o", "m.onnx", cwd=tmp_path)["loss"]

    balanced = first_loss("--balance-batches")
    assert balanced == pytest.approx(first_loss("--class-weights", weights), rel=2e-3)
    assert balanced != pytest.approx(first_loss("--no-balance-classes"), rel=1e-2)
