"""The operator `table`: one entry for an int8, and for an int16 a line between two neighbouring entries."""

from codegen.kernels.kernel import Kernel, in_register
from codegen.loops.expr import Expr, Op, Type, apply, const, convert, index, load, shuffle, vector
from midlevel_tosa.ir import I8, I16, I32, DType


def look_up(k: Kernel, table: Expr, x: Expr, dtype: DType, count: int) -> Expr:
    """`x` holds `count` elements of this type."""
    if dtype == I8:
        return _entries(k, table, x + 128, count)
    position, fraction = k.let((x >> 7) + 256, "entry"), k.let(x & 127, "fraction")
    if table.type.dtype == I16 and k.target.has("dot_i16", x.type):
        # One word holds both entries, and one dot product weighs them.
        return apply(
            "dot_i16", const(0, x.type), _pairs(k, table, position, count), (fraction << 16) | (128 - fraction)
        )
    low = k.let(convert(_entries(k, table, position, count), I32), "low")
    return (low << 7) + (convert(_entries(k, table + 1, position, count), I32) - low) * fraction


def _entries(k: Kernel, table: Expr, position: Expr, count: int) -> Expr:
    gathered = _gathered(k, f"look_up_{Type(table.type.dtype)}", table, position, count)
    type = Type(in_register(table.type.dtype))
    return gathered or vector([load(at, type) for at in _addresses(k, table, position, count)], position.type.lanes)


def _pairs(k: Kernel, table: Expr, position: Expr, count: int) -> Expr:
    gathered = _gathered(k, "look_up_pair", table, position, count)
    return gathered or vector(
        [load(at, Type(I32), memory=I32) for at in _addresses(k, table, position, count)], position.type.lanes
    )


def _gathered(k: Kernel, primitive: str, table: Expr, position: Expr, count: int) -> Expr | None:
    """Only whole vectors, as spare lanes may point anywhere."""
    can_gather = count == position.type.lanes and k.target.has(primitive, position.type)
    return Op(position.type, primitive, (table, position)) if can_gather else None


def _addresses(k: Kernel, table: Expr, position: Expr, count: int) -> list[Expr]:
    position = k.let(position, "entry")
    return [table + index(shuffle(position, [lane])) for lane in range(count)]
