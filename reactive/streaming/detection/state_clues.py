"""Where the graph shows that an output is an input's next value.

Each function gives links (input, output), by position. It knows one way in which a model keeps state:

    recurrence   h, hn = scan(h, ...)                     the input starts a loop, and the output ends it
    cache        new = concat(old, x)[-n:]                a shift register
    gate         new = sigmoid(...) * old + ...           a GRU's state or an LSTM's cell, for a single step
    LSTM output  new = sigmoid(W old + ...) * tanh(c)     the other half of that LSTM's state
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from midlevel_tosa.ir import Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has, maker
from reactive.streaming.detection.time_axis import Time

Links: TypeAlias = set[tuple[int, int]]


def by_recurrence(graph: Graph) -> Links:
    """A bidirectional layer packs both starts into one input, and its backward half carries nothing on."""
    links, backward = set(), set[int]()
    for o, result in enumerate(graph.results):
        for last in _copied(result):
            if (scan := last.made_by("scan")) and (carry := scan.results.index(last)) < scan.attrs["carries"]:
                starts = _inputs(graph, _copied(scan.operands[carry]))
                links |= {(i, o) for i in starts}
                backward.update(starts if scan.attrs["reverse"] else ())
    return {(i, o) for i, o in links if i not in backward}


def by_cache(graph: Graph, time: Time | None) -> Links:
    """The output keeps the input's later elements, or else the end of the frames that were put behind the input."""
    kept = [_copied(result) for result in graph.results]
    links = {
        (i, o)
        for o, values in enumerate(kept)
        for op in (value.made_by("slice") for value in values)
        if op and any(op.attrs["start"]) and any(value.made_by("concat") for value in values)
        for i in _inputs(graph, _copied(_oldest(op.operands[0])))
    }
    for op in graph.ops:
        if op.name == "concat" and time and time.axis_of(op.result) == op.attrs["axis"]:
            frames = {value for value in _copied(op.operands[-1]) if value.constant is None}
            tails = [o for o, values in enumerate(kept) if frames & values]
            links |= {(i, o) for i in _inputs(graph, _copied(op.operands[0]) - frames) for o in tails}
    return links


def by_gate(graph: Graph) -> Links:
    return {(i, o) for o, result in enumerate(graph.results) for i in _inputs(graph, _gated(result))}


def is_cell(graph: Graph, link: tuple[int, int]) -> bool:
    """Whether a gated sum is a recurrent cell's. An echo canceller or a fusion layer gates a signal in the same way.

    A cell gates a second term, its candidate, which reads other inputs. A GRU's candidate reads the old value too,
    and an LSTM's sum goes through tanh.
    """
    old, new = graph.arguments[link[0]], graph.results[link[1]]
    candidates = [term for term in _gated(new) if term is not old and not any(_terms(term, True))]
    read = ancestors(candidates).intersection(graph.arguments)
    squashed = ancestors([op.operands[0] for op in graph.ops if _is_tanh(op)], _sources)
    return bool(read - {old}) and (old in read or not squashed.isdisjoint(_sums(new)))


def by_lstm_output(graph: Graph, cells: Iterable[int]) -> Links:
    """The output is gate * tanh(c), where c is one of the outputs `cells`, and that gate reads the input."""
    links, sums = set(), {value for o in cells for value in _sums(graph.results[o])}
    for o, result in enumerate(graph.results):
        for product in filter(None, (value.made_by("mul") for value in _copied(result))):
            for gate, x in (product.operands, product.operands[::-1]):
                if any(sums & _copied(argument) for argument in _arguments_of(x, _is_tanh)):
                    links |= {(i, o) for i in _inputs(graph, _one_layer_back(_arguments_of(gate, _is_gate)))}
    return links


def dependencies(graph: Graph, time: Time | None) -> Links:
    """The outputs that each input can reach as state would.

    State enters a recurrence at its start, and a convolution as past frames. What is repeated for every frame and then
    goes through the layers along time is conditioning, such as a speaker's embedding.
    """
    reached = {value: 1 << i for i, value in enumerate(graph.arguments)}
    for op in graph.ops:
        mask = 0
        for operand in op.operands[: _state_operands(op, time)]:
            mask |= reached.get(operand, 0)
        reached.update(dict.fromkeys(op.results, mask))
    return {(i, o) for o, y in enumerate(graph.results) for i in range(len(graph.arguments)) if reached[y] >> i & 1}


def unreshaped(value: Value) -> Value:
    while reshape := value.made_by("reshape"):
        value = reshape.operands[0]
    return value


def _state_operands(op: Operation, time: Time | None) -> int:
    """How many of its first operands may be state."""
    if time and op.name == "scan" and any(time.axis_of(x) == 0 for x in op.operands[op.attrs["carries"] :]):
        return int(op.attrs["carries"])
    if time and op.name != "scan" and definition(op).macs and time.axis_of(op.operands[0]) is not None:
        return 0
    return len(op.operands)


def _is_gate(op: Operation) -> bool:
    """In a quantized model, a table may stand for any activation."""
    return has(op, Trait.GATE) or op.name == "table"


def _is_tanh(op: Operation) -> bool:
    return op.name in ("tanh", "table")


def _sources(value: Value) -> list[Value]:
    """The operands whose elements the value only moves or scales."""
    if layout := maker(value, Trait.RELAYOUT) or value.made_by("slice", "concat"):
        return layout.operands
    # With constants for their other operands, these are what quantization puts around a value.
    scaling = maker(value, Trait.REQUANTIZES, Trait.RING)
    signals = [x for x in scaling.operands if x.constant is None] if scaling else []
    return signals if len(signals) == 1 else []


def _copied(value: Value) -> set[Value]:
    """The value, and all those on the way back to where its elements were computed."""
    return ancestors([value], _sources)


def _oldest(value: Value) -> Value:
    """The first part of a concatenation."""
    while layout := maker(value, Trait.RELAYOUT) or value.made_by("concat"):
        value = layout.operands[0]
    return value


def _arguments_of(value: Value, is_function: Callable[[Operation], bool]) -> list[Value]:
    """Each x for which the value holds elements of function(x)."""
    return [op.operands[0] for origin in _copied(value) if (op := origin.op) and is_function(op)]


def _one_layer_back(values: list[Value]) -> set[Value]:
    """What they are computed from, as far as the activations of the layer before."""
    return ancestors(values, lambda x: x.op.operands if x.op and not (_is_gate(x.op) or _is_tanh(x.op)) else [])


def _sums(result: Value) -> set[Value]:
    return {value for value in _copied(result) if maker(value, Trait.ADDITIVE) and not _sources(value)}


def _gated(result: Value) -> set[Value]:
    """The terms of a sum that are multiplied by a gate."""
    seen, stack = set(), [(value, False) for value in _sums(result)]
    while stack:
        if (item := stack.pop()) not in seen:
            seen.add(item)
            stack += _terms(*item)
    return {value for value, is_gated in seen if is_gated}


def _terms(value: Value, is_gated: bool) -> Iterator[tuple[Value, bool]]:
    if sources := _sources(value):
        yield from ((x, is_gated) for x in sources)
    elif total := maker(value, Trait.ADDITIVE):
        yield from ((x, is_gated) for x in total.operands)
    elif product := value.made_by("mul"):
        for gate, x in (product.operands, product.operands[::-1]):
            if _arguments_of(gate, _is_gate):
                yield x, True


def _inputs(graph: Graph, values: set[Value]) -> list[int]:
    return [i for i, argument in enumerate(graph.arguments) if argument in values]
