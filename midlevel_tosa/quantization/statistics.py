"""What calibration saw: the range of each value, and the moments of what each layer's weights multiply."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Array, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.receptive_field import taps
from midlevel_tosa.quantization.flow import FILLS, Flow, keeps_channels

_MASK = -1e8  # anything lower is a mask, or what a maximum starts from
_MOST_CORRELATED = 1024  # inputs of one sum; the matrix grows with their square
_MOST_ROWS = 1 << 15  # of one layer's input go into its moments
_BINS = 1 << 11  # eight for each octave of float32
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples never repeat
_AGAIN = "Calibrate again with the data, or convert with the model and the options that it was measured for."


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the rows that a layer multiplies, as [groups, inputs]."""

    rows: int
    mean: Array
    rms: Array
    correlation: Array | None
    """[groups, pairs]: the mean product of two inputs over both their `rms`, for the upper triangle of their matrix."""
    clip: float
    """The size beyond which saturating costs less than the coarser steps of 8 bits would."""


@dataclass
class Statistics:
    ranges: dict[str, Array] = field(default_factory=dict)
    """[2, channels]: the least and the greatest, with 0 between them."""
    layers: dict[str, Moments] = field(default_factory=dict)
    checksums: dict[str, list[float]] = field(default_factory=dict)
    """Of the constants that each value is computed from, to tell that they are still the same."""


@dataclass(frozen=True, eq=False)
class Layer:
    """Contractions with the same constant weights, which are to be rounded and stored once."""

    key: str
    ops: list[Operation]

    @property
    def weights(self) -> Array:
        """As [groups, outputs, taps, channels]."""
        op, weights = self.ops[0], self.ops[0].operands[1].constant
        assert weights is not None
        if op.name == "depthwise_conv2d":
            return weights.reshape(-1, *weights.shape[2:]).transpose(1, 2, 0)[..., None]
        groups = op.attrs.get("groups", 1)
        return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])

    def in_layout(self, weights: Array) -> Array:
        """The way back from `weights`."""
        op = self.ops[0]
        order = weights[..., 0].transpose(2, 0, 1) if op.name == "depthwise_conv2d" else weights
        return order.reshape(op.operands[1].type.static_shape)


class Survey:
    """What has to be measured in a graph, and under which names. These say nothing of an operation's place in it."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        groups: dict[object, list[Operation]] = {}
        for op in flow.ops:
            if has(op, Trait.WEIGHTED) and op.result.dtype == F32 and (w := op.operands[1].constant) is not None:
                identity = op.name, op.attrs.get("groups"), w.shape, hashlib.sha256(w.tobytes()).digest()
                groups.setdefault(identity, []).append(op)
        inputs = {op.operands[0] for ops in groups.values() for op in ops}
        seen = Counter[str]()

        def key(x: Value, role: str) -> str:
            stem = f"{x.op.location.name}/{x.op.name}" if x.op else "argument"
            seen[name := f"{stem}/{role}"] += 1
            return f"{name}/{seen[name]}"

        measured = (x for x in flow.values if x in inputs or not has(x.op, Trait.VIEW, Trait.SAMPLES))
        self.keys = {x: key(x, str(x.shape[-1] if x.rank else 1)) for x in measured}
        self.layers = [Layer(key(ops[0].result, "weights"), ops) for ops in groups.values()]
        self.checksums = {key: sums for x, key in self.keys.items() if x.op and (sums := _checksums(x.op))}


def _checksums(op: Operation) -> list[float]:
    """Unlike a hash, these survive another processor's rounding of a folded constant. Signs and order count."""
    constants = [x.constant for x in op.operands if x.dtype == F32 and x.constant is not None]
    constants += [np.array(op.attrs[key], F32) for key in ("min", "max") if op.name == "clamp"]
    terms = (np.nan_to_num(array).astype(np.float64).ravel() for array in constants)
    return [float((np.abs(x) + x / 2) @ (1 + np.arange(x.size) * _GOLDEN_RATIO % 1)) for x in terms]


class Ranges:
    """The statistics, as those of one graph's values."""

    def __init__(self, survey: Survey, statistics: Statistics) -> None:
        self._keys, self._statistics, self._known = survey.keys, statistics, dict[Value, Array]()
        for x, key in survey.keys.items():
            ours, saved = survey.checksums.get(key, []), statistics.checksums.get(key, [])
            place = [x.op.location] if x.op else []
            if np.shape(statistics.ranges.get(key, ())) != (2, _channels(x)):
                raise Refusal("the saved ranges have none for it", _AGAIN, *place)
            if len(ours) != len(saved) or not np.allclose(ours, saved, 1e-5, 0):
                raise Refusal("the saved ranges were measured with other weights", _AGAIN, *place)
        if len(statistics.ranges) != len(survey.keys):
            raise Refusal("the saved ranges are those of a model with more layers", _AGAIN)

    def of(self, x: Value) -> Array:
        """[2, channels]."""
        if x not in self._known:
            self._known[x] = np.broadcast_to(self._found(x), (2, _channels(x))).astype(np.float64)
        return self._known[x]

    def peak(self, x: Value) -> float:
        return float(np.abs(self.of(x)).max(initial=0))

    def _found(self, x: Value) -> Array:
        op = x.op
        if x.constant is not None:
            return _extremes(x.constant.reshape(-1, _channels(x)), _MASK)
        if x in self._keys:
            return self._statistics.ranges[self._keys[x]]
        assert op
        parts = [_extremes(np.reshape(op.attrs[key], (-1, 1)), _MASK) for key in FILLS if op.attrs.get(key) is not None]
        for index, source in enumerate(op.operands):
            if source.dtype == F32 and keeps_channels(op, index):
                parts.append(self.of(source))
            elif op.name == "slice":
                start, size, stride = (op.attrs[key][-1] for key in ("start", "size", "stride"))
                parts.append(self.of(source)[:, start::stride][:, :size])
            elif source.dtype == F32:
                parts.append(_extremes(self.of(source).reshape(-1, 1)))
        return union(parts)

    def moments(self, layer: Layer) -> Moments:
        found, (groups, _, count, channels) = self._statistics.layers.get(layer.key), layer.weights.shape
        if not found or found.rms.shape != (groups, count * channels):
            raise Refusal("the saved ranges were measured with other weights", _AGAIN, layer.ops[0].location)
        return found


def union(ranges: list[Array]) -> Array:
    return _extremes(np.concatenate(np.broadcast_arrays(*ranges)))


def _channels(x: Value) -> int:
    return x.type.static_shape[-1] if x.rank else 1


def _extremes(rows: Array, floor: float = -np.inf) -> Array:
    """Of each column. NaN, which stands for an absent value, infinities and all up to `floor` do not count."""
    found = np.stack([np.fmin.reduce(rows, initial=0), np.fmax.reduce(rows, initial=0)])
    if found[0].min(initial=0) > floor and found[1].max(initial=0) < np.inf:
        return found
    return _extremes(np.where((rows > floor) & (rows < np.inf), rows, 0))


class Observer:
    """Gathers the statistics, some ticks at a time. `ticks` is how many there will be in all."""

    def __init__(self, survey: Survey, ticks: int) -> None:
        self._survey, self._ranges = survey, {x: np.zeros((2, _channels(x)), F32) for x in survey.keys}
        self._layers = [_LayerObserver(layer) for layer in survey.layers]
        self._ticks = ticks

    def add(self, samples: dict[Value, Array], ticks: int) -> None:
        """Each is [samples, *its value's shape], or NaN where the value was absent.

        `ticks` counts those that are new. Data that comes again only widens the ranges.
        """
        for x, array in samples.items():
            floor = _MASK if x in self._survey.flow.after_masks else -np.inf
            (low, high), known = _extremes(array.reshape(-1, _channels(x)), floor), self._ranges[x]
            self._ranges[x] = np.array([np.minimum(low, known[0]), np.maximum(high, known[1])])
        for observer in self._layers:
            observer.add(samples, -(-_MOST_ROWS * ticks // self._ticks))

    def statistics(self) -> Statistics:
        ranges = {key: self._ranges[x] for x, key in self._survey.keys.items()}
        layers = {}
        for observer in self._layers:
            inputs = [self._ranges[op.operands[0]] for op in observer.layer.ops if op.operands[0] in self._ranges]
            layers[observer.layer.key] = observer.moments(union(inputs))
        return Statistics(ranges, layers, self._survey.checksums)


class _LayerObserver:
    def __init__(self, layer: Layer) -> None:
        self.layer, self._rng = layer, np.random.default_rng(0)
        groups, _, count, channels = layer.weights.shape
        size = count * channels
        self._rows, self._sums, self._squares = 0, np.zeros((groups, size)), np.zeros((groups, size))
        is_correlated = size <= _MOST_CORRELATED and layer.ops[0].name != "transpose_conv2d"
        self._products = np.zeros((groups, size, size)) if is_correlated else None
        self._histogram = np.zeros(_BINS, np.int64)

    def add(self, samples: dict[Value, Array], most_rows: int) -> None:
        for op in (op for op in self.layer.ops if op.operands[0] in samples):
            x = samples[op.operands[0]]
            x = x[np.isfinite(x.reshape(len(x), -1)).all(1)]
            self._histogram += np.bincount(np.abs(x).view(np.uint32).ravel() >> 20, minlength=_BINS)
            if x.size and most_rows:
                rows = self._sampled_rows(op, x, most_rows)
                self._rows += rows.shape[1]
                self._sums += rows.sum(1)
                self._squares += np.square(rows).sum(1)
                if self._products is not None:
                    self._products += rows.swapaxes(1, 2) @ rows

    def _sampled_rows(self, op: Operation, x: Array, most: int) -> Array:
        """[groups, rows, inputs]."""
        groups, _, count, channels = self.layer.weights.shape
        is_sliding = has(op, Trait.SLIDING)
        images = [image for _, _, image in taps(op, x.reshape(-1, *x.shape[2:]), 0)] if is_sliding else [x] * count
        total = images[0].size // (groups * channels)
        chosen = np.unravel_index(self._rng.choice(total, min(total, most), replace=False), images[0].shape[:-1])
        rows = np.stack([image[chosen].reshape(-1, groups, channels) for image in images], 2)
        return np.asarray(rows.reshape(len(rows), groups, -1).swapaxes(0, 1), np.float64)

    def moments(self, extremes: Array) -> Moments:
        """In the precision in which they are saved, so that the saved ones give the same weights."""
        rows = max(self._rows, 1)
        rms, correlation = np.sqrt(self._squares / rows), None
        if self._products is not None:
            safe = np.where(rms > 0, rms, 1)
            first, second = np.triu_indices(rms.shape[1], 1)
            correlation = (self._products[:, first, second] / rows / safe[:, first] / safe[:, second]).astype(
                np.float16
            )
        clip = _best_clip(self._histogram, float(extremes.min()), float(extremes.max()))
        return Moments(self._rows, (self._sums / rows).astype(F32), rms.astype(F32), correlation, clip)


def _best_clip(histogram: Array, low: float, high: float) -> float:
    """The size with the least squared error of rounding and saturating together."""
    (bins,) = np.nonzero(histogram)
    sizes = ((bins.astype(np.uint32) << 20) + (1 << 19)).view(F32).astype(np.float64)
    clips = max(-low, high) * 2 ** -(np.arange(32)[:, None] / 8)
    steps = (np.minimum(high, clips) - np.maximum(low, -clips)) / 255
    errors = np.where(sizes > clips, (sizes - clips) ** 2, np.minimum(steps**2 / 12, sizes**2)) @ histogram[bins]
    return float(clips[errors.argmin(), 0])
