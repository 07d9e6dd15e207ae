"""pare tune."""

import collections
import csv
import json

import pytest
import yaml
from harness import pare, pare_error, run
from search_support import kill_when


def setting(name, path):
    """--set reads references, as it does for `pare run`."""
    return ["--set", f"{name}={path}".replace("$", "${$}")]


def pruning(trained, out, *options):
    subject = ["prune", *setting("model", trained / "model.onnx")]
    return ["tune", *subject, "--metric", "macs", "--minimize", "-o", out, *options]


def training(trained, out):
    fixed = ["--set", "model=resnet14", *setting("data", trained / "images"), "--set", "epochs=8"]
    varied = ["--vary", "lr=log:0.0001:0.1", "--vary", "optimizer=sgd,adamw"]
    return [
        "tune",
        "train",
        *fixed,
        *varied,
        "--metric",
        "loss",
        "--minimize",
        "--trials",
        12,
        "-o",
        out,
    ]


def outcomes(runs):
    return [(each["trial"], each["rung"], each["values"], each["score"]) for each in runs]


@pytest.fixture(scope="module")
def halved(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("halved")
    return out, pare(*training(trained, out))


def test_the_best_of_each_rung_move_up_within_a_third_of_the_epochs(halved):
    _, result = halved
    rungs = collections.defaultdict(list)
    for each in result["trials"]:
        rungs[float(each["values"]["epochs"])].append(each)
    assert list(rungs) == [0.5, 2, 8] and len(rungs[0.5]) == 12
    assert (
        sum(epochs * len(runs) for epochs, runs in rungs.items()) == result["resource_spent"] <= 32
    )
    leaders = [min(runs, key=lambda each: each["score"]) for runs in rungs.values()]
    for leader, above in zip(leaders, (rungs[2], rungs[8]), strict=False):
        assert leader["trial"] in {each["trial"] for each in above}
    assert result["best"] == leaders[-1]
    assert [each["rung"] for each in result["trials"]].index(2) < 12, "promotion must not wait"


def test_a_range_is_covered_evenly(halved):
    first = [each["values"] for each in halved[1]["trials"] if each["rung"] == 1]
    decades = collections.Counter(f"{float(values['lr']):e}"[-1] for values in first)
    assert decades == {"2": 4, "3": 4, "4": 4}
    assert sum(values["optimizer"] == "sgd" for values in first) == 6


def test_the_best_configuration_gives_the_best_model_again(halved, tmp_path):
    out, result = halved
    rows = list(csv.DictReader((out / "trials.csv").read_text().splitlines()))
    assert [float(row["loss"]) for row in rows] == pytest.approx(
        [each["score"] for each in result["trials"]]
    )
    pare("run", out / "best.yaml", "--workdir", tmp_path)
    assert (tmp_path / "train/model.onnx").read_bytes() == (
        out / "best/train/model.onnx"
    ).read_bytes()
    assert "Trials" in (out / "report.html").read_text()


def test_a_killed_search_ends_the_same(halved, trained, tmp_path):
    command = training(trained, tmp_path)
    for count in (3, 9):
        kill_when(
            lambda state, least=count: len(state["trials"]) >= least,
            tmp_path / "search.json",
            *command,
        )
    assert outcomes(pare(*command)["trials"]) == outcomes(halved[1]["trials"])
    assert "another --seed" in pare_error(*command, "--seed", 1)


def test_choices_are_not_repeated_and_a_failure_costs_one_trial(trained, tmp_path):
    varied = ["--vary", "keep-macs=0.0001, 0.3, 0.6", "--vary", "importance=norm,effect"]
    result = pare(*pruning(trained, tmp_path, *varied))
    assert (
        len({tuple(each["values"].values()) for each in result["trials"]})
        == len(result["trials"])
        == 6
    )
    assert sum("cannot go below" in each.get("error", "") for each in result["trials"]) == 2
    assert result["best"]["values"]["keep-macs"] == "0.3"


def test_steps_before_the_varied_one_run_once(trained, tmp_path):
    steps = {
        "train": {"model": "resnet14", "data": "${data}", "epochs": 0.5},
        "prune": {"model": "${train.output}", "keep-macs": 0.5},
        "analyze": {"model": "${prune.output}"},
    }
    document = {"version": 1, "parameters": {"data": "images"}, "steps": steps}
    (trained / "tuned.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    options = [
        "--vary",
        "prune.granularity=uniform:1:8",
        "--metric",
        "analyze.params",
        "--trials",
        4,
    ]
    done = run("pare", "tune", trained / "tuned.yaml", *options, "-o", tmp_path, "--json")
    assert done.stderr.count("epoch 0.5/") == 1
    steps = sorted(
        int(each["values"]["prune.granularity"]) for each in json.loads(done.stdout)["trials"]
    )
    assert [(step - 1) // 2 for step in steps] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options, text",
    [
        ("--vary keep-mac=0.5", "did you mean"),
        ("--vary keep-macs=0.5,7", "keep-macs"),
        ("--vary keep-macs=log:0:1", "above 0"),
        ("--vary keep-macs", "NAME=a,b,c"),
        ("--vary keep-macs=0.5 --rungs 2", "needs --resource"),
    ],
)
def test_mistakes_are_found_before_any_trial(options, text, trained, tmp_path):
    assert text in pare_error(*pruning(trained, tmp_path, *options.split()), status=2)
    assert not (tmp_path / "work").exists()
