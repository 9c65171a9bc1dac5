"""The variants' quality against their size and latency. The bottom left is best."""

from collections.abc import Callable
from math import ceil, floor, isfinite, log10, nan
from os.path import commonprefix
from typing import NamedTuple

from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import variants
from onnxdiff.reporter.document import clipped
from onnxdiff.rules.report import Variant, VariantsReport
from onnxdiff.runtime.records import Measure

HEIGHT = 240
_MOST_DOTS = 16
_DECADES = 4  # of loss on the axis
_LINE = 14  # pixels
_LETTER = 2.3  # percent of the width, on a phone


class Dot(NamedTuple):
    x: float  # percent
    y: float  # pixels
    label_y: float
    label: str
    tooltip: str
    tone: str

    @property
    def is_labelled_left(self) -> bool:
        return self.x > 55


class Scatter(NamedTuple):
    title: str
    dots: list[Dot]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    left_out: int


def scatters(result: VariantsReport) -> list[Scatter]:
    """There are none without a run."""
    if not (shared := variants.qualities(result)):
        return []
    measure, values = shared
    rows = [row for row in result.variants if isfinite(values.get(row.name, nan))]
    known = [(result.baseline, 0.0), *((r, max(measure.loss(values[r.name]), 0)) for r in rows)]
    found = [
        _scatter(result, known, measure, "size", lambda row: row.size_bytes, _bytes),
        _scatter(result, known, measure, "latency", lambda row: row.latency_ms, figures.duration),
    ]
    return [scatter for scatter in found if scatter]


def _bytes(value: float) -> str:
    return figures.size(round(value)).replace(".0 ", " ")


def _scatter(
    result: VariantsReport,
    losses: list[tuple[Variant, float]],
    measure: Measure,
    name: str,
    cost_of: Callable[[Variant], float | None],
    written: Callable[[float], str],
) -> Scatter | None:
    """Loss is on a logarithmic scale, whose bottom line holds the base and all lesser loss."""
    placed = [(row, cost, loss) for row, loss in losses if (cost := cost_of(row))][:_MOST_DOTS]
    if len(placed) < 2:
        return None
    levels = [log10(loss) for _, _, loss in placed if loss] or [-2]
    high = floor(max(levels)) + 1
    low = max(ceil(min(levels)) - 2, high - _DECADES)
    most = max(cost for _, cost, _ in placed)
    step = _round_step(most / 4)
    right = step * ceil(most / step)

    def y(loss: float) -> float:
        return round(HEIGHT * min((high - log10(loss)) / (high - low), 1), 1) if loss else HEIGHT

    def value(loss: float) -> str:
        if measure is Measure.TOP1_AGREEMENT:
            return f"{100 - 100 * loss:.6g}%"
        return f"{1 - loss:.9g}" if measure.is_agreement else f"{loss:.2g}"

    short = _short_names([row.name for row in result.variants])
    dots = [
        Dot(
            x=round(100 * cost / right, 2),
            y=y(loss),
            label_y=y(loss),
            label=f"{short[row.name]}: {row.verdict}" if row.verdict else "base",
            tooltip=f"{row.name}: {written(cost)}, {measure} {value(loss)}",
            tone=row.verdict or "plain",
        )
        for row, cost, loss in placed
    ]
    y_ticks = [(y(10.0**level), value(10.0**level)) for level in range(low + 1, high + 1)]
    y_ticks.append((HEIGHT, ("\u2265" if measure.is_agreement else "\u2264") + value(10.0**low)))
    costs = [index * step for index in range(ceil(most / step) + 1)]
    x_ticks = [(100 * cost / right, written(cost) if cost else "0") for cost in costs]
    left_out = len(result.variants) + 1 - len(dots)
    return Scatter(f"{measure} against {name}", _apart(dots), x_ticks, y_ticks, left_out)


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _short_names(names: list[str]) -> dict[str, str]:
    """Without the words that all share, as `q4` for `onnx/model_q4.onnx`."""
    shared = commonprefix(names)  # noqa: RUF071 (by letter, as is wanted)
    start = max(map(shared.rfind, "/_-")) + 1
    stems = {name: name[start:].removesuffix(".onnx") for name in names}
    return {name: clipped(stem or name, 16) for name, stem in stems.items()}


def _apart(dots: list[Dot]) -> list[Dot]:
    """Moves each label up until it covers no label below it."""

    def span(dot: Dot) -> tuple[float, float]:
        width = (len(dot.label) + 2) * _LETTER
        return (dot.x - width, dot.x) if dot.is_labelled_left else (dot.x, dot.x + width)

    def collides(a: Dot, b: Dot) -> bool:
        is_level = abs(a.label_y - b.label_y) < _LINE - 1
        return is_level and span(a)[0] < span(b)[1] and span(b)[0] < span(a)[1]

    placed: list[Dot] = []
    for dot in sorted(dots, key=lambda dot: -dot.y):
        moved = dot._replace(label_y=min(dot.y, HEIGHT - _LINE / 2))
        while any(collides(moved, other) for other in placed):
            moved = moved._replace(label_y=moved.label_y - 2)
        placed.append(moved)
    return sorted(placed, key=lambda dot: dot.tone == "pass")  # on top of any in the same place
