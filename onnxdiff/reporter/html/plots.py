"""Error by position in the model, on a logarithmic scale on which higher is worse."""

from collections.abc import Callable
from heapq import nlargest
from math import ceil, floor, inf, isfinite, isnan, log10
from typing import NamedTuple

from onnxdiff.differ.records import Agreement, WeightsDiff
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import tables
from onnxdiff.runtime.records import LayerError, RunResult
from onnxdiff.words import code, plural

HEIGHT = 200
_MOST_POINTS = 300
_LABELLED = 5
_TRIFLE = 0.01  # of the worst layer's harm: one that does less is not numbered
_SPAN = 7  # the most powers of ten on the axis
_MARKER_ROOM = 7.0  # percent of the width that a numbered marker covers on a phone


class Sample(NamedTuple):
    position: int
    level: float  # log10 of the relative error
    rank: float  # the highest are labelled, but not -inf
    name: str
    value: str
    is_fault: bool = False


class Point(NamedTuple):
    x: float  # percent
    y: float  # pixels
    sample: Sample


class Plot(NamedTuple):
    points: list[Point]
    markers: list[tuple[Point, float]]  # the worst first, each with the x of its number
    ticks: list[tuple[float, str]]
    notes: list[str]  # on what the picture does not show as it is


def weight_errors(weights: WeightsDiff) -> Plot | None:
    """Lossless changes are left out, as their 140 dB would flatten all others."""
    samples = []
    for position, tensor in enumerate(weights.tensors):
        is_fault = tensor.agreement is Agreement.UNEXPLAINED or tensor.fault is not None
        if is_fault or tensor.agreement is Agreement.EXPLAINED:
            level = -tables.fidelity(tensor) / 20
            value = ", ".join(filter(None, [figures.decibels(tensor.sqnr_db), tensor.fault]))
            name = " in ".join(map(code, filter(None, [tensor.base, tensor.layer])))
            rank = level + _SPAN * 10 * is_fault
            samples.append(Sample(position, level, rank, name, value, is_fault))
    return _plot(samples, len(weights.tensors), lambda level: f"{-20 * level + 0:g} dB", 0.5)


def activation_errors(run: RunResult) -> Plot | None:
    """The labelled layers are those that add most, since all that follow inherit their error."""
    is_attributed = any(layer.output_error for layer in run.layers)
    harms = [(x.output_error if is_attributed else x.added_error) or 0 for x in run.layers]
    least = _TRIFLE * max(filter(isfinite, harms), default=0)
    samples = [
        Sample(
            position,
            log10(layer.relative_error) if layer.relative_error else -inf,
            -inf if harm <= least else harm,
            code(layer.node or layer.tensor),
            _errors(layer),
        )
        for position, (layer, harm) in enumerate(zip(run.layers, harms, strict=True))
    ]
    return _plot(samples, len(samples), _power_of_ten, 1)


def _errors(layer: LayerError) -> str:
    total, added, felt = (
        figures.number(error, ".2g")
        for error in (layer.relative_error, layer.added_error, layer.output_error or None)
    )
    if not isfinite(layer.relative_error):
        return "its values are not finite"
    return f"error {total}; its own is {added}" + f", which makes {felt} at the outputs" * bool(
        felt
    )


def _power_of_ten(level: float) -> str:
    """The top of the axis can be beyond what a float holds."""
    return f"{10**level:g}" if abs(level) < 5 else f"1e{level:+03.0f}"


def _plot(
    samples: list[Sample], length: int, tick: Callable[[float], str], step: float
) -> Plot | None:
    exact = sum(sample.level == -inf for sample in samples)  # a logarithmic scale has no zero
    if not (samples := [sample for sample in samples if sample.level != -inf]):
        return None
    levels = [sample.level for sample in samples if isfinite(sample.level)] or [0]
    most, least = max(levels), max(min(levels), max(levels) - _SPAN)
    step *= ceil((most - least) / step / 6) or 1
    low, high = ceil(least / step) - 1, floor(most / step) + 1

    def y(level: float) -> float:
        """What is beyond the axis, or is not a number, stands at its end."""
        depth = 0 if isnan(level) else (high - level / step) / (high - low)
        return round(HEIGHT * min(max(depth, 0), 1), 1)

    def point(sample: Sample) -> Point:
        return Point(round(100 * (sample.position + 0.5) / length, 2), y(sample.level), sample)

    harmful = (sample for sample in samples if sample.rank != -inf)
    worst = nlargest(_LABELLED, harmful, key=lambda s: inf if isnan(s.rank) else s.rank)
    below = sum(sample.level < low * step for sample in samples)
    above = sum(not isfinite(sample.level) for sample in samples)
    is_thinned = len(samples) > _MOST_POINTS
    notes = {
        "A ring is a fault, or a change that no encoding explains": any(
            s.is_fault for s in samples
        ),
        f"Not drawn: {plural(exact, 'layer')} with no error": exact,
        f"The axis is cut: its bottom line holds {plural(below, 'smaller error')}": below,
        f"The top line holds {plural(above, 'layer')} with values that are not finite": above,
        "Of neighbouring layers, only the worst is drawn": is_thinned,
    }
    if is_thinned:
        ascending = sorted(samples, key=lambda sample: (sample.is_fault, sample.level))
        by_column = {sample.position * _MOST_POINTS // length: sample for sample in ascending}
        samples = sorted({*by_column.values(), *worst})
    ticks = [(y(index * step), tick(index * step)) for index in range(low, high + 1)]
    told = [f"{note}." for note, applies in notes.items() if applies]
    return Plot(list(map(point, samples)), _markers(list(map(point, worst))), ticks, told)


def _markers(points: list[Point]) -> list[tuple[Point, float]]:
    """Numbers stand in a row above the plot, moved apart where their points are close."""
    places: dict[Point, float] = {}
    left = -_MARKER_ROOM
    for index, point in enumerate(ordered := sorted(points)):
        last_fit = 100 - (len(ordered) - index - 0.5) * _MARKER_ROOM
        places[point] = left = min(max(point.x, left + _MARKER_ROOM), last_fit)
    return [(point, places[point]) for point in points]
