"""Prints lus programs and machines for people, in the style of MLIR."""

from itertools import groupby

from midlevel_tosa.ir import Operation
from midlevel_tosa.printer import Printer
from reactive.lus import Program, instance_parts
from reactive.machine import Machine


class _LusPrinter(Printer):
    def operation(self, op: Operation) -> list[str]:
        if op.name == "lus.instance":
            arguments, restart = instance_parts(op)
            text = f"{op.attrs['node']}({self.names(arguments)})" + (f" every {self.name(restart)}" if restart else "")
        elif op.name == "lus.when":
            text = ("" if op.attrs["on"] else "not ") + self.names(op.operands)
        elif op.name == "lus.periodic":
            text = str(op.attrs["word"])
        else:
            return super().operation(op)
        types = ", ".join(str(result.type) for result in op.results)
        return [f"{self.names(op.results)} = {op.name} {text} : {types}" if op.results else f"{op.name} {text}"]


def to_text(program: Program) -> str:
    """The main node first."""
    return "\n".join(_LusPrinter().function(node.graph, node.name, "lus.node", "lus.yield") for node in program.nodes())


def machine_text(machine: Machine) -> str:
    printer = Printer()
    lines = [f"slot {slot} : {slot.type}" for slot in machine.slots]
    lines.append(f"step({printer.declarations(machine.step.arguments)}) {{")
    for guard, ops in groupby(machine.step.ops, machine.guard):
        tests = " and ".join(("" if on else "not ") + printer.name(condition) for condition, on in guard)
        body = [f"  {line}" for op in ops for line in printer.operation(op)]
        lines += [f"  if {tests} {{", *(f"  {line}" for line in body), "  }"] if guard else body
    return "\n".join([*lines, "}", ""])
