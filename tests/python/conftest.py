"""Fixtures that every test may use."""

import http.server
import os
import tarfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import colour_model
import pytest
import shapes
from harness import SAMPLE_DATA, run, skip_outside_ci
from search_support import CLASSES
from small_classifier import write_images


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """Returns a function that unpacks one of the sample archives, once, and gives its folder."""
    root = tmp_path_factory.mktemp("sample-data")

    def unpack(name: str) -> Path:
        archive = SAMPLE_DATA / f"{name}.tar"
        if not archive.exists():
            skip_outside_ci(f"{archive} is not here; set PARE_SAMPLE_DATA to its folder")
        if not (root / name).exists():
            with tarfile.open(archive) as contents:
                contents.extractall(root)
        return root / name

    return unpack


def train(architecture, *options, cwd):
    """ThreadSanitizer cannot see OpenMP's barriers, so its tests name another build for this."""
    run(os.environ.get("PARE_TRAINER", "pare"), "train", architecture, *options, cwd=cwd)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `images` and `model.onnx`."""
    folder = tmp_path_factory.mktemp("trained") / "my ${data} & more"
    write_images(folder / "images", 60, CLASSES, side=16)
    train("resnet14", "--data", "images", "--epochs", 4, "-o", "model.onnx", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """A folder with `data` and `model.onnx`."""
    folder = tmp_path_factory.mktemp("detector")
    shapes.write_coco(folder / "data", shapes.make_scenes(64, 24))
    options = ["--size", 40, "--epochs", 25, "--optimizer", "adamw", "--lr", 0.005]
    train("resnet8", "--data", "data", *options, "--no-validate", "-o", "model.onnx", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    """A folder with `data` and `model.onnx`. A stripe of each mask is to be ignored."""
    folder = tmp_path_factory.mktemp("segmenter")
    splits = shapes.make_scenes(48, 16)
    for scenes in splits.values():
        for _, mask, _ in scenes.values():
            mask.paste(255, (0, 30, 80, 33))
    shapes.write_mask_folders(folder / "data", splits)
    options = ["--size", 32, "--epochs", 15, "--balance-classes", "-o", "model.onnx"]
    train("resnet8", "--data", "data", *options, "--optimizer", "adamw", cwd=folder)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with a tiny classifier, `m.onnx`, and its `data`."""
    monkeypatch.chdir(tmp_path)
    colour_model.write_model(tmp_path / "m.onnx")
    colour_model.write_data(tmp_path / "data")
    return tmp_path


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        status, headers, body = self.server.pages.get(urlsplit(self.path).path, (404, {}, b""))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        if "X-Stall" in headers:
            self.server.has_stalled.set()
            self.rfile.read()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """Returns a function that starts a server, whose `pages` are (status, headers, body)."""
    servers = []

    def start(pages, tls=None):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.pages, server.requests, server.has_stalled = pages, [], threading.Event()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
