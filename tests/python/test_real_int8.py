"""Pretrained models as INT8, beside ONNX Runtime's quantizer."""

import time

import numpy as np
import pytest
from harness import import_peer, pare
from onnxruntime import quantization
from peers import check_file, quantize_with_onnxruntime, reader_of, run_onnxruntime, run_pare
from PIL import Image

pytestmark = pytest.mark.slow


def calibrate_with_onnxruntime(path, inputs):
    """Returns the seconds that its fastest method, MinMax, takes for calibration alone."""
    start = time.monotonic()
    calibrator = quantization.create_calibrator(
        path, augmented_model_path=path.with_name("augmented.onnx")
    )
    calibrator.collect_data(reader_of(path, inputs))
    calibrator.compute_data()
    return time.monotonic() - start


@pytest.mark.parametrize(
    "name", ["resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "efficientnet_b0.ra_in1k"]
)
def test_int8_is_closer_to_float_than_onnxruntimes(name, tmp_path, sample_data):
    """Few images calibrate, as ONNX Runtime keeps all their tensors for its histograms."""
    timm = import_peer("timm")
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**settings)
    photos = sorted(sample_data("imagenet-sample").rglob("*.jpg"))
    classes = (sample_data("imagenet-sample") / "labels.txt").read_text().split()
    labels = np.array([classes.index(photo.stem) for photo in photos[1::2]])
    inputs = np.stack([transform(Image.open(photo)).numpy() for photo in photos])
    seen, unseen = inputs[::10], inputs[1::2]
    np.save(tmp_path / "seen.npy", seen)
    pare("pull", f"timm/{name}", "-o", "pulled.onnx", cwd=tmp_path)
    pare("export", "pulled.onnx", "-o", source := tmp_path / "float.onnx", cwd=tmp_path)
    expected = run_onnxruntime(source, unseen)

    def error_of(label, logits):
        error = np.sqrt(np.mean((logits - expected) ** 2))
        top1, agreement = (
            np.mean(logits.argmax(1) == each) for each in (labels, expected.argmax(1))
        )
        print(
            f"{name}, {label}: logit error {error:.4f}, top-1 {top1:.3f}, agreement {agreement:.3f}"
        )
        return error

    print()
    error_of("float", expected)
    theirs = []
    for method in ("MinMax", "Entropy", "Percentile"):
        choice = quantization.CalibrationMethod[method]
        path = quantize_with_onnxruntime(source, seen, calibrate_method=choice)
        theirs.append(error_of(f"ONNX Runtime {method}", run_onnxruntime(path, unseen)))
    # As in the peer's files, no layer may stay in float.
    pare(
        "quantize",
        "pulled.onnx",
        "--data",
        "seen.npy",
        "--tolerance",
        1,
        "-o",
        "ours.onnx",
        cwd=tmp_path,
    )
    ours = check_file(tmp_path / "ours.onnx")
    logits = [run_pare(ours, part, folder=tmp_path)[0] for part in np.array_split(unseen, 2)]
    assert error_of("pare", np.concatenate(logits)) < min(theirs)

    np.save(tmp_path / "seen.npy", inputs[::2])
    seconds = fastest = np.inf
    for _ in range(2):
        start = time.monotonic()
        pare("calibrate", "pulled.onnx", "--data", "seen.npy", "-o", "ranges.cache", cwd=tmp_path)
        seconds = min(seconds, time.monotonic() - start)
        fastest = min(fastest, calibrate_with_onnxruntime(source, inputs[::2]))
    print(f"calibration on 250 images: {seconds:.2f} s; ONNX Runtime MinMax {fastest:.2f} s")
