"""A graph as DOT, Mermaid or SVG, coloured by state. The SVG needs no Graphviz."""

import graphlib
import html
import itertools
import re
import statistics
from dataclasses import dataclass

Edges = list[tuple[str, str]]
"""From the name of what is needed to the name of what needs it."""

_COLOURS = {
    "up to date": "#c9e8c9",
    "done": "#c9e8c9",
    **dict.fromkeys(("stale", "out of date"), "#ffd591"),
    "waiting": "#fff3c4",
    "input": "#dde7f3",
    **dict.fromkeys(("failed", "missing", "broken"), "#f5b1ad"),
}
_OTHER = "#e6e6e6"
_CHARACTER, _LINE, _GAP, _ROW_GAP, _MARGIN = 7.3, 16, 18, 38, 12


@dataclass(frozen=True)
class Box:
    name: str
    label: str
    """May have several lines."""
    state: str

    @property
    def colour(self) -> str:
        return _COLOURS.get(self.state, _OTHER)


def dot(boxes: list[Box], edges: Edges) -> str:
    ids = {box.name: f"n{index}" for index, box in enumerate(boxes)}
    lines = ["digraph greenpipe {", '  node [shape=box, style="rounded,filled", fontname="Helvetica"];']
    for box in boxes:
        label = re.sub(r'["\\]', r"\\\g<0>", box.label).replace("&", "&amp;").replace("\n", r"\n")
        lines.append(f'  {ids[box.name]} [label="{label}", fillcolor="{box.colour}", tooltip="{box.state}"];')
    return "\n".join([*lines, *(f"  {ids[start]} -> {ids[end]};" for start, end in edges), "}", ""])


def mermaid(boxes: list[Box], edges: Edges) -> str:
    ids = {box.name: f"n{index}" for index, box in enumerate(boxes)}
    lines = ["flowchart TD"]
    for box in boxes:
        label = re.sub(r"[^\w\s.,=/:+-]", lambda found: f"#{ord(found[0])};", box.label).replace("\n", "<br>")
        lines.append(f'  {ids[box.name]}["{label}"]:::{box.state.replace(" ", "_")}')
    lines += [f"  {ids[start]} --> {ids[end]}" for start, end in edges]
    colours = {box.state.replace(" ", "_"): box.colour for box in boxes}
    return "\n".join([*lines, *(f"  classDef {state} fill:{fill},color:#000" for state, fill in colours.items()), ""])


def _depths(boxes: list[Box], edges: Edges) -> dict[str, int]:
    """Give each box a row, counted from the top. Families can need each other in a loop; such edges are cut."""
    above: dict[str, set[str]] = {box.name: set() for box in boxes}
    for start, end in edges:
        above[end].add(start)
    while True:
        try:
            order = list(graphlib.TopologicalSorter(above).static_order())
            break
        except graphlib.CycleError as loop:
            above[loop.args[1][1]].discard(loop.args[1][0])
    depth: dict[str, int] = {}
    for name in order:
        depth[name] = max((depth[other] + 1 for other in above[name]), default=0)
    lowest: dict[str, int] = {}
    for name in reversed(order):  # a box sits right above the first that needs it
        depth[name] = lowest.get(name, depth[name])
        for other in above[name]:
            lowest[other] = min(lowest.get(other, depth[name]), depth[name] - 1)
    return depth


def _layout(widths: dict[str, float], depth: dict[str, int], paths: list[list[str]]) -> dict[str, float]:
    """Place each box's centre near the mean of its neighbours, and clear of the next box in its row."""
    rows = [list(names) for _, names in itertools.groupby(sorted(depth, key=depth.__getitem__), depth.__getitem__)]
    neighbours: dict[tuple[str, int], list[str]] = {}
    for start, end in (pair for path in paths for pair in itertools.pairwise(path)):
        neighbours.setdefault((end, 1), []).append(start)
        neighbours.setdefault((start, -1), []).append(end)
    centre = dict.fromkeys(depth, 0.0)
    for direction in (1, -1, 1, -1, 1):
        for row in rows[::direction]:
            wish = {
                name: statistics.fmean(map(centre.__getitem__, neighbours.get((name, direction), [name])))
                for name in row
            }
            row.sort(key=wish.__getitem__)
            edge = float("-inf")
            for name in row:
                centre[name] = max(wish[name], edge + widths[name] / 2)
                edge = centre[name] + widths[name] / 2 + _GAP
            drift = statistics.fmean(centre[name] - wish[name] for name in row)
            centre.update({name: centre[name] - drift for name in row})
    left = min((centre[name] - widths[name] / 2 for name in centre), default=0)
    return {name: place - left + _MARGIN for name, place in centre.items()}


def svg(boxes: list[Box], edges: Edges) -> str:
    depth = _depths(boxes, edges)
    widths = {box.name: _CHARACTER * max(map(len, box.label.split("\n"))) + 20 for box in boxes}
    paths = []
    for start, end in (edge for edge in edges if edge[0] != edge[1]):
        # An edge keeps a place in each row that it crosses, shared with the others that go to the same box.
        through = {f"\0{end}\0{row}": row for row in range(depth[start] + 1, depth[end])}
        depth |= through
        widths |= dict.fromkeys(through, 0.0)
        paths.append([start, *through, end])
    centre = _layout(widths, depth, paths)
    tall = _LINE * max((box.label.count("\n") + 1 for box in boxes), default=1) + 12
    top = {name: _MARGIN + row * (tall + _ROW_GAP) for name, row in depth.items()}
    parts = []
    for path in paths:
        x, y = centre[path[0]], top[path[0]] + tall
        route = f"M{x:.0f} {y}"
        for name in path[1:]:
            middle, x_next = (y + top[name]) / 2, centre[name]
            end_y = top[name] if name == path[-1] else top[name] + tall
            route += f"C{x:.0f} {middle} {x_next:.0f} {middle} {x_next:.0f} {top[name] - 6}V{end_y}"
            x, y = x_next, top[name] + tall
        parts.append(f'<path d="{route}" fill="none" stroke="#777" marker-end="url(#arrow)"/>')
    for box in boxes:
        x, y, width = centre[box.name], top[box.name], widths[box.name]
        lines = re.sub(r"[\x00-\x09\x0b-\x1f]", " ", box.label).split("\n")
        first = y + (tall - _LINE * len(lines)) / 2 + 12
        place = f'x="{x - width / 2:.0f}" y="{y}" width="{width:.0f}" height="{tall}"'
        parts.append(f'<rect {place} rx="6" fill="{box.colour}" stroke="#555"/>')
        for index, line in enumerate(lines):
            style = 'font-weight="bold"' if index == 0 else 'fill="#333"'
            parts.append(
                f'<text x="{x:.0f}" y="{first + _LINE * index}" text-anchor="middle" {style}>{html.escape(line)}</text>'
            )
    x, bottom = float(_MARGIN), max(top.values(), default=0) + tall + 20
    for state, colour in {box.state: box.colour for box in boxes}.items():
        parts.append(f'<rect x="{x:.0f}" y="{bottom}" width="12" height="12" fill="{colour}" stroke="#555"/>')
        parts.append(f'<text x="{x + 17:.0f}" y="{bottom + 11}">{html.escape(state)}</text>')
        x += 35 + _CHARACTER * len(state)
    width = round(max([x, *(centre[name] + widths[name] / 2 + _MARGIN for name in centre)]))
    height = bottom + 12 + _MARGIN
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"',
        ' font-family="DejaVu Sans Mono, Menlo, monospace" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<marker id="arrow" markerWidth="7" markerHeight="6" refX="7" refY="3" orient="auto">',
        '<path d="M0 0L7 3L0 6z" fill="#777"/></marker>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
