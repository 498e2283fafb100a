"""--dump-ir and --verify-ir, for the IR of every level."""

from codegen.emit import c_printer
from codegen.program import Program
from converter.options import Options
from midlevel_tosa import printer
from midlevel_tosa.ir import Operation
from midlevel_tosa.model import Model
from midlevel_tosa.verifier import verify
from reactive import sync
from reactive.lus import printer as lus_printer
from reactive.machine import Machine
from reactive.machine.printer import machine_text
from reactive.streaming import Mode, Streamed
from reactive.sync.ir import Func


def watch(options: Options, name: str, ir: object) -> None:
    """`ir` is what the pass of this name has made."""
    if options.dump_ir:
        options.dump_ir(name, _text(ir))
    if options.verify_ir:
        _verify(ir)


def _text(ir: object) -> str:
    match ir:
        case Model():
            return printer.to_text(ir.graph)
        case Streamed():
            return lus_printer.to_text(ir.program)
        case Func():
            return sync.to_text(ir)
        case Machine():
            return machine_text(ir)
    assert isinstance(ir, Program)
    return c_printer.source(ir)


def _verify(ir: object) -> None:
    """Scheduling and lowering always check their own results."""
    match ir:
        case Model():
            verify(ir.graph)
        case Func():
            for block in (block for func in ir.funcs() for block in func.blocks):
                verify(block.graph)
        case Streamed():
            any_order = ir.plan.mode == Mode.PROGRAM
            for node in ir.program.nodes():
                verify(node.graph, lambda op, operand: any_order or _may_look_ahead(op, operand))


def _may_look_ahead(op: Operation, operand: int) -> bool:
    return (op.name == "lus.fby" and operand == 1) or bool(op.operands[operand].made_by("lus.copy"))
