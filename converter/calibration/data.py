"""Reads the calibration data, and says when it cannot serve."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from converter.calibration.running import Recording
from converter.execution.signals import arranged, named
from frontends import dependencies
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32
from reactive.streaming import Mode, Streamed

_FEWEST_TICKS, _FEW_TICKS = 8, 100
_FEWEST_CALLS, _FEW_CALLS = 2, 16  # of a model that takes a whole image or sequence in each


@dataclass(frozen=True)
class Data:
    streams: list[Recording]
    notes: list[str]
    warnings: list[str]

    @property
    def ticks(self) -> int:
        return sum(len(stream[0]) for stream in self.streams)

    def looped(self, ticks: int) -> Recording:
        """One stream of this length: the recordings end to end, again and again."""
        return [
            np.concatenate([x[:ticks] for x in xs]).take(range(ticks), 0, mode="wrap")
            for xs in zip(*self.streams, strict=True)
        ]

    def excerpt(self, ticks: int, least: int) -> list[Recording]:
        """About so many ticks, in pieces of at least `least` from all over the data."""
        if self.ticks <= ticks:
            return self.streams
        size = max(least, ticks // 8)
        starts = [(x, at) for x in self.streams for at in range(0, max(len(x[0]) - size, 0) + 1, size)]
        count = max(1, ticks * len(starts) // sum(min(len(x[0]), size) for x, _ in starts))
        chosen = (starts[i] for i in np.unique(np.linspace(0, len(starts) - 1, count).round().astype(int)))
        return [[x[at : at + size] for x in stream] for stream, at in chosen]


def read(streamed: Streamed, items: Sequence[Any]) -> Data:
    program, plan = streamed.program, streamed.plan
    # A tick takes one frame, however many a step has.
    ports = [replace(port, type=x.type) for port, x in zip(program.inputs, program.main.graph.arguments, strict=False)]
    streams, notes = list[Recording](), list[str]()
    for group in _recordings([name for port in ports for name in port.port.names], items):
        try:
            arrays, fitted = arranged(
                ports, group, plan.window if plan.mode == Mode.WINDOWS else None, plan.mode.by_frame
            )
        except Refusal as refusal:
            refusal.problem = f"--calibration: {refusal.problem}"
            refusal.remedy = refusal.remedy.replace("--input", "--calibration")
            raise
        most = program.pacing.max_frames or arrays[0].shape[1]
        pieces = range(0, arrays[0].shape[1], most)
        streams += [[x[stream, at : at + most] for x in arrays] for stream in range(len(arrays[0])) for at in pieces]
        notes += fitted.notes
    data = Data(streams, list(dict.fromkeys(notes)), [])
    _judge(streamed, data)
    return data


def _recordings(names: list[str], items: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Each file is a recording of its own. Files for named inputs go together, until a name comes again."""
    group: dict[str, Any] = {}
    for item in (named(names, item) if isinstance(item, str) else item for item in items):
        for file in item.values() if isinstance(item, Mapping) else [item]:
            if isinstance(file, str | os.PathLike):
                dependencies.record(file)
        if not isinstance(item, Mapping):
            yield (item,)
        elif group.keys() & item.keys():
            yield (group,)
            group = dict(item)
        else:
            group |= item
    if group:
        yield (group,)


def _judge(streamed: Streamed, data: Data) -> None:
    plan, ports, more = streamed.plan, streamed.program.inputs, "Give more, and more varied, data with --calibration."
    longest = max(len(stream[0]) for stream in data.streams)
    if plan.window and longest < plan.window and plan.mode != Mode.CONTINUOUS:
        raise Refusal(f"the calibration data has {longest} frame(s) in a row, and a window takes {plan.window}", more)
    is_whole = plan.mode == Mode.ONE_CALL and not any(op.name == "lus.fby" for op in streamed.program.main.graph.ops)
    fewest, few = (_FEWEST_CALLS, _FEW_CALLS) if is_whole else (_FEWEST_TICKS, _FEW_TICKS)
    amount = f"{data.ticks} {'sample' if is_whole else 'frame'}{'s' * (data.ticks != 1)}"
    if data.ticks < fewest:
        raise Refusal(f"there is too little calibration data: {amount}", f"Give at least {few}, and better far more.")
    if data.ticks < few:
        data.warnings.append(f"The calibration data has only {amount}, so other data may saturate. {more}")
    still = [
        port
        for index, port in enumerate(ports)
        if all((stream[index] == data.streams[0][index][0]).all() for stream in data.streams)
    ]
    if len(still) == len(ports):
        raise Refusal("the calibration data is constant, so it shows no range", "Give typical, varied data.")
    for port in (port for port in still if port.type.dtype == F32):
        data.warnings.append(
            f"The calibration data for {port.port.label!r} is constant, so other values may saturate. Vary it, or "
            "make it a constant with --fix."
        )
