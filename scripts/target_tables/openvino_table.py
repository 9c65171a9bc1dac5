"""The table of OpenVINO. It lists no operators, so it is asked to load each."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.targets.table import Kernel, Table
from target_tables import examples, installs, onnxruntime_tables, probes
from target_tables.installs import OPENVINO_WHEEL, Loader
from target_tables.onnxruntime_tables import Schema, Spans, allowing, minimal_model

_SHAPE = (2, 2)


def build(work: Path) -> Table:
    python = installs.wheel(work, "openvino", OPENVINO_WHEEL)
    loader, reader = (installs.python_loader(python, f"openvino{n}") for n in ("", "-reader"))
    registry = installs.cpu_registry(work, installs.CPU_WHEELS[-1])
    schemas = sorted(registry["schemas"], key=lambda schema: (schema["op"], schema["since"]))
    refusals = reader.refusals([minimal_model(schema, {}) for schema in schemas])
    known = [
        s for s, r in zip(schemas, refusals, strict=True) if not _has_no_rule(s["op"], r or "")
    ]
    port_types = probes.loading_types(loader, probes.with_port)
    kernels = _kernels(known, onnxruntime_tables.opset_spans(registry), port_types.split(), reader)
    operators = onnxruntime_tables.grouped(list(kernels))
    for op, limit in probes.limits(loader, {**probes.CHOICES, **_CHOICES}):
        operators[op].limits.append(limit)
    if [refusal is None for refusal in loader.refusals(_EMBEDDINGS)] == [True, False]:
        operators["com.microsoft::EmbedLayerNormalization"].absent_outputs = [2]
    shapes = loader.refusals([*map(_with_port, _PORTS)])
    return Table(
        source=f"test loads of each operator in OpenVINO {OPENVINO_WHEEL}, on the CPU",
        releases=[installs.release_of(OPENVINO_WHEEL)],
        is_confirmed=True,
        port_types=port_types,
        refused_ports=[kind for kind, refusal in zip(_PORTS, shapes, strict=True) if refusal],
        refused_flaws=[Flaw.UNDEFINED, Flaw.BAD_DATA],
        quirks=examples.quirks(loader),
        operators=onnxruntime_tables.encoded(operators),
    )


def _kernels(
    schemas: list[Schema], spans: Spans, types: list[str], reader: Loader
) -> Iterator[tuple[str, Kernel]]:
    """Where a plain node converts, its first input is tried with each type. Others are left free.

    A type is lacking if it fails there alone, and also as the type of every operand that allows it.
    """
    plain = reader.refusals([minimal_model(schema, {}, shape=_SHAPE) for schema in schemas])
    varied = {
        number: parameter
        for number, (schema, refusal) in enumerate(zip(schemas, plain, strict=True))
        for _, parameter, _ in schema["inputs"][:1]
        if not refusal and parameter in schema["types"] and "dtype" not in schema["attributes"]
    }
    failed = [(number, kind) for number in varied for kind in types]
    for is_shared in (False, True):
        models = []
        for number, kind in failed:
            others = allowing(schemas[number], kind) if is_shared else []
            chosen = dict.fromkeys([varied[number], *others], kind)
            models.append(minimal_model(schemas[number], chosen, shape=_SHAPE))
        answers = zip(failed, reader.refusals(models), strict=True)
        failed = [trial for trial, refusal in answers if "Conversion is failed" in (refusal or "")]
    for number, schema in enumerate(schemas):
        op, since = schema["op"], schema["since"]
        taken = [kind for kind in types if (number, kind) not in failed]
        first = 1 if since == min(spans[op]) else since  # it converts one before its opset too
        limited = {} if taken == types else {varied[number]: " ".join(taken)}
        yield op, Kernel((first, spans[op][since][1]), limited)


def _has_no_rule(op: str, refusal: str) -> bool:
    """An operator that it knows, and that failed on the probe, is named in another sentence."""
    named = re.search(r"No conversion rule found for operations: (.*)", refusal)
    lacking = [name.partition("-")[0] for name in named[1].split(", ")] if named else []
    return op.replace("::", ".") in lacking


def _quantizing(code: int) -> ModelProto:
    kinds = [kind for kind in probes.CODES if probes.CODES[kind] == (code or TensorProto.UINT8)]
    operands: list[probes.Operand] = ["float32", np.ones((), np.float32)]
    return probes.one_node("QuantizeLinear", 25, operands, kinds, {"output_dtype": code}, [2])


def _embedding(outputs: str) -> ModelProto:
    node = "com.microsoft.EmbedLayerNormalization<epsilon = 0.1>(ids, , table, table, , row, row)"
    graph = f"(int32[1, 2] ids) => (float[1, 2, 4] y) {{ {outputs} = {node} y = Relu(last) }}"
    return examples.parsed(graph, table=np.ones((4, 4), np.float32), row=np.ones(4, np.float32))


_CHOICES = {("QuantizeLinear", "output_dtype"): ([0, *sorted(probes.CODES.values())], _quantizing)}
_EMBEDDINGS = [_embedding("last, mask"), _embedding("first, mask, last")]
_TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
_PORTS = {
    "sequence": helper.make_sequence_type_proto(_TENSOR),
    "optional": helper.make_optional_type_proto(_TENSOR),
    "map": helper.make_map_type_proto(TensorProto.INT64, _TENSOR),
    "unranked": helper.make_tensor_type_proto(TensorProto.FLOAT, None),
}


def _with_port(kind: str) -> ModelProto:
    model = probes.with_port("float32")
    model.graph.input[-1].type.CopyFrom(_PORTS[kind])
    return model
