"""Which candidates the user means, and a short name for each."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline.opening import Source
from onnxdiff.sources.folder import files_in, is_folder, member, other_families
from onnxdiff.sources.names import PROTO_LABEL, is_model, label_of

type Candidates = str | os.PathLike[str] | Sequence[Source] | Mapping[str, Source]


class Lineup(NamedTuple):
    sources: dict[str, Source]  # by name
    folder: str  # what the names leave out
    arguments: list[str]
    left_out: list[str]


def of(base: Source, candidates: Candidates) -> Lineup:
    """A folder stands for its models. The base is no candidate, though a folder or `*` names it."""
    left_out: list[str] = []
    if isinstance(candidates, Mapping):
        sources, folder = dict(candidates), "."
        given: Sequence[Source] = list(sources.values())
    else:
        given = [candidates] if isinstance(candidates, str | os.PathLike) else candidates
        found, left_out = _expanded(base, given)
        folder, sources = _named([source for source in found if not _is_same(source, base)])
    arguments = [label_of(source) for source in given]
    if not sources:
        place = ", ".join(dict.fromkeys(arguments)) or "the list of candidates"
        raise OnnxdiffError(f"{place}: holds no .onnx model to compare the base with")
    return Lineup(sources, folder, arguments, left_out)


def _expanded(base: Source, given: Sequence[Source]) -> tuple[list[Source], list[str]]:
    found: list[Source] = []
    left_out: list[str] = []
    for source in given:
        if isinstance(source, str | os.PathLike) and is_folder(folder := os.fspath(source)):
            models = [name for name in files_in(folder) if is_model(name)]
            left_out += (others := other_families(label_of(base), models))
            found += [member(folder, name) for name in models if name not in others]
        else:
            found.append(source)
    return found, left_out


def _is_same(source: Source, base: Source) -> bool:
    """A link elsewhere to the base's file is a candidate: its data is looked for beside it."""
    if not (isinstance(source, str | os.PathLike) and isinstance(base, str | os.PathLike)):
        return False
    (folder, name), (base_folder, base_name) = os.path.split(source), os.path.split(base)
    with suppress(OSError, ValueError):
        return name == base_name and os.path.samefile(folder or ".", base_folder or ".")  # noqa: PTH121
    return (folder, name) == (base_folder, base_name)


def _named(sources: list[Source]) -> tuple[str, dict[str, Source]]:
    """The folder that all are in, and each by its path from there."""
    labels = [label_of(source) for source in sources]
    labels = [f"{x} {n}" if x == PROTO_LABEL else x for n, x in enumerate(labels, 1)]
    parts = zip(*(re.findall(r"[^/\\]*[/\\]", label) for label in labels), strict=False)
    folder = "".join(part[0] for part in takewhile(lambda part: len(set(part)) == 1, parts))
    return folder or ".", {x.removeprefix(folder): s for x, s in zip(labels, sources, strict=True)}
