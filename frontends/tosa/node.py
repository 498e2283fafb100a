"""An operator as its lowering sees it, and the table of lowerings with the types that TOSA allows for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, DType, Value
from midlevel_tosa.standard.module import MLIR_NAMES, STORAGE, Block, Element, Operator
from midlevel_tosa.standard.operators import OPERATORS

State: TypeAlias = dict[str, Value]
"""The present value of each variable."""
Call: TypeAlias = Callable[[Builder, Block, Sequence[Value], State], list[Value]]

INTEGERS = "i8 i16 i32"
NUMBERS = "i8 i16 i32 f32"
DATA = "i1 i8 i16 i32 f32"


def valid(condition: object, problem: str) -> None:
    """One of the conditions under which the specification calls a graph an error."""
    if not condition:
        raise Refusal(f"this is not valid TOSA 1.0: {problem}", "Check the file with `tosa-opt --tosa-validate`.")


def type_name(element: Element) -> str:
    return MLIR_NAMES.get(element, "shape")


@dataclass
class TosaNode:
    op: Operator
    operands: list[Value]
    state: State
    call: Call

    def __getitem__(self, index: int) -> Value:
        return self.operands[index]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.op.attrs

    @property
    def result_dtype(self) -> DType:
        return STORAGE[self.op.outputs[0].element]

    @property
    def ignores_nan(self) -> bool:
        return self[0].dtype.kind == "f" and self.attrs["nan_mode"] == "IGNORE"

    def role(self, index: int) -> str:
        return OPERATORS[self.op.name].inputs[index]

    def constant(self, index: int, length: int) -> Array:
        array, role = self[index].constant, self.role(index)
        if array is None:
            problem = f"its {role} is not a constant, and the dynamic extension is not supported"
            raise Refusal(problem, "Make it a constant, in the file or with --fix.")
        valid(array.shape == (length,), f"its {role} has the shape {list(array.shape)}, not [{length}]")
        return array

    def sizes(self, index: int, length: int) -> list[int]:
        return list(self.constant(index, length).tolist())

    def zero_point(self, index: int) -> int:
        value = self.constant(index, 1).item()
        valid(value == 0 or self.op.inputs[index].element == Element.INT8, f"only int8 may have an {self.role(index)}")
        return int(value)

    def ints(self, key: str, length: int, least: int | None = None) -> tuple[int, ...]:
        values: tuple[int, ...] = self.attrs[key]
        valid(len(values) == length, f"its {key} has {len(values)} numbers, not {length}")
        valid(least is None or min(values) >= least, f"its {key} {list(values)} goes below {least}")
        return values

    def has_rank(self, rank: int, count: int = 1) -> None:
        for i, x in enumerate(self.operands[:count]):
            valid(x.rank == rank, f"its {self.role(i)} has {x.rank} axes, not {rank}")


Function: TypeAlias = Callable[[Builder, TosaNode], Value | Sequence[Value]]


@dataclass(frozen=True)
class Lowering:
    function: Function
    pattern: str
    """A letter for each input, `>`, and one for each output. `s` is a shape. Without a pattern, anything goes."""
    rows: list[dict[str, str]]
    """The types that the letters may stand for, together."""

    def check_types(self, op: Operator) -> None:
        if not self.pattern:
            return
        letters = self.pattern.replace(">", "").replace("*", "a" * len(op.inputs))
        found = [type_name(x.element) for x in (*op.inputs, *op.outputs)]
        allowed = ([row.get(letter, "shape") for letter in letters] for row in self.rows)
        taken, given = (", ".join(part) for part in (found[: len(op.inputs)], found[len(op.inputs) :]))
        valid(found in allowed, f"it cannot take ({taken}) and give {given}")


LOWERINGS: dict[str, Lowering] = {}


def lowering(names: str, pattern: str = "", types: str = "") -> Callable[[Function], Function]:
    """`types` lists the rows, such as "i8:i32 f32:f32", each with the types of a, b and so on."""
    rows = [dict(zip("abcd", row.split(":"), strict=False)) for row in types.split()]

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(function, pattern, rows)))
        return function

    return register
