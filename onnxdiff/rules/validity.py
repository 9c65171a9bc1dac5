"""Rules for whether the candidate is a valid model."""

from collections import Counter

from onnxdiff.inspection.validity.problem import Flaw, Problem
from onnxdiff.rules import portability
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import listing

# No model can work with these, so it is no excuse that the base has them too.
_NEVER_EXCUSED = (Flaw.UNDEFINED, Flaw.BAD_DATA)
_OR_TARGET = "Or, if only onnxruntime will load the model, say so with `--target onnxruntime`."
_SORT = f"Sort the nodes, as `OnnxModel.topological_sort` in onnxruntime does. {_OR_TARGET}"


def _split(facts: Facts) -> tuple[list[Problem], list[Problem]]:
    """The candidate's problems that are new, and those that the base has under any name."""
    known = set(facts.diff.base.problems)
    spare = Counter((problem.flaw, problem.message) for problem in facts.diff.base.problems)
    new: list[Problem] = []
    inherited: list[Problem] = []
    for problem in sorted(facts.diff.candidate.problems, key=lambda p: p not in known):
        spare[problem.flaw, problem.message] -= 1
        is_new = spare[problem.flaw, problem.message] < 0 or problem.flaw in _NEVER_EXCUSED
        (new if is_new else inherited).append(problem)
    return new, inherited


def _hit(problems: list[Problem], lead: str) -> Hits:
    if problems:
        rows = [[problem.where, problem.message] for problem in problems]
        table = Table(["Where", "Problem"], rows) if len(problems) > 2 else None
        subjects = [problem.subject for problem in problems]
        yield Hit(subjects, f"{lead}: {listing(map(str, problems), 2, '; ').rstrip('.')}.", table)


def _new(facts: Facts, flaw: Flaw, lead: str) -> Hits:
    return _hit([problem for problem in _split(facts)[0] if problem.flaw is flaw], lead)


@rule(
    "validity.undefined-tensor",
    Severity.ERROR,
    why="A node or an output names a tensor that nothing defines. Dead-code removal causes this "
    "when it overlooks a use, often one inside an If or Loop body.",
    fix="Keep the node or initializer that defined the tensor.",
)
def undefined_tensor(facts: Facts) -> Hits:
    return _new(facts, Flaw.UNDEFINED, "The model will not load")


@rule(
    "validity.bad-data",
    Severity.ERROR,
    why="A tensor's data is absent, or does not match its type and shape.",
    fix="Save the model again, with its weights.",
)
def bad_data(facts: Facts) -> Hits:
    return _new(facts, Flaw.BAD_DATA, "Weight data is missing or malformed")


@rule(
    "validity.type-conflict",
    Severity.ERROR,
    why="A node gets a type that it cannot take, or a tensor is declared with a type that it does "
    "not have. A float16 conversion that misses a Cast causes this.",
    fix="Correct the Cast or the stale value_info, or keep the node out of the conversion.",
)
def type_conflict(facts: Facts) -> Hits:
    return _new(facts, Flaw.TYPE_CONFLICT, "Types conflict, so the model will not load")


@rule(
    "validity.unloadable",
    Severity.ERROR,
    why="The model breaks a rule that onnxruntime enforces: a cycle, an unknown operator, an "
    "invalid node, or a name used twice.",
    fix="Run `onnx.checker.check_model` after each step to find the one that broke it.",
)
def unloadable(facts: Facts) -> Hits:
    return _new(facts, Flaw.UNLOADABLE, "The model will not load")


@rule(
    "validity.shape-conflict",
    Severity.WARNING,
    why="Shapes conflict, and in the base they do not. onnxruntime forgives some stale "
    "declarations, but not operands that do not fit, or one declared size for two real ones.",
    fix="Clear the graph's value_info and infer shapes again. If it remains, the graph is wrong.",
)
def shape_conflict(facts: Facts) -> Hits:
    return _new(facts, Flaw.SHAPE_CONFLICT, "Shapes conflict, so the model may not load or run")


@rule(
    "validity.off-spec",
    Severity.WARNING,
    why="The ONNX checker rejects the model, though onnxruntime runs it. Stricter runtimes and "
    "tools may refuse it.",
    fix=f"Repair what is named. {_OR_TARGET}",
)
def off_spec(facts: Facts) -> Hits:
    if portability.targets_onnxruntime_alone(facts):
        return
    problems = [problem for problem in _split(facts)[0] if problem.flaw is Flaw.OFF_SPEC]
    is_unsorted = all(problem.is_unsorted for problem in problems)
    for hit in _hit(problems, "The model is off-spec, so strict runtimes may refuse it"):
        yield hit._replace(fix=_SORT if is_unsorted else None)


@rule(
    "validity.inherited",
    Severity.INFO,
    why="The candidate has a flaw that the base has too, so the optimization did not cause it.",
    fix="Repair it where the base is exported.",
)
def inherited(facts: Facts) -> Hits:
    return _hit(_split(facts)[1], "As in the base")
