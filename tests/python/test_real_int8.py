"""Pretrained models as INT8, beside ONNX Runtime's quantizer."""

import time

import numpy as np
import pytest
from harness import import_peer, pare
from onnxruntime import quantization
from peers import (
    check_file,
    quantize_with_onnxruntime,
    reader_of,
    rms_error,
    run_onnxruntime,
    run_openvino,
    run_pare,
)
from PIL import Image
from ultralytics_peer import trained_models  # noqa: F401

pytestmark = pytest.mark.slow


def imagenet_inputs(name, sample_data):
    """The 500 photos, as timm prepares them for its model of this name."""
    timm = import_peer("timm")
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**settings)
    photos = sorted(sample_data("imagenet-sample").rglob("*.jpg"))
    return np.stack([transform(Image.open(photo)).numpy() for photo in photos])


def coco_inputs(sample_data, split, size):
    """Stretched, channels-last, and from 0 to 1."""
    photos = sorted((sample_data("coco-yolo") / "images" / f"{split}2017").glob("*.jpg"))
    images = [Image.open(photo).convert("RGB").resize(size, Image.BILINEAR) for photo in photos]
    return np.stack(images).astype(np.float32) / 255


def pull(name, folder):
    pare("pull", name, "-o", "pulled.onnx", cwd=folder)
    pare("export", "pulled.onnx", "-o", "float.onnx", cwd=folder)
    return folder / "float.onnx"


def quantize(source, seen, folder, *options):
    np.save(folder / "seen.npy", seen)
    result = pare("quantize", source, "--data", "seen.npy", *options, "-o", "ours.onnx", cwd=folder)
    return check_file(folder / "ours.onnx"), result


def run_in_parts(run, inputs, size):
    return np.concatenate([run(inputs[i : i + size]) for i in range(0, len(inputs), size)])


def run_ours(path, inputs, size=64):
    return run_in_parts(lambda part: run_pare(path, part, folder=path.parent)[0], inputs, size)


def check_peers(path, source, image):
    """On one image, each peer's error is of the size of pare's."""
    expected = run_onnxruntime(source, image)
    theirs = [run_onnxruntime(path, image), *run_openvino([path], image)]
    ours, *errors = (rms_error(each, expected) for each in (run_ours(path, image), *theirs))
    print(
        f"one image's error in pare {ours:.4f}; in ONNX Runtime and OpenVINO {np.round(errors, 4)}"
    )
    assert max(errors) < 2 * ours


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
    photos = sorted(sample_data("imagenet-sample").rglob("*.jpg"))
    classes = (sample_data("imagenet-sample") / "labels.txt").read_text().split()
    labels = np.array([classes.index(photo.stem) for photo in photos[1::2]])
    inputs = imagenet_inputs(name, sample_data)
    seen, unseen = inputs[::10], inputs[1::2]
    source = pull(f"timm/{name}", tmp_path)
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
    ours, _ = quantize(source, seen, tmp_path, "--tolerance", 1)
    assert error_of("pare", run_ours(ours, unseen)) < min(theirs)

    np.save(tmp_path / "seen.npy", inputs[::2])
    seconds = fastest = np.inf
    for _ in range(2):
        start = time.monotonic()
        pare("calibrate", "pulled.onnx", "--data", "seen.npy", "-o", "ranges.cache", cwd=tmp_path)
        seconds = min(seconds, time.monotonic() - start)
        fastest = min(fastest, calibrate_with_onnxruntime(source, inputs[::2]))
    print(f"calibration on 250 images: {seconds:.2f} s; ONNX Runtime MinMax {fastest:.2f} s")


def test_efficientnet_agrees_with_float(tmp_path, sample_data):
    inputs = imagenet_inputs("efficientnet_b0.ra_in1k", sample_data)
    seen, unseen = inputs[::4], np.delete(inputs, np.s_[::4], axis=0)
    source = pull("timm/efficientnet_b0.ra_in1k", tmp_path)
    path, result = quantize(source, seen, tmp_path)
    assert all(".se." in name for name in result["float_layers"])
    same = run_ours(path, unseen).argmax(1) == run_onnxruntime(source, unseen).argmax(1)
    print(f"\nEfficientNet-B0: agreement {same.mean():.4f}")
    assert same.mean() >= 0.95
    check_peers(path, source, unseen[:1])


def test_dinov2_keeps_its_embeddings(tmp_path, sample_data):
    inputs = imagenet_inputs("efficientnet_b0.ra_in1k", sample_data)  # It has the same statistics.
    source, unseen = pull("facebook/dinov2-small", tmp_path), inputs[1::16]
    path, result = quantize(source, inputs[::16], tmp_path)
    assert result["int8_layers"] == 73
    actual, expected = run_ours(path, unseen), run_onnxruntime(source, unseen)
    lengths = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    cosines = (actual * expected).sum(1) / lengths
    print(f"\nDINOv2: mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}")
    assert cosines.mean() >= 0.99
    check_peers(path, source, unseen[:1])


def test_the_selfie_mask_keeps_its_pixels(trained_models, tmp_path, sample_data):  # noqa: F811
    seen, unseen = (coco_inputs(sample_data, split, (256, 144)) for split in ("train", "val"))
    source = trained_models / "selfie.onnx"
    path, _ = quantize(source, seen, tmp_path)
    actual = run_ours(path, unseen, 1) > 0.5
    expected = run_in_parts(lambda image: run_onnxruntime(source, image), unseen, 1) > 0.5
    overlap = (actual & expected).sum() / (actual | expected).sum()
    print(f"\nselfie: IoU {overlap:.4f}")
    assert overlap >= 0.95
    check_peers(path, source, unseen[[expected.sum((1, 2, 3)).argmax()]])


@pytest.mark.parametrize(("name", "side"), [("yolov8n", 640), ("yolox-nano", 416)])
def test_a_detector_loses_at_most_a_point(name, side, trained_models, tmp_path, sample_data):  # noqa: F811
    source, data = trained_models / f"{name}.onnx", ["--data", sample_data("coco-yolo")]
    image = coco_inputs(sample_data, "val", (side, side))[:1].transpose(0, 3, 1, 2).copy()
    if name == "yolox-nano":
        names = import_peer("yaml").safe_load((data[1] / "data.yaml").read_text())["names"]
        (tmp_path / "coco.txt").write_text("\n".join(names.values()))
        head = ["--task", "detect", "--head", "yolox", "--labels", tmp_path / "coco.txt"]
        pare("export", source, *head, "-o", tmp_path / "float.onnx")
        source, image = tmp_path / "float.onnx", 255 * image
    result = pare("quantize", source, *data, "-o", path := tmp_path / "ours.onnx")
    before, after = (pare("evaluate", each, *data)["map"] for each in (source, path))
    print(f"\n{name}: mAP {before:.4f} to {after:.4f}; in float: {result['float_layers']}")
    assert after >= before - 0.01
    # YOLOX's two small layers after the stem decide its class scores on the padding.
    assert set(result["float_layers"]) <= {"Conv_44", "Conv_47"}
    check_peers(check_file(path), source, image)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "resnet50.a1_in1k",
        "vit_small_patch16_224.augreg_in21k_ft_in1k",
        "yolov8n",
    ],
)
def test_fast_has_no_more_error_than_onnxruntimes_best(name, trained_models, tmp_path, sample_data):  # noqa: F811
    """A detector's boxes and scores count apart. ONNX Runtime also tries to leave all but the
    layers in float, which a detector and a transformer need."""
    if name == "yolov8n":
        source, batch, parts = tmp_path / "float.onnx", 1, [np.s_[:, :4], np.s_[:, 4:]]
        source.write_bytes((trained_models / "yolov8n.onnx").read_bytes())
        seen, unseen = (
            coco_inputs(sample_data, split, (640, 640))[::step].transpose(0, 3, 1, 2).copy()
            for split, step in (("train", 8), ("val", 2))
        )
    else:
        source, batch, parts = pull(f"timm/{name}", tmp_path), 64, [np.s_[:]]
        inputs = imagenet_inputs(name, sample_data)
        seen, unseen = inputs[::10], inputs[1::4]

    def run_peer(path):
        return run_in_parts(lambda part: run_onnxruntime(path, part), unseen, batch)

    expected = run_peer(source)

    def errors_of(label, outputs):
        errors = np.array([rms_error(outputs[part], expected[part]) for part in parts])
        print(f"{name}, {label}: relative error {errors.round(4)}")
        return errors

    print()
    theirs = []
    for method in ("MinMax", "Percentile"):
        for operators in (None, ["Conv", "MatMul", "Gemm"]):
            choice = quantization.CalibrationMethod[method]
            path = quantize_with_onnxruntime(
                source, seen, calibrate_method=choice, op_types_to_quantize=operators
            )
            theirs.append(
                errors_of(f"ONNX Runtime {method} of {operators or 'all'}", run_peer(path))
            )
    path, result = quantize(source, seen, tmp_path, "--fast")
    ours = errors_of(f"pare, {result['narrow_share']:.0%} narrow", run_ours(path, unseen, batch))
    assert (ours <= np.min(theirs, axis=0)).all() and result["narrow_share"] > 0.9
    check_peers(path, source, unseen[:1])
