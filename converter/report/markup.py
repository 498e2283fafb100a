"""Builds HTML and SVG. Every string is escaped unless this module made it."""

from collections.abc import Iterable, Sequence
from html import escape

from midlevel_tosa.errors import Location


class Markup(str):
    """Text that is already HTML."""


def _text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return escape("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """A trailing underscore is dropped from an attribute's name."""
    listed = "".join(f' {key.rstrip("_")}="{_text(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>{''.join(map(_text, children))}</{name}>")


def table(head: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1, shown: int = 20) -> Markup:
    """The first `words` columns hold text, and the rest figures. Rows after `shown` are folded away."""

    def part(rows: Iterable[Sequence[object]]) -> Markup:
        lines = [line("th", head), *(line("td", row) for row in rows)]
        return tag("table", *lines)

    def line(kind: str, cells: Sequence[object]) -> Markup:
        made = (tag(kind, cell) if i < words else tag(kind, cell, class_="n") for i, cell in enumerate(cells))
        return Markup(tag("tr", *made) + "\n")

    rows = list(rows)
    if len(rows) <= shown + 5:
        return part(rows)
    return tag(
        "div", part(rows[:shown]), tag("details", tag("summary", f"{len(rows) - shown} more"), part(rows[shown:]))
    )


def bar(label: str, share: float, class_: str = "") -> Markup:
    return tag("div", label, class_=f"bar {class_}".strip(), style=f"--share:{100 * min(share, 1):.1f}%")


def short(name: str, most: int = 64) -> Markup:
    """Exporters' names differ at their ends. The whole shows on hovering."""
    return tag("span", name) if len(name) <= most else tag("span", "…" + name[1 - most :], title=name)


def layer(location: Location) -> Markup:
    if not location:
        return tag("span", "state, clocks and copies", class_="dim")
    return tag("span", short(location.name), " ", tag("span", location.kind, class_="dim"))
