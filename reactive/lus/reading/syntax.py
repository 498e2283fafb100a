"""The grammar of a printed program, and its literals."""

import base64
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np
from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from midlevel_tosa.errors import NOWHERE, Location, Place, Refusal
from midlevel_tosa.ir import DTYPE_NAMES, Array, Attrs, DType, TensorType
from midlevel_tosa.limits import check_tensor

_GRAMMAR = r'''
start: header inputs outputs nodes appendix "lus.end"
header: "lus.program" dictionary
inputs: ("lus.input" dictionary)*
outputs: ("lus.output" dictionary)*
nodes: node+
appendix: (layer | weight)*
layer: ALIAS "=" "loc" "(" STRING "," STRING ("," STRING "," NUMBER "," NUMBER "," STRING)? ")"
weight: ALIAS ":" TYPE "=" "crc32" NUMBER "base64" BASE64

node: "lus.node" NODE arguments "->" "(" types ")" "{" operations "lus.yield" values "}"
region: arguments "{" operations "yield" values "}"
arguments: "(" _list{argument}? ")"
argument: VALUE ":" TYPE
operations: operation*
operation: results "=" _call ":" types [location] region*
results: _list{VALUE}
_call: generic | instance | when | periodic
generic: OPERATOR values [dictionary]
instance: "lus.instance" NODE "(" values ")" ["every" VALUE]
when: "lus.when" [NOT] values
periodic: "lus.periodic" WORD
location: "loc" "(" ALIAS ")"
values: _list{VALUE}?
types: _list{TYPE}?
_list{item}: item ("," item)*

dictionary: "{" _list{entry}? "}"
entry: NAME "=" _literal
_literal: NUMBER | STRING | TYPE | NAME | tuple | bytes | array
tuple: "[" _list{_literal}? "]"
bytes: "bytes" "<" STRING ">"
array: (ALIAS | uniform | elements) [":" TYPE]
uniform: "dense" "<" (NUMBER | NAME) ">"
elements: "dense" "<" "[" _list{_element}? "]" ">"
_element: NUMBER | NAME

NOT: "not"
VALUE: /%[\w.]+/
NODE: /@[\w.]+/
ALIAS: /#\w+/
TYPE.2: /tensor<\w*>/
NUMBER.2: /-?(\d+(\.\d*)?(e[-+]?\d+)?|inf\b|nan\b)/
NAME: /[a-z_]\w*/
OPERATOR: /[a-z]+\.\w+/
WORD: /[01^(][\d^ ()]*/
STRING: /"([^"\\\n]|\\.)*+"/
BASE64: /"""[^"]*+"""/
%ignore /\s+/
%ignore /\/\/[^\n]*/
'''
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_WORDS = {"true": True, "false": False, "none": None} | _DTYPES
_REMEDY = "Correct it, or write the file again with --emit lus."


class Syntax(Protocol):
    """A tree of the parse. The grammar says which of its children are trees, tokens or None."""

    data: str
    children: list[Any]

    @property
    def meta(self) -> Any: ...


class Damage(Exception):
    def __init__(self, line: int, column: int, problem: str, remedy: str = _REMEDY) -> None:
        super().__init__(problem)
        self.line, self.column, self.problem, self.remedy = line, column, problem, remedy


def damage(place: Token | Syntax, problem: str, remedy: str = _REMEDY) -> Damage:
    position = place if isinstance(place, Token) else place.meta
    return Damage(getattr(position, "line", 1), getattr(position, "column", 1), problem, remedy)


@contextmanager
def at(place: Token | Syntax, what: str) -> Iterator[None]:
    """Type rules trust their attributes to be of the right kinds, so any of their failures is the text's fault."""
    try:
        yield
    except Refusal as refusal:
        raise damage(place, refusal.problem) from None
    except (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise damage(place, f"{what} is malformed") from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def parse(text: str) -> Syntax:
    try:
        return _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type != "$END":
            problem = f"{error.token[:40]!r} is not expected here"
        elif isinstance(error, UnexpectedCharacters):
            problem = f"{error.char!r} is not expected here"
        else:
            lines = text.split("\n")
            raise Damage(len(lines), len(lines[-1]) + 1, "the file is cut short") from None
        raise Damage(error.line, error.column, problem) from None


def tensor_type(token: Token) -> TensorType:
    with at(token, f"the type {token}"):
        *dims, dtype = token[len("tensor<") : -1].split("x")
        shape = tuple(map(int, dims))
        check_tensor(shape)
        return TensorType(_DTYPES[dtype], shape)


def _weight(name: Token, type_name: Token, checksum: Token, text: Token) -> Array:
    type, data = tensor_type(type_name), base64.b64decode("".join(text[3:-3].split()), validate=True)
    if len(data) != type.nbytes or str(zlib.crc32(data)) != checksum:
        raise damage(name, f"the data of {name} does not match its size and checksum")
    return np.frombuffer(data, type.dtype.newbyteorder("<")).astype(type.dtype).reshape(type.static_shape)


class Literals:
    """Turns attributes into Python values."""

    def __init__(self, appendix: Syntax) -> None:
        self._weights: dict[str, Array] = {}
        self._layers: dict[str, Location] = {}
        for tree in appendix.children:
            name, *parts = tree.children
            if name in self._weights or name in self._layers:
                raise damage(name, f"{name} is defined twice")
            with at(name, f"the data of {name}"):
                if tree.data == "layer":
                    layer, kind, *place = map(self._literal, parts)
                    self._layers[name] = Location(layer, kind, Place(*place) if place else None)
                else:
                    self._weights[name] = _weight(name, *parts)

    def location(self, tree: Syntax | None) -> Location:
        if tree is None:
            return NOWHERE
        (name,) = tree.children
        if name not in self._layers:
            raise damage(name, f"there is no location {name}")
        return self._layers[name]

    def dictionary(self, tree: Syntax | None, implied: TensorType | None = None) -> Attrs:
        """`implied` is the type of an array that has none written."""
        found: Attrs = {}
        for key, item in (entry.children for entry in (tree.children if tree else [])):
            if key in found:
                raise damage(key, f"{key} is given twice")
            with at(item, f"the value of {key}"):
                found[str(key)] = self._literal(item, implied)
        return found

    def _literal(self, item: Token | Syntax, implied: TensorType | None = None) -> Any:
        if isinstance(item, Token):
            match item.type:
                case "NUMBER":
                    return int(item) if item.lstrip("-").isdigit() else float(item)
                case "STRING":
                    return json.loads(item)
                case "TYPE":
                    return tensor_type(item)
            return _WORDS[item]
        if item.data == "tuple":
            return tuple(map(self._literal, item.children))
        if item.data == "bytes":
            return bytes.fromhex(item.children[0][1:-1])
        contents, type_name = item.children
        if (type := tensor_type(type_name) if type_name else implied) is None:
            raise damage(item, "this array needs a type")
        if isinstance(contents, Token):
            array = self._weights.get(contents)
            if array is None or TensorType(array.dtype, array.shape) != type:
                raise damage(contents, f"there is no {contents} of the type {type}")
            return array
        with np.errstate(over="raise"):
            array = np.array([self._element(token, type.dtype) for token in contents.children], type.dtype)
        return np.full(type.static_shape, array[0]) if contents.data == "uniform" else array.reshape(type.static_shape)

    def _element(self, token: Token, dtype: DType) -> Any:
        number = self._literal(token)
        if type(number) not in {"b": (bool,), "f": (int, float)}.get(dtype.kind, (int,)):
            raise damage(token, f"{token} is no {DTYPE_NAMES[dtype]}")
        return number
