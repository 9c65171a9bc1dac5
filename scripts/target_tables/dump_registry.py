"""Prints the kernels and schemas of the installed onnxruntime as JSON. It needs nothing else."""

import json
import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime.capi import _pybind_state as registry


def _key(domain: str, name: str) -> str:
    return f"{domain}::{name}" if domain else name


def _formals(formals: list[Any]) -> list[list[str]]:
    return [[formal.name, formal.typeStr, formal.option.name] for formal in formals]


kernels = [
    {
        "provider": kernel.provider,
        "op": _key(kernel.domain, kernel.op_name),
        "versions": kernel.version_range,
        "types": kernel.type_constraints,
    }
    for kernel in registry.get_all_opkernel_def()
]
schemas = [
    {
        "op": _key(schema.domain, schema.name),
        "since": schema.since_version,
        "inputs": _formals(schema.inputs),
        "outputs": _formals(schema.outputs),
        "types": {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints},
        "attributes": {name: [a.type.name, a.required] for name, a in schema.attributes.items()},
    }
    for schema in registry.get_all_operator_schema()
]
print(json.dumps({"kernels": kernels, "schemas": schemas}))
