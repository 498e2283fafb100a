"""How much a model may ask for. Each limit is checked before the memory or the time is spent."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from midlevel_tosa.dims import Dim
from midlevel_tosa.errors import Refusal

MAX_ELEMENTS = 1 << 29
MAX_GENERATED = 1 << 24
"""The elements of a constant that the file describes but does not store, such as a range."""
MAX_UNPACKED_BYTES = 1 << 30
MAX_DESCRIPTION_BYTES = 1 << 26
MAX_DESCRIPTION_DEPTH = 128
MAX_NESTING = 16
MAX_EXPANDED_LAYERS = 100_000
MAX_UNROLLED = 1 << 14
LOOP_TRACES = 3
"""About how often a loop's body is imported, to learn which of its values change."""

_Part = TypeVar("_Part", bound=Hashable)


def check(amount: int, limit: int, unit: str, what: str, remedy: str) -> None:
    if amount > limit:
        raise Refusal(f"{what} is over the limit of {limit} {unit}", remedy)


def check_tensor(shape: Sequence[Dim], limit: int = MAX_ELEMENTS) -> None:
    """An empty axis counts as 1, since it does not make the others any easier to index."""
    size = math.prod([dim or 1 for dim in shape if isinstance(dim, int)])
    if size > limit:
        check(size, limit, "elements", f"a tensor of shape {list(shape)}", "Use smaller shapes.")


def reading_seconds(file_bytes: int) -> int:
    """The processor time that a library may take to read a file."""
    return 2 + file_bytes // 50_000


def check_nesting(depth: int) -> None:
    check(depth, MAX_NESTING, "levels", "the nesting of graphs", "Export the model with a flatter structure.")


def unrolled(count: int) -> range:
    """The steps of something that gets its own operations for each."""
    check(count, MAX_UNROLLED, "steps", f"unrolling {count} steps", "Use a shorter axis, or a recurrent layer.")
    return range(count)


def check_expansion(root: _Part, contents: Callable[[_Part], tuple[int, Iterable[_Part]]]) -> None:
    """`contents` gives a graph's number of layers, and the graphs that it calls, once for each call."""
    known: dict[_Part, tuple[int, int]] = {}

    def measure(part: _Part, depth: int) -> tuple[int, int]:
        check_nesting(depth)
        if part not in known:
            own, callees = contents(part)
            inner = [measure(callee, depth + 1) for callee in callees]
            known[part] = own + sum(size for size, _ in inner), max((height + 1 for _, height in inner), default=0)
        return known[part]

    size, height = measure(root, 0)
    check_nesting(height)
    check(size, MAX_EXPANDED_LAYERS, "layers", "the model, with its calls expanded,", "Split it into smaller models.")


class Unpacked:
    """Counts the bytes that reading a file takes. They can far exceed its size, through compression or sharing."""

    def __init__(self) -> None:
        self.total = 0

    def add(self, size: int, name: str) -> None:
        self.total += size
        what = f"with {name!r}, the unpacked size"
        check(self.total, MAX_UNPACKED_BYTES, "bytes", what, "Split the model, or quantize its weights.")
