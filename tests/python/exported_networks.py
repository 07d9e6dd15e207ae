"""Small networks of today's families, with random weights, as PyTorch's exporters write them."""

import os
from pathlib import Path

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}

import torch  # noqa: E402
from torch import nn  # noqa: E402

TINY_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}


class Fields(nn.Module):
    """Some fields of a transformers model's answer, as a tuple."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, x):
        answer = self.model(pixel_values=x)
        return tuple(answer[name] for name in self.names)


class Crnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d((16, 2)))
        self.line = nn.Sequential(nn.Conv1d(8, 12, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2))
        self.lstm = nn.LSTM(12, 16, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(32, 11)

    def forward(self, x):
        columns = self.line(self.image(x).squeeze(2)).permute(2, 0, 1)
        return self.letters(self.lstm(columns)[0]).log_softmax(2).transpose(0, 1)


def from_transformers(model, config, *fields, backbone=None, **settings):
    import transformers

    if backbone:
        settings["backbone_config"] = getattr(transformers, backbone[0])(**backbone[1])
    made = getattr(transformers, model)(getattr(transformers, config)(**settings))
    return Fields(made, *fields)


def from_timm(name, **settings):
    import timm

    return timm.create_model(name, num_classes=10, **settings)


def from_ultralytics(name):
    """With the settings that Ultralytics' exporter gives the layers."""
    from ultralytics.nn.modules import C2f, Detect
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(name, nc=4, verbose=False)
    for layer in model.modules():
        if isinstance(layer, Detect):
            layer.export, layer.format, layer.dynamic, layer.max_det = True, "onnx", True, 20
        elif isinstance(layer, C2f):
            layer.forward = layer.forward_split
    return model


def ultralytics_rt_detr():
    """YOLOv8n under a narrow decoder of two layers and ten queries."""
    from ultralytics.nn.tasks import RTDETRDetectionModel, yaml_model_load

    layers = yaml_model_load("yolov8n-rtdetr.yaml")
    layers["head"][-1][-1] = ["nc", 32, 10, 4, 4, 2, 32]
    model = RTDETRDetectionModel(layers, nc=4, verbose=False)
    decoder = model.model[-1]
    decoder.export, decoder.format, decoder.dynamic, decoder.max_det = True, "onnx", True, 10
    return model


# Each family's side in pixels, and what builds it.
FAMILIES = {
    "yolov8n": (64, lambda: from_ultralytics("yolov8n.yaml")),
    "yolo11n": (64, lambda: from_ultralytics("yolo11n.yaml")),
    "yolo26n": (64, lambda: from_ultralytics("yolo26n.yaml")),
    "ultralytics_rt_detr": (64, ultralytics_rt_detr),
    "rt_detr": (
        64,
        lambda: from_transformers(
            *("RTDetrForObjectDetection", "RTDetrConfig", "logits", "pred_boxes"),
            backbone=("RTDetrResNetConfig", TINY_RESNET | {"out_indices": [2, 3, 4]}),
            encoder_in_channels=[16, 24, 32],
            encoder_hidden_dim=32,
            encoder_ffn_dim=32,
            hidden_expansion=0.5,
            d_model=32,
            decoder_in_channels=[32] * 3,
            decoder_ffn_dim=32,
            decoder_layers=2,
            num_queries=10,
            num_labels=4,
        ),
    ),
    "detr": (
        96,
        lambda: from_transformers(
            *("DetrForObjectDetection", "DetrConfig", "logits", "pred_boxes"),
            backbone=("ResNetConfig", TINY_RESNET | {"out_features": ["stage4"]}),
            d_model=32,
            encoder_layers=1,
            decoder_layers=2,
            encoder_ffn_dim=32,
            decoder_ffn_dim=32,
            num_queries=10,
        ),
    ),
    "vit_s": (64, lambda: from_timm("vit_small_patch16_224", img_size=64, depth=2)),
    "clip": (
        64,
        lambda: from_transformers(
            *("CLIPVisionModelWithProjection", "CLIPVisionConfig", "image_embeds"),
            **TINY_ENCODER,
            intermediate_size=64,
            image_size=64,
            patch_size=16,
            projection_dim=16,
        ),
    ),
    "dinov2": (
        56,
        lambda: from_transformers(
            "Dinov2Model", "Dinov2Config", "last_hidden_state", **TINY_ENCODER, image_size=98
        ),
    ),
    "swin_t": (
        64,
        lambda: from_transformers(
            *("SwinForImageClassification", "SwinConfig", "logits"),
            image_size=64,
            embed_dim=16,
            depths=[2, 1],
            num_heads=[2, 4],
            attn_implementation="eager",  # The new exporter fails on the default one.
            num_labels=10,
        ),
    ),
    "mobilevit": (
        64,
        lambda: from_transformers(
            *("MobileViTForImageClassification", "MobileViTConfig", "logits"),
            image_size=64,
            hidden_sizes=[16, 16, 16],
            neck_hidden_sizes=[8, 8, 8, 16, 16, 16, 32],
            num_labels=10,
        ),
    ),
    "convnext_v2": (
        64,
        lambda: from_timm("convnextv2_nano", depths=(1, 1, 1, 1), dims=(16, 16, 32, 32)),
    ),
    "segformer_b0": (
        64,
        lambda: from_transformers(
            *("SegformerForSemanticSegmentation", "SegformerConfig", "logits"),
            depths=[1] * 4,
            num_labels=5,
        ),
    ),
    "depth_anything": (
        56,
        lambda: from_transformers(
            *("DepthAnythingForDepthEstimation", "DepthAnythingConfig", "predicted_depth"),
            backbone=(
                "Dinov2Config",
                TINY_ENCODER
                | {"num_hidden_layers": 4, "image_size": 98, "out_indices": [1, 2, 3, 4]}
                | {"reshape_hidden_states": False},
            ),
            reassemble_hidden_size=32,
            neck_hidden_sizes=[8, 8, 16, 16],
            fusion_hidden_size=16,
            head_hidden_size=8,
        ),
    ),
    "crnn": (32, Crnn),
}


@torch.no_grad()
def randomize(model, side):
    """With the usual first weights, tiny or zero, the answer hardly depends on the image."""
    for name, weights in model.named_parameters():
        if weights.ndim > 1 and weights[0].numel() > 1 and ".dfl." not in name:
            weights.normal_(0, weights[0].numel() ** -0.5)
        elif weights.ndim == 1 and "bias" in name:
            weights.normal_(0.05, 0.1)
        elif ".dfl." not in name:
            weights.uniform_(0.5, 1)
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.train().momentum = 1.0
    model(torch.randn(16, 3, side, side))
    return model.eval()


def export(family, exporter, folder):
    """Returns the file, which has a dynamic batch. A file that is there already is kept."""
    path = Path(folder) / f"{family}-{exporter}.onnx"
    if path.exists():
        return path
    torch.manual_seed(0)
    side, build = FAMILIES[family]
    model = randomize(build(), side)
    if exporter == "dynamo":
        batch = torch.export.Dim.DYNAMIC
        options = {"dynamo": True, "dynamic_shapes": ({0: batch},), "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    example = torch.randn(2, 3, side, side)
    torch.onnx.export(model, (example,), path, input_names=["x"], verbose=False, **options)
    return path
