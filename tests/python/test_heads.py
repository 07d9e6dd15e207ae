"""Foreign detectors' heads, on models whose outputs are known, through every interface."""

import csv
import ctypes
import json

import numpy as np
import pytest
from browser import opened
from emitted import engine_context, library_context
from foreign import ULTRALYTICS
from harness import import_peer, pare, pare_error
from onnx import TensorProto, helper
from PIL import Image
from pycocotools import mask as coco_mask
from serving import served
from small_classifier import save_graph
from test_python import pare as package  # noqa: F401
from ultralytics_peer import pair_up, rows_of

SIDE, WIDTH, HEIGHT = 64, 128, 80
NAMES = ["a", "=b", "c"]
STRIDES = np.repeat([8, 16, 32], [64, 16, 4])


def write_model(path, *outputs, **properties):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
    ]
    weights, ports = {"zero": np.array(0, np.float32)}, []
    for i, output in enumerate(outputs):
        weights[f"c{i}"] = np.asarray(output, np.float32)[None]
        nodes.append(helper.make_node("Add", ["nothing", f"c{i}"], [f"y{i}"]))
        ports.append(
            helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, weights[f"c{i}"].shape)
        )
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    return save_graph(path, nodes, [image], ports, weights, properties)


def metadata(task="detect", **more):
    facts = {"task": task, "names": repr(dict(enumerate(NAMES))), "imgsz": f"[{SIDE}, {SIDE}]"}
    return ULTRALYTICS | facts | more


def scene(count=84):
    """Centres and sizes in the input's pixels, and each class's score."""
    random = np.random.default_rng(1)
    boxes = np.hstack([random.uniform(20, 44, (count, 2)), random.uniform(12, 24, (count, 2))])
    return boxes, random.uniform(0, 1, (count, len(NAMES))) ** 4


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def expected(boxes, scores, least, overlap, top=12, gains=(2, 2)):
    """By torchvision's suppression. The letterbox of the photo has a margin of 12 on top."""
    torch = import_peer("torch")
    rows = np.column_stack([corners(boxes), scores.max(1), scores.argmax(1)])
    rows = torch.from_numpy(rows[rows[:, 4] > least])
    kept = import_peer("torchvision").ops.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], overlap)
    rows = rows[kept].numpy()
    rows[:, :4] = ((rows[:, :4] - [0, top] * 2) * (gains * 2)).clip(0, [WIDTH, HEIGHT] * 2)
    return rows


def head_cases():
    boxes, scores = scene()
    objectness = np.linspace(0.2, 1, len(boxes))[:, None]
    cells = np.vstack([np.indices((n, n))[::-1].reshape(2, -1).T for n in (8, 4, 2)])
    offsets = np.hstack(
        [boxes[:, :2] / STRIDES[:, None] - cells, np.log(boxes[:, 2:] / STRIDES[:, None])]
    )
    shares = np.column_stack([scores, np.full(len(scores), 0.3)])
    shares /= shares.sum(1, keepdims=True)
    best = np.column_stack([scores.max(1), scores.argmax(1)])
    stretched = {"top": 0, "gains": (WIDTH / SIDE, HEIGHT / SIDE)}
    v5, v8 = np.hstack([boxes, objectness, scores]), np.hstack([boxes, scores]).T
    final, rt_detr = np.hstack([corners(boxes), best]), metadata(head="RTDETRDecoder")
    of_v5, of_v8 = (boxes, scores * objectness, 0.25, 0.45), (boxes, scores, 0.25, 0.7)
    of_final = (boxes, scores, 0.25, 1)
    # The outputs, --head or the metadata, and the arguments of `expected`.
    return {
        "yolov5": ([v5], "yolov5", of_v5, {}),
        "yolov8": ([v8], "yolov8", of_v8, {}),
        "yolov8, end to end": ([final], "yolov8", of_final, {}),
        "yolox": ([np.hstack([offsets, objectness, scores])], "yolox", of_v5, {"top": 0}),
        "detr": (
            [np.log(shares), boxes / SIDE],
            "detr",
            (boxes, shares[:, :-1], 0.5, 1),
            stretched,
        ),
        "sigmoid-detr": (
            [boxes / SIDE, np.log(scores / (1 - scores))],
            "sigmoid-detr",
            (boxes, scores, 0.5, 1),
            stretched,
        ),
        "the original YOLOv5": ([v5], {"stride": "32", "names": repr(NAMES)}, of_v5, {}),
        "raw": ([v8], metadata(), of_v8, {}),
        "final, by its shape": ([final], metadata(args="{'nms': False}"), of_final, {}),
        "suppressed": ([final], metadata(end2end="False", args="{'nms': True}"), of_final, {}),
        "older RT-DETR": ([np.hstack([boxes / SIDE, scores])], rt_detr, of_final, stretched),
        "recent RT-DETR": ([np.hstack([boxes / SIDE, best])], rt_detr, of_final, stretched),
    }


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def boxes_of(model, photo, *options):
    return pare("predict", model, photo, *options)["predictions"][0]["boxes"]


@pytest.mark.parametrize("name", head_cases())
def test_a_head_is_decoded_and_stored(tmp_path, photo, name):
    outputs, description, arguments, geometry = head_cases()[name]
    is_named = isinstance(description, str)
    model = write_model(tmp_path / "m.onnx", *outputs, **({} if is_named else description))
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    options = ["--task", "detect", "--head", description, "--labels", tmp_path / "names.txt"]
    options = options if is_named else []
    found = boxes_of(model, photo, *options)
    pair_up(rows_of(found), expected(*arguments, **geometry))
    assert [box["class"] for box in found] == [NAMES[box["index"]] for box in found]
    pare("export", model, *options, "-o", tmp_path / "e.onnx")
    pare("compile", tmp_path / "e.onnx", "--no-tune", "-o", tmp_path / "e.engine")
    assert boxes_of(tmp_path / "e.engine", photo) == found


def write_with_extra(path, task):
    boxes, scores = scene(12)
    random = np.random.default_rng(2)
    extras = random.uniform(-1, 1, (12, {"segment": 4, "pose": 6, "obb": 1}[task]))
    extras = (extras + 1) * [32, 32, 0.5, 32, 32, 0.5] if task == "pose" else extras
    prototypes = [random.normal(size=(4, 16, 16))] if task == "segment" else []
    facts = metadata(task, kpt_shape="[2, 3]")
    return write_model(path, np.hstack([boxes, scores, extras]).T, *prototypes, **facts)


def extra_of(box):
    if "mask" in box:
        return box["mask"] if isinstance(box["mask"], np.ndarray) else coco_mask.decode(box["mask"])
    if "keypoints" in box:
        return np.array([list(point.values()) for point in box["keypoints"]])
    return np.array(list(box["oriented"].values())[:5])


def extra_in_c(context, task, index):
    handle = context.handle, ctypes.c_size_t(index)
    if task == "segment":
        rows = np.full((HEIGHT, WIDTH + 3), 7, np.uint8)
        data = ctypes.c_void_p(rows.ctypes.data)
        context.check("box_mask", *handle, data, ctypes.c_size_t(WIDTH + 3))
        assert (rows[:, WIDTH:] == 7).all()
        return rows[:, :WIDTH]
    if task == "pose":
        points, count = ctypes.POINTER(ctypes.c_float)(), ctypes.c_size_t()
        context.check("keypoints", *handle, ctypes.byref(points), ctypes.byref(count))
        return np.reshape(points[: 3 * count.value], (-1, 3))
    box = (ctypes.c_float * 5)()
    context.check("oriented_box", *handle, box)
    return np.array(box)


def check_in_c(context, task, wanted):
    context.run(0)
    assert len(context.boxes(WIDTH, HEIGHT)) == len(wanted)
    for i, box in enumerate(wanted):
        np.testing.assert_allclose(extra_in_c(context, task, i), extra_of(box), atol=1e-4)
    with pytest.raises(RuntimeError, match="no index"):
        extra_in_c(context, task, len(wanted))
    with pytest.raises(RuntimeError, match="gives no"):
        extra_in_c(context, "pose" if task == "obb" else "obb", 0)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_extras_reach_every_interface(tmp_path, photo, package, task):  # noqa: F811
    model, out = write_with_extra(tmp_path / "m.onnx", task), tmp_path / "out"
    pare("predict", model, photo, "-o", out)
    wanted = json.loads((out / "predictions.json").read_text())["predictions"][0]["boxes"]
    first, results = wanted[0], json.loads((out / "coco_results.json").read_text())
    row = next(csv.DictReader((out / "predictions.csv").open()))
    drawn = (np.array(Image.open(out / "pictures" / "photo.png")) != 128).any(2)
    if task == "segment":
        for box, result in zip(wanted, results, strict=True):
            runs = coco_mask.encode(np.asfortranarray(extra_of(box)))["counts"].decode()
            assert runs == box["mask"]["counts"] == result["segmentation"]["counts"]
        assert int(row["mask.area"]) == extra_of(first).sum() > 0
        assert drawn[extra_of(first) == 1].all()
    elif task == "pose":
        assert results[0]["keypoints"] == pytest.approx(extra_of(first).ravel())
        assert float(row["keypoints.1.y"]) == pytest.approx(first["keypoints"][1]["y"])
    else:
        assert results[0]["rbox"] == pytest.approx(extra_of(first))
        assert float(row["oriented.angle"]) == pytest.approx(first["oriented"]["angle"])

    pare("compile", model, "--no-tune", "-o", tmp_path / "m.engine")
    check_in_c(engine_context(tmp_path / "m.engine", (1, 3, SIDE, SIDE)), task, wanted)
    with served(model, "--no-tune") as server:
        answer = server.ask("/v2/models/m/predict", photo.read_bytes())[1]
        more = server.ask("/v2/models/m/predict?min_score=0.001", photo.read_bytes())[1]
    assert len(more["boxes"]) > len(wanted)
    for boxes in (answer["boxes"], package.Engine(model).predict(photo)["boxes"]):
        for box, other in zip(boxes, wanted, strict=True):
            np.testing.assert_allclose(extra_of(box), extra_of(other), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_an_emitted_library_gives_extras(tmp_path, photo, task):
    model = write_with_extra(tmp_path / "m.onnx", task)
    pare("compile", model, "--no-tune", "--emit", "library", "-o", tmp_path / "lib")
    context = library_context(tmp_path / "lib" / "libm.so", (1, 3, SIDE, SIDE))
    check_in_c(context, task, boxes_of(model, photo))


@pytest.mark.slow
def test_the_page_draws_the_masks(tmp_path, photo):
    model = write_with_extra(tmp_path / "m.onnx", "segment")
    wanted = np.any([extra_of(box) for box in boxes_of(model, photo)], axis=0)
    with (
        served(model, "--no-tune") as server,
        opened(f"http://{server.address}/", tmp_path / "profile") as page,
    ):
        page.wait_for("document.querySelector('#model')?.value")
        page.drop(photo)
        page.wait_for("!details.hidden")
        pixels = page.value(
            f"[...details.getContext('2d').getImageData(0, 0, {WIDTH}, {HEIGHT}).data]"
        )
    np.testing.assert_array_equal(np.reshape(pixels, (HEIGHT, WIDTH, 4))[..., 3] > 0, wanted)


def test_two_detectors_are_compared_without_labels(tmp_path, photo):
    boxes, scores = scene()
    (tmp_path / "photos").mkdir()
    for i in range(10):
        Image.new("RGB", (WIDTH, HEIGHT), (i, 0, 0)).save(tmp_path / "photos" / f"{i}.png")
    model = write_model(tmp_path / "m.onnx", np.hstack([boxes, scores]).T, **metadata())
    moved = write_model(tmp_path / "n.onnx", np.hstack([boxes + 2, scores]).T, **metadata())
    options = "--data", tmp_path / "photos", "--compare", model
    assert pare("evaluate", model, *options)["drop"] == 0
    assert 20 < pare("evaluate", moved, *options)["drop"] < 90


RAW = np.hstack(scene()).T
FINAL = np.tile([10, 10, 30, 30, 0.9, 1], (5, 1))
DETECT = ["--task", "detect"]


@pytest.mark.parametrize(
    ("output", "properties", "options", "message"),
    [
        (RAW, metadata(names="{0: 'a'}"), [], "'names' has 1 classes"),
        (RAW, metadata(names="__import__('os').system('x')"), [], "metadata 'names'"),
        (RAW, metadata(end2end="True"), [], "contradicts its graph"),
        (RAW, metadata(imgsz="[32, 64]"), [], "'imgsz' is [32, 64]"),
        (RAW, metadata("segment"), [], "second output"),
        (RAW, metadata("pose", kpt_shape="[17, 9]"), [], "'kpt_shape' must be"),
        (RAW, metadata("pose", kpt_shape="[17, 3]"), [], "55 + classes"),
        (RAW, metadata("classify"), [], "contradicts its graph"),
        (RAW, metadata("dance"), [], "the task 'dance'"),
        (RAW, {"pare.detector": '{"head": "yolov99"}'}, [], "not a known head"),
        (RAW, {}, DETECT, "needs --head"),
        (RAW, {}, ["--head", "yolov5"], "try --head yolov8"),
        (RAW, {}, ["--head", "detr"], "a detr head gives"),
        (RAW, {}, ["--head", "yolov8", "--task", "segment"], "--head needs --task detect"),
        (RAW, metadata(), ["--head", "detr"], "this one's is yolov8"),
        (RAW.T[:50], {}, ["--head", "yolox"], "for each cell"),
        (RAW * np.nan, metadata(), [], "NaN"),
        (RAW * [[np.inf], *[[1]] * 6], metadata(), [], "NaN or infinite"),
        (FINAL, metadata(), ["--nms-threshold", 0.5], "not final"),
        (FINAL * [1, 1, 1, 1, 1, 9], metadata(), [], "the class 9"),
        (np.tile(FINAL, (4, 1)), {}, ["--head", "yolov8"], "give --labels"),
    ],
)
def test_bad_input_is_named(tmp_path, photo, output, properties, options, message):
    model = write_model(tmp_path / "m.onnx", output, **properties)
    status = 2 if message.startswith(("try", "--head", "this one", "not final")) else 1
    assert message in pare_error("predict", model, photo, *options, status=status)


def test_contradicting_metadata_leaves_the_raw_outputs(tmp_path, photo):
    model = write_model(tmp_path / "m.onnx", RAW, **metadata(end2end="True"))
    assert "outputs" in pare("predict", model, photo, "--task", "raw")["predictions"][0]


@pytest.mark.parametrize("command", ["train", "optimize"])
def test_training_is_refused(tmp_path, photo, command):
    model = write_model(tmp_path / "m.onnx", RAW, **metadata())
    options = ["--max-drop", 1] * (command == "optimize")
    refusal = pare_error(
        command, model, "--data", tmp_path, *options, "-o", tmp_path.parent / command
    )
    assert "pare has none for a YOLO's" in refusal
