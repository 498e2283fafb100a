"""Random layers that do index arithmetic over time, each in several spellings."""

from frontends.layers.tensors import python_slice
from tests.reactive.random_graphs import RandomModel


class IndexLayers:
    """Mixes into `RandomModel`."""

    def index_layers(self):
        return [self.spliced, self.spliced, self.relative]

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
        if self.pick(0, 0, 1):
            parts.append(b.zeros(constant.type))
        return b.concat(parts, 1)

    def relative(self, x):
        """Each frame, relative to an early one."""
        start = self.pick(0, 0, 2)
        return self.b.sub(self.pick(x, self.same(x)), self.b.op("abs", self.part(x, start, start + 1)))


class IndexModel(IndexLayers, RandomModel):
    def layers(self):
        return super().layers() + self.index_layers() * 4
