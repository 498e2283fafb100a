"""Says from which length on a folded choice between sizes is right.

A size has to be a `Length`, and max(T - 7, 1) is none. It is folded to T - 7, which it is on a long stream:

    T                 5   6   7   8   9
    max(T - 7, 1)     1   1   1   1   2
    T - 7            -2  -1   0   1   2       right from 8 frames on
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import NOWHERE, Location
from midlevel_tosa.ir import Array

# Exporters write "no limit" as a huge number, which no stream is taken to reach.
_NO_LIMIT = 1 << 20


class Shortest(NamedTuple):
    """The fewest frames for which a layer is computed as in the source model."""

    frames: int = 1
    location: Location = NOWHERE


def fewest_frames(name: str, arrays: list[Array]) -> int:
    """For an operator that was folded on these operands, some of which hold lengths."""
    if name not in _ASSUMED:
        return 1
    pairs = [pair for pair in np.broadcast(*(array.astype(object) for array in arrays)) if all(map(_is_size, pair))]
    sizes = [[side if isinstance(side, Length) else int(side) for side in pair] for pair in pairs]
    return max([1] + [_keeps_sign_from(_ASSUMED[name](*pair)) for pair in sizes])


def _is_size(item: Any) -> bool:
    return isinstance(item, Length) or (math.isfinite(item) and abs(item) < _NO_LIMIT)


def _keeps_sign_from(gap: Dim) -> int:
    """The least T from which it is zero, or has the sign of its growth, for good."""
    if not isinstance(gap, Length) or not gap.growth:
        return 1
    sign, period = (1 if gap.growth > 0 else -1), len(gap.table)
    return 1 + max(phase - period * (sign * start // abs(gap.growth) + 1) for phase, start in enumerate(gap.table))


def _greater(a: Dim, b: Dim) -> Dim:
    gap = a - b
    return gap - 1 if isinstance(gap, Length) and gap.growth > 0 else gap


def _modulo(a: Dim, b: Dim) -> Dim:
    return b - max(a + 1, -a) if isinstance(a, int) else 0


_ASSUMED: dict[str, Callable[[Dim, Dim], Dim]] = {
    "maximum": lambda a, b: a - b,
    "minimum": lambda a, b: a - b,
    "greater": _greater,
    "greater_equal": lambda a, b: _greater(b, a),
    "intdiv": lambda a, b: a,
    "rem": lambda a, b: a,
    "mod": _modulo,
}
"""For each operator, and for the remainder that rounds down, what its folding takes to have the sign of its growth."""
