"""Overlap-add, the inverse of framing, in the one form that all its spellings are brought to.

Each frame is cut into segments of one hop. Segment s of frame f belongs to row f + s of the result:

    frame 0     a0 a1 a2 a3
    frame 1        b0 b1 b2 b3
    frame 2           c0 c1 c2 c3

So the odd segments, one row later, are added to the even ones. That halves the segments, which now lie two rows apart,
and is repeated until one is left. It takes only padding and sums, and a stream of it keeps little more than one frame.
"""

from midlevel_tosa.composer import Composer
from midlevel_tosa.dims import Dim, Length, replaced
from midlevel_tosa.ir import Value


def overlap_add(
    b: Composer, frames: Value, axis: int, hop: int, dilation: int = 1, start: int = 0, length: Dim | None = None
) -> Value:
    """[..., frame, element, ...] from `axis` becomes one axis, to whose place `start + f * hop + k * dilation` element
    k of frame f is added. It has `length` places, or ends with the last frame. What falls outside it is dropped."""
    head, (count, size), tail = frames.shape[:axis], frames.shape[axis : axis + 2], frames.shape[axis + 2 :]
    assert isinstance(size, int)
    if dilation > 1:
        spread = _padded(b, b.unsqueeze(frames, axis + 2), axis + 2, 0, dilation - 1)
        frames = b.reshape(spread, (*head, count, size * dilation, *tail))
    span = (size - 1) * dilation + 1
    segments = -(-span // hop)
    frames = _placed(b, frames, axis + 1, 0, segments * hop)
    rows = shifted_sum(b, b.reshape(frames, (*head, count, segments, hop, *tail)), axis)
    signal = b.reshape(rows, (*head, rows.shape[axis] * hop, *tail))
    return _placed(b, signal, axis, start, start + (count - 1) * hop + span if length is None else length)


def shifted_sum(b: Composer, x: Value, axis: int) -> Value:
    """y[n] is the sum over s of x[n - s, s], where n runs along `axis` and s along the next."""
    rows, shift = x.shape[axis] + x.shape[axis + 1] - 1, 1
    while (half := x.shape[axis + 1] // 2) != 0:
        even, odd = (b.slice(x, axis + 1, first, half, 2) for first in (0, 1))
        if x.shape[axis + 1] % 2:
            even, odd = b.slice(x, axis + 1, 0, half + 1, 2), _padded(b, odd, axis + 1, 0, 1)
        length = x.shape[axis] + min(shift, rows - x.shape[axis])
        x, shift = b.add(_placed(b, even, axis, 0, length), _placed(b, odd, axis, shift, length)), 2 * shift
    return b.squeeze(x, axis + 1)


def _placed(b: Composer, x: Value, axis: int, start: int, length: Dim) -> Value:
    """`x` from place `start` of `length` zeros. Both lengths must grow alike."""
    spare = length - start - x.shape[axis]
    after = max(spare.table) if isinstance(spare, Length) else spare
    return b.slice(_padded(b, x, axis, max(start, 0), max(after, 0)), axis, max(-start, 0), length)


def _padded(b: Composer, x: Value, axis: int, before: int, after: int) -> Value:
    return b.op("pad", x, padding=replaced(((0, 0),) * x.rank, axis, (before, after)))
