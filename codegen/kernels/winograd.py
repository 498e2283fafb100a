"""3x3 float convolutions by Winograd's method, which trades most of their multiplications for a few additions.

A patch of the image and the weights are both taken to a basis in which convolving them is multiplying them element by
element. Over the channels, that is one matrix product for each element of the patch.
"""

import math
from collections.abc import Sequence

import numpy as np

from codegen.kernels.chain import Chain
from codegen.kernels.contraction import Product
from codegen.kernels.kernel import Kernel, unravel
from codegen.kernels.tiles import shape_key
from codegen.loops.expr import Expr, fma, minimum
from codegen.planning.tasks import Task
from codegen.planning.views import Buffer, View
from midlevel_tosa.ir import F32, Array, Operation, Value
from midlevel_tosa.ops.window import Window, windows

# For each size of tile, where the polynomials are evaluated. Points near 1 keep the rounding errors small.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_PLAIN = Window(kernel=3, stride=1, dilation=1, before=0, after=0)
# Costs, in vector multiply-adds: of transforming a vector of a patch, and of reading one of uncached weights.
_TRANSFORM, _UNCACHED = {2: 4, 4: 8}, 16
_FEW_TILES, _MANY_TILES = 12, 96


def tile_size(k: Kernel, task: Task) -> int | None:
    """None if the plain product is cheaper, or the only one that applies."""
    if not task.anchor or task.anchor.name != "conv2d":
        return None
    target, op, (x, weights, bias, *_) = k.target, task.anchor, task.sources
    is_plain = windows(op) == (_PLAIN, _PLAIN) and op.attrs["groups"] == 1 and task.ring_axis is None
    is_float = x.dtype == weights.dtype == F32 and not (op.attrs["input_zp"] or op.attrs["weight_zp"])
    if not (target.spends_memory and target.lanes > 1 and is_plain and is_float and x.strides[3] == 1):
        return None
    if weights.constant is None or bias.constant is None or target.half_weights:
        return None
    (batch, height, width, outputs), inputs = task.shape, x.shape[3]
    before, after = (-(-channels // target.lanes) for channels in (inputs, outputs))

    def cost(size: int | None) -> float:
        count = 9 if size is None else (size + 2) ** 2
        tiles = batch * -(-height // (size or 1)) * -(-width // (size or 1))
        reading = _UNCACHED * (4 * count * inputs * outputs > target.cache)
        return count * (inputs * after * (tiles + reading) + (before + after) * tiles * _TRANSFORM.get(size or 0, 0))

    sizes = [None, *(size for size in _POINTS if size <= min(height, width))]
    return k.choose(f"winograd for {shape_key(task)}", sorted(sizes, key=cost))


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
    (of_image, of_weights, of_products), span = _matrices(size), size + 2
    assert weights.constant is not None
    filters = np.einsum("ai,oijc,bj->abco", of_weights, weights.constant, of_weights, optimize=True).astype(F32)
    grid = (batch, -(-height // size), -(-width // size))
    # Weights that do not stay in the cache are read once for as many tiles as can be.
    tiles, most = math.prod(grid), _MANY_TILES if filters.nbytes > k.target.cache // 2 else _FEW_TILES
    count = -(-tiles // -(-tiles // most))

    def workspace(channels: int) -> View:
        pitch = span * span * channels + k.target.lanes  # so that rows do not all fall in one set of the cache
        k.workspaces.append(Buffer("temporary", F32, count * pitch))
        return View(k.workspaces[-1], (span * span, count, channels), (channels, pitch, 1))

    def corner(tile: Expr) -> list[Expr]:
        """The last tile of a line goes back over the one before."""
        n, row, column = unravel(k.let(tile, "tile"), grid)
        top, left = minimum(row * size, height - size), minimum(column * size, width - size)
        return [k.let(n, "n"), k.let(top, "top"), k.let(left, "left")]

    before, after = workspace(inputs), workspace(outputs)
    patches, products = k.tensor(before, "patches", writable=True), k.tensor(after, "products")
    for start in k.range(tiles, "block", step=count):
        first = k.let(minimum(start, tiles - count), "first")
        for i in k.range(count, "t"):
            n, top, left = corner(first + i)
            for (part,) in k.spans(inputs, "c"):
                source = k.let(x.at(n, top, left, part.start), "patch")
                patch = [[source + a * x.strides[1] + b * x.strides[2] for a in range(span)] for b in range(span)]
                columns = [_transformed(k, of_image, [k.let(k.read(p, F32, part)) for p in line]) for line in patch]
                to = k.let(patches.at(0, i, part.start), "to")
                for a, row in enumerate(zip(*columns, strict=True)):
                    for b, value in enumerate(_transformed(k, of_image, row)):
                        k.write(to + (a * span + b) * inputs, value, part)
        _multiply(k, before, View.of(filters.reshape(span * span, inputs, outputs)), after)
        for i in k.range(count, "t"):
            n, top, left = corner(first + i)
            for (part,) in k.spans(outputs, "c"):
                source = k.let(products.at(0, i, part.start), "patch")
                patch = [[source + (a * span + b) * outputs for a in range(span)] for b in range(span)]
                columns = [_transformed(k, of_products, [k.let(k.read(p, F32, part)) for p in line]) for line in patch]
                offset = k.let(k.read(biases.at(part.start), F32, part, biases.strides[0]), "b")
                for a, row in enumerate(zip(*columns, strict=True)):
                    for b, value in enumerate(_transformed(k, of_products, row)):
                        chain.along(range(4), [n, top + a, left + b], part, value + offset)


def _multiply(k: Kernel, left: View, right: View, result: View) -> None:
    op = Operation("matmul", [Value(left.type), Value(right.type)], {"input_zp": 0, "weight_zp": 0})
    op.results = [Value(result.type, op)]
    Product(k, Task([], [(op.result, result)], [], op, [left, right])).emit()
