"""Architectures and `pare pull` from files, against timm."""

import argparse
import collections
import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from data_jobs import arrays, noise, resnet8_weights
from foreign import metadata_of
from harness import import_peer, pare, pare_error, relative_error
from train_support import weights_of, write_idx


def logits_of(path, images):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(["logits"], {"input": images})[0]


def randomized(network, images):
    """Gives every parameter a part in the result, and fits the batch norms to the images."""
    torch = import_peer("torch")
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.2, 1)
                module.bias.normal_(0, 0.2)
                module.momentum = 1
        network.train()(images)
    return network.eval()


@pytest.mark.parametrize(
    "name, channels, dtype, prefix",
    [
        ("resnet10", 1, "float16", "module."),
        ("resnet18", 3, "bfloat16", ""),
        ("resnet50", 3, "float32", ""),
        pytest.param("resnet34", 3, "float32", "", marks=pytest.mark.slow),
        pytest.param("resnet101", 3, "float32", "", marks=pytest.mark.slow),
    ],
)
def test_a_local_file_gives_timms_logits(tmp_path, name, channels, dtype, prefix):
    torch, timm = import_peer("torch"), import_peer("timm")
    torch.manual_seed(0)
    images = torch.randn(4, channels, 64, 64)
    if name == "resnet10":
        network = timm.models.ResNet(timm.models.BasicBlock, [1] * 4, 7, channels)
    else:
        network = timm.create_model(name, num_classes=7)
    network = randomized(network, images).to(getattr(torch, dtype))
    weights = {prefix + key: value for key, value in network.state_dict().items()}
    import_peer("safetensors.torch").save_file(weights, tmp_path / "w.safetensors")

    result = pare("pull", tmp_path / "w.safetensors", "--size", 64, "-o", tmp_path / "m.onnx")
    assert (result["architecture"], result["classes"], result["channels"]) == (name, 7, channels)
    expected = network.float()(images).detach().numpy()
    assert relative_error(logits_of(tmp_path / "m.onnx", images.numpy()), expected) < 1e-3

    graph = onnx.load(tmp_path / "m.onnx").graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    layers = [node for node in graph.node if node.op_type in ("Conv", "BatchNormalization", "Gemm")]
    modules = {key.removeprefix(prefix).rpartition(".")[0] for key in weights}
    assert {node.name for node in layers} == modules


@pytest.mark.parametrize(
    "library, theirs, name",
    [
        ("timm", "mobilenetv1_100", "mobilenet_v1"),
        ("timm", "mobilenetv2_100", "mobilenet_v2"),
        ("timm", "efficientnet_b0", "efficientnet_b0"),
        ("torchvision", "mobilenet_v2", "mobilenet_v2"),
        ("torchvision", "efficientnet_b0", "efficientnet_b0"),
        pytest.param("timm", "vgg16", "vgg16", marks=pytest.mark.slow),
        pytest.param("torchvision", "vgg16", "vgg16", marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_gives_its_librarys_logits(tmp_path, library, theirs, name):
    torch, peer = import_peer("torch"), import_peer(library)
    torch.manual_seed(0)
    side = 224 if (library, name) == ("timm", "vgg16") else 96
    images = torch.randn(4, 3, side, side)
    create = peer.create_model if library == "timm" else peer.models.get_model
    network = randomized(create(theirs, num_classes=7), images)
    torch.save(network.state_dict(), tmp_path / "w.pth")
    result = pare("pull", tmp_path / "w.pth", "--size", side, "-o", tmp_path / "m.onnx")
    assert (result["architecture"], result["classes"]) == (name, 7)
    assert "pare.preprocess" not in metadata_of(tmp_path / "m.onnx")
    expected = network(images).detach().numpy()
    assert relative_error(logits_of(tmp_path / "m.onnx", images.numpy()), expected) < 1e-3


def test_checkpoints_as_people_save_them(tmp_path):
    torch = import_peer("torch")
    expected = resnet8_weights(tmp_path)
    state = collections.OrderedDict({key: torch.tensor(array) for key, array in expected.items()})
    state["bn1.num_batches_tracked"] = torch.tensor(5)
    strided = {
        key: torch.stack([value, value], -1).permute(-1, *range(value.ndim))[1]
        for key, value in state.items()
    }
    module = torch.nn.Module()
    for key, value in state.items():
        *parents, last = key.split(".")
        owner = module
        for parent in parents:
            owner.add_module(parent, owner := getattr(owner, parent, torch.nn.Module()))
        setattr(owner, last, torch.nn.Parameter(value, False))
    extras = dict(epoch=3, best=np.float64(0.5), options=argparse.Namespace(lr=0.1), seen={1, 2})
    extras["optimizer"] = dict(state={0: dict(momentum_buffer=torch.ones(3))})
    data = write_idx(tmp_path / "data")
    for saved, options in [
        (state, {}),
        (strided, {"pickle_protocol": 5}),
        (module, {}),
        (extras | {"model_state_dict": state}, {}),
        (extras | {"state_dict": {f"module.{key}": value for key, value in state.items()}}, {}),
        ({"model": strided}, {"_use_new_zipfile_serialization": False}),
    ]:
        torch.save(saved, tmp_path / "é.pth.tar", **options)
        pare("pull", tmp_path / "é.pth.tar", "-o", tmp_path / "m.onnx")
        loaded = weights_of(tmp_path / "m.onnx")
        assert all(np.array_equal(loaded[key], array) for key, array in expected.items())

    options = ["--data", data, "--lr", 0, "--max-steps", 1, "-o", tmp_path / "m.onnx"]
    pare("train", "resnet8", "--weights", tmp_path / "é.pth.tar", *options)
    assert np.array_equal(weights_of(tmp_path / "m.onnx")["conv1.weight"], expected["conv1.weight"])


def test_a_checkpoint_is_data_and_is_never_executed(tmp_path):
    torch = import_peer("torch")

    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    state = {key: torch.tensor(array) for key, array in resnet8_weights(tmp_path).items()}
    path, output = tmp_path / "w.pth", tmp_path / "m.onnx"
    for is_zip in (True, False):
        torch.save(
            {"state_dict": state, "hook": Command()}, path, _use_new_zipfile_serialization=is_zip
        )
        pare("pull", path, "-o", output)
        assert not (tmp_path / "made").exists()
        whole = path.read_bytes()
        for length in (0, 40, 3000, len(whole) // 2):
            path.write_bytes(whole[:length])
            assert "w.pth" in pare_error("pull", path, "-o", output)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"bn1.bias": None}, "'bn1.bias' is missing (1 mismatch in all)"),
        ({"head.weight": np.ones(1, "f")}, "'head.weight' is extra"),
        ({"fc.bias": np.ones(3, "f")}, "'fc.bias' has shape [3], not [10]"),
        ({"fc.bias": np.ones(10, "i1")}, "'fc.bias' holds int8"),
    ],
)
def test_weights_that_do_not_fit(tmp_path, change, message):
    changed = resnet8_weights(tmp_path) | change
    weights = {name: array for name, array in changed.items() if array is not None}
    safetensors.numpy.save_file(weights, tmp_path / "w.safetensors")
    error = pare_error("pull", tmp_path / "w.safetensors", "-o", tmp_path / "m.onnx")
    assert "w.safetensors" in error and "resnet8" in error and message in error
    assert not (tmp_path / "m.onnx").exists()


def test_arch_names_the_architecture(tmp_path):
    safetensors.numpy.save_file(resnet8_weights(tmp_path), tmp_path / "w.safetensors")
    command = ["pull", tmp_path / "w.safetensors", "-o", tmp_path / "m.onnx", "--arch"]
    assert pare(*command, "resnet8")["architecture"] == "resnet8"
    assert "does not fit resnet14: the tensor 'layer1.1" in pare_error(*command, "resnet14")
    assert "the nearest is 'resnet8'" in pare_error(*command, "resnt8", status=2)


def stored(path, key):
    return json.loads(metadata_of(path)[key])


@pytest.mark.parametrize(
    "source, mode", [(".", "center"), (".", "squash"), ("model.safetensors", "squash")]
)
def test_a_config_gives_preprocessing_and_names(tmp_path, source, mode):
    """A picture must come out as the tensor does that timm makes from the same settings."""
    settings = dict(
        input_size=[3, 24, 40],
        interpolation="bicubic",
        crop_pct=0.9 if mode == "center" else 0.7,
        crop_mode=mode,
        mean=[0.1, 0.5, 0.7],
        std=[0.3, 0.2, 0.6],
    )
    names = [f"é {number}" for number in range(10)]
    config = dict(architecture="resnet8", label_names=names, pretrained_cfg=settings)
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    safetensors.numpy.save_file(resnet8_weights(tmp_path), tmp_path / "model.safetensors")
    pare("pull", tmp_path / source, "-o", tmp_path / "m.onnx")

    picture = noise(90, 70)
    picture.save(tmp_path / "a.png")
    job = dict(kind="preprocess", input=tmp_path / "a.png", model=tmp_path / "m.onnx")
    expected = import_peer("timm").data.create_transform(**settings)(picture).numpy()
    assert np.abs(arrays(tmp_path, [job])[0] - expected.ravel()).max() < 1e-5
    assert stored(tmp_path / "m.onnx", "pare.classes") == names
    pare("export", tmp_path / "m.onnx", "--crop-fraction", 0.5, "-o", tmp_path / "e.onnx")
    assert mode in stored(tmp_path / "e.onnx", "pare.preprocess")["resize"]


@pytest.mark.parametrize(
    "config, message",
    [
        (dict(architecture="tf_efficientnet_b0"), "as TensorFlow does"),
        (dict(architecture="resnetblur50"), "no built-in architecture 'resnetblur50'"),
        (dict(crop_mode="border"), "no crop_mode 'border'"),
        (dict(interpolation="lanczos"), "no 'lanczos' interpolation"),
        (dict(label_names=["cat", "dog"]), "does not name the 10 classes"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(dict(architecture="resnet8") | config))
    safetensors.numpy.save_file(resnet8_weights(tmp_path), tmp_path / "w.safetensors")
    assert message in pare_error("pull", tmp_path / "w.safetensors", "-o", tmp_path / "m.onnx")
    (tmp_path / "config.json").write_text("Another program's.")
    pare("pull", tmp_path / "w.safetensors", "-o", tmp_path / "m.onnx")


def test_what_a_checkpoint_says_of_itself_counts(tmp_path):
    torch = import_peer("torch")
    state = {key: torch.tensor(array) for key, array in resnet8_weights(tmp_path).items()}

    def pull(**saved):
        torch.save(saved | dict(state_dict=state), tmp_path / "w.pth")
        return ["pull", tmp_path / "w.pth", "-o", tmp_path / "m.onnx"]

    assert "export it as ONNX" in pare_error(*pull(arch="tf_efficientnet_b0"), "--arch", "resnet8")
    assert "does not fit resnet14" in pare_error(*pull(arch="resnet14"))
    assert "'mine'" in pare_error(*pull(args=argparse.Namespace(model="mine")))
    assert "'bn_eps'" in pare_error(*pull(args=argparse.Namespace(bn_eps=1e-3)))
    pare(*pull(arch="mine"), "--arch", "resnet8")
    pare(*pull(arch="resnet"))

    options = dict(mean=[0.2] * 3, std=(0.5,), img_size=48, crop_pct=0.75, gp=None)
    options |= dict(model="resnet8.tag", interpolation="", bn_eps=None, model_kwargs={})
    pare(*pull(args=argparse.Namespace(**options)))
    found = stored(tmp_path / "m.onnx", "pare.preprocess")
    assert (found["width"], found["crop_fraction"], found["mean"]) == (48, 0.75, [51] * 3)
    assert found["scale"] == pytest.approx([1 / 127.5] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_the_hubs_models_give_timms_logits(tmp_path, sample_data, name):
    torch, timm = import_peer("torch"), import_peer("timm")
    pare("pull", f"timm/{name}", "-o", tmp_path / "m.onnx")
    network = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    photos = import_peer("torchvision").datasets.ImageFolder(
        sample_data("imagenet-sample") / "val", transform
    )
    images = torch.stack([photos[index][0] for index in range(0, len(photos), 32)])
    expected = network(images).detach().numpy()

    np.save(tmp_path / "x.npy", images.numpy())
    pare("predict", tmp_path / "m.onnx", "--input", tmp_path / "x.npy", "-o", tmp_path / "out")
    peer = np.abs(logits_of(tmp_path / "m.onnx", images.numpy()) - expected).max()
    ours = np.abs(np.load(tmp_path / "out" / "output_0.npy") - expected).max()
    print(f"{name}: ONNX Runtime is within {peer:.1e} of timm, the engine within {ours:.1e}")
    assert max(peer, ours) < 1e-3
