"""What `onnxdiff inspect` says about one model."""

from onnxdiff.inspection.profile import Profile
from onnxdiff.reporter.document import Document, Grid, Heading
from onnxdiff.words import code, plural, size


def outline(profile: Profile) -> Document:
    sides = {"input": profile.inputs, "output": profile.outputs}
    ports = [[side, code(p.name), code(p.type_text)] for side in sides for p in sides[side]]
    weights = [[name, size(count)] for name, count in profile.initializer_bytes_by_dtype.items()]
    operators = [[code(op), f"{count:,}"] for op, count in profile.operator_histogram.items()]
    summary = f"{size(profile.total_size_bytes)}, {plural(profile.num_nodes, 'node')}"
    return [
        Heading(f"{code(profile.path)}: {summary}"),
        Grid(["Port", "Name", "Type"], ports),
        Grid(["Weights", "Size"], weights, 1),
        Grid(["Operator", "Nodes"], operators, 1),
    ]
