"""The tasks embed, multilabel, regress and image, against ONNX Runtime, NumPy and Pillow."""

import base64
import csv
import io

import numpy as np
import onnx
import pytest
from browser import opened
from emitted import engine_context, library_context
from harness import pare, pare_error, run
from onnx import TensorProto, helper
from peers import run_onnxruntime, session
from PIL import Image
from serving import served
from small_classifier import save_graph
from test_python import pare as package  # noqa: F401

SIDE = 16
LABELS = ["=1+1", 'a, "b"', "café", "d", "e", "f"]
UNIT = ["--preprocess", "unit"]


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)


POOLED = [node("GlobalAveragePool", "f", "p"), node("Flatten", "p", "v")]
HEAD = [*POOLED, node("Gemm", "v head", "logits")]
TOKENS = [node("Reshape", "f flat", "r"), node("Transpose", "r", "t", perm=[0, 2, 1])]

# Each has its task, the nodes after the features f, and their outputs.
FORMS = {
    "vector": ("embed", POOLED, ["v"]),
    "maps": ("embed", [], ["f"]),
    "patches": ("embed", TOKENS, ["t"]),
    "class_token": ("embed", [*TOKENS, node("Pad", "t one", "u", mode="edge")], ["u"]),
    "pooler": (
        "embed",
        [*TOKENS, *HEAD, node("Tanh", "logits", "pooler_output")],
        ["t", "pooler_output"],
    ),
    "logits": ("multilabel", HEAD, ["logits"]),
    "sigmoid": ("multilabel", [*HEAD, node("Sigmoid", "logits", "y")], ["y"]),
    "numbers": ("regress", [*HEAD, node("Gemm", "v single", "age")], ["age", "logits"]),
    "enlarged": (
        "image",
        [node("Conv", "f colors", "c"), node("DepthToSpace", "c", "y", blocksize=2)],
        ["y"],
    ),
    "matte": ("image", [node("Conv", "f grey", "c"), node("Sigmoid", "c", "y")], ["y"]),
    "depth": ("image", [node("Conv", "f grey", "c"), node("Reshape", "c plane", "y")], ["y"]),
}


def write_foreign(path, form, noise=0.0):
    _, nodes, outputs = FORMS[form]
    random = np.random.default_rng(0)
    shapes = {"filters": (12, 3, 3, 3), "head": (12, 6), "single": (12, 1)}
    shapes |= {"colors": (12, 12, 1, 1), "grey": (1, 12, 1, 1)}
    weights = {name: random.normal(0, 0.4, dims) for name, dims in shapes.items()}
    weights["filters"] += noise * random.normal(0, 0.4, shapes["filters"])
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    weights |= {"flat": np.array([0, 0, -1]), "one": np.array([0, 1, 0, 0, 0, 0])}
    weights["plane"] = np.array([0, SIDE, SIDE])
    nodes = [node("Conv", "x filters", "a", pads=[1] * 4), node("Relu", "a", "f"), *nodes]
    used = {name for each in nodes for name in each.input}
    return save_graph(
        path,
        nodes,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        {name: array for name, array in weights.items() if name in used},
    )


def described(folder, form, *options, noise=0.0):
    source = write_foreign(folder / f"{form}-foreign.onnx", form, noise)
    path = folder / f"{form}-{noise}.onnx"
    pare("export", source, "--task", FORMS[form][0], *UNIT, *options, "-o", path)
    return path


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Their folder, and their pixels as the models take them."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    tints = random.uniform(0, 1, (30, 1, 1, 3))
    pixels = (random.uniform(0, 255, (30, SIDE, SIDE, 3)) * tints).astype(np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{index:02}.png")
    return folder, np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) / np.float32(255)


def outputs_of(path, x):
    return session(path).run(None, {"x": x})


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    ("form", "pick"),
    [
        ("vector", lambda y: y[0]),
        ("maps", lambda y: y[0].mean((2, 3))),
        ("patches", lambda y: y[0].mean(1)),
        ("class_token", lambda y: y[0][:, 0]),
        ("pooler", lambda y: y[1]),
    ],
)
def test_embeddings_are_written_with_their_images(photos, tmp_path, form, pick):
    model = described(tmp_path, form)
    result = pare("predict", model, photos[0], "-o", tmp_path / "out")
    assert np.load(result["embeddings"]) == pytest.approx(
        pick(outputs_of(model, photos[1])), abs=1e-5
    )
    names = [[str(path), str(row)] for row, path in enumerate(sorted(photos[0].iterdir()))]
    assert rows_of(result["csv"]) == [["image", "row"], *names]


@pytest.mark.parametrize("form", ["logits", "sigmoid"])
def test_labels_get_one_sigmoid(photos, tmp_path, form):
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    model = described(tmp_path, form, "--labels", tmp_path / "labels.txt")
    expected = run_onnxruntime(write_foreign(tmp_path / "p.onnx", "sigmoid"), photos[1])
    for answer, scores in zip(
        pare("predict", model, photos[0])["predictions"], expected, strict=True
    ):
        order = np.argsort(-scores)
        assert answer["labels"] == [LABELS[i] for i in order if scores[i] >= 0.5]
        assert [entry["score"] for entry in answer["top"][:5]] == pytest.approx(
            scores[order[:5]], abs=1e-5
        )
    heading, *rows = rows_of(pare("predict", model, photos[0], "-o", tmp_path / "out")["csv"])
    assert heading[2:] == LABELS[1:] and not heading[1].startswith("=")
    assert np.array([row[1:] for row in rows], float) == pytest.approx(expected, abs=1e-5)


def test_a_regressor_gives_all_its_numbers(photos, tmp_path):
    model = described(tmp_path, "numbers")
    heading, *rows = rows_of(pare("predict", model, photos[0], "-o", tmp_path / "out")["csv"])
    assert heading[:3] == ["image", "age", "logits_0"]
    expected = np.hstack(outputs_of(model, photos[1]))
    assert np.array([row[1:] for row in rows], float) == pytest.approx(expected, abs=1e-5)
    assert "logits_5" in run("pare", "predict", model, photos[0] / "00.png").stdout
    assert "--top needs" in pare_error("predict", model, photos[0], "--top", 2, status=2)
    assert "--compare" in pare_error("evaluate", model, "--data", photos[0])


def test_a_picture_is_in_the_units_of_the_input(photos, tmp_path):
    model = described(tmp_path, "enlarged")
    pare("predict", model, photos[0] / "00.png", "-o", tmp_path / "out")
    expected = 255 * run_onnxruntime(model, photos[1][:1])[0].transpose(1, 2, 0).clip(0, 1)
    assert np.abs(np.array(Image.open(tmp_path / "out/pictures/00.png")) - expected).max() < 0.51
    assert "-o" in pare_error("predict", model, photos[0], status=2)
    foreign = write_foreign(tmp_path / "m.onnx", "maps")
    options = [photos[0], "--task", "image", *UNIT, "-o", tmp_path / "none"]
    assert "gives no picture" in pare_error("predict", foreign, *options)


def test_a_dynamic_model_takes_each_image_as_it_is(photos, tmp_path):
    model = onnx.load(write_foreign(tmp_path / "m.onnx", "enlarged"))
    for axis, name in ((2, "height"), (3, "width")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, tmp_path / "m.onnx")
    sizes = {"a": (21, 9), "b": (8, 30)}
    for name, size in sizes.items():
        Image.open(photos[0] / "00.png").resize(size).save(tmp_path / f"{name}.png")
    images = [tmp_path / f"{name}.png" for name in sizes]
    pare("predict", tmp_path / "m.onnx", *images, "--task", "image", *UNIT, "-o", tmp_path / "out")
    for path in images:
        x = np.array(Image.open(path), np.float32).transpose(2, 0, 1)[None].copy() / 255
        expected = 255 * run_onnxruntime(tmp_path / "m.onnx", x)[0].transpose(1, 2, 0).clip(0, 1)
        found = np.array(Image.open(tmp_path / "out" / "pictures" / path.name))
        assert np.abs(found - expected).max() < 0.51


@pytest.mark.parametrize("form", ["matte", "depth"])
def test_a_map_gets_the_size_of_its_image(photos, tmp_path, form):
    model = described(tmp_path, form)
    photo = Image.open(photos[0] / "00.png").resize((50, 37))
    photo.save(tmp_path / "a.png")
    pare("predict", model, tmp_path / "a.png", "-o", tmp_path / "out")
    x = np.array(photo.resize((SIDE, SIDE), Image.BILINEAR), np.float32).transpose(2, 0, 1) / 255
    small = run_onnxruntime(model, x[None].copy()).reshape(SIDE, SIDE)
    expected = np.array(Image.fromarray(small).resize((50, 37), Image.BILINEAR))
    assert np.load(tmp_path / "out/maps/a.npy") == pytest.approx(expected, abs=1e-4)
    black, white = (0, 1) if form == "matte" else (small.min(), small.max())
    greys = 255 * (expected - black) / (white - black)
    assert np.abs(np.array(Image.open(tmp_path / "out/pictures/a.png")) - greys).max() < 0.6


def compared(photos, folder, form):
    """The result of --compare, and the two models' outputs."""
    models = [described(folder, form, noise=noise) for noise in (0.0, 0.6)]
    result = pare(
        "evaluate", models[1], "--data", photos[0], "--split", "all", "--compare", models[0]
    )
    assert result["drop_interval"][0] < result["drop"] < result["drop_interval"][1]
    outputs = (np.hstack([y.reshape(30, -1) for y in outputs_of(m, photos[1])]) for m in models)
    return result, *outputs


def test_embeddings_are_compared_by_cosine_and_neighbours(photos, tmp_path):
    result, *both = compared(photos, tmp_path, "vector")
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in both)
    cosines = (a * b).sum(1)
    assert [result["cosine"], result["least_cosine"]] == pytest.approx(
        [cosines.mean(), cosines.min()], abs=1e-5
    )
    nearest = [np.argsort(-(x @ x.T - 3 * np.eye(30)))[:, :3] for x in (a, b)]
    kept = np.mean([len(set(p) & set(q)) / 3 for p, q in zip(*nearest, strict=True)])
    assert result["neighbours_kept"] == pytest.approx(kept) and kept < 1


def test_labels_are_compared_by_f1(photos, tmp_path):
    result, *both = compared(photos, tmp_path, "sigmoid")
    a, b = ((x >= 0.5) | (x == x.max(1, keepdims=True)) for x in both)
    assert result["labels_kept"] == pytest.approx(2 * (a & b).sum() / (a.sum() + b.sum()))


@pytest.mark.parametrize("form", ["numbers", "enlarged"])
def test_numbers_and_pictures_are_compared_by_error(photos, tmp_path, form):
    result, a, b = compared(photos, tmp_path, form)
    assert result["drop"] == pytest.approx(100 * np.linalg.norm(a - b) / np.linalg.norm(a), 1e-4)
    assert result["mean_error"] == pytest.approx(np.abs(a - b).mean(), 1e-4)
    if form == "enlarged":
        assert result["psnr"] == pytest.approx(-10 * np.log10(((a - b) ** 2).mean()), 1e-4)


@pytest.mark.parametrize("form", ["vector", "logits", "numbers", "matte"])
def test_quantization_counts_the_tasks_own_points(photos, tmp_path, form):
    model, int8 = described(tmp_path, form), tmp_path / "int8.onnx"
    result = pare(
        "quantize", model, "--data", photos[0], "--no-hold-out", "--max-drop", 20, "-o", int8
    )
    measured = pare("evaluate", int8, "--data", photos[0], "--split", "all", "--compare", model)
    assert result["drop"] == pytest.approx(measured["drop"], rel=0.01, abs=1e-6)
    assert pare("bench", int8, "--iterations", 1)["end_to_end_ms"]["median"] > 0


def test_every_interface_gives_the_same_answer(photos, package, tmp_path):  # noqa: F811
    photo = photos[0] / "03.png"
    pixels = np.array(Image.open(photo))
    models = {form: described(tmp_path, form) for form in ("vector", "logits", "numbers", "matte")}
    own = {form: package.Engine(path, threads=1).predict(photo) for form, path in models.items()}
    y = {form: outputs_of(path, photos[1][3:4]) for form, path in models.items()}
    assert own["vector"]["embedding"] == pytest.approx(y["vector"][0][0], abs=1e-5)
    assert own["logits"]["scores"] == pytest.approx(1 / (1 + np.exp(-y["logits"][0][0])), abs=1e-5)
    assert own["matte"]["map"] == pytest.approx(y["matte"][0][0, 0], abs=1e-5)

    for form, path in models.items():
        pare("deploy", path, "--repository", tmp_path / "r", "--name", form)
    pare("compile", models["logits"], "--no-tune", "-o", tmp_path / "m.engine")
    context = engine_context(tmp_path / "m.engine", (1, 3, SIDE, SIDE))
    context.run(context.set_image(pixels))
    assert context.values() == pytest.approx(own["logits"]["scores"])
    with pytest.raises(RuntimeError, match="only the task image"):
        context.picture(SIDE, SIDE)

    with (
        served(tmp_path / "r", "--no-tune") as server,
        opened(f"http://{server.address}/", tmp_path / "profile") as page,
    ):
        got = {
            form: server.ask(f"/v2/models/{form}/predict", photo.read_bytes())[1] for form in models
        }
        assert got["vector"]["embedding"] == pytest.approx(own["vector"]["embedding"], abs=1e-6)
        assert got["logits"]["labels"] == own["logits"]["labels"]
        assert got["numbers"]["values"][0]["value"] == pytest.approx(
            y["numbers"][0][0, 0], abs=1e-5
        )
        picture = Image.open(io.BytesIO(base64.b64decode(got["matte"]["picture"])))
        assert (np.array(picture) == own["matte"]["picture"]).all()

        page.wait_for("model.length == 4")
        page.drop(photo)
        shown = {"vector": "answers.textContent.includes('12 numbers')"}
        shown |= {"numbers": "answers.rows.length == 7", "matte": "result.naturalWidth == 16"}
        for form, condition in shown.items():
            page.value(f"model.value = '{form}'; model.dispatchEvent(new Event('change'))")
            page.wait_for(condition)
        assert page.seen("Runtime.exceptionThrown") == []


@pytest.mark.slow
@pytest.mark.parametrize("form", ["class_token", "sigmoid", "enlarged"])
def test_a_library_gives_the_engines_answer(photos, tmp_path, form):
    pare("compile", described(tmp_path, form), "--no-tune", "-o", tmp_path / "m.engine")
    pare("compile", tmp_path / "m.engine", "--emit", "library", "-o", tmp_path)
    dims, answers = (1, 3, SIDE, SIDE), []
    for context in (
        library_context(tmp_path / "libm.so", dims),
        engine_context(tmp_path / "m.engine", dims),
    ):
        context.run(photos[1][:1])
        answers.append(context.picture(40, 20) if form == "enlarged" else context.values())
    assert answers[0] == pytest.approx(answers[1], abs=1 if form == "enlarged" else 1e-5)
    assert form != "enlarged" or answers[0].shape == (32, 64, 3)
