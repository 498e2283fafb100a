"""Runs a probe as machine code, on streams of ticks."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from converter.artifacts.bundle import Bundle
from converter.execution.loading import load
from converter.options import Options
from converter.pipeline import compile_program
from midlevel_tosa.ir import F32, Array
from reactive.quantizing.probes import Probe

Recording: TypeAlias = list[Array]
"""One stream: each input as [ticks, *its shape]."""

_BATCH_BYTES = 1 << 24


class Runner:
    def __init__(self, probe: Probe) -> None:
        options = Options(name="probe", emit=("llvm",), optimize="size", one_file=True)
        self.probe, self._model = probe, load(Bundle(None, options, compile_program(probe.program, options)))
        address, self._context, _ = self._model.step_call()
        self._step = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p] * (len(probe.program.inputs) + 3))(address)

    def rows(
        self, streams: Sequence[Recording], advance: Callable[[int], None] = lambda ticks: None
    ) -> Iterator[Array]:
        """The probe's output on every tick, many at a time. Each batch lasts only until the next is asked for."""
        width = self.probe.program.outputs[0].type.size
        batch = np.empty((max(_BATCH_BYTES // (4 * width), 1), width), F32)
        step, context, again, start, pitch = self._step, self._context, batch[:, 0], batch.ctypes.data, batch.strides[0]
        filled = frames = 0
        for stream in streams:
            self._model.reset()
            for inputs in self._arguments(stream):
                frames, is_due = frames + 1, True
                while is_due:
                    step(*context, *inputs, start + filled * pitch)
                    is_due, filled = self.probe.pacing.drains and again[filled] > 0, filled + 1
                    if filled == len(batch):
                        yield batch
                        advance(frames)
                        filled = frames = 0
        if filled:
            yield batch[:filled]
        advance(frames)

    def _arguments(self, stream: Recording) -> Iterator[tuple[int, ...]]:
        """The addresses of each frame's inputs, and then of the flush's."""
        arrays, flags = [np.ascontiguousarray(x) for x in stream], np.array([True, False])
        places = [range(x.ctypes.data, x.ctypes.data + x.nbytes, x.nbytes // len(x)) for x in arrays]
        if not self.probe.pacing.flushes:
            yield from zip(*places, strict=True)
            return
        yield from ((*inputs, flags.ctypes.data) for inputs in zip(*places, strict=True))
        yield (*(place[-1] for place in places), flags.ctypes.data + 1)

    def outputs(self, streams: Sequence[Recording]) -> list[Array]:
        """Each as [ticks, elements], with NaN where it was absent."""
        batches = [[rows[:, place].copy() for place in self.probe.outputs] for rows in self.rows(streams)]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
