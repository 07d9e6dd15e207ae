"""Models that open only with a key."""

import numpy as np
import pytest
from harness import BUILD, ROOT, pare, pare_error, run
from small_classifier import write_classifier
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
    for key, status in [("", "ran"), (KEY, "ran"), (KEY, "skipped")]:
        assert pare("run", tmp_path / "p.yaml", "-k", key)["steps"][0]["status"] == status
    assert "it is encrypted" in pare_error("analyze", tmp_path / "m.etlt")
    arguments = [f"--set=execute.arguments={word}" for word in ("converter", "-k", KEY)]
    assert (
        "a key among the arguments"
        in run("pare", "kubeflow", tmp_path / "p.yaml", *arguments).stderr
    )
