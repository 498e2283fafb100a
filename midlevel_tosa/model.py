"""What a front end gives back: a graph, and what the file says about its ports and state."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from midlevel_tosa.errors import Location
from midlevel_tosa.ir import Array, Graph, Value
from midlevel_tosa.short_streams import Shortest


@dataclass(frozen=True)
class Port:
    """A quantized port's real value is scale * (q - zero_point)."""

    name: str
    scale: float | None = None
    zero_point: int | None = None
    signature_name: str | None = None
    """What the model's author called it, where the file's own name is one that an exporter made up."""

    @property
    def names(self) -> tuple[str, ...]:
        """An option may give either."""
        return (self.name, self.signature_name) if self.signature_name else (self.name,)

    @property
    def label(self) -> str:
        """The name that the user knows."""
        return self.names[-1]


def port_index(ports: Sequence[Port], name: str) -> int | None:
    """A port's own name goes before another's name in the signature."""
    for names in ([port.name for port in ports], [port.signature_name for port in ports]):
        if name in names:
            return names.index(name)
    return None


@dataclass(frozen=True)
class Variable:
    """State that lasts from one call of the model to the next."""

    name: str
    initial: Array


@dataclass(frozen=True)
class LayerResult:
    """A value that the source runtime also computes, in the same layout, and can show when asked for `key`."""

    key: str
    location: Location
    value: Value


@dataclass
class Model:
    """The graph's arguments are the inputs, then the variables; its results, the outputs, then the new variables."""

    graph: Graph
    inputs: list[Port]
    outputs: list[Port]
    variables: list[Variable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the user should be told about the import
    layers: list[LayerResult] = field(default_factory=list)  # of the graph as imported; no pass updates them
    warnings: list[str] = field(default_factory=list)  # what the import had to guess; --strict fails on these
    free_axes: dict[str, int] = field(default_factory=dict)  # by input: the axis that the file leaves unbounded
    shortest: Shortest = field(default_factory=Shortest)  # the graph may differ from the file on shorter streams
    omitted: dict[int, str] = field(default_factory=dict)  # by position: the file's outputs that were not imported
