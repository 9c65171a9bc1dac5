"""Key-by-key differences of small mappings: metadata, opsets and attributes."""

from collections.abc import Mapping
from typing import Any

import msgspec


class KeyChange(msgspec.Struct):
    """`before` is None for a key that was added, and `after` for one that was removed."""

    key: str
    before: Any
    after: Any


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[KeyChange]:
    keys = before.keys() ^ after.keys()
    old, new = ({key: side[key] for key in side if key not in keys} for side in (before, after))
    if old != new:
        from deepdiff import DeepDiff  # slow to import, and most pairs change no value

        options = {"threshold_to_diff_deeper": 0, "ignore_private_variables": False}
        found = DeepDiff(old, new, ignore_nan_inequality=True, view="tree", **options)  # type: ignore[arg-type]
        keys |= {level.path(output_format="list")[0] for kind in found.values() for level in kind}
    return [KeyChange(key, before.get(key), after.get(key)) for key in sorted(keys)]
