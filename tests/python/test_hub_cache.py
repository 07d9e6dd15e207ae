"""The hub's commits, shared cache and retries, and its names as models, on a server of our own."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from urllib.parse import unquote

import pytest
import safetensors.numpy
from data_jobs import resnet8_weights
from harness import BUILD, import_peer, pare, run
from small_classifier import write_images

NAME = "owner/tiny"
FIRST, SECOND = "a" * 40, "b" * 40
CONFIG = {"architecture": "resnet8", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `commits` through `refs`. `mishaps` are, for each file, what goes wrong next.

    Like some mirrors, it says what a file is only when asked for the headers alone.
    """

    def do_GET(self):
        server = self.server
        revision, file = map(unquote, self.path.split("/")[-2:])
        is_head = self.command == "HEAD"
        if not is_head or file == "config.json":
            server.requests.append((revision, file, self.headers.get("Range")))
        server.tokens.add(self.headers.get("Authorization"))
        commit = server.refs.get(revision, revision)
        body = (
            server.commits.get(commit, {}).get(file) if f"/{NAME}/resolve/" in self.path else None
        )
        mishap = None
        if server.mishaps.get(file) and is_head == (file == "config.json"):
            mishap = server.mishaps[file].pop(0)
        server.refs |= server.moves
        if body is None or mishap in (429, 503):
            return self.answer(mishap or 404, {"Retry-After": 0}, b"")
        tag = (hashlib.sha1 if file.endswith(".json") else hashlib.sha256)(body).hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{tag}"'} if is_head or server.repeats else {}
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if mishap != "whole" else 0
        if start >= len(body):
            return self.answer(416, {}, b"")
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        self.answer(206 if start else 200, headers, body[start:], 1000 if mishap == "cut" else None)

    def do_HEAD(self):
        return self.answer(405, {}, b"") if self.server.repeats else self.do_GET()

    def answer(self, status, headers, body, sent=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    server.repeats = False  # Whether it says all along with the file, and refuses HEAD.
    weights = resnet8_weights(tmp_path)
    changed = weights | {"fc.bias": weights["fc.bias"] + 1}
    server.commits = {
        commit: {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": content}
        for commit, content in zip(
            (FIRST, SECOND), map(safetensors.numpy.save, (weights, changed)), strict=True
        )
    }
    server.refs = {"main": FIRST, "refs/pr/1": SECOND}
    server.requests, server.tokens, server.mishaps, server.moves = [], set(), {}, {}
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "XDG_CACHE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    server.cache = tmp_path / "home/.cache/huggingface/hub/models--owner--tiny"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def pull(name=NAME, **variables):
    pare("pull", name, "-o", "m.onnx", env=variables)
    with open("m.onnx", "rb") as file:
        return file.read()


def failure(*arguments, **variables):
    return run(
        "pare", *(arguments or ["pull", NAME, "-o", "m.onnx"]), status=1, env=variables
    ).stderr


def ranges_asked(hub):
    return [start for _, file, start in hub.requests if file == "model.safetensors"]


@pytest.mark.parametrize("repeats", [False, True])
def test_all_files_come_from_one_commit(hub, repeats):
    hub.moves, hub.repeats = {"main": SECOND}, repeats
    first = pull()
    assert hub.requests[0][0] == "main" and {item[0] for item in hub.requests[1:]} == {FIRST}
    assert pull() == pull(f"{NAME}@refs/pr/1") != first
    assert (hub.cache / "refs/refs/pr/1").read_text() == SECOND

    hub.requests.clear()
    assert pull(f"{NAME}@{FIRST}") == first and hub.requests == []


def test_offline_and_with_the_hub_down(hub):
    assert "HF_HUB_OFFLINE" in failure(HF_HUB_OFFLINE="1")
    assert hub.requests == []
    first = pull()
    hub.requests.clear()
    assert pull(HF_HUB_OFFLINE="True") == first and hub.requests == []
    hub.mishaps["config.json"] = [503]
    assert pull() == first and len(hub.requests) == 1


@pytest.mark.slow
def test_the_cache_is_shared_with_huggingface_hub(hub):
    import_peer("huggingface_hub")

    def download(revision, **variables):
        program = "import huggingface_hub as hub\nfor file in 'config.json', 'model.safetensors':\n"
        program += f"    print(hub.hf_hub_download({NAME!r}, file, revision={revision!r}))"
        command = [sys.executable, "-c", program]
        return subprocess.check_output(command, env=os.environ | variables, text=True).split()

    first = pull()
    with open(download("main", HF_HUB_OFFLINE="1")[1], "rb") as file:
        assert file.read() == hub.commits[FIRST]["model.safetensors"]
    download("refs/pr/1")
    assert pull(f"{NAME}@refs/pr/1", HF_HUB_OFFLINE="1") != first


def test_a_blob_is_kept_once_and_checked(hub):
    pull()
    (blob,) = (path for path in hub.cache.glob("blobs/*") if len(path.name) == 64)
    inode = blob.stat().st_ino
    hub.commits[SECOND] = hub.commits[FIRST]
    first = pull(f"{NAME}@refs/pr/1")
    assert ranges_asked(hub) == [None]
    assert blob.stat().st_ino == inode and len(list(hub.cache.glob("blobs/*"))) == 2
    blob.write_bytes(blob.read_bytes()[:-4] + b"junk")
    assert pull() == first and blob.read_bytes() == hub.commits[FIRST]["model.safetensors"]


def test_a_busy_hub_is_asked_again_and_a_broken_transfer_goes_on(hub):
    hub.mishaps = {"config.json": [429, 429], "model.safetensors": [429, "cut", "cut", 503]}
    pull()
    assert ranges_asked(hub) == [None, None, "bytes=1000-", "bytes=2000-", "bytes=2000-"]


@pytest.mark.parametrize("mishaps", [[], ["whole"]])
def test_a_later_run_goes_on_from_what_came(hub, mishaps):
    hub.mishaps["model.safetensors"] = ["cut", *[503] * 5, *mishaps]
    assert "503; try again later" in failure()
    hub.requests.clear()
    pull()
    assert ranges_asked(hub) == ["bytes=1000-"] and not list(hub.cache.rglob("*.incomplete"))


@pytest.mark.parametrize("size", [10, 10**7])
def test_a_damaged_start_is_not_kept(hub, size):
    (hub.cache / "blobs").mkdir(parents=True)
    (hub.cache / f"blobs/{FIRST}-model.safetensors.incomplete").write_bytes(bytes(size))
    if size == 10:
        assert "SHA-256" in failure()
    pull()


def test_the_token_file_and_a_tilde(hub, tmp_path):
    (tmp_path / "home/hf").mkdir(parents=True)
    (tmp_path / "home/hf/token").write_text("hf_made_up\n")
    pull(HF_HOME="~/hf")
    assert hub.tokens == {"Bearer hf_made_up"} and not (tmp_path / "~").exists()
    assert (tmp_path / "home/hf/hub/models--owner--tiny/refs/main").exists()
    pull(HF_HOME="~/hf", HF_HUB_CACHE="~/other", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert None in hub.tokens and (tmp_path / "home/other/models--owner--tiny").exists()


def test_shards_on_the_hub(hub):
    whole = pull()
    weights = safetensors.numpy.load(hub.commits[FIRST]["model.safetensors"])
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    files = hub.commits[SECOND]
    del files["model.safetensors"]
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    for shard in ("model-0.safetensors", "model-1.safetensors"):
        assert f"the shard {shard} is missing" in failure(
            "pull", f"{NAME}@{SECOND}", "-o", "x.onnx"
        )
        part = {name: value for name, value in weights.items() if places[name] == shard}
        files[shard] = safetensors.numpy.save(part)
    assert pull(f"{NAME}@{SECOND}") == whole


def test_a_name_works_wherever_a_model_goes(hub, tmp_path):
    write_images(tmp_path / "data", 6, [str(i) for i in range(10)], side=32)
    pull()
    photo = "data/0/0.png"
    assert (
        pare("predict", NAME, photo)["predictions"]
        == pare("predict", "m.onnx", photo)["predictions"]
    )
    (cached,) = (tmp_path / "home").rglob("tiny.onnx")
    written = cached.stat().st_mtime_ns
    for command in (
        ["evaluate", "m.onnx", "--data", "data", "--compare", NAME],
        ["quantize", NAME, "--data", "data", "-o", "q.onnx"],
        ["export", NAME, "-o", "e.onnx"],
        ["compile", NAME, "--no-tune", "-o", "m.engine"],
        ["bench", NAME, "--iterations", 1],
        ["analyze", NAME],
        ["prune", NAME, "--keep-macs", 0.5, "-o", "p.onnx"],
        ["train", NAME, "--data", "data", "--max-steps", 1, "--teacher", NAME, "-o", "t.onnx"],
        ["deploy", NAME, "--repository", "repository"],
    ):
        pare(*command)
    assert cached.stat().st_mtime_ns == written and (tmp_path / "repository/tiny").is_dir()


def test_a_pipeline_runs_again_when_the_model_has_changed(hub, tmp_path):
    (tmp_path / "p.yaml").write_text(f"version: 1\nsteps:\n  export:\n    model: {NAME}\n")

    def states():
        return [step["status"] for step in pare("run", "p.yaml")["steps"]]

    assert states() == ["ran"] and states() == ["skipped"]
    hub.refs["main"] = SECOND
    assert states() == ["ran"]


def test_a_mistyped_path_is_not_sent(hub, tmp_path):
    (tmp_path / "models").mkdir()
    for path in ("runs/absent.onnx", "models/absent"):
        assert f"cannot read '{path}', given as MODEL: No such file" in failure("analyze", path)
    assert hub.requests == []
    assert "there is no file 'owner/absent'" in failure("analyze", "owner/absent")
    assert not (tmp_path / "home").exists()


def test_the_library_opens_a_name(hub, tmp_path):
    install = ["--prefix", tmp_path / "site" / "pare", "--component", "python"]
    subprocess.run(["cmake", "--install", BUILD, *install], check=True, capture_output=True)
    program = f"import pare; print(pare.Engine({NAME!r}).task)"
    task = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site")
    assert task == b"classify\n"
