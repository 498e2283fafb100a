"""The ways in which a buffer could lie in memory.

A buffer has no shape of its own, as its views may reshape it. Their strides cut its addresses into *digits*: views
with the strides (66, 1) and (33, 1) cut 528 elements into 8 x 2 x 33. An order of those digits is possible if every
view still has even strides in it.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise, permutations

from codegen.tasks.views import Buffer, Relocation, View

Layout = dict[View, View]
"""Where each view of one buffer goes."""
_MAX_PERMUTED = 4


def layouts_of(buffer: Buffer, views: Collection[View]) -> list[Layout]:
    """The first is the present one."""
    digits, layouts = _digits(buffer.size, views), [{view: view for view in views}]
    for order in _orders(len(digits)):
        stored = View.whole(buffer, [digits[i] for i in order])
        relocation = Relocation(View.whole(buffer, digits), stored.transposed([*map(order.index, range(len(order)))]))
        layout = {}
        for view in views:
            if not (moved := relocation.apply(view)):
                break
            layout[view] = moved
        else:
            layouts.append(layout)
    return layouts


def _digits(size: int, views: Collection[View]) -> list[int]:
    units = [size]
    for stride in sorted({abs(stride) for view in views for _, stride in view.axes} | {1}, reverse=True):
        if stride < units[-1] and units[-1] % stride == 0:
            units.append(stride)
    digits = [outer // inner for outer, inner in pairwise(units)]
    assert math.prod(digits) == size
    return digits


def _orders(count: int) -> Iterator[Sequence[int]]:
    """All but the present one. Of many digits, only those orders that move some neighbours innermost."""
    present = tuple(range(count))
    if count <= _MAX_PERMUTED:
        yield from (order for order in permutations(present) if order != present)
    else:
        for stop in range(1, count):
            yield from (present[:start] + present[stop:] + present[start:stop] for start in range(stop))
