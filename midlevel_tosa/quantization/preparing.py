"""Float rewrites that come before calibration, so that it measures the values that the integer graph will have."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.ops import Rules, Trait, definition, has
from midlevel_tosa.quantization.state import READ, WRITE
from midlevel_tosa.rewrite import everywhere, rebuild

_Rewrite: TypeAlias = Callable[[Builder, Operation, list[Value]], Value | None]
_REWRITES = Rules[_Rewrite]()
_MOST_FACTORS = 16
_DEEPEST_BRANCH = 12


def prepare(graph: Graph) -> Graph:
    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if any(x.dtype == F32 for x in op.results):
            for rewrite in _REWRITES.of(op):
                if result := rewrite(b, op, operands):
                    return result
        return None

    return everywhere(_with_split_memories(graph), lambda region: rebuild(region, rule))


@_REWRITES.register("trunc", "decay_add", "reduce_mean")
def _expanded(b: Builder, op: Operation, operands: list[Value]) -> Value:
    expansion = definition(op).expansion
    assert expansion
    return expansion(b, op, *operands)


@_REWRITES.register("round")
def _round(b: Builder, op: Operation, operands: list[Value]) -> Value:
    """A tie is as likely to be a rounding error here, so it need not go to even."""
    return b.op("floor", b.add(operands[0], 0.5))


@_REWRITES.register("div", "reciprocal")
def _quotient(b: Builder, op: Operation, operands: list[Value]) -> Value:
    def inverse(x: Value) -> Value:
        if reshape := x.made_by("reshape"):
            return b.reshape(inverse(*reshape.operands), x.shape)
        root = x.made_by("sqrt")
        return b.op("rsqrt", *root.operands) if root else b.op("reciprocal", x)

    return b.mul(operands[0], inverse(operands[1])) if op.name == "div" else inverse(*operands)


@_REWRITES.register("pow")
def _pow(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Whole powers are products, which keep the sign. One other constant power has a rule of its own."""
    x, y = operands
    if y.constant is None or np.ptp(y.constant):
        size = b.op("exp", b.mul(y, b.op("log", b.op("abs", x))))
        if y.constant is not None and not (y.constant % 2 == 1).any():
            return size
        half = b.add(b.mul(y, 0.5), 0.25)  # its fraction is 0.25 for an even power, and 0.75 for an odd one
        is_odd = b.pointwise("greater", b.sub(half, b.op("floor", half)), 0.5)
        return b.where(b.pointwise("logical_and", is_odd, b.pointwise("greater", 0, x)), b.op("negate", size), size)
    power = float(y.constant.flat[0])
    if not power.is_integer() or abs(power) > _MOST_FACTORS:
        return None
    result = b.const(1, F32)
    for bit in f"{abs(int(power)):b}":
        result = b.mul(b.mul(result, result), x if bit == "1" else 1)
    return b.broadcast(b.op("reciprocal", result) if power < 0 else result, op.result.shape)


@_REWRITES.register("select")
def _guarded(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """where(x > 0, x, exp(x) - 1) gets exp(min(x, 0)), so that results which are thrown away set no range."""
    condition, *branches = operands
    test = condition.made_by("greater") or condition.made_by("greater_equal")
    if not test or sum(side.constant is None for side in test.operands) != 1:
        return None
    is_above = test.operands[0].constant is None
    x, limit = test.operands if is_above else test.operands[::-1]

    def within(branch: Value, extreme: str) -> Value:
        copies, names = {x: b.pointwise(extreme, x, limit)}, set()

        def copied(y: Value, depth: int) -> Value:
            if y not in copies and depth and y.op and has(y.op, Trait.POINTWISE):
                sources = [copied(source, depth - 1) for source in y.op.operands]
                copies[y] = y
                if sources != list(y.op.operands):
                    copies[y] = b.op(y.op.name, *sources, **y.op.attrs)
                    names.add(y.op.name)
            return copies.get(y, y)

        result = copied(branch, _DEEPEST_BRANCH)
        return result if "exp" in names and result.shape == branch.shape else branch

    extremes = ("maximum", "minimum") if is_above else ("minimum", "maximum")
    return b.where(condition, *map(within, branches, extremes))


@_REWRITES.register(Trait.CONTRACTION)
def _float_weights(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Weights that the file stores as integers are rounded afresh, for this input's scales."""
    x, weights, *bias = operands
    if weights.dtype == F32:
        return None
    return b.op(op.name, x, b.sub(b.cast(weights, F32), op.attrs["weight_zp"]), *bias, **op.attrs | {"weight_zp": 0})


@_REWRITES.register("linear", "matmul")
def _outer_product(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Sums of one term, such as positions times frequencies, need not have their factors cut to 8 bits."""
    x, y, *bias = operands
    if x.shape[-1] != 1 or y.dtype != F32:
        return None
    return b.add(b.mul(x, b.reshape(y, (-1,))), bias[0]) if bias else b.mul(x, y)


@_REWRITES.register("fft")
def _fft(b: Builder, op: Operation, operands: list[Value]) -> Value:
    """Stockham's passes of radix 2. Their factors have 16 bits, where a matrix's would have 8."""
    shape = op.operands[0].type.static_shape
    real, imaginary = (b.reshape(x, (-1, 1, shape[-1])) for x in operands)
    for done in 2 ** np.arange(shape[-1].bit_length() - 1):  # the length of the transforms so far
        half, turn = shape[-1] // int(done) // 2, np.exp(-1j * np.pi * np.arange(done) / done)[:, None]
        (even, odd), (even_i, odd_i) = ([b.slice(x, 2, at, half) for at in (0, half)] for x in (real, imaginary))
        turned = b.sub(b.mul(odd, turn.real), b.mul(odd_i, turn.imag))
        turned_i = b.add(b.mul(odd, turn.imag), b.mul(odd_i, turn.real))
        real, imaginary = (b.concat([b.add(x, y), b.sub(x, y)], 1) for x, y in ((even, turned), (even_i, turned_i)))
    return b.concat([b.reshape(x, (*shape[:-1], 1, shape[-1])) for x in (real, imaginary)], len(shape) - 1)


def _with_split_memories(graph: Graph) -> Graph:
    """Exporters pack a model's states into one port. An LSTM's h and c need scales and widths of their own."""
    written = {op.attrs["key"]: op.operands[0] for op in graph.ops if op.name == WRITE and op.operands[0].dtype == F32}

    def pieces(x: Value, key: tuple[int, ...]) -> Iterator[tuple[Value, tuple[int, ...]]]:
        if joint := _joint(x):
            for index, part in enumerate(joint.operands):
                yield from pieces(part, (*key, index))
        else:
            yield x, key

    def read(b: Builder, first: Value, like: Value, key: tuple[int, ...]) -> Value:
        if not (joint := _joint(like)):
            return b.op(READ, first, key=key)
        first, axis, start, parts = b.reshape(first, joint.result.shape), joint.attrs["axis"], 0, []
        for index, part in enumerate(joint.operands):
            size = part.type.static_shape[axis]
            parts.append(read(b, b.slice(first, axis, start, size), part, (*key, index)))
            parts[-1].name, start = parts[-1].name or part.name, start + size
        return b.reshape(b.concat(parts, axis), like.shape)

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        key = op.attrs["key"] if op.name == READ else None
        return read(b, operands[0], written[key], key) if key and key in written else None

    ops = [op for op in graph.ops if op.name != WRITE or op.attrs["key"] not in written]
    ops += [Operation(WRITE, [x], {"key": key}) for whole in written for x, key in pieces(written[whole], whole)]
    return rebuild(replace(graph, ops=ops), rule)


def _joint(x: Value) -> Operation | None:
    return (reshape.operands[0] if (reshape := x.made_by("reshape")) else x).made_by("concat")
