from pathlib import Path

from frontends import catalog


def test_the_tables_of_layers_and_operators_are_current():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")
    assert page == catalog.refreshed(page), "Run `make docs`."
