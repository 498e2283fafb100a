"""Huge, tiny, denormal and borderline inputs, wherever a function is computed."""

import numpy as np

from midlevel_tosa.interpreter import run
from midlevel_tosa.passes import optimize
from midlevel_tosa.standard.export.expander import expanded
from tests.codegen.extremes import assert_right, sweep
from tests.codegen.support import Case, compiled


def test_in_the_interpreter():
    assert_right(run(*sweep()))


def test_in_the_generated_code(back_end):
    graph, inputs = sweep()
    assert_right(compiled(optimize(graph), *back_end)(inputs))


def test_as_exported_to_tosa():
    without = ("floor_mod", "to_int64")  # TOSA has neither
    graph, inputs = sweep(without)
    assert_right(run(expanded(graph), inputs), without)


def test_saturating_functions_reach_their_limits_and_never_pass_them(back_end):
    c, far = Case(), np.float32([21, 89, 1e9, 3e38, np.inf])
    sizes = np.concatenate([np.linspace(3, 21, 200_001, dtype=np.float32), far])
    x = c.given(np.stack([sizes, -np.where(sizes < 89, 89, sizes), -sizes]))
    graph = c.b.finish([c.b.op(name, x) for name in ("tanh", "erf", "sigmoid")])
    for values, least in zip(compiled(graph, *back_end)(c.inputs), (-1, -1, 0), strict=True):
        assert (values.min(), values.max()) == (least, 1)
        assert (values[0, -len(far) :] == 1).all() and (values[1] == least).all()


def test_tanh_is_precise_at_every_float_near_its_limit(back_end):
    c = Case()
    x = np.arange(*np.float32([7.5, 8.1]).view(np.int32), dtype=np.int32).view(np.float32)
    x = np.concatenate([x, np.geomspace(1e-6, 7.5, 100_003, dtype=np.float32)])
    (ours,) = compiled(c.b.finish([c.b.op("tanh", c.given(x))]), *back_end)(c.inputs)
    assert ours.max() == 1
    assert np.abs(ours / np.tanh(np.float64(x)) - 1).max() < 5e-7


def test_an_exported_quotient_is_exact_where_it_is_rounded():
    c = Case()
    divisors = np.concatenate([np.arange(1, 300, dtype=np.float32), c.array(301, low=1e-3)])[:, None]
    x = divisors * np.arange(-130, 130.1, 0.5, dtype=np.float32)
    x = np.stack([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])
    quotient, names = c.b.pointwise("div", c.given(x), c.given(divisors)), ("floor", "ceil", "round", "trunc")
    exported = expanded(c.b.finish([c.b.op(name, quotient) for name in names]))
    for name, ours in zip(names, run(exported, c.inputs), strict=True):
        np.testing.assert_array_equal(ours, getattr(np, name)(x / divisors))
