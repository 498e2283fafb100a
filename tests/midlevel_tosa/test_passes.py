"""Each pass keeps the interpreter's results, and does its job."""

from collections import Counter

import numpy as np
import pytest

from midlevel_tosa import interpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I32, TensorType
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.folding import fold_into_layers
from midlevel_tosa.passes.layout import sink_layouts
from midlevel_tosa.passes.polyphase import transposed_as_convolution
from midlevel_tosa.rewrite import rebuild
from midlevel_tosa.verifier import verify


class Maker(Builder):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def input(self, *shape, dtype=F32):
        return self.argument(TensorType(dtype, shape))

    def random(self, *shape, dtype=F32):
        values = self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape)
        return self.const(values if dtype == F32 else values * 80, dtype)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def linear(self, x, units):
        return self.op("linear", x, self.random(units, x.shape[-1]), self.random(units))

    def window(self, name, x):
        channels, pad = x.shape[3], (1, 0, 0, 1)
        if name == "max_pool2d":
            return self.op(name, x, kernel=(2, 2), pad=pad)
        if name == "depthwise_conv2d":
            return self.op(name, x, self.random(2, 2, channels, 2), self.random(channels * 2), pad=pad)
        return self.op(name, x, self.random(3, 2, 2, channels), self.random(3), pad=pad)

    def grow(self, values):
        x = values[-1] if self.rng.random() < 0.8 else self.pick(values)
        arithmetic = self.pick(["add", "sub", "mul"])
        match self.rng.integers(8):
            case 0:
                return self.transpose(x, self.rng.permutation(4))
            case 1:
                return self.reshape(x, self.pick([self.rng.permutation(x.shape).tolist(), (1, -1, 1, x.shape[3])]))
            case 2:
                constant = self.random(*(self.pick([1, dim]) for dim in x.shape))
                return self.op(arithmetic, *self.pick([(x, constant), (constant, x)]))
            case 3:
                return self.pointwise(self.pick([arithmetic, "div"]), x, self.random(x.shape[3]))
            case 4:
                return self.op(arithmetic, x, self.pick([y for y in values if y.shape == x.shape]))
            case 5:
                padding = [self.pick([(0, 0), (0, 0), (1, 0), (1, 2)]) for _ in range(4)]
                return self.op("pad", x, padding=padding, value=self.pick([0, 0, 1.5]))
            case 6:
                return self.window(self.pick(["conv2d", "depthwise_conv2d", "max_pool2d"]), x)
        return self.linear(x, 3)

    def after(self, transform, *results):
        """Counts the operators that `transform` leaves, having checked that they compute the same."""
        graph = self.finish(results)
        verify(new := transform(graph))
        arrays = [self.random(*value.shape, dtype=value.dtype).constant for value in graph.arguments]
        for result, wanted in zip(interpreter.run(new, arrays), interpreter.run(graph, arrays), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), strict=True)
        return Counter(op.name for op in new.ops if op.name != "const")


@pytest.mark.parametrize("transform", [sink_layouts, fold_into_layers, optimize])
def test_random_graphs_keep_their_results(transform):
    for seed in range(150):
        b = Maker(seed)
        values = [b.input(b.pick([1, 2]), 3, b.pick([1, 3]), 2)]
        for _ in range(8):
            values.append(b.grow(values))
        b.after(transform, values[-1], b.pick(values))


def test_transposes_cancel_across_pointwise_operators():
    b = Maker()
    y = b.op("tanh", b.mul(b.transpose(b.input(2, 3, 5), (0, 2, 1)), b.random(5, 1)))
    assert b.after(sink_layouts, b.transpose(y, (0, 2, 1))) == {"mul": 1, "tanh": 1}


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_padding_and_batch_norm_fold_into_a_convolution(name):
    b = Maker()
    padded = b.op("pad", b.input(1, 3, 5, 4), padding=((0, 0), (0, 0), (2, 0), (1, 1)))
    y = b.transpose(b.window(name, b.transpose(padded, (0, 2, 3, 1))), (0, 3, 1, 2))
    mean, scale, shift = (b.random(y.shape[1], 1, 1) for _ in range(3))
    assert b.after(optimize, b.add(b.mul(b.sub(y, mean), scale), shift)) == {name: 1, "transpose": 2}


def test_a_layer_that_others_read_is_not_computed_twice():
    b = Maker()
    y = b.linear(b.input(2, 5), 3)
    assert b.after(optimize, b.mul(y, b.random(3)), y) == {"linear": 1, "mul": 1}


def test_the_sum_of_two_products_is_one():
    b = Maker()
    y = b.add(b.linear(b.input(2, 5), 3), b.linear(b.input(2, 3), 3))
    assert b.after(optimize, y) == {"concat": 1, "linear": 1}


@pytest.mark.parametrize("zero_point", ["input_zp", "weight_zp"])
def test_zero_points_survive_folding(zero_point):
    b = Maker()
    y = b.op("linear", b.input(2, 5), b.random(3, 5), b.random(3), **{zero_point: 2})
    assert b.after(optimize, b.add(b.mul(y, b.random(3)), b.linear(b.input(2, 3), 3)))["linear"] == 2


@pytest.mark.parametrize("dtype", [F32, I8])
def test_transposed_convolutions_become_ordinary_ones(dtype):
    def rule(b, op, operands):
        return transposed_as_convolution(b, op, operands) if op.name == "transpose_conv2d" else None

    for seed in range(60):
        b = Maker(seed)
        weights = b.random(3, *b.rng.integers(1, 6, 2), 2, dtype=dtype)
        operands = b.input(1, 6, 5, 2, dtype=dtype), weights, b.random(3, dtype=F32 if dtype == F32 else I32)
        attrs = {"stride": list(b.rng.integers(1, 4, 2)), "out_pad": list(b.rng.integers(-2, 3, 4))}
        y = b.op("transpose_conv2d", *operands, **attrs, **({} if dtype == F32 else {"input_zp": 3, "weight_zp": -2}))
        assert b.after(lambda graph: rebuild(graph, rule), y)["conv2d"] == 1
