from pathlib import Path
from xml.etree import ElementTree

import pytest

import converter
from converter import cli, report
from converter.report import errors, schedule
from converter.report.dataflow import nodes_of
from converter.validation.divergence import LayerError
from tests.converter.test_profiling import two_rates

DATA = Path(__file__).parents[1] / "data"


def page_of(model, **options):
    conversion = converter.convert(model, **options)
    return report.render(conversion.compiled.machine, conversion.compiled.program, conversion.summary)


def body(page):
    """A strict parser, so that any tag left open fails."""
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def rows(page):
    return [["".join(cell.itertext()) for cell in row] for row in body(page).iter("tr")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(two_rates().SerializeToString())

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(arguments)
        return stop.value.code

    return run


def test_clocks_delays_and_costs():
    table = rows(page_of(two_rates(), streaming=True))
    assert {row[1] for row in table if row[0].startswith(("base", "clock"))} == {"on every step", "once in 3 steps"}
    assert ["y", "2", "3"] in table
    costs = {row[0]: row[1] for row in table}
    assert (costs["fast Conv"], costs["slow Conv"]) == ("703 · 63%", "407 · 37%")


def test_the_graph_leads_from_the_input_through_state_to_the_output():
    nodes = nodes_of(converter.convert(two_rates(), streaming=True).compiled.machine)
    assert [node.location.name for node in nodes if node.role != "state"] == ["x", "fast", "slow", "y"]
    by_name = {node.location.name: node for node in nodes}
    (past,) = [node for node in nodes if node.role == "state"]
    assert by_name["fast"] in past.sources and past in by_name["slow"].sources
    assert by_name["fast"].guard != by_name["slow"].guard == by_name["y"].guard


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("keras3_conv1d_lstm.onnx", {}),
        ("keras3_tcn_causal_int8.tflite", {"streaming": True, "target": "cortex-m0"}),
        ("keras3_tcn_causal.onnx", {"streaming": True, "hop": 2}),
        ("torchscript_lookahead.onnx", {"streaming": True, "frames_per_step": 2}),
    ],
)
def test_the_page_is_deterministic_and_offline_and_maps_every_buffer(model, options):
    page = page_of(DATA / model, **options)
    assert page == page_of(DATA / model, **options)
    assert not any(word in page for word in ("http:", "https:", "src=", "url(", "<script", "<link"))
    boxes = body(page).findall("svg[@class='arena']/rect")
    assert len(boxes) == len(converter.convert(DATA / model, **options).compiled.program.arena)


def test_names_stay_text():
    model, name = two_rates(), "</pre></title><script>\"a\" & 'b'</script><!--\0" + "x" * 70
    model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = name
    page = page_of(model, streaming=True)
    assert "<script" not in page and "<!--" not in page
    assert name.replace("\0", "\\x00") in {element.get("title") for element in body(page).iter()}


def test_the_first_wrong_layer_is_named_and_never_folded_away():
    found = [LayerError(f"good {i}", 1e-7, None) for i in range(40)]
    found += [LayerError("<bad>", 0.25, 7), *(LayerError(f"later {i}", None, 9) for i in range(40))]
    section = ElementTree.fromstring(f"<div>{''.join(errors.section('failed', found))}</div>")
    assert "The first to diverge is <bad>, on frame 7." in "".join(section.itertext())
    assert "<bad>2.5e-017" in "".join(section.find("div/table").itertext())


def test_only_check_adds_the_errors(run):
    assert run("m.onnx", "--streaming", "--report", "pages/plain.html") == 0
    assert "Error per layer" not in Path("pages/plain.html").read_text("utf-8")
    assert run("check", "m.onnx", "--streaming", "--emit", "llvm", "--report", "checked.html") == 0
    head, *layers = rows(Path("checked.html").read_text("utf-8"))[:3]
    assert head == ["Layer", "Error", "First wrong frame"]
    assert [name for name, _, _ in layers] == ["layer 'fast' (Conv)", "layer 'slow' (Conv)"]
    assert all(float(error) < 5e-5 and not frame for _, error, frame in layers)


@pytest.mark.parametrize(("file", "status"), [("m.onnx", 2), ("m.onnx/page.html", 1)])
def test_a_wrong_file_name_writes_nothing(run, file, status):
    assert run("m.onnx", "--report", file) == status
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"m.onnx": two_rates().SerializeToString()}


def test_the_load_on_each_step_follows_the_clocks():
    compiled = converter.convert(DATA / "torchscript_strided.onnx", streaming=True).compiled
    totals = [sum(step.values()) for step in schedule.step_loads(compiled.machine, compiled.program)]
    port = compiled.machine.outputs[0]
    assert len(totals) % port.period == 0 and port.period > 1
    assert totals.index(max(totals)) % port.period == (port.first_tick - 1) % port.period  # where every layer runs


def test_threads_and_spread_work_are_drawn():
    model = DATA / "torchscript_strided.onnx"
    assert "thread 1" in "".join(body(page_of(model, streaming=True, threads=2)).itertext())
    assert "The same work, with outputs" in "".join(body(page_of(model, streaming=True, max_latency=4)).itertext())
