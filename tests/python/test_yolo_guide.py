"""Runs the commands of docs/yolo.md on trained models, and a few of COCO's images."""

import os
import shutil
import subprocess

import pytest
import yaml
from harness import BUILD
from test_manual import PROLOGUE, commands_of
from ultralytics_peer import trained_models  # noqa: F401


@pytest.mark.slow
def test_the_guide(trained_models, sample_data, tmp_path):  # noqa: F811
    folder, coco = shutil.copytree(trained_models, tmp_path / "guide"), sample_data("coco-yolo")
    shutil.copy(coco / "data.yaml", folder)
    for part in ("images/train2017", "images/val2017", "labels/train2017", "labels/val2017"):
        (folder / part).mkdir(parents=True)
    for split in ("train2017", "val2017"):
        for label in sorted((coco / "labels" / split).iterdir())[:6]:
            shutil.copy(label, folder / "labels" / split)
            shutil.copy(coco / "images" / split / f"{label.stem}.jpg", folder / "images" / split)
    shutil.copytree(folder / "images" / "train2017", folder / "photos")
    shutil.copy(min((folder / "photos").iterdir()), folder / "street.jpg")
    names = yaml.safe_load((folder / "data.yaml").read_text())["names"]
    (folder / "coco.txt").write_text("".join(f"{names[i]}\n" for i in range(len(names))))
    done = subprocess.run(
        ["bash", "-c", "\n".join([PROLOGUE, "set -x", *commands_of("yolo")])],
        cwd=folder,
        env=os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-1500:]
    assert (folder / "out" / "pictures" / "street.png").exists()
