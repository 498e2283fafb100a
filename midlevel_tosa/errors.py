"""Where an operation came from, and the error that refuses a model."""

import os
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Place:
    """A position in a source file, counted from 1, and the text of its line."""

    file: str
    line: int
    column: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def without_folder(self) -> "Place":
        """For generated files, which must not depend on how the path was spelt."""
        return replace(self, file=os.path.basename(self.file))

    def excerpt(self) -> str:
        """The line, and a mark under the column."""
        shown = "".join(char if char.isprintable() else " " for char in self.text)
        return f"    {shown}\n    {' ' * (self.column - 1)}^"


@dataclass(frozen=True)
class Location:
    """A layer of the source model: its name there, and its kind, such as "LSTM". Or an equation and its node."""

    name: str = ""
    kind: str = ""
    place: Place | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return bool(self.name or self.kind or self.place)

    def __str__(self) -> str:
        if self.place:
            return f"{self.name!r} ({self.place.without_folder()})"
        return f"layer {self.name!r} ({self.kind})" if self.name else f"a {self.kind} layer"


NOWHERE = Location()


class Refusal(Exception):
    """The model cannot be compiled correctly. Says what is wrong, where, and what the user can do."""

    def __init__(self, problem: str, remedy: str, location: Location = NOWHERE) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy, self.location = problem, remedy, location
        self.file = ""

    def __str__(self) -> str:
        if source := self.location.place:
            return f"{source}: {self.problem.rstrip('.')}. {self.remedy}\n{source.excerpt()}"
        places = [str(place) for place in (self.file, self.location) if place]
        return f"{': '.join([*places, self.problem.rstrip('.')])}. {self.remedy}"


class InvalidOperation(Refusal):
    """An operation breaks its type rule."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "Check that the model runs in its own framework with these input shapes.")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidOperation(problem)
