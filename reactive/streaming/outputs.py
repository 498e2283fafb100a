"""Turns a model's labelled results into the ports of a step."""

from dataclasses import dataclass, replace

import numpy as np

from midlevel_tosa.ir import Value, ancestors
from midlevel_tosa.ops import definition
from reactive.machine import StepPort
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.timeline import Timeline
from reactive.streaming.timing import Beat, Timing
from reactive.streaming.walk import Walk


@dataclass(frozen=True)
class Output:
    """`value` exists on the ticks of `beat`. `frames` says which of its frames do, where not all may."""

    port: StepPort
    value: Value
    beat: Beat
    frames: Value | None = None


def output(walk: Walk, port: StepPort, label: Label, frames_per_step: int) -> Output:
    """`port` describes the model's own output, and is adjusted to one step."""
    line, axis, frames = walk.timeline, port.time_axis, None
    if isinstance(label, Static) and axis is not None and line.spans(port.type.shape[axis]):
        like = Stream(label.value, axis, port.type.shape[axis], Timing())
        label = replace(like, value=walk.static_part(label.value, axis, like))
    if isinstance(label, Stream):
        label = walk.delays.plain(label, certain=True)
        axis, beat, value, frames = label.axis, line.beat(label.timing, label.length), label.value, line.existing(label)
    else:
        beat = label.beat if isinstance(label, Final) else line.once(0) if line.window else Beat(0, 1, 0)
        value = walk.delays.whole(label, beat)
    if (clock := line.clock(beat)) and all(v.op and definition(v.op).evaluate for v in ancestors([value])):
        value = line.b.when(clock, value)  # a constant has no clock of its own
    turns = _most_turns(line, beat, frames_per_step)
    if axis is None and turns > 1:
        axis, value = 0, line.b.unsqueeze(value, 0)
    type = value.type if axis is None else value.type.with_dim(axis, value.shape[axis] * turns)
    first = min(beat.offset, line.window - 1) if line.window else beat.offset
    period = line.window if line.window and beat == line.once(beat.offset) else beat.period
    port = StepPort(port.port, type, axis, -(-period // frames_per_step), first // frames_per_step + 1)
    return Output(port, value, beat, frames)


def _most_turns(line: Timeline, beat: Beat, frames_per_step: int) -> int:
    """How often the beat can come within one step. The drain belongs to the window's last frame."""
    if not line.window:
        return -(-frames_per_step // beat.period)
    ticks = np.arange(beat.offset, line.window + beat.slack, beat.period)
    per_frame = np.bincount(np.minimum(ticks, line.window - 1), minlength=line.window)
    windows, rest = divmod(frames_per_step, line.window)
    totals = np.concatenate([[0], np.cumsum(np.tile(per_frame, 2))])
    starts = np.arange(0, line.window, np.gcd(frames_per_step, line.window))
    return int(windows * len(ticks) + (totals[starts + rest] - totals[starts]).max())
