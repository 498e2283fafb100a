"""The chart: each side's speed over the usual runtime's, as dots on a logarithmic axis."""

import math
from collections.abc import Mapping
from html import escape

_COLOURS = {"C": "#0072b2", "LLVM": "#56b4e9", "IREE": "#d55e00", "tract": "#009e73", "emx-onnx-cgen": "#cc79a7"}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 780, 240, 750, 40, 20


def draw(speedups: Mapping[str, Mapping[str, float]], processor: str) -> str:
    """`speedups` has each side's ratio for each model."""
    powers = [math.log10(ratio) for row in speedups.values() for ratio in row.values()]
    low, high = math.floor(min([-1, *powers])), max([1, *powers]) + 0.1
    caption = f"Speed over onnxruntime or LiteRT on {processor}; left of 1x is slower"
    bottom = _TOP + _ROW * len(speedups)

    def x(power: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * (power - low) / (high - low))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 48}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<rect x="{_LEFT}" y="{_TOP}" width="{x(0) - _LEFT}" height="{bottom - _TOP}" fill="#f4f4f4"/>',
        _text((_LEFT + _RIGHT) // 2, bottom + 38, caption, "middle"),
    ]
    for index, side in enumerate(_COLOURS):
        left = _LEFT + 100 * index
        parts += [_mark(side, left, 18), _text(left + 10, 22, f"Ours, {side}" if index < 2 else side, "start")]
    for power in range(low, math.floor(high) + 1):
        parts.append(f'<path d="M{x(power)} {_TOP}V{bottom}" stroke="{"#ccc" if power else "#000"}"/>')
        parts.append(_text(x(power), bottom + 16, f"{10.0**power:g}x", "middle"))
    for index, (title, row) in enumerate(speedups.items()):
        y = _TOP + _ROW * index + _ROW // 2
        parts += [_text(_LEFT - 10, y + 4, title, "end"), f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#e4e4e4"/>']
        parts += [_mark(side, x(math.log10(row[side])), y) for side in _COLOURS if side in row]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _mark(side: str, x: int, y: int) -> str:
    """Our two back ends often coincide, so one dot is the smaller."""
    if radius := {"C": 6, "LLVM": 3.5}.get(side):
        return f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{_COLOURS[side]}"/>'
    return f'<path d="M{x - 5} {y}l5 -5l5 5l-5 5z" fill="{_COLOURS[side]}"/>'
