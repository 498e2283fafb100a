"""Keeps rotary and sinusoidal positions accurate on an endless stream.

In float32, `sin(position * frequency)` is off by 0.03 at the millionth frame, since the angle has only 24 bits. But a
sine needs only the fraction of a turn. So the product is worked out in integers that count 2^-64 turns, where overflow
drops exactly the whole turns:

    phase = position * round(frequency / (2 pi) * 2^64)        modulo 2^64
    sin(float(phase >> 32) * 2 pi / 2^32)
"""

import math
from functools import cache

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I32, I64, Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.rewrite import rebuild

_MAX_DEPTH = 32


def exact_angles(graph: Graph) -> Graph:
    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if op.name not in ("sin", "cos") or (phase := _Phases(b).of(operands[0], 1.0, _MAX_DEPTH)) is None:
            return None
        top = b.cast(b.pointwise("arithmetic_right_shift", phase, 32), I32)
        return b.op(op.name, b.mul(b.cast(top, F32), math.tau / 2**32))

    return rebuild(graph, rule)


class _Phases:
    def __init__(self, b: Builder) -> None:
        self.b, self.of, self.whole = b, cache(self._of), cache(self._whole)

    def _of(self, x: Value, scale: float, depth: int) -> Value | None:
        """`x * scale` radians in 2^-64 turns, if it is linear in a position."""
        b, op = self.b, x.op
        if found := self.whole(x, depth):
            return b.mul(found[0], _turns(np.array(found[1] * scale)))
        if op is None or not depth or x.dtype != F32:
            return None
        arrays = [_known(operand) for operand in op.operands]
        varying = [operand for operand, array in zip(op.operands, arrays, strict=True) if array is None]
        if op.name in ("mul", "div", "linear") and len(varying) == 1:
            return self._product(op, varying[0], scale, depth - 1)
        if not varying or not (has(op, Trait.ADDITIVE, Trait.VIEW, Trait.REPEATS) or op.name == "concat"):
            return None
        parts = [
            self.of(operand, scale, depth - 1) if array is None else b.const(_turns(array * scale))
            for operand, array in zip(op.operands, arrays, strict=True)
        ]
        return None if None in parts else b.op(op.name, *filter(None, parts), **op.attrs)

    def _product(self, op: Operation, x: Value, scale: float, depth: int) -> Value | None:
        """An outer product of positions and frequencies is often a matrix product, with sums of one term."""
        b, factors = self.b, _known(op.operands[op.operands[0] is x])
        if factors is None or (op.name != "mul" and x is not op.operands[0]) or not factors.all():
            return None
        factors = 1 / factors if op.name == "div" else factors
        if op.name != "linear" and factors.size == 1:
            return self.of(x, scale * factors.item(), depth)
        if not (found := self.whole(x, depth)):
            return None
        if op.name != "linear":
            return b.mul(found[0], _turns(factors * (found[1] * scale)))
        if x.shape[-1] != 1 or any(op.attrs.values()) or (bias := _known(op.operands[2])) is None:
            return None
        return b.add(b.mul(found[0], _turns(factors[:, 0] * (found[1] * scale))), _turns(bias * scale))

    def _whole(self, x: Value, depth: int) -> tuple[Value, float] | None:
        """An int64 and a factor whose product is `x`, if that is made from a position."""
        b, op = self.b, x.op
        if not depth or x.dtype.itemsize < 4:
            return None
        if op is None or op.regions:  # positions that the caller gives, or that a running sum counts
            return (b.cast(x, I64), 1) if x.dtype.kind == "i" else None
        if op.name == "iota":
            return b.op("iota", length=x.shape[0], dtype=I64), 1
        if x.constant is not None:
            return (b.const(x.constant, I64), 1) if x.constant.dtype == object else None
        if op.name == "cast" and op.operands[0].dtype.kind == "i":
            return self.whole(op.operands[0], depth - 1)
        varying = [operand for operand in op.operands if _known(operand) is None]
        if len(varying) != 1 or not (found := self.whole(varying[0], depth - 1)):
            return None
        (count, factor), is_first = found, varying[0] is op.operands[0]
        if has(op, Trait.VIEW, Trait.REPEATS):
            return b.op(op.name, count, **op.attrs), factor
        other = _known(op.operands[is_first]) if len(op.operands) == 2 else None
        if other is None or other.size != 1 or not other.item():
            return None
        if op.name == "mul" or (op.name == "div" and is_first):
            return count, factor * other.item() if op.name == "mul" else factor / other.item()
        if has(op, Trait.ADDITIVE) and (offset := other.item() / factor).is_integer():
            return b.pointwise(op.name, *((count, offset) if is_first else (offset, count))), factor
        return None


def _known(x: Value) -> Array | None:
    array = x.constant
    return array.astype(float) if array is not None and array.dtype != object and np.isfinite(array).all() else None


def _turns(radians: Array) -> Array:
    turns = radians / math.tau
    return np.asarray(np.asarray((turns - np.rint(turns)) * 2.0**62).astype(I64) << 2)
