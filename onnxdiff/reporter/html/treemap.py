"""A treemap of the candidate's weight bytes: a frame for each module, with its tiles inside."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import squarify

from onnxdiff.differ.tiles import Tile
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import tables
from onnxdiff.reporter.document import Grid, visible
from onnxdiff.words import code, dtype_name, plural

_TITLE = 18  # pixels, as are those below
_LINE = 14
_LETTER = 6.7
_GAP = 2


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Patch(NamedTuple):
    box: Box
    dtype: str | None  # None for the title of a module
    lines: list[str]  # those that fit
    tooltip: str


def patches(layout: list[Tile], width: int, height: int) -> Iterator[Patch]:
    """Leaves out what would be under a pixel."""
    modules = _modules(layout)
    frames = _split(list(map(_bytes, modules.values())), Box(0, 0, width, height))
    for (module, tiles), frame in zip(modules.items(), frames, strict=True):
        inner = Box(frame.x, frame.y, frame.width - _GAP, frame.height - _GAP)
        if min(inner.width, inner.height) < 1:
            continue
        name, total = module or "others", figures.size(_bytes(tiles))
        if inner.height >= 2.2 * _TITLE and inner.width >= 50 and list(modules) != [None]:
            title = _fitting([f"{name} {total}", name], inner.width, cut=True)
            yield Patch(inner._replace(height=_TITLE), None, title, f"{name}: {total}")
            inner = inner._replace(y=inner.y + _TITLE, height=inner.height - _TITLE)
        for tile, box in zip(tiles, _split([t.size_bytes for t in tiles], inner), strict=True):
            if min(box.width, box.height) >= 1:
                yield _patch(tile, box)


def table(layout: list[Tile]) -> Grid:
    """The same facts, for searching and for a reader who cannot see the picture."""
    rows = []
    for module, tiles in _modules(layout).items():
        sizes: Counter[str] = Counter()
        for tile in tiles:
            sizes[dtype_name(tile.dtype)] += tile.size_bytes
        stored = ", ".join(f"{name} {figures.size(size)}" for name, size in sizes.most_common())
        count = figures.count(sum(tile.count for tile in tiles))
        rows.append(
            [code(module) if module else "others", stored, count, figures.size(sizes.total())]
        )
    return Grid(["Module", "Stored as", "Tensors", "Size"], rows, 2)


def dtypes(layout: list[Tile]) -> list[str]:
    return [dtype_name(tile.dtype) for tile in layout]


def _bytes(tiles: list[Tile]) -> int:
    return sum(tile.size_bytes for tile in tiles)


def _modules(layout: list[Tile]) -> dict[str | None, list[Tile]]:
    modules: dict[str | None, list[Tile]] = {}
    for tile in layout:
        modules.setdefault(tile.module, []).append(tile)
    return dict(sorted(modules.items(), key=lambda module: -_bytes(module[1])))


def _split(sizes: list[int], box: Box) -> list[Box]:
    # A speck is rounded up, since floats would leave it a negative width beside a giant.
    floor = sum(sizes) * 1e-7
    areas = squarify.normalize_sizes([max(size, floor) for size in sizes], box.width, box.height)
    return [Box(r["x"], r["y"], r["dx"], r["dy"]) for r in squarify.squarify(areas, *box)]


def _patch(tile: Tile, box: Box) -> Patch:
    dtype, size = dtype_name(tile.dtype), figures.size(tile.size_bytes)
    name = tile.tensor or plural(tile.count, "smaller tensor")
    lines = _fitting([f"{dtype} {size}", dtype], box.width)
    if lines and box.height >= 2 * _LINE + 8:
        lines = _fitting([tile.layer or name], box.width, cut=True) + lines
    place = tables.place(tile)
    tooltip = f"{name}{f' in {place}' if place else ''}: {dtype}, {size}"
    return Patch(box, dtype, lines if box.height >= _LINE + 4 else [], tooltip)


def _fitting(choices: list[str], width: float, cut: bool = False) -> list[str]:
    """The first choice that fits. With `cut`, a path's last steps will do, or else its end."""
    room, choices = int((width - 8) / _LETTER), list(map(visible, choices))
    if cut:
        path = choices[-1][-room:]
        choices += [f"\u2026{path[dot.end() :]}" for dot in re.finditer(r"[./](?=\D)", path)]
        choices += [f"\u2026{path[1:]}"] * (room >= 8)
    return [choice for choice in choices if len(choice) <= room][:1]
