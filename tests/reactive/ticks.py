"""Runs a program in both interpreters."""

import numpy as np

from reactive.lus.interpreter import ProgramInterpreter
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine


def traces(program, ticks):
    """The outputs of each tick, from the lus interpreter and from the machine. Each has run and been reset before."""
    for interpreter in (ProgramInterpreter(program), MachineInterpreter(to_machine(program))):
        for inputs in ticks[:3]:
            interpreter.step(inputs)
        interpreter.reset()
        yield [interpreter.step(inputs) for inputs in ticks]


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-5 * np.abs(expected).max())


def assert_streams(streamed, calls, expected):
    """`calls` holds the inputs of each call of the source model, less its state, and `expected` its outputs."""
    program, ticks = streamed.program, []
    for inputs in calls:
        ports = list(zip(inputs, program.inputs, strict=True))
        length = max((x.shape[port.time_axis] for x, port in ports if port.time_axis is not None), default=1)
        for t in range(length):
            ticks.append([x if port.time_axis is None else x.take([t], port.time_axis) for x, port in ports])
    for trace in traces(program, ticks):
        for index, port in enumerate(program.outputs):
            present = [tick for tick, outputs in enumerate(trace, 1) if outputs[index] is not None]
            assert present == list(range(port.first_tick, len(ticks) + 1, port.period))
            values, wanted = [trace[tick - 1][index] for tick in present], [outputs[index] for outputs in expected]
            assert all(value.shape == port.type.shape for value in values)
            if port.time_axis is None:
                assert_close(np.stack(values), np.stack(wanted))
            else:
                assert_close(np.concatenate(values, port.time_axis), np.concatenate(wanted, port.time_axis))
