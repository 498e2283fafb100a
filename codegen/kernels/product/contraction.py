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
weights that fit the cache. The module `sums` writes the loop over i.
"""

import math
from dataclasses import replace

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.pointwise.fixed_point import centred, magnitude
from codegen.kernels.product.rows import MatrixRows, Panel, Patches, Run, is_worth_staging
from codegen.kernels.product.sums import Sums
from codegen.kernels.product.tiles import candidate_tiles, scheduled_tiles, shape_key
from codegen.kernels.product.weights import PackedWeights, RunTimeWeights
from codegen.kernels.scheduling import is_scheduled, schedule
from codegen.loops.expr import Expr, Type, index, minimum
from codegen.targets.description import Dot
from codegen.tasks.tree import Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.ir import F32, I8, I16, I32, I64, Array
from midlevel_tosa.ops.receptive_field import receptive_fields

# Sums that are carried more often than this have their carries in registers, unless 64 bits are cheaper.
_RARE_CARRY = 32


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

        known = weights.choices if bias is None or bias.constant is not None else None
        known = None if known is None else centred(known, self.op.attrs["weight_zp"])
        self.period = self._carry_period(known, weights)
        """How many products are summed between carries, if there are any."""
        self.dtype = I32 if self.period else self.dtype
        self.widest = 1 if self.dtype.itemsize == 8 else k.target.lanes
        self.dot = None if known is None else self._choose_dot(known)
        self.depth, self.form = (self.dot.depth, self.dot.form) if self.dot else (1, "lanes")
        source = self.source(index(0))
        stages = is_worth_staging(self.rows, self.channels, weights.shape[-1])
        self.is_direct = self.form == "halves" and x.dtype == I8 and not stages and k.target.unaligned_words
        self.is_staged = not self._can_read_in_place(source, pieces)
        self.runs = [Run(sum(run.length * run.times for run in source.runs))] if self.is_staged else source.runs
        groups = self.op.attrs.get("groups", 1)
        is_in_words = all(x.dtype == I8 and x.strides[-1] == 1 and x.shape[-1] // groups % 4 == 0 for x in self.inputs)
        in_halves = is_in_words if self.is_staged else self.is_direct
        self.in_halves = self.form == "halves" and k.target.unaligned_words and in_halves
        self.line = min(self.rows, self.chain.line, self.rows if self.is_staged else source.line)
        self.turns, self.stop = self._in_use(task)
        vectors = -(-self.channels // self.widest)
        is_paired = 0 < self.period < _RARE_CARRY or 8 * self.dtype.itemsize > k.target.pointer_bits
        type = Type(self.dtype, self.widest)
        tiles = candidate_tiles(k.target, k.policy, self.line, vectors, type, self.dot, 1 + is_paired, bool(task.rows))
        self.is_scheduled = self.dtype == F32 and is_scheduled(k)
        tiles = scheduled_tiles(k.target, self.line, self.channels) if self.is_scheduled else tiles
        how = self.dot.primitive if self.dot else "unpacked" if known is None else "packed"
        self.tile = k.choose(f"tile of {shape_key(task)}, {how}, lines of {self.line}", tiles)
        rows_overlap = isinstance(source, Patches) and not self.is_staged and min(self.tile.rows, self.widest) > 1
        self.slab = self._choose_slab(weights.size * weights.dtype.itemsize // (self.groups * self.channels))
        k.slack = self.tile.rows - 1 if self.groups == 1 and self.slab == self.channels else None

        self.weights: PackedWeights | RunTimeWeights
        if known is None:
            biases, matrix = k.tensor(bias, "bias") if bias else None, k.tensor(weights, "weights")
            zero_point = self.op.attrs["weight_zp"]
            self.weights = RunTimeWeights(
                matrix, biases, self.channels, self.is_matmul, zero_point, self.dtype, self.op.result.dtype
            )
        else:
            self.weights = self._pack(
                known, bias.constant if bias else None, [counter for counter, _ in weights.shifts]
            )
        self.sums = Sums(
            k=k,
            weights=self.weights,
            dtype=self.dtype,
            dot=self.dot,
            depth=self.depth,
            form=self.form,
            height=self.tile.rows,
            runs=self.runs,
            lengths=[self.padded(run.length) for run in self.runs],
            period=self.period,
            input_zp=self.op.attrs["input_zp"],
            are_16_bits=x.dtype == I16 and self.op.operands[1].dtype.itemsize <= 2,
            is_staged=self.is_staged,
            is_direct=self.is_direct,
            is_scheduled=self.is_scheduled,
            in_stripes=bool(task.rows),
            rows_overlap=rows_overlap,
        )

    def _in_use(self, task: Task) -> tuple[list[Expr], Expr]:
        """How many groups and lines to compute, and how many rows if there is one line."""
        k, lines = self.k, self.rows // self.line
        if self.is_matmul and self.groups > 1:
            return [k.in_use(task, self.groups), index(lines)], index(self.rows)
        return [index(self.groups), k.in_use(task, lines)], k.in_use(task, self.rows)

    def _carry_period(self, known: Array | None, weights: View) -> int:
        """0 where the sums are made in their own type."""
        if self.dtype != I64 or self.inputs[0].dtype != I16:
            return 0
        # Packed weights have the input's zero point in their bias.
        largest = magnitude(I16, self.op.attrs["input_zp"] if known is None else 0)
        largest *= magnitude(weights.dtype, self.op.attrs["weight_zp"]) if known is None else magnitude(known.dtype, 0)
        period, length = ((1 << 31) - (1 << 16)) // largest, math.prod(weights.shape[1 + self.is_matmul :])
        if length * largest >= 1 << 46:
            return 0
        if period >= _RARE_CARRY:
            return period - period % _RARE_CARRY  # whole steps, for any dot product
        target = self.k.target
        adds_64_bits = target.pointer_bits == 64 or target.has("fma_long", Type(I32))
        return 0 if target.lanes == 1 and adds_64_bits else period

    def _choose_dot(self, weights: Array) -> Dot | None:
        dtype = self.inputs[0].dtype
        if self.dtype != I32 or 0 < self.period < _RARE_CARRY:
            return None
        # Unsigned bytes can be made signed on their way into the panel.
        dots = (dot for dot in self.k.target.dots if dtype.itemsize == 1 or dtype == dot.operand)
        dots = (dot for dot in dots if dot.form != "pairs" or weights.min() > -128)
        return next((dot for dot in dots if weights.itemsize <= dot.weight.itemsize), None)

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
        inexact = [
            piece for piece, run in zip(pieces, source.runs, strict=True) if self.padded(run.length) > run.length
        ]
        in_arena = all(piece.buffer.home == "temporary" and piece.buffer.size > 1 for piece in inexact)
        self.k.overread = self.depth * self.inputs[0].dtype.itemsize if inexact and in_arena else 0
        return in_arena

    def _pack(self, weights: Array, bias: Array | None, choices: list[Counter]) -> PackedWeights:
        count = math.prod(choice.count for choice in choices)
        weights = weights.reshape(count * self.groups, self.channels, -1)
        dtype = self.op.result.dtype
        bias = np.zeros(weights.shape[:2], dtype) if bias is None else np.tile(bias, count).reshape(weights.shape[:2])
        if self.dtype != F32:
            bias = (bias - (self.op.attrs["input_zp"] + self.offset) * weights.sum(2, np.int64)).astype(dtype)
        lengths = [run.length for run in self.runs for _ in range(run.times)]
        parts = np.split(weights, np.cumsum(lengths)[:-1], axis=2)
        parts = [
            np.pad(part, ((0, 0), (0, 0), (0, self.padded(n) - n))) for part, n in zip(parts, lengths, strict=True)
        ]
        if self.form == "halves" and not self.in_halves:
            parts = [part.reshape(*part.shape[:2], -1, 2, 2).swapaxes(3, 4).reshape(part.shape) for part in parts]
        parts = parts if self.form == "across" else [np.dstack(parts)]  # fewer to pack, where all steps are whole
        lanes = [min(self.widest, self.channels - n) for n in range(0, self.channels, self.widest)]
        lanes = lanes if self.form == "across" else list(map(self.lanes_for, lanes))
        widths = [sum(lanes[i : i + self.tile.vectors]) for i in range(0, len(lanes), self.tile.vectors)]
        return PackedWeights(self.k, parts, bias, widths, self.dot, choices, self.dtype)

    @property
    def offset(self) -> int:
        """What staging adds to each input."""
        if not self.dot or self.dot.operand.itemsize > 1:
            return 0
        return int(np.iinfo(self.dot.operand).min) - int(np.iinfo(self.inputs[0].dtype).min)

    def padded(self, length: int) -> int:
        """How many products the steps over this many inputs take.

        Across vectors, a short last step takes fewer and wider lanes. That saves weights but costs an instruction now
        and then, so it is for a lone row, where the weights are what counts.
        """
        rest = length % self.depth
        last = max(4, 1 << (rest - 1).bit_length()) if self.form == "across" and self.rows == 1 else self.depth
        return length - rest + last if rest else length

    def lanes_for(self, count: int) -> int:
        return self.k.target.lanes_for(max(count, 2) if self.dot and self.dot.sums_in_vectors else count)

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
        k, height, (groups, lines) = self.k, self.tile.rows, self.turns
        for group, slab, line in k.positions([groups, -(-self.channels // self.slab), lines]):
            part = slab * self.slab, (slab + 1) * self.slab
            for start in k.range(self.stop if self.line == self.rows else self.line, "m", step=height):
                # A line's last tile goes back over some rows, which is cheaper in code than a tile of its own.
                within = minimum(start, self.line - height) if self.line % height else start
                first, source = k.let(line * self.line + within, "first"), self.source(group)
                starts = self.stage(source, first) if self.is_staged else source.starts(k, first)
                for block in k.spans(self.channels, "n", self.tile.vectors, self.widest, part):
                    spans = [replace(span, lanes=self.lanes_for(span.count)) for span in block]
                    for span, totals in zip(
                        spans, zip(*self.sums.of_tile(group, starts, spans), strict=True), strict=True
                    ):
                        if self.is_matmul:
                            self.chain.in_rows(group * self.rows + first, span, totals)
                        else:
                            self.chain.in_rows(first, replace(span, start=group * self.channels + span.start), totals)
        if self.is_scheduled:
            schedule(k)

    def stage(self, source: MatrixRows | Patches, first: Expr) -> list[tuple[Expr, int]]:
        k, used = self.k, self.runs[0].length
        length, dtype = self.padded(used), self.dot.operand if self.dot else self.inputs[0].dtype
        panel = Panel(k.workspace(dtype, self.tile.rows * length, "panel"), length, self.offset, self.in_halves)
        for i in k.range(self.tile.rows, "r"):
            to = k.let(panel.pointer + i * length, "to")
            source.stage(k, k.let(first + i, "pixel"), panel, to)
            panel.fill(k, to + used, 0, length - used)
        return [(panel.pointer, length)]
