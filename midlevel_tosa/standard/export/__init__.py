"""From a graph to pure TOSA: composites and types that the specification lacks are expanded, then translated."""

from collections.abc import Sequence

from midlevel_tosa.errors import NOWHERE, Refusal
from midlevel_tosa.ir import U16, U32, U64, Graph
from midlevel_tosa.standard.export import arithmetic, control, layers, movement  # noqa: F401  they register rules
from midlevel_tosa.standard.export.expander import expanded
from midlevel_tosa.standard.export.translation import translate
from midlevel_tosa.standard.module import Module


def export(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Module:
    """`graph` has static shapes, and its ports get these distinct names. Raises Refusal for what TOSA cannot say."""
    results = [value for op in graph.walk() for value in op.results]
    for value in graph.arguments + results:
        if value.dtype in (U16, U32, U64):
            location = value.op.location if value.op else NOWHERE
            raise Refusal(f"TOSA has no {value.dtype} tensors", "Export the model with signed integers.", location)
    main = translate(expanded(graph))
    for tensor, name in zip(main.inputs + main.outputs, [*inputs, *outputs], strict=True):
        tensor.name = name
    return Module(main)
