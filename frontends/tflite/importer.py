"""Walks a TFLite model and lowers its operators. Of the file's shapes, only the inputs' and the variables' count."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from frontends import inputs
from frontends.declared import Declared
from frontends.options import ImportOptions
from frontends.outputs import importable
from frontends.tflite import signals, signatures
from frontends.tflite.coverage import check_operators
from frontends.tflite.files import DAMAGED, File, Operator, Signature, Subgraph
from frontends.tflite.node import Context, State, TfliteNode, lowering_of
from frontends.tflite.patterns import tidied
from frontends.tflite.tensors import Tensor
from frontends.tflite.variables import declared_variables, reached, resources_of, setup_subgraphs, unset_resources
from midlevel_tosa import interpreter, limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal, require
from midlevel_tosa.ir import Graph, TensorType, Value
from midlevel_tosa.model import Model, Port, Variable


def import_model(file: File, options: ImportOptions) -> Model:
    signature = signatures.choose(file, options.signature)
    if not options.only:
        return _imported(file, signature, options)
    main = file.subgraphs[signature.subgraph]
    ports = _ports(main.outputs, signature.outputs)

    def attempt(kept: list[int]) -> Model:
        subgraphs = list(file.subgraphs)
        subgraphs[signature.subgraph] = replace(main, outputs=[main.outputs[index] for index in kept])
        model = _imported(replace(file, subgraphs=subgraphs), signature, options)
        return replace(model, outputs=[ports[index] for index in kept])

    return importable(ports, options, attempt)


def _imported(file: File, signature: Signature, options: ImportOptions) -> Model:
    graphs = tidied(file.subgraphs, signature.subgraph)
    main = graphs[signature.subgraph]
    if not main.outputs:
        raise _without_outputs(file, signature)
    check_operators(op for graph in graphs.values() for op in graph.operators)
    variables = _initial_variables(graphs, signature.subgraph)
    ports, outputs = _ports(main.inputs, signature.inputs), _ports(main.outputs, signature.outputs)
    declared = [_declared(port, x, options) for port, x in zip(ports, main.inputs, strict=True)]

    def build(binding: inputs.Binding, changing: dict[Hashable, Variable] = variables) -> Model:
        b, walker = Builder(), _Walker(graphs, signature.subgraph, options.streaming)
        given = [b.argument(x, name) if isinstance(x, TensorType) else b.const(x) for name, x in binding.items()]
        before: State = {
            key: b.argument(TensorType(x.initial.dtype, x.initial.shape), x.name)
            if key in changing
            else b.const(x.initial)
            for key, x in variables.items()
        }
        state = dict(before)
        results = walker.call(b, signature.subgraph, given, state)
        changed = {key: x for key, x in changing.items() if state[key] is not before[key]}
        if len(changed) < len(changing):  # a variable that is only read is weights
            return build(binding, changed)
        fed = [port for port in ports if isinstance(binding[port.name], TensorType)]
        graph = b.finish([*results, *(state[key] for key in changing)])
        return Model(graph, fed, outputs, list(changing.values()), walker.notes, b.layers, shortest=b.shortest)

    model = inputs.resolve(declared, options, build)
    setup = reached(file.subgraphs, setup_subgraphs(graphs, signature.subgraph))
    signatures.report_choice(model, file, signature, asked=options.signature is not None)
    signatures.report_sharing(model, file, signature, setup)
    if unset := ", ".join(map(repr, unset_resources(main, setup))):
        model.warnings.append(f"The variables {unset} have no initial value. They are taken to start at 0.")
    if any(x.has_rank for x in main.tensors):  # only then is the file known to record ranks
        model.warnings += [
            f"The input {item.name!r} has no shape, and is taken to be a scalar. Give it one with --input-shape."
            for item, x in zip(declared, main.inputs, strict=True)
            if not x.has_rank and item.shape == ()
        ]
    return model


def _without_outputs(file: File, signature: Signature) -> Refusal:
    if others := [repr(x.name) for x in file.signatures if file.subgraphs[x.subgraph].outputs]:
        return Refusal(f"the signature {signature.name!r} has no outputs", f"Give --signature {' or '.join(others)}.")
    return Refusal("the model has no outputs", "Export it from a function that returns its results.")


def _distinct(names: list[str]) -> list[str]:
    """Nothing makes a file's names differ."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _declared(port: Port, x: Tensor, options: ImportOptions) -> Declared:
    with Builder().at(Location(port.name, "input")):
        shape = tuple("" if size < 0 else size for size in x.signature)
        given = any(name in options.input_shapes or np.size(options.fixed.get(name, 0)) > 1 for name in port.names)
        return Declared(port.name, x.dtype, shape if shape or x.has_rank or not given else None, port.signature_name)


def _ports(tensors: list[Tensor], named: list[tuple[str, Tensor]]) -> list[Port]:
    return list(map(_port, tensors, _distinct([x.name for x in tensors]), signatures.port_names(tensors, named)))


def _port(x: Tensor, name: str, signature_name: str | None) -> Port:
    if x.is_quantized and x.scales[0] > 0:
        return Port(name, x.scale, x.zero_point, signature_name)
    return Port(name, signature_name=signature_name)


def _initial_variables(graphs: dict[int, Subgraph], main: int) -> dict[Hashable, Variable]:
    """The variables as they are once CALL_ONCE has run, which it does here and not in the generated code."""
    b, variables = Builder(), declared_variables(graphs)
    state: State = {key: b.const(x.initial) for key, x in variables.items()}
    for index in setup_subgraphs(graphs, main):
        _Walker(graphs, main).call(b, index, [], state)
    setup = b.finish(list(state.values()))
    limits.unrolled(_loop_steps(setup))
    values = interpreter.run(setup, [])
    return {key: Variable(x.name, value) for (key, x), value in zip(variables.items(), values, strict=True)}


def _loop_steps(graph: Graph) -> int:
    """How many steps the loops of the initialisation take in all."""
    steps = 0
    for op in graph.ops:
        if op.name == "while_loop":
            problem = "a loop that initialises variables has no known number of steps"
            raise Refusal(problem, "Initialise the variables from constants.", op.location)
        inner = sum(map(_loop_steps, op.regions))
        steps += op.attrs["length"] * (1 + inner) if op.name == "scan" else inner
    return steps


class _Walker:
    def __init__(self, graphs: dict[int, Subgraph], main: int, streaming: bool = False) -> None:
        self.graphs, self.main, self.resources, self.streaming = graphs, main, resources_of(graphs), streaming
        self.notes: list[str] = []

    def call(self, b: Builder, index: int, arguments: Sequence[Value], state: State) -> list[Value]:
        graph, context = self.graphs[index], Context(self.call, state, self.resources, self.notes, self.streaming)
        require(len(arguments) == len(graph.inputs), f"subgraph {index} cannot take {len(arguments)} values")
        scope = dict(zip(graph.inputs, arguments, strict=True))
        used = {*graph.outputs, *(x for op in graph.operators for x in op.inputs)}

        def lookup(x: Tensor) -> Value:
            if x in state:
                return state[x]
            if x not in scope:
                scope[x] = signals.constant(b, x) or _constant(b, x)
            return scope[x]

        for op in graph.operators:
            with b.at(op.location):
                operands = [lookup(x) if x else None for x in op.inputs]
                node = TfliteNode(op, operands, [x in used for x in op.outputs], context)
                for x, result in _lower(b, op, node).items():
                    scope[x] = result
                    if index == self.main and x.kind != "complex64":
                        b.mark(x.name, result)
        if complex_names := [x.name for x in graph.outputs if x.kind == "complex64"]:
            raise Refusal(f"the output {complex_names[0]!r} holds complex64, which is not supported", signals.REMEDY)
        return [lookup(x) for x in graph.outputs]


def _constant(b: Builder, x: Tensor) -> Value:
    if x.fault:
        remedy = "Export the model as one file, with its weights in float or with one scale for each channel."
        raise Refusal(f"the tensor {x.name!r} {x.fault}, which is not supported", remedy)
    described = TensorType(x.dtype, x.shape)  # refuses a type whose bytes were not read
    if x.data is None and 0 not in x.shape:
        raise Refusal(f"the {x.kind} tensor {x.name!r} is used before anything computes it", DAMAGED)
    with np.errstate(all="ignore"):
        return b.zeros(described) if x.data is None else b.const(x.data.astype(x.dtype, copy=False))


def _lower(b: Builder, op: Operator, node: TfliteNode) -> dict[Tensor, Value]:
    function = lowering_of(op)
    assert function, "check_operators lets no other operator through"
    lowered = signals.apply(b, function, node)
    if node.unread:
        raise Refusal(f"the option {', '.join(sorted(node.unread))} is not supported", "Export the layer without it.")
    results = [lowered] if isinstance(lowered, Value) else lowered
    require(len(results) == len(op.outputs), f"it gives {len(results)} outputs, not {len(op.outputs)}")
    found = {x: result for x, result in zip(op.outputs, results, strict=True) if result}
    for x, result in found.items():
        if isinstance(result, signals.ComplexValue):
            require(x.kind == "complex64", f"it gives complex64, not {x.kind}")
            continue
        require(x.kind == "resource" or result.dtype == x.dtype, f"it gives {result.dtype}, not {x.kind}")
    return found
