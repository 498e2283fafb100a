"""Draws the graph with one row for each node and its edges in lanes beside them, which stays legible at any size."""

from collections.abc import Mapping, Sequence

from converter.report.dataflow import DataflowNode
from converter.report.markup import Markup, layer, tag
from reactive.machine import Guard

_ROW, _LANE, _MOST_WIDTH = 24, 14, 420  # pixels


def draw(nodes: Sequence[DataflowNode], colours: Mapping[Guard, str], clocks: Mapping[Guard, str]) -> Markup:
    rows = {node: row for row, node in enumerate(nodes)}
    readers: dict[tuple[DataflowNode, bool], list[int]] = {}
    for node in nodes:
        for source in node.sources:
            readers.setdefault((source, node.role == "state"), []).append(rows[node])
    # Lane 0 holds the nodes, and the edges between neighbours. Short edges get the nearest lanes.
    lanes: list[set[int]] = []
    routes = []
    for (source, stores), ends in sorted(readers.items(), key=lambda item: _span(rows[item[0][0]], item[1])):
        start = rows[source]
        if start + 1 in ends:
            routes.append((source, stores, 0, [start + 1]))
        if far := [end for end in ends if end != start + 1]:
            gaps = set(range(min(start, *far), max(start, *far)))
            lane = next((i for i, taken in enumerate(lanes) if taken.isdisjoint(gaps)), len(lanes))
            lanes += [set()] * (lane == len(lanes))
            lanes[lane] |= gaps
            routes.append((source, stores, lane + 1, far))
    pitch = min(_LANE, _MOST_WIDTH / (len(lanes) + 1))
    x = round(pitch * len(lanes)) + 12
    edges = [
        tag(
            "path",
            d="".join(_edge(x, lane * pitch, rows[source], end) for end in ends),
            stroke=colours[source.guard],
            class_="edge store" if stores else "edge",
        )
        for source, stores, lane, ends in routes
    ]
    marks = [_mark(node, x, _y(row), colours[node.guard]) for node, row in rows.items()]
    labels = [
        tag(
            "div",
            layer(node.location),
            tag("code", f"{node.type.dtype}{list(node.type.shape)}"),
            tag("span", clocks[node.guard] if len(clocks) > 1 else "", style=f"color:{colours[node.guard]}"),
            class_=f"node {node.role}",
        )
        for node in nodes
    ]
    picture = tag("svg", *edges, *marks, width=x + 14, height=_ROW * len(nodes))
    return tag("div", picture, tag("div", *labels, class_="labels"), class_="graph")


def _span(start: int, ends: list[int]) -> int:
    return max(start, *ends) - min(start, *ends)


def _y(row: int) -> int:
    return _ROW * row + _ROW // 2


def _edge(x: int, reach: float, start: int, end: int) -> str:
    top, bottom, lane = _y(start), _y(end), f"{x - reach:.1f}"
    turn = 10 if bottom > top else -10
    return f"M{x} {top}Q{lane} {top} {lane} {top + turn}V{bottom - turn}Q{lane} {bottom} {x} {bottom}"


def _mark(node: DataflowNode, x: int, y: int, colour: str) -> Markup:
    if node.role == "layer":
        return tag("circle", cx=x, cy=y, r=5, fill=colour)
    if node.role == "state":
        return tag("rect", x=x - 5, y=y - 5, width=10, height=10, stroke=colour, class_="slot")
    return tag("path", d=f"M{x - 7} {y - 5}h14l-7 12z", fill=colour)
