"""Shows what quantizing costs in each layer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from converter.report.markup import Markup, bar, short, table, tag

if TYPE_CHECKING:
    from converter.calibration.layer_errors import QuantizedLayer

_CLEAN_SNR, _POOR_SNR = 80, 10
_MUCH_SATURATION = 0.01


def section(layers: Sequence["QuantizedLayer"], caveat: str) -> list[Markup]:
    note = (
        "Each layer's signal-to-noise ratio against the float program, in the order in which the layers run. A longer "
        "bar is more noise. A layer inherits the noise before it, so look for where the ratio falls. Saturated is the "
        "share of elements that did not fit their range. A layer that only moves elements, or was folded into "
        f"another, may have no row. {caveat}"
    )
    rows = [
        (
            short(x.layer, 90),
            bar(f"{x.snr:.1f} dB", max(1 - x.snr / _CLEAN_SNR, 0), "bad" * (x.snr < _POOR_SNR)),
            x.input_bits or "",
            x.bits,
            bar(f"{100 * x.saturated:.2g}%", x.saturated, "bad" * (x.saturated > _MUCH_SATURATION)),
        )
        for x in layers
    ]
    head = ["Layer", "SNR", "Bits multiplied", "Bits of its result", "Saturated"]
    return [tag("p", note.strip()), table(head, rows, shown=100)]
