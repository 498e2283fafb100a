"""Counts each kernel's instructions under QEMU, in place and on the data that it really sees."""

from collections import Counter
from dataclasses import replace

from codegen.emit import c_printer, header, llvm_printer
from codegen.emit.llvm import object_code
from codegen.loops.expr import WORD, const
from codegen.loops.function import Call
from converter.execution.runners import Stream, back_ends
from converter.execution.runners.emulated import EmulatedRunner, emulated_runners
from converter.measurement.profiling.probes import with_probes
from converter.measurement.profiling.results import KernelCost, Profile
from converter.result import Conversion

_BEGIN, _END = "tosa_probe_begin", "tosa_probe_end"  # in the driver


def profile(conversion: Conversion, stream: Stream) -> Profile:
    """Of the first back end that the conversion emits."""
    (back_end, kind), *_ = back_ends(conversion).items()
    conversion = replace(conversion, options=replace(conversion.options, emit=(kind,)))
    sites, calls, totals = conversion.compiled.program.sites, Counter[int](), Counter[int]()
    for number, instructions in EmulatedRunner(back_end, conversion, _files(conversion, kind)).probe(stream):
        calls[number] += 1
        totals[number] += instructions
    overhead = totals[len(sites)] / calls[len(sites)]
    kernels = [
        KernelCost.of(site, calls[i] / len(stream), max(totals[i] / calls[i] - overhead, 0) if calls[i] else 0)
        for i, site in enumerate(sites)
    ]
    step = emulated_runners(conversion)[0].measure(stream).mean_instructions
    return Profile(back_end, "instructions", len(stream), step, kernels)


def _files(conversion: Conversion, kind: str) -> dict[str, bytes]:
    name, original = conversion.name, conversion.compiled.program
    program = with_probes(original, lambda number, call: [Call(_BEGIN, []), *call, Call(_END, [const(number, WORD)])])
    files = {f"{name}.h": header.header(program, []).encode()}
    if kind == "c":
        declarations = f"#include <stdint.h>\nvoid {_BEGIN}(void);\nvoid {_END}(int32_t);\n"
        return files | {f"{name}.c": (declarations + c_printer.source(program)).encode()}
    text = f"{llvm_printer.module(program)}declare void @{_BEGIN}()\ndeclare void @{_END}(i32)\n"
    return files | {f"{name}.o": object_code(text, program.target)}
