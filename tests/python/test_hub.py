"""`pare pull` against servers of the test's own, on the loopback interface."""

import hashlib
import json
import os
import signal
import socket
import ssl
import subprocess

import pytest
import safetensors.numpy
from data_jobs import resnet8_weights
from harness import BUILD, run

NAME = "owner/tiny.v1"
CONFIG = f"/{NAME}/resolve/main/config.json"
WEIGHTS = f"/{NAME}/resolve/main/model.safetensors"
TOKEN = "hf_made_up_for_this_test"


@pytest.fixture
def hub(serve, tmp_path):
    """As the real one does, it sends requests for weights on to another server."""
    weights = safetensors.numpy.save(resnet8_weights(tmp_path))
    store = serve({"/blob": (200, {"ETag": f'"{"0" * 64}"'}, weights)})
    redirect = {
        "Location": f"{store.url}/blob",
        "X-Linked-ETag": f'"{hashlib.sha256(weights).hexdigest()}"',
        "X-Linked-Size": len(weights),
    }
    config = json.dumps({"architecture": "resnet8"}).encode()
    server = serve({CONFIG: (200, {}, config), WEIGHTS: (302, redirect, b"Moved")})
    server.store, server.weights = store, weights
    return server


@pytest.fixture
def environment(hub, tmp_path):
    unset = ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "HF_TOKEN"]
    unset += ["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH"]
    ours = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "cache"), "no_proxy": "*"}
    return dict.fromkeys(unset, "") | ours


@pytest.fixture
def pull(environment, tmp_path):
    def command(name=NAME, status=0, **variables):
        output = tmp_path / "m.onnx"
        output.unlink(missing_ok=True)
        done = run(
            "pare",
            "pull",
            name,
            "-o",
            output,
            status=status,
            env=environment | variables,
            cwd=tmp_path,
        )
        assert output.exists() == (status == 0)
        return done.stdout + done.stderr

    return command


def test_a_cached_model_needs_no_server(hub, pull, tmp_path):
    pull()
    first = (tmp_path / "m.onnx").read_bytes()
    pull()
    assert len(hub.requests) == 2 and (tmp_path / "m.onnx").read_bytes() == first

    [cached] = (tmp_path / "cache").rglob("model.safetensors")
    cached.write_bytes(hub.weights[:-4] + b"junk")
    assert "damaged" in pull()
    assert cached.read_bytes() == hub.weights


def test_revision_and_cache_folder(hub, pull, tmp_path):
    hub.pages = {path.replace("main", "abc123"): page for path, page in hub.pages.items()}
    pull(f"{NAME}@abc123", HF_HOME="", XDG_CACHE_HOME=tmp_path / "xdg", HF_ENDPOINT=hub.url + "/")
    assert (tmp_path / "xdg/pare/hub" / NAME / "abc123/model.safetensors").exists()


def test_the_token_goes_to_the_hub_alone(hub, pull):
    printed = pull("owner/absent", status=1, HF_TOKEN=TOKEN) + pull(HF_TOKEN=TOKEN + "\n")
    assert {token for _, token in hub.requests} == {f"Bearer {TOKEN}"}
    assert hub.store.requests == [("/blob", None)]
    assert TOKEN not in printed


def test_bad_answers_are_explained_and_not_kept(hub, pull, tmp_path):
    good = dict(hub.pages)
    weights, redirect = hub.weights, good[WEIGHTS][1]
    cases = [
        (CONFIG, (401, {}, b""), "set HF_TOKEN"),
        (CONFIG, (503, {"Retry-After": 0}, b""), "try again later"),
        (CONFIG, (200, {}, b"<html>Log in</html>"), "config.json"),
        (CONFIG, (200, {"Content-Length": 1 << 40}, b""), "past the limit of 16 MiB"),
        (WEIGHTS, (429, {"Retry-After": 3600}, b"slow down"), "429; try again later"),
        (WEIGHTS, (500, {"Retry-After": 0}, b"oops"), "500; try again later"),
        (WEIGHTS, (404, {}, b""), "model.safetensors of 'owner/tiny.v1'"),
        (WEIGHTS, (302, redirect | {"X-Linked-ETag": "1" * 64}, b""), "SHA-256"),
        (WEIGHTS, (302, redirect | {"X-Linked-Size": 5}, b""), "bytes came, not 5"),
        (WEIGHTS, (200, {"ETag": f'W/"{"1" * 64}"'}, weights), "SHA-256"),
        (
            WEIGHTS,
            (200, {"Content-Length": len(weights), "Retry-After": 0}, weights[:999]),
            "try again",
        ),
        (WEIGHTS, (200, {}, weights[:-1]), "cut off"),
    ]
    for path, page, message in cases:
        hub.pages = good | {path: page}
        assert message in pull(status=1)
    assert not list(tmp_path.rglob("*.partial"))
    hub.pages = good
    pull()


@pytest.mark.parametrize(
    "config, message",
    [
        ({"architecture": "swin_tiny"}, "no built-in architecture 'swin_tiny'"),
        ({"model_type": "swin"}, "the model_type 'swin', is unknown"),
        ({"model_type": "detr", "position_embedding_type": "learned"}, '"learned"'),
        ({}, "neither timm's nor transformers'"),
        ({"architecture": "resnet8", "model_args": {"act_layer": "gelu"}}, "'act_layer'"),
    ],
)
def test_other_networks_are_refused_before_their_weights_come(hub, pull, config, message):
    hub.pages[CONFIG] = (200, {}, json.dumps(config).encode())
    assert message in pull(status=1)
    assert len(hub.requests) == 1


def test_bad_names_are_not_sent(hub, pull):
    for name in ["resnet18", "a/b/c", "../b", "a/b@..", "a/b?c"]:
        assert "neither a file nor a name on the hub" in pull(name, status=2)
    assert "No such file" in pull("runs/absent.safetensors", status=1)
    assert hub.requests == []


def test_a_server_that_is_down(pull):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "check the connection" in pull(status=1, HF_ENDPOINT=endpoint)


def test_a_proxy_is_used(hub, pull, serve):
    proxy = serve(hub.pages | hub.store.pages)
    pull(http_proxy=proxy.url, no_proxy="", NO_PROXY="")
    assert hub.requests == [] and proxy.requests[0][0] == hub.url + CONFIG


def test_certificate_variables(hub, pull, serve, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext".split()
    request += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", tmp_path], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = serve(hub.pages | {WEIGHTS: (200, {}, hub.weights)}, tls)

    assert "CURL_CA_BUNDLE" in pull(status=1, HF_ENDPOINT=secure.url)
    bundles = dict.fromkeys(["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"], certificate)
    for name, value in (bundles | {"SSL_CERT_DIR": tmp_path}).items():
        pull(HF_ENDPOINT=secure.url, HF_HOME=tmp_path / name, **{name: value})

    secure.pages = hub.pages
    pull(status=1, HF_ENDPOINT=secure.url, SSL_CERT_FILE=certificate)
    assert hub.store.requests == [], "a redirect led from HTTPS to HTTP"


def test_ctrl_c_leaves_nothing_behind(hub, environment, tmp_path):
    hub.pages[WEIGHTS] = (200, {"Content-Length": 999, "X-Stall": 1}, b"x")
    command = [BUILD / "pare", "pull", NAME, "-o", tmp_path / "m.onnx"]
    with subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE) as process:
        assert hub.has_stalled.wait(30)
        process.send_signal(signal.SIGINT)
        assert b"cancelled" in process.communicate(timeout=30)[1]
    assert process.returncode != 0
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.rglob("model.safetensors")]
