"""Where an operation came from, and the error that refuses a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A layer of the source model: its name there, and its kind, such as "LSTM"."""

    name: str = ""
    kind: str = ""

    def __bool__(self) -> bool:
        return bool(self.name or self.kind)

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.kind})" if self.name else f"a {self.kind} layer"


NOWHERE = Location()


class Refusal(Exception):
    """The model cannot be compiled correctly. Says what is wrong, where, and what the user can do."""

    def __init__(self, problem: str, remedy: str, location: Location = NOWHERE) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy, self.location = problem, remedy, location
        self.file = ""

    def __str__(self) -> str:
        places = [str(place) for place in (self.file, self.location) if place]
        return f"{': '.join([*places, self.problem.rstrip('.')])}. {self.remedy}"


class InvalidOperation(Refusal):
    """An operation breaks its type rule."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "Check that the model runs in its own framework with these input shapes.")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidOperation(problem)
