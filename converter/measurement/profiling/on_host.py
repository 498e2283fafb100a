"""Times kernels on this machine, each alone in a native loop."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codegen.emit import llvm_printer
from codegen.emit.llvm import Jit
from codegen.kernels.kernel import in_memory, in_register
from codegen.loops.expr import INDEX, Member, Type, const, load, pointer_to
from codegen.loops.function import Call, Function, FunctionBuilder, Statement
from codegen.program import Program, Site
from codegen.tasks.views import View
from converter.execution.linking import Linked
from converter.execution.loaded import LoadedModel, require_runnable
from converter.execution.runners import Stream
from converter.execution.runners.host import HostRunner
from converter.measurement.profiling.limits import measure_limits
from converter.measurement.profiling.native import Loops, aligned
from converter.measurement.profiling.probes import step_of, with_probes
from converter.measurement.profiling.results import KernelCost, Profile
from converter.options import Link
from converter.result import Conversion
from midlevel_tosa.ir import I64, Array

_ROUNDS = 3  # spread over the run, so that a busy moment does not spoil one kernel's only figure


class KernelTimer:
    """Compiles the kernels of these sites once, through LLVM. No weights are compiled, so that is quick."""

    def __init__(self, program: Program, sites: Sequence[Site], link: Sequence[Link] = ()) -> None:
        require_runnable(program.target)
        self._linked = Linked(program, link)
        wanted = {site.call.name: site for site in sites}
        # Kept out of the loop's sight, or LLVM would run a small kernel only once.
        kernels = [replace(kernel, inline=False) for kernel in program.kernels if kernel.name in wanted]
        loops = [_repeating(kernel, wanted[kernel.name]) for kernel in kernels]
        self._loops = Loops(program.target, [*kernels, *loops], wanted, self._linked.addresses)

    def time(self, site: Site, seconds: float) -> float:
        """Nanoseconds for one call, with warm caches: the fastest that is seen in about `seconds`."""
        rng = np.random.default_rng(0)
        operands = [_operand(view, rng)[view.offset :] for view in site.arguments]
        for operand, view in zip(operands, site.arguments, strict=True):
            if site.rows and view == site.rows.count:
                operand[0] = site.rows.most
        return self._loops.time(f"{site.call.name}_repeated", operands, seconds)


def time_kernel(program: Program, site: Site, seconds: float = 0.05) -> float:
    """Nanoseconds for one call of the kernel at one of `program.sites`."""
    return KernelTimer(program, [site]).time(site, seconds)


def profile(conversion: Conversion, stream: Stream, seconds: float) -> Profile:
    program = conversion.compiled.program
    runner, timer = HostRunner("LLVM", conversion.load()), KernelTimer(program, program.sites, conversion.options.link)
    rounds, weights = [], [1.0] * len(program.sites)
    for _ in range(_ROUNDS):
        shares = [seconds / 2 / _ROUNDS * weight / sum(weights) for weight in weights]
        rounds.append([runner.time(stream, seconds / 4 / _ROUNDS), *map(timer.time, program.sites, shares)])
        # The dearest kernels get most of the time: after scalar code, vector units take a while to reach their speed.
        weights = rounds[-1][1:]
    whole, *times = map(min, zip(*rounds, strict=True))
    limits = measure_limits(seconds / 4, program.target)
    kernels = [
        KernelCost.of(site, calls / len(stream), time, limits)
        for site, calls, time in zip(program.sites, count_calls(conversion, stream), times, strict=True)
    ]
    return Profile(runner.name, "ns", len(stream), whole / len(stream), kernels, limits)


def count_calls(conversion: Conversion, stream: Stream) -> list[int]:
    """How often each site runs in the stream's steps. The counters lie after the state."""
    program = conversion.compiled.program
    start, count = -(-program.state_bytes // 8) * 8, len(program.sites) + 1
    counters = Member(pointer_to(I64, writable=True), step_of(program).parameters[0], "calls", start)

    def counted(number: int, call: list[Statement]) -> list[Statement]:
        f = FunctionBuilder()
        f.store(counters + number, load(counters + number, Type(I64)) + 1)
        return f.block + call

    probed = replace(with_probes(program, counted), state_bytes=start + 8 * count)
    linked = conversion.linked()
    code = Jit(llvm_printer.module(probed), program.target, functions=linked.addresses)
    model = LoadedModel(program.name, replace(conversion.compiled, program=probed), code, linked)
    table = (ctypes.c_int64 * count).from_address(model.step_call()[1][0] + start)
    ctypes.memset(table, 0, 8 * count)
    for tick in stream:
        model.step(*tick)
    return list(table)[:-1]


def _repeating(kernel: Function, site: Site) -> Function:
    """A kernel may advance a counter that it addresses by, and rely on the step to restart it. So each turn does."""
    f = FunctionBuilder()
    count = f.parameter("repetitions", INDEX)
    arguments = [f.parameter("operand", parameter.type) for parameter in kernel.parameters]
    for _ in f.range(count, "turn"):
        for pointer, view in zip(arguments, site.arguments, strict=True):
            if pointer.type.kind == "pointer" and view.size == 1 and _may_be_position(view):
                f.store(pointer, const(0, Type(in_register(view.dtype))))
        f.block.append(Call(kernel.name, [*arguments]))
    return f.finish(f"{kernel.name}_repeated")


def _may_be_position(view: View) -> bool:
    return view.dtype.kind in "iu" and view.dtype.itemsize >= 4


def _operand(view: View, rng: np.random.Generator) -> Array:
    """Real weights, and ordinary numbers elsewhere. 0 is always a valid position."""
    buffer = view.buffer
    array = aligned(buffer.size, in_memory(buffer.dtype))
    if buffer.data is not None:
        array[:] = buffer.data.ravel()
    elif buffer.dtype.kind == "f":
        array[:] = rng.uniform(0.5, 1.5, buffer.size)
    elif buffer.dtype.kind in "iu" and not _may_be_position(view):
        array[:] = rng.integers(0, 100, buffer.size)
    return array
