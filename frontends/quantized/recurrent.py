"""The integer LSTM and SVDF."""

import math
from dataclasses import dataclass

import numpy as np

from frontends.layers.matmul import dense
from frontends.layers.tensors import fixed, reduce, split_evenly
from frontends.quantized.activations import sigmoid16, tanh16
from frontends.quantized.scaling import Factor, Quantization, Quantized, centred, clamp, rescale
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I16, I32, Value
from midlevel_tosa.quantization.formats import shift_right

GATE = Quantization(2**-12, 0, I16)
"""Of the inputs of the gates' activations."""
_ACTIVATED = 2**-15


@dataclass(frozen=True)
class Gates:
    """One side's dense layer for the input, forget, output and cell gates, in that order. `factor` leads to GATE."""

    weights: Value
    bias: Value | None
    factor: Factor
    zero_points: dict[str, int]

    def __call__(self, b: Builder, x: Value) -> Value:
        return b.cast(rescale(b, dense(b, x, self.weights, self.bias, **self.zero_points), self.factor, GATE), I32)


def _cell_product(b: Builder, x: Value, y: Value, factor: float) -> Value:
    """Of two int16 values held as int32, saturated to int16."""
    product, (fraction, exponent) = b.mul(x, y), math.frexp(factor)
    if fraction != 0.5 or not 2**-30 <= factor <= _ACTIVATED:
        return b.cast(rescale(b, product, factor, GATE), I32)
    # For a power of two, rounding twice comes to a nudge by the sign, and needs no 64-bit product.
    sign = b.pointwise("bitwise_or", shift_right(b, product, 31, rounds=False), 1)
    return shift_right(b, b.add(b.add(product, sign), 1 << -exponent), 1 - exponent, rounds=False)


def lstm(
    b: Builder, x: Value, hidden: Quantized, cell: Quantized, gates: tuple[Gates, Gates], cell_clip: float = 0
) -> list[Value]:
    """x is [T, batch, features], and `gates` take x and the hidden state. Gives the last states, then every output."""
    require(cell.value.dtype == I16 and cell.zero_point == 0, "the cell state must be int16, without a zero point")
    limit = int(min(cell_clip / cell.scale, 32767))
    bounds = (-limit, limit) if cell_clip > 0 else GATE.limits
    power = round(math.log2(cell.scale / GATE.scale))
    require(abs(power) < 15, f"the cell state's scale, {cell.scale}, is out of range")

    def step(b: Builder, values: list[Value]) -> list[Value]:
        h, c, frame = values
        i, f, o, g = split_evenly(b, clamp(b, b.add(gates[0](b, frame), gates[1](b, h)), GATE.limits), 1, 4)
        candidate = tanh16(b, g)
        kept = _cell_product(b, sigmoid16(b, f), b.cast(c, I32), _ACTIVATED)
        c = clamp(b, b.add(kept, _cell_product(b, sigmoid16(b, i), candidate, _ACTIVATED**2 / cell.scale)), bounds)
        squashed = tanh16(b, c, 3 << max(power, 0), max(-power, 0))
        h = rescale(b, b.mul(squashed, sigmoid16(b, o)), _ACTIVATED**2 / hidden.scale, hidden.quantization)
        return [h, b.cast(c, I16), h]

    return regions.scan(b, [hidden.value, cell.value], [x], step, x.shape[0])


def svdf(
    b: Builder,
    x: Quantized,
    features: Quantized,
    times: Quantized,
    bias: Value | None,
    state: Quantized,
    to: Quantization,
    rank: int,
) -> tuple[Value, Value]:
    """The output and the new state. Each filter keeps its last responses to x, and weighs them by `times`."""
    require(x.value.rank == times.value.rank == 2, "the input and the weights must be matrices")
    batch, (filters, memory) = fixed(x.value.shape[0], "the batch size"), times.value.type.static_shape
    require(rank > 0 and filters % rank == 0, f"{filters} filters cannot be grouped by {rank}")
    response = dense(b, x.value, features.value, input_zp=x.zero_point)
    factor = x.scale * features.scale / state.scale
    # The zero point comes after the saturation, and may wrap.
    newest = b.add(rescale(b, response, factor, Quantization(state.scale, 0, state.value.dtype)), state.zero_point)
    older = b.slice(b.reshape(state.value, (batch, filters, memory)), 2, 1, memory - 1)
    history = b.concat([older, b.unsqueeze(newest, 2)], 2)
    terms = b.mul(centred(b, Quantized(history, state.scale, state.zero_point)), b.cast(times.value, I32))
    total = reduce(b, "reduce_sum", b.reshape(terms, (batch, filters // rank, rank * memory)), [2], keep=False)
    total = b.add(total, bias or np.zeros(1))
    output = rescale(b, total, state.scale * times.scale / to.scale, to)
    return output, b.reshape(history, state.value.shape)
