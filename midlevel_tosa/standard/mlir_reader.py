"""Reads the TOSA dialect of MLIR."""

import math
import re
from collections import ChainMap
from typing import Any

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.standard import reading
from midlevel_tosa.standard.mlir_kinds import other_kind
from midlevel_tosa.standard.mlir_syntax import Parser, Region, Statement, Term
from midlevel_tosa.standard.module import MLIR_NAMES, STORAGE, Block, Element, Module, Operator, Tensor, Variable
from midlevel_tosa.standard.operators import CHOICES, DEFAULTS, KINDS, OPERATORS, Kind
from midlevel_tosa.standard.reading import FREE, damaged

_ELEMENTS = {name: x for x, name in MLIR_NAMES.items() if x in reading.SUPPORTED} | {"index": Element.SHAPE}
_LEAVING = ("func.return", "tosa.yield")
_FALSE = Term("false")
# How many operands these took before 1.0, with no attribute that would tell.
_OLD_OPERANDS = {"avg_pool2d": 1, "negate": 1, "matmul": 2, "mul": 2, "pad": 2, "transpose": 2}
_OLD_OPERANDS |= dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d"), 3)


def read_mlir(text: str) -> Module:
    try:
        return _read(text)
    except Refusal as refusal:
        raise other_kind(text) or refusal from None


def _read(text: str) -> Module:
    parser = Parser(text)
    statements = parser.file()
    while len(statements) == 1 and statements[0].name == "builtin.module" and statements[0].regions:
        statements = statements[0].regions[0].statements
    reader = _Reader(parser.resources)
    try:
        return reader.module(statements)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):  # text of another form than expected
        problem = "a type or an attribute is missing, or has another form than in TOSA 1.0"
        raise Refusal(problem, "Check the file with `tosa-opt --tosa-validate`.", reader.location) from None
    except Refusal as refusal:
        refusal.location = refusal.location or reader.location
        raise


def _element(text: str) -> Element:
    """A quantized type counts as its storage type: TOSA's operators have their own scales and zero points."""
    name = match[1] if (match := re.match(r"!quant\.uniform<\s*(\w+)", text)) else text.strip()
    if re.fullmatch(r"ui?(8|16)", name):
        remedy = "Run `tosa-opt --tosa-convert-integer-type-to-signless` on the file."
        raise Refusal(f"TOSA 1.0 has no unsigned type such as {name}", remedy)
    if name not in _ELEMENTS:
        raise reading.other_type(name[:40])
    return _ELEMENTS[name]


def _tensor(type: Term) -> Tensor:
    if type.head == "!tosa.shape":
        return Tensor(Element.SHAPE, (int(type.body),))
    if type.head != "tensor":
        raise reading.other_type(type.head)
    if type.body.startswith("*"):
        raise reading.unranked()
    element = type.body.lstrip("0123456789?x")
    sizes = type.body.removesuffix(element).split("x")[:-1]
    return Tensor(_element(element), reading.checked_shape([FREE if size == "?" else int(size) for size in sizes]))


def _numbers(words: list[str], element: Element) -> Array:
    if element == Element.FP32:  # a float in hexadecimal is its bits
        floats = [np.uint32(int(word, 16)).view(np.float32) if "x" in word else float(word) for word in words]
        with np.errstate(over="ignore"):
            return np.array(floats, np.float32)
    whole = [int({"true": "1", "false": "0"}.get(word, word), 16 if "x" in word else 10) for word in words]
    half = 1 if element == Element.BOOL else 1 << (8 * reading.width(element) - 1)
    if not all(-half <= number < 2 * half for number in whole):
        raise damaged("a number does not fit its type")
    return np.array([(number + half) % (2 * half) - half for number in whole]).astype(STORAGE[element])


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def _attribute(key: str, value: Any, op: Operator) -> Any:
    match KINDS[key]:
        case Kind.INT:
            return int(value.head)
        case Kind.INTS:
            words = [x.head for x in value] if isinstance(value, list) else value.body.split(":")[-1].split(",")
            return tuple(_numbers([word.strip() for word in words], Element.SHAPE).tolist())
        case Kind.BOOL:
            return {"true": True, "false": False}[value.head]
        case Kind.ELEMENT:
            return _element(value.head)
        case Kind.CHOICE:
            word = _text(value) if isinstance(value, bytes) else value.body or value.head
            return CHOICES[key][CHOICES[key].index(word.removesuffix("_NEIGHBOR"))]
        case Kind.NUMBER:
            return _numbers([value.head], op.inputs[0].element).item() if op.inputs else 0
        case Kind.TEXT:
            return _text(value)
    return b"" + value


class _Reader:
    def __init__(self, resources: dict[str, Any]) -> None:
        self.location = Location()
        self._resources, self._unpacked = resources, limits.Unpacked()
        self._variables: dict[str, Variable] = {}

    def module(self, statements: list[Statement]) -> Module:
        functions = [s for s in statements if s.name == "func.func" and s.regions]
        for statement in statements:
            if statement.name == "tosa.variable":
                self._variable(statement)
            elif statement.name != "func.func":
                raise reading.other_operator(statement.name)
        functions = [s for s in functions if s.attrs["sym_name"] == b"main"] or functions
        if len(functions) != 1:
            raise Refusal(f"the file has {len(functions)} functions to choose from", "Name the model's one `main`.")
        main, attrs = self._block(functions[0].regions[0], ChainMap(), 0), functions[0].attrs
        self.location = Location()
        _name(main.inputs, attrs.get("arg_attrs", []))
        # An output that is also an input, or comes twice, needs a tensor of its own to have a name of its own.
        copies = [Operator("identity", [x], [Tensor(x.element, x.shape)]) for x in main.outputs]
        for i, copy in enumerate(copies):
            if main.outputs[i] in (*main.inputs, *main.outputs[:i]):
                main.operators.append(copy)
                main.outputs[i] = copy.outputs[0]
        _name(main.outputs, attrs.get("res_attrs", []))
        return Module(main, list(self._variables.values()))

    def _variable(self, s: Statement) -> None:
        name, initial = _text(s.attrs.get("sym_name") or s.attrs["name"]), s.attrs.get("initial_value")
        if "var_shape" in s.attrs:
            shape = reading.checked_shape(self._dense(s.attrs["var_shape"]).tolist())
            tensor = Tensor(_element(s.attrs["type"].head), shape)
        else:
            (type,) = s.types or [initial.type if initial else s.attrs["type"]]
            tensor = _tensor(type)
        if name in self._variables:
            raise damaged(f"the variable {name!r} is declared twice")
        data = self._dense(initial) if initial else None
        if data is not None and (data.shape, data.dtype) != (tensor.shape, STORAGE[tensor.element]):
            raise damaged(f"the initial value of {name!r} has another type than the variable")
        self._variables[name] = Variable(name, tensor.element, tensor.shape, data)

    def _block(self, region: Region, outer: ChainMap[str, Tensor], depth: int) -> Block:
        limits.check_nesting(depth)
        scope, block = outer.new_child(), Block([_tensor(type) for _, type in region.arguments])
        scope.update(zip([name for name, _ in region.arguments], block.inputs, strict=True))
        if not region.statements or region.statements[-1].name not in _LEAVING:
            raise damaged("a block does not end by giving its results")
        for s in region.statements:
            label, name = "".join(s.results[:1]).removesuffix("#0"), s.name.removeprefix("tosa.")
            self.location = Location(label, name.upper())
            if missing := [operand for operand in s.operands if operand not in scope]:
                raise damaged(f"{missing[0].removesuffix('#0')} is used before anything computes it")
            operands = [scope[operand] for operand in s.operands]
            if s is region.statements[-1]:
                block.outputs = operands
            elif s.name == "tosa.variable":
                self._variable(s)
            elif name in OPERATORS and name != s.name:
                op = Operator(name, operands, [_tensor(type) for type in s.types], location=label)
                self._fill(op, s)
                op.regions = [self._block(inner, scope, depth + 1) for inner in s.regions]
                scope.update(zip(s.results, op.outputs if s.results else [], strict=True))
                block.operators.append(op)
            else:
                raise reading.other_operator(s.name)
        return block

    def _fill(self, op: Operator, s: Statement) -> None:
        signature, given = OPERATORS[op.name], dict(s.attrs)
        if len(op.inputs) == _OLD_OPERANDS.get(op.name):
            raise reading.before_1_0(f"{s.name} takes {len(op.inputs)} operands there, not {len(signature.inputs)}")
        if len(s.regions) != len(signature.regions):
            raise damaged(f"the operator has {len(s.regions)} regions")
        for key in signature.attrs:
            op.attrs[key] = _attribute(key, given.pop(key), op) if key in given else DEFAULTS[key]
        if op.name in ("const", "const_shape"):
            (output,) = op.outputs
            output.data = self._dense(given.pop("values"))
        elif op.name in ("variable_read", "variable_write"):
            op.attrs["name"] = _text(given.pop("name"))
        # A name with a dot is some tool's note. Later releases add flags, which are off by default.
        if unknown := [key for key, value in given.items() if "." not in key and value != _FALSE]:
            raise Refusal(f"TOSA 1.0 has no attribute {unknown[0]} here", "Export the model as TOSA 1.0.")

    def _dense(self, value: Any) -> Array:
        if value.type.body == "0xindex":
            return np.zeros(0, np.int64)
        tensor = _tensor(value.type)
        element, shape, count = tensor.element, tensor.shape, math.prod(tensor.shape)
        if value.head not in ("dense", "dense_resource"):
            raise Refusal(f"{value.head[:40]} constants are not supported", "Export the model with dense constants.")
        if FREE in shape:
            raise damaged("a constant has no fixed shape")
        self._unpacked.add(count * STORAGE[element].itemsize, self.location.name)
        if value.head == "dense_resource":
            if value.body not in self._resources:
                raise Refusal("the file leaves out a constant's data", "Export it again, without eliding constants.")
            return reading.decoded(bytes.fromhex(_text(self._resources[value.body])[10:]), element, shape)
        if value.body.startswith("["):
            return _numbers(re.findall(r"[^\s,\[\]]+", value.body), element).reshape(shape)
        if value.body.startswith('"0x'):
            raw = bytes.fromhex(value.body[3:-1])
            if element == Element.BOOL and len(raw) == (count + 7) // 8:  # older releases pack booleans
                raw = np.unpackbits(np.frombuffer(raw, np.uint8), count=count, bitorder="little").tobytes()
            if len(raw) != reading.width(element):
                return reading.decoded(raw, element, shape)
            single = reading.decoded(raw, element, ())
        else:
            single = _numbers([value.body], element)
        limits.check_tensor(shape, limits.MAX_GENERATED)
        return np.full(shape, single.item(), single.dtype)


def _name(tensors: list[Tensor], attrs: list[dict[str, Any]]) -> None:
    """Arm's tools name a port in one way, and TensorFlow in another."""
    for tensor, found in zip(tensors, attrs, strict=False):
        names = [found.get("tosa.tensor_name"), *found.get("tf_saved_model.index_path", [])]
        tensor.name = next((_text(name) for name in names if isinstance(name, bytes)), "")
