"""Lets a scan start from its stream's first frame, as a smoother does.

    scan(f(x[0]), xs)      becomes      scan(zeros, xs, f(x)), whose first turn takes that element of f(x) as its state

The state of a stream starts from values that are known before it, and a frame is not.
"""

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import BOOL, Graph, Operation, Value, ancestors
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.passes.hoisting import for_all_steps
from midlevel_tosa.rewrite import inline, rebuild

# How many operations may lie between the frame and the state.
_MAX_DEPTH = 12


def start_from_first_frames(graph: Graph) -> Graph:
    return rebuild(graph, _started)


def _started(b: Builder, op: Operation, operands: list[Value]) -> list[Value] | None:
    if op.name != "scan" or op.attrs["reverse"]:
        return None
    (carries, sequences, captures), length = scan_parts(op, operands), op.attrs["length"]
    sources = set().union(*map(_arguments, sequences))
    starts = {i: stack for i, x in enumerate(carries) if (stack := _on_each_frame(b, x, length, sources, _MAX_DEPTH))}
    if not starts:
        return None
    count = len(carries)

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        states, is_first, elements = values[:count], values[count], values[count + 1 :]
        for i, start in zip(starts, elements[len(sequences) :], strict=True):
            states[i] = inner.where(is_first, start, states[i])
        results = inline(inner, op.regions[0], states + elements[: len(sequences)] + captures)
        return [*results[:count], inner.const(False, BOOL), *results[count:]]

    initial = [b.zeros(x.type) if i in starts else x for i, x in enumerate(carries)]
    results = regions.scan(b, [*initial, b.const(True, BOOL)], [*sequences, *starts.values()], body, length)
    return results[:count] + results[count + 1 :]


def _arguments(x: Value) -> set[Value]:
    return {value for value in ancestors([x]) if value.op is None}


def _on_each_frame(b: Builder, x: Value, length: Dim, sources: set[Value], depth: int) -> Value | None:
    """What `x` computes from a first frame, for the first `length` frames."""
    op = x.op
    if op is None or op.regions or depth <= 0 or not x.type.is_static:
        return None
    if op.name == "slice":
        whole = op.operands[0]
        cut = [axis for axis in range(x.rank) if x.shape[axis] != whole.shape[axis]]
        is_first = len(cut) == 1 and x.shape[cut[0]] == 1 and op.attrs["start"][cut[0]] == 0
        if is_first and whole.shape[cut[0]] in (length, length + 1) and _arguments(whole) & sources:
            return b.reshape(b.move_axis(b.slice(whole, cut[0], 0, length), cut[0], 0), (length, *x.shape))
    varying = dict.fromkeys(y for y in op.operands if y.constant is None)
    stacks = {y: stack for y in varying if (stack := _on_each_frame(b, y, length, sources, depth - len(varying)))}
    return for_all_steps(b, op, stacks, length)
