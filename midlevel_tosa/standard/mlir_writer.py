"""Writes a module as MLIR text in the generic form, which does not depend on a dialect's own syntax."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from midlevel_tosa.standard.module import MLIR_NAMES, Block, Element, Module, Operator, Tensor, raw_bytes
from midlevel_tosa.standard.operators import KINDS, OPERATORS, Kind

_MAX_LISTED = 16  # longer constants are written in hexadecimal
_ENUMS = {"nan_mode": "nan_mode", "mode": "resize_mode", "rounding_mode": "rounding_mode"}


def to_mlir(module: Module) -> str:
    assert not module.variables, "exported state is explicit"
    main = module.main
    properties = [
        f"function_type = ({_types(main.inputs)}) -> ({_types(main.outputs)})",
        'sym_name = "main"',
        f"arg_attrs = [{_port_names(main.inputs)}]",
        f"res_attrs = [{_port_names(main.outputs)}]",
    ]
    lines = [
        '"builtin.module"() ({',
        f'  "func.func"() <{{{", ".join(properties)}}}> ({{',
        *_block(main, "func.return", {}, "  "),
        "  }) : () -> ()",
        "}) : () -> ()",
    ]
    return "\n".join(lines) + "\n"


def _block(block: Block, terminator: str, names: dict[Tensor, str], indent: str) -> Iterator[str]:
    def define(tensor: Tensor) -> str:
        return names.setdefault(tensor, f"%{len(names)}")

    def uses(tensors: list[Tensor]) -> str:
        return ", ".join(names[tensor] for tensor in tensors)

    inner = indent + "  "
    yield f"{indent}^bb0({', '.join(f'{define(tensor)}: {_type(tensor)}' for tensor in block.inputs)}):"
    for operator in block.operators:
        results = ", ".join(map(define, operator.outputs)) + " = " * bool(operator.outputs)
        line = f'{inner}{results}"tosa.{operator.name}"({uses(operator.inputs)})'
        if properties := ", ".join(_properties(operator)):
            line += f" <{{{properties}}}>"
        for index, region in enumerate(operator.regions):
            yield f"{inner}}}, {{" if index else line + " ({"
            yield from _block(region, "tosa.yield", names, inner)
            line = f"{inner}}})"
        outputs = _types(operator.outputs) if len(operator.outputs) == 1 else f"({_types(operator.outputs)})"
        location = f" loc({_string(operator.location.encode())})" if operator.location else ""
        yield f"{line} : ({_types(operator.inputs)}) -> {outputs}{location}"
    yield f'{inner}"{terminator}"({uses(block.outputs)}) : ({_types(block.outputs)}) -> ()'


def _properties(operator: Operator) -> Iterator[str]:
    if operator.name in ("const", "const_shape"):
        yield f"values = {_dense(operator.outputs[0])}"
    for key in sorted(OPERATORS[operator.name].attrs):
        yield f"{key} = {_attribute(operator, key, operator.attrs[key])}"


def _attribute(operator: Operator, key: str, value: Any) -> str:
    match KINDS[key]:
        case Kind.INT:
            return f"{value} : i32"
        case Kind.INTS:
            return f"array<{'i32' if key == 'perms' else 'i64'}: {', '.join(map(str, value))}>"
        case Kind.BOOL:
            return _number(bool(value))
        case Kind.ELEMENT:
            return MLIR_NAMES[value]
        case Kind.CHOICE:
            return f"#tosa.{_ENUMS[key]}<{value}>"
        case Kind.NUMBER:
            element = operator.inputs[0].element
            return f"{_number(float(value) if element == Element.FP32 else int(value))} : {MLIR_NAMES[element]}"
    return _string(value if isinstance(value, bytes) else value.encode())


def _dense(tensor: Tensor) -> str:
    assert tensor.data is not None
    # The hexadecimal form of i1 and i48 differs between MLIR's versions.
    listed = tensor.data.size <= _MAX_LISTED or tensor.element in (Element.BOOL, Element.INT48, Element.SHAPE)
    contents = _nested(tensor.data.tolist()) if listed else f'"0x{raw_bytes(tensor).hex().upper()}"'
    type = f"tensor<{tensor.shape[0]}xindex>" if tensor.element == Element.SHAPE else _type(tensor)
    return f"dense<{contents if tensor.data.size else ''}> : {type}"


def _nested(item: Any) -> str:
    return f"[{', '.join(map(_nested, item))}]" if isinstance(item, list) else _number(item)


def _number(number: float) -> str:
    if not isinstance(number, float):
        return str(number).lower()
    single = np.float32(number)
    return f"{single:.8e}" if np.isfinite(single) else f"0x{int(single.view(np.uint32)):08X}"


def _string(text: bytes) -> str:
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in text) + '"'


def _port_names(tensors: Iterable[Tensor]) -> str:
    return ", ".join(f"{{tosa.tensor_name = {_string(tensor.name.encode())}}}" for tensor in tensors)


def _type(tensor: Tensor) -> str:
    if tensor.element == Element.SHAPE:
        return f"!tosa.shape<{tensor.shape[0]}>"
    return f"tensor<{'x'.join([*map(str, tensor.shape), MLIR_NAMES[tensor.element]])}>"


def _types(tensors: Iterable[Tensor]) -> str:
    return ", ".join(map(_type, tensors))
