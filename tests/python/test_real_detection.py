"""Detection on real data, and at full size."""

import json
import re
import subprocess
import time

import numpy as np
import pytest
import shapes
from coco_peer import check_against_pycocotools
from harness import BUILD, ROOT, import_peer, pare
from peers import check_file
from starter_pipeline import run_starter_pipeline

pytestmark = pytest.mark.slow


def test_the_example_takes_a_checkpoint_to_a_library(sample_data, tmp_path):
    torch = import_peer("torch")
    network = import_peer("torch_ssd").Network("resnet50", [1024, 512, 512, 256, 256, 256], 80)
    torch.save({"model_state_dict": network.state_dict()}, tmp_path / "SSD.pth")
    settings = [f"--set=weights={tmp_path / 'SSD.pth'}", f"--set=data={sample_data('coco-sample')}"]
    result = pare(
        "run", ROOT / "examples" / "ssd300.yaml", "--workdir", tmp_path / "run", *settings
    )
    assert [row["stage"] for row in result["stages"]] == ["fp32", "fp16", "int8"]
    assert list((tmp_path / "run" / "library").rglob("libssd300.so"))
    for step in ("fp32", "fp16", "int8", "with-nms"):
        check_file(tmp_path / "run" / step / "model.onnx")


def test_annotations_the_size_of_train2017(tmp_path):
    random = np.random.default_rng(0)
    picture = shapes.draw_scene(random)[0]
    polygon = json.dumps(random.uniform(0, 480, 54).round(2).tolist())
    images = [{"id": n, "file_name": "a.png", "width": 80, "height": 64} for n in range(118_000)]
    boxes = (
        f'{{"segmentation": [{polygon}], "area": 702.1057, "iscrowd": 0, "id": {n + 1}, '
        f'"image_id": {n * 7 % 118_000}, "bbox": [3.07, 5.93, 38.65, 28.67], '
        f'"category_id": {n % 80}}}'
        for n in range(860_000)
    )
    categories = [{"id": n, "name": f"class {n}"} for n in range(80)]
    shapes.put(tmp_path / "train2017" / "a.png", picture)
    path = shapes.put(
        tmp_path / "annotations" / "instances_train2017.json",
        f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, '
        f'"annotations": [{", ".join(boxes)}]}}',
    )
    command = ["time", "-f", "%M kB", BUILD / "pare", "dataset", "check", tmp_path, "--json"]
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    peak = 1000 * int(re.search(r"(\d+) kB", done.stderr)[1])
    print(f"\n{path.stat().st_size:,} bytes: {time.monotonic() - start:.0f} s, {peak:,} bytes")
    assert sum(json.loads(done.stdout)["splits"]["train"]["counts"]) == 860_000 and peak < 4e9


def test_blood_cells(sample_data, tmp_path):
    """The floors are for three times as many epochs."""
    epochs = ["--set=dense.epochs=10", "--set=pruned.epochs=4"]
    dense, engine = run_starter_pipeline(sample_data("bccd"), tmp_path, *epochs)
    assert dense["map50"] >= 0.75 and engine["map50"] >= dense["map50"] - 0.03
    pare("dataset", "convert", sample_data("bccd"), "-o", tmp_path / "coco")
    results = tmp_path / "results.json"
    result = pare("evaluate", engine["model"], "--data", sample_data("bccd"), "--results", results)
    truth = tmp_path / "coco" / "annotations" / "instances_val.json"
    print(f"{check_against_pycocotools(result, truth, results)[0]:.1e} from pycocotools")
