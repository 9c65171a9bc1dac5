"""Rules for which runtimes and devices can load the candidate."""

from collections.abc import Container

from msgspec.structs import replace

from onnxdiff.inspection import runtimes
from onnxdiff.inspection.profile import Profile
from onnxdiff.ir import traits
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.targets.records import Loading
from onnxdiff.words import code, listing, names

_COMMON_RELEASE = (1, 20)
_NAME_IT = "Say where the model will run, as with `--target onnxruntime`."
# The dynamic quantizer has no other format for these.
_DYNAMIC = ("com.microsoft::DynamicQuantizeMatMul", "com.microsoft::DynamicQuantizeLSTM")
_REMEDIES = {"ConvInteger": "quantize with `weight_type=QuantType.QUInt8`"}


def domain_of(op: str) -> str:
    return op.rpartition("::")[0]


def _new_operators(facts: Facts) -> list[str]:
    """Those of a domain that the policy allows are no news, unless the base defined them."""
    base, allowed = facts.diff.base, set(facts.policy.allowed_domains or ()) - {""}
    new = facts.diff.candidate.needed_operators - base.needed_operators
    return sorted(op for op in new if domain_of(op) not in allowed or op in base.functions)


def _is_vendor(op: str) -> bool:
    return op.startswith(runtimes.VENDOR) or op in runtimes.ONNXRUNTIME_ONLY


def custom_operators(facts: Facts) -> list[str]:
    """The new operators that no runtime brings with it."""
    tied = facts.diff.candidate.hardware_operators
    new = [op for op in _new_operators(facts) if not _is_vendor(op) and op not in tied]
    return [op for op in new if domain_of(op) not in runtimes.STANDARD_DOMAINS]


def oldest_runtime(profile: Profile) -> runtimes.Oldest:
    needed = profile.needed_operators
    return runtimes.oldest(profile.ir_version, profile.opset, needed, profile.late_features)


def has_targets(facts: Facts, rule: str = "target.operator") -> bool:
    """Whether the user said which runtimes matter, so that `rule` judges by those."""
    return bool(facts.diff.targets) and facts.policy.selects(rule)


def targets_onnxruntime_alone(facts: Facts) -> bool:
    return has_targets(facts) and all(target.is_onnxruntime for target in facts.diff.targets)


def _named(oldest: runtimes.Oldest) -> str:
    if oldest.at_least is None:
        return f"a later onnxruntime than {runtimes.RELEASES[-1].version}"
    return f"onnxruntime {oldest.at_least}"


def _raised_opsets(base: Profile, candidate: Profile) -> dict[str, str]:
    def told(domain: str, after: int) -> str:
        before = f"{base.opset[domain]} -> " if domain in base.opset else ""
        unused = "" if domain in used_domains(candidate) else " (imported, never used)"
        return f"{code(domain)} opset {before}{after}{unused}"

    return {
        domain: told(domain, after)
        for domain in ("ai.onnx", "ai.onnx.ml")
        if (after := candidate.opset.get(domain, 0)) > base.opset.get(domain, 1)
    }


def used_domains(profile: Profile) -> set[str]:
    return {domain_of(op) or "ai.onnx" for op in profile.needed_operators}


def oldest_without(profile: Profile, domains: Container[str]) -> runtimes.Oldest:
    kept = {domain: version for domain, version in profile.opset.items() if domain not in domains}
    return oldest_runtime(replace(profile, opset=kept))


def _harmless_imports(base: Profile, candidate: Profile) -> list[str]:
    """The raised opsets that no node uses, and that any onnxruntime still in wide use loads."""
    common, used = runtimes.release_at(_COMMON_RELEASE), used_domains(candidate)
    return [
        domain
        for domain in _raised_opsets(base, candidate)
        if domain not in used and common.loads(0, {domain: candidate.opset[domain]})
    ]


def _new_features(base: Profile, candidate: Profile) -> dict[str, str]:
    """An older snapshot has no features, so those of its operators are not called new."""
    features = runtimes.vendor_releases(candidate.needed_operators) | (
        candidate.late_features or {}
    )
    known = base.needed_operators if base.late_features is None else set()
    return {
        feature: release
        for feature, release in features.items()
        if runtimes.operator_of(feature) not in (*known, *candidate.hardware_operators)
        and release != runtimes.VENDOR_RECORDS_START
    }


@rule(
    "portability.runtime-raised",
    Severity.WARNING,
    why="The IR version or an opset was raised, or a newer operator, attribute or type of weight "
    "is used, so runtimes that load the base may refuse the candidate. An import that no node uses "
    "counts if it needs an onnxruntime after 1.20.",
    fix=f"{_NAME_IT} To load on older runtimes, keep the base's versions and operators.",
)
def runtime_raised(facts: Facts) -> Hits:
    if has_targets(facts, "target.version"):
        return
    base, candidate = facts.diff.base, facts.diff.candidate
    old, new = oldest_runtime(base), oldest_runtime(candidate)
    used, harmless = used_domains(candidate), _harmless_imports(base, candidate)
    raised = {d: text for d, text in _raised_opsets(base, candidate).items() if d not in harmless}
    remedies = [
        "keep the base's opset" if domain in used else "drop the import with `onnxdiff script`"
        for domain in raised
    ]
    if candidate.ir_version > base.ir_version:
        raised["ir_version"] = f"IR version {base.ir_version} -> {candidate.ir_version}"
        remedies.append(f"save it with `ir_version = {base.ir_version}`")
    features = sorted(_new_features(base, candidate).items(), key=lambda f: runtimes.parsed(f[1]))
    for feature, release in features:  # each operator is dated by its latest feature
        if runtimes.parsed(release) > old.rank:
            op = runtimes.operator_of(feature)
            raised[op] = f"{code(op)}{feature.removeprefix(op)} (added in {release})"
            remedies.append(_REMEDIES.get(op, "avoid the operator or option that is named"))
    if raised and oldest_without(candidate, harmless).rank > old.rank:
        effect = f"The candidate needs {_named(new)}"
        is_clear = old.at_most and runtimes.parsed(old.at_most) < new.rank
        effect += f"; the base loads on onnxruntime {old.at_most}." if is_clear else "."
    elif used & raised.keys():
        effect = "Runtimes other than onnxruntime may need an upgrade."
    else:
        return
    fix = f"{_NAME_IT} To load on older runtimes, {'; '.join(dict.fromkeys(remedies))}."
    yield Hit(list(raised), f"Raised: {listing(raised.values())}. {effect}", fix=fix)


@rule(
    "portability.unused-import",
    Severity.INFO,
    why="An opset that no node uses was imported or raised, as onnxruntime's own tools do. A "
    "runtime refuses an import that it does not know, but onnxruntime 1.20 knows this one.",
    fix="If an older onnxruntime must load the model, drop the import with the `script` command.",
)
def unused_import(facts: Facts) -> Hits:
    base, candidate = facts.diff.base, facts.diff.candidate
    if (harmless := _harmless_imports(base, candidate)) and not facts.diff.targets:
        needed, otherwise = oldest_runtime(candidate), oldest_without(candidate, harmless)
        if needed.rank > max(otherwise.rank, oldest_runtime(base).rank):
            message = f"An unused import of {names(harmless)} makes it need {_named(needed)}"
            yield Hit(harmless, f"{message}, which `onnxdiff script` can undo.")


@rule(
    "portability.hardware-operator",
    Severity.WARNING,
    why="The candidate uses operators that only some devices or providers run. onnxruntime "
    "writes them when it saves a model optimized at level ALL.",
    fix="Save the model at level EXTENDED or BASIC, and let each machine optimize the rest.",
)
def hardware_operator(facts: Facts) -> Hits:
    known = set(facts.diff.base.hardware_operators)
    if has_targets(facts):  # whose own finding names what it refuses
        fits = (t.candidate for t in facts.diff.targets if t.candidate.outcome is Loading.REFUSED)
        known |= {obstacle.subject for fit in fits for obstacle in fit.obstacles}
    new = {
        op: tie for op, tie in facts.diff.candidate.hardware_operators.items() if op not in known
    }
    for tie in dict.fromkeys(new.values()):
        operators = [op for op in new if new[op] == tie]
        yield Hit(operators, f"Now uses {names(operators)}, which ties the model to {tie}.")


@rule(
    "portability.vendor-operator",
    Severity.WARNING,
    why="The candidate uses operators that onnxruntime defines for itself. Other runtimes have "
    "few of them, or none.",
    fix=f"{_NAME_IT} To keep it portable, undo the fusion or the quantization that added them.",
)
def vendor_operator(facts: Facts) -> Hits:
    if has_targets(facts):
        return
    tied = facts.diff.candidate.hardware_operators
    if new := [op for op in _new_operators(facts) if _is_vendor(op) and op not in tied]:
        message = f"Now uses {names(new)}, which onnxruntime has and ONNX does not."
        remedies = " and ".join(sorted(set(map(_portable_form, new))))
        yield Hit(new, message, fix=f"{_NAME_IT} To keep it portable, {remedies}.")


def _portable_form(op: str) -> str:
    if not traits.of(op).is_quantized:
        return "turn off the optimizer's fusions"
    if op in _DYNAMIC:
        return f"keep {code(op)} out with `op_types_to_quantize`"
    is_blocked = not traits.of(op).rounds_activations  # DequantizeLinear takes blocks from 21 on
    return "quantize with `quant_format=QuantFormat.QDQ`" + ", from opset 21" * is_blocked


@rule(
    "portability.custom-operator",
    Severity.WARNING,
    why="The candidate uses operators that neither ONNX nor the model defines. It loads only "
    "where a library registers them.",
    fix="Ship and register the operator library, or restore the lost function definition.",
)
def custom_operator(facts: Facts) -> Hits:
    if custom := custom_operators(facts):
        lost = [op for op in custom if op in facts.diff.base.functions]
        cause = f" The base defined {names(lost)} as a local function." if lost else ""
        yield Hit(custom, f"Now needs a library that implements {names(custom)}.{cause}")
