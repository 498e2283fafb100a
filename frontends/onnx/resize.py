"""ONNX's Resize and Upsample, one axis after another. Positions are computed in float32, as onnxruntime does."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from frontends.layers import numeric, resampling
from frontends.layers.tensors import along, axes_of, convert, fixed
from frontends.layers.upsampling import upsample, whole_factor
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I32, Array, Value

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_CROP = "tf_crop_and_resize"
_MAPPINGS = (*_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", _CROP)
_TIE = 1e-6  # onnxruntime takes a position this close to the middle for a tie
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5 - _TIE),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Method:
    mode: str
    mapping: str
    rounding: str
    cubic: float
    exclude_outside: bool
    antialias: bool
    fill: float


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Dim
    new: Dim
    scale: float
    crop: tuple[float, float]


def _method(node: OnnxNode) -> _Method:
    modern = node.opset >= 11
    return _Method(
        node.one_of("mode", "nearest", "linear", "cubic"),
        node.one_of("coordinate_transformation_mode", *_MAPPINGS) if modern else "asymmetric",
        node.one_of("nearest_mode", *_ROUNDINGS) if modern else "",
        node.get("cubic_coeff_a", -0.75),
        bool(node.get("exclude_outside", 0)),
        bool(node.get("antialias", 0)),
        node.get("extrapolation_value", 0.0),
    )


def _scaled(old: Dim, scale: float) -> Dim:
    require(0 < scale < limits.MAX_ELEMENTS, f"{scale} is no scale")
    if isinstance(old, Length) and scale % 1 == 0:
        return old * int(scale)
    return int(np.float32(scale) * np.float32(fixed(old, "resizing by a fraction")))


def _targets(node: OnnxNode, olds: list[Dim]) -> list[tuple[Dim, float]]:
    """The new length and the scale of each axis."""
    policy = node.one_of("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if not (sizes := node.dims(3, "sizes")):
        given = node.get("scales", None) or node.constant(2 if node.opset >= 11 else 1, "the scales").ravel().tolist()
        require(len(given) == len(olds), "the scales do not fit the axes")
        scales: list[float] = [fixed(scale, "a scale") for scale in given]
        return [(_scaled(old, scale), scale) for old, scale in zip(olds, scales, strict=True)]
    require(len(sizes) == len(olds) and 0 not in olds, "the sizes do not fit the axes")
    what = "resizing by a fraction"
    scales = [
        whole_factor(old, new) or float(np.float32(fixed(new, what) / fixed(old, what)))
        for old, new in zip(olds, sizes, strict=True)
    ]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(math.floor(np.float32(scale) * fixed(old, "the aspect ratio") + 0.5), scale) for old in olds]


def _positions(mapping: str, axis: _Axis, old: int, new: int) -> Array:
    """Where each output lies in the input."""
    i, scale, (start, end) = np.arange(new, dtype=F32), np.float32(axis.scale), np.array(axis.crop, F32)
    if mapping == _CROP:
        offsets = i * (end - start) * (old - 1) / (new - 1) if new > 1 else i + (end - start) / 2 * (old - 1)
        return np.asarray(start * (old - 1) + offsets)
    if mapping == "align_corners" or (mapping == "pytorch_half_pixel" and new == 1):
        return np.asarray(i * (old - 1) / max(new - 1, 1))
    if mapping not in _CENTRED:
        return np.asarray(i / scale if mapping == "asymmetric" else (i + 0.5) / scale)
    if mapping != "half_pixel_symmetric":
        return np.asarray((i + 0.5) / scale - 0.5)
    offset = old / 2 * (1 - new / (scale * old))
    return np.asarray(offset + (i.astype(np.float64) + 0.5) / scale - 0.5, F32)


def _by_whole_factor(b: Builder, x: Value, axis: _Axis, method: _Method, streaming: bool) -> Value | None:
    """The forms that need no table of positions, and so can stream."""
    centred, factor = method.mapping in _CENTRED, int(axis.scale)
    if factor != axis.scale or axis.old * factor != axis.new or not (centred or method.mapping == "asymmetric"):
        return None
    if method.mode == "nearest" and method.rounding.startswith("round") == centred and method.rounding != "ceil":
        return numeric.repeat(b, x, axis.index, factor)
    if method.mode == "linear" and (streaming or isinstance(axis.old, Length)):
        return upsample(b, x, axis.index, factor, centred)
    return None


def _interpolated(b: Builder, x: Value, axis: _Axis, method: _Method, positions: Array, old: int) -> Value:
    if method.mode == "nearest":
        rounding = method.rounding or ("ceil" if axis.scale < 1 else "floor")
        sources = _ROUNDINGS[rounding](positions.astype(np.float64))
        return b.op("take", x, b.const(np.clip(sources, 0, old - 1), I32), axis=axis.index)
    width = max(1 / axis.scale, 1) if method.antialias else 1
    reach = math.ceil(width * (2 if method.mode == "cubic" else 1))
    limits.check_tensor([len(positions), 2 * reach], limits.MAX_GENERATED)
    sources = np.floor(positions.astype(np.float64))[:, None] + np.arange(1 - reach, reach + 1)
    cubic = method.cubic if method.mode == "cubic" else None
    weights, held = resampling.filter_weights((sources - positions[:, None]) / width, cubic), sources.clip(0, old - 1)
    if method.exclude_outside:
        kept = weights * (sources == held)
        weights = np.where(kept.sum(1, keepdims=True) != 0, kept, weights)
    return resampling.filtered(b, x, axis.index, held, weights / weights.sum(1, keepdims=True))


@lowers("Resize", "Upsample")
def _resize(b: Builder, node: OnnxNode) -> Value:
    x, method = node[0], _method(node)
    indices = axes_of(node.get("axes", range(x.rank)), x.rank)
    olds, count = [x.shape[index] for index in indices], len(indices)
    crops = [0.0] * count + [1.0] * count
    if method.mapping == _CROP:
        crops = node.constant(1, "the region").ravel().tolist()
        require(len(crops) == 2 * count and np.isfinite(crops).all(), "the region does not fit the axes")
    if method.mode != "nearest" and x.dtype != F32:
        raise Refusal(f"{method.mode} resizing of {x.dtype} is not supported", "Cast to float32 first.")
    axes = [
        _Axis(index, olds[i], *target, (crops[i], crops[count + i]))
        for i, (index, target) in enumerate(zip(indices, _targets(node, olds), strict=True))
    ]
    outside = []
    for axis in sorted(axes, key=lambda axis: (axis.scale, -axis.index)):  # what shrinks most goes first
        if axis.scale == 1 and axis.crop == (0, 1):
            continue
        if result := _by_whole_factor(b, x, axis, method, node.streaming):
            x = result
            continue
        old, new = (fixed(dim, "this kind of resizing") for dim in (axis.old, axis.new))
        require(min(old, new) > 0, "an axis is empty")
        limits.check_tensor([new], limits.MAX_GENERATED)
        positions = _positions(method.mapping, axis, old, new)
        x = _interpolated(b, x, axis, method, positions, old)
        if method.mapping == _CROP and (beyond := (positions < 0) | (positions > old - 1)).any():
            outside.append(along(b, b.const(beyond), axis.index, x.rank))
    for mask in outside:
        x = b.pointwise("select", mask, convert(b, b.const(method.fill, F32), x.dtype), x)
    return x
