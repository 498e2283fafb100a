"""The fixed-point real FFT. The first pass puts its results in digit-reversed order, and the others work in place.

Each pass has a loop of its own, so that a butterfly's numbers lie at constant offsets from one pointer. A complex
number is held as two parts, which may be vectors, or with Arm's DSP extension as the halves of one word.
"""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from codegen.kernels.kernel import Kernel, Span, Tensor
from codegen.kernels.rules import kernel
from codegen.loops.expr import WORD, Expr, apply, const, index, load, recast
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import I16, I32, Array
from midlevel_tosa.ops import fixed_fourier as maths
from midlevel_tosa.ops.fixed_fourier import Complex

_Number = TypeVar("_Number")
_SINGLE = Span(index(0))


class _Numbers(Protocol[_Number]):
    """One way to hold complex numbers. Those of bin i are `i * stride` elements from `first`."""

    first: Expr
    stride: int

    def shifted(self, samples: Complex, shift: Expr, divisor: int) -> _Number: ...
    def quartered(self, at: Expr, span: Span) -> _Number: ...
    def table(self, twiddles: Array) -> Tensor: ...
    def turned(self, z: _Number, table: Tensor, span: Span, *which: int) -> _Number: ...
    def butterfly(self, numbers: list[_Number]) -> list[_Number]: ...
    def write(self, at: Expr, z: _Number, span: Span) -> None: ...


@kernel("fixed_rfft", fuses=False)
def fixed_rfft(k: Kernel, task: Task) -> None:
    x, out = k.tensor(task.sources[0], "x"), k.tensor(task.writes[0][1], "out", writable=True)
    shift = k.let(load(k.tensor(task.sources[1], "shift").pointer, WORD) & 15, "count")
    points = x.shape[-1] // 2
    for row in k.positions(x.shape[:-1]):
        source = bins = _Parts(k, k.let(out.at(*row), "bins"), out.strides[-1], out.strides[-2])
        if k.target.has_routines:
            words = k.workspace(I32, points, "work")
            _passes(k, _Halves(k, words), x.at(*row), x.strides[-1], shift, points)
            source = _Parts(k, recast(words, I16), 2, 1)
        else:
            _passes(k, bins, x.at(*row), x.strides[-1], shift, points)
        _untangle(k, source, bins, points)


def _digit_reversal(count: int) -> Array:
    """Of the numbers below a power of four."""
    return np.arange(count).reshape((4,) * (count.bit_length() // 2)).T.ravel()


def _passes(k: Kernel, held: _Numbers[_Number], x: Expr, stride: int, shift: Expr, points: int) -> None:
    def finish(numbers: list[_Number], to: Expr, gap: int, span: Span) -> None:
        for j, z in enumerate(held.butterfly(numbers)):
            held.write(to + j * gap * held.stride, z, span)

    # The first pass's twiddles are all 32767, which changes no number that has been divided.
    run = maths.radices(points)[0]
    count = points // run
    places = k.constant((_digit_reversal(count) * run).astype(I16 if points <= 1 << 15 else I32), "places")
    for i in k.range(count, "i"):
        first = k.let(x + i * (2 * stride), "first")
        pairs = ([load(first + (2 * count * j + part) * stride, WORD) for part in (0, 1)] for j in range(run))
        numbers = [held.shifted(pair, shift, run) for pair in pairs]
        finish(numbers, k.let(held.first + index(load(places + i, WORD)) * held.stride, "to"), 1, _SINGLE)
    while run < points:
        table = held.table(maths.twiddles(run))
        for start in k.range(points, "start", step=4 * run):
            for (span,) in k.spans(run, "i"):
                first, numbers = k.let(held.first + (start + span.start) * held.stride, "first"), []
                for j in range(4):
                    z = held.quartered(first + j * run * held.stride, span)
                    numbers.append(held.turned(z, table, span, j - 1) if j else z)
                finish(numbers, first, run, span)
        run *= 4


def _untangle(k: Kernel, source: "_Parts", bins: "_Parts", points: int) -> None:
    """The middle bin is its own mirror image, and keeps the second result."""
    table = source.table(maths.mirror_twiddles(points))
    for (span,) in k.spans(points // 2, "i"):
        low, high = span.start + 1, points - 1 - span.start
        real, imaginary = source.read(source.at(high), span, -1)
        both = source.read(source.at(low), span), (real, maths.wrapped(0 - imaginary))
        even, odd = source.butterfly([source.named(maths.divided(z, 2)) for z in both])
        odd = source.named([maths.wrapped(part) for part in source.turned(odd, table, span)])
        result, mirrored = maths.untangled(even, odd)
        bins.write(bins.at(low), result, span)
        bins.write(bins.at(high), mirrored, span, -1)
    a, b = source.named(maths.divided(source.read(source.first, _SINGLE), 2))
    bins.write(bins.first, (a + b, const(0, WORD)), _SINGLE)
    bins.write(bins.at(index(points)), (a - b, const(0, WORD)), _SINGLE)


@dataclass
class _Parts:
    k: Kernel
    first: Expr
    stride: int
    to_imaginary: int

    def at(self, position: Expr) -> Expr:
        return self.first + position * self.stride

    def named(self, z: Complex) -> Complex:
        return [self.k.let(part) for part in z]

    def shifted(self, samples: Complex, shift: Expr, divisor: int) -> Complex:
        return self.named(maths.divided([maths.wrapped(part << shift) for part in samples], divisor))

    def quartered(self, at: Expr, span: Span) -> Complex:
        return self.named(maths.divided(self.read(at, span), 4))

    def table(self, twiddles: Array) -> Tensor:
        """With the bins' axis first. Vectors want neighbouring bins together, and scalars all of one bin's numbers."""
        if self.k.target.lanes == 1:
            return self.k.tensor(View.of(np.moveaxis(twiddles, -1, 0).copy()), "twiddles")
        last = twiddles.ndim - 1
        return self.k.tensor(View.of(twiddles).transposed([last, *range(last)]), "twiddles")

    def turned(self, z: Complex, table: Tensor, span: Span, *which: int) -> Complex:
        factor = [self.k.read(table.at(span.start, *which, part), I16, span, table.strides[0]) for part in (0, 1)]
        return self.named(maths.turned(z, self.named(factor)))

    def butterfly(self, numbers: list[Complex]) -> list[Complex]:
        if len(numbers) == 2:
            return [self.named(z) for z in maths.sum_and_difference(*numbers)]
        return maths.joined(self.butterfly(numbers[::2]), self.butterfly(numbers[1::2]))

    def read(self, at: Expr, span: Span, direction: int = 1) -> Complex:
        return [self.k.read(at + part * self.to_imaginary, I16, span, direction * self.stride) for part in (0, 1)]

    def write(self, at: Expr, z: Complex, span: Span, direction: int = 1) -> None:
        for part, value in enumerate(z):
            self.k.write(at + part * self.to_imaginary, value, span, direction * self.stride)


@dataclass
class _Halves:
    """The real part is the low half. Products are doubled, so that their rounded results are their high halves."""

    k: Kernel
    first: Expr
    stride: int = 1

    def rounded(self, *products: tuple[str, Expr, Expr]) -> Expr:
        sums = [self.k.let(apply(name, 1 << 15, a, b)) for name, a, b in products]
        return self.k.let(apply("high_halves", *sums), "z")

    @staticmethod
    def inverse(divisor: int) -> Expr:
        return const(2 * (maths.ONE // divisor), WORD)

    def shifted(self, samples: Complex, shift: Expr, divisor: int) -> Expr:
        return self.rounded(*(("dot_low", self.k.let(part << shift), self.inverse(divisor)) for part in samples))

    def quartered(self, at: Expr, span: Span) -> Expr:
        z = self.k.let(load(at, WORD), "z")
        return self.rounded(("dot_low", self.inverse(4), z), ("dot_low_high", self.inverse(4), z))

    def table(self, twiddles: Array) -> Tensor:
        """Each twiddle is two words: the rows of its rotation matrix."""
        cosine, sine = twiddles.astype(I32).transpose(1, 2, 0)
        rows = [(low & 0xFFFF) | (high << 16) for low, high in ((cosine, -sine), (sine, cosine))]
        return self.k.tensor(View.of(np.stack(rows, -1)), "twiddles")

    def turned(self, z: Expr, table: Tensor, span: Span, *which: int) -> Expr:
        rows = [self.k.let(load(table.at(span.start, *which, row), WORD), "w") for row in (0, 1)]
        doubled = self.k.let(apply("add_halves", z, z))
        return self.rounded(*(("dot_i16", doubled, row) for row in rows))

    def butterfly(self, numbers: list[Expr]) -> list[Expr]:
        if len(numbers) == 2:
            return [self.k.let(apply(name, *numbers), "z") for name in ("add_halves", "sub_halves")]
        (a, b), (c, d) = self.butterfly(numbers[::2]), self.butterfly(numbers[1::2])
        times_minus_i = self.k.let(apply("low_halves", self.k.let(d >> 16), self.k.let(0 - d)))
        (first, third), (second, fourth) = self.butterfly([a, c]), self.butterfly([b, times_minus_i])
        return [first, second, third, fourth]

    def write(self, at: Expr, z: Expr, span: Span) -> None:
        self.k.store(at, z)
