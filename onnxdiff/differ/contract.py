"""What changed in the inputs and outputs, as a caller feels it."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Literal

import msgspec

from onnxdiff.inspection.ports import Dim, Port
from onnxdiff.inspection.profile import Profile

type Side = Literal["input", "overridable input", "output"]


class Change(StrEnum):
    REMOVED = "removed"
    ADDED = "added"
    RENAMED = "renamed"
    MOVED = "moved"
    REQUIRED = "now required"
    OPTIONAL = "now optional"
    DTYPE = "dtype changed"
    RANK = "rank changed"
    RANK_STATED = "rank now stated"
    FROZEN = "axis frozen"
    RESIZED = "size changed"
    TIED = "axes tied"
    WIDENED = "widened"
    STATED = "size now stated"
    RELABELLED = "symbol renamed"


class PortDiff(msgspec.Struct):
    """One port in both models. `axes` are those whose size or symbol differs."""

    side: Side
    base: Port | None
    candidate: Port | None
    changes: list[Change] = []
    axes: list[int] = []

    @property
    def name(self) -> str:
        return next(port.name for port in (self.base, self.candidate) if port)


def compare(base: Profile, candidate: Profile) -> list[PortDiff]:
    inputs = _inputs(base, candidate)
    outputs = _paired("output", base.outputs, candidate.outputs)
    _mark_moves(inputs, base.inputs, candidate.inputs)
    _mark_moves(outputs, base.outputs, candidate.outputs)
    fed_as: dict[str, str] = {}  # each input symbol of the candidate, and its name in the base
    for diff in inputs + outputs:
        if diff.base and diff.candidate:
            _compare_types(diff, diff.base, diff.candidate, fed_as)
    return inputs + outputs


def _inputs(base: Profile, candidate: Profile) -> list[PortDiff]:
    old = {port.name: port for port in base.overridable_inputs}
    new = {port.name: port for port in candidate.overridable_inputs}
    relaxed = [
        PortDiff("input", port, new.pop(port.name), [Change.OPTIONAL])
        for port in base.inputs
        if port.name in new
    ]
    required = [
        PortDiff("input", old.pop(port.name), port, [Change.REQUIRED])
        for port in candidate.inputs
        if port.name in old
    ]
    crossed = {diff.name for diff in relaxed + required}
    before, after = ([p for p in m.inputs if p.name not in crossed] for m in (base, candidate))
    defaults = _paired("overridable input", list(old.values()), list(new.values()))
    return _paired("input", before, after) + relaxed + required + defaults


def _paired(side: Side, before: list[Port], after: list[Port]) -> list[PortDiff]:
    """By name. A port that vanishes where a new one appears was renamed."""
    by_name, known = dict(zip(_keys(after), after, strict=True)), dict.fromkeys(_keys(before))
    fresh = {index: by_name[key] for index, key in enumerate(by_name) if key not in known}
    diffs = []
    for index, (key, port) in enumerate(zip(known, before, strict=True)):
        if key in by_name:
            diffs.append(PortDiff(side, port, by_name[key]))
        elif index in fresh and side != "overridable input":
            diffs.append(PortDiff(side, port, fresh.pop(index), [Change.RENAMED]))
        else:
            diffs.append(PortDiff(side, port, None, [Change.REMOVED]))
    return diffs + [PortDiff(side, None, port, [Change.ADDED]) for port in fresh.values()]


def _keys(ports: list[Port]) -> Iterator[tuple[str, int]]:
    """An output can be listed twice, and callers then get it twice."""
    seen: Counter[str] = Counter()
    for port in ports:
        seen[port.name] += 1
        yield port.name, seen[port.name]


def _mark_moves(diffs: list[PortDiff], before: list[Port], after: list[Port]) -> None:
    """A port that shifts only because an earlier one left has not moved: that is one cause."""
    old, new = set(before), set(after)
    kept = [(d, d.candidate) for d in diffs if d.base in old and d.candidate and d.candidate in new]
    newly_required = {d.candidate for d in diffs if d.side == "input" and d.base not in old}
    order = [p for p in dict.fromkeys(after) if p not in newly_required or p.is_optional]
    position = {port: index for index, port in enumerate(order)}
    for index, port in enumerate(dict.fromkeys(port for _, port in kept)):
        if position[port] != index:
            position[port] = -1
    for diff, port in kept:
        if position[port] < 0:
            diff.changes.append(Change.MOVED)


def _compare_types(diff: PortDiff, old: Port, new: Port, fed_as: dict[str, str]) -> None:
    changes = []
    if diff.side == "input" and new.dtype == f"optional({old.dtype})":
        changes.append(Change.OPTIONAL)
    elif diff.side == "input" and old.dtype == f"optional({new.dtype})":
        changes.append(Change.REQUIRED)
    elif old.dtype != new.dtype and not _is_untyped_output(diff.side, old, new):
        changes.append(Change.DTYPE)
    if old.shape is None or new.shape is None:
        if old.shape != new.shape:
            stated = Change.STATED if diff.side == "output" else Change.RANK_STATED
            changes.append(Change.WIDENED if new.shape is None else stated)
    elif len(old.shape) != len(new.shape):
        changes.append(Change.RANK)
    else:
        for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
            found = list(_axis_changes(diff.side, was, now, fed_as))
            changes += found
            diff.axes += [axis] if found else []
    diff.changes += dict.fromkeys(changes)


def _is_untyped_output(side: Side, old: Port, new: Port) -> bool:
    return side == "output" and "UNDEFINED" in (old.dtype, new.dtype)


def _axis_changes(side: Side, was: Dim, now: Dim, fed_as: dict[str, str]) -> Iterator[Change]:
    is_symbolic = isinstance(was, str) and isinstance(now, str)
    if side != "output" and is_symbolic:
        fed_as.setdefault(str(now), str(was))
    follows_an_input = side != "output" or was in fed_as.values()
    if is_symbolic and follows_an_input and fed_as.get(str(now), was) != was:
        yield Change.TIED
    elif was == now:
        return
    elif isinstance(was, int):
        yield Change.RESIZED if isinstance(now, int) else Change.WIDENED
    elif not isinstance(now, int):
        yield Change.RELABELLED
    elif follows_an_input:
        yield Change.FROZEN
    else:
        yield Change.STATED


def accepted_by_both(diffs: list[PortDiff]) -> list[Port]:
    """The base's inputs, with each axis fixed that the candidate declares fixed."""
    shapes = {}
    for diff in diffs:
        if diff.base and diff.side == "input":
            old, new = diff.base.shape, diff.candidate.shape if diff.candidate else None
            old = new if old is None else old
            shapes[diff.base] = old, new if old and new and len(old) == len(new) else old
    dims = [zip(old or (), new or (), strict=True) for old, new in shapes.values()]
    fixed = {a: b for pairs in dims for a, b in pairs if isinstance(a, str) and isinstance(b, int)}
    ports = []
    for port, (old, new) in shapes.items():
        pairs = zip(old or (), new or (), strict=True)
        shape = tuple(
            b if a is None else fixed.get(a, a) if isinstance(a, str) else a for a, b in pairs
        )
        ports.append(Port(port.name, port.dtype, None if old is None else shape))
    return ports
