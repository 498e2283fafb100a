"""Chooses the format in which each value is kept, where it has to be: in memory, or for several readers.

8 bits                 what only 8-bit products read, in the scales that they ask for
16 bits                all else, with room for two to four times the calibrated peak
32 bits                a recurrence's own state, squares, and masked scores
with an exponent       what grows or shrinks with the stream's length
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midlevel_tosa.ir import F32, I8, I16, I32, Array, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.quantization.flow import floats, is_move, keeps_channels, power_of
from midlevel_tosa.quantization.formats import FLOATING, WIDE_LIMIT, Format
from midlevel_tosa.quantization.statistics import Layer, Ranges, Survey, union
from midlevel_tosa.quantization.weights import column_sizes, equalised

_HEADROOM = {8: 1.1, 16: 2.0, 32: 16.0}
_QUIETEST_CHANNEL = {8: 1 / 8, 16: 1 / 16}  # of the tensor's range; on other data, a quiet one may not stay so
_UNEVEN = 16  # weights so much larger than a loud channel's expect a quiet one
_MASK_REACH = 2.0**15
_PORT_MASK = 128.0  # low enough for a softmax, and 16 bits still hold a bias in the same input
_LARGE = 4096  # elements. Beyond this, a value that products read in 8 bits is not kept in 16 for its other readers


@dataclass(frozen=True)
class Wish:
    """The format that a product asks of its input. `uniform` stands in where scales cannot follow their channels."""

    best: Format
    uniform: Format


def power_of_two_above(size: float) -> float:
    """Scales that are powers of two hold whole numbers exactly, and are only a shift apart."""
    return float(2 ** np.ceil(np.log2(size))) if size > 0 else 1.0


def covering(extremes: Array, bits: int, headroom: float = 1) -> Format:
    """One scale for all channels. Only int8 has a zero point."""
    low, high = (float(end) * _HEADROOM[bits] * headroom for end in (extremes.min(), extremes.max()))
    if bits > 8:
        reach = power_of_two_above(max(-low, high))
        return Format(I16, np.array(reach / 32768)) if bits == 16 else Format(I32, np.array(reach / WIDE_LIMIT))
    step = (high - low) / 255 or 1 / 128
    return Format(I8, np.array(step), round(-128 - low / step))


def pulled(op: Operation, index: int, format: Format) -> Format | None:
    """The format of a move's operand that gives its result this one, if there is any."""
    x = op.operands[index]
    if not format.scale.ndim or keeps_channels(op, index) or (x.constant is not None and has(op, Trait.POINTWISE)):
        return format
    if op.name == "concat" and op.attrs["axis"] == x.rank - 1:
        start = sum(part.type.static_shape[-1] for part in op.operands[:index])
        return replace(format, scale=format.scale[start : start + x.type.static_shape[-1]])
    return None


class Storage:
    """`bits` has the width of each layer's input, by its key. `default` is that of delay lines and other products."""

    def __init__(self, survey: Survey, ranges: Ranges, bits: Mapping[str, int], default: int) -> None:
        self.flow, self.ranges, self.default = survey.flow, ranges, default
        self.layers = {op: layer for layer in survey.layers for op in layer.ops}
        self.wishes = {layer: self._wish(layer, bits.get(layer.key, default)) for layer in survey.layers}
        self._known: dict[Value, Format] = {}

    def _wish(self, layer: Layer, bits: int) -> Wish:
        moments, extremes = self.ranges.moments(layer), union([self.ranges.of(op.operands[0]) for op in layer.ops])
        if bits == 8:
            extremes = np.clip(extremes, -moments.clip, moments.clip)
        quietest = _QUIETEST_CHANNEL[bits] * _allowances(layer, extremes)
        # The loud channels' zero point may not suit much quieter ones.
        is_symmetric = quietest.min() < _QUIETEST_CHANNEL[bits] and extremes.min() < 0 < extremes.max()
        uniform = covering(np.array([extremes, -extremes]) if is_symmetric else extremes, bits)
        ends = np.array(uniform.limits)[:, None] - uniform.zero_point
        # A channel's own peak rests on fewer samples than the tensor's.
        finest = (1.25 * _HEADROOM[bits] * np.abs(extremes) / np.maximum(np.abs(ends), 1)).max(0)
        finest = np.clip(finest, uniform.scale * quietest, uniform.scale)
        return Wish(replace(uniform, scale=equalised(layer.weights, moments, finest, float(uniform.scale))), uniform)

    @cached_property
    def recurrent(self) -> set[Value]:
        return {x for cycle in self.flow.cycles for x in cycle.values}

    @cached_property
    def squares(self) -> set[Value]:
        return self.flow.squares(lambda x: bool(self.ranges.of(x).min() >= 0))

    @cached_property
    def precise(self) -> set[Value]:
        """The values that are never cut to 16 bits. A gate that keeps its state within 1 is no finer than those."""
        found = self.squares | self.flow.masked | self.flow.phases | set(self.flow.growth)
        for cycle in self.flow.cycles:
            found |= cycle.values if not cycle.is_blend or self.ranges.peak(cycle.state) > 1 else set()
        factors = [op.result for op in self.flow.ops if op.name == "exp" or (power_of(op) or 0) < 0]
        views = {
            x: [y.result for y in users if isinstance(y, Operation) and has(y, Trait.VIEW)]
            for x, users in self.flow.users.items()
        }
        return found | ancestors(floats(factors), lambda x: views.get(x, []))

    @cached_property
    def _asked(self) -> dict[Value, set[Wish | None]]:
        """What each value's readers ask for, behind any moves and links. None stands for one that is no product."""
        asked: dict[Value, set[Wish | None]] = {}
        waiting: list[tuple[Value, Wish | None]] = []
        for x in self.flow.values:
            for user in self.flow.users[x]:
                if not isinstance(user, Value) and not is_move(user):
                    waiting.append((x, self._wish_of(user, x)))
        while waiting:
            y, wish = waiting.pop()
            if wish not in asked.setdefault(y, set()) and y.constant is None:
                asked[y].add(wish)
                waiting += [(x, wish) for x in self.flow.links.get(y, [])]
                if y.op and is_move(y.op):
                    sources = ((index, x) for index, x in enumerate(y.op.operands) if x.dtype == F32)
                    waiting += [(x, wish and _pulled_wish(y.op, index, wish)) for index, x in sources]
        return asked

    def _wish_of(self, user: Operation | None, x: Value) -> Wish | None:
        if user in self.layers and user.operands[0] is x:
            return self.wishes[self.layers[user]]
        if user and has(user, Trait.CONTRACTION) and x is user.operands[1 if user.name == "matmul" else 0]:
            format = covering(self.ranges.of(x), self.default)
            return Wish(format, format)
        return None

    def of(self, x: Value) -> Format:
        if x not in self._known:
            self._known[x] = self._chosen(x)
        return self._known[x]

    def _chosen(self, x: Value) -> Format:
        if x in self.flow.growth:
            return FLOATING
        if x in self.precise or x in self.recurrent:
            return self.uniform(x, 32 if x in self.precise else 16)
        asked = self._asked.get(x, set())
        wishes = [wish for wish in asked if wish]
        if len(asked) == len(wishes) == 1:
            return wishes[0].best
        is_memory = has(x.op, Trait.MEMORY)
        bits = max((wish.best.bits for wish in wishes), default=self.default if is_memory else 16)
        return self.uniform(x, bits if is_memory or x.type.size > _LARGE else 16)

    def uniform(self, x: Value, bits: int) -> Format:
        """One scale for all of x's range."""
        if x in self.flow.masked and bits == 32:
            return Format(I32, np.array(max(_MASK_REACH / WIDE_LIMIT, covering(self.ranges.of(x), 16).scale / 2**14)))
        return covering(self.ranges.of(x), bits)

    def of_port(self, x: Value) -> Format:
        """As wide as the option says. An input with squares or sums among its readers gets 16 bits."""
        if x in self.flow.graph.arguments and x in self.flow.masked:
            return covering(np.array([-_PORT_MASK, self.ranges.of(x).max()]), 16)
        if x not in self.flow.graph.arguments or self.of(x).bits > 16:
            return covering(self.ranges.of(x), 16 if x in self.flow.graph.arguments else self.default)
        format = self.without_channels(x)
        return format if format.bits <= self.default else covering(self.ranges.of(x), self.default)

    def without_channels(self, x: Value) -> Format:
        """For a move that cannot keep x's own format."""
        format, asked = self.of(x), self._asked.get(x, set())
        wish = next(iter(asked), None) if len(asked) == 1 else None
        return wish.uniform if wish and wish.best == format else self.uniform(x, format.bits)


def _allowances(layer: Layer, extremes: Array) -> Array:
    """For each input channel, 1, or less if far larger weights make up for its being quiet, as for a raw feature."""
    columns, peaks = column_sizes(layer.weights), np.abs(extremes).max(0)
    effects = peaks * columns
    evenly = effects.max() / (peaks.max() or 1)  # the weights that the loudest channel would need
    is_raw = (columns > _UNEVEN * evenly) & (effects > effects.max() / _UNEVEN**2)  # and not just dead
    return np.where(is_raw, evenly / np.where(is_raw, columns, 1), 1)


def _pulled_wish(op: Operation, index: int, wish: Wish) -> Wish | None:
    """A product that reads some of a value's channels knows nothing of the others."""
    if op.name == "slice" and not keeps_channels(op, index):
        return None
    return Wish(pulled(op, index, wish.best) or wish.uniform, wish.uniform)
