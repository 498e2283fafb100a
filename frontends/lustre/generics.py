"""Nodes with compile-time parameters. Each set of values makes an ordinary node, which is checked as such.

    node halves(x: T^n; type T; const n; const first = n / 2) returns (a: T^first; b: T^(n - first))

`halves(v, first = 3)` with `v: float^8` names `first`, and takes `T = float` and `n = 8` from the type of `v`.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TypeAlias

import numpy as np

from frontends.lustre.scope import Scope, Static
from frontends.lustre.sources import in_library
from frontends.lustre.syntax import Expr, NodeDeclaration, Parameter, SourceError
from frontends.lustre.typing_rules import SCALARS, known, mistyped, spelled
from midlevel_tosa.errors import Location, Place, Refusal
from midlevel_tosa.ir import BOOL, I32, TensorType, Value

Bindings: TypeAlias = dict[str, Static | TensorType]


class CallError(Refusal):
    """A mistake of the caller's, found while its callee is built."""


def split_arguments(scope: Scope, node: NodeDeclaration, operands: Sequence[Expr]) -> tuple[list[Expr], Bindings]:
    """The streams, and the values of the arguments that read `name = value`. In brackets, that is a comparison."""
    names = [item.name for item in node.parameters if not item.is_type]
    streams: list[Expr] = []
    named: Bindings = {}
    for operand in operands:
        if not _is_named(operand):
            if _is_named(first := _leftmost(operand)) and first.operands[0].text in names:
                raise SourceError("this argument needs brackets", "Write name = (a and b).", operand.place)
            streams.append(operand)
            continue
        name, value = operand.operands
        if name.text not in names:
            hints = [f"Did you mean {near}?" for near in get_close_matches(name.text, names, 1)]
            remedy = " ".join([*hints, f"It has {', '.join(names) or 'none'}. Put a comparison in brackets."])
            raise SourceError(f"{node.name} has no parameter {name.text}", remedy, name.place)
        if name.text in named:
            raise SourceError(f"{name.text} is given twice", "Remove one.", name.place)
        named[name.text] = scope.static(value, f"the parameter {name.text} of {node.name}")
    return streams, named


def _is_named(expr: Expr) -> bool:
    return expr.kind == "binary" and expr.text == "=" and expr.operands[0].kind == "name" and not expr.bracketed


def _leftmost(expr: Expr) -> Expr:
    """`name = a and b` is read as `(name = a) and b`."""
    while expr.kind == "binary" and expr.text != "=" and not expr.bracketed:
        expr = expr.operands[0]
    return expr


def inferred(node: NodeDeclaration, arguments: Sequence[Value], named: Bindings) -> Bindings:
    """Adds the sizes and types that the arguments show. Whether all arguments then fit is checked later."""
    if len(arguments) != len(node.inputs):
        remedy = f"Its inputs are ({', '.join(x.name for x in node.inputs)}). Give parameters as name = value."
        raise mistyped(f"{node.name} cannot take {len(arguments)} values", remedy)
    bound, is_type = dict(named), {item.name: item.is_type for item in node.parameters}
    # An integer constant adapts to the others' type, so it has the last word.
    for port, x in sorted(zip(node.inputs, arguments, strict=True), key=lambda pair: pair[1].constant is not None):
        sizes, shape = port.type.operands[::-1], x.type.static_shape
        if len(sizes) > len(shape):
            problem = f"the input {port.name} of {node.name} has more axes than {spelled(x.type)}"
            raise mistyped(problem, "Give it a tensor, and write one element as [x].")
        if len(sizes) < len(shape) and port.type.text in SCALARS:
            problem = f"the input {port.name} of {node.name} has fewer axes than {spelled(x.type)}"
            raise mistyped(problem, "Call it for each row or channel, as x[0], x[1] and so on.")
        for size, length in zip(sizes, shape, strict=False):
            if size.kind == "name" and is_type.get(size.text) is False:
                bound.setdefault(size.text, np.asarray(length, I32))
        if is_type.get(port.type.text):
            bound.setdefault(port.type.text, TensorType(x.dtype, shape[len(sizes) :]))
    return bound


def key(bound: Mapping[str, Static | TensorType]) -> Hashable:
    return frozenset(
        (name, (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x) for name, x in bound.items()
    )


def choices(parameter: Parameter) -> list[str]:
    """The texts of a default such as `"htk" | "slaney"`."""
    texts, rest = [], parameter.default
    while rest and rest.kind == "binary" and rest.text == "|" and rest.operands[1].kind == "string":
        texts.append(rest.operands[1].text)
        rest = rest.operands[0]
    return [rest.text, *reversed(texts)] if texts and rest and rest.kind == "string" else []


def shown(value: Static) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return spelled(TensorType(value.dtype, value.shape)) if value.ndim else str(value[()]).lower()


def check_assertion(scope: Scope, call: Expr, is_generic: bool) -> list[str]:
    """`assert(condition, "problem", "remedy");`, where `{name}` in a text stands for that constant's value.

    `expect` is the same, but gives a warning instead of refusing.
    """
    texts = [x.text for x in call.operands[1:] if x.kind == "string"]
    if call.text not in ("assert", "expect") or not 1 <= len(texts) == len(call.operands) - 1 <= 2:
        remedy = 'Write x = f(...); or assert(n > 0, "what is wrong", "what to do");'
        raise SourceError("this is no equation and no assertion", remedy, call.place)
    with scope.at(call.place):
        if (condition := scope.one(call.operands[0])).dtype != BOOL:
            raise mistyped(f"an assertion's condition is {spelled(condition.type)}", "Give it a comparison.")
        if known(scope.b, condition, "an assertion's condition").all():
            return []

    def value(name: re.Match[str]) -> str:
        return shown(scope.static(Expr("name", call.place, text=name[1]), name[1]))

    problem, remedy, *_ = (re.sub(r"\{(\w+)\}", value, text) for text in (*texts, "Change the constants to suit."))
    if call.text == "expect":
        return [f"{problem}. {remedy}"]
    raise (CallError if is_generic else Refusal)(problem, remedy, Location(place=call.place))


@contextmanager
def called_at(name: str, call: Place) -> Iterator[None]:
    """Moves an error to the call if it is the caller's, or lies in the library. Any other names the call too."""
    try:
        yield
    except Refusal as refusal:
        problem, remedy, inner = refusal.problem, refusal.remedy, refusal.location.place
        if inner and not isinstance(refusal, CallError) and not in_library(inner):
            raise SourceError(problem, f"{remedy} {name} is called at {call}.", inner) from None
        raise SourceError(problem if in_library(call) else f"in {name}: {problem}", remedy, call) from None
