"""Keeps the import paths of earlier releases working: each old name gives the very module that has moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGES = {
    "artifacts": "depfile exporting files leftovers manifest phasing summary tuning_file",
    "execution": "linking loaded main_loop recordings runners running signals timing",
    "validation": "arbitration checking comparing divergence references workload",
    "measurement": "benchmark inspection profiling tuning",
}
MOVED = {
    **{old: f"converter.{new}.{old}" for new, names in _PACKAGES.items() for old in names.split()},
    "conversion": "converter.api",
    "firmware": "converter.artifacts",
    "firmware.self_test": "converter.validation.self_test",
    "firmware.vectors": "converter.validation.vectors",
    "runners.boards": "codegen.targets.board",
    "work": "reactive.work",
}
"""The old name of a module or package under `converter`, and its new name."""


class Forwarder:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "converter":  # every import of the process comes by here
            return None
        moved = max((key for key in MOVED if f"{old}.".startswith(f"{key}.")), key=len, default=None)
        if not moved:
            return None
        return ModuleSpec(name, self, loader_state=MOVED[moved] + old.removeprefix(moved))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
