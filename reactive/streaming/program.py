"""Chooses what one step of a model is, and builds the main node for it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.dims import Length, T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, Graph, Operation, Value, ancestors
from midlevel_tosa.model import Model
from midlevel_tosa.ops.window import WINDOW_OPS, windows
from midlevel_tosa.rewrite import inline, with_length
from reactive.lus import NodeBuilder, Program
from reactive.machine import StepPort
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.plan import Mode, Plan, Streamed, StreamOptions
from reactive.streaming.rules import RULES
from reactive.streaming.state_pairs import Pairs, detected_pairs, given_pairs, unreshaped
from reactive.streaming.time_axis import Evidence, Time, find_time, unbounded_axes
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Walk

_Memory: TypeAlias = tuple[int, int, str, Array]
"""What lasts between calls: its place among the arguments and among the results, its name, and its first value."""


def to_program(model: Model, options: StreamOptions) -> Streamed:
    """Raises Refusal."""
    plan = Plan(Mode.ONE_CALL)
    time = find_time(model, options.time_axes) if options.streaming else None
    pairs = given_pairs(model, options.states)
    if options.streaming and options.detect_state:
        pairs |= detected_pairs(model, time, pairs, plan.notes)
    plan.state_pairs = [(model.inputs[i].name, model.outputs[o].name) for i, o in sorted(pairs.items())]
    if len(set(pairs.values())) == len(model.outputs) > 0:
        raise Refusal("--state leaves the model without an output", "Export the new state a second time, as a result.")
    plan.mode = _mode(model, time, pairs)
    if time and (plan.mode in (Mode.UNBOUNDED, Mode.WINDOWS) or time.evidence == Evidence.UNBOUNDED):
        plan.time_axes = {model.inputs[index].name: axis for index, axis in time.inputs.items()}
    if time and plan.mode in (Mode.UNBOUNDED, Mode.WINDOWS):
        program = _frame_per_step(model, time, pairs, plan)
    else:
        program = _call_per_step(model, pairs, options.streaming)
    _require_fixed_sizes(program)
    if model.variables:
        plan.notes.append(
            "The file declares state of its own, which lasts from one step or window to the next. "
            "If the model should judge each window alone, call reset before each."
        )
    return Streamed(program, plan)


def _mode(model: Model, time: Time | None, pairs: Pairs) -> Mode:
    if time and time.evidence == Evidence.UNBOUNDED:
        return Mode.STATE_IO if pairs and _state_holds_the_past(model, pairs) else Mode.UNBOUNDED
    if pairs:
        return Mode.STATE_IO
    if time is None or _length(model, time) <= 1:
        return Mode.ONE_CALL
    variables = model.graph.arguments[len(model.inputs) :]
    keeps_frames = time.evidence > Evidence.RECURRENCE or any(time.axis_of(value) is not None for value in variables)
    return Mode.ONE_CALL if variables and keeps_frames and time.evidence != Evidence.GIVEN else Mode.WINDOWS


def _length(model: Model, time: Time) -> dims.Dim:
    index, axis = next(iter(time.inputs.items()))
    return model.graph.arguments[index].shape[axis]


def _state_holds_the_past(model: Model, pairs: Pairs) -> bool:
    """False if some layer would start afresh on each call. Calling such a model on single frames gives nonsense."""
    graph = model.graph
    stateful = {*(graph.arguments[i] for i in pairs), *graph.arguments[len(model.inputs) :]}
    for op in graph.ops:
        if op.name == "scan" and isinstance(op.attrs["length"], Length):
            if op.attrs["reverse"] or not stateful.issuperset(op.operands[: op.attrs["carries"]]):
                return False
        elif op.operands and any(_reaches_past_the_ends(op, axis) for axis in unbounded_axes(op.operands[0])):
            return False
        if stateful.intersection(op.operands):
            stateful.update(op.results)
    return True


def _reaches_past_the_ends(op: Operation, axis: int) -> bool:
    if op.name in WINDOW_OPS and axis in (1, 2):
        window = windows(op)[axis - 1]
        return bool(window.before or window.after)
    if op.name == "pad":
        return bool(op.attrs["padding"][axis] != (0, 0))
    return op.name == "reverse" and op.attrs["axis"] == axis


def _memories(model: Model, pairs: Pairs) -> Iterator[_Memory]:
    for i, o in sorted(pairs.items()):
        port, held = model.inputs[i], model.graph.arguments[i]
        yield i, o, port.name, np.full(held.type.static_shape, port.zero_point or 0, held.dtype)
    for index, variable in enumerate(model.variables):
        yield len(model.inputs) + index, len(model.outputs) + index, variable.name, variable.initial


def _call_per_step(model: Model, pairs: Pairs, streaming: bool) -> Program:
    source = graph = model.graph
    for port, value in zip(model.inputs, source.arguments, strict=False):
        if not value.type.is_static and not streaming:
            problem = f"the input {port.name!r} of shape {list(value.shape)} has an unbounded axis"
            raise Refusal(problem, "Fix its length with --input-shape, or take one frame at a time with --streaming.")
    if not all(value.type.is_static for value in source.arguments):
        graph = with_length(source, _shortest_call(source))
    b, memories = NodeBuilder(), list(_memories(model, pairs))
    held = {i: b.fby(b.const(initial), name=name) for i, _, name, initial in memories}
    arguments = [held.get(i) or b.argument(value.type, model.inputs[i].name) for i, value in enumerate(graph.arguments)]
    results = inline(b, graph, arguments)
    for i, o, _, _ in memories:
        b.feed(held[i], b.reshape(results[o], held[i].shape))

    def ports(kept: list[int], side: int) -> list[StepPort]:
        names, old, new = ((model.inputs, source.arguments, arguments), (model.outputs, source.results, results))[side]
        return [StepPort(names[i], new[i].type, next(iter(unbounded_axes(old[i])), None)) for i in kept]

    inputs = [i for i in range(len(model.inputs)) if i not in pairs]
    outputs = [o for o in range(len(model.outputs)) if o not in pairs.values()]
    return Program(b.node("main", [results[o] for o in outputs]), ports(inputs, 0), ports(outputs, 1))


def _shortest_call(graph: Graph) -> int:
    """The fewest frames that make whole strides. Calls of that length must lose no frame between them."""
    lengths = [dim for op in graph.ops for value in op.results for dim in value.shape if isinstance(dim, Length)]
    frames = math.lcm(*(dim.rate.denominator for dim in lengths))
    for result in graph.results:
        if result.op and any(isinstance(dim, Length) and dim.at(frames) != dim.rate * frames for dim in result.shape):
            problem = "its result loses or gains frames at the edge of each call, whatever the state holds"
            raise Refusal(problem, "Fix the length of one call with --input-shape.", result.op.location)
    return frames


def _frame_per_step(model: Model, time: Time, pairs: Pairs, plan: Plan) -> Program:
    graph, b, length = model.graph, NodeBuilder(), _length(model, time)
    window = plan.window = length if isinstance(length, int) else None
    timeline, memories = Timeline(b, window), list(_memories(model, pairs))
    labels: dict[int, Label] = {}
    inputs = []
    for index, (port, old) in enumerate(zip(model.inputs, graph.arguments, strict=False)):
        if index in pairs:
            continue
        axis = time.inputs.get(index)
        if axis is not None and not timeline.spans(old.shape[axis]):
            problem = f"the input {port.name!r} has {old.shape[axis]} frames where the stream has {T}"
            raise Refusal(problem, "Give all inputs one length with --input-shape.")
        value = b.argument(old.type if axis is None else old.type.with_dim(axis, 1), port.name)
        labels[index] = Static(value) if axis is None else Stream(value, axis, length)
        inputs.append(StepPort(port, value.type, axis))
        if axis is None:
            scope = "window" if window else "stream"
            plan.notes.append(
                f"The input {port.name!r} has no time axis: give it one value on every tick of a {scope}."
            )

    # An endless stream is one call of the model, so its memories are read once and never written.
    for i, _, name, initial in memories:
        labels[i] = Static(b.fby(b.const(initial), name=name) if window else b.const(initial))
    walk = Walk(timeline, RULES, _lasting_scans(b, graph, memories))
    results = walk.run(graph, [labels[index] for index in range(len(graph.arguments))])
    for i, o, _, _ in memories:
        if last := timeline.last_tick:
            held = labels[i].value
            b.feed(held, b.merge(last, timeline.whole(results[o]), b.when(last, held, False)))

    outputs = [
        _output(timeline, StepPort(port, old.type, time.axis_of(old)), label)
        for o, (port, old, label) in enumerate(zip(model.outputs, graph.results, results, strict=False))
        if o not in pairs.values()
    ]
    if walk.buffered:
        first = walk.buffered[0]
        where = str(first.location or f"the {first.name} operation")
        plan.notes.append(f"The input of {where} is buffered: it and what follows run once per window.")
    return Program(b.node("main", [value for value, _ in outputs]), inputs, [port for _, port in outputs])


def _lasting_scans(b: NodeBuilder, graph: Graph, memories: list[_Memory]) -> dict[Operation, list[Value]]:
    """Scans whose carries all start from variables and end in the same ones, with the carries' first values.

    Such a scan just goes on, and the variables' own copies are dropped unless something else reads them.
    """
    variables = {(graph.arguments[i], unreshaped(graph.results[o])): initial for i, o, _, initial in memories}
    lasting = {}
    for op in graph.ops:
        carries = op.operands[: op.attrs["carries"]] if op.name == "scan" else []
        loops = [(unreshaped(carry), last) for carry, last in zip(carries, op.results, strict=False)]
        if loops and all(loop in variables for loop in loops):
            lasting[op] = [b.reshape(b.const(variables[loop]), loop[1].shape) for loop in loops]
    return lasting


def _output(timeline: Timeline, port: StepPort, label: Label) -> tuple[Value, StepPort]:
    """`port` describes the model's own output, and is adjusted to one step."""
    window = timeline.window or 1
    if isinstance(label, Static) and port.time_axis is not None and timeline.spans(port.type.shape[port.time_axis]):
        label = Stream(timeline.frame(label.value, port.time_axis), port.time_axis, port.type.shape[port.time_axis])
    if isinstance(label, Stream):
        timing = {"period": label.period, "first_tick": label.offset + 1}
        return label.value, StepPort(port.port, label.value.type, label.axis, **timing)
    if isinstance(label, Final):
        # One that folded to a constant has no clock of its own.
        clocked = any(value.made_by("lus.when") for value in ancestors([label.value]))
        value = label.value if clocked else timeline.final(label.value).value
        return value, replace(port, period=window, first_tick=window)
    return timeline.sampled(label.value, timeline.first_tick), replace(port, period=window)


def _require_fixed_sizes(program: Program) -> None:
    for op in (op for node in program.nodes() for op in node.graph.walk()):
        symbolic = op.name == "const" and op.attrs["value"].dtype == object
        if (
            symbolic
            or isinstance(op.attrs.get("length"), Length)
            or not all(value.type.is_static for value in op.results)
        ):
            problem = "it needs the stream's whole length, which lies in the future"
            raise Refusal(problem, "Fix the length with --input-shape, so that it runs on windows.", op.location)
