"""Random graphs of views, joins and loops, which is where fusion, copy removal and the arena can go wrong."""

import os

import pytest

from codegen.planning import arena
from codegen.planning.views import Buffer
from midlevel_tosa import regions
from midlevel_tosa.ir import F32, I32
from tests.codegen.support import BACK_ENDS, Case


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
    placements = arena.place({first: (0, 1), second: (1, 2), third: (2, 3)}, 8)
    assert [placement.offset for placement in placements] == [0, 40, 0]
    arena.check(placements)
    with pytest.raises(AssertionError, match="overlaps"):
        arena.check([placements[0], arena.Placement(second, 1, 2, 36)])
