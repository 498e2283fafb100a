"""Chooses the delay lines that become tapes. The others stay ring buffers, in a loop over the ticks."""

from codegen.planning.blocks.clocks import Clocks, clocks_of
from codegen.planning.blocks.dependencies import Dependencies
from midlevel_tosa.ir import Operation
from reactive import lus
from reactive.machine import Machine
from reactive.machine.ir import line_guards
from reactive.machine.lowering import to_machine


def with_lines(program: lus.Program) -> Machine | None:
    """None if the program cannot run in blocks: its clocks are not known beforehand, or it calls the user's code."""
    rings: set[int] = set()
    while True:
        machine = to_machine(program, rings)
        if any(op.name == "custom" for op in machine.step.walk()) or not (clocks := clocks_of(machine)):
            return None
        if not (more := _rings(Dependencies(machine), clocks)):
            return machine
        rings |= more


def _rings(graph: Dependencies, clocks: Clocks) -> set[int]:
    """A tape takes all the block's chunks at once, one for each turn. Attention's keys have a layout of their own."""
    cycles, lines = graph.cycles(), [op for op in graph.placed if op.name == "step.line"]
    multiplied = {value.op for op in graph.placed if op.name == "matmul" for value in graph.sources(op)}

    def suits_a_tape(line: Operation) -> bool:
        turns, live, *restarts = (clocks[guard] for guard in line_guards(line))
        is_regular = live.is_start_of(turns) and (not restarts or turns.window > 0)
        return is_regular and len(cycles[line]) == 1 and line not in multiplied

    return {line.attrs["number"] for line in lines if not suits_a_tape(line)}
