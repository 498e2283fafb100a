"""Random layers that do index arithmetic over time, each in several spellings."""

from frontends.layers import indexing, padding
from frontends.layers.tensors import arange, python_slice
from midlevel_tosa import regions
from midlevel_tosa.dims import Length
from midlevel_tosa.ir import F32, I64
from tests.reactive.random_graphs import RandomModel


class IndexLayers:
    """Mixes into `RandomModel`."""

    def index_layers(self):
        return [self.spliced, self.assigned, self.rolled, self.whole_strides, self.cropped_residual, self.relative]

    def part(self, x, start, stop):
        return python_slice(self.b, x, 1, start, stop)

    def spliced(self, x):
        """Pre-emphasis and its kin: the first frames get another formula than the rest."""
        b, count = self.b, self.pick(1, 1, 2, 3)
        body = self.pick(b.sub(self.part(x, count, None), self.part(x, 0, -count)), self.same(x), self.part(x, 1, None))
        first = self.part(self.pick(x, x, self.same(x)), skip := self.pick(0, 0, 0, 1), skip + count)
        heads = [first, b.op("abs", first), b.sub(first, self.part(x, 0, count)), self.same(first)]
        parts = [self.pick(*heads), body]
        constant = b.const(self.array(1, self.pick(1, 2), *x.shape[2:]))
        if self.pick(0, 0, 1):
            parts.insert(self.pick(0, 1), constant)
        last = b.op("abs", self.part(self.pick(x, self.same(x)), -1, None))
        parts += self.pick([], [], [b.zeros(constant.type)], [constant], [last], [last, constant])
        return b.concat(parts, 1)

    def assigned(self, x):
        """A shift by assignment to a slice, of zeros, of the tensor itself or of a roll."""
        b, length, count = self.b, x.shape[1], self.pick(1, 2)
        if isinstance(length, int) and length <= 2 * count:
            return x
        start, step = self.pick((0, 1), (count, 1), (count, 1), (count, 2))
        places = python_slice(b, arange(b, 0, length, 1, I64), 0, start, length - count + start, step)
        target = self.pick(b.zeros(x.type), x)
        block = b.slice(self.same(x), 1, count - start, places.shape[0], step)
        if self.pick(0, 1):
            indices = b.broadcast(b.reshape(places, (1, -1, 1, 1)), block.shape)
            return indexing.put_along(b, target, indices, block, 1, self.pick(None, "maximum"))
        y = indexing.scatter_nd(b, b.move_axis(target, 1, 0), b.unsqueeze(places, 1), b.move_axis(block, 1, 0))
        return b.move_axis(y, 0, 1)

    def rolled(self, x):
        """A roll whose wrapped frames are then hidden, or a look-up at clamped positions."""
        b, length, count = self.b, x.shape[1], self.pick(1, 2, -1)
        if isinstance(length, int) and length <= 4:
            return x
        sources = b.sub(arange(b, 0, length, 1, I64), count)
        if self.pick(0, 1):
            inside = b.pointwise("minimum", b.pointwise("maximum", sources, 0), b.const(length - 1, I64))
            return self.join(x, indexing.take(b, x, inside, 1))
        roll = b.concat([self.part(x, -count, None), self.part(x, 0, -count)], 1)
        limits = (sources, 0) if count > 0 else (b.const(length - 1, I64), sources)
        mask = b.reshape(b.pointwise("greater_equal", *limits), (1, -1, 1, 1))
        return b.mul(roll, b.cast(mask, x.dtype)) if self.pick(0, 1) else b.where(mask, roll, x)

    def whole_strides(self, x):
        """Padded so that a strided convolution misses no frame, as EnCodec does, and perhaps cropped back."""
        b, length, stride = self.b, x.shape[1], self.pick(2, 3)
        kernel, mode = stride + self.pick(0, 1, stride), self.pick("constant", "edge", "reflect")
        frames = b.op("ceil", b.pointwise("div", b.const(length, F32), stride)).constant.item()
        extra = (frames if isinstance(frames, Length) else int(frames)) * stride - length
        y = padding.pad(b, x, ((0, 0), (kernel - stride, extra), (0, 0), (0, 0)), mode)
        if mode == "reflect":
            self.mirrored.append(length - stride)
        y = self.convolve(y, kernel, x.shape[3], pad=(0, 0, 0, 1), stride=(stride, 1))
        return self.join(x, self.part(self.upsample(y, stride), 0, length)) if self.pick(0, 1) else y

    def cropped_residual(self, x):
        y = self.convolve(x, self.pick(2, 3), x.shape[3], pad=(0, 0, 0, 1), dilation=(self.pick(1, 2), 1))
        return self.join(y, self.part(x, -y.shape[1], None))

    def relative(self, x):
        """Each frame, relative to an early one."""
        start = self.pick(0, 0, 2)
        b, early, y = self.b, self.b.op("abs", self.part(x, start, start + 1)), self.pick(x, self.same(x))
        if self.pick(0, 1):
            return b.sub(y, early)
        steps = b.move_axis(y, 1, 0)
        _, ys = regions.scan(b, [b.squeeze(early, 1)], [steps], lambda b, xs: [b.sub(xs[1], xs[0]), xs[0]], y.shape[1])
        return b.move_axis(ys, 0, 1)


class IndexModel(IndexLayers, RandomModel):
    def layers(self):
        return super().layers() + self.index_layers() * 3
