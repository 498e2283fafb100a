"""Finds the values in a loop's body that only count, and from them the number of iterations."""

from dataclasses import dataclass, field

from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has

_TRANSPARENT = ("reshape", "trunc", "floor")


@dataclass(frozen=True)
class Count:
    """The whole number start + step * k, in iteration k."""

    start: Dim
    step: int

    def at(self, iteration: Dim) -> Dim:
        return self.start + iteration * self.step

    def __add__(self, other: "Count") -> "Count":
        return Count(self.start + other.start, self.step + other.step)

    def __mul__(self, factor: int) -> "Count":
        return Count(self.start * factor, self.step * factor)

    def within(self, trips: Dim, low: Dim, high: Dim | None) -> bool:
        """Whether low <= count < high in every iteration, whatever the stream's length."""
        try:
            return all(end >= low and (high is None or end < high) for end in (self.start, self.at(trips - 1)))
        except Refusal:
            return False


@dataclass
class Bounds:
    """A condition first fails in the least of these iterations; if not `exact`, data may make it fail sooner."""

    iterations: list[Dim] = field(default_factory=list)
    exact: bool = True


def whole_number(value: Value) -> Dim | None:
    known = value.constant
    if known is None or known.size != 1 or value.dtype.kind == "b":
        return None
    number = known.item()
    return number if isinstance(number, Length) else int(number) if float(number).is_integer() else None


def _counts(value: Value) -> bool:
    """Narrow integers would wrap."""
    return all(dim == 1 for dim in value.shape) and value.dtype.itemsize >= 4


class Counters:
    """`graph` takes the carried values, and its first results are their next values."""

    def __init__(self, graph: Graph, initial: list[Value], trips: Dim | None = None) -> None:
        self._trips = trips
        self._carries = dict(zip(graph.arguments, zip(initial, graph.results, strict=False), strict=True))
        self._counts: dict[Value, Count] = {}
        for argument, (first, following) in self._carries.items():
            start, step = whole_number(first), _increment(argument, following)
            if start is not None and step is not None and _counts(argument):
                self._counts[argument] = Count(start, step)
        for op in graph.ops:
            if len(op.results) == 1 and _counts(op.result) and (count := self._derive(op)):
                self._counts[op.result] = count

    def of(self, value: Value) -> Count | None:
        number = whole_number(value)
        return self._counts.get(value) if number is None else Count(number, 0)

    def _derive(self, op: Operation) -> Count | None:
        if op.name == "select":
            holds = self._holds_throughout(op.operands[0])
            return None if holds is None else self.of(op.operands[1 if holds else 2])
        counts = [count for operand in op.operands if (count := self.of(operand))]
        if not counts or len(counts) < len(op.operands):
            return None
        first, last = counts[0], counts[-1]
        if op.name in (*_TRANSPARENT, "cast"):
            return first
        if has(op, Trait.ADDITIVE):
            return first + last * (1 if op.name == "add" else -1)
        if op.name == "negate":
            return first * -1
        if op.name == "mul" and not op.attrs["shift"]:
            for count, factor in ((first, last), (last, first)):
                if factor.step == 0 and isinstance(factor.start, int):
                    return count * factor.start
        return None

    def _difference(self, op: Operation) -> Count | None:
        left, right = (self.of(operand) for operand in op.operands)
        return left + right * -1 if left and right else None

    def _margin(self, condition: Value) -> Count | None:
        """A count that is positive exactly when a comparison holds."""
        op = condition.made_by("greater", "greater_equal")
        difference = self._difference(op) if op else None
        return difference + Count(int(op.name == "greater_equal"), 0) if op and difference else None

    def _holds_throughout(self, condition: Value) -> bool | None:
        margin = self._margin(condition)
        if margin is None or self._trips is None:
            return None
        if (margin * -1).within(self._trips, 0, None):
            return False
        return True if margin.within(self._trips, 1, None) else None

    def bounds(self, condition: Value, seen: frozenset[Value] = frozenset()) -> Bounds:
        if condition.constant is not None:
            return Bounds([] if condition.constant.all() else [0])
        if condition in seen:
            return Bounds()  # a flag that feeds itself fails no sooner than its other terms
        if condition in self._carries:
            first, following = self._carries[condition]
            now, later = self.bounds(first), self.bounds(following, seen | {condition})
            return Bounds(now.iterations + [bound + 1 for bound in later.iterations], now.exact and later.exact)
        if op := condition.made_by("reshape", "logical_and"):
            parts = [self.bounds(operand, seen) for operand in op.operands]
            return Bounds([bound for part in parts for bound in part.iterations], all(part.exact for part in parts))
        margin = self._margin(condition)
        if negation := condition.made_by("logical_not"):
            if opposite := self._margin(negation.operands[0]):
                margin = opposite * -1 + Count(1, 0)
            elif (equal := negation.operands[0].made_by("equal")) and (gap := self._difference(equal)):
                closing = gap * -gap.step
                margin = closing if abs(gap.step) == 1 and closing.within(1, 0, None) else None
        if margin is None or margin.step >= 0:
            return Bounds(exact=margin is not None and margin.within(1, 1, None))
        bound = -(margin.start // margin.step)
        return Bounds([bound if isinstance(bound, Length) else max(bound, 0)])


def _increment(argument: Value, following: Value) -> int | None:
    """The constant that one iteration adds to a carried value."""
    total = 0
    while following is not argument:
        op = following.made_by("add", "sub", "reshape")
        if op is None:
            return None
        following = op.operands[0]
        if op.name != "reshape":
            amount = whole_number(op.operands[1])
            if amount is None and op.name == "add":
                following, amount = op.operands[1], whole_number(op.operands[0])
            if not isinstance(amount, int):
                return None
            total += amount if op.name == "add" else -amount
    return total
