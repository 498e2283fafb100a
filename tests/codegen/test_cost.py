"""The cost model takes every price from the target."""

from dataclasses import replace

import pytest

from codegen import cost, targets
from codegen.loops.expr import Type, apply, load, pointer_to
from codegen.loops.function import FunctionBuilder
from codegen.targets.description import Costs
from midlevel_tosa.ir import F32


def priced(**prices):
    return replace(targets.resolve("generic"), costs=Costs(**prices))


def loop_of(primitive, lanes=1):
    f = FunctionBuilder()
    x, out = f.parameter("x", pointer_to(F32)), f.parameter("out", pointer_to(F32, writable=True))
    for i in f.range(100, "i"):
        f.store(out + i, apply(primitive, load(x + i, Type(F32, lanes)), load(x + i + 1, Type(F32, lanes))))
    return replace(f.finish("f"), inline=True)


def test_a_loop_costs_its_body_for_each_turn():
    assert cost.of_function(priced(), loop_of("mul")) == 600
    assert cost.of_function(priced(load=2, store=3, loop=4), loop_of("mul")) == 1200
    assert cost.of_function(priced(call=20), replace(loop_of("mul"), inline=False)) == 622


def test_a_primitive_has_a_price_for_its_elements_and_may_have_another_for_a_vector():
    target = priced(primitives={"div_f32": 11, "div_f32x4": 41})
    assert [cost.of_function(target, loop_of("div", lanes)) for lanes in (1, 4, 8)] == [1600, 4600, 1600]
    assert cost.of_function(target, loop_of("add")) == 600


def test_the_estimates_ask_the_target_too():
    assert cost.of_tile(priced(load=4), 2, 2, Type(F32)) > cost.of_tile(priced(), 2, 2, Type(F32))
    assert cost.of_scalar_tile(priced(load=2), 6, 1) > cost.of_scalar_tile(priced(), 6, 1)

    def best(target):
        return min((None, 2, 4), key=lambda size: cost.of_convolution(target, (1, 8, 8, 512), 512, size))

    assert (best(priced(uncached_load=0)), best(priced(uncached_load=1000))) == (4, None)


@pytest.mark.parametrize("name", targets.PROCESSORS)
def test_a_division_costs_more_than_an_addition(name):
    target = targets.resolve(name)
    assert cost.of_function(target, loop_of("div", target.lanes)) > cost.of_function(
        target, loop_of("add", target.lanes)
    )


def test_only_the_first_load_of_a_run_is_dearer():
    def kernel(order):
        f = FunctionBuilder()
        x = f.parameter("x", pointer_to(F32, writable=True))
        values = [f.parameter("first", Type(F32))]
        for i, letter in enumerate(order):
            values.append(f.let(load(x + i, Type(F32)) if letter == "L" else values[-1] * values[0]))
        for i, value in enumerate(values[1:]):
            f.store(x + i, value)
        return replace(f.finish("f"), inline=True)

    m4 = targets.resolve("cortex-m4")
    assert cost.of_function(m4, kernel("LLLMMM")) == (2 + 1 + 1) + 3 + 6  # and six stores
    assert cost.of_function(m4, kernel("LMLMLM")) == 3 * (2 + 1) + 6
    assert cost.of_function(m4, loop_of("mul")) == 1000
