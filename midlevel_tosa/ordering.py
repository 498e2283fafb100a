"""Depth-first order, without recursion: models may be deeper than Python's stack."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def post_order(roots: Sequence[_Item], needs: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """Each item once, after those that it needs, of which the last is visited first. A cycle is cut where it closes."""
    order, seen = list[_Item](), set[_Item]()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        item, is_done = stack.pop()
        if is_done:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack += [(item, True), *((needed, False) for needed in needs(item))]
    return order
