"""What `onnxdiff inspect` says about nodes and tensors."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any

from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.profile import Profile
from onnxdiff.inspection.queries import records
from onnxdiff.inspection.queries.records import Link, NodeInfo, Operand, TensorInfo, Uses
from onnxdiff.reporter import profile, render_document, render_json
from onnxdiff.reporter.document import Document, Heading, Paragraph, Section, clipped
from onnxdiff.reporter.formats import Format
from onnxdiff.words import code, plural, size

_MOST_ENTRIES = 16
_LONGEST_TEXT = 160


def render(
    answer: Profile | records.Answer,
    format: str,
    custom_nodes: Sequence[NodeInfo] = (),
    verbose: bool = False,
    color: bool = False,
) -> str:
    """`custom_nodes` follow a profile, but not in JSON: that is the snapshot format."""
    if format == Format.JSON:
        return render_json(answer)
    document: Document = []
    match answer:
        case Profile():
            document = profile.outline(answer, verbose)
            if custom_nodes:
                title = f"{plural(len(custom_nodes), 'node')} outside the default domain"
                document += [Heading(title), *(_node(node, verbose) for node in custom_nodes)]
        case records.NodeList(nodes=nodes):
            document.append(Heading(f"{code(answer.path)}: {plural(len(nodes), 'node')}"))
            document += [_node(node, verbose) for node in nodes]
        case records.NodeAnswer():
            document += [_node(node, verbose) for node in answer.nodes]
        case records.UsesAnswer():
            document += map(_uses, answer.tensors)
        case records.TensorAnswer():
            document += map(_tensor, answer.tensors)
    return render_document(document, format, color=color)


def _section(label: str, title: str, lines: list[tuple[str, str]]) -> Section:
    """Not a table, whose columns would cut long names in two."""
    return Section(label, title, [Paragraph(f"{key:7} {text}") for key, text in lines])


def _node(node: NodeInfo, verbose: bool) -> Section:
    op = code(f"{node.domain}::{node.op_type}" if node.domain else node.op_type)
    lines = [("input", _operand(operand)) for operand in node.inputs]
    lines += [("output", _operand(operand)) for operand in node.outputs]
    for attribute in node.attributes:
        is_reference = attribute.type == "REFERENCE"
        value = f"@{attribute.value}" if is_reference else _value(attribute.value, verbose)
        lines.append(("attr", f"{code(attribute.name)} = {code(value)}"))
    if isinstance(node, records.Neighbourhood):
        lines += [("from", f"{_link(link)}, via {code(link.tensor)}") for link in node.producers]
        lines += [("to", f"{_link(link)}, via {code(link.tensor)}") for link in node.consumers]
    return _section("node", _titled(op, node.name, node.scope), lines)


def _uses(uses: Uses) -> Section:
    lines = [("role", ", ".join(uses.roles))] if uses.roles else []
    if uses.producer:
        lines.append(("from", _link(uses.producer)))
    elif not {"input", "initializer"}.intersection(uses.roles):
        lines.append(("from", "nothing: it is undefined"))
    lines += [("to", _link(link)) for link in uses.consumers] or [("to", "no node")]
    return _section("tensor", _operand(uses) + _within(uses.scope), lines)


def _tensor(tensor: TensorInfo) -> Section:
    place = tensor.storage
    where = f"{size(place.size_bytes)} in {code(place.file) if place.file else 'the model file'}"
    offset = "" if place.offset is None else f" at byte {place.offset:,}"
    lines = [("storage", f"{place.kind}, {where}{offset}")]
    if stats := tensor.statistics:
        if stats.min is not None:
            lines.append(("range", f"{stats.min} to {stats.max}"))
            lines.append(("mean", f"{_rounded(stats.mean)}, std {_rounded(stats.std)}"))
        counts = f"{stats.zeros:,} zero, {stats.nans:,} NaN, {stats.infinities:,} infinite"
        lines.append(("counts", f"{counts}, of {plural(tensor.num_elements, 'value')}"))
    if tensor.first_values is not None:
        lines.append(("values", code(_entries(tensor.first_values, tensor.num_elements, False))))
    if tensor.problem:
        lines.append(("problem", tensor.problem))
    kind = Port(tensor.name, tensor.dtype, tensor.shape).type_text
    return _section("tensor", f"{code(tensor.name)}: {code(kind)}{_within(tensor.scope)}", lines)


def _titled(op: str, name: str, scope: Sequence[str]) -> str:
    return (f"{op} named {code(name)}" if name else op) + _within(scope)


def _link(link: Link) -> str:
    return f"{code(link.op)} at {code(link.node)}{_within(link.scope)}"


def _within(scope: Sequence[str]) -> str:
    return f", in {' > '.join(map(code, scope))}" if scope else ""


def _operand(operand: Operand) -> str:
    if not operand.name:
        return "(left out)"
    if operand.dtype is None:
        return code(operand.name)
    shape = Port(operand.name, operand.dtype, operand.shape).shape_text
    kind = operand.dtype if operand.shape is None else f"{operand.dtype} {shape}"
    return f"{code(operand.name)}: {code(kind)}{', stored' if operand.is_stored else ''}"


def _value(value: Any, verbose: bool) -> str:
    match value:
        case str():
            text = value if verbose else clipped(value, _LONGEST_TEXT)
            return json.dumps(text, ensure_ascii=False)
        case list():
            return _entries(value if verbose else value[:_MOST_ENTRIES], len(value), verbose)
        case records.TensorExcerpt(dtype, shape, first):
            shown = "(unreadable)" if first is None else _entries(first, prod(shape), verbose)
            return f"{dtype} {list(shape)} {shown}"
        case records.GraphExcerpt(_, count, inputs, outputs):
            return f"({', '.join(inputs)}) => ({', '.join(outputs)}), {plural(count, 'node')}"
    return str(value)


def _entries(first: Sequence[Any], count: int, verbose: bool) -> str:
    rest = [f"... {count - len(first):,} more"] if count > len(first) else []
    return f"[{', '.join([*(_value(entry, verbose) for entry in first), *rest])}]"


def _rounded(value: records.Value | None) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
