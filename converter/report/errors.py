"""Shows how far each layer's result is from the source runtime's."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from converter.report.markup import Markup, bar, short, table, tag

if TYPE_CHECKING:
    from converter.validation.divergence import LayerError

_DECADES = 8  # float32 rounding is about 1e-7


def section(verdict: str, errors: Sequence["LayerError"]) -> list[Markup]:
    parts = [tag("pre", verdict)]
    if not errors:
        return [*parts, tag("p", "No layer's result could be compared with the source runtime's.")]
    first = next((row for row, found in enumerate(errors) if found.frame), None)
    if first is not None:
        parts.append(
            tag("p", tag("b", f"The first to diverge is {errors[first].layer}, on frame {errors[first].frame}."))
        )
    note = (
        "Each layer's largest difference as a share of its peak, in the order in which the layers run. "
        f"The bars are logarithmic, from 1e-{_DECADES} to 1. A layer whose result either side cannot show is left out."
    )
    rows = [(short(found.layer, 90), _bar(found), found.frame or "") for found in errors]
    head = ["Layer", "Error", "First wrong frame"]
    return [*parts, tag("p", note), table(head, rows, shown=max(20, (first or 0) + 5))]


def _bar(found: "LayerError") -> Markup:
    if found.error is None:
        return bar("not finite", 1, "bad")
    share = max(1 + math.log10(found.error) / _DECADES, 0) if found.error else 0
    return bar(f"{found.error:.1e}" if found.error else "0", share, "bad" if found.frame else "")
