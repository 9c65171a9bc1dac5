"""The table of OpenVINO. It lists no operators, so it is asked to load each."""

import re
from pathlib import Path

from onnx import ModelProto, TensorProto, helper

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.targets.table import Kernel, Table
from target_tables import installs, onnxruntime_tables, probes
from target_tables.installs import OPENVINO_WHEEL


def build(work: Path) -> Table:
    loader = installs.python_loader(installs.wheel(work, "openvino", OPENVINO_WHEEL), "openvino")
    registry = installs.cpu_registry(work, installs.CPU_WHEELS[-1])
    spans = onnxruntime_tables.opset_spans(registry)
    schemas = sorted(registry["schemas"], key=lambda schema: (schema["op"], schema["since"]))
    refusals = loader.refusals([onnxruntime_tables.minimal_model(schema, {}) for schema in schemas])
    kernels = [
        (schema["op"], Kernel(spans[schema["op"]][schema["since"]]))
        for schema, refusal in zip(schemas, refusals, strict=True)
        if not _has_no_rule(schema["op"], refusal or "")
    ]
    *shapes, calling = loader.refusals([*map(_with_port, _PORTS), _calling_a_function()])
    return Table(
        source=f"test loads of each operator in OpenVINO {OPENVINO_WHEEL}, on the CPU",
        releases=[installs.release_of(OPENVINO_WHEEL)],
        is_confirmed=True,
        port_types=probes.loading_types(loader, probes.with_port),
        refused_ports=[kind for kind, refusal in zip(_PORTS, shapes, strict=True) if refusal],
        refused_flaws=[Flaw.UNDEFINED, Flaw.BAD_DATA],
        inlines_functions=calling is None,
        operators=onnxruntime_tables.entries(kernels, limits=list(probes.limits(loader))),
    )


def _has_no_rule(op: str, refusal: str) -> bool:
    """An operator that it knows, and that failed on the probe, is named in another sentence."""
    named = re.search(r"No conversion rule found for operations: (.*)", refusal)
    lacking = [name.partition("-")[0] for name in named[1].split(", ")] if named else []
    return op.replace("::", ".") in lacking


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


def _calling_a_function() -> ModelProto:
    model = probes.one_node("local::F", 1, ["float32"], shape=[2])
    body = [helper.make_node("Relu", ["a"], ["b"])]
    model.functions.append(
        helper.make_function("local", "F", ["a"], ["b"], body, model.opset_import)
    )
    return model
