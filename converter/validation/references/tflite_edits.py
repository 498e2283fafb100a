"""Changes to an unpacked TFLite model that keep its meaning, and let a runtime run it.

TFLite Micro has no signatures and no composites, and takes the bytes of sparse weights for dense ones. Each function
edits the model in place, and says whether it changed anything.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np

from frontends.third_party import optional
from midlevel_tosa.ir import Array

schema = optional("ai_edge_litert.schema_py_generated", "tflite", "running a TFLite model")

_KINDS: dict[int, str] = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_LSTM_BIASES = slice(12, 16)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def kind_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return _KINDS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")


def indices(vector: Sequence[int] | None) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


def store(model: Any, tensor: Any, values: Array) -> None:
    """In a buffer of its own, since tensors may share one."""
    tensor.buffer = len(model.buffers)
    model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))


def keep_signature(model: Any, name: str | None) -> bool:
    """Makes it the first subgraph, which is the one that runtimes run, and keeps only what it calls."""
    entries, before = model.signatureDefs or [], len(model.subgraphs)
    named = [entry for entry in entries if entry.signatureKey == (name or "serving_default").encode()]
    model.signatureDefs = (named or entries)[:1]
    main = model.signatureDefs[0].subgraphIndex if entries else 0
    for entry in model.signatureDefs:
        entry.subgraphIndex = 0
    _prune(model, main)
    return len(entries) > 1 or len(model.subgraphs) < before or main != 0


def _prune(model: Any, main: int = 0) -> None:
    """A runtime may refuse a file that merely lists an operator which it lacks."""
    kept = [main]
    for index in kept:  # it grows on the way
        for options, field in (call for x in model.subgraphs[index].operators or () for call in _calls(x)):
            if (callee := getattr(options, field)) not in kept:
                kept.append(callee)
            setattr(options, field, kept.index(callee))
    model.subgraphs = [model.subgraphs[index] for index in kept]
    operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    used = sorted({operator.opcodeIndex for operator in operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used]
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)


def _calls(operator: Any) -> Iterator[tuple[Any, str]]:
    """The options that hold the index of a subgraph, each with the field's name."""
    for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
        yield from ((options, field) for field in vars(options) if field.endswith("SubgraphIndex"))


def has_subgraph(operator: Any) -> bool:
    return any(_calls(operator))


def inline_composites(model: Any) -> bool:
    """One whose ports need copying stays as it is."""
    changed = False
    for graph in model.subgraphs:
        waiting, graph.operators = (graph.operators or [])[::-1], []
        while waiting:
            operator = waiting.pop()
            if kind_of(model, operator) == "STABLEHLO_COMPOSITE" and (body := _body(model, graph, operator)):
                waiting, changed = waiting + body[::-1], True
            else:
                graph.operators.append(operator)
    _prune(model)
    return changed


def _body(model: Any, graph: Any, composite: Any) -> list[Any]:
    callee = model.subgraphs[composite.builtinOptions2.decompositionSubgraphIndex]
    inner, outer = (indices(x.inputs) + indices(x.outputs) for x in (callee, composite))
    places = dict(zip(inner, outer, strict=True))
    computed = {index for operator in callee.operators or () for index in indices(operator.outputs)}
    alike = all(_meaning(callee.tensors[i]) == _meaning(graph.tensors[j]) for i, j in places.items())
    if not alike or len(places) < len(inner) or not computed.issuperset(indices(callee.outputs)):
        return []
    if any(tensor.isVariable for tensor in callee.tensors):  # all its calls share that state
        return []
    prefix = (graph.tensors[outer[-len(callee.outputs)]].name or b"") + b"/"
    for index, tensor in enumerate(callee.tensors):
        if index not in places:
            places[index] = len(graph.tensors)
            graph.tensors.append(copy.copy(tensor))
            graph.tensors[-1].name = prefix + (tensor.name or b"")
    body: list[Any] = copy.deepcopy(callee.operators)
    for operator in body:
        for side in ("inputs", "outputs", "intermediates"):
            setattr(operator, side, [places.get(index, -1) for index in indices(getattr(operator, side))])
    return body


def _meaning(tensor: Any) -> list[float]:
    vectors = (tensor.quantization.scale, tensor.quantization.zeroPoint) if tensor.quantization else ()
    return [tensor.type, *(number for vector in vectors if vector is not None for number in vector)]


def densify(model: Any) -> bool:
    """LiteRT's own DENSIFY expands each sparse tensor."""
    sparse = [tensor for graph in model.subgraphs for tensor in graph.tensors or () if tensor.sparsity]
    for tensor in sparse:
        store(model, tensor, _dense_values(model, tensor))
        tensor.sparsity = None
    for graph in model.subgraphs:
        for operator in [x for x in graph.operators or () if kind_of(model, x) == "DENSIFY"]:
            graph.tensors[operator.outputs[0]].buffer = graph.tensors[operator.inputs[0]].buffer
            graph.operators.remove(operator)
    _prune(model)
    return bool(sparse)


def _dense_values(model: Any, tensor: Any) -> Array:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    data = model.buffers[tensor.buffer].data
    tensors = [
        schema.TensorT(shape=tensor.shape, type=tensor.type, buffer=1, sparsity=tensor.sparsity),
        schema.TensorT(shape=tensor.shape, type=tensor.type),
    ]
    alone = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=schema.BuiltinOperator.DENSIFY)],
        subgraphs=[schema.SubGraphT(tensors, [], [1], [schema.OperatorT(inputs=[0], outputs=[1])])],
        # A tensor of zeros stores nothing, and without bytes LiteRT would not take it for a constant.
        buffers=[schema.BufferT(), schema.BufferT(data=data if data is not None and len(data) else [0] * 8)],
    )
    runtime = Interpreter(model_content=packed(alone), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    runtime.allocate_tensors()
    runtime.invoke()
    return np.asarray(runtime.get_tensor(1))


def widen_lstm_biases(model: Any) -> bool:
    """TFLite Micro reads the biases of an int16 LSTM as int64, whatever the file says."""
    types, changed = schema.TensorType, False
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            if kind_of(model, operator) != "UNIDIRECTIONAL_SEQUENCE_LSTM":
                continue
            operator.inputs = indices(operator.inputs)
            for position, index in list(enumerate(operator.inputs))[_LSTM_BIASES]:
                bias = copy.copy(graph.tensors[index])
                if (graph.tensors[operator.inputs[0]].type, bias.type) == (types.INT16, types.INT32):
                    store(model, bias, np.frombuffer(model.buffers[bias.buffer].data, np.int32).astype(np.int64))
                    bias.type, operator.inputs[position], changed = types.INT64, len(graph.tensors), True
                    graph.tensors.append(bias)
    return changed
