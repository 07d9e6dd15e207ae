"""--device cuda against the CPU: on a GPU if there is one, and otherwise on a simulated one."""

import json
import os
import shutil

import numpy as np
import pytest
import shapes
from harness import BUILD, pare, pare_error, run, skip_outside_ci
from small_classifier import write_classifier, write_images
from tao_support import tao, write_data, write_spec
from train_support import largest_difference

CUDA = ["--device", "cuda"]
SMALL_BENCH = ["bench", "resnet8", *CUDA, "--size", 8, "--iterations", 1, "--warmup", 0]
SIMULATED = {"LD_LIBRARY_PATH": str(BUILD / "simulated")}
NO_BF16 = {"PARE_ISA": "avx2"}
HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def gpu():
    """The environment in which there is one."""
    return {} if pare("info")["backends"][1]["available"] else SIMULATED


@pytest.fixture
def simulated():
    if not (BUILD / "simulated").exists():
        skip_outside_ci("the simulated GPU is not built")
    pare(*SMALL_BENCH, env=SIMULATED)  # So that no fault is met in the check before the first use.
    return SIMULATED


@pytest.fixture
def has_mpi():
    if not (BUILD / "libpare_mpi.so").exists() or not shutil.which("mpirun"):
        skip_outside_ci("this build has no MPI")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_images(folder / "classify", 10, ["a", "b", "c"], side=16)
    shapes.write_coco(folder / "detect", shapes.make_scenes(8, 4))
    shapes.write_mask_folders(folder / "segment", shapes.make_scenes(8, 4))
    return folder


def training(data, output, *options, model="resnet8"):
    usual = ["--batch-size", 4, "--epochs", 1, "--precision", "fp32", "--lr", 0.001]
    return ["train", model, "--data", data, "-o", output, *usual, *options]


def test_every_operator_agrees_with_the_cpu(gpu):
    report = pare("info", "--check", "cuda", env=gpu)["check"]
    assert report["passed"] and report["unchecked_kernels"] == 0
    assert gpu is SIMULATED or not any(row["slow_kernels"] for row in report["cases"])
    assert {"Conv", "ConvWeightGradient", "HardNegatives", "AdamWUpdate"} <= {*report["operators"]}


@pytest.mark.parametrize(
    "task, key", [("classify", "top1"), ("detect", "map"), ("segment", "miou")]
)
def test_a_task_trains_and_is_measured_as_on_the_cpu(gpu, data, tmp_path, task, key):
    images, model = data / task, tmp_path / "gpu.onnx"
    options = ["--size", 32, "--threads", 3]
    on_cpu = pare(*training(images, tmp_path / "cpu.onnx", *options))
    on_gpu = pare(*training(images, model, *options, *CUDA), env=gpu)
    assert on_gpu["device"] == "cuda" and on_gpu["loss"] == pytest.approx(on_cpu["loss"], 1e-3)
    assert largest_difference(tmp_path / "cpu.onnx", model) < 1e-3
    plan = pare(*training(images, tmp_path / "plan.onnx", *CUDA, "--dry-run"), env=gpu)["plan"]
    assert plan["host_nodes"] == 0

    measured = pare("evaluate", model, "--data", images, "--batch-size", 3, *CUDA, env=gpu)
    assert measured[key] == pytest.approx(pare("evaluate", model, "--data", images)[key], abs=1e-3)
    timed = pare("bench", model, "--iterations", 2, "--precision", "bf16", *CUDA, env=gpu)
    assert timed["kernels"] == "cuda" and timed["machine"]["gpu"] and timed["frames_per_second"] > 0


@pytest.mark.parametrize("options", [["--qat"], ["--bits", "w1a2"], ["--teacher", "self"]], ids=str)
def test_compression_stays_on_the_gpu(gpu, data, tmp_path, options):
    images, start = data / "classify", tmp_path / "start.onnx"
    pare(*training(images, start, "--epochs", 2, "--lr", 0.05))
    command = training(images, tmp_path / "m.onnx", *options, "--max-steps", 2, model=start)
    on_gpu = pare(*command, *CUDA, env=gpu)
    assert on_gpu["loss"] == pytest.approx(pare(*command, "--recreate")["loss"], 0.03)
    assert pare(*command, *CUDA, "--dry-run", env=gpu)["plan"]["host_nodes"] == 0


def test_a_run_repeats_and_resumes_to_the_bit(gpu, data, tmp_path):
    """With one thread no batch is ready to be sent ahead."""
    options = [*CUDA, "--precision", "bf16", "--epochs", 2, "--mixup", 0.3]
    pare(*training(data / "classify", tmp_path / "a.onnx", *options, "--threads", 1), env=gpu)
    command = training(data / "classify", tmp_path / "b.onnx", *options, "--threads", 4)
    pare(*command, "--max-steps", 4, env=gpu)
    pare(*command, "--resume", env=gpu)
    assert largest_difference(tmp_path / "a.onnx", tmp_path / "b.onnx") == 0


def test_a_checkpoint_moves_between_devices(gpu, data, tmp_path):
    pare(*training(data / "classify", tmp_path / "a.onnx"))
    command = training(data / "classify", tmp_path / "b.onnx")
    pare(*command, *CUDA, "--max-steps", 3, env=gpu)
    assert pare(*command, "--resume")["finished"]
    assert largest_difference(tmp_path / "a.onnx", tmp_path / "b.onnx") < 1e-3


def numbers_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers_in(item)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize(
    "method, batch", [("auto", "N"), ("average", "N"), ("mse", "N"), ("percentile", 4)]
)
def test_calibration_finds_the_cpus_ranges(gpu, data, tmp_path, method, batch):
    model = write_classifier(tmp_path / "m.onnx", batch, channels_last=method == "mse")
    caches = []
    # The GPU calibrates in fp32, and `auto` would take bf16 on a CPU that has it.
    for device, env in (("cpu", NO_BF16), ("cuda", gpu)):
        options = ["--method", method, "--subset", 7, "--device", device, "-o", tmp_path / device]
        assert (
            pare("calibrate", model, "--data", data / "classify", *options, env=env)["images"] == 7
        )
        caches.append(numbers_in(json.loads((tmp_path / device).read_text())))
    assert len(caches[0]) > 10
    np.testing.assert_allclose(caches[1], caches[0], rtol=2e-3, atol=1e-4)


def test_a_quantized_model_is_sent_to_tensorrt(gpu, data, tmp_path):
    model = write_classifier(tmp_path / "m.onnx")
    pare("quantize", model, "--data", data / "classify", "-o", tmp_path / "q.onnx")
    assert "TensorRT" in pare_error("bench", tmp_path / "q.onnx", *CUDA, env=gpu)


def test_predictions_are_the_cpus(gpu, data, tmp_path):
    command = ["predict", write_classifier(tmp_path / "m.onnx"), data / "classify" / "a"]
    answers = [numbers_in(pare(*command, *device, env=gpu)) for device in ([], CUDA)]
    np.testing.assert_allclose(*answers, atol=1e-5)


def test_optimize_trains_on_the_gpu(gpu, data, tmp_path):
    images, model = data / "classify", tmp_path / "m.onnx"
    pare(*training(images, model, "--epochs", 4, "--lr", 0.05))
    options = ["--max-drop", 100, "--rounds", 1, "--epochs", 0.5, "--time-budget", "20s", *CUDA]
    pare("optimize", model, "--data", images, *options, "-o", tmp_path / "out", env=gpu)
    results = (tmp_path / "out" / "rounds" / "round1-train").glob("*.json")
    assert any('"cuda"' in path.read_text() for path in results)
    assert (tmp_path / "out" / "best.engine").exists()


def test_two_ranks_give_one_ranks_weights(gpu, has_mpi, data, tmp_path):
    options = [*CUDA, "--freeze-statistics", "--threads", 2]
    pare(*training(data / "classify", tmp_path / "one.onnx", *options), env=gpu)
    pare(*training(data / "classify", tmp_path / "two.onnx", *options, "--workers", 2), env=gpu)
    assert largest_difference(tmp_path / "one.onnx", tmp_path / "two.onnx") < 1e-5


def test_tao_takes_a_gpu_for_each_rank(simulated, has_mpi, tmp_path):
    write_data(tmp_path, 4)
    write_spec(tmp_path, "use_batch_norm: true", "n_epochs: 1")
    two = simulated | {"SIMULATED_GPUS": 2, "PARE_KEY": "key"}
    two["CUDA_VISIBLE_DEVICES"] = "4,5,6"
    done = tao(
        "classification train -e spec.cfg -r out --gpus 2 --gpu_index 1 2", tmp_path, env=two
    )
    assert "GPU 0 of '5,6'" in done.stderr and "GPU 1 of '5,6'" in done.stderr
    os.rename(*(tmp_path / "out" / "weights" / f"resnet_00{epoch}.tlt" for epoch in (1, 2)))
    assert (
        "opened simulated" in tao("classification evaluate -e spec.cfg", tmp_path, env=two).stderr
    )
    done = tao("classification train -e spec.cfg -r more --gpus 3", tmp_path, env=two, status=1)
    assert "this machine has 2" in done.stderr


def test_a_gpu_is_checked_before_its_first_use(simulated, data, tmp_path):
    fresh = simulated | {"XDG_CACHE_HOME": tmp_path / "cache"}
    for command in (SMALL_BENCH, training(data / "classify", tmp_path / "m.onnx", *CUDA)):
        assert "checks failed" in pare_error(*command, env=fresh | {"SIMULATED_GPU_IS_WRONG": 1})
    assert not (tmp_path / "m.onnx").exists()
    first, second = (run("pare", *SMALL_BENCH, env=fresh).stderr for _ in range(2))
    assert "compared with the CPU's" in first and "compared" not in second
    assert "not yet been tried on a real GPU" in second


def test_no_gpu_gets_a_plain_message(data, tmp_path):
    if not (BUILD / "libpare_cuda.so").exists():
        skip_outside_ci("this build has no CUDA")
    model, images = write_classifier(tmp_path / "m.onnx"), ["--data", data / "classify"]
    for command in (
        ["info", "--check", "cuda"],
        ["bench", model, *CUDA],
        ["evaluate", model, *images, *CUDA],
        ["calibrate", model, *images, *CUDA, "-o", tmp_path / "out"],
        ["optimize", model, *images, *CUDA, "--max-drop", 1, "-o", tmp_path / "out"],
        training(data / "classify", tmp_path / "out", *CUDA),
    ):
        message = pare_error(*command, env=HIDDEN)
        assert "no NVIDIA driver is installed" in message or "shows no GPU" in message
        assert "--device cpu" in message
    assert list(tmp_path.iterdir()) == [model]


def test_a_program_without_the_plug_in_says_so(tmp_path):
    shutil.copy(BUILD / "pare", tmp_path)
    done = run(tmp_path / "pare", "bench", "resnet8", *CUDA, status=1)
    assert "needs a pare that was built with CUDA" in done.stderr


def test_a_full_gpu_gets_a_plain_message(gpu, data, tmp_path):
    size = ["--size", 512, "--batch-size", 64 if gpu else 480]
    command = training(data / "classify", tmp_path / "m.onnx", *CUDA, *size, model="resnet50")
    message = pare_error(*command, env=gpu | {"SIMULATED_GPU_MB": 1000})
    assert "the GPU is out of memory" in message and "fewer or smaller images" in message


def test_weights_that_do_not_fit_get_a_plain_message(simulated):
    message = pare_error("bench", "resnet18", *CUDA, env=simulated | {"SIMULATED_GPU_MB": 20})
    assert "the GPU is out of memory" in message


def test_a_gpu_that_fails_leaves_the_last_checkpoint(simulated, data, tmp_path):
    command = training(data / "classify", tmp_path / "m.onnx", *CUDA, "--epochs", 2)
    message = pare_error(*command, env=simulated | {"SIMULATED_GPU_REPLAYS": 9})
    assert "GPU has failed" in message and "the checkpoint of step 6 is kept" in message
    assert pare(*command, "--resume", env=simulated)["finished"]
