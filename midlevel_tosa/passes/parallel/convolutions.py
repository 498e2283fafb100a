"""Finds long causal convolutions that are written with Fourier transforms, as S4 and Hyena do.

    irfft(rfft(pad(x, T)) * spectrum)[:T]       becomes       y[t] = the sum of kernel[k] * x[t - k]

A transform has many spellings, so none is matched. What lies between two transforms only has to be linear. It is then
run on an impulse, which gives the kernel, and on noise, which shows whether convolving with that kernel is all it does.
A circular convolution fails that test and stays as it is.
"""

import math
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.passes.parallel.filters import convolved, trimmed
from midlevel_tosa.passes.parallel.linear_maps import LinearMap, linear_map
from midlevel_tosa.passes.parallel.triangles import MIN_FRAMES
from midlevel_tosa.rewrite import rebuild

_Filter: TypeAlias = Callable[[Builder, Value], Value]
# Of each channel's root mean square. Transforms in float32 are ten times closer.
_TOLERANCE = 5e-6
# Each input channel of a filter that mixes them takes a run of its own.
_MAX_MIXED = 512


def restore_convolutions(graph: Graph) -> Graph:
    signals, known = set(graph.arguments), dict[Value, Array | None]()
    for op in graph.ops:
        if not signals.isdisjoint(op.operands):
            signals.update(op.results)
    found: dict[Value, tuple[Value, _Filter]] = {}
    for x, axis in dict.fromkeys(start for op in graph.ops for start in _starts(op, signals)):
        whole = linear_map(x, graph.ops, signals, known)
        transforms, done = {x: 0}, set[Value]()
        for op in whole.ops:
            y = op.result
            transforms[y] = max(transforms.get(value, 0) for value in op.operands) + _is_transform(op)
            if y in found or not done.isdisjoint(op.operands):
                done.add(y)
            elif transforms[y] > 1 and x.shape[axis] in y.shape and (build := _as_filter(whole.up_to(y), axis)):
                found[y] = x, build
                done.add(y)
    new: dict[Value, Value] = {}

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        new.update(zip(op.operands, operands, strict=True))
        if op.results and op.results[0] in found:
            x, build = found[op.result]
            return build(b, new[x])
        return None

    return rebuild(graph, rule) if found else graph


def _is_transform(op: Operation) -> bool:
    return op.name in ("fft", "linear", "matmul")


def _starts(op: Operation, signals: set[Value]) -> Iterator[tuple[Value, int]]:
    """The values and axes that the operation may prepare for a transform, or transform."""
    varying = [x for x in op.operands if x in signals]
    if len(varying) != 1 or (x := varying[0]).dtype != F32:
        return
    if op.name in ("pad", "concat"):
        axes = [axis for axis in range(x.rank) if op.result.shape[axis] != x.shape[axis]]
    else:
        axes = [1 if op.name == "matmul" and x is op.operands[1] else x.rank - 1] if _is_transform(op) else []
    yield from ((x, axis) for axis in axes if x.shape[axis] >= MIN_FRAMES)


def _as_filter(function: LinearMap, axis: int) -> _Filter | None:
    shape, rng = function.source.type.static_shape, np.random.default_rng(0)
    noise, size = rng.standard_normal(shape).astype(F32), shape[axis]
    expected = function(noise)
    if not np.isfinite(expected).all():
        return None
    last = function(noise * (np.arange(size) == size - 1).reshape(-1, *[1] * (len(shape) - 1 - axis)))
    for along in (i for i, dim in enumerate(expected.shape) if dim == size):
        if np.abs(np.moveaxis(last, along, 0)[:-1]).max() <= _TOLERANCE * np.abs(expected).max():
            probe = _Probe(function, axis, along, np.moveaxis(noise, axis, 0), np.moveaxis(expected, along, 0))
            if build := probe.depthwise() or probe.mixing():
                return build
    return None


class _Probe:
    """Tries filters from `axis` of the source to `along` of the result. Arrays here have time first."""

    def __init__(self, function: LinearMap, axis: int, along: int, noise: Array, expected: Array) -> None:
        self.function, self.axis, self.along, self.noise, self.expected = function, axis, along, noise, expected

    def _response(self, first: Array) -> Array:
        impulse = np.zeros_like(self.noise)
        impulse[0] = first
        return np.moveaxis(self.function(np.moveaxis(impulse, 0, self.axis)), self.along, 0)

    def _spectrum(self, x: Array) -> Array:
        return np.fft.rfft(x.astype(np.float64), 2 * len(self.noise), 0)

    def _agrees(self, spectrum: Array) -> bool:
        actual = np.fft.irfft(spectrum, axis=0)[: len(self.noise)].reshape(self.expected.shape)
        error, size = (np.linalg.norm(x, axis=0) for x in (actual - self.expected, self.expected))
        return bool(np.all(error <= _TOLERANCE * size))

    def depthwise(self) -> _Filter | None:
        """Each channel of the result reads one of the source. It may have more axes, in another order."""
        old, new = self.noise.shape, self.expected.shape
        kernel, channels = trimmed(self._response(np.ones(old[1:]))), [i for i in range(1, len(old)) if old[i] != 1]
        for places in permutations(range(1, len(new)), len(channels)):
            if len(kernel) < 2 or any(old[i] != new[place] for i, place in zip(channels, places, strict=True)):
                continue
            order = [0, *(i for _, i in sorted(zip(places, channels, strict=True)))]
            order += [i for i in range(len(old)) if i not in order]
            spread = [dim if i in (0, *places) else 1 for i, dim in enumerate(new)]
            if self._agrees(self._spectrum(self.noise.transpose(order).reshape(spread)) * self._spectrum(kernel)):
                break
        else:
            return None

        def build(b: Builder, x: Value) -> Value:
            x = b.broadcast(b.reshape(b.transpose(b.move_axis(x, self.axis, 0), order), spread), new)
            return b.move_axis(convolved(b, x, 0, kernel), 0, self.along)

        return build

    def mixing(self) -> _Filter | None:
        """Each channel of the result reads all those of the source."""
        size, count = len(self.noise), math.prod(self.noise.shape[1:])
        sums = sum(has(op, Trait.REDUCTION, Trait.CONTRACTION) for op in self.function.ops)
        if count > _MAX_MIXED or not sums:
            return None
        responses = [self._response(row.reshape(self.noise.shape[1:])).reshape(size, -1) for row in np.eye(count)]
        kernel = trimmed(np.stack(responses, 2))
        spectrum = np.einsum("foc,fc->fo", self._spectrum(kernel), self._spectrum(self.noise.reshape(size, count)))
        if len(kernel) < 2 or not self._agrees(spectrum):
            return None

        def build(b: Builder, x: Value) -> Value:
            image = b.reshape(b.move_axis(x, self.axis, 0), (1, size, 1, count))
            weights, bias = kernel[::-1].swapaxes(0, 1)[:, :, None], np.zeros(kernel.shape[1])
            y = b.op("conv2d", image, b.const(weights, F32), b.const(bias, F32), pad=(len(kernel) - 1, 0, 0, 0))
            return b.move_axis(b.reshape(y, self.expected.shape), 0, self.along)

        return build
