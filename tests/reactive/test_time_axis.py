"""Among fixed axes, time is the one along which the model is causal."""

import numpy as np
import pytest

from frontends.layers import padding
from midlevel_tosa.ir import F32
from reactive.streaming import Mode, StreamOptions, to_program
from reactive.streaming.detection.time_axis import Evidence, find_time
from tests.reactive.test_streaming import STREAM, Net, compare


def convolved(n, x, axis, pad, across=(0, 0)):
    """A kernel of 3 along `axis`, and along the other one too if that is padded."""
    kernel, pads = [3 if any(across) else 1] * 2, [across] * 2
    kernel[axis - 1], pads[axis - 1] = 3, pad
    return n.op("conv2d", x, n.weights(3, *kernel, x.shape[3]), n.weights(3), pad=(*pads[0], *pads[1]))


def both_ways(n, x, axis):
    return n.concat([n.rnn(x, axis=axis)[1], n.rnn(x, reverse=True, axis=axis)[1]], 3)


def padded(n, x, axis, mode):
    return padding.pad(n, x, tuple((2 * (i == axis), 0) for i in range(4)), mode)


def shifted(n, x, axis):
    start = n.zeros(x.type.with_dim(axis, 1))
    return n.sub(x, n.concat([start, n.slice(x, axis, 0, x.shape[axis] - 1)], axis))


def normalized(n, x, axis):
    return n.sub(x, n.op("reduce_mean", x, axis=axis))


def without_first(n, x, axis):
    """As a mask is computed without a spectrum's first bin."""
    mask = n.op("sigmoid", n.slice(x, axis, 1, x.shape[axis] - 1))
    return n.mul(x, padding.pad(n, mask, tuple((int(i == axis), 0) for i in range(4)), "constant"))


def differenced(n, x, axis):
    steps = n.sub(*(n.slice(x, axis, start, x.shape[axis] - 1) for start in (1, 0)))
    return n.concat([n.zeros(x.type.with_dim(axis, 1)), steps], axis)


# Each takes the time axis t, and the other one f.
CAUSAL = {
    "padding": lambda n, x, t, f: convolved(n, x, t, (2, 0), (1, 1)),
    "chomp": lambda n, x, t, f: n.slice(convolved(n, x, t, (2, 2), (1, 1)), t, 0, x.shape[t]),
    "edge": lambda n, x, t, f: convolved(n, padded(n, x, t, "edge"), t, (0, 0), (1, 1)),
    "token shift": lambda n, x, t, f: convolved(n, shifted(n, x, t), f, (1, 1)),
    "difference": lambda n, x, t, f: convolved(n, differenced(n, x, t), f, (1, 1)),
    "a dropped bin": lambda n, x, t, f: n.rnn(without_first(n, x, f), axis=t)[1],
    "dual path": lambda n, x, t, f: n.rnn(both_ways(n, x, f), axis=t)[1],
    "recurrence after a plain convolution": lambda n, x, t, f: n.rnn(convolved(n, x, f, (1, 1)), axis=t)[1],
    "padding beside a backward recurrence": lambda n, x, t, f: convolved(n, both_ways(n, x, f), t, (2, 0)),
    "only a backward recurrence": lambda n, x, t, f: both_ways(n, x, f),
}


def image(n):
    return n.input("x", 1, 6, 7, 3)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("kind", CAUSAL)
def test_time_is_the_causal_axis(kind, axis):
    n = Net()
    streamed = compare(n.model(y=CAUSAL[kind](n, image(n), axis, 3 - axis)))
    assert (streamed.plan.time_axes, streamed.plan.warnings) == ({"x": axis}, [])
    assert streamed.program.outputs[0].first_tick == 1


@pytest.mark.parametrize("axis", [1, 2])
def test_of_two_forward_axes_the_one_that_never_looks_ahead_wins_with_a_warning(axis):
    n = Net()
    y = n.rnn(normalized(n, n.rnn(image(n), axis=3 - axis)[1], 3 - axis), axis=axis)[1]
    plan = compare(n.model(y=y)).plan
    assert plan.time_axes == {"x": axis} and f"--time-axis x={axis}" in plan.warnings[0]


def test_a_tie_keeps_the_first_axis_and_warns_until_the_axis_is_given():
    n = Net()
    model = n.model(y=convolved(n, n.transpose(image(n), (0, 2, 1, 3)), 1, (1, 1), (1, 1)))
    plan = to_program(model, STREAM).plan
    assert plan.time_axes == {"x": 1} and "axis 2 could be time" in plan.warnings[0]
    assert not to_program(model, StreamOptions(True, {"x": 1})).plan.warnings


@pytest.mark.parametrize("is_masked", [True, False])
def test_attention_runs_along_time(is_masked):
    n = Net()
    x = n.transpose(n.input("x", 1, 3, 6), (0, 2, 1))
    scores = n.op("matmul", n.dense(x, 4), n.transpose(n.dense(x, 4), (0, 2, 1)))
    scores = n.add(scores, np.triu(np.full((6, 6), -1e9, F32), 1)) if is_masked else scores
    plan = compare(n.model(y=n.op("matmul", n.op("softmax", scores, axis=2), x))).plan
    assert plan.time_axes == {"x": 2} and any("buffered" in text for text in plan.warnings) != is_masked


DISTANCE = np.subtract.outer(np.arange(6), np.arange(6))
SQUARES = {
    "learned": (np.random.default_rng(0).standard_normal((6, 6)), False),
    "band": (-1e9 * (abs(DISTANCE) > 1), False),
    "causal": (-1e9 * (DISTANCE < 0), True),
    "causal band with slopes": (-1e4 * ((DISTANCE < 0) | (DISTANCE > 2)) - abs(DISTANCE), True),
    "chunks": (-1e9 * (np.subtract.outer(np.arange(6) // 3, np.arange(6) // 3) < 0), True),
}


@pytest.mark.parametrize("kind", SQUARES)
def test_only_a_one_sided_square_is_a_mask(kind):
    n, (square, is_mask) = Net(), SQUARES[kind]
    x = n.input("x", 1, 6, 3)
    scores = n.add(n.op("matmul", n.dense(x, 4), n.transpose(n.dense(x, 4), (0, 2, 1))), square.astype(F32))
    time = find_time(n.model(y=n.op("matmul", n.op("softmax", scores, axis=2), x)), {})
    assert (time.inputs, time.evidence) == ({0: 1}, Evidence.CAUSAL if is_mask else Evidence.MIXING)


def test_a_length_that_was_fixed_and_then_freed_again_warns():
    n = Net()
    model = n.model(y=n.slice(n.conv(n.input("x", 1, 8, 3), (2, 0)), 1, 0, 6))
    assert not to_program(model, StreamOptions(True, continuous=True)).plan.warnings
    model.free_axes = {"x": 1}
    assert "worked out for 8 frames" in to_program(model, StreamOptions(True, continuous=True)).plan.warnings[0]


@pytest.mark.parametrize(("shape", "axis"), [((4, 6, 3), 1), ((6, 4, 3), 0)])
def test_the_batch_of_a_bidirectional_layer_is_not_time(shape, axis):
    n = Net()
    x = n.input("x", *shape)
    y = n.add(n.rnn(x, axis=axis)[1], n.rnn(x, reverse=True, axis=axis)[1])
    assert to_program(n.model(y=y), STREAM).plan.time_axes == {"x": axis}


def test_padded_features_are_not_time():
    n = Net()
    plan = to_program(n.model(y=n.dense(n.concat([n.weights(1, 1), n.input("x", 1, 6)], 1), 2)), STREAM).plan
    assert (plan.mode, plan.warnings) == (Mode.ONE_CALL, [])


def test_a_sequence_that_stays_one_call_warns_until_its_axis_is_given():
    n = Net()
    model = n.model(y=n.dense(n.input("x", 1, 6, 3), 2))
    assert "--time-axis" in to_program(model, STREAM).plan.warnings[0]
    assert not to_program(model, StreamOptions()).plan.warnings
    plan = compare(model, StreamOptions(True, {None: 1})).plan
    assert (plan.mode, plan.warnings) == (Mode.WINDOWS, [])
