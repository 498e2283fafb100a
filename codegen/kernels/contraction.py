"""Dense layers, matrix products and convolutions: one register-tiled product of rows by weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from codegen.kernels.chain import Chain
from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.kernels.rows import MatrixRows, Panel, Patches, Run
from codegen.kernels.weights import PackedWeights, RunTimeWeights, centred
from codegen.loops.expr import Expr, Type, Var, apply, const, convert, fma, index, load, minimum, splat
from codegen.planning.tasks import Task
from codegen.targets import Target
from codegen.targets.description import Dot
from midlevel_tosa.ir import F32, I8, I32
from midlevel_tosa.ops.window import windows

# A sum of at most this many steps is written out in full.
_UNROLLED_STEPS = 16


@dataclass(frozen=True)
class Tile:
    """The sums that are held in registers at once."""

    rows: int
    vectors: int


def choose_tile(target: Target, rows: int, vectors: int) -> Tile:
    """The tile with the fewest issue slots: multiply-adds, loads, and stalls for want of independent sums."""

    def cost(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(vectors, tile.vectors)
        blocks = [tile.vectors] * full + [rest] * bool(rest)
        floor = target.accumulators if rows > 1 else 0
        slots = sum(max(tile.rows * n, tile.rows + n, floor) + (tile.rows + n) / 4 + 0.5 for n in blocks)
        return -(-rows // tile.rows) * slots, tile.rows * tile.vectors

    if rows == 1:
        blocks = -(-vectors // (target.accumulators + target.accumulators // 2))
        return Tile(1, -(-vectors // blocks))
    heights = range(1, min(rows, 12) + 1)
    tiles = [Tile(n, v) for n in heights for v in range(1, min(vectors, 8) + 1) if n * v + v + 1 <= target.registers]
    return min(tiles, key=cost)


class _Product:
    def __init__(self, k: Kernel, task: Task) -> None:
        op = task.anchor
        assert op
        self.k, self.op, self.dtype = k, op, op.result.dtype
        is_matmul = op.name == "matmul"
        *pieces, weights, bias = (
            [task.sources[0], task.sources[1].transposed([0, 2, 1]), None] if is_matmul else task.sources
        )
        assert weights
        self.inputs = [k.tensor(piece, "x") for piece in pieces if piece]
        self.chain = Chain(k, task)
        # A batch of a matmul is a group with rows of its own; a convolution's groups share rows.
        self.groups = task.shape[0] if is_matmul else op.attrs.get("groups", 1)
        self.channels = task.shape[-1] // op.attrs.get("groups", 1)
        self.rows = task.shape[1] if is_matmul else math.prod(task.shape[:-1])
        self.widest = 1 if self.dtype.itemsize == 8 else k.target.lanes
        vectors = -(-self.channels // self.widest)
        self.tile = choose_tile(k.target, self.rows, vectors)
        self.dot: Dot | None = None
        self.zero_point = op.attrs["input_zp"]
        self.weights: PackedWeights | RunTimeWeights
        known, known_bias = weights.constant, bias.constant if bias else None
        if known is None or (bias and known_bias is None):
            biases = k.tensor(bias, "bias") if bias else None
            matrix = k.tensor(weights, "weights")
            self.weights = RunTimeWeights(matrix, biases, self.channels, is_matmul, op.attrs["weight_zp"], self.dtype)
            return
        known = centred(known, op.attrs["weight_zp"]).reshape(self.groups, self.channels, -1)
        if self.dtype == I32 and self.inputs[0].dtype.itemsize == 1 and self.widest > 1 and self.channels > 1:
            self.dot = next((dot for dot in k.target.dots if known.itemsize <= dot.weight.itemsize), None)
        offsets = np.zeros(known.shape[:2], self.dtype) if known_bias is None else known_bias.reshape(known.shape[:2])
        if self.dtype != F32:
            # The input's zero point moves into the bias.
            offsets = (offsets - (self.zero_point + self.offset) * known.sum(2, np.int64)).astype(self.dtype)
            self.zero_point = 0
        full, rest = divmod(self.channels, self.tile.vectors * self.widest)
        tail = rest - rest % self.widest + (self.lanes_for(rest % self.widest) if rest % self.widest else 0)
        widths = [self.tile.vectors * self.widest] * full + [tail] * bool(rest)
        self.weights = PackedWeights(k, known, offsets, widths, self.dot)

    @property
    def offset(self) -> int:
        """What staging adds to each input."""
        return self.dot.offset if self.dot and self.inputs[0].dtype == I8 else 0

    def lanes_for(self, count: int) -> int:
        return self.k.target.lanes_for(max(count, 2) if self.dot else count)

    def source(self, group: Expr) -> MatrixRows | Patches:
        x = self.inputs[0]
        if self.op.name == "matmul":
            return MatrixRows([replace(x, pointer=x.at(group), shape=x.shape[1:], strides=x.strides[1:])])
        if self.op.name == "linear":
            return MatrixRows(self.inputs)
        depth = x.shape[3] // self.groups
        x = replace(x, pointer=x.at(0, 0, 0, group * depth), shape=(*x.shape[:3], depth))
        rows, columns = windows(self.op)
        if rows.is_trivial and columns.is_trivial:
            return MatrixRows([x])
        return Patches(x, rows, columns, self.op.result.type.static_shape[:3], self.op.attrs["input_zp"])

    def emit(self) -> None:
        k, height, depth = self.k, self.tile.rows, self.dot.depth if self.dot else 1
        for group in k.range(self.groups, "g"):
            source, panel = self.source(group), None
            if self.dot or not source.can_read_in_place:
                length = source.length + -source.length % depth
                pointer = k.workspace(self.dot.operand if self.dot else self.inputs[0].dtype, height * length, "panel")
                panel = Panel(pointer, length, self.offset)
            for start in k.range(self.rows, "m", step=height):
                # The last tile goes back over some rows, which is cheaper in code than a tile of its own.
                first = k.let(minimum(start, self.rows - height) if self.rows % height else start, "first")
                rows = [first + i for i in range(height)]
                if panel:
                    for i in k.range(height, "r"):
                        to = k.let(panel.pointer + i * panel.length, "to")
                        source.stage(k, k.let(first + i, "pixel"), panel, to)
                        panel.fill(k, to + source.length, 0, panel.length - source.length)
                    runs = [Run([panel.pointer + i * panel.length for i in range(height)], panel.length)]
                else:
                    runs = source.runs(k, rows)
                for spans in k.spans(self.channels, "n", self.tile.vectors, self.widest):
                    spans = [replace(span, lanes=self.lanes_for(span.count)) for span in spans]
                    for row, totals in zip(rows, self.sums(group, runs, spans), strict=True):
                        for span, total in zip(spans, totals, strict=True):
                            if self.op.name == "matmul":
                                self.chain.in_row(group * self.rows + row, span, total)
                            else:
                                self.chain.in_row(row, replace(span, start=group * self.channels + span.start), total)

    def sums(self, group: Expr, runs: list[Run], spans: list[Span]) -> list[list[Expr]]:
        """One tile. Where it has too few sums to keep the multipliers busy, each is split into several."""
        k, height, depth = self.k, self.tile.rows, self.dot.depth if self.dot else 1
        steps = sum(run.length for run in runs) // depth
        ways = max(1, min(k.target.accumulators // (height * len(spans)), steps // 2))
        if self.dtype != F32 and not self.dot:
            ways = 1  # integer additions have no latency to hide, and GCC 12 vectorises such split sums wrongly
        biases = [k.let(self.weights.bias(k, group, span), "b") for span in spans]
        parts = [
            [[k.variable(const(0, bias.type) if way else bias, "sum") for bias in biases] for _ in range(height)]
            for way in range(ways)
        ]
        block, done = self.weights.block(k, group, spans), 0
        for run in runs:
            count = run.length // depth
            looped = 0 if count * height * len(spans) <= _UNROLLED_STEPS else count - count % ways
            for i in k.range(looped * depth, "i", step=ways * depth):
                for way, sums in enumerate(parts):
                    self.step(sums, run, i + way * depth, block, spans, done)
            for rest in range(looped, count):
                self.step(parts[rest % ways], run, index(rest * depth), block, spans, done)
            done += run.length
        return [[_tree_sum([part[row][v] for part in parts]) for v in range(len(spans))] for row in range(height)]

    def step(self, sums: list[list[Var]], run: Run, i: Expr, block: Expr, spans: list[Span], done: int) -> None:
        k = self.k
        weights = [k.let(self.weights.load(k, block, spans, v, i + done), "w") for v in range(len(spans))]
        for start, totals in zip(run.starts, sums, strict=True):
            pointer = start + i * run.stride
            if self.dot:
                x = load(pointer, Type(I32), memory=I32)
            else:
                x = convert(load(pointer, Type(in_register(pointer.type.dtype))), self.dtype)
                x = x - self.zero_point if self.zero_point else x
            x = k.let(x, "x")
            spread = {lanes: k.let(splat(x, lanes), "x") for lanes in dict.fromkeys(span.lanes for span in spans)}
            for total, weight in zip(totals, weights, strict=True):
                left = spread[total.type.lanes]
                k.assign(
                    total, apply(self.dot.primitive, total, left, weight) if self.dot else fma(left, weight, total)
                )


def _tree_sum(terms: list[Var]) -> Expr:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]


def contraction(k: Kernel, task: Task) -> None:
    _Product(k, task).emit()
