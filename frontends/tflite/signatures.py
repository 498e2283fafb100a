"""Chooses which of a file's functions to convert, and says what is lost with the others."""

from collections.abc import Collection, Sequence

from frontends.tflite.files import File, Signature, Subgraph
from frontends.tflite.tensors import Tensor
from frontends.tflite.variables import reached, resources_of, written_resources
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model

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


def report_choice(model: Model, file: File, chosen: Signature, asked: bool) -> None:
    """Tells the user what is not converted."""
    if (others := [x for x in file.signatures if x is not chosen]) and not asked:
        rest = f"The file also has {_listed(others)}; choose with --signature."
        if chosen.name == DEFAULT:
            model.notes.append(f"The signature {DEFAULT!r} is converted. {rest}")
        else:
            first = f"so the first, {chosen.name!r}, is converted"
            model.warnings.append(f"No signature is named {DEFAULT!r}, {first}. {rest}")
    if len(reached(file.subgraphs, [x.subgraph for x in (chosen, *others)])) < len(file.subgraphs):
        model.notes.append("The file has subgraphs that the model never calls. They are not converted.")


def report_sharing(model: Model, file: File, chosen: Signature, setup: Collection[int]) -> None:
    """Tells the user of the variables that another signature writes. `setup` are the subgraphs that initialise them."""

    def body(signature: Signature) -> dict[int, Subgraph]:
        return {i: x for i, x in reached(file.subgraphs, [signature.subgraph]).items() if i not in setup}

    used, state = resources_of(body(chosen)), [x.name for x in model.variables]
    for other in file.signatures:
        written = written_resources(body(other)) if other.subgraph != chosen.subgraph else set()
        shared = [name for name in used if name in written]
        if names := ", ".join(repr(name) for name in shared if name not in state):
            model.warnings.append(
                f"The signature {other.name!r} writes variables that {chosen.name!r} only reads: {names}. "
                "In the code they are constants, with their initial values. To change them, export them as inputs."
            )
        if names := ", ".join(repr(name) for name in shared if name in state):
            model.notes.append(
                f"The signature {other.name!r} also writes the state {names}. "
                f"In the code only {chosen.name!r} changes it, and reset restores its initial value."
            )


def _listed(signatures: Sequence[Signature]) -> str:
    return ", ".join(repr(x.name) for x in signatures)
