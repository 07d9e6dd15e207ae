"""The commands of a TAO pipeline, on the flowers, with smaller images and fewer epochs."""

import shutil

import pytest
from harness import SAMPLE_DATA, pare
from tao_support import figure_after, tao

pytestmark = pytest.mark.slow

SIDE, EPOCHS, RETRAIN_EPOCHS, THRESHOLD = 160, 10, 4, 0.6
DATA = "tao-experiments/data/split"
FIRST = f"tao-experiments/output/weights/resnet_{EPOCHS:03}.tlt"
PRUNED = "tao-experiments/output-pruned/resnet18_nopool_bn_pruned.tlt"
SECOND = f"tao-experiments/output-retrain/weights/resnet_{RETRAIN_EPOCHS:03}.tlt"
COMMANDS = f"""
ngc registry model download-version nvidia/tao/pretrained_classification:resnet18 --dest models
classification train --gpus 1 -k K -e spec.cfg -r tao-experiments/output
classification evaluate -e spec.cfg -k K
classification prune -k K -m {FIRST} -o {PRUNED} -pth {THRESHOLD} -eq union
classification train --gpus 1 -k K -e retrain_spec.cfg -r tao-experiments/output-retrain
classification evaluate -e retrain_spec.cfg -k K
classification inference -k K -e retrain_spec.cfg -m {SECOND} -d {DATA}/test -b 16 \
    -cm tao-experiments/output-retrain/classmap.json
classification export -m {SECOND} -k K -o final_model.etlt
classification calibration_tensorfile -e retrain_spec.cfg -m 10 -o calibration.tensor
classification export -m {SECOND} -k K -o int8.etlt --cal_data_file calibration.tensor \
    --data_type int8 --batches 10 --cal_cache_file cache.bin -v
converter int8.etlt -k K -o predictions/Softmax -c cache.bin -d 3,{SIDE},{SIDE} -i nchw -m 64 \
    -t int8 -e final_model.trt -b 64
"""


def test_a_tao_pipeline(sample_data, tmp_path):
    data = shutil.copytree(sample_data("flowers"), tmp_path / DATA)
    for index, path in enumerate(sorted((data / "val").glob("*/*"))):
        if index % 3 > 0:
            (data / "test" / path.parent.name).mkdir(parents=True, exist_ok=True)
            path.rename(data / "test" / path.parent.name / path.name)
    for name, epochs in (("spec.cfg", EPOCHS), ("retrain_spec.cfg", RETRAIN_EPOCHS)):
        text = (SAMPLE_DATA.parent / "formats" / "examples" / f"classification_{name}").read_text()
        text = text.replace("224,224", f"{SIDE},{SIDE}").replace("_020", f"_{epochs:03}")
        (tmp_path / name).write_text(text.replace("n_epochs: 20", f"n_epochs: {epochs}"))
    printed = [tao(line, tmp_path).stdout for line in COMMANDS.strip().splitlines()]

    first, second, engine = (
        pare("evaluate", model, "--data", DATA, "--split", "test", "-k", "K", cwd=tmp_path)["top1"]
        for model in (FIRST, SECOND, "final_model.trt")
    )
    kept = figure_after("original model):", printed[3])
    print(f"\ntop-1 {first:.4f}; {kept:.3f} of the parameters {second:.4f}; engine {engine:.4f}")
    assert first >= 0.8 and kept < 0.8 and engine >= first - 0.04
