"""pare deploy, checked with the parser of Triton's client."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
import yaml
from google.protobuf import text_format
from harness import BUILD, pare, pare_error, run
from onnx import TensorProto, helper
from peers import run_onnxruntime
from serving import write_scaler
from small_classifier import CLASSES, save_graph, write_classifier
from tritonclient.grpc import model_config_pb2 as triton


def config_of(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), triton.ModelConfig())


def files_of(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_ino) for path in paths
    }


def test_a_classifier_gets_a_configuration_labels_and_versions(tmp_path):
    model = write_classifier(tmp_path / 'é "1".onnx')
    folder = tmp_path / "models" / 'é "1"'
    result = pare("deploy", model, "--repository", folder.parent)
    assert (result["version"], result["path"]) == (1, str(folder / "1" / "model.onnx"))
    assert (folder / "1" / "model.onnx").read_bytes() == model.read_bytes()
    assert (folder / "labels.txt").read_text().split("\n") == [*CLASSES, ""]
    assert config_of(folder) == triton.ModelConfig(
        name='é "1"',
        platform="onnxruntime_onnx",
        backend="onnxruntime",
        max_batch_size=64,
        input=[
            {"name": "x", "data_type": "TYPE_FP32", "format": "FORMAT_NCHW", "dims": [3, 16, 16]}
        ],
        output=[
            {"name": "y", "data_type": "TYPE_FP32", "dims": [7], "label_filename": "labels.txt"}
        ],
        dynamic_batching={},
    )

    with open(folder / "config.pbtxt", "a") as file:
        file.write("# Mine.\r\ninstance_group [ { kind: KIND_GPU count: 2 } ]\r\n")
    for skipped in ("009", "latest", ".incoming"):
        (folder / skipped).mkdir()
    (folder / "7").mkdir()
    before = files_of(folder)
    assert pare("deploy", model, "--repository", folder.parent)["version"] == 8
    after = files_of(folder)
    assert after.pop("8/model.onnx") and after == before and not (folder / ".incoming").exists()


def test_shapes_follow_the_model(tmp_path):
    def deploy(path, *options):
        pare("deploy", path, "--repository", tmp_path, *options)
        return config_of(tmp_path / path.stem)

    fixed = deploy(write_classifier(tmp_path / "fixed.onnx", batch=2))
    assert fixed.max_batch_size == 0 and not fixed.HasField("dynamic_batching")
    assert (fixed.input[0].dims, fixed.input[0].format) == ([2, 3, 16, 16], 0)
    free = deploy(
        write_classifier(tmp_path / "free.onnx", side="S", channels_last=True),
        "--max-batch-size",
        5,
    )
    assert (free.max_batch_size, free.input[0].dims) == (5, [-1, -1, 3])
    assert free.input[0].format == triton.ModelInput.FORMAT_NHWC

    name = 'a"b\\\n*/'
    nodes = [helper.make_node("Softmax", ["x"], [name], axis=0)]
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT16, ["N"])] for n in ("x", name)]
    joint = deploy(save_graph(tmp_path / "joint.onnx", nodes, *ports))
    (output,) = joint.output
    assert (output.name, output.data_type, output.dims) == (name, triton.TYPE_FP16, [1])
    assert output.HasField("reshape") and not joint.HasField("dynamic_batching")
    assert pare("deploy", tmp_path / "joint.onnx", "--repository", tmp_path)["version"] == 2


def test_a_change_of_tensors_needs_force_and_nothing_is_lost(tmp_path):
    target, folder = ["--repository", tmp_path / "r", "--name", "m"], tmp_path / "r" / "m"
    pare("deploy", write_scaler(tmp_path / "1.onnx", 1), *target)
    first = files_of(folder)
    wider = write_scaler(tmp_path / "2.onnx", 2, ["a", "b\nc", "d", "e"])
    assert "is TYPE_FP32 [?, 4], not TYPE_FP32 [?, 3]" in pare_error("deploy", wider, *target)
    assert files_of(folder) == first
    assert "before-2" in run("pare", "deploy", wider, *target, "--force").stderr
    assert config_of(folder).input[0].dims == [4]
    assert (folder / "labels.txt").read_text() == "a\nb c\nd\ne\n"
    for file in ("config.pbtxt", "labels.txt"):
        assert (folder / f"{file}.before-2").read_bytes() == first[file][0]


def test_only_what_must_change_in_a_configuration_does(tmp_path):
    model, folder = write_scaler(tmp_path / "m.onnx", 1), tmp_path / "r" / "m"
    pare("deploy", model, "--repository", folder.parent)
    with open(folder / "config.pbtxt", "a") as file:
        file.write("version_policy { all {} } instance_group [{kind: KIND_GPU}, <count: 2>]\n")
        file.write('parameters { key: "a}\\"" # }\n value { string_value: \'"\' } }')
    expected = config_of(folder)
    folder = folder.rename(folder.with_name("copy"))
    for expected.max_batch_size in (8, 9):
        options = ["--name", "copy", "--max-batch-size", expected.max_batch_size]
        pare("deploy", model, "--repository", folder.parent, *options)
        expected.name = "copy"
        assert config_of(folder) == expected
        shutil.rmtree(folder / "2")
    assert len(list(folder.glob("config.pbtxt.before-2*"))) == 2


def test_dynamic_quantization_is_never_batched(tmp_path):
    model = write_classifier(tmp_path / "float.onnx")
    pare("quantize", model, "--dynamic", "-o", tmp_path / "m.onnx")
    pare("deploy", tmp_path / "m.onnx", "--repository", tmp_path)
    config = config_of(tmp_path / "m")
    assert config.max_batch_size == 64 and not config.HasField("dynamic_batching")


def test_an_engine_is_for_pares_server(tmp_path):
    model = write_classifier(tmp_path / "m.onnx")
    pare("compile", model, "-o", tmp_path / "m.engine")
    said = run("pare", "deploy", tmp_path / "m.engine", "--repository", tmp_path / "r")
    assert "Triton cannot run an engine" in said.stderr and "pare serve" in said.stdout
    assert (tmp_path / "r/m/1/model.engine").exists() and config_of(
        tmp_path / "r/m"
    ).backend == "pare"
    target = ["--repository", tmp_path / "r"]
    pare("deploy", tmp_path / "m.engine", *target)
    pare("deploy", model, *target)
    before = files_of(tmp_path / "r")
    assert "stop serving" in pare_error("deploy", tmp_path / "m.engine", *target)
    assert files_of(tmp_path / "r") == before
    assert pare("deploy", tmp_path / "m.engine", *target, "--force")["version"] == 4
    assert config_of(tmp_path / "r/m").backend == "onnxruntime"


def test_versions_for_another_back_end_need_force(tmp_path):
    (tmp_path / "r/m/1").mkdir(parents=True)
    (tmp_path / "r/m/1/model.plan").write_bytes(b"TensorRT's")
    (tmp_path / "r/m/config.pbtxt").write_text('platform: "tensorrt_plan"')
    command = ["deploy", write_scaler(tmp_path / "m.onnx", 1), "--repository", tmp_path / "r"]
    assert "which are not ONNX" in pare_error(*command)
    pare(*command, "--force")
    assert config_of(tmp_path / "r/m").platform == "onnxruntime_onnx"


def test_no_version_gets_anothers_class_names_unasked(tmp_path):
    command = ["deploy", tmp_path / "m.onnx", "--repository", tmp_path / "r"]
    write_scaler(tmp_path / "m.onnx", 1, ["a", "c", " x\ny"])
    assert [pare(*command)["version"] for _ in range(2)] == [1, 2]
    write_scaler(tmp_path / "m.onnx", 1, ["c", "a", "x y"])
    assert "class names are not those of labels.txt" in pare_error(*command)
    model = onnx.load(tmp_path / "m.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx")
    assert "stores no class names" in pare_error(*command)
    pare(*command, "--force")
    assert not config_of(tmp_path / "r/m").output[0].label_filename


@pytest.mark.parametrize("form", ["external", "encrypted"])
def test_triton_gets_one_plain_file(form, tmp_path):
    model, source = write_classifier(tmp_path / "plain.onnx"), tmp_path / "m.etlt"
    if form == "external":
        onnx.save(
            onnx.load(model), source, "protobuf", save_as_external_data=True, size_threshold=0
        )
    else:
        pare("export", model, "-o", source, "-k", "secret")
    command = ["deploy", source, "--repository", tmp_path / "r", "-k", "secret"]
    if form == "encrypted":
        assert "is encrypted" in pare_error(*command) and not (tmp_path / "r").exists()
        command.append("--force")
    path = pare(*command)["path"]
    images = np.random.default_rng(0).random((2, 3, 16, 16), np.float32)
    assert run_onnxruntime(path, images) == pytest.approx(run_onnxruntime(model, images), abs=1e-5)


def test_bad_requests_leave_no_repository(tmp_path):
    model, target = write_classifier(tmp_path / "m.onnx", batch=1), ["--repository", tmp_path / "r"]
    for name in ("../m", "a/b", ".", "..", "", "a\nb", "x" * 256):
        assert (
            "cannot name a model"
            in run("pare", "deploy", model, *target, "--name", name, status=2).stderr
        )
    assert "dynamic batch" in pare_error("deploy", model, *target, "--max-batch-size", 4, status=2)
    model.write_bytes(model.read_bytes()[:200])
    assert "cannot load" in pare_error("deploy", model, *target)
    assert not (tmp_path / "r").exists()


def test_deployments_at_once_get_a_version_each(tmp_path):
    models = [write_scaler(tmp_path / f"{i}.onnx", i) for i in range(6)]
    target = ["--repository", tmp_path / "r", "--name", "m"]
    running = [subprocess.Popen([BUILD / "pare", "deploy", model, *target]) for model in models]
    assert [process.wait() for process in running] == [0] * 6
    deployed = [(tmp_path / f"r/m/{version}/model.onnx").read_bytes() for version in range(1, 7)]
    assert sorted(deployed) == sorted(model.read_bytes() for model in models)


def test_a_pipeline_deploys_only_what_has_changed(tmp_path):
    write_scaler(tmp_path / "m.onnx", 1)
    steps = {
        "compile": {"model": "m.onnx"},
        "deploy": {"model": "m.onnx", "repository": "r"},
        "fast": {"command": "deploy", "model": "${compile.output}", "repository": "r", "name": "f"},
    }
    (tmp_path / "p.yaml").write_text(
        yaml.safe_dump({"version": 1, "steps": steps}, sort_keys=False)
    )

    def versions_after_run():
        pare("run", "p.yaml", cwd=tmp_path)
        return sorted(str(path.relative_to(tmp_path / "r")) for path in tmp_path.glob("r/*/?"))

    assert versions_after_run() == versions_after_run() == ["f/1", "m/1"]
    (tmp_path / "r/f").rename(tmp_path / "gone")
    assert versions_after_run() == ["f/1", "m/1"]
    write_scaler(tmp_path / "m.onnx", 2)
    assert versions_after_run() == ["f/1", "f/2", "m/1", "m/2"]
