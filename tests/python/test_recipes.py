"""`pare train --recipe`, `--qat` and gradual pruning. The expected schedules are SparseML's."""

import json
import math
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BUILD, ROOT, pare, pare_error, relative_error, run
from onnx import numpy_helper
from peers import check_file, fused_operators, run_onnxruntime, run_pare
from train_support import everything_of, scalars, weights_of, write_idx, zero_blocks

LAYERS = r"['re:layer.*conv\d\.weight']"
CONVOLUTIONS = [f"layer{stage}.0.conv{index}.weight" for stage in (1, 2, 3) for index in (1, 2)]


def modifier(kind, **fields):
    lines = [f"  - !{kind}Modifier", *(f"    {name}: {value}" for name, value in fields.items())]
    return "\n".join(lines) + "\n"


def ramp(kind="GMPruning", **changes):
    fields = dict(params=LAYERS, init_sparsity=0.1, final_sparsity=0.75, start_epoch=0)
    return modifier(kind, **fields | dict(end_epoch=2, update_frequency=0.25) | changes)


def epochs(count):
    return modifier("EpochRange", start_epoch=0, end_epoch=count)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Four steps an epoch."""
    return write_idx(tmp_path_factory.mktemp("stripes"), count=64)


@pytest.fixture(scope="module")
def dense(data):
    path = data / "dense.onnx"
    pare("train", "resnet8", "--data", data, "-o", path, "--batch-size", 16, "--epochs", 10)
    return path


@pytest.fixture
def command(tmp_path, data, dense):
    """Returns a function that writes a recipe, and gives the command that follows it."""

    def make(text, *options, name="recipe.yaml", model=dense, output="m.onnx"):
        text = "modifiers:\n" + text if text.startswith("  - ") else text
        (tmp_path / name).write_bytes(text.encode())
        arguments = ["train", model, "--data", data, "--batch-size", 16, "-o", tmp_path / output]
        return [*arguments, "--recipe", tmp_path / name, *options]

    return make


def sparsity(*arrays):
    return sum((array == 0).sum() for array in arrays) / sum(array.size for array in arrays)


@pytest.mark.parametrize(
    "fields, rate_at",
    [
        (dict(lr_func="linear"), lambda epoch: 0.02 - 0.015 * epoch / 4),
        (
            dict(lr_func="cosine"),
            lambda epoch: 0.005 + 0.0075 * (1 + math.cos(math.pi * epoch / 4)),
        ),
        (
            dict(lr_func="cyclic_linear", cycle_epochs=2),
            lambda epoch: 0.02 - 0.015 * (4 * epoch % 8) / 7,
        ),
        (
            dict(lr_class="StepLR", lr_kwargs="{step_size: 1.5, gamma: 0.5}"),
            lambda epoch: 0.02 * 0.5 ** (epoch // 1.5),
        ),
        (
            dict(lr_class="ExponentialLR", lr_kwargs="{gamma: 0.9}"),
            lambda epoch: 0.02 * 0.9 ** int(epoch),
        ),
        (
            dict(lr_class="MultiStepLR", lr_kwargs="{milestones: [1, 2.5], gamma: 0.2}"),
            lambda epoch: 0.02 * 0.2 ** ((epoch >= 1) + (epoch >= 2.5)),
        ),
        (
            dict(
                lr_class="CosineAnnealingWarmRestarts", lr_kwargs="{lr_min: 1e-3, cycle_epochs: 2}"
            ),
            lambda epoch: 0.001 + 0.0095 * (1 + math.cos(math.pi * (epoch % 2) / 2)),
        ),
    ],
)
def test_each_step_has_the_recipes_rate(command, tmp_path, fields, rate_at):
    span = dict(start_epoch=0, end_epoch=4, init_lr=0.02)
    if "lr_func" in fields:
        pare(*command(modifier("LearningRateFunction", final_lr=0.005, **span, **fields)))
    else:
        pare(*command(modifier("LearningRate", **span, **fields)))
    rates = [rate for _, rate in scalars(tmp_path / "m.onnx")["train/lr"]]
    assert rates == pytest.approx([rate_at(step / 4) for step in range(16)], rel=1e-5)


VARIABLES = """\
total: &total 4
first: eval(total / 4)
goal: eval(round(10 * min(high, 0.9)) / 10)
high: 0.84
pattern: block4
layers: ['re:layer[23].0.conv', [layer1.0.conv1.weight]]
training_modifiers:
  - !pytorch.EpochRangeModifier {start_epoch: 0,
      end_epoch: *total}
  - !SetWeightDecayModifier
    start_epoch: eval(2 ** 3 // 3 % 5 - -0.5)
    weight_decay: 1e-5
    log_types: __ALL__
pruning_modifiers:
  - !GMPruningModifier
    params: eval(layers)
    init_sparsity: 0.0
    final_sparsity: eval(goal)
    start_epoch: eval(first)
    end_epoch: eval(total - 1)
    update_frequency: 0.5
    mask_type: eval(pattern)
"""


def test_a_dry_run_resolves_variables_and_prints_the_schedule(command, tmp_path):
    result = pare(*command(VARIABLES, "--dry-run"))
    points = {point["epoch"]: point for point in result["schedule"]}
    for epoch in (0.5, 1, 1.5, 2, 2.5, 3, 4):
        expected = 0.8 * (1 - (1 - min(max(epoch - 1, 0) / 2, 1)) ** 3)
        assert points[epoch]["sparsity"] == pytest.approx(expected)
        assert (points[epoch]["weight_decay"] == pytest.approx(1e-5)) == (epoch >= 2.5)
    (pruning,) = [item for item in result["modifiers"] if item["params"]]
    assert sorted(pruning["params"]) == [CONVOLUTIONS[0], *CONVOLUTIONS[2:]]
    assert "GMPruningModifier" in run("pare", *command(VARIABLES, "--dry-run")).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]

    for arguments in ["total=8, high=0.5", '{"total": 8, "high": 0.5}']:
        last = pare(*command(VARIABLES, "--dry-run", "--recipe-args", arguments))["schedule"][-1]
        assert (last["epoch"], last["sparsity"]) == (8, 0.5)


def test_every_form_of_a_recipe_means_the_same(command, tmp_path):
    expected = pare(*command(VARIABLES, "--dry-run"))["schedule"]
    page = f"<!--\nA licence.\n-->\n\n---\n{VARIABLES}---\n\n# Prose: with [odd, marks\n"
    staged = "high: 0.1\nstage:\n" + "".join(f"  {line}\n" for line in VARIABLES.splitlines())
    pare(*command(VARIABLES, "--max-steps", 1))
    for name, text in [
        ("page.md", page),
        ("Récipe 1.MD", "\ufeff" + page.replace("\n", "\r\n")),
        ("windows.YAML", "\ufeff" + VARIABLES.replace("\n", "\r\n")),
        ("staged.yaml", staged),
        ("resolved.yaml", (tmp_path / "m.onnx.logs" / "recipe.yaml").read_text()),
    ]:
        assert pare(*command(text, "--dry-run", name=name))["schedule"] == expected, name
    assert "eval" not in (tmp_path / "resolved.yaml").read_text()


@pytest.mark.parametrize(
    "text, message",
    [
        (modifier("GMPrunning"), "recipe.yaml:2: GMPrunningModifier: pare has no such modifier"),
        (modifier("OBSPruning"), "pare prune --sparsity --data"),
        (ramp(params="['re:conv2']"), "'re:conv2' matches no parameter"),
        (ramp(params="[layer1.0.conv1.wieght]"), "nearest name is 'layer1.0.conv1.weight'"),
        (ramp(params="['re:(']"), "no regular expression"),
        (ramp(final_sparsity=1.0), "between 0 and 1"),
        (ramp(mask_type="'2:4'"), "must be 0.5"),
        (ramp(inter_fun="linear"), "the nearest is 'inter_func'"),
        (ramp(start_epoch=3), "before it starts"),
        (modifier("EpochRange", start_epoch=0), "'end_epoch' is missing"),
        (epochs("eval(totl)"), "no variable 'totl'"),
        (epochs("eval(1 / 0)"), "divides by zero"),
        (epochs("eval(__import__('os'))"), "cannot be read"),
        (epochs(f"eval({'(' * 5000}1{')' * 5000})"), "nested more than"),
        ("a: eval(b)\nb: eval(a)\nmodifiers:\n" + epochs("eval(a)"), "depends on itself"),
        ("steps:\n" + epochs(1), "must contain 'modifiers'"),
        ("version: 1\n", "has no modifiers"),
        (epochs(1) + modifier("Quantization", ignore="[head]"), "'head' matches no module"),
        (modifier("Quantization", start_epoch=2), "when training is over"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_wrong_recipe_says_why(command, tmp_path, text, message):
    assert message in pare_error(*command(text))
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]


def test_wrong_options_for_a_recipe_say_why(command):
    for options, message in [
        (["--recipe-args", "totl=2"], "the nearest name is 'total'"),
        (["--recipe-args", "total"], "no value"),
        (["--epochs", 2], "--epochs"),
        (["--keep-macs", 0.5], "cannot go with masks"),
    ]:
        assert message in pare_error(*command(VARIABLES, *options), status=2)
    assert "no front matter" in pare_error(*command(VARIABLES, name="page.md"))


@pytest.mark.parametrize(
    "mask_type, block", [("unstructured", 1), ("block4", 4), ("[1, 4]", 4), ("'2:4'", 1)]
)
def test_masks_reach_their_sparsity_exactly(command, tmp_path, mask_type, block):
    goal = 0.5 if ":" in mask_type else 0.7
    pare(*command(epochs(3) + ramp(mask_type=mask_type, final_sparsity=goal)))
    weights = weights_of(check_file(tmp_path / "m.onnx"))
    for name in CONVOLUTIONS:
        zeros = zero_blocks(weights[name], block)
        assert zeros.sum() == round(goal * zeros.size) == (weights[name] == 0).sum() / block
        if ":" in mask_type:
            assert np.all(zeros.reshape(len(zeros), -1, 4, 9).sum(2) == 2)
    assert sparsity(weights["conv1.weight"], weights["fc.weight"]) == 0


def test_square_blocks_span_four_filters(command, tmp_path):
    pare(*command(epochs(3) + ramp(mask_type="block4x4", final_sparsity=0.7)))
    weights = weights_of(check_file(tmp_path / "m.onnx"))
    for name in CONVOLUTIONS:
        zeros = zero_blocks(weights[name], 4).reshape(len(weights[name]) // 4, 4, -1).all(1)
        assert zeros.sum() == round(0.7 * zeros.size) == (weights[name] == 0).sum() / 16


def test_one_cut_takes_the_smallest_weights(command, tmp_path, dense):
    """With a rate of zero, nothing else changes them."""
    before = np.concatenate([weights_of(dense)[name].ravel() for name in CONVOLUTIONS])
    still = modifier("SetLearningRate", learning_rate=0)
    pare(*command(still + ramp("GlobalMagnitudePruning", end_epoch=1)))
    weights = [weights_of(tmp_path / "m.onnx")[name] for name in CONVOLUTIONS]
    limit = np.sort(np.abs(before))[round(0.75 * before.size)]
    after = np.concatenate([array.ravel() for array in weights])
    assert np.array_equal(after, np.where(np.abs(before) < limit, 0, before))
    assert np.ptp([sparsity(array) for array in weights]) > 0.1


def test_a_ramp_that_ends_with_training_still_arrives(tmp_path):
    data = write_idx(tmp_path / "data", count=103)
    (tmp_path / "r.yaml").write_text(
        ramp(params="__ALL_PRUNABLE__", final_sparsity=0.45, update_frequency=0.3)
    )
    options = ["--data", data, "--batch-size", 8, "--recipe", tmp_path / "r.yaml"]
    result = pare("train", "resnet8", *options, "-o", tmp_path / "m.onnx")
    for array in weights_of(tmp_path / "m.onnx").values():
        assert array.ndim == 1 or (array == 0).sum() == round(0.45 * array.size)
    assert result["sparsity"] == pytest.approx(0.45, abs=1e-4)
    assert result["top1"] == pare("evaluate", tmp_path / "m.onnx", "--data", data)["top1"]


def test_a_map_gives_each_layer_its_own_sparsity(command, tmp_path):
    goals = "{0.5: [layer2.0.conv1.weight], 0.75: ['re:layer[23].0.conv']}"
    pare(*command(ramp(params="[]", final_sparsity=goals)))
    weights = weights_of(tmp_path / "m.onnx")
    assert [sparsity(weights[name]) for name in CONVOLUTIONS] == [0, 0, 0.5, 0.75, 0.75, 0.75]


def test_zeros_stay_for_as_long_as_they_are_asked_to(command, tmp_path, dense):
    source = tmp_path / "sparse.onnx"
    pare("prune", dense, "--sparsity", 0.6, "-o", source)
    for text, options, stays in [
        (epochs(2), [], True),
        (epochs(2), ["--no-keep-zeros"], False),
        (epochs(2) + modifier("ConstantPruning", params=LAYERS), ["--no-keep-zeros"], True),
        (epochs(2) + modifier("ConstantPruning", params=LAYERS, end_epoch=1), [], False),
    ]:
        pare(*command(text, *options, model=source))
        before, after = (
            weights_of(path)[CONVOLUTIONS[3]] for path in (source, tmp_path / "m.onnx")
        )
        assert np.array_equal(before == 0, after == 0) == stays
        assert not np.array_equal(before, after)


def test_acdc_alternates_and_ends_sparse(command, tmp_path):
    text = modifier(
        "ACDCPruning",
        params=LAYERS,
        compression_sparsity=0.5,
        start_epoch=0,
        end_epoch=5,
        update_frequency=1,
    )
    shares = []
    for steps in range(3, 20, 4):
        pare(*command(text, "--resume", "--max-steps", steps))
        weights = weights_of(tmp_path / "m.onnx")
        shares.append(sparsity(*(weights[name] for name in CONVOLUTIONS)))
    assert shares == pytest.approx([0, 0.5, 0, 0.5, 0.5], abs=0.02)


def test_structured_pruning_zeroes_the_same_filters_in_a_group(command, tmp_path):
    names = ["layer2.0.conv2.weight", "layer2.0.downsample.0.weight"]
    pare(*command(ramp("StructuredPruning", params=names, param_groups=[names])))
    first, second = (~weights_of(tmp_path / "m.onnx")[name].any((1, 2, 3)) for name in names)
    assert first.sum() == 24 and np.array_equal(first, second)


def test_parameters_are_frozen_for_a_time(command, tmp_path, dense):
    frozen = modifier("TrainableParams", params="['re:layer1']", trainable=False, end_epoch=1)
    before = weights_of(dense)
    for steps in (4, 5):
        pare(*command(epochs(2) + frozen, "--resume", "--max-steps", steps))
        for name, array in weights_of(tmp_path / "m.onnx").items():
            is_still = steps == 4 and name.startswith("layer1") and "running" not in name
            assert np.array_equal(array, before[name]) == is_still, name


def test_distillation_is_that_of_the_options(command, tmp_path, dense):
    text = epochs(1) + modifier("Distillation", hardness=0.8, temperature=4)
    losses = [
        pare(*command(text, "--teacher", "self"))["loss"],
        pare(*command(epochs(1), "--teacher", dense, "--teacher-weight", 0.8, "--temperature", 4))[
            "loss"
        ],
        pare(*command(epochs(1)))["loss"],
    ]
    assert losses[0] == losses[1] != losses[2]
    assert "there is no teacher" in pare_error(*command(text))
    assert pare(*command(epochs(1) + modifier("Distillation", hardness=0)))["loss"] == losses[2]


def test_an_option_that_the_recipe_overrules_is_refused(command):
    text = epochs(1) + modifier("SetLearningRate", learning_rate=0.01)
    assert "--lr would have no effect" in pare_error(*command(text, "--lr", 0.1), status=2)


def test_fewer_bits_through_an_observers_arguments_are_refused(command):
    text = epochs(1) + modifier(
        "Quantization", weight_qconfig_kwargs="{quant_min: -8, quant_max: 7}"
    )
    assert "fewer than 8 bits" in pare_error(*command(text))


@pytest.mark.parametrize(
    "kind, fields",
    [
        ("LearningRateFunction", dict(lr_func="linear", init_lr=0, final_lr=0.1)),
        ("LearningRate", dict(lr_class="StepLR", lr_kwargs="{step_size: 0.5}", init_lr=0.1)),
    ],
)
def test_a_rate_is_set_at_every_step_whatever_its_frequency(command, kind, fields):
    plain, rare = (
        pare(*command(modifier(kind, start_epoch=0, end_epoch=1, **fields, **more)))["loss"]
        for more in ({}, dict(update_frequency=1))
    )
    assert plain == rare


@pytest.mark.parametrize("kind", ["GMPruning", "StructuredPruning"])
def test_no_params_are_all_prunable_ones(command, kind):
    empty, every = (
        pare(*command(ramp(kind, params=params, end_epoch=1)))
        for params in ("[]", "__ALL_PRUNABLE__")
    )
    assert (empty["loss"], empty["sparsity"]) == (every["loss"], every["sparsity"])
    assert empty["sparsity"] > 0.7


def test_no_layer_may_lose_all_its_weights(command, tmp_path, dense):
    model = onnx.load(dense)
    (faint,) = [item for item in model.graph.initializer if item.name == CONVOLUTIONS[2]]
    faint.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(faint) / 1e4, faint.name))
    onnx.save(model, tmp_path / "faint.onnx")
    text = ramp("GlobalMagnitudePruning", init_sparsity=0.5)
    message = pare_error(*command(text, model=tmp_path / "faint.onnx"))
    assert f"'{faint.name}' would lose all its weights" in message
    pruning = ["prune", tmp_path / "faint.onnx", "--sparsity", 0.5, "-o", tmp_path / "m.onnx"]
    assert pare(*pruning)["sparsity"] == pytest.approx(0.5, abs=0.01)
    weights = {item.name: item for item in onnx.load(tmp_path / "m.onnx").graph.initializer}
    assert np.mean(numpy_helper.to_array(weights[faint.name]) == 0) == pytest.approx(0.5, abs=0.05)


QUANTIZED = (
    epochs(4)
    + ramp(mask_type="block4", end_epoch=1.5)
    + modifier(
        "Quantization",
        start_epoch=2,
        freeze_bn_stats_epoch=3,
        disable_quantization_observer_epoch=3.5,
        ignore="[fc]",
    )
)


def test_quantized_training_keeps_its_masks_and_its_accuracy(command, tmp_path, data):
    result = pare(*command(QUANTIZED))
    path = check_file(tmp_path / "m.onnx")
    assert result["quantized"]
    assert result["top1"] == result["simulated"]["top1"] == 1
    assert pare("evaluate", path, "--data", data)["top1"] == 1
    operators = fused_operators(path, tmp_path)
    assert (operators["QLinearConv"], operators["QGemm"]) == (9, 0)
    blocks = [
        zero_blocks(array, 4)
        for array in weights_of(path).values()
        if array.ndim == 4 and array.shape[1:] > (4,) and array.shape[2] == 3
    ]
    assert [array.mean() for array in blocks] == [0.75] * 6
    inputs = np.random.default_rng(0).normal(size=(4, 1, 8, 8)).astype(np.float32)
    (actual,) = run_pare(path, inputs, folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(path, inputs)) < 0.02


def test_training_rounds_as_the_engine_does(tmp_path, data, dense):
    """With frozen weights and one batch an epoch, the last loss is that of the saved model."""
    # The same large weight for every class changes no float loss, but makes INT8 coarse.
    model = onnx.load(dense)
    (head,) = [item for item in model.graph.initializer if item.name == "fc.weight"]
    coarse = numpy_helper.to_array(head) + np.float32(40) * (np.arange(64) == 0)
    head.CopyFrom(numpy_helper.from_array(coarse, head.name))
    source = tmp_path / "coarse.onnx"
    onnx.save(model, source)
    options = ["--data", data, "--lr", 0, "--epochs", 5, "--batch-size", 64, "--no-flip"]
    options += ["--label-smoothing", 0, "--freeze-statistics", "--precision", "fp32"]
    rounded, plain = (
        pare("train", source, *options, *extra, "-o", tmp_path / name)["loss"]
        for name, extra in [("int8.onnx", ["--qat"]), ("float.onnx", [])]
    )
    stored = {item.key: item.value for item in model.metadata_props}
    spec = json.loads(stored["pare.preprocess"])
    pixels = np.fromfile(data / "train-images-idx3-ubyte", np.uint8)[16:].reshape(-1, 1, 8, 8)
    inputs = ((pixels - spec["mean"][0]) * spec["scale"][0]).astype(np.float32)
    logits = run_pare(tmp_path / "int8.onnx", inputs, folder=tmp_path)[0].astype(np.float64)
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(64), np.arange(64) % 3])
    assert abs(rounded - loss) < 0.1 * abs(plain - loss)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_resuming_before_at_and_after_quantization(command, tmp_path, optimizer):
    pare(*command(QUANTIZED, "--optimizer", optimizer, output="whole.onnx"))
    for steps in (3, 7, 8, 9, 12, 14, 16):
        result = pare(
            *command(QUANTIZED, "--optimizer", optimizer, "--resume", "--max-steps", steps)
        )
        assert result["quantized"] == (steps > 8)
    assert everything_of(tmp_path / "m.onnx") == everything_of(tmp_path / "whole.onnx")
    changed = QUANTIZED.replace("0.75", "0.5")
    assert "the recipe has changed" in pare_error(*command(changed, "--resume"))


def test_a_killed_run_keeps_its_masks(command, tmp_path):
    text = epochs(40) + ramp(end_epoch=30, init_sparsity="__FROM_PARAM__", update_frequency=1.3)
    arguments = command(text, "--threads", 1)
    with subprocess.Popen(
        [BUILD / "pare", *map(str, arguments)], stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None and not Path(tmp_path, "m.onnx.checkpoint").exists():
            time.sleep(0.002)
        time.sleep(0.03)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "m.onnx").exists()
    assert "resuming after step" in run("pare", *arguments, "--resume").stderr
    pare(*command(text, "--threads", 1, output="whole.onnx"))
    assert everything_of(tmp_path / "m.onnx") == everything_of(tmp_path / "whole.onnx")


@pytest.mark.parametrize("importance", ["effect", "scale", "taylor"])
def test_channels_go_gradually_and_the_run_resumes(tmp_path, data, dense, importance):
    options = ["--data", data, "--batch-size", 16, "--epochs", 8, "--keep-macs", 0.4]
    options += ["--importance", importance]
    whole = pare("train", dense, *options, "-o", tmp_path / "whole.onnx")
    macs = [pare("analyze", dense)["macs"]]
    for steps in (6, 11, 32):
        stop = ["--resume", "--max-steps", steps]
        macs.append(pare("train", dense, *options, *stop, "-o", tmp_path / "m.onnx")["macs"])
    assert macs == sorted(macs, reverse=True) and macs[0] > macs[1] > macs[3]
    assert whole["macs"] <= 0.4 * macs[0] and whole["top1"] == 1
    assert everything_of(check_file(tmp_path / "m.onnx")) == everything_of(tmp_path / "whole.onnx")


def test_a_folded_model_gets_its_batch_norm_back(tmp_path, data, dense):
    folded, pruned, output = (tmp_path / f"{name}.onnx" for name in ("folded", "pruned", "m"))
    pare("export", dense, "-o", folded)
    options = ["--data", data, "--batch-size", 16, "--recreate", "-o", output]
    pare("train", folded, *options, "--lr", 0, "--max-steps", 1, "--precision", "fp32")
    kinds = [node.op_type for node in onnx.load(check_file(output)).graph.node]
    assert kinds.count("BatchNormalization") == 9
    inputs = np.random.default_rng(0).normal(size=(4, 1, 8, 8)).astype(np.float32)
    assert relative_error(run_onnxruntime(output, inputs), run_onnxruntime(dense, inputs)) < 0.1

    pare("prune", folded, "--keep-macs", 0.3, "-o", pruned)
    assert pare("evaluate", pruned, "--data", data)["top1"] < 1
    assert pare("train", pruned, *options, "--epochs", 8)["top1"] == 1
    pare("train", pruned, *options, "--max-steps", 1, "--no-restore-batch-norm")
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(output).graph.node}


def test_adamw_hurries_restored_batch_norms(tmp_path, data, dense):
    """Adam's first step is as long as its rate."""
    pare("export", dense, "-o", tmp_path / "folded.onnx")
    options = ["--data", data, "--optimizer", "adamw", "--weight-decay", 0, "--max-steps", 1]
    options += ["--schedule", "constant", "--warmup-epochs", 0, "--recreate"]
    for source, scale_step in [(tmp_path / "folded.onnx", 1e-2), (dense, 1e-3)]:
        ends = []
        for rate in (0, 1e-3):
            pare("train", source, *options, "--lr", rate, "-o", tmp_path / "m.onnx")
            ends.append(weights_of(tmp_path / "m.onnx"))
        layer, norm = onnx.load(tmp_path / "m.onnx").graph.node[:2]
        names = [layer.input[1], norm.input[1], norm.input[2]]
        steps = [np.abs(ends[1][name] - ends[0][name]).max() for name in names]
        assert steps == pytest.approx([1e-3, scale_step, scale_step], rel=0.01)


def test_a_quantized_sparse_checkpoint_of_version_1_resumes(tmp_path, data):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "checkpoint-v1-recipe", tmp_path / "run")
    options = ["--recipe", "recipe.yaml", "--batch-size", 16, "-o", "m.onnx", "--resume", "--json"]
    done = run("pare", "train", "source.onnx", "--data", data, *options, cwd=folder)
    result = json.loads(done.stdout)
    assert "resuming after step 6" in done.stderr
    assert (result["steps"], result["quantized"]) == (12, True)
    assert result["sparsity"] == pytest.approx(0.5, abs=0.02)
