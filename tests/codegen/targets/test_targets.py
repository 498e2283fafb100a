"""A target is one module, and the user's choices are apart from it."""

import subprocess
import sys

import pytest

from codegen import targets
from codegen.policy import Policy


@pytest.mark.parametrize("name", targets.PROCESSORS)
def test_a_target_has_its_file_s_name(name):
    target = targets.resolve(name)
    assert target.name == name
    assert not target.bare_metal or target.board


def test_names_come_in_a_natural_order():
    assert targets.NAMES[:2] == ("host", "generic")
    assert targets.NAMES.index("cortex-m7") < targets.NAMES.index("cortex-m33")


def test_an_unknown_target_is_told_the_names():
    with pytest.raises(ValueError, match="the targets are host, generic"):
        targets.resolve("cortex_m4")


def test_listing_the_names_loads_no_compiler():
    code = "import sys, codegen.targets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "llvmlite", "codegen.targets.description"} & set(loaded)


def test_memory_is_spent_only_for_speed_and_where_there_is_plenty():
    large, small = targets.resolve("aarch64"), targets.resolve("cortex-m4")
    assert Policy.of(large) == Policy(spends_memory=True)
    assert Policy.of(small, weights="float16") == Policy(half_weights=True)
    assert (
        Policy.of(large, "size")
        == Policy.of(small, "size")
        == Policy(unrolls=False, spends_flash=False, spends_workspace=False, runs_blocks=False)
    )
