"""Dense layers and convolutions. The kernel stages a few rows, and a routine takes them through all the channels.

For each block of four channels, the routine reads one run of words: where the sums start, the weights step by step, and
what requantizes the sums. So it needs one pointer for all of them.
"""

import math

import numpy as np

from codegen.kernels.dsp import staging
from codegen.kernels.dsp.requantization import Requantization
from codegen.kernels.dsp.results import Results
from codegen.kernels.dsp.routine import Routine
from codegen.kernels.dsp.tile import CHANNELS, PAIR_GAIN, Tile, form_for
from codegen.kernels.kernel import Kernel, unravel
from codegen.loops.expr import WORD, Expr, Var, const, index, minimum, recast
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I16, I32, Array
from midlevel_tosa.ops.receptive_field import receptive_fields

_PANEL_BYTES = 256  # short rows are staged until they fill this, so that they share a call
_RESULT_BYTES = 512  # that wait for the rest of the chain
_LONGEST_PAIR = 2000  # inputs: the second row must lie within reach of the first's pointer


class Product:
    """`weights` is [channels, inputs], less their zero point."""

    def __init__(self, k: Kernel, task: Task, weights: Array, requantization: Requantization) -> None:
        assert task.anchor
        self.k, self.op, self.requantization = k, task.anchor, requantization
        x, sources = k.operands(task)
        self.pieces = [x, *(k.tensor(piece, "x") for piece in sources[:-2])]
        self.rows, (self.channels, length) = math.prod(task.shape[:-1]), weights.shape
        self.used, self.patch = k.in_use(task, self.rows), None
        if self.op.name == "conv2d" and (x.ring or not all(field.is_trivial for field in receptive_fields(self.op))):
            self.patch = staging.Patch(x, *receptive_fields(self.op), self.op.attrs["input_zp"])
        self.steps, self.pitch = -(-length // 2), length + length % 2
        pairs = min(max(1, _PANEL_BYTES // (4 * self.pitch)), self.rows // 2) if k.policy.spends_workspace else 1
        self.chunk = 2 * pairs if self.rows > 1 and length <= _LONGEST_PAIR else 1
        self.form = form_for(weights, requantization.has_room(PAIR_GAIN))
        order = self.patch.order if self.patch else staging.order(self.pieces)
        self.words = self._pack(np.pad(weights[:, order], ((0, 0), (0, length % 2))))
        room = _RESULT_BYTES if k.policy.spends_workspace else _RESULT_BYTES // 8
        slab = max(room // (self.chunk * requantization.dtype.itemsize * CHANNELS), 1) * CHANNELS
        self.results = Results(k, requantization, self.chunk, slab=slab)
        self.panel = k.workspace(I16, self.chunk * self.pitch, "panel")
        k.slack = self.chunk - 1 if self.results.channels < self.channels else 0

    def _gain(self, channel: int) -> int:
        return PAIR_GAIN if self.form == "paired" and channel % 2 else 1

    def _pack(self, weights: Array) -> Expr:
        gains = np.array(list(map(self._gain, range(len(weights)))))
        if self.requantization.is_uniform:  # the code holds the scale, which saves 8 bytes for each channel
            starts, constants = self.requantization.bias * gains, np.zeros((len(gains), 0), int)
        else:
            starts, constants = self.requantization.plan(gains)
        if self.form == "paired":
            starts[1::2] += starts[::2][: len(starts) // 2]
        self.constants, words = constants.shape[1], []
        for first in range(0, len(weights), CHANNELS):
            block = slice(first, first + CHANNELS)
            packed = Tile(self.form, len(weights[block])).packed(weights[block])
            words += [starts[block], packed, constants[block][::-1].ravel()]
        return self.k.constant(np.concatenate(words).astype(I32), "weights")

    def emit(self) -> None:
        k, chunk, slab = self.k, self.chunk, self.results.channels
        for first in k.range(self.used, "first", step=chunk):
            count = k.let(minimum(self.rows - first, chunk), "count") if self.rows % chunk else index(chunk)
            for row in k.range(count, "r"):
                self._stage(k.let(first + row, "pixel"), k.let(self.panel + row * self.pitch, "staged"))
            for spans in k.spans(self.channels, "n", slab):
                self._slab(k.let(self.results.block(first), "block"), count, spans[0].start, len(spans))
                self.results.finish(first, count, spans[0].start, len(spans))

    def _slab(self, out: Expr, count: Expr, start: Expr, channels: int) -> None:
        """Takes `count` staged rows through some channels, in pairs but for an odd last one."""
        block_words = CHANNELS * (1 + self.constants) + self.steps * Tile(self.form).words
        weights = self.words + start // CHANNELS * block_words
        if self.chunk > 1:
            self._multiply((self.panel, weights, out), 2, channels, count // 2, self.rows // 2)
        for is_odd in self.k.branch(count % 2 > 0) if self.rows % 2 or self.chunk == 1 else ():
            if is_odd:
                last = self.panel + (count - 1) * self.pitch, weights, out + (count - 1) * self.results.strides[1]
                self._multiply(last, 1, channels, index(1), self.rows if self.chunk == 1 else 1)

    def _stage(self, row: Expr, to: Expr) -> None:
        k = self.k
        if patch := self.patch:
            n, y, x = unravel(row, self.op.result.type.static_shape[:3])
            top, left = y * patch.rows.stride - patch.rows.before, x * patch.columns.stride - patch.columns.before
            patch.stage(k, to, k.let(n, "n"), k.let(top, "top"), k.let(left, "left"))
        else:
            staging.stage_row(k, to, self.pieces, row)

    def _multiply(self, addresses: tuple[Expr, Expr, Expr], rows: int, channels: int, tiles: Expr, runs: int) -> None:
        """Calls the routine for this many tiles of rows. A step of the model has `runs` of them."""
        r, (_, pitch, stride), (panel, words, to) = Routine(self.k, self.rows), self.results.strides, addresses
        x, weights, out = r.pointer(recast(panel, I32), "x"), r.argument(words, "weights"), r.pointer(to, "out")
        is_loop, (whole, rest) = tiles != index(1), divmod(channels, CHANNELS)
        for _ in r.range(r.argument(tiles, "tiles") if is_loop else 1, "tile"):
            w = r.variable(weights, "w")
            for _ in r.range(whole, "block"):
                self._block(r, Tile(self.form), rows, (x, w, out), runs * (self.channels // CHANNELS))
            if rest:
                self._block(r, Tile(self.form, rest), rows, (x, w, out), runs)
            if is_loop:
                r.advance(x, rows * self.steps)
                r.advance(out, rows * pitch - channels * stride)
        r.call(f"multiply{rows}x{CHANNELS}")

    def _block(self, r: Routine, tile: Tile, rows: int, pointers: tuple[Var, Var, Var], runs: int) -> None:
        (x, w, out), (_, pitch, stride), channels = pointers, self.results.strides, tile.channels
        sums = [[r.declared(WORD, "sum") for _ in range(channels)] for _ in range(rows)]
        group = 2 // rows  # a lone row has the registers to load for two steps at once

        def multiply(first: int, count: int, starts: list[Expr]) -> None:
            steps = range(first, first + count)
            inputs = [[r.read(x, row * self.steps + step, "x") for row in range(rows)] for step in steps]
            tile.multiply(r, sums, inputs, lambda i: r.read(w, channels + first * tile.words + i, "w"), starts)

        peeled = (self.steps - 1) % group + 1
        multiply(0, peeled, [r.read(w, channel, "start") for channel in range(channels)])
        strides, size = {x: group, w: group * tile.words}, group * tile.step_bytes(rows)
        for i in r.steps(0, (self.steps - peeled) // group, strides, size, runs):
            multiply(peeled + i * group, group, [])
        r.advance(x, 0)
        position, to = channels + self.steps * tile.words, r.variable(out, "to")
        shared: list[Expr] = []
        if self.requantization.is_uniform:
            *factors, shift = (const(word, WORD) for word in self.requantization.formula[0])
            shared = [*(r.variable(word, "scale") for word in factors), shift]
        for channel in reversed(range(channels)):
            words = shared or [r.read(w, position + i, "scale") for i in range(self.constants)]
            position, gain = position + self.constants, self._gain(channel)
            for row, totals in enumerate(sums):
                total = totals[channel] - totals[channel - 1] if gain > 1 else totals[channel]
                r.store(to + (row * pitch + channel * stride), self.requantization.result(total, gain, words, r.let))
        r.assign(out, to + channels * stride)
        r.advance(w, position)
