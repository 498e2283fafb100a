"""Sums and means of quantized tensors."""

import math
from collections.abc import Sequence

from frontends.layers.tensors import fixed, reduce
from frontends.quantized.scaling import Quantization, Quantized, centred, multiplier_and_exponent, rescale, rescale_by
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.ir import I32, Value


def _centred_sum(b: Builder, x: Quantized, axes: Sequence[int], keep: bool) -> Value:
    count = product(x.value.shape[axis] for axis in axes)
    if not isinstance(count, int):
        return reduce(b, "reduce_sum", centred(b, x), axes, keep)
    return b.sub(reduce(b, "reduce_sum", b.cast(x.value, I32), axes, keep), b.const(x.zero_point * count, I32))


def total(b: Builder, x: Quantized, to: Quantization, axes: Sequence[int], keep: bool) -> Value:
    return rescale(b, _centred_sum(b, x, axes, keep), x.scale / to.scale, to)


def mean(b: Builder, x: Quantized, to: Quantization, axes: Sequence[int], keep: bool) -> Value:
    """The division by the count is part of the multiplier, which is rounded down."""
    count = math.prod(fixed(x.value.shape[axis], "the multiplier of a quantized mean") for axis in axes)
    summed = _centred_sum(b, x, axes, keep)
    multiplier, exponent = multiplier_and_exponent(x.scale / to.scale)
    extra = min(count.bit_length() - 1, 31 + int(exponent))
    return rescale_by(b, summed, (multiplier << extra) // count, exponent - extra, to)
