"""Lets the instruction that narrows a vector to bytes saturate it too. LLVM finds this by itself, and GCC does not.

Kernels compute on 32-bit lanes, so a quantized layer ends in a maximum, a minimum, perhaps a flip of the sign bit for
the next layer, and a store that keeps each low byte. Where the target has `pack`, those become:

    store_i8x16(out, xor_i8x16(pack_i32x16(sum), splat(-128)))
"""

from dataclasses import replace

from codegen.loops.expr import Expr, Load, Op, Type, Var, children, number
from codegen.loops.function import Assign, For, If, Let, Statement, Store, blocks
from codegen.targets.description import Target
from midlevel_tosa.ir import I8


def with_packed_stores(body: list[Statement], target: Target) -> list[Statement]:
    """It leaves the declarations that are no longer read."""
    values: dict[Expr, Expr] = {}  # of the variables that could be computed again here
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Let):
            if not statement.mutable and not _reads_memory(statement.value):
                values[statement.var] = statement.value
        elif isinstance(statement, Store):
            access = statement.access
            is_suited = access.is_whole and access.memory.itemsize == 1 and target.has("pack", access.type)
            if is_suited and (packed := _packed(statement.value, values)):
                statement = Store(statement.pointer, packed, replace(access, type=packed.type, memory=I8))
        elif isinstance(statement, Assign) or blocks(statement):
            values = {}
            if isinstance(statement, For | If):
                statement = replace(statement, body=with_packed_stores(statement.body, target))
        result.append(statement)
    return result


def _reads_memory(expr: Expr) -> bool:
    return isinstance(expr, Load) or any(map(_reads_memory, children(expr)))


def _packed(value: Expr, values: dict[Expr, Expr]) -> Expr | None:
    """Its low bytes, if it has been saturated to int8."""

    def without(expr: Expr, name: str) -> tuple[Expr, float | None]:
        """The operands, if it is this primitive with a constant."""
        op = values.get(expr, expr) if isinstance(expr, Var) else expr
        if isinstance(op, Op) and op.name == name and number(op.args[1]) is not None:
            return op.args[0], number(op.args[1])
        return expr, None

    value, flips = without(value, "xor")
    unmasked, mask = without(value, "and")
    raised, high = without(unmasked if mask == 255 else value, "min")
    exact, low = without(raised, "max")
    if high != 127 or low is None or low < -128:
        return None
    packed: Expr = Op(Type(I8, value.type.lanes), "pack", (exact if low == -128 else raised,))
    return packed ^ ((int(flips) + 128) % 256 - 128) if flips else packed
