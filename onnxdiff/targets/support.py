"""Whether a target runs one usage of an operator, and where."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from onnxdiff.inspection import runtimes
from onnxdiff.ir.graph import Usage
from onnxdiff.targets import signatures
from onnxdiff.targets.records import Lack, Obstacle
from onnxdiff.targets.signatures import Binding, Shortfall
from onnxdiff.targets.table import Kernel, Operator, Target
from onnxdiff.words import code, dtype_name, listing

_KNOWN_DOMAINS = {*runtimes.STANDARD_DOMAINS, "com.microsoft", *runtimes.HARDWARE}
_REMOVED_ON_LOADING = {"Constant", "Identity", "Dropout"}


class Support(msgspec.Struct, frozen=True):
    """With no `shortfall`, the target itself runs the usage."""

    shortfall: Shortfall | None = None
    falls_back: bool = False

    @property
    def is_refused(self) -> bool:
        return self.shortfall is not None and not self.falls_back


def support(target: Target, usage: Usage) -> Support:
    """Tries what onnxruntime does, in its order. Other runtimes have the first step alone.

    1. A kernel of the target, and then one of the CPU that it falls back to.
    2. The operator's function body.
    3. A float32 kernel of the CPU, between Casts from and to float16.
    """
    found = signatures.signature(target, usage.op, usage.opset)
    check = signatures.mismatches if target.table.is_onnxruntime else signatures.missing_operands
    if found and found.types and (mismatch := next(check(usage, found), None)):
        return Support(mismatch)
    types = signatures.binding(usage, found) if found else []
    if (shortfall := _shortfall(target, usage, types)) is None:
        return Support()
    if not target.table.is_onnxruntime:
        return Support(shortfall)
    cpu = target.fallback
    if usage.op in _REMOVED_ON_LOADING:
        return Support()
    if cpu and _shortfall(cpu, usage, types) is None:
        return Support(shortfall, falls_back=True)
    widened = [(name, "float32" if kind == "float16" else kind) for name, kind in types]
    has_casts = widened != types and _shortfall(cpu or target, usage, widened) is None
    if has_casts and not cpu:
        return Support()
    from onnxdiff.targets.bodies import body  # most models have a kernel for every node

    parts = body(usage) if shortfall[0] is not Lack.ATTRIBUTE else None
    inner = [support(target, part) for part in parts or ()]
    if parts is not None and not any(part.is_refused for part in inner):
        return Support(shortfall, True) if any(part.falls_back for part in inner) else Support()
    return Support(shortfall, falls_back=has_casts)


def obstacle(target: Target, usage: Usage, shortfall: Shortfall, is_refusal: bool) -> Obstacle:
    """A refusal names the first later release that has what is lacking."""
    lack, text = shortfall
    later = target.successors if is_refusal else []
    if remedy := next((t for t in later if not support(t, usage).is_refused), None):
        text += f" before {remedy.version}"
    labels = [node.label for node in usage.nodes]
    is_confirmed = target.table.is_confirmed and lack is not Lack.LIBRARY
    return Obstacle(lack, usage.op, f"{code(usage.op)} {text}", labels, is_confirmed)


def merged(obstacles: Iterable[Obstacle]) -> list[Obstacle]:
    """One for each reason. Those with the most nodes come first."""
    by_reason: dict[str, Obstacle] = {}
    for found in obstacles:
        by_reason.setdefault(found.reason, replace(found, nodes=[])).nodes += found.nodes
    return sorted(by_reason.values(), key=lambda found: (not found.is_confirmed, -len(found.nodes)))


def _shortfall(target: Target, usage: Usage, types: Binding) -> Shortfall | None:
    operator = target.operator(usage.op)
    if not operator.kernels:
        if usage.op.rpartition("::")[0] not in _KNOWN_DOMAINS:
            return Lack.LIBRARY, "needs a library that implements it"
        return Lack.OPERATOR, "is not implemented"
    kernels = [
        k for k in operator.kernels if not k.opsets or k.opsets[0] <= usage.opset <= k.opsets[1]
    ]
    if not kernels:
        return Lack.OPERATOR, f"is not implemented for opset {usage.opset}"
    if all(lacking := [_lacking_types(kernel, types) for kernel in kernels]):
        nearest = min(lacking, key=len)
        return Lack.TYPE, f"has no kernel for {listing(nearest)}"
    if allowed := target.table.types:
        used = (dtype_name(kind.name) for kind in (*usage.inputs, *usage.outputs) if kind)
        if barred := [kind for kind in used if kind not in (*allowed.split(), "undefined")]:
            return Lack.TYPE, f"has no kernel for {listing(barred)}"
    return next(_broken_limits(operator, usage), None)


def _lacking_types(kernel: Kernel, types: Binding) -> list[str]:
    return [kind for name, kind in types if kind not in kernel.types.get(name, kind).split()]


def _broken_limits(operator: Operator, usage: Usage) -> Iterator[Shortfall]:
    for limit in operator.limits:
        stated = usage.attributes.get(limit.attribute, ())
        for item in stated if isinstance(stated, tuple) else [stated]:
            value = item.decode(errors="replace") if isinstance(item, bytes) else item
            if value not in limit.allowed:
                yield Lack.ATTRIBUTE, f"does not take {code(f'{limit.attribute}={value}')}"
    for node in usage.nodes:
        for slot in operator.absent_inputs:
            if any(node.inputs[slot : slot + 1]):
                yield Lack.ATTRIBUTE, f"has no input {slot}"
        for slot in operator.absent_outputs:
            if any(node.outputs[slot : slot + 1]):
                yield Lack.ATTRIBUTE, f"has no output {slot}"
