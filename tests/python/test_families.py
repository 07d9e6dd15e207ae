"""`pare pull` for the families that are built from a configuration, against their makers."""

import json
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from foreign import metadata_of
from harness import import_peer, pare, pare_error, relative_error
from hugging_face import (
    LABELS,
    RESNET,
    edit_json,
    embedding_of,
    infer,
    pixels_of,
    save_timm,
    save_transformers,
    write_photo,
)
from peers import check_file, rms_error, run_onnxruntime, run_pare, session
from small_classifier import write_images

slow = pytest.mark.slow
TINY_VIT = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32}
OWN_BACKBONE = {"backbone_config": RESNET | {"model_type": "resnet", "out_features": ["stage3"]}}


def noise(side, width=None):
    return np.random.default_rng(0).normal(size=(3, 3, side, width or side)).astype(np.float32)


def pull(folder, *options):
    result = pare("pull", folder, *options, "-o", folder.parent / "m.onnx")
    return check_file(folder.parent / "m.onnx"), result


def answer(model, photo, *options):
    (found,) = pare("predict", model, photo, *options)["predictions"]
    return found


def assert_both_runtimes_give(model, images, *expected):
    runner = session(model)
    theirs = runner.run(None, {runner.get_inputs()[0].name: images})
    for outputs in (theirs, run_pare(model, images, folder=model.parent)):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert relative_error(actual, np.asarray(wanted)) < 1e-4


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("ResNetForImageClassification", {"downsample_in_bottleneck": True, "dtype": "float16"}),
        (
            "ResNetModel",
            {"layer_type": "basic", "hidden_act": "silu", "downsample_in_first_stage": True},
        ),
        ("ViTForImageClassification", {"qkv_bias": False, "shard": "8KB", "dtype": "bfloat16"}),
        ("ViTModel", {"hidden_act": "gelu_new", "layer_norm_eps": 0.01}),
        ("Dinov2Model", {}),
        ("Dinov2ForImageClassification", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegistersModel", {"hidden_act": "quick_gelu"}),
        ("Dinov2WithRegistersForImageClassification", {"num_register_tokens": 3}),
    ],
)
def test_transformers_answers(tmp_path, kind, settings):
    network, processor = save_transformers(tmp_path / "w", kind, **LABELS, **settings)
    model, result = pull(tmp_path / "w")
    photo = write_photo(tmp_path / "photo.png")
    found, wanted = answer(model, photo), infer(network, pixels_of(processor, photo))
    if kind.endswith("Model"):
        assert result["task"] == "embed"
        assert relative_error(np.array([found["embedding"]]), embedding_of(wanted)) < 1e-4
        assert_both_runtimes_give(model, noise(32), embedding_of(infer(network, noise(32))))
    else:
        assert found["class"] == LABELS["id2label"][int(wanted.logits.argmax())]
        assert found["score"] == pytest.approx(float(wanted.logits.softmax(1).max()), abs=1e-4)
        assert_both_runtimes_give(model, noise(32), infer(network, noise(32)).logits)


@pytest.mark.parametrize("kind", ["ViTModel", "Dinov2Model", "Dinov2WithRegistersModel"])
def test_another_size_resamples_the_positions(tmp_path, kind):
    network, _ = save_transformers(tmp_path / "w", kind)
    options = {"interpolate_pos_encoding": True} if kind == "ViTModel" else {}
    for side in (24, 75):
        model, _ = pull(tmp_path / "w", "--size", side)
        wanted = embedding_of(infer(network, noise(side), **options))
        assert relative_error(run_onnxruntime(model, noise(side)), wanted) < 1e-4
    assert "0 patches" in pare_error("pull", tmp_path / "w", "--size", 7, "-o", model)


@pytest.mark.parametrize(
    "settings",
    [
        OWN_BACKBONE,
        pytest.param({"backbone": "resnet18"}, marks=slow),
        pytest.param({"backbone": "resnet50", "dilation": True}, marks=slow),
        pytest.param({"backbone": "resnet18", "dilation": True}, marks=slow),
    ],
)
def test_detr_at_each_images_own_size(tmp_path, settings):
    network, processor = save_transformers(
        tmp_path / "w", "DetrForObjectDetection", **LABELS, **settings
    )
    model, result = pull(tmp_path / "w")
    assert (result["task"], result["classes"], result["follows_image"]) == ("detect", 5, True)
    for images in (noise(64, 90), noise(70, 33)):
        wanted = infer(network, images)
        assert_both_runtimes_give(model, images, wanted.logits, wanted.pred_boxes)

    photo = write_photo(tmp_path / "photo.png")
    scores = infer(network, pixels_of(processor, photo)).logits.softmax(2)[0, :, :-1].amax(1)
    boxes = answer(model, photo, "--score-threshold", 0.01)["boxes"]
    found = [box["score"] for box in boxes]
    np.testing.assert_allclose(found, sorted(scores.tolist(), reverse=True), atol=1e-4)

    model, result = pull(tmp_path / "w", "--size", 48)
    assert session(model).get_inputs()[0].shape == ["batch", 3, 48, 48]


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("vit_tiny_patch16_224", TINY_VIT),
        ("vit_tiny_patch16_224", TINY_VIT | {"global_pool": "avg", "classes": 0}),
        ("vit_base_patch16_clip_quickgelu_224", TINY_VIT),
        ("vit_small_patch14_reg4_dinov2", TINY_VIT | {"classes": 0}),
        ("vit_medium_patch16_gap_240", TINY_VIT),
        ("vit_wee_patch16_reg1_gap_256", TINY_VIT),
        ("mobilenetv3_small_050", {}),
        ("mobilenetv2_100", {"classes": 0}),
        ("mobilenetv4_conv_small_035", {"classes": 0}),
        *(
            pytest.param(name, {}, marks=slow)
            for name in (
                "mobilenetv3_large_075 mobilenetv3_large_150d tf_mobilenetv3_small_075 "
                "tf_mobilenetv3_large_minimal_100 mobilenetv4_conv_medium mobilenetv4_conv_large"
            ).split()
        ),
        pytest.param("deit3_small_patch16_224", {"img_size": 32}, marks=slow),
    ],
)
def test_timms_answers(tmp_path, name, arguments):
    network = save_timm(tmp_path / "w", name, **arguments)
    model, result = pull(tmp_path / "w")
    assert result["task"] == ("classify" if arguments.get("classes", 5) else "embed")
    assert_both_runtimes_give(model, noise(32), infer(network, noise(32)))

    model, _ = pull(tmp_path / "w", "--size", 72)
    if hasattr(network, "set_input_size"):
        network.set_input_size(72)
    assert (
        relative_error(run_onnxruntime(model, noise(72)), infer(network, noise(72)).numpy()) < 1e-4
    )


def test_a_bare_checkpoint_takes_timms_name(tmp_path):
    network = save_timm(tmp_path / "w", "mobilenetv3_small_050")
    weights = {f"module.{name}": value for name, value in network.state_dict().items()}
    import_peer("torch").save({"state_dict": weights}, tmp_path / "w.pth")
    model, _ = pull(tmp_path / "w.pth", "--arch", "mobilenetv3_small_050", "--size", 32)
    assert_both_runtimes_give(model, noise(32), infer(network, noise(32)))


@pytest.fixture(scope="module")
def saved_vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return folder, *save_transformers(folder, "ViTForImageClassification", shard="8KB", **LABELS)


@pytest.fixture
def vit(saved_vit, tmp_path):
    return shutil.copytree(saved_vit[0], tmp_path / "w")


def test_the_problem_type_gives_the_task(vit):
    for problem, task in {
        "multi_label_classification": "multilabel",
        "regression": "regress",
        "single_label_classification": "classify",
    }.items():
        edit_json(vit / "config.json", problem_type=problem)
        assert metadata_of(pull(vit)[0])["pare.task"] == task


def test_weights_keep_their_published_names(vit):
    index = json.loads((vit / "model.safetensors.index.json").read_text())
    stored = {item.name for item in onnx.load(pull(vit)[0]).graph.initializer}
    assert set(index["weight_map"]) <= stored


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model_type": "swin"}, "model_type 'swin', is unknown"),
        ({"architectures": ["ViTForMaskedImageModeling"]}, "ViTForMaskedImageModeling"),
        ({"hidden_act": "laplace"}, "'hidden_act' is \"laplace\""),
        ({"num_attention_heads": 3}, "do not divide"),
        ({"num_hidden_layers": 10**9}, "'num_hidden_layers' is 1000000000"),
        ({"num_hidden_layers": 3}, "'vit.encoder.layer.2.layernorm_before.weight' is missing"),
        ({"num_hidden_layers": 1}, "is extra"),
        ({"hidden_size": 65536}, "has shape [16, 3, 8, 8], not [65536, 3, 8, 8]"),
        ({"pruned_heads": {"0": [1]}}, "'pruned_heads'"),
        ({"id2label": {"0": "a", "1": "b"}}, "id2label names 2 classes, but the model has 5"),
    ],
)
def test_a_configuration_is_refused_by_name(vit, changes, message):
    edit_json(vit / "config.json", **changes)
    assert message in pare_error("pull", vit, "-o", vit / "m.onnx")


@pytest.mark.parametrize(
    "name, word",
    [("vit_base_patch16_rpn_224", "rpn"), ("mobilenetv4_conv_aa_large", "aa")],
)
def test_timms_variants_with_the_same_tensors_are_refused(tmp_path, name, word):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name}))
    assert f"the '{word}' variant" in pare_error("pull", tmp_path, "-o", tmp_path / "m.onnx")


def test_bad_shards(vit):
    def failure():
        return pare_error("pull", vit, "-o", vit / "m.onnx")

    first, second, *_ = sorted(vit.glob("model-*"))
    both = safetensors.numpy.load_file(first) | safetensors.numpy.load_file(second)
    safetensors.numpy.save_file({"other": np.zeros(1)}, second)
    assert f"is missing from the shard {second.name}" in failure()
    safetensors.numpy.save_file(both, second)
    assert "two shards hold" in failure()
    second.unlink()
    assert f"the shard {second.name} is missing" in failure()
    edit_json(vit / "model.safetensors.index.json", weight_map={"a": f"../w/{first.name}"})
    assert "beside it" in failure()


def test_without_a_processor_no_pixels_are_guessed(vit, tmp_path):
    edit_json(vit / "preprocessor_config.json", resample=1)
    assert "filter 1" in pare_error("pull", vit, "-o", vit / "m.onnx")
    (vit / "preprocessor_config.json").unlink()
    assert "--preprocess" in pare_error("predict", pull(vit)[0], write_photo(tmp_path / "p.png"))


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("Dinov2ForImageClassification", {"use_swiglu_ffn": True}),
        pytest.param("ResNetModel", {"hidden_sizes": [64, 128, 128]}, marks=slow),
        pytest.param("ViTForImageClassification", {}, marks=slow),
        pytest.param("DetrForObjectDetection", OWN_BACKBONE, marks=slow),
    ],
)
def test_a_pulled_model_is_fused_quantized_pruned_and_exported(tmp_path, kind, settings):
    save_transformers(tmp_path / "w", kind, **LABELS, **settings)
    model, _ = pull(tmp_path / "w")
    profile = pare("bench", model, "--profile", "--iterations", 1, "--warmup", 0)["profile"]
    assert [row["name"] for row in profile if row["method"] == "reference" and row["macs"]] == []

    write_images(photos := tmp_path / "photos", 8, ["a", "b"], side=32)
    images = noise(32) / 2
    wanted = run_onnxruntime(model, images)
    pare("export", model, "--opset", 13, "-o", tmp_path / "old.onnx")
    assert rms_error(run_onnxruntime(tmp_path / "old.onnx", images), wanted) < 1e-4
    np.save(tmp_path / "x.npy", images)
    pare("quantize", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "int8.onnx")
    assert rms_error(run_onnxruntime(tmp_path / "int8.onnx", images), wanted) < 0.1
    pare("prune", model, "--keep-macs", 0.97, "--data", photos, "-o", tmp_path / "pruned.onnx")
    assert (tmp_path / "pruned.onnx").stat().st_size < model.stat().st_size
    assert run_onnxruntime(tmp_path / "pruned.onnx", images).shape == wanted.shape


@slow
def test_a_pulled_resnet_is_fine_tuned(tmp_path):
    save_transformers(tmp_path / "w", "ResNetForImageClassification", **LABELS)
    write_images(tmp_path / "data", 20, ["a", "b"], side=32)
    options = ["--data", tmp_path / "data", "--max-steps", 3, "-o", tmp_path / "tuned.onnx"]
    pare("train", pull(tmp_path / "w")[0], *options)
    assert answer(tmp_path / "tuned.onnx", tmp_path / "data/a/0.png")["class"] in ("a", "b")


def export_as_optimum(folder, network, outputs, has_mask=False):
    """Every axis of the pixels is dynamic, and DETR has a mask of 64 by 64."""
    torch = import_peer("torch")

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            result = self.network(*inputs)
            return tuple(result[name] for name in outputs)

    inputs = {"pixel_values": torch.zeros(2, 3, 32, 32)}
    axes = {"pixel_values": dict(enumerate(["batch_size", "num_channels", "height", "width"]))}
    if has_mask:
        inputs["pixel_mask"] = torch.ones(2, 64, 64, dtype=torch.int64)
        axes["pixel_mask"] = {0: "batch_size"}
    network.set_attn_implementation("eager")
    options = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    path = folder / "model.onnx"
    torch.onnx.export(Wrapper().eval(), tuple(inputs.values()), path, dynamo=False, **options)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind, outputs",
    [
        ("ViTForImageClassification", ["logits"]),
        ("Dinov2Model", ["last_hidden_state"]),
        pytest.param("ResNetModel", ["last_hidden_state"], marks=slow),
        pytest.param("DetrForObjectDetection", ["logits", "pred_boxes"], marks=slow),
    ],
)
def test_optimums_export_needs_no_options(tmp_path, kind, outputs):
    is_detector = len(outputs) == 2
    settings = LABELS | (OWN_BACKBONE if is_detector else {})
    network, _ = save_transformers(tmp_path / "w", kind, **settings)
    exported = export_as_optimum(tmp_path / "w", network, outputs, has_mask=is_detector)
    photo = write_photo(tmp_path / "photo.png")
    options = ["--score-threshold", 0.01] if is_detector else []

    def rounded(model):
        found = answer(model, photo, *options)
        return json.loads(
            json.dumps(found), parse_float=lambda x: pytest.approx(float(x), abs=2e-3)
        )

    assert answer(exported, photo, *options) == rounded(pull(tmp_path / "w")[0])
