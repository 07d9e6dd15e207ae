"""pare serve's protocol, through Triton's own client, beside ONNX Runtime."""

import base64
import copy
import gzip
import io
import json

import numpy as np
import pytest
import tritonclient.http as triton
from google.protobuf import json_format
from harness import pare, pare_error
from onnx import TensorProto, helper
from peers import run_onnxruntime
from PIL import Image
from serving import JSON_LENGTH, binary_request, request_for, served, write_scaler
from small_classifier import CLASSES, save_graph, write_classifier, write_images
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

IMAGES = np.random.default_rng(0).normal(size=(7, 3, 16, 16)).astype(np.float32)
TYPES = ["bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float64"]


def write_echo(path):
    def ports(prefix):
        kinds = [helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in TYPES]
        named = zip(TYPES, kinds, strict=True)
        return [helper.make_tensor_value_info(prefix + n, kind, ["N", 2]) for n, kind in named]

    nodes = [helper.make_node("Identity", [name], [f"same {name}"]) for name in TYPES]
    return save_graph(path, nodes, ports(""), ports("same "))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, detector, segmenter):
    root = tmp_path_factory.mktemp("served")
    rows = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", 3])] for n in "xy"]
    models = {
        "classifier": write_classifier(root / "classifier.onnx"),
        "fixed": write_classifier(root / "fixed.onnx", batch=2),
        "free": write_classifier(root / "free.onnx", side="S"),
        "echo": write_echo(root / "echo.onnx"),
        "joint": save_graph(
            root / "j.onnx", [helper.make_node("Softmax", "x", "y", axis=0)], *rows
        ),
        'é "x"': write_scaler(root / "scaler.onnx", 2),
        "detector": detector / "model.onnx",
        "segmenter": segmenter / "model.onnx",
    }
    for name, path in models.items():
        pare("deploy", path, "--repository", root / "models", "--name", name)
    return root


@pytest.fixture(scope="module")
def server(folder):
    with served(folder / "models", "--no-tune") as started:
        assert "warning" not in started.notes()
        yield started


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as opened:
        yield opened


def input_of(array, name="x", binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def test_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("classifier", "1") and not client.is_model_ready("classifier", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("classifier") == {
        "name": "classifier",
        "versions": ["1"],
        "platform": "pare",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 16, 16]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 7]}],
    }
    index = client.get_model_repository_index()
    assert {"name": 'é "x"', "version": "1", "state": "READY", "reason": ""} in index
    for entry in index:
        json_format.ParseDict(
            client.get_model_config(entry["name"]), model_config_pb2.ModelConfig()
        )
    config = client.get_model_config("classifier")
    assert (config["max_batch_size"], config["input"][0]["format"]) == (64, "FORMAT_NCHW")
    with pytest.raises(InferenceServerException, match="no model 'absent'"):
        client.get_model_metadata("absent")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_answers_equal_onnx_runtimes(client, folder, compression, binary_in, binary_out):
    result = client.infer(
        "classifier",
        [input_of(IMAGES, binary=binary_in)],
        outputs=[triton.InferRequestedOutput("y", binary_data=binary_out)],
        request_id="é 1",
        request_compression_algorithm=compression,
    )
    expected = run_onnxruntime(folder / "classifier.onnx", IMAGES)
    assert result.as_numpy("y") == pytest.approx(expected, abs=1e-5)
    assert result.get_response()["id"] == "é 1" and ("data" in result.get_output("y")) != binary_out


@pytest.mark.parametrize("binary", [False, True])
def test_classification(client, folder, binary):
    def classify(name, images, count):
        wanted = [triton.InferRequestedOutput("y", binary, class_count=count)]
        return client.infer(name, [input_of(images)], outputs=wanted).as_numpy("y")

    expected = run_onnxruntime(folder / "classifier.onnx", IMAGES)
    found = classify("classifier", IMAGES, 99)
    assert found.shape == (7, 7) and classify("fixed", IMAGES[:2], 3).shape == (3,)
    for texts, scores in zip(found, expected, strict=True):
        for text, index in zip(texts, np.argsort(-scores), strict=True):
            value, number, label = (text.decode() if binary else text).split(":", 2)
            assert (int(number), label, len(value.split(".")[1])) == (index, CLASSES[index], 6)
            assert float(value) == pytest.approx(scores[index], abs=1e-5)


@pytest.mark.parametrize("binary", [False, True])
def test_every_type_comes_back_exactly(client, binary):
    def extremes(name):
        limits = np.finfo(name) if "float" in name else np.iinfo(name) if name != "bool" else None
        return np.array([[limits.min, limits.max] if limits else [0, 1], [1, 1 / 3]] * 3, name)

    forms = {name: binary or name == "float16" for name in reversed(TYPES)}
    inputs = [input_of(extremes(name), name, form) for name, form in forms.items()]
    outputs = [triton.InferRequestedOutput(f"same {name}", form) for name, form in forms.items()]
    result = client.infer("echo", inputs, outputs=outputs)
    for name in TYPES:
        np.testing.assert_array_equal(result.as_numpy(f"same {name}"), extremes(name), strict=True)


def test_other_shapes(client, server, folder):
    for side in (*range(5, 20), 5):
        images = np.resize(IMAGES, (1 + side % 6, 3, side, side))
        found = client.infer("free", [input_of(images)]).as_numpy("y")
        assert found == pytest.approx(run_onnxruntime(folder / "free.onnx", images), abs=1e-5)
    rows = IMAGES[:6, 0, 0, :3]
    assert server.infer("joint", rows)[1] == pytest.approx(np.exp(rows) / np.exp(rows).sum(0))
    with pytest.raises(InferenceServerException, match="cannot|fit|larger|small"):
        client.infer("free", [input_of(IMAGES[:, :, :1, :1].copy())])


def test_flat_raw_and_marked_bodies(server):
    path, row = "/v2/models/%C3%A9%20%22x%22/versions/1/infer", np.float32([[1, 2, 3]])
    flat = request_for(row)
    flat["inputs"][0]["data"] = [1, 2, 3]
    for body in (flat, json.dumps(flat, indent=1).replace("\n", "\r\n").encode("utf-8-sig")):
        assert server.ask(path, body)[1]["outputs"][0]["data"] == [2, 4, 6]
    status, reply = server.ask(path, row.tobytes(), {JSON_LENGTH: 0})
    assert status == 200 and reply[-12:] == (2 * row).tobytes()
    assert server.metric("pare_inferences_total", model='é "x"', version="1") >= 3


def changed(**members):
    request = copy.deepcopy(request_for([[1, 2, 3]]))
    request["inputs"][0] |= members
    return request


ROW = binary_request(np.ones((1, 3), np.float32))
MALFORMED = [
    (b"", {}, "not JSON"),
    (b"[" * 10000, {}, "not JSON"),
    (b"[]", {}, "list of 'inputs'"),
    ({"inputs": []}, {}, "'x' is missing"),
    ({"inputs": [3]}, {}, "with a 'name'"),
    ({"inputs": changed()["inputs"] * 2}, {}, "twice"),
    (changed(name="X"), {}, "did you mean 'x'"),
    (changed(datatype="FP64"), {}, "takes the datatype FP32"),
    (changed(shape=[3]), {}, "takes the shape"),
    (changed(shape=[-1, 3]), {}, "whole numbers from 1"),
    (changed(shape=[0, 3], data=[]), {}, "whole numbers from 1"),
    (changed(shape=[1] * 9), {}, "up to 8"),
    (changed(shape=[2**62, 3]), {}, "elements"),
    (changed(shape=[2**29, 3]), {}, "must list"),
    (changed(data=[1, 2]), {}, "a list of 2"),
    (changed(shape=[2, 3], data=[[1, 2], [3, 4, 5, 6]]), {}, "a list of 2"),
    (changed(data=[1, "2", 3]), {}, "element 1"),
    (changed(parameters={"binary_data_size": 12}), {}, "either"),
    (changed() | {"id": 1}, {}, "'id'"),
    (changed() | {"outputs": [{"name": "z"}]}, {}, "no output 'z'"),
    (changed() | {"outputs": [{"name": "y", "parameters": {"classification": -1}}]}, {}, "from 1"),
    (changed() | {"parameters": {"binary_data_output": "no"}}, {}, "true or false"),
    (request_for(np.ones((65, 3))), {}, "max_batch_size"),
    (ROW[0][:-1], ROW[1], "ends within"),
    (ROW[0] + b"!", ROW[1], "1 bytes more"),
    (ROW[0].replace(b": 12", b": 11"), ROW[1], "must be 12"),
    (ROW[0], {JSON_LENGTH: -1}, "must be a number"),
    (ROW[0], {JSON_LENGTH: "x"}, "must be a number"),
    (b"12345", {JSON_LENGTH: 0}, "5 bytes"),
    (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, "not whole gzip"),
]


def test_malformed_requests_name_their_fault(server):
    connection = server.connect()
    for body, headers, fault in MALFORMED:
        status, answer = server.ask("/v2/models/%C3%A9%20%22x%22/infer", body, headers, connection)
        assert status == 400 and fault in answer["error"], fault
    for number in (256, -1, 1.5):
        request = changed(name="uint8", datatype="UINT8", shape=[1, 2], data=[0, number])
        answer = server.ask("/v2/models/echo/infer", request)
        assert "element 1 of 'data' is no UINT8" in answer[1]["error"]
    for path in ("/v3", "/v2/models/", "/v2/models/%ff", "/v2/models/echo/versions/01"):
        assert server.ask(path)[0] == 404
    assert server.ask("/v2/models/echo/infer", b"[" + b"{}," * 99999)[0] == 413
    assert server.ask("/v2/models/echo/infer")[0] == server.ask("/v2", b"")[0] == 405
    assert server.ask("/v2/models/echo/infer", b"", {"Content-Encoding": "br"})[0] == 415


def predict_both_ways(server, name, model, image, query="", *options):
    status, answer = server.ask(f"/v2/models/{name}/predict{query}", image.read_bytes())
    (expected,) = pare("predict", model, image, *options)["predictions"]
    assert status == 200 and (answer["width"], answer["height"]) == Image.open(image).size
    return answer, expected


def assert_rows_equal(found, expected):
    assert len(found) == len(expected) > 0
    for row, wanted in zip(found, expected, strict=True):
        assert {key: row[key] for key in wanted} == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("name", ["classifier", "fixed", "free"])
def test_an_image_gets_the_classes_of_predict(server, folder, name, tmp_path):
    image = write_images(tmp_path, 1, ["a"], side=31) / "a" / "0.png"
    Image.open(image).crop((0, 0, 31, 22)).save(image, "JPEG")
    both = predict_both_ways(server, name, folder / f"{name}.onnx", image, "?top=3", "--top", 3)
    assert_rows_equal(both[0]["top"], both[1]["top"])


def test_an_image_gets_boxes(server, detector):
    image = min((detector / "data" / "val2017").iterdir())
    answer, expected = predict_both_ways(
        server, "detector", detector / "model.onnx", image, "?min_score=0.2"
    )
    assert_rows_equal(answer["boxes"], [box for box in expected["boxes"] if box["score"] >= 0.2])


def test_an_image_gets_a_mask(server, segmenter, tmp_path):
    image, model = min((segmenter / "data").glob("**/images/**/*.png")), segmenter / "model.onnx"
    answer, expected = predict_both_ways(server, "segmenter", model, image)
    assert_rows_equal(answer["classes"], expected["classes"])
    pare("predict", model, image, "-o", tmp_path)
    (saved,) = json.loads((tmp_path / "predictions.json").read_text())["predictions"]
    mask = Image.open(io.BytesIO(base64.b64decode(answer["mask"])))
    np.testing.assert_array_equal(mask, Image.open(saved["mask"]))


def test_bad_images_and_queries(server, tmp_path):
    file = (write_images(tmp_path, 1, ["a"]) / "a" / "0.png").read_bytes()
    for path, body, fault in [
        ("classifier/predict", file[:100], "cannot read the image"),
        ("classifier/predict", b"", "cannot read the image"),
        ("classifier/predict?top=0", file, "'top'"),
        ("classifier/predict?min_score=0.5", file, "'min_score' is not known"),
        ("detector/predict?min_score=2", file, "from 0 to 1"),
        ("echo/predict", file, "send it tensors"),
    ]:
        status, answer = server.ask(f"/v2/models/{path}", body)
        assert status == 400 and fault in answer["error"]


def test_a_repository_that_somebody_else_wrote(tmp_path):
    def ports(names, dims):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name in names]

    configs = {
        "heads": 'max_batch_size: 2 output [{name: "y" label_filename: "y"},'
        ' {name: "z" label_filename: "z"}]',
        "sized": 'max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: [1, 2, 3] }',
        "sequence": "",
    }
    for name, text in configs.items():
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "config.pbtxt").write_text(text)
    (tmp_path / "heads/y").write_text("\r\nn01440764 tench\r\n\r\nb\r\nc", "utf-8-sig")
    (tmp_path / "heads/z").write_text("\nbus\n")
    same, minus = helper.make_node("Relu", "x", "y"), helper.make_node("Neg", "x", "z")
    add, six = helper.make_node("Add", "xw", "y"), {"w": np.ones((2, 3), np.float32)}
    for name, nodes, outputs, dims, weights in [
        ("heads", [same, minus], "yz", ["N", 3], None),
        ("sized", [add], "y", ["N", 1, "H", "W"], six),
        ("sequence", [same], "y", ["N", "T", 2], None),
    ]:
        path = tmp_path / name / "1" / "model.onnx"
        save_graph(path, nodes, ports("x", dims), ports(outputs, dims), weights)

    with served(tmp_path) as server:
        wanted = [{"name": name, "parameters": {"classification": 3}} for name in "yz"]
        answer = server.ask("/v2/models/heads/infer", changed() | {"outputs": wanted})[1]
        assert [output["data"] for output in answer["outputs"]] == [
            ["3.000000:2:c", "2.000000:1:b", "1.000000:0:n01440764 tench"],
            ["-1.000000:0", "-2.000000:1:bus", "-3.000000:2"],
        ]
        assert server.infer("sized", np.ones((2, 1, 2, 3)))[1].sum() == 24
        assert server.infer("sequence", np.ones((5, 7, 2)))[1].sum() == 70
        assert server.ask("/v2/models/sequence")[1]["outputs"][0]["shape"] == [-1, -1, 2]


def test_one_file_takes_a_name_and_a_description(tmp_path):
    model = write_classifier(tmp_path / "m.onnx")
    image = write_images(tmp_path, 1, ["a"]) / "a" / "0.png"
    (tmp_path / "labels.txt").write_text("\r\n".join("tuvwxyz"), "utf-8-sig")
    options = ["--color", "bgr", "--mean", "0.1,0.2,0.3", "--labels", tmp_path / "labels.txt"]
    with served(model, "--name", "other", *options) as server:
        answer, expected = predict_both_ways(server, "other", model, image, "", *options)
        assert_rows_equal(answer["top"], expected["top"])
        assert "cannot listen" in pare_error("serve", model, "--port", server.port)
    assert "one model's file" in pare_error("serve", tmp_path, *options, status=2)
    assert "--token must be" in pare_error("serve", model, "--token", "", status=2)
    assert "cannot load" in pare_error("serve", image, "--port", 0)
