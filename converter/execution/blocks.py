"""Runs long streams of single frames in blocks.

A call from Python costs about 20 µs, which is more than most models take for a frame. So the streamed program is
compiled once more with a long step. Its ticks, weights and scales are the same: only sums of floats may be added up in
another order.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from converter.artifacts.bundle import Bundle
from converter.execution.loaded import Outputs
from converter.execution.runners.base import Stream, back_ends, board_for
from converter.execution.runners.host import host_runners
from converter.execution.streams import stretches
from converter.pipeline import recompile
from reactive.lus.ports import frames_in
from reactive.lus.regrouping import with_frames
from reactive.machine import StepPort

_FRAMES = 1024
_MOST_PORT_BYTES = 1 << 20
# Compiling takes about as long as this many calls from Python, and so many more for each kernel that a step calls.
_COMPILING_CALLS, _CALLS_PER_KERNEL = 25_000, 700
_FOR_THE_OWN_STEP: dict[str, Any] = {"max_ram": None, "max_flash": None, "choices": {}, "self_test": False}
_FOR_THE_OWN_STEP |= {"dump_ir": None}


def block_frames(conversion: Bundle, streams: Sequence[Stream]) -> int | None:
    """The length of a block, if blocks are faster on these streams. It never depends on a timing."""
    compiled, options, program = conversion.compiled, conversion.options, conversion.compiled.program
    if options.frames_per_step or not compiled.streamed.plan.mode.by_frame or board_for(conversion):
        return None
    # These choose how the steps run, and the user's own functions may tell in which order they are called.
    if options.max_latency or options.style != "step" or program.runtime_field or program.functions:
        return None
    # A float that rounds the other way could change an integer.
    has_float_sums = any(site.is_float and site.macs for site in program.sites)
    if has_float_sums and any(port.type.dtype.kind != "f" for port in program.outputs):
        return None
    widest = max(port.type.nbytes for port in (*program.inputs, *program.outputs))
    frames = min(_FRAMES, _MOST_PORT_BYTES // widest, max(map(len, streams)))
    saved_calls = sum(len(stream) - len(stream) // max(frames, 1) - 1 for stream in streams)
    return frames if saved_calls >= _COMPILING_CALLS + _CALLS_PER_KERNEL * len(program.sites) else None


class BlockRunner:
    """Takes steps of one frame, and gives the same values as they would, though not in the same calls."""

    def __init__(self, conversion: Bundle, back_end: str, frames: int) -> None:
        old, kind = conversion.compiled, back_ends(conversion)[back_end]
        options = replace(conversion.options, frames_per_step=frames, emit=(kind,), **_FOR_THE_OWN_STEP)
        streamed = replace(old.streamed, program=with_frames(old.streamed.program, frames))
        compiled = recompile(replace(old, streamed=streamed, imported=None), options)
        (self._runner,) = host_runners(replace(conversion, options=options, compiled=compiled))
        self.name, self._frames, self._inputs, self._outputs = back_end, frames, old.machine.inputs, old.machine.outputs

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        runs = self._runner.run([self._blocks(stream) for stream in streams])
        return [[call for outputs in run for call in unstacked(self._outputs, outputs)] for run in runs]

    def _blocks(self, stream: Stream) -> Stream:
        return [
            [port.cut(x, start, start + self._frames) for port, x in zip(self._inputs, arrays, strict=True)]
            for arrays in stretches(self._inputs, stream)
            for start in range(0, frames_in(self._inputs, arrays), self._frames)
        ]


def unstacked(ports: Sequence[StepPort], outputs: Outputs) -> list[Outputs]:
    """Gives each of the stacked values of an output without a time axis a call of its own."""
    columns = [
        [] if y is None else [y] if port.time_axis is not None else [y[i, ...] for i in range(len(y))]
        for port, y in zip(ports, outputs, strict=True)
    ]
    return [list(call) for call in zip_longest(*columns)]
