"""Drives Chromium through its debugging pipe."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from harness import skip_outside_ci
from serving import wait_for

QUIET = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]


class Page:
    def __init__(self, process):
        self.process, self.numbers, self.unread = process, itertools.count(1), b""
        self.session, self.events = {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Network", "Log"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": next(self.numbers), "method": method, "params": params} | self.session
        os.write(self.process.stdin.fileno(), json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                more = os.read(self.process.stdout.fileno(), 1 << 16)
                assert more, "Chromium has ended"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            reply = json.loads(text)
            if reply.get("id") == message["id"]:
                assert "result" in reply, reply
                return reply["result"]
            self.events.append(reply)

    def value(self, expression):
        found = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return found["result"].get("value")

    def wait_for(self, expression):
        return wait_for(lambda: self.value(expression))

    def drop(self, path):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.send("Input.dispatchDragEvent", type=kind, x=100, y=150, data=data)

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]


def move_pipes():
    """Chromium reads descriptor 3, and writes 4."""
    os.dup2(0, 3)
    os.dup2(1, 4)
    os.dup2(2, 1)


@contextmanager
def opened(url, profile, width=360):
    if shutil.which("chromium") is None:
        skip_outside_ci("chromium is not installed")
    command = ["chromium", *QUIET, "--remote-debugging-pipe", f"--user-data-dir={profile}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes, close_fds=False, preexec_fn=move_pipes) as process:
        try:
            page = Page(process)
            screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
            page.send("Emulation.setDeviceMetricsOverride", **screen)
            page.send("Page.navigate", url=url)
            yield page
        finally:
            process.terminate()
