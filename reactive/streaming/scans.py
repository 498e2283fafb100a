"""Streaming rules for `scan`."""

from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.rewrite import inline
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Label, Static, Stream
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Walk


def scan_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The body becomes a node, with a `fby` for each carry. Its instance restarts with each window."""
    timeline, b, length = walk.timeline, walk.timeline.b, op.attrs["length"]
    carries, sequences, captures = scan_parts(op, operands)
    streams = [sequence for sequence in sequences if isinstance(sequence, Stream)]
    if op.attrs["reverse"] or any(isinstance(operand, Stream) for operand in carries + captures):
        return None
    if not (streams or isinstance(length, Length)):
        return None
    if any(stream.axis or stream.timing != (length, 1, 0) for stream in streams) or not timeline.spans(length):
        return None
    firsts = walk.lasting.get(op) or [carry.value for carry in carries]
    elements = [b.squeeze(timeline.frame(sequence.value, 0), 0) for sequence in sequences]
    given = [*firsts, *elements, *(capture.value for capture in captures)]

    (body,), inner, count = op.regions, NodeBuilder(), len(carries)
    inner.location = op.location
    arguments = [
        inner.argument(value.type, "" if i < count else old.name or "x")
        if value.constant is None
        else inner.const(value.constant, value.dtype)
        for i, (value, old) in enumerate(zip(given, body.arguments, strict=True))
    ]
    states = [inner.fby(arguments[i], name=_carry_name(op, i)) for i in range(count)]
    results = inline(inner, body, states + arguments[count:])
    for state, result in zip(states, results, strict=False):
        inner.feed(state, result)
    distinct = list(dict.fromkeys(results))
    node = inner.node(timeline.node_name(op.location), distinct)

    restart = timeline.first_tick if count and op not in walk.lasting else None
    instance = b.instance(node, [value for value in given if value.constant is None], restart)
    outputs = [instance[distinct.index(result)] for result in results]
    stacks = [Stream(b.unsqueeze(element, 0), 0, length) for element in outputs[count:]]
    return [*map(timeline.final, outputs[:count]), *stacks]


def _carry_name(op: Operation, index: int) -> str:
    name = op.regions[0].arguments[index].name
    return name if 0 < len(name) <= 16 else f"state{index}"


def scan_across_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A scan along another axis stays a loop, if its body keeps the frames apart."""
    timeline, count = walk.timeline, op.attrs["carries"]
    streams = [operand for operand in operands if isinstance(operand, Stream)]
    if len({stream.timing for stream in streams}) != 1:
        return None
    stacked = [int(0 <= i - count < op.attrs["sequences"]) for i in range(len(operands))]
    axes = [x.axis - outer if isinstance(x, Stream) else None for x, outer in zip(operands, stacked, strict=True)]
    if -1 in axes:
        return None
    while True:  # a carry that starts static may come to depend on the frame
        try:
            body, results = _body_per_frame(walk, op.regions[0], axes, streams[0])
        except Refusal:
            return None
        found = [result.axis if isinstance(result, Stream) else None for result in results]
        changed = [i for i in range(count) if found[i] != axes[i]]
        if not changed:
            break
        if any(axes[i] is not None for i in changed):
            return None
        axes[:count] = found[:count]
    frames = [
        x.value if axis is None else timeline.frame(x.value, axis + outer)
        for x, axis, outer in zip(operands, axes, stacked, strict=True)
    ]
    if len(body.arguments) > len(frames):
        frames.append(timeline.position)
    values = timeline.b.build("scan", frames, op.attrs, [body])
    return [
        Static(value) if axis is None else Stream(value, axis + (i >= count), *streams[0].timing)
        for i, (value, axis) in enumerate(zip(values, found, strict=True))
    ]


def _body_per_frame(walk: Walk, body: Graph, axes: list[int | None], like: Stream) -> tuple[Graph, list[Label]]:
    """The body for one frame. If it needs the frame's position, that is one more argument."""
    b = NodeBuilder()
    labels: list[Label] = [
        Static(b.argument(old.type, old.name))
        if axis is None
        else Stream(b.argument(old.type.with_dim(axis, 1), old.name), axis, *like.timing)
        for old, axis in zip(body.arguments, axes, strict=True)
    ]
    timeline = Timeline(b, None)
    timeline.position = position = Value(walk.timeline.position.type, name="position")
    results = Walk(timeline, {"scan": (scan_across_time,)}).run(body, labels)
    graph = b.finish([result.value for result in results])
    if position in graph.users():
        graph.arguments.append(position)
    return graph, results
