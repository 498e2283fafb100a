"""Pairs the outputs that hold a model's new state with the inputs that take it back."""

import re
from collections import defaultdict
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Value, ancestors
from midlevel_tosa.model import Model, Port
from reactive.streaming.time_axis import Evidence, Time

Pairs: TypeAlias = dict[int, int]
"""From an input's position to an output's."""

_DIRECTIONS = {"in", "input", "out", "output", "new", "next", "old", "prev", "last", "init", "initial", "final"}
_STATE_WORDS = re.compile("state|cache|hidden", re.IGNORECASE)


def given_pairs(model: Model, names: tuple[tuple[str, str], ...]) -> Pairs:
    pairs: Pairs = {}
    for source, target in names:
        i, o = _position(model.inputs, source, "input"), _position(model.outputs, target, "output")
        held, new = model.graph.arguments[i], model.graph.results[o]
        if pairs.setdefault(i, o) != o:
            raise Refusal(f"--state feeds the input {source!r} twice", "Give each input one output.")
        if held.dtype != new.dtype or _long_dims(held) != _long_dims(new) or not held.type.is_static:
            problem = f"the output {target!r}, a {new.type}, cannot be the state for {source!r}, a {held.type}"
            raise Refusal(problem, "Give --state an input and an output of one type and one fixed shape.")
        if not _same_scale(model.inputs[i], model.outputs[o]):
            problem = f"the output {target!r} is quantized differently from the input {source!r}"
            raise Refusal(problem, "Export the model with one scale and zero point for both, or with float state.")
    return pairs


def detected_pairs(model: Model, time: Time | None, known: Pairs, notes: list[str]) -> Pairs:
    """By type and order. A port left unpaired stays in the interface, where it shows; a wrong pair would not."""
    graph = model.graph
    groups: defaultdict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    sides = ((model.inputs, graph.arguments, set(known)), (model.outputs, graph.results, set(known.values())))
    for side, (ports, values, taken) in enumerate(sides):
        for index, (port, value) in enumerate(zip(ports, values, strict=False)):
            if index and index not in taken and not _carries_time(port, value, time):
                groups[value.type][side].append(index)
    pairs: Pairs = {}
    for inputs, outputs in groups.values():
        for i, o in _matched(model, inputs, outputs).items() if inputs and outputs else ():
            if _same_scale(model.inputs[i], model.outputs[o]):
                pairs[i] = o
            else:
                names = f"{model.outputs[o].name!r} is not fed back into {model.inputs[i].name!r}"
                notes.append(f"{names}, since they are quantized differently.")
    return pairs


def _carries_time(port: Port, value: Value, time: Time | None) -> bool:
    if not value.type.is_static:
        return True
    if time is None or time.axis_of(value) is None:
        return False
    # A model that takes one frame often runs along frequency, or unpacks its state, and neither is time.
    guessed = time.evidence >= Evidence.RECURRENCE
    return not (guessed and (0 not in time.inputs or _STATE_WORDS.search(port.name)))


def _matched(model: Model, inputs: list[int], outputs: list[int]) -> Pairs:
    """Among ports of one type. What the graph or the names prove goes before the order."""
    pairs: Pairs = {}
    for clue in (_by_recurrence, _by_name):
        found = clue(model, inputs, outputs)
        pairs |= found
        inputs, outputs = [i for i in inputs if i not in found], [o for o in outputs if o not in found.values()]
    if not inputs or not outputs:
        return pairs
    if len(inputs) != len(outputs):
        sources = {o: ancestors([model.graph.results[o]]) for o in outputs}
        links = [(i, o) for i in inputs for o in outputs if model.graph.arguments[i] in sources[o]]
        inputs, outputs = sorted({i for i, _ in links}), sorted({o for _, o in links})
    if len(inputs) != len(outputs):
        ins = ", ".join(repr(model.inputs[i].name) for i in inputs)
        outs = ", ".join(repr(model.outputs[o].name) for o in outputs)
        problem = f"cannot tell which of the outputs {outs} is state for which of the inputs {ins}"
        raise Refusal(problem, "Name each pair with --state IN=OUT, and add --no-state to leave the rest alone.")
    return pairs | dict(zip(inputs, outputs, strict=True))


def _by_recurrence(model: Model, inputs: list[int], outputs: list[int]) -> Pairs:
    """A recurrence starts from the input, and ends with the output."""
    positions, pairs = {model.graph.arguments[i]: i for i in inputs}, {}
    for o in outputs:
        last = unreshaped(model.graph.results[o])
        if (scan := last.made_by("scan")) and (carry := scan.results.index(last)) < scan.attrs["carries"]:
            first = unreshaped(scan.operands[carry])
            if first in positions:
                pairs[positions.pop(first)] = o
    return pairs


def _by_name(model: Model, inputs: list[int], outputs: list[int]) -> Pairs:
    """Such as h_in and h_out, or c0 and cn. Only if that settles every port on one side, since numbers can mislead."""
    for stem in (_stem, lambda name: re.sub(r"(?<=.)(0|n)$", "", _stem(name))):
        sources = {stem(model.inputs[i].name): i for i in inputs}
        targets = {stem(model.outputs[o].name): o for o in outputs}
        pairs = {i: targets[key] for key, i in sources.items() if key in targets and re.search("[a-z]", key)}
        distinct = (len(sources), len(targets)) == (len(inputs), len(outputs))
        if distinct and len(pairs) == min(len(inputs), len(outputs)):
            return pairs
    return {}


def _stem(name: str) -> str:
    return "".join(word for word in re.findall(r"[a-z]+|\d+", name.lower()) if word not in _DIRECTIONS)


def unreshaped(value: Value) -> Value:
    while reshape := value.made_by("reshape"):
        value = reshape.operands[0]
    return value


def _position(ports: list[Port], name: str, kind: str) -> int:
    names = [port.name for port in ports]
    if name not in names:
        raise Refusal(f"--state names no {kind}: {name!r}", f"The {kind}s are: {', '.join(names)}.")
    return names.index(name)


def _long_dims(value: Value) -> list[object]:
    return [dim for dim in value.shape if dim != 1]


def _same_scale(a: Port, b: Port) -> bool:
    return (a.scale, a.zero_point) == (b.scale, b.zero_point)
