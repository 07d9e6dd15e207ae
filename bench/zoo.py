"""Makes the ONNX files of well-known networks, for speed and for agreement with other runtimes.

Every parameter is randomized and batch norm is fitted: as initialized, many of these networks have
a zero head or vanishing activations, and any kernel would pass. `zoo.py FOLDER NAME...` writes
NAME.onnx; a name that ends in -int8 is that network from ONNX Runtime's quantizer, and one that
ends in -nncf is from NNCF's. A name that is in no table is taken for one of timm's.
"""

import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from families import FAMILIES, from_timm

IRREGULAR_WIDTHS = (35, 70, 141, 282)

NETWORKS = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "resnet18_irregular": "ResNet-18, widths 35/70/141/282",
    "mobilenet_v3_large": "MobileNetV3-Large",
    "efficientnet_b0": "EfficientNet-B0",
    "shufflenet_v2_x1_0": "ShuffleNetV2 1.0",
    "densenet121": "DenseNet-121",
    "squeezenet1_1": "SqueezeNet 1.1",
    "regnet_y_400mf": "RegNetY-400MF",
    "convnext_tiny": "ConvNeXt-T",
    "vit_b_16": "ViT-B/16",
}


def build(name: str, **settings: int) -> Any:
    import torch
    import torchvision

    if name in FAMILIES:
        return FAMILIES[name].build()
    if name not in NETWORKS and name not in torchvision.models.list_models():
        return from_timm(name)
    if name != "resnet18_irregular":
        return torchvision.models.get_model(name, **settings)
    network = torchvision.models.resnet18()
    network.inplanes = IRREGULAR_WIDTHS[0]
    network.conv1 = torch.nn.Conv2d(3, network.inplanes, 7, 2, 3, bias=False)
    network.bn1 = torch.nn.BatchNorm2d(network.inplanes)
    for index, width in enumerate(IRREGULAR_WIDTHS):
        block = torchvision.models.resnet.BasicBlock
        stage = network._make_layer(block, width, 2, stride=2 if index else 1)
        setattr(network, f"layer{index + 1}", stage)
    network.fc = torch.nn.Linear(network.inplanes, 1000)
    return network


def randomized(name: str, shape: tuple[int, ...], **settings: int) -> Any:
    import torch

    torch.manual_seed(0)
    network = build(name, **settings)
    with torch.no_grad():
        for label, parameter in network.named_parameters():
            if ".dfl." in label:
                continue
            if label.endswith("layer_scale") or (parameter.ndim == 1 and "weight" in label):
                parameter.uniform_(0.5, 1)
            else:
                parameter.normal_(0, 0.1 if parameter.ndim == 1 else parameter[0].numel() ** -0.5)
        norms = [part for part in network.modules() if isinstance(part, torch.nn.BatchNorm2d)]
        network.eval()
        for norm in norms:
            norm.train().momentum = 1
        network(torch.randn(shape))
    return network.eval()


def title_of(name: str) -> str:
    return FAMILIES[name].title if name in FAMILIES else NETWORKS.get(name, name)


def shape_of(name: str) -> tuple[int, int, int]:
    return FAMILIES[name].shape if name in FAMILIES else (3, 224, 224)


def export(name: str, path: Path) -> None:
    """Some take any batch; the others, as users often export them, one image."""
    import torch

    shape = (2, *shape_of(name))
    network = randomized(name, shape)
    is_dynamic = name in NETWORKS or name in ("yolov8n", "vit_s")
    ports = {"input": {0: "batch"}, "output": {0: "batch"}} if is_dynamic else None
    torch.onnx.export(
        network,
        (torch.randn(shape if is_dynamic else (1, *shape[1:])),),
        path,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes=ports,
        opset_version=17,
        dynamo=False,
    )


def quantize(source: Path, path: Path, sample: Any) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        batches = [{"input": sample}]

        def get_next(self) -> object:
            return self.batches.pop() if self.batches else None

    quantization.quantize_static(
        source, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def quantize_with_nncf(source: Path, path: Path, sample: Any) -> None:
    """With the settings that NNCF's manual gives for speed, and for transformers."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import nncf
    import onnx

    model = onnx.load(source)
    attends = sum(node.op_type == "Softmax" for node in model.graph.node) > 3
    quantized = nncf.quantize(
        model,
        nncf.Dataset([{"input": sample}]),
        subset_size=1,
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True),
    )
    onnx.save(quantized, path)


def make(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(".partial.onnx")
        network, _, form = name.partition("-")
        if form:
            sample = np.random.default_rng(0).normal(size=(1, *shape_of(network)))
            quantizer = {"int8": quantize, "nncf": quantize_with_nncf}[form]
            quantizer(make(folder, network), partial, sample.astype(np.float32))
        else:
            export(name, partial)
        partial.rename(path)
    return path


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        make(folder, name)


if __name__ == "__main__":
    main()
