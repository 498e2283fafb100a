"""`__clkernel` nodes: each call becomes a `custom` operation that holds the kernel's source and its work sizes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from frontends import dependencies
from frontends.lustre.syntax import Kernel
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Attrs, Graph, TensorType, Value
from reactive.lus import Node, NodeBuilder
from reactive.lus.causality import ordered
from reactive.lus.inlining import flatten

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Offloaded:
    """A kernel that lacks only its work sizes. `meaning` is what its Lustre body computes."""

    declaration: Kernel
    source: str
    inputs: list[Value]
    outputs: tuple[TensorType, ...]
    local_memory: tuple[TensorType, ...]
    meaning: Graph | None

    def node(self, whole: Sequence[int], group: Sequence[int], caller: Location) -> Node:
        name, dimensions = self.declaration.name, self.declaration.dimensions
        for sizes in (whole, group):
            if sizes and len(sizes) != dimensions:
                problem = f"{name} has __cldim {dimensions}, but this work size has {len(sizes)}"
                raise Refusal(problem, "Give a size for each dimension, as in (64, 8).")
        attrs: Attrs = {"function": name, "types": self.outputs, "opencl": self.source}
        attrs |= {"global_size": tuple(whole), "local_size": tuple(group), "local_types": self.local_memory}
        b = NodeBuilder()
        with b.at(caller):
            arguments = [b.argument(x.type, x.name) for x in self.inputs]
            return b.node(name, b.build("custom", arguments, attrs, [self.meaning] if self.meaning else []))


def read_source(folder: Path, path: str) -> str:
    """It ends up in the generated files, so a program may not name just any file of the machine."""
    dependencies.record(folder / path)
    try:
        file = (folder / path).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise Refusal(f"{path} lies outside the program's folder", "Move it beside the program, or below.")
        source = file.read_text("utf-8-sig")
    except (OSError, RuntimeError, UnicodeError) as error:
        raise Refusal(f"cannot read {path}: {error}", "Name a .cl file in UTF-8, relative to this one.") from None
    if not source.strip() or "\0" in source:
        raise Refusal(f"{path} holds no OpenCL C", "Write the kernel in it.")
    if re.search(r"^\s*#\s*include\b", _COMMENT.sub("", source), re.MULTILINE):
        raise Refusal(f"{path} has an #include, but only this one file is embedded", "Paste the included text in.")
    return source


def meaning_of(body: Node) -> Graph:
    """The body as a plain function of one tick's inputs."""
    flat, b = ordered(flatten(body)), Builder()
    new = {x: b.argument(x.type, x.name) for x in flat.arguments}
    for op in (equation.op for equation in flat.equations):
        if op.name == "lus.copy":
            new[op.result] = new[op.operands[0]]
        elif op.name.startswith("lus.") or op.name == "custom":
            problem = f"the body of the kernel {body.name} has memory, a clock or an external call"
            raise Refusal(problem, "A kernel keeps nothing between ticks: move that to its caller.", op.location)
        else:
            with b.at(op.location):
                results = b.build(op.name, [new[x] for x in op.operands], op.attrs, op.regions)
            new.update(zip(op.results, results, strict=True))
    return b.finish([new[value] for value, _ in flat.results])
