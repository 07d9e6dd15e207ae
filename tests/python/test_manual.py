"""Runs the commands of each page of the manual, on tiny stand-ins for the files that they name."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import shapes
from frozen_graphs import FrozenGraph
from harness import BUILD, ROOT, import_peer, pare
from onnx import TensorProto, helper
from PIL import Image
from small_classifier import save_graph, write_classifier, write_images
from tao_support import write_spec
from test_other_tasks import write_foreign

pytestmark = pytest.mark.slow

NOT_RUN = {
    "make ": "the README's, and tests of their own",
    "cmake ": "test_install.py",
    "pare dataset pull": "needs the internet; test_dataset_pull.py has a server",
    "mpirun -n 8": "needs a cluster",
    "build/venv/bin/python bench/gpu.py": "needs a GPU",
    "python kit/": "needs a GPU",
    "trtexec": "TensorRT's",
    "python -m tf2onnx": "TensorFlow's",
}

# Training and searching stop early, and a server runs until the page is done.
PROLOGUE = """
set -e
trap 'kill $server 2>/dev/null || true' EXIT
pare() {
    case "$*" in
    train*--max-steps*) command pare "$@" ;;
    train*) command pare "$@" --max-steps 2 --recreate ;;
    optimize*) command pare "${@/10m/15s}" $([[ $* = *budget* ]] || echo --time-budget 15s) ;;
    serve*)
        [[ -z $server ]] || { kill $server; wait $server; }
        "$(type -P pare)" "$@" 2>serve.log & server=$!
        until grep -qs Serving serve.log; do kill -0 $server; sleep 0.1; done; rm serve.log ;;
    *) command pare "$@" ;;
    esac
}
"""

# What a page takes for granted.
BEFORE = {
    "c": f"""cmake --install '{BUILD}' --prefix prefix
        export PKG_CONFIG_PATH=prefix/lib/pkgconfig LD_LIBRARY_PATH=prefix/lib""",
    "clusters": "pare init --data flowers",
    "commands": "mkdir more-photos; cp photo.jpg more-photos",
    "gpu": f"""export LD_LIBRARY_PATH='{BUILD}/simulated' XDG_CACHE_HOME="$PWD/cache"
        cp --remove-destination tiny.onnx resnet18.onnx
        pare init --data flowers; sed -i 's/epochs: .*/epochs: 1/' pipeline.yaml""",
    "optimize": """cp --remove-destination tiny.onnx model.onnx
        pare init --data flowers; sed -i 's/epochs: .*/epochs: 1/' pipeline.yaml
        pare run pipeline.yaml --workdir monday.run; cp -r monday.run tuesday.run""",
}
AFTER_TRAINING = {"cells.onnx": "pare compile cells.onnx -o cells.engine"}


def commands_of(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.S):
        for line in block.replace("\\\n", "").splitlines():
            if line and (kind == "sh" or line.startswith("$ ")):
                line = re.sub(r"\|\w+", "", re.sub(r"[][]|^\$ ", "", line))
                yield re.sub(r" N\b", " 2", line).replace("--data DIR", "--data flowers")


# The guides need real models, and have tests of their own.
GUIDES = {"hugging-face", "yolo"}
PAGES = [
    path.stem
    for path in sorted(ROOT.glob("docs/*.md"))
    if path.stem not in GUIDES and any(commands_of(path.stem))
]


def write_sum(path, names, dims):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name in (*names, "y")]
    save_graph(path, [helper.make_node("Sum", names, ["y"])], ports[:-1], ports[-1:])


def write_weights(folder):
    torch, timm = import_peer("torch"), import_peer("timm")
    weights = timm.create_model("resnet18").state_dict()
    import_peer("safetensors.torch").save_file(weights, folder / "weights.safetensors")
    torch.save(weights, folder / "checkpoint.pth")
    torch.save(weights, folder / "model.pth")
    torch.save(import_peer("torchvision").models.mobilenet_v2().state_dict(), folder / "m.pth")
    (folder / "downloaded-folder").mkdir()
    os.link(folder / "weights.safetensors", folder / "downloaded-folder" / "model.safetensors")
    (folder / "downloaded-folder" / "config.json").write_text('{"architecture": "resnet18"}')


def write_models(folder):
    for name, architecture in (("model", "resnet18"), ("tiny", "resnet8")):
        options = ["--data", "flowers", "--epochs", 10, "-o", f"{name}.onnx"]
        pare("train", architecture, *options, cwd=folder)
    pare("prune", "model.onnx", "--keep-macs", 0.5, "-o", "pruned.onnx", cwd=folder)
    pare("compile", "model.onnx", "-o", "model.engine", cwd=folder)
    for name in ("resnet18.onnx", "float.onnx", "old.onnx", "small.engine", "new.engine"):
        os.link(folder / f"model.{name.split('.')[1]}", folder / name)
    os.link(folder / "tiny.onnx", folder / "flowers.onnx")
    os.link(folder / "model.engine", folder / "flowers.engine")
    write_classifier(folder / "caffe.onnx", classes=["a", "b"], is_described=False)
    write_foreign(folder / "encoder.onnx", "vector")
    (folder / "names.txt").write_text("a\nb\n")
    write_sum(folder / "yunet.onnx", ["x"], [1, 3, "height", "width"])
    write_sum(folder / "two-inputs.onnx", ["left", "right"], [1, 3, "height", "width"])
    graph = FrozenGraph()
    graph.node(
        "Relu", graph.conv(graph.placeholder("image", [1, 8, 8, 3]), (3, 3, 3, 4)), name="scores"
    )
    graph.save(folder / "frozen.pb")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for name in (
        "flowers",
        "photos",
        "fashion-mnist",
        *(f"data/split/{s}" for s in ("train", "val", "test")),
    ):
        write_images(folder / name, 40 if name.endswith("train") else 10, ["a", "b"], side=32)
    shapes.write_coco(folder / "cells", shapes.make_scenes(8, 4))
    shapes.write_mask_folders(folder / "streets", shapes.make_scenes(8, 4))
    for name in ("photo.jpg", "photo.ppm"):
        Image.open(folder / "photos" / "a" / "0.png").save(folder / name)
    np.save(folder / "x.npy", np.zeros((1, 3, 32, 32), np.float32))
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples" / "sparse_int8.yaml", folder / "recipe.yaml")
    (program,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "embedding.md").read_text(), re.S)
    (folder / "classify.c").write_text(program)
    write_weights(folder)
    write_models(folder)
    return folder


def write_specs(folder):
    data = 'train_dataset_path: "data/split/train" val_dataset_path: "data/split/val" n_epochs: 20'
    model = 'input_image_size: "3,32,32"'
    write_spec(folder, model, data, rate=1e-4)
    write_spec(
        folder, model, f'{data} pretrained_model_path: "pruned.tlt"', rate=1e-4, name="retrain.cfg"
    )
    with open(folder / "spec.cfg", "a") as spec:
        spec.write("""eval_config { model_path: "output/weights/resnet_020.tlt"
            eval_dataset_path: "data/split/test" top_k: 1 }""")


@pytest.mark.parametrize("page", PAGES)
def test_a_page(files, tmp_path, page):
    folder = shutil.copytree(files, tmp_path / page, copy_function=os.link)
    write_specs(folder)
    script = [PROLOGUE, BEFORE.get(page, ""), "set -x"]
    for line in commands_of(page):
        if not line.startswith(tuple(NOT_RUN)):
            script.append(
                line.replace(" --input y.npy", "")
                .replace("3,224,224", "3,32,32")
                .replace(" && ", "; ")
            )
            script += [after for name, after in AFTER_TRAINING.items() if f"-o {name}" in line]
    settings = os.environ | {"PATH": f"{BUILD}:{BUILD}/tao:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=folder,
        env=settings,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-1500:]
