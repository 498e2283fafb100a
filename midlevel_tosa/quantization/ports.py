"""Quantizes a whole step, with the conversions at its ports."""

from dataclasses import dataclass

from midlevel_tosa.ir import F32, Graph, TensorType, Value
from midlevel_tosa.quantization import control, layers, rules
from midlevel_tosa.quantization.formats import Fixed, Format, from_port, to_port
from midlevel_tosa.quantization.lowering import Lowering, Shared
from midlevel_tosa.quantization.storage import Storage

__all__ = ["Lowered", "control", "layers", "quantize", "rules"]


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    inputs: list[Format | None]
    outputs: list[Format | None]
    """For each argument and result that was a float and now is an integer, its format."""
    narrowed: dict[Value, Fixed]


def quantize(storage: Storage, integer_ports: bool) -> Lowered:
    q, graph = Lowering(Shared(storage)), storage.flow.graph

    def port(x: Value) -> Format | None:
        return storage.of_port(x) if integer_ports and x.dtype == F32 else None

    inputs, outputs = list(map(port, graph.arguments)), list(map(port, graph.results))
    for x, format in zip(graph.arguments, inputs, strict=True):
        value = q.b.argument(TensorType(format.dtype, x.shape) if format else x.type, x.name)
        q.define(x, format.holding([value]) if format else from_port(value) if x.dtype == F32 else value)
    q.run(graph)
    results = []
    for x, format in zip(graph.results, outputs, strict=True):
        with q.b.at(x.op.location if x.op else q.b.location):
            if format or x.dtype != F32:
                results.append(q.at(x, format).value if format else q.plain[x])
            else:
                results.append(to_port(q.b, q.kept(x)))
    return Lowered(q.b.finish(results), inputs, outputs, q.shared.narrowed)
