"""Turns what a trial recorded into a judgement."""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import blind_spots
from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.region import NO_VALID_INPUT, Judgement
from onnxdiff.differ.regions.settings import Settings
from onnxdiff.differ.regions.trial import Parting, Run
from onnxdiff.evaluate.feeds import Padding
from onnxdiff.evaluate.results import Refusal
from onnxdiff.words import code


def judge(
    plan: Plan, settings: Settings, run: Run, base_needs_right_padding: Callable[[], bool]
) -> Judgement:
    parting = run.parting
    if not parting and run.oddly_padded and not base_needs_right_padding():
        parting = run.oddly_padded
    if parting:
        return of_parting(parting)._replace(lengths=lengths(settings))
    if len(run.informed) < len(plan.traces) or run.informed[0].beyond:
        return NO_VALID_INPUT
    if why := _what_was_not_reached(plan, settings, run):
        return Judgement(Status.UNVERIFIED, why, is_conditional=True, lengths=lengths(settings))
    return Judgement(
        Status.APPROXIMATE if run.worst_error else Status.EQUIVALENT,
        error=run.worst_error or None,
        is_exact=run.is_exact,
        needs_right_padding=run.oddly_padded is not None,
    )


def of_parting(parting: Parting) -> Judgement:
    """Other shapes, or a rejection, may only mean that alignment guessed the cut wrongly."""
    failure, lead = parting.failure, parting.lead
    where, limit = "", parting.setting.beyond
    if limit and limit.operator not in ("Div", "Mod", "sizes"):  # theirs is no length
        where = f" {'at' if limit.is_table else 'beyond'} a length of {limit.number:,}"
    if lead.probe and lead.probe.padding is not Padding.NONE:
        where += f" with padding on the {lead.probe.padding.value}"
    if failure and not failure.is_rejection:
        detail, is_ours = (
            f"{code(failure.operator)}: {failure.reason}",
            failure.refusal is Refusal.INTERNAL_ERROR,
        )
        return Judgement(Status.UNVERIFIED, detail, is_conditional=is_ours)
    if failure:
        lead = replace(lead, rejected=failure.op.op)
        detail = f"{code(failure.operator)} fails{where}: {failure.reason}"
    elif parting.shapes:
        detail = "shape {} becomes {}".format(*map(list, parting.shapes)) + where
    elif parting.error == inf:
        return Judgement(Status.DIFFERENT, f"NaN or infinity on one side only{where}", lead=lead)
    else:
        detail = f"relative error {parting.error:.2g}{where}"
        return Judgement(Status.DIFFERENT, detail, parting.error, lead=lead)
    return Judgement(Status.UNVERIFIED, detail, lead=lead, is_conditional=True)


def lengths(settings: Settings) -> tuple[int, ...]:
    return tuple(
        limit.number for limit, must_be_crossed in settings.limits.items() if must_be_crossed
    )


def _what_was_not_reached(plan: Plan, settings: Settings, run: Run) -> str | None:
    crossed = {setting.beyond for setting in run.informed}
    for limit, must_be_crossed in settings.limits.items():
        if must_be_crossed and limit not in crossed:
            return f"may differ where a dynamic axis reaches {limit.number:,}"
    for missed in run.uncovered:
        return f"no probe took {code(missed.op.op)} {missed.where}"
    for value in run.unexplained:
        return f"no probe gave {code(value.label)} the values that differed"
    return blind_spots.first_unshared(plan, settings.sides(plan))
