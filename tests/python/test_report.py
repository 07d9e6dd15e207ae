"""pare report, as Chromium shows it."""

import html
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest
import yaml
from harness import pare, pare_error, skip_outside_ci
from search_support import CLASSES

# The frame has the width of a small phone.
VIEWER = """<!doctype html><iframe src="report.html" style="width: 340px; height: 700px"></iframe>
<pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const outside = (text) => {
    const own = text.getBoundingClientRect(), chart = text.ownerSVGElement.getBoundingClientRect();
    return own.left < chart.left - 2 || own.right > chart.right + 2;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tags: [...new Set(all("body *").map((element) => element.localName))],
    bold: all("b").map((element) => element.textContent),
    cards: all(".card").map((card) => card.textContent),
    charts: all(".charts figcaption").map((caption) => caption.textContent),
    points: all("svg").map((chart) => chart.querySelectorAll("circle").length),
    least_text: Math.min(...all("svg text").map((text) => 13 * text.ownerSVGElement.getCTM().a)),
    cut_off: all("svg text").filter(outside).map((text) => text.textContent),
    pictures: all("img").map((picture) => picture.naturalWidth),
    tables: all("table").map((table) =>
      [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent.trim()))),
  });
};
</script>"""


def look_at(report, folder):
    if shutil.which("chromium") is None:
        skip_outside_ci("chromium is not installed")
    assert not re.search(r"https?:|src='(?!data:|[\w%]+\.pictures/)|href|url\(", report.read_text())
    (folder / "alone").mkdir()
    shutil.copy(report, folder / "alone" / "report.html")
    pictures = report.with_suffix(".pictures")
    if pictures.exists():
        shutil.copytree(pictures, folder / "alone" / pictures.name)
    (folder / "alone" / "viewer.html").write_text(VIEWER)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    quiet = ["--disable-background-networking", f"--user-data-dir={folder / 'profile'}"]
    command = [
        "chromium",
        *flags,
        *quiet,
        "--dump-dom",
        (folder / "alone" / "viewer.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1]))
    assert seen["overflow"] == 0 and seen["least_text"] >= 9 and not seen["cut_off"]
    assert "script" not in seen["tags"] and not any(
        text.startswith("bold") for text in seen["bold"]
    )
    return seen


@pytest.fixture(scope="module")
def finished(trained, tmp_path_factory):
    """A run whose last model is cut so far that it makes mistakes."""
    data, quick = {"data": "images"}, {"iterations": 3, "processing": False}
    steps = {
        "train": {"model": "model.onnx", "epochs": 3} | data,
        "before": {"command": "evaluate", "model": "${train.output}"} | data,
        "time-before": {"command": "bench", "model": "${train.output}"} | quick,
        "prune": {"model": "${train.output}", "keep-macs": 0.15, "drop-block": "layer1.1.conv1"},
        "quantize": {"model": "${prune.output}"} | data,
        "compile": {"model": "${quantize.output}", "tune": False},
        "evaluate": {"model": "${compile.output}"} | data,
        "bench": {"model": "${compile.output}"} | quick,
    }
    (trained / "reported.yaml").write_text(
        yaml.safe_dump({"version": 1, "steps": steps}, sort_keys=False)
    )
    folder = tmp_path_factory.mktemp("reported") / "<script>alert(1)"
    return folder, pare("run", trained / "reported.yaml", "--workdir", folder)


def test_a_run_writes_a_report_of_all_its_figures(finished, tmp_path):
    folder, result = finished
    seen = look_at(folder / "report.html", tmp_path)
    results = {step["name"]: step["result"] for step in result["steps"]}
    before, after = (f"{100 * results[name]['top1']:.2f}%" for name in ("before", "evaluate"))
    assert seen["cards"][1].startswith(f"Top-1{after}") and seen["cards"][1].endswith(before)
    assert seen["charts"] == ["Accuracy and latency", "Training loss", "Validation in training"]
    assert seen["points"] == [2, 3, 3]

    _, layers, confusion = seen["tables"]
    rows = {row[0]: row[1:] for row in layers}
    errors = {layer["name"]: layer["error"] for layer in results["quantize"]["layers"]}
    assert rows["layer1.1.conv2"][0] == "removed" and rows["layer3.1.conv1"][0].endswith(" of 64")
    assert rows["conv1"][2] == f"{100 * errors['conv1']:.2f}%" and rows["conv1"][3].endswith(" ms")
    assert [row[0] for row in confusion[1:]] == CLASSES
    assert [[int(cell or 0) for cell in row[2:]] for row in confusion[1:]] == results["evaluate"][
        "confusion"
    ]
    assert seen["pictures"] == [16] * len(results["evaluate"]["mistakes"]) != []


def test_runs_stand_side_by_side_after_a_move(finished, tmp_path):
    shutil.copytree(finished[0], tmp_path / "moved")
    shutil.copytree(finished[0], tmp_path / "bare", ignore=shutil.ignore_patterns("model.*"))
    pare("report", "moved", "bare", cwd=tmp_path)
    seen = look_at(tmp_path / "report.html", tmp_path)
    assert seen["tables"][0][0] == ["", "moved", "bare"] and seen["points"] == [4, 3, 3]
    assert [table[0][0] for table in seen["tables"]].count("Layer") == 1


def test_pictures_are_inside_only_if_asked_for(finished, tmp_path):
    page, pictures = tmp_path / "a #é.html", tmp_path / "a #é.pictures"
    pictures.mkdir()
    own = pictures / "0123456789abcdef.png"
    own.write_bytes(b"mine")
    pare("report", finished[0], "-o", page)
    shown = re.findall("src='(.*?)'", page.read_text())
    assert shown and "base64" not in page.read_text()
    assert {tmp_path / unquote(name) for name in shown} == set(pictures.iterdir()) - {own}
    assert not any("#" in name for name in shown)

    pare("report", finished[0], "-o", page, "--embed-pictures")
    assert page.read_text().count("src='data:image/png;base64,") == len(shown)
    assert list(pictures.iterdir()) == [own] and own.read_bytes() == b"mine"


def test_the_usual_name_replaces_only_a_report(finished, tmp_path):
    shutil.copy(finished[0] / "report.html", tmp_path)
    pare("report", finished[0], cwd=tmp_path)
    (tmp_path / "report.html").write_text("Mine.")
    assert "no report of pare's" in pare_error("report", finished[0], cwd=tmp_path)
    assert (tmp_path / "report.html").read_text() == "Mine."


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert "no finished run" in pare_error("report", tmp_path, "-o", tmp_path / "report.html")
