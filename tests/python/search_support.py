"""What the tests of searches and reports share."""

import json
import subprocess
import time

from harness import BUILD

CLASSES = ["<b>bold", "=1+1", "a\"'&b", "café"]


def kill_when(is_time, state_path, *arguments):
    """Kills a command as soon as its saved state is one that `is_time` accepts."""
    with subprocess.Popen([BUILD / "pare", *map(str, arguments)], stderr=subprocess.DEVNULL) as job:
        while not (state_path.exists() and is_time(json.loads(state_path.read_text()))):
            assert job.poll() is None, "it ended first"
            time.sleep(0.005)
        job.kill()
    return json.loads(state_path.read_text())
