"""pare compile --emit library and --emit source."""

import io
import re
import tarfile
import time

import numpy as np
import pytest
from emitted import engine_context, library_context, tool
from harness import BUILD, ROOT, pare, pare_error, relative_error, run
from peers import run_pare
from PIL import Image
from random_graphs import BLOCKS, Sketch
from small_classifier import CLASSES, write_classifier, write_images
from test_foreign_models import MODELS, noise

NAMES = ["*/ #error", 'a"b\\', *CLASSES[2:]]
BGR = ["--color", "bgr", "--mean", "100,110,120", "--std", "50,60,70", "--pixel-range", 255]


@pytest.fixture(scope="module")
def flowers(tmp_path_factory):
    """A folder with the engine and the library of a classifier that takes BGR."""
    folder = tmp_path_factory.mktemp("emitted") / "my café; models"
    folder.mkdir()
    source = write_classifier(folder / "flowers.onnx", classes=NAMES)
    pare("compile", source, "-o", folder / "flowers.engine", *BGR)
    pare("compile", source, "--emit", "library", "-o", folder, "--max-image-side", 300, *BGR)
    return folder


def test_the_guides_program_gives_the_engines_answer(flowers, tmp_path):
    (program,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "embedding.md").read_text(), re.S)
    (tmp_path / "classify.c").write_text(program)
    with tarfile.open(flowers / "flowers.tar") as archive:
        assert archive.getnames() == ["flowers.h", "libflowers.a", "libflowers.so"]
        archive.extractall(tmp_path)
    flags = ["-std=c11", "-Wall", "-Wextra", "-pedantic"]
    tool("cc", *flags, "classify.c", "libflowers.a", "-lm", "-o", "classify", cwd=tmp_path)
    answers = set()
    for photo in write_images(tmp_path / "images", 1).rglob("*.png"):
        Image.open(photo).save(stream := io.BytesIO(), "PPM")
        (best,) = pare("predict", flowers / "flowers.engine", photo)["predictions"]
        answers.add(answer := tool(tmp_path / "classify", input=stream.getvalue()).decode())
        assert answer == f"{best['index']} {best['class']}\n"
    assert len(answers) > 1


def test_a_library_prepares_images_as_the_engine_does(flowers):
    ours = library_context(flowers / "libflowers.so", (1, 3, 16, 16))
    theirs = engine_context(flowers / "flowers.engine", (1, 3, 16, 16))
    for shape in ((300, 300, 3), (1, 300, 1), (299, 2, 3), (16, 16, 3)):
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        assert (ours.set_image(pixels) == theirs.set_image(pixels)).all()
    with pytest.raises(RuntimeError, match="--max-image-side was 300"):
        ours.set_image(np.zeros((301, 1, 3), np.uint8))


def test_a_library_is_small_and_stands_alone(flowers):
    needed = re.findall(rb"NEEDED +(\w+)", tool("objdump", "-p", flowers / "libflowers.so"))
    assert set(needed) == {b"libc", b"libm"}
    for file, option in (("libflowers.so", "-D"), ("libflowers.a", "-g")):
        symbols = tool("nm", option, "--defined-only", "--format=just-symbols", flowers / file)
        assert {name[:8] for name in symbols.split() if not name.endswith(b":")} == {b"flowers_"}
        added = (flowers / file).stat().st_size - (flowers / "flowers.engine").stat().st_size
        assert added < 400_000
    assert not re.search(
        rb" t (sparse_|softmax|maximum_|pool_)", tool("nm", flowers / "libflowers.a")
    )
    assert "cc -c" in (flowers / "flowers.log").read_text()


def write_every_block(path, seed):
    sketch = Sketch(seed)
    sketch.sizes["x"] = (3, 17, 19)
    stem = sketch.conv("x", 24, kernel=3)
    ends = [sketch.node("Identity", getattr(sketch, name)(stem)) for name in BLOCKS]
    return sketch.save(path, ends)


@pytest.mark.parametrize(
    "target, isa, form",
    [
        ("native", "", "int8"),
        ("native", "", "sparse"),
        ("x86-64-v3", "avx2", "int8"),
        ("x86-64", "portable", "float"),
    ],
)
def test_a_library_equals_its_engine_at_any_batch_and_threads(
    target, isa, form, tmp_path, monkeypatch
):
    monkeypatch.setenv("PARE_ISA", isa)
    if isa == "avx2" and pare("info")["kernels"] != isa:
        pytest.skip("this CPU has no AVX2")
    path, engine = write_every_block(tmp_path / "float.onnx", len(form)), tmp_path / "all.engine"
    x = np.random.default_rng(0).normal(size=(7, 3, 17, 19)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    if form == "sparse":
        pare("prune", path, "--sparsity", 0.9, "-o", path := tmp_path / "sparse.onnx")
    if form == "int8":
        pare("quantize", path, "--data", tmp_path / "x.npy", "-o", path := tmp_path / "int8.onnx")
    pare("compile", path, "-o", engine, "--no-tune")
    result = pare("compile", engine, "--emit", "library", "--target", target, "-o", tmp_path)
    assert (tmp_path / "liball.so").stat().st_size < result["file_bytes"] + 400_000
    for batch, threads in ((1, 1), (1, 2), (2, 3), (7, 5)):
        ours = library_context(tmp_path / "liball.so", x[:batch].shape, threads).run(x[:batch])
        theirs = engine_context(engine, x[:batch].shape, threads).run(x[:batch])
        assert relative_error(ours, theirs) <= (0 if batch == 1 else 1e-5)


def test_a_library_runs_other_sizes_than_it_was_made_for(sample_data, tmp_path):
    path = sample_data("foreign-models") / MODELS["yunet"][0]
    options = ["--name", "faces", "--shape", "1x3x64x64", "--no-tune"]
    pare("compile", path, "--emit", "library", "-o", tmp_path, *options)
    for shape in ((1, 3, 32, 32), (3, 3, 96, 160)):
        x = noise(shape, 255)
        expected = np.concatenate([each.ravel() for each in run_pare(path, x, folder=tmp_path)])
        assert (
            relative_error(library_context(tmp_path / "libfaces.so", shape, 2).run(x), expected)
            < 1e-5
        )


TWO_MODELS = """
#include "first.h"
#include "second.h"
#include <pare/runtime.h>
#include <stdio.h>

static int allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
int posix_memalign(void **out, size_t unit, size_t size) {
    return allocations++, (*out = __libc_memalign(unit, size)) == NULL;
}

int main(void) {
    static uint8_t pixels[500][700][3];
    first_context *first;
    second_context *second;
    int failed = fread(pixels, sizeof pixels, 1, stdin) != 1 || pare_version() == NULL ||
                 second_create(1, 2, &second, NULL) != PARE_INVALID_ARGUMENT ||
                 first_create(1, 2, &first, NULL) || second_create(1, 0, &second, NULL);
    const int before = allocations;
    failed = failed || first_set_image(first, 0, pixels[0][0], 700, 500, 3, 2100, NULL) ||
             second_set_image(second, 0, pixels[0][0], 700, 500, 3, 2100, NULL) ||
             first_run(first, NULL) || second_run(second, NULL) || !before || allocations != before;
    return failed || !fwrite(first_output(first, 0)->data, 7 * sizeof(float), 1, stdout) ||
           !fwrite(second_output(second, 0)->data, 7 * sizeof(float), 1, stdout);
}
"""


@pytest.mark.parametrize("compiler", ["cc", "clang -O1 -Wall -Wextra"])
def test_two_sources_make_one_program_that_allocates_only_at_first(compiler, tmp_path):
    source, out = write_classifier(tmp_path / "float.onnx"), tmp_path / "out"
    images = write_images(tmp_path / "images", 1)
    pare("quantize", source, "--data", images, "-o", tmp_path / "int8.onnx", *BGR)
    pare("compile", source, "-o", tmp_path / "first.engine", *BGR)
    pare("compile", tmp_path / "int8.onnx", "-o", tmp_path / "second.engine")
    pare("compile", tmp_path / "first.engine", "--emit", "source", "-o", out, "--target", "aarch64")
    pare("compile", tmp_path / "first.engine", "--emit", "source", "-o", out)
    pare("compile", tmp_path / "second.engine", "--emit", "source", "-o", out, "--no-pthreads")
    assert "pthread_" not in (out / "second.c").read_text()
    (out / "main.c").write_text(TWO_MODELS)
    runtime = ["-I", ROOT / "include", BUILD / "libpare_rt.so", f"-Wl,-rpath,{BUILD}"]
    tool(*compiler.split(), *out.glob("*.c"), *runtime, "-lm", "-o", tmp_path / "both")
    pixels = np.random.default_rng(0).integers(0, 256, (500, 700, 3), np.uint8)
    printed = np.frombuffer(tool(tmp_path / "both", input=pixels.tobytes()), np.float32)
    for name, actual in zip(("first", "second"), printed.reshape(2, 7), strict=True):
        engine = engine_context(tmp_path / f"{name}.engine", (1, 3, 16, 16))
        assert (actual == engine.run(engine.set_image(pixels))).all()


def test_a_cpu_without_the_kernels_gets_an_error(flowers, monkeypatch):
    if pare("info")["kernels"] == "portable":
        pytest.skip("this CPU has no other kernels")
    monkeypatch.setenv("PARE_ISA", "portable")
    with pytest.raises(RuntimeError, match="another --target"):
        library_context(flowers / "libflowers.so", (1, 3, 16, 16))


def test_a_failed_build_shows_its_log_and_keeps_the_old_library(flowers, tmp_path):
    before = (flowers / "libflowers.so").read_bytes()
    compiler = tmp_path / "my cc"
    command = ["compile", flowers / "flowers.engine", "--emit", "library", "-o", flowers]
    assert "cannot run 'no-such-cc'" in pare_error(*command, "--cc", "no-such-cc")

    compiler.write_text("#!/bin/sh\necho out of cheese\nexit 3\n")
    compiler.chmod(0o755)
    shown = run("pare", *command, "--cc", "./my cc", status=1, cwd=tmp_path).stderr
    assert "out of cheese" in shown and "status 3" in shown and "flowers.log" in shown
    assert "out of cheese" in (flowers / "flowers.log").read_text()

    compiler.write_text('#!/bin/sh\n(sleep 1; touch "$0.survived") &\nsleep 600\n')
    assert "timeout" in pare_error(*command, "--cc", compiler, "--timeout", 0.2)
    time.sleep(1.2)
    assert not list(tmp_path.glob("*.survived")) and [path.name for path in flowers.glob(".*")] == [
        ".pare-written"
    ]
    assert (flowers / "libflowers.so").read_bytes() == before


@pytest.mark.parametrize(
    "options, text",
    [
        ("--emit source --name a;b", "--name must be"),
        ("--emit source --name graph", "graph_create"),
        ("--emit source --timeout 5", "needs --emit library"),
        ("--target aarch64", "needs --emit library"),
    ],
)
def test_options_that_cannot_work_are_refused(options, text, flowers, tmp_path):
    command = ["compile", flowers / "flowers.onnx", "-o", tmp_path / "out", *options.split()]
    assert text in pare_error(*command, status=2)


def test_any_file_name_makes_an_identifier(tmp_path):
    for file, name in (
        ("8-bit é.ONNX", "model_8_bit___"),
        ("model.onnx", "model"),
        ("graph.onnx", "model_graph"),
    ):
        source = write_classifier(tmp_path / file)
        assert pare("compile", source, "--emit", "source", "-o", tmp_path / "out")["name"] == name
