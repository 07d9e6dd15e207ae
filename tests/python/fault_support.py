"""A small pipeline to spoil, and what must hold of its run folder afterwards."""

import json
import random
import shutil
import subprocess
import time
from subprocess import DEVNULL

import onnx
from harness import BUILD, pare
from small_classifier import write_images

DATA = {"data": "data"}
TRAINING = DATA | {"command": "train", "epochs": 2, "batch-size": 4}
STEPS = {
    "dense": TRAINING | {"model": "resnet8"},
    "prune": DATA | {"model": "${dense.output}", "keep-macs": 0.5},
    "pruned": TRAINING | {"model": "${prune.output}", "teacher": "${dense.output}"},
    "export": {"model": "${pruned.output}"},
    "calibrate": DATA | {"model": "${pruned.output}"},
    "quantize": {"model": "${pruned.output}", "calibration": "${calibrate.output}"},
    "compile": {"model": "${quantize.output}", "tune": False},
    "evaluate": DATA | {"model": "${compile.output}"},
}


class Pipeline:
    def __init__(self, folder):
        write_images(folder / "data", 6, ["a", "b"], side=8)
        (folder / "p.yaml").write_text(json.dumps({"version": 1, "steps": STEPS}))
        self.run_folder = folder / "p.run"
        self.arguments = ["run", folder / "p.yaml", "--threads", "1"]
        self.command = [BUILD / "pare", *self.arguments]
        start = time.monotonic()
        pare(*self.arguments)
        self.seconds = time.monotonic() - start
        self.expected = self.models()
        assert len(self.expected) == 6
        self.clear()

    def clear(self):
        shutil.rmtree(self.run_folder, ignore_errors=True)

    def models(self):
        paths = [*self.run_folder.glob("*/model.onnx"), *self.run_folder.glob("*/model.engine")]
        return {path: path.read_bytes() for path in paths}

    def finished_steps(self):
        records = self.run_folder.glob("*/step.json")
        return {path.parent.name for path in records if "result" in json.loads(path.read_text())}

    def check_what_is_left(self, finished_before=frozenset()):
        assert self.finished_steps() >= finished_before
        assert self.models().items() <= self.expected.items()
        for path in self.run_folder.glob("*/*.checkpoint/model.onnx"):
            onnx.checker.check_model(path)

    def check_that_it_resumes(self):
        self.check_what_is_left()
        finished = self.finished_steps()
        steps = pare(*self.arguments)["steps"]
        assert {step["name"] for step in steps if step["status"] == "skipped"} == finished
        assert self.models() == self.expected

    def kill_at_random(self, count, seed=0):
        """Every second run is killed again while it resumes."""
        chance = random.Random(seed)
        killed = 0
        while killed < count:
            finished = self.finished_steps()
            with subprocess.Popen(self.command, stdout=DEVNULL, stderr=DEVNULL) as job:
                time.sleep(chance.uniform(0, self.seconds * (1 - len(finished) / len(STEPS))))
                job.kill()
            assert job.returncode in (0, -9)
            killed += job.returncode != 0
            self.check_what_is_left(finished)
            if killed == count or job.returncode == 0 or chance.random() < 0.5:
                self.check_that_it_resumes()
                self.clear()
