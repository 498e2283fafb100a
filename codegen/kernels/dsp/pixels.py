"""Depthwise convolutions a pixel at a time, with four neighbouring channels in each word that is loaded.

This is for long filters, and for a stream, which has no line to slide along. Two taps' words are sorted into
four pairs, one for each channel. The routine gets a list of where the taps lie: in the image, in a ring, or, for a
window that holds padding, in a copy of it.
"""

import math
from collections.abc import Iterator

import numpy as np

from codegen.kernels import copies
from codegen.kernels.dsp.requantization import Requantization
from codegen.kernels.dsp.results import Results
from codegen.kernels.dsp.routine import Routine
from codegen.kernels.dsp.tile import CHANNELS
from codegen.kernels.kernel import Kernel
from codegen.kernels.product.rows import inside
from codegen.loops.expr import WORD, Access, Expr, Load, Var, apply, both, convert, index, read_only
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I8, I16, I32, Array
from midlevel_tosa.ops.receptive_field import receptive_fields

_PAIR_BYTES = 60  # of code, for two taps


class Pixels:
    """`weights` is [channels, rows, columns], less their zero point."""

    def __init__(self, k: Kernel, task: Task, weights: Array, requantization: Requantization) -> None:
        assert task.anchor
        self.k, self.task, self.shape, self.requantization = k, task, task.shape, requantization
        self.x, self.fields = k.operands(task)[0], receptive_fields(task.anchor)
        self.taps, self.zero_point, channels = weights[0].size, task.anchor.attrs["input_zp"], len(weights)
        self.firsts = np.minimum(np.arange(0, channels, CHANNELS), channels - CHANNELS)
        """Each block's first channel. The last block goes back over the one before."""
        self.words, self.results = self._pack(weights.reshape(channels, -1)), Results(k, requantization, 1)
        is_padded = any(task.anchor.attrs["pad"])
        self.window = k.workspace(I8, self.taps * channels, "window") if is_padded else None
        self.places = k.workspace(I32, self.taps, "places") if self.x.ring else None
        offsets = [np.arange(f.kernel) * f.dilation * self.x.strides[axis] for axis, f in enumerate(self.fields, 1)]
        self.offsets = np.add.outer(*offsets).ravel()
        is_even = not (self.x.ring or is_padded) and 1 in weights.shape[1:]
        self.distance = int(self.offsets[-1]) // max(self.taps - 1, 1) if is_even else None
        """Between taps, where they need no list."""
        k.slack = 0

    def _pack(self, weights: Array) -> Expr:
        """For each block: the starts, an odd first tap, each further pair of taps, and what requantizes."""
        blocks, odd, chosen = len(self.firsts), self.taps % 2, np.add.outer(self.firsts, np.arange(CHANNELS))
        starts, constants = self.requantization.plan(np.ones(len(weights), int))
        pairs = weights[chosen, odd:].reshape(blocks, CHANNELS, -1, 2).swapaxes(1, 2)
        halves = np.hstack([part.reshape(blocks, -1) for part in (weights[chosen, :odd], pairs)]).astype(I16)
        parts = starts[chosen], np.ascontiguousarray(halves).view(I32), constants[chosen].reshape(blocks, -1)
        self.constants, self.block_words = constants.shape[1], sum(part.shape[1] for part in parts)
        return self.k.constant(np.hstack(parts).astype(I32).ravel(), "weights")

    def emit(self) -> None:
        k, (_, height, width, channels), (rows, columns) = self.k, self.shape, self.fields
        for n, oy, ox in k.positions_in_use(self.task, self.shape[:3]):
            top, left = (
                k.let(oy * rows.stride - rows.before, "top"),
                k.let(ox * columns.stride - columns.before, "left"),
            )
            pixel = k.let((n * height + oy) * width + ox, "pixel")
            for is_whole in k.branch(self._is_inside(top, left, rows.span, columns.span)):
                source, places = self._in_place(n, top, left) if is_whole else self._copied(n, top, left)
                self._multiply(source, places, self.results.block(pixel), 0, channels // CHANNELS)
                if channels % CHANNELS:
                    self._multiply(source, places, self.results.block(pixel), len(self.firsts) - 1, 1)
            self.results.finish(pixel, 1)

    def _is_inside(self, top: Expr, left: Expr, height: int = 1, width: int = 1) -> Expr:
        (rows, columns), shape = self.fields, self.x.shape
        return both(inside(rows, top, top + height - 1, shape[1]), inside(columns, left, left + width - 1, shape[2]))

    def _each_tap(self, top: Expr, left: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """A loop over their numbers and positions."""
        rows, columns = self.fields
        for ky, kx in self.k.positions([rows.kernel, columns.kernel]):
            yield ky * columns.kernel + kx, top + ky * rows.dilation, left + kx * columns.dilation

    def _in_place(self, n: Expr, top: Expr, left: Expr) -> tuple[Expr, Expr | None]:
        """An address, and the list of the taps' distances from it."""
        k, x = self.k, self.x
        if not self.places:
            return x.at(n, top, left), k.constant(self.offsets.astype(I32), "places") if self.distance is None else None
        for tap, y, column in self._each_tap(top, left):
            k.store(self.places + tap, convert(x.offset(0, y, column), I32))
        return x.at(n), read_only(self.places)

    def _copied(self, n: Expr, top: Expr, left: Expr) -> tuple[Expr, Expr]:
        """The same for a copy of the window, with its padding."""
        assert self.window
        k, channels = self.k, self.shape[3]
        for tap, y, column in self._each_tap(top, left):
            to = k.let(self.window + tap * channels, "to")
            for is_pixel in k.branch(self._is_inside(y, column)):
                if is_pixel:
                    copies.copy(k, to, k.let(self.x.at(n, y, column), "tap"), channels)
                else:
                    copies.fill(k, to, self.zero_point, channels)
        return read_only(self.window), k.constant(np.arange(self.taps, dtype=I32) * channels, "places")

    def _multiply(self, source: Expr, listed: Expr | None, to: Expr, block: int, count: int) -> None:
        """Calls the routine for `count` blocks from this one."""
        pixels, blocks, odd = math.prod(self.shape[:3]), len(self.firsts), self.taps % 2
        r, stride, channel = Routine(self.k, pixels), self.results.strides[2], int(self.firsts[block])
        x, w = r.pointer(source + channel, "x"), r.pointer(self.words + block * self.block_words, "w")
        out, places = r.pointer(to + channel * stride, "out"), r.pointer(listed, "places") if listed else None

        def words(*taps: int) -> list[Expr]:
            if places:
                addresses = [x + index(r.read(places, tap, "place")) for tap in taps]
            else:
                addresses = [r.at(x, tap * (self.distance or 0)) for tap in taps]
            return [r.let(Load(WORD, at, Access(WORD, I32, 1)), "x") for at in addresses]

        for _ in r.range(r.argument(index(count), "blocks"), "block"):
            sums = [r.variable(r.read(w, channel, "start"), "sum") for channel in range(CHANNELS)]
            if odd:
                self._one_tap(r, sums, words(0)[0], [r.read(w, CHANNELS + i, "w") for i in range(2)])
            first = CHANNELS + 2 * odd
            strides = {w: CHANNELS} | ({places: 2} if places else {x: 2 * (self.distance or 0)})
            for pair in r.steps(0, self.taps // 2, strides, _PAIR_BYTES, pixels * blocks):
                inputs = words(odd + 2 * pair, odd + 2 * pair + 1)
                self._two_taps(r, sums, inputs, [r.read(w, first + pair * CHANNELS + i, "w") for i in range(CHANNELS)])
            position = first + self.taps // 2 * CHANNELS
            for channel, total in enumerate(sums):
                scale = [r.read(w, position + channel * self.constants + i, "scale") for i in range(self.constants)]
                r.store(out + channel * stride, self.requantization.result(total, 1, scale, r.let))
            distances = {x: CHANNELS, w: position + CHANNELS * self.constants, out: CHANNELS * stride}
            for pointer, distance in (distances | ({places: 0} if places else {})).items():
                r.advance(pointer, distance)
        r.call("multiply_taps")

    def _one_tap(self, r: Routine, sums: list[Var], word: Expr, weights: list[Expr]) -> None:
        even, odd = (r.let(apply(name, word), "x") for name in ("even_bytes", "odd_bytes"))
        r.assign(sums[0], apply("dot_low", sums[0], even, weights[0]))
        r.assign(sums[1], apply("dot_low_high", sums[1], odd, weights[0]))
        r.assign(sums[2], apply("dot_low_high", sums[2], weights[1], even))
        r.assign(sums[3], apply("dot_high", sums[3], odd, weights[1]))

    def _two_taps(self, r: Routine, sums: list[Var], words: list[Expr], weights: list[Expr]) -> None:
        halves = [r.let(apply(name, *words), "x") for name in ("low_halves", "high_halves")]
        for channel, (total, weight) in enumerate(zip(sums, weights, strict=True)):
            pair = r.let(apply("odd_bytes" if channel % 2 else "even_bytes", halves[channel // 2]), "pair")
            r.assign(total, apply("dot_i16", total, pair, weight))
