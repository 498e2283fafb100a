"""The syntax tree of a Lustre file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from midlevel_tosa.errors import Location, Place, Refusal


class SourceError(Refusal):
    """A mistake in a Lustre file, other than one of clocks or causality."""

    def __init__(self, problem: str, remedy: str, place: Place) -> None:
        super().__init__(problem, remedy, Location(place=place))


@dataclass(frozen=True)
class Expr:
    """`kind` is the grammar's name for it, or the type of a literal. `text` is a name, an operator or a literal."""

    kind: str
    place: Place
    operands: tuple[Expr, ...] = ()
    text: str = ""
    bracketed: bool = False


@dataclass(frozen=True)
class Variable:
    """`type` has the kind "type", with sizes for operands. `clock` is a condition and the value that it must have.

    For `:: [phase, period]`, that condition has the kind "period".
    """

    name: str
    place: Place
    type: Expr
    clock: tuple[Expr, bool] | None = None


@dataclass(frozen=True)
class Equation:
    """A latency bound and an assertion have no targets."""

    targets: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Parameter:
    """A `const` or a `type` among a node's inputs."""

    name: str
    place: Place
    type: Expr | None = None
    default: Expr | None = None
    is_type: bool = False


@dataclass(frozen=True)
class NodeDeclaration:
    """It is generic if it has parameters. `definitions` are its own constants and types."""

    name: str
    place: Place
    inputs: list[Variable]
    outputs: list[Variable]
    locals: list[Variable]
    equations: list[Equation]
    parameters: list[Parameter] = field(default_factory=list)
    definitions: list[Constant | Alias] = field(default_factory=list)


@dataclass(frozen=True)
class External:
    """A C function."""

    name: str
    place: Place
    inputs: list[Variable]
    outputs: list[Variable]


@dataclass(frozen=True)
class Kernel:
    """An OpenCL kernel. `body` says in Lustre what it computes."""

    name: str
    place: Place
    inputs: list[Variable]
    outputs: list[Variable]
    path: str
    dimensions: int
    local_memory: list[Variable]
    body: NodeDeclaration | None


@dataclass(frozen=True)
class Import:
    name: str
    place: Place
    path: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Constant:
    name: str
    place: Place
    type: Expr | None
    value: Expr


@dataclass(frozen=True)
class Alias:
    name: str
    place: Place
    type: Expr


@dataclass(frozen=True)
class Include:
    path: str
    place: Place


Declaration: TypeAlias = NodeDeclaration | Kernel | External | Import | Constant | Alias
