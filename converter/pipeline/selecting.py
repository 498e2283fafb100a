"""`--only` for a Lustre program, and for whatever looks at a model as it was imported."""

from collections.abc import Sequence
from dataclasses import replace

from converter.pipeline.compiled import Compiled
from frontends.outputs import named
from midlevel_tosa.ir import ancestors
from midlevel_tosa.model import Model
from reactive.lus import Program


def with_outputs(program: Program, names: Sequence[str]) -> Program:
    """Every equation stays, since it may settle another's clock. The normal form drops those that are not needed."""
    kept, count = named([port.port for port in program.outputs], names), len(program.outputs)
    graph, masked = program.main.graph, program.pacing.masked
    masks = {kept.index(index): count + place for place, index in enumerate(masked) if index in kept}
    results = [graph.results[i] for i in (*kept, *masks.values())] + graph.results[count + len(masked) :]
    return replace(
        program,
        main=replace(program.main, graph=replace(graph, results=results)),
        outputs=[program.outputs[i] for i in kept],
        pacing=replace(program.pacing, masked=tuple(masks)),
    )


def imported_part(compiled: Compiled) -> Model | None:
    """The imported model without the layers that were dropped. It is to be read: its graph lacks some results."""
    if not (model := compiled.imported) or not (dropped := compiled.dropped_outputs):
        return model
    graph, kept = model.graph, {variable.name for variable in compiled.model.variables}
    is_kept = [port.name not in dropped for port in model.outputs] + [x.name in kept for x in model.variables]
    needed = ancestors([result for result, stays in zip(graph.results, is_kept, strict=True) if stays])
    unneeded = {value for op in graph.ops for value in op.results} - needed
    # Equal operations are merged, so a dropped layer may have lent one, such as a transpose, to a layer that stays.
    gone = {x.location for x in model.layers if x.value in unneeded}
    gone -= {x.location for x in model.layers if x.value in needed}
    ops = [op for op in graph.ops if needed.intersection(op.results) and op.location not in gone]
    locations = {op.location for op in ops}
    return replace(model, graph=replace(graph, ops=ops), layers=[x for x in model.layers if x.location in locations])
