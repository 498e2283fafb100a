"""Types and expressions. Expressions are pure trees; a kernel names the ones it shares with `let`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midlevel_tosa.ir import BOOL, F32, I32, DType


@dataclass(frozen=True)
class Type:
    """A scalar or a vector. `kind` is "number", "index" (a pointer-sized integer), "pointer" or "const pointer"."""

    dtype: DType
    lanes: int = 1
    kind: str = "number"

    @property
    def is_pointer(self) -> bool:
        return self.kind.endswith("pointer")

    @property
    def element(self) -> str:
        return "mask" if self.dtype == BOOL else f"{self.dtype.kind}{8 * self.dtype.itemsize}"

    @property
    def nbytes(self) -> int:
        return self.lanes * self.dtype.itemsize

    def of(self, dtype: DType) -> Type:
        return Type(dtype, self.lanes)

    def __repr__(self) -> str:
        """Kernels are compared by their text, and NumPy is slow to print a dtype."""
        return f"Type({self.dtype.str}, {self.lanes}, {self.kind})"

    def __str__(self) -> str:
        if self.kind != "number":
            return self.kind
        return self.element if self.lanes == 1 else f"{self.element}x{self.lanes}"


INDEX = Type(np.dtype("int64"), kind="index")
FLAG = Type(BOOL)
WORD = Type(I32)
MASK_BITS = Type(np.dtype("uint32"))


def pointer_to(dtype: DType, writable: bool = False) -> Type:
    return Type(dtype, kind="pointer" if writable else "const pointer")


@dataclass(frozen=True)
class Expr:
    type: Type

    def __add__(self, other: Operand) -> Expr:
        return _offset(self, index(other)) if self.type.is_pointer else apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        """Rounds towards zero, as C does."""
        return apply("div", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return apply("rem", self, other)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply("shr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)


Operand: TypeAlias = Expr | float


@dataclass(frozen=True)
class Const(Expr):
    """One number for all lanes, or one for each."""

    value: float | tuple[float, ...]


@dataclass(frozen=True)
class Var(Expr):
    name: str


@dataclass(frozen=True)
class Global(Expr):
    """The address of a constant array."""

    name: str


@dataclass(frozen=True)
class Member(Expr):
    """The address of an array in the state or the scratch structure."""

    base: Var
    name: str
    offset: int


@dataclass(frozen=True)
class Op(Expr):
    """A primitive. `attrs` holds its fixed integers, such as a shuffle's lanes."""

    name: str
    args: tuple[Expr, ...]
    attrs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Access:
    """`count` lanes of type `memory`, `stride` elements apart, at any alignment. Integers widen or wrap on the way."""

    type: Type
    memory: DType
    count: int
    stride: int = 1
    offset: int = 0
    """Bytes from the pointer, for targets that encode them in the instruction."""
    in_order: bool = False
    """Whether the compiler must leave this scalar access where it stands among others of its kind and assembly."""

    @property
    def is_whole(self) -> bool:
        return self.count == self.type.lanes and self.stride == 1


@dataclass(frozen=True)
class Load(Expr):
    """Lanes past the access's count are zero."""

    pointer: Expr
    access: Access


def const(value: float, type: Type) -> Const:
    if type.dtype == F32:
        return Const(type, float(np.float32(value)))
    return Const(type, bool(value) if type.dtype == BOOL else int(value))


def index(value: Operand) -> Expr:
    if not isinstance(value, Expr):
        return const(value, INDEX)
    if isinstance(value, Const) and value.type == WORD and (known := number(value)) is not None:
        return const(known, INDEX)
    return value if value.type == INDEX else Op(INDEX, "convert", (value,))


def number(expr: Operand) -> float | None:
    """The value of a constant whose lanes are all equal."""
    if isinstance(expr, Const):
        return None if isinstance(expr.value, tuple) else expr.value
    return None if isinstance(expr, Expr) else expr


def apply(name: str, *operands: Operand) -> Expr:
    """A primitive whose operands all have one type. Numbers take that type."""
    type = next(operand.type for operand in operands if isinstance(operand, Expr))
    args = tuple(operand if isinstance(operand, Expr) else const(operand, type) for operand in operands)
    assert all(arg.type == type for arg in args), f"{name} of {[str(arg.type) for arg in args]}"
    if len(args) == 2 and type.dtype.kind == "i" and (folded := _fold(name, args[0], args[1])):
        return folded
    return Op(type.of(BOOL) if name in ("lt", "le", "eq", "ne") else type, name, args)


def _fold(name: str, left: Expr, right: Expr) -> Expr | None:
    """Drops neutral integers. Indices also keep their constant part outermost, where it becomes an address offset."""
    a, b = number(left), number(right)
    if (b == 0 and name in ("add", "sub", "shl", "shr", "lshr", "or")) or (b == 1 and name in ("mul", "div")):
        return left
    if left.type != INDEX:
        return None
    if a is not None and b is not None:
        values = {"add": a + b, "sub": a - b, "mul": a * b, "min": min(a, b), "max": max(a, b)}
        if b:
            values |= {"div": int(a / b), "rem": a - int(a / b) * b}
        if name in ("lt", "le"):
            return const(a < b if name == "lt" else a <= b, FLAG)
        return index(values[name]) if name in values else None
    if a is not None and name in ("add", "mul"):
        return apply(name, right, left)
    if (name, b) in (("mul", 0), ("rem", 1)):
        return index(0)
    if name == "sub" and b is not None:
        return left + -b
    (x, i), (y, j) = split(left), split(right)
    if name == "add" and b is not None and i:
        return x + (i + b)
    if name == "add" and b is None and (i or j):
        return x + y + (i + j)
    if name == "mul" and b is not None and i:
        return x * b + i * b
    inner, factor = split(left, "mul")
    return inner * (factor * b) if name == "mul" and b is not None and factor else None


def split(expr: Expr, name: str = "add") -> tuple[Expr, float]:
    """The variable and the constant part of a sum or a product. Without one, the constant is 0."""
    if isinstance(expr, Op) and expr.name == name and (constant := number(expr.args[1])):
        return expr.args[0], constant
    return expr, 0


def _offset(pointer: Expr, count: Expr) -> Expr:
    if isinstance(pointer, Op) and pointer.name == "offset":
        return _offset(pointer.args[0], pointer.args[1] + count)
    return pointer if number(count) == 0 else Op(pointer.type, "offset", (pointer, count))


def minimum(a: Operand, b: Operand) -> Expr:
    """Gives `b` if either is NaN, and so does `maximum`."""
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(high, maximum(low, x))


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c. Floats may round once or twice."""
    return apply("fma", a, b, c)


def fence(x: Expr) -> Expr:
    """The same value, which even under -ffast-math is computed as written and is not merged with its uses."""
    return x if isinstance(x, Op) and x.name in ("fence", "div") else Op(x.type, "fence", (x,))


def select(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    type = next(operand.type for operand in (chosen, other) if isinstance(operand, Expr))
    a, b = (operand if isinstance(operand, Expr) else const(operand, type) for operand in (chosen, other))
    if (known := number(condition)) is not None:
        return a if known else b
    return Op(type, "select", (condition, a, b))


def both(a: Expr, b: Expr) -> Expr:
    """Of two conditions. One that is known to hold is left out."""
    return b if number(a) else a if number(b) else a & b


def convert(x: Expr, dtype: DType) -> Expr:
    """As a C cast. A float must fit the integer type."""
    return x if x.type == x.type.of(dtype) else Op(x.type.of(dtype), "convert", (x,))


def recast(pointer: Expr, dtype: DType) -> Expr:
    """The same address, as that of another type. It must be aligned for that type."""
    return pointer if pointer.type.dtype == dtype else Op(Type(dtype, kind=pointer.type.kind), "convert", (pointer,))


def read_only(pointer: Expr) -> Expr:
    return Op(pointer_to(pointer.type.dtype), "convert", (pointer,))


def vector(lanes: Sequence[Expr], width: int) -> Expr:
    """Scalars side by side, and zeros after them."""
    padded = (*lanes, *[const(0, lanes[0].type)] * (width - len(lanes)))
    return lanes[0] if width == 1 else Op(Type(lanes[0].type.dtype, width), "vector", padded)


def bitcast(x: Expr, dtype: DType) -> Expr:
    type = Type(dtype, x.type.lanes * x.type.dtype.itemsize // dtype.itemsize)
    return x if x.type == type else Op(type, "bitcast", (x,))


def splat(x: Expr, lanes: int) -> Expr:
    if x.type.lanes == lanes:
        return x
    type = Type(x.type.dtype, lanes)
    return Const(type, x.value) if isinstance(x, Const) else Op(type, "splat", (x,))


def shuffle(x: Expr, lanes: list[int]) -> Expr:
    """The given lanes of `x`. One lane gives a scalar."""
    if lanes == list(range(x.type.lanes)):
        return x
    if len(lanes) == 1 and isinstance(x, Op) and x.name == "vector":
        return x.args[lanes[0]]
    if len(lanes) == 1 and isinstance(x, Const) and not isinstance(x.value, tuple):
        return Const(Type(x.type.dtype), x.value)
    return Op(Type(x.type.dtype, len(lanes)), "shuffle", (x,), tuple(lanes))


def load(pointer: Expr, type: Type, count: int | None = None, stride: int = 1, memory: DType | None = None) -> Expr:
    """By default every lane, from memory of the pointer's type."""
    count = type.lanes if count is None else count
    access = Access(type, pointer.type.dtype if memory is None else memory, count, stride if count > 1 else 1)
    return Load(type, pointer, access)


def load_in_order(pointer: Expr, type: Type) -> Expr:
    """A scalar of the pointer's type. On a core that runs in order, neighbouring loads share their wait."""
    return Load(type, pointer, Access(type, pointer.type.dtype, 1, in_order=True))


def children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Op):
        return expr.args
    return (expr.pointer,) if isinstance(expr, Load) else (expr.base,) if isinstance(expr, Member) else ()
