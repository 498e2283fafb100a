"""`--fix` for programs: inputs of the main node become constants and leave the interface."""

from collections.abc import Mapping
from dataclasses import replace

from frontends.declared import Declared
from frontends.inputs import fixed_values
from frontends.options import ImportOptions
from midlevel_tosa.ir import Array
from reactive.lus import Node, NodeBuilder
from reactive.lus.clocks import Calculus


def with_fixed(main: Node, fixed: Mapping[str, Array | float]) -> Node:
    """A node that calls `main`. The types and clocks of `main` stay as they were checked."""
    if not fixed:
        return main
    b, inputs = NodeBuilder(), main.graph.arguments
    declared = [Declared(x.name, x.dtype, x.type.static_shape) for x in inputs]
    values = fixed_values(declared, ImportOptions(fixed=dict(fixed)))
    arguments = [
        b.reshape(b.const(values[x.name]), x.shape) if x.name in values else b.argument(x.type, x.name) for x in inputs
    ]
    # A caller must be given the conditions of the results' clocks.
    graph, clocks = main.graph, Calculus().of(main).values
    conditions = dict.fromkeys(condition for result in graph.results for condition, _ in clocks.get(result, ()))
    callee = replace(main, graph=replace(graph, results=[*graph.results, *conditions]))
    results = b.instance(callee, arguments)[: len(graph.results)]
    for result, output in zip(results, main.graph.results, strict=True):
        result.name = output.name
    return b.node(f"{main.name}_fixed", results)
