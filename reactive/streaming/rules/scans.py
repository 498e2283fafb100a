"""Streaming rules for `scan`, the loop that every recurrent layer becomes.

A scan over time loses its loop: each tick is one turn, and what it carries from turn to turn is state.

    h, ys = scan(h0, xs, cell)      becomes      node cell(x) returns (y) let h, y = body(h0 fby h, x) tel

A scan along another axis, such as a GRU over frequency, stays a loop, and runs on each frame.
"""

from dataclasses import replace

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import I32, Graph, Operation, TensorType, Value
from midlevel_tosa.ops import Rules
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.passes.compensation import is_long, with_compensation
from midlevel_tosa.rewrite import inline
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.rules.registry import RULES
from reactive.streaming.ticks import Arrival
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Rule, Walk

_BODY_RULES = Rules[Rule]()
"""Those that keep no state, and so can serve inside a loop."""


@RULES.register("scan")
def scan_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The body becomes a node, with a `fby` for each carry. Its instance restarts with each window."""
    line, b = walk.timeline, walk.timeline.b
    carries, sequences, captures = scan_parts(op, operands)
    streams = [sequence for sequence in sequences if isinstance(sequence, Stream)]
    if op.attrs["reverse"] or not all(isinstance(operand, Static) for operand in carries + captures):
        return None
    if any(isinstance(sequence, Final) for sequence in sequences) or any(stream.axis for stream in streams):
        return None
    # A loop over the unbounded length may have no sequence at all.
    joined = walk.delays.joined(streams, aligned=True) if streams else []
    if joined is None or not (joined or op.attrs["length"] == T):
        return None
    like = joined[0] if joined else Stream(b.const(0), 0, T, Arrival())
    chunk, count, exists = like.arrival.chunk, len(carries), None
    if joined and any(walk.is_used(result) for result in op.results[:count]):
        # The last carries are the model's only if each element that went in is certain to exist.
        joined = [walk.delays.materialized(stream, certain=True, aligned=True) for stream in joined]
        like, exists = joined[0], line.existing(joined[0])
    ticks = line.ticks_of(like.arrival, like.length)

    pending = iter(joined)
    chunks = [next(pending).value if isinstance(x, Stream) else walk.static_part(x.value, 0, like) for x in sequences]
    firsts = walk.lasting.get(op) or [walk.static_part(carry.value, None, like) for carry in carries]
    elements = [b.squeeze(value, 0) if chunk == 1 else value for value in chunks]
    given = [*firsts, *elements, *(walk.static_part(capture.value, None, like) for capture in captures)]
    lasts = op in walk.lasting
    compensates = line.compensates and (lasts or is_long(like.length))
    body, added = with_compensation(op.regions[0], count) if compensates else (op.regions[0], 0)
    given[count:count] = [b.const(np.zeros(x.type.static_shape, x.dtype)) for x in body.arguments[count:][:added]]
    loop = replace(op, attrs=op.attrs | {"carries": count + added}, regions=[body])
    outputs = _instance(walk, loop, given, chunk, line.clock(ticks), exists, restarts=not lasts)
    del outputs[count : count + added]
    last = line.once(walk.delays.known_at(like)) if line.window else ticks
    finals: list[Label] = [Final(walk.delays.resampled(value, ticks, last), last) for value in outputs[:count]]
    return finals + [replace(like, value=b.unsqueeze(value, 0) if chunk == 1 else value) for value in outputs[count:]]


def _instance(
    walk: Walk, op: Operation, given: list[Value], chunk: int, clock: Value | None, exists: Value | None, restarts: bool
) -> list[Value]:
    (body,), inner, count, line = op.regions, NodeBuilder(), op.attrs["carries"], walk.timeline
    inner.location = op.location
    arguments = [
        inner.argument(value.type, "" if i < count else old.name or "x")
        if value.constant is None
        else inner.const(value.constant, value.dtype)
        for i, (value, old) in enumerate(zip(given, body.arguments, strict=True))
    ]
    passed = [value for value in given if value.constant is None]
    if clock and not passed:  # an instance takes its clock from its arguments
        passed.append(line.b.when(clock, clock))
        inner.argument(clock.type, "tick")
    states = [inner.fby(arguments[i], name=_carry_name(op, i)) for i in range(count)]
    if chunk == 1:
        results = inline(inner, body, states + arguments[count:])
    else:
        _, sequences, captures = scan_parts(op, arguments)
        if exists:
            passed.append(exists)
            sequences.append(inner.argument(exists.type, "exists"))

        def step(b: Builder, values: list[Value]) -> list[Value]:
            new = inline(b, body, values[: count + op.attrs["sequences"]] + captures)
            for i in range(count if exists else 0):
                new[i] = b.pointwise("select", values[-1], new[i], values[i])
            return new

        results = regions.scan(inner, states, sequences, step, chunk)
    for state, result in zip(states, results, strict=False):
        inner.feed(state, result)
    distinct = list(dict.fromkeys(results))
    restart = line.first_tick if count and restarts else None
    instance = line.b.instance(inner.node(line.node_name(op.location), distinct), passed, restart)
    return [instance[distinct.index(result)] for result in results]


def _carry_name(op: Operation, index: int) -> str:
    name = op.regions[0].arguments[index].name
    return name if 0 < len(name) <= 16 else f"state{index}"


@RULES.register("scan")
@_BODY_RULES.register("scan")
def scan_across_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A scan along another axis stays a loop, if its body keeps the frames apart."""
    count, streams = op.attrs["carries"], [operand for operand in operands if isinstance(operand, Stream)]
    stacked = [int(0 <= i - count < op.attrs["sequences"]) for i in range(len(operands))]
    axes = [x.axis - outer if isinstance(x, Stream) else None for x, outer in zip(operands, stacked, strict=True)]
    if not streams or -1 in axes or any(isinstance(operand, Final) for operand in operands):
        return None
    if (joined := walk.delays.joined(streams, aligned=True)) is None:
        return None
    like, pending = joined[0], iter(joined)
    while True:  # a carry that starts static may come to depend on the frame
        try:
            body, results = _body_per_chunk(op.regions[0], axes, like.arrival.chunk)
        except Refusal:
            return None
        found = [result.axis if isinstance(result, Stream) else None for result in results]
        changed = [i for i in range(count) if found[i] != axes[i]]
        if not changed:
            break
        if any(axes[i] is not None for i in changed):
            return None
        axes[:count] = found[:count]
    chunks = [
        next(pending).value
        if isinstance(x, Stream)
        else walk.static_part(x.value, None if axis is None else axis + outer, like)
        for x, axis, outer in zip(operands, axes, stacked, strict=True)
    ]
    if len(body.arguments) > len(chunks):
        chunks.append(walk.static_part(walk.timeline.first_element(like.arrival), None, like))
    values = walk.timeline.b.build("scan", chunks, op.attrs, [body])
    ticks = walk.timeline.ticks_of(like.arrival, like.length)
    if any(
        axis is None and walk.is_used(old) for axis, old in zip(found, op.results, strict=True)
    ) and walk.timeline.clock(ticks):
        return None  # a result that is the same for all frames would not exist on every tick
    return [
        Static(value) if axis is None else replace(like, value=value, axis=axis + (i >= count))
        for i, (value, axis) in enumerate(zip(values, found, strict=True))
    ]


class _BodyTimeline(Timeline):
    """Inside a loop's body there are no ticks. The chunk's place in time comes in from outside."""

    def __init__(self, b: NodeBuilder) -> None:
        super().__init__(b, None)
        self.start = Value(TensorType(I32, ()), name="position")

    def first_element(self, arrival: Arrival) -> Value:
        return self.start

    def index(self, arrival: Arrival) -> Value:
        return self.start


def _body_per_chunk(body: Graph, axes: list[int | None], chunk: int) -> tuple[Graph, list[Label]]:
    """The body for one chunk. If it needs the chunk's position, that is one more argument."""
    b = NodeBuilder()
    labels: list[Label] = [
        Static(b.argument(old.type, old.name))
        if axis is None
        else Stream(b.argument(old.type.with_dim(axis, chunk), old.name), axis, T * chunk, Arrival(chunk=chunk))
        for old, axis in zip(body.arguments, axes, strict=True)
    ]
    line = _BodyTimeline(b)
    results = Walk(line, _BODY_RULES).run(body, labels)
    graph = b.finish([result.value for result in results])
    if line.start in graph.users():
        graph.arguments.append(line.start)
    return graph, results
