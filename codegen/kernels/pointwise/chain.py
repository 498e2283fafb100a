"""A task's pointwise operations: the epilogue of its anchor, or a kernel of their own.

The anchor's kernel never stores a result. It hands each vector of results to the `Chain`, with its position. For
`relu(conv2d(x) + skip)`, the chain loads `skip` at that position, adds, clamps and stores. So every kernel that fuses
gets every activation, residual connection and requantization without knowing of them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from codegen.kernels import copies
from codegen.kernels.kernel import Kernel, Span, Tensor, line_of, register_constant
from codegen.kernels.pointwise import fixed_point, operators, tables
from codegen.kernels.pointwise.intervals import Intervals
from codegen.kernels.pointwise.tabulation import tabulated
from codegen.kernels.scheduling import instructions_in, is_scheduled, schedule, turns_at_once
from codegen.loops.expr import Expr, Op, index, shuffle, vector
from codegen.loops.function import Statement
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import F32, I64, Array, Operation, Value

Locate = Callable[[Tensor, Expr], tuple[Expr, int]]
"""Gives the address of a position on the vector axis in a tensor of the task's shape, and the stride to the next."""
_INTERLEAVED, _INTERLEAVED_INSTRUCTIONS = 16, 96  # beyond either, the loop's own instructions matter little
_ROLES = {
    "add": ("addend", "addend"),
    "sub": ("minuend", "subtrahend"),
    "mul": ("factor", "factor"),
    "div": ("dividend", "divisor"),
    "select": ("condition", "if_true", "if_false"),
    "rescale": ("x", "multiplier", "shift"),
    "cast": ("x",),
}


class Chain:
    def __init__(self, k: Kernel, task: Task) -> None:
        self.k, self.task = k, (task := tabulated(k, task))
        self.views, self.intervals = dict(task.reads), Intervals(task)
        self.writes = [(value, k.tensor(view, _result_name(task, value), writable=True)) for value, view in task.writes]
        self._tensors: dict[object, Tensor] = {}
        self._tables: dict[Operation, Expr] = {}
        self._shared: dict[Expr, Expr] | None = None  # per-channel constants, loaded once for all of a tile's rows
        self._shares_all = False
        # A clamp that alone uses a rescale's result narrows the range that the rescale saturates to.
        uses = Counter([*(value for op in task.chain for value in op.operands), *(value for value, _ in task.writes)])
        clamps = [op for op in task.chain if op.name == "clamp" and uses[op.operands[0]] == 1]
        self._clamps = {op.operands[0].op: op for op in clamps if op.operands[0].made_by("rescale") in task.chain}

    @property
    def widest(self) -> int:
        """The most lanes that its operations can be computed in."""
        values = [value for value, _ in self.task.reads + self.task.writes]
        others = [op for op in self.task.chain if not self._rescales_wide_sum(op)]
        wide = any(value.dtype.itemsize == 8 for value in values) or any(map(operators.is_scalar_only, others))
        return 1 if wide else self.k.target.lanes

    def _rescales_wide_sum(self, op: Operation) -> bool:
        """That is done lane by lane, and what follows is in vectors again."""
        return (
            op.name == "rescale" and op.operands[0].op is self.task.anchor is not None and op.operands[0].dtype == I64
        )

    @property
    def line(self) -> int:
        """How many rows at a time are evenly spaced in all of its tensors."""
        views = [view for _, view in self.task.reads + self.task.writes]
        return min(line_of(view.shape, view.strides)[0] for view in views)

    def in_rows(self, first: Expr, span: Span, results: Sequence[Expr]) -> None:
        """Finishes an anchor's results for a span of the last axis, in neighbouring rows of one line."""
        starts: dict[Tensor, Expr] = {}

        def locate(row: int, tensor: Tensor, start: Expr) -> tuple[Expr, int]:
            if tensor not in starts:
                starts[tensor] = self.k.let(tensor.flat(first, 0, -1), "at")
            stride = tensor.strides[-1]
            return tensor.pointer + starts[tensor] + start * stride + row * tensor.line[1], stride

        self._shared = {} if span.lanes <= self.widest else None
        for row, result in enumerate(results):
            self.finish(span, partial(locate, row), result)
        self._shared = None

    def along(self, axes: Sequence[int], position: Sequence[Expr], span: Span, result: Expr | None = None) -> None:
        """The same for a span of the last of `axes`, at `position` on the others."""

        def locate(tensor: Tensor, start: Expr) -> tuple[Expr, int]:
            return tensor.on(axes, [*position, start]), tensor.strides[axes[-1]] if axes else 0

        self.finish(span, locate, result)

    def along_several(self, axes: Sequence[int], position: Sequence[Expr], spans: Sequence[Span]) -> None:
        """With no anchor. An operand that is the same for all is loaded once."""
        self._shared, self._shares_all = {}, True
        for span in spans:
            self.along(axes, position, span)
        self._shared, self._shares_all = None, False

    def finish(self, span: Span, locate: Locate, result: Expr | None) -> None:
        if span.lanes <= self.widest or result is None:
            self.emit(span, locate, result)
            return
        result = self._held(result)
        for lane in range(span.count):
            self.emit(Span(span.start + lane), locate, shuffle(result, [lane]))

    def _held(self, result: Expr) -> Expr:
        """A vector of 64-bit lanes is never built, as few targets have them."""
        if isinstance(result, Op) and result.name == "vector" and result.type.dtype == I64:
            return replace(result, args=tuple(map(self.k.let, result.args)))
        return self.k.let(result)

    def emit(self, span: Span, locate: Locate, result: Expr | None) -> None:
        """All reads come before the first write, so that a result may replace an operand."""
        k, values = self.k, dict[Value, Expr]()

        def fetch(key: object, view: View, name: str) -> Expr:
            known = view.constant
            if known is not None and (uniform := _uniform(known)) is not None:
                return register_constant(uniform, view.dtype, span.lanes)
            if key not in self._tensors:
                self._tensors[key] = k.tensor(view, name)
            pointer, stride = locate(self._tensors[key], span.start)
            value = k.read(pointer, view.dtype, span, stride)
            if self._shared is None or (known is None and not self._shares_all):
                return value
            if value not in self._shared:
                self._shared[value] = k.let(value, name)
            return self._shared[value]

        def get(value: Value) -> Expr:
            if value not in values:
                values[value] = k.let(fetch(value, self.views[value], _operand_name(self.task, value)))
            return values[value]

        if self.task.anchor and result:
            values[self.task.anchor.result] = self._held(result)
        for op in self.task.chain:
            if op.name == "rescale" and not fixed_point.needs_64_bits(op):

                def parameter(array: Array, name: str, op: Operation = op) -> Expr:
                    array = array.reshape([1] * len(self.task.shape)) if array.size == 1 else array  # of any rank
                    return fetch((op, name), View.of(array).broadcast(self.task.shape), name)

                value = fixed_point.Rescale(k, op, parameter, *self._range(op), self.intervals).of(get(op.operands[0]))
            elif op.name == "rescale":
                lanes = ([shuffle(get(operand), [lane]) for operand in op.operands] for lane in range(span.count))
                scalars = [fixed_point.wide_rescale(k, op, x, m, shift, *self._range(op)) for x, m, shift in lanes]
                value = vector(scalars, span.lanes)
            elif op in self._clamps.values() or self.intervals.changes_nothing(op):
                value = get(op.operands[0])
            elif op.name == "table":
                value = tables.look_up(k, self._table(op), get(op.operands[0]), op.operands[0].dtype, span.count)
            else:
                args = [get(operand) for operand in op.operands]
                value = fixed_point.in_one_word(k, op, args, self.intervals) or operators.compute(k, op, args)
            values[op.result] = k.let(value)
        for value, (_, tensor) in [(get(write[0]), write) for write in self.writes]:
            pointer, stride = locate(tensor, span.start)
            k.write(pointer, value, span, stride)

    def _table(self, op: Operation) -> Expr:
        if op not in self._tables:
            self._tables[op] = self.k.constant(op.attrs["table"], "table")
        return self._tables[op]

    def _range(self, op: Operation) -> tuple[int, int]:
        limits, bounds = np.iinfo(op.result.dtype), self._clamps[op].attrs if op in self._clamps else {}
        return int(max(limits.min, bounds.get("min", -np.inf))), int(min(limits.max, bounds.get("max", np.inf)))


def _result_name(task: Task, value: Value) -> str:
    return f"{value.op.name}_out" if len(task.writes) > 1 and value.op else "out"


def _operand_name(task: Task, value: Value) -> str:
    """After its first use. A change of format says little, so the use after that counts."""
    name = "x"
    for op in task.chain:
        if value in op.operands:
            place, roles = op.operands.index(value), _ROLES.get(op.name, ())
            name = roles[place] if place < len(roles) else f"{op.name}_input"
            if op.name not in ("cast", "rescale") or place:
                break
            value = op.result
    return name


def _uniform(array: Array) -> float | None:
    """The one value of a constant that has no other, to the bit."""
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    bits = np.asarray(distinct).view(f"u{array.itemsize}")
    return array.flat[0].item() if (bits == bits.flat[0]).all() else None


def elementwise(k: Kernel, task: Task) -> None:
    """Walks the result in memory order, with vectors along the innermost run that every operand shares."""
    chain, written = Chain(k, task), task.writes[0][1]
    stops = _stops(k, task, runs := loop_axes(task))
    if task.is_copy and runs and written.dtype.itemsize < 4 and written.strides[runs[-1][0]] == 1:
        source = task.reads[0][1]
        fill = None if source.constant is None else _uniform(source.constant)
        byte = fill if source.dtype.itemsize == 1 or fill == 0 else None
        is_plain = fill is None and source.strides[runs[-1][0]] == 1 and not source.overlaps(written)
        if byte is not None or is_plain:
            _copy_runs(k, source, chain.writes[0][1], runs, stops, None if byte is None else int(byte))
            return
    k.slack = 0
    if runs and is_scheduled(k) and any(value.dtype == F32 for value, _ in task.reads + task.writes):
        _interleaved(k, chain, runs, stops)
        return
    size, part = (runs[-1][1], (index(0), stops[-1])) if runs else (1, None)
    for position in k.positions(stops[:-1]):
        for spans in k.spans(size, "j", widest=chain.widest, part=part):
            for span in spans:
                chain.along([axis for axis, _ in runs], position, span)


def loop_axes(task: Task) -> list[tuple[int, int]]:
    """As `joined_axes`, in the result's memory order. A block's rows begin a loop, which can stop early."""
    order = sorted(range(len(task.shape)), key=lambda axis: -abs(task.writes[0][1].strides[axis]))
    views, leading = [view for _, view in task.reads + task.writes], _leading_axis(task)
    cut = 0 if leading is None else order.index(leading)
    return joined_axes(task.shape, order[:cut], views) + joined_axes(task.shape, order[cut:], views)


def _leading_axis(task: Task) -> int | None:
    return next((axis for axis, size in enumerate(task.shape) if size > 1 and task.rows), None)


def _stops(k: Kernel, task: Task, runs: list[tuple[int, int]]) -> list[Expr]:
    """Where each of those loops stops."""
    stops, strides = [index(count) for _, count in runs], task.writes[0][1].strides
    if (leading := _leading_axis(task)) is not None:
        loop = next(i for i, (axis, _) in enumerate(runs) if abs(strides[axis]) <= abs(strides[leading]))
        stops[loop] = k.in_use(task, task.shape[leading]) * (runs[loop][1] // task.shape[leading])
    return stops


def _interleaved(k: Kernel, chain: Chain, runs: list[tuple[int, int]], stops: list[Expr]) -> None:
    """Several elements at a time, so that each fills the others' waits, and their loads go together."""
    axes, counts = [axis for axis, _ in runs], [count for _, count in runs]
    with k.inside(trial := list[Statement]()):
        chain.along(axes, [index(0)] * (len(runs) - 1), Span(index(0)))
    size = instructions_in(trial)
    times = turns_at_once(counts[-1], size, min(_INTERLEAVED_INSTRUCTIONS, _INTERLEAVED * size))
    for position in k.positions(stops[:-1]):
        for spans in k.spans(counts[-1], "j", times, part=(index(0), stops[-1])):
            chain.along_several(axes, position, spans)
    schedule(k)


def _copy_runs(
    k: Kernel, source: View, out: Tensor, runs: list[tuple[int, int]], stops: list[Expr], byte: int | None
) -> None:
    """Narrow elements need not be widened just to be moved."""
    x, axes = k.tensor(source, "x") if byte is None else out, [axis for axis, _ in runs[:-1]]
    for position in k.positions(stops[:-1]):
        for start, count in copies.parts(k, runs[-1][1], stops[-1]):
            if byte is None:
                copies.copy(k, out.on(axes, position) + start, x.on(axes, position) + start, count)
            else:
                copies.fill(k, out.on(axes, position) + start, byte, count)


def joined_axes(shape: Sequence[int], order: Sequence[int], views: Sequence[View]) -> list[tuple[int, int]]:
    """Loops over `order`'s axes, each as its innermost axis and a count. Axes contiguous in every view join."""
    runs: list[tuple[int, int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        joins = runs and all(view.strides[runs[-1][0]] == view.strides[axis] * shape[axis] for view in views)
        runs.append((axis, shape[axis] * (runs.pop()[1] if joins else 1)))
    return runs
