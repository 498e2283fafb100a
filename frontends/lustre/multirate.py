"""Reads the multi-rate operators, periods and latency bounds. reactive/phases gives them their meaning."""

from frontends.lustre.scope import Scope
from frontends.lustre.syntax import Expr, SourceError
from frontends.lustre.typing_rules import known, mistyped, same
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import Value
from reactive.phases import operators as ops

CALLS = {"delay": "delay(ticks, x)", "buffer": "buffer(x)", "current": "current(ratio, first, x)"}
"""These are no keywords, so variables and nodes may have their names."""


def expression(scope: Scope, expr: Expr, *operands: Expr) -> list[Value]:
    b, name = scope.b, expr.text
    match name, operands:
        case "delay", [ticks, x]:
            return _links(scope, ops.DELAY, x, ticks=_count(scope, ticks, "a delay", 0))
        case "buffer", [x]:
            return _links(scope, ops.BUFFER, x)
        case "when", [x, index, ratio]:
            count = _count(scope, ratio, "a ratio", 1)
            return _links(scope, ops.WHEN, x, ratio=count, index=_count(scope, index, "the index", 0, count - 1))
        case "when?", [x, ratio]:
            return _links(scope, ops.OPEN_WHEN, x, ratio=_count(scope, ratio, "a ratio", 1))
        case "current" | "current?", [ratio, first, x]:
            count, pairs = _count(scope, ratio, "a ratio", 1), _pairs(scope, first, x, name)
            pairs = [[b.const(known(b, start, f"the first value of `{name}`")), then] for start, then in pairs]
            return [b.op(f"phase.{name}", *pair, ratio=count) for pair in pairs]
        case _, [first, x] if name.startswith("fby?"):
            bound = Expr("int", expr.place, text=name.removeprefix("fby?")[:18] or "1")
            most = _count(scope, bound, "the bound of `fby?`", 1)
            return [b.op(ops.OPEN_FBY, *pair, most=most) for pair in _pairs(scope, first, x, name)]
    usage = CALLS[name.rstrip("?")].replace(name.rstrip("?"), name)
    raise mistyped(f"{name} cannot take {len(operands)} values", f"Write {usage}.")


def declare_clock(scope: Scope, variable: Value, clock: Expr) -> None:
    """`:: [phase, period]`, where the phase may be left open."""
    *given, last = clock.operands
    period = _count(scope, last, "a period", 1)
    phase = _count(scope, given[0], "the phase", 0, period - 1) if given else None
    with scope.at(clock.place):
        scope.b.build(ops.CLOCK, [variable], {"period": period, "phase": phase})


def bound_latency(scope: Scope, bound: Expr, node: str) -> None:
    call, most = bound.operands
    if call.text != "latency" or len(call.operands) < 2:
        raise SourceError("this is no equation and no latency bound", "Write latency(a, b, c) <= 4;", call.place)
    for name in call.operands:
        if name.kind != "name" or name.text not in scope.variables:
            raise SourceError("a latency's chain is made of variables", "Name one of this node's.", name.place)
    with scope.b.at(Location("latency", node, call.place)):
        attrs = {"most": _count(scope, most, "a latency", 0, 1 << 20)}
        scope.b.build(ops.LATENCY, scope.all(call.operands), attrs)


def _links(scope: Scope, name: str, operand: Expr, **attrs: int) -> list[Value]:
    return [scope.b.op(name, x, **attrs) for x in scope.values(operand)]


def _pairs(scope: Scope, first: Expr, then: Expr, name: str) -> list[list[Value]]:
    return [list(same(scope.b, pair, f"`{name}`")) for pair in scope.pairs(first, then, f"`{name}`")]


def _count(scope: Scope, expr: Expr, what: str, least: int, most: int = ops.MAX_PERIOD) -> int:
    if (number := scope.number(expr, what, least)) > most:
        raise SourceError(f"{what} cannot be {number}", f"Give {least} to {most}.", expr.place)
    return number
