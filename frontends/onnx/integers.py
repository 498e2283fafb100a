"""Quantizes a float value by computing it in integers, where all that it comes from was quantized."""

import numpy as np

from frontends.layers.tensors import fixed
from frontends.onnx.tracking import TrackingBuilder
from frontends.quantized import arithmetic, scaling, tables
from frontends.quantized.scaling import Quantization, Quantized
from midlevel_tosa.dims import product
from midlevel_tosa.ir import F32, I8, I16, U8, Array, Operation, Value
from midlevel_tosa.ops import Trait, has

# How many float operators the search goes back through, from one QuantizeLinear.
_MAX_SEARCH = 64
_POOLING_BITS = 8


def quantize(b: TrackingBuilder, x: Value, to: Quantization) -> Value:
    search = _Search(b, to)
    return search.integers(x) or search.rounded(x)


class _Search:
    def __init__(self, b: TrackingBuilder, to: Quantization) -> None:
        self.b, self.to, self.budget = b, to, _MAX_SEARCH

    def rounded(self, x: Value) -> Value:
        return scaling.quantize(self.b, x, self.to, ties_to_even=True)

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
            return found or self._mean(x.op) or self._table(x) or self._binary(x.op)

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

    def _binary(self, op: Operation) -> Value | None:
        if not has(op, Trait.RING):
            return None
        x, y = map(self.b.stored, op.operands)
        if not x or not y or (op.name == "mul" and x.value.dtype == y.value.dtype == I16):
            return None
        if op.name == "mul":
            return arithmetic.multiply(self.b, x, y, self.to)
        return arithmetic.add(self.b, x, y, self.to, operator=op.name)

    def _mean(self, op: Operation) -> Value | None:
        b, to = self.b, self.to
        if op.name == "avg_pool2d" and (source := b.stored(op.operands[0])):
            if source.quantization == to:
                return b.op(op.name, source.value, **op.attrs)
            if source.value.dtype == I16 or product(op.attrs["kernel"]) >= 1 << (23 - _POOLING_BITS):
                return None
            fine = b.op(op.name, arithmetic.aligned(b, source, 1.0, _POOLING_BITS), **op.attrs)
            return scaling.rescale(b, fine, source.scale / to.scale / 2**_POOLING_BITS, to)
        x, axes = op.results[0], []
        while mean := x.made_by("reduce_mean"):
            x = mean.operands[0]
            axes.append(mean.attrs["axis"])
        if not axes or not (source := b.stored(x)) or not all(isinstance(x.shape[axis], int) for axis in axes):
            return None
        count, total = fixed(product(x.shape[axis] for axis in set(axes)), "a mean"), scaling.centred(b, source)
        if count >= 1 << (31 - 8 * source.value.dtype.itemsize):
            return None
        for axis in reversed(axes):
            total = b.op("reduce_sum", total, axis=axis)
        return scaling.rescale(b, total, source.scale / to.scale / count, to)

    def _table(self, x: Value) -> Value | None:
        """Any element-wise function of one 8-bit tensor."""
        b, inner, stack = self.b, set[Value](), [x]
        sources: set[Quantized] = set()
        while stack:
            value = stack.pop()
            if value in inner or (value.constant is not None and value.constant.size == 1):
                continue
            if value.dtype == F32 and (source := b.facts.stored.get(value)):
                sources.add(source)
            elif value.op and has(value.op, Trait.POINTWISE) and len(inner) < _MAX_SEARCH:
                inner.add(value)
                stack += value.op.operands
            else:
                return None
        if len(sources) != 1 or (only := sources.pop()).value.dtype not in (I8, U8):
            return None

        def function(q: Value) -> Value:
            known: dict[Value, Value] = {}

            def compute(value: Value) -> Value:
                if value.op and value in inner and value not in known:
                    known[value] = b.pointwise(value.op.name, *map(compute, value.op.operands), **value.op.attrs)
                if value in known or value.constant is not None:
                    return known.get(value) or b.reshape(value, ())
                return scaling.dequantize(b, Quantized(q, only.scale, only.zero_point))

            return self.rounded(compute(x))

        return tables.tabulated(b, only.value, function)
