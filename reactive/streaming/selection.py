"""`--only`: a model with some of its outputs, and with the state that those need.

    y, z, h_out, g_out = model(x, h_in, g_in)       y reads h_in, and only z reads g_in
    y, h_out = model(x, h_in)                       with --only y

The pairs are found first, on the whole model. With fewer outputs, the evidence for them would be another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Value, ancestors
from midlevel_tosa.model import Model
from reactive.streaming.attention.caches import growing_caches
from reactive.streaming.cached_node import all_pairs
from reactive.streaming.detection.state_pairs import Pairs, detected_pairs, given_pairs
from reactive.streaming.detection.time_axis import find_time
from reactive.streaming.plan import Mode, Plan, Streamed, StreamOptions
from reactive.streaming.program import to_program


@dataclass(frozen=True)
class Selection:
    model: Model
    states: tuple[tuple[str, str], ...]
    """Its pairs. An output that is state and was also asked for is there twice, and the copy is fed back."""
    plan: Plan
    """What was found of the whole model's pairs."""

    def streamed(self, model: Model, options: StreamOptions) -> Streamed:
        """`model` is this one, after any further passes."""
        streamed = to_program(model, replace(options, states=self.states, knows_pairs=True))
        own, found = streamed.plan, self.plan
        own.state_pairs, own.dropped_pairs, own.state_reasons = (
            found.state_pairs,
            found.dropped_pairs,
            found.state_reasons,
        )
        own.notes[:0], own.warnings[:0] = found.notes, found.warnings
        return streamed


def select(model: Model, outputs: Sequence[int], options: StreamOptions) -> Selection:
    graph, plan = model.graph, Plan(Mode.ONE_CALL)
    pairs = _pairs(model, options, plan)
    variables = {len(model.inputs) + k: len(model.outputs) + k for k in range(len(model.variables))}
    needed = _needed(graph, outputs, pairs | variables)
    live = {i for i, argument in enumerate(graph.arguments) if argument in needed}
    named = {i: (model.inputs[i].name, model.outputs[o].name) for i, o in sorted(pairs.items())}
    plan.state_pairs = [pair for i, pair in named.items() if i in live]
    plan.dropped_pairs = [pair for i, pair in named.items() if i not in live]

    # A doubt about a pair quotes its input, and matters only if that is still read.
    quoted = {i: repr(port.label) for i, port in enumerate(model.inputs)}
    concerned = {text: {i for i, label in quoted.items() if label in text} for text in plan.warnings}
    plan.warnings = [text for text, ports in concerned.items() if not ports or ports & live]

    inputs = [i for i in range(len(model.inputs)) if i in live or i not in pairs]
    if unread := ", ".join(repr(model.inputs[i].label) for i in inputs if i not in live):
        plan.notes.append(f"The outputs that are left do not read {unread}. To take an input out, give it to --fix.")
    fed = {}
    for i, o in sorted(pairs.items()):
        port = model.outputs[o]
        if o in outputs and not graph.results[o].type.is_static:
            raise Refusal(f"the output {port.label!r} is a cache that grows", "Leave it out of --only.")
        if i in live:
            fed[o] = replace(port, name=f"{port.name}, fed back", signature_name=None) if o in outputs else port
    kept = [i for i in variables if i in live]
    smaller = Graph(
        [graph.arguments[i] for i in (*inputs, *kept)],
        [op for op in graph.ops if not op.results or needed.intersection(op.results)],
        [graph.results[o] for o in (*outputs, *fed, *(variables[i] for i in kept))],
    )
    selected = replace(
        model,
        graph=smaller,
        inputs=[model.inputs[i] for i in inputs],
        outputs=[*(model.outputs[o] for o in outputs), *fed.values()],
        variables=[model.variables[i - len(model.inputs)] for i in kept],
    )
    return Selection(selected, tuple((model.inputs[i].name, fed[o].name) for i, o in pairs.items() if i in live), plan)


def _pairs(model: Model, options: StreamOptions, plan: Plan) -> Pairs:
    if not (options.streaming and options.detect_state):
        return given_pairs(model, options.states)
    if caches := growing_caches(model):
        return all_pairs(model, caches, options, plan)
    pairs = given_pairs(model, options.states)
    return pairs | detected_pairs(model, find_time(model, options.time_axes), pairs, plan)


def _needed(graph: Graph, outputs: Sequence[int], memories: Pairs) -> set[Value]:
    """What the results at these positions are computed from, in this call and in earlier ones."""
    earlier = {graph.arguments[i]: [graph.results[o]] for i, o in memories.items()}
    effects = [x for op in graph.ops if not op.results for x in op.operands]
    roots = [*(graph.results[o] for o in outputs), *effects]
    return ancestors(roots, lambda x: x.op.operands if x.op else earlier.get(x, []))
