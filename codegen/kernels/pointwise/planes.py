"""Computes a quantized sum of two bytes in one step, where that gives the same bits.

An int8 addition rescales each operand, adds, and rescales the sum: three 64-bit products, each with its roundings. But
the result is nearly a plane over the two bytes, and there are only 65,536 pairs. So we look for integers such that

    result = saturate((p * a + q * b + offset) >> shift)

for every pair. The scales say where p and q must lie. Each pair then bounds the offset from above and from below, and
if an offset is left, two 32-bit products do the work. Otherwise the chain stays as it is.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import I8, I32, I64, U8, Array, DType, Operation, TensorType, Value
from midlevel_tosa.ops import definition

_RADIUS = 12  # how far from the scales' own values p and q are sought
_SCALINGS = ("cast", "logical_left_shift", "mul", "rescale")


@dataclass(frozen=True)
class _Plane:
    slopes: tuple[int, int]
    offset: int
    shift: int


def with_planes(task: Task) -> Task:
    """The same task, with a plane in place of each such sum."""
    needed, chain, constants = {value for value, _ in task.writes}, list[Operation](), list[Value]()
    for op in reversed(task.chain):
        if op.result in needed:
            ops = _replacement(op, task.chain, constants) or [op]
            needed |= {operand for new in ops for operand in new.operands}
            chain = ops + chain
    views = [View.of(np.asarray(value.constant)).broadcast(task.shape) for value in constants]
    return replace(task, chain=chain, reads=[*task.reads, *zip(constants, views, strict=True)]) if constants else task


def _is_byte(value: Value) -> bool:
    return value.dtype in (I8, U8)


def _is_number(value: Value) -> bool:
    return value.constant is not None and value.constant.size == 1


def _is_linear(op: Operation) -> bool:
    """But for rounding."""
    return op.name in ("add", "sub") or (op.name in _SCALINGS and all(map(_is_number, op.operands[1:])))


def _replacement(op: Operation, chain: list[Operation], constants: list[Value]) -> list[Operation] | None:
    if op.name != "rescale" or not _is_byte(op.result) or not _is_linear(op):
        return None
    sources = list(dict.fromkeys(_sources(op.operands[0], chain)))
    if len(sources) != 2 or not all(map(_is_byte, sources)):
        return None
    a, b = (np.arange(256).astype(source.dtype) for source in sources)
    known = dict(zip(sources, (a[:, None], b[None]), strict=True))
    results = _evaluated(op.result, known)
    multiplier, shift = (np.asarray(operand.constant).item() for operand in op.operands[1:])
    plane = _fitted(a.astype(I64), b.astype(I64), known[op.operands[0]] * (multiplier / 2.0**shift), results)
    return _operations(plane, sources, op.result, constants) if plane else None


def _sources(value: Value, chain: list[Operation]) -> list[Value]:
    """What it is computed from, going back no further than a byte."""
    if _is_number(value):
        return []
    if value.dtype != I32 or not value.op or value.op not in chain or not _is_linear(value.op):
        return [value]
    return list(dict.fromkeys(source for operand in value.op.operands for source in _sources(operand, chain)))


def _evaluated(value: Value, known: dict[Value, Array]) -> Array:
    if _is_number(value):
        return np.reshape(np.asarray(value.constant), (1, 1))
    if value not in known:
        assert value.op
        operands = [_evaluated(operand, known) for operand in value.op.operands]
        evaluate = definition(value.op).evaluate
        assert evaluate
        known[value] = np.asarray(evaluate(value.op, *operands)).astype(value.dtype)
    return known[value]


def _fitted(a: Array, b: Array, unrounded: Array, results: Array) -> _Plane | None:
    """The last two have a row for each of `a` and a column for each of `b`."""
    limits, levels = np.iinfo(results.dtype), results.astype(I64)
    slopes = np.polyfit(a, unrounded.mean(1), 1)[0], np.polyfit(b, unrounded.mean(0), 1)[0]
    shift = 31 - int(np.abs(unrounded).max() + 258).bit_length()  # with room for any zero point
    if shift < 16:
        return None
    p, q = (round(slope * 2**shift) for slope in slopes)
    floors = (levels << shift) - p * a[:, None] - q * b
    bounds = []
    for sign, is_bounded in ((1, levels > limits.min), (-1, levels < limits.max)):
        if not is_bounded.any():
            return None
        # Only the pairs near the tightest can take its place when the slopes move.
        rows, columns = np.nonzero(is_bounded & (sign * floors >= (sign * floors)[is_bounded].max() - 1024 * _RADIUS))
        bounds.append((floors[rows, columns], a[rows], b[columns]))
    for i, j in sorted(product(range(-_RADIUS, _RADIUS + 1), repeat=2), key=lambda move: math.hypot(*move)):
        lows, highs = (floor - i * x - j * y for floor, x, y in bounds)
        if (offset := int(lows.max())) < highs.min() + (1 << shift):
            total = (p + i) * a[:, None] + (q + j) * b + offset
            is_exact = np.array_equal((total.astype(I32) >> shift).clip(limits.min, limits.max), levels)
            return _Plane((p + i, q + j), offset, shift) if is_exact and abs(offset) < 1 << 31 else None
    return None


def _operations(plane: _Plane, sources: list[Value], result: Value, constants: list[Value]) -> list[Operation]:
    ops: list[Operation] = []

    def number(value: int) -> Value:
        array = np.full([1] * result.rank, value, I32)
        constants.append(Value(TensorType(I32, array.shape), Operation("const", [], {"value": array})))
        return constants[-1]

    def add(name: str, *operands: Value, dtype: DType = I32, **attrs: object) -> Value:
        ops.append(op := Operation(name, list(operands), dict(attrs)))
        op.results = [Value(TensorType(dtype, result.shape), op)]
        return op.result

    total, limits = number(plane.offset), np.iinfo(result.dtype)
    for source, slope in zip(sources, plane.slopes, strict=True):
        total = add("add", total, add("mul", add("cast", source), number(slope), shift=0))
    level = add("arithmetic_right_shift", total, number(plane.shift), round=False)
    add("cast", add("clamp", level, min=limits.min, max=limits.max))
    ops[-1].results = [result]
    return ops
