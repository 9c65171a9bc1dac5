"""Everything that one model says about itself, without reading a weight."""

from collections import Counter
from heapq import nlargest
from pathlib import Path

import msgspec

from onnxdiff.inspection import runtimes, validity
from onnxdiff.inspection.external import ExternalFile
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port, port
from onnxdiff.inspection.validity.problem import Problem

SCHEMA_VERSION = 1
_LARGEST = 10


class TensorSummary(msgspec.Struct):
    name: str
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


class Profile(msgspec.Struct, kw_only=True):
    """One model's contract, operators, storage and validity.

    `size_bytes` is the model file alone. `total_size_bytes` adds its external files, and is the sum
    of `initializer_bytes_by_dtype` (every stored tensor, as raw data), `graph_bytes`, and
    `other_bytes` (unreferenced or missing external data, and the packing of integer fields).
    """

    schema_version: int = SCHEMA_VERSION
    path: str
    sha256: str
    size_bytes: int
    size_mib: float
    total_size_bytes: int
    graph_bytes: int
    other_bytes: int
    ir_version: int
    producer: str
    opset: dict[str, int]
    oldest_onnxruntime: str | None
    inputs: list[Port]
    overridable_inputs: list[Port]
    outputs: list[Port]
    num_nodes: int
    num_distinct_ops: int
    operator_histogram: dict[str, int]
    functions: list[str]
    function_operators: list[str]
    hardware_operators: dict[str, str]
    num_initializers: int
    initializer_dtype_histogram: dict[str, int]
    initializer_bytes_by_dtype: dict[str, int]
    largest_tensors: list[TensorSummary]
    uses_external_data: bool
    external_files_in_dir: list[str]
    external_files: list[ExternalFile]
    metadata: dict[str, str]
    doc_string: str
    onnx_checker_ok: bool
    onnx_checker_error: str | None
    problems: list[Problem]
    late_features: dict[str, str] | None = None  # each with the onnxruntime that added it
    misdeclared_outputs: list[Port] = []  # as their nodes yield them, against their declarations

    @property
    def files(self) -> list[Path]:
        """The model file and its external data."""
        path = Path(self.path)
        return [path, *(path.parent / name for name in self.external_files_in_dir)]

    @property
    def weight_bytes(self) -> int:
        return sum(self.initializer_bytes_by_dtype.values())

    @property
    def needed_operators(self) -> set[str]:
        """The operators that a runtime must provide."""
        return {*self.operator_histogram, *self.function_operators}.difference(self.functions)


def characterize(model: Model, infer: bool = True) -> Profile:
    """Without `infer`, `problems` leaves out type and shape conflicts."""
    return with_validity(describe(model), validity.check(model, infer))


def with_validity(profile: Profile, checked: validity.Validity) -> Profile:
    return msgspec.structs.replace(
        profile,
        onnx_checker_ok=checked.checker_error is None,
        onnx_checker_error=checked.checker_error,
        problems=checked.problems,
        misdeclared_outputs=checked.misdeclared_outputs,
    )


def describe(model: Model) -> Profile:
    """All but its validity, which takes far longer."""
    proto, source, tensors = model.proto, model.source, model.storage.tensors
    files = model.storage.external_files
    total = source.size + sum(file.size_bytes for file in files)
    graph_bytes = source.size - sum(tensor.stored_bytes for tensor in tensors)
    bytes_by_dtype: Counter[str] = Counter()
    for tensor in tensors:
        bytes_by_dtype[tensor.dtype.name] += tensor.nbytes
    initializers = [tensor for graph in model.graphs for tensor in graph.initializers.values()]
    opset = {domain or "ai.onnx": version for domain, version in sorted(model.opsets.items())}
    release = runtimes.oldest_release(proto.ir_version, opset)
    inputs = {info.name: info for info in proto.graph.input}
    return Profile(
        path=source.label,
        size_bytes=source.size,
        size_mib=round(source.size / 2**20, 3),
        total_size_bytes=total,
        graph_bytes=graph_bytes,
        other_bytes=total - graph_bytes - bytes_by_dtype.total(),
        ir_version=proto.ir_version,
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        opset=opset,
        oldest_onnxruntime=release.version if release else None,
        inputs=[port(inputs[name]) for name in model.required_inputs],
        overridable_inputs=[port(inputs[name]) for name in model.overridable_inputs],
        outputs=[port(info) for info in proto.graph.output],
        num_nodes=len(model.nodes),
        num_distinct_ops=len(model.operator_histogram),
        operator_histogram=_by_name(model.operator_histogram),
        functions=sorted({name for name, _ in model.callable_functions}),
        function_operators=sorted({n.op for g in model.function_graphs for n in g.nodes}),
        hardware_operators=_hardware_operators(model),
        num_initializers=len(initializers),
        initializer_dtype_histogram=_by_name(Counter(t.dtype.name for t in initializers)),
        initializer_bytes_by_dtype=_by_name(bytes_by_dtype),
        largest_tensors=[
            TensorSummary(tensor.name, tensor.dtype.name, tensor.shape, tensor.nbytes)
            for tensor in nlargest(_LARGEST, tensors, key=lambda tensor: tensor.nbytes)
        ],
        uses_external_data=bool(files),
        external_files_in_dir=sorted(model.storage.external_paths),
        external_files=files,
        metadata=dict(sorted({entry.key: entry.value for entry in proto.metadata_props}.items())),
        doc_string=proto.doc_string,
        onnx_checker_ok=False,
        onnx_checker_error="not checked",
        problems=[],
        late_features=runtimes.late_features(model),
        sha256="",  # the caller fills it in, as a comparison need not wait for it
    )


def _by_name(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items()))


def _hardware_operators(model: Model) -> dict[str, str]:
    """Each operator that only some devices run, and what it ties the model to."""
    used = set(model.operators_everywhere)
    packed = "com.microsoft::MatMulNBits"
    if packed in used and any(node.attributes.get("weight_prepacked") for node in model.nodes):
        used.add(f"{packed} (prepacked)")
    ties = {
        op: runtimes.HARDWARE.get(op) or runtimes.HARDWARE.get(op.split("::")[0]) for op in used
    }
    return {op: tie for op, tie in sorted(ties.items()) if tie}
