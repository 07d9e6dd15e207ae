"""The TAO front end."""

import csv
import json
import os
import re
import shutil

import numpy as np
import onnx
import pytest
import shapes
from harness import BUILD, import_peer, pare, pare_error, relative_error, run, skip_outside_ci
from onnx import TensorProto, helper
from peers import check_file, run_onnxruntime, session
from PIL import Image
from small_classifier import save_graph, write_classifier
from tao_support import CLASSES, figure_after, tao, write_data, write_spec
from train_support import weights_of

FP32 = {"PARE_ISA": "avx2"}
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])[:, None, None]


@pytest.fixture(autouse=True)
def usual_key(monkeypatch):
    monkeypatch.setenv("PARE_KEY", "usual")


def opened(path, key="usual"):
    """With batch norm unfolded."""
    plain = path.with_suffix(".onnx")
    pare("prune", path, "--keep-macs", 1, "-o", plain, "-k", key)
    return plain


def images_of(folder):
    paths = [path for name in CLASSES for path in sorted((folder / name).iterdir())]
    pixels = np.stack([np.asarray(Image.open(path), np.float32) for path in paths])
    return paths, pixels, np.array([CLASSES.index(path.parent.name) for path in paths])


def caffe(pixels):
    return (pixels[..., ::-1] - np.float32([103.939, 116.779, 123.68])).transpose(0, 3, 1, 2).copy()


STOCK = "use_batch_norm: true all_projections: true freeze_blocks: [0, 4]"
AUGMENTED = "enable_random_crop: true enable_color_augmentation: true mixup_alpha: 0.2"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tao")
    write_data(folder)
    write_spec(folder, STOCK, AUGMENTED)
    done = tao(
        "classification train --gpus 1 -kS3CRET --experiment_spec_file=spec.cfg -r out",
        folder,
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert "done on the CPU" in done.stderr and done.stdout.endswith("Execution status: PASS\n")
    assert "S3CRET" not in done.stdout + done.stderr
    return folder


def test_the_results_folder(workspace):
    out = workspace / "out"
    assert sorted(os.listdir(out / "weights"))[:2] == ["resnet_001.tlt", "resnet_002.tlt"]
    (line,) = (out / "classmap.json").read_text().splitlines()
    assert json.loads(line) == {name: index for index, name in enumerate(CLASSES)}
    assert (
        (out / "training.csv").read_bytes().startswith(b"epoch,acc,loss,lr,val_acc,val_loss\r\n1,")
    )
    lines = [json.loads(line) for line in (out / "status.json").read_text().splitlines()]
    assert [line["status"] for line in lines] == ["STARTED", "RUNNING", "RUNNING", "SUCCESS"]
    last = list(csv.DictReader((out / "training.csv").open()))[-1]
    assert lines[2]["graphical"]["validation_loss"] == last["val_loss"]
    assert lines[3]["kpi"]["validation_accuracy"] == pytest.approx(float(last["val_acc"]))
    assert re.fullmatch(r"\d:\d\d:\d\d\.\d{6}", lines[1]["eta"]) and any((out / "events").iterdir())
    assert (
        "key is wrong"
        in tao("classification evaluate -e spec.cfg -k no", workspace, status=1).stderr
    )


def test_frozen_blocks_keep_their_convolutions_only(workspace, tmp_path):
    shutil.copytree(workspace / "out" / "weights", tmp_path, dirs_exist_ok=True)
    first, second = (weights_of(opened(tmp_path / f"resnet_00{n}.tlt", "S3CRET")) for n in (1, 2))
    fixed = {name for name in first if np.array_equal(first[name], second[name])}
    expected = ["conv1", "block_4a_conv_1", "block_4a_conv_2", "block_4a_conv_shortcut"]
    assert fixed == {f"{name}.weight" for name in expected}


def test_going_on_from_an_epoch_gives_the_same_model(workspace, tmp_path):
    earlier = f'pretrained_model_path: "{workspace}/out/weights/resnet_001.tlt"'
    shutil.copytree(workspace / "data", tmp_path / "data")
    shutil.copytree(workspace / "out", tmp_path / "out")
    shutil.move(tmp_path / "out" / "weights" / "resnet_002.tlt", tmp_path / "whole.tlt")
    write_spec(tmp_path, STOCK, f"{AUGMENTED} {earlier}")
    tao("classification train -k S3CRET -e spec.cfg -r out --init_epoch 2", tmp_path)
    models = [tmp_path / "whole.tlt", tmp_path / "out" / "weights" / "resnet_002.tlt"]
    assert len({opened(path, "S3CRET").read_bytes() for path in models}) == 1
    assert len({(root / "out" / "training.csv").read_text() for root in (workspace, tmp_path)}) == 1


def test_evaluate_prints_what_scikit_learn_would(workspace, tmp_path):
    metrics = import_peer("sklearn.metrics")
    model = shutil.copy(workspace / "out" / "weights" / "resnet_002.tlt", tmp_path)
    plain = opened(tmp_path / os.path.basename(model), "S3CRET")
    _, pixels, labels = images_of(workspace / "data" / "test")
    scores = run_onnxruntime(plain, caffe(pixels))
    text = tao("classification evaluate -e spec.cfg -k S3CRET", workspace).stdout
    penalty = 1e-4 * sum((item**2).sum() for item in weights_of(plain).values() if item.ndim > 1)
    loss = -np.log(scores[np.arange(len(labels)), labels].clip(1e-7)).mean() + penalty
    assert figure_after("Evaluation Loss:", text) == pytest.approx(loss, 1e-3)
    top = metrics.top_k_accuracy_score(labels, scores, k=2)
    assert figure_after("Top K accuracy:", text) == pytest.approx(top)
    assert f"Confusion Matrix\n{metrics.confusion_matrix(labels, scores.argmax(1))}\n" in text
    report = metrics.classification_report(
        labels, scores.argmax(1), target_names=CLASSES, zero_division=0
    )
    assert report.split() == text.split("Classification Report")[1].split()[:-3]
    assert report.splitlines()[2] in text


def test_from_pruning_to_an_engine(workspace, tmp_path):
    shutil.copytree(workspace / "data", tmp_path / "data")
    source, key = workspace / "out" / "weights" / "resnet_002.tlt", {"env": {"PARE_KEY": "S3CRET"}}
    pruning = f"-m {source} -o a/pruned.tlt -pth 0.99 -eq intersection -nf 48 -el block_2a_conv_1"
    failed = tao(f"classification prune {pruning} block_2a_conv2", tmp_path, status=1, **key)
    assert "the nearest is 'block_2a_conv_2'" in failed.stderr and not (tmp_path / "a").exists()
    done = tao(f"classification prune {pruning}", tmp_path, **key)
    pruned = weights_of(opened(tmp_path / "a" / "pruned.tlt", "S3CRET"))
    assert len(pruned["block_2a_conv_1.weight"]) == 128
    whole = figure_after(
        "Total params:", tao("classification evaluate -e spec.cfg", workspace, **key).stdout
    )
    ratio = sum(item.size for item in pruned.values()) / whole
    assert (
        figure_after("original model):", done.stdout) == pytest.approx(ratio, 1e-4) and ratio < 0.5
    )

    retraining = 'pretrained_model_path: "a/pruned.tlt" n_epochs: 20'
    retraining += " lr_config { step { gamma: 0.1 } } batch_size_per_gpu: 24"
    write_spec(tmp_path, "batch_norm_config { momentum: 0.5 }", retraining, rate=0.02)
    tao("classification train -e spec.cfg -r again", tmp_path, **key)
    model = "again/weights/resnet_020.tlt"
    inference = f"classification inference -e spec.cfg -m {model} -cm again/classmap.json"
    tao(f"{inference} -d data/test -b 16", tmp_path, **key)
    rows = list(csv.reader((tmp_path / "data" / "test" / "result.csv").open()))
    assert len(rows) == 24 and all(path.startswith("data/test/") for path, _, _ in rows)
    assert np.mean([path.split("/")[2] == name for path, name, _ in rows]) > 0.9
    single = tao(f"{inference} -i {rows[0][0]}", tmp_path, **key).stdout
    scores = np.array(re.search(r"\[\[(.*)]]", single)[1].split(), float)
    assert scores.max() == pytest.approx(float(rows[0][2]), 1e-5)
    assert f"Class label = {scores.argmax()}\nClass name = {rows[0][1]}\n" in single

    tao("classification calibration_tensorfile -e spec.cfg -m 1 -o b/c.tensor", tmp_path)
    known = caffe(images_of(tmp_path / "data" / "train")[1])
    assert np.allclose(
        np.sort(np.load(tmp_path / "b" / "c.tensor"), 0), np.sort(known, 0), atol=1e-4
    )
    int8 = "--cal_data_file b/c.tensor --data_type int8 --batches 3 --cal_cache_file cache.bin -v"
    export = f"classification export -m {model} -o int8.etlt {int8} --gen_ds_config"
    assert "S3CRET" not in tao(export, tmp_path, **key).stderr
    assert "exists already" in tao(export, tmp_path, status=1, **key).stderr
    assert re.match(
        r"TRT-\d+-\w+\npare\.made_for\.\S+ \w+\ninput_1: \w+\n",
        (tmp_path / "cache.bin").read_text(),
    )
    assert (tmp_path / "labels.txt").read_text().splitlines() == CLASSES
    assert "offsets=103.939;116.779;123.68\n" in (tmp_path / "nvinfer_config.txt").read_text()
    converter = (
        "converter int8.etlt -k S3CRET -c cache.bin -i nchw -m 64 -t int8 -e final.trt -b 64"
    )
    assert (
        "-m has no effect" in tao(f"{converter} -o predictions/Softmax -d 3,16,16", tmp_path).stderr
    )
    assert "-d does not fit" in tao(f"{converter} -d 3,224,224", tmp_path, status=2).stderr
    assert "-o names output tensors" in tao(f"{converter} -o m.trt", tmp_path, status=2).stderr
    assert pare("evaluate", "final.trt", "--data", "data", cwd=tmp_path)["top1"] > 0.9

    tao(f"classification export -m {model} -o plain.onnx", tmp_path, **key)
    graph = onnx.load(check_file(tmp_path / "plain.onnx")).graph
    assert (graph.input[0].name, graph.output[0].name) == ("input_1", "predictions/Softmax")


def keras_update(settings, state, gradient, rate, number):
    """Returns what is added to the weights."""
    first, second = state.get("first", 0), state.get("second", 0)
    if "momentum" in settings:
        state["first"] = settings["momentum"] * first - rate * gradient
        ahead = settings["momentum"] * state["first"] - rate * gradient
        return ahead if settings.get("nesterov") else state["first"]
    kept = settings.get("beta_2", settings.get("rho"))
    state["second"] = kept * second + (1 - kept) * gradient**2
    if "beta_1" in settings:
        gradient = state["first"] = settings["beta_1"] * first + (1 - settings["beta_1"]) * gradient
        rate *= (1 - kept**number) ** 0.5 / (1 - settings["beta_1"] ** number)
    return -rate * gradient / (state["second"] ** 0.5 + settings["epsilon"])


@pytest.mark.parametrize(
    "name, settings, kind, scope",
    [
        ("sgd", {"momentum": 0.9, "decay": 0.1}, "L1", "Conv2D,Dense"),
        ("sgd", {"momentum": 0.8, "nesterov": True}, "L2", "dense"),
        ("adam", {"beta_1": 0.8, "beta_2": 0.9, "epsilon": 0.01}, "L2", "Conv2D,Other"),
        ("rmsprop", {"rho": 0.7, "epsilon": 0.01}, "None", "Conv2D"),
    ],
)
def test_updates_follow_kerass_formulas(tmp_path, name, settings, kind, scope):
    """An ONNX file stands in for an arch that pare does not build. A batch is all the data."""
    torch = import_peer("torch")
    write_data(tmp_path, count=2)
    source = write_classifier(tmp_path / "source.onnx", classes=CLASSES, is_described=False)
    optimizer = f"optimizer {{ {name} {{ {' '.join(f'{k}: {v}' for k, v in settings.items())} }} }}"
    train = f"""pretrained_model_path: "source.onnx" n_epochs: 4 preprocess_mode: "tf"
        batch_size_per_gpu: 4 disable_horizontal_flip: true label_smoothing: 0.1
        reg_config {{ type: "{kind}" scope: "{scope}" weight_decay: 0.01 }}"""
    write_spec(tmp_path, 'arch: "darknet"', train, optimizer, rate=0.02)
    tao("classification train -e spec.cfg -r out --gpus 2", tmp_path, env=FP32)
    ours = weights_of(opened(tmp_path / "out" / "weights" / "darknet_004.tlt"))

    _, pixels, labels = images_of(tmp_path / "data" / "train")
    inputs = torch.tensor(pixels / 127.5 - 1).permute(0, 3, 1, 2)
    weights = {
        key: torch.tensor(item, requires_grad=True) for key, item in weights_of(source).items()
    }
    states = {key: {} for key in weights}
    for step in range(4):
        features = torch.conv2d(inputs, weights["filters"]).relu().mean((2, 3))
        loss = torch.nn.functional.cross_entropy(
            features @ weights["head"], torch.tensor(labels), label_smoothing=0.1
        )
        for key, layer in (("filters", "conv2d"), ("head", "dense")):
            if layer in scope.lower() and kind != "None":
                loss = loss + 0.01 * (weights[key].abs() ** int(kind[1])).sum()
        rate = 2 * 0.02 * 0.5 ** (step / 4) / (1 + settings.get("decay", 0) * step)
        for key, gradient in zip(
            weights, torch.autograd.grad(loss, list(weights.values())), strict=True
        ):
            weights[key].data += keras_update(settings, states[key], gradient, rate, step + 1)
    for key, expected in weights.items():
        assert relative_error(ours[key], expected.detach().numpy()) < 1e-4


def download_resnet(depth, folder):
    line = "ngc registry model download-version nvidia/tao/pretrained_classification"
    try:
        done = tao(f"{line}:resnet{depth} --dest models", folder)
    except AssertionError as failure:
        skip_outside_ci(f"the model hub is out of reach: {failure}")
    assert "not NVIDIA's" in done.stderr
    return folder / "models" / f"pretrained_classification_vresnet{depth}" / f"resnet_{depth}.hdf5"


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    return download_resnet(18, tmp_path_factory.mktemp("ngc"))


def tensors_of(network, names, array):
    """From ONNX Runtime, at any size of input."""
    network.graph.input[0].type.tensor_type.ClearField("shape")
    del network.graph.output[:]
    for name in names:
        network.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    feeds = {network.graph.input[0].name: np.ascontiguousarray(array, np.float32)}
    return session(network.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(
    "mode, channels, layers",
    [
        ("caffe", 3, "use_batch_norm: true all_projections: true"),
        ("tf", 1, "use_batch_norm: true use_bias: true"),
        ("torch", 3, "use_bias: true all_projections: true"),
    ],
)
def test_pretrained_weights_give_the_same_features(downloaded, tmp_path, mode, channels, layers):
    """With pooling, the layers are timm's. Zeros pad the input and stand for another colour
    there, so the pretrained network gets that colour around its image, and no padding."""
    write_data(tmp_path, count=2)
    model = f'n_layers: 18 input_image_size: "{channels},32,32" use_pooling: true'
    model += f" freeze_bn: true {layers}"
    train = f'pretrained_model_path: "{downloaded}" preprocess_mode: "{mode}" n_epochs: 1'
    write_spec(tmp_path, model, train, rate=1e-30)
    tao("classification train -e spec.cfg -r out", tmp_path, env=FP32)
    ours = onnx.load(opened(tmp_path / "out" / "weights" / "resnet_001.tlt"))

    means, scale = {
        "caffe": ([123.68, 116.779, 103.939], 1),
        "tf": ([127.5], 1 / 127.5),
        "torch": ([123.675, 116.28, 103.53], 1 / 57.12),
    }[mode]
    means = np.float32(means)[:, None, None]
    pixels = np.random.default_rng(0).uniform(0, 255, (2, channels, 32, 32)).astype(np.float32)
    inputs = (pixels - means) * np.float32(scale)
    framed = np.pad(pixels - means, [(0, 0), (0, 0), (3, 3), (3, 3)]) + means
    theirs = onnx.load_model_from_string(downloaded.read_bytes())
    next(item for item in theirs.graph.node[0].attribute if item.name == "pads").ints[:] = [0] * 4

    [expected] = tensors_of(theirs, ["flatten"], (framed / 255 - IMAGENET_MEAN) / IMAGENET_STD)
    [actual] = tensors_of(ours, ["flatten"], inputs[:, ::-1] if mode == "caffe" else inputs)
    assert relative_error(actual, expected) < 1e-3


def test_bottlenecks_keep_the_strides_of_their_weights(tmp_path):
    """So they do when training goes on from its own file. The last stage has TAO's size."""
    write_data(tmp_path, count=1)
    theirs = start = download_resnet(50, tmp_path)
    model = 'n_layers: 50 input_image_size: "3,32,32" use_batch_norm: true freeze_bn: true'
    for results in ("first", "second"):
        train = f'pretrained_model_path: "{start}" preprocess_mode: "torch" n_epochs: 1'
        write_spec(tmp_path, f"{model} freeze_blocks: [0, 1, 2, 3, 4]", train, rate=1e-30)
        done = tao(f"classification train -e spec.cfg -r {results}", tmp_path, env=FP32)
        assert "need max pooling" in done.stderr
        start = tmp_path / results / "weights" / "resnet_001.tlt"

    centered = np.random.default_rng(0).uniform(-0.45, 0.55, (1, 3, 64, 64))
    theirs = onnx.load_model_from_string(theirs.read_bytes())
    [expected] = tensors_of(theirs, ["layer3.5.act3"], centered / IMAGENET_STD)
    names = ["block_3f_relu", "block_4c_relu"]
    third, last = tensors_of(onnx.load(opened(start)), names, centered / 0.224)
    assert relative_error(third, expected) < 1e-3 and last.shape == (1, 2048, 4, 4)


def test_pretrained_weights_suit_strides_and_the_usual_threshold(downloaded, tmp_path):
    write_data(tmp_path, count=2)
    model = 'n_layers: 18 input_image_size: "3,32,32" use_batch_norm: true all_projections: true'
    train = f'pretrained_model_path: "{downloaded}" n_epochs: 1'
    write_spec(tmp_path, f"{model} freeze_bn: true", train, rate=1e-30)
    tao("classification train -e spec.cfg -r out", tmp_path, env=FP32)
    line = "classification prune -m out/weights/resnet_001.tlt -o pruned.onnx -pth 0.6"
    assert 0.6 < figure_after("original model):", tao(line, tmp_path).stdout) < 0.8
    assert weights_of(tmp_path / "pruned.onnx")["conv1.weight"].shape[0] >= 56

    network = onnx.load(opened(tmp_path / "out" / "weights" / "resnet_001.tlt"))
    pixels = np.random.default_rng(0).uniform(-120, 120, (1, 3, 32, 32))
    before, after = tensors_of(network, ["activation_1", "block_1a_relu"], pixels)
    padded = np.pad(before, [(0, 0), (0, 0), (1, 1), (1, 1)])
    means = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).mean((-1, -2))
    assert relative_error(after, np.maximum(before, 1.3 * means)[..., ::2, ::2]) < 1e-3


@pytest.mark.parametrize(
    "model, name", [("n_layers: 50", "resnet"), ('arch: "mobilenet_v2"', "mobilenet_v2")]
)
def test_other_networks_train_from_scratch(tmp_path, model, name):
    write_data(tmp_path, count=2)
    train = 'n_epochs: 1 train_dataset_path: "data/test"'
    write_spec(tmp_path, f"{model} use_batch_norm: true", train, rate=1e-4)
    (tmp_path / "order.json").write_text(json.dumps({n: 3 - i for i, n in enumerate(CLASSES)}))
    run(
        "pare",
        "tao",
        "model",
        "classification_tf1",
        "train",
        "-e",
        "spec.cfg",
        "-r",
        "out",
        "-c",
        "order.json",
        "--log_file",
        "logs/a.txt",
        cwd=tmp_path,
    )
    assert "Execution status: PASS" in (tmp_path / "logs" / "a.txt").read_text()
    assert list(json.loads((tmp_path / "out" / "classmap.json").read_text())) == CLASSES[::-1]
    tao(f"classification export -m out/weights/{name}_001.tlt", tmp_path)
    exported = tmp_path / "out" / "weights" / f"{name}_001.etlt"
    graph = onnx.load(check_file(opened(exported))).graph
    assert (graph.input[0].name, graph.output[0].name) == ("input_1", "predictions/Softmax")


def test_a_vgg_gets_the_common_head_unless_it_retains_its_own(tmp_path):
    write_data(tmp_path, count=2)
    sizes = {"filters": (6, 3, 1, 1), "hidden": (6 * 8 * 8, 9), "last": (9, 7)}
    random = np.random.default_rng(0)
    weights = {name: np.float32(random.normal(0, 0.01, size)) for name, size in sizes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["features"]),
        helper.make_node("MaxPool", ["features"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "hidden"], ["inner"]),
        helper.make_node("Relu", ["inner"], ["active"]),
        helper.make_node("Gemm", ["active", "last"], ["y"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, size)]
        for name, size in (("x", ["N", 3, 16, 16]), ("y", ["N", 7]))
    ]
    save_graph(tmp_path / "vgg.onnx", nodes, *ends, weights)

    def shapes_after_training(settings, source="vgg.onnx", results="out"):
        train = f'pretrained_model_path: "{source}" n_epochs: 1'
        write_spec(tmp_path, f'arch: "vgg" n_layers: 16 {settings}', train, rate=1e-6)
        tao(f"classification train -e spec.cfg -r {results}", tmp_path)
        trained = weights_of(opened(tmp_path / results / "weights" / "vgg_001.tlt"))
        return {name: array.shape for name, array in trained.items()}

    larger = 'input_image_size: "3,24,24"'
    common = shapes_after_training(larger)
    assert common["predictions.weight"] == (4, 6) and "hidden" not in common
    assert shapes_after_training(larger, "out/weights/vgg_001.tlt", "again") == common
    retained = shapes_after_training("retain_head: true", results="whole")
    assert retained["hidden"] == sizes["hidden"] and retained["last"] == (9, 4)


def test_two_ranks_are_two_gpus(tmp_path):
    if not (BUILD / "libpare_mpi.so").exists():
        skip_outside_ci("this build has no MPI")
    write_data(tmp_path, count=4)
    write_classifier(tmp_path / "source.onnx", classes=CLASSES, is_described=False)
    write_spec(
        tmp_path,
        train='pretrained_model_path: "source.onnx" preprocess_mode: "tf" batch_size_per_gpu: 4',
    )
    tables = []
    for option in ("--gpus", "--workers"):
        tao(f"classification train -e spec.cfg -r out --recreate {option} 2", tmp_path, env=FP32)
        tables.append(np.loadtxt(tmp_path / "out" / "training.csv", delimiter=",", skiprows=1))
    assert np.allclose(*tables, rtol=1e-5)


def test_the_sheets_pruning_counts(tmp_path):
    """Of 64 filters, so many score above the threshold."""
    for above, kept in [(3, 16), (17, 24), (61, 64)]:
        weights = {
            "w": np.float32(np.arange(64) < above).reshape(64, 1, 1, 1) + 0.1,
            "v": np.ones((2, 64, 1, 1), np.float32),
        }
        nodes = [
            helper.make_node("Conv", ["x", "w"], ["h"], "first"),
            helper.make_node("Conv", ["h", "v"], ["y"], "last"),
        ]
        ends = [
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, c, 1, 1])]
            for n, c in (("x", 1), ("y", 2))
        ]
        save_graph(tmp_path / "m.onnx", nodes, *ends, weights)
        tao("classification prune -m m.onnx -o small.onnx -pth 0.5", tmp_path)
        assert len(weights_of(tmp_path / "small.onnx")["w"]) == kept


@pytest.mark.parametrize(
    "line, status, expected",
    [
        ("classification train -e spec.cfg -r out", 1, "export one to ONNX"),
        ("classification trian", 2, "no command 'tao classification trian'"),
        ("classification train -e spec.cfg", 2, "needs --results_dir"),
        ("classification train -e spec.cfg -r out -k two S3CRET", 2, "argument 7 belongs to no"),
        ("classification prune --kye=S3CRET", 2, "did you mean '--key'"),
        ("classification prune --pruning 1", 2, "the start of several options"),
        ("classification calibration_tensorfile -e spec.cfg -m 2 -o t", 1, "too few for 2 batches"),
        ("ngc config set", 2, "no command 'tao ngc config'"),
        ("ngc registry model download-version nvidia/tao/peoplenet:v1", 1, "does not reach NGC"),
        ("ngc registry model download-version a/pretrained_classification:googlenet", 1, "as ONNX"),
    ],
)
def test_mistakes(tmp_path, line, status, expected):
    write_data(tmp_path, count=2)
    write_spec(tmp_path, 'arch: "googlenet"')
    done = tao(line, tmp_path, status=status)
    assert expected in done.stderr and "S3CRET" not in done.stderr
    assert done.stdout == "Execution status: FAIL\n"
    if "ONNX" in expected and "-r" in line.split():
        assert (
            json.loads((tmp_path / "out" / "status.json").read_text().splitlines()[-1])["status"]
            == "FAILURE"
        )


def test_every_command_has_help():
    names = re.findall(r"^  (\w.*)$", run("pare", "tao", "--help").stdout, re.MULTILINE)
    assert len(names) == 9 and "give a command" in pare_error("tao", status=2)
    for name in names:
        assert f"usage: pare tao {name}" in run("pare", "tao", *name.split(), "-h").stdout


@pytest.mark.parametrize(
    "partition, counts",
    [
        ('"random" num_partitions: 2 val_split: 35', [3, 7]),
        ('"sequence" num_partitions: 3 kitti_sequence_to_frames_file: "s.json"', [5, 3, 2]),
    ],
)
def test_dataset_convert_makes_the_folds(tmp_path, partition, counts):
    shapes.write_kitti(tmp_path, shapes.make_scenes(10, 0))
    (tmp_path / "train" / "image_2").rename(tmp_path / "train" / "photos")
    stems = sorted(path.stem for path in (tmp_path / "train" / "photos").iterdir())
    sequences = {"a": stems[:1], "b": stems[1:5], "c": stems[5:7], "d": stems[7:]}
    (tmp_path / "train" / "s.json").write_text(json.dumps(sequences))
    with (tmp_path / "train" / "label_2" / f"{stems[0]}.txt").open("a") as file:
        file.write("\ndisc 0 0 0 9 9 9 20 0 0 0 0 0 0 0")
    (tmp_path / "spec").write_text(f"""kitti_config {{ root_directory_path: "train/" num_shards: 2
        image_dir_name: "photos" label_dir_name: "label_2" image_extension: ".png"
        partition_mode: {partition} }} image_directory_path: "train" """)
    tao("tao-dataset-convert -d spec -o records/kitti", tmp_path)
    for fold, count in enumerate(counts):
        shards = list(
            (tmp_path / "records").glob(f"kitti-fold-00{fold}-of-00{len(counts)}-shard-*")
        )
        content = b"".join(path.read_bytes() for path in shards)
        assert len(shards) == 2 and content.count(b"photos/train ") == count
        assert (f"photos/{stems[0]}".encode() in content) == (fold == 0)
    assert "line" in json.loads((tmp_path / "records" / "kitti_warning.json").read_text())[0]


@pytest.mark.parametrize(
    "fields, message",
    [
        ("freeze_blocks: 5", "named for block 5"),
        ('arch: "mobilenet_v2" freeze_blocks: [0, 1]', "named for block 1"),
        ('arch: "efficientnet_b0" activation { activation_type: "relu" }', "has swish"),
    ],
)
def test_a_field_that_cannot_be_followed_is_refused(tmp_path, fields, message):
    write_data(tmp_path, 2)
    write_spec(tmp_path, fields)
    assert message in tao("classification train -e spec.cfg -r out", tmp_path, status=1).stderr
