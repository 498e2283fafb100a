"""Runs generated code on this machine, in this process."""

from collections.abc import Sequence

import numpy as np

from converter.artifacts.bundle import Bundle
from converter.execution.loaded import LoadedModel, Outputs, is_short
from converter.execution.loading import compile_c, load
from converter.execution.runners.base import Stream, back_ends
from converter.execution.runners.step_loop import StepLoop
from converter.execution.timing import fastest_ns


class HostRunner:
    def __init__(self, name: str, model: LoadedModel) -> None:
        self.name, self._model = name, model
        self._loop: StepLoop | None = None

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        return [self._run(stream) for stream in streams]

    def _run(self, stream: Stream) -> list[Outputs]:
        self._model.reset()
        self._model.poison()
        # An automaton's main loop takes the first half, and then its step must go on from there.
        looped = (len(stream) + 1) // 2 if self._model.has_main_loop else 0
        ticks = self._model.run(stream[:looped]) if looped else []
        for inputs in stream[looped:]:
            self._model.poison()
            step = self._model.short_step if is_short(self._model.inputs, inputs) else self._model.step
            ticks.append(step(*inputs))
        self._model.poison()
        return ticks + self._model.flush()

    def time(self, stream: Stream, seconds: float) -> float:
        """Nanoseconds for the steps of the stream: the fastest pass of those that fit in `seconds`."""
        loop = self._loop = self._loop or StepLoop(self._model)
        inputs = [np.ascontiguousarray(np.stack(frames)) for frames in zip(*stream, strict=True)]
        self._model.reset()
        return fastest_ns(lambda passes: loop(inputs, len(stream), passes), seconds)


def host_runners(conversion: Bundle) -> list[HostRunner]:
    return [
        HostRunner(name, compile_c(conversion) if kind == "c" else load(conversion))
        for name, kind in back_ends(conversion).items()
    ]
