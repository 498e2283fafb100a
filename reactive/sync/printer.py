"""Prints reactive functions for people, in the style of MLIR."""

from dataclasses import replace
from itertools import groupby

from midlevel_tosa.ir import Operation
from midlevel_tosa.printer import Printer
from reactive.sync.ir import Func, operation


def to_text(main: Func) -> str:
    """The main function first."""
    return "\n".join(_SyncPrinter(func).text() for func in main.funcs())


class _SyncPrinter(Printer):
    def __init__(self, func: Func) -> None:
        super().__init__()
        self.func = func

    def text(self) -> str:
        func = self.func
        inputs = ", ".join(f"!sync.in<{value.type}>" for value in func.inputs)
        outputs = ", ".join(f"!sync.out<{type}>" for type in func.outputs)
        initial = [operation("const", [], [slot.type], value=slot.initial) for slot in func.blocks[0].carried]
        lines = [f"sync.func @{func.name}({inputs}) -> ({outputs}) {{"]
        lines += [f"  {line}" for op in initial for line in self.operation(op)]
        lines.append(f"  br ^tick0({self.names(op.result for op in initial)})")
        for number, block in enumerate(func.blocks):
            lines.append(f"^tick{number}({self.declarations(block.graph.arguments)}):")
            for guard, ops in groupby(block.graph.ops, block.guard):
                tests = " and ".join(("" if on else "not ") + self.name(condition) for condition, on in guard)
                body = [f"  {line}" for op in ops for line in self.operation(op)]
                lines += [f"  if {tests} {{", *(f"  {line}" for line in body), "  }"] if guard else body
            lines.append(f"  br ^tick{func.after(number)}({self.names(block.graph.results)})")
        return "\n".join([*lines, "}", ""])

    def operation(self, op: Operation) -> list[str]:
        if op.name == "sync.tick":
            return [f"{self.name(op.result)} = sync.tick"]
        if op.name == "sync.inst":
            instance, count = op.attrs["instance"], len(op.operands) - op.attrs["restart"]
            call = f"sync.inst {instance.number} @{instance.func.name}({self.names(op.operands[:count])})"
            every = "".join(f" every {self.name(restart)}" for restart in op.operands[count:])
            types = ", ".join(str(result.type) for result in op.results)
            return [f"{self.names(op.results)} = {call}{every} : {types}"]
        if op.name.startswith("sync."):
            op = replace(op, attrs={key: item for key, item in op.attrs.items() if key != "type"})
        return super().operation(op)
