"""Reads and edits a TFLite file for the references, with LiteRT's schema and none of our front end."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from converter.references.ports import SourceInput
from frontends.tensorflow.runtime import optional
from midlevel_tosa.ir import Array

schema = optional("ai_edge_litert.schema_py_generated", "tflite", "running a TFLite model")

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_NARROW = ("int4", "int8", "uint8", "int16")


class File:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._model = self._unpacked()

    def calling(self, signature: str | None) -> "File":
        """With that signature as the first subgraph, which is the one that runtimes run, and only what it calls."""
        model = self._unpacked()
        entries = model.signatureDefs or []
        named = [entry for entry in entries if entry.signatureKey == (signature or "serving_default").encode()]
        model.signatureDefs = (named or entries)[:1]
        kept = [entry.subgraphIndex for entry in model.signatureDefs] or [0]
        for index in kept:  # it grows on the way
            for options, field in _calls(model.subgraphs[index]):
                if (callee := getattr(options, field)) not in kept:
                    kept.append(callee)
                setattr(options, field, kept.index(callee))
        if len(entries) < 2 and len(kept) == len(model.subgraphs) and not kept[0]:
            return self
        model.subgraphs = [model.subgraphs[index] for index in kept]
        for entry in model.signatureDefs:
            entry.subgraphIndex = 0
        _drop_unused_codes(model)
        return File(_packed(model))

    def inputs(self) -> list[SourceInput]:
        graph, ports = self._model.subgraphs[0], []
        entries = [entry for entry in self._model.signatureDefs or () if not entry.subgraphIndex]
        aliases = [port for entry in entries for port in entry.inputs or ()]
        for index in graph.inputs:
            tensor = graph.tensors[index]
            names = [tensor.name or b"", *(port.name or b"" for port in aliases if port.tensorIndex == index)]
            shape = [] if tensor.shape is None else [int(dim) for dim in tensor.shape]
            ports.append(SourceInput([name.decode(errors="replace") for name in names], _TYPES[tensor.type], shape))
        return ports

    @property
    def output_count(self) -> int:
        return len(self._model.subgraphs[0].outputs)

    @property
    def is_integer(self) -> bool:
        """Whether any value that depends on the input is quantized."""
        tensors = (tensor for graph in self._model.subgraphs for tensor in graph.tensors or ())
        return any(_is_quantized(tensor) and self._data(tensor) is None for tensor in tensors)

    @property
    def is_hybrid(self) -> bool:
        return any(self._hybrid_weights(self._model))

    def dequantized(self) -> "File":
        """Float weights make LiteRT compute in float, where int8 ones make it quantize activations on the fly."""
        model = self._unpacked()
        for graph, operator, position in list(self._hybrid_weights(model)):
            tensor, buffer = copy.copy(graph.tensors[operator.inputs[position]]), schema.BufferT()
            buffer.data = self._real_values(tensor).ravel().view(np.uint8)
            tensor.type, tensor.quantization, tensor.buffer = schema.TensorType.FLOAT32, None, len(model.buffers)
            operator.inputs = [len(graph.tensors) if i == position else x for i, x in enumerate(operator.inputs)]
            model.buffers.append(buffer)
            graph.tensors.append(tensor)
        return File(_packed(model))

    def showing(self, names: Sequence[str]) -> tuple["File", list[str]]:
        """With the main graph's computed tensors of these names as further outputs, and the names that it has."""
        model, indices = self._unpacked(), dict[str, list[int]]()
        graph = model.subgraphs[0]
        for operator in graph.operators or ():
            for index in () if operator.outputs is None else operator.outputs:
                indices.setdefault((graph.tensors[index].name or b"").decode(errors="replace"), []).append(index)
        shown = [name for name in names if len(indices.get(name, ())) == 1]
        graph.outputs = [*graph.outputs, *(indices[name][0] for name in shown)]
        return File(_packed(model)), shown

    def reshaped(self, shapes: Mapping[int, Sequence[int]]) -> "File":
        """With these shapes for the main graph's tensors, by index."""
        model = self._unpacked()
        for index, tensor in enumerate(model.subgraphs[0].tensors):
            if index in shapes and self._data(tensor) is None:
                tensor.shape = list(shapes[index])
        return File(_packed(model))

    def _unpacked(self) -> Any:
        model = schema.ModelT.InitFromPackedBuf(self.content, 0)
        for buffer in model.buffers or ():
            if buffer.offset > 1:  # the data follows the flatbuffer
                buffer.data = np.frombuffer(self.content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        return model

    def _data(self, tensor: Any) -> Array | None:
        data: Array | None = self._model.buffers[tensor.buffer].data
        return data if data is not None and len(data) else None

    def _hybrid_weights(self, model: Any) -> Iterator[tuple[Any, Any, int]]:
        for graph in model.subgraphs:
            for operator in graph.operators or ():
                if operator.inputs is None or len(operator.inputs) < 2 or not len(operator.outputs):
                    continue
                if graph.tensors[operator.outputs[0]].type == schema.TensorType.FLOAT32:
                    for position, index in enumerate(operator.inputs):
                        tensor = graph.tensors[index]
                        if index >= 0 and _is_quantized(tensor) and self._data(tensor) is not None:
                            yield graph, operator, position

    def _real_values(self, tensor: Any) -> Array:
        data, quantization = self._data(tensor), tensor.quantization
        assert data is not None
        steps: Array = data.view(np.int8)  # hybrid kernels are symmetric, and read even uint8 weights as signed
        if _TYPES[tensor.type] == "int4":
            steps = np.stack([steps << 4, steps], axis=1).ravel()[: np.prod(tensor.shape)] >> 4
        along = [-1 if axis == quantization.quantizedDimension else 1 for axis in range(len(tensor.shape))]
        scale = quantization.scale.reshape(along) if len(quantization.scale) > 1 else quantization.scale
        return np.asarray(steps.reshape(tensor.shape) * scale, np.float32)


def empty_model() -> File:
    """Its input is its output."""
    model, graph, tensor = schema.ModelT(), schema.SubGraphT(), schema.TensorT()
    tensor.shape, tensor.name = [1], b"x"
    graph.tensors, graph.inputs, graph.outputs, graph.operators = [tensor], [0], [0], []
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    return File(_packed(model))


def _calls(graph: Any) -> Iterator[tuple[Any, str]]:
    """The options that hold the index of a subgraph, each with the field's name."""
    for operator in graph.operators or ():
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            yield from ((options, field) for field in vars(options) if field.endswith("SubgraphIndex"))


def _drop_unused_codes(model: Any) -> None:
    """A runtime may refuse a file that merely lists an operator which it lacks."""
    operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    used = sorted({operator.opcodeIndex for operator in operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used]
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)


def _is_quantized(tensor: Any) -> bool:
    scale = tensor.quantization and tensor.quantization.scale
    return _TYPES[tensor.type] in _NARROW and scale is not None and len(scale) > 0


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
