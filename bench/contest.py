"""Times contenders fairly: each in its own process, in short alternating rounds with pauses."""

import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Long enough for the last contender's thread pool to stop spinning.
PAUSE_SECONDS = 0.3


@dataclass
class Timing:
    """Seconds for one run."""

    least: float
    median: float


Turn = Callable[[], Timing]


@dataclass
class Pare:
    program: Path

    def __call__(self, *arguments: object) -> Any:
        command = [str(self.program), *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return json.loads(done.stdout)


@contextmanager
def peer(kind: str, seconds: float, python: Path, **settings: object) -> Iterator[Turn]:
    """One that refuses the model, or crashes on it, takes an infinite time."""
    script = Path(__file__).with_name("peer.py")
    command = [str(python), str(script), kind, json.dumps(settings, default=str)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        requests, answers = child.stdin, child.stdout
        if requests is None or answers is None or answers.readline() != "ready\n":
            print(f"{kind} did not start", file=sys.stderr)
            yield lambda: Timing(math.inf, math.inf)
            return

        def turn() -> Timing:
            print(seconds, file=requests, flush=True)
            times = json.loads(answers.readline())
            return Timing(min(times), statistics.median(times))

        yield turn


def contest(turns: list[Turn], rounds: int) -> list[Timing]:
    """For each contender: the least of all its runs, and the median of its rounds' medians."""
    results: list[list[Timing]] = [[] for _ in turns]
    for _ in range(rounds):
        for turn, timings in zip(turns, results, strict=True):
            time.sleep(PAUSE_SECONDS)
            timings.append(turn())
    return [
        Timing(min(t.least for t in timings), statistics.median(t.median for t in timings))
        for timings in results
    ]
