"""Turns a model's labelled results into the ports of a step."""

from dataclasses import dataclass, replace

import numpy as np

from midlevel_tosa.ir import Value, ancestors
from midlevel_tosa.ops import definition
from reactive.lus import StepPort
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.ticks import Arrival, Ticks
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Walk


@dataclass(frozen=True)
class Output:
    """`value` exists on `ticks`. `frames` says which of its frames do, where not all may."""

    port: StepPort
    value: Value
    ticks: Ticks
    frames: Value | None = None
    fits_any_start: bool = True
    """Whether the port also has room for a step that starts elsewhere than at a multiple of its length."""


def output(walk: Walk, port: StepPort, label: Label, frames_per_step: int) -> Output:
    """`port` describes the model's own output, and is adjusted to one step."""
    line, axis, frames = walk.timeline, port.time_axis, None
    if isinstance(label, Static) and axis is not None and line.spans(port.type.shape[axis]):
        like = Stream(label.value, axis, port.type.shape[axis], Arrival())
        label = replace(like, value=walk.static_part(label.value, axis, like))
    if isinstance(label, Stream):
        label = walk.delays.materialized(label, certain=True)
        axis, ticks = label.axis, line.ticks_of(label.arrival, label.length)
        value, frames = label.value, line.existing(label)
    else:
        ticks = label.ticks if isinstance(label, Final) else line.once(0) if line.window else Ticks(0, 1, 0)
        value = walk.delays.whole(label, ticks)
    if (clock := line.clock(ticks)) and all(v.op and definition(v.op).evaluate for v in ancestors([value])):
        value = line.b.when(clock, value)  # a constant has no clock of its own
    turns = _most_turns(line, ticks, frames_per_step, alignment=frames_per_step)
    if axis is None and turns > 1:
        axis, value = 0, line.b.unsqueeze(value, 0)
    type = value.type if axis is None else value.type.with_dim(axis, value.shape[axis] * turns)
    first = min(ticks.offset, line.window - 1) if line.window else ticks.offset
    period = line.window if line.window and ticks == line.once(ticks.offset) else ticks.period
    port = StepPort(port.port, type, axis, -(-period // frames_per_step), first // frames_per_step + 1)
    return Output(port, value, ticks, frames, _most_turns(line, ticks, frames_per_step, alignment=1) == turns)


def _most_turns(line: Timeline, ticks: Ticks, frames_per_step: int, alignment: int) -> int:
    """How many of the ticks can fall within one step, which starts at a multiple of `alignment`.

    The drain belongs to the window's last frame.
    """
    if not line.window:
        return -(-frames_per_step // ticks.period)
    numbers = np.arange(ticks.offset, line.window + ticks.slack, ticks.period)
    per_frame = np.bincount(np.minimum(numbers, line.window - 1), minlength=line.window)
    windows, rest = divmod(frames_per_step, line.window)
    totals = np.concatenate([[0], np.cumsum(np.tile(per_frame, 2))])
    starts = np.arange(0, line.window, np.gcd(alignment, line.window))
    return int(windows * len(numbers) + (totals[starts + rest] - totals[starts]).max())
