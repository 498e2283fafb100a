"""Draws the arena: when each buffer lives, and where."""

from codegen.program import Program
from converter.report.markup import Markup, short, table, tag

_WIDTH, _HEIGHT, _LEFT, _TOP = 1000, 320, 76, 22
_LETTER = 6.6  # pixels


def section(program: Program) -> list[Markup]:
    if not program.arena:
        return [tag("p", "The step needs no temporary buffer.")]
    size = max(item.offset + item.nbytes for item in program.arena) or 1
    begin, end = min(item.first for item in program.arena), max(item.last for item in program.arena) + 2
    across, up, peak = _WIDTH / (end - begin), _HEIGHT / size, program.arena_peak
    shapes = []
    for quarter in range(5):
        y = _TOP + _HEIGHT * (1 - quarter / 4)
        shapes.append(tag("path", d=f"M{_LEFT} {y}h{_WIDTH}", class_="grid"))
        shapes.append(tag("text", f"{size * quarter // 4:,} B", x=_LEFT - 6, y=y + 4, class_="axis end"))
    at_peak = set(peak)
    for item in program.arena:
        x, y = _LEFT + (item.first - begin) * across, _TOP + _HEIGHT - (item.offset + item.nbytes) * up
        width, height = (item.last + 2 - item.first) * across, max(item.nbytes * up, 1.0)
        hint = tag("title", f"{item.layer or 'a copy'}: {item.role}, {item.nbytes:,} B at offset {item.offset:,}")
        kind = f"{item.role} peak" if item in at_peak else item.role
        shapes.append(tag("rect", hint, x=x, y=y, width=width, height=height, class_=kind))
        name, room = item.layer.removeprefix("layer "), int(width / _LETTER) - 1
        if height >= 14 and room >= min(len(name), 16):
            name = name if len(name) <= room else "…" + name[1 - room :]
            shapes.append(tag("text", name, x=x + 4, y=y + height / 2 + 4, class_="label"))
    shapes.append(tag("text", "the step, in program order →", x=_LEFT, y=_TOP + _HEIGHT + 18, class_="axis"))
    rows = [
        (short(item.layer or "a copy", 90), item.role, f"{item.nbytes:,}")
        for item in sorted(peak, key=lambda i: -i.nbytes)
    ]
    return [
        tag(
            "p",
            f"{len(program.arena):,} buffers share {program.scratch_bytes:,} B of scratch. Each box is one, from its "
            "first use to its last; point at it for its name. Results are blue, and kernels' workspaces grey. "
            "Orange ones are alive when the arena is fullest, and are listed below.",
        ),
        tag("svg", *shapes, viewBox=f"0 0 {_LEFT + _WIDTH + 4} {_TOP + _HEIGHT + 26}", class_="arena"),
        table(["Alive at the peak", "Role", "Bytes"], rows, words=2, shown=8),
    ]
