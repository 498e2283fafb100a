"""Recognises spellings of framing and overlap-add that treat time as a whole, and so would not stream.

Framing as a stack of slices, `stack([x[0:4], x[2:6], x[4:8]])`, becomes a look-up at evenly spaced indices.

`tf.signal.overlap_and_add` shears a matrix: it pads the rows with zeros, flattens them, and cuts them up again one
element shorter. Each row has then moved one place further than the row before, and the columns are summed:

    a b c 0 0 0        a b c 0 0
    d e f 0 0 0        0 d e f 0
    g h i 0 0 0        0 0 g h i

Overlap-add as an unrolled loop is found by `unrolled_sums`.
"""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, product, replaced
from midlevel_tosa.ir import I32, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, maker
from midlevel_tosa.overlap_add import shifted_sum
from midlevel_tosa.passes.unrolled_sums import unrolled_sums
from midlevel_tosa.rewrite import rebuild

# Two slices are a pair of values more often than they are frames.
_LEAST_FRAMES = 3


def recognise_frames(graph: Graph) -> Graph:
    loops = unrolled_sums(graph)
    sources = {found.frames for found in loops.values()}
    new: dict[Value, Value] = {}

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        new.update((old, value) for old, value in zip(op.operands, operands, strict=True) if old in sources)
        if op in loops:
            return loops[op].build(b, new[loops[op].frames])
        if op.name == "concat":
            return _stacked_slices(b, operands, op.attrs["axis"])
        return _sheared_sum(b, operands[0], op.attrs["axis"]) if op.name == "reduce_sum" else None

    return rebuild(graph, rule)


def _stacked_slices(b: Builder, parts: list[Value], axis: int) -> Value | None:
    if len(parts) < _LEAST_FRAMES or any(part.shape[axis] != 1 or not part.type.is_static for part in parts):
        return None
    traced = [_behind_layouts(part) for part in parts]
    cuts = [cut for source, _ in traced if (cut := source.made_by("slice"))]
    if len(cuts) < len(parts):
        return None
    (x,), attrs, layouts = cuts[0].operands, cuts[0].attrs, traced[0][1]
    along = next((i for i, start in enumerate(attrs["start"]) if start != cuts[1].attrs["start"][i]), None)
    if along is None or not x.type.is_static:
        return None
    first, size, stride = (attrs[key][along] for key in ("start", "size", "stride"))
    hop = cuts[1].attrs["start"][along] - first
    for i, (cut, (_, others)) in enumerate(zip(cuts, traced, strict=True)):
        expected = attrs | {"start": replaced(attrs["start"], along, first + i * hop)}
        if cut.operands[0] is not x or cut.attrs != expected or [o.attrs for o in others] != [o.attrs for o in layouts]:
            return None
    if hop < 1 or size == 1:
        return None
    whole = {"start": 0, "size": x.shape[along], "stride": 1}
    x = b.op("slice", x, **{key: replaced(attrs[key], along, item) for key, item in whole.items()})
    indices = first + hop * np.arange(len(parts))[:, None] + stride * np.arange(size)
    frames = b.move_axis(b.op("take", x, b.const(indices, I32), axis=along), along, 0)
    for layout in layouts:
        if layout.name == "reshape":
            frames = b.reshape(frames, (len(parts), *layout.result.shape))
        else:
            frames = b.transpose(frames, (0, *(i + 1 for i in layout.attrs["perm"])))
    return b.move_axis(b.squeeze(frames, axis + 1), 0, axis)


def _behind_layouts(x: Value) -> tuple[Value, list[Operation]]:
    """What `x` is a rearrangement of, and the steps from there."""
    layouts: list[Operation] = []
    while layout := maker(x, Trait.RELAYOUT):
        layouts.insert(0, layout)
        x = layout.operands[0]
    return x, layouts


def _sheared_sum(b: Builder, x: Value, axis: int) -> Value | None:
    split = x.made_by("reshape")
    cut = split.operands[0].made_by("slice") if split else None
    joined = cut.operands[0].made_by("reshape") if cut else None
    rows = x.shape[axis]
    if not cut or not joined or any(cut.attrs["start"]) or set(cut.attrs["stride"]) != {1} or isinstance(rows, Length):
        return None
    source, layouts = _behind_layouts(joined.operands[0])
    pad, matrix, outer = source.made_by("pad"), joined.operands[0], x.shape[:axis]
    shortened = [i for i, size in enumerate(cut.result.shape) if size != joined.result.shape[i]]
    if not pad or pad.attrs["value"] or len(shortened) != 1 or sum(isinstance(dim, Length) for dim in x.shape) > 1:
        return None
    if product(cut.result.shape[: shortened[0]]) != product(outer):
        return None
    for padded, (_, zeros) in enumerate(pad.attrs["padding"]):
        if isinstance(zeros, Length) or zeros < rows - 1 or not (places := _followed(layouts, padded)):
            continue
        at = places[-1]
        columns, inner = matrix.shape[at], product(matrix.shape[at + 1 :])
        if product(matrix.shape[:at]) != product(outer) * rows or product(x.shape[axis + 1 :]) != (columns - 1) * inner:
            continue
        bare = b.reshape(_without_zeros(b, pad, layouts, places), (*outer, rows, columns - zeros, inner))
        total = shifted_sum(b, b.move_axis(bare, axis, axis + 1), axis)
        total = b.op("pad", total, padding=replaced(((0, 0),) * total.rank, axis, (0, max(zeros - rows, 0))))
        return b.reshape(b.slice(total, axis, 0, columns - 1), replaced(x.shape, axis, 1))
    return None


def _followed(layouts: list[Operation], axis: int) -> list[int] | None:
    """Where an axis is before and after each layout, if they all keep it whole."""
    places = [axis]
    for layout in layouts:
        if (moved := definition(layout).axis(layout, 0, places[-1])) is None:
            return None
        places.append(moved)
    return places


def _without_zeros(b: Builder, pad: Operation, layouts: list[Operation], places: list[int]) -> Value:
    """The same layouts of the tensor that is not padded at the end of that axis."""
    padding = pad.attrs["padding"]
    x = b.op("pad", pad.operands[0], padding=replaced(padding, places[0], (padding[places[0]][0], 0)))
    length: Dim = x.shape[places[0]]
    for layout, axis in zip(layouts, places[1:], strict=True):
        x = b.op(layout.name, x, **definition(layout).resized(layout, axis, length))
    return x
