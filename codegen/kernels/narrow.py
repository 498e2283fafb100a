"""Float layers with few channels, on a block of frames. Their vectors run along the rows, which is along time.

A layer with 2 channels fills 2 of a vector's 8 lanes, and so do its `tanh` and its stores. Along the rows it fills all:

    for each tile of a few vectors of rows, by a few channels:
        sums = bias
        for each tap and input channel i:
            sums[n][v] += x[v][i] * weights[n][i]        x[v][i] is a vector, and the weight is in every lane
        store chain(sums)

That is quick only if neighbouring rows are neighbours in memory, which `planning/turning.py` arranges. Both go by the
estimates here, in which a vector that must be gathered or scattered costs for each of its lanes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen import cost
from codegen.kernels.kernel import Kernel, Span
from codegen.kernels.pointwise.chain import Chain, loop_axes
from codegen.kernels.product.tiles import Tile, shape_key
from codegen.loops.expr import Expr, Type, Var, index, splat
from codegen.policy import Policy
from codegen.targets.description import Target
from codegen.tasks.tree import Task
from midlevel_tosa.ir import F32
from midlevel_tosa.ops.receptive_field import ReceptiveField, receptive_fields

_DEPTHWISE = "depthwise_conv2d"
_POINT = ReceptiveField(kernel=1, stride=1, dilation=1, before=0, after=0)
_EXPANDED = dict.fromkeys(("tanh", "sigmoid", "exp", "log", "erf", "div", "sqrt"), 12)  # instructions
_PER_LANE, _PARTIAL = 1.5, 3  # instructions for a lane that is moved alone, and for the first few lanes of a vector
_MOST_ROWS = 32  # in a tile, as a short call pays for a whole one
_CANDIDATES = 4


def _applies(target: Target, policy: Policy, task: Task) -> bool:
    op = task.anchor
    if not (op and task.rows and policy.spends_memory and target.lanes > 1) or policy.half_weights:
        return False
    is_layer = op.name in ("linear", "conv2d", _DEPTHWISE) and op.attrs.get("groups", 1) == 1
    is_plain = len(task.sources) == 3 and len(task.shape) > 1 and task.shape[0] > 1 and not any(op.attrs.get("pad", ()))
    views = [*task.sources, *(view for _, view in task.reads + task.writes)]
    is_float = all(view.dtype == F32 for view in views) and all(step.result.dtype.itemsize <= 4 for step in task.chain)
    return is_layer and is_plain and is_float and not (op.attrs["input_zp"] or op.attrs["weight_zp"])


def _counts(target: Target, size: int) -> list[int]:
    """The elements in each vector of so many."""
    return [min(target.lanes, size - start) for start in range(0, size, target.lanes)]


def _access(target: Target, count: int, stride: int) -> float:
    if count == 1 or stride == 0:
        return 1
    lanes = target.lanes_for(count)
    is_whole = count == lanes or f"load_f32x{lanes}_first" in target.natives
    return count * _PER_LANE if stride != 1 else 1 if is_whole else _PARTIAL


def _chain_cost(target: Target, task: Task, axis: int, size: int) -> float:
    """With vectors along a run of this size."""
    arithmetic = sum(_EXPANDED.get(op.name, 1) for op in task.chain)
    strides = [view.strides[axis] for _, view in task.reads + task.writes]
    run = sum(arithmetic + sum(_access(target, n, stride) for stride in strides) for n in _counts(target, size))
    return math.prod(task.shape) / size * run


def _tiles(target: Target, task: Task) -> list[tuple[float, Tile]]:
    """Cheapest first, with the cost of one term of all the sums. A tile's `rows` are channels here."""
    assert task.anchor
    counts, channels, is_depthwise = _counts(target, task.shape[0]), task.shape[-1], task.anchor.name == _DEPTHWISE
    gathering = sum(_access(target, n, task.sources[0].strides[0]) - 1 for n in counts)

    def total(tile: Tile) -> tuple[float, Tile]:
        heights = [min(tile.rows, channels - first) for first in range(0, channels, tile.rows)]
        steps = sum(cost.of_tile(target, n, tile.vectors, Type(F32, target.lanes)) for n in heights)
        return steps * -(-len(counts) // tile.vectors) + gathering * (channels if is_depthwise else len(heights)), tile

    sizes = [(n, v) for v in range(1, min(len(counts), _MOST_ROWS // target.lanes) + 1) for n in range(1, channels + 1)]
    tiles = [total(Tile(n, v)) for n, v in sizes if (n + 1) * v + 2 <= target.float_registers]
    return sorted(tiles, key=lambda item: item[0])[:_CANDIDATES]


def _layer_costs(target: Target, task: Task) -> tuple[float, float]:
    """Along the channels, and along the rows."""
    assert task.anchor
    (x, weights, _), (rows, *middle, channels) = task.sources, task.shape
    terms, counts = math.prod(middle) * weights.size // channels, _counts(target, channels)
    if task.anchor.name == _DEPTHWISE:
        step = sum(_access(target, n, x.strides[-1]) for n in counts)
    else:
        height = max(1, target.accumulators // len(counts))
        step = cost.of_tile(target, height, len(counts), Type(F32, target.lanes)) / height
    return (
        terms * rows * step + _chain_cost(target, task, -1, channels),
        terms * _tiles(target, task)[0][0] + _chain_cost(target, task, 0, rows),
    )


def estimate(target: Target, policy: Policy, task: Task) -> float | None:
    """Its instructions, as its views lie. None for a kernel whose vectors cannot run along the rows."""
    if task.anchor:
        return min(_layer_costs(target, task)) if _applies(target, policy, task) else None
    runs = loop_axes(task)
    return _chain_cost(target, task, *runs[-1]) if runs else 1


def layer(k: Kernel, task: Task) -> bool:
    """Writes a dense layer, a convolution or a depthwise one, or says that it has not."""
    if not _applies(k.target, k.policy, task):
        return False
    along_channels, along_rows = _layer_costs(k.target, task)
    if along_rows < along_channels:
        _AlongRows(k, task).emit()
    return along_rows < along_channels


class _AlongRows:
    def __init__(self, k: Kernel, task: Task) -> None:
        assert task.anchor
        self.k, self.task, self.is_depthwise = k, task, task.anchor.name == _DEPTHWISE
        x, weights, bias = task.sources
        if task.anchor.name == "linear":
            self.fields: Sequence[ReceptiveField] = [_POINT] * (len(x.shape) - 2)
            shape = (weights.shape[0], *[1] * len(self.fields), weights.shape[1])
            weights = replace(
                weights, shape=shape, strides=(weights.strides[0], *[0] * len(self.fields), weights.strides[1])
            )
        else:
            self.fields = receptive_fields(task.anchor)
            weights = weights.transposed([2, 0, 1, 3]) if self.is_depthwise else weights
        self.x, self.weights, self.bias = k.tensor(x, "x"), k.tensor(weights, "weights"), k.tensor(bias, "bias")
        self.chain = Chain(k, task)
        self.tile = k.choose(f"tile along rows of {shape_key(task)}", [tile for _, tile in _tiles(k.target, task)])

    def emit(self) -> None:
        k, (rows, *middle, _) = self.k, self.task.shape
        axes, used = [*range(1, len(middle) + 2), 0], k.in_use(self.task, rows)
        for spans in k.spans(rows, "m", self.tile.vectors, part=(index(0), used)):
            for position in k.positions(middle):
                for channels in self.channels():
                    for n, totals in zip(channels, self.sums(spans, position, channels), strict=True):
                        for span, total in zip(spans, totals, strict=True):
                            self.chain.along(axes, [*position, n], span, total)

    def channels(self) -> Iterator[list[Expr]]:
        """A loop over the tiles' channels, and then the rest."""
        height, (whole, rest) = self.tile.rows, divmod(self.task.shape[-1], self.tile.rows)
        for first in self.k.range(whole * height, "n", step=height):
            yield [first + i for i in range(height)]
        if rest:
            yield [index(whole * height + i) for i in range(rest)]

    def sums(self, spans: list[Span], position: list[Expr], channels: list[Expr]) -> list[list[Var]]:
        """For each channel, a vector for each span."""
        k, x = self.k, self.x
        totals = [[k.variable(k.read(self.bias.at(n), F32, span, 0), "sum") for span in spans] for n in channels]
        for tap in k.positions([field.kernel for field in self.fields]):
            pixel = [i * f.stride + t * f.dilation for i, t, f in zip(position, tap, self.fields, strict=True)]
            for i in k.range(1 if self.is_depthwise else x.shape[-1], "i"):
                inputs: list[Expr] = []
                for n, sums in zip(channels, totals, strict=True):
                    if self.is_depthwise or not inputs:
                        places = [x.at(span.start, *pixel, n if self.is_depthwise else i) for span in spans]
                        inputs = [
                            k.let(k.read(at, F32, s, x.strides[0]), "x") for at, s in zip(places, spans, strict=True)
                        ]
                    weight = k.let(k.read(self.weights.at(n, *tap, i), F32, Span(i)), "w")
                    spread = {
                        lanes: k.let(splat(weight, lanes), "w") for lanes in dict.fromkeys(s.lanes for s in spans)
                    }
                    for total, value in zip(sums, inputs, strict=True):
                        k.accumulate(total, value, spread[total.type.lanes])
        return totals
