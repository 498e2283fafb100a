"""Finds the ranges in what a model computes from its frames' positions, and writes them plainly.

To support packed batches, a language model numbers the sequences in its input from their positions:

    concat(p[:1] - 1, p)        -1 0 1 2 ...       iota - 1
    its differences              1 1 1 1 ...       1
    cumsum(differences != 1)     0 0 0 0 ...       0

None of the first column streams, and all of the last does. Each operation whose operands are straight lines is tried on
a few lengths. One operation can bend a line only near its constants, so a length well beyond those settles it.
"""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, T, at, period_of, replaced
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, I64, Array, Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.positions import computed
from midlevel_tosa.rewrite import copy, rebuild

_MAX_CONSTANT, _MAX_ROW = 1 << 16, 16


def straighten(graph: Graph) -> Graph:
    straight: dict[Value, int] = {}
    """Each with a bound on where it crosses zero."""

    def bound(x: Value) -> int | None:
        if x.constant is None or x.constant.size > _MAX_ROW or x.dtype.kind == "f":
            return straight.get(x)
        return x.constant.size + max((abs(int(at(n, 0))) + period_of(n) for n in x.constant.flat), default=0)

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        results, bounds = copy(b, op, operands), [bound(x) for x in operands]
        if None in bounds or not _is_simple(op) or (reach := sum(filter(None, bounds))) > _MAX_CONSTANT:
            return results
        for index, x in enumerate(results):
            if x.constant is None and x not in straight and (line := _line(x, reach)):
                is_plain = has(op, Trait.RING, Trait.RELAYOUT, Trait.REPEATS) or op.name in ("iota", "cast")
                results[index] = x if is_plain and not x.type.is_static else _written(b, x, *line)
                straight[results[index]] = int(np.abs(line[0]).max())
        return results

    return rebuild(graph, rule)


def _is_simple(op: Operation) -> bool:
    """Whether only its operands say where it bends a line. Of loops, a running sum will do."""
    if op.name == "scan":
        return [inner.name for inner in op.regions[0].ops] == ["add"]
    is_wide = all(x.dtype == BOOL or x.dtype.itemsize >= 4 for x in op.results)
    is_known = has(op, Trait.SYMBOLIC) or op.name in ("iota", "gather") or op.name.startswith("logical_")
    return is_wide and is_known and "shift" not in op.name and not op.attrs.get("shift")


def _line(x: Value, reach: int) -> tuple[Array, Array] | None:
    """The first element along the unbounded axis and the step to the next, if that holds for every length."""
    axes = [axis for axis, dim in enumerate(x.shape) if isinstance(dim, Length)]
    if (
        x.dtype.kind not in "ib"
        or len(axes) > 1
        or np.prod([dim for dim in x.shape if isinstance(dim, int)]) > _MAX_ROW
    ):
        return None
    lengths = [T, *(dim for y in ancestors([x]) for dim in y.shape if isinstance(dim, Length))]
    if min(length.growth for length in lengths) <= 0:
        return None
    near, far = (max(length.frames_for(count) for length in lengths) for count in (3, 2 * reach + 8))
    try:
        samples = [computed(x, frames).astype(I64) for frames in (2 * far + 1, far + 1, far, near)]
    except (Refusal, ValueError):
        return None
    if not axes:
        return (samples[0], samples[0] * 0) if all((y == samples[0]).all() for y in samples) else None
    first, step = samples[0].take([0], axes[0]), np.diff(samples[0], axis=axes[0]).take([0], axes[0])
    fits = all((y.take([0], axes[0]) == first).all() and (np.diff(y, axis=axes[0]) == step).all() for y in samples)
    return (first, step) if fits else None


def _written(b: Builder, x: Value, first: Array, step: Array) -> Value:
    if not step.any():
        return b.broadcast(b.const(first, x.dtype), x.shape)
    assert x.dtype != BOOL
    axis = next(axis for axis, dim in enumerate(x.shape) if isinstance(dim, Length))
    positions = b.reshape(b.op("iota", length=x.shape[axis], dtype=x.dtype), replaced((1,) * x.rank, axis, -1))
    return b.add(b.mul(positions, step if step.min() < step.max() else step.item(0)), first)
