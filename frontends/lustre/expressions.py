"""Turns expressions into lus operations, and checks their types."""

import inspect
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from frontends.lustre import generics, multirate, operators, tables
from frontends.lustre.functions import FUNCTIONS
from frontends.lustre.kernels import Offloaded
from frontends.lustre.scope import Scope, Static
from frontends.lustre.sources import remedy_for_unknown
from frontends.lustre.syntax import Declaration, Expr, NodeDeclaration
from frontends.lustre.typing_rules import alike, fitted, mistyped, require_kind, same, spelled, whole
from midlevel_tosa.errors import Place, Refusal
from midlevel_tosa.ir import BOOL, F32, I32, I64, Array, TensorType, Value
from midlevel_tosa.ops.control import CONDITION
from midlevel_tosa.ops.pointwise import LOGICAL, NUMBER
from reactive.lus import Node
from reactive.lus.words import PeriodicWord


class Globals(Protocol):
    """What a file declares."""

    def declaration(self, name: str) -> Declaration | None: ...

    def constant(self, name: str) -> Static: ...

    def text(self, name: str) -> str | None: ...

    def node(self, name: str) -> Node | NodeDeclaration | None:
        """A generic node stays a declaration."""

    def instance(self, name: str, bound: generics.Bindings, call: Place) -> Node: ...

    def kernel(self, name: str) -> Offloaded: ...

    def load(self, path: str) -> Array: ...


class Expressions(Scope):
    """Has a method for each kind of expression."""

    def __init__(self, globals: Globals) -> None:
        super().__init__()
        self.globals = globals
        self.local: Callable[[str], Static | TensorType | None] = lambda name: None
        """Looks up the node's parameters, constants and types."""
        self.is_generic = False
        self._words: dict[PeriodicWord, Value] = {}

    def text(self, expr: Expr) -> str | None:
        if expr.kind == "name" and expr.text not in self.variables:
            value = self.local(expr.text)
            return self.globals.text(expr.text) if value is None else value if isinstance(value, str) else None
        if expr.kind == "if" and _may_be_text(expr):
            test = self.one(as_word(expr.operands[0]))
            if (side := self._chosen(test, *expr.operands[1:])) is not None:
                return self.text(side)
        return super().text(expr)

    def _chosen(self, test: Value, chosen: Expr, other: Expr) -> Expr | None:
        """The only side of an `if` that is built, where a generic node's parameters decide it."""
        if not self.is_generic or test.type != CONDITION or test.constant is None:
            return None
        return chosen if test.constant else other

    def condition(self, expr: Expr) -> Value:
        with self.at(expr.place):
            return fitted(self.b, self.one(as_word(expr)), CONDITION, "the condition")

    def clock(self, expr: Expr) -> Value:
        """In `when` and `merge`, equal words are one clock."""
        if (expr := as_word(expr)).kind != "word":
            return self.condition(expr)
        with self.at(expr.place):
            if (word := PeriodicWord.parse(expr.text)) not in self._words:
                self._words[word] = self.one(expr)
        return self._words[word]

    def _int(self, expr: Expr) -> Value:
        if (number := int(expr.text)) > np.iinfo(I64).max:
            raise mistyped(f"{number} fits in no integer type", "Write it as a float.")
        return self.b.const(number, I32 if number <= np.iinfo(I32).max else I64)

    def _float(self, expr: Expr) -> Value:
        with np.errstate(over="ignore"):
            if not np.isfinite(np.float32(expr.text)):
                raise mistyped(f"{expr.text} does not fit in a float", "Stay below 3.4e38.")
        return self.b.const(float(expr.text), F32)

    def _bool(self, expr: Expr) -> Value:
        return self.b.const(expr.text == "true", BOOL)

    def _word(self, expr: Expr) -> Value:
        bits = self.b.periodic(PeriodicWord.parse(expr.text))
        bits.name = expr.text
        return bits

    def _string(self, expr: Expr) -> Value:
        raise mistyped("a text is no value", 'To read a tensor, write load("file.npy").')

    def _name(self, expr: Expr) -> Value:
        if expr.text in self.variables:
            return self.variables[expr.text]
        if (value := self.local(expr.text)) is None or isinstance(value, TensorType):
            value = self.globals.constant(expr.text)
        if isinstance(value, str):
            raise mistyped(f"{expr.text} is a text, which is no value", "Compare it, or pass it on by name.")
        return self.b.const(value)

    def _tuple(self, expr: Expr, *parts: Expr) -> list[Value]:
        if (word := as_word(expr)).text.startswith(("(00", "(01")):  # no number is written so
            return self.values(word)
        return self.all(parts)

    def _array(self, expr: Expr, *parts: Expr) -> Value:
        return self.b.concat([self.b.unsqueeze(x, 0) for x in same(self.b, self.all(parts), "a tensor")], 0)

    def _repeat(self, expr: Expr, element: Expr, count: Expr) -> Value:
        x = self.one(element)
        return self.b.broadcast(x, (self.number(count, "the size after `^`", 1), *x.shape))

    def _index(self, expr: Expr, tensor: Expr, *subscripts: Expr) -> Value:
        x = self.one(tensor)
        if len(subscripts) > x.rank:
            raise mistyped(f"{spelled(x.type)} has too few axes for this subscript", "Give one index for each axis.")
        for axis, subscript in reversed(list(enumerate(subscripts))):
            with self.at(subscript.place):
                if subscript.kind != "span":
                    x = operators.element(self.b, x, axis, self.one(subscript))
                    continue
                first, last, *rest = subscript.operands
                if rest and rest[0].text != "step":
                    raise Refusal(f"syntax error: unexpected `{rest[0].text}`", "Write a slice as x[0..8 step 2].")
                step = self.number(rest[1], "the step") if rest else 1
                start, end = self.number(first, "a slice's start"), self.number(last, "a slice's end")
                x = operators.span(self.b, x, axis, start, end, step)
        return x

    def _negate(self, expr: Expr, operand: Expr) -> Value:
        if operand.kind == "int" and int(operand.text) == 1 << 31:
            return self.b.const(-(1 << 31), I32)
        return self.b.op("negate", require_kind(self.one(operand), NUMBER, "`-`"))

    def _not(self, expr: Expr, operand: Expr) -> Value:
        return self.b.op("logical_not", require_kind(self.one(as_word(operand)), LOGICAL, "`not`"))

    def _binary(self, expr: Expr, left: Expr, right: Expr) -> Value | list[Value]:
        b, symbol = self.b, expr.text
        if symbol in ("and", "or", "xor", "=>"):
            left, right = as_word(left), as_word(right)
        if symbol in ("=", "<>") and any(isinstance(x, str) for x in (self.text(left), self.text(right))):
            one, other = (self.static(x, "what is compared with a text") for x in (left, right))
            return b.const((type(one) is type(other) and one == other) == (symbol == "="), BOOL)
        if symbol not in ("fby", "->"):
            return operators.infix(b, symbol, self.one(left), self.one(right))
        what = f"`{symbol}`"
        if symbol == "->" and right.kind == "pre":
            symbol, right = "fby", right.operands[0]
        pairs = [same(b, pair, what) for pair in self.pairs(left, right, what)]
        if symbol == "fby":
            return [b.fby(first, then, b.location.name) for first, then in pairs]
        return [b.pointwise("select", b.fby(b.const(True), b.const(False)), *pair) for pair in pairs]

    def _pre(self, expr: Expr, operand: Expr) -> list[Value]:
        """The initialisation check sees to it that these zeros are never used."""
        return [self.b.fby(self.b.zeros(x.type), x, self.b.location.name) for x in self.values(operand)]

    def _if(self, expr: Expr, condition: Expr, chosen: Expr, other: Expr) -> list[Value]:
        b, test = self.b, require_kind(self.one(as_word(condition)), LOGICAL, "the condition of `if`")
        if side := self._chosen(test, chosen, other):
            return self.values(side)
        return [b.pointwise("select", test, *alike(b, pair, "`if`")) for pair in self.pairs(chosen, other, "`if`")]

    def _when(self, expr: Expr, operand: Expr, condition: Expr) -> list[Value]:
        clock = self.clock(condition)
        return [self.b.when(clock, x, expr.kind == "when") for x in self.values(operand)]

    _when_not = _when

    def _rate(self, expr: Expr, *operands: Expr) -> list[Value]:
        return multirate.expression(self, expr, *operands)

    def _merge(self, expr: Expr, condition: Expr, chosen: Expr, other: Expr) -> list[Value]:
        b, clock = self.b, self.clock(condition)
        return [b.merge(clock, *same(b, pair, "`merge`")) for pair in self.pairs(chosen, other, "`merge`")]

    def _call(self, expr: Expr, *operands: Expr) -> Value | Sequence[Value]:
        if self.globals.node(expr.text):
            node, given = self._callee(expr, operands)
            return self.b.instance(node, self._arguments(node, given))
        if expr.text in tables.TABLES:
            arguments = [self.static(x, f"an argument of {expr.text}") for x in operands]
            return tables.computed(self.b, expr.text, arguments)
        if expr.text == "load" and [operand.kind for operand in operands] == ["string"]:
            return self.b.const(self.globals.load(operands[0].text))
        if expr.text in multirate.CALLS:
            return self._rate(expr, *operands)
        if expr.text not in FUNCTIONS:
            remedy = remedy_for_unknown(expr.text, self.globals.declaration(expr.text) is not None)
            raise Refusal(f"there is no node or function {expr.text}", remedy)
        function, given = FUNCTIONS[expr.text], self.all(operands)
        try:
            inspect.signature(function).bind(self.b, *given)
        except TypeError:
            names = ", ".join(list(inspect.signature(function).parameters)[1:])
            raise mistyped(f"{expr.text} cannot take {len(given)} values", f"Write {expr.text}({names}).") from None
        return function(self.b, *given)

    def _offload(self, expr: Expr, *parts: Expr) -> list[Value]:
        *given, call = parts
        sizes = [[whole(self.b, x, "a work size", 1) for x in self.values(size)] for size in given]
        node = self.globals.kernel(call.text).node(sizes[0], sizes[1] if sizes[1:] else (), self.b.location)
        return self.b.instance(node, self._arguments(node, self.all(call.operands)))

    def _reset(self, expr: Expr, call: Expr, condition: Expr) -> list[Value]:
        node, given = self._callee(call, call.operands, "reset")
        return self.b.instance(node, self._arguments(node, given), self.condition(condition))

    def _condact(self, expr: Expr, condition: Expr, name: Expr, *operands: Expr) -> list[Value]:
        b, clock, (node, given) = self.b, self.condition(condition), self._callee(name, operands, "condact")
        inputs, outputs = len(node.graph.arguments), len(node.graph.results)
        if len(given) != inputs + outputs:
            problem = f"condact has {len(given)} values for {node.name}"
            raise mistyped(problem, f"Give {inputs} for its inputs, then {outputs} for its first results.")
        results = []
        fresh = b.instance(node, [b.when(clock, x) for x in self._arguments(node, given[:inputs])])
        for value, default in zip(fresh, given[inputs:], strict=True):
            held = b.fby(fitted(b, default, value.type, "the default"), name=b.location.name)
            results.append(b.merge(clock, value, b.when(clock, held, False)))
            b.feed(held, results[-1])
        return results

    def _callee(self, name: Expr, operands: Sequence[Expr], what: str = "") -> tuple[Node, list[Value]]:
        """The node, made for this call if it is generic, and the values of the operands that are streams."""
        with self.at(name.place):
            if not (node := self.globals.node(name.text)):
                raise Refusal(f"`{what}` needs a node, and there is none named {name.text}", "Declare it as a node.")
            if isinstance(node, Node):
                return node, self.all(operands)
            streams, named = generics.split_arguments(self, node, operands)
            given = self.all(streams)
            bound = generics.inferred(node, given[: len(node.inputs)] if what == "condact" else given, named)
            return self.globals.instance(name.text, bound, name.place), given

    def _arguments(self, node: Node, given: list[Value]) -> list[Value]:
        wanted = node.graph.arguments
        if len(given) != len(wanted):
            inputs = "; ".join(f"{x.name}: {spelled(x.type)}" for x in wanted)
            raise mistyped(f"{node.name} cannot take {len(given)} values", f"Its inputs are ({inputs}).")
        pairs = zip(given, wanted, strict=True)
        return [fitted(self.b, x, port.type, f"the input {port.name} of {node.name}") for x, port in pairs]


def _may_be_text(expr: Expr) -> bool:
    return expr.kind in ("name", "string") or (expr.kind == "if" and any(map(_may_be_text, expr.operands[1:])))


def as_word(expr: Expr) -> Expr:
    """Where a boolean is needed, bits in brackets are a periodic word."""
    if expr.kind == "tuple" and len(expr.operands) == 1 and set(expr.operands[0].text) <= {"0", "1"}:
        return Expr("word", expr.place, text=f"({expr.operands[0].text})")
    return expr
