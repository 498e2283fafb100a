"""Chooses what one step of a model is, and builds the main node for it."""

import math
import shlex
from collections.abc import Iterator

from midlevel_tosa import dims
from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation
from midlevel_tosa.model import Model
from midlevel_tosa.ops.receptive_field import field_of
from midlevel_tosa.rewrite import inline, with_length
from reactive.lus import MAX_OUTPUTS, NodeBuilder, Program, StepPort
from reactive.streaming.attention.caches import growing_caches
from reactive.streaming.cached_node import cached_call_per_step
from reactive.streaming.caveats import too_short
from reactive.streaming.detection.state_clues import unreshaped
from reactive.streaming.detection.state_pairs import Pairs, detected_pairs, given_pairs
from reactive.streaming.detection.time_axis import Evidence, Time, find_time, unbounded_axes
from reactive.streaming.main_node import frame_per_step
from reactive.streaming.margins import margins_of
from reactive.streaming.memories import memories_of, with_feedback, without_variables
from reactive.streaming.plan import Mode, Plan, Streamed, StreamOptions
from reactive.streaming.reach import note_context
from reactive.streaming.timeline import NeedsWindow
from reactive.streaming.walk import WHOLE_LENGTH, holds_length


def to_program(model: Model, options: StreamOptions) -> Streamed:
    """Raises Refusal."""
    try:
        return _streamed(model, options)
    except NeedsWindow as refusal:
        is_fixed = all(value.type.is_static for value in model.graph.arguments)
        ways = ["fix the length with --input-shape"] * (not is_fixed) + ["leave out --continuous"] * options.continuous
        remedy = f"{' and '.join(ways).capitalize()}, so that it runs once per window. {refusal.alternative}"
        raise Refusal(refusal.problem, remedy.rstrip(), refusal.location) from None


def _streamed(model: Model, options: StreamOptions) -> Streamed:
    plan = Plan(Mode.ONE_CALL, max_context=options.max_context, compensates=options.compensates)
    if options.reset_each_window and model.variables:
        model = without_variables(model)
    if options.streaming and options.detect_state and (caches := growing_caches(model)):
        plan.mode = _adjusted(Mode.STATE_IO, model, None, options)
        program = cached_call_per_step(model, caches, options, plan)
        _require_fixed_sizes(program)
        plan.warnings += [too_short(model.shortest)] * (model.shortest.frames > 1)
        return Streamed(program, plan)
    time = find_time(model, options.time_axes) if options.streaming else None
    pairs = given_pairs(model, options.states)
    if options.streaming and options.detect_state and not options.knows_pairs:
        pairs |= detected_pairs(model, time, pairs, plan)
    plan.state_pairs = [(model.inputs[i].name, model.outputs[o].name) for i, o in sorted(pairs.items())]
    if len(set(pairs.values())) == len(model.outputs) > 0:
        raise Refusal("--state leaves the model without an output", "Export the new state a second time, as a result.")
    fed, pairs = with_feedback(model, pairs)
    if fed is not model and options.streaming:
        time = find_time(fed, options.time_axes)
    model = fed
    plan.mode = _adjusted(_mode(model, time, pairs), model, time, options)
    plan.hop = options.hop if plan.mode == Mode.HOPS else None
    by_frame = plan.mode not in (Mode.STATE_IO, Mode.ONE_CALL)
    if time and (by_frame or time.evidence == Evidence.UNBOUNDED):
        plan.time_axes = _by_name(model, time)
    if time and by_frame:
        plan.window = length if isinstance(length := _length(model, time), int) else None
        program = frame_per_step(model, time, pairs, plan, options.frames_per_step)
    else:
        program = _call_per_step(model, pairs, options.streaming)
    _require_fixed_sizes(program)
    if len(program.outputs) > MAX_OUTPUTS:
        problem = f"the model has {len(program.outputs)} outputs, over the limit of {MAX_OUTPUTS}"
        raise Refusal(problem, "Concatenate some of them, or export the model without those that you do not need.")
    plan.is_time_detected = bool(time and by_frame and time.evidence > Evidence.FREE_IN_THE_FILE)
    if options.streaming:
        plan.warnings += _doubts(model, time, plan.mode)
    if not by_frame:
        note_context(plan, [])
        lengths = [port.type.shape[port.time_axis] for port in program.inputs if port.time_axis is not None]
        if model.shortest.frames > min(lengths, default=1):
            plan.warnings.append(too_short(model.shortest))
    if model.variables and plan.mode != Mode.CONTINUOUS:
        (plan.warnings if _carries_over_windows(model) else plan.notes).append(
            "The file declares state of its own, which lasts from one step or window to the next. "
            "If the model should judge each window alone, add --reset-each-window."
        )
    return Streamed(program, plan)


def _doubts(model: Model, time: Time | None, mode: Mode) -> Iterator[str]:
    for index, rivals in time.rivals.items() if time and mode.by_frame else ():
        assert time
        name, others = model.inputs[index].label, " or ".join(map(str, rivals))
        yield (
            f"Axis {time.inputs[index]} of {name!r} is taken for time, but axis {others} could be time too. "
            f"Say which with --time-axis {shlex.quote(f'{name}={time.inputs[index]}')}."
        )
    if time and mode == Mode.CONTINUOUS and model.free_axes.items() & _by_name(model, time).items():
        yield (
            f"The file leaves the length free, but --continuous keeps every size that was worked out for "
            f"{_length(model, time)} frames. If the model rounds or pads its length, frames are lost or added. "
            "Leave out --continuous, and also --input-shape for an endless stream."
        )
    variables = model.graph.arguments[len(model.inputs) :]
    if mode != Mode.ONE_CALL or (variables and (not time or _keeps_frames(model, time))):
        return
    if time and time.evidence <= Evidence.GIVEN:
        return
    for port, value in zip(model.inputs, model.graph.arguments, strict=False):
        if sum(dim != 1 for dim in value.shape) > 1:
            yield (
                f"The model is not streamed: each step takes all of {port.label!r} {list(value.shape)}, since nothing "
                "shows which of its axes is time. Name one with --time-axis, or leave out --streaming."
            )
            return


def _by_name(model: Model, time: Time) -> dict[str, int]:
    return {model.inputs[index].name: axis for index, axis in time.inputs.items()}


def _carries_over_windows(model: Model) -> bool:
    """Whether a variable starts a recurrence over a whole window. Converters do that to classifiers."""
    variables = model.graph.arguments[len(model.inputs) :]
    scans = [op for op in model.graph.ops if op.name == "scan" and isinstance(op.attrs["length"], int)]
    return any(unreshaped(first) in variables for op in scans for first in op.operands[: op.attrs["carries"]])


def _keeps_frames(model: Model, time: Time) -> bool:
    return any(time.axis_of(value) is not None for value in model.graph.arguments[len(model.inputs) :])


def _mode(model: Model, time: Time | None, pairs: Pairs) -> Mode:
    if time and time.evidence == Evidence.UNBOUNDED:
        return Mode.STATE_IO if pairs and _state_holds_the_past(model, pairs) else Mode.UNBOUNDED
    if pairs:
        return Mode.STATE_IO
    if time is None or _length(model, time) <= 1:
        return Mode.ONE_CALL
    if not model.variables or time.evidence == Evidence.GIVEN:
        return Mode.WINDOWS
    return Mode.WINDOWS if time.is_recurrent and not _keeps_frames(model, time) else Mode.ONE_CALL


def _adjusted(mode: Mode, model: Model, time: Time | None, options: StreamOptions) -> Mode:
    """The mode that the options ask for, where the model allows it."""
    flags = {"--hop": options.hop, "--continuous": options.continuous, "--frames-per-step": options.frames_per_step > 1}
    flag = next((flag for flag, given in flags.items() if given), None)
    if flag and mode in (Mode.STATE_IO, Mode.ONE_CALL):
        problem = f"one step of this model is one call of it, so {flag} does not apply"
        way_out = (
            "turn off the feedback with --no-state" if mode == Mode.STATE_IO else "name a time axis with --time-axis"
        )
        raise Refusal(problem, f"Leave the flag out, or {way_out}.")
    if options.hop and mode == Mode.UNBOUNDED:
        raise Refusal("--hop slides a window, but the time axis is unbounded", "Fix its length with --input-shape.")
    if options.hop and model.variables:
        problem = (
            "the file declares state that lasts from one window to the next, which overlapping windows cannot share"
        )
        raise Refusal(problem, "Add --reset-each-window to judge each window alone.")
    if options.hop and time and options.hop != _length(model, time):
        return Mode.HOPS
    return Mode.CONTINUOUS if options.continuous and mode == Mode.WINDOWS else mode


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
        elif any(_reaches_past_the_ends(op, axis) for x in op.operands for axis in unbounded_axes(x)):
            return False
        if stateful.intersection(op.operands):
            stateful.update(op.results)
    return True


def _reaches_past_the_ends(op: Operation, axis: int) -> bool:
    if field := field_of(op, axis):
        return bool(field.before or field.after)
    if op.name == "concat":
        return op.attrs["axis"] == axis and margins_of(op) is not None
    if op.name == "pad":
        return bool(op.attrs["padding"][axis] != (0, 0))
    return op.name == "reverse" and op.attrs["axis"] == axis


def _call_per_step(model: Model, pairs: Pairs, streaming: bool) -> Program:
    source = graph = model.graph
    for port, value in zip(model.inputs, source.arguments, strict=False):
        if not value.type.is_static and not streaming:
            problem = f"the input {port.name!r} of shape {list(value.shape)} has an unbounded axis"
            raise Refusal(problem, "Fix its length with --input-shape, or take one frame at a time with --streaming.")
    if not all(value.type.is_static for value in source.arguments):
        graph = with_length(source, _shortest_call(source))
    b, memories = NodeBuilder(), list(memories_of(model, pairs))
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
    frames = math.lcm(*map(dims.period_of, lengths))
    for result in graph.results:
        if result.op and any(isinstance(dim, Length) and dim.at(frames) != dim.rate * frames for dim in result.shape):
            problem = "its result loses or gains frames at the edge of each call, whatever the state holds"
            raise Refusal(problem, "Fix the length of one call with --input-shape.", result.op.location)
    return frames


def _require_fixed_sizes(program: Program) -> None:
    for op in (op for node in program.nodes() for op in node.graph.walk()):
        if isinstance(op.attrs.get("length"), Length) or any(
            holds_length(value) or not value.type.is_static for value in op.results
        ):
            raise NeedsWindow(WHOLE_LENGTH, location=op.location)
