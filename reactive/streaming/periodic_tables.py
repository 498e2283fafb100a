"""Constants along time that are the same for every chunk, except near the ends.

The sum of an inverse STFT's windows is one: it rises, repeats with the hop, and falls.

    chunks of the constant    r0 r1 m m m m m m m f0 f1
    what is stored            r0 r1 m f0 f1

So a long window needs no long table, and under --continuous the middle goes on for as long as the stream does. The
falling chunks must then be among those that a flush gives, since only there is the end known.
"""

import numpy as np

from midlevel_tosa.dims import Length, period_of
from midlevel_tosa.ir import F32, I32, Value
from reactive.streaming.labels import Stream
from reactive.streaming.timeline import Timeline

# Fewer equal chunks are no evidence of how a longer constant would go on.
_LEAST_REPEATS = 4


def periodic_chunk(line: Timeline, static: Value, axis: int, like: Stream) -> Value | None:
    """On every tick, the part that goes with the stream's latest chunk. None if the constant has no such middle."""
    b, array, arrival, size = line.b, static.constant, like.arrival, like.arrival.chunk
    if array is None or array.dtype != F32 or size == arrival.period == 1 or arrival.skip < 0:
        return None
    if array.shape[axis] < _LEAST_REPEATS * size:
        return None
    table, length = np.moveaxis(array, axis, 0), array.shape[axis]
    count = -(-(arrival.skip + length) // size)
    middle = table[count // 2 * size - arrival.skip :][:size]
    padded = np.concatenate([middle] * count)
    padded[arrival.skip :][:length] = table
    rows = padded.reshape(count, *middle.shape)
    differing = np.flatnonzero((rows != middle).reshape(count, -1).any(1))
    rising = int(differing[differing < count // 2].max(initial=-1)) + 1
    falling = count - int(differing[differing > count // 2].min(initial=count))
    if count - rising - falling < max(_LEAST_REPEATS, count // 2) or (table == table[0]).all():
        return None
    stored = b.const(np.moveaxis(np.concatenate([*rows[: rising + 1], *rows[count - falling :]]), 0, axis))

    def chunk_at(start: Value) -> Value:
        return b.op("dynamic_slice", stored, start, axis=axis, size=size)

    if line.window:
        first = line.first_element(arrival)
        past_middle = b.pointwise("maximum", b.sub(first, (count - falling - 1) * size), 0)
        return chunk_at(b.add(b.pointwise("minimum", first, rising * size), past_middle))
    if not isinstance(like.length, Length) or (like.length.growth, period_of(like.length)) != (size, arrival.period):
        return None
    slack = line.slack(arrival, like.length)
    if falling and (slack < falling * arrival.period or any((n - length) % size for n in like.length.table)):
        return None
    start = b.cast(b.pointwise("minimum", b.add(line.index(arrival), arrival.skip), rising * size), I32)
    if not falling or not line.drain:
        return chunk_at(start)
    to_come = b.pointwise("minimum", b.pointwise("intdiv", b.sub(slack, line.overrun), arrival.period), falling)
    early, late = chunk_at(start), chunk_at(b.mul(b.sub(rising + falling, to_come), size))
    # A short stream starts to fall while it still rises. Each end then lacks its own share of the sum.
    # The greater part goes first, so that a tiny one is not rounded away.
    lack = b.sub(b.pointwise("maximum", early, late), np.moveaxis(middle, 0, axis))
    both = b.add(lack, b.pointwise("minimum", early, late))
    fewest = like.length.frames_for(length - (count - rising - falling) * size)
    if rising and fewest > 1:
        line.warnings.append(
            f"With --continuous, the constant of {b.location or 'a layer'} is taken for a sum of overlapping windows. "
            f"If it is only a function of one, the results differ on a stream of fewer than {fewest:,} frames."
        )
    return b.where(b.pointwise("equal", to_come, falling), early, both)
