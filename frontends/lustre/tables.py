"""Built-in functions that run in Python at compile time, for tables that need float64 or a loop.

A module lists them in its `TABLES`. Each parameter is annotated `int`, `float`, `bool`, `str` or `Array`, or a union of
those. A result is a number or an array, or a tuple of them. Floats become `float`, and a Python integer an `int`;
integer arrays keep their type. A function refuses bad values with `Refusal`, which is given the call's place.
"""

import inspect
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, get_args

import numpy as np

from frontends.lustre import audio_tables, micro_tables
from frontends.lustre.generics import shown
from frontends.lustre.scope import Static
from frontends.lustre.typing_rules import mistyped
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I32, Value

_MODULES = (audio_tables, micro_tables)  # each module of tables is registered here
TABLES: dict[str, Callable[..., Any]] = {table.__name__: table for module in _MODULES for table in module.TABLES}

_SCALARS = {int: ("iu", "an integer"), float: ("fiu", "a number"), bool: ("b", "true or false")}


def computed(b: Builder, name: str, arguments: Sequence[Static]) -> list[Value]:
    signature = inspect.signature(TABLES[name], eval_str=True)
    try:
        given = signature.bind(*arguments).arguments
    except TypeError:
        usage = f"Write {name}({', '.join(signature.parameters)})."
        raise mistyped(f"{name} cannot take {len(arguments)} values", usage) from None
    results = TABLES[name](*(_argument(name, signature.parameters[key], x) for key, x in given.items()))
    return [_constant(b, x) for x in (results if isinstance(results, tuple) else (results,))]


def _argument(name: str, parameter: inspect.Parameter, x: Static) -> Any:
    annotation, wanted = parameter.annotation, []
    for kind in get_args(annotation) if isinstance(annotation, UnionType) else (annotation,):
        if kind in _SCALARS:
            if not isinstance(x, str) and not x.ndim and x.dtype.kind in _SCALARS[kind][0]:
                return kind(x)
            wanted.append(_SCALARS[kind][1])
        elif isinstance(x, str) if kind is str else not isinstance(x, str) and x.ndim:
            return x
        else:
            wanted.append("a text" if kind is str else "a tensor")
    raise mistyped(f"{parameter.name} of {name} cannot be {shown(x)}", f"Give {' or '.join(wanted)}.")


def _constant(b: Builder, x: Any) -> Value:
    array = np.asarray(x)
    is_int = type(x) is int and np.iinfo(I32).min <= x <= np.iinfo(I32).max
    return b.const(array, F32 if array.dtype.kind == "f" else I32 if is_int else array.dtype)
