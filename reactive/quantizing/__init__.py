"""Quantizes a streamed program. `midlevel_tosa.quantization` does the work, and this sees to nodes and clocks."""

from dataclasses import dataclass, replace

from midlevel_tosa.ir import Graph, TensorType, Value
from midlevel_tosa.quantization.flow import Flow
from midlevel_tosa.quantization.formats import Fixed, Format
from midlevel_tosa.quantization.ports import quantize
from midlevel_tosa.quantization.preparing import prepare
from midlevel_tosa.quantization.statistics import Ranges, Statistics, Survey
from midlevel_tosa.quantization.storage import Storage
from reactive.lus import Program, StepPort
from reactive.quantizing.nodes import as_graph, as_node


@dataclass(frozen=True)
class Integer:
    program: Program
    graph: Graph
    """The program's main node, as `as_graph` has it."""
    storage: Storage
    narrowed: dict[Value, Fixed]
    """The float graph's values, each with its narrowest integers. Those with an exponent are missing."""
    widths: dict[str, int]
    """The bits of each layer's input, by its key."""


def survey(program: Program) -> Survey:
    return Survey(Flow(prepare(as_graph(program.main))))


def to_integers(
    program: Program, found: Survey, statistics: Statistics, widths: dict[str, int], default: int, integer_ports: bool
) -> Integer:
    """`default` is the width of what is not one of the layers' inputs."""
    storage = Storage(found, Ranges(found, statistics), widths, default)
    lowered = quantize(storage, integer_ports)
    inputs, outputs = (
        list(map(_port, program.inputs, lowered.inputs)),
        list(map(_port, program.outputs, lowered.outputs)),
    )
    integer = replace(program, main=as_node(program.main.name, lowered.graph), inputs=inputs, outputs=outputs)
    return Integer(integer, lowered.graph, storage, lowered.narrowed, widths)


def _port(port: StepPort, format: Format | None) -> StepPort:
    if not format:
        return port
    quantized = replace(port.port, scale=float(format.scale), zero_point=format.zero_point)
    return replace(port, port=quantized, type=TensorType(format.dtype, port.type.shape))
