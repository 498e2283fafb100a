"""Shares long data between an entry's own step, which is what the zoo judges, and faster blocks."""

from collections.abc import Sequence
from itertools import accumulate

from converter.execution.blocks import BlockRunner, block_frames, unstacked
from converter.execution.loaded import Outputs, present
from converter.execution.runners import Runner, Stream
from converter.result import Conversion
from reactive.machine import StepPort

OWN_STEPS = 25_000


def run_long(
    conversion: Conversion, runner: Runner, streams: Sequence[Stream], notes: list[str]
) -> list[list[Outputs]]:
    """What `runner.run` gives. After the first `OWN_STEPS`, the values come from blocks if those are faster."""
    ends = list(accumulate(map(len, streams)))
    split = sum(end <= OWN_STEPS for end in ends)
    if split == len(streams):
        return runner.run(streams)
    cut = OWN_STEPS - (ends[split] - len(streams[split]))
    if not (frames := block_frames(conversion, [streams[split][cut:], *streams[split + 1 :]])):
        return runner.run(streams)
    if (note := f"After {OWN_STEPS:,} steps, the data ran in blocks. frames_per_step = 1 prevents that.") not in notes:
        notes.append(note)
    *own, start = runner.run([*streams[:split], streams[split][:cut]])
    whole, *others = BlockRunner(conversion, runner.name, frames).run(streams[split:])
    return [*own, _continued(conversion.compiled.machine.outputs, start[:cut], whole), *others]


def _continued(ports: Sequence[StepPort], start: list[Outputs], whole: list[Outputs]) -> list[Outputs]:
    """The first calls of a stream, and then what remains of its outputs."""
    rest: Outputs = []
    for index, port in enumerate(ports):
        given, values = (port.joined(present(calls, index)) for calls in (start, whole))
        axis = port.time_axis or 0
        rest.append(values[(slice(None),) * axis + (slice(given.shape[axis], None),)])
    return start + unstacked(ports, rest)
