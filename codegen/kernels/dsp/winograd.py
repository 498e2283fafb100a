"""3x3 int8 convolutions by Winograd's method: 16 multiplications for 2x2 results, where the plain way takes 36.

`product.winograd` explains the method. Here it is exact. The weights' transform is doubled along each axis, so that it
has no halves, and the sums come out with a gain of 4. Transformed inputs and weights both fit 16 bits, which makes the
weights 3.6 times as large.

The kernel stages the 4x6 pixels under two neighbouring tiles. One routine transforms them, two channels at a time.
Another takes each block of four channels through the 16 products, and transforms those back.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from codegen.kernels.dsp import staging
from codegen.kernels.dsp.requantization import Requantization
from codegen.kernels.dsp.results import Results
from codegen.kernels.dsp.routine import Routine
from codegen.kernels.dsp.tile import CHANNELS, Tile
from codegen.kernels.kernel import Kernel
from codegen.loops.expr import WORD, Expr, Var, apply, const, minimum, recast
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I16, I32, Array
from midlevel_tosa.ops.receptive_field import receptive_fields

_OF_WEIGHTS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
_GAIN, _SIDE, _ELEMENTS, _TILES = 4, 4, 16, 2
_HEIGHT, _WIDTH = 2, 2 * _TILES  # of the results that one staged patch gives
_MOST_INPUTS = 64  # channels: an instruction's offset must reach across the staged patch
_CODE_BYTES = 600  # beyond the plain product's


def applies(k: Kernel, task: Task, requantization: Requantization) -> bool:
    assert task.anchor
    if task.anchor.name != "conv2d" or not (k.policy.spends_flash and k.policy.spends_workspace):
        return False
    x, (_, height, width, outputs) = task.sources[0], task.shape
    is_plain = all((f.kernel, f.stride, f.dilation) == (3, 1, 1) for f in receptive_fields(task.anchor))
    is_in_words = x.strides[3] == 1 and x.shape[3] % 4 == 0 and x.shape[3] <= _MOST_INPUTS and outputs % CHANNELS == 0
    fits = height >= _HEIGHT and width >= _WIDTH and requantization.has_room(_GAIN).all()
    return bool(is_plain and is_in_words and fits and x.dtype.itemsize == task.sources[1].dtype.itemsize == 1)


def pays(k: Kernel, task: Task) -> bool:
    """Whether it saves enough cycles for its flash. The figures are counted from the routines."""
    inputs, (batch, height, width, outputs) = task.sources[0].shape[3], task.shape
    plain = batch * height * width * (outputs * (9 * inputs * 0.96 + 7) + 12 * inputs)
    tiles = batch * -(-height // _HEIGHT) * -(-width // _WIDTH) * _TILES
    transformed = tiles * (outputs * (_ELEMENTS * inputs + 100) + 56 * inputs)
    return k.is_worth(plain - transformed, (2 * _ELEMENTS - 9) * inputs * outputs + _CODE_BYTES)


class Winograd:
    """`weights` is [channels, inputs], less their zero point."""

    def __init__(self, k: Kernel, task: Task, weights: Array, requantization: Requantization) -> None:
        assert task.anchor
        self.k, self.op, self.shape, self.requantization = k, task.anchor, task.shape, requantization
        self.x = k.operands(task)[0]
        self.steps, self.tile = self.x.shape[3] // 2, Tile("halves")
        self.grid = (self.shape[0], -(-self.shape[1] // _HEIGHT), -(-self.shape[2] // _WIDTH))
        self.images = k.in_use(task, self.shape[0])
        self.words = self._pack(weights.reshape(len(weights), 3, 3, -1)[..., staging.order([self.x])])
        self.results = Results(k, requantization, _WIDTH, _HEIGHT, self.shape[2])
        # The products take the patch's place once that has been transformed.
        patch_words, product_words = _SIDE * (_WIDTH + 2) * self.steps, _ELEMENTS * _TILES * CHANNELS
        self.patch = k.workspace(I32, max(patch_words, product_words), "patch")
        self.transformed = k.workspace(I32, _ELEMENTS * self.steps * _TILES, "transformed")
        k.slack = self.shape[2] + _WIDTH - 1

    def _pack(self, weights: Array) -> Expr:
        filters = np.einsum("ai,oijc,bj->aboc", _OF_WEIGHTS, weights.astype(int), _OF_WEIGHTS)
        starts, constants = self.requantization.plan(np.full(len(weights), _GAIN))
        self.constants, words = 1 + constants.shape[1], []
        for first in range(0, len(weights), CHANNELS):
            block = slice(first, first + CHANNELS)
            words += [self.tile.packed(element[block]) for row in filters for element in row]
            words.append(np.column_stack([starts[block], constants[block]]).ravel())
        return self.k.constant(np.concatenate(words).astype(I32), "weights")

    def emit(self) -> None:
        k, (_, height, width, _), (rows, columns) = self.k, self.shape, receptive_fields(self.op)
        fields = replace(rows, kernel=_HEIGHT + 2), replace(columns, kernel=_WIDTH + 2)
        patch = staging.Patch(self.x, *fields, self.op.attrs["input_zp"])
        for n, row, column in k.positions([self.images, *self.grid[1:]]):
            # The last tiles of a line, and the last line of them, go back over the ones before.
            y = k.let(minimum(row * _HEIGHT, height - _HEIGHT) if height % _HEIGHT else row * _HEIGHT, "y")
            x = k.let(minimum(column * _WIDTH, width - _WIDTH) if width % _WIDTH else column * _WIDTH, "x")
            patch.stage(k, recast(self.patch, I16), n, k.let(y - rows.before, "top"), k.let(x - columns.before, "left"))
            first = k.let((n * height + y) * width + x, "first")
            self._transform()
            self._multiply(self.results.block(first))
            self.results.finish(first, _WIDTH)

    def _transform(self) -> None:
        """Leaves [elements, steps, tiles]."""
        r = Routine(self.k, math.prod(self.shape[:3]))
        x, out = r.pointer(self.patch, "x"), r.pointer(self.transformed, "out")
        add, subtract = (partial(apply, name) for name in ("add_halves", "sub_halves"))

        def along_row(row: int, d: Sequence[Expr]) -> None:
            for tile in range(_TILES):
                d0, d1, d2, d3 = d[2 * tile :][:_SIDE]
                for i, value in enumerate((subtract(d0, d2), add(d1, d2), subtract(d2, d1), subtract(d1, d3))):
                    r.store(out + ((row * _SIDE + i) * self.steps * _TILES + tile), value)

        for _ in r.range(self.steps, "step"):
            for row, (combine, *sources) in enumerate(
                ((subtract, 0, 2), (add, 1, 2), (subtract, 2, 1), (subtract, 1, 3))
            ):
                places = [[(y * (_WIDTH + 2) + i) * self.steps for y in sources] for i in range(_WIDTH + 2)]
                combined = []
                for group in (places[:4], places[4:]):  # as many loads at once as there are registers
                    loaded = [[r.read(x, place, "d") for place in pair] for pair in group]
                    combined += [r.let(combine(*pair), "d") for pair in loaded]
                along_row(row, combined)
            r.advance(x, 1)
            r.advance(out, _TILES)
        r.call("transform")

    def _multiply(self, to: Expr) -> None:
        r, blocks = Routine(self.k, math.prod(self.shape[:3])), self.shape[3] // CHANNELS
        x, w, out = r.pointer(self.transformed, "x"), r.pointer(self.words, "w"), r.pointer(to, "out")
        products = r.pointer(self.patch, "products")
        for _ in r.range(blocks, "block"):
            for _ in r.range(_ELEMENTS, "element"):
                self._element(r, x, w, products, math.prod(self.grid) * blocks * _ELEMENTS)
            r.advance(x, -_ELEMENTS * self.steps * _TILES)
            r.advance(products, -_ELEMENTS * _TILES * CHANNELS)
            source, to = r.variable(products, "source"), r.variable(out, "to")
            for _ in r.range(CHANNELS, "channel"):
                self._transform_back(r, source, w, to)
            r.assign(out, to)
        r.call("multiply_tiles")

    def _element(self, r: Routine, x: Var, w: Var, products: Var, runs: int) -> None:
        """Leaves [channels, tiles]."""
        sums = [[r.declared(WORD, "sum") for _ in range(CHANNELS)] for _ in range(_TILES)]

        def multiply(step: int, starts: list[Expr]) -> None:
            inputs = [r.read(x, step * _TILES + tile, "x") for tile in range(_TILES)]
            self.tile.multiply(r, sums, [inputs], lambda i: r.read(w, step * CHANNELS + i, "w"), starts)

        multiply(0, [const(0, WORD)] * CHANNELS)
        for step in r.steps(1, self.steps, {x: _TILES, w: CHANNELS}, self.tile.step_bytes(_TILES), runs):
            multiply(step, [])
        r.advance(x, self.steps * _TILES)
        r.advance(w, self.steps * CHANNELS)
        to = r.variable(products, "to")
        for tile, channel in np.ndindex(_TILES, CHANNELS):
            r.store(to + (channel * _TILES + tile), sums[tile][channel])
        r.assign(products, to + _TILES * CHANNELS)

    def _transform_back(self, r: Routine, source: Var, w: Var, to: Var) -> None:
        line, pitch, stride = self.results.strides

        def back(m: Sequence[Expr]) -> list[Expr]:
            return [r.let(m[0] + m[1] + m[2], "y"), r.let(m[1] - m[2] - m[3], "y")]

        for tile in range(_TILES):
            columns = []
            for j in range(_SIDE):
                m = [r.read(source, (i * _SIDE + j) * _TILES * CHANNELS + tile, "m") for i in range(_SIDE)]
                if j == 1:  # this element is in all four results
                    m[1] = r.let(m[1] + r.read(w, 0, "start"), "m")
                columns.append(back(m))
            totals = [back(row) for row in zip(*columns, strict=True)]
            words = [r.read(w, i, "scale") for i in range(1, self.constants)]
            for i, j in np.ndindex(2, 2):
                value = self.requantization.result(totals[i][j], _GAIN, words, r.let)
                r.store(to + (i * line + (2 * tile + j) * pitch), value)
        r.advance(source, _TILES)
        r.advance(w, self.constants)
        r.advance(to, stride)
