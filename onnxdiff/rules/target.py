"""Rules for the runtime that a policy says the model must load on."""

import re

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import runtimes
from onnxdiff.inspection.runtimes import RELEASES, Version, parsed
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names

_DEFAULT_DOMAIN = "ai.onnx"


def version_of(target: str) -> Version:
    """The release that a policy's `target` names. A patch number makes no difference."""
    named = re.fullmatch(r"(?i)\s*onnxruntime[\s=]*(\d{1,4}\.\d{1,4})(\.\d+)?\s*", target)
    first, last = RELEASES[0].version, RELEASES[-1].version
    if not named:
        raise OnnxdiffError(f'the target "{target}" is not of the form "onnxruntime 1.17".')
    if not parsed(first) <= parsed(named[1]) <= parsed(last):
        raise OnnxdiffError(f'the target "{target}" is not among those known, {first} to {last}.')
    return parsed(named[1])


def _vendor_operators(facts: Facts) -> tuple[list[str], list[str]]:
    """Those that the target is known to lack, and those about which nothing is known."""
    if facts.policy.target is None:
        return [], []
    target, operators = version_of(facts.policy.target), facts.diff.candidate.needed_operators
    known = runtimes.vendor_releases(operators)
    used = sorted(op for op in operators if op.startswith(runtimes.VENDOR))
    doubtful = [op for op in used if op not in known or parsed(known[op]) > target]
    lacking = [op for op in doubtful if known.get(op) not in (None, runtimes.VENDOR_RECORDS_START)]
    return lacking, [op for op in doubtful if op not in lacking]


@rule(
    "target.version",
    Severity.ERROR,
    why="The IR version or an opset is beyond the policy's `target` or `max-opset`. An import "
    "counts even when no node uses it.",
    fix="Export at a lower opset, set `ir_version`, or drop the unused import.",
)
def version(facts: Facts) -> Hits:
    candidate, policy = facts.diff.candidate, facts.policy
    found = {"ir_version": candidate.ir_version, **candidate.opset}
    ceilings = {}
    if policy.target is not None:
        release = [r for r in RELEASES if parsed(r.version) <= version_of(policy.target)][-1]
        limits = {
            "ir_version": release.ir,
            "ai.onnx": release.opset,
            "ai.onnx.ml": release.ml_opset,
        }
        ceilings[policy.target] = limits
    if policy.max_opset is not None:
        ceilings["the policy's `max-opset`"] = {_DEFAULT_DOMAIN: policy.max_opset}
    for source, limits in ceilings.items():
        if over := [key for key, limit in limits.items() if found.get(key, 0) > limit]:
            parts = (f"{_title(key)} {found[key]} (at most {limits[key]})" for key in over)
            yield Hit(over, f"Too new for {source}: {listing(parts)}.")


def _title(key: str) -> str:
    return "IR version" if key == "ir_version" else f"{code(key)} opset"


@rule(
    "target.operator",
    Severity.ERROR,
    why="An operator was added to onnxruntime after the policy's `target`, so the model will not "
    "load there.",
    fix="Optimize with the target's release of onnxruntime, or raise the target.",
)
def operator(facts: Facts) -> Hits:
    if lacking := _vendor_operators(facts)[0]:
        added = runtimes.first_releases()
        parts = listing(f"{code(op)} (added in {added[op]})" for op in lacking)
        yield Hit(lacking, f"{facts.policy.target} does not have {parts}.")


@rule(
    "target.operator-unknown",
    Severity.WARNING,
    why="onnxdiff has no record of whether the policy's `target` has a com.microsoft operator.",
    fix="Load the model on the target, and waive this if it works.",
)
def operator_unknown(facts: Facts) -> Hits:
    if unknown := _vendor_operators(facts)[1]:
        yield Hit(unknown, f"It is not known whether {facts.policy.target} has {names(unknown)}.")


@rule(
    "target.domain",
    Severity.ERROR,
    why="An operator comes from a domain that the policy's `allowed-domains` leaves out. The "
    "default domain, local functions and unused imports are always allowed.",
    fix="Turn off the optimization that adds the operator, or allow its domain.",
)
def domain(facts: Facts) -> Hits:
    if (allowed := facts.policy.allowed_domains) is None:
        return
    operators = sorted(facts.diff.candidate.needed_operators)
    domains = {op: op.rpartition("::")[0] or _DEFAULT_DOMAIN for op in operators}
    if barred := [op for op in operators if domains[op] not in (_DEFAULT_DOMAIN, *allowed)]:
        which = names(domains[op] for op in barred)
        yield Hit(barred, f"The policy does not allow {which}, used by {names(barred)}.")
