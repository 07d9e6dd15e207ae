"""Times training on two ranks of one thread, beside one rank of one thread.

python bench/ranks.py --data DIR [--model resnet18] [--size 160]
"""

import argparse
import os
import tempfile
from pathlib import Path

from contest import Pare

ROUNDS = 3
OVER_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
CONTENDERS = {"one rank": (1, {}), "two ranks": (2, {}), "two ranks over TCP": (2, OVER_TCP)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pare", type=Path, default=Path("build/pare"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--steps", type=int, default=7)
    arguments = parser.parse_args()
    pare = Pare(arguments.pare)
    command = ["train", arguments.model, "--data", arguments.data, "--size", arguments.size]
    command += ["--max-steps", arguments.steps, "--threads", 1, "--no-validate", "--recreate"]
    best = dict.fromkeys(CONTENDERS, 0.0)
    with tempfile.TemporaryDirectory() as folder:
        for name, (workers, settings) in list(CONTENDERS.items()) * ROUNDS:
            os.environ.update(settings)
            result = pare(*command, "--workers", workers, "-o", Path(folder, "m.onnx"))
            best[name] = max(best[name], result["step_images_per_second"])
            for variable in settings:
                del os.environ[variable]
    for name, speed in best.items():
        print(f"{name}: {speed:.1f} images a second, {speed / best['one rank']:.2f} times")


if __name__ == "__main__":
    main()
