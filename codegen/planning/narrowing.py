"""Keeps a sum of int16 products in 32 bits, where the weights prove that it fits.

The IR gives such a sum 48 bits, as TOSA does. But no input exceeds 2**15, so a channel whose weights' magnitudes add up
to less than 2**16 stays within 32: any 500 int8 weights do, and most rows of 2,000. The contraction then gets an int32
result, and so do the views between it and the `rescale` that reads it:

    s = linear(x, w, bias) : i64            s = linear(x, w, bias) : i32
    t = transpose(s) : i64            ->    t = transpose(s) : i32
    y = rescale(t, m, shift) : i16          y = rescale(t, m, shift) : i16

Any other reader gets a cast back to int64. The builder would give the contraction its 48 bits again, so nothing may
rebuild the graph afterwards.
"""

from dataclasses import replace

import numpy as np

from codegen.kernels.pointwise.fixed_point import magnitude
from midlevel_tosa.ir import I16, I32, I64, Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from reactive.machine import Guard


def narrow_sums(graph: Graph, guards: dict[Operation, Guard]) -> None:
    """In place. Each new operation gets the guard of the one that it stands for."""
    narrow: dict[Value, Value] = {}
    widening: list[Operation] = []
    old, graph.ops = graph.ops, []

    def add(source: Operation, name: str, operands: list[Value], result: Value, **attrs: object) -> Operation:
        result.op = Operation(name, operands, attrs, [], source.location, [result])
        graph.ops.append(result.op)
        if source in guards:
            guards[result.op] = guards[source]
        return result.op

    def in_32_bits(value: Value) -> Value:
        return Value(replace(value.type, dtype=I32), name=value.name)

    for op in old:
        for region in op.regions:
            narrow_sums(region, {})
        is_narrow = bool(op.operands) and op.operands[0] in narrow
        if is_narrow and has(op, Trait.VIEW):
            operands = [narrow[op.operands[0]]]
        elif has(op, Trait.CONTRACTION) and op.operands[0].dtype == I16 and _fits(op):
            operands = op.operands[:2]
            for bias in op.operands[2:]:
                assert bias.op
                operands.append(add(bias.op, "const", [], in_32_bits(bias), value=_known(bias).astype(I32)).result)
        else:
            if is_narrow and op.name == "rescale":
                op.operands[0] = narrow[op.operands[0]]
            graph.ops.append(op)
            continue
        narrow[op.result] = add(op, op.name, operands, in_32_bits(op.result), **op.attrs).result
        widening.append(add(op, "cast", [narrow[op.result]], op.result, dtype=I64))
    if widening:
        users = graph.users()
        unread = {op for op in widening if not users[op.result]}
        graph.ops = [op for op in graph.ops if op not in unread]


def _known(value: Value) -> Array:
    assert value.constant is not None
    return value.constant


def _fits(op: Operation) -> bool:
    """Whether no input can take a result beyond 32 bits. Partial sums may wrap, which does no harm."""
    x, weights, *bias = op.operands
    if any(value.constant is None for value in bias) or weights.dtype.itemsize > 2:
        return False
    if weights.constant is None:
        sizes = np.broadcast_to(magnitude(weights.dtype, op.attrs["weight_zp"]), weights.type.static_shape)
    else:
        sizes = np.abs(weights.constant.astype(I32) - op.attrs["weight_zp"])
    summed = tuple(axis for axis in range(weights.rank) if axis not in definition(op).weight_channels)
    largest = sizes.sum(summed, np.float64).ravel() * magnitude(x.dtype, op.attrs["input_zp"])
    return bool((largest + sum(np.abs(_known(value).astype(np.float64)) for value in bias) < 1 << 31).all())
