"""Moves reshapes and transposes past pointwise operations, where they meet and cancel, or at least stop keeping an
operation from fusing with its producer."""

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Area, Dim, Shape, product, volume
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has, maker
from midlevel_tosa.rewrite import rebuild


def sink_layouts(graph: Graph) -> Graph:
    order = {result: position for position, op in enumerate(graph.ops) for result in op.results}

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if not has(op, Trait.POINTWISE) or isinstance(volume(op.result.shape), Area):
            return None
        # The operand computed last leads, as it is the one that this operation could fuse with.
        whole = [i for i, value in enumerate(operands) if value.shape == op.result.shape and value.constant is None]
        return _sunk(b, op, operands, max(whole, key=lambda i: order.get(op.operands[i], -1))) if whole else None

    return rebuild(graph, rule)


def _sunk(b: Builder, op: Operation, operands: list[Value], leader: int) -> Value:
    layout = maker(operands[leader], Trait.RELAYOUT)
    if layout and layout.name == "transpose":
        perm = layout.attrs["perm"]
        inverse = [perm.index(axis) for axis in range(len(perm))]
        return b.transpose(_sunk(b, op, [b.transpose(value, inverse) for value in operands], leader), perm)
    if layout:
        shapes = [unreshaped_to(value.shape, layout.result.shape, layout.operands[0].shape) for value in operands]
        if all(shape is not None and _is_free(value, shape) for value, shape in zip(operands, shapes, strict=True)):
            inner = [b.reshape(value, shape or ()) for value, shape in zip(operands, shapes, strict=True)]
            return b.reshape(_sunk(b, op, inner, leader), layout.result.shape)
    return b.op(op.name, *operands, **op.attrs)


def _is_free(value: Value, shape: Shape) -> bool:
    """Regrouping another operand's axes could cut time into frames, which would delay a stream."""
    source = layout.operands[0] if (layout := value.made_by("reshape")) else value
    kept = [dim for dim in shape if dim != 1]
    return value.constant is not None or any([dim for dim in x.shape if dim != 1] == kept for x in (value, source))


def unreshaped_to(shape: Shape, new: Shape, old: Shape) -> Shape | None:
    """The shape that broadcasts to `old` as `shape` does to `new`, if there is one."""
    if shape == new:
        return old
    # Stretches of `new` along which the operand either varies or repeats.
    stretches: list[tuple[bool, Dim]] = []
    for dim, full in zip(shape, new, strict=True):
        if full != 1:
            joins = stretches and stretches[-1][0] == (dim != 1)
            stretches.append((dim != 1, full * (stretches.pop()[1] if joins else 1)))
    result: list[Dim] = []
    covered: list[Dim] = []
    for dim in old:
        result.append(dim if stretches and stretches[0][0] else 1)
        covered.append(dim)
        if stretches and product(covered) == stretches[0][1]:
            del stretches[0]
            covered = []
    return None if stretches else tuple(result)
