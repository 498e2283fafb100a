"""Whatever tuning chooses, the results are right."""

import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.policy import Policy
from midlevel_tosa.ir import I8, I32
from midlevel_tosa.passes import optimize
from tests.codegen.support import Case, as_machine


def products(c):
    def conv(shape, outputs, **attrs):
        return c.b.op("conv2d", c.input(shape), c.const((outputs, 3, 3, shape[3])), c.const(outputs), **attrs)

    def integer(rows):
        return c.b.op("linear", c.input((rows, 21), I8), c.const((75, 21), I8), c.const(75, I32, -99, 99), input_zp=3)

    return [
        conv((1, 7, 9, 5), 19, pad=(1, 1, 1, 1)),
        conv((1, 6, 6, 1), 3),
        c.b.op("linear", c.input((1, 23)), c.const((147, 23)), c.const(147)),
        c.b.op("matmul", c.input((2, 11, 5)), c.input((2, 5, 37))),
        integer(1),
        integer(13),
    ]


@pytest.mark.parametrize(
    "back_end", [("host", "llvm"), ("generic", "plain"), ("cortex-m4", "plain"), ("cortex-m55", "plain")], ids="-".join
)
def test_every_candidate_gives_the_right_results(back_end):
    c, target = Case(), targets.resolve(back_end[0])
    results, seen = products(c), set()

    def ranked(part, stage, choices):
        """For each rank, choices of that candidate for every key of the stage."""
        program = lower(as_machine(optimize(c.b.finish(part))), "m", target, Policy.of(target, choices=choices))
        offered = {key: names for key, names in program.candidates.items() if key.startswith(stage)}
        ranks = range(max(map(len, offered.values()), default=1))
        return [choices | {key: names[rank % len(names)] for key, names in offered.items()} for rank in ranks]

    # Each Winograd size has products of its own.
    for rank, sizes in enumerate(ranked(results, "winograd", {})):
        part = results[:2] if rank else results
        for choices in ranked(part, "tile", sizes):
            c.check(part, back_end, choices=choices)
            seen.update(choices.items())
    assert len(seen) > 15
