"""Seeded random models over time, from every operator that has a streaming rule."""

import numpy as np

from frontends.layers import padding, upsampling
from midlevel_tosa import dims, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import InvalidOperation
from midlevel_tosa.ir import F32, I8, I32, TensorType
from midlevel_tosa.model import Model, Port


class RandomModel:
    """Images are [1, time, width, channels]. `whole` allows layers that need a fixed length, `margins` those that
    pad with frames, and `rounded` those that round the length down."""

    context = converted = None

    def __init__(self, seed, length, integer, whole, margins=False, rounded=False):
        self.margins, self.rounded = margins, rounded
        self.mirrored = []  # lengths that are positive once a mirror fits, which merged slices no longer show
        self.rng, self.b, self.dtype, self.whole = np.random.default_rng(seed), Builder(), I8 if integer else F32, whole
        shape = (1, length, self.pick(1, 3), self.pick(1, 2, 5))
        inputs = [self.b.argument(TensorType(self.dtype, shape)) for _ in range(self.pick(1, 1, 1, 2))]
        trunk = [inputs[0] if len(inputs) == 1 else self.join(self.same(inputs[0]), inputs[1])]
        for _ in range(self.pick(1, 2, 3, 4)):
            trunk.append(self.attempt(self.pick(*self.layers()), trunk[-1]))
        results = [self.attempt(self.pick(*self.heads()), trunk[-1])]
        results += [self.attempt(self.pick(*self.heads()), self.pick(*trunk[1:])) for _ in range(self.pick(0, 0, 1))]
        ports = ([Port(f"{stem}{i}") for i in range(len(values))] for stem, values in (("x", inputs), ("y", results)))
        self.model = Model(self.b.finish(results), *ports)

    def pick(self, *items):
        return items[self.rng.integers(len(items))]

    def array(self, *shape):
        if self.dtype == F32:
            return self.rng.uniform(-1, 1, shape).astype(F32)
        return self.rng.integers(-128, 128, shape, I8)

    def attempt(self, layer, x):
        """A layer that does not fit the length is left out."""
        try:
            y = layer(x)
        except InvalidOperation:
            return x
        rates = [dim.rate if isinstance(dim, dims.Length) else dim / 40 for dim in y.shape]
        return y if 0 not in y.shape and max(rates) < 30 else x

    def layers(self):
        common = [self.convolution, self.convolution, self.pool, self.transposed, self.upsample, self.pad, self.cut]
        common += [self.residual, self.skip, self.shifted, self.recurrence, self.sideways, self.padded_stack]
        common += [self.copied_margins, self.copied_margins, self.interpolated] * self.margins
        common += [self.trimmed, self.trimmed, self.trimmed_join, self.frames] * 3 * self.rounded
        return common + [self.frames, self.overlapping, self.positional, self.backward] * self.whole

    def heads(self):
        return (
            [lambda x: x] * 3
            + [self.last, self.reduce, self.state]
            + [self.dense, self.global_pool, self.one] * self.whole
        )

    def weighted(self, name, x, shape, count, **attrs):
        b, terms = self.b, np.prod(shape) // count
        if self.dtype == F32:
            return b.op(
                name, x, b.const(self.array(*shape) / F32.type(terms**0.5)), b.const(self.array(count)), **attrs
            )
        bias = b.const(self.rng.integers(-3000, 3000, count), I32)
        total = b.op(name, x, b.const(self.array(*shape)), bias, input_zp=self.pick(-7, 11), **attrs)
        scale = (
            b.with_rank(b.const(*item), total.rank)
            for item in ((1_500_000_000, I32), (37 + int(np.log2(terms) / 2), I8))
        )
        return b.op("rescale", total, *scale, dtype=I8, output_zp=5, double_round=True)

    def geometry(self, kernel, stride=None, dilation=None):
        stride, dilation = stride or self.pick(1, 1, 2, 3), dilation or self.pick(1, 1, 2)
        reach = (kernel - 1) * dilation
        pad = self.pick((0, 0), (reach, 0), (reach // 2, reach - reach // 2), (reach, reach), (0, reach))
        return {"pad": (*pad, 1, 0), "stride": (stride, 1), "dilation": (dilation, 1)}

    def convolve(self, x, kernel, count=None, **attrs):
        channels, kind = x.shape[3], self.pick("plain", "plain", "depthwise", "groups")
        if kind == "depthwise" and count in (None, channels):
            return self.weighted("depthwise_conv2d", x, (kernel, 2, channels, 1), channels, **attrs)
        if kind == "groups" and count is None:
            return self.weighted("conv2d", x, (2 * channels, kernel, 2, 1), 2 * channels, groups=channels, **attrs)
        count = count or self.pick(1, 3)
        return self.weighted("conv2d", x, (count, kernel, 2, channels), count, **attrs)

    def convolution(self, x):
        kernel = self.pick(1, 2, 3, 4)
        return self.convolve(x, kernel, **self.geometry(kernel))

    def same(self, x, stride=1):
        kernel, dilation = self.pick(1, 2, 3), self.pick(1, 2)
        before = int(self.rng.integers((reach := (kernel - 1) * dilation) + 1))
        return self.convolve(
            x, kernel, x.shape[3], pad=(before, reach - before, 0, 1), stride=(stride, 1), dilation=(dilation, 1)
        )

    def pool(self, x):
        kernel = self.pick(2, 3)
        return self.b.op(
            self.pick("max_pool2d", "avg_pool2d"), x, kernel=(kernel, 2), **self.geometry(kernel, dilation=1)
        )

    def transposed(self, x, stride=None, kernel=None, out_pad=None):
        stride, kernel, channels = stride or self.pick(1, 2, 3), kernel or self.pick(1, 2, 4, 5), x.shape[3]
        out_pad = out_pad or (self.pick(0, 0, -1), self.pick(0, -1, 1))
        shape = (channels, kernel, 1, channels)
        return self.weighted("transpose_conv2d", x, shape, channels, stride=(stride, 1), out_pad=(*out_pad, 0, 0))

    def upsample(self, x, factor=None):
        spread = self.b.broadcast(self.b.unsqueeze(x, 2), (*x.shape[:2], factor or self.pick(2, 3), *x.shape[2:]))
        return self.b.reshape(spread, (1, -1, *x.shape[2:]))

    def pad(self, x):
        amounts = ((0, 0), (self.pick(0, 1, 3), self.pick(0, 0, 2)), (0, self.pick(0, 1)), (0, 0))
        padded = self.b.op("pad", x, padding=amounts, value=self.pick(0, 3))
        return self.pick(padded, self.b.op("abs", padded))

    def copied_margins(self, x):
        amounts = ((0, 0), (self.pick(0, 1, 2, 3), self.pick(0, 1, 2)), (0, self.pick(0, 0, 1)), (0, 0))
        y = padding.pad(self.b, x, amounts, mode := self.pick("edge", "reflect", "symmetric"))
        if mode != "edge":
            self.mirrored.append(x.shape[1] - max(amounts[1]) + (mode == "symmetric"))
        y, kernel = self.pick(y, y, self.b.op("abs", y)), self.pick(0, 2, 3, 4)
        return self.convolve(y, kernel, **self.geometry(kernel) | {"pad": (0, 0, 1, 0)}) if kernel else y

    def interpolated(self, x):
        def blend(low, high, weights):
            return self.b.sub(high, self.b.mul(low, self.array(len(weights), 1, 1)))

        return upsampling.upsample(self.b, x, 1, self.pick(2, 3), self.pick(False, True), blend)

    def cut(self, x):
        start, chomp, stride = self.pick(0, 1, 2), self.pick(0, 1, 2), self.pick(1, 1, 2)
        return self.b.slice(x, 1, start, (x.shape[1] - start - 1) // stride + 1 - chomp, stride)

    def trimmed(self, x):
        start, unit, stride = self.pick(0, 0, 1), self.pick(2, 2, 3, 4), self.pick(1, 1, 1, 2)
        most = (x.shape[1] - start - 1) // stride + 1
        return self.b.slice(x, 1, start, (most - self.pick(0, 0, 1)) // unit * unit, stride)

    def trimmed_join(self, x):
        y = self.same(self.trimmed(x)) if self.pick(0, 1) else self.trimmed(self.same(x))
        rate = getattr(y.shape[1], "rate", None) == getattr(x.shape[1], "rate", None)
        return self.join(y, self.b.slice(x, 1, 0, y.shape[1])) if rate else y

    def join(self, a, b):
        return self.b.concat([a, b], 3) if self.pick(0, 1) else self.b.sub(a, b)

    def residual(self, x):
        return self.join(self.same(self.same(x)), self.pick(x, self.same(x)))

    def padded_stack(self, x):
        """Causal, with the padding for all the layers in front of the first."""
        dilations = self.pick((1, 2), (2, 1, 3))
        x = self.b.op("pad", x, padding=((0, 0), (sum(dilations), 0), (0, 0), (0, 0)), value=self.pick(0, 3))
        for dilation in dilations:
            y = self.convolve(x, 2, x.shape[3], pad=(0, 0, 0, 1), dilation=(dilation, 1))
            x = self.b.sub(y, self.b.slice(x, 1, dilation, y.shape[1])) if self.pick(0, 1) else y
        return x

    def skip(self, x):
        down, crop = self.same(x, stride=2), self.pick(0, 1, 2)
        up = self.upsample(down, 2) if self.pick(0, 1) else self.transposed(down, 2, 4, (-crop, crop - 2))
        return self.join(self.b.slice(up, 1, 0, x.shape[1]), x)

    def shifted(self, x):
        count = self.pick(1, 2)
        longer = self.b.concat([self.b.const(self.array(1, count, *x.shape[2:])), x], 1)
        return self.join(self.b.slice(longer, 1, 0, x.shape[1]), x)

    def scan(self, x, reverse=False):
        def body(b, values):
            state = b.sub(values[1], b.mul(values[0], 0.5 if self.dtype == F32 else 3))
            return [state, b.op("maximum", state, values[0])]

        first = self.b.const(self.array(1, *x.shape[2:]))
        return regions.scan(self.b, [first], [self.b.move_axis(x, 1, 0)], body, x.shape[1], reverse)

    def recurrence(self, x):
        return self.b.move_axis(self.scan(x)[1], 0, 1)

    def backward(self, x):
        return self.b.move_axis(self.scan(x, reverse=True)[1], 0, 1)

    def sideways(self, x):
        kernel, channels = self.pick(2, 3), x.shape[3]
        attrs = {
            key: value[len(value) // 2 :] + value[: len(value) // 2] for key, value in self.geometry(kernel).items()
        }
        y = self.weighted("conv2d", self.b.transpose(x, (0, 2, 1, 3)), (3, 2, kernel, channels), 3, **attrs)
        return self.b.transpose(y, (0, 2, 1, 3))

    def frames(self, x):
        size = self.pick(2, 3)
        whole = self.b.slice(x, 1, 0, x.shape[1] // size * size)
        return self.b.reshape(whole, (1, x.shape[1] // size, size * x.shape[2], x.shape[3]))

    def overlapping(self, x):
        hop, size = self.pick(1, 2, 3), self.pick(2, 4)
        indices = np.arange(self.pick(0, 1), x.shape[1] - size + 1, hop)[:, None] + np.arange(size)
        taken = self.b.op("take", x, self.b.const(indices, I32), axis=1)
        return self.b.reshape(taken, (1, len(indices), size * x.shape[2], x.shape[3]))

    def positional(self, x):
        return self.b.add(x, self.array(x.shape[1], 1, x.shape[3]))

    def last(self, x):
        return self.b.index(x, 1, x.shape[1] - 1)

    def one(self, x):
        return self.b.sub(self.b.index(x, 1, int(self.rng.integers(x.shape[1]))), self.b.index(x, 1, 0))

    def state(self, x):
        return self.scan(x)[0]

    def reduce(self, x):
        names = ["reduce_max", "reduce_min"] + ["reduce_sum"] * (self.whole or self.dtype == F32)
        return self.b.squeeze(self.b.op(self.pick(*names, *["reduce_mean"] * (self.dtype == F32)), x, axis=1), 1)

    def dense(self, x):
        flat = self.b.reshape(self.pick(x, self.b.transpose(x, (0, 3, 1, 2))), (1, -1))
        return self.weighted("linear", flat, (3, flat.shape[1]), 3)

    def global_pool(self, x):
        return self.b.op(self.pick("max_pool2d", "avg_pool2d"), x, kernel=(x.shape[1], self.pick(1, x.shape[2])))
