"""Dense layers, and matrix products of any rank."""

import numpy as np

from frontends.layers.tensors import fixed
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value
from midlevel_tosa.ops.contraction import accumulator
from midlevel_tosa.ops.pointwise import broadcast_shape


def zero_bias(b: Builder, x: Value, count: int) -> Value:
    return b.const(np.zeros(count), accumulator(x.dtype))


def dense(b: Builder, x: Value, weights: Value, bias: Value | None = None, **zero_points: int) -> Value:
    """x [..., K] with weights [N, K]."""
    require(weights.rank == 2, f"the weights {list(weights.shape)} are no matrix")
    return b.op(
        "linear", x, weights, bias or zero_bias(b, x, fixed(weights.shape[0], "the number of units")), **zero_points
    )


def matmul(b: Builder, left: Value, right: Value, left_zp: int = 0, right_zp: int = 0) -> Value:
    """As numpy.matmul. A product with constant weights is a `linear`."""
    require(left.rank and right.rank, "a matrix product cannot take a scalar")
    if right.rank == 1:
        result = matmul(b, left, b.unsqueeze(right, 1), left_zp, right_zp)
        return b.squeeze(result, result.rank - 1)
    if left.rank == 1 and not (right.rank == 2 and right.constant is not None):
        result = matmul(b, b.unsqueeze(left, 0), right, left_zp, right_zp)
        return b.squeeze(result, result.rank - 2)
    rank = max(left.rank, right.rank) if left.rank > 1 else 1
    if right.constant is not None and product(right.shape[:-2]) == 1:
        weights = _swap(b, b.reshape(right, right.shape[-2:]))
        return b.with_rank(dense(b, left, weights, input_zp=left_zp, weight_zp=right_zp), rank)
    if left.constant is not None and product(left.shape[:-2]) == 1:
        weights = b.reshape(left, left.shape[-2:])
        return b.with_rank(_swap(b, dense(b, _swap(b, right), weights, input_zp=right_zp, weight_zp=left_zp)), rank)
    return _batched(b, b.with_rank(left, rank), b.with_rank(right, rank), input_zp=left_zp, weight_zp=right_zp)


def _swap(b: Builder, x: Value) -> Value:
    return b.move_axis(x, x.rank - 1, x.rank - 2)


def _batched(b: Builder, left: Value, right: Value, **zero_points: int) -> Value:
    """A batch axis that only one side has joins that side's rows or columns, so that nothing is broadcast."""
    shape = (*broadcast_shape([left.shape[:-2], right.shape[:-2]]), left.shape[-2], right.shape[-1])
    row, column = left.rank - 2, left.rank - 1
    rows = [axis for axis in range(row) if right.shape[axis] == 1 != left.shape[axis]]
    columns = [axis for axis in range(row) if left.shape[axis] == 1 != right.shape[axis]]
    shared = [axis for axis in range(row) if axis not in rows + columns]
    batch, height, width = (product(shape[i] for i in axes) for axes in (shared, [*rows, row], [*columns, column]))
    a = b.reshape(b.transpose(left, [*shared, *columns, *rows, row, column]), (batch, height, left.shape[-1]))
    c = b.reshape(b.transpose(right, [*shared, *rows, row, *columns, column]), (batch, right.shape[-2], width))
    order = [*shared, *rows, row, *columns, column]
    result = b.reshape(b.op("matmul", a, c, **zero_points), [shape[axis] for axis in order])
    return b.transpose(result, [order.index(axis) for axis in range(len(order))])


def einsum(b: Builder, equation: str, operands: list[Value]) -> Value:
    """As numpy.einsum. Operands are multiplied in pairs, from the left."""
    terms, output = _labels(equation, operands)
    operands = list(operands)
    for i, term in enumerate(terms):
        operands[i], terms[i] = _diagonals(b, operands[i], term)
    x, labels = operands[0], terms[0]
    for i in range(1, len(operands)):
        later = output + "".join(terms[i + 1 :])
        x, labels = _sum_out(b, x, labels, later + terms[i])
        y, others = _sum_out(b, operands[i], terms[i], later + labels)
        summed = [label for label in labels if label in others and label not in later]
        batch = [label for label in labels if label in others and label in later]
        rows, columns = [c for c in labels if c not in others], [c for c in others if c not in labels]
        sizes = dict(zip(others, y.shape, strict=True)) | dict(zip(labels, x.shape, strict=True))
        result = matmul(
            b, _matrices(b, x, labels, batch, rows, summed), _matrices(b, y, others, batch, summed, columns)
        )
        x = b.reshape(result, [*result.shape[:-2], *(sizes[label] for label in rows + columns)])
        labels = "".join(batch + rows + columns)
    x, labels = _sum_out(b, x, labels, output)
    return b.transpose(x, [labels.index(label) for label in output])


def _labels(equation: str, operands: list[Value]) -> tuple[list[str], str]:
    """Each operand's labels and the result's, with digits for the axes that an ellipsis stands for."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(operands), f"{equation!r} does not have {len(operands)} operands")
    hidden = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden, strict=True)]
    output = output.replace("...", digits)
    fits = all(len(term) == x.rank for term, x in zip(terms, operands, strict=True))
    require(fits and set(output) <= set("".join(terms)), f"{equation!r} does not fit its operands")
    return terms, output


def _diagonals(b: Builder, x: Value, labels: str) -> tuple[Value, str]:
    """Leaves one axis for each label that repeats."""
    for label in dict.fromkeys(labels):
        if len(axes := [axis for axis, other in enumerate(labels) if other == label]) > 1:
            size = fixed(x.shape[axes[0]], "a diagonal")
            require(all(x.shape[axis] == size for axis in axes), f"the axes labelled {label!r} differ in length")
            rest = [axis for axis in range(x.rank) if axis not in axes]
            flat = b.reshape(b.transpose(x, rest + axes), [*(x.shape[axis] for axis in rest), size ** len(axes)])
            x = b.slice(flat, len(rest), 0, size, sum(size**power for power in range(len(axes))))
            labels = labels.replace(label, "") + label
    return x, labels


def _sum_out(b: Builder, x: Value, labels: str, kept: str) -> tuple[Value, str]:
    for axis in reversed(range(x.rank)):
        if labels[axis] not in kept:
            x = b.squeeze(b.op("reduce_sum", x, axis=axis), axis)
    return x, "".join(label for label in labels if label in kept)


def _matrices(b: Builder, x: Value, labels: str, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    sizes = dict(zip(labels, x.shape, strict=True))
    shape = [*(sizes[label] for label in batch), *(product(sizes[label] for label in part) for part in (rows, columns))]
    return b.reshape(b.transpose(x, [labels.index(label) for label in batch + rows + columns]), shape)
