"""Computes float operators on dequantized tensors in fixed point, with the arithmetic of `--quantize`.

There is no calibration here. The operands' types bound every value, and each gets 30 bits below its bound:

    Q(DQ(x) * sigmoid(DQ(y)))        becomes        rescale((x - zero_point) * table(y))

That is too coarse where a small value needs as many digits as a large one: under a root, a logarithm or a division,
or beside a mask's -1e9. Such a value is asked for as `precise`, and then carries an exponent.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from frontends.onnx.formulas import Formula, formula_of
from frontends.onnx.tracking import Sums, TrackingBuilder
from frontends.quantized import tables
from frontends.quantized.scaling import Quantization
from midlevel_tosa.dims import Length
from midlevel_tosa.ir import BOOL, F32, I16, I32, I64, Array, Operation, Value, ancestors
from midlevel_tosa.ops import Rules, Trait, has
from midlevel_tosa.quantization import arithmetic, functions
from midlevel_tosa.quantization.flow import POWERS, floats, power_of
from midlevel_tosa.quantization.formats import (
    FLOATING,
    INT32_MAX,
    Fixed,
    Format,
    at_scale,
    centred,
    clamped,
    constant,
    convert,
    normalised,
)

_Rule: TypeAlias = Callable[["_Lowering", Operation, bool], Fixed]
_RULES = Rules[_Rule]()

_MAX_DEPTH = 64
_STEPS = 1 << 28  # from 0 to a value's bound
_TRUSTED_STEPS = 1 << 25  # the bits below these hold rounding errors
_ARGUMENT_STEP = 2.0**-16  # what an exponential or a sine needs of its argument
_TABLE_ERROR = 2.0**-13


class _StaysFloat(Exception):
    pass


def quantized(b: TrackingBuilder, x: Value, to: Quantization) -> Value | None:
    """None if `x` comes from a float, or through an operator that has no rule here."""
    if b.facts.streaming and _may_be_scores(x):
        return None
    try:
        return convert(b, _Lowering(b, x, to).within(x, to.scale), to.format).value
    except _StaysFloat:
        return None


def _may_be_scores(x: Value) -> bool:
    """Whether it may have a number for each pair of frames. Streaming reads attention's mask from those as floats."""

    def makes_pairs(op: Operation) -> bool:
        varying = [operand for operand in op.operands if operand.constant is None]
        is_outer = has(op, Trait.POINTWISE) and all(operand.shape != op.result.shape for operand in varying)
        return len(varying) > 1 and (op.name == "matmul" or is_outer)

    near = ancestors([x], lambda y: y.op.operands if y.op and not has(y.op, Trait.WEIGHTED) else [])
    return sum(isinstance(dim, Length) for dim in x.shape) > 1 or any(y.op and makes_pairs(y.op) for y in near)


def _need(condition: object) -> None:
    if not condition:
        raise _StaysFloat


class _Lowering:
    def __init__(self, b: TrackingBuilder, result: Value, to: Quantization) -> None:
        self.b, self.result, self.step, self._depth = b, result, to.scale, 0
        self.is_coarse = to.dtype.itemsize == 1
        self._known: dict[tuple[Value, bool], Fixed] = {}

    def within(self, x: Value, step: float) -> Fixed:
        """With an error below `step`."""
        found = self.of(x, False)
        return found if found.exponent or found.reach.max() <= step * _TRUSTED_STEPS else self.of(x, True)

    def of(self, x: Value, precise: bool) -> Fixed:
        if (x, precise) not in self._known:
            self._depth += 1
            _need(self._depth < _MAX_DEPTH and 0 not in x.shape)
            with self.b.at(x.op.location if x.op else self.b.location):
                made = self._known[x, precise] = self._made(x, precise)
            _need(1e-60 < made.scale.min() <= made.scale.max() < 1e60)
            self._depth -= 1
        return self._known[x, precise]

    def _made(self, x: Value, precise: bool) -> Fixed:
        if source := self.b.stored(x):
            return source.fixed
        if x.constant is not None:
            return self._constant(x.constant, precise)
        if sums := self.b.facts.sums.get(x):
            return self._sums(sums, x.rank)
        if not precise and (formula := formula_of(self.b, x)) and (table := self._table(formula)):
            return table
        # Streaming follows only a short way back from a value that depends on positions alone.
        _need(x.type.is_static or not all(y.op for y in ancestors([x])))
        if not x.op or not (rules := _RULES.of(x.op)):
            raise _StaysFloat
        return rules[0](self, x.op, precise)

    def _constant(self, array: Array, precise: bool) -> Fixed:
        _need(array.dtype != object and not np.isnan(array).any())
        size = float(np.abs(array).max())
        floating = size == np.inf or (precise and array.size > 1)
        return constant(self.b, array, FLOATING if floating else _covering(size), array.ndim)

    def _sums(self, sums: Sums, rank: int) -> Fixed:
        _need((sums.scale > 0).all())
        b = self.b
        total = arithmetic.from_sums(b, sums.build(b, np.zeros_like(sums.scale)), sums.scale, max(sums.reach, 2))
        if not sums.bias.any():
            return total
        return arithmetic.add(b, total, self._constant(sums.bias.reshape((1,) * (rank - 1) + (-1,)), False))

    def _table(self, formula: Formula) -> Fixed | None:
        """All 256 results for 8 bits. For 16 it interpolates, where that is accurate."""
        if functions.CURVED.isdisjoint(op.name for op in formula.ops):
            return None
        b, q = self.b, formula.source.value
        if q.dtype == I16:
            table = functions.table_of(lambda points: formula.at(points * 32768))
            is_accurate = table.error < _TABLE_ERROR and table.step <= 4 * self.step
            return table.at(b, q) if is_accurate else None
        results = formula.at(tables.every_value(q.dtype))
        if not np.isfinite(results).all():
            return None
        format = _covering(float(np.abs(results).max()))
        return Fixed(tables.look_up(b, q, format.encode(results)[0]), format.scale, _STEPS)

    def pair(self, op: Operation, precise: bool) -> tuple[Fixed, Fixed]:
        return self.of(op.operands[0], precise), self.of(op.operands[1], precise)

    def plain(self, x: Value, depth: int = 0) -> Value:
        """A condition or an index, with any comparisons of floats behind it made on integers."""
        op = x.op
        if not op or x.dtype != BOOL or not has(op, Trait.POINTWISE, Trait.MOVES) or depth > 4:
            return x
        if not floats(op.operands):
            return self.b.op(op.name, *(self.plain(operand, depth + 1) for operand in op.operands), **op.attrs)
        _need(op.name in ("equal", "greater", "greater_equal"))
        for index, limit in enumerate(op.operands):
            source = self.b.facts.stored.get(op.operands[1 - index])
            if source and limit.constant is not None and limit.constant.dtype == F32:
                sides = [self.b.mul(centred(self.b, source.fixed), 2)]
                sides.insert(index, self.b.const(_half_steps(limit.constant, source.scale), I32))
                return self.b.pointwise(op.name, *sides)
        return self.b.pointwise(op.name, *(side.value for side in arithmetic.aligned(self.b, *self.pair(op, True))))


def _covering(reach: float) -> Format:
    return Format(I32, np.array(reach / _STEPS or 2.0**-100))


def _half_steps(limit: Array, scale: float) -> Array:
    """Even where a dequantized float32 equals the limit, and otherwise odd: between its two neighbours."""
    _need(not np.isnan(limit).any())
    steps = np.clip(limit.astype(np.float64) / scale, -(1 << 20), 1 << 20)
    return np.where(np.rint(steps).astype(F32) * F32.type(scale) == limit, 2 * np.rint(steps), 2 * np.floor(steps) + 1)


@_RULES.register("cast")
def _cast(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    def bound(x: Value) -> int:
        if x.dtype.itemsize <= 2:
            return 2 if x.dtype == BOOL else 1 << 8 * x.dtype.itemsize
        if x.constant is not None and x.constant.dtype == I32:
            return int(np.abs(x.constant.astype(I64)).max())
        if not (inner := x.made_by("cast", "sub")) or floats(inner.operands):
            raise _StaysFloat
        return sum(map(bound, inner.operands))

    _need((most := bound(op.operands[0])) <= _STEPS)
    return Fixed(q.b.cast(q.plain(op.operands[0]), I32), np.ones(()), most)


def _exact_sum(b: TrackingBuilder, x: Fixed, y: Fixed, operator: str) -> Fixed | None:
    """If one scale is a multiple of the other, as in x - mean(x). Few bits then do, which makes a square cheap."""
    if x.exponent or y.exponent or x.scale.ndim or y.scale.ndim:
        return None
    scale = np.minimum(x.scale, y.scale)
    factors = [float(side.scale / scale) for side in (x, y)]
    bound = x.bound * factors[0] + y.bound * factors[1]
    if bound > _TRUSTED_STEPS or not all(math.isclose(factor, round(factor), rel_tol=1e-12) for factor in factors):
        return None
    terms = (b.mul(centred(b, side), round(factor)) for side, factor in zip((x, y), factors, strict=True))
    return Fixed(b.pointwise(operator, *terms), np.asarray(scale), math.ceil(bound))


@_RULES.register(Trait.ADDITIVE)
def _add(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    x, y = q.pair(op, precise)
    if exact := _exact_sum(q.b, x, y, op.name):
        return exact
    bounded = [side for side in (x, y) if not side.exponent]
    if op.result is q.result and len(bounded) == 1 and bounded[0].reach.max() < q.step * (1 << 18):
        # Where the other term saturates in this format, so does the result.
        x, y = (convert(q.b, side, Format(I32, np.array(q.step / 256))) if side.exponent else side for side in (x, y))
        return arithmetic.add(q.b, x, y, op.name)
    small, large = sorted(side.reach.max() for side in (x, y))
    if precise and (large > 16 * small or any(side.constant is not None for side in op.operands)):
        x = normalised(q.b, x)
    return arithmetic.add(q.b, x, y, op.name)


@_RULES.register("mul")
def _mul(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    for x, factor in (op.operands, op.operands[::-1]):
        array = factor.constant
        if array is not None and array.dtype == F32 and array.size == 1 and 0 < abs(array.item()) < np.inf:
            scaled = q.of(x, precise).times(abs(array.item()))
            return scaled if array.item() > 0 else arithmetic.unary(q.b, scaled, "negate")
    left, right = q.pair(op, precise)
    is_cheap = q.is_coarse and not precise and (_keeps_8_bits(left, right) or _keeps_8_bits(right, left))
    if (precise or left.exponent or right.exponent) and left.bound * right.bound > 1 << 30 and not is_cheap:
        left, right = normalised(q.b, left), normalised(q.b, right)
    return arithmetic.multiply(q.b, left, right)


def _keeps_8_bits(x: Fixed, factor: Fixed) -> bool:
    """Whether a product with an exponent is accurate enough as it is, even where `factor` is only one step."""
    is_full = x.is_normal or x.value.made_by("table")
    return not factor.exponent and (factor.value.constant is not None or bool(is_full and factor.bound <= 1 << 20))


@_RULES.register("div")
def _div(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    x, divisor = op.operands
    _need(divisor.constant is None or divisor.constant.dtype == F32)
    return q.of(q.b.mul(x, q.b.op("reciprocal", divisor)), precise)


@_RULES.register("negate", "abs")
def _unary(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    return arithmetic.unary(q.b, q.of(op.operands[0], precise), op.name)


@_RULES.register(*functions.SATURATING)
def _smooth(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    function = partial(functions.evaluated, [op])
    # A table has too few digits near 0.
    if op.name == "sigmoid" and (precise or q.step < _ARGUMENT_STEP / 2):
        return q.of(q.b.op("reciprocal", q.b.add(q.b.op("exp", q.b.op("negate", *op.operands)), 1)), True)
    _need(not precise)
    x, reach = q.within(op.operands[0], _ARGUMENT_STEP), functions.settled_reach(function, 32)
    table = functions.table_of(function, reach if x.exponent else min(reach, float(x.reach.max())))
    return table.at(q.b, convert(q.b, x, table.argument).value)


@_RULES.register("exp")
def _exp(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    return functions.exp2(q.b, q.within(op.operands[0], _ARGUMENT_STEP).times(math.log2(math.e)))


@_RULES.register("log")
def _log(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    return functions.log2(q.b, normalised(q.b, q.of(op.operands[0], True))).times(math.log(2))


@_RULES.register("pow", *POWERS)
def _power(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    _need(all(x.constant is not None and x.constant.dtype == F32 and x.type.size == 1 for x in op.operands[1:]))
    if not (exponent := power_of(op)):
        raise _StaysFloat
    return functions.signed_power(q.b, normalised(q.b, q.of(op.operands[0], True)), exponent)


@_RULES.register("sin", "cos")
def _sinusoid(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    x = q.of(op.operands[0], False)
    _need(not precise and not x.exponent and x.reach.max() <= _ARGUMENT_STEP * _TRUSTED_STEPS)
    return functions.sinusoid(q.b, x, np.sin if op.name == "sin" else np.cos)


@_RULES.register("softmax")
def _softmax(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    b, (x,), axis = q.b, op.operands, op.attrs["axis"]
    if not isinstance(count := x.shape[axis], int):
        raise _StaysFloat
    logits = q.within(x, _ARGUMENT_STEP)
    # One table serves if its errors, of 2**-16 for each term, add up to less than half a step.
    is_small = not logits.exponent and logits.reach.max() < 1 << 16
    if is_small and not precise and (count + 16) * 2.0**-15 < q.step:
        return functions.softmax(b, logits, axis)
    rough = convert(b, logits, Format(I32, np.ones(()))) if logits.exponent else arithmetic.one_scale(b, logits)
    peak = replace(rough, value=b.op("reduce_max", rough.value, axis=axis))
    powers = functions.exp2(b, arithmetic.add(b, logits, peak, "sub").times(math.log2(math.e)))
    return arithmetic.multiply(b, powers, functions.power(b, arithmetic.summed(b, powers, axis, True), -1))


@_RULES.register("reduce_sum", "reduce_mean")
def _sum(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    x, axis = q.of(op.operands[0], precise), op.attrs["axis"]
    if not isinstance(count := x.value.shape[axis], int):
        _need(op.name == "reduce_mean" and not x.exponent and x.bound <= 1 << 20)
        return _endless_mean(q.b, x, axis)
    total = arithmetic.summed(q.b, x, axis, precise)
    return total.times(1 / count) if op.name == "reduce_mean" else total


def _endless_mean(b: TrackingBuilder, x: Fixed, axis: int) -> Fixed:
    """The sum and the count have 64 bits, and their quotient gets 8 more than the terms."""
    _need(not x.scale.ndim or axis < x.value.rank - 1)
    one = x.value
    for other in set(range(one.rank)) - {axis}:
        one = b.slice(one, other, 0, 1)
    total, count = (b.op("reduce_sum", b.cast(v, I64), axis=axis) for v in (centred(b, x), b.op("equal", one, one)))
    whole = b.op("intdiv", total, count)
    fraction = b.op("intdiv", b.mul(b.sub(total, b.mul(whole, count)), 256), count)
    return Fixed(b.cast(b.add(b.mul(whole, 256), fraction), I32), x.scale / 256, x.bound * 256)


@_RULES.register("avg_pool2d")
def _average(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    x, count = q.of(op.operands[0], precise), math.prod(op.attrs["kernel"])
    _need(not x.exponent and count <= 1 << 12)
    x = at_scale(q.b, x, x.scale * 2.0 ** (x.bound * count).bit_length() / (INT32_MAX + 1) * 2)
    return replace(x, value=q.b.op(op.name, x.value, **op.attrs))


@_RULES.register("clamp")
def _clamp(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    b, x, limits = q.b, q.of(op.operands[0], precise), (op.attrs["min"], op.attrs["max"])
    if x.exponent or precise:
        return arithmetic.between(b, x, *limits)
    format = _covering(max(float(x.reach.max()), limits[0], -limits[1]))
    low, high = (format.encode(limit)[0] for limit in limits)
    return Fixed(clamped(b, at_scale(b, x, format.scale).value, low, high), format.scale, _STEPS + 1)


@_RULES.register(Trait.MOVES, Trait.SELECTS, "select", "gather")
def _moved(q: _Lowering, op: Operation, precise: bool) -> Fixed:
    """It only chooses among its operands' elements, so it works on any format that they all have."""
    b, sources = q.b, {x: q.of(x, precise) for x in floats(op.operands)}
    fill = op.attrs.get("value")
    if fill is not None:
        sources[b.const(fill, F32)] = q.of(b.const(fill, F32), precise)
    is_floating = any(x.exponent for x in sources.values()) or (precise and len(sources) > 1)
    if is_floating and has(op, Trait.SELECTS):
        _need(has(op, Trait.POINTWISE))
        return arithmetic.extreme(b, *q.pair(op, precise), op.name)
    first = next(iter(sources.values()))
    if len(sources) > 1:
        format = FLOATING if is_floating else _covering(max(float(x.reach.max()) for x in sources.values()))
        sources = {old: convert(b, x, format) for old, x in sources.items()}
        first = format.holding(next(iter(sources.values())).parts)
        first = first if is_floating else replace(first, bound=_STEPS + 1)
    else:
        sources = dict.fromkeys(sources, first := arithmetic.one_scale(b, first))

    def part(index: int) -> Value:
        parts = {old: b.broadcast(x.parts[index], x.value.shape) for old, x in sources.items()}
        operands = [parts.get(x) or q.plain(x) for x in op.operands]
        attrs = {} if fill is None else {"value": int(tables.folded(parts[b.const(fill, F32)]))}
        return b.op(op.name, *operands, **op.attrs | attrs)

    return replace(first, value=part(0), exponent=part(1) if is_floating else None)
