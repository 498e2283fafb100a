"""The inner loops of a product: the sums of one tile, in the form that the target's multiply-adds take.

A sum of int16 products that may need more than 32 bits is still made in 32. Before it could overflow, all but its low
16 bits are *carried* into a second sum. With int8 weights that happens once in about 500 products.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.kernels.product.pairs import step_in_pairs
from codegen.kernels.product.rows import Run
from codegen.kernels.product.weights import PackedWeights, RunTimeWeights
from codegen.kernels.scheduling import turns_at_once
from codegen.loops.expr import Expr, Op, Type, Var, apply, const, convert, index, load, shuffle, splat, vector
from codegen.targets.description import Dot
from midlevel_tosa.ir import F32, I32, I64, DType

# A sum of at most this many multiply-add instructions is written out in full.
_UNROLLED = 48


@dataclass(frozen=True)
class _Stretch:
    """`length` inputs from `x`, `stride` apart, after `done` others. The tile's next row lies `pitch` further."""

    x: Expr
    stride: int
    pitch: int
    done: Expr
    length: int

    def cut(self, k: Kernel, length: int) -> Iterator["_Stretch"]:
        """A loop over parts of this length, and then the rest."""
        whole = self.length - self.length % length

        def part(start: Expr, length: int) -> _Stretch:
            x, done = k.let(self.x + start * self.stride, "row"), k.let(self.done + start, "done")
            return replace(self, x=x, done=done, length=length)

        yield from (part(start, length) for start in k.range(whole, "part", step=length))
        if whole < self.length:
            yield part(index(whole), self.length - whole)


@dataclass(frozen=True, kw_only=True)
class Sums:
    """Writes the sums as `contraction.Product` has planned them."""

    k: Kernel
    weights: PackedWeights | RunTimeWeights
    dtype: DType
    dot: Dot | None
    depth: int
    form: str
    height: int
    runs: Sequence[Run]
    lengths: Sequence[int]
    """Of each run, padded to whole steps."""
    period: int
    input_zp: int
    are_16_bits: bool
    """The inputs have 16 bits, and the weights no more."""
    is_staged: bool
    is_direct: bool
    is_scheduled: bool
    in_stripes: bool
    rows_overlap: bool

    def of_tile(self, group: Expr, starts: list[tuple[Expr, int]], spans: list[Span]) -> list[list[Expr]]:
        """For each of a tile's rows, a vector for each span."""
        is_across = self.form == "across"
        columns = [Span(spans[0].start + lane) for lane in range(spans[0].count)] if is_across else spans
        rows = self.carried_sums(group, starts, columns) if self.period else self.tile_sums(group, starts, columns)
        return [[vector(sums, spans[0].lanes)] for sums in rows] if is_across else rows

    def tile_sums(self, group: Expr, starts: list[tuple[Expr, int]], spans: list[Span]) -> list[list[Expr]]:
        """Where a tile has too few sums to keep the multipliers busy, each is split into several."""
        k, height = self.k, self.height
        biases = [k.let(self.weights.bias(k, group, span), "b") for span in spans]
        longest = max(-(-run.length // self.depth) for run in self.runs)
        ways = max(1, min(k.target.accumulators // (height * len(spans)), longest // 2))
        if self.is_scheduled:
            ways = 1  # a multiplication comes between any two additions
        if self.dtype != F32 and spans[0].lanes == 1:
            ways = 1  # integer additions have no latency to hide, and GCC 12 vectorises such split sums wrongly
        parts = [
            [[k.variable(const(0, bias.type) if way else bias, "sum") for bias in biases] for _ in range(height)]
            for way in range(ways)
        ]
        block = self.weights.block(k, group, spans)
        for stretch in self.stretches(starts):
            self.steps(parts, stretch, block, spans)
        return [[_tree_sum([part[row][v] for part in parts]) for v in range(len(spans))] for row in range(height)]

    def carried_sums(self, group: Expr, starts: list[tuple[Expr, int]], spans: list[Span]) -> list[list[Expr]]:
        k, zeros = self.k, [const(0, Type(I32, span.lanes)) for span in spans]
        lows, highs = ([[k.variable(z, name) for z in zeros] for _ in range(self.height)] for name in ("sum", "high"))
        block = self.weights.block(k, group, spans)
        for stretch in self.stretches(starts):
            for part in stretch.cut(k, self.period):
                self.steps([lows], part, block, spans)
                for low, high in zip(chain(*lows), chain(*highs), strict=True):
                    k.assign(high, high + (low >> 16))
                    k.assign(low, low & 0xFFFF)

        def joined(low: Expr, high: Expr, span: Span) -> Expr:
            lanes = [
                (convert(shuffle(high, [i]), I64) << 16)
                + convert(shuffle(low, [i]), I64)
                + self.weights.bias(k, group, Span(span.start + i))
                for i in range(span.count)
            ]
            return vector(lanes, span.lanes)

        return [list(map(joined, low, high, spans)) for low, high in zip(lows, highs, strict=True)]

    def stretches(self, starts: list[tuple[Expr, int]]) -> Iterator[_Stretch]:
        """Each of the runs, inside the loops that repeat it."""
        k, done = self.k, 0
        for run, length, (start, pitch) in zip(self.runs, self.lengths, starts, strict=True):
            for position in k.positions([times for times, _ in run.repeats]):
                x, turn = start, index(0)
                for i, (times, step) in zip(position, run.repeats, strict=True):
                    x, turn = x + i * step, turn * times + i
                yield _Stretch(k.let(x, "row"), run.stride, pitch, k.let(turn * length + done, "done"), length)
            done += run.times * length

    def steps(self, parts: list[list[list[Var]]], stretch: _Stretch, block: Expr, spans: list[Span]) -> None:
        """Each step adds to the next of `parts`."""
        k, depth, ways = self.k, self.depth, len(parts)
        if ways == 1 and self._can_share_inputs(stretch, spans):
            self.shared_steps(parts[0], stretch, block, spans)
            return
        count, size = stretch.length // depth, self.height * len(spans)
        most = 8 if self.dot and not self.dot.sums_in_vectors else 2
        if self.in_stripes and k.policy.spends_memory and len(spans) == 1 and size >= k.target.accumulators:
            most = 1  # over two steps, LLVM moves each sum into its input's register, and runs out of them
        stride = ways * max(1, min(most, 32 // (size * ways), count)) if k.policy.unrolls else ways
        looped = 0 if count * size <= _UNROLLED and k.policy.unrolls else count - count % stride
        if self.is_scheduled:
            stride = turns_at_once(count, 2 * size + self.height + len(spans))
            looped = count - count % stride

        def step(turn: int, i: Expr, depth: int = depth) -> None:
            if self.form == "pairs":
                assert isinstance(self.weights, PackedWeights)
                places = [self.weights.address(block, spans, v, stretch.done + i, depth) for v in range(len(spans))]
                step_in_pairs(k, parts[turn % ways], stretch.x + i, stretch.pitch, places)
                return
            weights = [self.weights.load(k, block, spans, v, stretch.done + i, depth) for v in range(len(spans))]
            self.step(parts[turn % ways], stretch.x + i * stretch.stride, stretch.pitch, weights)

        for i in k.range(looped * depth, "i", step=stride * depth):
            for j in range(stride):
                step(j, i + j * depth)
        for j in range(looped, count):
            step(j, index(j * depth))
        if rest := stretch.length % depth:
            step(count, index(count * depth), rest)

    def _can_share_inputs(self, stretch: _Stretch, spans: list[Span]) -> bool:
        pitch, is_one_width = stretch.pitch, spans[0].lanes == spans[-1].lanes
        if not (self.dot and self.form == "lanes" and self.rows_overlap and is_one_width and self.k.policy.unrolls):
            return False
        if not 0 < pitch < stretch.length or stretch.length % pitch or pitch % self.depth:
            return False
        return (self.height + stretch.length // pitch) * len(spans) + 2 <= self.k.target.registers

    def shared_steps(self, sums: list[list[Var]], stretch: _Stretch, block: Expr, spans: list[Span]) -> None:
        """A pixel's second tap is the next pixel's first. So with every tap's weights at hand, one load serves all."""
        assert self.dot
        k, pitch, taps = self.k, stretch.pitch, stretch.length // stretch.pitch
        for i in k.range(pitch, "i", step=self.depth):
            weights = [
                [k.let(self.weights.load(k, block, spans, v, at, self.depth), "w") for v in range(len(spans))]
                for at in (stretch.done + i + tap * pitch for tap in range(taps))
            ]
            first = k.let(Op(stretch.x.type, "pin", (stretch.x + i,)), "row")
            for pixel in range(len(sums) + taps - 1):
                x = k.let(splat(self.input(first + pixel * pitch), spans[0].lanes), "x")
                for tap in (tap for tap in range(taps) if 0 <= pixel - tap < len(sums)):
                    for total, weight in zip(sums[pixel - tap], weights[tap], strict=True):
                        k.assign(total, apply(self.dot.primitive, total, x, weight))

    def step(self, sums: list[list[Var]], first: Expr, pitch: int, weights: list[Expr]) -> None:
        k = self.k
        if self.dot and not self.dot.sums_in_vectors:
            self.scalar_step(sums, first, pitch, weights)
            return
        if self.rows_overlap:  # GCC would keep on the stack each input that it sees two rows share
            first = k.let(Op(first.type, "pin", (first,)), "row")
        weights = [k.let(weight, "w") for weight in weights] if len(sums) > 1 else weights
        for row, totals in enumerate(sums):
            x = k.let(self.input(first + row * pitch), "x")
            spread = {
                lanes: k.let(splat(x, lanes), "x") for lanes in dict.fromkeys(total.type.lanes for total in totals)
            }
            for total, weight in zip(totals, weights, strict=True):
                a = spread[total.type.lanes]
                if self.dot:
                    k.assign(total, apply(self.dot.primitive, total, a, weight))
                elif self.dtype == I64 and self.are_16_bits:
                    k.assign(total, Op(total.type, "fma_long", (total, convert(a, I32), convert(weight, I32))))
                else:
                    k.accumulate(total, a, weight)

    def scalar_step(self, sums: list[list[Var]], first: Expr, pitch: int, weights: list[Expr]) -> None:
        """Such tiles have one row or one channel. Each operand is loaded just before its use, to spare registers."""
        assert self.dot
        k, inputs = self.k, dict[int, list[Expr]]()

        def operands(row: int) -> list[Expr]:
            if self.form == "across":
                return [k.let(load(first + row * pitch, weights[0].type), "x")]
            if not self.is_staged and not self.is_direct:
                return [k.let(load(first + row * pitch + i, Type(I32), memory=I32), "x") for i in (0, 2)]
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
        # Packed weights have it in their bias.
        return x - self.input_zp if self.input_zp and isinstance(self.weights, RunTimeWeights) else x


def _tree_sum(terms: list[Var]) -> Expr:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]
