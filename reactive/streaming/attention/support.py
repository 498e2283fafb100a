"""Which keys can change a query's result.

The region is evaluated on what is known without any input: for each query and key, a number or "unknown". Scores are
unknown, but a mask's -1e9 swallows them, its softmax is 0, and 0 times any value is 0:

    scores     ? ? ?      + mask     ? - -      softmax     ? 0 0      so query i needs the keys up to i
               ? ? ?                 ? ? -                  ? ? 0
               ? ? ?                 ? ? ?                  ? ? ?

A key is hidden from a query if it adds nothing to any sum over the keys. Heads and batches are not told apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import BOOL, F32, Array, DType, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.reduction import MASKED
from reactive.streaming.attention.region import Node, NotStreamed, Region

_FADED = 1e-20


@dataclass(frozen=True)
class Known:
    """`values` broadcasts to [queries, keys], with NaN for unknown. `may_mask`: an unknown may be a mask's."""

    values: Array
    may_mask: bool = False


UNKNOWN = Known(np.full((1, 1), np.nan, F32))


@dataclass(frozen=True)
class Support:
    visible: Array
    """[queries, keys]."""
    may_be_blind: bool
    """Whether a softmax may have all its keys masked with a finite number. It then weighs them all, the future too."""


def _threshold(dtype: DType) -> float:
    """Only a float swallows what is added to it. An integer that is as low may be a zero point."""
    return MASKED if dtype == F32 else -np.inf


def known_of(array: Array) -> Known:
    """From [queries, keys, ...]: what holds along all the other axes."""
    flat = array.reshape(*array.shape[:2], -1).astype(F32)
    low, high = flat.min(2), flat.max(2)
    masked = _threshold(array.dtype)
    values = np.where((low == high) | (high <= masked), high, np.nan)
    # A decay that has run out of precision is no band.
    faded = np.logical_or.accumulate(((np.abs(flat) < _FADED) & (flat != 0)).any(2)[:, ::-1], 1)[:, ::-1]
    return Known(np.where(faded, np.nan, values), bool(((low <= masked) & (high > masked)).any()))


def unknown(value: Value) -> Known:
    """What depends on the data may be a mask, if no layer lies between it and an input or a huge constant."""

    def sources(x: Value) -> list[Value]:
        return x.op.operands if x.op and has(x.op, Trait.POINTWISE, Trait.MOVES) and x.dtype == F32 else []

    def suggests_mask(x: Value) -> bool:
        array = x.constant
        return x.op is None or (array is not None and array.dtype == F32 and bool((np.abs(array) >= -MASKED).any()))

    return Known(UNKNOWN.values, any(map(suggests_mask, ancestors([value], sources))))


def neutral(op: Operation, operand: int = 0) -> float | None:
    """What an absent key has to be, in this operand of an operation that combines the keys."""
    if op.name == "matmul":
        return int(op.attrs[("input_zp", "weight_zp")[operand]])
    x = op.operands[operand]
    combiner = "maximum" if op.name == "softmax" else definition(op).combiner or "add"
    if (cast := x.made_by("cast")) and cast.operands[0].dtype == BOOL:  # as `any` and `all` are exported
        combiner = {"maximum": "logical_or", "minimum": "logical_and"}.get(combiner, combiner)
    if combiner == "maximum":
        return lowest(x.dtype)
    return None if op.name == "reduce_mean" else {"add": 0, "logical_or": 0, "mul": 1, "logical_and": 1}.get(combiner)


def support(region: Region, leaves: Mapping[Node, Known], own: Array) -> Support:
    """`own` is true where a key is the query's own frame. That one exists wherever the stream starts or ends."""
    known, visible, may_be_blind = dict(leaves), own, False
    for node in (node for node in region.nodes if node in region.operands):
        op, operands = node.op, region.operands[node]
        parts = [known[x] for x in operands]
        if not region.combines_keys(node):
            known[node] = _transfer(op, parts, own)
            continue
        if (nothing := neutral(op)) is None:
            raise NotStreamed(f"this {op.name} over the keys counts every frame, so it needs the future")
        is_maximum = nothing == -np.inf
        hiding = [x.values <= MASKED if is_maximum else x.values == neutral(op, i) for i, x in enumerate(parts)]
        hidden = reduce(np.logical_or, hiding)
        visible = visible | ~hidden
        if is_maximum and (hidden & (parts[0].values != -np.inf)).any():
            may_be_blind |= parts[0].may_mask or bool((hidden & own).any())
        known[node] = Known(np.where(hidden, F32.type(0), np.nan)) if op.name == "softmax" else UNKNOWN
    return Support(visible, may_be_blind)


def _transfer(op: Operation, parts: list[Known], own: Array) -> Known:
    may_mask = any(part.may_mask for part in parts)
    if op.name == "concat":
        first = parts[0].values
        same = reduce(np.logical_and, [part.values == first for part in parts])
        return Known(np.where(same, first, np.nan), may_mask)
    if has(op, Trait.VIEW, Trait.REPEATS):
        return parts[0]
    if not has(op, Trait.POINTWISE):
        return UNKNOWN
    xs, masked = np.broadcast_arrays(*(part.values for part in parts)), _threshold(op.result.dtype)
    is_open = reduce(np.logical_or, map(np.isnan, xs))
    with np.errstate(all="ignore"):
        given = [np.where(np.isnan(x), 0, x).astype(old.dtype) for x, old in zip(xs, op.operands, strict=True)]
    values = np.where(is_open, _despite_unknowns(op.name, xs, masked), evaluate(op, given)[0]).astype(F32)
    # An unknown that is chosen from a huge number, or multiplied by one, is a mask that the data decide.
    is_huge = reduce(np.logical_or, [np.abs(x) >= -masked for x in xs])
    if op.name == "select":
        is_huge = is_huge & np.isnan(xs[0])
    return Known(values, may_mask or bool((is_huge & np.isnan(values) & own).any()))


def _despite_unknowns(name: str, xs: tuple[Array, ...], masked: float) -> Array | float:
    """The result where some operand is unknown."""
    a, b = xs[0], xs[-1]
    match name:
        case "select":
            both = np.where((xs[1] == b) | (np.maximum(xs[1], b) <= masked), np.maximum(xs[1], b), np.nan)
            return np.where(np.isnan(a), both, np.where(a == 0, b, xs[1]))
        case "add" | "minimum":
            return np.where(np.fmin(a, b) <= masked, np.fmin(a, b), np.nan)
        case "sub":
            return np.where(a <= masked, a, np.where(b >= -masked, -b, np.nan))
        case "mul" | "logical_and":
            return np.where((a == 0) | (b == 0), 0, np.nan)
        case "div":
            return np.where(a == 0, 0, np.nan)
        case "logical_or":
            return np.where((a == 1) | (b == 1), 1, np.nan)
    return np.nan


@dataclass(frozen=True)
class Band:
    """Queries come in chunks. Each chunk sees its own frames, `before` earlier ones and `after` later ones."""

    chunk: int
    before: int
    after: int


def band_of(visible: Array, first_query: int) -> Band:
    """Column j is key j, and row i is query `first_query + i`, which starts a chunk."""
    queries, count = first_query + np.arange(len(visible)), visible.shape[1]
    first, last = visible.argmax(1), count - 1 - visible[:, ::-1].argmax(1)

    def band(chunk: int) -> Band:
        start = queries - queries % chunk
        return Band(chunk, int((start - first).max()), max(int((last - start).max()) - chunk + 1, 0))

    run = int((last == last[0]).sum())
    options = [band(1), *([band(run)] if not first_query or len(queries) % run == 0 else [])]
    return min(options, key=lambda option: option.after + (option.chunk - 1) / 2)
