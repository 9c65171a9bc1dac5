"""What `onnxdiff inspect` says about one model."""

from collections import Counter

from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.profile import Profile
from onnxdiff.reporter import costs
from onnxdiff.reporter.document import Document, Grid, Heading, Paragraph, Section, clipped
from onnxdiff.reporter.grids import ALL
from onnxdiff.rules.portability import oldest_runtime
from onnxdiff.rules.report import CostedProfile
from onnxdiff.words import code, plural, size

_MOST_ROWS = 20  # of a list that can have thousands
_COSTLIEST = 5
_LONGEST_VALUE = 160


def outline(profile: Profile, verbose: bool = False) -> Document:
    """Without `verbose`, long lists and long values are cut short."""
    summary = f"{size(profile.total_size_bytes)}, {plural(profile.num_nodes, 'node')}"
    most = None if verbose else _MOST_ROWS
    sections = [
        *_identity(profile),
        _validity(profile, most),
        _contract(profile, most),
        _bytes(profile),
        _largest(profile),
        _cost(profile, verbose),
        _external(profile, most),
        _operators(profile),
        _functions(profile, most),
        _metadata(profile, verbose),
    ]
    return [Heading(f"{code(profile.path)}: {summary}"), *filter(None, sections)]


def _identity(profile: Profile) -> list[Section | None]:
    opsets = ", ".join(f"{code(domain)} {version}" for domain, version in profile.opset.items())
    needs = f"It loads on onnxruntime {oldest_runtime(profile)}"
    return [
        Section("producer", code(profile.producer)) if profile.producer else None,
        Section("sha256", code(profile.sha256)),
        Section("versions", f"IR {profile.ir_version}, opset {opsets}", aside=needs),
    ]


def _validity(profile: Profile, most: int | None) -> Section:
    problems = list(map(str, profile.problems))
    problems += [f"{code(f.location)} {f.problem}" for f in profile.external_files if f.problem]
    if not problems and profile.onnx_checker_error:
        problems = [profile.onnx_checker_error]
    if not problems:
        return Section("validity", "Passes onnx's checker, with no type or shape conflict")
    lines = [Paragraph(line) for line in problems[:most] + _left_out(len(problems), most)]
    return Section("validity", plural(len(problems), "problem"), lines, "warning")


def _contract(profile: Profile, most: int | None) -> Section:
    def rows(side: str, ports: list[Port]) -> list[list[str]]:
        return [[side, code(port.name), code(port.type_text)] for port in ports]

    defaults = profile.overridable_inputs
    listed = rows("input", profile.inputs) + rows("input with default", defaults[:most])
    listed += [["input with default", note, ""] for note in _left_out(len(defaults), most)]
    listed += rows("output", profile.outputs)
    text = f"{plural(len(profile.inputs), 'input')}, {plural(len(profile.outputs), 'output')}"
    return Section("contract", text, [Grid(["Port", "Name", "Type"], listed)] if listed else [])


def _bytes(profile: Profile) -> Section:
    total = profile.total_size_bytes
    is_whole = profile.weight_bytes <= total  # missing data has no share of the files

    def row(part: str, count: int, initializers: str = "") -> list[str]:
        share = f"{count / total:.1%}" if is_whole else ""
        return [part, initializers, f"{count:,}", size(count), share]

    counts = profile.initializer_dtype_histogram
    rows = [
        row(dtype, count, f"{counts.get(dtype, 0):,}")
        for dtype, count in Counter(profile.initializer_bytes_by_dtype).most_common()
    ]
    rows.append(row("graph", profile.graph_bytes))
    if profile.other_bytes > 0:
        rows.append(row("packing or unused data", profile.other_bytes))
    footer = [row("total", total, f"{profile.num_initializers:,}")]
    grid = Grid(["Part", "Initializers", "Bytes", "Size", "Share"], rows, 1, footer)
    text = f"{size(profile.weight_bytes)} of stored tensors"
    if profile.other_bytes < 0:
        text += f", of which {size(-profile.other_bytes)} is missing or saved by packing"
    return Section("size", text, [grid])


def _largest(profile: Profile) -> Section | None:
    rows = [
        [code(t.name), code(Port(t.name, t.dtype, t.shape).type_text), size(t.size_bytes)]
        for t in profile.largest_tensors
    ]
    grid = Grid(["Tensor", "Type", "Size"], rows, 2)
    return Section("largest", plural(len(rows), "tensor"), [grid]) if rows else None


def _cost(profile: Profile, verbose: bool) -> Section | None:
    if not isinstance(profile, CostedProfile):
        return None
    return costs.of_one(profile.cost, ALL if verbose else _COSTLIEST)


def _external(profile: Profile, most: int | None) -> Section | None:
    files = profile.external_files
    rows = [[code(f.location), size(f.size_bytes), size(f.referenced_bytes)] for f in files[:most]]
    footer = [[note, "", ""] for note in _left_out(len(files), most)]
    grid = Grid(["File", "Size", "Referred to"], rows, 1, footer)
    text = f"{plural(len(files), 'file')}, beside a model file of {size(profile.size_bytes)}"
    return Section("external", text, [grid]) if files else None


def _operators(profile: Profile) -> Section | None:
    counts = Counter(profile.operator_histogram).most_common()
    blocks: Document = [Grid(["Operator", "Nodes"], [[code(op), f"{n:,}"] for op, n in counts], 1)]
    for op, tie in profile.hardware_operators.items():
        blocks.append(Paragraph(f"{code(op)} ties the model to {tie}."))
    text = f"{plural(len(counts), 'kind')} in {plural(profile.num_nodes, 'node')}"
    return Section("operators", text, blocks) if counts else None


def _functions(profile: Profile, most: int | None) -> Section | None:
    names = profile.functions
    defined = ", ".join([*map(code, names[:most]), *_left_out(len(names), most)])
    used = ", ".join(code(op) for op in profile.function_operators if op not in names)
    return Section("functions", defined, aside=used and f"They use {used}") if names else None


def _metadata(profile: Profile, verbose: bool) -> Section | None:
    entries = [(code(key), value) for key, value in profile.metadata.items()]
    entries += [("(doc string)", profile.doc_string)] if profile.doc_string else []
    rows = [
        [key, code(text if verbose else clipped(text, _LONGEST_VALUE))] for key, text in entries
    ]
    grid = Grid(["Key", "Value"], rows)
    return Section("metadata", plural(len(profile.metadata), "key"), [grid]) if rows else None


def _left_out(count: int, most: int | None) -> list[str]:
    return [f"and {count - most:,} more (see --verbose)"] if most and count > most else []
