"""Models that open only with a key."""

from pathlib import Path

import numpy as np
import pytest
from colour_model import contents_of, write_pipeline
from harness import BUILD, ROOT, pare, pare_error, run
from serving import served
from small_classifier import write_classifier
from tao_support import write_spec
from train_support import weights_of, write_idx

KEY = "sésame, ouvre-toi"


@pytest.fixture
def sealed(tmp_path):
    write_classifier(tmp_path / "plain.onnx")
    pare("export", tmp_path / "plain.onnx", "-o", tmp_path / "m.ETLT", "-k", KEY)
    return tmp_path / "m.ETLT"


def test_the_key_gives_back_the_model_and_the_file_shows_nothing(sealed, tmp_path):
    pare("export", tmp_path / "plain.onnx", "-o", tmp_path / "direct.onnx")
    pare("export", sealed, "-o", tmp_path / "opened.onnx", env={"PARE_KEY": KEY})
    direct, opened = weights_of(tmp_path / "direct.onnx"), weights_of(tmp_path / "opened.onnx")
    assert all(np.array_equal(direct[name], opened[name]) for name in direct)
    content = sealed.read_bytes()
    assert b"Conv" not in content and KEY.encode() not in content
    assert all(array.tobytes()[:16] not in content for array in direct.values())


def test_a_wrong_key_and_a_damaged_file_are_told_apart(sealed):
    assert "it is encrypted; give the key" in pare_error("analyze", sealed)
    message = pare_error("analyze", sealed, "-k", "hunter2", env={"PARE_KEY": KEY})
    assert "the key is wrong" in message and "hunter2" not in message
    whole = sealed.read_bytes()
    for content, expected in [
        (whole[:-1], "damaged or cut off"),
        (whole[:200] + bytes([whole[200] ^ 1]) + whole[201:], "damaged or cut off"),
        (whole[:30], "cut off"),
        (whole[:8] + b"\x02" + whole[9:], "upgrade pare"),
    ]:
        sealed.write_bytes(content)
        assert expected in pare_error("analyze", sealed, "-k", KEY)


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("m.tlt", np.random.default_rng(0).bytes(4000), "TAO 5's `export`"),
        ("m.etlt", b"\x07\0\0\0input_1" + np.random.default_rng(1).bytes(99), "NVIDIA's encrypt"),
        ("m.hdf5", b"\x89HDF\r\n\x1a\n" + bytes(100), "Keras's HDF5"),
        ("m.trt", b"ftrt" + bytes(100), "a TensorRT engine"),
    ],
    ids=["tlt", "etlt", "hdf5", "trt"],
)
def test_nvidias_files_get_advice(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in pare_error("bench", tmp_path / name, "-k", KEY)


def test_a_run_stores_neither_the_key_nor_plain_weights(tmp_path):
    write_idx(tmp_path / "data")
    (tmp_path / "p.yaml").write_text(
        "version: 1\nsteps:\n"
        "  train: {model: resnet8, data: data, epochs: 1, output: out/m.tlt, snapshot-steps: 1}\n"
        "  evaluate: {model: '${train.output}', data: data}\n"
    )
    done = run("pare", "run", "p.yaml", "-k", KEY, cwd=tmp_path)
    assert KEY not in done.stdout + done.stderr
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(KEY.encode() not in path.read_bytes() for path in files)
    models = [path for path in files if path.suffix in (".onnx", ".tlt")]
    assert len(models) > 2 and all(path.read_bytes().startswith(b"pare.key") for path in models)


def test_a_file_of_version_1_opens():
    fixture = ROOT / "tests" / "fixtures"
    opened = pare("analyze", fixture / "encrypted-1.etlt", "-k", "nvidia_tlt")
    assert opened["macs"] == pare("analyze", fixture / "model-1.onnx")["macs"] > 0


def test_another_key_runs_a_step_again_and_reaches_its_programs(tmp_path):
    write_classifier(tmp_path / "plain.onnx")
    (tmp_path / "p.yaml").write_text(
        "version: 1\nsteps:\n  export: {model: plain.onnx, output: m.etlt}\n"
        f"  execute: {{arguments: [{BUILD / 'pare'}, analyze, m.etlt]}}\n"
    )
    for key, status in [("first", "ran"), (KEY, "ran"), (KEY, "skipped")]:
        assert pare("run", tmp_path / "p.yaml", "-k", key)["steps"][0]["status"] == status
    assert "it is encrypted" in pare_error("analyze", tmp_path / "m.etlt")
    arguments = [f"--set=execute.arguments={word}" for word in ("converter", "-k", KEY)]
    assert "a key among the arguments" in pare_error(
        "run", tmp_path / "p.yaml", *arguments, status=2
    )


@pytest.fixture
def secret(project):
    """The project, with its model as `m.etlt` only."""
    pare("export", "m.onnx", "-o", "m.etlt", "-k", KEY)
    Path("m.onnx").unlink()
    return project


def files_in_the_clear(folder):
    files = contents_of(folder)
    assert sum(content.startswith(b"pare.key") for content in files.values()) > 1
    return [
        name
        for name, content in files.items()
        if Path(name).suffix in (".onnx", ".engine", ".safetensors")
        and not content.startswith(b"pare.key")
    ]


def test_what_a_pipeline_derives_is_encrypted_unless_the_user_names_it(secret):
    write_pipeline(
        secret / "p.yaml",
        train={"model": "m.etlt", "data": "data", "epochs": 1, "snapshot-steps": 1},
        quantize={"model": "${train.output}", "data": "data"},
        compile={"model": "${quantize.output}", "tune": False},
        evaluate={"model": "${compile.output}", "data": "data"},
        export={"model": "${train.output}", "output": "plain.onnx"},
    )
    assert pare("run", "p.yaml", "-k", KEY)["steps"][3]["result"]["top1"] == 1
    assert files_in_the_clear(secret) == ["plain.onnx"]
    assert {step["status"] for step in pare("run", "p.yaml", "-k", KEY)["steps"]} == {"skipped"}
    assert "give the key" in pare_error("bench", "p.run/compile/model.engine")
    library = ["--set", "compile.emit=source", "--only", "compile", "-k", KEY]
    assert "cannot be encrypted" in pare_error("run", "p.yaml", *library, status=2)


@pytest.mark.parametrize(
    "line",
    [
        "optimize m.etlt --data data --max-drop 50 --rounds 0 --time-budget 5s -o o",
        "tune export --set model=m.etlt --vary opset=17,18 --metric nodes -o o",
        "tao converter m.etlt",
    ],
)
def test_what_a_search_or_the_converter_derives_is_encrypted(secret, line):
    pare(*line.split(), "-k", KEY)
    assert files_in_the_clear(secret) == []


def test_an_encrypted_checkpoint_resumes_to_the_same_bytes(secret):
    command = ["train", "m.etlt", "--data", "data", "--batch-size", 4, "--epochs", 1, "-k", KEY]
    pare(*command, "-o", "whole.onnx")
    pare(*command, "-o", "parts.onnx", "--max-steps", 1, "--snapshot-steps", 1)
    assert "resuming" in run("pare", *command, "-o", "parts.onnx").stderr
    assert Path("parts.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    assert sorted(files_in_the_clear(secret)) == ["parts.onnx", "whole.onnx"]


def test_an_encrypted_engine_is_served_with_its_key(secret):
    pare("compile", "m.etlt", "--no-tune", "-o", "engine.etlt", "-k", KEY)
    assert files_in_the_clear(secret) == [] and b"Conv" not in Path("engine.etlt").read_bytes()
    with served("engine.etlt", env={"PARE_KEY": KEY}) as server:
        assert server.infer("engine", np.ones((1, 3, 8, 8)))[1].shape == (1, 2)


@pytest.mark.parametrize(
    "line, text",
    [
        ("export m.onnx -o x.etlt", "there is no key"),
        ("train m.onnx --data data -o x.tlt", "there is no key"),
        ("tao classification export -m m.onnx -o x.etlt", "there is no key"),
        ("tao classification train -e spec.cfg -r x", "there is no key"),
        ("copy m.onnx -o x.etlt -k key", "would look encrypted"),
    ],
)
def test_no_file_only_looks_encrypted(project, line, text):
    write_spec(project)
    assert text in pare_error(*line.split(), status=2)
    assert not list(project.rglob("*tlt*"))


def test_taos_export_without_a_key_names_a_plain_file(project):
    Path("m.onnx").rename("m.hdf5")
    assert pare("tao", "classification", "export", "-m", "m.hdf5")["output"] == "m.onnx"
