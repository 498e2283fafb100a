"""The cost model: about how many instructions a function runs, from its loops and primitives.

Each loop's body is counted for its middle turn, which for a window is one away from the padding.
"""

from codegen.loops.expr import INDEX, Expr, Load, Op, Var, apply, children, const, index, number
from codegen.loops.function import For, Function, If, Let, Statement, Store, While, expressions

_FREE = ("offset", "convert", "bitcast", "pin", "fence")
_LOOP, _CALL = 2, 8


def instructions(function: Function) -> int:
    return round(_block(function.body, {}) + (0 if function.inline else _CALL + len(function.parameters)))


def _block(body: list[Statement], known: dict[Expr, Expr]) -> float:
    total = 0.0
    for statement in body:
        total += sum(map(_expression, expressions(statement))) + isinstance(statement, Store | If)
        match statement:
            case Let(var, value, mutable=False):
                known[var] = _folded(value, known)
            case For(var, start, stop, step, inner):
                first, last = (number(_folded(bound, known)) for bound in (start, stop))
                turns = range(int(first or 0), int(step if last is None else last), step)
                known[var] = index(turns[len(turns) // 2] if turns else 0)
                total += len(turns) * (_block(inner, known) + _LOOP)
            case If(condition, then, otherwise):
                costs, side = (_block(otherwise, known), _block(then, known)), number(_folded(condition, known))
                total += max(costs) if side is None else costs[bool(side)]
            case While(_, inner):
                total += _block(inner, known)
    return total


def _expression(expr: Expr) -> int:
    """Addresses are mostly part of the instructions that use them."""
    own = isinstance(expr, Load) or (isinstance(expr, Op) and expr.name not in _FREE and expr.type != INDEX)
    return own + sum(map(_expression, children(expr)))


def _folded(expr: Expr, known: dict[Expr, Expr]) -> Expr:
    """An index or a condition as a constant, if the loops' positions decide it."""
    if isinstance(expr, Var):
        return known.get(expr, expr)
    if not isinstance(expr, Op) or len(expr.args) != 2 or (expr.type != INDEX and expr.type.dtype.kind != "b"):
        return expr
    a, b = (_folded(arg, known) for arg in expr.args)
    if number(a) is None or number(b) is None:
        return expr
    return const(bool(number(a) and number(b)), expr.type) if expr.name == "and" else apply(expr.name, a, b)
