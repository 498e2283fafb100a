"""Reads a .tflite file into plain objects, so that damage shows here and nowhere later."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import DTYPE_NAMES, I8, I16, U8, Array, DType

DAMAGED = "Export or download the model again."
NARROW = (I8, U8, I16)
"""The types of quantized activations."""

_Item = TypeVar("_Item")
# Half and double weights are held as float32, and int4 ones as int8.
_HELD_AS = {"float16": "float32", "float64": "float32", "int4": "int8"}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor as the file describes it. An activation's `shape` may be false: trust the Value's."""

    name: str
    kind: str
    """The file's element type, such as "float32" or "resource"."""
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 for free dimensions."""
    scales: Array
    """float32. Empty if the tensor is not quantized."""
    zero_points: Array
    """int64, one for each scale."""
    quantized_axis: int
    is_variable: bool
    data: Array | None = field(repr=False)

    @property
    def dtype(self) -> DType:
        for dtype in DTYPE_NAMES:
            if dtype.name == _HELD_AS.get(self.kind, self.kind) and (self.data is not None or self.kind == dtype.name):
                return dtype
        remedy = "Export the model with float32, int8, int16 or int32 tensors."
        raise Refusal(f"the tensor {self.name!r} holds {self.kind}, which is not supported", remedy)

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0

    @property
    def scale(self) -> float:
        """The first scale, which is what TFLite Micro reads wherever it expects only one."""
        if not self.is_quantized or not 0 < self.scales[0] < np.inf:
            raise Refusal(f"the tensor {self.name!r} has no valid scale", "Quantize the model again.")
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.is_quantized else 0


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    """The builtin's name, or a custom operator's own."""
    is_custom: bool
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options: dict[str, Any]
    """By the schema's names."""
    altered: frozenset[str]
    """The options that differ from their defaults."""

    @property
    def location(self) -> Location:
        return Location(self.outputs[0].name if self.outputs else "", self.kind)

    @property
    def is_quantized(self) -> bool:
        """Whether an activation is int8, uint8 or int16. Weights alone do not count."""
        activations = [x for x in (*self.inputs, *self.outputs) if x and x.data is None]
        return any(x.kind == dtype.name for x in activations for dtype in NARROW)

    @property
    def callees(self) -> list[int]:
        return [index for name, index in self.options.items() if name.endswith("_subgraph_index")]


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    tensors: list[Tensor]


@dataclass(frozen=True, eq=False)
class Signature:
    """A subgraph that may be called from outside, with the names that the model's author gave its ports."""

    name: str
    subgraph: int
    inputs: list[tuple[str, Tensor]]
    outputs: list[tuple[str, Tensor]]


@dataclass(frozen=True)
class File:
    subgraphs: list[Subgraph]
    signatures: list[Signature]


class _Weights:
    """The file's buffers. Many tensors may name the same one, so each reading counts."""

    def __init__(self, buffers: list[Any], content: bytes) -> None:
        self.buffers, self.content, self.unpacked = buffers, content, limits.Unpacked()

    def raw(self, index: int, name: str) -> Array:
        buffer = self.buffers[index] if index else None
        raw = _vector(buffer, "Data", np.uint8)
        if buffer and buffer.Offset() > 1:  # large models keep their weights behind the flatbuffer
            raw = np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset())
        self.unpacked.add(raw.size, name)
        return raw


@cache
def names_of(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if isinstance(code, int) and not name.startswith("_")}


def read(path: Path) -> File:
    return parse(path.read_bytes())


def parse(content: bytes) -> File:
    try:
        model = tflite.Model.GetRootAs(content)
        if model.Version() != 3:
            raise Refusal(f"version {model.Version()} of the TFLite schema is not supported", DAMAGED)
        codes, buffers = _tables(model, "OperatorCodes"), _tables(model, "Buffers")
        weights = _Weights(buffers, content)
        subgraphs = [_subgraph(graph, codes, weights) for graph in _tables(model, "Subgraphs")]
        signatures = [_signature(entry, subgraphs) for entry in _tables(model, "SignatureDefs")]
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        raise Refusal("the file is damaged or truncated", DAMAGED) from None
    if not subgraphs:
        raise Refusal("the file is damaged: it has no graph with outputs", DAMAGED)
    return File(subgraphs, signatures)


def _tables(owner: Any, name: str) -> list[Any]:
    return [getattr(owner, name)(i) for i in range(getattr(owner, f"{name}Length")())]


def _vector(owner: Any, name: str, dtype: type = np.int64) -> Array:
    if owner is None or not getattr(owner, f"{name}Length")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(owner, f"{name}AsNumpy")(), dtype)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _item(items: Sequence[_Item], index: int) -> _Item:
    if index < 0:
        raise IndexError(index)
    return items[index]


def _subgraph(graph: Any, codes: list[Any], weights: _Weights) -> Subgraph:
    tensors = [_tensor(tensor, i, weights) for i, tensor in enumerate(_tables(graph, "Tensors"))]

    def listed(owner: Any, name: str) -> list[Tensor]:
        return [_item(tensors, index) for index in _vector(owner, name)]

    operators = []
    for op in _tables(graph, "Operators"):
        code = codes[op.OpcodeIndex()]
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        is_custom = number == tflite.BuiltinOperator.CUSTOM
        kind = names_of(tflite.BuiltinOperator).get(number, f"builtin {number}")
        inputs = [None if index == -1 else _item(tensors, index) for index in _vector(op, "Inputs")]
        kind = _text(code.CustomCode()) if is_custom else kind
        outputs, intermediates = listed(op, "Outputs"), listed(op, "Intermediates")
        operators.append(Operator(kind, is_custom, inputs, outputs, intermediates, *_options(op)))
    return Subgraph(listed(graph, "Inputs"), listed(graph, "Outputs"), operators, tensors)


def _signature(entry: Any, subgraphs: list[Subgraph]) -> Signature:
    tensors = subgraphs[entry.SubgraphIndex()].tensors
    inputs, outputs = (
        [(_text(port.Name()), tensors[port.TensorIndex()]) for port in _tables(entry, side)]
        for side in ("Inputs", "Outputs")
    )
    return Signature(_text(entry.SignatureKey()), entry.SubgraphIndex(), inputs, outputs)


def _tensor(tensor: Any, index: int, weights: _Weights) -> Tensor:
    name = _text(tensor.Name()) or f"tensor_{index}"
    kind = names_of(tflite.TensorType).get(tensor.Type(), f"type {tensor.Type()}").lower()
    shape = tuple(_vector(tensor, "Shape").tolist())
    signature = tuple(_vector(tensor, "ShapeSignature").tolist()) or shape
    if min(shape, default=0) < 0 or len(signature) != len(shape):
        raise ValueError(shape)
    quantization = tensor.Quantization()
    scales, zero_points = _vector(quantization, "Scale", np.float32), _vector(quantization, "ZeroPoint")
    if "int" not in kind or not zero_points.size:  # TFLite Micro ignores such metadata
        scales = scales[:0]
    axis = quantization.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
    raw = weights.raw(tensor.Buffer(), name)
    if tensor.Sparsity() is not None:
        raise Refusal(f"the weights {name!r} are sparse", "Export the model without EXPERIMENTAL_SPARSITY.")
    data = _decode(raw, kind, shape) if raw.size else None
    return Tensor(
        name, kind, shape, signature, scales, np.resize(zero_points, scales.size), axis, tensor.IsVariable(), data
    )


def _decode(raw: Array, kind: str, shape: tuple[int, ...]) -> Array | None:
    if kind == "int4":
        nibbles = np.stack([raw << 4, raw], -1).view(np.int8) >> 4
        return nibbles.ravel()[: np.prod(shape, dtype=int)].reshape(shape)
    if not re.fullmatch(r"bool|u?int\d+|float\d+", kind):
        return None
    stored = raw != 0 if kind == "bool" else np.frombuffer(raw.tobytes(), kind, np.prod(shape, dtype=int))
    with np.errstate(all="ignore"):
        return stored.astype(_HELD_AS.get(kind, kind), copy=False).reshape(shape)


def _options(op: Any) -> tuple[dict[str, Any], frozenset[str]]:
    table, code = op.BuiltinOptions(), op.BuiltinOptionsType()
    if table is None or not code:
        return {}, frozenset()
    if code not in names_of(tflite.BuiltinOptions):
        return {}, frozenset({f"table {code}"})
    schema = getattr(tflite, names_of(tflite.BuiltinOptions)[code])
    reader = schema()
    reader.Init(table.Bytes, table.Pos)
    options, defaults = _fields(reader), _defaults(schema)
    altered = {name for name, value in options.items() if value != defaults[name]}
    # A file that is newer than the schema package may set fields that the package has no name for.
    slots = struct.unpack_from("<H", table.Bytes, table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0])[0]
    altered |= {f"number {i}" for i in range(_slot_count(schema), slots // 2 - 2) if table.Offset(4 + 2 * i)}
    return options, frozenset(altered)


def _fields(reader: Any) -> dict[str, Any]:
    found = {}
    for name, member in vars(type(reader)).items():
        if callable(member) and not re.fullmatch(r"Init|_.*|.*(AsNumpy|Length|IsNone)", name):
            value = _vector(reader, name).tolist() if hasattr(reader, f"{name}Length") else member(reader)
            found[re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()] = value
    return found


@cache
def _defaults(schema: Any) -> dict[str, Any]:
    empty_table = struct.pack("<IHHi", 8, 4, 4, 4)
    return _fields(schema.GetRootAs(empty_table))


@cache
def _slot_count(schema: Any) -> int:
    """How many fields the schema package knows of, the deprecated ones included."""
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{schema.__name__}Start")(builder)
    return len(builder.current_vtable)
