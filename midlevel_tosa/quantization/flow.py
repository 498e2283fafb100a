"""What the graph itself says of its values, which no calibration could: a recording is short, and a stream is not.

total = total + x               grows for ever, and so does all that is made from it, until a count divides it
c = gate * c + x                adds up its own rounding errors
sqrt(mean(x * x) + eps)         a square has twice the bits of its root
softmax(scores + mask)          -1e9 means "very low", and must not set the scale
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from midlevel_tosa.ir import F32, I64, Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.reduction import MASKED
from midlevel_tosa.quantization.state import CALL, READ, WRITE

FILLS = ("value", "fill", "initial")
"""The attributes in which an operator that moves elements has those that it adds."""
POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}
_COPIES = ("select", "gather", "scatter", "dynamic_slice", "cyclic_slice", "dynamic_update")
_SUMS = ("add", "sub", "reduce_sum")
_SLOW_DECAY = 0.99  # a state that keeps more than this may still be growing when a recording ends
_LARGE_TABLE = 4096
_LOGARITHM = 1 / 64  # grows more slowly than any power, but still for ever

_Edges: TypeAlias = Callable[[Value], list[Value]]


def floats(values: Iterable[Value]) -> list[Value]:
    return [x for x in values if x.dtype == F32]


def is_move(op: Operation | None) -> bool:
    """Whether each element of its result is one of its float operands', or a constant. It works in any format."""
    if op and op.name == "take" and (table := op.operands[0].constant) is not None and table.size >= _LARGE_TABLE:
        return bool(table.min() <= MASKED)  # any other is worth a format of its own
    return op is not None and (has(op, Trait.MOVES, Trait.SAMPLES, Trait.SELECTS) or op.name in _COPIES)


def keeps_channels(op: Operation, index: int) -> bool:
    """Whether the last axis of an operand is the result's."""
    x, y = op.operands[index], op.result
    if not x.rank or x.shape[-1:] != y.shape[-1:]:
        return False
    if has(op, Trait.SAMPLES):
        return x.rank > 1 or not has(op, Trait.MEMORY)  # a delay line runs along axis 0
    return definition(op).axis(op, index, x.rank - 1) == y.rank - 1 or (op.name == "reshape" and y.rank > 0)


def power_of(op: Operation) -> float | None:
    if op.name == "pow" and (exponent := op.operands[1].constant) is not None:
        return float(exponent.flat[0])
    return POWERS.get(op.name)


@dataclass(frozen=True)
class Cycle:
    """The values through which a state gets to its own next value, with no layer or activation between."""

    state: Value
    values: set[Value]
    is_blend: bool
    """Whether it may be a GRU's, whose gate takes from the state as much as it lets in."""
    lasts: bool
    """Whether no window's end restarts it."""
    is_endless_sum: bool


class Flow:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.ops = graph, list(graph.walk())
        self.links: defaultdict[Value, list[Value]] = defaultdict(list)
        """The values that become this one unchanged, across a region's boundary or from one tick to the next."""
        self._states: dict[Value, bool] = {}  # whether each lasts for ever
        self.states = {op.attrs["key"]: op.result for op in self.ops if op.name == READ}
        self._link(graph, lasts=True)
        self.users: defaultdict[Value, list[Operation | Value | None]] = defaultdict(list)
        """The operations that read a value, and the values that it is linked to. None stands for an output."""
        for op in (op for op in self.ops if not op.regions and op.name not in (READ, WRITE)):
            for x in dict.fromkeys(op.operands):
                self.users[x].append(op)
        for target, sources in list(self.links.items()):
            for x in sources:
                self.users[x].append(target)
        for x in graph.results:
            self.users[x].append(None)
        made = (x for op in self.ops for x in (*(x for body in op.regions for x in body.arguments), *op.results))
        self.values = [x for x in floats([*graph.arguments, *made]) if x.constant is None]

    def _link(self, graph: Graph, lasts: bool) -> None:
        for op in graph.ops:
            pairs: list[tuple[Value, Value]] = []
            if op.name in (READ, WRITE):
                pairs.append((op.operands[0], self.states[op.attrs["key"]]))
                self._states[self.states[op.attrs["key"]]] = lasts
            for body in op.regions:
                self._link(body, lasts and not (op.name == CALL and op.attrs["restarts"]))
                pairs += zip(op.operands[len(op.operands) - len(body.arguments) :], body.arguments, strict=True)
                pairs += zip(body.results, op.results, strict=False)
                carries = body.arguments[: op.attrs.get("carries", 0)]
                pairs += zip(body.results, carries, strict=False)
                self._states |= dict.fromkeys(carries, False)
            for source, target in pairs:
                self.links[target] += [source] * (source.dtype == F32)

    def is_shared(self, x: Value) -> bool:
        """Whether it has several readers. Those that each take some of its channels, as gates do, count as one."""
        users = self.users[x]
        return len(users) > 1 and not all(
            isinstance(op, Operation) and op.name == "slice" and not keeps_channels(op, 0) for op in users
        )

    def _through(self, *names: str) -> _Edges:
        """From a value to its sources, through moves, links and these operators."""

        def sources(x: Value) -> list[Value]:
            if x.op and (is_move(x.op) or x.op.name in names):
                return floats(x.op.operands)
            return self.links.get(x, [])

        return sources

    def _onwards(self, sources: _Edges) -> _Edges:
        targets = defaultdict(list)
        for y in self.values:
            for x in sources(y):
                targets[x].append(y)
        return lambda x: targets[x]

    @cached_property
    def cycles(self) -> list[Cycle]:
        sources = self._through(*_SUMS, "negate", "mul")
        targets, found = self._onwards(sources), []
        for state in floats(self._states):
            values = ancestors([state], sources) & ancestors([state], targets)
            ops = [x.op for x in values if x.op]
            factors = [x.constant for op in ops if op.name == "mul" for x in op.operands if x not in values]
            if not factors and not any(op.name in _SUMS or op.name == "mul" for op in ops):
                continue  # a shift register
            is_gated = any(op.name == "mul" and all(x.constant is None for x in op.operands) for op in ops)
            forgets = is_gated or any(factor is not None and np.abs(factor).max() < _SLOW_DECAY for factor in factors)
            lasts = any(self._states.get(x) for x in values)
            found.append(Cycle(state, values, is_gated and self._is_blend(values), lasts, lasts and not forgets))
        return found

    def _is_blend(self, cycle: set[Value]) -> bool:
        """Whether all its terms and gates are bounded. An LSTM's are too, but its cell is not, so a tanh reads it."""
        if any(isinstance(op, Operation) and op.name == "tanh" for x in cycle for op in self.users[x]):
            return False
        inner = self._through(*_SUMS, "negate", "mul")

        def sources(x: Value) -> list[Value]:
            return [] if x.made_by("clamp") else inner(x)

        ends = (x for x in ancestors(list(cycle), sources) if not sources(x) and x.constant is None)
        return all(x.op and x.op.name in ("tanh", "sigmoid", "clamp") for x in ends)

    @cached_property
    def growth(self) -> dict[Value, float]:
        """The values whose size goes with a power of the stream's length, and that power."""
        sums = {x for cycle in self.cycles if cycle.is_endless_sum for x in cycle.values}
        found: dict[Value, float] = dict.fromkeys(sums, 1)
        for _ in range(2):  # the second time, with what was fed back
            for y in (y for y in self.values if y not in sums):
                if degree := self._degree(y, found):
                    found[y] = degree
        return found

    def _degree(self, y: Value, known: dict[Value, float]) -> float:
        op = y.op
        if op and op.name == "cast":
            return float(self._is_position(op))
        if op and op.name == "log":
            return _LOGARITHM * (op.operands[0] in known)
        if op and (power := power_of(op)):
            return power * known.get(op.operands[0], 0)
        if op and (op.name == "mul" or has(op, Trait.CONTRACTION)):
            return sum(known.get(x, 0) for x in op.operands[:2])
        sources = self._through(*_SUMS, "negate", "abs", "floor", "ceil", "avg_pool2d")(y)
        return max((known.get(x, 0) for x in sources), default=0)

    def _is_position(self, cast: Operation) -> bool:
        """A port's integers, and any of 32 bits, may be samples instead, unless they make an angle."""
        (x,) = cast.operands
        return (x.dtype == I64 and x not in self.graph.arguments) or (
            x.dtype.itemsize >= 4 and cast.result in self._angles
        )

    @cached_property
    def _angles(self) -> set[Value]:
        return self._terms_of_angles(lambda angle: True)

    @cached_property
    def phases(self) -> set[Value]:
        """What a growing angle is made from. An error in its rate adds up for ever."""
        return self._terms_of_angles(lambda angle: angle in self.growth)

    def _terms_of_angles(self, counts: Callable[[Value], bool]) -> set[Value]:
        angles = [op.operands[0] for op in self.ops if op.name in ("sin", "cos") and counts(op.operands[0])]
        return ancestors(angles, self._through("add", "sub", "mul"))

    def squares(self, is_positive: Callable[[Value], bool]) -> set[Value]:
        """What a logarithm, a root or a division reads, where a small value needs as many digits as a large one."""
        linear = self._through(*_SUMS, "negate", "avg_pool2d")

        def sources(y: Value) -> list[Value]:
            op = y.op
            if op and op.name == "mul" and any(x.constant is not None for x in op.operands):
                return op.operands
            if op and has(op, Trait.CONTRACTION) and op.operands[1].constant is not None:  # such as mel filters
                return op.operands[:1] * bool((op.operands[1].constant >= 0).all() and is_positive(op.operands[0]))
            return linear(y)

        return ancestors([op.operands[0] for op in self.ops if op.name == "log" or power_of(op)], sources)

    @cached_property
    def masked(self) -> set[Value]:
        """The values between a mask and the exponential that turns it into 0, or the maximum that passes it over."""
        ends = [op.operands[0] for op in self.ops if op.name in ("softmax", "exp")]
        ends += [op.operands[0] for op in self.ops if op.name == "reduce_max" and self._is_sum(op.operands[0])]
        return ancestors(ends, self._through("add", "sub", "mul")) & self.after_masks

    @cached_property
    def after_masks(self) -> set[Value]:
        """The values in which a very low number may be a mask's."""
        return ancestors(
            [*self._mask_constants(), *self._mask_inputs()], self._onwards(self._through("add", "sub", "mul"))
        )

    def _is_sum(self, x: Value) -> bool:
        return any(y.made_by("add") or y.made_by("sub") for y in ancestors([x], self._through()))

    def _mask_inputs(self) -> Iterator[Value]:
        """Those that are only added to a softmax's scores. The calibration data need not have set them."""
        scores = ancestors([op.operands[0] for op in self.ops if op.name == "softmax"], self._through("add"))
        moves = self._onwards(self._through())
        for x in scores.intersection(self.graph.arguments):
            users = (user for y in ancestors([x], moves) for user in self.users[y])
            readers = (user for user in users if not isinstance(user, Value) and not is_move(user))
            if all(op and op.name == "add" and op.result in scores for op in readers):
                yield x

    def _mask_constants(self) -> Iterator[Value]:
        for op in self.ops:
            fills = [op.attrs[key] for key in FILLS if op.attrs.get(key) is not None]
            if fills and op.result.dtype == F32 and any(np.min(fill, initial=0) <= MASKED for fill in fills):
                yield op.result
