"""Convolution and pooling over one, two or three axes.

Data is channels-last: [N, L, C], [N, H, W, C] or [N, D, H, W, C]. A sequence is lowered as an image of width 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from frontends.layers import volumes
from frontends.layers.matmul import zero_bias
from frontends.layers.tensors import fixed, split_evenly
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import Attrs, Value
from midlevel_tosa.ops.receptive_field import ReceptiveField

_UNIT = ReceptiveField(kernel=1, stride=1, dilation=1, before=0, after=0)


@dataclass(frozen=True)
class Geometry:
    """A window for each spatial axis."""

    windows: tuple[ReceptiveField, ...]

    @staticmethod
    def of(kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> "Geometry":
        if len(kernel) not in (1, 2, 3):
            raise Refusal(f"a window over {len(kernel)} axes is not supported", "Use 1-D, 2-D or 3-D layers.")
        require(len(kernel) == len(strides) == len(dilations), "kernel, strides and dilations differ in length")
        require(min(*kernel, *strides, *dilations) > 0, "kernel, strides and dilations are positive")
        return Geometry(tuple(ReceptiveField(*sizes, 0, 0) for sizes in zip(kernel, strides, dilations, strict=True)))

    def padded(self, pads: Sequence[tuple[int, int]]) -> "Geometry":
        require(len(pads) == len(self.windows), "the padding does not fit the kernel")
        return Geometry(tuple(replace(w, before=p[0], after=p[1]) for w, p in zip(self.windows, pads, strict=True)))

    def same(self, lengths: Sequence[Dim], extra_first: bool = False) -> "Geometry":
        """Padded to give ceil(length / stride) outputs. An odd total has its extra element last, by default."""
        require(len(lengths) == len(self.windows), "the input does not fit the kernel")
        return self.padded([_same(w, length, extra_first) for w, length in zip(self.windows, lengths, strict=True)])

    def causal(self) -> "Geometry":
        return self.padded([(w.span - 1, 0) for w in self.windows])

    @property
    def plane(self) -> "Geometry":
        """Without a volume's depth."""
        return Geometry(self.windows[-2:])

    @property
    def attrs(self) -> Attrs:
        assert len(self.windows) < 3
        rows, columns = (*self.windows, _UNIT)[:2]
        return {
            "pad": (rows.before, rows.after, columns.before, columns.after),
            "stride": (rows.stride, columns.stride),
            "dilation": (rows.dilation, columns.dilation),
        }


def _same(window: ReceptiveField, length: Dim, extra_first: bool) -> tuple[int, int]:
    sizes = range(1, window.stride + 1) if isinstance(length, Length) else [length]
    totals = [max(window.span - 1 - (size - 1) % window.stride, 0) for size in sizes]
    starts = {(total + extra_first) // 2 for total in totals}
    if len(starts) > 1:
        problem = "strided SAME padding shifts every window by an amount that depends on the stream's length"
        raise Refusal(problem, "Give the input a fixed length with --input-shape, or pad the layer explicitly.")
    return min(starts), max(totals) - min(starts)


def channels_last(b: Builder, x: Value) -> Value:
    require(x.rank > 2, f"the shape {list(x.shape)} has no spatial axis")
    return b.move_axis(x, 1, x.rank - 1)


def channels_first(b: Builder, x: Value) -> Value:
    return b.move_axis(x, x.rank - 1, 1)


def _is_volume(geometry: Geometry, *tensors: Value) -> bool:
    return len(geometry.windows) == 3 and all(x.rank == 5 for x in tensors)


def _image(b: Builder, x: Value, geometry: Geometry) -> Value:
    require(x.rank == len(geometry.windows) + 2 < 5, f"the shape {list(x.shape)} does not fit the kernel")
    return b.unsqueeze(x, 2) if x.rank == 3 else x


def _like(b: Builder, image: Value, x: Value) -> Value:
    return b.squeeze(image, 2) if x.rank == 3 else image


def convolve(
    b: Builder, x: Value, weights: Value, bias: Value | None, geometry: Geometry, groups: int = 1, **zero_points: int
) -> Value:
    """Weights are [O, *kernel, C / groups]."""
    if _is_volume(geometry, x, weights):
        x = volumes.stacked_depth(b, x, geometry.windows[0], groups, zero_points.get("input_zp", 0))
        images, weights = volumes.as_images(b, x), volumes.stacked_weights(b, weights)
        return volumes.as_volumes(b, convolve(b, images, weights, bias, geometry.plane, groups, **zero_points), x)
    image, weights = _image(b, x, geometry), _image(b, weights, geometry)
    count, rows, columns, depth = weights.type.static_shape
    bias = bias or zero_bias(b, x, count)
    if groups > 1 and depth == 1 and x.shape[-1] == groups and count % groups == 0:
        weights = b.reshape(b.move_axis(weights, 0, 3), (rows, columns, groups, count // groups))
        return _like(b, b.op("depthwise_conv2d", image, weights, bias, **geometry.attrs, **zero_points), x)
    return _like(b, b.op("conv2d", image, weights, bias, groups=groups, **geometry.attrs, **zero_points), x)


def convolve_transposed(
    b: Builder, x: Value, weights: Value, bias: Value | None, geometry: Geometry, groups: int = 1, **zero_points: int
) -> Value:
    """Weights are [O, *kernel, C / groups]. The padding is cropped from the full output; a negative one extends it."""
    windows = geometry.windows
    if _is_volume(geometry, x, weights):
        depth, fill = windows[0], zero_points.get("input_zp", 0)
        mirror = replace(depth, stride=1, before=depth.span - 1 - depth.before, after=depth.span - 1 - depth.after)
        x = volumes.stacked_depth(b, volumes.spread(b, x, 1, depth.stride, fill), mirror, groups, fill)
        images, weights = volumes.as_images(b, x), volumes.stacked_weights(b, b.op("reverse", weights, axis=1))
        y = convolve_transposed(b, images, weights, bias, geometry.plane, groups, **zero_points)
        return volumes.as_volumes(b, y, x)
    dense = groups == 1 and all(w.dilation == 1 for w in windows)
    if not dense and all(w.stride == 1 and max(w.before, w.after) < w.span for w in windows):
        for axis in range(1, weights.rank - 1):
            weights = b.op("reverse", weights, axis=axis)
        mirrored = geometry.padded([(w.span - 1 - w.before, w.span - 1 - w.after) for w in windows])
        return convolve(b, x, weights, bias, mirrored, groups, **zero_points)
    image, weights = _image(b, x, geometry), _image(b, weights, geometry)
    for axis, window in enumerate(windows, 1):
        weights = volumes.spread(b, weights, axis, window.dilation, zero_points.get("weight_zp", 0))
    bias = bias or zero_bias(b, x, fixed(weights.shape[0], "the number of filters"))
    attrs = {
        "out_pad": [-amount for amount in geometry.attrs["pad"]],
        "stride": geometry.attrs["stride"],
        **zero_points,
    }
    parts = (split_evenly(b, value, axis, groups) for value, axis in ((image, 3), (weights, 0), (bias, 0)))
    return _like(b, b.concat([b.op("transpose_conv2d", *group, **attrs) for group in zip(*parts, strict=True)], 3), x)


def _pool(b: Builder, name: str, x: Value, geometry: Geometry) -> Value:
    if _is_volume(geometry, x):
        require(name == "max_pool2d" or x.dtype.kind == "f", "an average over three axes takes floats")
        x = volumes.as_volumes(b, _pool(b, name, volumes.as_images(b, x), geometry.plane), x)
        rows = b.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3], x.shape[4]))
        y = _pool(b, name, rows, Geometry((geometry.windows[0], _UNIT)))
        return b.reshape(y, (*y.shape[:2], *x.shape[2:]))
    kernel = [window.kernel for window in (*geometry.windows, _UNIT)[:2]]
    return _like(b, b.op(name, _image(b, x, geometry), kernel=kernel, **geometry.attrs), x)


def rounded_up(geometry: Geometry) -> Geometry:
    """Also keeps a last window that overhangs the padding, provided that it starts within the input."""
    return geometry.padded([(w.before, max(min(w.after + w.stride, w.span) - 1, w.after)) for w in geometry.windows])


def max_pool(b: Builder, x: Value, geometry: Geometry, round_up: bool = False) -> Value:
    return _pool(b, "max_pool2d", x, rounded_up(geometry) if round_up else geometry)


def average_pool(
    b: Builder, x: Value, geometry: Geometry, round_up: bool = False, count_padding: bool = False
) -> Value:
    full = rounded_up(geometry) if round_up else geometry
    if count_padding:
        x = b.op("pad", x, padding=[(0, 0), *((w.before, w.after) for w in geometry.windows), (0, 0)])
        full = full.padded([(0, a.after - w.after) for a, w in zip(full.windows, geometry.windows, strict=True)])
    return _pool(b, "avg_pool2d", x, full)
