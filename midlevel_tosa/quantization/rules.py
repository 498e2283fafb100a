"""Rules for the operators that work element by element, and for reductions and pooling."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, Array, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.quantization import arithmetic, functions
from midlevel_tosa.quantization.flow import POWERS, keeps_channels, power_of
from midlevel_tosa.quantization.formats import (
    FLOATING,
    INT32_MAX,
    WIDE_LIMIT,
    Fixed,
    Format,
    at_scale,
    centred,
    clamped,
    constant,
    normalised,
    shift_right,
)
from midlevel_tosa.quantization.lowering import RULES, Lowering

_TABLE_ERROR = 2.0**-12
_LONGEST_FORMULA = 32
_COARSE = 1 << 20  # 32 bits with a smaller bound hold cast integers, since all that is rounded gets more
_FLAT = 32.0  # beyond this, none of the saturating functions changes


def _formula(q: Lowering, op: Operation) -> tuple[Value, list[Operation]] | None:
    """The most operations that end in `op`, have one varying operand in all, and whose results nothing else reads."""
    ops, open_ends, found = [op], _varying(op), None
    while open_ends is not None and len(ops) < _LONGEST_FORMULA:
        if len(open_ends) == 1 and any(inner.name in functions.CURVED for inner in ops):
            found = next(iter(open_ends)), ops[::-1]
        inside = (x for x in open_ends if has(x.op, Trait.POINTWISE) and set(ops).issuperset(q.flow.users[x]))
        step = next(((x, more) for x in inside if x.op and (more := _varying(x.op)) is not None), None)
        if not step or not step[0].op:
            break
        ops, open_ends = [*ops, step[0].op], {x: None for x in (*open_ends, *step[1]) if x is not step[0]}
    return found


def _varying(op: Operation) -> dict[Value, None] | None:
    """None unless each other operand is one number."""
    if any(x.constant is not None and x.constant.size != 1 for x in op.operands) or op.name == "cast":
        return None
    return {x: None for x in op.operands if x.constant is None}


@RULES.register(Trait.POINTWISE)
def _whole_formula(q: Lowering, op: Operation) -> Fixed | None:
    """A formula in one value, such as GELU or softplus, is one table, if that is accurate."""
    y, precise = op.result, q.storage.precise
    if y.dtype != F32 or y in precise or not (found := _formula(q, op)):
        return None
    x, ops = found
    if len(ops) == 1 or x.dtype != F32 or x.shape != y.shape or x in precise:
        return None
    function = partial(functions.evaluated, ops)
    table = functions.table_of(function, functions.settled_reach(function, q.reach(x)), q.reach(y))
    return table.at(q.b, q.at(x, table.argument).value) if table.error < _TABLE_ERROR else None


@RULES.register(*functions.SATURATING)
def _saturating(q: Lowering, op: Operation) -> Fixed:
    """The table spans all that the function tells apart, so layers share it, unless their values are tiny."""
    (x,), function = op.operands, partial(functions.evaluated, [op])
    is_tiny = q.reach(x) < 1 and x not in q.flow.growth
    table = functions.table_of(function, q.reach(x) if is_tiny else functions.settled_reach(function, _FLAT))
    return table.at(q.b, q.at(x, table.argument).value)


@RULES.register("add", "sub")
def _add(q: Lowering, op: Operation) -> Fixed:
    x, y = map(q.kept, op.operands)
    for index, (term, other) in enumerate(zip(op.operands, (y, x), strict=True)):
        # An epsilon counts in full where the rest is zero, however small it is.
        is_lost = term.constant is not None and np.abs(term.constant).max() < 1024 * other.scale.max()
        if op.result in q.storage.squares and op.result not in q.storage.recurrent and is_lost:
            x, y = (q.at(term, FLOATING), y) if index == 0 else (x, q.at(term, FLOATING))
    if op.result in q.flow.growth:
        x = normalised(q.b, x)
    return arithmetic.add(q.b, x, y, op.name)


@RULES.register("mul")
def _mul(q: Lowering, op: Operation) -> Fixed:
    """One constant, or a positive one for each channel, only changes the scale."""
    for x, factor in (op.operands, op.operands[::-1]):
        array = factor.constant
        if array is None or x.shape != op.result.shape or not np.isfinite(array).all() or not array.all():
            continue
        if np.ptp(array) == 0 or (array.size == array.shape[-1] and (array > 0).all()):
            scaled = q.kept(x).times(np.abs(array.ravel(), dtype=np.float64))
            return scaled if array.flat[0] > 0 else arithmetic.unary(q.b, scaled, "negate")

    def operand(x: Value) -> Fixed:
        if x.constant is not None and x in q.flow.phases:  # a low frequency needs as many digits as a high one
            return q.at(x, FLOATING)
        return q.kept(x) if x in q.storage.precise else q.narrow(x)

    return arithmetic.multiply(q.b, *map(operand, op.operands))


@RULES.register("take")
def _looked_up(q: Lowering, op: Operation) -> Fixed:
    """An embedding is weights like any other. A table of positions may hold angles' sines, and gets 16 bits."""
    table, indices = op.operands
    assert table.constant is not None
    is_embedding = not ancestors([indices]).isdisjoint(x for x in q.flow.graph.arguments if x.dtype != BOOL)
    dtype, peaks = I8 if is_embedding else I16, np.abs(q.ranges.of(table)).max(0)
    peaks = np.where(peaks > 0, peaks, peaks.max() or 1) if keeps_channels(op, 0) else peaks.max() or 1
    stored = constant(q.b, table.constant, Format(dtype, np.asarray(peaks / np.iinfo(dtype).max)), table.rank)
    return replace(stored, value=q.b.op("take", stored.value, q.plain[indices], **op.attrs))


@RULES.register("negate", "abs")
def _unary(q: Lowering, op: Operation) -> Fixed:
    return arithmetic.unary(q.b, q.kept(op.operands[0]), op.name)


@RULES.register("equal", "greater", "greater_equal")
def _compare(q: Lowering, op: Operation) -> Value:
    b, (left, right) = q.b, op.operands
    if left is right:  # a test for NaN
        return b.broadcast(b.const(op.name != "greater", BOOL), op.result.shape)
    sides = [q.kept(x) for x in op.operands]
    for index, x in enumerate(op.operands):
        if x.constant is not None and not (other := sides[1 - index]).exponent:
            values = [centred(b, other)]
            values.insert(index, b.const(_threshold(x.constant, other, op.name, index), I32))
            return b.pointwise(op.name, *values)
    return b.pointwise(op.name, *(side.value for side in arithmetic.aligned(b, *sides)))


def _threshold(real: Array, other: Fixed, operator: str, index: int) -> Array:
    """A comparison's constant operand, in the other one's steps.

    The nearest step serves, so that a value which was rounded from this constant equals it. But 0 is exact, and so is
    a cast integer: for those, `x < 0.3` has to become `x < 1`, and `x == 0.3` must never hold.
    """
    steps = np.clip(np.nan_to_num(real).astype(np.float64) / other.scale, -INT32_MAX, INT32_MAX)
    nearest, is_whole = np.rint(steps), not other.fits(16) and other.bound < _COARSE
    is_between = (is_whole | (nearest == 0)) & ~np.isclose(steps, nearest, 1e-6, 0)
    outwards = np.floor(steps) if (operator == "greater") == (index == 1) else np.ceil(steps)
    return np.where(is_between, -INT32_MAX - 1 if operator == "equal" else outwards, nearest)


@RULES.register("exp")
def _exp(q: Lowering, op: Operation) -> Fixed:
    return functions.exp2(q.b, q.kept(op.operands[0]).times(math.log2(math.e)))


@RULES.register("log")
def _log(q: Lowering, op: Operation) -> Fixed:
    return functions.log2(q.b, q.kept(op.operands[0])).times(math.log(2))


@RULES.register("pow", *POWERS)
def _power(q: Lowering, op: Operation) -> Fixed:
    b, x, exponent = q.b, q.kept(op.operands[0]), power_of(op)
    assert exponent
    size = functions.signed_power(b, x, exponent)
    if exponent > 0:
        return replace(size, value=b.where(b.pointwise("equal", centred(b, x), 0), 0, size.value))
    return size


@RULES.register("sin", "cos")
def _sinusoid(q: Lowering, op: Operation) -> Fixed:
    if not q.kept(op.operands[0]).exponent and q.ranges.peak(op.operands[0]) > math.tau * WIDE_LIMIT / 2**16:
        raise Refusal("its angle is too large for 32 bits", "Leave out --quantize, or wrap the angle in the model.")
    return functions.sinusoid(q.b, q.kept(op.operands[0]), np.sin if op.name == "sin" else np.cos)


@RULES.register("floor", "ceil")
def _whole(q: Lowering, op: Operation) -> Fixed:
    """ceil(x) is -floor(-x). What is a rounding error short of a whole number counts as that, as 41 * (1 / 41)."""
    b, (source,) = q.b, op.operands

    def floor(x: Fixed, count: Value | int) -> Value:
        value = b.op("negate", x.value) if op.name == "ceil" else x.value
        raised = b.add(value, shift_right(b, b.op("abs", value), 22))
        whole = shift_right(b, raised, count, rounds=False)
        return b.op("negate", whole) if op.name == "ceil" else whole

    if source in q.flow.growth:
        x = q.at(source, FLOATING)
        exponent = x.parts[1]
        whole = floor(x, clamped(b, b.op("negate", exponent), 0, 31))
        return Fixed(whole, np.ones(()), x.bound + (x.bound >> 22), exponent=b.pointwise("maximum", exponent, 0))
    bits = int(np.clip(-np.log2(q.storage.uniform(source, 32).scale), 0, 28))
    x = q.at(source, Format(I32, np.array(2.0**-bits)))
    return Fixed(floor(x, bits), np.ones(()), (x.bound + (x.bound >> 22) + 1 >> bits) + 1)


@RULES.register("cast")
def _cast(q: Lowering, op: Operation) -> Fixed | Value:
    b, (x,), dtype = q.b, op.operands, op.result.dtype
    if dtype == BOOL:
        return b.op("logical_not", b.pointwise("equal", centred(b, q.kept(x)), 0))
    if dtype != F32:
        whole, limits = q.at(x, Format(I32, np.ones(()))).value, np.iinfo(dtype)
        return b.cast(clamped(b, whole, max(int(limits.min), -WIDE_LIMIT), min(int(limits.max), WIDE_LIMIT)), dtype)
    value = q.plain[x]
    if x.dtype.itemsize <= 2:
        return Fixed(b.cast(value, I32), np.ones(()), 1 if x.dtype == BOOL else 1 << 8 * x.dtype.itemsize)
    # Nothing bounds a count or a position but its type.
    value = clamped(b, value, 0 if x.dtype.kind == "u" else -INT32_MAX, INT32_MAX)
    return normalised(b, Fixed(b.cast(value, I32), np.ones(()), INT32_MAX))


@RULES.register("reduce_sum")
def _sum(q: Lowering, op: Operation) -> Fixed:
    (x,), is_precise = op.operands, op.result in q.storage.precise
    terms = q.kept(x) if is_precise or x.made_by("mul") else q.narrow(x)
    return arithmetic.summed(q.b, terms, op.attrs["axis"], op.result in q.storage.squares)


@RULES.register("avg_pool2d")
def _average(q: Lowering, op: Operation) -> Fixed:
    x = q.narrow(op.operands[0])
    if x.value.dtype != I16:  # a mean is finer than its terms
        wide = at_scale(q.b, x, x.scale / 128)
        x = replace(wide, value=q.b.cast(wide.value, I16))
    return replace(x, value=q.b.op(op.name, x.value, **op.attrs))


@RULES.register("softmax")
def _softmax(q: Lowering, op: Operation) -> Fixed:
    return functions.softmax(q.b, q.kept(op.operands[0]), op.attrs["axis"], op.result in q.storage.squares)


@RULES.register("argmax", "top_k")
def _rank(q: Lowering, op: Operation) -> Value:
    (x,) = op.operands
    kept = q.kept(x)
    ranked = q.at(x, q.storage.uniform(x, 32)) if kept.exponent else arithmetic.one_scale(q.b, kept)
    return q.b.op(op.name, ranked.value, **op.attrs)
