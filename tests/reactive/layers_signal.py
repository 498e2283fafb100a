"""Random layers that cut time into frames and add them up again, each in several spellings."""

import numpy as np

from frontends.layers import scatter_add, stft
from frontends.layers.tensors import arange
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, I32, TensorType
from midlevel_tosa.overlap_add import overlap_add
from tests.reactive.random_graphs import RandomModel


class SignalLayers:
    """Mixes into `RandomModel`. Frames are [1, time, element, width, channels]."""

    def signal_layers(self):
        return [self.unfolded, self.refolded, self.refolded, self.folded] + [self.spectral] * (self.dtype == F32)

    def places(self, count, size, hop, start=0):
        return self.b.add(self.b.unsqueeze(arange(self.b, 0, count * hop, hop, I32), 1), start + np.arange(size))

    def cut_into_frames(self, x, size, hop):
        b, start = self.b, self.pick(0, 0, 1)
        count = (x.shape[1] - start - size) // hop + 1
        require(not isinstance(count, int) or count > 0, "no frame fits")
        places = self.places(count, size, hop, start)
        spelling = self.pick("rows", "columns", "flat", "range", *["slices"] * isinstance(count, int))
        if spelling == "columns":
            return b.move_axis(b.op("take", x, b.transpose(places, (1, 0)), axis=1), 2, 1)
        if spelling == "flat":
            return b.reshape(b.op("take", x, b.reshape(places, [-1]), axis=1), (1, count, size, *x.shape[2:]))
        if spelling == "slices":
            return b.concat([b.unsqueeze(b.slice(x, 1, start + i * hop, size), 1) for i in range(count)], 1)
        if spelling == "range":
            places = b.op("take", arange(b, 0, x.shape[1], 1, I32), places, axis=0)
        return b.op("take", x, places, axis=1)

    def added_up(self, frames, hop):
        b, (_, count, size, *rest) = self.b, frames.shape
        length, spelling = (
            (count - 1) * hop + size,
            self.pick("fold", "fold", "scatter", "shear", *["loop"] * isinstance(count, int)),
        )
        if spelling == "fold":
            start, dilation = self.pick(0, 0, -1, 2), self.pick(1, 1, 2)
            return overlap_add(b, frames, 1, hop, dilation, start, length + self.pick(0, 0, -1, 3))
        if spelling == "loop":
            total, start = b.zeros(TensorType(self.dtype, (1, length + 1, *rest))), self.pick(0, 1)
            for i in range(count):
                margins = ((0, 0), (start + i * hop, length + 1 - start - i * hop - size), (0, 0), (0, 0))
                total = b.add(total, b.op("pad", b.index(frames, 1, i), padding=margins))
            return total
        if spelling == "scatter":
            zeros, start = b.zeros(TensorType(self.dtype, (length + 1, *rest))), self.pick(0, 1)
            places = b.reshape(self.places(count, size, hop, start), (-1, 1))
            total = scatter_add.of_rows(b, zeros, places, b.reshape(frames, (-1, *rest)))
            require(total, "too few frames to show their step")
            return b.unsqueeze(total, 0)
        require(self.dtype == F32, "integers are summed in a wider type")
        parts, inner = -(-size // hop), hop * rest[0] * rest[1]
        x = b.op("pad", frames, padding=((0, 0), (0, parts), (0, parts * hop - size), (0, 0), (0, 0)))
        x = b.reshape(b.transpose(b.reshape(x, (count + parts, parts, inner)), (1, 0, 2)), (-1, inner))
        x = b.reshape(b.slice(x, 0, 0, (count + parts - 1) * parts), (parts, count + parts - 1, inner))
        return b.slice(b.reshape(b.op("reduce_sum", x, axis=0), (1, -1, *rest)), 1, 0, length)

    def unfolded(self, x):
        frames = self.cut_into_frames(x, self.pick(2, 3, 5), self.pick(1, 2, 3))
        return self.b.reshape(frames, (*frames.shape[:2], -1, x.shape[3]))

    def folded(self, x):
        size = self.pick(1, 2, 3, 5)
        return self.added_up(self.b.mul(self.b.unsqueeze(x, 2), self.array(size, 1, 1)), self.pick(1, 2, 3))

    def refolded(self, x):
        b, size, hop = self.b, self.pick(2, 3, 4, 7), self.pick(1, 2, 3)
        frames = b.mul(self.cut_into_frames(x, size, hop), self.array(size, 1, 1))
        if self.dtype != F32 or self.pick(0, 1):
            return self.added_up(frames, hop)
        windows = b.broadcast(b.const(abs(self.array(size, 1, 1))), (*frames.shape[:3], 1, 1))
        return b.op("div", overlap_add(b, frames, 1, hop), b.add(overlap_add(b, windows, 1, hop), 0.5))

    def spectral(self, x):
        b, window, hop = self.b, self.array(self.pick(4, 5, 8)), self.pick(2, 3)
        real, imaginary = stft.stft(b, b.move_axis(x, 1, 3), window, hop)
        return b.move_axis(stft.inverse_stft(b, (b.op("abs", real), imaginary), window, hop), 3, 1)


class SignalModel(SignalLayers, RandomModel):
    def layers(self):
        return super().layers() + self.signal_layers() * 4
