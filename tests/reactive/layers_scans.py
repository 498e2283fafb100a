"""Random layers that are scans in their parallel forms, for the models of `random_graphs`."""

import numpy as np

from frontends.layers import fourier, matmul, numeric
from frontends.layers.tensors import arange
from midlevel_tosa import regions
from midlevel_tosa.dims import Length, replaced
from midlevel_tosa.ir import F32, I64
from tests.reactive.random_graphs import RandomModel


class ScanLayers:
    """For float models. The layers keep the shape, and decay so slowly that their literal forms stay accurate."""

    def scan_layers(self):
        common = [self.cumulative, self.log_space_scan, self.log_space_scan, self.scaled_scan, self.scaled_scan]
        common += [self.weighted_mean, self.cumulative_norm, self.moving_sum, self.gated_attention]
        common += [self.linear_attention, self.started_smoother]
        return common + [self.fft_convolution, self.fft_convolution, self.triangular, self.smoother] * self.whole

    def cumsum(self, x, **options):
        if self.pick(0, 0, 1):  # with time last
            return self.b.move_axis(
                numeric.running_sum(self.b, self.b.move_axis(x, 1, x.rank - 1), x.rank - 1, **options), x.rank - 1, 1
            )
        return numeric.running_sum(self.b, x, 1, **options)

    def bounded(self, x):
        return self.b.op("tanh", self.b.add(self.b.mul(x, self.array(*x.shape[2:])), self.array(x.shape[3])))

    def log_decay(self, x):
        gate = self.b.op("sigmoid", self.bounded(x))
        return self.b.mul(self.pick(gate, self.b.op("reduce_mean", gate, axis=3)), -0.05)

    def in_front(self, x, count=1):
        if self.pick(0, 1):
            return self.b.concat([self.b.zeros(x.type.with_dim(1, count)), x], 1)
        return self.b.op("pad", x, padding=replaced(((0, 0),) * x.rank, 1, (count, 0)))

    def positions(self, x, first=0):
        whole = arange(self.b, first, x.shape[1] + first, 1, self.pick(I64, F32))
        return self.b.reshape(self.b.cast(whole, F32), (1, -1, 1, 1))

    def cumulative(self, x):
        exclusive, multiply = self.pick(False, True), self.pick(False, False, True)
        x = self.b.add(self.b.mul(self.bounded(x), 0.02), int(multiply))
        return self.cumsum(x, exclusive=exclusive, multiply=multiply)

    def logcumsumexp(self, x):
        b, peak = self.b, self.b.op("reduce_max", x, axis=1)
        peak = self.pick(peak, peak, b.op("clamp", peak, min=-3e38, max=3e38), b.const(0, F32))
        return b.add(b.op("log", self.cumsum(b.op("exp", b.sub(x, peak)))), peak)

    def log_space_scan(self, x):
        b, decay, values, start = self.b, self.log_decay(x), self.bounded(x), self.pick(0, 1)
        if start:
            values = b.concat([b.const(self.array(1, 1, *x.shape[2:])), values], 1)
            total = self.in_front(self.cumsum(decay)) if self.pick(0, 1) else self.cumsum(self.in_front(decay))
        else:
            total = self.cumsum(decay)
        inner = self.logcumsumexp(self.pick(b.sub(values, total), b.add(b.op("negate", total), values)))
        y = self.pick(
            b.op("exp", b.add(total, inner)), b.add(inner, total), b.mul(b.op("exp", total), b.op("exp", inner))
        )
        return b.slice(b.mul(y, 0.1), 1, start, x.shape[1])

    def scale(self, x):
        """A cumulative product, and a function that divides by it."""
        b, kind = self.b, self.pick("product", "logarithms", "rates", "powers")
        if kind == "product":
            product = self.cumsum(
                b.mul(b.op("exp", self.log_decay(x)), self.pick(1, -1)), multiply=True, exclusive=self.pick(False, True)
            )
            return product, lambda y: self.pick(b.pointwise("div", y, product), b.mul(b.op("reciprocal", product), y))
        if kind == "powers":
            base, time = b.const(0.97 + self.array(x.shape[3]) / 50), self.positions(x, self.pick(0, 1))
            return b.pointwise("pow", base, time), lambda y: b.mul(y, b.pointwise("pow", base, b.op("negate", time)))
        rates = np.abs(self.array(*x.shape[2:])) if kind == "rates" else 1
        total = self.cumsum(self.log_decay(x))
        product = b.op("exp", b.mul(total, rates))
        return product, lambda y: self.pick(b.pointwise("div", y, product), b.mul(y, b.op("exp", b.mul(total, -rates))))

    def scaled_scan(self, x):
        b, (product, divided), start = self.b, self.scale(x), self.array(*x.shape[2:]) * self.pick(0, 1, 1)
        total = self.cumsum(divided(self.bounded(x)), exclusive=self.pick(False, False, True))
        total = self.pick(total, b.sub(start, total), b.add(total, start), b.sub(total, divided(self.bounded(x))))
        return b.mul(b.mul(total, 0.2), product) if self.pick(0, 1) else b.mul(product, total)

    def gated_attention(self, x):
        b, (product, divided) = self.b, self.scale(x)
        query, key = b.mul(self.bounded(x), product), divided(self.bounded(x))
        memory = self.cumsum(b.mul(b.unsqueeze(key, 4), b.unsqueeze(self.bounded(x), 3)))
        if self.pick(0, 1):
            return b.squeeze(matmul.matmul(b, b.unsqueeze(query, 3), memory), 3)
        return b.squeeze(b.op("reduce_sum", b.mul(b.unsqueeze(query, 4), memory), axis=3), 3)

    def linear_attention(self, x):
        """With the heads before time."""
        b = self.b
        query, key, value = (b.transpose(self.bounded(x), (0, 2, 1, 3)) for _ in range(3))
        memory = numeric.running_sum(b, matmul.einsum(b, "bhtd,bhte->bhtde", [key, value]), 2)
        return b.mul(matmul.einsum(b, "bhtd,bhtde->bthe", [query, memory]), 0.1)

    def started_smoother(self, x):
        """A loop that starts from the first frame, and may pass that on as it is."""
        b, skip = self.b, self.pick(0, 1)
        first = self.pick(b.index(x, 1, 0), b.mul(b.index(x, 1, 0), 0.5))
        frames = b.move_axis(b.slice(x, 1, skip, x.shape[1] - skip), 1, 0)
        _, y = regions.scan(b, [first], [frames], lambda b, h: [b.add(b.mul(h[0], 0.8), h[1])] * 2, frames.shape[0])
        return b.concat([b.unsqueeze(first, 1)] * skip + [b.move_axis(y, 0, 1)], 1)

    def weighted_mean(self, x):
        b, scores = self.b, self.b.mul(self.bounded(x), 5)
        scores = self.pick(scores, b.sub(scores, self.cumsum(self.log_decay(x))))
        weights = b.op("exp", b.sub(scores, b.op("reduce_max", scores, axis=1)))
        return b.op("div", self.cumsum(b.mul(weights, x)), self.cumsum(weights))

    def cumulative_norm(self, x):
        b = self.b
        count = self.cumsum(b.broadcast(b.const(1, F32), x.shape)) if self.pick(0, 1) else self.positions(x, 1)
        power = b.op("div", self.cumsum(b.op("reduce_mean", b.mul(x, x), axis=3)), count)
        return b.mul(b.sub(x, b.mul(b.op("div", self.cumsum(x), count), 0.9)), b.op("rsqrt", b.add(power, 0.1)))

    def moving_sum(self, x):
        b, width, values = self.b, self.pick(1, 2, 5), self.bounded(x)
        total = (
            self.in_front(self.cumsum(values), width) if self.pick(0, 1) else self.cumsum(self.in_front(values, width))
        )
        return b.sub(b.slice(total, 1, width, x.shape[1]), b.slice(total, 1, 0, x.shape[1]))

    def fft_convolution(self, x):
        b, size = self.b, x.shape[1]
        if isinstance(size, Length) or size < 4:
            return x
        n = self.pick(2 * size, 2 * size - 1, 1 << (2 * size).bit_length())
        mixes, is_real = self.pick(False, False, True), self.pick(True, True, False)
        kernel = self.array(self.pick(size, size, 3), 1, x.shape[3], x.shape[3] if mixes else self.pick(1, 1, 2)) / 3
        spectrum = (np.fft.rfft if is_real else np.fft.fft)(kernel, n, 0) / n
        padded = fourier.with_length(b, b.unsqueeze(x, 4), 1, n)
        real, imaginary = fourier.rfft(b, padded, 1) if is_real else fourier.fft(b, (padded, b.zeros(padded.type)), 1)
        z = (
            b.sub(b.mul(real, spectrum.real), b.mul(imaginary, spectrum.imag)),
            b.add(b.mul(real, spectrum.imag), b.mul(imaginary, spectrum.real)),
        )
        z = tuple(b.op("reduce_sum", part, axis=3) for part in z) if mixes else z
        y = fourier.irfft(b, z, 1, n) if is_real else fourier.fft(b, z, 1, inverse=True)[0]
        return b.reshape(b.slice(y, 1, 0, size), (*x.shape[:3], -1))

    def triangular(self, x):
        size, count = x.shape[1], self.pick(1, x.shape[3])
        if isinstance(size, Length) or size < 4:
            return x
        lags = np.abs(np.arange(size)[:, None] - np.arange(size))
        kinds = np.ones((count, size, size)), np.ones((count, 1, size)) / np.arange(1, size + 1)[:, None]
        kinds += self.array(count, size)[:, lags], self.array(count, size, size), self.array(count, 1, 1) ** lags
        weights = self.b.const(np.tril(self.pick(*kinds)) / 3, F32)
        equation = self.pick("cts,bswc->btwc", "bswc,cts->btwc").replace("cts", "cts" if count > 1 else "ts")
        operands = [weights if count > 1 else self.b.squeeze(weights, 0), x]
        return matmul.einsum(self.b, equation, operands[:: -1 if equation[0] == "b" else 1])

    def smoother(self, x):
        """Unrolled, from zeros or from the first frame."""
        b = self.b
        if isinstance(x.shape[1], Length) or x.shape[1] > 30:
            return x
        gates = b.op("sigmoid", self.bounded(x)) if self.pick(0, 1) else None
        first, states = self.pick(0, 1), []
        for t in range(x.shape[1]):
            frame, gate = b.slice(x, 1, t, 1), b.slice(gates, 1, t, 1) if gates else 0.8
            before = states[-1] if states else frame if first else b.zeros(frame.type)
            states.append(frame if first and not t else b.add(b.mul(before, gate), b.mul(frame, 0.2)))
        return b.concat(states, 1)


class RandomScans(ScanLayers, RandomModel):
    def layers(self):
        return [*self.scan_layers(), self.convolution, self.residual, self.upsample, self.recurrence]

    def heads(self):
        return [lambda x: x] * 3 + [self.last, self.reduce]
