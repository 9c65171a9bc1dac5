"""Gives a candidate its base's inputs and outputs back, where that is safe."""

from collections.abc import Iterator

from onnxdiff.differ.contract import Change, PortDiff
from onnxdiff.inspection.graph import Graph
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.repair.records import Cast, Repair, Unrepaired

# A Cast keeps the meaning of a value only within one of these. Elsewhere a scale may be missing.
_FAMILIES = [{"FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"}, {"INT32", "INT64"}]
_CAST_OPSET, _BFLOAT16_CAST_OPSET = 6, 13

_FOLDED = (
    "Shapes inside the graph may have been folded to fit, so the old declaration alone could give "
    "wrong results. Optimize the base again with its own shapes."
)
_NO_DEFAULT = "Callers do not feed it, and the candidate holds no default for it."
_BEYOND_REPAIR = {
    Change.FROZEN: f"An axis was frozen. {_FOLDED}",
    Change.TIED: f"Two axes were tied together. {_FOLDED}",
    Change.RANK_STATED: f"Its rank was fixed. {_FOLDED}",
    Change.RESIZED: "An axis has another size, so this is another computation.",
    Change.RANK: "Its rank changed, and nothing says how the old axes map to the new ones.",
    Change.REQUIRED: _NO_DEFAULT,
}
_BREAKS_OVERRIDES = {Change.REMOVED, Change.DTYPE, Change.RANK, Change.FROZEN, Change.RESIZED}
_PINNED = "The script cannot safely rename this tensor in every place that uses it."


class PortRestorer:
    """`pinned` are the candidate's tensors that must keep their names."""

    def __init__(
        self, repair: Repair, diffs: list[PortDiff], base: Model, candidate: Model, pinned: set[str]
    ) -> None:
        self._repair, self._diffs, self._pinned = repair, diffs, pinned
        self._opset = candidate.opsets.get("", 0)
        self._needed = _needed_for_outputs(base.graph)
        self._taken = {
            name
            for graph in candidate.graphs
            for names in (graph.inputs, graph.initializers, *(n.outputs for n in graph.nodes))
            for name in names
        }
        self._wanted = {port.name for port in self._diffs}

    def restore(self) -> None:
        """The diffs come in the base's order, with new ports last."""
        repair = self._repair
        for diff in self._diffs:
            if diff.side == "overridable input":
                if _BREAKS_OVERRIDES.intersection(diff.changes):
                    self._give_up(diff, "Its default was folded or converted like a weight.")
            elif (port := self._restored(diff)) and not self._has_a_default_now(diff):
                (repair.inputs if diff.side == "input" else repair.outputs).append(port)
        repair.reordered = any(Change.MOVED in diff.changes for diff in self._diffs)

    def _has_a_default_now(self, diff: PortDiff) -> bool:
        port = diff.candidate
        return Change.OPTIONAL in diff.changes and port is not None and not port.is_optional

    def _restored(self, diff: PortDiff) -> Port | None:
        """The port after its repairs."""
        old, new = diff.base, diff.candidate
        if old and new:
            for reason in self._shape_losses(diff):
                self._give_up(diff, reason)
            return self._renamed_and_cast(diff, old, new)
        if old:
            return self._added_back(diff, old)
        if diff.side == "input":
            if new and not new.is_optional:
                self._give_up(diff, f"It is a new input. {_NO_DEFAULT}")
        elif self._with("output", Change.REMOVED) or self._with("output", Change.RENAMED):
            self._give_up(diff, "It is a new output, which may stand for one that is gone.")
        else:
            self._repair.added_outputs.append(diff.name)
            return None
        return new

    def _shape_losses(self, diff: PortDiff) -> Iterator[str]:
        follows_an_input = diff.side == "output" and self._with("input", Change.FROZEN)
        for change in diff.changes:
            if change in _BEYOND_REPAIR and not (change is Change.FROZEN and follows_an_input):
                yield _BEYOND_REPAIR[change]

    def _added_back(self, diff: PortDiff, port: Port) -> Port | None:
        if diff.side == "output":
            self._give_up(diff, "It was removed, and no tensor is known to hold the same value.")
        elif port.name in self._needed:
            self._give_up(diff, "It was removed though the base reads it: it would be ignored.")
        elif port.name in self._taken:
            self._give_up(diff, "It was removed, and another tensor has its name.")
        elif not _is_tensor(port):
            self._give_up(diff, "It was removed, and GraphSurgeon can add only plain tensors.")
        else:
            self._repair.unused_inputs.append(port)
            return port
        return None

    def _renamed_and_cast(self, diff: PortDiff, old: Port, new: Port) -> Port:
        if Change.RENAMED in diff.changes:
            if reason := self._why_not_renamed(diff, old, new):
                self._give_up(diff, reason)
                return new
            self._repair.renames[new.name] = old.name
        dtype = new.dtype
        if Change.DTYPE in diff.changes:
            if reason := self._why_not_cast(old, new):
                self._give_up(diff, reason)
            else:
                dtype, inner = old.dtype, self._fresh(f"{old.name}_{new.dtype.lower()}")
                self._repair.casts.append(Cast(diff.side, old.name, dtype, inner, new.dtype))
        return Port(old.name, dtype, new.shape)

    def _why_not_renamed(self, diff: PortDiff, old: Port, new: Port) -> str | None:
        """Renamed ports were paired by position, which holds only if nothing else shifted."""
        removed = self._with(diff.side, Change.REMOVED)
        renamed = self._with(diff.side, Change.RENAMED)
        only_unused_left = self._needed.isdisjoint(removed) and self._needed.issuperset(renamed)
        if self._with(diff.side, Change.ADDED) or (removed and not only_unused_left):
            return "Other ports came or went too, so its position does not show it is the same."
        if {Change.RANK, Change.RESIZED}.intersection(diff.changes):
            return "Its name and its shape both changed, so it may be another value."
        if old.name in self._taken:
            return "The old name now belongs to another tensor, so this may be another value."
        return _PINNED if new.name in self._pinned else None

    def _why_not_cast(self, old: Port, new: Port) -> str | None:
        dtypes = {old.dtype, new.dtype}
        if not any(dtypes <= family for family in _FAMILIES):
            return "A Cast between these types would change what the values mean."
        if self._opset < (_BFLOAT16_CAST_OPSET if "BFLOAT16" in dtypes else _CAST_OPSET):
            return "The candidate's opset has no Cast between these types."
        return _PINNED if new.name in self._pinned else None

    def _with(self, side: str, change: Change) -> list[str]:
        return [diff.name for diff in self._diffs if diff.side == side and change in diff.changes]

    def _fresh(self, name: str) -> str:
        while name in self._taken or name in self._wanted:
            name += "_"
        self._wanted.add(name)
        return name

    def _give_up(self, diff: PortDiff, reason: str) -> None:
        self._repair.unrepaired.append(Unrepaired(diff.name, diff.base, diff.candidate, reason))


def _is_tensor(port: Port) -> bool:
    return "(" not in port.dtype and not port.dtype.startswith(("UNDEFINED", "UNKNOWN"))


def _needed_for_outputs(graph: Graph) -> set[str]:
    needed = set(graph.outputs)
    for node in reversed(graph.dataflow_order()):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
    return needed
