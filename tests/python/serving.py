"""Starts `pare serve` on a port of its own, and talks to it."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
from harness import BUILD
from onnx import TensorProto, helper
from prometheus_client.parser import text_string_to_metric_families
from small_classifier import save_graph

JSON_LENGTH = "Inference-Header-Content-Length"


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return outcome


def write_scaler(path, factor, classes=("a", "b", "c")):
    """y = factor * x, so an answer tells which row and which version it came from."""
    ports = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", len(classes)])] for n in "xy"
    ]
    nodes = [helper.make_node("Mul", ["x", "factor"], ["y"])]
    weights = {"factor": np.array(factor, np.float32)}
    return save_graph(path, nodes, *ports, weights, {"pare.classes": json.dumps(classes)})


def request_for(array, name="x", datatype="FP32"):
    array = np.asarray(array)
    entry = {"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist()}
    return {"inputs": [entry]}


def binary_request(array, name="x"):
    """Gives the body and the headers."""
    entry = {"name": name, "datatype": "FP32", "shape": array.shape}
    entry["parameters"] = {"binary_data_size": array.nbytes}
    text = json.dumps({"inputs": [entry]}).encode()
    return text + array.tobytes(), {JSON_LENGTH: len(text)}


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        wait_for(lambda: "Serving at" in self.notes() or process.poll() is not None, 120)
        found = re.search(r"Serving at (http://[\d.]+:(\d+))", self.notes())
        assert found, self.notes()
        self.url, self.address, self.port = found[1], f"127.0.0.1:{found[2]}", int(found[2])

    def notes(self):
        return self.log.read_text(errors="replace")

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=60)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def ask(self, path, body=None, headers=None, connection=None):
        """Posts if there is a body. Gives the status, and the reply as JSON where it is that."""
        own = connection or self.connect()
        body = json.dumps(body) if isinstance(body, dict) else body
        own.request("GET" if body is None else "POST", path, body, headers or {})
        reply = own.getresponse()
        content = reply.read()
        if connection is None:
            own.close()
        is_json = reply.getheader("Content-Type") == "application/json"
        return reply.status, json.loads(content) if is_json else content

    def infer(self, name, array, **options):
        status, answer = self.ask(f"/v2/models/{quote(name)}/infer", request_for(array), **options)
        assert status == 200, answer
        output = answer["outputs"][0]
        return int(answer["model_version"]), np.reshape(output["data"], output["shape"])

    def versions(self, name):
        return self.ask(f"/v2/models/{quote(name)}")[1].get("versions", [])

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")


@contextmanager
def served(*arguments, env=None):
    """The server must end cleanly."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        command = [BUILD / "pare", "serve", *map(str, arguments), "--port", "0", "--json"]
        settings = {"stdout": subprocess.PIPE, "stderr": log, "env": os.environ | (env or {})}
        with subprocess.Popen(command, **settings) as process:
            try:
                server = Server(process, Path(log.name))
                yield server
                if "Finishing" not in server.notes():
                    process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 0, server.notes()
                assert json.load(process.stdout)["url"] == server.url
            finally:
                process.kill()
                print(Path(log.name).read_text(errors="replace")[-8000:], file=sys.stderr)
