"""The main node of a model whose past and present ports grow. A step is one call, and those ports are gone."""

from midlevel_tosa.dims import Length, T, resolve
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import TensorType, Value
from midlevel_tosa.model import Model, Port
from midlevel_tosa.positions import tables
from reactive.lus import NodeBuilder, Pacing, Program, StepPort
from reactive.streaming.attention.caches import CachedCall, Caches
from reactive.streaming.detection.state_pairs import Pairs, detected_pairs, given_pairs
from reactive.streaming.detection.time_axis import unbounded_axes
from reactive.streaming.memories import memories_of
from reactive.streaming.plan import Plan, StreamOptions
from reactive.streaming.reach import last_frame, note_context


def cached_call_per_step(model: Model, caches: Caches, options: StreamOptions, plan: Plan) -> Program:
    """Any other state, such as a convolution's, is fed back as usual."""
    if not plan.max_context:
        problem = "its cache grows with each call, and an endless one does not fit in static memory"
        raise Refusal(problem, "Keep the last N frames with --max-context N.", caches.appends[0].location)
    graph, b, pairs = model.graph, NodeBuilder(), all_pairs(model, caches, options, plan)
    ports = list(zip(model.inputs, graph.arguments, strict=False))
    plan.caches = {port.name: axes[0] for port, x in ports if (axes := unbounded_axes(x))}
    note_context(plan, [plan.max_context // caches.chunk])
    memories = list(memories_of(model, {i: o for i, o in pairs.items() if i not in caches.pairs}))
    held = {i: b.fby(b.const(initial), name=name) for i, _, name, initial in memories}
    given = {
        i: b.argument(_new_part(port, x, caches), port.name) for i, (port, x) in enumerate(ports) if i not in pairs
    }
    if not (outputs := [o for o in range(len(model.outputs)) if o not in pairs.values()]):
        raise Refusal("the model has no output but its caches", "Export its result too.")
    arguments = {graph.arguments[i]: value for i, value in (given | held).items()}
    wanted = [graph.results[o] for o in (*outputs, *(o for _, o, _, _ in memories))]
    results = CachedCall(b, caches, plan.max_context).run(graph, arguments, wanted)
    for (i, _, _, _), new in zip(memories, results[len(outputs) :], strict=True):
        b.feed(held[i], b.reshape(new, held[i].shape))
    # A table's reach is the longest past, which the last step starts from.
    steps = [(frames // caches.chunk + 1, where) for frames, where in tables(graph)]
    return Program(
        b.node("main", results[: len(outputs)]),
        [StepPort(model.inputs[i], value.type) for i, value in given.items()],
        [StepPort(model.outputs[o], value.type) for o, value in zip(outputs, results, strict=False)],
        Pacing(max_frames=last_frame(plan, steps)),
    )


def all_pairs(model: Model, caches: Caches, options: StreamOptions, plan: Plan) -> Pairs:
    growing = {(model.inputs[i].name, model.outputs[o].name) for i, o in caches.pairs.items()}
    pairs = given_pairs(model, tuple(pair for pair in options.states if pair not in growing)) | caches.pairs
    if not options.knows_pairs:
        pairs |= detected_pairs(model, None, pairs, plan)
    plan.state_pairs = [(model.inputs[i].name, model.outputs[o].name) for i, o in sorted(pairs.items())]
    plan.state_reasons |= {name: "the output is the input and the new frames" for name, _ in growing}
    return pairs


def _new_part(port: Port, x: Value, caches: Caches) -> TensorType:
    if [dim for dim in x.shape if isinstance(dim, Length)] not in ([], [T + caches.chunk]):
        problem = f"the input {port.name!r} of shape {list(x.shape)} is no cache, but has a free length"
        raise Refusal(problem, "Fix it with --input-shape.")
    return TensorType(x.dtype, resolve(x.shape, 0))
