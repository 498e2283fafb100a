"""Turns a file's declarations into lus nodes. Each is built when first used, so their order is free."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from frontends import dependencies
from frontends.lustre import generics, kernels, multirate, syntax
from frontends.lustre.expressions import Expressions, as_word
from frontends.lustre.functions import WITH_MEMORY
from frontends.lustre.generics import Bindings
from frontends.lustre.initialisation import check_initialisation
from frontends.lustre.locals import Locals
from frontends.lustre.scope import Static
from frontends.lustre.sources import Source, require_distinct
from frontends.lustre.syntax import Declaration, Expr, SourceError
from frontends.lustre.typing_rules import SCALARS, fitted, mistyped
from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Place, Refusal
from midlevel_tosa.ir import F32, I32, Array, TensorType, Value
from midlevel_tosa.ops.control import CONDITION
from reactive import phases
from reactive.embedding import ModelNode
from reactive.lus import Node

Importing: TypeAlias = Callable[[str, Path, Mapping[str, Any], Path], ModelNode]
"""Compiles a model file, with the name and the options of its `import`, as far as a node.

Files that the options name start in the given folder.
"""

_CALLABLE = (syntax.NodeDeclaration, syntax.External, syntax.Import)
_QUANTIZATION = re.compile(r"(\w+)_((?:in|out)put\d+_(?:scale|zero_point))")


class Modules:
    """What the files of one program share."""

    def __init__(self, main: Source, importing: Importing | None, cost: phases.Costing | None) -> None:
        self.importing, self.cost = importing, cost
        self.of = {source: Module(source, self) for source in (*main.included, main)}
        self.warnings: list[str] = []
        self.instances = 0


class Module:
    def __init__(self, source: Source, program: Modules) -> None:
        self.source, self.folder, self._program = source, source.file.parent, program
        self._built: dict[tuple[str, Hashable], Any] = {}
        self._building: list[str] = []

    def declaration(self, name: str) -> Declaration | None:
        owner = self.source.owner(name)
        return owner.declarations[name] if owner else None

    def build(self, name: str, bound: Bindings | None = None) -> Any:
        """A node, a constant or a type. It is built in the file that declares it, and sees that file's names."""
        if (owner := self.source.owner(name)) and owner is not self.source:
            return self._program.of[owner].build(name, bound)
        item, key = self.source.declarations[name], (name, generics.key(bound or {}))
        if name in self._building:
            cycle = " uses ".join([*self._building[self._building.index(name) :], name])
            raise Refusal(f"a definition is recursive: {cycle}", "Remove one of these uses.")
        if key not in self._built:
            self._building.append(name)
            scope = Expressions(self)
            try:
                with scope.b.at(Location(name, "node")), scope.at(item.place):
                    self._built[key] = self._declared(scope, item, bound or {})
            except RecursionError:
                raise SourceError(f"{name} is nested too deeply", "Split it with variables.", item.place) from None
            self._building.pop()
        return self._built[key]

    def is_built(self, name: str) -> bool:
        return any(built == name for built, _ in self._built)

    def instance(self, name: str, bound: Bindings, call: Place) -> Node:
        self._program.instances += 1
        what = "the program, with its generic nodes expanded,"
        limits.check(self._program.instances, limits.MAX_UNROLLED, "calls", what, "Call them with fewer settings.")
        with generics.called_at(name, call):
            node: Node = self.build(name, bound)
        return node

    def constant(self, name: str) -> Static:
        port, item = _QUANTIZATION.fullmatch(name), self.declaration(name)
        if port and not item and isinstance(self.declaration(port[1]), syntax.Import):
            if port[2] not in (constants := self.build(port[1]).constants):
                raise Refusal(f"{port[1]} has no {port[2]}", "Only a quantized port has one. Ports count from 0.")
            return np.asarray(constants[port[2]])
        if not isinstance(item, syntax.Constant):
            raise Refusal(f"there is no variable or constant {name}", "Declare it with `var` or `const`.")
        value: Static = self.build(name)
        return value

    def text(self, name: str) -> str | None:
        value = self.build(name) if isinstance(self.declaration(name), syntax.Constant) else None
        return value if isinstance(value, str) else None

    def kernel(self, name: str) -> kernels.Offloaded:
        if not isinstance(self.declaration(name), syntax.Kernel):
            raise Refusal(f"work sizes need a kernel, and there is none named {name}", "Declare a `__clkernel node`.")
        kernel: kernels.Offloaded = self.build(name)
        return kernel

    def node(self, name: str) -> Node | syntax.NodeDeclaration | None:
        if isinstance(item := self.declaration(name), syntax.Kernel):
            raise Refusal(f"the kernel {name} needs a work size", f"Write __clglobal_worksize 64 {name}(...).")
        if isinstance(item, syntax.NodeDeclaration) and item.parameters:
            return item
        return self.build(name) if isinstance(item, _CALLABLE) else None

    def load(self, path: str) -> Array:
        """NumPy's default types become ours."""
        dependencies.record(self.folder / path)
        try:
            with (self.folder / path).open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, MemoryError) as error:
            raise Refusal(f"cannot read {path}: {error}", "Name a .npy file, relative to this one.") from None
        array = array.astype(F32 if array.dtype.kind == "f" else array.dtype.newbyteorder("="))
        if array.dtype not in SCALARS.values() or not array.size:
            raise Refusal(f"{path} holds {array.size} values of {array.dtype}", "Save floats, integers or booleans.")
        return array.astype(I32) if array.dtype == np.int64 and np.array_equal(array.astype(I32), array) else array

    def _declared(self, scope: Expressions, item: Declaration, bound: Bindings) -> Any:
        match item:
            case syntax.Alias() | syntax.Constant():
                return Locals(scope, partial(self._type, scope), (), {}).value_of(item)
            case syntax.Import():
                return self._imported(item)
            case syntax.Kernel():
                return self._kernel(scope, item)
            case syntax.External():
                return self._external(scope, item)
        return self._node(scope, item, bound)

    def _type(self, scope: Expressions, type: Expr) -> TensorType:
        with scope.at(type.place):
            if isinstance(local := scope.local(type.text), TensorType):
                element = local
            elif isinstance(self.declaration(type.text), syntax.Alias):
                element = self.build(type.text)
            elif type.text in SCALARS:
                element = TensorType(SCALARS[type.text], ())
            else:
                raise Refusal(f"there is no type {type.text}", f"Use one of {', '.join(SCALARS)}.")
            shape = (*(scope.number(size, "a size", 1) for size in reversed(type.operands)), *element.shape)
            limits.check_tensor(shape)
            return TensorType(element.dtype, shape)

    def _imported(self, item: syntax.Import) -> Node:
        if not self._program.importing:
            raise Refusal("this reader imports no models", "Read the program with `converter.convert`.")
        try:
            node = self._program.importing(item.name, self.folder / item.path, item.options, self.folder)
        except Refusal as refusal:
            places = [str(place) for place in (refusal.file or item.path, refusal.location) if place]
            raise SourceError(": ".join([*places, refusal.problem]), refusal.remedy, item.place) from None
        self._program.warnings += [f"In the import {item.name}: {text}" for text in node.warnings]
        return replace(node, name=item.name)

    def _inputs(self, scope: Expressions, variables: list[syntax.Variable]) -> None:
        for item in variables:
            if item.clock:
                raise SourceError(f"the input {item.name} has a clock", "Sample it inside the node.", item.place)
            scope.variables[item.name] = scope.b.argument(self._type(scope, item.type), item.name)

    def _external(self, scope: Expressions, item: syntax.External) -> Node:
        require_distinct([*item.inputs, *item.outputs])
        self._inputs(scope, item.inputs)
        if any(output.clock for output in item.outputs):
            raise Refusal(f"a result of the function {item.name} has a clock", "Sample it where it is called.")
        attrs = {"function": item.name, "types": tuple(self._type(scope, output.type) for output in item.outputs)}
        with scope.b.at(Location(item.name, "function", item.place)):
            return scope.b.node(item.name, scope.b.build("custom", scope.b.graph.arguments, attrs))

    def _kernel(self, scope: Expressions, item: syntax.Kernel) -> kernels.Offloaded:
        require_distinct([*item.inputs, *item.outputs, *item.local_memory])
        if item.dimensions not in (1, 2, 3):
            raise Refusal(f"OpenCL has no __cldim {item.dimensions}", "Give 1, 2 or 3.")
        if any(x.clock for x in (*item.outputs, *item.local_memory)):
            raise Refusal(f"a parameter of the kernel {item.name} has a clock", "Sample it where it is called.")
        outputs, local = (tuple(self._type(scope, x.type) for x in xs) for xs in (item.outputs, item.local_memory))
        source = kernels.read_source(self.folder, item.path)
        meaning = kernels.meaning_of(self._node(scope, item.body, {})) if item.body else None
        if not item.body:
            self._inputs(scope, item.inputs)
        return kernels.Offloaded(item, source, scope.b.graph.arguments, outputs, local, meaning)

    def _node(self, scope: Expressions, node: syntax.NodeDeclaration, bound: Bindings) -> Node:
        require_distinct([*node.inputs, *node.parameters, *node.outputs, *node.definitions, *node.locals])
        scope.local = Locals(scope, partial(self._type, scope), [*node.parameters, *node.definitions], bound).get
        scope.is_generic = bool(node.parameters)
        self._inputs(scope, node.inputs)
        # A generic node's constant may make sense for some of its settings only.
        for static in node.parameters or node.definitions:
            scope.local(static.name)
        for equation in node.equations:
            if not equation.targets and equation.value.kind == "call":
                warnings = generics.check_assertion(scope, equation.value, scope.is_generic)
                self._program.warnings += [f"In {node.name}: {text}" for text in warnings]
        undefined = {item.name: item for item in (*node.outputs, *node.locals)}
        for name, item in undefined.items():
            scope.variables[name] = scope.b.variable(self._type(scope, item.type), name)
        for equation in node.equations:
            if not equation.targets:
                if equation.value.kind == "bound":
                    multirate.bound_latency(scope, equation.value, node.name)
                continue
            targets = [_take(undefined, target, scope) for target in equation.targets]
            with scope.b.at(Location(targets[0].name, node.name, equation.targets[0].place)):
                is_condition = scope.variables[targets[0].name].type == CONDITION
                values = scope.values(as_word(equation.value) if is_condition else equation.value)
                if len(values) != len(targets):
                    raise mistyped(f"{len(values)} values define {len(targets)} variables", "Name each result.")
                for target, written, value in zip(targets, equation.targets, values, strict=True):
                    with scope.at(written.place):
                        _define(scope, target, value)
        for name, item in undefined.items():
            raise SourceError(f"{name} has no equation", "Define it between `let` and `tel`.", item.place)
        visible = (item for source in (self.source, *self.source.included) for item in source.declarations.values())
        callables = {item.name for item in visible if isinstance(item, _CALLABLE)}
        check_initialisation(node, WITH_MEMORY | callables | set(multirate.CALLS))
        built = scope.b.node(node.name, [scope.variables[item.name] for item in node.outputs])
        return phases.resolve(built, self._program.cost)


def _take(undefined: dict[str, syntax.Variable], target: Expr, scope: Expressions) -> syntax.Variable:
    name = target.text
    if name in undefined:
        return undefined.pop(name)
    if name not in scope.variables:
        hints = [f"Did you mean {near}?" for near in get_close_matches(name, undefined, 1)]
        raise SourceError(f"{name} is not declared", " ".join([*hints, "Declare it with `var`."]), target.place)
    problem = "is an input" if scope.variables[name] in scope.b.graph.arguments else "is defined twice"
    raise SourceError(f"{name} {problem}", "Give each output and local variable one equation.", target.place)


def _define(scope: Expressions, target: syntax.Variable, value: Value) -> None:
    b, variable = scope.b, scope.variables[target.name]
    value = fitted(b, value, variable.type, target.name)
    if target.clock and target.clock[0].kind == "period":
        multirate.declare_clock(scope, variable, target.clock[0])
    elif target.clock:
        # Only a value on the declared clock can be a branch of this merge.
        clock, on = scope.clock(target.clock[0]), target.clock[1]
        value.name = value.name or target.name
        merged = b.merge(clock, *(value, b.zeros(value.type))[:: 1 if on else -1])
        if value.made_by("lus.instance"):  # it may be the condition of another result's clock
            b.define(b.variable(value.type, ""), merged)
        else:
            value = b.when(clock, merged, on)
    if value.constant is None:
        value.name = value.name or target.name
    b.define(variable, value)
