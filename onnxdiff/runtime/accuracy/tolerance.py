"""How much error a change of precision excuses."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Agreement, Status
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.inspection.profile import Profile
from onnxdiff.ir import traits
from onnxdiff.ir.encodings import Encoding, Grade
from onnxdiff.runtime.options import OwnLevels, Tolerances
from onnxdiff.runtime.records import Levels, Measure, Precision


class Tolerance(NamedTuple):
    """`passes` and `fails` are levels of relative L2 error."""

    precision: Precision
    passes: float
    fails: float
    cosine: Levels
    is_verified: bool = False  # the static comparison showed that only roundings can differ
    own: Tolerances = Tolerances()

    @property
    def is_lossy(self) -> bool:
        """Judged by the median feed and by its task, and else by the worst feed."""
        return self.precision is not Precision.LOSSLESS

    def levels(self, measure: Measure) -> Levels:
        default, own = {
            Measure.RELATIVE_ERROR: (Levels(self.passes, self.fails), None),
            Measure.KL_DIVERGENCE: (Levels(0.02, 0.6), self.own.kl_divergence),
            Measure.TOP1_AGREEMENT: (Levels(0.98, 0.5), self.own.top1_agreement),
            Measure.COSINE: (self.cosine, self.own.cosine),
            Measure.METRIC: (Levels(0.98, 0.5), self.own.metric),
        }[measure]
        return _replaced(default, own, measure)


LOSSLESS = Tolerance(Precision.LOSSLESS, 1e-4, 1e-2, Levels(1, 1))
FLOAT16 = Tolerance(Precision.FLOAT16, 1e-2, 0.1, Levels(0.9999, 0.99))
INTEGER = Tolerance(Precision.INTEGER, 0.1, 0.45, Levels(0.99, 0.8))


def tolerance_for(diff: Diff, own: Tolerances) -> Tolerance:
    level = _default(diff)._replace(is_verified=_is_verified(diff), own=own)
    if not level.is_lossy:
        return level
    error = _replaced(level.levels(Measure.RELATIVE_ERROR), own.relative_error)
    return level._replace(passes=error.passes, fails=error.fails)


def _replaced(
    default: Levels, own: OwnLevels | None, measure: Measure = Measure.RELATIVE_ERROR
) -> Levels:
    if own is None:
        return default
    kept = max(default.fails, own.passes, key=measure.loss)
    return Levels(own.passes, kept if own.fails is None else own.fails)


def _default(diff: Diff) -> Tolerance:
    grade = Grade.coarsest(*_changed_grades(diff))
    if grade is Grade.COARSE:
        return INTEGER
    rewrites = diff.graph.rewrites if diff.graph else []
    is_approximate = any(rewrite.status is Status.APPROXIMATE for rewrite in rewrites)
    # Even an exact rewrite of a float16 model moves its roundings.
    is_half = Grade.HALF in (grade, _main_grade(diff.base))
    level = FLOAT16 if is_half or is_approximate else LOSSLESS
    # In a model that quantizes as it runs, the least change can flip a rounding.
    if any(traits.of(op).rounds_activations for op in diff.base.needed_operators):
        return level._replace(fails=INTEGER.fails, cosine=Levels(level.cosine.passes, 0.8))
    return level


def _is_verified(diff: Diff) -> bool:
    graph, weights = diff.graph, diff.weights
    if not (graph and weights) or graph.precision or weights.not_compared:
        return False
    is_same = all(rewrite.status is Status.EQUIVALENT for rewrite in graph.rewrites)
    return is_same and all(tensor.agreement.is_exact for tensor in weights.tensors)


def _changed_grades(diff: Diff) -> Iterator[Grade]:
    yield from (change.grade for change in (diff.graph.precision if diff.graph else []))
    for port in diff.ports:
        if port.base and port.candidate and port.base.dtype != port.candidate.dtype:
            yield from {_grade(port.base.dtype), _grade(port.candidate.dtype)} & {Grade.HALF}
    for tensor in diff.weights.tensors if diff.weights else []:
        if tensor.agreement is not Agreement.IDENTICAL:
            yield from (tensor.base_grade, tensor.candidate_grade)
    if diff.weights is None or diff.weights.compared_fraction < 1:
        yield from _apparent_grades(diff.base) ^ _apparent_grades(diff.candidate)


def _apparent_grades(model: Profile) -> set[Grade]:
    """For weights that could not be compared."""
    halves = set(map(_grade, model.initializer_bytes_by_dtype)) & {Grade.HALF}
    is_quantized = any(traits.of(op).is_quantized for op in model.needed_operators)
    return halves | {Grade.COARSE} if is_quantized else halves


def _main_grade(model: Profile) -> Grade:
    sizes = model.initializer_bytes_by_dtype
    floats = (name for name in sizes if element_type(name).is_float)
    return _grade(max(floats, key=sizes.__getitem__, default="FLOAT"))


def _grade(dtype: str) -> Grade:
    return Encoding(element_type(dtype)).grade
