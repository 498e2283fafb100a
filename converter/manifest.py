"""NAME.json: the generated code's interface and costs, for build systems and test drivers."""

from collections import defaultdict
from typing import Any

from converter.pipeline import Compiled
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import Value
from reactive.machine import Guard, Machine, StepPort

FORMAT = 1


def describe(compiled: Compiled, name: str, sources: list[str]) -> dict[str, Any]:
    machine, program = compiled.machine, compiled.program
    return {
        "format": FORMAT,
        "name": name,
        "target": compiled.target.name,
        "sources": sources,
        "cflags": list(compiled.target.cflags),
        "inputs": [_port(port) for port in machine.inputs],
        "outputs": [_port(port) | {"period": port.period, "first_tick": port.first_tick} for port in machine.outputs],
        "state_bytes": program.state_bytes,
        "scratch_bytes": program.scratch_bytes,
        "weight_bytes": program.weight_bytes,
        "macs_per_step": busiest_step_macs(machine),
    }


def _port(step: StepPort) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": step.port.name,
        "dtype": step.type.dtype.name,
        "shape": list(step.type.static_shape),
        "time_axis": step.time_axis,
    }
    if step.port.scale is not None:
        entry |= {"scale": step.port.scale, "zero_point": step.port.zero_point}
    return entry


def busiest_step_macs(machine: Machine) -> int:
    """Multiply-adds when all clocks tick together. Of the two sides of one condition, the dearer counts."""
    costs: defaultdict[Guard, int] = defaultdict(int)
    for op in machine.step.ops:
        costs[machine.guard(op)] += at(op_macs(op), 0)
    for depth in range(max(map(len, costs), default=0), 0, -1):
        dearer: defaultdict[tuple[Guard, Value], int] = defaultdict(int)
        for guard in [guard for guard in costs if len(guard) == depth]:
            branch = guard[:-1], guard[-1][0]
            dearer[branch] = max(dearer[branch], costs[guard])
        for (outer, _), macs in dearer.items():
            costs[outer] += macs
    return costs[()]
