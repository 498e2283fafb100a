"""A step machine as a graph of layers, state and ports."""

from dataclasses import dataclass, field

from midlevel_tosa.errors import Location
from midlevel_tosa.ir import TensorType, Value
from midlevel_tosa.ordering import post_order
from reactive.machine import Guard, Machine, Slot


@dataclass(eq=False)
class DataflowNode:
    """`role` is "input", "output", "state" or "layer". A layer that runs on two clocks has a node for each."""

    role: str
    location: Location
    guard: Guard
    type: TensorType
    sources: dict["DataflowNode", None] = field(default_factory=dict)


def is_counter(slot: Slot) -> bool:
    return not slot.initial.shape and slot.initial.dtype.kind != "f"


def nodes_of(machine: Machine) -> list[DataflowNode]:
    """Each node follows its sources, but where there is a cycle. What only computes clocks is left out."""
    ports = [DataflowNode("input", Location(port.port.name, "input"), (), port.type) for port in machine.inputs]
    origins: dict[Value, dict[DataflowNode, None]] = {
        value: {node: None} for value, node in zip(machine.step.arguments, ports, strict=False)
    }
    nodes: dict[object, DataflowNode] = {port: port for port in ports}
    for op in machine.step.ops:
        sources = {node: None for value in op.operands for node in origins.get(value, ())}
        guard, slot = machine.guard(op), op.attrs.get("slot")
        if slot and not is_counter(slot):
            node = nodes.setdefault(slot, DataflowNode("state", Location(slot.name, "state"), guard, slot.type))
            if sources:
                node.guard = guard
        elif op.name == "step.output":
            port = machine.outputs[op.attrs["index"]]
            node = DataflowNode("output", Location(port.port.name, "output"), guard, port.type)
            node = nodes.setdefault(op.attrs["index"], node)
        elif sources and op.location and op.results:
            node = nodes.setdefault((op.location, guard), DataflowNode("layer", op.location, guard, op.results[0].type))
            node.type = op.results[0].type
        else:
            origins |= dict.fromkeys(op.results, sources)
            continue
        node.sources |= {source: None for source in sources if source is not node}
        origins |= {value: {node: None} for value in op.results}
    return _ordered(list(nodes.values()))


def _ordered(nodes: list[DataflowNode]) -> list[DataflowNode]:
    """Depth first from the outputs, which keeps a branch together. State stands just before its first reader."""
    places = {node: place for place, node in enumerate(nodes)}

    def later_first(node: DataflowNode) -> list[DataflowNode]:
        sources = [] if node.role == "state" else node.sources
        return sorted(sources, key=lambda source: (source.role != "state", -places[source]))

    return _writers_first(post_order(sorted(nodes, key=lambda node: node.role != "output"), later_first))


def _writers_first(order: list[DataflowNode]) -> list[DataflowNode]:
    """Moves each node that only leads to state up to just after its last source, and the inputs to the top."""
    end = max((place for place, node in enumerate(order) if node.role == "output"), default=len(order)) + 1
    keys = {node: (-1.0 if node.role == "input" else float(place)) for place, node in enumerate(order)}
    for node in order[end:]:
        if node.role != "input":
            keys[node] = max((keys[source] for source in node.sources), default=keys[node])
    return sorted(order, key=keys.__getitem__)
