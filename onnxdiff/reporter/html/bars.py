"""Bars of bytes by dtype. Horizontal positions are percentages, so that text keeps its size."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from onnxdiff.reporter.comparison import tables
from onnxdiff.rules.report import Report

FAMILIES = {
    "full": "float32 or wider",
    "half": "16-bit",
    "byte": "8-bit, or packed in bytes",
    "packed": "under 8 bits",
    "other": "other",
}


class Segment(NamedTuple):
    name: str
    size_bytes: int
    x: float
    width: float


def family(dtype: str) -> str:
    """The precision that gives a dtype, such as "uint8", its colour and pattern."""
    found = re.search(r"(float|int)(\d+)", dtype)
    if found is None:
        return "other"
    if (bits := int(found[2])) > 16:
        return "full" if found[1] == "float" else "other"
    return "half" if bits == 16 else "byte" if bits == 8 else "packed"


def legend(dtypes: Iterable[str]) -> dict[str, str]:
    used = set(map(family, dtypes))
    return {key: text for key, text in FAMILIES.items() if key in used}


def stacks(report: Report) -> tuple[list[Segment], list[Segment]]:
    """The base and the candidate, on one scale."""
    order = list(FAMILIES)
    parts = sorted(tables.size_parts(report), key=lambda part: order.index(family(part.name)))
    sides = [[(part.name, size) for part in parts if (size := getattr(part, side)) > 0]
             for side in ("before", "after")]  # fmt: skip
    scale = 100 / max(1, *(sum(size for _, size in side) for side in sides))
    return _stack(sides[0], scale), _stack(sides[1], scale)


def _stack(parts: list[tuple[str, int]], scale: float) -> list[Segment]:
    segments, x = [], 0.0
    for name, size in parts:
        segments.append(Segment(name, size, x, size * scale))
        x += size * scale
    return segments
