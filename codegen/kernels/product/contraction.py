"""Dense layers, matrix products and convolutions, as one register-tiled product of rows by weights.

Each is `out[m, n] = bias[n] + sum(row[m, i] * weights[n, i] for i)`. A convolution's row is the patch under its window.
A *tile* of the result, a few rows by a few vectors of channels, is kept in registers over the whole sum:

    for each tile of rows:                  `rows` reads them in place, or stages them in a panel
        for each block of channels:
            sums = bias
            for each i:                     `weights` has packed them in this order
                sums[r][v] += row[r][i] * weights[v][i]       for every r and v of the tile
            store chain(sums)

A tile of 4 rows by 3 vectors does 12 multiply-adds for 7 loads. `tiles` chooses the size. A *line* is a run of evenly
spaced rows, such as the pixels across an image, and no tile crosses its end. A *slab* is as many channels as have
weights that fit the cache.
"""

import math
from dataclasses import replace

import numpy as np

from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.pointwise.fixed_point import centred
from codegen.kernels.product.rows import MatrixRows, Panel, Patches, Run
from codegen.kernels.product.tiles import candidate_tiles, shape_key
from codegen.kernels.product.weights import PackedWeights, RunTimeWeights
from codegen.loops.expr import (
    Expr,
    Op,
    Type,
    Var,
    apply,
    const,
    convert,
    index,
    load,
    minimum,
    splat,
    vector,
)
from codegen.targets.description import Dot
from codegen.tasks.tree import Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.ir import F32, I8, I32, Array
from midlevel_tosa.ops.receptive_field import receptive_fields

# A sum of at most this many multiply-add instructions is written out in full.
_UNROLLED = 48
_FEW_CHANNELS, _LONG_ROW = 12, 1024


class Product:
    """A matmul's batches are groups with rows of their own; a convolution's groups share their rows.

    Only the constructor may look at the weights' values: `repeats` skips `emit` for a task like an earlier one.
    """

    def __init__(self, k: Kernel, task: Task) -> None:
        assert task.anchor
        self.k, self.op, self.dtype = k, task.anchor, task.anchor.result.dtype
        self.is_matmul = self.op.name == "matmul"
        bias: View | None = None
        x, sources = k.operands(task)
        if self.is_matmul:
            more, weights = sources[:0], sources[0].transposed([0, 2, 1])
        else:
            *more, weights, bias = sources
        self.inputs, pieces = [x, *(k.tensor(piece, "x") for piece in more)], [task.sources[0], *more]
        self.chain = Chain(k, task)
        self.groups = task.shape[0] if self.is_matmul else self.op.attrs.get("groups", 1)
        self.channels: int = task.shape[-1] // self.op.attrs.get("groups", 1)
        self.rows = task.shape[1] if self.is_matmul else math.prod(task.shape[:-1])
        self.widest = 1 if self.dtype.itemsize == 8 else k.target.lanes

        known = weights.choices if bias is None or bias.constant is not None else None
        known = None if known is None else centred(known, self.op.attrs["weight_zp"])
        self.dot = None if known is None else self._choose_dot(known)
        self.depth, self.form = (self.dot.depth, self.dot.form) if self.dot else (1, "lanes")
        source = self.source(index(0))
        # A lone row is widened in registers, unless many tiles would each do that, and its panel is small.
        is_worth_staging = self.rows > 1 or (self.channels > _FEW_CHANNELS and weights.shape[-1] <= _LONG_ROW)
        self.is_direct = self.form == "halves" and not is_worth_staging and k.target.unaligned_words
        self.is_staged = not self._can_read_in_place(source, pieces)
        self.runs = [Run(sum(run.length * run.times for run in source.runs))] if self.is_staged else source.runs
        groups = self.op.attrs.get("groups", 1)
        is_in_words = all(x.dtype == I8 and x.strides[-1] == 1 and x.shape[-1] // groups % 4 == 0 for x in self.inputs)
        self.in_halves = self.form == "halves" and k.target.unaligned_words and (is_in_words or not self.is_staged)
        self.line = min(self.rows, self.chain.line, self.rows if self.is_staged else source.line)
        vectors = -(-self.channels // self.widest)
        tiles = candidate_tiles(k.target, k.policy, self.line, vectors, Type(self.dtype, self.widest), self.dot)
        how = self.dot.primitive if self.dot else "unpacked" if known is None else "packed"
        self.tile = k.choose(f"tile of {shape_key(task)}, {how}, lines of {self.line}", tiles)
        self.rows_overlap = isinstance(source, Patches) and not self.is_staged and min(self.tile.rows, self.widest) > 1
        self.slab = self._choose_slab(weights.size * weights.dtype.itemsize // (self.groups * self.channels))
        k.slack = self.tile.rows - 1 if self.groups == 1 and self.slab == self.channels else None

        self.weights: PackedWeights | RunTimeWeights
        if known is None:
            biases, matrix = k.tensor(bias, "bias") if bias else None, k.tensor(weights, "weights")
            zero_point = self.op.attrs["weight_zp"]
            self.weights = RunTimeWeights(matrix, biases, self.channels, self.is_matmul, zero_point, self.dtype)
        else:
            self.weights = self._pack(
                known, bias.constant if bias else None, [counter for counter, _ in weights.shifts]
            )

    def _choose_dot(self, weights: Array) -> Dot | None:
        if self.dtype != I32 or self.inputs[0].dtype.itemsize > 1:
            return None
        # Unsigned inputs can be made signed on their way into the panel.
        return next((dot for dot in self.k.target.dots if weights.itemsize <= dot.weight.itemsize), None)

    def _choose_slab(self, bytes_per_channel: int) -> int:
        """How many channels go over all the rows before the next do, so that their weights stay in the cache."""
        if not self.k.policy.spends_memory or self.is_staged or self.rows == self.tile.rows:
            return self.channels
        block = self.tile.vectors * self.widest
        return min(self.channels, block * max(1, self.k.target.cache // 2 // max(bytes_per_channel * block, 1)))

    def _can_read_in_place(self, source: MatrixRows | Patches, pieces: list[View]) -> bool:
        if not self.dot or not source.can_read_in_place:
            return source.can_read_in_place
        if self.inputs[0].dtype != (I8 if self.is_direct else self.dot.operand) or any(
            run.stride != 1 for run in source.runs
        ):
            return False
        # A run's last step may read past its end, against zero weights. Only the arena has room to spare for that.
        is_exact = all(run.length % self.depth == 0 for run in source.runs)
        in_arena = all(piece.buffer.home == "temporary" and piece.buffer.size > 1 for piece in pieces)
        self.k.overread = self.depth * (in_arena and not is_exact)
        return is_exact or in_arena

    def _pack(self, weights: Array, bias: Array | None, choices: list[Counter]) -> PackedWeights:
        count = math.prod(choice.count for choice in choices)
        weights = weights.reshape(count * self.groups, self.channels, -1)
        bias = (
            np.zeros(weights.shape[:2], self.dtype) if bias is None else np.tile(bias, count).reshape(weights.shape[:2])
        )
        if self.dtype != F32:
            bias = (bias - (self.op.attrs["input_zp"] + self.offset) * weights.sum(2, np.int64)).astype(self.dtype)
        lengths = [run.length for run in self.runs for _ in range(run.times)]
        parts = np.split(weights, np.cumsum(lengths)[:-1], axis=2)
        weights = np.dstack([np.pad(part, ((0, 0), (0, 0), (0, -part.shape[2] % self.depth))) for part in parts])
        if self.form == "halves" and not self.in_halves:
            weights = weights.reshape(*weights.shape[:2], -1, 2, 2).swapaxes(3, 4).reshape(weights.shape)
        lanes = [min(self.widest, self.channels - n) for n in range(0, self.channels, self.widest)]
        lanes = lanes if self.form == "across" else list(map(self.lanes_for, lanes))
        widths = [sum(lanes[i : i + self.tile.vectors]) for i in range(0, len(lanes), self.tile.vectors)]
        return PackedWeights(self.k, weights, bias, widths, self.dot, choices)

    @property
    def offset(self) -> int:
        """What staging adds to each input."""
        if not self.dot or self.dot.operand.itemsize > 1:
            return 0
        return int(np.iinfo(self.dot.operand).min) - int(np.iinfo(self.inputs[0].dtype).min)

    def lanes_for(self, count: int) -> int:
        return self.k.target.lanes_for(max(count, 2) if self.dot and self.form == "lanes" else count)

    def source(self, group: Expr) -> MatrixRows | Patches:
        x = self.inputs[0]
        if self.is_matmul:
            return MatrixRows([replace(x, pointer=x.at(group), shape=x.shape[1:], strides=x.strides[1:])])
        if self.op.name == "linear":
            return MatrixRows(self.inputs)
        depth = x.shape[3] // self.groups
        x = replace(x, pointer=x.pointer + group * (depth * x.strides[3]), shape=(*x.shape[:3], depth))
        rows, columns = receptive_fields(self.op)
        if rows.is_trivial and columns.is_trivial and not x.ring:
            return MatrixRows([x])
        return Patches(x, rows, columns, self.op.result.type.static_shape[:3], self.op.attrs["input_zp"])

    def emit(self) -> None:
        k, height = self.k, self.tile.rows
        for group, slab, line in k.positions([self.groups, -(-self.channels // self.slab), self.rows // self.line]):
            part = slab * self.slab, (slab + 1) * self.slab
            for start in k.range(self.line, "m", step=height):
                # A line's last tile goes back over some rows, which is cheaper in code than a tile of its own.
                within = minimum(start, self.line - height) if self.line % height else start
                first, source = k.let(line * self.line + within, "first"), self.source(group)
                starts = self.stage(source, first) if self.is_staged else source.starts(k, first)
                for block in k.spans(self.channels, "n", self.tile.vectors, self.widest, part):
                    spans = [replace(span, lanes=self.lanes_for(span.count)) for span in block]
                    for span, totals in zip(spans, zip(*self.sums(group, starts, spans), strict=True), strict=True):
                        if self.is_matmul:
                            self.chain.in_rows(group * self.rows + first, span, totals)
                        else:
                            self.chain.in_rows(first, replace(span, start=group * self.channels + span.start), totals)

    def stage(self, source: MatrixRows | Patches, first: Expr) -> list[tuple[Expr, int]]:
        k, used = self.k, self.runs[0].length
        length, dtype = used + -used % self.depth, self.dot.operand if self.dot else self.inputs[0].dtype
        panel = Panel(k.workspace(dtype, self.tile.rows * length, "panel"), length, self.offset, self.in_halves)
        for i in k.range(self.tile.rows, "r"):
            to = k.let(panel.pointer + i * length, "to")
            source.stage(k, k.let(first + i, "pixel"), panel, to)
            panel.fill(k, to + used, 0, length - used)
        return [(panel.pointer, length)]

    def sums(self, group: Expr, starts: list[tuple[Expr, int]], spans: list[Span]) -> list[list[Expr]]:
        """For each of a tile's rows, a vector for each span."""
        is_across = self.form == "across"
        columns = [Span(spans[0].start + lane) for lane in range(spans[0].count)] if is_across else spans
        biases = [self.k.let(self.weights.bias(self.k, group, span), "b") for span in columns]
        rows = self.tile_sums(group, starts, columns, biases)
        return [[vector(sums, spans[0].lanes)] for sums in rows] if is_across else rows

    def tile_sums(
        self, group: Expr, starts: list[tuple[Expr, int]], spans: list[Span], biases: list[Expr]
    ) -> list[list[Expr]]:
        """Where a tile has too few sums to keep the multipliers busy, each is split into several."""
        k, height, depth = self.k, self.tile.rows, self.depth
        counts, size = [-(-run.length // depth) for run in self.runs], height * len(spans)
        ways = max(1, min(k.target.accumulators // size, max(counts) // 2))
        if self.dtype != F32 and spans[0].lanes == 1:
            ways = 1  # integer additions have no latency to hide, and GCC 12 vectorises such split sums wrongly
        parts = [
            [[k.variable(const(0, bias.type) if way else bias, "sum") for bias in biases] for _ in range(height)]
            for way in range(ways)
        ]
        block, done = self.weights.block(k, group, spans), 0
        for run, count, (start, pitch) in zip(self.runs, counts, starts, strict=True):
            stride = ways * max(1, min(2 if self.form == "lanes" else 8, 32 // (size * ways), count))
            stride = stride if k.policy.unrolls else ways
            looped = 0 if count * size <= _UNROLLED and k.policy.unrolls else count - count % stride
            for position in k.positions([times for times, _ in run.repeats]):
                x, turn = start, index(0)
                for i, (times, step) in zip(position, run.repeats, strict=True):
                    x, turn = x + i * step, turn * times + i
                x, w = k.let(x, "row"), k.let(turn * (count * depth) + done, "done")
                for i in k.range(looped * depth, "i", step=stride * depth):
                    for j in range(stride):
                        self.step(
                            parts[j % ways], x + (i + j * depth) * run.stride, pitch, block, spans, w + i + j * depth
                        )
                for j in range(looped, count):
                    self.step(parts[j % ways], x + j * depth * run.stride, pitch, block, spans, w + j * depth)
            done += run.times * count * depth
        return [[_tree_sum([part[row][v] for part in parts]) for v in range(len(spans))] for row in range(height)]

    def step(self, sums: list[list[Var]], first: Expr, pitch: int, block: Expr, spans: list[Span], i: Expr) -> None:
        k = self.k
        if self.form != "lanes":
            self.scalar_step(sums, first, pitch, [self.weights.load(k, block, spans, v, i) for v in range(len(spans))])
            return
        if self.rows_overlap:  # GCC would keep on the stack each input that it sees two rows share
            first = k.let(Op(first.type, "pin", (first,)), "row")
        weights = [self.weights.load(k, block, spans, v, i) for v in range(len(spans))]
        weights = [k.let(weight, "w") for weight in weights] if len(sums) > 1 else weights
        for row, totals in enumerate(sums):
            x = k.let(self.input(first + row * pitch), "x")
            spread = {lanes: k.let(splat(x, lanes), "x") for lanes in dict.fromkeys(span.lanes for span in spans)}
            for total, weight in zip(totals, weights, strict=True):
                a = spread[total.type.lanes]
                if self.dot:
                    k.assign(total, apply(self.dot.primitive, total, a, weight))
                else:
                    k.accumulate(total, a, weight)

    def scalar_step(self, sums: list[list[Var]], first: Expr, pitch: int, weights: list[Expr]) -> None:
        """Such tiles have one row or one channel. Each operand is loaded just before its use, to spare registers."""
        assert self.dot
        k, inputs = self.k, dict[int, list[Expr]]()

        def operands(row: int) -> list[Expr]:
            if self.form == "across":
                return [k.let(load(first + row * pitch, weights[0].type), "x")]
            if not self.is_staged:
                word = k.let(load(first + row * pitch, Type(I32), memory=I32), "word")
                return [k.let(apply(name, word), "x") for name in ("even_bytes", "odd_bytes")]
            return k.two_words(first + row * pitch, "x")

        for channel, weight in enumerate(weights):
            parts = [k.let(weight, "w")]
            if self.form == "halves":
                parts = [k.let(apply(name, parts[0]), "w") for name in ("even_bytes", "odd_bytes")]
            for row, totals in enumerate(sums):
                inputs[row] = inputs.get(row) or operands(row)
                for x, w in zip(inputs[row], parts, strict=True):
                    k.assign(totals[channel], Op(Type(I32), self.dot.primitive, (totals[channel], x, w)))

    def input(self, pointer: Expr) -> Expr:
        if self.dot:
            return load(pointer, Type(I32), memory=I32)
        x = convert(load(pointer, Type(in_register(pointer.type.dtype))), self.dtype)
        zero_point: int = self.op.attrs["input_zp"]
        # Packed weights have it in their bias.
        return x - zero_point if zero_point and isinstance(self.weights, RunTimeWeights) else x


def _tree_sum(terms: list[Var]) -> Expr:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]
