"""Windows over the depth of a volume [N, D, H, W, C], which leave a 2-D layer to do the rest."""

from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, replaced
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value
from midlevel_tosa.ops.receptive_field import ReceptiveField


def as_images(b: Builder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def as_volumes(b: Builder, images: Value, like: Value) -> Value:
    return b.reshape(images, (*like.shape[:2], *images.shape[1:]))


def stacked_depth(b: Builder, x: Value, window: ReceptiveField, groups: int, fill: float) -> Value:
    """Each window's planes, side by side within each group of channels. Negative padding crops."""
    count, before = window.outputs(x.shape[1]), window.before
    require(isinstance(count, Length) or count > 0, f"a window of {window.span} does not fit in {x.shape[1]} elements")
    require(groups > 0, "the number of groups is positive")
    x = b.op("pad", x, padding=replaced(((0, 0),) * 5, 1, (max(before, 0), max(window.after, 0))), value=fill)
    starts = [max(-before, 0) + i * window.dilation for i in limits.unrolled(window.kernel)]
    planes = [b.slice(x, 1, start, count, window.stride) for start in starts]
    outer = planes[0].shape[:4]
    return b.reshape(b.concat([b.reshape(plane, (*outer, groups, -1)) for plane in planes], 5), (*outer, -1))


def stacked_weights(b: Builder, weights: Value) -> Value:
    """[O, D, H, W, C] becomes [O, H, W, D * C], to go with `stacked_depth`."""
    moved = b.move_axis(weights, 1, 3)
    return b.reshape(moved, (*moved.shape[:3], -1))


def spread(b: Builder, x: Value, axis: int, step: int, fill: float = 0) -> Value:
    """Puts the elements along an axis `step` apart."""
    gaps = replaced(((0, 0),) * (x.rank + 1), axis + 1, (0, step - 1))
    padded = b.op("pad", b.unsqueeze(x, axis + 1), padding=gaps, value=fill)
    length = x.shape[axis] * step
    return b.slice(b.reshape(padded, replaced(x.shape, axis, length)), axis, 0, length - step + 1)
