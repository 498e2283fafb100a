"""Depthwise convolutions of images. A routine slides along a line, with one channel's weights in registers.

Each column of inputs is loaded once, packed in pairs, and added to every result whose window holds it. For a 3x3 window
that is 3 loads, 1 packing and 6 multiply-adds for each result, with two unfinished sums waiting for later columns.

No bounds are tested along the line: the results at its ends are written out, and start from sums that already hold
their padding. A line of padding above or below the image is a line of zero points in the workspace.
"""

import numpy as np

from codegen.kernels import copies
from codegen.kernels.dsp.requantization import Requantization
from codegen.kernels.dsp.results import Results
from codegen.kernels.dsp.routine import Routine
from codegen.kernels.kernel import Kernel
from codegen.kernels.product.rows import inside
from codegen.loops.expr import WORD, Expr, Var, apply, read_only, select
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I8, I16, I32, Array
from midlevel_tosa.ops.receptive_field import receptive_fields


class Lines:
    """`weights` is [channels, rows, columns], less their zero point."""

    def __init__(self, k: Kernel, task: Task, weights: Array, requantization: Requantization) -> None:
        assert task.anchor
        self.k, self.task, self.shape, self.requantization = k, task, task.shape, requantization
        self.x, (self.rows, self.columns) = k.operands(task)[0], receptive_fields(task.anchor)
        self.zero_point: int = task.anchor.attrs["input_zp"]
        self.waiting = (self.columns.kernel - 1) // self.columns.stride
        """How many later results have begun when one is finished."""
        self.paddings = list(dict.fromkeys(map(self.padding, range(self.shape[2]))))
        self.words, self.results = self._pack(weights), Results(k, requantization, self.shape[2])
        k.slack = self.shape[2] - 1

    def column(self, result: int, tap: int) -> int | None:
        """The input under a tap. None for padding."""
        column = result * self.columns.stride - self.columns.before + tap
        return column if 0 <= column < self.x.shape[2] else None

    def padding(self, result: int) -> tuple[bool, ...]:
        return tuple(self.column(result, tap) is None for tap in range(self.columns.kernel))

    def _pack(self, weights: Array) -> Expr:
        """For each channel: each column's pairs, then an odd last row, the starts, and what requantizes."""
        channels, paired = len(weights), self.rows.kernel - self.rows.kernel % 2
        parts = weights[:, :paired].swapaxes(1, 2), weights[:, paired:]
        halves = np.hstack([part.reshape(channels, -1) for part in parts]).astype(I16)
        words = np.ascontiguousarray(np.pad(halves, ((0, 0), (0, halves.shape[1] % 2)))).view(I32)
        start, constants = self.requantization.plan(np.ones(channels, int))
        starts = start[:, None] + self.zero_point * weights.sum(1, int) @ np.array(self.paddings).T
        self.counts = words.shape[1], starts.shape[1], constants.shape[1]
        return self.k.constant(np.hstack([words, starts, constants]).astype(I32).ravel(), "weights")

    def emit(self) -> None:
        k, x, rows, (batch, height, width, channels) = self.k, self.x, self.rows, self.shape
        blank = x.pointer
        if rows.before or rows.after:
            size = (x.shape[2] - 1) * x.strides[2] + (channels - 1) * x.strides[3] + 1
            copies.fill(k, blank := k.workspace(I8, size, "blank"), self.zero_point, size)
            blank = read_only(blank)
        for n, oy in k.positions_in_use(self.task, [batch, height]):
            lines = []
            for ky in range(rows.kernel if x.ring or rows.before or rows.after else 1):
                y = k.let(oy * rows.stride + (ky * rows.dilation - rows.before), "y")
                lines.append(select(inside(rows, y, y, x.shape[1]), x.at(n, y), blank))
            first = k.let((n * height + oy) * width, "first")
            self._slide(lines, self.results.block(first))
            self.results.finish(first, width)

    def _slide(self, lines: list[Expr], to: Expr) -> None:
        """`lines` has a pointer for each row of the window, or only the first if they are evenly spaced."""
        (batch, height, width, channels), (_, pitch, stride) = self.shape, self.results.strides
        r = Routine(self.k, batch * height * width)
        w, out, pointers = r.pointer(self.words, "w"), r.pointer(to, "out"), [r.pointer(line, "x") for line in lines]
        down = self.x.strides[1] * self.rows.dilation
        rows = [(pointers[0], ky * down) if len(lines) == 1 else (pointers[ky], 0) for ky in range(self.rows.kernel)]
        strides = dict.fromkeys(pointers, self.x.strides[2] * self.columns.stride) | {out: pitch}
        steady = [i for i in range(width - self.waiting) if not any(self.padding(i) + self.padding(i + self.waiting))]
        first, stop = (steady[0], steady[-1] + 1) if steady else (0, 0)
        size = 4 * (self.rows.kernel * (self.columns.stride + self.columns.kernel) + 3)
        for _ in r.range(channels, "channel"):
            line = _Line(self, r, w, rows, out)
            for i in range(-self.waiting, first):
                line.step(i)
            for i in r.steps(first, stop, strides, size, batch * height * channels):
                line.step(i)
            for i in range(stop, width):
                line.step(i)
            for pointer in pointers:
                r.advance(pointer, self.x.strides[3])
            r.advance(out, stride)
        r.call("slide")


class _Line:
    """One channel's way along a line."""

    def __init__(self, layer: Lines, r: Routine, w: Var, rows: list[tuple[Var, int]], out: Var) -> None:
        self.layer, self.r, self.rows, self.out = layer, r, rows, out
        source, (weights, starts, _) = r.variable(w, "source"), layer.counts
        words = [r.read(source, i, "w") for i in range(sum(layer.counts))]
        r.assign(w, source + len(words))
        self.weights, self.constants = words[:weights], words[weights + starts :]
        self.starts = dict(zip(layer.paddings, words[weights:], strict=False))
        self.sums = [r.declared(WORD, "sum") for _ in range(layer.waiting)]

    def step(self, result: int) -> None:
        """Reads the columns that end this result's window, and moves each waiting sum up by one place."""
        layer, r, columns = self.layer, self.r, self.layer.columns
        after = [r.declared(WORD, "total"), *self.sums]
        ahead = [i for i in range(len(after)) if 0 <= result + i < layer.shape[2]]
        now = {i: self.sums[i] if i < len(self.sums) else self.starts[layer.padding(result + i)] for i in ahead}
        for tap in range(max(columns.kernel - columns.stride, 0), columns.kernel):
            users = [i for i in ahead if tap >= i * columns.stride]
            if (column := layer.column(result, tap)) is None or not users:
                continue
            inputs = self._inputs(column)
            for i in users:
                for x, (name, weight) in zip(inputs, self._taps(tap - i * columns.stride), strict=True):
                    r.assign(after[i], apply(name, now[i], x, weight))
                    now[i] = after[i]
        for i in ahead:
            if now[i] != after[i]:
                r.assign(after[i], now[i])
        if result >= 0:
            value = layer.requantization.result(after[0], 1, self.constants, r.let)
            r.store(r.at(self.out, result * layer.results.strides[1]), value)

    def _inputs(self, column: int) -> list[Expr]:
        r = self.r
        x = [r.read(pointer, offset + column * self.layer.x.strides[2], "x") for pointer, offset in self.rows]
        pairs = [r.let(apply("low_halves", a, b), "pair") for a, b in zip(x[::2], x[1::2], strict=False)]
        return pairs + x[2 * len(pairs) :]

    def _taps(self, column: int) -> list[tuple[str, Expr]]:
        """For each of `_inputs`: how it is multiplied, and by what."""
        pairs, is_odd = divmod(len(self.rows), 2)
        taps = [("dot_i16", weight) for weight in self.weights[column * pairs :][:pairs]]
        if is_odd:
            weight = self.weights[self.layer.columns.kernel * pairs + column // 2]
            taps.append(("dot_low_high" if column % 2 else "dot_low", weight))
        return taps
