"""3x3 float convolutions by Winograd's method, which trades most of their multiplications for a few additions.

In one dimension, two outputs of a 3-tap filter g on the inputs d take 6 multiplications, or these 4:

    m0 = (d0 - d2) * g0                     m2 = (d2 - d1) * (g0 - g1 + g2) / 2
    m1 = (d1 + d2) * (g0 + g1 + g2) / 2     m3 = (d1 - d3) * g2

    y0 = m0 + m1 + m2                       y1 = m1 - m2 - m3

That is: transform the inputs, transform the weights, multiply element by element, and transform back. Along both axes,
a 2x2 tile of outputs takes 16 multiplications instead of 36, and a 4x4 tile 36 instead of 144.

The weights are transformed at convert time. The other transforms are done once for each channel, and the
multiplications for each pair of channels: one matrix product for each element of the transformed patch.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from codegen import cost
from codegen.kernels.kernel import Kernel, unravel
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.product.contraction import Product
from codegen.kernels.product.tiles import shape_key
from codegen.loops.expr import Expr, fma, minimum
from codegen.tasks.tree import Task
from codegen.tasks.views import Buffer, View
from midlevel_tosa.ir import F32, Array, Operation, Value
from midlevel_tosa.ops.receptive_field import ReceptiveField, receptive_fields

# For each size of tile, where the polynomials are evaluated. Points near 1 keep the rounding errors small.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_PLAIN = ReceptiveField(kernel=3, stride=1, dilation=1, before=0, after=0)
_FEW_TILES, _MANY_TILES = 12, 96


def tile_size(k: Kernel, task: Task) -> int | None:
    """None if the plain product is cheaper, or the only one that applies."""
    assert task.anchor
    target, op, (x, weights, bias, *_) = k.target, task.anchor, task.sources
    is_plain = receptive_fields(op) == (_PLAIN, _PLAIN) and op.attrs["groups"] == 1 and task.ring_axis is None
    is_float = x.dtype == weights.dtype == F32 and not (op.attrs["input_zp"] or op.attrs["weight_zp"])
    if not (k.policy.spends_memory and target.lanes > 1 and is_plain and is_float and x.strides[3] == 1):
        return None
    if weights.constant is None or bias.constant is None or k.policy.half_weights:
        return None
    sizes = [None, *(size for size in _POINTS if size <= min(task.shape[1:3]))]
    sizes.sort(key=partial(cost.of_convolution, target, task.shape, x.shape[3]))
    return k.choose(f"winograd for {shape_key(task)}", sizes)


def _matrices(size: int) -> tuple[Array, Array, Array]:
    """What transforms the image, the weights and the products along one axis. The last point is infinity."""
    points = np.array(_POINTS[size], np.float64)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    image = np.array([np.pad(np.poly(roots)[::-1], (0, size + 1 - len(roots))) for roots in [*others, points]])
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    return image, evaluation(3) / np.array(scales)[:, None], evaluation(size).T


def _transformed(k: Kernel, matrix: Array, vector: Sequence[Expr]) -> list[Expr]:
    """Rows for opposite points differ only in the sign of some terms, and share their two halves."""

    def combination(row: Array) -> Expr:
        terms = [(x, float(factor)) for x, factor in zip(vector, row, strict=True) if factor]
        (total, factor), *rest = sorted(terms, key=lambda term: term[1] != 1)
        total = total if factor == 1 else total * factor
        for x, factor in rest:
            total = total + x if factor == 1 else fma(x, factor, total)
        return k.let(total)

    results: list[Expr] = []
    while len(results) < len(matrix):
        row, other = matrix[len(results)], matrix[min(len(results) + 1, len(matrix) - 1)]
        if (abs(row) == abs(other)).all() and (row + other).any() and (row - other).any():
            same, opposite = combination((row + other) / 2), combination((row - other) / 2)
            results += [k.let(same + opposite), k.let(same - opposite)]
        else:
            results.append(combination(row))
    return results


def convolution(k: Kernel, task: Task, size: int) -> None:
    (view, weights, bias), (batch, height, width, outputs) = task.sources, task.shape
    x, biases, chain, inputs = k.tensor(view, "x"), k.tensor(bias, "bias"), Chain(k, task), view.shape[3]
    (of_image, of_weights, of_products), side = _matrices(size), size + 2
    assert weights.constant is not None
    filters = np.einsum("ai,oijc,bj->abco", of_weights, weights.constant, of_weights, optimize=True).astype(F32)
    grid = (batch, -(-height // size), -(-width // size))
    # Weights that do not stay in the cache are read once for as many tiles as can be.
    tiles, most = math.prod(grid), _MANY_TILES if filters.nbytes > k.target.cache // 2 else _FEW_TILES
    count = -(-tiles // -(-tiles // most))

    def workspace(channels: int) -> View:
        pitch = side * side * channels + k.target.lanes  # so that rows do not all fall in one set of the cache
        k.workspaces.append(Buffer("temporary", F32, count * pitch))
        return View(k.workspaces[-1], (side * side, count, channels), (channels, pitch, 1))

    def corner(tile: Expr) -> list[Expr]:
        """The last tile of a line goes back over the one before."""
        n, row, column = unravel(k.let(tile, "tile"), grid)
        top, left = minimum(row * size, height - size), minimum(column * size, width - size)
        return [k.let(n, "n"), k.let(top, "top"), k.let(left, "left")]

    before, after = workspace(inputs), workspace(outputs)
    patches, products = k.tensor(before, "patches", writable=True), k.tensor(after, "products")
    for start in k.range(k.in_use(task, batch) * (tiles // batch), "block", step=count):
        first = k.let(minimum(start, tiles - count), "first")
        for i in k.range(count, "t"):
            n, top, left = corner(first + i)
            for (span,) in k.spans(inputs, "c"):
                source = k.let(x.at(n, top, left, span.start), "patch")
                patch = [[source + a * x.strides[1] + b * x.strides[2] for a in range(side)] for b in range(side)]
                columns = [_transformed(k, of_image, [k.let(k.read(p, F32, span)) for p in line]) for line in patch]
                to = k.let(patches.at(0, i, span.start), "to")
                for a, row in enumerate(zip(*columns, strict=True)):
                    for b, value in enumerate(_transformed(k, of_image, row)):
                        k.write(to + (a * side + b) * inputs, value, span)
        _multiply(k, before, View.of(filters.reshape(side * side, inputs, outputs)), after)
        for i in k.range(count, "t"):
            n, top, left = corner(first + i)
            for (span,) in k.spans(outputs, "c"):
                source = k.let(products.at(0, i, span.start), "patch")
                patch = [[source + (a * side + b) * outputs for a in range(side)] for b in range(side)]
                columns = [_transformed(k, of_products, [k.let(k.read(p, F32, span)) for p in line]) for line in patch]
                offset = k.let(k.read(biases.at(span.start), F32, span, biases.strides[0]), "b")
                for a, row in enumerate(zip(*columns, strict=True)):
                    for b, value in enumerate(_transformed(k, of_products, row)):
                        chain.along(range(4), [n, top + a, left + b], span, value + offset)


def _multiply(k: Kernel, left: View, right: View, result: View) -> None:
    op = Operation("matmul", [Value(left.type), Value(right.type)], {"input_zp": 0, "weight_zp": 0})
    op.results = [Value(result.type, op)]
    Product(k, Task([], [(op.result, result)], [], op, [left, right])).emit()
