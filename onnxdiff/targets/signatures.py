"""Which type parameter each operand of an operator has, and whether a node fits its schema."""

from collections.abc import Iterator
from functools import cache

from onnx import defs

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import DType
from onnxdiff.ir.graph import Usage
from onnxdiff.targets.records import Lack
from onnxdiff.targets.table import ONNXRUNTIME, Signature, Target
from onnxdiff.words import code, dtype_name, names

Binding = list[tuple[str, str]]  # a type parameter, and the type of an operand that has it
Shortfall = tuple[Lack, str]  # the text follows the operator's name


def signature(target: Target, op: str, opset: int) -> Signature | None:
    """onnx's schema, or else onnxruntime's own."""
    if found := standard(op, opset):
        return found
    if target.table.is_onnxruntime:
        return next(iter(Target(ONNXRUNTIME, target.release).operator(op).signatures), None)
    return None


@cache
def standard(op: str, opset: int) -> Signature | None:
    def spelled(formals: list[defs.OpSchema.FormalParameter]) -> list[str]:
        return [formal.type_str for formal in formals]

    found = schemas.schema(op, opset)
    return found and Signature(spelled(found.inputs), spelled(found.outputs))


def binding(usage: Usage, found: Signature) -> Binding:
    return _bound(found.inputs, usage.inputs) + _bound(found.outputs, usage.outputs)


def _bound(formals: list[str], operands: tuple[DType | None, ...]) -> Binding:
    return [
        (formal.rstrip("?"), dtype_name(kind.name))
        for formal, kind in zip(formals, operands, strict=False)
        if kind not in (None, dtypes.UNDEFINED) and kind
    ]


def mismatches(usage: Usage, found: Signature) -> Iterator[Shortfall]:
    """Against a vendor's schema. Validity holds a node to onnx's."""
    stated = {name for name in usage.attributes if not name.startswith("__")}
    if found.attributes is not None and (unknown := sorted(stated.difference(found.attributes))):
        yield Lack.ATTRIBUTE, f"has no attribute {names(unknown)}"
    if missing := [name for name in found.required if name not in stated]:
        yield Lack.ATTRIBUTE, f"needs the attribute {names(missing)}"
    sides = ("input", found.inputs, usage.inputs), ("output", found.outputs, usage.outputs)
    for side, formals, operands in sides:
        if len(operands) > len(formals) and not found.is_variadic:
            yield Lack.ATTRIBUTE, f"has no {side} {len(formals)}"
        for slot, formal in enumerate(formals):
            if not formal.endswith("?") and (slot >= len(operands) or operands[slot] is None):
                yield Lack.ATTRIBUTE, f"needs its {side} {slot}"
    first: dict[str, str] = {}
    for parameter, kind in _bound(found.inputs, usage.inputs):
        if parameter in found.types and kind not in found.types[parameter].split():
            yield Lack.TYPE, f"does not take {kind}"
        elif parameter in found.types and first.setdefault(parameter, kind) != kind:
            yield Lack.TYPE, f"has both {first[parameter]} and {kind} as its {code(parameter)}"
