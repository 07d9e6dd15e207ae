"""Attention as exporters and quantizers write it: one layer, with ONNX Runtime's answers."""

import collections

import numpy as np
import pytest
from emitted import engine_context, library_context
from harness import import_peer, pare, relative_error
from peers import quantize_with_onnxruntime, rms_error, run_onnxruntime, run_pare
from test_import import write

TOKENS, HEADS, WIDTH = 37, 3, 24
INPUTS = np.random.default_rng(0).normal(size=(24, TOKENS, WIDTH)).astype(np.float32)


def methods_of(path):
    quick = ["--iterations", 1, "--warmup", 0, "--threads", 1, "--no-processing"]
    engine = path.with_suffix(".engine")
    pare("compile", path, "-o", engine, "--no-tune")
    profile = pare("bench", engine, "--profile", *quick)["profile"]
    return collections.Counter((row["method"], row["precision"]) for row in profile)


def assert_is_fused(path, count=1, precision="fp32", gathers=0):
    methods = methods_of(path)
    assert methods["attention", precision] == count, methods
    assert not {method for method, _ in methods} & {"softmax", "matmul"}, methods
    assert sum(n for (method, _), n in methods.items() if method == "reference") <= gathers, methods


def dense(f, x, outputs=WIDTH):
    return f.node(
        "Add", f.node("MatMul", x, f.noise(WIDTH, outputs, deviation=0.2)), f.noise(outputs)
    )


def operator(*more, key_heads=HEADS, **settings):
    def build(f):
        keys, values = (dense(f, "x", WIDTH // HEADS * key_heads) for _ in range(2))
        heads = {"q_num_heads": HEADS, "kv_num_heads": key_heads}
        return f.node("Attention", dense(f, "x"), keys, values, *more, **heads, **settings)

    return build


def fused_operator(f):
    return f.fused("MultiHeadAttention", *(dense(f, "x") for _ in range(3)), num_heads=HEADS)


OPERATORS = {
    "plain": operator(),
    "causal": operator(is_causal=1, scale=0.2),
    "mask": operator(np.random.default_rng(1).random((TOKENS, TOKENS)) > 0.4),
    "bias": operator(np.random.default_rng(2).normal(size=(HEADS, TOKENS, TOKENS))),
    "shared keys": operator(key_heads=1),
    "onnx runtime's": fused_operator,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_operator_is_one_layer(name, tmp_path):
    path = write(tmp_path, ["batch", TOKENS, WIDTH], 23, OPERATORS[name])
    assert_is_fused(path, gathers=2 * (name == "shared keys"))
    (actual,) = run_pare(path, INPUTS[:3], folder=tmp_path)
    assert relative_error(actual, run_onnxruntime(path, INPUTS[:3])) < 1e-5


def classifier(f):
    """A block with a table of biases, of which only the first token is read."""
    normal = f.node("LayerNormalization", "x", np.linspace(0.5, 1.5, WIDTH), f.noise(WIDTH))
    queries, keys, values = (
        f.node("Transpose", f.node("Reshape", dense(f, normal), [0, 0, HEADS, -1]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = f.node("Mul", f.node("MatMul", queries, keys), 0.2)
    weights = f.node("Softmax", f.node("Add", scores, f.noise(HEADS, TOKENS, TOKENS)))
    mixed = f.node("Transpose", f.node("MatMul", weights, values), perm=[0, 2, 1, 3])
    x = f.node("Add", "x", dense(f, f.node("Reshape", mixed, [0, 0, -1])))
    return f.node("Gather", x, 0, axis=1)


@pytest.mark.parametrize("variant", [0, 1, 4])
def test_onnx_runtimes_quantizer_gives_one_layer_of_integers(variant, tmp_path):
    source = write(tmp_path, ["batch", TOKENS, WIDTH], 17, classifier)
    path = quantize_with_onnxruntime(source, INPUTS, variant)
    assert_is_fused(path, precision="int8")
    (actual,) = run_pare(path, INPUTS, folder=tmp_path)
    assert rms_error(actual, run_onnxruntime(path, INPUTS, optimizes=False)) < 0.003


@pytest.mark.slow
@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_library_equals_its_engine(is_quantized, tmp_path):
    path = write(tmp_path, ["batch", TOKENS, WIDTH], 17, classifier)
    path = quantize_with_onnxruntime(path, INPUTS) if is_quantized else path
    pare("compile", path, "-o", engine := tmp_path / "block.engine", "--no-tune")
    result = pare("compile", engine, "--emit", "library", "--target", "native", "-o", tmp_path)
    assert (tmp_path / "libblock.so").stat().st_size < result["file_bytes"] + 400_000
    for batch, threads in ((1, 1), (7, 3)):
        x = INPUTS[:batch]
        ours = library_context(tmp_path / "libblock.so", x.shape, threads).run(x)
        assert relative_error(ours, engine_context(engine, x.shape, threads).run(x)) < 1e-5


def torch_blocks():
    """PyTorch's own two, one with the tokens before the batch and one with a mask."""
    torch = import_peer("torch")
    nn = torch.nn

    class Blocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 32, 0, norm_first=True)
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
            self.register_buffer("mask", torch.rand(TOKENS, TOKENS) > 0.3)

        def forward(self, x):
            parts = self.qkv(x).reshape(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(*parts.unbind(0), self.mask)
            return self.layer(mixed.permute(2, 0, 1, 3).flatten(2))[0]

    torch.manual_seed(0)
    return Blocks().eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    "dynamo, opset", [(False, 14), (False, 17), (False, 20), (True, 18), (True, 23)]
)
def test_pytorchs_attention_is_one_layer(dynamo, opset, tmp_path):
    torch = import_peer("torch")
    import_peer("onnxscript")
    model, x, path = torch_blocks(), torch.from_numpy(INPUTS[:3]), tmp_path / "blocks.onnx"
    if dynamo:
        options = {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},), "external_data": False}
    else:
        options = {"dynamic_axes": {"x": {0: "batch"}}}
    options |= {"input_names": ["x"], "opset_version": opset, "dynamo": dynamo, "verbose": False}
    torch.onnx.export(model, (x,), path, **options)
    assert_is_fused(path, count=2)
    for count in (1, 3):
        (actual,) = run_pare(path, INPUTS[:count], folder=tmp_path)
        assert relative_error(actual, model(x[:count]).detach().numpy()) < 1e-5
