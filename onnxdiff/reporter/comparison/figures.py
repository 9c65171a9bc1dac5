"""Numbers as a report writes them."""

from math import floor, isfinite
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
    return Figure("" if value is None else f"{value:{form}}{unit}", value)


def decibels(value: float | None) -> Figure:
    return number(value if value is not None and isfinite(value) else None, ".1f", " dB")


def duration(milliseconds: float) -> Figure:
    text = f"{milliseconds / 1000:,.2f} s" if milliseconds >= 999.5 else f"{milliseconds:.3g} ms"
    return Figure(text, milliseconds)


def share(fraction: float) -> str:
    """Rounds down, since 100% must mean everything."""
    return "<0.1%" if 0 < fraction < 0.001 else f"{floor(fraction * 1000 + 1e-9) / 10:g}%"


def growth(before: float, after: float) -> str:
    """Such as "-75%" or "x3.9"."""
    if before == after:
        return "0%"
    if not before or not isfinite(ratio := after / before):
        return "new"
    if ratio >= 3:
        return f"x{ratio:,.1f}"
    percent = (ratio - 1) * 100
    if abs(percent) < 0.05:
        return "within 0.1%"
    return f"{percent:+.0f}%" if percent >= 9.95 or -99.5 < percent <= -9.95 else f"{percent:+.1f}%"


def change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def total_change(before: int, after: int) -> str:
    if size(before) == size(after):
        return f"still {size(after)}"
    return f"{size(before)} -> {size(after)} ({growth(before, after)})"
