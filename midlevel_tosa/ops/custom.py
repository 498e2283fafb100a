"""A call of a function that the user defines: in C for generated code, in Python for the interpreters.

    b.build("custom", operands, {"function": "my_filter", "types": (TensorType(F32, (8,)),)})

It has no `evaluate`, so it is never folded or merged with its twin. A call whose results nothing needs is dropped.

With the attribute `opencl`, the function is a kernel in that source. A region, if there is one, says what it computes.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import Array, Operation, TensorType, types_of
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import define

Functions: TypeAlias = Mapping[str, Callable[..., Any]]
"""Each takes an array for each input, then the call's attributes if it has any, and gives an array or a tuple."""

KERNELS = "__clkernel"
"""Among the functions, the one that runs any OpenCL kernel without a region. It takes the operation first."""
MAX_WORK_ITEMS = (1 << 31) - 1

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
    if is_kernel(op):
        _check_kernel(op)
    return types


def is_kernel(op: Operation) -> bool:
    return op.name == "custom" and bool(op.attrs["opencl"])


def _check_kernel(op: Operation) -> None:
    whole, group, local = op.attrs["global_size"], op.attrs["local_size"], op.attrs["local_types"]
    require(1 <= len(whole) <= 3 and len(group) in (0, len(whole)), "a work size has one to three dimensions")
    require(all(isinstance(size, int) and size > 0 for size in whole + group), "a work size is a positive number")
    require(all(isinstance(type, TensorType) and type.is_static for type in local), "local memory has a fixed type")
    require(not op.attrs["attributes"], "a kernel takes no attributes")
    signature = types_of(op.operands), list(op.attrs["types"])
    fits = all((types_of(body.arguments), types_of(body.results)) == signature for body in op.regions)
    require(fits, "a kernel's body has the kernel's types")
    if math.prod(whole) > MAX_WORK_ITEMS:
        raise Refusal(f"the global work size {list(whole)} is too large", "Stay below 2^31 work items.")
    if any(size % part for size, part in zip(whole, group, strict=False)):
        problem = f"the local work size {list(group)} does not divide the global one, {list(whole)}"
        raise Refusal(problem, "Change one of them, or leave the local size to OpenCL.")


def checked_results(name: str, results: Any, types: Sequence[TensorType]) -> list[Array]:
    """What a Python function gave, as arrays of these types."""
    arrays = [np.asarray(item) for item in (results if isinstance(results, tuple) else [results])]
    if [array.shape for array in arrays] != [type.shape for type in types]:
        found, expected = ([list(item.shape) for item in items] for items in (arrays, types))
        raise ValueError(f"{name} gave the shapes {found}, not {expected}")
    return [array.astype(type.dtype) for array, type in zip(arrays, types, strict=True)]


def call(op: Operation, *operands: Array, regions: Sequence[Callable[..., list[Array]]] = ()) -> list[Array]:
    name, attributes = op.attrs["function"], op.attrs["attributes"]
    if regions:
        return regions[0](operands)
    function = (_functions.get() or {}).get(KERNELS if is_kernel(op) else name)
    if function is None:
        raise Refusal(f"the function {name} is not defined", "Give it as a Python function.", op.location)
    if is_kernel(op):
        return list(function(op, *operands))
    results = function(*(np.array(x) for x in operands), *([attributes] if attributes else []))
    return checked_results(name, results, op.attrs["types"])


define(
    "custom",
    _custom_type,
    attrs={
        "function": required(str),
        "types": required(tuple),
        "attributes": optional(bytes, b""),
        "domain": optional(str, ""),
        "opencl": optional(str, ""),
        "global_size": optional(tuple, ()),
        "local_size": optional(tuple, ()),
        "local_types": optional(tuple, ()),
        "instance": optional(object, None),  # an automaton's: code generation puts its code in the call's place
    },
)
