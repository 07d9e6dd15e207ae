"""The Python package, as the build installs it."""

import ctypes
import importlib
import json
import logging
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import harness
import numpy as np
import pytest
from foreign import write_identity
from onnx import TensorProto, helper
from peers import run_onnxruntime
from PIL import Image
from small_classifier import CLASSES, save_graph, write_classifier
from test_serve import IMAGES, TYPES, assert_rows_equal, write_echo
from train_support import set_preprocessing


@pytest.fixture(scope="module")
def pare(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    options = ["--prefix", site / "pare", "--component", "python"]
    subprocess.run(["cmake", "--install", harness.BUILD, *options], check=True)
    sys.path.insert(0, str(site))
    return importlib.import_module("pare")


def test_run_equals_onnx_runtime(pare, tmp_path):
    model = write_classifier(tmp_path / "é.onnx", side="S")
    engine = pare.Engine(pare.compile(model, output=tmp_path / "m.engine")["output"], threads=1)
    assert engine.inputs == [pare.TensorInfo("x", np.dtype("float32"), (-1, 3, -1, -1))]
    assert engine.outputs[0].shape == (-1, 7) and engine.classes == CLASSES
    cases = [IMAGES[: 1 + i % 7, :, : 5 + i % 11, : 16 - i % 3] for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(engine.run, cases))
    del engine
    for images, scores in zip(cases, found, strict=True):
        assert scores == pytest.approx(run_onnxruntime(model, images.copy()), abs=1e-5)


def test_several_tensors_by_place_and_by_name(pare, tmp_path):
    engine = pare.Engine(write_echo(tmp_path / "m.onnx"))
    arrays = {name: np.array([[0, index]], name) for index, name in enumerate(TYPES)}
    named = engine.run(dict(reversed(arrays.items())))
    for (name, array), found in zip(arrays.items(), engine.run(*arrays.values()), strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        np.testing.assert_array_equal(named[f"same {name}"], array, strict=True)
    assert engine.run(arrays | {"uint8": [[0, 255]]})["same uint8"].tolist() == [[0, 255]]
    with pytest.raises(ValueError, match="no uint8"):
        engine.run(arrays | {"uint8": [[0, 256]]})


def test_a_forked_process_uses_an_engine(pare, tmp_path):
    engines = [pare.Engine(write_classifier(tmp_path / "m.onnx"), threads=2)]
    expected = engines[0].run(IMAGES)

    def use():
        np.testing.assert_array_equal(engines.pop().run(IMAGES), expected)

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_contiguous_input_is_not_copied_nor_read_past_its_page(pare, tmp_path):
    engine = pare.Engine(write_classifier(tmp_path / "m.onnx", side="S"))
    images = np.ones((8, 3, 99, 99), np.float32)
    tracemalloc.start()
    engine.run(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 10

    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [5])] for name in "xy"]
    engine = pare.Engine(
        save_graph(tmp_path / "r.onnx", [helper.make_node("Relu", "x", "y")], *ports)
    )
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    for end in range(mmap.PAGESIZE - 80, mmap.PAGESIZE + 1):
        numbers = pages[end - 20 : end].view(np.float32)
        numbers[:] = [-1, 2, -3, 4, end]
        assert engine.run(numbers).tolist() == [0, 2, 0, 4, end]


def test_other_threads_go_on_during_a_run(pare, tmp_path):
    engine = pare.Engine(write_classifier(tmp_path / "m.onnx", side="S"), threads=1)
    images, may_look = np.ones((1, 3, 1000, 1000), np.float32), threading.Event()
    engine.run(images)
    main, inside = threading.get_ident(), []

    def look():
        may_look.wait()
        inside.append(sys._current_frames()[main].f_locals.get("name"))

    # No thread is made to give way, so the other one runs only when the library lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    looker = threading.Thread(target=look)
    looker.start()
    may_look.set()
    engine.run(images)
    looker.join()
    sys.setswitchinterval(interval)
    assert inside == ["context_run_on"]


def test_a_16_bit_image_is_scaled_as_in_training(pare, tmp_path):
    model = write_classifier(tmp_path / "m.onnx")
    set_preprocessing(model, 16, range=[0, 4095])
    values = np.random.default_rng(0).integers(0, 1000, (16, 16), np.uint16)
    Image.fromarray(values).save(tmp_path / "dark.png")
    engine = pare.Engine(model)
    expected = engine.predict((values >> 4).astype(np.uint8))
    np.testing.assert_equal(engine.predict(tmp_path / "dark.png"), expected)
    with pytest.raises(ValueError, match="16-bit"):
        engine.predict(Image.fromarray(values))
    with pytest.raises(ValueError, match="float32"):
        engine.predict(Image.fromarray(values.astype(np.float32)))


def test_predict_gives_the_commands_answer_for_any_form_of_image(
    pare, detector, segmenter, tmp_path
):
    image = min((detector / "data" / "val2017").iterdir())
    forms = [image, str(image), image.read_bytes(), Image.open(image), np.array(Image.open(image))]
    models = {
        "top": write_classifier(tmp_path / "m.onnx", batch=3),
        "boxes": detector / "model.onnx",
        "classes": segmenter / "model.onnx",
    }
    for key, model in models.items():
        engine = pare.Engine(model)
        (expected,) = harness.pare("predict", model, image)["predictions"]
        for form in forms:
            assert_rows_equal(engine.predict(form)[key], expected[key])
        assert len(engine.predict(forms[-1][::-1, :, 0], top=1)[key]) == 1
    pare.predict(model, image, output=tmp_path)
    (saved,) = json.loads((tmp_path / "predictions.json").read_text())["predictions"]
    np.testing.assert_array_equal(engine.predict(image)["mask"], Image.open(saved["mask"]))


def test_mistakes_are_exceptions(pare, tmp_path):
    engine = pare.Engine(write_classifier(tmp_path / "m.onnx"))
    for mistake, kind, text in [
        (lambda: pare.Engine(tmp_path / "absent.engine"), pare.Error, "No such file"),
        (lambda: engine.run(IMAGES[0]), ValueError, "takes the shape"),
        (lambda: engine.run(IMAGES[:, :2]), pare.Error, "takes the shape"),
        (lambda: engine.run(), ValueError, "takes 1 arrays"),
        (lambda: engine.run({"y": IMAGES}), ValueError, "inputs are"),
        (lambda: engine.run(IMAGES * 1j), TypeError, "cast"),
        (lambda: engine.predict(IMAGES[0]), ValueError, "uint8 rows"),
        (lambda: engine.predict(b"text"), pare.Error, "image|JPEG"),
        (lambda: engine.predict(np.zeros((0, 4), np.uint8)), pare.Error, "image"),
        (lambda: pare.info(thread=1), TypeError, "thread"),
    ]:
        with pytest.raises(kind, match=text):
            mistake()
    with pytest.raises(pare.Error, match="--threads") as caught:
        pare.info(threads=-1)
    assert caught.value.status == pare.Status.INVALID_ARGUMENT


def test_commands_are_functions_that_ctrl_c_stops(pare, trained, tmp_path):
    assert pare.info(threads=np.int64(3)) == harness.pare("info", "--threads", 3)
    assert pare.__version__ == pare.info()["version"] and "batch_size: " in pare.train.__doc__

    class Interrupter(logging.Handler):
        def emit(self, record):
            logger.removeHandler(self)
            os.kill(os.getpid(), signal.SIGINT)

    # A job in the background starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logger = logging.getLogger("pare")
    logger.setLevel(logging.INFO)
    logger.addHandler(Interrupter())
    options = {"data": trained / "images", "output": tmp_path / "m.onnx"}
    with pytest.raises(KeyboardInterrupt):
        pare.train("resnet8", epochs=10000, **options)
    assert pare.train("resnet8", epochs=1, **options)["images_per_second"] > 0


def test_a_foreign_model_is_described_by_keywords(pare, tmp_path):
    model = write_identity(tmp_path / "m.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    with pytest.raises(pare.Error, match="preprocess: imagenet, unit"):
        pare.Engine(model).predict(pixels)
    with pytest.raises(pare.Error, match="preproces"):
        pare.Engine(model, preproces="unit")
    engine = pare.Engine(model, preprocess="bytes-bgr")
    (output,) = engine.predict(pixels)["outputs"]
    assert engine.task == "raw"
    np.testing.assert_array_equal(output["values"], pixels.transpose(2, 0, 1)[None, ::-1])
