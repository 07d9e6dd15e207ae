"""Takes pare to a machine with a GPU, PyTorch and no network, and checks and times it there.

python bench/gpu.py pack KIT --flowers DIR    where pare is built
python bench/gpu.py run KIT                   on the other machine

KIT holds these scripts too, and stays under 64 MiB with the sources beside it.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contest import Pare

BACKBONE = "timm/resnet18.a1_in1k"
KIT_LIMIT_BYTES = 59 << 20

# Every Linux has these; and MPI and CUDA must be the machine's own.
LEFT_BEHIND = re.compile(r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so")

BATCH_SIZES = (32, 128, 256)
TIMED_STEPS = 40
GPU_STEPS = ("dense", "evaluate-dense", "pruned", "evaluate-pruned", "calibrate")

# Two standard errors of the 600 validation images.
ACCURACY_MARGIN = 0.024


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def archive(folder: Path, kit: Path) -> None:
    output_of(
        "tar",
        "-cf",
        kit / f"{folder.name}.tar.xz",
        "-I",
        "xz -T0",
        "-C",
        folder.parent,
        folder.name,
    )


def gather_program(build: Path, folder: Path) -> None:
    folder.mkdir()
    for path in [build / "pare", *build.glob("libpare_*.so")]:
        output_of("strip", "-o", folder / path.name, path)
    shutil.copytree(build / "tao", folder / "tao", symlinks=True)


def gather_libraries(build: Path, folder: Path) -> None:
    folder.mkdir()
    needs = output_of("ldd", build / "pare", build / "libpare_onednn.so")
    for name, path in re.findall(r"(\S+) => (/\S+)", needs):
        if not LEFT_BEHIND.match(name):
            shutil.copy(path, folder / name)


def gather_weights(pare: Pare, folder: Path) -> None:
    """A cache of the hub, with the weights in fp16."""
    from safetensors.numpy import load_file, save_file

    os.environ["HF_HOME"] = str(folder)
    pare("pull", BACKBONE, "-o", folder.parent / "backbone.onnx")
    path = folder / "pare" / BACKBONE / "main" / "model.safetensors"
    tensors = load_file(path).items()
    save_file(
        {name: item.astype("float16") if item.ndim > 1 else item for name, item in tensors}, path
    )
    Path(f"{path}.sha256").write_text(hashlib.sha256(path.read_bytes()).hexdigest())


def pack(kit: Path, build: Path, flowers: Path) -> None:
    """Only the program is packed anew if the kit exists."""
    kit.mkdir(parents=True, exist_ok=True)
    gatherers: dict[str, Callable[[Path], object]] = {
        "program": lambda folder: gather_program(build, folder),
        "libraries": lambda folder: gather_libraries(build, folder),
        "hub": lambda folder: gather_weights(Pare(build / "pare"), folder),
        "flowers": lambda folder: shutil.copytree(flowers, folder),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, gather in gatherers.items():
            if name == "program" or not (kit / f"{name}.tar.xz").exists():
                gather(Path(scratch, name))
                archive(Path(scratch, name), kit)
    for name in ("gpu.py", "gpu_peer.py", "contest.py"):
        shutil.copy(Path(__file__).with_name(name), kit)
    size = sum(path.stat().st_size for path in kit.iterdir())
    print(f"{kit} holds {size / 2**20:.1f} MiB")
    if size > KIT_LIMIT_BYTES:
        sys.exit("that is too much; give --flowers fewer images")


def unpack(kit: Path, folder: Path) -> Pare:
    """The machine's own libraries come first; cuDNN and cuBLAS may be PyTorch's."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in kit.glob("*.tar.xz"):
        output_of("tar", "-xf", path, "-I", "xz -T0", "-C", folder)
    for name in re.findall(r"(\S+) \(.*64", output_of("/sbin/ldconfig", "-p")):
        (folder / "libraries" / name).unlink(missing_ok=True)
    wheels = importlib.util.find_spec("nvidia")
    roots = [] if wheels is None else wheels.submodule_search_locations or []
    paths = [folder / "libraries", *(path for root in roots for path in Path(root).glob("*/lib"))]
    earlier = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    settings = {
        "LD_LIBRARY_PATH": ":".join(filter(None, [*map(str, paths), *earlier])),
        "HF_HOME": str(folder / "hub"),
        "PARE_BUILD": str(folder / "program"),
    }
    os.environ.update(settings)
    (folder / "environment").write_text("".join(f"export {k}='{v}'\n" for k, v in settings.items()))
    return Pare(folder / "program" / "pare")


def check(pare: Pare, folder: Path) -> bool:
    return subprocess.run([folder / "program" / "pare", "info", "--check", "cuda"]).returncode == 0


def train(pare: Pare, folder: Path) -> bool:
    """Runs the starter pipeline on the GPU and on the CPU."""
    pipeline = folder / "pipeline.yaml"
    pare("init", "--data", folder / "flowers", "-o", pipeline, "--force")
    top1 = {}
    for device in ("cuda", "cpu"):
        settings = [word for step in GPU_STEPS for word in ("--set", f"{step}.device={device}")]
        start = time.monotonic()
        stages = pare("run", pipeline, "--workdir", folder / device, "--recreate", *settings)[
            "stages"
        ]
        top1[device] = {row["stage"]: row["top1"] for row in stages if row.get("top1") is not None}
        print(f"flowers on {device}: {time.monotonic() - start:.0f} s, top-1 {top1[device]}")
    return all(top1["cuda"][stage] >= own - ACCURACY_MARGIN for stage, own in top1["cpu"].items())


def repeat_images(source: Path, target: Path, count: int) -> None:
    paths = sorted(source.glob("*/*"))
    shutil.rmtree(target, ignore_errors=True)
    for index in range(count):
        path = paths[index * 7 % len(paths)]
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        os.link(path, target / path.parent.name / f"{index}{path.suffix}")


def benchmark(pare: Pare, folder: Path) -> bool:
    peer = json.loads(
        output_of(sys.executable, Path(__file__).with_name("gpu_peer.py"), *BATCH_SIZES)
    )
    print(f"ResNet-50 in bf16, beside PyTorch {peer['version']}")
    repeat_images(folder / "flowers" / "train", folder / "many", 2 * TIMED_STEPS * max(BATCH_SIZES))
    options = ["--device", "cuda", "--precision", "bf16", "--size", 224]
    ratios = []
    for size in BATCH_SIZES:
        job = [
            "--data",
            folder / "many",
            "--batch-size",
            size,
            "--max-steps",
            TIMED_STEPS,
            "--recreate",
        ]
        result = pare("train", "resnet50", *options, *job, "--no-validate", "-o", folder / "m.onnx")
        own, other = result["step_images_per_second"], peer["training"][str(size)]
        ratios.append(own / other)
        print(f"training, batch {size}: {own:.0f} and {other:.0f} images a second,", end=" ")
        print(f"{own / other:.2f} times; end to end {result['images_per_second']:.0f}")
    own = pare("bench", "resnet50", *options)["latency_ms"]["median"]
    other = peer["inference_ms"]
    print(f"inference, batch 1: {own:.3f} and {other:.3f} ms, {other / own:.2f} times")
    return bool(min(ratios) >= 1 and other / own >= 2)


PARTS = {"check": check, "train": train, "benchmark": benchmark}


def run(kit: Path, folder: Path, parts: list[str]) -> None:
    start = time.monotonic()
    pare = unpack(kit, folder.resolve())
    missed = [name for name in parts if not PARTS[name](pare, folder.resolve())]
    print(f"{time.monotonic() - start:.0f} s in all")
    sys.exit(f"failed: {', '.join(missed)}" if missed else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    packing, running = actions.add_parser("pack"), actions.add_parser("run")
    packing.add_argument("kit", type=Path)
    packing.add_argument("--build", type=Path, default=Path("build"))
    packing.add_argument("--flowers", type=Path, required=True, help="with train/ and val/")
    running.add_argument("kit", type=Path)
    running.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "pare-gpu"))
    running.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    if arguments.action == "pack":
        pack(arguments.kit, arguments.build, arguments.flowers)
    else:
        run(arguments.kit, arguments.folder, arguments.only)


if __name__ == "__main__":
    main()
