"""How much error a change of precision excuses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Agreement, Status
from onnxdiff.inspection.profile import Profile


class Tolerance(NamedTuple):
    """Levels of relative L2 error. Between the two, a reviewer has to decide."""

    name: str
    passes: float
    fails: float
    by_median: bool  # else by the worst feed


LOSSLESS = Tolerance("lossless", 1e-4, 1e-2, by_median=False)
FLOAT16 = Tolerance("float16", 1e-2, 0.1, by_median=True)
INTEGER = Tolerance("integer", 0.1, 0.45, by_median=True)

_COARSE = re.compile(r"\bu?int(2|4|8|16)\b|float[468](?!\d)|\b(nf|fp)4", re.I)
_HALF = re.compile(r"float16", re.I)
_QUANTIZED_OPERATOR = re.compile(r"uantize|QLinear|Integer|NBits|Bnb4|::Q[A-Z]|Fp[Q48]")


def is_coarse(encoding: str) -> bool:
    return bool(_COARSE.search(encoding))


def tolerance_for(diff: Diff) -> Tolerance:
    encodings = set(_changed_encodings(diff))
    if any(map(is_coarse, encodings)):
        return INTEGER
    rewrites = diff.graph.rewrites if diff.graph else []
    is_approximate = any(rewrite.status is Status.APPROXIMATE for rewrite in rewrites)
    # Even an exact rewrite of a float16 model moves its roundings.
    is_half = any(map(_HALF.search, [*encodings, *_main_dtype(diff.base)]))
    level = FLOAT16 if is_half or is_approximate else LOSSLESS
    # In a model that quantizes as it runs, the least change can flip a rounding.
    is_chaotic = any("Quantize" in op for op in diff.base.needed_operators)
    return level._replace(fails=INTEGER.fails) if is_chaotic else level


def _changed_encodings(diff: Diff) -> Iterator[str]:
    for change in diff.graph.precision if diff.graph else []:
        yield from (change.before, change.after)
    for port in diff.ports:
        if port.base and port.candidate and port.base.dtype != port.candidate.dtype:
            yield from filter(_HALF.search, (port.base.dtype, port.candidate.dtype))
    for tensor in diff.weights.tensors if diff.weights else []:
        if tensor.agreement is not Agreement.IDENTICAL:
            yield from (tensor.base_encoding, tensor.candidate_encoding)
    if diff.weights is None or diff.weights.compared_fraction < 1:
        yield from _apparent_encodings(diff.base) ^ _apparent_encodings(diff.candidate)


def _apparent_encodings(model: Profile) -> set[str]:
    """For weights that could not be compared."""
    is_quantized = any(map(_QUANTIZED_OPERATOR.search, model.needed_operators))
    halves = set(filter(_HALF.search, model.initializer_bytes_by_dtype))
    return halves | {"int8"} if is_quantized else halves


def _main_dtype(model: Profile) -> list[str]:
    floats = {name: n for name, n in model.initializer_bytes_by_dtype.items() if "FLOAT" in name}
    return sorted(floats, key=floats.__getitem__)[-1:]
