"""Turns arguments into their declared types, without pydantic where it has nothing to check.

typer imports pydantic to validate them, which would add a third to a small comparison.
"""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any


def convert_plainly(parameter: Any) -> None:
    """Text, paths and valid choices are converted here. typer does the rest, and every message."""
    kind, validated = parameter.type_descriptor.item_type, parameter.process_value
    is_plain = kind in (str, Path) or (isinstance(kind, type) and issubclass(kind, StrEnum))

    def converted(context: Any, value: Any) -> Any:
        if value is None and not parameter.required:
            return None
        if is_plain and value and not parameter.callback:
            with suppress(ValueError):
                return kind(value) if isinstance(value, str) else [*map(kind, value)]
        return validated(context, value)

    parameter.process_value = converted
