"""Rolling keeps the interpreter's results, and makes the size of a loop independent of its length."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import frontends
from frontends.options import ImportOptions
from midlevel_tosa import interpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, TensorType
from midlevel_tosa.passes.rolling import roll_loops
from midlevel_tosa.verifier import verify

WIDTH = 3
SEEDS = 400


class Unroller(Builder):
    def __init__(self, length, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        x = self.argument(TensorType(F32, (1, length, WIDTH)))
        self.frames = [self.index(x, 1, t) for t in range(length)]

    def random(self, *shape):
        return self.const(self.rng.uniform(-1, 1, shape), F32)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def dense(self):
        weights, bias = self.random(WIDTH, WIDTH), self.random(WIDTH)
        return lambda x: self.op("linear", x, weights, bias)

    def start(self, kind):
        type = TensorType(F32, (1, WIDTH))
        return self.argument(type) if kind == "input" else self.zeros(type) if kind == "zero" else self.random(1, WIDTH)

    def rnn(self, frames, start="zero"):
        on_input, on_state, h, states = self.dense(), self.dense(), self.start(start), []
        for x in frames:
            states.append(h := self.op("tanh", self.add(on_input(x), on_state(h))))
        return states

    def average(self, start):
        on_input, decay, h = self.dense(), self.random(1, WIDTH), self.start(start)
        for x in self.frames:
            h = self.add(self.mul(h, decay), on_input(x))
        return h

    def stack(self, values):
        return self.concat([self.unsqueeze(x, 1) for x in values], 1)


def rolled(graph):
    """The rolled graph, having checked that it computes the same."""
    verify(new := roll_loops(graph))
    rng = np.random.default_rng(1)
    inputs = [rng.uniform(-1, 1, x.shape).astype(F32) for x in graph.arguments]
    for actual, expected in zip(interpreter.run(new, inputs), interpreter.run(graph, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    return new


def names(graph):
    return [op.name for op in graph.walk()]


FORMS = {
    "last": lambda b, start: b.rnn(b.frames, start)[-1],
    "sequence": lambda b, start: b.stack(b.rnn(b.frames, start)),
    "head": lambda b, start: b.stack(list(map(b.dense(), b.rnn(b.frames, start)))),
    "backward": lambda b, start: b.stack(b.rnn(b.frames[::-1], start)[::-1]),
    "stacked": lambda b, start: b.rnn(b.rnn(b.frames, start), start)[-1],
    "average": lambda b, start: b.average(start),
    "both ways": lambda b, start: b.add(b.rnn(b.frames, start)[-1], b.rnn(b.frames[::-1], start)[-1]),
}


@pytest.mark.parametrize(("form", "start"), list(product(FORMS, ["zero", "constant", "input"])))
def test_size_does_not_grow_with_length(form, start):
    short, long = (names(rolled(b.finish([FORMS[form](b, start)]))) for b in (Unroller(7), Unroller(19)))
    assert "scan" in short
    assert short == long


def test_state_from_an_input_starts_the_scan():
    b = Unroller(7)
    graph = rolled(b.finish([b.rnn(b.frames, "input")[-1]]))
    assert graph.results[0].op.operands[0] is graph.arguments[1]


def test_exported_cell_becomes_one_scan_that_stacks_its_head():
    model = frontends.load(str(Path(__file__).parents[1] / "data/torchscript_lstmcell_loop.onnx"), ImportOptions())
    outside = [op.name for op in rolled(model.graph).ops if op.name not in ("const", "reshape")]
    assert outside == ["scan"]


def test_steps_with_weights_of_their_own_stay():
    b = Unroller(7)
    h = b.start("zero")
    for x in b.frames:
        h = b.op("tanh", b.dense()(b.add(x, h)))
    graph = b.finish([h])
    assert roll_loops(graph) is graph


def test_work_on_some_channels_is_no_loop():
    b = Unroller(9)
    graph = b.finish([b.stack([b.op("tanh", b.op("exp", x)) for x in b.frames[:7]])])
    assert roll_loops(graph) is graph


@pytest.mark.parametrize("fades", [False, True])
def test_beside_a_convolution_only_a_filter_is_a_loop(fades):
    b = Unroller(7)
    total = b.start("zero")
    for x in b.frames:
        total = b.add(b.mul(total, 0.9), x) if fades else b.sub(b.add(total, x), b.mul(x, x))
    pooled = b.op("max_pool2d", b.reshape(total, (1, WIDTH, 1, 1)), kernel=(2, 1))
    assert ("scan" in names(rolled(b.finish([pooled])))) == fades


def test_long_loop():
    b = Unroller(1500)
    assert len(names(rolled(b.finish([b.rnn(b.frames)[-1]])))) < 20


def random_loop(seed):
    """A random cell, repeated. In half of the loops one step is wired or weighted otherwise."""
    length = 4 + seed % 6
    b = Unroller(length, seed)

    def layer():
        name = b.pick(["add", "sub", "mul", "maximum"])
        dense, constants = b.dense(), [b.random(1, WIDTH) for _ in range(length)]
        return b.pick(
            [
                lambda x, y, t: b.op(name, x, y),
                lambda x, y, t: b.op("tanh", b.op(name, x, y)),
                lambda x, y, t: b.op("tanh", b.add(dense(x), y)),
                lambda x, y, t: dense(x),
                lambda x, y, t: b.op(name, x, constants[0]),
                lambda x, y, t: b.op(name, constants[t], x),
            ]
        )

    def instruction(position):
        return layer(), b.pick([position + 2, b.rng.integers(position + 3)]), b.rng.integers(position + 3)

    size = b.rng.integers(2, 7)
    cell = [instruction(i) for i in range(size)]
    odd_step, odd = b.rng.integers(2 * length), b.rng.integers(size)
    kept, states = [-1, b.rng.integers(size + 3)], [b.start(b.pick(["zero", "constant", "input"])) for _ in range(2)]
    history = []
    for t, x in enumerate(b.frames[:: b.pick([1, -1])]):
        values = [*states, x]
        for i, usual in enumerate(cell):
            apply, first, second = instruction(i) if (t, i) == (odd_step, odd) else usual
            values.append(apply(values[first], values[second], t))
        states = [values[i] for i in kept]
        history.append(values)
    track = b.pick(list(zip(*history, strict=True)))
    results = [states[0], b.stack(track[:: b.pick([1, -1])]), b.pick(b.pick(history))]
    return b.finish(results[: b.rng.integers(1, 4)])


def test_random_loops_keep_their_results():
    count = 0
    for seed in range(SEEDS):
        print("seed", seed)
        count += "scan" in names(rolled(random_loop(seed)))
    assert count > SEEDS // 5
