"""Pairs the outputs that hold a model's new state with the inputs that take it back.

A wrong pair gives wrong numbers that no check can see, since the source runtime is fed the same way. So pairs rest on
evidence, from the graph or from the names. TensorFlow shuffles ports, so their order never chooses among pairings.
What is left is a guess: it is made only where one pairing remains, and with a warning.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Value, ancestors
from midlevel_tosa.model import Model, Port, port_index
from reactive.streaming import state_clues
from reactive.streaming.plan import Plan
from reactive.streaming.state_clues import Links, unreshaped
from reactive.streaming.state_names import is_signal_name, is_state_name, namesakes
from reactive.streaming.time_axis import Evidence, Time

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
    if search.open:
        search.confirm()
        search.guess()
    return {i: o for i, o in search.pairs.items() if i not in known}


class _Search:
    def __init__(self, model: Model, time: Time | None, known: Pairs, plan: Plan) -> None:
        self.model, self.graph, self.time, self.plan, self.pairs = model, model.graph, time, plan, dict(known)
        self.fitting = {
            (i, o)
            for i, held in enumerate(model.inputs)
            for o, new in enumerate(model.outputs)
            if _fits(self.graph.arguments[i], self.graph.results[o]) and _are_commensurable(held, new)
        }

    @property
    def open(self) -> Links:
        """A step needs an input and an output, so the last of either is no state."""
        taken = set(self.pairs.values())
        if len(self.model.inputs) - len(self.pairs) < 2 or len(self.model.outputs) - len(taken) < 2:
            return set()
        return {(i, o) for i, o in self.fitting if i not in self.pairs and o not in taken}

    def confirm(self) -> None:
        self._adopt(state_clues.by_recurrence(self.graph), "a recurrence starts from the one and ends in the other")
        self._adopt({link for link in self._namesakes() if self._is_named_as_state(link)}, "their names match")
        unnamed = {link for link in self.open if not self._is_named_as_signal(link)}
        self._adopt(state_clues.by_cache(self.graph, self.time) & unnamed, "it holds past frames", is_proof=False)
        gated = {
            link for link in state_clues.by_gate(self.graph) & unnamed if not self._has_time(link, Evidence.CAUSAL)
        }
        self._adopt(gated, "a gate keeps part of its old value", is_proof=False)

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
        likely = {link for link in links - conditioning if link in reached or link[0] in named}
        alike = self._namesakes() & likely
        likely = {(i, o) for i, o in likely if (i, o) in alike or not any(i == a or o == b for a, b in alike)}
        groups: defaultdict[object, Links] = defaultdict(set)
        for i, o in sorted(likely):
            groups[self.graph.arguments[i].type].add((i, o))
        for group in groups.values():
            self._guess_among(self._without_heads(group))
        if unexplained := sorted({i for i, _ in self.open & links if not any(i == other for other, _ in likely)}):
            names = ", ".join(repr(self.model.inputs[i].label) for i in unexplained)
            self.plan.notes.append(f"No output is shown to be the next value of {names}. If one is, give --state.")

    def _guess_among(self, links: Links) -> None:
        """`links` join ports of one type."""
        matching = _matching(links)
        is_unique = all(len(_matching(links - {link})) < len(matching) for link in matching.items())
        if not is_unique and any(map(self._may_be_state, links)):
            raise Refusal(
                "cannot tell which output is state for which input",
                f"Choose from {self._flags(links)}, and add --no-state to leave the other ports alone.",
            )
        if not is_unique or not all(map(self._may_be_state, matching.items())):
            self._leave(links)
            return
        for link in sorted(matching.items(), key=self._is_leading):
            if link not in self.open:
                self._leave({link})
            elif state_clues.is_lstm_output(self.graph, link[1], self.pairs):
                self._pair(link, "it is an LSTM's output, beside its cell")
            else:
                self._pair(link, "a guess: no other pairing remains", is_sure=False)

    def _adopt(self, found: Links, reason: str, is_proof: bool = True) -> None:
        """Takes the links that have no rival. A signal can pass a gate or a buffer too, so those prove less."""
        links = self._without_heads(found & self.open)
        sources, targets = Counter(i for i, _ in links), Counter(o for _, o in links)
        for link in sorted(links, key=lambda link: (self._is_leading(link), link)):
            if sources[link[0]] == targets[link[1]] == 1 and link in self.open:
                self._pair(link, reason, is_proof or self._may_be_state(link))
            elif sources[link[0]] == targets[link[1]] == 1:
                self._leave({link})

    def _pair(self, link: tuple[int, int], reason: str, is_sure: bool = True) -> None:
        held, new = self.model.inputs[link[0]], self.model.outputs[link[1]]
        self.pairs[link[0]], self.plan.state_reasons[held.name] = link[1], reason
        if not is_sure:
            self.plan.warnings.append(
                f"{new.label!r} is fed back into {held.label!r}, but neither the names nor the graph confirm that it "
                f"is state. Confirm it with {self._flags({link})}, or turn detection off with --no-state."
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

    def _namesakes(self) -> Links:
        inputs = {i: self.model.inputs[i].label for i, _ in self.open}
        return namesakes(inputs, {o: self.model.outputs[o].label for _, o in self.open}) & self.open

    def _labels(self, link: tuple[int, int]) -> tuple[str, str]:
        return self.model.inputs[link[0]].label, self.model.outputs[link[1]].label

    def _is_named_as_state(self, link: tuple[int, int]) -> bool:
        return any(map(is_state_name, self._labels(link)))

    def _is_named_as_signal(self, link: tuple[int, int]) -> bool:
        return any(map(is_signal_name, self._labels(link)))

    def _is_leading(self, link: tuple[int, int]) -> bool:
        """Whether the author put either port first. Of a signature's order, only output_0 is left."""
        held, new = self.model.inputs[link[0]], self.model.outputs[link[1]]
        is_first_output = new.signature_name == "output_0" if new.signature_name else not link[1]
        return is_first_output or not (held.signature_name or link[0])

    def _may_be_state(self, link: tuple[int, int]) -> bool:
        """A denoiser's first input and output fit each other too. It takes more than that to call them state."""
        if not self._is_leading(link) or self._is_named_as_state(link):
            return True
        others = [y for o, y in enumerate(self.graph.results) if o != link[1]]
        return unreshaped(self.graph.results[link[1]]) in ancestors(others)

    def _has_time(self, link: tuple[int, int], weakest: Evidence) -> bool:
        """A model that takes one frame often runs along frequency, or unpacks its state, and neither is time."""
        ends = self.graph.arguments[link[0]], self.graph.results[link[1]]
        time = self.time
        return time is not None and time.evidence <= weakest and any(time.axis_of(end) is not None for end in ends)

    def _flags(self, links: Links) -> str:
        flags = [f"--state {shlex.quote('='.join(self._labels(link)))}" for link in sorted(links)]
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
