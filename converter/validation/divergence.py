"""Compares each layer's result with the source runtime's, to find where an error starts.

The model is compiled again with some layers' results as further outputs, and streamed in the same way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from converter.artifacts.bundle import naming_file
from converter.execution.runners import runners_for
from converter.execution.signals import Inputs
from converter.pipeline import compile_imported
from converter.pipeline.selecting import imported_part
from converter.result import Conversion
from converter.validation.comparing import difference, expectation, given_frames
from converter.validation.quantized import typical_workload
from converter.validation.references import Reference, reference_for, tap_name
from converter.validation.workload import Trial, nudged, replayed, trials_for
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.model import LayerResult, Model, Port
from reactive.lus import MAX_OUTPUTS


@dataclass(frozen=True)
class LayerError:
    layer: str
    """As `str(op.location)` gives it."""
    error: float | None
    """The largest difference as a share of the layer's peak. None if it is not finite."""
    frame: int | None
    """The first of the layer's own frames that is beyond `check`'s tolerance, counted from 1, if any is."""


def layer_errors(
    conversion: Conversion, *, inputs: Inputs | None = None, frames: int | None = None, seed: int = 0, streams: int = 1
) -> list[LayerError]:
    """For the first back end, on the inputs that `check` would use, in the order in which the layers run.

    A layer is left out if either side cannot show its result, as inside a loop.
    For a quantized model these are the float conversion's errors; `quantization_errors` has the integers'.
    """
    with naming_file(conversion.source):
        if conversion.compiled.quantized:
            wide = conversion.widened()
            trials = typical_workload(conversion, wide, reference_for(wide), inputs, frames, seed, streams).trials
            conversion = wide
        else:
            trials = trials_for(conversion, reference_for(conversion), inputs, frames, seed, streams).trials
        by_layer: dict[str, list[LayerError]] = {}
        for found in _result_errors(conversion, trials, seed):
            by_layer.setdefault(found.layer, []).append(found)
    return [_worst(results) for results in by_layer.values()]


def first_divergence(conversion: Conversion, trials: Sequence[Trial], seed: int) -> LayerError | None:
    return next((found for found in _result_errors(conversion, trials, seed) if found.frame), None)


def _worst(results: list[LayerError]) -> LayerError:
    errors = [result.error for result in results if result.error is not None]
    frame = min((result.frame for result in results if result.frame), default=None)
    return LayerError(results[0].layer, max(errors) if len(errors) == len(results) else None, frame)


def _result_errors(conversion: Conversion, trials: Sequence[Trial], seed: int) -> Iterator[LayerError]:
    model = conversion.compiled.imported
    if model is None or (room := MAX_OUTPUTS - len(conversion.compiled.machine.outputs)) < 1:
        return
    results = _computed_results(imported_part(conversion.compiled) or model)
    for start in range(0, len(results), room):
        batch = results[start : start + room]
        reference = reference_for(conversion, taps=[result.key for result in batch])
        seen = replayed(conversion, reference, trials)
        others = nudged(conversion, reference, trials, seed) if reference.rounding else []
        shown = seen[0].calls[0].results
        batch = [x for x in batch if tap_name(x.key) in shown and shown[tap_name(x.key)].dtype == x.value.dtype]
        for part, tapped in _compilable(conversion, model, batch):
            yield from _compare(tapped, part, reference, seen, others)


def _compare(
    tapped: Conversion, results: list[LayerResult], reference: Reference, trials: list[Trial], others: list[Trial]
) -> Iterator[LayerError]:
    compiled = tapped.compiled
    runs = runners_for(tapped)[0].run([trial.ticks for trial in trials])
    for index, result in enumerate(results, len(compiled.machine.outputs) - len(results)):
        expected = expectation(compiled, compiled.machine.outputs[index], reference, trials, others)
        found = difference(given_frames(compiled, index, runs), expected)
        if found.frame or not found.problem:  # otherwise the two sides do not line up, and no value was compared
            yield LayerError(str(result.location), found.error, found.frame)


def _computed_results(model: Model) -> list[LayerResult]:
    """Those that depend on the inputs, and whose key names only them."""
    varying, counts = set(model.graph.arguments), Counter(result.key for result in model.layers)
    for op in _in_order([result.value for result in model.layers]):
        if varying.intersection(op.operands):
            varying.update(op.results)
    return [x for x in model.layers if x.value.op and x.value in varying and counts[x.key] == 1]


def _compilable(
    conversion: Conversion, model: Model, results: list[LayerResult]
) -> Iterator[tuple[list[LayerResult], Conversion]]:
    """Halves the list until each part streams as the model does. A result that never does is dropped."""
    if results and (tapped := _tapped(conversion, model, results)):
        yield results, tapped
    elif len(results) > 1:
        yield from _compilable(conversion, model, results[: len(results) // 2])
        yield from _compilable(conversion, model, results[len(results) // 2 :])


def _tapped(conversion: Conversion, model: Model, results: list[LayerResult]) -> Conversion | None:
    old, count = conversion.compiled, len(model.outputs)
    values = [*model.graph.results[:count], *(x.value for x in results), *model.graph.results[count:]]
    graph = Graph(model.graph.arguments, _in_order(values), values)
    model = replace(model, graph=graph, outputs=[*model.outputs, *(Port(tap_name(x.key)) for x in results)])
    plan, only = old.streamed.plan, conversion.options.only
    pairs = dict(plan.state_pairs + plan.dropped_pairs)  # a further output must not be taken for state
    only = only and (*only, *(port.name for port in model.outputs[count:]))
    options = replace(conversion.options, state=pairs, no_state=True, self_test=False, only=only)
    options = replace(options, max_ram=None, max_flash=None)
    try:
        new = compile_imported(model, options)
    except Refusal:
        return None
    alike = (new.streamed.plan.mode, new.machine.inputs) == (old.streamed.plan.mode, old.machine.inputs)
    return Conversion(conversion.source, options, new) if alike else None


def _in_order(values: Sequence[Value]) -> list[Operation]:
    """All that computes the values. The imported graph lacks some of it, where the next layer saw through a result."""
    done: dict[Operation, None] = {}
    stack = [value.op for value in reversed(values) if value.op]
    while stack:
        if waiting := [x.op for x in stack[-1].operands if x.op and x.op not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
