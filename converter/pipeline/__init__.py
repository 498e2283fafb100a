"""From a model or a Lustre program to a `Compiled`. `passes.py` lists what happens on the way."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import frontends
from codegen import targets
from codegen.drivers.step import node_cost
from codegen.policy import Policy
from converter.options import SCHEMA, Options, Place, UsageError
from converter.pipeline import passes
from converter.pipeline.compiled import Compiled
from converter.pipeline.fitting import fit
from converter.pipeline.imports import Importer
from converter.pipeline.passes import Unit
from converter.pipeline.selecting import with_outputs
from converter.pipeline.views import import_options, policy_for
from converter.pipeline.watching import watch
from midlevel_tosa.model import Model
from reactive import lus
from reactive.streaming import Mode, Plan, Streamed

__all__ = [
    "Compiled",
    "Source",
    "as_program",
    "compile_imported",
    "compile_model",
    "compile_program",
    "is_program",
    "recompile",
]

Source: TypeAlias = Any
"""A path, an `onnx.ModelProto`, a `keras.Model`, or a PyTorch program or module with its examples."""


def is_program(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".lus")


def _require_program_options(options: Options) -> None:
    for option in SCHEMA.values():
        concerns_ports = option.name in ("fix", "only")  # which a node has too
        if Place.IMPORT in option.places and options.has(option) and not concerns_ports:
            raise UsageError(
                f"{option.flag} has no meaning for a Lustre program. A model's options follow its `import`."
            )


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
def compile_model(source: Source, options: Options) -> Compiled:
    if is_program(source):
        from frontends import lustre

        _require_program_options(options)
        importer = Importer(options)
        cost = partial(node_cost, targets.resolve(options.target), policy_for(replace(options, choices={})))
        program = lustre.load(source, options.node, options.fix, importer, cost)
        program = with_outputs(program, options.only) if options.only else program
        compiled = compile_program(program, options, importer.half_weights)
        return _fitted(replace(compiled, quantized_imports=importer.quantized), options)
    if options.node:
        raise UsageError("--node has no meaning for a model: it chooses the main node of a .lus file.")
    model = frontends.load(os.fspath(source) if isinstance(source, os.PathLike) else source, import_options(options))
    return _fitted(compile_imported(model, options), options)


def compile_imported(imported: Model, options: Options) -> Compiled:
    watch(options, "import", imported)
    return _compiled(passes.run(passes.PASSES, Unit(options, imported, policy_for(options))), imported)


def compile_program(program: lus.Program, options: Options, half_weights: bool = False) -> Compiled:
    unit = Unit(options, _as_model(program), replace(policy_for(options), half_weights=half_weights))
    unit.streamed = Streamed(program, Plan(Mode.PROGRAM))
    watch(options, "import", unit.streamed)
    return _compiled(passes.run(passes.PROGRAM_PASSES, unit), None)


def recompile(old: Compiled, options: Options, reserved_flash: int = 0) -> Compiled:
    """The same nodes with other kernels, fitted anew to the budgets. Nothing is imported or calibrated again."""
    ordinary = _under(old, options, replace(policy_for(options), half_weights=old.half_weights))
    return _fitted(ordinary, options, reserved_flash)


def _fitted(ordinary: Compiled, options: Options, reserved_flash: int = 0) -> Compiled:
    again = partial(_under, ordinary, replace(options, dump_ir=None, verify_ir=False))
    compiled = fit(ordinary, options, again, reserved_flash)
    if compiled is not ordinary:
        watch(options, "fit", compiled.program)
    return compiled


def _under(old: Compiled, options: Options, policy: Policy) -> Compiled:
    may_hoist = not old.quantized and any(op.name == "scan" for op in old.model.graph.walk())
    if old.imported and may_hoist and policy.spends_memory != old.program.policy.spends_memory:
        return _compiled(passes.run(passes.PASSES, Unit(options, old.imported, policy)), old.imported)
    unit = Unit(options, old.model, policy)
    shifting = None if policy.makes_rings else old.shifting
    unit.streamed = shifting or old.streamed
    passes.run(passes.PASSES_FROM_RINGS if shifting else passes.PROGRAM_PASSES, unit)
    return replace(old, streamed=unit.streamed, machine=unit.machine, program=unit.program)


def as_program(compiled: Compiled) -> Compiled:
    """The same code, as if its nodes had been the source."""
    program = compiled.streamed.program
    streamed = Streamed(program, Plan(Mode.PROGRAM))
    return replace(compiled, model=_as_model(program), streamed=streamed, imported=None, shifting=None)


def _as_model(program: lus.Program) -> Model:
    """The main node stands for the model, so that whatever describes ports and layers serves both."""
    return Model(program.main.graph, [item.port for item in program.inputs], [item.port for item in program.outputs])


def _compiled(unit: Unit, imported: Model | None) -> Compiled:
    levels = unit.model, unit.streamed, unit.machine, unit.program
    return Compiled(
        *levels, unit.target, imported, unit.narrowed, unit.policy.half_weights, unit.quantized, shifting=unit.shifting
    )
