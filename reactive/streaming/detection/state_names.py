"""What the names of ports say about state."""

import re
from collections import Counter
from collections.abc import Mapping

_SIDES = {"in", "input", "inputs", "out", "output", "outputs"}
_TENSES = {"new", "next", "updated", "present", "final", "old", "prev", "previous", "past", "last", "init", "initial"}
_STATE_WORD = re.compile("state|cache|hidden|memory|history|^mem$|^buf(fer)?s?$|^[hc][xyn]?$|^cell$")
_SIGNALS = re.compile("x|y|(in|out)(puts?)?|audio|signal|samples|frames?|features?|logits|scores|probs?")


def is_state_name(name: str) -> bool:
    return any(word in _TENSES or _STATE_WORD.search(word) for word in _words(name))


def is_signal_name(name: str) -> bool:
    """Only the bare word: exporters number ports of every kind, as in input_3."""
    return bool(_SIGNALS.fullmatch(name.lower()))


def namesakes(inputs: Mapping[int, str], outputs: Mapping[int, str]) -> set[tuple[int, int]]:
    """Such as h_in and h_out, or c0 and cn. That says that two ports belong together, but not that they are state."""
    found: set[tuple[int, int]] = set()
    for stem in (_stem, _stem_without_step):
        sources, targets = ({port: stem(name) for port, name in side.items()} for side in (inputs, outputs))
        sources = {i: key for i, key in sources.items() if all(i != paired for paired, _ in found)}
        targets = {o: key for o, key in targets.items() if all(o != paired for _, paired in found)}
        # Numbers may be shifted, as in state_1, state_2 and state_0, state_1. Then none of that series counts.
        spare = [
            {_series(key) for key in Counter(ours.values()) - Counter(theirs.values())}
            for ours, theirs in ((sources, targets), (targets, sources))
        ]
        keys = {key for key in sources.values() if re.search("[a-z]", key) and _series(key) not in spare[0] & spare[1]}
        found |= {(i, o) for i, key in sources.items() if key in keys for o, same in targets.items() if key == same}
    return found


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _stem(name: str) -> str:
    return "".join(word for word in _words(name) if word not in _SIDES | _TENSES)


def _stem_without_step(name: str) -> str:
    """PyTorch's manual has h_0 become h_n, and hx become hy."""
    return re.sub(r"(?<=[a-z])[0n]$|(?<=^[hc])[xy]$", "", _stem(name))


def _series(stem: str) -> str:
    return re.sub(r"\d+", "", stem)
