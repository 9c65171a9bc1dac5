"""Rules for files and their size."""

from onnxdiff.inspection.external import ExternalFile
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names, size

_GROWTH = 1.1
_NEGLIGIBLE = 1024  # a few folded shapes can be a tenth of a tiny model
_ALIGNMENT = 65536  # writers may start each large tensor on such a boundary


def _hit(files: list[ExternalFile], message: str) -> Hits:
    if files:
        causes = listing((f"{code(file.location)} {file.problem}" for file in files), 3, "; ")
        yield Hit([file.location for file in files], message.format(causes))


@rule(
    "storage.data-missing",
    Severity.ERROR,
    why="An external data file is absent, too short, or outside the model's folder, where "
    "neither onnxdiff nor onnxruntime reads it. A compiled model's side file counts as one.",
    fix="Ship the data file beside the model, under the name that the model refers to.",
)
def data_missing(facts: Facts) -> Hits:
    files = [f for f in facts.diff.candidate.external_files if f.problem and not f.may_load]
    yield from _hit([f for f in files if not f.is_refused], "The model will not load: {}.")
    yield from _hit([f for f in files if f.is_refused], "{}. onnxruntime refuses such a path too.")


@rule(
    "storage.data-refused",
    Severity.WARNING,
    why="An external data file is hidden, or its path leaves the model's folder and returns. "
    "onnxruntime may load it. onnxdiff reads no such file, so that a model cannot pull a secret "
    "into a report.",
    fix="Save the model again, with its data under a plain name in its own folder.",
)
def data_refused(facts: Facts) -> Hits:
    files = [file for file in facts.diff.candidate.external_files if file.may_load]
    return _hit(files, "{}. Nothing in it was compared.")


@rule(
    "storage.data-unreferenced",
    Severity.WARNING,
    why="Over a quarter of an external data file is never read. `onnx.save` appends to an "
    "existing data file, which doubles it.",
    fix="Delete the data file and save the model again. Waive this if models share the file.",
)
def data_unreferenced(facts: Facts) -> Hits:
    base, candidate = facts.diff.base, facts.diff.candidate
    inherited = sum(max(0, file.size_bytes - file.referenced_bytes) for file in base.external_files)
    for file in candidate.external_files:
        waste = file.size_bytes - file.referenced_bytes
        padding = min(candidate.num_initializers, file.referenced_bytes >> 20) * _ALIGNMENT
        if not file.problem and waste - padding - inherited > file.size_bytes / 4:
            share = f"{size(waste)} of its {size(file.size_bytes)}"
            yield Hit([file.location], f"{code(file.location)} ships {share} for nothing.")


@rule(
    "storage.weights-grew",
    Severity.WARNING,
    why="The weights take over 10% more bytes. Constant folding does this when it expands a Tile "
    "or an Expand, or dequantizes a weight.",
    fix="Limit the size of folded constants, or keep the nodes behind these tensors unfolded.",
)
def weights_grew(facts: Facts) -> Hits:
    before, after = facts.diff.base.weight_bytes, facts.diff.candidate.weight_bytes
    if after > max(before * _GROWTH, before + _NEGLIGIBLE):
        blamed = facts.diff.new_tensors or facts.diff.candidate.largest_tensors
        rows = [[code(t.name), f"{t.dtype} {list(t.shape)}", size(t.size_bytes)] for t in blamed]
        subjects = [tensor.name for tensor in blamed]
        which = "Largest new tensors" if facts.diff.new_tensors else "Largest tensors"
        message = f"Weights grew from {size(before)} to {size(after)}. {which}: {names(subjects)}."
        yield Hit(subjects, message, Table(["Tensor", "Type", "Size"], rows) if rows[3:] else None)
