"""Layers that move, repeat, pad or crop elements."""

from typing import Any

import numpy as np

from frontends.keras.layer import Call, in_1d_to_3d, lowers
from frontends.keras.windows import spatial
from frontends.layers import convolution, padding
from frontends.layers.tensors import along, fixed
from frontends.layers.upsampling import upsample
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product, replaced
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I32, Value


@lowers("Flatten", mask="ends")
def _flatten(b: Builder, call: Call) -> Value:
    x = convolution.channels_last(b, call.x) if call.channels_first and call.x.rank > 2 else call.x
    return b.reshape(x, (x.shape[0], product(x.shape[1:])))


@lowers("Reshape", mask="ends")
def _reshape(b: Builder, call: Call) -> Value:
    return b.reshape(call.x, (call.x.shape[0], *call["target_shape"]))


@lowers("Permute", mask="ends")
def _permute(b: Builder, call: Call) -> Value:
    return b.transpose(call.x, (0, *call["dims"]))


@lowers("RepeatVector", mask="ends")
def _repeat_vector(b: Builder, call: Call) -> Value:
    return repeat(b, b.unsqueeze(call.x, 1), 1, call["n"])


def repeat(b: Builder, x: Value, axis: int, count: int) -> Value:
    """Each element `count` times in a row."""
    wide = b.unsqueeze(x, axis + 1)
    copies = b.broadcast(wide, replaced(wide.shape, axis + 1, count))
    return b.reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


def _pair(item: Any) -> Any:
    return [item, item] if isinstance(item, int) else item


@lowers(*in_1d_to_3d("ZeroPadding{}", "Cropping{}"), mask="ends")
@spatial
def _pad_or_crop(b: Builder, call: Call, x: Value) -> Value:
    sign, amounts = (1, call["padding"]) if call.kind.startswith("Zero") else (-1, call["cropping"])
    pairs = map(
        _pair, [amounts] if "1D" in call.kind else [amounts] * (x.rank - 2) if isinstance(amounts, int) else amounts
    )
    return padding.pad(b, x, [(0, 0), *((sign * before, sign * after) for before, after in pairs), (0, 0)])


def _resized(b: Builder, x: Value, axis: int, size: int, method: str) -> Value:
    """Samples at the centres of pixels."""
    old = fixed(x.shape[axis], "the size of a resized image")
    centres = (np.arange(size, dtype=F32) + np.float32(0.5)) * np.float32(old / size)

    def at(positions: Any) -> Value:
        return b.op("take", x, b.const(np.clip(positions, 0, old - 1), I32), axis=axis)

    if size == old or method == "nearest":
        return x if size == old else at(np.floor(centres))
    below = np.floor(centres - 0.5)
    fraction = along(b, b.const(centres - 0.5 - below, F32), axis, x.rank)
    return b.add(at(below), b.mul(b.sub(at(below + 1), at(below)), fraction))


@lowers(*in_1d_to_3d("UpSampling{}"), mask="ends")
@spatial
def _upsample(b: Builder, call: Call, x: Value) -> Value:
    method = call.one_of("interpolation", "nearest", "bilinear")
    for axis, factor in enumerate(call.sizes("size", x.rank - 2), 1):
        if method == "nearest":
            x = repeat(b, x, axis, factor)
        elif call.states.streaming:
            x = upsample(b, x, axis, factor, centred=True)
        else:
            x = _resized(b, x, axis, fixed(x.shape[axis], "the size of a resized image") * factor, method)
    return x


def _check_batched(call: Call) -> None:
    """Keras takes a tensor of three axes for one image, whose first axis is then the channels."""
    if call.channels_first and call.x.rank != 4:
        raise Refusal("a channels-first image has no batch axis", "Give it one, or use channels_last.")


@lowers("Resizing")
@spatial
def _resizing(b: Builder, call: Call, x: Value) -> Value:
    _check_batched(call)
    for key in ("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias"):
        call.one_of(key, False)
    call.ignore("fill_mode", "fill_value")  # they serve pad_to_aspect_ratio
    method = call.one_of("interpolation", "bilinear", "nearest")
    return _resized(b, _resized(b, x, x.rank - 3, call["height"], method), x.rank - 2, call["width"], method)


@lowers("CenterCrop")
@spatial
def _center_crop(b: Builder, call: Call, x: Value) -> Value:
    _check_batched(call)
    for axis, size in enumerate((call["height"], call["width"]), x.rank - 3):
        spare = fixed(x.shape[axis], "the centre of the image") - size
        if spare < 0:
            raise Refusal("the crop is larger than the image", "Use a Resizing layer.")
        x = b.slice(x, axis, spare // 2, size)
    return x
