"""Programs written against a release import from where its modules then were."""

import importlib
import subprocess
import sys

import pytest

from converter import _released


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("converter.loaded", "DeviceError"),
        ("converter.loaded", "LoadedModel"),
        ("converter.runners.emulated", "emulated_runners"),
        ("converter.benchmark", "bench_per_layer"),
        ("converter.profiling.on_host", "time_kernel"),
        ("converter.conversion", "convert"),
        ("converter.firmware.budgets", "Usage"),
        ("converter.firmware.vectors", "make_vectors"),
        ("converter.runners.boards", "Board"),
        ("converter.options", "UsageError"),
        ("converter.report", "render"),
    ],
)
def test_a_released_name_is_the_same_object_as_in_its_present_home(path, name):
    found = getattr(importlib.import_module(path), name)
    assert found is getattr(sys.modules[found.__module__], name)


def test_every_moved_module_is_loaded_once():
    for old, new in _released.MOVED.items():
        assert importlib.import_module(f"converter.{old}") is importlib.import_module(new)


def test_an_old_name_is_an_attribute_without_an_import():
    code = "import converter; print(converter.loaded.DeviceError.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "DeviceError\n"


def test_a_module_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("converter.runners.nothing")
