"""Lists a conversion's layers and state, with their costs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from converter.pipeline.selecting import imported_part
from converter.result import Conversion
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import Operation, Value
from reactive.machine import Machine


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    inputs: list[str]
    """The layers and the model's inputs that it reads."""
    results: list[str]
    """Types in the source model, where T is the number of input frames."""
    runs: str
    """One of "every tick", "some ticks", and "folded" if no operation of its own is left."""
    macs: int
    """Multiply-adds if all of it runs on one tick."""
    weight_bytes: int
    """Of the constants that it reads, before packing. A shared one counts for its first reader."""


@dataclass(frozen=True)
class State:
    name: str
    type: str
    bytes: int
    layer: str


@dataclass(frozen=True)
class Inspection:
    mode: str
    window: int | None
    time_axes: dict[str, int]
    state_pairs: list[tuple[str, str]]
    layers: list[Layer]
    state: list[State]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        layers = [
            (x.name, x.kind, x.runs, f"{x.macs:,}", f"{x.weight_bytes:,}", ", ".join(x.results), ", ".join(x.inputs))
            for x in self.layers
        ]
        state = [(x.name, x.type, f"{x.bytes:,}", x.layer) for x in self.state]
        graph = _table([("Layer", "Kind", "Runs", "Multiply-adds", "Weights (B)", "Gives", "Reads"), *layers], (3, 4))
        kept = _table([("State", "Type", "Bytes", "Layer"), *state], (2,)) if state else "No state lasts between steps."
        return f"{graph}\n\n{kept}"


def inspect(conversion: Conversion) -> Inspection:
    """The graph, time axis, state and costs. It builds and writes nothing."""
    plan, machine = conversion.compiled.streamed.plan, conversion.compiled.machine
    owners = {op.attrs["slot"]: op.location.name for op in machine.step.ops if "slot" in op.attrs}
    state = [
        State(slot.name, f"{slot.type.dtype}{list(slot.type.shape)}", slot.type.nbytes, owners.get(slot, ""))
        for slot in machine.slots
    ]
    return Inspection(plan.mode.value, plan.window, plan.time_axes, plan.state_pairs, _layers(conversion), state)


def _layers(conversion: Conversion) -> list[Layer]:
    machine, model = conversion.compiled.machine, imported_part(conversion.compiled)
    stepped, counted = _by_layer(machine.step.ops), set[Value]()
    marked: defaultdict[Location, list[Value]] = defaultdict(list)
    for result in model.layers if model else ():
        marked[result.location].append(result.value)
    layers = []
    for location, ops in (_by_layer(model.graph.ops) if model else stepped).items():
        operands = dict.fromkeys(x for op in ops for x in op.operands if x.constant is None)
        inputs = [x.op.location.name if x.op else x.name for x in operands if not x.op or x.op.location != location]
        own = stepped.get(location, [])
        inner = [op for outer in own for region in outer.regions for op in region.walk()]
        weights = {x for op in own + inner for x in op.operands if x.constant is not None} - counted
        counted |= weights
        results = marked.get(location) or next((op.results for op in reversed(ops) if op.results), ops[-1].operands)
        layers.append(
            Layer(
                location.name,
                location.kind,
                list(dict.fromkeys(filter(None, inputs))),
                [f"{x.dtype}[{', '.join(map(str, x.shape))}]" for x in results],
                _runs(machine, own),
                sum(at(op_macs(op), 0) for op in own),
                sum(x.type.nbytes for x in weights),
            )
        )
    return layers


def _by_layer(ops: Sequence[Operation]) -> dict[Location, list[Operation]]:
    found: dict[Location, list[Operation]] = {}
    for op in ops:
        if op.location and op.name != "const":
            found.setdefault(op.location, []).append(op)
    return found


def _runs(machine: Machine, ops: list[Operation]) -> str:
    """Its largest operation decides: the counters of a slow layer tick all the time."""
    if not ops:
        return "folded"
    main = max(ops, key=lambda op: (at(op_macs(op), 0), sum(x.type.size for x in op.results), not machine.guard(op)))
    return "some ticks" if machine.guard(main) else "every tick"


def _table(rows: Sequence[Sequence[str]], numbers: Sequence[int]) -> str:
    """A name from a model may hold control characters."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join((cell.rjust if i in numbers else cell.ljust)(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    )
