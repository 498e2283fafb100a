"""The FFT, in Stockham's order: each pass of radix 4 reads one buffer in order and fills the other, so no bits are
reversed. After the first pass, runs of 4, 16, 64 ... neighbours share their twiddles, and vectors go along the runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from codegen.kernels.kernel import Kernel, Span, Tensor
from codegen.kernels.rules import kernel
from codegen.loops.expr import Const, Expr, Operand, Type, fma, index, select, shuffle
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import F32, I32

Complex: TypeAlias = tuple[Expr, Expr]
Planes: TypeAlias = Sequence[tuple[Expr, int]]
"""The address and the stride of the real parts, and of the imaginary ones."""
_SHUFFLED_LANES = 8  # narrower vectors take their lanes from memory as fast as from a shuffle


@kernel("fft", fuses=False)
def fft(k: Kernel, task: Task) -> None:
    real, imaginary = k.tensor(task.sources[0], "real"), k.tensor(task.sources[1], "imaginary")
    view = task.writes[0][1]
    out, n = k.tensor(view, "out", writable=True), view.shape[-1]
    # All passes but the last, which needs no twiddles and has radix 2 or 4.
    passes = (n.bit_length() - 2) // 2
    transform = _Transform(k, n, _twiddles(k, n) if passes else None)
    transform.is_paired = task.sources[1] == replace(task.sources[0], offset=task.sources[0].offset + 1)
    transform.is_paired &= real.strides[-1] == 2
    work = k.workspace(F32, 2 * n, "work") if passes else None
    spare = k.workspace(F32, 2 * n, "spare") if passes > 1 and out.strides[-2:] != (n, 1) else None
    for row in k.positions_in_use(task, real.shape[:-1]):
        source: Planes = [(x.at(*row), x.strides[-1]) for x in (real, imaginary)]
        if work:
            other = spare or out.at(*row)
            transform.early_passes(source, passes, *((work, other) if passes % 2 else (other, work)))
            source = transform.planes(work)
        transform.last_pass(source, [(out.at(*row, part), out.strides[-1]) for part in (0, 1)], n >> 2 * passes)


def _twiddles(k: Kernel, n: int) -> Tensor:
    """[n / 4, 6]: the parts of w, w squared and w cubed. Vectors want each column together, and scalars each row."""
    powers = np.exp(-2j * np.pi / n * np.outer(np.arange(n // 4), [1, 2, 3])).round(14)
    table = powers.view(np.float64).astype(F32)
    return k.tensor(View.of(table) if k.target.lanes == 1 else View.of(table.T.copy()).transposed([1, 0]), "twiddles")


@dataclass
class _Transform:
    k: Kernel
    n: int
    twiddles: Tensor | None
    is_paired: bool = False
    """Whether the input's parts alternate in memory, as a real signal's do."""

    def planes(self, buffer: Expr) -> Planes:
        """Scalar code keeps both parts of a number together, which halves the registers for addresses."""
        return [(buffer, 2), (buffer + 1, 2)] if self.k.target.lanes == 1 else [(buffer, 1), (buffer + self.n, 1)]

    def early_passes(self, source: Planes, count: int, first: Expr, second: Expr) -> None:
        """They write to the two buffers in turn."""
        k, quarter = self.k, self.n // 4
        for (span,) in k.spans(quarter, "i"):
            shuffles = span.count == span.lanes >= _SHUFFLED_LANES
            x = (
                self.pairs(source[0][0], span)
                if shuffles and self.is_paired
                else self.read(source, span.start, span, 4)
            )
            y = self.turned(self.butterfly(x), self.factors(span.start, span, shared=False))
            if shuffles:
                real, imaginary = (self.interleaved([number[part] for number in y]) for part in (0, 1))
                self.write(
                    self.planes(first), span.start * 4, span.lanes, list(zip(real, imaginary, strict=True)), span
                )
            else:
                self.write(self.planes(first), span.start * 4, 1, y, span, spread=4)
        run = 4
        if count > 1 and k.target.lanes > run:
            self.middle_pass(first, second, index(run), index(quarter // run), k.target.lanes_for(run), run)
            first, second, run, count = second, first, 4 * run, count - 1
        if count == 1:
            return
        old, new = k.variable(first, "from"), k.variable(second, "to")
        length, runs = k.variable(index(run), "run"), k.variable(index(quarter // run), "runs")
        for _ in k.range(count - 1, "pass"):
            self.middle_pass(old, new, length, runs, k.target.lanes, k.target.lanes)
            free = k.variable(old, "emptied")
            for var, value in ((old, new), (new, free), (length, length * 4), (runs, runs // 4)):
                k.assign(var, value)

    def middle_pass(self, old: Expr, new: Expr, run: Expr, runs: Expr, lanes: int, count: int) -> None:
        k, span = self.k, Span(index(0), lanes, count)

        def butterflies(start: Expr, factors: list[Complex] | None) -> None:
            for i in k.range(run, "i", step=count):
                y = self.butterfly(self.read(self.planes(old), start + i, span, 4))
                self.write(self.planes(new), start * 4 + i, run, self.turned(y, factors) if factors else y, span)

        # The first run's twiddles are all 1. Where each instruction counts, it gets a loop without them.
        if skips := k.policy.unrolls and not k.target.has_ample_memory:
            butterflies(index(0), None)
        for number in k.range(runs, "r", int(skips)):
            start = k.let(number * run, "start")
            butterflies(start, self.factors(start, span, shared=True))

    def last_pass(self, source: Planes, out: Planes, radix: int) -> None:
        for (span,) in self.k.spans(self.n // radix, "i"):
            self.write(
                out, span.start, self.n // radix, self.butterfly(self.read(source, span.start, span, radix)), span
            )

    def read(self, planes: Planes, first: Expr, span: Span, radix: int) -> list[Complex]:
        def part(plane: int, at: Expr) -> Expr:
            pointer, stride = planes[plane]
            return self.k.let(self.k.read(pointer + at * stride, F32, span, stride), "x")

        return [(part(0, first + at), part(1, first + at)) for at in range(0, self.n, self.n // radix)]

    def pairs(self, pointer: Expr, span: Span) -> list[Complex]:
        """As `read` for the first pass, from whole vectors of alternating parts."""
        k, lanes, numbers = self.k, span.lanes, []
        is_low = Const(Type(I32, lanes), tuple(range(lanes))) < lanes // 2
        for at in range(0, self.n, self.n // 4):
            low, high = (k.let(k.read(pointer + (span.start + at) * 2 + i, F32, span), "x") for i in (0, lanes))
            picks = ([(2 * lane + part) % lanes for lane in range(lanes)] for part in (0, 1))
            real, imaginary = (k.let(select(is_low, shuffle(low, pick), shuffle(high, pick)), "x") for pick in picks)
            numbers.append((real, imaginary))
        return numbers

    def interleaved(self, vectors: list[Expr]) -> list[Expr]:
        """Four vectors with the lanes of these four in turn: a0 b0 c0 d0 a1 b1 and so on.

        Result m wants quarter m of each. Rotated by m within each group of four lanes, no two of its elements or of
        one vector's share a lane. So each vector is shuffled once, and each result is a blend that is rotated back.
        """
        k, lanes = self.k, vectors[0].type.lanes
        places, results = range(lanes), []
        skewed = [
            k.let(shuffle(k.let(vector), [(lane - j) % 4 * (lanes // 4) + lane // 4 for lane in places]))
            for j, vector in enumerate(vectors)
        ]
        for m in range(4):
            owners, blend = Const(Type(I32, lanes), tuple((lane - m) % 4 for lane in places)), skewed[3]
            for j in (2, 1, 0):
                blend = select(owners < j + 1, skewed[j], blend)
            results.append(shuffle(k.let(blend), [lane // 4 * 4 + (lane + m) % 4 for lane in places]))
        return results

    def write(self, planes: Planes, first: Expr, gap: Operand, y: list[Complex], span: Span, spread: int = 1) -> None:
        """The results lie `gap` apart, and each one's lanes `spread` apart."""
        for j, number in enumerate(y):
            for (pointer, stride), value in zip(planes, number, strict=True):
                self.k.write(pointer + (first + index(gap) * j) * stride, value, span, stride * spread)

    def factors(self, row: Expr, span: Span, shared: bool) -> list[Complex]:
        assert self.twiddles
        stride = 0 if shared else self.twiddles.strides[0]
        parts = [self.k.let(self.k.read(self.twiddles.at(row, j), F32, span, stride), "w") for j in range(6)]
        return list(zip(parts[::2], parts[1::2], strict=True))

    def butterfly(self, x: list[Complex]) -> list[Complex]:
        """The transform of two or four numbers."""
        if len(x) == 2:
            (a, b), (c, d), let = *x, self.k.let
            return [(let(a + c), let(b + d)), (let(a - c), let(b - d))]
        (even, even_difference), (odd, (c, d)) = self.butterfly(x[::2]), self.butterfly(x[1::2])
        (first, third), (a, b) = self.butterfly([even, odd]), even_difference
        return [first, (self.k.let(a + d), self.k.let(b - c)), third, (self.k.let(a - d), self.k.let(b + c))]

    def turned(self, y: list[Complex], factors: list[Complex]) -> list[Complex]:
        pairs = zip(y[1:], factors, strict=True)
        return [y[0], *((a * c - b * d, fma(a, d, b * c)) for (a, b), (c, d) in pairs)]
