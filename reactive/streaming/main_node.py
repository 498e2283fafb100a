"""The main node of a model that takes one frame per tick.

Its inputs become streams, the walk labels everything that is computed from them, and each result becomes an output on
its own clock. What the model itself carries from call to call is a `fby` that changes on each window's last tick.
"""

from dataclasses import replace

from midlevel_tosa import limits
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import ancestors
from midlevel_tosa.model import Model
from midlevel_tosa.ops.control import CONDITION
from midlevel_tosa.positions import reach_of_slices, tables
from reactive.lus import NodeBuilder, Pacing, Program, StepPort
from reactive.streaming import caveats
from reactive.streaming.detection.state_pairs import Pairs
from reactive.streaming.detection.time_axis import Time
from reactive.streaming.hops import HopWalk
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.memories import lasting_scans, memories_of
from reactive.streaming.outputs import Output, output
from reactive.streaming.plan import Mode, Plan
from reactive.streaming.reach import last_frame, note_context
from reactive.streaming.rules import RULES
from reactive.streaming.ticks import Arrival, Ticks
from reactive.streaming.timeline import NeedsWindow, Timeline
from reactive.streaming.walk import Walk


def frame_per_step(model: Model, time: Time, pairs: Pairs, plan: Plan, frames_per_step: int) -> Program:
    """The clocks depend on the length of the drain, which only a first walk can tell."""
    node = _MainBuilder(model, time, pairs, plan, frames_per_step, drain=0)
    if node.drain:
        node = _MainBuilder(model, time, pairs, plan, frames_per_step, node.drain)
    plan.notes += node.notes
    plan.warnings += node.warnings
    plan.drain = node.drain
    note_context(plan, node.cuts)
    caveats.add(plan, model, node.walk.labels)
    ends = node.walk.timeline.limits
    if ends and plan.mode == Mode.CONTINUOUS:
        raise NeedsWindow("its mask or bias is stored for each position in the window", location=ends[0][1])
    most = last_frame(plan, [*tables(model.graph, node.tabulated), *ends]) if plan.mode == Mode.UNBOUNDED else 0
    counts = [plan.exact_frames, reach_of_slices(ancestors(model.graph.results))]
    plan.exact_frames = min((count for count in counts if count is not None), default=None)
    return replace(node.program, pacing=replace(node.program.pacing, max_frames=most))


class _MainBuilder:
    def __init__(self, model: Model, time: Time, pairs: Pairs, plan: Plan, frames_per_step: int, drain: int) -> None:
        graph, b, memories = model.graph, NodeBuilder(), list(memories_of(model, pairs))
        line = Timeline(b, plan.window if plan.mode == Mode.WINDOWS else None, drain, plan.compensates)
        self.walk = (
            HopWalk(line, RULES, plan.window, plan.hop)
            if plan.window and plan.hop
            else Walk(line, RULES, lasting_scans(b, graph, memories), finds_margins=True, context=plan.max_context)
        )
        self.frames_per_step = frames_per_step
        self.notes: list[str] = []
        ports = [
            (i, StepPort(port, graph.arguments[i].type, time.inputs.get(i))) for i, port in enumerate(model.inputs)
        ]
        inputs = {i: self._input(port, plan.window) for i, port in ports if i not in pairs}
        labels = {i: label for i, (label, _) in inputs.items()}
        if line.has_frame:
            b.define(line.has_frame, b.argument(CONDITION, "has_frame"))
        # An endless stream is one call of the model, so its memories are read once and never written.
        for i, _, name, initial in memories:
            labels[i] = Static(b.fby(b.const(initial), name=name) if line.window else b.const(initial))
        results = self.walk.run(graph, [labels[index] for index in range(len(graph.arguments))])

        outputs = [
            output(self.walk, StepPort(port, old.type, time.axis_of(old)), self.walk.result(label), frames_per_step)
            for o, (port, old, label) in enumerate(zip(model.outputs, graph.results, results, strict=False))
            if o not in pairs.values()
        ]
        for item in outputs:
            self._check_size(item.port)
        self.drain = max(0, *(item.ticks.slack for item in outputs))
        for i, o, _, _ in memories if line.window else []:
            self.drain = max(self.drain, line.once(self.walk.delays.known_at(results[o])).slack)
            last, held = line.once(line.ticks_per_window - 1), labels[i].value
            new, clock = b.reshape(self.walk.delays.whole(results[o], last), held.shape), line.clock(last)
            b.feed(held, b.merge(clock, new, b.when(clock, held, False)) if clock else new)

        masks = {index: item.frames for index, item in enumerate(outputs) if item.frames}
        values = [*(item.value for item in outputs), *masks.values(), *([line.is_draining] if drain else [])]
        any_count = frames_per_step > 1 and self._fit_any_start(outputs)
        pacing = Pacing(frames_per_step, drain > 0, line.has_frame is not None, tuple(masks), any_count=any_count)
        steps = [port for _, port in inputs.values()]
        self.program = Program(b.node("main", values), steps, [item.port for item in outputs], pacing)
        layers = self.walk.pairs.layers if self.walk.pairs else None
        self.warnings = [*dict.fromkeys(line.warnings)] + (layers.warnings if layers else [])
        self.cuts, self.tabulated = (layers.cuts, layers.tabulated) if layers else ([], set())
        needed = ancestors(values)
        if first := next((op for op, made in self.walk.buffered if needed.intersection(made)), None):
            where = str(first.location or f"the {first.name} operation")
            self.warnings.append(f"The input of {where} is buffered: it and what follows run once per window.")
        elif line.window and not self.warnings:
            self.warnings += caveats.late_pieces(graph, self.walk.labels)

    def _fit_any_start(self, outputs: list[Output]) -> bool:
        tight = [item.port.port.label for item in outputs if not item.fits_any_start]
        if tight:
            self.notes.append(
                f"There is no step_frames: after a shorter call, a step could give more frames of {tight[0]!r} than "
                f"its port holds. With --frames-per-step {self.walk.timeline.window}, a whole window, there is one."
            )
        return not tight

    def _check_size(self, port: StepPort) -> None:
        what = f"with {self.frames_per_step} frames in a step, {port.port.label!r}"
        limits.check(port.type.size, limits.MAX_ELEMENTS, "elements", what, "Lower --frames-per-step.")

    def _input(self, port: StepPort, window: int | None) -> tuple[Label, StepPort]:
        """`port` describes the model's own input, and is adjusted to one step."""
        line, axis, name = self.walk.timeline, port.time_axis, port.port.name
        frames = Ticks(0, 1, 0)
        if axis is None:
            scope = "window" if line.window else "stream"
            self.notes.append(f"The input {name!r} has no time axis: give it one value on every tick of a {scope}.")
            value = line.b.argument(port.type, name)
            if line.has_frame:  # a flush has no inputs
                value = self.walk.delays.held(Final(line.sampled(value, frames), frames))
            return Static(value), port
        if port.type.shape[axis] != (window or T):
            problem = f"the input {name!r} has {port.type.shape[axis]} frames where the stream has {window or T}"
            raise Refusal(problem, "Give all inputs one length with --input-shape.")
        value = line.sampled(line.b.argument(port.type.with_dim(axis, 1), name), frames)
        step = StepPort(port.port, port.type.with_dim(axis, self.frames_per_step), axis)
        self._check_size(step)
        return self.walk.source(Stream(value, axis, line.window or T, Arrival())), step
