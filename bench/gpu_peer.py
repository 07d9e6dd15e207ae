"""Times ResNet-50 in eager PyTorch on a GPU, and prints the figures as JSON.

python bench/gpu_peer.py BATCH_SIZE...

PyTorch gets every advantage that eager mode has: cuDNN's timed choice of algorithms, the fused
optimizer, input that is on the GPU already, and no wait for the loss.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torchvision

SIDE = 224


def median_seconds(work: Callable[[], object], run_count: int, round_count: int) -> float:
    times = []
    for _ in range(1 + round_count):
        start = time.perf_counter()
        for _ in range(run_count):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / run_count)
    return statistics.median(times[1:])


def network_and_images(class_count: int, batch_size: int) -> tuple[torch.nn.Module, torch.Tensor]:
    place = {"device": "cuda", "memory_format": torch.channels_last}
    network = torchvision.models.resnet50(num_classes=class_count)
    return network.to(**place), torch.randn(batch_size, 3, SIDE, SIDE).to(**place)


def training_speed(batch_size: int) -> float:
    network, images = network_and_images(5, batch_size)
    labels = torch.randint(5, (batch_size,), device="cuda")
    optimizer = torch.optim.SGD(
        network.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True, fused=True
    )

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(network(images), labels, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return batch_size / median_seconds(step, 8, 3)


def inference_milliseconds() -> float:
    """The faster of autocast and of weights that are bf16 for good."""
    network, images = network_and_images(1000, 1)
    network.eval()
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        mixed = median_seconds(lambda: network(images), 1, 200)
    network.bfloat16()
    narrow = images.bfloat16()
    with torch.inference_mode():
        return 1000 * min(mixed, median_seconds(lambda: network(narrow), 1, 200))


def main() -> None:
    torch.backends.cudnn.benchmark = True
    training = {size: training_speed(int(size)) for size in sys.argv[1:]}
    figures = {"training": training, "inference_ms": inference_milliseconds()}
    print(json.dumps({"version": torch.__version__} | figures))


if __name__ == "__main__":
    main()
