"""For a change that is to alter no result: seeded runs write the same bytes as another build's.

    PARE_BEFORE=/path/to/earlier/build/pare make accept ONLY=same_bytes

Without that program, the present one is compared with itself, which shows that the runs repeat.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import shapes
from harness import BUILD, ROOT
from small_classifier import write_images
from tao_support import write_data, write_spec

pytestmark = pytest.mark.slow

SHORT = "--epochs 1 --batch-size 8"
TRAIN = f"train resnet8 --data flowers {SHORT} -o m.onnx"
RUNS = {
    "classification": f"""{TRAIN} --mixup 0.2 --color-jitter 0.2 --shift 1
        export m.onnx -o folded.onnx
        export m.onnx --precision fp16 -o half.onnx
        train folded.onnx --data other {SHORT} --size 24 -o new-head.onnx
        train folded.onnx --data flowers {SHORT} --teacher m.onnx -o taught.onnx
        evaluate taught.onnx --data flowers --compare m.onnx
        predict m.onnx flowers/a -o answers
        analyze m.onnx""",
    "detection": f"""train resnet8 --data boxes {SHORT} --size 40 -o m.onnx
        prune m.onnx --keep-macs 0.6 --data boxes -o pruned.onnx
        quantize pruned.onnx --data boxes -o int8.onnx
        export int8.onnx --postprocess nms -o nms.onnx
        evaluate int8.onnx --data boxes --results found.json
        predict int8.onnx --data boxes -o answers""",
    "segmentation": f"""train resnet8 --data masks {SHORT} --size 32 --balance-classes -o m.onnx
        quantize m.onnx --data masks -o int8.onnx
        evaluate int8.onnx --data masks --compare m.onnx
        predict m.onnx --data masks -o answers""",
    "pruning": f"""{TRAIN}
        prune m.onnx --keep-macs 0.5 -o by-norm.onnx
        prune m.onnx --keep-macs 0.5 --data flowers -o refitted.onnx
        prune m.onnx --keep-macs 0.5 --data flowers --importance taylor -o taylor.onnx
        prune m.onnx --sparsity 0.7 --pattern block4 --data flowers -o blocks.onnx
        train m.onnx --data flowers --epochs 3 --batch-size 8 --keep-macs 0.5 -o gradual.onnx""",
    "recipe": f"""train resnet18 --data flowers {SHORT} --size 32 -o m.onnx
        train m.onnx --data flowers --recipe recipe.yaml --teacher self -o sparse.onnx""",
    "quantization": f"""{TRAIN}
        calibrate m.onnx --data flowers --method entropy -o ranges.cache
        quantize m.onnx --calibration ranges.cache -o cached.onnx
        quantize m.onnx --data flowers --rounding adaptive -o adaptive.onnx
        quantize m.onnx --data flowers --max-drop 50 --target tensorrt -o tensorrt.onnx
        quantize m.onnx --dynamic -o dynamic.onnx
        train m.onnx --data flowers {SHORT} --qat -o aware.onnx
        compile aware.onnx --no-tune -o aware.engine""",
    "low-bit": f"""train lmnet_v1 --data flowers {SHORT} --size 32 --bits w1a2 -o m.onnx
        compile m.onnx --no-tune -o m.engine
        evaluate m.engine --data flowers""",
    "tao": """tao classification train -e spec.cfg -r out -k K
        tao classification prune -m out/weights/resnet_002.tlt -o pruned.tlt -pth 0.3 -k K
        tao classification export -m pruned.tlt -o pruned.onnx -k K
        tao classification evaluate -e spec.cfg -k K""",
    "search": f"""{TRAIN}
        optimize m.onnx --data flowers --max-size 80kB --rounds 1 --epochs 1 -o search""",
}

# Encrypted files have a random nonce, and the others hold timings or were tuned by them.
UNREPEATABLE = re.compile(
    r"\.tlt$|tfevents|status\.json$|^search/(?!best\.onnx)|\.pare-written$|^out/"
)
TIMINGS = re.compile(r"second|latency|speedup|_ms$|^stages$|^report$|^workdir$|^onnx$|^engine$")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_images(folder / "flowers", 20, "abc", side=16)
    write_images(folder / "other", 10, "xy", side=24)
    shapes.write_coco(folder / "boxes", shapes.make_scenes(16, 8))
    shapes.write_mask_folders(folder / "masks", shapes.make_scenes(16, 8))
    shutil.copy(ROOT / "examples" / "sparse_int8.yaml", folder / "recipe.yaml")
    write_data(folder)
    write_spec(folder)
    return folder


def without_timings(result):
    return {key: value for key, value in result.items() if not TIMINGS.search(key)}


def outcome_of(program, lines, inputs, folder):
    """Gives each command's result without its timings, and each new file's bytes."""
    shutil.copytree(inputs, folder)
    outcome = {}
    for line in lines:
        command = [program, *line.split(), "--threads", "1", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, f"{program} {line}: {done.stderr}"
        outcome[line] = json.loads(done.stdout, object_hook=without_timings)
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_file() and not (inputs / name).exists() and not UNREPEATABLE.search(name):
            outcome[name] = path.read_bytes()
    shutil.rmtree(folder)
    return outcome


@pytest.mark.parametrize("name", RUNS)
def test_a_seeded_run_gives_the_same_bytes(inputs, tmp_path, name):
    lines = [line.strip() for line in RUNS[name].splitlines()]
    programs = Path(os.environ.get("PARE_BEFORE", BUILD / "pare")).resolve(), BUILD / "pare"
    before, after = (outcome_of(program, lines, inputs, tmp_path / "run") for program in programs)
    assert len(after) > len(lines) and before.keys() == after.keys()
    assert [key for key in after if before[key] != after[key]] == []
