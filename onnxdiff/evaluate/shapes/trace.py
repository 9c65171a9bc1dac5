"""The shape of every value at fixed input sizes, and the contents of those that follow from shapes.

Goes op by op, because whole-model inference cannot evaluate the shape arithmetic in between.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from math import prod
from types import MappingProxyType

import numpy as np

from onnxdiff.evaluate import kernels, large, runner
from onnxdiff.evaluate.results import Failure, Refusal
from onnxdiff.evaluate.shapes import needs, through_control
from onnxdiff.evaluate.shapes.facts import SMALL, Operands, ShapeFact, Tracer
from onnxdiff.inspection import dtypes, ports
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import FlatGraph, Op, Value
from onnxdiff.ir.traits import OUTPUT

type Shapes = Mapping[str, Shape]  # by input name
MADE_UP = 6
_FEW = 8  # elements, as in a shape
_CHEAP_ATTENTION = 20_000_000  # work, beyond which a kernel is not run just for its shapes
_MANY_SCORES = 1 << 18


def trace(
    graph: FlatGraph,
    shapes: Shapes,
    tracer: Tracer | None = None,
    made_up: int = MADE_UP,
    contents: Mapping[str, Array] = MappingProxyType({}),
    gives_up: bool = False,
    counts_differ: bool = False,
) -> Trace:
    """The whole graph at these sizes, or if it `gives_up`, only as far as a conflict.

    `contents` are those of inputs such as masks and flags.
    """
    found = Trace(tracer or Tracer(), graph.model, made_up, shapes)
    for name, shape in shapes.items():
        value, known = graph.inputs[name], contents.get(name)
        known = None if known is None else known.astype(value.dtype.computed_as)
        found.facts[value] = found.tracer.fact(shape, value.dtype, known)
    ops = takewhile(lambda _: not found.conflict, graph.ops) if gives_up else graph.ops
    found.follow(_with_own_counts(ops, found) if counts_differ else ops)
    return found


def _with_own_counts(ops: Iterable[Op], found: Trace) -> Iterator[Op]:
    """Makes up another size for each selection, so that one cannot pass for the next."""
    first, conditions = found.made_up, dict[Value, int]()
    for op in ops:
        if op.traits.selects:
            found.made_up = first + conditions.setdefault(op.operands[:2][-1], len(conditions))
        yield op
        found.made_up = first


class Trace:
    """`made_up` is the size given to axes that depend on the data."""

    def __init__(self, tracer: Tracer, model: Model, made_up: int, shapes: Shapes) -> None:
        self.tracer, self.model, self.made_up, self.shapes = tracer, model, made_up, shapes
        self.facts: dict[Value | None, ShapeFact | None] = {}
        self.conflict: Failure | None = None  # the first op that is sure to fail at these sizes
        self.stumbles = 0  # ops that fail, also in a branch or at a size that was made up
        self.symbols = {
            dim: size
            for name, shape in shapes.items()
            for dim, size in zip(_declared_dims(model, name) or (), shape, strict=False)
            if isinstance(dim, str)
        }

    def __getitem__(self, value: Value) -> ShapeFact | None:
        return self.facts.get(value) or self.tracer.of_constant(value)

    def follow(self, ops: Iterable[Op]) -> None:
        steps, facts = self.tracer.steps, self.facts
        for op in ops:
            operands = self.operands(op)
            key = (op.kind, *operands)
            if (results := steps.get(key) or steps.get((self.made_up, *key))) is None:
                results = self._step(op, operands)
                if all(results):  # else each trace notes the failure for itself
                    is_assumed = any(fact and fact.is_assumed for fact in results)
                    steps[(self.made_up, *key) if is_assumed else key] = results
            if len(results) == 1 and results[0]:  # as for nearly every op, and zip is slow
                facts[op.outputs[0]] = results[0]
                continue
            for value, fact in zip(op.outputs, results, strict=False):
                facts[value] = fact or self._declared(value)

    def operands(self, op: Op) -> Operands:
        known, of_constant = self.facts.get, self.tracer.of_constant
        operands = [known(value) or of_constant(value) for value in op.inputs]
        if op.edges:
            return [self._as_read(*both) for both in zip(operands, op.edges, strict=True)]
        return operands

    def work(
        self,
        ops: Iterable[Op],
        low_rank: Container[Value] = (),
        largest: int = large.LARGEST_TENSOR,
    ) -> int:
        """The work of one evaluation, or more than any budget if a tensor is too large."""
        return sum(_work(op, self, low_rank, largest) for op in ops)

    def rejection(self, op: Op) -> Failure | None:
        return found if (found := self._refusal(op)) and found.is_rejection else None

    def first_rejection(self, ops: Iterable[Op]) -> Failure | None:
        return next(filter(None, map(self.rejection, self._distinct(ops))), None)

    def may_fail(self, ops: Iterable[Op]) -> bool:
        """Also where a kernel declines an empty operand, as some runtimes refuse that."""
        return any(
            found.is_rejection or any(fact and not fact.size for fact in self.operands(found.op))
            for found in filter(None, map(self._refusal, self._distinct(ops)))
        )

    def _distinct(self, ops: Iterable[Op]) -> Iterable[Op]:
        """Those that are sure to run. Of equal ones on equal operands, one is enough."""
        return {(op.kind, *self.operands(op)): op for op in ops if not op.is_conditional}.values()

    def _refusal(self, op: Op) -> Failure | None:
        """Tries the kernel on zeros, since it checks more than inference does."""
        operands, evaluator = self.operands(op), self.tracer.runner
        given = [fact for fact in operands if fact and fact.is_numeric and not fact.is_assumed]
        if len(given) < len(op.operands) or _zeros_mislead(given):
            return None
        if op.traits.is_control or not evaluator.can_run(op):
            return None
        if any(large.is_streamed(op, value) for value in op.operands):
            return None  # `needs.unmet` has checked all that a large weight demands
        if not evaluator.afford(self.work([op])):
            return None
        result = evaluator.run(op, [fact.stand_in() if fact else None for fact in operands])[0]
        return result if isinstance(result, Failure) else None

    def _as_read(self, fact: ShapeFact | None, edge: Value | None) -> ShapeFact | None:
        if not fact or not edge or not edge.root or fact.dtype is edge.dtype:
            return fact
        contents = None if fact.contents is None else fact.contents.astype(edge.dtype.computed_as)
        return self.tracer.fact(fact.shape, edge.dtype, contents, fact.is_assumed)

    def _step(self, op: Op, operands: Operands) -> Operands:
        unknown = [None] * op.kind.outputs
        if op.traits.is_control:
            return through_control.step(op, operands, self.tracer, self.made_up)
        given = [fact for fact in operands if fact]
        if op.op == OUTPUT or len(given) < len(op.operands):
            return unknown
        is_assumed = any(fact.is_assumed for fact in given)
        if complaint := needs.unmet(op, given):
            self._note(Failure(op, Refusal.REJECTED, complaint), is_assumed)
            return unknown
        if _is_size_arithmetic(op, given) and (
            found := self._evaluated(op, operands, True, is_assumed)
        ):
            return found
        results = [
            self._completed(value, *found, is_assumed) if found else None
            for value, found in zip(op.outputs, self.tracer.infer(op, operands), strict=True)
        ]
        if op.op == "Reshape" and results[0] and results[0].size != given[0].size:
            sizes = f"{list(given[0].shape)} cannot become {list(results[0].shape)}"
            self._note(Failure(op, Refusal.REJECTED, sizes), is_assumed)
            return unknown
        has_contents = op.traits.measures or all(fact.contents is not None for fact in given)
        has_contents = has_contents and all(fact and fact.size <= SMALL for fact in results)
        if has_contents or not any(results):
            return self._evaluated(op, operands, has_contents, is_assumed) or results
        return [self._with_made_up_count(fact) for fact in results]

    def _note(self, failure: Failure, is_assumed: bool) -> None:
        if failure.is_rejection:
            self.stumbles += 1
            if not (is_assumed or failure.op.is_conditional or self.conflict):
                self.conflict = failure

    def _evaluated(
        self, op: Op, operands: Operands, has_contents: bool, is_assumed: bool
    ) -> Operands:
        """Runs the kernel: for the contents, for a shape that onnx lacks, or to see it fail."""
        tracer, given = self.tracer, [fact for fact in operands if fact]
        if not tracer.runner.can_run(op) or not all(fact.is_numeric for fact in given):
            return []
        if op.traits.attends and (
            self.work([op]) > _CHEAP_ATTENTION or _has_many_scores(op, given)
        ):
            return _attended(op, given, tracer)
        if not has_contents:
            is_heavy = kernels.is_slow(op.op) or sum(f.size for f in given) > large.LARGEST_TENSOR
            if is_heavy or (_zeros_mislead(given) and not op.traits.attends):
                self.stumbles += is_heavy  # onnx has found fault with it
                return []
        results = tracer.runner.run(op, [fact.stand_in() if fact else None for fact in operands])
        if isinstance(results[0], Failure):
            self._note(results[0], is_assumed or (not has_contents and _zeros_mislead(given)))
            return [None] * op.kind.outputs
        arrays = [result for result in results if isinstance(result, np.ndarray)]
        return [tracer.of_array(array, has_contents, is_assumed) for array in arrays]

    def _with_made_up_count(self, fact: ShapeFact | None) -> ShapeFact | None:
        """A single integer from the data is most often a length, and shapes follow it."""
        if not fact or fact.size != 1 or not fact.dtype.is_integer or fact.dtype.bits < 32:
            return fact
        count = np.full(fact.shape, self.made_up, fact.dtype.numpy)
        return self.tracer.fact(fact.shape, fact.dtype, count, True)

    def _completed(
        self, value: Value, dims: tuple[int | None, ...], kind: DType, is_assumed: bool
    ) -> ShapeFact:
        if None not in dims:
            return self.tracer.fact(tuple(dim or 0 for dim in dims), kind, None, is_assumed)
        declared = self._declared(value)
        known = declared.shape if declared and len(declared.shape) == len(dims) else None
        guesses = known or [self.made_up] * len(dims)
        shape = tuple(
            guess if dim is None else dim for dim, guess in zip(dims, guesses, strict=True)
        )
        return self.tracer.fact(shape, kind, None, True)

    def _declared(self, value: Value) -> ShapeFact | None:
        if (dims := _declared_dims(self.model, value.name)) is None:
            return None
        sizes = (d if isinstance(d, int) else self.symbols.get(d or "", self.made_up) for d in dims)
        kind = dtypes.dtype(self.model.declarations[value.name].type.tensor_type.elem_type)
        return self.tracer.fact(tuple(sizes), kind, None, True) if kind.bits else None


def _declared_dims(model: Model, name: str) -> tuple[ports.Dim, ...] | None:
    known = model.derived(_dims_read_so_far)
    if name not in known:
        info = model.declarations.get(name)
        known[name] = ports.port(info).shape if info and info.type.HasField("tensor_type") else None
    return known[name]


def _dims_read_so_far(_: Model) -> dict[str, tuple[ports.Dim, ...] | None]:
    return {}


def _is_size_arithmetic(op: Op, operands: Sequence[ShapeFact]) -> bool:
    """Whether its result is sure to be small, so that the kernel alone can be asked."""
    is_bounded = op.traits.is_elementwise or op.traits.rearranges or op.op == "Gather"
    are_few = all(f.contents is not None and f.contents.size <= _FEW for f in operands)
    return op.op == "Shape" or (is_bounded and are_few and not op.traits.takes_shape)


def _zeros_mislead(operands: Sequence[ShapeFact]) -> bool:
    """Zeros cannot stand in for a shape, an index or a divisor."""
    return any(fact.dtype.is_integer and fact.contents is None for fact in operands[1:])


def _has_many_scores(op: Op, operands: Sequence[ShapeFact]) -> bool:
    """Narrow heads take few multiply-adds, and as long for each score. A cache needs the kernel."""
    if op.kind.outputs > 1 or len(operands) < 2:
        return False
    queries, keys = prod(operands[0].shape[:-1]), prod(operands[1].shape[-2:-1])
    return bool(queries * keys * op.kind.attributes.get("num_heads", 1) > _MANY_SCORES)


def _attended(op: Op, operands: Sequence[ShapeFact], tracer: Tracer) -> Operands:
    """The context has a row for each query, as wide as the query if the values are."""
    query, *others = operands
    is_plain = len(others) > 1 and query.shape[-1:] == others[1].shape[-1:]
    context = tracer.fact(query.shape, query.dtype, None, query.is_assumed) if is_plain else None
    heads, shared = (op.kind.attributes.get(name) for name in ("num_heads", "kv_num_heads"))
    if heads and shared and op.input(1) is None and query.shape:  # Q, K and V are packed in one
        shape = (*query.shape[:-1], query.shape[-1] * heads // (heads + 2 * shared))
        context = tracer.fact(shape, query.dtype, None, query.is_assumed)
    return [context, *[None] * (op.kind.outputs - 1)]


def _work(op: Op, trace: Trace, low_rank: Container[Value], largest: int) -> int:
    read = [] if op.traits.measures else [v for v in op.operands if v not in low_rank]
    facts = {value: fact for value in (*read, *op.outputs) if (fact := trace[value])}
    held = [fact.size for value, fact in facts.items() if not large.is_streamed(op, value)]
    sizes = [fact.size for fact in facts.values()]
    multiply_adds = 0
    if op.traits.attends and sizes:
        tokens = max(fact.shape[-2] if fact.shape[2:] else 1 for fact in facts.values())
        multiply_adds = 2 * sizes[0] * tokens
        held.append(sizes[0] * tokens // 64)  # the scores, for heads of the usual size
    elif op.traits.is_product and sizes[2:]:  # exact for a matrix, near enough for a convolution
        multiply_adds = int((sizes[0] * sizes[1] * sizes[-1]) ** 0.5)
    if max(held, default=0) > largest:
        return 1 << 62
    touched = held if op.traits.indexes else sizes
    return runner.WORK_PER_OP + sum(touched) + multiply_adds // runner.MULTIPLY_ADDS_PER_ELEMENT
