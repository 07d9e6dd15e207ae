"""The server's page, in Chromium at the width of a phone."""

import base64

import pytest
from browser import opened
from harness import pare
from serving import served
from small_classifier import write_classifier

NAMES = ["<img src=x onerror=alert(1)>", "<b>bold", "a&amp;b", "w" * 90, "e"]
STATUS = "document.querySelector('#status')?.textContent"
ROWS = "[...document.querySelectorAll('tr')].map(row => row.cells[0].textContent)"
EDGES = """[...document.querySelectorAll('%s')].map(part => {
  const own = part.getBoundingClientRect(), whole = picture.getBoundingClientRect();
  return [own.left - whole.left, own.top - whole.top, own.right - whole.left,
          own.bottom - whole.top].map(edge => edge * picture.naturalWidth / whole.width);
})"""


def test_a_dropped_image_gets_its_answer(detector, segmenter, tmp_path):
    models = {
        "<b>a #1": write_classifier(tmp_path / "m.onnx", classes=NAMES),
        "boxes": detector / "model.onnx",
        "mask": segmenter / "model.onnx",
    }
    image, expected = min((detector / "data" / "val2017").iterdir()), {}
    for name, path in models.items():
        pare("deploy", path, "--repository", tmp_path / "r", "--name", name)
        (expected[name],) = pare("predict", path, image)["predictions"]

    with (
        served(tmp_path / "r", "--token", "key", "--no-tune") as server,
        opened(f"http://{server.address}/", tmp_path / "profile") as page,
    ):

        def choose(field, value):
            page.value(f"{field}.value = '{value}'; {field}.dispatchEvent(new Event('change'))")

        def answer(name):
            page.wait_for(f"{STATUS}.includes('answered') && !stage.hidden")
            assert page.value("document.documentElement.scrollWidth <= innerWidth")
            picture = base64.b64decode(page.send("Page.captureScreenshot")["data"])
            (tmp_path / f"{name}.png").write_bytes(picture)
            return page.value(ROWS)

        page.wait_for(f"{STATUS}.includes('Enter the server')")
        choose("token", "key")
        page.wait_for("model.length == 3")
        page.drop(image)
        assert answer("classes") == [entry["class"] for entry in expected["<b>a #1"]["top"]]

        choose("model", "boxes")
        boxes = [box for box in expected["boxes"]["boxes"] if box["score"] >= 0.3]
        assert answer("boxes") == [box["class"] for box in boxes] and boxes
        for edges, box in zip(page.value(EDGES % ".box"), boxes, strict=True):
            wanted = [box[key] for key in ("left", "top", "right", "bottom")]
            assert edges == pytest.approx(wanted, abs=1)

        choose("model", "mask")
        assert answer("mask") == [entry["class"] for entry in expected["mask"]["classes"]]
        page.wait_for("mask.naturalWidth == 80")
        assert page.value(EDGES % "#mask, .box") == [pytest.approx([0, 0, 80, 64], abs=1)]

        page.drop(tmp_path / "m.onnx")
        page.wait_for(f"{STATUS}.includes('cannot read the image')")
        assert page.value(ROWS) == [] and page.value("document.querySelector('b')") is None
        assert page.seen("Runtime.exceptionThrown") == []
        assert "security" not in {seen["entry"]["source"] for seen in page.seen("Log.entryAdded")}
        for seen in page.seen("Network.requestWillBeSent"):
            assert seen["request"]["url"].startswith((f"http://{server.address}", "blob:", "data:"))
