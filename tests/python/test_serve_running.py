"""pare serve over time: batches, versions, limits, the token and the end."""

import errno
import gzip
import itertools
import json
import os
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from harness import pare
from onnx import TensorProto, helper
from serving import binary_request, request_for, served, wait_for, write_scaler
from small_classifier import save_graph
from test_serve import MALFORMED
from tritonclient.utils import InferenceServerException

INFER = "/v2/models/m/infer"
ROW = [[1, 2, 3]]


def deploy(folder, factor, as_engine=False):
    model = write_scaler(folder / "m.onnx", factor)
    if as_engine:
        model = pare("compile", model, "-o", folder / "m.engine")["output"]
    return pare("deploy", model, "--repository", folder / "r", "--force")["version"]


def test_waiting_rows_run_as_one_batch_and_a_bad_one_fails_alone(tmp_path):
    ports = [
        [helper.make_tensor_value_info(name, kind, ["N"])]
        for name, kind in (("x", TensorProto.INT64), ("y", TensorProto.FLOAT))
    ]
    nodes, table = [helper.make_node("Gather", ["table", "x"], ["y"])], np.float32([5, 6, 7, 8])
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, {"table": table})
    with served(model, "--batch-delay", 10000) as server, ThreadPoolExecutor(3) as pool:

        def look_up(indices):
            status, answer = server.ask(INFER, request_for(indices, datatype="INT64"))
            return answer["outputs"][0]["data"] if status == 200 else status

        assert list(pool.map(look_up, [[3], [0, 1], [2]])) == [[8], [5, 6], [7]]
        counts = [server.metric(f"pare_{name}_total") for name in ("inferences", "executions")]
        assert counts == [4, 1] and server.metric("pare_request_duration_seconds_count") == 3
        assert list(pool.map(look_up, [[3], [0, 9], [2]])) == [[8], 400, [7]]
        assert server.metric("pare_requests_failed_total") == 1


def test_versions_follow_the_repository(tmp_path):
    (tmp_path / "r").mkdir()
    folder = tmp_path / "r" / "m"
    with served(tmp_path / "r", "--poll", 0.02) as server:
        assert "holds no" in server.notes()

        def expect(*versions):
            wait_for(lambda: server.versions("m") == [str(each) for each in versions])
            version, answer = server.infer("m", ROW)
            assert version == versions[-1] and answer[0, 0] == version

        def configure(text):
            """At once, lest the server see the file while it is empty."""
            (tmp_path / "next").write_text(text)
            (tmp_path / "next").replace(folder / "config.pbtxt")

        expect(deploy(tmp_path, 1))
        expect(deploy(tmp_path, 2, as_engine=True))

        # A version that is half copied waits, and one that is overwritten goes on serving.
        whole = write_scaler(tmp_path / "3.onnx", 3).read_bytes()
        (folder / "3").mkdir()
        (folder / "3" / "model.onnx").write_bytes(whole[:40])
        (folder / "2" / "model.engine").write_bytes(b"")
        wait_for(lambda: all(f"{file}':" in server.notes() for file in ("3/model.onnx", ".engine")))
        expect(2)
        assert server.infer("m", np.ones((6, 3)))[1].sum() == 36
        states = [entry["state"] for entry in server.ask("/v2/repository/index", b"")[1]]
        assert states == ["UNAVAILABLE", "READY"]
        (folder / "3" / "model.onnx").write_bytes(whole)
        expect(3)

        shutil.rmtree(folder / "2")
        configure("version_policy { all {} } instance_group {}")
        expect(1, 3)
        assert "does not follow 'instance_group'" in server.notes()
        configure("version_policy: { specific { versions: [1] } }")
        expect(1)
        configure("version_policy { specific { versions: 7 } }")
        wait_for(lambda: "names no version" in server.notes())
        configure("max_batch: 3")
        wait_for(lambda: "did you mean 'max_batch_size'" in server.notes())
        expect(1)
        (folder / "config.pbtxt").unlink()
        expect(3)
        shutil.rmtree(folder / "3")
        expect(1)
        shutil.rmtree(folder)
        wait_for(lambda: server.versions("m") == [])


def test_load_and_unload_stay_within_the_repository(tmp_path):
    deploy(tmp_path, 1)
    shutil.copytree(tmp_path / "r" / "m", tmp_path / "outside")
    shutil.copytree(tmp_path / "r" / "m" / "1", tmp_path / "1")
    with served(tmp_path / "r", "--poll", 0) as server:
        client = triton.InferenceServerClient(server.address)
        deploy(tmp_path, 2)
        assert server.versions("m") == ["1"]
        client.load_model("m")
        assert server.versions("m") == ["2"]
        client.unload_model("m")
        assert not client.is_model_ready("m") and client.is_server_ready()
        client.load_model("m")
        assert server.infer("m", ROW)[0] == 2
        with pytest.raises(InferenceServerException, match="only from the repository"):
            client.load_model("m", config="{}")

        for name in ("..", "%2e%2e", "../outside", "..%2Foutside", "m/../../outside", "", "absent"):
            assert server.ask(f"/v2/repository/models/{name}/load", b"")[0] in (400, 404)
            assert server.ask(f"/v2/models/{name}/config")[0] == 404
        for text in ('output { label_filename: "../../m.onnx" }', 'default_model_filename: "../x"'):
            (tmp_path / "r" / "m" / "config.pbtxt").write_text(text)
            with pytest.raises(InferenceServerException, match="with no folder"):
                client.load_model("m")
        assert {entry["name"] for entry in client.get_model_repository_index()} == {"m"}


def test_the_token(tmp_path):
    with served(write_scaler(tmp_path / "m.onnx", 1), env={"PARE_TOKEN": "s3cret"}) as server:
        for given in ("", "Bearer", "Bearer s3cre", "Bearer s3cret2", "Basic s3cret"):
            for path, body in ((INFER, b" " * 3_000_000), ("/metrics", None), ("/v2", None)):
                assert server.ask(path, body, {"Authorization": given})[0] == 401
        right = {"Authorization": "bearer s3cret"}
        server.infer("m", ROW, headers=right)
        server.infer("m", ROW, headers=right | {"Origin": f"http://{server.address}"})
        for other in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://example.com"}):
            assert server.ask(INFER, b"", right | other)[0] == 403
        assert all(server.ask(path)[0] == 200 for path in ("/", "/v2/health/ready"))
        assert "s3cret" not in server.notes()


@pytest.mark.parametrize("token", [None, "s3cret"])
def test_only_a_token_loads_and_unloads_on_a_public_address(tmp_path, token):
    options = ["--host", "0.0.0.0", *(["--token", token] if token else [])]
    headers = {"Authorization": f"Bearer {token}", "Host": "models.example"}
    with served(write_scaler(tmp_path / "m.onnx", 1), *options) as server:
        for action in ("unload", "load"):
            status, _ = server.ask(f"/v2/repository/models/m/{action}", b"", headers)
            assert status == (200 if token else 403)
        server.infer("m", ROW, headers=headers)


def test_a_loopback_server_answers_under_no_other_sites_name(tmp_path):
    with served(write_scaler(tmp_path / "m.onnx", 1)) as server:
        for name in ("other.example", "127.0.0.1.example", "localhost.example", "[::2]"):
            host = {"Host": f"{name}:{server.port}"}
            page = host | {"Origin": f"http://{name}:{server.port}"}
            assert server.ask("/v2/repository/models/m/unload", b"", page)[0] == 403
            assert server.ask("/v2/models/m/config", None, host)[0] == 403
        for name in ("LocalHost", "pare.localhost:80", "127.0.0.2:80", "[::1]:80"):
            server.infer("m", ROW, headers={"Host": name, "Origin": f"http://{name}"})


def test_a_version_that_would_answer_wrongly_does_not_load(tmp_path):
    labels = 'output { name: "y" label_filename: "names" }'
    for name, config in {"shifted": labels, "stateful": "sequence_batching {}", "m": ""}.items():
        (tmp_path / name / "1").mkdir(parents=True)
        path = write_scaler(tmp_path / name / "1" / "model.onnx", 1)
        model = onnx.load(path)
        del model.metadata_props[:]
        onnx.save(model, path)
        (tmp_path / name / "config.pbtxt").write_text(config)
        (tmp_path / name / "names").write_text("background\na\nb\nc\n")
    with served(tmp_path) as server:
        found = {row["name"]: row["reason"] for row in server.ask("/v2/repository/index", b"")[1]}
        assert "names 4 classes" in found["shifted"] and "sequence_batching" in found["stateful"]
        assert (server.versions("shifted"), server.versions("m")) == ([], ["1"])


def test_limits(tmp_path):
    limits = ["--max-body", "1kB", "--max-queue", 2, "--idle-timeout", 1, "--batch-delay", 1500]
    with served(write_scaler(tmp_path / "m.onnx", 1), *limits) as server:
        assert server.ask(INFER, json.dumps(request_for(ROW * 4)).ljust(1000))[0] == 200
        for body in (b" " * 1001, b" " * 30_000_000, iter([b" " * 600] * 3)):
            assert server.ask(INFER, body)[0] == 413
        assert (
            server.ask(INFER, gzip.compress(b" " * 99999), {"Content-Encoding": "gzip"})[0] == 413
        )
        with server.socket() as announcer:
            announcer.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: {2**40}\r\n\r\n".encode())
            assert announcer.recv(12) == b"HTTP/1.1 413"

        # Those that wait for their answer are not idle.
        with server.socket() as silent, server.socket() as slow, ThreadPoolExecutor(2) as pool:
            slow.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{".encode())
            waiting = [pool.submit(server.infer, "m", ROW) for _ in range(2)]
            wait_for(lambda: server.metric("pare_pending_requests") == 2)
            assert server.ask(INFER, request_for(ROW))[0] == 503
            assert silent.recv(1) == slow.recv(1) == b""
            assert [future.result()[1].tolist() for future in waiting] == [ROW, ROW]
        assert server.metric("pare_http_responses_total", code="413") == 5


def test_a_connection_past_the_limit_is_not_served_until_another_closes(tmp_path):
    def is_served(server):
        with server.socket() as probe:
            probe.settimeout(0.3)
            try:
                probe.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return probe.recv(12) == b"HTTP/1.1 200"
            except (ConnectionError, TimeoutError):
                return False

    with served(write_scaler(tmp_path / "m.onnx", 1), "--max-connections", 2) as server:
        held = [server.connect() for _ in range(2)]
        assert [server.ask("/v2/health/live", connection=each)[0] for each in held] == [200, 200]
        assert not is_served(server)
        for connection in held:
            connection.close()
        wait_for(lambda: is_served(server))


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED


def test_sigterm_finishes_what_has_begun(tmp_path):
    model, body = write_scaler(tmp_path / "m.onnx", 2), json.dumps(request_for(ROW)).encode()
    with (
        served(model, "--batch-delay", 10000, "--drain-timeout", 8) as server,
        ThreadPoolExecutor() as pool,
    ):
        uploading, idle = server.connect(), server.socket()
        uploading.request("POST", INFER, body[:9], {"Content-Length": len(body)})
        waiting = pool.submit(server.infer, "m", ROW)
        wait_for(lambda: server.metric("pare_pending_requests") == 1)
        server.process.send_signal(signal.SIGTERM)
        assert waiting.result()[1].tolist() == [[2, 4, 6]]
        wait_for(lambda: is_refused(server.port))
        uploading.send(body[9:])
        reply = uploading.getresponse()
        assert (reply.status, reply.getheader("Connection")) == (200, "close")
        assert idle.recv(1) == b""


def send_mixed_requests(server, seed, count):
    """Gives the versions that answered."""
    random, connection, seen = np.random.default_rng(seed), server.connect(), set()
    for _ in range(count):
        rows = random.integers(-999, 999, (random.integers(1, 7), 3)).astype(np.float32)
        body, headers = binary_request(rows) if random.random() < 0.5 else (request_for(rows), {})
        fault = random.integers(20)
        if fault == 0:
            body, headers, _ = MALFORMED[random.integers(len(MALFORMED))]
        elif fault == 1:
            body, headers = binary_request(rows)
            body = bytearray(body)
            body[random.integers(len(body))] = random.integers(256)
        elif fault == 2:
            connection.request("POST", INFER, b"{", {"Content-Length": random.integers(1, 3)})
            connection.close()
            continue
        status, answer = server.ask(INFER, body, headers, connection)
        assert status in {0: [400], 1: [200, 400]}.get(fault, [200]), answer
        if fault > 2:
            seen.add(version := int(answer["model_version"]))
            assert answer["outputs"][0]["data"] == (version * rows).ravel().tolist()
    connection.close()
    return seen


@pytest.mark.parametrize("count", [4_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_no_answer_is_wrong_or_lost_while_versions_change(count, tmp_path):
    deploy(tmp_path, 1)
    is_over, seen, sizes = threading.Event(), set(), []

    def swap():
        for version in itertools.count(2):
            if is_over.wait(0.05):
                return version
            assert deploy(tmp_path, version, as_engine=version % 3 == 0) == version

    with served(tmp_path / "r", "--poll", 0.03) as server, ThreadPoolExecutor(9) as pool:
        swapper = pool.submit(swap)
        try:
            for part in range(10):
                wait_for(lambda: int(server.versions("m")[-1]) > max(seen, default=0))
                seeds = range(8 * part, 8 * part + 8)
                seen.update(*pool.map(lambda s: send_mixed_requests(server, s, count // 80), seeds))
                samples = [time.sleep(0.01) or server.resident_bytes() for _ in range(5)]
                sizes.append(min(samples))
        finally:
            is_over.set()
        swapper.result()
    print(f"\n{len(seen)} versions answered; MB:", *(f"{size / 1e6:.1f}" for size in sizes))
    assert len(seen) >= 10
    if "TSAN_OPTIONS" not in os.environ:  # ThreadSanitizer's own records grow.
        assert min(sizes[-3:]) < max(sizes[:3]) + 3e6
