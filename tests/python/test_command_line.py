"""What every command shares: arguments, help, exit status and signals."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import unicodedata

import pytest
from harness import BUILD, ROOT, pare, pare_error, run
from small_classifier import write_classifier, write_images


def command_names():
    return re.findall(r"^  ([a-z]+) ", run("pare", "--help").stdout, re.MULTILINE)


def test_every_command_has_help_and_is_documented():
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert {"init", "run", "evaluate", "predict", "info"} <= set(command_names())
    for name in set(command_names()) - {"tao"}:
        text = run("pare", name, "--help").stdout
        assert f"usage: pare {name}" in text and "--threads" in text and "--json" in text
        assert run("pare", "help", name).stdout == text
        assert f"`{name}`" in manual


def test_info_describes_the_build():
    info = pare("info")
    assert run("pare", "--version").stdout == f"pare {info['version']}\n"
    assert "Conv" in info["operators"] and "resnet18" in info["architectures"]
    assert info["backends"][0]["available"]
    capped = pare("info", env={"PARE_ISA": "portable"})
    assert (capped["features"], capped["kernels"]) == ([], "portable")
    assert info["cpu"] in run("pare", "info").stdout


@pytest.mark.parametrize(
    "words", [["--threads", "3"], ["--threads=3"], ["--threads=1", "-threads", "3"]]
)
def test_spellings_of_an_option(words):
    assert pare("info", *words)["threads"] == 3


@pytest.mark.parametrize(
    "words, message",
    [
        ("evalaute", "no command 'evalaute'; did you mean 'evaluate'?"),
        ("info --jsno", "did you mean '--json'?"),
        ("info -x", "no option '-x'"),
        ("info extra", "does not expect the argument 'extra'"),
        ("info --threads", "--threads needs a value"),
        ("info --threads --json", "--threads needs a value"),
        ("info --threads -1", "a whole number from 0 up to 1024, not '-1'"),
        ("info --threads 2x", "not '2x'"),
        ("info --threads=", "not ''"),
        ("info --threads 99999999999999999999", "a whole number"),
        ("evaluate", "evaluate needs MODEL"),
        ("evaluate m.onnx", "evaluate needs --data"),
        ("evaluate m.onnx --dta d", "did you mean '--data'?"),
        ("evaluate m.onnx --data d --split tset", "did you mean 'test'?"),
        ("evaluate m.onnx --data d --strict=maybe", "true or false"),
        ("predict m.onnx", "exactly one of"),
        ("predict m.onnx a.png --data d", "exactly one of"),
        ("predict m.onnx a.png --split val", "--split goes with --data"),
        ("predict m.onnx --input x.npy", "--input needs -o"),
        ("predict m.onnx --input x.npy -o out --top 2", "--top is for images"),
    ],
)
def test_wrong_usage_exits_with_2(words, message):
    assert message in pare_error(*words.split(), status=2)


def test_a_failure_is_one_line_and_with_json_one_object(tmp_path):
    done = run(
        "pare", "evaluate", "--data", ".", "--json", "--", "-no.onnx", status=1, cwd=tmp_path
    )
    assert done.stderr == f"pare: {json.loads(done.stdout)['error']}\n"
    assert "'-no.onnx'" in done.stderr


def test_an_output_that_is_an_input_is_refused(tmp_path):
    model = write_classifier(tmp_path / "m.onnx")
    (tmp_path / "link").symlink_to(model)
    message = pare_error("predict", model, tmp_path, "-o", tmp_path / "link", status=2)
    assert "--output is the input" in message


def test_a_result_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BUILD / "pare", "info"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"cannot write the result" in done.stderr


@pytest.fixture
def long_job(tmp_path):
    """Starts a prediction that would take far longer than a test waits."""
    model = write_classifier(tmp_path / "m.onnx", side=1024, is_described=False)
    images = write_images(tmp_path / "data", count=20)
    jobs = []

    def start(stderr):
        arguments = ["predict", model, *[images] * 200, "-o", tmp_path / "out", "--threads=1"]
        arguments += ["--preprocess", "imagenet"]
        environment = os.environ | {"TERM": "xterm"}
        jobs.append(subprocess.Popen([BUILD / "pare", *arguments], stderr=stderr, env=environment))
        return jobs[0]

    yield start
    jobs[0].kill()
    jobs[0].wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_step_and_leaves_no_partial_file(long_job, tmp_path, number):
    job = long_job(subprocess.PIPE)
    assert b"stores no preprocessing" in job.stderr.readline()
    job.send_signal(number)
    assert job.communicate()[1].endswith(b"interrupted\n") and job.returncode == 1
    assert list(tmp_path.glob("out/*")) == []


def test_a_second_signal_ends_the_process(long_job):
    job = long_job(subprocess.PIPE)
    job.stderr.readline()
    for number in signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT:
        job.send_signal(number)
    assert job.wait() in (-signal.SIGINT, -signal.SIGTERM)


def test_a_terminal_gets_a_bar_that_fits_it(long_job):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
    long_job(theirs)
    os.close(theirs)
    seen = b""
    while not (bar := re.search(rb"\r(predict \[.*?)\x1b\[K", seen)):
        seen += os.read(ours, 4096)
    os.close(ours)
    assert b" left" in bar[1] and len(bar[1]) < 60


def test_no_name_reaches_the_terminal_raw(tmp_path):
    damaged = b"\x1b[2J\x7f\xc2\x9b\xff\nX"
    whole = write_classifier(tmp_path / "m.onnx", classes=["\x1b\x7f\x9b\nX", "b"]).read_bytes()
    model = tmp_path / os.fsdecode(damaged + b".onnx")
    model.write_bytes(whole.replace(b"features", damaged[:8]).replace(b"filters", damaged[3:]))
    (tmp_path / "unknown.onnx").write_bytes(whole.replace(b"GlobalAver", damaged))
    images = write_images(tmp_path / "images", 1, ["b"])
    pixels = ["--mean", 0, "--std", 1]

    def printed(*arguments, status=0):
        done = subprocess.run([BUILD / "pare", *map(str, arguments)], capture_output=True)
        text = (done.stdout + done.stderr).decode()
        assert done.returncode == status, text
        assert {letter for letter in text if unicodedata.category(letter) == "Cc"} == {"\n"}
        assert "\nX" not in text
        return done.stdout

    for form in ([], ["--json"]):
        printed("analyze", model, *form)
        printed("analyze", tmp_path / "unknown.onnx", *form, status=1)
        printed("compile", model, *pixels, "--no-tune", "-o", model.with_suffix(".engine"), *form)
        answers = printed("predict", model, images / "b" / "0.png", *pixels, *form)
    names = {row["class"] for row in json.loads(answers)["predictions"][0]["top"]}
    assert names == {"\x1b\x7f\x9b\nX", "b"}
