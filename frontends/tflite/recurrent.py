"""The fused float LSTM and SVDF. Their state is in variable tensors, and so lasts from one call to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frontends.layers import activations, recurrent
from frontends.layers.activations import Activation
from frontends.layers.matmul import dense
from frontends.layers.normalization import scale_and_shift, standardize
from frontends.layers.tensors import reduce
from frontends.tflite import weights
from frontends.tflite.elementwise import ACTIVATIONS
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Value

# Where the LSTM's inputs stand. Each of the first five starts a run of one for each gate.
_INPUT, _RECURRENT, _PEEPHOLE, _BIAS, _NORM = 1, 5, 9, 12, 20
_PROJECTION, _PROJECTION_BIAS, _H, _C = 16, 17, 18, 19
_GATES = "ifgo"
_NORM_EPSILON = 1e-8


def _dense(b: Builder, x: Value, matrix: Value, scales: Value | None, bias: Value | None = None) -> Value:
    return weights.apply(b, lambda w, offset: dense(b, x, w, offset), matrix, scales, bias)


@dataclass(frozen=True)
class _ScaledWeights(recurrent.Weights):
    """Integer weights. The two matrices have scales of their own, so their products stay apart."""

    input_scales: Value | None = None
    recurrent_scales: Value | None = None

    def apply(self, b: Builder, x: Value, h: Value) -> Value:
        fed = _dense(b, x, self.input, self.input_scales, self.input_bias)
        return b.add(fed, _dense(b, h, self.recurrent, self.recurrent_scales))


@dataclass(frozen=True)
class _Projected:
    cell: recurrent.LstmCell
    matrix: Value
    scales: Value | None
    bias: Value | None
    limit: float

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        h, c = self.cell.step(b, x, state)
        h = _dense(b, h, self.matrix, self.scales, self.bias)
        return [activations.clip(b, h, -self.limit, self.limit) if self.limit > 0 else h, c]


def _activation(node: TfliteNode) -> Activation:
    return ACTIVATIONS[node.one_of("fused_activation_function", *ACTIVATIONS)]


def _present(node: TfliteNode, index: int) -> bool:
    return (x := node.optional(index)) is not None and 0 not in x.shape


def _joined(b: Builder, node: TfliteNode, indices: list[int]) -> tuple[Value, Value | None]:
    """The gates' matrices one above the other, and their scales. A vector stands for a diagonal matrix."""
    if node[indices[0]].rank == 1:
        diagonals = [weights.dequantized(b, node, i) for i in indices]
        return b.concat([b.mul(x, np.eye(x.type.size)) for x in diagonals], 0), None
    matrices, scales = zip(*(weights.stored(b, node, i, 0) for i in indices), strict=True)
    return b.concat(matrices, 0), b.concat(scales, 0) if all(scales) else None


def _cell(b: Builder, node: TfliteNode) -> recurrent.Cell:
    order = _GATES if _present(node, _INPUT) else _GATES[1:]

    def each(first: int) -> list[int]:
        return [first + _GATES.index(gate) for gate in order]

    def normalize(inner: Builder, gate: str, total: Value) -> Value:
        scale, bias = (node[first + _GATES.index(gate)] for first in (_NORM, _BIAS))
        return scale_and_shift(inner, standardize(inner, total, [1], _NORM_EPSILON)[0], scale, bias)

    (fed, fed_scales), (kept, kept_scales) = (_joined(b, node, each(first)) for first in (_INPUT, _RECURRENT))
    normalized = _present(node, _NORM + 1)
    bias = None if normalized else b.concat([node[i] for i in each(_BIAS)], 0)
    matrices = recurrent.Weights(fed, kept, bias)
    if fed_scales or kept_scales:
        matrices = _ScaledWeights(fed, kept, bias, None, fed_scales, kept_scales)
    peepholes = None
    if _present(node, _PEEPHOLE + 1):
        peepholes = {gate: weights.dequantized(b, node, _PEEPHOLE + i) for i, gate in enumerate("ifo") if gate in order}
    activation, cell_clip, projection_clip = _activation(node), node.get("cell_clip"), node.get("proj_clip")
    cell = recurrent.LstmCell(
        matrices,
        order,
        candidate=activation,
        output=activation,
        peepholes=peepholes,
        cell_clip=cell_clip if cell_clip > 0 else None,
        normalize=normalize if normalized else None,
    )
    if not _present(node, _PROJECTION):
        return cell
    projection = weights.stored(b, node, _PROJECTION, 0)
    return _Projected(cell, *projection, weights.bias_of(b, node, _PROJECTION_BIAS), projection_clip)


@lowering("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("asymmetric_quantize_inputs", "diagonal_recurrent_tensors")
    x, time_axis = node[0], 0 if node.get("time_major") else 1
    require(x.rank == 3 and x.dtype == F32, f"a recurrent layer cannot take {x.type}")
    frames, batch = b.move_axis(x, time_axis, 0), x.shape[1 - time_axis]
    require(isinstance(batch, int), "the batch of a recurrent layer must be fixed")
    outputs, state = recurrent.run(b, _cell(b, node), frames, [b.reshape(node[i], (batch, -1)) for i in (_H, _C)])
    for index, value in zip((_H, _C), state, strict=True):
        node.assign(index, b.reshape(value, node[index].shape))
    return b.move_axis(outputs, 0, time_axis)


@lowering("SVDF")
def _svdf(b: Builder, node: TfliteNode) -> Value:
    """Each filter remembers its latest features, oldest first, and weighs them. `rank` filters make one unit."""
    node.without_effect("asymmetric_quantize_inputs")
    x, rank, over_time = node[0], node.get("rank"), weights.dequantized(b, node, 2)
    require(x.rank == over_time.rank == 2 and rank > 0, "it takes matrices and a positive rank")
    (filters, memory), batch = over_time.shape, x.shape[0]
    newest = b.unsqueeze(_dense(b, x, *weights.stored(b, node, 1, 0)), 2)
    history = b.concat([b.slice(b.reshape(node[4], (batch, filters, memory)), 2, 1, memory - 1), newest], 2)
    node.assign(4, b.reshape(history, node[4].shape))
    terms = b.reshape(b.mul(history, over_time), (batch, filters // rank, rank * memory))
    total = reduce(b, "reduce_sum", terms, [2], keep=False)
    return _activation(node)(b, scale_and_shift(b, total, None, weights.bias_of(b, node, 3)))
