"""The shape of every value at fixed input sizes, and the contents of those that follow from shapes.

Goes node by node, because whole-model inference cannot evaluate the shape arithmetic in between.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from onnxdiff.evaluate import demands, kernels, runner
from onnxdiff.evaluate.facts import SMALL, Fact, Facts, Tracer
from onnxdiff.evaluate.runner import Failure
from onnxdiff.inspection import dtypes, ports
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.builder import NOT_APPLICABLE
from onnxdiff.ir.graph import ENTER, OUTPUT, Op, Role, Value

_PRODUCTS = ("Conv", "MatMul", "Gemm", "LSTM", "GRU", "Einsum", "Attention")


class Trace:
    """`made_up` is the size given to axes that depend on the data."""

    def __init__(self, tracer: Tracer, model: Model, made_up: int) -> None:
        self.facts: dict[Value, Fact | None] = {}
        self.conflict: Failure | None = None  # the first op that cannot run at these sizes
        self.tracer, self.model, self._made_up = tracer, model, made_up
        self.unmet: tuple[int, int] | None = None  # if it has one size, and needs this other
        self.symbols: dict[str, int] = {}

    def feed(self, inputs: Mapping[str, Value], shapes: Mapping[str, Shape]) -> None:
        for name, shape in shapes.items():
            self.facts[inputs[name]] = self.tracer.fact(shape, inputs[name].dtype, None, False)
            dims = ports.port(self.model.declarations[name]).shape or ()
            sizes = zip(dims, shape, strict=False)
            self.symbols |= {dim: size for dim, size in sizes if isinstance(dim, str)}

    def __getitem__(self, value: Value) -> Fact | None:
        return self.facts.get(value) or self.tracer.of_constant(value)

    def work(self, ops: list[Op]) -> int:
        """The work of one evaluation, or more than any budget if a tensor is too large."""
        work = 0
        for op in ops:
            read = [] if op.kind.role is Role.SHAPES else op.operands
            sizes = [fact.size for value in (*read, *op.outputs) if (fact := self[value])]
            if max(sizes, default=0) > runner.LARGEST_TENSOR:
                return runner.TOTAL_WORK
            work += runner.WORK_PER_OP + sum(sizes)
            if sizes[2:] and any(product in op.op for product in _PRODUCTS):
                # Exact for a matrix product, and near enough for a convolution.
                multiply_adds = int((sizes[0] * sizes[1] * sizes[-1]) ** 0.5)
                work += multiply_adds // runner.MULTIPLY_ADDS_PER_ELEMENT
        return work

    def follow(self, ops: Iterable[Op]) -> None:
        steps, facts = self.tracer.steps, self.facts
        for op in ops:
            operands = [self[value] if value else None for value in op.inputs]
            if op.edges:
                operands = [self._as_read(*both) for both in zip(operands, op.edges, strict=True)]
            if (results := steps.get(key := (op.kind, *operands))) is None:
                try:
                    results = self._step(op, operands)
                except NOT_APPLICABLE:  # a node that is not valid has no shape
                    results = [None] * op.kind.outputs
                if all(fact and not fact.is_assumed for fact in results):
                    steps[key] = results
                else:
                    results = steps.setdefault((self._made_up, *key), results)
            for value, fact in zip(op.outputs, results, strict=False):
                facts[value] = fact or self._declared(value)

    def stumbles(self, ops: list[Op]) -> bool:
        """Whether a kernel rejects sizes that inference let through, as far as the budget goes."""
        evaluator = self.tracer.runner
        steps = {(op.kind, tuple(map(self.__getitem__, op.operands))): op for op in ops}
        for (_, facts), op in steps.items():
            if (
                op.is_conditional
                or op.edges
                or not all(fact and not fact.is_assumed for fact in facts)
            ):
                continue
            if evaluator.can_run(op) and evaluator.afford(self.work([op])):
                operands = [self[value] if value else None for value in op.inputs]
                result = evaluator.run(op, [f.stand_in() if f else None for f in operands])[0]
                if isinstance(result, Failure) and result.is_certain:
                    return True
        return False

    def _as_read(self, fact: Fact | None, edge: Value | None) -> Fact | None:
        if not fact or not edge or not edge.root or fact.dtype is edge.dtype:
            return fact
        contents = None if fact.contents is None else fact.contents.astype(edge.dtype.computed_as)
        return self.tracer.fact(fact.shape, edge.dtype, contents, fact.is_assumed)

    def _step(self, op: Op, operands: Facts) -> Facts:
        if (known := self.tracer.steps.get((self._made_up, op.kind, *operands))) and all(known):
            return known
        if op.op in (ENTER, OUTPUT, "If", "Loop", "Scan"):
            return self._through_control(op, operands)
        given = [fact for fact in operands if fact]
        if len(given) < len(op.operands):
            return [None] * op.kind.outputs
        is_assumed = any(fact.is_assumed for fact in given)
        if unmet := demands.unmet(op, [fact.shape for fact in given]):
            if not (is_assumed or op.is_conditional or self.conflict):
                error = ValueError(f"an axis has size {unmet[0]}, and the weight needs {unmet[1]}")
                self.conflict, self.unmet = Failure(op, error), unmet
            return [None] * op.kind.outputs
        inferred = self.tracer.infer(op, operands)
        results = [
            self._completed(value, *found, is_assumed) if found else None
            for value, found in zip(op.outputs, inferred, strict=True)
        ]
        if op.op == "Reshape" and results[0] and results[0].size != given[0].size:
            results = [None]
        has_contents = op.kind.role is Role.SHAPES or all(f.contents is not None for f in given)
        is_small = all(fact and fact.size <= SMALL for fact in results)
        if (has_contents and is_small) or not any(results):
            return self._evaluated(op, operands, has_contents and is_small, is_assumed) or results
        return [self._with_made_up_count(fact) for fact in results]

    def _evaluated(self, op: Op, operands: Facts, has_contents: bool, is_assumed: bool) -> Facts:
        """Runs the kernel: for the contents, for a shape that onnx lacks, or to see it fail."""
        tracer, given = self.tracer, [fact for fact in operands if fact]
        size = 0 if op.kind.role is Role.SHAPES else sum(fact.size for fact in given)
        if not tracer.runner.can_run(op) or size > runner.LARGEST_TENSOR:
            return []
        if not has_contents and kernels.is_slow(op.op):
            return []
        if not has_contents and any(f.dtype.is_integer and f.contents is None for f in given[1:]):
            return []  # zeros in place of a shape would mislead
        arrays = [fact.stand_in() if fact else None for fact in operands]
        results = tracer.runner.run(op, arrays)
        if isinstance(results[0], Failure):
            if results[0].is_certain and not (is_assumed or op.is_conditional or self.conflict):
                self.conflict = results[0]
            return [None] * op.kind.outputs
        return [
            tracer.fact(r.shape, dtypes.of_array(r), r if has_contents else None, is_assumed)
            for r in results
            if isinstance(r, np.ndarray)
        ]

    def _with_made_up_count(self, fact: Fact | None) -> Fact | None:
        """A single integer from the data is most often a length, and shapes follow it."""
        if not fact or fact.size != 1 or not fact.dtype.is_integer or fact.dtype.bits < 32:
            return fact
        count = np.full(fact.shape, self._made_up, fact.dtype.numpy)
        return self.tracer.fact(fact.shape, fact.dtype, count, True)

    def _completed(
        self, value: Value, dims: tuple[int | None, ...], kind: DType, is_assumed: bool
    ) -> Fact:
        if None not in dims:
            return self.tracer.fact(tuple(dim or 0 for dim in dims), kind, None, is_assumed)
        declared = self._declared(value)
        known = declared.shape if declared and len(declared.shape) == len(dims) else None
        guesses = known or [self._made_up] * len(dims)
        shape = tuple(
            guess if dim is None else dim for dim, guess in zip(dims, guesses, strict=True)
        )
        return self.tracer.fact(shape, kind, None, True)

    def _through_control(self, op: Op, operands: Facts) -> Facts:
        count, tracer = op.kind.outputs, self.tracer
        if op.op == "If":
            condition, branches = operands[0], (operands[1 : 1 + count], operands[1 + count :])
            if condition and condition.contents is not None:
                return branches[bool(condition.contents.any())]
            taken, other = branches[:: -1 if self._made_up % 2 else 1]  # each in one of the traces
            return [
                a and b and tracer.fact(a.shape, a.dtype, None, a is not b or a.is_assumed)
                for a, b in zip(taken, other, strict=False)
            ]
        if op.op == ENTER and op.kind.attributes["of"] == "Loop":
            carried = [f and tracer.fact(f.shape, f.dtype, None, True) for f in operands[2:]]
            return [
                tracer.fact((), kind, None, True) for kind in (dtypes.INT64, dtypes.BOOL)
            ] + carried
        return [None] * count

    def _declared(self, value: Value) -> Fact | None:
        info = self.model.declarations.get(value.name)
        dims = ports.port(info).shape if info and info.type.HasField("tensor_type") else None
        if dims is None or not info:
            return None
        sizes = (
            d if isinstance(d, int) else self.symbols.get(d or "", self._made_up) for d in dims
        )
        kind = dtypes.dtype(info.type.tensor_type.elem_type)
        return self.tracer.fact(tuple(sizes), kind, None, True) if kind.bits else None
