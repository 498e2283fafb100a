"""Chooses which of a file's functions to convert, and says what is lost with the others."""

from collections.abc import Collection, Sequence

from frontends.tflite.files import File, Signature, Subgraph, Tensor
from frontends.tflite.variables import written_resources
from midlevel_tosa.errors import Refusal

DEFAULT = "serving_default"


def choose(file: File, name: str | None) -> Signature:
    """A file without signatures is its first subgraph."""
    named = [x for x in file.signatures if x.name == (DEFAULT if name is None else name)]
    if name is not None and not named:
        remedy = f"Give --signature one of {_listed(file.signatures)}."
        if not file.signatures:
            remedy = "The file has no signatures, so leave out --signature."
        raise Refusal(f"the model has no signature named {name!r}", remedy)
    return (named or file.signatures or [Signature("", 0, [], [])])[0]


def port_names(ports: Sequence[Tensor], named: Sequence[tuple[str, Tensor]]) -> list[str | None]:
    """The signature's name for each port. A tensor that is given twice has two names."""
    left: dict[Tensor, list[str]] = {}
    for name, tensor in named:
        left.setdefault(tensor, []).append(name)
    return [left[x].pop(0) or None if left.get(x) else None for x in ports]


def remarks(file: File, chosen: Signature, asked: bool) -> tuple[list[str], list[str]]:
    """The notes and the warnings about what is not converted."""
    notes, warnings = [], []
    if (others := [x for x in file.signatures if x is not chosen]) and not asked:
        rest = f"The file also has {_listed(others)}; choose with --signature."
        if chosen.name == DEFAULT:
            notes.append(f"The signature {DEFAULT!r} is converted. {rest}")
        else:
            warnings.append(f"No signature is named {DEFAULT!r}, so the first, {chosen.name!r}, is converted. {rest}")
    if len(_reached(file, [x.subgraph for x in (chosen, *others)])) < len(file.subgraphs):
        notes.append("The file has subgraphs that the model never calls. They are not converted.")
    return notes, warnings


def shared_variables(
    file: File, chosen: Signature, constant: Collection[str], changing: Collection[str]
) -> tuple[list[str], list[str]]:
    """The notes and the warnings about variables that the chosen signature reads, and that another one writes."""
    notes, warnings = [], []
    own = _reached(file, [chosen.subgraph])
    setup = _reached(
        file, [x for graph in own.values() for op in graph.operators if op.kind == "CALL_ONCE" for x in op.callees]
    )
    for other in file.signatures:
        if other.subgraph == chosen.subgraph:
            continue
        written = written_resources({i: x for i, x in _reached(file, [other.subgraph]).items() if i not in setup})
        if names := ", ".join(repr(name) for name in constant if name in written):
            warnings.append(
                f"The signature {other.name!r} writes variables that {chosen.name!r} only reads: {names}. "
                "In the code they are constants, with their initial values. To change them, export them as inputs."
            )
        if names := ", ".join(repr(name) for name in changing if name in written):
            notes.append(
                f"The signature {other.name!r} also writes the state {names}. "
                f"In the code only {chosen.name!r} changes it, and reset restores its initial value."
            )
    return notes, warnings


def _reached(file: File, roots: Sequence[int]) -> dict[int, Subgraph]:
    found: dict[int, Subgraph] = {}
    waiting = list(roots)
    while waiting:
        if (index := waiting.pop()) not in found and 0 <= index < len(file.subgraphs):
            found[index] = file.subgraphs[index]
            waiting += [callee for op in found[index].operators for callee in op.callees]
    return found


def _listed(signatures: Sequence[Signature]) -> str:
    return ", ".join(repr(x.name) for x in signatures)
