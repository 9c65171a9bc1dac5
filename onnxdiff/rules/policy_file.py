"""Reads a policy file, and refuses whatever in it would otherwise be ignored."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from onnxdiff.errors import OnnxdiffError
from onnxdiff.rules.engine import all_rules, rules_named
from onnxdiff.rules.policy import Budgets, Policy, Settings, WaiverEntry
from onnxdiff.rules.report import Severity
from onnxdiff.runtime.options import OwnLevels, Tolerances
from onnxdiff.sources.names import printable
from onnxdiff.sources.settings import read_toml, tool_table
from onnxdiff.words import code, suggestion

_SECTIONS: dict[str, type[msgspec.Struct]] = {
    "": Settings,
    "budgets": Budgets,
    "waivers": WaiverEntry,
    "tolerances": Tolerances,
    **{f"tolerances.{key}": OwnLevels for key in Tolerances.__struct_encode_fields__},
}


def read_policy(path: str | os.PathLike[str]) -> Policy:
    document = read_toml(Path(path))
    try:
        if Path(path).name == "pyproject.toml" or list(document) == ["tool"]:
            if (table := tool_table(document)) is None:
                raise OnnxdiffError("has no [tool.onnxdiff] table")
            document = table
        settings = _converted(document)
        _require_known_names(settings)
    except OnnxdiffError as error:
        raise OnnxdiffError(f"{path}: {error}") from None
    return Policy(**msgspec.structs.asdict(settings), path=printable(Path(path).as_posix()))


def _converted(document: Any) -> Settings:
    if isinstance(document, dict) and isinstance(document.get("severity"), dict):
        document["severity"] = dict(_dotted(document["severity"]))
    try:
        return msgspec.convert(document, Settings)
    except msgspec.ValidationError as error:
        raise OnnxdiffError(_explained(str(error))) from None


def _dotted(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads the unquoted key `storage.weights-grew` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _explained(message: str) -> str:
    cause, _, place = message.partition(" - at `$.")
    place = place.removesuffix("`").removesuffix("[...]")
    where = f" in {code(place)}" if place else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        section = place.partition("[")[0]
        return f"there is no key {code(unknown[1])}{where}.{_nearest_key(unknown[1], section)}"
    if missing := re.fullmatch(r"Object missing required field (.*)", cause):
        return f"the key {missing[1]} is missing{where}."
    if invalid := re.fullmatch(r"Invalid enum value (.*)", cause):
        return f"{invalid[1]}{where} is not one of {', '.join(Severity)}."
    cause = cause.replace(" | null", "").replace("`object`", "a table")
    return f"{cause[0].lower()}{cause[1:]}{where}."


def _nearest_key(key: str, section: str) -> str:
    keys = {name: record.__struct_encode_fields__ for name, record in _SECTIONS.items()}
    for home in keys:
        if key in keys[home]:
            return f" It belongs {f'in {code(home)}' if home else 'above the first table'}."
    return suggestion(key, keys[section]) or f" The keys are {', '.join(keys[section])}."


def _require_known_names(settings: Settings) -> None:
    for name in [*settings.select, *settings.severity]:
        rules_named(name)
    ids = [rule.id for rule in all_rules()]
    for waiver in settings.waivers:
        if waiver.rule not in ids:
            nearest = rules_named(waiver.rule)[0].id
            raise OnnxdiffError(f"a waiver names one rule, such as {code(nearest)}, not a group.")
    require_known_targets(settings)


def require_known_targets(settings: Settings) -> None:
    for name in settings.targets:
        from onnxdiff.targets.table import target_named

        target_named(name)
