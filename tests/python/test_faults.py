"""Whatever goes wrong around a run, no output is damaged and no finished step is lost."""

import os
import random
import resource
import subprocess

import pytest
from fault_support import STEPS, Pipeline
from harness import BUILD, pare, pare_error


def quick_and_slow(quick, slow):
    return pytest.mark.parametrize("count", [quick, pytest.param(slow, marks=pytest.mark.slow)])


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path)


def attempt(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    return done.returncode, done.stderr.strip().rpartition("\n")[2]


@quick_and_slow(10, 100)
def test_random_kills(pipeline, count):
    pipeline.kill_at_random(count)


def test_a_disk_that_fills_up(pipeline):
    """A limit on each file's size fails a write in its middle, as a full disk does."""
    for size in (0, 100, 2000, 100_000, 310_000):
        pipeline.clear()

        def limit(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        status, message = attempt(pipeline.command, preexec_fn=limit)
        assert status == 1 and "cannot write" in message and "File too large" in message
        assert not list(pipeline.run_folder.rglob("*.partial"))
        pipeline.check_that_it_resumes()


@pytest.mark.parametrize("name, mode", [(".", 0o555), ("export/step.json", 0)])
def test_what_may_not_be_written_or_read(pipeline, name, mode):
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    pare(*pipeline.arguments)
    (pipeline.run_folder / name).chmod(mode)
    status, message = attempt([*as_user, *pipeline.command])
    (pipeline.run_folder / name).chmod(0o755)
    assert status == 1 and "Permission denied" in message
    pipeline.check_what_is_left(set(STEPS))
    pipeline.check_that_it_resumes()


@quick_and_slow(10, 300)
@pytest.mark.parametrize("has_finished", [False, True])
def test_an_allocation_that_fails(pipeline, has_finished, count):
    def fail(number):
        if not has_finished:
            pipeline.clear()
        preload = {"LD_PRELOAD": BUILD / "libfailing_allocation.so"}
        environment = os.environ | preload | {"FAILING_ALLOCATION": str(number)}
        return attempt(pipeline.command, env=environment)

    pare(*pipeline.arguments)
    total = int(fail(0)[1])
    failure_count = 0
    for number in random.Random(count).sample(range(1, total), count):
        status, message = fail(number)
        assert status == 0 or (status == 1 and "memory" in message), (number, status, message)
        failure_count += status
        pipeline.check_what_is_left(set(STEPS) if has_finished else set())
        pipeline.check_that_it_resumes()
    assert failure_count > count / 4


def test_two_runs_in_one_folder(pipeline):
    jobs = [subprocess.Popen(pipeline.command, stderr=subprocess.PIPE, text=True) for _ in range(4)]
    endings = [(job.communicate()[1], job.returncode) for job in jobs]
    assert all(status == 0 or "another run is using" in text for text, status in endings)
    pipeline.check_what_is_left(set(STEPS))
    pipeline.check_that_it_resumes()


def test_two_trainings_of_one_output(pipeline, tmp_path):
    command = ["train", "resnet8", "--data", tmp_path / "data", "-o", tmp_path / "m.onnx"]
    endless = [BUILD / "pare", *command, "--threads", "1", "--epochs", "100000"]
    with subprocess.Popen(endless, stderr=subprocess.PIPE) as job:
        try:
            assert any(line.startswith(b"epoch 2/") for line in job.stderr)
            assert "another run is training" in pare_error(*command)
        finally:
            job.kill()
