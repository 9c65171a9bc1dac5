"""Matches a policy's waivers to findings."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase

from msgspec.structs import replace

from onnxdiff.rules.policy import WaiverEntry
from onnxdiff.rules.report import Finding, Severity, Waiver
from onnxdiff.rules.rule import Hit, Rule, declare
from onnxdiff.words import code, names, suggestion

_MOST_SEARCHED = 1000  # for a near name; a repeated rewrite can have many thousand subjects

UNUSED = declare(
    "waivers.unused",
    Severity.INFO,
    why="A waiver matched no finding. Left in place, it would hide a later one.",
    fix="Remove the waiver, unless another comparison needs it.",
)
EXPIRED = declare(
    "waivers.expired",
    Severity.INFO,
    why="A waiver's `expires` date has passed, in UTC, so it no longer applies.",
    fix="Remove the waiver, or move its date.",
)


def waived(finding: Finding, waivers: list[WaiverEntry], model: str) -> Finding:
    """A finding is waived only if each of its subjects is, so a new one is never hidden."""
    relevant = [waiver for waiver in waivers if _concerns(waiver, finding, model)]
    live = [waiver for waiver in relevant if not _has_expired(waiver)]
    cover = {
        subject: next((w for w in live if _matches(w.subject, subject)), None)
        for subject in _subjects(finding)
    }
    used = list(dict.fromkeys(filter(None, cover.values())))
    if not (left := [subject for subject, waiver in cover.items() if waiver is None]):
        reason = " ".join(dict.fromkeys(waiver.reason.strip() for waiver in used))
        expires = min((waiver.expires for waiver in used if waiver.expires), default=None)
        return replace(finding, waiver=Waiver(reason, expires))
    if used:
        return replace(finding, message=f"{finding.message} No waiver covers {names(left)}.")
    if relevant:
        note = f"Its waiver expired on {relevant[0].expires}."
        return replace(finding, message=f"{finding.message} {note}")
    return finding


def idle(
    waivers: list[WaiverEntry], findings: Mapping[str, list[Finding]]
) -> Iterator[tuple[Rule, Hit]]:
    """The waivers that did nothing, among those for the models that `findings` is keyed by."""
    for waiver in waivers:
        if not (models := [model for model in findings if _is_for(waiver, model)]):
            continue
        pairs = [(model, finding) for model in models for finding in findings[model]]
        subject = "" if waiver.subject == "*" else f" for {code(waiver.subject)}"
        title = f"The waiver of {code(waiver.rule)}{subject}"
        if _has_expired(waiver):
            yield EXPIRED, Hit([waiver.rule], f"{title} expired on {waiver.expires}.")
        elif not any(_concerns(waiver, finding, model) for model, finding in pairs):
            seen = [s for _, f in pairs if f.rule == waiver.rule for s in f.subjects]
            hint = suggestion(waiver.subject, seen[:_MOST_SEARCHED])
            yield UNUSED, Hit([waiver.rule], f"{title} matched nothing.{hint}")


def today() -> date:
    return datetime.now(UTC).date()


def _has_expired(waiver: WaiverEntry) -> bool:
    return waiver.expires is not None and waiver.expires < today()


def _concerns(waiver: WaiverEntry, finding: Finding, model: str) -> bool:
    return (
        waiver.rule == finding.rule
        and _is_for(waiver, model)
        and any(_matches(waiver.subject, subject) for subject in _subjects(finding))
    )


def _is_for(waiver: WaiverEntry, model: str) -> bool:
    path = model.replace("\\", "/")
    return any(_matches(folder + waiver.model, path) for folder in ("", "*/", "*:"))


def _subjects(finding: Finding) -> list[str]:
    return finding.subjects or [""]


def _matches(pattern: str, text: str) -> bool:
    """Only `*` is special, because tensor names hold brackets and question marks."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))
