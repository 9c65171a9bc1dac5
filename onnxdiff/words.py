"""Numbers and lists as a person would write them."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def code(name: str) -> str:
    """Marks a name or a command. Reports show text between backticks as code."""
    return "`" + name.replace("`", "'") + "`" if name else '""'


def listing(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """The first few distinct items, and how many more there are."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most:
        return f"{separator.join(distinct[: most - 1])} and {len(distinct) - most + 1:,} more"
    return separator.join(distinct)


def names(items: Iterable[str]) -> str:
    return listing(map(code, items))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known names, to follow one that says `name` is unknown."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(map(code, nearest))}?" if nearest else ""


def size(count: int) -> str:
    """A number of bytes in decimal units."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= factor * 0.99995:
            return f"{count / factor:,.1f} {unit}"
    return f"{count} B"


def dtype_name(onnx_name: str) -> str:
    return {"FLOAT": "float32", "DOUBLE": "float64"}.get(onnx_name) or onnx_name.lower()
