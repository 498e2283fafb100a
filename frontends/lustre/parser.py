"""From text to the syntax tree."""

from dataclasses import replace
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from frontends.lustre import syntax
from frontends.lustre.syntax import Declaration, Expr, SourceError
from midlevel_tosa.errors import Place

_MAX_SUGGESTED = 6
_TERMINALS = {"NAME": "a name", "STRING": "a text in quotes", "INCLUDE": "`include`", "$END": "the end of the file"}


@cache
def _parser() -> Lark:
    return Lark.open("lustre.lark", __file__, parser="lalr", lexer="basic", propagate_positions=True)


def parse(text: str, file: str) -> list[Declaration | syntax.Include]:
    reader = _Reader(text, file)
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise reader.syntax_error(error) from None
    read: dict[int, Any] = {}
    for part in tree.iter_subtrees():  # children first
        read[id(part)] = reader.read(part, [read[id(x)] if isinstance(x, Tree) else x for x in part.children])
    return list(read[id(tree)])


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.lines, self.file = text.split("\n"), file

    def place(self, where: Any) -> Place:
        return Place(self.file, where.line, where.column, self.lines[where.line - 1].rstrip())

    def syntax_error(self, error: UnexpectedInput) -> SourceError:
        place, remedy = self.place(error), "See docs/lustre.md for the syntax."
        if not isinstance(error, UnexpectedToken):
            return SourceError(f"syntax error: cannot read {place.text[place.column - 1 :][:12]!r}", remedy, place)
        expected = error.accepts or error.expected
        if "SEMICOLON" in expected and len(expected) > _MAX_SUGGESTED:
            remedy = "A `;` or an operator may be missing before it."
        elif {"INT", "NAME", "LPAR"} <= set(expected):
            remedy = "Write an expression here."
        elif 0 < len(expected) <= _MAX_SUGGESTED:
            names = (_TERMINALS.get(name) or f"`{_parser().get_terminal(name).pattern.value}`" for name in expected)
            remedy = f"Write {' or '.join(sorted(names))} here."
        found = "end of file" if error.token.type == "$END" else f"`{error.token}`"
        return SourceError(f"syntax error: unexpected {found}", remedy, place)

    def read(self, tree: Tree[Token], parts: list[Any]) -> Any:
        match str(tree.data), parts:
            case "start" | "equations", _:
                return parts
            case "inputs" | "variables" | "locals" | "node_inputs" | "node_locals", _:
                return [item for part in parts for item in (part if isinstance(part, list) else [part])]
            case "parameters", [names, type, default]:
                return [syntax.Parameter(name.text, name.place, type, default) for name in names]
            case "type_parameters", [names]:
                return [syntax.Parameter(name.text, name.place, is_type=True) for name in names]
            case "include", [_, path]:
                return syntax.Include(path[1:-1], self.place(path))
            case "assertion", [call]:
                return syntax.Equation((), call)
            case "node", [name, inputs, outputs, declared, equations]:
                (inputs, parameters), (variables, definitions) = _variables_first(inputs), _variables_first(declared)
                head = str(name), self.place(name), inputs, outputs
                return syntax.NodeDeclaration(*head, variables, equations, parameters, definitions)
            case "names", _:
                return tuple(Expr("name", self.place(name), text=str(name)) for name in parts)
            case "group", [names, type, clock]:
                return [syntax.Variable(name.text, name.place, type, clock) for name in names]
            case "sampling", [negated, condition]:
                return condition, negated is None
            case "period", _:
                return Expr("period", self.place(tree.meta), tuple(parts)), True
            case "bound", _:
                return syntax.Equation((), Expr("bound", self.place(tree.meta), tuple(parts)))
            case "rate", _:
                (operator,) = (part for part in parts if isinstance(part, Token))
                return Expr("rate", self.place(operator), tuple(x for x in parts if x is not operator), str(operator))
            case "equation", _:
                return syntax.Equation(*parts)
            case "external" | "constant" | "alias" as kind, [name, *rest]:
                return _DECLARATIONS[kind](str(name), self.place(name), *rest)
            case "launch" | "meaning", _:
                return parts
            case "kernel", [name, inputs, outputs, [path, dimensions, local], meaning]:
                head = str(name), self.place(name), inputs, outputs
                body = syntax.NodeDeclaration(*head, *meaning) if meaning else None
                return syntax.Kernel(*head, path[1:-1], int(dimensions), local or [], body)
            case "model", [name, path, *options]:
                return syntax.Import(str(name), self.place(name), path[1:-1], self.settings(options))
            case "option" | "entry", [name, setting]:
                return name, True if setting is None else _setting(setting)
            case "negative_setting", [number]:
                return -_setting(number)
            case "list_setting", _:
                return [_setting(part) for part in parts]
            case "map_setting", _:
                return self.settings(parts)
            case "literal", [token]:
                literal = "bool" if token in ("true", "false") else token.type.lower()
                return Expr(literal, self.place(token), text=token.strip('"'))
            case "name" | "call" | "type" as kind, [name, *operands]:
                return Expr(kind, self.place(name), tuple(operands), str(name))
            case "binary", [left, operator, right]:
                return Expr("binary", self.place(operator), (left, right), str(operator))
            case "tuple", [only] if only.kind != "int":  # a number's brackets may make it a periodic word
                return replace(only, bracketed=True)
        return Expr(str(tree.data), self.place(tree.meta), tuple(parts))

    def settings(self, pairs: list[tuple[Token, Any]]) -> dict[str, Any]:
        settings = {}
        for token, setting in pairs:
            if (name := token.strip('"')) in settings:
                raise SourceError(f"{name} is given twice", "Remove one.", self.place(token))
            settings[name] = setting
        return settings


_DECLARATIONS: dict[str, Any] = {
    "external": syntax.External,
    "constant": syntax.Constant,
    "alias": syntax.Alias,
}


def _variables_first(items: list[Any]) -> tuple[list[syntax.Variable], list[Any]]:
    variables = [x for x in items if isinstance(x, syntax.Variable)]
    return variables, [x for x in items if not isinstance(x, syntax.Variable)]


def _setting(item: Any) -> Any:
    if not isinstance(item, Token):
        return item
    if item.type in ("INT", "FLOAT"):
        return int(item) if item.type == "INT" else float(item)
    return {"TRUE": True, "FALSE": False}.get(item.type, item.strip('"'))
