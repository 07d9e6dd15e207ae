"""Tiny models of transformers' and timm's families, saved as those libraries save them."""

import json

import numpy as np
from harness import import_peer
from PIL import Image

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 24, 32], "depths": [1, 2, 1]}
DETR = {"d_model": 16, "num_queries": 7, "encoder_layers": 1, "decoder_layers": 2} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in {"attention_heads": 2, "ffn_dim": 24}.items()
}
LABELS = {"id2label": dict(enumerate(["cat", "dog", "N/A", "N/A", "owl"]))}

# Each family's configuration class, its tiny sizes, and its processor.
FAMILIES = {
    "ResNet": (RESNET, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
    "ViT": (VIT | {"intermediate_size": 24, "image_size": 32}, "ViT", {"size": 32}),
    "Dinov2": (VIT | {"image_size": 56}, "Bit", {"size": {"shortest_edge": 37}, "crop_size": 32}),
    "Detr": (DETR, "Detr", {"size": {"shortest_edge": 64, "longest_edge": 96}}),
}
FAMILIES["Dinov2WithRegisters"] = FAMILIES["Dinov2"]


def randomized(network):
    """Gives every parameter a part in the result, and keeps the activations near 1."""
    torch = import_peer("torch")
    torch.manual_seed(0)
    for name, value in network.state_dict().items():
        if not value.is_floating_point():
            continue
        if value.ndim == 1 and not name.endswith(("bias", "mean")):
            value.uniform_(0.6, 1.2)
        elif value.ndim in (2, 4):
            value.normal_(0, value[0].numel() ** -0.5)
        else:
            value.normal_(0, 0.3)
    return network.eval()


def save_transformers(folder, kind, dtype="float32", shard="1GB", **settings):
    """`kind` is a class, such as ViTModel. Returns the network, in float32, and its processor."""
    torch, transformers = import_peer("torch"), import_peer("transformers")
    family = kind.removesuffix("Model").split("For")[0]
    sizes, processor_name, sizing = FAMILIES[family]
    config = getattr(transformers, f"{family}Config")(**(sizes | settings))
    network = randomized(getattr(transformers, kind)(config)).to(getattr(torch, dtype))
    network.save_pretrained(folder, max_shard_size=shard)
    processor = getattr(transformers, f"{processor_name}ImageProcessorPil")(**sizing)
    processor.save_pretrained(folder)
    return network.float(), processor


def save_timm(folder, name, side=32, classes=5, **arguments):
    timm = import_peer("timm")
    network = randomized(timm.create_model(name, num_classes=classes, **arguments))
    folder.mkdir(exist_ok=True)
    import_peer("safetensors.torch").save_file(network.state_dict(), folder / "model.safetensors")
    settings = {"input_size": [3, side, side], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": name, "pretrained_cfg": settings, "model_args": arguments}
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": classes}))
    return network


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_photo(path, width=83, height=50):
    """At these sizes a centre crop has an odd number of pixels to spare."""
    coarse = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height), Image.BICUBIC).save(path)
    return path


def infer(network, pixels, **options):
    torch = import_peer("torch")
    with torch.no_grad():
        return network(torch.as_tensor(pixels), **options)


def pixels_of(processor, photo):
    return processor(Image.open(photo).convert("RGB"), return_tensors="np")["pixel_values"]


def embedding_of(output):
    """The class token, or the mean of the maps."""
    last = output.last_hidden_state
    return (last[:, 0] if last.ndim == 3 else last.mean((2, 3))).numpy()
