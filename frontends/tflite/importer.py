"""Walks a TFLite model and lowers its operators. Of the file's shapes, only the inputs' and the variables' count."""

from collections.abc import Sequence

import numpy as np

from frontends import inputs
from frontends.options import ImportOptions
from frontends.tflite import integer  # noqa: F401
from frontends.tflite.files import DAMAGED, Operator, Subgraph, Tensor
from frontends.tflite.node import Context, Node, State, lowering_of
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import I8, TensorType, Value
from midlevel_tosa.model import Model, Port, Variable


def import_model(subgraphs: list[Subgraph], options: ImportOptions) -> Model:
    main = subgraphs[0]
    declared = [inputs.Declared(x.name, x.dtype, tuple("" if n < 0 else n for n in x.signature)) for x in main.inputs]
    variables = {
        x: Variable(x.name, np.full(x.shape, x.zero_point if x.dtype == I8 else 0, x.dtype))
        for op in main.operators
        for x in op.inputs
        if x and x.is_variable
    }

    def build(binding: inputs.Binding) -> Model:
        b = Builder()
        notes: list[str] = []
        given = [b.argument(x, name) if isinstance(x, TensorType) else b.const(x) for name, x in binding.items()]
        state: State = {
            key: b.argument(TensorType(x.initial.dtype, x.initial.shape), x.name) for key, x in variables.items()
        }

        def call(b: Builder, index: int, arguments: Sequence[Value], state: State) -> list[Value]:
            graph, context = subgraphs[index], Context(call, state, notes)
            scope = dict(zip(graph.inputs, arguments))

            def lookup(x: Tensor) -> Value:
                return state[x] if x in state else scope[x] if x in scope else b.const(x.data)

            for op in graph.operators:
                with b.at(Location(op.outputs[0].name, op.kind)):
                    node = Node(op, [x and lookup(x) for x in op.inputs], [True] * len(op.outputs), context)
                    lowered = lowering_of(node)(b, node)
                    if node.unread:
                        raise Refusal(f"the option {', '.join(sorted(node.unread))} is not supported", DAMAGED)
                    scope.update(zip(op.outputs, [lowered] if isinstance(lowered, Value) else lowered))
            return [lookup(x) for x in graph.outputs]

        results = call(b, 0, given, state)
        ports = [_port(x) for x in main.inputs if isinstance(binding[x.name], TensorType)]
        outputs = [_port(x) for x in main.outputs]
        return Model(b.finish([*results, *state.values()]), ports, outputs, list(variables.values()), notes)

    return inputs.resolve(declared, options, build)


def _port(x: Tensor) -> Port:
    return Port(x.name, x.scale, x.zero_point) if x.is_quantized else Port(x.name)
