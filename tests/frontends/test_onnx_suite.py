"""Holds the list of ONNX's node tests that pass through compiled code."""

from pathlib import Path

import pytest

from tests.frontends import onnx_suite

LISTED = onnx_suite.PASSES.read_text().split()
PARTS = 8


@pytest.mark.parametrize("part", range(PARTS))
def test_the_listed_cases_pass(part):
    outcomes = {name: onnx_suite.outcome(onnx_suite.cases()[name]) for name in LISTED[part::PARTS]}
    assert {name: result for name, result in outcomes.items() if result[0] != "passed"} == {}


def test_the_other_cases_are_refused():
    """If one now passes, list it: python -m tests.frontends.onnx_suite --new --update."""
    outcomes = {name: onnx_suite.outcome(case) for name, case in onnx_suite.cases().items() if name not in LISTED}
    assert {name: result for name, result in outcomes.items() if result[0] != "refused"} == {}


def test_the_docs_give_the_count():
    text = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    assert f"{len(LISTED):,} of the {len(onnx_suite.cases()):,} cases pass" in text
