"""Random graphs of views, joins and loops, which is where fusion, copy removal and the arena can go wrong."""

import os

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.planning import arena
from codegen.tasks.views import Buffer
from midlevel_tosa import regions
from midlevel_tosa.ir import F32, I8, I32
from tests.codegen.support import BACK_ENDS, Case, as_machine


def grow(c, b, pool, steps, depth=0):
    rng = c.rng

    def pick(items):
        return items[-1 - min(rng.geometric(0.35) - 1, len(items) - 1)]

    def like(x, values):
        return pick([value for value in values if value.type == x.type] or [x])

    def body(inner, arguments, carries):
        values = grow(c, inner, [*pool[-2:], *arguments], 6, depth + 1)
        return [like(carry, values) for carry in carries], pick(values)

    for _ in range(steps):
        x = pick(pool)
        axis = int(rng.integers(x.rank))
        size, kind = x.shape[axis], rng.integers(16 if depth < 2 else 13)
        if kind == 0:
            new = [b.transpose(x, rng.permutation(x.rank))]
        elif kind == 1:
            new = [b.reshape(x, [-1] if rng.random() < 0.2 else list(rng.permutation(x.shape)))]
        elif kind == 2:
            start, stride = int(rng.integers(size)), int(rng.integers(1, 3))
            new = [b.slice(x, axis, start, int(rng.integers((size - start - 1) // stride + 1)) + 1, stride)]
        elif kind in (3, 4) and x.type.size < 300:
            new = [b.concat([x, like(x, pool)], axis) if kind == 3 else b.concat([b.op("tanh", x), x], axis)]
        elif kind == 5:
            new = [b.op("reverse", x, axis=axis)]
        elif kind == 6:
            new = [b.sub(x, b.op("reduce_mean", like(x, pool), axis=axis)), b.mul(x, c.array(x.shape[-1]))]
        elif kind == 7:
            count = int(rng.choice([x.shape[-1], 3, 17]))
            weights = b.const(c.array((count, x.shape[-1])) / x.shape[-1])
            y = b.op("linear", x, weights, b.const(c.array(count)))
            new = [y, b.add(y, like(y, pool))]
        elif kind == 8 and size > 1:
            new = [b.concat([b.slice(x, axis, 1, size - 1), b.op("sigmoid", b.slice(x, axis, 0, 1))], axis)]
        elif kind == 9:
            start = b.reshape(b.op("argmax", b.reshape(pool[0], [-1]), axis=0), ()) if depth == 0 else b.const(1, I32)
            new = [b.op("dynamic_update", x, b.op("tanh", b.slice(like(x, pool), axis, 0, 1)), start, axis=axis)]
        elif kind == 10 and x.type.size < 100:
            new = [b.op("pad", x, padding=[tuple(rng.integers(2, size=2)) for _ in x.shape], value=0.5)]
        elif kind in (13, 14) and x.rank > 1:
            carries = [pick(pool), like(x, pool), x][: rng.integers(1, 4)]

            def step(inner, arguments, carries=carries):
                updated, output = body(inner, arguments, carries)
                return [*updated, output]

            new = regions.scan(b, carries, [x], step, x.shape[0], reverse=bool(kind == 14))
            new = [value for value in new if value.rank < 5 and value.type.size < 2000]
        elif kind == 15:
            condition = c.conditions[rng.integers(2)]
            new = regions.cond_if(b, condition, *[lambda inner, x=x: body(inner, [x], [x])[0]] * 2)
        else:
            new = [b.add(b.op("tanh", x), like(x, pool))]
        pool = pool + new
    return pool


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 40))))
def test_random_graphs(seed):
    c = Case(seed)
    shape = tuple(c.rng.choice([1, 2, 3, 5, 9], 3))
    c.conditions = [c.given(True), c.given(False)]
    pool = grow(c, c.b, [c.input(shape), c.input(shape)], 20)
    results = [pool[-1], *(pool[i] for i in c.rng.integers(len(pool), size=3))]
    # A reference near zero would make its own rounding errors look large.
    results = [c.b.concat([c.b.reshape(x, [-1]), c.b.const([4.0], F32)], 0) for x in results]
    c.check(results, BACK_ENDS[seed % len(BACK_ENDS)] if seed % 4 == 0 else ("host", "llvm"))


def test_while_loop_swaps_its_carries(back_end):
    c = Case()
    carries = [c.input((), I32, 3, 5), c.input(19), c.input(19)]
    results = regions.while_loop(
        c.b,
        carries,
        lambda b, values: [b.pointwise("greater", values[0], 0)],
        lambda b, values: [b.sub(values[0], 1), values[2], b.add(values[1], carries[2])],
    )
    c.check(results, back_end)


def test_the_arena_reuses_memory_and_its_checker_finds_overlaps():
    first, second, third = (Buffer("temporary", F32, 10) for _ in range(3))
    placements = arena.place({first: (0, 1), second: (1, 2), third: (2, 3)}, 8, {})
    assert [placement.offset for placement in placements] == [40, 0, 40]
    arena.check(placements, {})
    with pytest.raises(AssertionError, match="overlaps"):
        arena.check([placements[0], arena.Placement(second, 1, 2, 4)], {})


def test_a_result_slides_in_under_its_operand():
    old, new = (Buffer("temporary", F32, 100) for _ in range(2))
    placements = arena.place({old: (0, 1), new: (1, 2)}, 8, {(old, new): 24})
    assert {placement.buffer: placement.offset for placement in placements} == {old: 24, new: 0}
    arena.check(placements, {(old, new): 24})
    with pytest.raises(AssertionError, match="overlaps"):
        arena.check(placements, {(old, new): 32})


def convolutions(c, dtype, steps):
    """A chain of windows and residual additions, in which each result can overwrite an operand."""
    rng, b, is_float = c.rng, c.b, dtype == F32
    x = c.input((int(rng.integers(1, 3)), 13, 11, int(rng.choice([3, 8]))), dtype)
    for _ in range(steps):
        kernel, channels = [int(n) for n in rng.integers(1, 4, 2)], x.shape[3]
        stride = [int(rng.choice([1, 1, 1, 2])) for _ in kernel]
        geometry = {"stride": tuple(stride), "pad": tuple(n for k in kernel for n in (k // 2, (k - 1) // 2))}
        name = str(rng.choice(["conv2d", "conv2d", "depthwise_conv2d", "max_pool2d"]))
        if name == "max_pool2d":
            y = b.op(name, x, kernel=tuple(kernel), **geometry)
        else:
            count = channels if name != "conv2d" else int(rng.choice([channels, 5, 12, 18]))
            weights = c.const((count, *kernel, channels) if name == "conv2d" else (*kernel, channels, 1), dtype)
            bias = c.const(count) if is_float else c.const(count, I32, -999, 999)
            y = b.op(name, x, weights, bias, input_zp=0 if is_float else -7, **geometry)
            y = b.mul(y, 0.2) if is_float else b.cast(b.pointwise("arithmetic_right_shift", y, 6), dtype)
        x = b.add(x, y) if x.type == y.type and rng.random() < 0.7 else y
    return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CHAINS", 12))))
def test_chains_that_work_in_place(seed):
    c = Case(seed)
    back_ends = [("generic", "llvm"), ("cortex-m4", "plain"), ("cortex-m55", "plain"), ("host size", "llvm")]
    c.check([convolutions(c, (I8, I8, F32)[seed % 3], 6)], back_ends[seed % 4])


def scratch_bytes(c, result):
    return lower(as_machine(c.b.finish([result])), "m", targets.resolve("cortex-m4")).scratch_bytes


def test_depthwise_layers_need_one_image_and_a_few_lines():
    c = Case()
    x = c.input((1, 40, 40, 8))
    for _ in range(4):
        x = c.b.op("depthwise_conv2d", x, c.const((3, 3, 8, 1)), c.const(8), pad=(1, 1, 1, 1))
    assert scratch_bytes(c, x) < 1.1 * x.type.nbytes


def test_each_wide_branch_is_finished_before_the_next_begins():
    c = Case()
    x = c.input((1, 5))
    wide = [c.b.op("linear", x, c.const((1000, 5)), c.const(1000)) for _ in range(3)]
    narrow = [c.b.op("linear", y, c.const((2, 1000)), c.const(2)) for y in wide]
    assert scratch_bytes(c, c.b.concat(narrow, 1)) < 1.1 * wide[0].type.nbytes


def test_weights_chosen_at_run_time(back_end):
    c = Case()
    results = []
    for dtype, total, start in (("int8", I32, 2), ("float32", F32, 9), ("int8", I32, -1)):
        weights = c.b.op("take", c.const((4, 7, 21), dtype), c.given(np.int32(start)), axis=0)
        bias = c.const(7) if total == F32 else c.const(7, I32, -999, 999)
        results.append(c.b.op("linear", c.input((1, 21), dtype), weights, bias, input_zp=3 * (total == I32)))
    c.check(results, back_end)


def test_evenly_spaced_indices_are_read_in_place():
    c = Case()
    x, frames = c.input((3, 23, 5)), np.add.outer(np.arange(7) * 3, np.arange(4)).astype(I32)
    patterns = (frames, frames[::-1].T, frames + 2, frames**2 % 23)  # the third is clamped, the last uneven
    results = [c.b.op("tanh", c.b.op("take", x, c.b.const(indices), axis=1)) for indices in patterns]
    program = lower(as_machine(c.b.finish(results[:2])), "m", targets.resolve("generic"))
    assert not any("take" in kernel.name for kernel in program.kernels)
    c.check(results, ("host", "llvm"))
