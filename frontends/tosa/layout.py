"""Constants, and operators that only move elements."""

from frontends.tosa.node import DATA, TosaNode, lowering, valid
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Value
from midlevel_tosa.standard.reading import FREE

_INDEXED = "i1:i32 i8:i32 i16:i32 i32:i32 f32:i32"


@lowering("const", ">a", f"{DATA} i48")
@lowering("const_shape", ">a", "shape")
def _const(b: Builder, node: TosaNode) -> Value:
    return b.const(node.op.outputs[0].data)


@lowering("identity", "a>a", f"{DATA} i48")
def _identity(b: Builder, node: TosaNode) -> Value:
    return node[0]


@lowering("concat", "*>a", DATA)
@lowering("reverse", "a>a", DATA)
@lowering("gather", "ab>a", _INDEXED)
@lowering("scatter", "aba>a", _INDEXED)
def _same(b: Builder, node: TosaNode) -> Value:
    valid(node.operands, "it has no inputs")
    return b.op(node.op.name, *node.operands, **node.attrs)


def _rank(node: TosaNode) -> int:
    valid(node[0].rank, "it cannot take a scalar")
    return node[0].rank


@lowering("pad", "asa>a", DATA)
def _pad(b: Builder, node: TosaNode) -> Value:
    amounts = node.sizes(1, 2 * _rank(node))
    padding = list(zip(amounts[::2], amounts[1::2], strict=True))
    return b.op("pad", node[0], padding=padding, value=node.constant(2, 1).item())


@lowering("reshape", "as>a", DATA)
def _reshape(b: Builder, node: TosaNode) -> Value:
    return b.reshape(node[0], node.sizes(1, len(node.op.outputs[0].shape)))


@lowering("slice", "ass>a", DATA)
def _slice(b: Builder, node: TosaNode) -> Value:
    """MLIR writes a size of -1 for all the rest of a free axis."""
    x, starts, sizes = node[0], node.sizes(1, _rank(node)), node.sizes(2, _rank(node))
    for axis, (start, size, declared) in enumerate(zip(starts, sizes, node.op.inputs[0].shape, strict=True)):
        valid(start >= 0 and (size > 0 or size == declared == FREE), f"it takes {size} elements from {start}")
        x = b.slice(x, axis, start, x.shape[axis] - start if size == FREE else size)
    return x


@lowering("tile", "as>a", DATA)
def _tile(b: Builder, node: TosaNode) -> Value:
    multiples = node.sizes(1, _rank(node))
    valid(min(multiples) > 0, f"its multiples are {multiples}")
    return b.op("tile", node[0], multiples=multiples)


@lowering("transpose", "a>a", DATA)
def _transpose(b: Builder, node: TosaNode) -> Value:
    return b.transpose(node[0], node.ints("perms", _rank(node)))
