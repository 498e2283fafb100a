"""Kernels on a block of frames: the rows in use are right whatever the others hold, and the others cost nothing."""

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import Entries
from codegen.policy import Policy
from codegen.tasks.tree import Rows, Task, walk
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, I8, I16, I32, I64
from tests.codegen.quantized import as_int32, rescale
from tests.codegen.support import Case, as_machine, runnable

MOST = 37
BACK_ENDS = [("host", "c"), ("host", "llvm"), ("cortex-m4", "plain"), ("cortex-m55", "plain")]


class InRows(Entries):
    """The last input counts the rows of every task."""

    def optimized(self, tick):
        tick = super().optimized(tick)
        for task in walk(tick):
            if isinstance(task, Task):
                task.rows = Rows(self.inputs[-1], MOST)
        return tick


class Block(Case):
    def __init__(self):
        super().__init__()
        self.unread = []  # for each input: the part of it that so many rows do not read

    def rows(self, *shape, dtype=F32):
        self.unread.append(lambda count: slice(count, None))
        return self.input((MOST, *shape), dtype)

    def windows(self, span, *shape, dtype=F32, stride=1):
        """Overlapping ones, on a tape."""
        self.unread.append(lambda count: slice((count - 1) * stride + span, None))
        tape = self.input(((MOST - 1) * stride + span, *shape), dtype)
        return self.b.op(
            "take", tape, self.b.const(np.add.outer(np.arange(MOST) * stride, np.arange(span)), I32), axis=0
        )

    def layer(self, name, x, shape, **attrs):
        channels = shape[2 if name == "depthwise_conv2d" else 0]
        if x.dtype == F32:
            return self.b.op(name, x, self.const(shape), self.const(channels), **attrs)
        bias = self.const(channels, I32 if x.dtype == I8 else I64, -999, 999)
        total = self.b.op(name, x, self.const(shape, I8), bias, input_zp=3 * (x.dtype == I8), **attrs)
        return rescale(self, total, 1234567890, 40, I8) if x.dtype == I8 else as_int32(self, total)

    def program(self, results, target):
        self.given(np.array(MOST, I32))
        graph, target = self.b.finish(results), targets.resolve(target)
        return graph, InRows(as_machine(graph), "m", target, Policy.of(target))

    def with_count(self, count):
        inputs = [array.copy() for array in self.inputs[:-1]]
        for array, unread in zip(inputs, self.unread, strict=True):
            array[unread(min(max(count, 1), MOST))] = np.nan if array.dtype == F32 else -128
        return [*inputs, np.array(count, I32)]


def layers(c):
    sparse = c.array((9, 40)) * (c.rng.random((9, 40)) < 0.1)
    return [
        c.b.op("tanh", c.b.add(c.layer("linear", c.rows(5), (19, 5)), c.rows(19))),
        c.b.op("sparse_linear", c.rows(40), c.b.const(sparse), c.const(9)),
        c.b.op("matmul", c.rows(2, 3), c.rows(3, 5)),
        c.layer("conv2d", c.windows(5, 1, 3), (9, 3, 1, 3), dilation=(2, 1)),
        c.layer("conv2d", c.windows(2, 7, 3, stride=2), (9, 2, 3, 3), stride=(1, 2)),
        c.layer("conv2d", c.windows(4, 6, 8), (8, 3, 3, 8)),
        c.layer("depthwise_conv2d", c.windows(7, 1, 11), (7, 1, 11, 1)),
        c.layer("depthwise_conv2d", c.windows(5, 1, 9, stride=2), (3, 1, 9, 1), dilation=(2, 1)),
        c.layer("depthwise_conv2d", c.windows(3, 6, 5), (3, 3, 5, 1)),
        c.b.op("max_pool2d", c.windows(3, 2, 8, dtype=I8), kernel=(3, 1)),
        c.b.op("avg_pool2d", c.windows(4, 1, 5), kernel=(4, 1)),
        c.layer("conv2d", c.windows(3, 1, 6, dtype=I8), (9, 3, 1, 6)),
        c.layer("conv2d", c.windows(3, 1, 6, dtype=I16), (9, 3, 1, 6)),
        c.layer("depthwise_conv2d", c.windows(5, 1, 9, dtype=I8), (5, 1, 9, 1)),
        c.layer("depthwise_conv2d", c.windows(3, 6, 5, dtype=I8), (3, 3, 5, 1)),
        c.b.op("sigmoid", c.rows(3)),
        c.b.mul(c.rows(9), c.const((1, 9))),
        c.rows(21, dtype=I8),
    ]


def check_rows(layers, back_end):
    c = Block()
    graph, entries = c.program(layers(c), back_end[0])
    step, expected = runnable(program := entries.program(), graph, back_end[1]), run(graph, c.inputs)
    for count in (-1, 0, 1, 5, 16, MOST - 1, MOST, 1000):
        for result, ours, theirs in zip(graph.results, step(c.with_count(count)), expected, strict=True):
            used, limit = slice(max(count, 0)), 5e-6 * np.abs(theirs).max() if theirs.dtype == F32 else 0
            np.testing.assert_allclose(ours[used], theirs[used], 0, limit, err_msg=f"{count} of {result}")
            if count <= 5:
                assert (ours[-1:].view(np.uint8) == 0xFF).all(), f"{count} of {result}"
    return program


@pytest.mark.parametrize("back_end", BACK_ENDS, ids="-".join)
def test_only_the_rows_in_use_are_computed(back_end):
    check_rows(layers, back_end)


def narrow_layers(c):
    """Their inputs are tapes with time innermost."""

    def windows(span, *shape):
        c.unread.append(lambda count: (..., slice(count - 1 + span, None)))
        tape = c.b.transpose(c.input((*shape, MOST - 1 + span)), [len(shape), *range(len(shape))])
        return c.b.op("take", tape, c.b.const(np.add.outer(np.arange(MOST), np.arange(span)), I32), axis=0)

    head = c.layer("conv2d", windows(5, 1, 7), (1, 3, 1, 7), dilation=(2, 1))
    return [
        c.b.op("tanh", c.b.add(head, c.rows(1, 1, 1))),
        c.layer("conv2d", windows(3, 5, 9), (2, 3, 3, 9), stride=(1, 2)),
        c.b.op("sigmoid", c.b.mul(c.layer("linear", windows(1, 2, 40), (3, 40)), c.const((1, 1, 1, 3)))),
        c.layer("depthwise_conv2d", windows(9, 2, 3), (5, 2, 3, 1), dilation=(2, 1)),
    ]


@pytest.mark.parametrize("back_end", [*BACK_ENDS[:2], ("x86-64-v4", "plain"), ("aarch64", "plain")], ids="-".join)
def test_narrow_layers_run_along_the_rows(back_end):
    program = check_rows(narrow_layers, back_end)
    assert sum("along rows" in key for key in program.candidates) == 4


def test_the_profile_counts_overlapping_windows_once():
    c = Block()
    layer = c.layer("depthwise_conv2d", c.windows(201, 1, 16), (3, 1, 16, 1), dilation=(100, 1))
    (site,) = c.program([layer], "generic")[1].program().sites
    assert site.nbytes == 4 * (3 * MOST * 16 + MOST * 16 + 3 * 16 + 16 + 1)


def test_the_cost_model_counts_a_full_block():
    c = Block()
    graph, entries = c.program(layers(c), "cortex-m4")
    whole = Entries(as_machine(graph), "m", entries.library.target, entries.library.policy)
    for block, plain in zip(entries.tick, whole.tick, strict=True):
        assert entries.library.cost(block) == pytest.approx(whole.library.cost(plain), rel=0.3)
