"""pare optimize, and the options of other commands that it builds on."""

import json
import shutil

import numpy as np
import onnx
import pytest
from foreign import Net
from harness import pare, pare_error, relative_error, run
from onnx import numpy_helper
from peers import check_file, run_onnxruntime, run_pare
from search_support import CLASSES, kill_when
from small_classifier import write_classifier, write_images

X = np.random.default_rng(0).normal(size=(4, 3, 16, 16)).astype(np.float32)


def command_for(trained, out, *options, data=None, pace=("--time-budget", "60s", "--epochs", 6)):
    inputs = [trained / "model.onnx", "--data", data or trained / "images"]
    return ["optimize", *inputs, "-o", out, *pace, *options]


@pytest.fixture(scope="module")
def searched(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("searched") / "the result"
    return out, pare(*command_for(trained, out, "--max-drop", 100, "--rounds", 2))


def test_the_best_is_the_fastest_that_meets_the_bound(searched, tmp_path):
    out, result = searched
    stages = {row["stage"]: row for row in result["stages"]}
    assert list(stages) == ["original", "int8", "round1", "round2"] and result["is_met"]
    assert result["best"] == min(stages, key=lambda name: stages[name]["latency_ms"]["median"])
    assert stages["round2"]["macs"] < stages["round1"]["macs"] < stages["original"]["macs"]
    side = stages[result["best"]]["size"]
    x = X[..., :side, :side].copy()
    expected = run_onnxruntime(check_file(out / "best.onnx"), x)
    assert relative_error(run_pare(out / "best.engine", x, folder=tmp_path)[0], expected) < 0.03
    front = {name for name, row in stages.items() if row["is_on_front"]} - {"original"}
    assert {path.stem for path in (out / "front").glob("*.engine")} == front != set()


def test_the_summary_and_the_report_first_tell_of_a_smaller_input(trained, tmp_path):
    """Pooling alone comes after the one layer, so only a smaller image can make this faster."""
    net = Net()
    pooled = net.means(net.op("Conv", "x", net.noise(4, 3, 7, 7) / 10, net.noise(4)))
    model = net.save(tmp_path / "m.onnx", net.op("Softmax", pooled), shape=("n", 3, 128, 128))
    options = ["--data", trained / "images", "--preprocess", "unit", "--max-drop", 100]
    options += ["--rounds", 1, "--epochs", 0.2, "--time-budget", "60s", "-o", tmp_path / "out"]
    summary = run("pare", "optimize", model, *options).stdout
    side = onnx.load(tmp_path / "out" / "best.onnx").graph.input[0].type.tensor_type.shape.dim[3]
    sentence = f"The input is now {side.dim_value}x{side.dim_value} pixels"
    assert side.dim_value < 128 and summary.startswith(sentence)
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.index(sentence) < page.index("<div class=cards>")


def test_the_verdict_is_that_of_the_other_half(searched, trained):
    out, result = searched
    command = ["evaluate", out / "best.engine", "--data", trained / "images"]
    first, second = (
        pare(*command, "--half", half, "--compare", trained / "model.onnx")
        for half in ("first", "second")
    )
    assert (np.add(first["confusion"], second["confusion"]) == pare(*command)["confusion"]).all()
    assert all(result[key] == second[key] for key in ("images", "top1", "drop", "drop_interval"))
    (best,) = (row for row in result["stages"] if row["stage"] == result["best"])
    assert (best["top1"], result["search_images"]) == (first["top1"], first["images"])


def test_the_pipeline_reproduces_the_best(searched, tmp_path):
    out, result = searched
    pare("run", out / "pipeline.yaml", "--workdir", tmp_path / "again")
    again = tmp_path / "again" / f"{result['best']}-quantize" / "model.onnx"
    assert again.read_bytes() == (out / "best.onnx").read_bytes()


def test_a_test_split_is_read_only_for_the_verdict(trained, tmp_path):
    for split in ("train", "val", "test"):
        write_images(tmp_path / "data" / split, 60, CLASSES, side=16)
    (tmp_path / "data" / "test" / CLASSES[0] / "broken.png").write_bytes(b"no image")
    options = ["--max-drop", 0.1, "--rounds", 1, "--keep-size"]
    done = run("pare", *command_for(trained, tmp_path / "out", *options, data=tmp_path / "data"))
    assert done.stderr.index("broken.png") > done.stderr.rindex("cautiously")
    assert "On 240 images that the search never saw" in done.stdout


def test_latency_threads_reach_the_engines_and_belong_to_the_search(trained, tmp_path):
    command = command_for(trained, tmp_path, "--max-drop", 100, "--rounds", 0)
    pare(*command, "--latency-threads", 3)
    assert "threads: 3" in (tmp_path / "pipeline.yaml").read_text()
    assert "--latency-threads" in pare_error(*command)


def test_too_few_images_vouch_for_no_change(trained, tmp_path):
    result = pare(*command_for(trained, tmp_path, "--max-drop", 0.1, "--rounds", 0))
    assert result["stages"][1]["drop"] <= 0.1 < result["stages"][1]["cautious_drop"]
    assert (result["best"], result["evidence"]) == ("original", "too few images")
    assert "too few images" in (tmp_path / "report.html").read_text()


def test_a_size_is_reached_without_labels(trained, tmp_path):
    (tmp_path / "photos").mkdir()
    for index, path in enumerate(sorted((trained / "images").rglob("*.png"))):
        shutil.copy(path, tmp_path / "photos" / f"{index}.png")
    out = tmp_path / "out"
    result = pare(
        *command_for(trained, out, "--max-size", "130 kB", "--rounds", 2, data=tmp_path / "photos")
    )
    assert max((out / name).stat().st_size for name in ("best.onnx", "best.engine")) <= 130_000
    assert "top1" not in result and result["images"] == 24 and result["agreement"] > 0.7
    assert result["drop"] == pytest.approx(100 - 100 * result["agreement"])
    assert "hold-out: true" in (out / "pipeline.yaml").read_text()


def test_a_model_keeps_the_classes_that_the_data_lacks(trained, tmp_path):
    shutil.copytree(
        trained / "images", tmp_path / "data", ignore=shutil.ignore_patterns(CLASSES[1])
    )
    options = ["--max-drop", 100, "--rounds", 1, "--keep-size"]
    result = pare(*command_for(trained, tmp_path / "out", *options, data=tmp_path / "data"))
    assert len(result["stages"]) == 3 and result["baseline"]["top1"] > 0.8
    assert run_onnxruntime(tmp_path / "out" / "best.onnx", X).shape == (len(X), len(CLASSES))


def test_a_budget_that_nothing_meets_keeps_the_nearest(trained, tmp_path):
    command = command_for(
        trained, tmp_path, "--max-latency", "0.001us", "--rounds", 1, "--keep-size"
    )
    done = run("pare", *command, "--json", status=1)
    result = json.loads(done.stdout)
    assert "no model meets the budget" in done.stderr and not result["is_met"]
    assert result["latency_ms"] == min(
        (row["latency_ms"] for row in result["stages"]), key=lambda times: times["median"]
    )
    assert {row["size"] for row in result["stages"]} == {16}
    assert "NOT met" in (tmp_path / "report.html").read_text()
    check_file(tmp_path / "best.onnx")


def untimed(candidates):
    return [
        {key: value for key, value in each.items() if not key.endswith("_ms")}
        for each in candidates
    ]


def test_a_killed_search_goes_on_with_its_round(trained, tmp_path):
    pace = ["--time-budget", "15s"]
    command = command_for(trained, tmp_path, "--max-drop", 100, "--rounds", 1, pace=pace)
    state = kill_when(
        lambda state: "epochs" in state.get("pending", {}).get("training", {}),
        tmp_path / "search.json",
        *command,
    )
    pare(*command)
    *earlier, last = json.loads((tmp_path / "search.json").read_text())["candidates"]
    assert untimed(earlier) == untimed(state["candidates"][:2])
    assert last.items() >= untimed([state.get("pending", {})])[0].items()
    # A quieter moment of the machine scales all the times alike.
    ratios = [
        each[0]["latency_ms"]["median"] / each[1]["latency_ms"]["median"]
        for each in (earlier, state["candidates"])
    ]
    assert ratios[0] == pytest.approx(ratios[1])
    assert "another --seed" in pare_error(*command, "--seed", 1)
    assert len(pare(*command, "--seed", 1, "--recreate", "--rounds", 0)["stages"]) == 2


def test_a_search_of_a_newer_version_is_refused(trained, tmp_path):
    command = command_for(trained, tmp_path, "--max-drop", 100, "--rounds", 0)
    (tmp_path / "pare-run.json").write_text('{"version": 1}')
    (tmp_path / "search.json").write_text('{"format": "pare optimize", "version": 2}')
    assert "newer pare" in pare_error(*command)


@pytest.mark.parametrize(
    "options, text",
    [
        ([], "give a budget"),
        (["--max-latency", 2], "its unit"),
        (["--max-size", "-1MB"], "above 0"),
    ],
)
def test_budgets_that_make_no_sense_are_refused(options, text, trained, tmp_path):
    assert text in pare_error(*command_for(trained, tmp_path / "out", *options), status=2)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(trained, tmp_path):
    (tmp_path / "best.onnx").write_text("mine")
    assert "other files" in pare_error(*command_for(trained, tmp_path, "--max-drop", 1), status=2)
    assert (tmp_path / "best.onnx").read_text() == "mine"


def test_dropping_a_block_equals_silencing_its_branch(trained, tmp_path):
    model = onnx.load(trained / "model.onnx")
    for tensor in model.graph.initializer:
        if tensor.name.removesuffix(".weight").removesuffix(".bias") in (
            "layer1.1.bn2",
            "layer3.0.bn2",
        ):
            tensor.CopyFrom(numpy_helper.from_array(0 * numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, tmp_path / "silent.onnx")
    command = ["prune", trained / "model.onnx", "-o", tmp_path / "short.onnx"]
    pare(*command, "--drop-block", "layer1.1.conv1", "--drop-block", "layer3.0.conv2")
    actual = run_onnxruntime(check_file(tmp_path / "short.onnx"), X)
    assert relative_error(actual, run_onnxruntime(tmp_path / "silent.onnx", X)) < 1e-5
    assert "no residual block" in pare_error(*command, "--drop-block", "conv1", status=2)


def test_a_width_is_kept_by_all_that_are_tied_to_its_layer(trained, tmp_path):
    command = ["prune", trained / "model.onnx", "-o", tmp_path / "narrow.onnx", "--width"]
    groups = pare(*command, "layer2.1.conv2=13")["groups"]
    (cut,) = (group for group in groups if group["filters"] != group["filters_before"])
    assert cut["filters"] == 13 and len(cut["layers"]) == 3
    for width, text in (
        ("fc=2", "keeps all"),
        ("conv1=17", "up to 16"),
        ("x=1", "no layer"),
        ("conv1", "conv1=32"),
    ):
        assert text in pare_error(*command, width, status=2)


def test_a_comparison_counts_the_images_on_which_models_differ(trained, tmp_path):
    pare("prune", trained / "model.onnx", "--keep-macs", 0.15, "-o", weak := tmp_path / "weak.onnx")
    data = ["--data", trained / "images", "--split", "all"]
    result = pare("evaluate", weak, *data, "--compare", trained / "model.onnx")
    before, after = (
        pare("predict", path, *data)["predictions"] for path in (trained / "model.onnx", weak)
    )
    right = np.array(
        [[item["class"] == item["label"] for item in each] for each in (before, after)]
    )
    losses = 100 * (right[0].astype(float) - right[1])
    reach = 1.96 * losses.std() / np.sqrt(len(losses))
    assert losses.mean() > 5 and result["drop"] == pytest.approx(losses.mean())
    assert result["drop_interval"] == pytest.approx(
        losses.mean() + np.array([-reach, reach]), abs=1
    )
    assert result["agreement"] == pytest.approx(
        np.mean([a["class"] == b["class"] for a, b in zip(before, after, strict=True)])
    )
    wrong = {item["image"]: item["class"] for item in after if item["class"] != item["label"]}
    assert len(result["mistakes"]) == 12
    assert all(wrong[item["image"]] == item["class"] for item in result["mistakes"])
    other = write_classifier(tmp_path / "other.onnx")
    assert "other classes" in pare_error("evaluate", weak, *data, "--compare", other)


def test_bench_times_two_models_in_one_call(trained):
    options = ["--compare", trained / "model.onnx", "--iterations", 7, "--no-processing"]
    result = pare("bench", write_classifier(trained / "other.onnx"), *options)
    baseline = result["baseline"]
    assert result["iterations"] == baseline["iterations"] == 7 and baseline["macs"] > result["macs"]
    medians = baseline["latency_ms"]["median"], result["latency_ms"]["median"]
    assert result["speedup"] == pytest.approx(medians[0] / medians[1])
