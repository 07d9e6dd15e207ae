"""One peer in a process of its own: `peer.py KIND JSON-SETTINGS`.

It sets up, prints "ready", and then answers each line of standard input, a number of seconds to
run for, with a JSON list of the seconds that each run took.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], object]
Settings = dict[str, Any]


def noise(shape: list[int]) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def onnxruntime_inference(settings: Settings) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = settings["threads"]
    (port,) = onnxruntime.InferenceSession(settings["model"], options).get_inputs()
    for name, size in zip(port.shape, settings["shape"], strict=True):
        if isinstance(name, str):
            options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(settings["model"], options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: noise(settings["shape"])}
    return lambda: session.run(None, feed)


def openvino_inference(settings: Settings) -> Run:
    # Without this module OpenVINO falls back to a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(settings["model"])
    model.reshape(settings["shape"])
    hints = {
        "INFERENCE_NUM_THREADS": settings["threads"],
        "INFERENCE_PRECISION_HINT": settings.get("precision", "f32"),
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    request.set_input_tensor(openvino.Tensor(noise(settings["shape"])))
    return lambda: request.infer(share_outputs=True)


def pytorch_training(settings: Settings) -> Run:
    import torch
    import torchvision

    torch.set_num_threads(settings["threads"])
    model = torchvision.models.resnet18(num_classes=settings["classes"])
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)
    images = torch.from_numpy(noise(settings["shape"])).to(memory_format=torch.channels_last)
    labels = torch.arange(len(images)) % settings["classes"]

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=settings["precision"] == "bf16"):
            loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
        loss.backward()
        optimizer.step()

    return step


PEERS = {
    "ONNX Runtime": onnxruntime_inference,
    "OpenVINO": openvino_inference,
    "PyTorch": pytorch_training,
}


def main() -> None:
    run = PEERS[sys.argv[1]](json.loads(sys.argv[2]))
    run()
    print("ready", flush=True)
    for line in sys.stdin:
        end = time.perf_counter() + float(line)
        times: list[float] = []
        while len(times) < 2 or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(json.dumps(times), flush=True)


if __name__ == "__main__":
    main()
