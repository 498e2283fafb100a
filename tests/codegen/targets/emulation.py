"""Runs a graph on a target's emulated board, as `check` would run a model."""

from dataclasses import replace
from types import SimpleNamespace

from codegen.drivers.step import lower
from codegen.emit import c_printer, header, llvm, llvm_printer
from converter.execution.runners.emulated import EmulatedRunner
from midlevel_tosa.passes import optimize
from tests.codegen.support import as_machine


def runners(graph, target, *cflags):
    """For the C, and for the object if there is one."""
    program = lower(as_machine(optimize(graph)), "m", target)
    work, built_as = SimpleNamespace(busiest_step=10**6), replace(target, cflags=(*target.cflags, *cflags))
    compiled = SimpleNamespace(program=program, target=built_as, work=work)
    conversion = SimpleNamespace(name="m", compiled=compiled, options=SimpleNamespace(link=()))
    files = {"m.h": header.header(program).encode()}
    yield EmulatedRunner("C", conversion, files | {"m.c": c_printer.source(program).encode()})
    if not (target.sized_as or cflags):
        code = llvm.object_code(llvm_printer.module(program), target)
        yield EmulatedRunner("LLVM", conversion, files | {"m.o": code})
