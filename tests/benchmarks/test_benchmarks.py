"""The benchmarks need only the repository, count what they say, and agree with the pages. Nothing is timed."""

import hashlib
import io
import json
import shutil
import urllib.request
from dataclasses import replace

import pytest

import converter
from benchmarks import __main__ as command
from benchmarks import boards, models, page
from benchmarks.models import ROOT, Model
from tests.converter.random_models import needs_board

RESULTS = "benchmarks/results.json"
WRITTEN = (RESULTS, "README.md", "docs/performance.md", "docs/performance.svg")
PUBLIC, CONTENT = Model("Public", "public"), b"weights"
LSTM = Model("LSTM", "tests/data/keras3_lstm.onnx", {"streaming": True})


@pytest.fixture(autouse=True)
def served(monkeypatch, tmp_path):
    """Stands in for the network: each download takes the next of these contents."""
    contents = []
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, timeout: io.BytesIO(contents.pop(0)))
    monkeypatch.setattr(models, "CACHE", tmp_path / "cache")
    return contents


@pytest.fixture
def zoo(monkeypatch, tmp_path):
    entry = f'name = "public"\nurl = "https://models.invalid/m.onnx"\nsha256 = "{hashlib.sha256(CONTENT).hexdigest()}"'
    (tmp_path / "zoo.toml").write_text(f"format = 1\n[[model]]\n{entry}\n")
    monkeypatch.setattr(models, "ZOO", tmp_path / "zoo.toml")


@pytest.fixture
def root(tmp_path):
    for name in WRITTEN:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(ROOT / name, tmp_path / name)
    return tmp_path


def texts(folder):
    return {name: (folder / name).read_text("utf-8") for name in WRITTEN}


def test_the_pages_show_the_stored_results(root):
    command.main(["--parts"], root)
    assert texts(root) == texts(ROOT), "Run `python -m benchmarks --parts`."
    assert not any("Not measured." in text for text in texts(root).values())


def test_no_figure_outlives_its_results(root):
    (root / RESULTS).unlink()
    command.main(["--parts"], root)
    for name in ("README.md", "docs/performance.md"):
        text = (root / name).read_text("utf-8")
        assert text.count("-->\nNot measured.\n<!-- end -->") == text.count("<!-- end -->") > 0


def test_a_run_without_flags_measures_every_stored_row(monkeypatch):
    monkeypatch.setattr(models, "find", lambda model, mirror: ROOT)
    tables = {name: rows for name, rows in json.loads((ROOT / RESULTS).read_text()).items() if isinstance(rows, dict)}
    planned = {(row.table, row.title) for row in command.rows(command.parse([]))}
    assert planned == {(name, title) for name, rows in tables.items() for title in rows}


def test_no_default_leaves_the_repository(monkeypatch):
    monkeypatch.undo()
    args = command.parse([])
    assert args.mirror is None
    assert all(path.is_relative_to(ROOT) and ".." not in path.parts for path in (args.rivals, args.resnet50))


def test_every_model_is_in_the_repository_or_pinned():
    pinned = {entry.name for entry in models.read_manifest(models.ZOO).model if entry.url and entry.sha256}
    for model in (*models.HOST, *models.BOARDS, *models.CYCLES, *models.SPREADING):
        assert model.source in pinned or (ROOT / model.source).is_file()


@pytest.mark.parametrize("target", boards.TARGETS)
def test_every_recorded_baseline_has_a_row(target):
    assert {model.source for model in boards.models_for(target)} == set(boards.BASELINE[target])


def test_a_public_model_is_downloaded_once_and_only_with_its_hash(zoo, served):
    served += [b"other weights", CONTENT]
    with pytest.raises(converter.Refusal, match="sha256"):
        models.find(PUBLIC, None)
    assert models.find(PUBLIC, None).read_bytes() == CONTENT
    assert models.find(PUBLIC, None).is_relative_to(models.CACHE)


def test_a_mirror_holds_a_model_under_any_name(zoo, tmp_path):
    (tmp_path / "renamed.onnx").write_bytes(CONTENT)
    assert models.find(PUBLIC, tmp_path) == tmp_path / "renamed.onnx"


@pytest.mark.parametrize(("only", "message"), [("*", "no local file has the sha256"), ("Nothing*", "No row of")])
def test_a_missing_model_or_title_stops_the_run_at_its_start(root, only, message):
    with pytest.raises(SystemExit, match=message):
        command.main(["--mirror", str(root), "--only", only], root)
    assert texts(root) == texts(ROOT)


def test_counting_one_row_keeps_the_others_and_the_timed_machine(root, monkeypatch):
    title, figures = "Micro speech, int8", {"instructions": 145_088, "cycles": 200_000, "ram": 2, "flash": 3}
    monkeypatch.setattr(models, "find", lambda model, mirror: ROOT)
    monkeypatch.setattr(boards, "count", lambda model, path, target: figures)
    monkeypatch.setattr(boards, "toolchain", lambda: "other tools")
    monkeypatch.setattr(command, "_machine", lambda: "another machine")
    expected = json.loads((root / RESULTS).read_text()) | {"toolchain": "other tools"}
    expected["cortex-m4"][title] = figures
    command.main(["--parts", "boards", "--only", "Micro*"], root)
    written = texts(root)
    assert json.loads(written[RESULTS]) == expected
    assert f"| {title} | 145,088 | 1,450,880 | 10.0x | 2 | 6,836 | 3 | 63,264 |" in written["docs/performance.md"]
    assert "to 10.0x for whole models" in written["README.md"]


def test_timings_from_two_processors_are_never_mixed(root, monkeypatch):
    row = {"ns": {"C": 1000, "LLVM": 2000, "onnxruntime": 3000}, "problems": {}}
    monkeypatch.setattr(command.host, "race", lambda *arguments: row)
    monkeypatch.setattr(command, "processor_name", lambda: "Another (znver9)")
    counted = json.loads((root / RESULTS).read_text())["cortex-m4"]
    command.main(["--parts", "host", "--only", "Denoising GRU*"], root)
    written = texts(root)
    results = json.loads(written[RESULTS])
    assert list(results["host"]) == ["Denoising GRU", "Denoising GRU, blocks of 16"]
    assert "weights" not in results and results["cortex-m4"] == counted
    assert all("Another (znver9)" in text for text in written.values())


def test_estimates_stand_beside_the_records(root):
    (root / "README.md").write_text("<!-- cycles -->\n<!-- end -->\n<!-- cycles-headline -->\n<!-- end -->")
    figures = {"cycles": 243_000, "ram": 2, "flash": 3}
    page.write({"cycles": {"Anomaly detection, int8": figures, "GTCRN, float": figures}}, root)
    text = (root / "README.md").read_text()
    assert "| Anomaly detection, int8 | 243,000 | 486,000 | 2.00x | Plumerai, v1.1 | 2 | 3 |" in text
    assert "| GTCRN, float | 243,000 |  |  |  | 2 | 3 |" in text
    assert "take 2.00x our cycles" in text


@pytest.mark.parametrize(
    ("steps", "first_tick", "period", "expected"),
    [
        ([100, 10, 20], 1, 1, 15),  # a whole model in each step
        ([1, 2, 3, 50, 50], 3, 1, 50),  # a sliding window, once it is full
        ([1, 1, 9, 2, 2, 10, 2, 2, 12], 3, 3, 15),  # an output after every three frames
    ],
)
def test_an_inference_is_the_steps_from_one_output_to_the_next(steps, first_tick, period, expected):
    assert boards.per_inference(steps, first_tick, period) == expected


@needs_board("cortex-m4")
def test_a_streamed_inference_costs_about_as_much_as_a_whole_one():
    streamed, whole = (boards.count(m, ROOT / m.source, "cortex-m4") for m in (LSTM, replace(LSTM, options={})))
    assert streamed["instructions"] == pytest.approx(whole["instructions"], rel=0.3)
    assert streamed["instructions"] < streamed["cycles"] < 3 * streamed["instructions"]
    assert 0 < streamed["ram"] < streamed["flash"]


def test_wrong_code_is_not_counted(monkeypatch):
    monkeypatch.setattr(converter, "check", lambda conversion, frames: type("Result", (), {"passed": False}))
    with pytest.raises(SystemExit, match="our C for cortex-m4 is wrong"):
        boards.count(LSTM, ROOT / LSTM.source, "cortex-m4")
