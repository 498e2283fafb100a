"""Cuts a stream of whole steps anew, into the blocks of random lengths that NAME_step_frames takes."""

from collections.abc import Sequence

import numpy as np

from converter.execution.runners import Stream
from converter.execution.streams import stretches
from reactive.lus.ports import frames_in
from reactive.machine import StepPort


def in_random_blocks(ports: Sequence[StepPort], stream: Stream, most: int, rng: np.random.Generator) -> Stream:
    """The same frames, up to `most` in a block. A block ends where an input without a time axis changes."""
    blocks = []
    for arrays in stretches(ports, stream):
        start, end = 0, frames_in(ports, arrays)
        while start < end:
            stop = start + _length(most, rng)
            blocks.append([port.cut(x, start, stop) for port, x in zip(ports, arrays, strict=True)])
            start = stop
    return blocks


def _length(most: int, rng: np.random.Generator) -> int:
    """The extremes come often."""
    return int(rng.choice([0, 1, most - 1, most]) if rng.random() < 0.4 else rng.integers(1, most + 1))
