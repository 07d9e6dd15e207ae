"""Conditions, and the steps that run a program, read figures and copy."""

import json
import sys

import numpy as np
import pytest
import yaml
from harness import pare, pare_error, run

ECHO = [sys.executable, "-c", "import json, sys; print(json.dumps({'got': sys.argv[1:]}))"]


def write_pipeline(folder, steps, **parameters):
    path = folder / "p.yaml"
    content = {"version": 1, "parameters": parameters, "steps": steps}
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


def statuses(*arguments):
    return {step["name"]: step["status"] for step in pare("run", *arguments)["steps"]}


def test_arguments_stay_text_and_results_pass_on(tmp_path):
    words = ["a b", "$(touch x); `touch y`", "*", "", "--json", "é'\""]
    steps = {
        "first": {"command": "execute", "arguments": ECHO + words},
        "second": {"command": "execute", "arguments": [*ECHO, "<${first.json.got.0}>"]},
        "where": {"command": "execute", "arguments": ["pwd"]},
    }
    first, second, where = pare("run", write_pipeline(tmp_path, steps))["steps"]
    assert first["result"]["json"]["got"] == words and second["result"]["json"]["got"] == ["<a b>"]
    assert where["result"]["text"] == str(tmp_path)
    assert json.loads((tmp_path / "p.run" / "first" / "stdout.txt").read_text()) == {"got": words}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.run", "p.yaml"]


def test_a_program_is_skipped_only_if_it_declares_outputs(tmp_path):
    (tmp_path / "in.txt").write_text("1 2 3")
    make = {"arguments": ["cp", "in.txt", "made.txt"], "input": "in.txt", "output": "made.txt"}
    steps = {
        "make": {"command": "execute"} | make,
        "plain": {"command": "execute", "arguments": ["cp", "in.txt", "undeclared.txt"]},
        "figures": {"source": "undeclared.txt"},
    }
    path = write_pipeline(tmp_path, steps)
    assert set(statuses(path).values()) == {"ran"}
    assert statuses(path) == {"make": "skipped", "plain": "ran", "figures": "skipped"}
    (tmp_path / "in.txt").write_text("4 5 6")
    assert set(statuses(path).values()) == {"ran"}


@pytest.mark.parametrize(
    "options, expected",
    [
        (["--", "false"], "'false' failed with status 1"),
        (["--", "no-such-program"], "cannot run 'no-such-program'"),
        (["--", "ls -l"], "each argument as an item of a list"),
        (["--timeout", 0.1, "--", "sleep", 60], "ran past the timeout"),
        (["--output", "never", "--", "true"], "did not write 'never'"),
    ],
)
def test_a_program_that_fails(tmp_path, options, expected):
    assert expected in pare_error("execute", *options, cwd=tmp_path)


@pytest.mark.parametrize(
    "text, options",
    [
        ("latency_ms mean 1.570 median 1.560 max 2.400 min 1.500 90percent 1.580", []),
        (
            "\ufeffThroughput: 630.5 qps\r\nEnqueue Time: min = 0.1 ms, mean = 0.2 ms\r\n"
            "Latency: min = 1.5 ms, max = 2.4 ms, mean = 1.57 ms, median = 1.56 ms, "
            "percentile(90%) = 1.58 ms, percentile(99%) = 2 ms\r\n",
            ["--line", "Latency:"],
        ),
        (
            '{"Mean": 157e-2,\n"median": 1.56, "a_min": 9, "min": 1.5, "max": 2.4, "p90": 1.58}',
            [],
        ),
    ],
    ids=["plain", "trtexec", "json"],
)
def test_figures_are_read_by_name(tmp_path, text, options):
    (tmp_path / "log").write_text(text)
    expected = {"mean": 1.57, "median": 1.56, "min": 1.5, "max": 2.4, "p90": 1.58}
    assert pare("figures", tmp_path / "log", *options) == expected


def test_figures_of_a_list(tmp_path):
    values = np.random.default_rng(0).normal(size=37)
    (tmp_path / "log").write_text("seconds\n" + "\n".join(map(str, values)))
    expected = {"mean": values.mean(), "median": np.median(values), "min": values.min()}
    expected |= {"max": values.max(), "p90": np.percentile(values, 90), "count": 37}
    assert pare("figures", tmp_path / "log") == pytest.approx(expected)
    assert "no numbers" in pare_error("figures", tmp_path / "log", "--line", "seconds")
    (tmp_path / "log").write_text("run,seconds\n1,0.5\n2,0.7\n")
    assert "columns of a table" in pare_error("figures", tmp_path / "log")


def conditional(tmp_path, condition):
    (tmp_path / "log").write_text("mean 2")
    steps = {
        "copy": {"if": condition, "source": "log", "output": "out/"},
        "figures": {"source": "log"},
        "after": {"command": "figures", "source": "${copy.path}"},
    }
    return write_pipeline(tmp_path, steps, word="a < b", wanted=None)


@pytest.mark.parametrize(
    "condition, holds",
    [
        ("${figures.mean} >= 2", True),
        ("${figures.mean}>2", False),
        ("1e1 > ${figures.mean}", True),
        ("${figures.mean} == 2.00", True),
        (["${figures.mean} <= 2", "${figures.mean} != 2"], False),
        ("${word} == a < b", True),
        ("${wanted}", False),
        (True, True),
    ],
)
def test_conditions(tmp_path, condition, holds):
    path = conditional(tmp_path, condition)
    expected = "ran" if holds else "left out"
    assert statuses(path) == {"figures": "ran", "copy": expected, "after": expected}
    assert (tmp_path / "out" / "log").exists() == holds
    again = statuses(tmp_path / "p.run" / "resolved.yaml", "--workdir", tmp_path / "again")
    assert again["after"] == expected
    assert statuses(path, "--set", "copy.if=yes")["after"] != "left out"


@pytest.mark.parametrize(
    "condition, expected",
    [
        ("${figures.mean} > fast", "p.yaml:7: '>' compares numbers, and 'fast' is none"),
        ("${figures.meen} > 1", "did you mean 'mean'"),
        ("1 = 1", "a condition is true, false, or two values"),
        ("${after.mean} > 1", "cannot run before it"),
    ],
)
def test_wrong_conditions_stop_the_run_before_it_starts(tmp_path, condition, expected):
    assert expected in pare_error("run", conditional(tmp_path, condition), status=2)
    assert not (tmp_path / "p.run").exists()


def test_one_step_at_a_time(tmp_path):
    path = conditional(tmp_path, "${figures.mean} > 1")
    assert "step 'figures': it has not finished" in pare_error("run", path, "--only", "copy")
    for name in ("figures", "copy"):
        assert statuses(path, "--only", name)[name] == "ran"
    assert "step 'after': it has not finished" in pare_error("run", path, "--collect")
    assert "Done" in run("pare", "run", path, "--only", "after").stdout
    assert set(statuses(path, "--collect").values()) == set(statuses(path).values()) == {"skipped"}
    (tmp_path / "log").write_text("mean 3")
    assert "step 'figures': its result is out of date" in pare_error("run", path, "--collect")


def test_copying_a_folder_keeps_what_was_there(tmp_path):
    (tmp_path / "from" / "empty").mkdir(parents=True)
    (tmp_path / "to").mkdir()
    (tmp_path / "to" / "mine").write_text("mine")
    (tmp_path / "from" / "é b").write_text("one")
    (tmp_path / "from" / "link").symlink_to("é b")
    (tmp_path / "from" / "é b").chmod(0o700)
    pare("copy", "from/", "-o", "to", cwd=tmp_path)
    assert (tmp_path / "to" / "é b").stat().st_mode & 0o777 == 0o700
    found = {path.name: path.is_dir() or path.read_text() for path in (tmp_path / "to").iterdir()}
    assert found.pop(".pare-written")
    assert found == {"mine": "mine", "é b": "one", "link": "one", "empty": True}
    assert "within" in pare_error("copy", "from", "-o", "from/in", status=2, cwd=tmp_path)
