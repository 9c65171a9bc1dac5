"""Rules for which runtimes and devices can load the candidate."""

from onnxdiff.inspection import runtimes
from onnxdiff.inspection.profile import Profile
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names

_VENDOR = "com.microsoft"


def _domain(op: str) -> str:
    return op.rpartition("::")[0]


def _new_operators(facts: Facts) -> list[str]:
    """Those of a domain that the policy allows are no news, unless the base defined them."""
    base, allowed = facts.diff.base, set(facts.policy.allowed_domains or ()) - {""}
    new = facts.diff.candidate.needed_operators - base.needed_operators
    return sorted(op for op in new if _domain(op) not in allowed or op in base.functions)


def _is_vendor(op: str) -> bool:
    return _domain(op) == _VENDOR or op in runtimes.ONNXRUNTIME_ONLY


def oldest_runtime(profile: Profile) -> runtimes.Oldest:
    return runtimes.oldest(profile.ir_version, profile.opset, profile.needed_operators)


def _named(oldest: runtimes.Oldest) -> str:
    if oldest.at_least is None:
        return f"a later onnxruntime than {runtimes.RELEASES[-1].version}"
    return f"onnxruntime {oldest}"


@rule(
    "portability.runtime-raised",
    Severity.WARNING,
    why="The IR version or an opset was raised, or a newer com.microsoft operator is used, so "
    "runtimes that load the base may refuse the candidate. An import counts even when no node "
    "uses it.",
    fix="Keep the base's versions and drop unused imports, or confirm that every deployment "
    "is new enough. The `script` command resets unused imports, but lowers nothing else.",
)
def runtime_raised(facts: Facts) -> Hits:
    if facts.policy.target and facts.policy.selects("target.version"):
        return  # the policy says which runtime matters, and its rules judge by that
    base, candidate = facts.diff.base, facts.diff.candidate
    used = {_domain(op) or "ai.onnx" for op in candidate.needed_operators}
    raised = {}
    for domain in ("ai.onnx", "ai.onnx.ml"):
        before, after = base.opset.get(domain), candidate.opset.get(domain, 0)
        if after > (before or 1):
            unused = "" if domain in used else " (imported, never used)"
            raised[domain] = f"{code(domain)} opset {before or 'none'} -> {after}{unused}"
    if candidate.ir_version > base.ir_version:
        raised["ir_version"] = f"IR version {base.ir_version} -> {candidate.ir_version}"
    old, new = oldest_runtime(base), oldest_runtime(candidate)
    portable = candidate.needed_operators.difference(candidate.hardware_operators)
    for op, release in runtimes.vendor_releases(portable).items():
        if release != runtimes.VENDOR_RECORDS_START and runtimes.parsed(release) > old.rank:
            raised[op] = f"{code(op)} (added in {release})"
    if raised and new.rank > old.rank:
        effect = f"The candidate needs {_named(new)}; the base loads on {_named(old)}."
        yield Hit(list(raised), f"Raised: {listing(raised.values())}. {effect}")
    elif used & raised.keys():
        effect = "Runtimes other than onnxruntime may need an upgrade."
        yield Hit(list(raised), f"Raised: {listing(raised.values())}. {effect}")


@rule(
    "portability.hardware-operator",
    Severity.WARNING,
    why="The candidate uses operators that only some devices or providers run. onnxruntime "
    "writes them when it saves a model optimized at level ALL.",
    fix="Save the model at level EXTENDED or BASIC, and let each machine optimize the rest.",
)
def hardware_operator(facts: Facts) -> Hits:
    known = facts.diff.base.hardware_operators
    new = {
        op: tie for op, tie in facts.diff.candidate.hardware_operators.items() if op not in known
    }
    for tie in dict.fromkeys(new.values()):
        operators = [op for op in new if new[op] == tie]
        yield Hit(operators, f"Now uses {names(operators)}, which ties the model to {tie}.")


@rule(
    "portability.vendor-operator",
    Severity.WARNING,
    why="The candidate uses operators that only onnxruntime implements. TensorRT, Core ML and "
    "other runtimes will not load it.",
    fix="Waive this if only onnxruntime will load the model. Otherwise turn off its fusions.",
)
def vendor_operator(facts: Facts) -> Hits:
    tied = facts.diff.candidate.hardware_operators
    if new := [op for op in _new_operators(facts) if _is_vendor(op) and op not in tied]:
        yield Hit(new, f"Now uses {names(new)}, which only onnxruntime implements.")


@rule(
    "portability.custom-operator",
    Severity.WARNING,
    why="The candidate uses operators that neither ONNX nor the model defines. It loads only "
    "where a library registers them.",
    fix="Ship and register the operator library, or restore the lost function definition.",
)
def custom_operator(facts: Facts) -> Hits:
    tied = facts.diff.candidate.hardware_operators
    new = [op for op in _new_operators(facts) if not _is_vendor(op) and op not in tied]
    if custom := [op for op in new if _domain(op) not in runtimes.STANDARD_DOMAINS]:
        lost = [op for op in custom if op in facts.diff.base.functions]
        cause = f" The base defined {names(lost)} as a local function." if lost else ""
        yield Hit(custom, f"Now needs a library that implements {names(custom)}.{cause}")
