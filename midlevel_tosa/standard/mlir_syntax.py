"""Parses MLIR text into statements, without knowing what they mean.

It reads the generic form, and the pretty forms of modules, functions and TOSA's operators.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal

_Item = TypeVar("_Item")
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_WORD = r"[A-Za-z_][\w.$]*+"
_VALUE = r"%[\w.$-]++"
_SYMBOL = rf"@(?:{_STRING}|[\w.$-]++)"
_ATOM = rf"[-+]?\d(?:[eE][-+]|[\w.])*+|[#!]?{_WORD}"
_BRACKETS = re.compile(rf"{_STRING}|->|[<>()]")


@dataclass(frozen=True)
class Term:
    """A type or an attribute such as `head<body> : type`. Its body is kept as text."""

    head: str
    body: str = ""
    type: Term | None = None


@dataclass
class Region:
    arguments: list[tuple[str, Term]] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)


@dataclass
class Statement:
    """Values go by names such as `%3#0`. An attribute is a Term, a string's bytes, a list or a dictionary."""

    name: str
    results: list[str]
    operands: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    types: list[Term] = field(default_factory=list)


def _unquoted(text: str) -> bytes:
    def escaped(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else {b"n": b"\n", b"t": b"\t"}.get(match[2], match[2])

    return re.sub(rb"\\(?:([0-9A-Fa-f]{2})|(.))", escaped, text[1:-1].encode()) if text[0] == '"' else text.encode()


class Parser:
    def __init__(self, text: str) -> None:
        self.resources: dict[str, Any] = {}
        self._aliases: dict[str, Any] = {}
        self._text, self._at, self._depth, self._count = text, 0, 0, 0

    def file(self) -> list[Statement]:
        statements = []
        while self._next():
            if self._take("{-#"):
                self._metadata()
            elif alias := self._match(rf"[#!]{_WORD}"):
                self._expect("=")
                self._aliases[alias] = self._attribute()
            else:
                statements.append(self._statement())
        return statements

    def _error(self, wanted: str) -> Refusal:
        line, found = self._text.count("\n", 0, self._at) + 1, self._text[self._at : self._at + 20]
        problem = f"line {line} has {found!r}" if found else "the file is cut short"
        remedy = "If it is valid MLIR, convert it with `tosa-opt FILE --mlir-print-op-generic -o generic.mlir`."
        return Refusal(f"{problem} where {wanted} should be", remedy)

    def _next(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _match(self, pattern: str) -> str:
        self._next()
        found = re.compile(pattern).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _need(self, pattern: str, what: str) -> str:
        if not (found := self._match(pattern)):
            raise self._error(what)
        return found

    def _take(self, text: str) -> bool:
        found = bool(self._next()) and self._text.startswith(text, self._at)
        self._at += len(text) * found
        return found

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._error(repr(text))

    def _nested(self, read: Callable[[], _Item]) -> _Item:
        self._depth += 1
        limits.check(self._depth, limits.MAX_DESCRIPTION_DEPTH, "levels", "the nesting", "Flatten the model.")
        item = read()
        self._depth -= 1
        return item

    def _list(self, brackets: str, read: Callable[[], _Item]) -> list[_Item]:
        self._expect(brackets[0])
        items: list[_Item] = []
        while not self._take(brackets[1]):
            if items:
                self._expect(",")
            items.append(self._nested(read))
        return items

    def _enclosed(self) -> str:
        """The text up to the bracket that closes the one that comes next."""
        start, depth = self._at, 0
        for mark in _BRACKETS.finditer(self._text, start):
            depth += {"<": 1, "(": 1, ">": -1, ")": -1}.get(mark[0], 0) if len(mark[0]) == 1 else 0
            if not depth:
                self._at = mark.end()
                return self._text[start + 1 : mark.start()].strip()
        raise self._error("closed brackets")

    def _term(self) -> Any:
        head = self._need(_ATOM, "a type or an attribute")
        if head in self._aliases:
            return self._aliases[head]
        return Term(head, self._enclosed() if self._text.startswith(("<", "("), self._at) else "")

    def _type(self) -> Term:
        if not isinstance(term := self._term(), Term):
            raise self._error("a type")
        return term

    def _types(self) -> list[Term]:
        return self._list("()", self._type) if self._next() == "(" else [self._type()]

    def _signature(self) -> list[Term]:
        """The results' types. Those of the operands are known already."""
        types = self._types()
        return self._types() if self._take("->") else types

    def _attribute(self) -> Any:
        match self._next():
            case "[":
                return self._list("[]", self._attribute)
            case "{":
                return self._dictionary()
            case "(":
                return self._signature()
            case '"':
                return _unquoted(self._need(_STRING, "a string"))
            case "@":
                return self._symbol()
        term = self._term()
        return Term(term.head, term.body, self._type()) if isinstance(term, Term) and self._take(":") else term

    def _symbol(self) -> bytes:
        return _unquoted(self._need(_SYMBOL, "a name")[1:])

    def _entry(self, separator: str = "=") -> tuple[str, Any]:
        key = _unquoted(self._need(f"{_WORD}|{_STRING}", "a name")).decode(errors="replace")
        return key, self._attribute() if self._take(separator) else Term("true")

    def _dictionary(self) -> dict[str, Any]:
        return dict(self._list("{}", self._entry)) if self._next() == "{" else {}

    def _metadata(self) -> None:
        """The blobs that `dense_resource` names."""

        def entry() -> None:
            key = _unquoted(self._need(f"{_WORD}|{_STRING}", "a name")).decode(errors="replace")
            self._expect(":")
            if self._next() == "{":
                self._list("{}", entry)
            else:
                self.resources[key] = self._attribute()

        while not self._take("#-}"):
            entry()
            self._take(",")

    def _location(self) -> None:
        if self._match(r"loc(?=\()"):
            self._enclosed()

    def _operand(self) -> str:
        name = self._need(rf"{_VALUE}(?:#\d+)?", "a value")
        return name if "#" in name else f"{name}#0"

    def _operands(self) -> list[str]:
        operands = [self._operand()] if self._next() == "%" else []
        while operands and self._take(","):
            operands.append(self._operand())
        return operands

    def _argument(self) -> tuple[tuple[str, Term], dict[str, Any]]:
        name = self._operand()
        self._expect(":")
        found = (name, self._type()), self._dictionary()
        self._location()
        return found

    def _region(self, arguments: list[tuple[str, Term]] | None = None) -> Region:
        self._expect("{")
        region = Region(arguments or [])
        if self._match(r"\^[\w.$-]+"):
            region.arguments = [pair for pair, _ in self._list("()", self._argument)] if self._next() == "(" else []
            self._expect(":")
        while not self._take("}"):
            region.statements.append(self._nested(self._statement))
        return region

    def _statement(self) -> Statement:
        results: list[str] = []
        while group := self._match(rf"{_VALUE}(?::\d{{1,4}})?"):
            name, _, count = group.partition(":")
            results += [f"{name}#{i}" for i in range(int(count or 1))]
            self._count += int(count or 1)
            limits.check(self._count, limits.MAX_EXPANDED_LAYERS, "values", "the model", "Split it into smaller ones.")
            if not self._take(","):
                self._expect("=")
                break
        name = self._need(f"{_STRING}|{_WORD}", "an operation")
        statement = Statement(name.strip('"'), results)
        (self._generic if name[0] == '"' else self._pretty)(statement)
        self._location()
        return statement

    def _generic(self, s: Statement) -> None:
        s.operands = self._list("()", self._operand)
        if self._take("<"):
            s.attrs = self._dictionary()
            self._expect(">")
        s.regions = self._list("()", self._region) if self._next() == "(" else []
        s.attrs |= self._dictionary()
        self._expect(":")
        s.types = self._signature()

    def _pretty(self, s: Statement) -> None:
        s.name = {"module": "builtin.module", "return": "func.return"}.get(s.name, s.name)
        match s.name:
            case "builtin.module":
                self._match(_SYMBOL)
                s.attrs = self._dictionary() if self._take("attributes") else {}
                s.regions = [self._region()]
            case "func.func":
                self._function(s)
            case "func.return" | "tosa.yield":
                s.operands = self._operands()
                while self._take(":") or self._take(","):
                    self._type()
            case "tosa.variable":
                s.attrs["name"] = self._symbol()
                if self._take("="):
                    s.attrs["initial_value"] = self._attribute()
                else:
                    self._expect(":")
                    s.types = [self._type()]
            case "tosa.cond_if" | "tosa.while_loop":
                self._control(s)
            case _:
                self._operator(s)

    def _function(self, s: Statement) -> None:
        self._match("public|private")
        s.attrs["sym_name"] = self._symbol()
        arguments = self._list("()", self._argument)
        s.attrs["arg_attrs"] = [attrs for _, attrs in arguments]
        if self._take("->"):
            if self._next() == "(":
                s.attrs["res_attrs"] = self._list("()", lambda: (self._type(), self._dictionary())[1])
            else:
                self._type()
        s.attrs |= self._dictionary() if self._take("attributes") else {}
        s.regions = [self._region([pair for pair, _ in arguments])] if self._next() == "{" else []

    def _control(self, s: Statement) -> None:
        def binding() -> str:
            name = self._operand()
            self._expect("=")
            s.operands.append(self._operand())
            return name

        s.operands = self._operands()
        names = self._list("()", binding) if self._next() == "(" else []
        self._expect(":")
        if s.name == "tosa.cond_if":
            self._type()
        types = self._types() if self._next() == "(" else []
        s.types = self._types() if self._take("->") else []
        s.regions = [self._region(list(zip(names, types, strict=False)))]
        self._need("else|do", "a second region")
        s.regions.append(self._region())

    def _operator(self, s: Statement) -> None:
        """Attributes come in a dictionary, or in newer releases as `key(value)` and `key<CHOICE>`."""
        if self._next() == "@":
            s.attrs["name"] = self._symbol()
            self._take(",")
        s.operands = self._operands()
        while key := self._match(_WORD):
            if self._next() == "<":
                s.attrs[key] = Term(self._enclosed())
            else:
                self._expect("(")
                s.attrs[key] = self._attribute()
                self._expect(")")
        s.attrs |= self._dictionary()
        self._expect(":")
        s.types = self._signature()[: None if s.results else 0]
