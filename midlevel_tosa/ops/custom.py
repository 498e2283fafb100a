"""A call of a function that the user defines: in C for generated code, in Python for the interpreters.

    b.build("custom", operands, {"function": "my_filter", "types": (TensorType(F32, (8,)),)})

It has no `evaluate`, so it is never folded or merged with its twin. A call whose results nothing needs is dropped.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import Array, Operation, TensorType
from midlevel_tosa.ops.definition import define

Functions: TypeAlias = Mapping[str, Callable[..., Any]]
"""Each takes an array for each input, then the call's attributes if it has any, and gives an array or a tuple."""

_functions: ContextVar[Functions | None] = ContextVar("functions", default=None)


@contextmanager
def defined(functions: Functions) -> Iterator[None]:
    """Gives the interpreters these functions."""
    token = _functions.set({**(_functions.get() or {}), **functions})
    try:
        yield
    finally:
        _functions.reset(token)


def _custom_type(op: Operation) -> list[TensorType]:
    """`function` is a C name and `types` are the results'. `attributes` are bytes that the function gets as they are.

    `domain` only travels with the operation, for TOSA files.
    """
    name, types = op.attrs["function"], list(op.attrs["types"])
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise Refusal(f"{name!r} cannot name a C function", "Use letters, digits and underscores.")
    require(types, f"the function {name} has no result")
    if not all(type.is_static for type in (*types, *(x.type for x in op.operands))):
        raise Refusal(f"the function {name} needs fixed shapes", "Fix the length with --input-shape.")
    return types


def checked_results(name: str, results: Any, types: Sequence[TensorType]) -> list[Array]:
    """What a Python function gave, as arrays of these types."""
    arrays = [np.asarray(item) for item in (results if isinstance(results, tuple) else [results])]
    if [array.shape for array in arrays] != [type.shape for type in types]:
        found, expected = ([list(item.shape) for item in items] for items in (arrays, types))
        raise ValueError(f"{name} gave the shapes {found}, not {expected}")
    return [array.astype(type.dtype) for array, type in zip(arrays, types, strict=True)]


def call(op: Operation, *operands: Array) -> list[Array]:
    name, attributes = op.attrs["function"], op.attrs["attributes"]
    function = (_functions.get() or {}).get(name)
    if function is None:
        raise Refusal(f"the function {name} is not defined", "Give it as a Python function.", op.location)
    results = function(*(np.array(x) for x in operands), *([attributes] if attributes else []))
    return checked_results(name, results, op.attrs["types"])


define("custom", _custom_type, defaults={"attributes": b"", "domain": ""})
