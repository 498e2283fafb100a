"""Quantizes a float value by computing it in integers, where all that it comes from was quantized."""

from dataclasses import replace

import numpy as np

from frontends.onnx import fixed_point
from frontends.onnx.formulas import formula_of
from frontends.onnx.tracking import TrackingBuilder
from frontends.quantized import scaling, tables
from frontends.quantized.scaling import Quantization
from midlevel_tosa.dims import product
from midlevel_tosa.ir import F32, I8, I16, I32, U8, U16, Array, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.reduction import MASKED
from midlevel_tosa.quantization.formats import at_scale, convert

# How many float operators the search goes back through, from one QuantizeLinear.
_MAX_SEARCH = 64


def quantize(b: TrackingBuilder, x: Value, to: Quantization) -> Value:
    if to.dtype == U16:
        return b.unsigned(quantize(b, x, Quantization(to.scale, to.zero_point - 32768, I16)))
    search = _Search(b, to)
    return search.integers(x) or search.rounded(x)


def per_axis(b: TrackingBuilder, x: Value, scale: Value, zero: Value) -> Value | None:
    """With scales and zero points that broadcast, if `x` can be computed without floats."""
    if x.constant is not None or scale.constant is None or zero.constant is None:
        return None
    steps = b.add(b.pointwise("div", x, scale), b.cast(zero, F32))
    return fixed_point.quantized(b, steps, Quantization(1.0, 0, zero.dtype))


class _Search:
    def __init__(self, b: TrackingBuilder, to: Quantization) -> None:
        self.b, self.to, self.budget = b, to, _MAX_SEARCH

    def rounded(self, x: Value) -> Value:
        b, to = self.b, self.to
        # Streaming would take a large zero point that is added to floats for attention's mask.
        if not b.facts.streaming or abs(to.zero_point) < -MASKED:
            return scaling.quantize(b, x, to, ties_to_even=True)
        steps = b.op("clamp", b.pointwise("div", x, to.scale), min=-65536.0, max=65536.0)
        return scaling.rescale(b, b.cast(steps, I32), 1.0, to)

    def integers(self, x: Value) -> Value | None:
        """`x` quantized, if that can be done without float arithmetic."""
        if x.constant is not None:
            return self.rounded(x)
        if source := self.b.stored(x):
            return scaling.requantize(self.b, source, self.to)
        self.budget -= 1
        if not x.op or self.budget < 0:
            return None
        with self.b.at(x.op.location):
            # Rounding keeps the order, so it makes no difference whether it comes before these or after.
            commutes = has(x.op, Trait.MOVES, Trait.SELECTS)
            found = self._layer(x) or (self._commuted(x.op) if commutes else None)
            return found or self._average(x.op) or self._table(x) or fixed_point.quantized(self.b, x, self.to)

    def _number(self, real: float) -> int:
        array = self.rounded(self.b.const(real, F32)).constant
        assert array is not None
        return int(array)

    def _commuted(self, op: Operation) -> Value | None:
        operands = [self.integers(value) if value.dtype == F32 else value for value in op.operands]
        if None in operands:
            return None
        attrs = {key: self._number(item) if key in ("min", "max", "value") else item for key, item in op.attrs.items()}
        if op.name == "clamp" and operands[0]:
            return scaling.clamp(self.b, operands[0], (attrs["min"], attrs["max"]))
        return self.b.op(op.name, *filter(None, operands), **attrs)

    def _layer(self, x: Value) -> Value | None:
        """A product, perhaps with a further bias added to it."""
        sums = self.b.facts.sums.get(x)
        extra: Array = np.zeros(1)
        if not sums and (add := x.made_by("add")):
            for term, other in (add.operands, add.operands[::-1]):
                if other.constant is not None and other.type.size == other.shape[-1] and term.shape == x.shape:
                    sums, extra = self.b.facts.sums.get(term), other.constant.ravel()
        if not sums or not (sums.scale > 0).all():
            return None
        exact, factor = (sums.bias + extra) / sums.scale, sums.scale / self.to.scale
        bias = np.rint(exact)
        # The bias has to fit the accumulator, whose steps must be fine enough for it.
        if not ((np.abs(bias) <= sums.room) & (np.abs(bias - exact) * factor < 0.25)).all():
            return None
        return scaling.rescale(self.b, sums.build(self.b, bias), factor if np.ptp(factor) else factor[0], self.to)

    def _average(self, op: Operation) -> Value | None:
        """In as few bits as will do, since a stream keeps the pool's input in a ring buffer."""
        b, to = self.b, self.to
        if op.name != "avg_pool2d" or not (source := b.stored(op.operands[0])):
            return None
        if source.quantization == to:
            return b.op(op.name, source.value, **op.attrs)
        if source.value.dtype == I16 or source.scale > 32 * to.scale or product(op.attrs["kernel"]) >= 1 << 13:
            return None
        fine = at_scale(b, source.fixed, np.array(source.scale / 128))
        return convert(b, replace(fine, value=b.op(op.name, b.cast(fine.value, I16), **op.attrs)), to.format).value

    def _table(self, x: Value) -> Value | None:
        """Any element-wise function of one 8-bit tensor."""
        formula = formula_of(self.b, x)
        if not formula or (q := formula.source.value).dtype not in (I8, U8):
            return None
        results = self.b.const(formula.at(tables.every_value(q.dtype)))
        return tables.look_up(self.b, q, tables.folded(self.rounded(results)))
