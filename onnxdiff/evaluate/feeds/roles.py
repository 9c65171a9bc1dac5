"""What each input stands for, judged by the nodes that read it and then by its name."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from math import isclose, isfinite
from typing import Any, NamedTuple

from onnx import TensorProto

from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.uses import Use, uses_of
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port, port


class Meaning(Enum):
    DATA = auto()
    INDEX = auto()
    MASK = auto()  # 1 for a token, and 0 for padding
    PADDING_MASK = auto()  # the reverse
    ADDITIVE_MASK = auto()
    LENGTHS = auto()
    POSITIONS = auto()
    LAST_POSITIONS = auto()
    PAST_LENGTH = auto()
    TOTAL_LENGTH = auto()


class Role(NamedTuple):
    port: Port
    dtype: dtypes.DType  # of the innermost tensor
    kind: Meaning
    tables: list[int | axes.Axis]  # the sizes of what it indexes
    choices: list[Any]  # the values that the graph looks for
    domain: tuple[float, float] | None  # where the operators that read it are defined
    quantized_range: tuple[float, float] | None


_KINDS_BY_OPERAND = {
    ("Attention", 3): Meaning.MASK,
    ("QAttention", 5): Meaning.MASK,
    ("MultiHeadAttention", 4): Meaning.MASK,
    ("EmbedLayerNormalization", 7): Meaning.MASK,
    ("EmbedLayerNormalization", 8): Meaning.POSITIONS,
    ("GroupQueryAttention", 5): Meaning.LAST_POSITIONS,
    ("GroupQueryAttention", 6): Meaning.TOTAL_LENGTH,
    ("ReverseSequence", 1): Meaning.LENGTHS,
    **{(op, 4): Meaning.LENGTHS for op in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")},
}
_KINDS_BY_NAME = {
    r"position|pos_ids": Meaning.POSITIONS,
    r"seqlens_k": Meaning.LAST_POSITIONS,
    r"past.*len": Meaning.PAST_LENGTH,
    r"total.*len": Meaning.TOTAL_LENGTH,
    r"lengths|lens$|(seq|input|audio|text|^x).*len|^length$": Meaning.LENGTHS,
}
# An operand that is an index: the operand that it indexes, and the attribute that has the axis.
_TABLES = {
    ("Gather", 1): (0, "axis"),
    ("GatherElements", 1): (0, "axis"),
    ("ScatterElements", 1): (0, "axis"),
    ("GatherBlockQuantized", 1): (0, "gather_axis"),
    ("EmbedLayerNormalization", 0): (2, ""),
    ("EmbedLayerNormalization", 1): (4, ""),
    ("EmbedLayerNormalization", 8): (3, ""),
    ("GatherND", 1): (0, None),
    ("ScatterND", 1): (0, None),
}
_POSITIVE, _UNIT = (0.5, 1.5), (-0.9, 0.9)
_DOMAINS = {
    **dict.fromkeys(
        [("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1)], _POSITIVE
    ),
    **dict.fromkeys([("BatchNormalization", 4), ("QuantizeLinear", 1), ("Pow", 1)], _POSITIVE),
    **dict.fromkeys([("Acos", 0), ("Asin", 0), ("Atanh", 0)], _UNIT),
    ("Acosh", 0): (1.5, 3.0),
}
_CATEGORIES = ("cats_int64s", "cats_strings", "keys_int64s", "keys_strings", "pool_strings")


def roles(model: Model) -> dict[str, Role]:
    """The role of each required input."""
    return model.derived(_roles)


def _roles(model: Model) -> dict[str, Role]:
    required = set(model.required_inputs)
    ports = [port(info) for info in model.proto.graph.input if info.name in required]
    found = {p.name: _role(p, uses_of(model, p.name), required) for p in ports}
    tokens = {role.port.shape for role in found.values() if role.kind is Meaning.INDEX}
    for name, role in found.items():
        if role.port.shape in tokens and _looks_like_mask(role, model):
            found[name] = role._replace(kind=Meaning.MASK)
    return found


def _role(port: Port, uses: list[Use], inputs: set[str]) -> Role:
    kind = element_type(port.dtype)
    tables = [size for use in uses for size in _table_sizes(use, inputs)]
    choices = [choice for use in uses for choice in _choices(use, kind)]
    domain = next(filter(None, map(_domain, uses)), None)
    quantized = next(filter(None, map(_quantized_range, uses)), None)
    return Role(port, kind, _kind(port, kind, uses, tables), tables, choices, domain, quantized)


@cache
def element_type(text: str) -> dtypes.DType:
    name = re.findall(r"\w+", text)[-1]
    return dtypes.dtype(dict(TensorProto.DataType.items()).get(name, 0))


def _kind(port: Port, dtype: dtypes.DType, uses: list[Use], tables: list[Any]) -> Meaning:
    name, rank = port.name.lower(), len(port.shape or ())
    fused = [_KINDS_BY_OPERAND.get(use.operand) for use in uses if use.gain == 1]
    kind = next(filter(None, fused), None)
    if kind is Meaning.MASK and rank == 1:
        return Meaning.LENGTHS
    if kind is Meaning.MASK or (axes.is_mask(port) and rank and (rank < 4 or "att" in name)):
        is_added = any(u.node.op in ("Add", "Attention") and u.gain == 1 for u in uses)
        if dtype.is_float and rank > 2 and is_added:
            return Meaning.ADDITIVE_MASK
        return Meaning.PADDING_MASK if "pad" in name else Meaning.MASK
    if dtype.is_integer and kind is None:
        kind = next((k for pattern, k in _KINDS_BY_NAME.items() if re.search(pattern, name)), None)
        if kind is Meaning.LENGTHS and rank > 1 and (port.shape or ())[-1] != 1:
            kind = None
        if kind is None and rank == 1 and any(map(_is_compared_with_range, uses)):
            kind = Meaning.LENGTHS
    return kind or (Meaning.INDEX if tables else Meaning.DATA)


def _is_compared_with_range(use: Use) -> bool:
    if not use.node.op.startswith(("Less", "Greater")):
        return False
    return any(use.is_range(name) for name in use.node.inputs)


def _looks_like_mask(role: Role, model: Model) -> bool:
    """For an input with the shape of the token ids. A float mask is read as `1 - mask`."""
    if role.kind is not Meaning.DATA or len(role.port.shape or ()) != 2:
        return False
    uses = uses_of(model, role.port.name)
    return not role.dtype.is_float or any(
        u.operand == ("Sub", 1) and u.scalar(0) == 1 for u in uses
    )


def _table_sizes(use: Use, inputs: set[str]) -> Iterator[int | axes.Axis]:
    if use.operand == ("OneHot", 0):
        yield int(use.scalar(1) or 1)
    if use.operand not in _TABLES or len(use.node.inputs) <= _TABLES[use.operand][0]:
        return
    position, attribute = _TABLES[use.operand]
    table = use.node.inputs[position]
    shape, (_, origin) = use.shape(table), use.origin(table)
    if not shape:
        yield 2 if use.gain == 1 and not use.shift else 1  # a guess that nearly any table allows
        return
    chosen = [use.node.attributes.get(attribute, 0)] if attribute is not None else range(len(shape))
    for axis in [axis % len(shape) for axis in chosen if isinstance(axis, int)]:
        if isinstance(size := shape[axis], int):
            yield max(1, int(use.as_input(size - 1)) + 1)
        else:
            yield axes.Axis(origin, axis) if origin in inputs else 2


def _choices(use: Use, dtype: dtypes.DType) -> Iterator[Any]:
    for key in _CATEGORIES:
        if key.endswith("strings") == (dtype is dtypes.STRING):
            values = use.node.attributes.get(key, ())
            yield from (v.decode(errors="replace") if isinstance(v, bytes) else v for v in values)
    if use.node.op == "Equal" and dtype.is_integer and use.position < 2:
        value = use.scalar(1 - use.position)
        if value is not None and isfinite(value):
            yield round(use.as_input(value))


def _domain(use: Use) -> tuple[float, float] | None:
    if use.operand in _DOMAINS:
        return _as_input(use, *_DOMAINS[use.operand])
    return (0.0, 255.0) if isclose(use.gain, 1 / 255, rel_tol=1e-3) else None  # pixels


def _quantized_range(use: Use) -> tuple[float, float] | None:
    if use.operand != ("QuantizeLinear", 0) or not (scale := use.scalar(1)):
        return None
    zero = use.constant(use.node.inputs[2]) if len(use.node.inputs) > 2 else None
    stated = use.node.attributes.get("output_dtype") or TensorProto.UINT8
    encoding = zero.dtype if zero else dtypes.dtype(stated)
    if not encoding.is_integer or not 0 < scale < 1e30:
        return None
    low, high = ((end - (use.scalar(2) or 0)) * scale for end in encoding.integer_range)
    return _as_input(use, low, high)


def _as_input(use: Use, low: float, high: float) -> tuple[float, float]:
    ends = use.as_input(low), use.as_input(high)
    return min(ends), max(ends)
