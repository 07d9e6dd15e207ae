"""Segmentation of street scenes."""

import pytest
from starter_pipeline import run_starter_pipeline

pytestmark = pytest.mark.slow


def test_street_scenes(sample_data, tmp_path):
    dense, engine = run_starter_pipeline(sample_data("camvid"), tmp_path)
    assert dense["miou"] >= 0.5 and engine["miou"] >= dense["miou"] - 0.02
