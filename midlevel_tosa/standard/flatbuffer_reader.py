"""Reads a TOSA flatbuffer. Every offset is checked, and the work is bounded by the file's size."""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any

from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.ordering import post_order
from midlevel_tosa.standard import reading
from midlevel_tosa.standard.module import Block, Element, Module, Operator, Tensor, Variable
from midlevel_tosa.standard.operators import BY_NUMBER, CHOICES, DEFAULTS, KINDS, OPERATORS, Kind, Signature
from midlevel_tosa.standard.reading import damaged

_VARIABLE_ACCESSES = ("variable_read", "variable_write")


def read_flatbuffer(content: bytes) -> Module:
    file = _File(content)
    root = _Table(file, file.number("I", 0))
    version = root.table(0)
    if version is None:
        raise damaged("it has no version")
    major, minor = version.number(0, "i", -1), version.number(1, "i", -1)
    if major < 1:  # early writers leave out the numbers that their schema has as defaults
        raise reading.before_1_0(f"its version is 0.{minor if minor >= 0 else 'x'}")
    if major > 1:
        problem = f"version {major}.{minor} of TOSA is not supported"
        raise Refusal(problem, "Export the model as TOSA 1.0.")
    regions = [(region.text(0), region.tables(1)) for region in root.tables(1)]
    blocks = {name: inside[0] for name, inside in regions if inside}
    # Some writers refer to a region's name, and others to a block's.
    blocks |= {name: block for _, inside in regions for block in inside if (name := block.text(0)) not in blocks}
    if not blocks:
        raise damaged("it has no graph")
    reader = _Reader(blocks)
    main = reader.block("main" if "main" in blocks else next(iter(blocks)), 0)
    return Module(main, list(reader.variables.values()))


class _File:
    def __init__(self, content: bytes) -> None:
        self.content, self.unpacked = content, limits.Unpacked()
        self.items_left = len(content)  # tables can share a list, and so hold far more items than the file does

    def span(self, start: int, size: int) -> bytes:
        if not 0 <= start <= len(self.content) - size:
            raise damaged("it is cut short, or points outside itself")
        return self.content[start : start + size]

    def number(self, code: str, position: int) -> int:
        return int(struct.unpack("<" + code, self.span(position, struct.calcsize(code)))[0])

    def follow(self, position: int) -> int:
        return position + self.number("I", position)

    def data(self, start: int, size: int) -> bytes:
        self.unpacked.add(min(size, len(self.content)), f"the data at byte {start}")
        return self.span(start, size)

    def bytes_at(self, position: int) -> bytes:
        return self.data(position + 4, self.number("I", position))


class _Table:
    """Fields go by their place in the schema."""

    def __init__(self, file: _File, position: int) -> None:
        self.file, self._position = file, position
        self._layout = position - file.number("i", position)
        self.field_count = (file.number("H", self._layout) - 4) // 2

    def find(self, field: int) -> int | None:
        offset = self.file.number("H", self._layout + 4 + 2 * field) if field < self.field_count else 0
        return self._position + offset if offset else None

    def number(self, field: int, code: str, default: int = 0) -> int:
        return default if (at := self.find(field)) is None else self.file.number(code, at)

    def table(self, field: int) -> _Table | None:
        return None if (at := self.find(field)) is None else _Table(self.file, self.file.follow(at))

    def raw(self, field: int) -> bytes:
        return b"" if (at := self.find(field)) is None else self.file.bytes_at(self.file.follow(at))

    def text(self, field: int) -> str:
        return self.raw(field).decode(errors="replace")

    def _items(self, field: int) -> range:
        if (at := self.find(field)) is None:
            return range(0)
        start = self.file.follow(at)
        count = self.file.number("I", start)
        self.file.items_left -= count
        if self.file.items_left < 0:
            raise damaged("its lists are longer than the file")
        return range(start + 4, start + 4 + 4 * count, 4)

    def ints(self, field: int) -> tuple[int, ...]:
        return tuple(self.file.number("i", at) for at in self._items(field))

    def tables(self, field: int) -> list[_Table]:
        return [_Table(self.file, self.file.follow(at)) for at in self._items(field)]

    def texts(self, field: int) -> list[str]:
        return [self.file.bytes_at(self.file.follow(at)).decode(errors="replace") for at in self._items(field)]


def _element(number: int) -> Element:
    if number not in reading.SUPPORTED:
        raise reading.other_type(next((x.name.lower() for x in Element if x == number), f"number {number}"))
    return Element(number)


class _Reader:
    def __init__(self, tables: dict[str, _Table]) -> None:
        self.variables: dict[str, Variable] = {}
        self._tables, self._blocks = tables, dict[str, Block]()

    def block(self, name: str, depth: int) -> Block:
        limits.check_nesting(depth)
        if name not in self._tables:
            raise damaged(f"it has no graph named {name!r}")
        if name not in self._blocks:
            self._blocks[name] = self._read_block(self._tables[name], depth)
        return self._blocks[name]

    def _read_block(self, table: _Table, depth: int) -> Block:
        scope = _Scope(table, self.variables)
        inputs, operators = [scope[name] for name in table.texts(3)], list[Operator]()
        for entry in table.tables(1):
            try:
                operators += scope.with_variables(self._operator(entry, scope, depth))
            except Refusal as refusal:
                kind = BY_NUMBER.get(entry.number(0, "I"))
                where = Location("".join(entry.texts(4)[:1]), kind.name.upper() if kind else "unknown")
                refusal.location = refusal.location or where
                raise
        outputs = [scope.current(scope[name], operators) for name in table.texts(4)]
        return Block(inputs, _in_order(operators), outputs)

    def _operator(self, entry: _Table, scope: _Scope, depth: int) -> Operator:
        if (signature := BY_NUMBER.get(number := entry.number(0, "I"))) is None:
            raise reading.other_operator(f"number {number}")
        if signature.name in _VARIABLE_ACCESSES:  # both copy, from or to the variable's tensor
            signature = OPERATORS["identity"]
        op = Operator(signature.name, [scope[x] for x in entry.texts(3)], [scope[x] for x in entry.texts(4)])
        op.location = "".join(x.name for x in op.outputs[:1])
        if op.name in ("const", "const_shape"):
            for output in op.outputs:
                output.data = scope.data(output)
        fields = _attribute_table(entry, signature)
        if fields:
            op.attrs = {key: _attribute(fields, i, key, op) for i, key in enumerate(signature.attrs)}
            op.regions = [self.block(fields.text(i), depth + 1) for i in range(len(signature.regions))]
        return op


def _attribute_table(entry: _Table, signature: Signature) -> _Table | None:
    fields, count = entry.table(2), len(signature.attrs) + len(signature.regions)
    if count and (fields is None or entry.number(1, "B") != signature.number):
        raise damaged("the operator lacks its attributes")
    if fields and any(fields.number(i, "B") for i in range(count, min(fields.field_count, count + 16))):
        raise Refusal("the operator has an attribute that TOSA 1.0 lacks", "Export the model as TOSA 1.0.")
    return fields


def _attribute(fields: _Table, field: int, key: str, op: Operator) -> Any:
    match KINDS[key]:
        case Kind.INT:
            return fields.number(field, "i")
        case Kind.INTS:
            return fields.ints(field)
        case Kind.BOOL:
            return bool(fields.number(field, "B"))
        case Kind.ELEMENT:
            return _element(fields.number(field, "I"))
        case Kind.CHOICE:
            choice = dict(enumerate(CHOICES[key], 1)).get(fields.number(field, "I"), DEFAULTS.get(key))
            if choice is None or fields.number(field, "I") > len(CHOICES[key]):
                raise damaged(f"its {key} is none of {', '.join(CHOICES[key])}")
            return choice
        case Kind.NUMBER:
            return reading.decoded(fields.raw(field), op.inputs[0].element, ()).item() if op.inputs else 0
        case Kind.TEXT:
            return fields.text(field)
    return fields.raw(field)


class _Scope:
    """A block's tensors by name. In a flatbuffer a variable is a tensor, which any operator may read or write."""

    def __init__(self, block: _Table, variables: dict[str, Variable]) -> None:
        self._variables, self._variable_names = variables, dict[Tensor, str]()
        self._tensors = {table.text(0): table for table in block.tables(2)}
        self._shapes = {table.text(0): table for table in block.tables(5)}
        self._known: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._known:
            self._known[name] = self._declared(name)
        return self._known[name]

    def _declared(self, name: str) -> Tensor:
        if name in self._shapes:
            return Tensor(Element.SHAPE, (self._shapes[name].number(1, "I"),), name)
        if (table := self._tensors.get(name)) is None:
            raise damaged(f"it has no tensor named {name!r}")
        if table.number(5, "B"):
            raise reading.unranked()
        if table.number(9, "I"):
            raise reading.other_type("of block-scaled tensors")
        tensor = Tensor(_element(table.number(2, "I")), reading.checked_shape(table.ints(1)), name)
        if table.number(4, "B"):
            key = self._variable_names[tensor] = table.text(6) or name
            variable = self._variables.setdefault(key, Variable(key, tensor.element, tensor.shape))
            if variable.initial is None and (raw := self._raw(name)):
                variable.initial = reading.decoded(raw, variable.element, variable.shape)
        return tensor

    def _raw(self, name: str) -> bytes:
        if name in self._shapes:
            return self._shapes[name].raw(2)
        table = self._tensors[name]
        offset = table.number(7, "Q")  # large constants follow the flatbuffer
        return table.file.data(offset, table.number(8, "Q")) if offset > 1 else table.raw(3)

    def data(self, tensor: Tensor) -> Array:
        return reading.decoded(self._raw(tensor.name), tensor.element, tensor.shape)

    def current(self, tensor: Tensor, operators: list[Operator]) -> Tensor:
        """The tensor itself, or for a variable, the result of a read that is added to `operators`."""
        if tensor not in self._variable_names:
            return tensor
        operators.append(Operator("variable_read", [], [replace(tensor)], {"name": self._variable_names[tensor]}))
        return operators[-1].outputs[0]

    def with_variables(self, op: Operator) -> list[Operator]:
        if op.name == "variable":  # its tensor has declared it
            return []
        operators: list[Operator] = []
        op.inputs = [self.current(x, operators) for x in op.inputs]
        operators.append(op)
        for i, output in enumerate(op.outputs):
            if output in self._variable_names:
                op.outputs[i] = replace(output)
                operators.append(
                    Operator("variable_write", [op.outputs[i]], [], {"name": self._variable_names[output]})
                )
        return operators


def _in_order(operators: list[Operator]) -> list[Operator]:
    """The file's order, but with each operator after those that it needs. A cycle shows later, as a missing value."""
    makers = {output: op for op in operators for output in op.outputs}
    return post_order(operators, lambda op: [makers[x] for x in op.inputs if x in makers])
