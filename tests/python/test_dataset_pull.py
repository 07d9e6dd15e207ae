"""`pare dataset pull` from a server of the test's own, and the layouts that such archives have."""

import hashlib
import io
import json
import tarfile
import zipfile

import onnx
import pytest
from harness import pare, pare_error, run
from small_classifier import write_classifier, write_images

SYNSETS = ["n01440764", "n02102040", "n02979186"]


def tar_of(files, compression="gz"):
    """A value that is text makes a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.fixture
def imagenette(tmp_path):
    for split in ("train", "val"):
        for path in write_images(tmp_path / "source" / split, 2, SYNSETS).glob("*/*.png"):
            path.rename(path.with_name(f"café {path.stem}.JPEG"))
    (tmp_path / "source" / "noisy_imagenette.csv").write_text("path,is_valid\n")
    return files_in(tmp_path / "source")


@pytest.mark.parametrize("size", ["", "-320", "-160"])
def test_imagenette_is_unpacked_and_read(serve, tmp_path, imagenette, size):
    archive = tar_of({f"imagenette2{size}/{name}": data for name, data in imagenette.items()})
    server = serve({f"/imagenette2{size}.tgz": (200, {}, archive)})
    output = tmp_path / "data"
    result = pare("dataset", "pull", f"imagenette{size}", "--mirror", server.url, "-o", output)
    assert files_in(output) == imagenette
    assert (result["files"], result["sha256"]) == (13, hashlib.sha256(archive).hexdigest())
    model = write_classifier(tmp_path / "m.onnx", classes=SYNSETS)
    assert pare("evaluate", model, "--data", output)["images"] == 6


@pytest.mark.parametrize(
    "pack", [zip_of, lambda files: tar_of(files, ""), lambda files: tar_of(files, "xz")]
)
def test_any_archives_url(serve, tmp_path, imagenette, pack):
    server = serve({"/set": (200, {}, pack(imagenette))})
    pare("dataset", "pull", f"{server.url}/set", "-o", f"{tmp_path}/new/data/")
    assert files_in(tmp_path / "new" / "data") == imagenette


def test_a_bad_archive_leaves_nothing(serve, tmp_path, imagenette):
    whole = tar_of(imagenette)
    pages = {"/whole": whole, "/half": whole[: len(whole) // 2], "/page": b"<html>Log in</html>"}
    pages["/outside"] = tar_of({"a/../../outside.txt": b"text"})
    server = serve({name: (200, {}, body) for name, body in pages.items()})
    for name, options, message in [
        ("missing", [], "404"),
        ("half", [], "cannot pull"),
        ("page", [], "cannot pull"),
        ("outside", [], "outside"),
        ("whole", ["--sha256", "0" * 64], "SHA-256 is"),
    ]:
        command = ["dataset", "pull", f"{server.url}/{name}", "-o", tmp_path / "data", *options]
        assert message in pare_error(*command)
        assert [path.name for path in tmp_path.iterdir()] == ["source"]
    command = ["dataset", "pull", f"{server.url}/whole", "-o", tmp_path / "source"]
    assert "exists already" in pare_error(*command)
    assert files_in(tmp_path / "source") == imagenette
    assert "neither" in pare_error("dataset", "pull", "imagenet", "-o", tmp_path / "x", status=2)


def test_links_to_files_of_the_archive_become_files(serve, tmp_path):
    links = {"cat/1.png": "../cat/2.png", "cat/2.png": "../blobs/x", "cat/3.png": "../../../x"}
    (tmp_path / "x").write_bytes(b"private")
    pages = {"/files": links, "/folders": {"val": "blobs"}}
    server = serve(
        {name: (200, {}, tar_of(own | {"blobs/x": b"1"})) for name, own in pages.items()}
    )
    pare("dataset", "pull", f"{server.url}/files", "-o", tmp_path / "data")
    assert files_in(tmp_path / "data") == {"cat/1.png": b"1", "cat/2.png": b"1", "blobs/x": b"1"}
    command = ["dataset", "pull", f"{server.url}/folders", "-o", tmp_path / "other"]
    assert "'val' in it is a link to a folder" in pare_error(*command)


def test_links_to_anything_outside_are_left_out(serve, tmp_path):
    server = serve({"/set": (200, {}, tar_of({"a": str(tmp_path), "a/file": b"1", "b": b"2"}))})
    done = run("pare", "dataset", "pull", f"{server.url}/set", "-o", tmp_path / "data")
    assert "link" in done.stderr and not (tmp_path / "file").exists()
    assert files_in(tmp_path / "data") == {"a/file": b"1", "b": b"2"}


@pytest.mark.parametrize(
    "name, text",
    [
        ("labels.txt", "n02979186\nn01440764\nn02102040\n"),
        (
            "LOC_synset_mapping.txt",
            "\ufeffn02979186 tape deck\r\nn01440764 tench, Tinca\r\n\r\nn02102040 dog",
        ),
    ],
)
def test_a_labels_file_gives_the_indices(tmp_path, imagenette, name, text):
    data, order = tmp_path / "source", [SYNSETS[index] for index in (2, 0, 1)]
    (data / name).write_bytes(text.encode())
    output = tmp_path / "m.onnx"
    expected = pare("train", "resnet8", "--data", data, "--epochs", 30, "-o", output)["top1"]
    model = onnx.load(output)
    (classes,) = [item for item in model.metadata_props if item.key == "pare.classes"]
    assert json.loads(classes.value) == order

    model.metadata_props.remove(classes)
    onnx.save(model, output)
    assert pare("evaluate", output, "--data", data)["top1"] == expected == 1
