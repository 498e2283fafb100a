"""A target is one module, and the user's choices are apart from it."""

import subprocess
import sys
from pathlib import Path

import pytest

from codegen import targets
from codegen.policy import Policy


@pytest.mark.parametrize("name", targets.PROCESSORS)
def test_a_target_has_its_file_s_name(name):
    target = targets.resolve(name)
    assert target.name == name
    assert not target.bare_metal or target.board


@pytest.mark.parametrize(
    ("chip", "flags"),
    [  # as in the build files of the Pico SDK, Zephyr, STM32duino and ESP-IDF
        ("rp2040", "-mcpu=cortex-m0plus -mthumb"),
        ("rp2350", "-mcpu=cortex-m33 -mthumb -mfloat-abi=softfp -mfpu=fpv5-sp-d16"),
        ("nrf5340", "-mcpu=cortex-m33 -mthumb -mfloat-abi=hard -mfpu=fpv5-sp-d16"),
        ("stm32f4", "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"),
        ("stm32wl", "-mcpu=cortex-m4 -mthumb -mfloat-abi=soft"),
        ("esp32c3", "-march=rv32imc -mabi=ilp32"),
        ("esp32p4", "-march=rv32imafc -mabi=ilp32f"),
        ("raspberry-pi-4", ""),
    ],
)
def test_a_chip_has_its_sdk_s_flags(chip, flags):
    assert " ".join(targets.resolve(chip).cflags) == flags


def test_every_chip_stands_for_a_target():
    assert len(set(targets.NAMES)) == len(targets.NAMES)
    for chip in targets.CHIPS:
        assert targets.resolve(chip).name in targets.PROCESSORS
    assert targets.resolve("rp2040").title == "rp2040 (cortex-m0plus)"


def test_every_cortex_m_with_an_fpu_comes_as_softfp():
    cores = [targets.resolve(name) for name in targets.PROCESSORS if name.startswith("cortex-m")]
    hard = {f"{target.name}-softfp" for target in cores if target.triple.endswith("hf")}
    assert hard == {target.name for target in cores if "-mfloat-abi=softfp" in target.cflags}


def test_the_docs_list_every_name():
    page = (Path(__file__).parents[3] / "docs/targets.md").read_text()
    assert [name for name in targets.NAMES if f"`{name}`" not in page] == []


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
