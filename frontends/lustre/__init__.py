"""Reads Lustre source into a lus program. docs/lustre.md describes the language."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from frontends.lustre.elaboration import Importing, Modules
from frontends.lustre.fixing import with_fixed
from frontends.lustre.sources import Source, in_library, read_sources
from frontends.lustre.syntax import NodeDeclaration, SourceError
from midlevel_tosa.errors import Refusal
from reactive.lus import MAX_OUTPUTS, Node, Program, reading
from reactive.lus.causality import ordered
from reactive.lus.inlining import flatten
from reactive.phases import Costing

__all__ = ["load", "read"]


def load(
    path: str | Path,
    node: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    importing: Importing | None = None,
    cost: Costing | None = None,
) -> Program:
    """Lustre source, or what `--emit lus` printed."""
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise Refusal(f"cannot read the file: {error.strerror}", "Check the path.") from None
    if not reading.is_printed(text):
        return read(text, str(path), node, fixed, importing, cost)
    if node or fixed:
        raise Refusal("a printed program has its main node and ports fixed", "Give --node and --fix with its source.")
    return reading.parse(text, str(path))


def read(
    text: str,
    file: str = "program.lus",
    node: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    importing: Importing | None = None,
    cost: Costing | None = None,
) -> Program:
    """The program whose main node is `node`, or the last one. Files that it names are relative to `file`.

    Every declaration is checked, used or not, but for generic nodes and the standard library. The inputs in `fixed`
    become constants, and `cost` weighs tasks whose phases are open. Raises Refusal.
    """
    source = read_sources(text, file)
    modules, main = Modules(source, importing, cost), _main_node(source, node)
    built: list[Node] = []
    for own, module in modules.of.items():
        for item in own.declarations.values():
            is_node = isinstance(item, NodeDeclaration)
            if not in_library(item.place) and not (isinstance(item, NodeDeclaration) and item.parameters):
                result = module.build(item.name)
                built += [result] if is_node else []
    built.append(top := modules.of[source].build(main.name))
    if len(main.outputs) > MAX_OUTPUTS:
        problem = f"{main.name} has {len(main.outputs)} outputs, over the limit of {MAX_OUTPUTS}"
        raise SourceError(problem, "Put some of them in a tensor.", main.place)
    called = {op.attrs["node"] for item in built for op in item.graph.ops if op.name == "lus.instance"}
    for root in dict.fromkeys(built):
        if root not in called:  # the others are checked as its parts
            ordered(flatten(root))
    program = Program.of(with_fixed(top, fixed or {}))
    last = _nodes(source)[-1].name if node is None else main.name
    if not modules.of[source].is_built(last) and last != main.name:
        guess = f"The main node is {main.name}, as the last one, {last}, is generic."
        modules.warnings.append(f"{guess} Choose one with --node.")
    return replace(program, warnings=tuple(dict.fromkeys(modules.warnings)))


def _nodes(source: Source) -> list[NodeDeclaration]:
    return [item for item in source.declarations.values() if isinstance(item, NodeDeclaration)]


def _main_node(source: Source, name: str | None) -> NodeDeclaration:
    """Only `--node` chooses one that is included. A generic one runs with its defaults."""
    nodes = _nodes(source)
    if name is not None and (owner := source.owner(name)):
        named = owner.declarations[name]
        if isinstance(named, NodeDeclaration):
            return named
    if not nodes:
        raise Refusal("the file has no node", "Write one: node f(x: int) returns (y: int) let y = x; tel")
    if name is not None:
        raise Refusal(f"there is no node {name}", f"Give --node one of {', '.join(item.name for item in nodes)}.")
    return ([item for item in nodes if not item.parameters] or nodes)[-1]
