"""Writes a module as a TOSA 1.0 flatbuffer."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.standard.module import Block, Element, Module, Operator, Tensor, raw_bytes
from midlevel_tosa.standard.operators import CHOICES, KINDS, OPERATORS, Kind

_Field: TypeAlias = tuple[str, int]
"""The flatbuffers library's name for a field's type, and its value or offset."""
_OFFSET = "UOffsetTRelative"


def to_flatbuffer(module: Module) -> bytes:
    import flatbuffers

    assert not module.variables, "exported state is explicit"
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    writer = _Writer(builder, module.main)
    try:
        writer.region(module.main)
        version = writer.table(("Int32", 1), ("Int32", 0), ("Int32", 0), ("Bool", False))
        builder.Finish(writer.table(version, writer.vector(writer.regions))[1], b"TOSA")
    except flatbuffers.builder.BuilderSizeError:
        raise Refusal("the model is larger than a flatbuffer's 2 GB", "Use --emit mlir.") from None
    return bytes(builder.Output())


class _Writer:
    """Each method writes one object. A table's fields are given in the schema's order."""

    def __init__(self, builder: Any, main: Block) -> None:
        self._builder = builder
        self.regions: list[_Field] = []
        self._names = {port: port.name for port in main.inputs + main.outputs if port.name}
        self._taken = set(self._names.values())

    def region(self, block: Block) -> _Field:
        """Gives its name. Each block has a region of its own, and the main one is the first."""
        index = len(self.regions)
        name = self._text(f"region{index}" if index else "main")
        self.regions.append(name)  # holds its place
        values = block.inputs + [tensor for operator in block.operators for tensor in operator.outputs]
        table = self.table(
            name,
            self.vector([self._operator(operator) for operator in block.operators]),
            self.vector([self._tensor(value) for value in values if value.element != Element.SHAPE]),
            self._name_list(block.inputs),
            self._name_list(block.outputs),
            self.vector([self._shape(value) for value in values if value.element == Element.SHAPE]),
        )
        self.regions[index] = self.table(name, self.vector([table]))
        return name

    def _operator(self, operator: Operator) -> _Field:
        signature = OPERATORS[operator.name]
        attributes = [self._attribute(operator, key) for key in signature.attrs]
        return self.table(
            ("Uint32", signature.number),
            ("Uint8", signature.number),
            self.table(*attributes, *map(self.region, operator.regions)),
            self._name_list(operator.inputs),
            self._name_list(operator.outputs),
        )

    def _attribute(self, operator: Operator, key: str) -> _Field:
        value = operator.attrs[key]
        match KINDS[key]:
            case Kind.INT:
                return "Int32", value
            case Kind.INTS:
                return self._ints(value)
            case Kind.BOOL:
                return "Bool", value
            case Kind.ELEMENT:
                return "Uint32", value
            case Kind.CHOICE:
                return "Uint32", CHOICES[key].index(value) + 1
            case Kind.NUMBER:
                number = Tensor(operator.inputs[0].element, (), data=np.array(value))
                return self._bytes(raw_bytes(number).ljust(8, b"\0"))
            case Kind.TEXT:
                return self._text(value)
        return self._bytes(value)

    def _tensor(self, tensor: Tensor) -> _Field:
        data = self._bytes(b"" if tensor.data is None else raw_bytes(tensor))
        kind = ("Uint32", tensor.element)
        flags = ("Bool", False), ("Bool", False)  # not a variable, not unranked
        return self.table(self._name(tensor), self._ints(tensor.shape), kind, data, *flags, self._text(""))

    def _shape(self, shape: Tensor) -> _Field:
        return self.table(self._name(shape), ("Uint32", shape.shape[0]), self._bytes(raw_bytes(shape)))

    def _name(self, tensor: Tensor) -> _Field:
        if tensor not in self._names:
            name = f"t{len(self._names)}"
            while name in self._taken:
                name += "_"
            self._names[tensor] = name
        return self._text(self._names[tensor])

    def _name_list(self, tensors: Sequence[Tensor]) -> _Field:
        return self.vector([self._name(tensor) for tensor in tensors])

    def _text(self, text: str) -> _Field:
        return _OFFSET, self._builder.CreateSharedString(text)

    def _ints(self, numbers: Sequence[int]) -> _Field:
        return _OFFSET, self._builder.CreateNumpyVector(np.array(numbers, np.int32))

    def _bytes(self, data: bytes) -> _Field:
        self._builder.Prep(8, len(data))  # the schema aligns data to 8 bytes
        return _OFFSET, self._builder.CreateByteVector(data)

    def vector(self, items: Sequence[_Field]) -> _Field:
        self._builder.StartVector(4, len(items), 4)
        for _, offset in reversed(items):
            self._builder.PrependUOffsetTRelative(offset)
        return _OFFSET, self._builder.EndVector()

    def table(self, *fields: _Field) -> _Field:
        self._builder.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, 0)
        return _OFFSET, self._builder.EndObject()
