"""Runs the fuzz targets, on seeds from the files that the tests have made.

python tests/fuzz/run.py --program PATH --files DIR --seconds N [TARGET...]

What a target learns stays in corpus/ beside the program, and an input that fails in findings/.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

TESTS = Path(__file__).resolve().parents[1]
SEED_BYTE_LIMIT = 24_000
SEEDS_FOR_EACH_PATTERN = 600

# For each target, the files that seed it; and the first line that they get, if it needs one.
SEEDS = {
    "onnx": {"*.onnx": ""},
    "steps": {"*.onnx": ""},
    "engine": {"*.engine": ""},
    "frozen_graph": {"*.pb": ""},
    "calibration": {"*.cache": "", "cache.bin": ""},
    "safetensors": {"*.safetensors": ""},
    "pytorch": {"*.pth": "", "*.pt": ""},
    "npy": {"*.npy": ""},
    "idx": {"*-ubyte": "", "*-ubyte.gz": ""},
    "image": {"image-variants/*/*": "", "*.webp": "", "*.bmp": "", "*.gif": ""},
    "annotations": {
        "annotations/*.json": "coco/train.json",
        "results.json": "coco/results.txt",
        "Annotations/*.xml": "voc/Annotations/a.xml",
        "Main/*.txt": "voc/ImageSets/Main/train.txt",
        "labels/*/*.txt": "yolo/labels/train/a.txt",
        "data.yaml": "yolo/data.yaml",
        "label_2/*.txt": "kitti/label_2/a.txt",
        "*bbox*.csv": "open/train-annotations-bbox.csv",
        "class-descriptions*.csv": "open/class-descriptions.csv",
        "classes.txt": "masks/classes.txt",
        "train.txt": "lists/train.txt",
        "some.txt": "parts/list.txt",
        "labelmap.txt": "colours/labelmap.txt",
        "_classes.csv": "values/_classes.csv",
        "meta.csv": "folders/index.csv",
    },
    "tao_spec": {"*.cfg": ""},
    "recipe": {"recipe*.yaml": "", "r.yaml": "", "*.md": ""},
    "pipeline": {"p*.yaml": ""},
    "settings": {
        "config.pbtxt": "config.pbtxt",
        "config.json": "config.json",
        "config.yaml": "config.yaml",
        "experiment-*.yaml": "config.yaml",
        "bench*.json": "bench.json",
        "preprocessor_config.json": "preprocessor_config.json",
    },
    "request": {},
}

# Large allocations fail, which tries the paths for that too. cmake/tests.cmake explains the last.
SANITIZER_OPTIONS = (
    "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=64"
    ":intercept_tls_get_addr=0"
)


def small_files(folders):
    for root, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for path in (os.path.join(root, name) for name in sorted(names)):
            if os.path.isfile(path) and os.path.getsize(path) < SEED_BYTE_LIMIT:
                yield path


def gather_seeds(paths, patterns, corpus):
    corpus.mkdir(parents=True, exist_ok=True)
    for pattern, line in patterns.items():
        ending = pattern.split("*")[-1]
        chosen = (path for path in paths if path.endswith(ending) and PurePath(path).match(pattern))
        seeds = {(line and f"{line}\n").encode() + Path(path).read_bytes() for path in chosen}
        for name, seed in sorted((hashlib.sha1(seed).hexdigest(), seed) for seed in seeds)[
            :SEEDS_FOR_EACH_PATTERN
        ]:
            (corpus / name).write_bytes(seed)


def fuzz(program, target, seconds):
    """Returns whether it found nothing."""
    findings = program.parent / "findings"
    findings.mkdir(exist_ok=True)
    folders = [program.parent / "corpus" / target, *(TESTS / "fuzz" / "corpus").glob(target)]
    limits = [f"-max_total_time={seconds}", f"-max_len={SEED_BYTE_LIMIT}", "-timeout=20"]
    done = subprocess.run(
        [
            program,
            *folders,
            *limits,
            "-rss_limit_mb=4096",
            f"-artifact_prefix={findings}/{target}-",
        ],
        env=os.environ | {"PARE_FUZZ_TARGET": target, "ASAN_OPTIONS": SANITIZER_OPTIONS},
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    lines = [line for line in done.stderr.splitlines() if "failed to allocate" not in line]
    print(
        f"{target}:",
        "\n".join(lines[-60:]) if done.returncode else lines[-1],
        flush=True,
    )
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(SEEDS))
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("--seconds", type=int, required=True, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    paths = list(small_files([arguments.files, TESTS / "fixtures"]))
    for target in arguments.targets:
        gather_seeds(paths, SEEDS[target], arguments.program.parent / "corpus" / target)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [
            pool.submit(fuzz, arguments.program, target, arguments.seconds)
            for target in arguments.targets
        ]
    sys.exit(not all(run.result() for run in runs))


if __name__ == "__main__":
    main()
