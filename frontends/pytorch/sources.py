"""Recognises PyTorch's objects without importing it."""

import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class WithExamples:
    """A module says nothing of its inputs, so it comes with the arguments of one call."""

    module: Any
    inputs: Any
    """One tensor, a tuple or list of arguments, or a dictionary of keyword arguments."""
    dynamic_shapes: Any = None
    """As `torch.export.export` takes them."""


def _is_instance(source: object, package: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(package), name, ()))


def is_module(source: object) -> bool:
    """On its torch back end, a Keras model is a module too."""
    return _is_instance(source, "torch.nn", "Module") and not _is_instance(source, "keras", "Model")


def is_program(source: object) -> bool:
    return _is_instance(source, "torch.export", "ExportedProgram")


def is_live_model(source: object) -> bool:
    return isinstance(source, WithExamples) or is_module(source) or is_program(source)
