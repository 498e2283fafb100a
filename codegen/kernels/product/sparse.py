"""A dense layer that stores and multiplies only the weights that are not zero.

The outputs are taken in blocks: one or a few for scalar code, or whole vectors. Each block lists the inputs that any
of its outputs reads, and has their weights in that order:

    1 2 . . .           block 0:  inputs 0, 1, 2     weights (1, .) (2, 3) (., 4)
    . 3 4 . .
    . . . 5 .           block 1:  inputs 3, 4        weights (5, 6) (., 7)
    . . . 6 7

So one short loop serves bands, pruned blocks and scattered weights. A few rows of the input share each weight.
"""

import math
from dataclasses import dataclass

import numpy as np

from codegen.kernels.kernel import Kernel, Span
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.pointwise.fixed_point import centred
from codegen.kernels.rules import kernel, rewrite
from codegen.kernels.scheduling import FLOAT, schedule
from codegen.loops.expr import Expr, Type, convert, index, load, splat
from codegen.targets.description import Target
from codegen.tasks.tree import Task
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I16, I32, I64, U8, Array, DType, Operation, Value
from midlevel_tosa.passes.weights.bounds import fits_32_bits

_MAX_ROWS = _MAX_SUMS = 4  # floats have registers for twice the sums
_BLOCK_COST = 6  # instructions to start and to end a block's loop


@dataclass(frozen=True)
class _Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def _in_blocks(matrix: Array, width: int) -> Array:
    """[blocks, inputs, width]."""
    padded = np.pad(matrix, ((0, -len(matrix) % width), (0, 0)))
    return padded.reshape(-1, width, matrix.shape[1]).swapaxes(1, 2)


def _cheapest(target: Target, used: Array, rows: int, dtype: DType) -> tuple[float, _Tile]:
    """With its instructions for each row. `dtype` is that of the sums."""
    costs = target.costs

    def instructions(tile: _Tile) -> float:
        blocks = _in_blocks(used, tile.width)
        products = tile.rows * tile.vectors * costs.of("fma", Type(dtype, tile.lanes))
        step = (2 + tile.rows + tile.vectors) * costs.load + products + costs.loop
        finish = _BLOCK_COST + 2 * tile.rows * tile.vectors
        return float(blocks.any(2).sum() * step + len(blocks) * finish) / tile.rows

    widths, sums = (1,) if dtype == I64 else target.widths, _MAX_SUMS * (2 if dtype == F32 else 1)
    tiles = [
        _Tile(max(n for n in range(1, min(_MAX_ROWS, sums // vectors) + 1) if rows % n == 0), vectors, lanes)
        for lanes, vectors in [*((lanes, 1) for lanes in widths), (widths[-1], 2), (widths[-1], 4)]
    ]
    return min(((instructions(tile), tile) for tile in tiles), key=lambda item: item[0])


def time_share(target: Target, op: Operation, used: Array) -> float:
    """An estimate of this kernel's time for a layer, as a share of the dense kernel's."""
    is_wide, rows = op.result.dtype == I64, math.prod(op.result.type.static_shape[:-1])
    if is_wide and not fits_32_bits(op):
        return math.inf
    dtype, at_once = F32 if op.result.dtype == F32 else I32, target.lanes
    if dtype == I32 and target.dots:
        dot = target.dots[0]
        at_once = {"halves": 2, "pairs": 6, "across": dot.depth}.get(dot.form, dot.depth * target.lanes)
        at_once = max(2, at_once // 2) if is_wide else at_once
    step = target.costs.of("fma", Type(dtype, target.lanes)) + target.costs.load / min(rows, _MAX_ROWS)
    if dtype == F32 and target.has("pin", FLOAT):  # scheduled: a multiplication, an addition, and pipelined loads
        step = 2 + 1 / min(rows, _MAX_ROWS)
    return _cheapest(target, used, rows, dtype)[0] / (used.size * step / at_once)


@rewrite("sparse_linear")
def _dense(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Where the zeros lie must be known."""
    return b.op("linear", *operands, **op.attrs) if any(x.constant is None for x in operands[1:]) else None


def _narrowest(numbers: Array) -> Array:
    return numbers.astype(U8 if numbers.max() < 1 << 8 else I16 if numbers.max() < 1 << 15 else I32)


def _entry(pointer: Expr) -> Expr:
    return index(load(pointer, Type(I32)))


@kernel("sparse_linear")
def sparse_product(k: Kernel, task: Task) -> None:
    op, matrix, bias = task.anchor, task.sources[1].constant, task.sources[2].constant
    assert op and matrix is not None and bias is not None
    x, chain, dtype = k.tensor(task.sources[0], "x"), Chain(k, task), op.result.dtype
    matrix = centred(matrix, op.attrs["weight_zp"])
    count = math.prod(task.shape[:-1])
    tile = _cheapest(k.target, matrix != 0, count, dtype)[1]
    blocks = _in_blocks(matrix, tile.width)
    listed = np.asarray(blocks.any(2))
    listed[0, 0] |= not listed.any()  # C has no empty arrays
    bias = (bias - op.attrs["input_zp"] * matrix.sum(1, np.float64 if dtype == F32 else I64)).astype(dtype)
    biases = k.constant(np.pad(bias, (0, -len(bias) % tile.width)), "bias")
    weights = k.constant(blocks[listed], "weights")
    inputs = k.constant(_narrowest(np.nonzero(listed)[1]), "inputs")
    starts = k.constant(_narrowest(np.cumsum([0, *listed.sum(1)])), "starts")
    for first in k.range(k.in_use(task, count), "m", step=tile.rows):
        rows = [k.let(x.pointer + x.flat(first + r, 0, -1), "row") for r in range(tile.rows)]
        for spans in k.spans(len(bias), "n", tile.vectors, tile.lanes):
            vectors = [Span(span.start, span.lanes, span.lanes) for span in spans]  # the constants are padded
            sums = [[k.variable(k.read(biases + v.start, dtype, v), "sum") for _ in rows] for v in vectors]
            start, stop = (k.let(_entry(starts + spans[0].start // tile.width + i), "entry") for i in (0, 1))
            for i in k.range(stop, "i", start, mean_turns=float(listed.sum(1).mean())):
                place = k.let(_entry(inputs + i) * x.strides[-1], "place")
                values = [k.let(convert(k.read(row + place, x.dtype, Span(i)), dtype), "x") for row in rows]
                for n, (vector, totals) in enumerate(zip(vectors, sums, strict=True)):
                    stored = k.read(weights + i * tile.width + n * tile.lanes, matrix.dtype, vector)
                    weight = k.let(convert(stored, dtype), "w")
                    for total, value in zip(totals, values, strict=True):
                        k.accumulate(total, splat(value, vector.lanes), weight)
            for span, totals in zip(spans, sums, strict=True):
                for r, total in enumerate(totals):
                    chain.in_rows(first + r, span, [total])
    schedule(k)
