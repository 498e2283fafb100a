"""Checks that nothing depends on what `pre` gives on its first tick.

An expression is either always defined, or defined on all but the first tick of its clock. `->` turns the second into
the first. Whatever would carry the gap to another tick, or out of the node, needs the first.
"""

from collections.abc import Container, Iterator

from frontends.lustre.syntax import Expr, NodeDeclaration, SourceError


def check_initialisation(node: NodeDeclaration, with_memory: Container[str]) -> None:
    """`with_memory` names the functions that may keep their arguments."""
    definitions = dict(_definitions(node))
    gaps: dict[str, Expr] = {}
    while found := {name: pre for name, x in definitions.items() if name not in gaps and (pre := _gap(x, gaps))}:
        gaps |= found
    needs = [(Expr("name", x.place, text=x.name), f"the output {x.name}") for x in node.outputs]
    needs += [(x.clock[0], "a clock") for x in (*node.outputs, *node.locals) if x.clock]
    needs += [need for equation in node.equations for need in _needs(equation.value, with_memory)]
    for expr, user in needs:
        if pre := _gap(expr, gaps):
            problem = f"initialisation error: this `pre` has no value on the first tick, and {user} depends on it"
            raise SourceError(problem, "Give it one with `->`, or use `fby`.", pre.place)


def _definitions(node: NodeDeclaration) -> Iterator[tuple[str, Expr]]:
    for equation in node.equations:
        value, count = equation.value, len(equation.targets)
        parts = value.operands if value.kind == "tuple" and len(value.operands) == count else [value] * count
        yield from zip((target.text for target in equation.targets), parts, strict=True)


def _gap(expr: Expr, gaps: dict[str, Expr]) -> Expr | None:
    """The `pre` that leaves the expression undefined on its first tick."""
    if expr.kind == "pre":
        return expr
    if expr.kind == "name":
        return gaps.get(expr.text)
    operands = expr.operands[:1] if expr.kind == "binary" and expr.text in ("->", "fby") else expr.operands
    return next((pre for operand in operands if (pre := _gap(operand, gaps))), None)


def _needs(expr: Expr, with_memory: Container[str]) -> Iterator[tuple[Expr, str]]:
    """The parts that must always be defined, each with what uses it."""
    if expr.kind in ("pre", "merge", "condact", "reset"):
        yield from ((operand, f"a `{expr.kind}`") for operand in expr.operands)
    elif expr.kind == "rate":
        yield from ((operand, f"a `{expr.text}`") for operand in expr.operands)
    elif expr.kind in ("when", "when_not"):
        yield expr.operands[1], "a clock"
    elif expr.kind == "binary" and expr.text == "fby":
        yield expr.operands[1], "a `fby`"
    elif expr.kind == "call" and expr.text in with_memory:
        yield from ((operand, f"an input of {expr.text}") for operand in expr.operands)
    for operand in expr.operands:
        yield from _needs(operand, with_memory)
