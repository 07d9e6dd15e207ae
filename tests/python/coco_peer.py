"""COCO's own evaluation."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

KEYS = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
KEYS += ["recall1", "recall10", "recall100", "recall_small", "recall_medium", "recall_large"]


def check_against_pycocotools(result, truth_path, results_path):
    """Returns the largest difference of the twelve figures, and the lines that it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        truth = COCO(str(truth_path))
        evaluation = COCOeval(truth, truth.loadRes(str(results_path)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    ours = np.array([-1 if result[key] is None else result[key] for key in KEYS])
    difference = np.abs(ours - evaluation.stats).max()
    assert difference < 1e-4, (ours, evaluation.stats)
    return difference, printed.getvalue().splitlines()[-12:]
