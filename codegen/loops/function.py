"""Statements and functions, and the builder that kernels write them with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from codegen.loops.expr import (
    FLAG,
    INDEX,
    Access,
    Const,
    Expr,
    Operand,
    Type,
    Var,
    children,
    const,
    index,
    number,
    pointer_to,
)
from midlevel_tosa.ir import DType

_ORDINALS = ("second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


@dataclass
class Let:
    """Declares a variable. Only a `mutable` one is ever assigned to."""

    var: Var
    value: Expr
    mutable: bool = False


@dataclass
class Assign:
    var: Var
    value: Expr


@dataclass
class Local:
    """Declares `var` as a pointer to one zeroed element on the stack."""

    var: Var


@dataclass
class Store:
    pointer: Expr
    value: Expr
    access: Access


@dataclass
class For:
    """Counts up from `start` while below `stop`, which the body does not change."""

    var: Var
    start: Expr
    stop: Expr
    step: int
    body: list[Statement]
    mean_turns: float = 0
    """For the cost model, where the bounds come from memory."""


@dataclass
class If:
    condition: Expr
    body: list[Statement]
    otherwise: list[Statement]


@dataclass
class While:
    condition: Expr
    body: list[Statement]


@dataclass
class Switch:
    """Runs the case at this position. Any other value runs the last."""

    value: Expr
    cases: list[list[Statement]]


@dataclass
class Invoke:
    """Calls the function at an address, and declares `result` as what that returns."""

    function: Expr
    args: list[Expr]
    result: Var | None = None


@dataclass
class Call:
    name: str
    args: list[Expr]
    external: bool = False
    """Whether the user defines the function."""
    routine: Function | None = None
    """The function itself, if it is a kernel's routine."""
    layer: str | None = None
    """If it calls a kernel: for which layer, or "" for none."""


@dataclass
class Comment:
    text: str


Statement: TypeAlias = Let | Assign | Local | Store | For | If | While | Switch | Invoke | Call | Comment


@dataclass
class Function:
    name: str
    parameters: list[Var]
    body: list[Statement]
    result: Expr | None = None
    comment: str = ""
    inline: bool = False
    """Whether to merge it into its callers. Otherwise it is kept apart, which bounds compile time and stack."""
    is_routine: bool = False
    """Whether it is a kernel's inner loop, whose statements are instructions in the order that they should run."""
    flushes_subnormals: bool = False
    """Whether it runs with `Target.flush_to_zero` on."""


def role_of(parameter: Var) -> str:
    """Its name, without what tells it from others of its kind."""
    first, _, rest = parameter.name.partition("_")
    return rest if first in _ORDINALS else parameter.name


def expressions(statement: Statement) -> list[Expr]:
    """What the statement itself evaluates."""
    match statement:
        case Let(_, value) | Assign(_, value) | If(value) | While(value) | Switch(value):
            return [value]
        case Store(pointer, value):
            return [pointer, value]
        case For(_, start, stop):
            return [start, stop]
        case Call(_, args):
            return args
        case Invoke(function, args):
            return [function, *args]
    return []


def blocks(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, If):
        return [statement.body, statement.otherwise]
    if isinstance(statement, Switch):
        return statement.cases
    return [statement.body] if isinstance(statement, For | While) else []


def statements(body: list[Statement]) -> Iterator[Statement]:
    """Nested ones too."""
    for statement in body:
        yield statement
        for block in blocks(statement):
            yield from statements(block)


def variables(exprs: list[Expr]) -> set[str]:
    names, stack = set(), list(exprs)
    while stack:
        expr = stack.pop()
        if isinstance(expr, Var):
            names.add(expr.name)
        stack += children(expr)
    return names


def prune(body: list[Statement], used: set[str]) -> list[Statement]:
    """Drops the declarations that nothing reads, which compilers warn of. Adds what remains in use to `used`."""
    kept = []
    for statement in reversed(body):
        if isinstance(statement, Let | Local) and statement.var.name not in used:
            continue
        for block in blocks(statement):
            block[:] = prune(block, used)
        used |= variables(expressions(statement))
        if isinstance(statement, Assign):
            used.add(statement.var.name)
        kept.append(statement)
    return kept[::-1]


@dataclass
class FunctionBuilder:
    parameters: list[Var] = field(default_factory=list)
    block: list[Statement] = field(default_factory=list)
    _names: Counter[str] = field(default_factory=Counter)

    def fresh(self, name: str, type: Type) -> Var:
        """`name` must not end in a digit."""
        self._names[name] += 1 + (name in ("i", "u", "f") and self._names[name] in (8, 16, 32, 64))  # i8 is a type
        return Var(type, f"{name}{self._names[name] - 1 or ''}")

    def parameter(self, name: str, type: Type) -> Var:
        """A repeated name is told apart in words: `bias`, and then `second_bias`."""
        earlier = sum(role_of(var) == name for var in self.parameters)
        is_counted = 0 < earlier <= len(_ORDINALS)
        self.parameters.append(self.fresh(f"{_ORDINALS[earlier - 1]}_{name}" if is_counted else name, type))
        return self.parameters[-1]

    def let(self, value: Expr, name: str = "v") -> Expr:
        """Evaluates `value` here, once. A variable stands for itself, so it must not be assigned to meanwhile."""
        if isinstance(value, Const | Var):
            return value
        var = self.fresh(name, value.type)
        self.block.append(Let(var, value))
        return var

    def variable(self, value: Expr, name: str) -> Var:
        var = self.fresh(name, value.type)
        self.block.append(Let(var, value, mutable=True))
        return var

    def assign(self, var: Var, value: Expr) -> None:
        assert var.type == value.type, f"{var} = {value.type}"
        self.block.append(Assign(var, value))

    def local(self, dtype: DType, name: str) -> Var:
        var = self.fresh(name, pointer_to(dtype, writable=True))
        self.block.append(Local(var))
        return var

    def store(
        self, pointer: Expr, value: Expr, count: int | None = None, stride: int = 1, memory: DType | None = None
    ) -> None:
        count = value.type.lanes if count is None else count
        access = Access(value.type, pointer.type.dtype if memory is None else memory, count, stride if count > 1 else 1)
        self.block.append(Store(pointer, value, access))

    @contextmanager
    def inside(self, block: list[Statement]) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    @contextmanager
    def repeat(self) -> Iterator[Var]:
        """A loop that runs again while the variable that it gives is true. Its body must assign that."""
        again = self.variable(const(True, FLAG), "again")
        self.block.append(loop := While(again, []))
        with self.inside(loop.body):
            yield again

    def range(
        self, stop: Operand, name: str, start: Operand = 0, step: int = 1, unroll: int = 1, mean_turns: float = 0
    ) -> Iterator[Expr]:
        """Iterate over this to write a loop's body. At most `unroll` known iterations are written out instead."""
        first, last = number(start), number(stop)
        if first is not None and last is not None and len(known := range(int(first), int(last), step)) <= unroll:
            yield from map(index, known)
            return
        loop = For(self.fresh(name, INDEX), index(start), self.let(index(stop), "end"), step, [], mean_turns)
        self.block.append(loop)
        with self.inside(loop.body):
            yield loop.var

    def branch(self, condition: Expr) -> Iterator[bool]:
        """Iterate over this to write both sides of a branch. A known condition has one side."""
        if (known := number(condition)) is not None:
            yield bool(known)
            return
        statement = If(condition, [], [])
        self.block.append(statement)
        for side, block in ((True, statement.body), (False, statement.otherwise)):
            with self.inside(block):
                yield side

    def finish(self, name: str, result: Expr | None = None) -> Function:
        return Function(name, self.parameters, prune(self.block, variables([result] if result else [])), result)
