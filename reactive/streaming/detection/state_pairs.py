"""Pairs the outputs that hold a model's new state with the inputs that take it back.

A GRU that was exported for one frame is `y, h_out = model(x, h_in)`. With the pair (h_in, h_out), both leave the
interface, and `h_in = 0 fby h_out`. A *link* is an input and an output that might be such a pair.

A wrong pair gives wrong numbers that no check can see, since the source runtime is fed the same way. So pairs rest on
evidence, from the graph or from the names. TensorFlow shuffles ports, so their order never chooses among pairings.
What is left is a guess: it is made only where one pairing remains, and with a warning.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Value, ancestors
from midlevel_tosa.model import Model, Port, port_index
from reactive.streaming.detection import state_clues
from reactive.streaming.detection.state_clues import Links, unreshaped
from reactive.streaming.detection.state_names import is_signal_name, is_state_name, namesakes
from reactive.streaming.detection.time_axis import Evidence, Time
from reactive.streaming.plan import Plan

Pairs: TypeAlias = dict[int, int]
"""From an input's position to an output's."""

_MAX_LISTED = 12


def given_pairs(model: Model, names: tuple[tuple[str, str], ...]) -> Pairs:
    pairs: Pairs = {}
    for source, target in names:
        i, o = _position(model.inputs, source, "input"), _position(model.outputs, target, "output")
        held, new = model.graph.arguments[i], model.graph.results[o]
        if pairs.setdefault(i, o) != o:
            raise Refusal(f"--state feeds the input {source!r} twice", "Give each input one output.")
        if not _fits(held, new):
            problem = f"the output {target!r}, a {new.type}, cannot be the state for {source!r}, a {held.type}"
            raise Refusal(problem, "Give --state an input and an output of one type and one fixed shape.")
        if not _are_commensurable(model.inputs[i], model.outputs[o]):
            problem = f"only one of the output {target!r} and the input {source!r} is quantized"
            raise Refusal(problem, "Export the model with a scale for both, or with float state.")
    return pairs


def detected_pairs(model: Model, time: Time | None, known: Pairs, plan: Plan) -> Pairs:
    """The pairs beyond the known ones. `plan` gets the reason for each, and any warnings."""
    search = _Search(model, time, known, plan)
    if search.free:
        search.confirm()
    if search.open:
        search.guess()
    return {i: o for i, o in search.pairs.items() if i not in known}


class _Search:
    def __init__(self, model: Model, time: Time | None, known: Pairs, plan: Plan) -> None:
        self.model, self.graph, self.time, self.plan, self.pairs = model, model.graph, time, plan, dict(known)
        self.last_results: Links = set()  # they look like state, but would leave no output
        self.fitting = {
            (i, o)
            for i, held in enumerate(model.inputs)
            for o, new in enumerate(model.outputs)
            if _fits(self.graph.arguments[i], self.graph.results[o]) and _are_commensurable(held, new)
        }

    @property
    def free(self) -> Links:
        """Between ports that are in no pair yet. A step needs an input, so the last one is no state."""
        taken = set(self.pairs.values())
        if len(self.model.inputs) - len(self.pairs) < 2:
            return set()
        return {(i, o) for i, o in self.fitting if i not in self.pairs and o not in taken}

    @property
    def open(self) -> Links:
        """Those that can be taken. A step needs an output too."""
        return self.free if len(self.model.outputs) - len(set(self.pairs.values())) > 1 else set()

    def confirm(self) -> None:
        graph = self.graph
        self._adopt(state_clues.by_recurrence(graph), "a recurrence starts from the one and ends in the other")
        self._adopt(set(filter(self._is_named_as_state, self._namesakes())), "their names match", self._spares_result)
        unnamed = {link for link in self.free if not self._is_named_as_signal(link)}
        self._adopt(state_clues.by_cache(graph, self.time) & unnamed, "it holds past frames", self._may_be_state)
        gated = {link for link in state_clues.by_gate(graph) & unnamed if not self._has_time(link, Evidence.CAUSAL)}
        cells = {link for link in gated if self._is_named_as_state(link) or state_clues.is_cell(graph, link)}
        self._adopt(cells, "a gate keeps part of its old value", self._may_be_state)
        hidden = state_clues.by_lstm_output(graph, self.pairs.values()) & unnamed
        self._adopt(self._without_signals(hidden), "it is an LSTM's output, beside its cell")
        others = set(filter(self._may_be_state, self._unrivalled(gated - cells)))
        self._adopt(others, "a guess: a gate keeps part of it", lambda _: False)
        for link in sorted(self.last_results):
            held, new = self._labels(link)
            self.plan.warnings.append(
                f"Nothing is fed back into {held!r}, since {new!r} is the only result that is left. If it is state, "
                f"export it a second time, as a result. Otherwise give {self._no_detection()}."
            )

    def guess(self) -> None:
        is_certain = self.time is not None and self.time.evidence <= Evidence.CAUSAL
        reached = state_clues.dependencies(self.graph, self.time if is_certain else None)
        conditioning = state_clues.dependencies(self.graph, None) - reached
        named = {i for i, port in enumerate(self.model.inputs) if is_state_name(port.label)}
        links = {
            (i, o)
            for i, o in self.open
            if self.graph.arguments[i].type == self.graph.results[o].type and not self._is_named_as_signal((i, o))
            if i in named or not self._has_time((i, o), Evidence.MIXING)
        }
        # State need not depend on its old value: it may be the last frame. But then only a name speaks for it.
        alike = self._namesakes()
        likely = {link for link in links - conditioning if link in reached or link in alike or link[0] in named}
        likely = {(i, o) for i, o in likely if (i, o) in alike or not any(i == a or o == b for a, b in alike)}
        groups: defaultdict[object, Links] = defaultdict(set)
        for i, o in sorted(likely):
            groups[self.graph.arguments[i].type].add((i, o))
        ambiguous: Links = set()
        for group in sorted(groups.values(), key=lambda group: any(map(self._is_leading, group))):
            if not self._guess_among(group := self._without_heads(group & self.open)):
                ambiguous |= group
        if ambiguous:
            remedy = (
                f"Choose from {self._flags(ambiguous)}, and leave the other ports alone with {self._no_detection()}."
            )
            raise Refusal("cannot tell which output is state for which input", remedy)
        if unexplained := sorted({i for i, _ in self.open & links if not any(i == other for other, _ in likely)}):
            names = ", ".join(repr(self.model.inputs[i].label) for i in unexplained)
            self.plan.notes.append(f"No output is shown to be the next value of {names}. If one is, give --state.")

    def _guess_among(self, links: Links) -> bool:
        """`links` join ports of one type. False if the user has to choose."""
        matching = _matching(links)
        is_unique = all(len(_matching(links - {link})) < len(matching) for link in matching.items())
        if not is_unique and any(map(self._may_be_state, links)):
            return False
        if not is_unique or not all(map(self._may_be_state, matching.items())):
            self._leave(links)
            return True
        for link in sorted(matching.items(), key=self._is_leading):
            if link in self.open:
                self._pair(link, "a guess: no other pairing remains", is_sure=False)
            else:
                self._leave({link})
        return True

    def _adopt(self, found: Links, reason: str, is_sure: Callable[[tuple[int, int]], bool] = lambda _: True) -> None:
        for link in sorted(self._unrivalled(found), key=lambda link: (self._is_leading(link), link)):
            if link in self.open:
                self._pair(link, reason, is_sure(link))
            elif link in self.free:
                self.last_results.add(link)
            else:
                self._leave({link})

    def _unrivalled(self, found: Links) -> Links:
        links = self._without_heads(found & self.free)
        sources, targets = Counter(i for i, _ in links), Counter(o for _, o in links)
        return {(i, o) for i, o in links if sources[i] == targets[o] == 1}

    def _pair(self, link: tuple[int, int], reason: str, is_sure: bool = True) -> None:
        held, new = self.model.inputs[link[0]], self.model.outputs[link[1]]
        self.pairs[link[0]], self.plan.state_reasons[held.name] = link[1], reason
        if not is_sure:
            self.plan.warnings.append(
                f"{new.label!r} is fed back into {held.label!r} and so leaves the interface, but it may be no state. "
                f"Confirm it with {self._flags({link})}, or turn detection off with --no-state."
            )

    def _leave(self, links: Links) -> None:
        names = ", ".join(dict.fromkeys(repr(self.model.inputs[i].label) for i, _ in sorted(links)))
        self.plan.warnings.append(
            f"Nothing is fed back into {names}, although an output fits. If you do that yourself, or if it is no "
            f"state, give --no-state, and --state for any other pair. Otherwise choose from {self._flags(links)}."
        )

    def _without_heads(self, links: Links) -> Links:
        """Of two outputs that fit the same inputs, one that is computed from the other is a result, and no state."""
        sources = {o: {i for i, other in links if other == o} for _, o in links}

        def precedence(o: int) -> tuple[bool, bool, int]:
            label = self.model.outputs[o].label
            return is_state_name(label), not is_signal_name(label), o

        def follows(o: int, other: int) -> bool:
            y, state = unreshaped(self.graph.results[o]), unreshaped(self.graph.results[other])
            # One value under two names gives the same numbers, whichever of them stays.
            return precedence(o) < precedence(other) if y is state else state in ancestors([y])

        spare = {o for o in sources if sum(sources[o] == same for same in sources.values()) > len(sources[o])}
        heads = {o for o in spare if any(sources[o] == sources[other] and follows(o, other) for other in spare)}
        return {(i, o) for i, o in links if o not in heads}

    def _without_signals(self, links: Links) -> Links:
        """Of the inputs that fit one output, those whose names speak of state, if there are any."""
        named = {(i, o) for i, o in links if is_state_name(self.model.inputs[i].label)}
        return named | {(i, o) for i, o in links if all(o != other for _, other in named)}

    def _namesakes(self) -> Links:
        inputs = {i: self.model.inputs[i].label for i, _ in self.free}
        return namesakes(inputs, {o: self.model.outputs[o].label for _, o in self.free}) & self.free

    def _labels(self, link: tuple[int, int]) -> tuple[str, str]:
        return self.model.inputs[link[0]].label, self.model.outputs[link[1]].label

    def _is_named_as_state(self, link: tuple[int, int]) -> bool:
        return any(map(is_state_name, self._labels(link)))

    def _is_named_as_signal(self, link: tuple[int, int]) -> bool:
        return any(map(is_signal_name, self._labels(link)))

    def _is_first_output(self, o: int) -> bool:
        """Of a signature's order, only output_0 is left."""
        name = self.model.outputs[o].signature_name
        return name == "output_0" if name else not o

    def _is_leading(self, link: tuple[int, int]) -> bool:
        """Whether the author put either port first."""
        return self._is_first_output(link[1]) or not (self.model.inputs[link[0]].signature_name or link[0])

    def _feeds_another_output(self, o: int) -> bool:
        others = [y for other, y in enumerate(self.graph.results) if other != o]
        return unreshaped(self.graph.results[o]) in ancestors(others)

    def _may_be_state(self, link: tuple[int, int]) -> bool:
        """A denoiser's first input and output fit each other too. It takes more than that to call them state."""
        return not self._is_leading(link) or self._is_named_as_state(link) or self._feeds_another_output(link[1])

    def _spares_result(self, link: tuple[int, int]) -> bool:
        """A policy's `action` is the next `prev_action`, but it is also what the user wants of a step."""
        o = link[1]
        return not self._is_first_output(o) or is_state_name(self._labels(link)[1]) or self._feeds_another_output(o)

    def _has_time(self, link: tuple[int, int], weakest: Evidence) -> bool:
        """A model that takes one frame often runs along frequency, or unpacks its state, and neither is time."""
        ends = self.graph.arguments[link[0]], self.graph.results[link[1]]
        time = self.time
        return time is not None and time.evidence <= weakest and any(time.axis_of(end) is not None for end in ends)

    def _no_detection(self) -> str:
        """--no-state alone would drop the pairs that were found."""
        return " ".join(["--no-state", *map(self._flag, sorted(self.pairs.items()))])

    def _flag(self, link: tuple[int, int]) -> str:
        return f"--state {shlex.quote('='.join(self._labels(link)))}"

    def _flags(self, links: Links) -> str:
        flags = [self._flag(link) for link in sorted(links)]
        return ", ".join(flags[:_MAX_LISTED]) + " and the like" * (len(flags) > _MAX_LISTED)


def _matching(links: Links) -> Pairs:
    """As many links as share no port, by augmenting paths."""
    choices: defaultdict[int, list[int]] = defaultdict(list)
    for i, o in sorted(links):
        choices[i].append(o)
    owners: dict[int, int] = {}

    def place(i: int, tried: set[int]) -> bool:
        for o in sorted(choices[i], key=owners.__contains__):
            if o not in tried:
                tried.add(o)
                if o not in owners or place(owners[o], tried):
                    owners[o] = i
                    return True
        return False

    for i in choices:
        place(i, set())
    return {i: o for o, i in owners.items()}


def _position(ports: Sequence[Port], name: str, kind: str) -> int:
    if (index := port_index(ports, name)) is None:
        listed = ", ".join(port.label for port in ports)
        raise Refusal(f"--state names no {kind}: {name!r}", f"The {kind}s are: {listed}.")
    return index


def _fits(held: Value, new: Value) -> bool:
    long = [[dim for dim in value.shape if dim != 1] for value in (held, new)]
    return held.dtype == new.dtype and long[0] == long[1] and held.type.is_static


def _are_commensurable(a: Port, b: Port) -> bool:
    return (a.scale is None) == (b.scale is None)
