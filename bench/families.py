"""Networks of other families than torchvision's, at their usual sizes and with random weights."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}


@dataclass
class Family:
    title: str
    build: Callable[[], Any]
    shape: tuple[int, int, int] = (3, 224, 224)


def with_forward(layers: list[Any], forward: Callable[[Any], Any]) -> Any:
    import torch

    network = torch.nn.ModuleList(layers)
    network.forward = forward
    return network


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def from_transformers(model: str, config: str, field: str, **settings: object) -> Any:
    import transformers

    made = getattr(transformers, model)(getattr(transformers, config)(**settings))
    return with_forward([made], lambda x: made(pixel_values=x)[field])


def from_ultralytics(name: str) -> Any:
    """With the settings that Ultralytics' exporter gives the layers, and a raw head."""
    from ultralytics.nn import modules, tasks

    kind = tasks.RTDETRDetectionModel if "rtdetr" in name else tasks.DetectionModel
    model = kind(name, nc=80, verbose=False)
    for layer in model.modules():
        if isinstance(layer, modules.Detect | modules.RTDETRDecoder):
            layer.export, layer.format, layer.max_det = True, "onnx", 300
        if isinstance(layer, modules.Detect):
            layer.end2end = False
        elif isinstance(layer, modules.C2f):
            layer.forward = layer.forward_split
    return model


def style_network() -> Any:
    """The transformation network of Johnson, Alahi and Fei-Fei (2016)."""
    from torch import nn

    def stage(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Any:
        return nn.Sequential(
            nn.ReflectionPad2d(kernel // 2),
            nn.Conv2d(inputs, outputs, kernel, stride),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.ReLU(),
        )

    def residual() -> Any:
        branch = nn.Sequential(stage(128, 128, 3), stage(128, 128, 3)[:3])
        return with_forward([branch], lambda x: x + branch(x))

    down = [stage(3, 32, 9), stage(32, 64, 3, 2), stage(64, 128, 3, 2)]
    up = [nn.Upsample(None, 2), stage(128, 64, 3), nn.Upsample(None, 2), stage(64, 32, 3)]
    return nn.Sequential(*down, *(residual() for _ in range(5)), *up, stage(32, 3, 9)[:2])


def text_reader() -> Any:
    """The CRNN of Shi, Bai and Yao (2015): seven convolutions, and two bidirectional LSTMs."""
    from torch import nn

    widths = [1, 64, 128, 256, 256, 512, 512]
    pools = {0: (2, 2), 1: (2, 2), 3: (2, 1), 5: (2, 1)}
    image = nn.Sequential()
    for i in range(6):
        image.extend([nn.Conv2d(widths[i], widths[i + 1], 3, padding=1), nn.ReLU()])
        if i in pools:
            image.append(nn.MaxPool2d(pools[i]))
    image.extend([nn.Conv2d(512, 512, 2), nn.ReLU()])
    lstm, letters = nn.LSTM(512, 256, num_layers=2, bidirectional=True), nn.Linear(512, 37)
    return with_forward(
        [image, lstm, letters], lambda x: letters(lstm(image(x).squeeze(2).permute(2, 0, 1))[0])
    )


FAMILIES = {
    "mobilenet_v4": Family("MobileNetV4-Conv-S", lambda: from_timm("mobilenetv4_conv_small")),
    "yolov8n": Family("YOLOv8n", lambda: from_ultralytics("yolov8n.yaml"), (3, 640, 640)),
    "vit_s": Family("ViT-S/16", lambda: from_timm("vit_small_patch16_224")),
    "style": Family("A style network", style_network),
    "crnn": Family("CRNN", text_reader, (1, 32, 128)),
    "yolo11n": Family("YOLO11n", lambda: from_ultralytics("yolo11n.yaml"), (3, 640, 640)),
    "yolo26n": Family("YOLO26n", lambda: from_ultralytics("yolo26n.yaml"), (3, 640, 640)),
    "swin_t": Family("Swin-T", lambda: from_timm("swin_tiny_patch4_window7_224")),
    "mobilevit": Family("MobileViT-XS", lambda: from_timm("mobilevit_xs"), (3, 256, 256)),
    "segformer_b0": Family(
        "SegFormer-B0",
        lambda: from_transformers(
            "SegformerForSemanticSegmentation", "SegformerConfig", "logits", num_labels=150
        ),
        (3, 512, 512),
    ),
    "convnext_v2": Family("ConvNeXt V2 Nano", lambda: from_timm("convnextv2_nano")),
    "clip": Family(
        "CLIP ViT-B/32",
        lambda: from_transformers(
            "CLIPVisionModelWithProjection", "CLIPVisionConfig", "image_embeds"
        ),
    ),
    "depth_anything": Family(
        "Depth Anything S",
        lambda: from_transformers(
            "DepthAnythingForDepthEstimation", "DepthAnythingConfig", "predicted_depth"
        ),
        (3, 266, 266),
    ),
    "rt_detr": Family("RT-DETR-L", lambda: from_ultralytics("rtdetr-l.yaml"), (3, 320, 320)),
}
