"""The compiler's passes, in order."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import frontends
from codegen import c_printer, targets
from codegen import lowering as code_lowering
from codegen.automaton import lower_automaton
from codegen.checksum import with_checksum
from codegen.program import Program
from codegen.spreading import lower_spread
from codegen.threads import lower_threaded
from converter import phasing
from converter.options import Options, UsageError
from converter.work import Work, work_of
from midlevel_tosa import printer
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation
from midlevel_tosa.model import Model
from midlevel_tosa.ops.custom import is_kernel
from midlevel_tosa.passes.compression import compress_weights, compressible
from midlevel_tosa.verifier import verify
from reactive import lus, sync
from reactive import printer as lus_printer
from reactive.lowering import to_machine
from reactive.machine import Machine
from reactive.rhythm import timed_outputs
from reactive.streaming import Mode, Plan, Streamed, to_program
from reactive.streaming.preparing import prepared
from reactive.sync.ir import Func

Source: TypeAlias = Any
"""A path, an `onnx.ModelProto` or a `keras.Model`."""
_IR = TypeVar("_IR")


@dataclass(frozen=True)
class Compiled:
    """The model at each level."""

    model: Model
    streamed: Streamed
    machine: Machine
    program: Program
    target: targets.Target
    imported: Model | None = None
    """Before any pass, with its layers' results."""
    narrowed: int = 0
    """How many layers have their weights in fewer bits than the source's."""

    @property
    def warnings(self) -> list[str]:
        return [*self.model.warnings, *self.streamed.program.warnings, *self.streamed.plan.warnings]

    @cached_property
    def work(self) -> Work:
        return work_of(self.machine, self.streamed.plan)


@dataclass(frozen=True)
class _Observer:
    """Is shown the IR after each pass."""

    verify_ir: bool
    dump_ir: Callable[[str, str], None] | None

    def __call__(self, name: str, ir: _IR) -> _IR:
        if self.dump_ir:
            self.dump_ir(name, _text(ir))
        if self.verify_ir:
            _verify(ir)
        return ir


def is_program(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".lus")


def _require_program_options(options: Options) -> None:
    for_models = {
        "--streaming": options.streaming,
        "--signature": options.signature,
        "--state": options.states,
        "--no-state": not options.detect_state,
        "--input-shape": options.input_shapes,
        "--reset-each-window": options.reset_each_window,
        "--weights": options.weights != "float32",
    }
    for flag, given in for_models.items():
        if given:
            raise UsageError(f"{flag} has no meaning for a Lustre program. A model's options follow its `import`.")


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """The IR is many small objects that stay alive. Looking through them often takes a quarter of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000 if thresholds[0] else 0, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_fewer_collections()
def compile_model(
    source: Source, options: Options, verify_ir: bool = False, dump_ir: Callable[[str, str], None] | None = None
) -> Compiled:
    target = targets.resolve(options.target, options.optimize)  # a wrong target is told before a long import
    if is_program(source):
        from frontends import lustre

        _require_program_options(options)
        program = lustre.load(source, options.node, options.importing, partial(phasing.instructions, target))
        return compile_program(program, options, verify_ir, dump_ir)
    if options.node:
        raise UsageError("--node has no meaning for a model: it chooses the main node of a .lus file.")
    model = frontends.load(os.fspath(source) if isinstance(source, os.PathLike) else source, options.importing)
    return compile_imported(model, options, verify_ir, dump_ir)


def target_for(options: Options) -> targets.Target:
    target = targets.resolve(options.target, options.optimize)
    return replace(target, half_weights=options.weights == "float16", choices=options.choices)


def compile_imported(
    imported: Model, options: Options, verify_ir: bool = False, dump_ir: Callable[[str, str], None] | None = None
) -> Compiled:
    after, target = _Observer(verify_ir, dump_ir), target_for(options)
    model = after("import", imported)
    graph = prepared(model.graph, options.stream_options, target.spends_memory)
    narrowed = 0 if options.weights == "float32" else compressible(graph)
    model = after("optimize", replace(model, graph=compress_weights(graph, options.weights), layers=[]))
    streamed = after("stream", to_program(model, options.stream_options))
    return replace(_compile_streamed(model, streamed, options, after), imported=imported, narrowed=narrowed)


def compile_program(
    program: lus.Program, options: Options, verify_ir: bool = False, dump_ir: Callable[[str, str], None] | None = None
) -> Compiled:
    """The main node stands for the model, so that whatever describes ports and layers serves both."""
    after = _Observer(verify_ir, dump_ir)
    model = Model(program.main.graph, [item.port for item in program.inputs], [item.port for item in program.outputs])
    return _compile_streamed(model, after("import", Streamed(program, Plan(Mode.PROGRAM))), options, after)


def _require_offloadable(machine: Machine, options: Options, target: targets.Target) -> None:
    obstacles = {
        f"--target {target.name}": target.bare_metal,
        "--max-latency": options.max_latency,
        "--style automaton": options.style == "automaton",
    }
    for op in filter(is_kernel, machine.step.walk()):
        for flag in (flag for flag, given in obstacles.items() if given):
            problem = f"the OpenCL kernel {op.attrs['function']} cannot run with {flag}"
            raise Refusal(problem, f"Leave out {flag}, or make the kernel an ordinary node.", op.location)


def _compile_streamed(model: Model, streamed: Streamed, options: Options, after: _Observer) -> Compiled:
    target = target_for(options)
    machine = after("schedule", to_machine(streamed.program))
    if streamed.plan.mode == Mode.PROGRAM:
        machine = replace(machine, outputs=timed_outputs(machine))
    _require_offloadable(machine, options, target)
    if options.max_latency:
        program = after("lower", lower_spread(machine, options.name, target, options.max_latency))
        machine = replace(machine, outputs=program.outputs)
    elif options.style == "automaton":
        main = after("expand", sync.expand(after("sync", sync.to_sync(streamed.program))))
        program = after("lower", lower_automaton(main, machine, options.name, target))
    elif options.threads > 1:
        program = after("lower", lower_threaded(machine, options.name, target, options.threads, options.schedule))
    else:
        program = after("lower", code_lowering.lower(machine, options.name, target))
    program.weights_section = options.weights_section
    if not options.one_file and options.max_flash is None:  # a budget is held against one object
        program.split_weights()
    if options.self_test:
        program = with_checksum(program)
    return Compiled(model, streamed, machine, program, target)


def _text(ir: object) -> str:
    match ir:
        case Model():
            return printer.to_text(ir.graph)
        case Streamed():
            return lus_printer.to_text(ir.program)
        case Func():
            return sync.to_text(ir)
        case Machine():
            return lus_printer.machine_text(ir)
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
