"""The extract of onnxruntime's table by which every comparison dates a model."""

import re
from collections import defaultdict
from collections.abc import Iterator

from onnxdiff.inspection.runtimes import VENDOR, feature
from onnxdiff.ir import traits
from onnxdiff.targets import signatures
from onnxdiff.targets.table import ONNXRUNTIME, Target, newest, target_named
from target_tables.probes import CHOICES


def extract() -> dict[str, list[str]]:
    """By release: the vendor operators that it added, and its new ways to use an older operator."""
    table = newest(ONNXRUNTIME).table
    added: dict[str, list[str]] = defaultdict(list)
    for op in sorted(table.operators):
        known: set[str] = set()
        for release in table.releases:
            features = set(_features(target_named(f"{ONNXRUNTIME} {release}"), op))
            if known:
                added[release] += sorted(features - known)
            elif features and op.startswith(VENDOR):
                added[release].append(op)
            known |= features
    return {release: added[release] for release in table.releases if added[release]}


def _features(target: Target, op: str) -> Iterator[str]:
    operator = target.operator(op)
    for signature in operator.signatures if op.startswith(VENDOR) else ():
        yield op
        yield from (feature(op, name) for name in signature.attributes or ())
        yield from (feature(op, f"input {slot}") for slot in range(len(signature.inputs)))
        yield from _codes(op, signature.inputs, signature.types)
        limited = {limit.attribute: limit.allowed for limit in operator.limits}
        for (chosen, name), (values, _) in CHOICES.items():
            if chosen == op and name in (signature.attributes or [name]):
                yield from (feature(op, f"{name}={value}") for value in limited.get(name, values))
    for kernel in operator.kernels:
        if standard := signatures.standard(op, kernel.opsets[0] if kernel.opsets else 1):
            yield from _codes(op, standard.inputs, kernel.types)


def _codes(op: str, inputs: list[str], types: dict[str, str]) -> Iterator[str]:
    """The types of quantized weights that each input takes."""
    for slot, formal in enumerate(inputs if traits.of(op).is_quantized else ()):
        fixed = formal.rstrip("?").removeprefix("tensor(").removesuffix(")")
        for kind in types.get(fixed, fixed).split():
            if re.match(r"u?int(2|4|8|16)$|float[468][a-z]", kind):
                yield feature(op, f"{kind} as input {slot}")
