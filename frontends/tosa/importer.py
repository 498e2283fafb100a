"""Walks a TOSA module and lowers its operators. Each result must have the type that the file declares for it."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from frontends import inputs
from frontends.declared import Declared
from frontends.options import ImportOptions
from frontends.tosa.node import LOWERINGS, State, TosaNode, type_name, valid
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import TensorType, Value
from midlevel_tosa.model import Model, Port, Variable
from midlevel_tosa.standard import module as tosa
from midlevel_tosa.standard.flatbuffer_reader import read_flatbuffer
from midlevel_tosa.standard.mlir_reader import read_mlir
from midlevel_tosa.standard.operators import OPERATORS
from midlevel_tosa.standard.reading import FREE


def read(path: Path) -> tosa.Module:
    content = path.read_bytes()
    return read_flatbuffer(content) if content[4:8] == b"TOSA" else read_mlir(content.decode("utf-8-sig", "replace"))


def port_names(tensors: Sequence[tosa.Tensor], stem: str) -> list[str]:
    """The file's names, unless one is missing or comes twice."""
    names = [x.name for x in tensors]
    return names if all(names) and len(set(names)) == len(names) else [f"{stem}{i}" for i in range(len(names))]


def import_model(module: tosa.Module, options: ImportOptions) -> Model:
    main = module.main
    limits.check_expansion(main, _contents)
    valid(main.outputs, "the graph has no outputs")
    valid(all(x.element != tosa.Element.SHAPE for x in main.inputs), "a shape is an input of the graph")
    declared = [
        Declared(name, tosa.STORAGE[x.element], tuple("" if dim == FREE else dim for dim in x.shape))
        for name, x in zip(port_names(main.inputs, "input"), main.inputs, strict=True)
    ]
    variables = [_variable(x) for x in module.variables]
    written = {op.attrs["name"] for op in main.walk() if op.name == "variable_write"}
    changing = [x for x in variables if x.name in written]  # one that is only read is weights

    def build(binding: inputs.Binding) -> Model:
        b = Builder()
        given = [b.argument(x, name) if isinstance(x, TensorType) else b.const(x) for name, x in binding.items()]
        state = {x.name: b.const(x.initial) for x in variables if x.name not in written}
        state |= {x.name: b.argument(TensorType(x.initial.dtype, x.initial.shape), x.name) for x in changing}
        results = _call(ChainMap(), b, main, given, state)
        graph = b.finish([*results, *(state[x.name] for x in changing)])
        ports = [Port(name) for name, x in binding.items() if isinstance(x, TensorType)]
        return Model(graph, ports, [Port(name) for name in port_names(main.outputs, "output")], changing)

    return inputs.resolve(declared, options, build)


def _contents(block: tosa.Block) -> tuple[int, Iterable[tosa.Block]]:
    times = {"while_loop": limits.LOOP_TRACES}
    return len(block.operators), [x for op in block.operators for x in op.regions * times.get(op.name, 1)]


def _variable(x: tosa.Variable) -> Variable:
    valid(FREE not in x.shape, f"the variable {x.name!r} has no fixed shape")
    if x.initial is not None:
        return Variable(x.name, x.initial)
    limits.check_tensor(x.shape, limits.MAX_GENERATED)
    return Variable(x.name, np.zeros(x.shape, tosa.STORAGE[x.element]))


def _call(
    outer: ChainMap[tosa.Tensor, Value], b: Builder, block: tosa.Block, arguments: Sequence[Value], state: State
) -> list[Value]:
    scope = outer.new_child()
    call = partial(_call, scope)

    def define(tensors: list[tosa.Tensor], values: Sequence[Value], what: str) -> None:
        valid(len(tensors) == len(values), f"the number of {what}s is {len(tensors)}, not {len(values)}")
        for tensor, value in zip(tensors, values, strict=True):
            valid(tensor not in scope.maps[0], f"the tensor {tensor.name!r} is written twice")
            _check_declared(tensor, value, what)
            scope[tensor] = value

    def lookup(tensors: list[tosa.Tensor]) -> list[Value]:
        for tensor in tensors:
            valid(tensor in scope, f"the tensor {tensor.name!r} is used before anything computes it")
        return [scope[tensor] for tensor in tensors]

    define(block.inputs, arguments, "argument")
    for op in block.operators:
        with b.at(Location(op.location, op.name.upper())):
            _check_counts(op)
            lowering = LOWERINGS[op.name]
            lowering.check_types(op)
            results = lowering.function(b, TosaNode(op, lookup(op.inputs), state, call))
            define(op.outputs, [results] if isinstance(results, Value) else results, "result")
    return lookup(block.outputs)


def _check_counts(op: tosa.Operator) -> None:
    signature = OPERATORS[op.name]
    least = sum(not name.startswith("*") for name in signature.inputs)
    fits = len(op.inputs) == least or least < min(len(op.inputs) + 1, len(signature.inputs))
    valid(fits, f"it has {len(op.inputs)} inputs, not {least}")
    valid(signature.outputs in (None, len(op.outputs)), f"it has {len(op.outputs)} outputs, not {signature.outputs}")


def _check_declared(tensor: tosa.Tensor, value: Value, what: str) -> None:
    pairs = zip(tensor.shape, value.shape, strict=False)
    fits = len(tensor.shape) == value.rank and all(declared in (FREE, found) for declared, found in pairs)
    if not fits or tosa.STORAGE[tensor.element] != value.dtype:
        sizes = ["?" if dim == FREE else str(dim) for dim in tensor.shape]
        declared = f"tensor<{'x'.join([*sizes, type_name(tensor.element)])}>"
        valid(False, f"the {what} is declared as {declared}, but comes out as {value.type}")
