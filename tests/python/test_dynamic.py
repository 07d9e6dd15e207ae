"""Shapes that depend on the data or on the image, and images as uint8."""

import json

import numpy as np
import onnx
import pytest
from emitted import engine_context, library_context
from foreign import Net, write_identity, write_photo, write_photos
from harness import import_peer, pare, pare_error
from onnx import TensorProto, helper
from peers import run_pare, session
from PIL import Image
from serving import served


def outputs_of(path, x):
    return session(path).run(None, {"x": x})


def assert_outputs_equal(found, wanted, tolerance=1e-4):
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape
        assert ours == pytest.approx(theirs, abs=tolerance)


def described(resize="stretch", side=16, **more):
    """Metadata for pixels that stay as they are."""
    spec = {"width": side, "height": side, "color": "rgb", "layout": "nchw", "resize": resize}
    spec |= {"filter": "bilinear", "crop_fraction": 1, "mean": [0, 0, 0], "scale": [1, 1, 1]}
    return {"pare.task": "raw", "pare.preprocess": json.dumps(spec | more)}


def change_inputs(path, change):
    model = onnx.load(path)
    change(model.graph.input)
    del model.graph.value_info[:]
    onnx.save(model, path)
    return path


# Shapes that depend on the data.


def write_suppressor(path):
    """Gives the boxes that are left, and the same padded to 20 rows. Black finds nothing."""
    net = Net()
    features = net.op("Conv", "x", net.noise(5, 3, 4, 4, deviation=0.3), strides=[2, 2])
    rows = net.op("Transpose", net.op("Reshape", features, [5, -1]))
    passed = net.op("NonZero", net.op("Greater", net.op("Gather", rows, 4, axis=1), 0.5))
    rows = net.op("GatherND", rows, net.op("Transpose", passed))
    boxes = net.op("Unsqueeze", net.op("Slice", rows, [0], [4], [1]), [0])
    scores = net.op("Unsqueeze", net.op("Gather", rows, 4, axis=1), [0, 1])
    chosen = net.op("NonMaxSuppression", boxes, scores, [20], [0.3])
    kept = net.op("Gather", rows, net.op("Gather", chosen, 2, axis=1))
    spare = net.op("Sub", [20], net.op("Shape", kept, end=1))
    padded = net.op("Pad", kept, net.op("Concat", [0, 0], spare, [0], axis=0))
    # At the largest length this Reshape changes nothing, and yet it must stay.
    padded = net.op("Reshape", net.op("Reshape", padded, [-1]), [1, 20, 5])
    return net.save(path, kept, padded, shape=(1, 3, 16, 16), **described(scale=[1 / 255] * 3))


@pytest.fixture(scope="module")
def suppressor(tmp_path_factory):
    return write_suppressor(tmp_path_factory.mktemp("suppressor") / "m.onnx")


INPUTS = [np.random.default_rng(0).normal(0, d, (1, 3, 16, 16)).astype("f4") for d in (0.3, 0, 2)]


def compile_context(model, form, dims, folder):
    if form == "library":
        pare("compile", model, "--emit", "library", "-o", folder)
        return library_context(folder / "libm.so", dims)
    pare("compile", model, "-o", folder / "m.engine", "--no-tune")
    return engine_context(folder / "m.engine", dims)


each_form = pytest.mark.parametrize(
    "form", ["engine", pytest.param("library", marks=pytest.mark.slow)]
)


@each_form
def test_each_run_has_its_own_shapes(suppressor, form, tmp_path):
    context = compile_context(suppressor, form, INPUTS[0].shape, tmp_path)
    wanted = [outputs_of(suppressor, x) for x in INPUTS]
    assert len({len(kept) for kept, _ in wanted}) == 3 and len(wanted[1][0]) == 0
    for x, outputs in zip(INPUTS, wanted, strict=True):
        context.run(x)
        assert_outputs_equal(context.tensors("output"), outputs)


def test_commands_keep_the_tail(suppressor, tmp_path):
    photos = write_photos(tmp_path / "photos", 4)
    write_photo(photos / "black.png", colour=(-9, -9, -9))
    pare("export", suppressor, "-o", tmp_path / "e.onnx")
    pare("quantize", suppressor, "--data", photos, "-o", tmp_path / "q.onnx")
    pare("bench", suppressor, "--iterations", 2)
    pare("predict", tmp_path / "q.onnx", photos)
    for x in INPUTS:
        wanted = outputs_of(suppressor, x)
        assert_outputs_equal(outputs_of(tmp_path / "e.onnx", x), wanted)
        assert_outputs_equal(run_pare(tmp_path / "e.onnx", x, folder=tmp_path), wanted)
    kinds = [node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node]
    assert "QuantizeLinear" in kinds and "QuantizeLinear" not in kinds[kinds.index("NonZero") :]
    kept = onnx.load(tmp_path / "e.onnx").graph.output[0].type.tensor_type.shape
    assert [dim.dim_value for dim in kept.dim] == [0, 5]


def count_positive(net):
    return net.op("ReduceSum", net.op("Cast", net.op("Greater", "x", 0.0), to=TensorProto.INT64))


def top_k_of_a_count(net):
    return net.op("TopK", "x", count_positive(net), count=2)[0]


def range_of_a_count(net):
    steps = net.op("Range", 0, net.op("Squeeze", count_positive(net)), 1)
    return net.op("Reshape", net.op("Cast", steps, to=TensorProto.FLOAT), [1, -1])


def all_pairs(net):
    """Its largest shape is past the limit of a tensor."""
    chosen = net.op("Compress", "x", net.op("Greater", "x", 3.0))
    return net.op("Sub", net.op("Unsqueeze", chosen, [1]), chosen)


def non_zero_of_a_shape(net):
    """As old versions of PyTorch write arange. Its length is the same in every run."""
    ones = net.op("Expand", [1.0], net.op("Shape", "x"))
    return net.op("Gather", "x", net.op("Squeeze", net.op("NonZero", ones), [0]))


@pytest.mark.parametrize(
    "build, length",
    [(top_k_of_a_count, 9), (range_of_a_count, 9), (all_pairs, 70000), (non_zero_of_a_shape, 99)],
)
def test_lengths_from_the_data(build, length, tmp_path):
    net = Net()
    path = net.save(tmp_path / "m.onnx", build(net), shape=[length])
    x = net.noise(length).astype("f4")
    assert_outputs_equal(run_pare(path, x, folder=tmp_path), outputs_of(path, x))


# A size that follows the image.

SIZES = [(64, 48), (30, 51), (100, 9), (24, 24), (64, 48), (37, 24), (30, 51)]


def write_follower(path, resize, **more):
    return write_identity(path, ("n", 3, "h", "w"), **described(resize, 24, **more))


def pixels_of(path):
    return np.asarray(Image.open(path))


def resized(path, width, height):
    return np.asarray(Image.open(path).resize((width, height), Image.BILINEAR)).transpose(2, 0, 1)


def write_sized_photos(folder):
    return [write_photo(folder / f"{i}.png", *size, seed=i) for i, size in enumerate(SIZES)]


@each_form
def test_a_context_follows_the_image(form, tmp_path):
    model = write_follower(tmp_path / "m.onnx", "none")
    context = compile_context(model, form, (1, 3, 24, 24), tmp_path)
    for photo in write_sized_photos(tmp_path / "photos"):
        context.run(context.set_image(pixels_of(photo)).copy())
        assert np.array_equal(context.tensors("output")[0][0].transpose(1, 2, 0), pixels_of(photo))


@pytest.mark.slow
def test_each_image_has_the_size_that_transformers_gives_it(tmp_path):
    size_of = import_peer("transformers.image_transforms").get_size_with_aspect_ratio
    model = write_follower(tmp_path / "m.onnx", "shorter_side", longer_side_limit=40)
    photos = write_sized_photos(tmp_path / "photos")
    answers = pare("predict", model, tmp_path / "photos")["predictions"]
    with served(model) as server:
        for photo, (width, height), answer in zip(photos, SIZES, answers, strict=True):
            wanted = resized(photo, *size_of((height, width), 24, 40)[::-1])[None]
            _, reply = server.ask("/v2/models/m/predict", photo.read_bytes())
            for output in (answer["outputs"][0], reply["outputs"][0]):
                assert output["shape"] == list(wanted.shape)
                assert output["values"] == wanted.ravel()[: len(output["values"])].tolist()


@pytest.mark.parametrize(
    "resize, step, wanted",
    [
        ("none", 0, (30, 51)),
        ("none", 8, (32, 48)),
        ("shorter_side", 0, (24, 40)),
        ("fit", 0, (14, 24)),
        ("least_change", 14, (28, 42)),
        ("letterbox", 8, (16, 24)),
    ],
)
def test_rules(resize, step, wanted, tmp_path):
    model = write_follower(tmp_path / "m.onnx", resize, side_step=step)
    photo = write_photo(tmp_path / "a.png", 30, 51)

    def shape_with(*options):
        return pare("predict", model, photo, *options)["predictions"][0]["outputs"][0]["shape"]

    assert shape_with() == [1, 3, *wanted[::-1]]
    assert shape_with("--shape", "1x3x8x12") == [1, 3, 8, 12]


def test_a_size_past_the_limit_is_refused(tmp_path):
    model = write_follower(tmp_path / "m.onnx", "shorter_side")
    message = pare_error("predict", model, write_photo(tmp_path / "thin.png", 2000, 1))
    assert "thin.png" in message and "past the limit of 16384" in message


def test_calibration_follows_the_image_and_a_pixel_mask_is_filled_in(tmp_path):
    net = Net()
    mask = net.op("Unsqueeze", net.op("Cast", "pixel_mask", to=TensorProto.FLOAT), [1])
    output = net.op("Mul", net.conv("x", 3, 8), mask)
    path = net.save(tmp_path / "m.onnx", output, shape=("n", 3, "h", "w"), **described("none"))
    port = helper.make_tensor_value_info("pixel_mask", TensorProto.INT64, ["n", "h", "w"])
    change_inputs(path, lambda inputs: inputs.append(port))
    photos = write_sized_photos(tmp_path / "photos")
    pare("quantize", path, "--data", tmp_path / "photos", "-o", tmp_path / "q.onnx")
    pare("bench", path, "--iterations", 2)
    answers = pare("predict", tmp_path / "q.onnx", tmp_path / "photos")["predictions"]
    with served(path) as server:
        for photo, size, answer in zip(photos, SIZES, answers, strict=True):
            x = resized(photo, *size)[None].astype("f4")
            wanted = session(path).run(None, {"x": x, "pixel_mask": np.ones_like(x[:, 0], "i8")})[0]
            _, reply = server.ask("/v2/models/m/predict", photo.read_bytes())
            for output, share in ((answer["outputs"][0], 0.03), (reply["outputs"][0], 1e-5)):
                assert output["shape"] == list(wanted.shape)
                expected = wanted.ravel()[: len(output["values"])]
                assert output["values"] == pytest.approx(expected, abs=share * float(wanted.max()))


# Images as uint8.


def write_byte_classifier(path, is_channels_last):
    net = Net()
    x = net.op("Transpose", "x", perm=[0, 3, 1, 2]) if is_channels_last else "x"
    x = net.op("Div", net.op("Cast", x, to=TensorProto.FLOAT), 255.0)
    scores = net.op("Softmax", net.op("Gemm", net.means(net.conv(x, 3, 32)), net.noise(32, 3)))
    net.save(path, scores, shape=("n", 16, 16, 3) if is_channels_last else ("n", 3, 16, 16))

    def to_bytes(inputs):
        inputs[0].type.tensor_type.elem_type = TensorProto.UINT8

    return change_inputs(path, to_bytes)


@pytest.mark.parametrize("is_channels_last", [False, True])
def test_uint8_images_need_no_preprocessing(is_channels_last, tmp_path):
    model = write_byte_classifier(tmp_path / "m.onnx", is_channels_last)
    photos = write_photos(tmp_path / "photos", 6)
    photo = write_photo(tmp_path / "red.png", colour=(200, 90, 10))
    images = np.stack([pixels_of(path) for path in (photo, *sorted(photos.iterdir()))])
    images = images if is_channels_last else images.transpose(0, 3, 1, 2).copy()
    np.save(tmp_path / "x.npy", images)
    wanted = outputs_of(model, images)[0][0]

    def assert_scores(answer, tolerance):
        scores = {entry["index"]: entry["score"] for entry in answer["top"]}
        assert [scores[i] for i in range(3)] == pytest.approx(wanted, abs=tolerance)

    write_photo(photos / "red.png", colour=(200, 90, 10))
    for data in (tmp_path / "x.npy", photos):
        pare("quantize", model, "--data", data, "-o", tmp_path / "q.onnx")
        assert_scores(pare("predict", tmp_path / "q.onnx", photo)["predictions"][0], 0.05)
    assert_scores(pare("predict", model, photo)["predictions"][0], 0.02)
    stretched = ["--resize", "stretch"]
    assert_scores(pare("predict", model, photo, *stretched)["predictions"][0], 1e-5)
    with served(model, *stretched) as server:
        assert_scores(server.ask("/v2/models/m/predict", photo.read_bytes())[1], 1e-5)
    assert "end_to_end_ms" in pare("bench", model, "--iterations", 2)
    message = pare_error("predict", model, photo, "--preprocess", "imagenet", status=2)
    assert "takes uint8 pixels as they are" in message


@each_form
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_a_context_takes_uint8_images(form, is_channels_last, tmp_path):
    source = write_byte_classifier(tmp_path / "source.onnx", is_channels_last)
    options = ["--resize", "stretch", "--preprocess", "bytes-bgr"]
    pare("export", source, "-o", tmp_path / "m.onnx", *options)
    pixels = pixels_of(write_photo(tmp_path / "red.png", colour=(200, 90, 10)))
    x = pixels[None, ..., ::-1]
    x = (x if is_channels_last else x.transpose(0, 3, 1, 2)).copy()
    context = compile_context(tmp_path / "m.onnx", form, x.shape, tmp_path)
    context.set_image(pixels)
    context.check("run", context.handle)
    assert_outputs_equal(context.tensors("output"), outputs_of(source, x), 1e-5)
