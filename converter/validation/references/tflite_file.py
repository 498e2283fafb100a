"""Reads and edits a TFLite file for the references, with LiteRT's schema and none of our front end."""

import copy
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from converter.validation.references.ports import SourceInput
from converter.validation.references.tflite_edits import has_subgraph, indices, kind_of, packed, schema, store
from midlevel_tosa.ir import Array

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_PACKED_BITS = {"int2": 2, "int4": 4}
_NARROW = (*_PACKED_BITS, "int8", "uint8", "int16")


class File:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._model = self._unpacked()

    def edited(self, edit: Callable[[Any], bool]) -> "File":
        """`edit` works on the unpacked model. If it says that nothing changed, this is the same file."""
        model = self._unpacked()
        return File(packed(model)) if edit(model) else self

    def objection(self, trial: str) -> str | None:
        """Why a runtime fails on the file. It may abort, so the script `trial` tries it in another process."""
        command = [sys.executable, "-P", "-c", trial, str(len(self.inputs()))]
        done = subprocess.run(command, input=self.content, capture_output=True, check=False)
        if not done.returncode:
            return None
        return done.stderr.decode(errors="replace").strip().partition("\n")[0].strip(". \r") or "it crashes"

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
    def integer_kinds(self) -> set[str]:
        """The operators that give quantized results."""
        return {
            kind_of(self._model, operator)
            for graph in self._model.subgraphs
            for operator in graph.operators or ()
            if any(_is_quantized(graph.tensors[index]) for index in indices(operator.outputs))
        }

    @property
    def is_hybrid(self) -> bool:
        return any(self._hybrid_weights(self._model))

    def dequantized(self) -> "File":
        """Float weights make LiteRT compute in float, where int8 ones make it quantize activations on the fly."""
        model = self._unpacked()
        for graph, operator, position in list(self._hybrid_weights(model)):
            tensor = copy.copy(graph.tensors[operator.inputs[position]])
            store(model, tensor, self._real_values(tensor))
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
            operator.inputs = [len(graph.tensors) if i == position else x for i, x in enumerate(operator.inputs)]
            graph.tensors.append(tensor)
        return File(packed(model))

    def showing(self, names: Sequence[str]) -> tuple["File", list[str]]:
        """With the main graph's computed tensors of these names as further outputs, and the names that it has."""
        model, places = self._unpacked(), dict[str, list[int]]()
        graph = model.subgraphs[0]
        for operator in graph.operators or ():
            for index in indices(operator.outputs):
                places.setdefault((graph.tensors[index].name or b"").decode(errors="replace"), []).append(index)
        shown = [name for name in names if len(places.get(name, ())) == 1]
        graph.outputs = [*graph.outputs, *(places[name][0] for name in shown)]
        return File(packed(model)), shown

    def reshaped(self, shapes: Mapping[int, Sequence[int]]) -> "File":
        """With these shapes for the main graph's tensors, by index."""
        model = self._unpacked()
        for index, tensor in enumerate(model.subgraphs[0].tensors):
            if index in shapes and self._data(tensor) is None:
                tensor.shape = list(shapes[index])
        return File(packed(model))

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
                if len(indices(operator.inputs)) < 2 or not indices(operator.outputs) or has_subgraph(operator):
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
        if bits := _PACKED_BITS.get(_TYPES[tensor.type]):
            fields = np.unpackbits(data, bitorder="little").reshape(-1, bits)[: np.prod(tensor.shape)]
            steps = fields @ np.array([*(2**i for i in range(bits - 1)), -(2 ** (bits - 1))], np.float32)
        along = [-1 if axis == quantization.quantizedDimension else 1 for axis in range(len(tensor.shape))]
        scale = quantization.scale.reshape(along) if len(quantization.scale) > 1 else quantization.scale
        return np.asarray(steps.reshape(tensor.shape) * scale, np.float32)


def empty_model() -> File:
    """Its input is its output."""
    model, graph, tensor = schema.ModelT(), schema.SubGraphT(), schema.TensorT()
    tensor.shape, tensor.name = [1], b"x"
    graph.tensors, graph.inputs, graph.outputs, graph.operators = [tensor], [0], [0], []
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    return File(packed(model))


def _is_quantized(tensor: Any) -> bool:
    scale = tensor.quantization and tensor.quantization.scale
    return _TYPES[tensor.type] in _NARROW and scale is not None and len(scale) > 0
