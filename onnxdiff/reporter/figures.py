"""Numbers as a report writes them."""

from math import inf, isfinite
from typing import Self

from onnxdiff import words


class Figure(str):
    """Text that remembers its number, so that a page can sort by it."""

    value: float | None

    def __new__(cls, text: str, value: float | None) -> Self:
        figure = super().__new__(cls, text)
        figure.value = value
        return figure


def count(value: int) -> Figure:
    return Figure(f"{value:,}", value)


def count_change(value: int) -> Figure:
    return Figure(f"{value:+,}" if value else "0", value)


def size(value: int) -> Figure:
    return Figure(words.size(value), value)


def size_change(value: int) -> Figure:
    return Figure("+" * (value > 0) + words.size(value) if value else "0", value)


def number(value: float | None, form: str = ".3g", unit: str = "") -> Figure:
    """Empty for what was not measured."""
    if value is not None and not isfinite(value):
        return Figure("not finite", inf)
    if value is not None and form.endswith("g") and 99.5 <= value < 1e6:  # not as 2.7e+02
        form = ",.0f"
    return Figure("" if value is None else f"{value:{form}}{unit}", value)


def decibels(value: float | None) -> Figure:
    return number(value if value is not None and isfinite(value) else None, ".1f", " dB")


def duration(milliseconds: float) -> Figure:
    text = f"{milliseconds / 1000:,.2f} s" if milliseconds >= 999.5 else f"{milliseconds:.3g} ms"
    return Figure(text, milliseconds)


def amount(value: int) -> Figure:
    """Such as "4.09 G"."""
    for unit, factor in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= factor * 0.9995:
            return Figure(f"{value / factor:,.3g} {unit}", value)
    return count(value)


def share(fraction: float) -> Figure:
    """Never rounded to 100%, which must mean everything, or to 0%."""
    if 0 < fraction < 0.001:
        return Figure("<0.1%", fraction)
    return Figure(
        f"{round(100 * (min(fraction, 0.999) if fraction < 1 else fraction), 1):g}%", fraction
    )


def part(value: int, whole: int) -> Figure:
    return share(value / whole) if whole else number(None)


def cosine(value: float) -> Figure:
    """Never rounded up to the level that it misses."""
    rounded = round(value, 4)
    is_level = value < rounded < 1 and rounded == round(rounded, 3)
    return Figure(number(rounded - 1e-4 if is_level else value, ".4f"), value)


def growth(before: float, after: float) -> Figure:
    """Such as "-75%" or "x3.9"."""
    return Figure(_growth(before, after), after / before if before else None)


def _growth(before: float, after: float) -> str:
    if before == after:
        return "0%"
    if not before or not isfinite(ratio := after / before):
        return "new"
    if not after:
        return "-100%"
    if ratio >= 3:
        return f"x{ratio:,.1f}"
    percent = (ratio - 1) * 100
    if abs(percent) < 0.05:
        return "within 0.1%"
    return f"{percent:+.0f}%" if percent >= 9.95 or -99.5 < percent <= -9.95 else f"{percent:+.1f}%"


def change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def total_change(before: int, after: int, missing: int = 0) -> str:
    """A file that lacks its data is no saving, so it gets no percentage."""
    if missing:
        return f"{size(before)} -> {size(after)} ({size(missing)} of data missing)"
    if size(before) == size(after):
        return f"still {size(after)}"
    return f"{size(before)} -> {size(after)} ({growth(before, after)})"
