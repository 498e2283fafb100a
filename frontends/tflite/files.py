"""Reads a .tflite file into plain objects, so that damage shows here and nowhere later."""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from frontends.tflite import sparsity
from frontends.tflite.tensors import NARROW, Tensor, decode
from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Array

DAMAGED = "Export or download the model again."

_Item = TypeVar("_Item")
# Newer than the schema package.
_LATER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_EXTERNAL_BUFFER_SLOT = 24


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    """The builtin's name, or a custom operator's own."""
    is_custom: bool
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    """By the schema's names."""
    altered: frozenset[str]
    """The options that differ from their defaults."""
    custom_options: bytes = b""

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
        outputs = listed(op, "Outputs")
        own = _vector(op, "CustomOptions", np.uint8).tobytes() if is_custom else b""
        operators.append(Operator(kind, is_custom, inputs, outputs, *_options(op), own))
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
    kind = (_LATER_TYPES | names_of(tflite.TensorType)).get(tensor.Type(), f"type {tensor.Type()}").lower()
    shape = tuple(_vector(tensor, "Shape").tolist())
    signature = tuple(_vector(tensor, "ShapeSignature").tolist()) if shape else ()
    if min(shape, default=0) < 0 or len(signature) not in (0, len(shape)):
        raise ValueError(shape)
    quantization = tensor.Quantization()
    scales, zero_points = _vector(quantization, "Scale", np.float32), _vector(quantization, "ZeroPoint")
    if "int" not in kind or not zero_points.size:  # TFLite Micro ignores such metadata
        scales = scales[:0]
    axis = quantization.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
    raw, data = weights.raw(tensor.Buffer(), name), None
    if tensor.Sparsity() is not None:
        data = _expanded(tensor.Sparsity(), raw, kind, shape, name, weights)
    elif raw.size:
        data = decode(raw, kind, math.prod(shape))
    return Tensor(
        name,
        kind,
        shape,
        signature or shape,
        scales,
        np.resize(zero_points, scales.size),
        axis,
        tensor.IsVariable(),
        None if data is None else data.reshape(shape),
        has_rank=tensor.HasRank(),
        fault=_fault(tensor, has_scales=bool(scales.size)),
    )


def _fault(tensor: Any, has_scales: bool) -> str | None:
    table = tensor._tab
    if (slot := table.Offset(_EXTERNAL_BUFFER_SLOT)) and struct.unpack_from("<I", table.Bytes, table.Pos + slot)[0]:
        return "is kept in another file"
    if not has_scales and tensor.Quantization() and tensor.Quantization().DetailsType():
        return "is quantized in blocks or in a custom way"
    return None


def _expanded(layout: Any, raw: Array, kind: str, shape: tuple[int, ...], name: str, weights: _Weights) -> Array | None:
    """What is not stored is the integer 0, whatever the zero point."""
    limits.check_tensor(shape)
    if (empty := decode(raw[:0], kind, 0)) is None:
        return None
    weights.unpacked.add(math.prod(shape) * max(empty.itemsize, 8), name)  # a position takes 8 bytes on the way
    levels = zip(_vector(layout, "TraversalOrder").tolist(), _tables(layout, "DimMetadata"), strict=True)
    try:
        positions = sparsity.positions(shape, [_level(*x) for x in levels], _vector(layout, "BlockMap").tolist())
        dense = np.zeros(math.prod(shape), empty.dtype)
        dense[positions] = decode(raw, kind, len(positions))
    except ValueError:
        raise Refusal(f"the file is damaged: the sparse weights {name!r} do not fit their shape", DAMAGED) from None
    return dense


def _level(axis: int, entry: Any) -> sparsity.Level:
    if entry.Format() == tflite.DimensionType.DENSE:
        return sparsity.Level(axis, entry.DenseSize())
    if entry.Format() != tflite.DimensionType.SPARSE_CSR:
        raise ValueError(entry.Format())
    vectors = []
    for name in ("ArraySegments", "ArrayIndices"):
        code, table = getattr(entry, f"{name}Type")(), getattr(entry, name)()
        if table is None or not code or code not in names_of(tflite.SparseIndexVector):
            raise ValueError(code)
        vectors.append(_vector(_member(tflite.SparseIndexVector, code, table), "Values"))
    return sparsity.Level(axis, entry.DenseSize(), *vectors)


def _member(union: type, code: int, table: Any) -> Any:
    """A reader for the table that a union holds."""
    reader = getattr(tflite, names_of(union)[code])()
    reader.Init(table.Bytes, table.Pos)
    return reader


def _options(op: Any) -> tuple[dict[str, Any], frozenset[str]]:
    union, table, code = tflite.BuiltinOptions, op.BuiltinOptions(), op.BuiltinOptionsType()
    if not code:  # the first union is full
        union, table, code = tflite.BuiltinOptions2, op.BuiltinOptions2(), op.BuiltinOptions2Type()
    if table is None or not code:
        return {}, frozenset()
    if code not in names_of(union):
        return {}, frozenset({f"table {code}"})
    reader = _member(union, code, table)
    schema: Any = type(reader)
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
