"""Chooses the delay lines that become tapes. The others stay ring buffers, in a loop over the ticks."""

from codegen.planning.blocks.clocks import Clocks, clocks_of
from codegen.planning.blocks.dependencies import Dependencies
from reactive import lus
from reactive.machine import Machine
from reactive.machine.ir import line_guards
from reactive.machine.lowering import to_machine


def with_lines(program: lus.Program) -> Machine | None:
    """None if the program cannot run in blocks: its clocks are not known beforehand, or it calls the user's code."""
    machine = to_machine(program, keeps_line=lambda number: True)
    if any(op.name == "custom" for op in machine.step.walk()) or not (clocks := clocks_of(machine)):
        return None
    rings = _rings(Dependencies(machine), clocks)
    return to_machine(program, keeps_line=lambda number: number not in rings) if rings else machine


def _rings(graph: Dependencies, clocks: Clocks) -> set[int]:
    """A tape takes all the block's chunks at once, one for each turn. Attention's keys have a layout of their own."""
    cycles, lines = graph.cycles(), [op for op in graph.placed if op.name == "step.line"]
    multiplied = {value.op for op in graph.placed if op.name == "matmul" for value in graph.sources(op)}
    return {
        op.attrs["number"]
        for op in lines
        if len(cycles[op]) > 1 or op in multiplied or len({clocks[guard] for guard in line_guards(op)}) > 1
    }
