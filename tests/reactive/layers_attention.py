"""Random attention layers and positions, each in several spellings."""

import numpy as np

from frontends.layers import indexing, matmul, numeric
from frontends.layers.masks import diagonals
from frontends.layers.tensors import arange
from midlevel_tosa.dims import Length
from midlevel_tosa.ir import BOOL, F32, I32, I64
from tests.reactive.random_graphs import RandomModel

STORED = 400  # rows of a stored table
MASKS = {
    "causal": lambda i, j: j <= i,
    "band": lambda i, j: (j <= i) & (i - j < 4),
    "ahead": lambda i, j: (j - i <= 2) & (i - j < 3),
    "dilated": lambda i, j: (j <= i) & (i - j < 7) & ((i - j) % 3 == 0),
    "chunks": lambda i, j: (j // 3 <= i // 3) & (i // 3 - j // 3 < 2),
    "blocks": lambda i, j: (j <= i) & (i // 4 == j // 4),
    "growing chunks": lambda i, j: j // 2 <= i // 2,
    "sinks": lambda i, j: (j <= i) & ((i - j < 3) | (j < 2)),
}
ENDLESS = ("causal", "growing chunks", "sinks")


class Traced:
    """Lets the formulas above build operations."""

    def __init__(self, b, value):
        self.b, self.value = b, value

    def apply(self, name, other, swap=False):
        operands = self.value, getattr(other, "value", other)
        return Traced(self.b, self.b.pointwise(name, *operands[:: -1 if swap else 1]))

    def __floordiv__(self, other):
        b, x = self.b, self.value
        if x.dtype == I32:
            return self.apply("intdiv", other)
        return Traced(b, numeric.floor_divide(b, x, b.const(other, x.dtype)))


for method, name, swap in [
    ("sub", "sub", False),
    ("mod", "rem", False),
    ("and", "logical_and", False),
    ("or", "logical_or", False),
    ("eq", "equal", False),
    ("le", "greater_equal", True),
    ("lt", "greater", True),
]:
    setattr(Traced, f"__{method}__", lambda self, other, name=name, swap=swap: self.apply(name, other, swap))


class AttentionLayers:
    """For float models. With `is_reference`, the mask itself says what --max-context does."""

    context, is_reference = None, False

    def attention_layers(self):
        return [self.attention] * 4 + [self.retention, self.positioned]

    def heads_of(self, x, heads, size):
        flat = self.b.reshape(x, (1, x.shape[1], x.shape[2] * x.shape[3]))
        y = self.weighted("linear", flat, (heads * size, flat.shape[2]), heads * size)
        return self.b.transpose(self.b.reshape(y, (1, x.shape[1], heads, size)), (0, 2, 1, 3))

    def ranges(self, length):
        positions = arange(self.b, 0, length, 1, self.pick(I64, I32, F32))
        return self.b.unsqueeze(positions, 1), self.b.unsqueeze(positions, 0)

    def allowed(self, length, may_store=True):
        b, kind = self.b, self.pick(*MASKS)
        is_stored = may_store and kind != "sinks" and self.pick(0, 0, 1)
        if is_stored:
            table = b.const(MASKS[kind](*np.indices((STORED, STORED))), BOOL)
            mask = b.slice(b.slice(table, 0, 0, length), 1, 0, length)
        else:
            mask = MASKS[kind](*(Traced(b, x) for x in self.ranges(length))).value
        reaches_start = kind in ENDLESS if isinstance(length, Length) else MASKS[kind](length - 1, 0)
        if self.is_reference and reaches_start:
            mask = b.op("logical_and", mask, b.pointwise("greater", diagonals(b, length, length, I32), -self.context))
        return mask

    def rotated(self, x):
        b, half = self.b, x.shape[3] // 2
        positions, frequencies = b.cast(self.ranges(x.shape[2])[0], F32), 0.7 ** np.arange(1, half + 1)[None]
        angles = self.pick(b.mul(positions, frequencies), matmul.matmul(b, positions, b.const(frequencies, F32)))
        angles = b.concat([angles, angles], 1)
        turned = b.concat([b.op("negate", b.slice(x, 3, half, half)), b.slice(x, 3, 0, half)], 3)
        return b.add(b.mul(x, b.op("cos", angles)), b.mul(turned, b.op("sin", angles)))

    def product(self, left, right, spelling):
        """`right` may have fewer heads."""
        b, (_, heads, rows, _), groups = self.b, left.shape, right.shape[1]
        if spelling == "grouped":
            y = matmul.matmul(b, b.reshape(left, (groups, heads // groups, *left.shape[2:])), b.move_axis(right, 0, 1))
            return b.reshape(y, (1, heads, rows, right.shape[3]))
        right = numeric.repeat(b, right, 1, heads // groups)
        if spelling == "sums":
            return b.squeeze(b.op("reduce_sum", b.mul(b.unsqueeze(left, 4), b.unsqueeze(right, 2)), axis=3), 3)
        return matmul.einsum(b, "bhik,bhkj->bhij", [left, right]) if spelling else matmul.matmul(b, left, right)

    def biased(self, scores):
        b, (_, heads, length, _) = self.b, scores.shape
        kind, slopes = self.pick("", "", "alibi", "by key", "table", "cap"), self.array(heads, 1, 1) / 4
        i, j = self.ranges(length)
        if kind == "table":
            rows = b.cast(b.op("clamp", b.add(b.sub(i, j), 2), min=0, max=6), I64)
            return b.add(scores, indexing.take(b, b.const(self.array(heads, 7)), rows, 1))
        if kind == "cap":
            return b.mul(b.op("tanh", b.mul(scores, 0.5)), 2)
        return b.add(scores, b.mul(b.cast(b.sub(j, i) if kind == "alibi" else j, F32), slopes)) if kind else scores

    def normalized(self, scores, mask):
        b, fill = self.b, self.pick(-np.inf, -1e4, -1e9, np.finfo(F32).min)
        kind = self.pick("added", "added", "where", "spelt out", "sigmoid", "multiplied")
        if kind == "multiplied":
            powers = b.mul(b.op("exp", b.op("tanh", scores)), b.cast(mask, F32))
            return b.op("div", powers, b.op("reduce_sum", powers, axis=3))
        if kind == "added":
            scores = b.add(scores, b.where(mask, b.const(0, F32), b.const(fill, F32)))
        else:
            scores = b.where(b.op("logical_not", mask), fill, scores)
        if kind == "spelt out":
            powers = b.op("exp", b.sub(scores, b.op("reduce_max", scores, axis=3)))
            return b.op("div", powers, b.op("reduce_sum", powers, axis=3))
        return b.op("sigmoid", scores) if kind == "sigmoid" else b.op("softmax", scores, axis=3)

    def attention(self, x):
        b, (heads, groups), size = self.b, self.pick((1, 1), (3, 3), (3, 1), (4, 2)), self.pick(2, 6)
        x = b.op("tanh", x)
        q, source = self.heads_of(x, heads, size), self.pick(x, x, self.same(x))
        k, v = self.heads_of(source, groups, size), self.heads_of(self.pick(x, source), groups, 3)
        if self.pick(0, 0, 1):
            q, k = self.rotated(q), self.rotated(k)
        spelling = self.pick("", "", "einsum", "grouped", "sums")
        scores = self.biased(self.product(q, b.mul(b.move_axis(k, 3, 2), 0.5), spelling))
        y = self.product(self.normalized(scores, self.allowed(x.shape[1])), v, spelling)
        return b.transpose(y, (0, 2, 1, 3))

    def retention(self, x):
        """Decays by distance, or by a gate on each frame, as in Mamba-2."""
        b, length, x = self.b, x.shape[1], self.b.op("tanh", x)
        q, k, v = (self.heads_of(x, 2, 3) for _ in range(3))
        if self.pick(0, 1):
            logs = b.mul(b.cast(b.sub(*self.ranges(length)), F32), np.log([0.9, 0.7])[:, None, None])
        else:
            total = numeric.running_sum(b, b.mul(b.op("sigmoid", self.heads_of(x, 2, 1)), -0.2), 2)
            logs = b.sub(total, b.move_axis(total, 3, 2))
        decay = b.where(b.op("logical_not", self.allowed(length)), 0, b.op("exp", logs))
        y = matmul.matmul(b, b.mul(matmul.matmul(b, q, b.move_axis(k, 3, 2)), decay), v)
        return b.transpose(y, (0, 2, 1, 3))

    def positioned(self, x):
        b, length, start, kind = self.b, x.shape[1], self.pick(0, 2), self.pick("sliced", "gathered", "sines", "cut")
        table, positions = b.const(self.array(8 * STORED, 1, x.shape[3])), arange(b, start, length + start, 1, I64)
        if kind == "cut":
            positions = b.slice(arange(b, 0, 2 * length + start, 1, I64), 0, start, length, 2)
        if kind == "sliced":
            return b.add(x, b.slice(table, 0, start, length))
        if kind == "gathered":
            return b.add(x, indexing.take(b, table, positions, 0))
        return b.add(x, b.op("sin", b.mul(b.reshape(b.cast(positions, F32), (-1, 1, 1)), self.array(x.shape[3]) / 4)))


class AttentionModel(AttentionLayers, RandomModel):
    """`model` is the reference, and `converted` the one whose attention --max-context has to cut."""

    def __init__(self, seed, length, integer, whole, is_reference=True, **options):
        self.is_reference = is_reference
        self.context = (3, 5, 8)[seed % 3] if isinstance(length, Length) or seed % 4 == 0 else 10_000
        super().__init__(seed, length, False, whole, **options)
        if is_reference:
            self.converted = type(self)(seed, length, integer, whole, False, **options).model

    def layers(self):
        # --max-context does not apply to what runs once per window.
        others = [layer for layer in super().layers() if layer != self.backward or self.context > 8]
        return others + self.attention_layers() * 3
