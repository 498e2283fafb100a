"""Prints lus programs in the style of MLIR. `reactive.lus.reading` reads a program's text back exactly."""

import base64
import json
import zlib
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from midlevel_tosa.errors import Location
from midlevel_tosa.ir import DTYPE_NAMES, Array, Operation, TensorType
from midlevel_tosa.ops import definition
from midlevel_tosa.printer import MAX_PRINTED_ELEMENTS, Names, Printer, dictionary
from reactive.lus.ir import Node, Program, instance_parts
from reactive.lus.ports import StepPort

_OPTIONAL_PACING = ("max_frames", "any_count")
FORMAT = 1
"""Users store these files: a change of syntax or of an operator's meaning needs a new number."""
_LINE = 116


class _File:
    """What the nodes of one text share."""

    def __init__(self) -> None:
        self._nodes = Names()
        self._layers: dict[tuple[object, ...], str] = {}
        self._weights: dict[tuple[TensorType, bytes], str] = {}

    def node(self, node: Node) -> str:
        return self._nodes.of(node, node.name)

    def layer(self, location: Location) -> str:
        parts = (location.name, location.kind, *(astuple(location.place.without_folder()) if location.place else ()))
        return self._layers.setdefault(parts, f"#loc{len(self._layers)}")

    def attribute(self, item: Any) -> str:
        match item:
            case np.ndarray():
                return f"{self.array(item)} : {TensorType(item.dtype, item.shape)}"
            case tuple():
                return f"[{', '.join(map(self.attribute, item))}]"
            case np.dtype():
                return DTYPE_NAMES[item]
            case np.generic():
                return self.attribute(item.item())
            case bytes():
                return f'bytes<"{item.hex()}">'
            case str():
                return json.dumps(item)
            case TensorType():
                return str(item)
        assert item is None or isinstance(item, int | float), f"{item!r} has no text"
        return str(item).lower()

    def array(self, array: Array) -> str:
        """Decimals where they are few and exact. Otherwise a name for the bytes, which stand at the end."""
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        is_uniform = array.size > 0 and data == data[: array.itemsize] * array.size
        if is_uniform or array.size <= MAX_PRINTED_ELEMENTS:
            items = array.flat[: 1 if is_uniform else array.size]
            texts = [str(item).lower() for item in items]
            if array.dtype.kind != "f" or np.array([*map(float, texts)], array.dtype).tobytes() == items.tobytes():
                return f"dense<{texts[0]}>" if is_uniform else f"dense<[{', '.join(texts)}]>"
        return self._weights.setdefault((TensorType(array.dtype, array.shape), data), f"#w{len(self._weights)}")

    def appendix(self) -> list[str]:
        lines = [f"{alias} = loc({', '.join(map(json.dumps, layer))})" for layer, alias in self._layers.items()]
        for (type, data), name in self._weights.items():
            text = base64.b64encode(data).decode()
            lines.append(f'{name} : {type} = crc32 {zlib.crc32(data)} base64 """')
            lines += [*(text[start : start + _LINE] for start in range(0, len(text), _LINE)), '"""']
        return lines

    def record(self, keyword: str, items: dict[str, Any]) -> str:
        return f"{keyword} " + dictionary({key: self.attribute(x) for key, x in items.items() if x is not None})

    def port(self, keyword: str, port: StepPort) -> str:
        clock = {"period": port.period, "first_tick": port.first_tick}
        items = {"type": port.type, "time_axis": port.time_axis} | {key: n for key, n in clock.items() if n != 1}
        return self.record(keyword, asdict(port.port) | items)


class _LusPrinter(Printer):
    def __init__(self, file: _File) -> None:
        super().__init__()
        self._file = file

    def attributes(self, op: Operation) -> dict[str, str]:
        if op.name == "const":
            return {"value": self._file.array(op.attrs["value"])}
        defaults = {key: self._file.attribute(item) for key, item in definition(op).defaults.items()}
        texts = {key: self._file.attribute(item) for key, item in op.attrs.items()}
        return {key: text for key, text in texts.items() if text != defaults.get(key)}

    def operands(self, op: Operation) -> str:
        if op.name == "lus.instance":
            arguments, restart = instance_parts(op)
            every = f" every {self.name(restart)}" if restart else ""
            return f"@{self._file.node(op.attrs['node'])}({self.names(arguments)}){every}"
        if op.name == "lus.when":
            return ("" if op.attrs["on"] else "not ") + self.names(op.operands)
        return str(op.attrs["word"]) if op.name == "lus.periodic" else super().operands(op)

    def remark(self, op: Operation) -> str:
        return f"loc({self._file.layer(op.location)})" if op.location else ""


def to_text(program: Program) -> str:
    """The ports, the main node, the other nodes, the source's layers, then the weights."""
    file = _File()
    pacing = {key: item for key, item in asdict(program.pacing).items() if item or key not in _OPTIONAL_PACING}
    header = [file.record("lus.program", {"format": FORMAT} | pacing)]
    header += [file.port("lus.input", port) for port in program.inputs]
    header += [file.port("lus.output", port) for port in program.outputs]
    nodes = [_LusPrinter(file).function(x.graph, file.node(x), "lus.node", "lus.yield") for x in program.nodes()]
    return "\n".join([*header, "", *nodes, *file.appendix(), "lus.end", ""])
