import re
from pathlib import Path

import onnx

import converter
from converter.options import manual
from converter.pipeline.passes import PASSES
from frontends import catalog

ROOT = Path(__file__).parents[2]


def page_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def test_the_tables_of_layers_and_operators_are_current():
    page = page_of("formats.md")
    assert page == catalog.refreshed(page), "Run `make docs`."


def test_the_table_of_options_is_current():
    page = page_of("usage.md")
    assert page == manual.refreshed(page), "Run `make docs`."


def test_the_table_of_passes_is_current():
    section = page_of("architecture.md").partition("## The passes")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `(\w+)` \|", section) == ["import", *(item.name for item in PASSES)]


def test_the_excerpts_are_from_the_dumps_of_their_passes():
    blocks, dumps = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", page_of("architecture.md"))), {}
    model = onnx.parser.parse_model(blocks["onnx"])
    converter.convert(model, name="tiny", streaming=True, target="generic", dump_ir=dumps.__setitem__)
    assert dumps.keys() - blocks.keys() == {"roll", "recur", "rings", "prune"}
    for name in dumps.keys() & blocks.keys():
        assert [line for line in blocks[name].splitlines() if line.strip() not in dumps[name]] == []


def test_the_source_files_that_the_pages_name_exist():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    pattern = r"`((?:converter|frontends|midlevel_tosa|reactive|codegen)/[a-z_/.]*)`"
    named = {path for page in pages for path in re.findall(pattern, page.read_text("utf-8"))}
    assert (
        named and [path for path in named if not (ROOT / path).exists() and not (ROOT / "tests" / path).exists()] == []
    )
