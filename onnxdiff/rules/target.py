"""Rules for the runtimes that the model must run on, and for a policy's limits on operators."""

from collections.abc import Callable, Iterator

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.rules import portability
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.targets.records import Lack, Loading, Obstacle, TargetDiff
from onnxdiff.words import listing, names, plural

_DEFAULT_DOMAIN = "ai.onnx"
_MOST_REASONS = 4
_OF_OPERATORS = (Lack.OPERATOR, Lack.TYPE, Lack.ATTRIBUTE, Lack.PATTERN)


def hit_for(lead: str, obstacles: list[Obstacle], tail: str = "") -> Hit:
    """The sentence has the first reasons, and the table has each with its nodes."""
    reasons = "; ".join(found.reason for found in obstacles[:_MOST_REASONS])
    if rest := obstacles[_MOST_REASONS:]:
        reasons += f"; and {plural(len(rest), 'other reason')}"
    rows = [[found.reason, f"{len(found.nodes):,}", names(found.nodes[:1])] for found in obstacles]
    has_nodes = any(found.nodes for found in obstacles)
    table = Table(["Reason", "Nodes", "First node"], rows) if has_nodes else None
    return Hit([found.subject for found in obstacles], f"{lead}: {reasons}.{tail}", table)


def _refusals(
    facts: Facts, counts: Callable[[Obstacle], bool]
) -> Iterator[tuple[TargetDiff, list[Obstacle]]]:
    for target in facts.diff.targets:
        found = [obstacle for obstacle in target.candidate.obstacles if counts(obstacle)]
        if found and target.candidate.outcome is Loading.REFUSED:
            yield target, found


def _of_the_base(target: TargetDiff) -> str:
    is_refused = target.base is not None and target.base.outcome is Loading.REFUSED
    return " The base is refused too." if is_refused else ""


@rule(
    "target.version",
    Severity.ERROR,
    why="The IR version or an opset is beyond a target or the policy's `max-opset`. An import "
    "counts even when no node uses it.",
    fix="Export at a lower opset, set `ir_version`, or drop the unused import.",
)
def version(facts: Facts) -> Hits:
    for target, found in _refusals(facts, lambda o: o.is_confirmed and o.lack is Lack.VERSION):
        reasons = listing(obstacle.reason for obstacle in found)
        yield Hit([o.subject for o in found], f"Too new for {target.target}: {reasons}.")
    opset, most = facts.diff.candidate.opset.get(_DEFAULT_DOMAIN, 0), facts.policy.max_opset
    if most is not None and opset > most:
        reason = f"`{_DEFAULT_DOMAIN}` opset {opset} (at most {most})"
        yield Hit([_DEFAULT_DOMAIN], f"Too new for the policy's `max-opset`: {reason}.")


@rule(
    "target.operator",
    Severity.ERROR,
    why="A target lacks an operator, or does not take its types or attributes, so the model will "
    "not load there. Tests see the real runtime refuse such models.",
    fix="Optimize for the target, with its own release of the tools, or deploy a release that has "
    "what is named.",
)
def operator(facts: Facts) -> Hits:
    for target, found in _refusals(facts, lambda o: o.is_confirmed and o.lack in _OF_OPERATORS):
        yield hit_for(f"Does not load on {target.target}", found, _of_the_base(target))


@rule(
    "target.invalid",
    Severity.ERROR,
    why="The model has a flaw that a target refuses. It is no excuse that the base has it too.",
    fix="Repair it where the base is exported.",
)
def invalid(facts: Facts) -> Hits:
    excusable = (Flaw.TYPE_CONFLICT, Flaw.UNLOADABLE)
    excused = {problem.subject for problem in facts.diff.base.problems if problem.flaw in excusable}

    def counts(found: Obstacle) -> bool:
        is_reported = facts.policy.selects("validity") and found.subject not in excused
        return found.lack is Lack.VALIDITY and not is_reported

    for target, found in _refusals(facts, counts):
        yield hit_for(f"Does not load on {target.target}", found, _of_the_base(target))


@rule(
    "target.operator-unknown",
    Severity.WARNING,
    why="Nothing on record says whether a target has an operator: it is a custom one, or the "
    "release of onnxruntime is older than its table.",
    fix="If the application registers the operator, put its domain in `allowed-domains`. Otherwise "
    "load the model on the target, and waive this if it works.",
)
def operator_unknown(facts: Facts) -> Hits:
    reported = (
        portability.custom_operators(facts)
        if facts.policy.selects("portability.custom-operator")
        else []
    )

    def counts(found: Obstacle) -> bool:
        return found.lack in (Lack.LIBRARY, Lack.RECORD) and found.subject not in reported

    for target, found in _refusals(facts, counts):
        unknown = [obstacle.subject for obstacle in found]
        yield Hit(unknown, f"It is not known whether {target.target} has {names(unknown)}.")


@rule(
    "target.unconfirmed",
    Severity.WARNING,
    why="A target's table refuses the model, but no test confirms that on the real runtime. So it "
    "is for TensorRT's published list, for the GPU builds, and for limits on size.",
    fix="Load the model on the target, and waive this if it works. Otherwise optimize for the "
    "target: TensorRT wants standard operators, and QDQ with symmetric int8 and float biases.",
)
def unconfirmed(facts: Facts) -> Hits:
    elsewhere = (Lack.LIBRARY, Lack.RECORD)
    for target, found in _refusals(facts, lambda o: not o.is_confirmed and o.lack not in elsewhere):
        basis = f" No test confirms this on the real runtime. It goes by {target.source}."
        yield hit_for(f"May not load on {target.target}", found, basis + _of_the_base(target))


@rule(
    "target.fallback",
    Severity.WARNING,
    why="More pieces of the candidate than of the base fall back to the CPU on a GPU target. Each "
    "costs a copy there and back, so the smaller model can be the slower one.",
    fix="Optimize for the GPU: float16 or weight-only quantization stays on it, and 8-bit "
    "activations mostly do not. Or time both models there, and waive this.",
)
def fallback(facts: Facts) -> Hits:
    for target in facts.diff.targets:
        before, after = target.base, target.candidate
        if before is None:  # a snapshot
            is_worse = not {o.subject for o in after.obstacles} <= facts.diff.base.needed_operators
        else:
            is_worse = (
                before.outcome is not Loading.REFUSED and after.cpu_pieces > before.cpu_pieces
            )
        if is_worse and after.outcome is Loading.FALLS_BACK:
            work = f"{plural(after.cpu_nodes, 'node')} in {plural(after.cpu_pieces, 'piece')}"
            then = f" The base has {before.cpu_pieces or 'none'}." if before else ""
            yield hit_for(f"On {target.target}, the CPU runs {work}", after.obstacles, then)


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
    domains = {op: portability.domain_of(op) or _DEFAULT_DOMAIN for op in operators}
    if barred := [op for op in operators if domains[op] not in (_DEFAULT_DOMAIN, *allowed)]:
        which = names(domains[op] for op in barred)
        yield Hit(barred, f"The policy does not allow {which}, used by {names(barred)}.")
