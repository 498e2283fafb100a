"""Prints machines for people, in the style of MLIR."""

from itertools import groupby

from midlevel_tosa.printer import Printer
from reactive.machine.ir import Machine


def machine_text(machine: Machine) -> str:
    printer = Printer()
    lines = [f"slot {slot} : {slot.type}" for slot in machine.slots]
    lines.append(f"step({printer.declarations(machine.step.arguments)}) {{")
    for guard, ops in groupby(machine.step.ops, machine.guard):
        tests = " and ".join(("" if on else "not ") + printer.name(condition) for condition, on in guard)
        body = [f"  {line}" for op in ops for line in printer.operation(op)]
        lines += [f"  if {tests} {{", *(f"  {line}" for line in body), "  }"] if guard else body
    return "\n".join([*lines, "}", ""])
