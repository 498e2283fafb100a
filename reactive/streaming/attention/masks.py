"""Masks and biases: the values that depend on the query's and the key's position alone.

With a fixed length they are constants, and so are slices of a stored triangle. Otherwise they are computed from ranges,
and only one that repeats along the diagonal can be tabulated. Here the period is 2:

    i // 2 >= j // 2        1 1 0 0 0 0
                            1 1 0 0 0 0
                            1 1 1 1 0 0      rows 2 and 3 are rows 0 and 1, moved on by 2
                            1 1 1 1 0 0

That is proved, not sampled. Move all positions on by one period, again and again. If each operation is linear in what
moves, every value grows by the same amount each time. So what stays the same after one move does so for ever.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.dims import at
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import BOOL, F32, Array, Value, ancestors
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.positions import computed, reach_of_slices
from reactive.streaming.attention.region import Node, Region

_MAX_PERIOD = 512
_SENTINEL = 1 << 22  # a constant this large stands for no limit, or for minus infinity


class Table:
    """A mask that is known for the first `size` queries and keys."""

    def __init__(self, node: Node, frames: int) -> None:
        assert node.query
        self.size = at(node.query.length, frames)
        self._rows = _by_pair(node, computed(node.value, frames), (self.size, self.size))

    def at(self, queries: Array, keys: Array) -> Array:
        """[queries, keys, ...], where the other axes are those of `Node.split`."""
        return self._rows[queries[0] : queries[-1] + 1, keys[0] : keys[-1] + 1]


class Periodic:
    """A mask of ranges. It is the same for (i, j) and (i + period, j + period), or else `grows` evenly."""

    def __init__(self, region: Region, period: int) -> None:
        self._region, self.period, self.grows = region, period, False
        self._known: dict[tuple[int, ...], Array] = {}

    def at(self, queries: Array, keys: Array) -> Array:
        key, root = (queries[0], len(queries), keys[0], len(keys)), self._region.root
        if key not in self._known:
            array = _evaluated(self._region, queries, keys)[root]
            self._known[key] = _by_pair(root, array, (len(queries), len(keys)))
        return self._known[key]

    @property
    def horizon(self) -> int:
        """A distance at which every comparison with a constant has come out as it will stay."""
        total = 0.0
        for node, operands in self._region.operands.items():
            # What is only chosen, such as the -10000 for a hidden key, says nothing of distances.
            for x in (x for x in operands if not any(x.places) and node.op.name != "select"):
                array = computed(x.value)
                sizes = np.abs(array.astype(float))
                total += sizes[sizes < _SENTINEL].max(initial=0) + (array.size if node.op.name == "take" else 0)
            ends = map(abs, node.op.attrs.values()) if node.op.name == "clamp" else ()
            total += sum(end for end in ends if end < _SENTINEL)
        return self.period * (math.ceil(total) + 16)


def mask_of(node: Node) -> Table | Periodic | None:
    """`node` must depend on no input. None if it has to be computed on each tick."""
    if node.value.type.is_static or (frames := reach_of_slices(ancestors([node.value]))) is not None:
        fits = node.query and node.key and node.query.length == node.key.length
        return Table(node, 0 if node.value.type.is_static else frames or 0) if fits else None
    try:
        region = Region(node, lambda x: not any(x.places) or bool(x.value.made_by("iota")))
        if not all(x.value.made_by("iota") or _is_constant(x.value) for x in region.leaves):
            return None
        divisors = _divisors(region)
        for period in sorted({1, *divisors, math.lcm(*divisors), math.prod(divisors)}):
            if period <= _MAX_PERIOD and _repeats(mask := Periodic(region, period), region):
                return mask
    except Refusal:
        pass
    return None


def _is_constant(value: Value) -> bool:
    """Whether nothing in it is the stream's length."""
    return all(x.type.is_static and (x.constant is None or x.constant.dtype != object) for x in ancestors([value]))


def _by_pair(node: Node, array: Array, counts: tuple[int, int]) -> Array:
    shape, query, key = node.split(counts)
    return np.moveaxis(array.reshape(shape), (query, key), (0, 1))


def _evaluated(region: Region, queries: Array, keys: Array) -> dict[Node, Array]:
    arrays: dict[Node, Array] = {}
    counts = len(queries), len(keys)
    for node in region.nodes:
        if node in region.operands:
            limits.check_tensor(node.shape(counts), 4 * limits.MAX_GENERATED)
            operands = [arrays[x] for x in region.operands[node]]
            (arrays[node],) = evaluate(replace(node.op, attrs=node.attrs(counts)), operands)
        elif any(node.places):
            arrays[node] = (queries if node.query else keys).astype(node.value.dtype)
        else:
            arrays[node] = computed(node.value)
    return arrays


def _divisors(region: Region) -> set[int]:
    found = set()
    for node in region.operands:
        factors = [x.constant for x in node.op.operands[node.op.name != "mul" :] if x.constant is not None]
        for array in factors if node.op.name in ("intdiv", "rem", "div", "mul") else ():
            with np.errstate(all="ignore"):
                numbers = np.abs(1 / array if node.op.name == "mul" else array)
            found |= {round(n) for n in numbers.flat if 1 < n <= _MAX_PERIOD and abs(n - round(n)) < 1e-3}
    return found


def _repeats(mask: Periodic, region: Region) -> bool:
    """Sets `grows`. Arithmetic such as max(i - 8, 0) is linear only later on, so earlier rows are then compared."""
    if (grows := _grows(region, mask.period, 0)) is not None:
        mask.grows = grows
        return True
    start = mask.horizon
    if 4 * start**2 > limits.MAX_GENERATED or _grows(region, mask.period, start) is not False:
        return False
    early = np.arange(2 * start)
    return bool((mask.at(early, early) == mask.at(early + start, early + start)).all())


def _grows(region: Region, period: int, start: int) -> bool | None:
    """Whether the root changes when all positions from `start` on move by the period. None if not evenly."""
    positions = start + np.arange(2 * period + 1)
    first, moved = (_evaluated(region, positions + shift, positions + shift) for shift in (0, period))
    growth = {node: _growth(first[node], moved[node]) for node in region.nodes}
    for node, operands in region.operands.items():
        steps = [growth[x] for x in operands]
        if region.combines_keys(node):
            return None
        if any(step.any() for step in steps) and not _is_linear(node, operands, [first[x] for x in operands], steps):
            return None
    return bool(growth[region.root].any())


def _growth(first: Array, moved: Array) -> Array:
    """Rounding does not count: 0.1 * i - 0.1 * j is a function of i - j."""
    with np.errstate(all="ignore"):
        same = np.isclose(first, moved, rtol=1e-5, atol=0, equal_nan=True) if first.dtype == F32 else first == moved
        return np.where(same, 0, moved.astype(float) - first)


def _is_linear(node: Node, operands: Sequence[Node], values: list[Array], steps: list[Array]) -> bool:
    """Whether the result grows evenly with each move, if the operands start at `values` and grow by `steps`."""
    op, varying, x, step = node.op, [any(x.places) for x in operands], values[0].astype(float), steps[0]
    # Only pairs near the diagonal were evaluated. So a bend can be ruled out only in what has a single position.
    is_single = not all(node.places)

    def stays(other: Array | float, other_step: Array | float = 0, ties: bool = True) -> bool:
        """Whether x remains on its side of the other. `ties` allows them to start out equal."""
        gap, drift = x - other, _growth(np.asarray(other_step, F32), step.astype(F32))
        return bool(((drift == 0) | (is_single & ((gap * drift > 0) | (ties & (gap == 0))))).all())

    match op.name:
        case "greater" | "greater_equal" | "equal":
            is_rising = bool((step >= steps[1]).all())
            return stays(values[1], steps[1], op.name == ("greater_equal" if is_rising else "greater"))
        case "maximum" | "minimum":
            return stays(values[1], steps[1])
        case "clamp":
            return all(math.isinf(end) or abs(end) > _SENTINEL or stays(end) for end in op.attrs.values())
        case "abs":
            return stays(0)
        case "intdiv" | "rem":
            return not varying[1] and stays(0) and bool(values[1].all()) and not (step % values[1]).any()
        case "cast" if node.value.dtype == BOOL:
            return stays(0, ties=False)
        case "cast" if node.value.dtype == F32 or operands[0].value.dtype != F32:
            return node.value.dtype.itemsize >= 4
        case "floor" | "ceil" | "trunc" | "cast":
            return stays(0) and np.allclose(step, np.round(step), rtol=0, atol=1e-4)
        case "mul" if is_single:
            return not steps[0].any() or not steps[1].any()
        case "mul" | "linear" | "matmul":
            return varying.count(True) == 1
        case "div" | "take":
            return not varying[1]
        case "select":
            return is_single
    return has(op, Trait.ADDITIVE, Trait.MOVES) or op.name == "negate"
