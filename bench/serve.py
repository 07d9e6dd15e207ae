"""Loads `pare serve` with wrk on loopback, in turns with `pare bench` on the same engine.

python bench/serve.py model.engine [--threads 2] [-- OPTIONS OF SERVE]
"""

import argparse
import json
import math
import random
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from contest import Pare

ROUNDS = 3
SCRIPT = """wrk.method = "POST"
wrk.headers["Inference-Header-Content-Length"] = "%d"
wrk.body = io.open("body", "rb"):read("*a")
"""


def write_request(url: str, folder: Path) -> None:
    """One row, as binary tensors both ways."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        (entry,) = json.load(reply)["inputs"]
    entry["shape"] = [abs(size) for size in entry["shape"]]
    count = math.prod(entry["shape"])
    entry["parameters"] = {"binary_data_size": 4 * count}
    text = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}}).encode()
    numbers = struct.pack(f"<{count}f", *(random.gauss(0, 1) for _ in range(count)))
    (folder / "body").write_bytes(text + numbers)
    (folder / "post.lua").write_text(SCRIPT % len(text))


def requests_per_second(url: str, connections: int, seconds: int, folder: Path) -> float:
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout=30s",
        "-spost.lua",
        url,
    ]
    report = subprocess.check_output(command, text=True, cwd=folder)
    found = re.search(r"Requests/sec: *(\S+)", report)
    if found is None or "Non-2xx" in report or "errors" in report:
        sys.exit(report)
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pare", type=Path, default=Path("build/pare"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("model", type=Path)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    common = [str(arguments.model), "--threads", str(arguments.threads)]
    command = [arguments.pare, "serve", *common, "--name", "m", "--port", "0", *arguments.options]
    speeds: dict[str, list[float]] = {}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            started = next(line for line in server.stderr or () if line.startswith("Serving at"))
            url = started.split()[-1] + "/v2/models/m"
            write_request(url, Path(folder))
            for _ in range(ROUNDS):
                for batch in (1, 16):
                    options = ["--batch-size", batch, "--iterations", 320 // batch]
                    speed = Pare(arguments.pare)("bench", *common, *options)["images_per_second"]
                    speeds.setdefault(f"bench, batch {batch}", []).append(speed)
                for count, seconds in ((1, 2), (64, arguments.seconds)):
                    speed = requests_per_second(f"{url}/infer", count, seconds, Path(folder))
                    speeds.setdefault(f"serve, {count} connections", []).append(speed)
        finally:
            server.terminate()
            server.communicate()
    for name, rounds in speeds.items():
        share = max(rounds) / max(speeds["bench, batch 1"])
        print(f"{name}: {max(rounds):.0f} ({statistics.median(rounds):.0f}) a second, {share:.0%}")


if __name__ == "__main__":
    main()
