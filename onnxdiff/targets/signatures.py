"""Which type parameter each operand of an operator has, and whether a node fits its schema."""

from collections.abc import Iterator, Sequence
from functools import cache

from onnx import defs

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import DType
from onnxdiff.ir.graph import Usage
from onnxdiff.targets.records import Lack
from onnxdiff.targets.table import ONNXRUNTIME, Signature, Target, newest
from onnxdiff.words import code, dtype_name, names

type Binding = list[tuple[str, str]]  # a type parameter, and the type of an operand that has it
type Types = tuple[DType | None, ...]
type Shortfall = tuple[Lack, str]  # the text follows the operator's name


def signature(target: Target, op: str, opset: int) -> Signature | None:
    """onnx's schema, or else onnxruntime's own. Other runtimes follow the newest of those."""
    if found := standard(op, opset):
        return found
    owner = (
        Target(ONNXRUNTIME, target.release) if target.table.is_onnxruntime else newest(ONNXRUNTIME)
    )
    return next(iter(owner.operator(op).signatures), None)


@cache
def standard(op: str, opset: int) -> Signature | None:
    def spelled(formals: Sequence[defs.OpSchema.FormalParameter]) -> list[str]:
        return [formal.type_str for formal in formals]

    found = schemas.schema(op, opset)
    return Signature(spelled(found.inputs), spelled(found.outputs)) if found else None


def binding(usage: Usage, found: Signature) -> Binding:
    return _bound(found.inputs, usage.inputs) + _bound(found.outputs, usage.outputs)


def _bound(formals: list[str], operands: Types) -> Binding:
    return [
        (formal.rstrip("?"), dtype_name(kind.name))
        for formal, kind in zip(formals, operands, strict=False)
        if kind and kind is not dtypes.UNDEFINED
    ]


def mismatches(usage: Usage, found: Signature) -> Iterator[Shortfall]:
    """Against a vendor's schema. Validity holds a node to onnx's."""
    stated = {name for name in usage.attributes if not name.startswith("__")}
    if found.attributes is not None and (unknown := sorted(stated.difference(found.attributes))):
        yield Lack.ATTRIBUTE, f"has no attribute {names(unknown)}"
    if missing := [name for name in found.required if name not in stated]:
        yield Lack.ATTRIBUTE, f"needs the attribute {names(missing)}"
    for side, formals, operands in _sides(usage, found):
        if len(operands) > len(formals) and not found.is_variadic:
            yield Lack.ATTRIBUTE, f"has no {side} {len(formals)}"
    yield from missing_operands(usage, found)
    first: dict[str, str] = {}
    for parameter, kind in _bound(found.inputs, usage.inputs):
        if parameter in found.types and kind not in found.types[parameter].split():
            yield Lack.TYPE, f"does not take {kind}"
        elif parameter in found.types and first.setdefault(parameter, kind) != kind:
            yield Lack.TYPE, f"has both {first[parameter]} and {kind} as its {code(parameter)}"


def missing_operands(usage: Usage, found: Signature) -> Iterator[Shortfall]:
    for side, formals, operands in _sides(usage, found):
        for slot, formal in enumerate(formals):
            if not formal.endswith("?") and not any(operands[slot : slot + 1]):
                yield Lack.ATTRIBUTE, f"needs its {side} {slot}"


def _sides(usage: Usage, found: Signature) -> list[tuple[str, list[str], Types]]:
    return [("input", found.inputs, usage.inputs), ("output", found.outputs, usage.outputs)]
