"""Streams one attention layer: finds its band, applies --max-context, and gives the tile what it reads."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.reduction import MASKED
from midlevel_tosa.positions import computed, is_from_constants
from reactive.streaming.attention.masks import Periodic, Table, mask_of
from reactive.streaming.attention.region import Node, NotStreamed, Region
from reactive.streaming.attention.support import Band, Known, band_of, known_of, support, unknown
from reactive.streaming.attention.tile import Tile
from reactive.streaming.delays import Delays
from reactive.streaming.labels import Label, Static, Stream
from reactive.streaming.ticks import Arrival, earliest

_MAX_TURNS = 64
"""The longest period that is looked for in a stored mask."""
_FUTURE = "its attention is not masked to the past, a band or chunks, so it needs the future"


class Layers:
    def __init__(
        self, delays: Delays, labels: Mapping[Value, Label], pending: Container[Value], context: int | None
    ) -> None:
        self.delays, self.line, self.context = delays, delays.timeline, context
        self._labels, self._pending = labels, pending
        self._masks: dict[Node, Table | Periodic | None] = {}
        self.warnings: list[str] = []
        self.tabulated: set[Value] = set()
        """The stored masks. Each goes on past its table's end, unless it has noted a limit on the timeline."""
        self.cuts: list[int] = []
        """For each layer that --max-context cuts short, the input frames until it first does."""

    def streamed(self, root: Node, sums: Container[Operation]) -> Stream:
        region = Region(root, lambda node: node != root and self._is_leaf(node), sums)
        streams = {x: label for x in region.leaves if isinstance(label := self._labels[x.value], Stream)}
        masks = {x: mask for x in region.leaves if x not in streams and (mask := self._mask(x, region))}
        self.tabulated |= {x.value for x, mask in masks.items() if isinstance(mask, Table)}
        length = self._length(region, streams)
        band, context = Band(1, 0, 0), None
        if any(node.key for node in region.nodes):
            band, context = self._band(region, masks, length)
        tile = Tile(
            self.delays,
            band,
            length,
            [x.arrival for node, x in streams.items() if node.query],
            self._keys([x for node, x in streams.items() if node.key] or list(streams.values()), band, length),
            context,
        )
        if context and isinstance(length, Length):
            self.cuts.append(length.frames_for(context + 1) - 1)
        elif context:
            self.cuts.append(min(tile.arrival.tick(context), (self.line.window or 0) - 1))

        def leaf(node: Node) -> Value:
            if node in streams:
                return tile.query(streams[node]) if node.query else tile.key(streams[node])
            if node in masks:
                return tile.table(node, self._rows(masks[node], tile))
            return tile.static(node._replace(value=self._labels[node.value].value))

        assert root.query
        return Stream(tile.build(region, leaf), root.query.axis, length, tile.arrival)

    def _is_leaf(self, node: Node) -> bool:
        label, places = self._labels.get(node.value), [place for place in node.places if place]
        if isinstance(label, Static) and len(places) == 2:
            return isinstance(mask := self._analysed(node), Table) or (mask is not None and not mask.grows)
        if node.value in self._pending or len(places) == 2 or not all(place.is_plain for place in places):
            return False
        if isinstance(label, Static) or (isinstance(label, Stream) and [label.axis] == [p.axis for p in places]):
            return True
        raise NotStreamed("its attention combines each frame with others in a way that needs the whole sequence")

    def _analysed(self, node: Node) -> Table | Periodic | None:
        if node not in self._masks:
            self._masks[node] = mask_of(node) if is_from_constants(node.value) else None
        return self._masks[node]

    def _mask(self, node: Node, region: Region) -> Table | Periodic | None:
        """A bias that grows with the key's position is one too, if only a softmax sees it, which drops any shift."""
        if node.query and node.key:
            return self._masks[node]
        if not node.key or node.value.type.is_static:
            return None
        mask = self._analysed(node)
        return mask if isinstance(mask, Periodic) and (not mask.grows or _only_shifts(node, region)) else None

    def _length(self, region: Region, streams: Mapping[Node, Stream]) -> Dim:
        assert region.root.query
        own = region.root.query.length
        fits = all(dims.common(own, place.length) for node in region.leaves for place in node.places if place)
        length: Dim | None = next((x.length for x in streams.values()), own)
        for x in streams.values():
            length = length and dims.common(length, x.length)
        if not fits or not length or len({x.arrival.rate for x in streams.values()}) > 1:
            raise NotStreamed("its queries and its keys are sequences of different lengths, so it needs all the keys")
        return length

    def _keys(self, streams: list[Stream], band: Band, length: Dim) -> Arrival:
        """A key that lies ahead of a query, if only in its chunk, has to wait until it is certain to exist."""
        if not streams:
            assert isinstance(length, Length)
            return earliest(dims.period_of(length), length.growth, lambda i: length.frames_for(i + 1) - 1, aligned=True)
        joined = self.delays.joined([replace(x, length=length) for x in streams], aligned=True)
        assert joined
        looks_ahead = band.after > 0 or band.chunk > 1 or joined[0].arrival.chunk > 1
        return self.delays.materialized(joined[0], certain=looks_ahead, aligned=True).arrival

    def _band(self, region: Region, masks: Mapping[Node, Table | Periodic], length: Dim) -> tuple[Band, int | None]:
        """The band, and --max-context if that applies."""
        line, periodic = self.line, [mask for mask in masks.values() if isinstance(mask, Periodic)]
        if not masks:
            raise NotStreamed(_FUTURE, "Or give it a causal mask.")
        if sizes := [mask.size for mask in masks.values() if isinstance(mask, Table)]:
            queries = keys = np.arange(min(sizes))
            reach = len(keys) - 1
        else:
            period, reach = math.lcm(*(mask.period for mask in periodic)), max(mask.horizon for mask in periodic)
            first = 2 * reach + -2 * reach % period
            queries, keys = first + np.arange(period), np.arange(2 * first + period)
        leaves = {x: self._known(x, masks.get(x), queries, keys) for x in region.leaves}
        found = support(region, leaves, queries[:, None] == keys)
        band = band_of(found.visible, int(queries[0]))
        if band.chunk - 1 + band.after >= reach:
            raise NotStreamed(_FUTURE, "Or give it a causal mask.")
        if found.may_be_blind:
            if line.window:
                raise NotStreamed(_FUTURE)
            self.warnings = self.warnings or [
                f"The data may hide every key from a query of {line.b.location or 'an attention layer'}, as padding on "
                "the left does. The source then averages over the whole sequence, its future too, and the stream gives "
                "something else. Mask no frame, or export the model without that mask."
            ]
        if band.before < (reach - reach % band.chunk if sizes else reach):
            return band, None
        if self.context is None and not line.window:
            raise Refusal(
                "it attends to all earlier frames, and an endless stream of them does not fit in static memory",
                "Keep the last N with --max-context N"
                + (", or fix the length with --input-shape." if self._is_free(region) else "."),
            )
        if self.context is None or (isinstance(length, int) and self.context >= length):
            return band, None
        return replace(band, before=self.context - 1), self.context

    @staticmethod
    def _is_free(region: Region) -> bool:
        return not region.root.value.type.is_static

    def _known(self, node: Node, mask: Table | Periodic | None, queries: Array, keys: Array) -> Known:
        if mask and node.query:
            return known_of(mask.at(queries, keys))
        if not any(node.places) and node.value.constant is not None and node.value.constant.dtype != object:
            return known_of(computed(node.value).reshape(1, 1, -1))
        return unknown(node.value)

    def _rows(self, mask: Table | Periodic, tile: Tile) -> Array:
        """[turns, queries, keys, ...]: what each chunk of queries needs of a mask, until that repeats."""
        chunk, offsets = tile.counts[0], tile.offsets
        if isinstance(mask, Periodic):
            span = math.lcm(mask.period, chunk)
            first = -offsets[0] + offsets[0] % span if offsets[0] < 0 else 0
            starts = range(first, first + span, chunk)
            return np.stack([mask.at(start + np.arange(chunk), start + offsets) for start in starts])
        every = np.arange(mask.size)
        whole, starts_at = mask.at(every, every), every[::chunk, None, None]
        queries, keys = np.broadcast_arrays(starts_at + np.arange(chunk)[:, None], starts_at + offsets)
        exists = (queries < mask.size) & (keys >= 0) & (keys < mask.size)
        rows = whole[queries.clip(max=mask.size - 1), keys.clip(0, mask.size - 1)]
        for turns in range(1, min(_MAX_TURNS, len(rows) // 2) + 1):
            if (cycle := _cycle(rows, exists, turns)) is not None:
                # Distances that the table does not have go on as its last, if all of the past is alike.
                if exists[..., 0].any() or (whole[-1] == whole[-1, 0]).all():
                    return cycle
                break
        if not self.line.window:
            self.line.limit(tile.length, mask.size)
        return np.asarray(rows)


def _cycle(rows: Array, exists: Array, turns: int) -> Array | None:
    """The first turns, if the others repeat them wherever both the query and the key exist."""
    cycle = []
    for phase in range(turns):
        own, there = rows[phase::turns], exists[phase::turns]
        last = len(own) - 1 - there[::-1].argmax(0)
        cycle.append(own[last, np.arange(last.shape[0])[:, None], np.arange(last.shape[1])])
        if not (own == cycle[-1])[there].all():
            return None
    return np.stack(cycle)


def _only_shifts(node: Node, region: Region) -> bool:
    """Whether adding one number to all of it would change no result."""
    for user in (user for user, operands in region.operands.items() if node in operands):
        op, others = user.op, [x.value.constant for x in region.operands[user][1:] if x != node]
        masks = op.name == "select" and all(x is not None and (x <= MASKED).all() for x in others)
        if op.name == "softmax" and region.combines_keys(user):
            continue
        if not (masks or has(op, Trait.ADDITIVE, Trait.VIEW)) or not _only_shifts(user, region):
            return False
    return node != region.root
