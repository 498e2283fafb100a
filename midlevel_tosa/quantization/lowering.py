"""Builds the integer graph. Each float value may come to have several integer forms, made when a reader asks.

An operator that only moves elements works in any format. So its reader's format is asked of its operands
in turn, and the conversion ends up beside the layer that made them, where it fuses:

    conv -> relu -> pad -> conv        becomes        conv -> rescale to int8 -> clamp -> pad -> conv
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I16, Array, Graph, Operation, Value
from midlevel_tosa.ops import Rules, Trait, has
from midlevel_tosa.ops.reduction import MASKED
from midlevel_tosa.quantization import arithmetic
from midlevel_tosa.quantization.flow import FILLS, floats, is_move, keeps_channels
from midlevel_tosa.quantization.formats import FLOATING, Fixed, Format, clamped, compact, constant, convert
from midlevel_tosa.quantization.storage import Storage, covering, pulled
from midlevel_tosa.quantization.weights import Rounded

Rule: TypeAlias = Callable[["Lowering", Operation], Sequence[Fixed | Value] | Fixed | Value | None]
"""Gives the results, as `Fixed` where they were floats. None leaves the operation to the next rule."""
RULES = Rules[Rule]()

_SHRINKING = ("slice", "take", "gather", "dynamic_slice", "cyclic_slice")
_MOST_SLACK = 2.0**12  # between a bound and the calibrated peak. More leaves too few bits, so it is cut by saturating


@dataclass
class Shared:
    """What the regions of one graph have in common."""

    storage: Storage
    weights: dict[object, Rounded] = field(default_factory=dict)
    narrowed: dict[Value, Fixed] = field(default_factory=dict)
    """For each float value that has been computed or converted, its narrowest form."""


class Lowering:
    """Of one region."""

    def __init__(self, shared: Shared) -> None:
        self.b, self.shared, self.storage = Builder(), shared, shared.storage
        self.flow, self.ranges = shared.storage.flow, shared.storage.ranges
        self.plain: dict[Value, Value] = {}
        """The values that were no floats."""
        self._made: dict[Value, Fixed] = {}
        self._kept: dict[Value, Fixed] = {}
        self._forms: dict[tuple[Value, Format], Fixed] = {}

    def define(self, old: Value, new: Fixed | Value) -> None:
        if isinstance(new, Fixed):
            if not new.exponent and new.value.dtype != F32:
                self.shared.narrowed[old] = new
            self._made[old], new = new, new.value
        else:
            self.plain[old] = new
        new.name = new.name or old.name

    def run(self, graph: Graph) -> None:
        """Its arguments have been defined."""
        for op in graph.ops:
            with self.b.at(op.location):
                self._visit(op)

    def _visit(self, op: Operation) -> None:
        if not floats([*op.operands, *op.results]) and not op.regions:
            results: Any = self.b.build(op.name, [self.plain[x] for x in op.operands], op.attrs)
        elif op.name == "const" or is_move(op):
            if op.name != "const" and (self.flow.is_shared(op.result) or has(op, Trait.MEMORY)):
                self.kept(op.result)  # now, so that no chain of readers has to recurse far
            return
        elif (results := next(filter(_is_given, (rule(self, op) for rule in RULES.of(op))), None)) is None:
            raise Refusal(
                f"its operator {op.name} has no integer form",
                "Leave out --quantize, or export the model without that layer and compute it outside.",
            )
        for old, new in zip(op.results, results if isinstance(results, Sequence) else [results], strict=True):
            self.define(old, new)

    def kept(self, x: Value) -> Fixed:
        """As it was computed, unless that is too wide for a value that stays in memory."""
        if x not in self._kept:
            with self.b.at(x.op.location if x.op else self.b.location):
                self._kept[x] = self._first_form(x)
        return self._kept[x]

    def _first_form(self, x: Value) -> Fixed:
        if x.constant is not None:
            return self._constant(x)
        format, is_shared = self.storage.of(x), self.flow.is_shared(x)
        if x not in self._made:
            assert x.op
            if (view := self._view(x.op)) and (not is_shared or view.fits(format.bits) or x in self.storage.precise):
                return view
            moved = self._moved(x.op, format) or self._moved(x.op, self.storage.without_channels(x))
            assert moved
            return moved
        made = self._made[x]
        if made.value.dtype == F32:
            if format.bits == 16 and not is_shared and self._is_only_scaled(x):
                format = self.storage.uniform(x, 32)
            return self._converted(x, made, self.storage.without_channels(x) if format.has_exponent else format)
        if is_shared and format.bits < 32 and not made.fits(16):
            return self._converted(x, made, self._short(x, made) if format == self.storage.uniform(x, 16) else format)
        is_slack = made.reach.max() > _MOST_SLACK * self.ranges.peak(x) > 0 and not made.fits(16)
        if not made.exponent and not format.has_exponent and (is_slack or x in self.flow.masked):
            return self._converted(x, made, self.storage.uniform(x, 32))
        return made

    def _is_only_scaled(self, x: Value) -> bool:
        """Raw features may lie far from 0 or differ widely in size, until the model has normalised them."""
        users = self.flow.users[x]
        return all(isinstance(op, Operation) and op.name in ("add", "sub", "mul") for op in users)

    def narrow(self, x: Value, bits: int = 16) -> Fixed:
        """In 16 bits or fewer, at whatever scale is cheapest."""
        if x.constant is not None:
            size = float(np.abs(np.where(np.isfinite(x.constant), x.constant, 0)).max(initial=0))
            return constant(self.b, x.constant, Format(I16, np.array(size / 32767 or 1)), x.rank)
        if x in self._made or self._is_view(x) or self.flow.is_shared(x):
            if (kept := self.kept(x)).fits(bits):
                return kept
            if bits == 16 and x in self._made:
                return self.at(x, self._short(x, kept))
        format = self.storage.of(x)
        return self.at(x, format if format.bits == bits else self.storage.uniform(x, bits))

    def _short(self, x: Value, wide: Fixed) -> Format:
        """16 bits. A gate's result, say, has a tight bound, and then a shift does with no saturation.

        The bound is also all that is known of a value that calibration only saw at 0, such as a count of padded frames.
        """
        format, shift = self.storage.uniform(x, 16), max((wide.bound - 1).bit_length() - 15, 0)
        is_tight = wide.reach.max() <= 4 * 32768 * format.scale or (
            not self.ranges.peak(x) and x not in self.flow.masked
        )
        fits = not wide.exponent and wide.bound <= 32767 << shift
        return Format(I16, wide.scale * 2**shift) if is_tight and fits else format

    def at(self, x: Value, format: Format) -> Fixed:
        if x.constant is not None:
            return constant(self.b, x.constant, format, x.rank)
        if (x, format) not in self._forms:
            moved = None
            with self.b.at(x.op.location if x.op else self.b.location):
                if x.op and x not in self._made and x not in self._kept and self._pulls(x.op):
                    moved = self._moved(x.op, format)
                made = self._made.get(x)
                is_port = made and made.value.dtype == F32 and not format.has_exponent
                self._forms[x, format] = moved or self._converted(x, made if made and is_port else self.kept(x), format)
        return self._forms[x, format]

    def _converted(self, x: Value, source: Fixed, format: Format) -> Fixed:
        new, old = convert(self.b, source, format), self.shared.narrowed.get(x)
        if not new.exponent and (not old or new.value.dtype.itemsize <= old.value.dtype.itemsize):
            self.shared.narrowed[x] = new
        return new

    def _constant(self, x: Value) -> Fixed:
        assert x.constant is not None
        array = x.constant
        if x in self.flow.masked and array.min(initial=0) <= MASKED:
            return constant(self.b, array, self.storage.uniform(x, 32), x.rank)
        if not (np.abs(array) < 1e30).all():  # what a running maximum starts from, say
            return constant(self.b, array, FLOATING, x.rank)
        return constant(self.b, array, covering(self.ranges.of(x), 32, 1 / 16), x.rank)

    def _is_view(self, x: Value) -> bool:
        op = x.op
        return has(op, Trait.VIEW) or bool(op and has(op, Trait.SAMPLES) and len(floats(op.operands)) == 1)

    def _pulls(self, op: Operation) -> bool:
        """A part of what is in memory anyway is converted after it is cut out. So is what is sampled from it."""
        if op.name not in _SHRINKING and not has(op, Trait.SAMPLES):
            return True
        sources = [x for x in floats(op.operands) if x.constant is None]
        return len(sources) != 1 or not (sources[0] in self._kept or len(self.flow.users[sources[0]]) > 1)

    def _view(self, op: Operation) -> Fixed | None:
        """Of the operand as it is kept, if its scales can follow."""
        if not self._is_view(op.result) or has(op, Trait.MEMORY):
            return None
        (x,) = floats(op.operands)
        source, index = self.kept(x), op.operands.index(x)
        scale = source.scale
        if scale.ndim and op.name == "slice":
            start, size, stride = (op.attrs[key][-1] for key in ("start", "size", "stride"))
            scale = compact(scale[start::stride][:size])
        elif scale.ndim and not keeps_channels(op, index):
            return None
        others = [self.plain.get(y) for y in op.operands]
        parts = [self.b.broadcast(part, x.shape) for part in source.parts]
        value, *exponent = (self.b.op(op.name, *(y or part for y in others), **op.attrs) for part in parts)
        return replace(source, value=value, scale=scale, exponent=next(iter(exponent), None))

    def _moved(self, op: Operation, format: Format) -> Fixed | None:
        """None if the move cannot work in this format."""
        b, formats = self.b, {i: pulled(op, i, format) for i, x in enumerate(op.operands) if x.dtype == F32}
        fills = {key: op.attrs[key] for key in FILLS if op.attrs.get(key) is not None}
        if None in formats.values() or (format.scale.ndim and any(map(_differs_by_channel, fills.values()))):
            return None
        if format.has_exponent and has(op, Trait.SELECTS):
            return self._floating_extreme(op) if has(op, Trait.POINTWISE) else None
        sources = {i: self.at(op.operands[i], to) for i, to in formats.items() if to}
        if op.name == "clamp":
            low, high = (format.encode(op.attrs[key])[0] for key in ("min", "max"))
            is_needed = low.max() > format.limits[0] or high.min() < format.limits[1]
            return replace(sources[0], value=clamped(b, sources[0].value, low, high) if is_needed else sources[0].value)
        parts = []
        for part in range(1 + format.has_exponent):
            operands = [
                b.broadcast(sources[i].parts[part], sources[i].value.shape) if i in sources else self.plain[x]
                for i, x in enumerate(op.operands)
            ]
            encoded = {key: format.encode(fill)[part] for key, fill in fills.items()}
            attrs = {key: array if np.ndim(fills[key]) else int(array.flat[0]) for key, array in encoded.items()}
            parts.append(b.op(op.name, *operands, **op.attrs | attrs))
        parts[0].name = parts[0].name or op.result.name
        return format.holding(parts)

    def _floating_extreme(self, op: Operation) -> Fixed:
        x = self.at(op.operands[0], FLOATING)
        if op.name != "clamp":
            return arithmetic.extreme(self.b, x, self.at(op.operands[1], FLOATING), op.name)
        return arithmetic.between(self.b, x, op.attrs["min"], op.attrs["max"])

    def parts(self, x: Value, format: Format) -> list[Value]:
        """The tensors that stand for x across a boundary."""
        if x.dtype != F32:
            return [self.plain[x]]
        return [self.b.broadcast(part, x.shape) for part in self.at(x, format).parts]

    def reach(self, x: Value) -> float:
        """A size that x is not expected to exceed."""
        return float(self.storage.uniform(x, 16).scale) * 32768


def _is_given(result: object) -> bool:
    return result is not None


def _differs_by_channel(fill: Array | float) -> bool:
    """An attribute has one number for all channels, and only 0 and the infinities are alike at any scale."""
    return np.ndim(fill) == 0 and 0 < abs(float(fill)) < 1e30
