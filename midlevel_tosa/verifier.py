"""Checks a graph's invariants. A failure here is a bug in a pass, never a fault of the model."""

from collections.abc import Callable

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, types_of
from midlevel_tosa.ops import attributes, definition


class VerificationError(Exception):
    pass


def verify(graph: Graph, may_look_ahead: Callable[[Operation, int], bool] = lambda op, operand: False) -> None:
    """Every value is defined once and before its use, regions are isolated, and attributes and types follow the rules.

    `may_look_ahead` names the operands, such as the second of a `fby`, that may be defined later.
    """
    everything = {*graph.arguments, *(result for op in graph.ops for result in op.results)}
    defined = set(graph.arguments)
    for op in graph.ops:
        for index, operand in enumerate(op.operands):
            if operand not in (everything if may_look_ahead(op, index) else defined):
                raise VerificationError(f"{op} uses {operand} before its definition")
        if any(result.op is not op or result in defined for result in op.results):
            raise VerificationError(f"{op} does not own its results")
        try:
            attributes.check(op.name, definition(op).attrs, op.attrs)
            expected = definition(op).infer(op)
        except attributes.WrongAttribute as error:
            raise VerificationError(f"{op}: {error}") from None
        except Refusal as refusal:
            raise VerificationError(f"{op}: {refusal.problem}") from None
        if expected != types_of(op.results):
            raise VerificationError(f"{op} gives {op.results}, but its rule says {expected}")
        for region in op.regions:
            verify(region)
        defined.update(op.results)
    if missing := [result for result in graph.results if result not in defined]:
        raise VerificationError(f"the results {missing} are not defined")
