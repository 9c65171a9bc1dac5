"""A few nodes as a drawing, in rows from top to bottom."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from onnxdiff.differ.records import SketchNode
from onnxdiff.reporter.document import clipped, visible

NODE_HEIGHT = 20
_MOST_NODES = 40
_ROW = 34  # pixels, as are those below
_LETTER = 6.7
_GAP = 8

type _Slot = tuple[int, int]  # a node and a row: the node itself, or its value passing through


class Shape(NamedTuple):
    x: float  # of its middle
    y: int
    width: float
    label: str


class Drawing(NamedTuple):
    width: float
    height: int
    nodes: list[Shape]
    edges: list[str]  # SVG paths


def draw(nodes: list[SketchNode]) -> Drawing | None:
    if not 0 < len(nodes) <= _MOST_NODES:
        return None
    inputs = [sorted({i for i in node.inputs if 0 <= i < at}) for at, node in enumerate(nodes)]
    rows = _rows(inputs)
    above: dict[_Slot, list[_Slot]] = {}
    for node, sources in enumerate(inputs):
        above[node, rows[node]] = [(source, rows[node] - 1) for source in sources]
        for source in sources:
            for row in range(rows[source] + 1, rows[node]):
                above[source, row] = [(source, row - 1)]
    labels = [clipped(visible(node.op.rpartition("::")[2]), 28) for node in nodes]
    widths = {(node, rows[node]): len(labels[node]) * _LETTER + 14 for node in range(len(nodes))}
    xs = _columns(above, widths)
    left = min(x - widths.get(slot, 0) / 2 for slot, x in xs.items()) - 1
    xs = {slot: round(x - left, 1) for slot, x in xs.items()}
    edges = []
    for slot, sources_above in above.items():
        top = slot[1] * _ROW + 1
        start, middle = top - _ROW + NODE_HEIGHT, top - (_ROW - NODE_HEIGHT) // 2
        onward = "" if slot in widths else f"v{NODE_HEIGHT}"
        for x in (xs[source] for source in sources_above):
            edges.append(f"M{x} {start}C{x} {middle} {xs[slot]} {middle} {xs[slot]} {top}{onward}")
    shapes = [Shape(xs[slot], slot[1] * _ROW + 1, widths[slot], labels[slot[0]]) for slot in widths]
    width = max(x + widths.get(slot, 0) / 2 for slot, x in xs.items()) + 1
    return Drawing(round(width, 1), max(rows) * _ROW + NODE_HEIGHT + 2, shapes, edges)


def _rows(inputs: list[list[int]]) -> list[int]:
    """Each node stands just above its first reader."""
    rows: list[int] = []
    for sources in inputs:
        rows.append(1 + max((rows[source] for source in sources), default=-1))
    for node in reversed(range(len(inputs))):
        readers = [rows[reader] for reader, sources in enumerate(inputs) if node in sources]
        rows[node] = min(readers, default=rows[node] + 1) - 1
    return rows


def _columns(above: dict[_Slot, list[_Slot]], widths: dict[_Slot, float]) -> dict[_Slot, float]:
    """Each row is centred, in the order of what feeds it, so that few edges cross."""
    by_row, xs = defaultdict[int, list[_Slot]](list), dict[_Slot, float]()
    for slot in above:
        by_row[slot[1]].append(slot)
    for _, slots in sorted(by_row.items()):
        slots.sort(key=lambda slot: fmean([xs[source] for source in above[slot]] or [1e6]))
        x = -(sum(widths.get(slot, 0) + _GAP for slot in slots) - _GAP) / 2
        for slot in slots:
            xs[slot] = x + widths.get(slot, 0) / 2
            x += widths.get(slot, 0) + _GAP
    return xs
