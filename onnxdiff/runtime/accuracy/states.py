"""Caches and other state: one row for all, which does not decide if their effect was seen."""

from os.path import commonprefix

from msgspec.structs import replace

from onnxdiff.evaluate.feeds import axes, state
from onnxdiff.inspection.profile import Profile
from onnxdiff.runtime.records import Measure, Outcome, OutputDiff, Symptom


def among(base: Profile, is_lossy: bool) -> set[str]:
    """The outputs that are state. A decoder's first file makes caches for a second one to read."""
    caches = (p for p in base.outputs if axes.is_cache(p) or p.name.lower().startswith("present"))
    fed_back = state.fed_back(base.inputs, base.outputs).values()
    return {*fed_back, *(port.name for port in caches if is_lossy)}


def gathered(outputs: list[OutputDiff], states: set[str], fed_back: set[str]) -> list[OutputDiff]:
    """`fed_back` are the `states` that both models went on from."""
    members = [output for output in outputs if output.name in states]
    others = [output for output in outputs if output.name not in states]
    if not (members and others):
        return outputs
    names = [member.name for member in members]
    prefix = commonprefix(names)  # noqa: RUF071 (they are no paths)
    name = (
        f"{prefix}*" if prefix and names[1:] else ", ".join(names[:2] + ["..."] * (len(names) > 2))
    )
    worst = max(members, key=lambda o: (o.outcome.rank, o.relative_error or 0))
    errors = [member.relative_error for member in members if member.relative_error is not None]
    row = replace(worst, name=name, members=names)
    row.relative_error = max(errors) if len(errors) == len(members) else None
    if fed_back.issuperset(names):
        row = replace(row, outcome=Outcome.WITHIN, symptom=None, detail=None, worst_samples=[])
        row = replace(row, measure=Measure.EFFECT, value=None, interval=None, levels=None)
    elif row.symptom is Symptom.ERROR and all(o.outcome is not Outcome.BROKEN for o in others):
        row.outcome = Outcome.DRIFTED  # its effect is not known, so it may warn
    return [*others, row]
