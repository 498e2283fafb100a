"""A sample of Arm's generated tests, for every operator that has any."""

import os
import random

import pytest

import converter
from tests.frontends import tosa_conformance as arm
from tests.frontends.test_tosa_files import FILES

pytestmark = pytest.mark.skipif(not os.environ.get("TOSA_TOOLS"), reason="set TOSA_TOOLS to tosa-tools' bin folder")


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tosa")
    arm.generate(folder, arm.GENERATED, f"--test-type both --maximum-tests 1 {arm.SMALLEST}")
    found = {}
    for test in arm.generate(folder, arm.TRANSFORMS, arm.TRANSFORMED):
        found.setdefault(arm.description(test)["test_details"]["operator"].lower(), []).append(test)
    return found


@pytest.mark.parametrize("operator", arm.GENERATED)
def test_arms_tests_pass_and_its_negative_ones_are_refused(operator, generated):
    """One valid test is read as a flatbuffer. Another is read as text, in either of MLIR's forms."""
    rng = random.Random(operator)
    first, second = rng.choices([test for test in generated[operator] if not arm.is_refused(test)], k=2)
    text = arm.as_text(second, *rng.choice([[], ["--mlir-print-op-generic"]]))
    found = {test.name: arm.failure(test) for test in generated[operator] if arm.is_refused(test) or test == first}
    found[f"{second.name} as text"] = arm.failure(second, "c" if rng.random() < 0.2 else "llvm", text)
    assert not {name: problem for name, problem in found.items() if problem}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.suffix)
def test_check_compares_with_the_reference_model(path):
    result = converter.check(converter.convert(path, emit=["llvm"]), frames=2)
    assert result.passed and "Arm's" in result.reference
