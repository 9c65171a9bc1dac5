"""A folder of models, on disk, in a git revision or on the Hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path, PurePath, PurePosixPath
from typing import NoReturn

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.names import is_model, is_on_hub, is_revision, is_snapshot

type Pair = tuple[str | None, str | None]


def is_folder(source: str) -> bool:
    if is_on_hub(source):
        return not (is_model(source) or is_snapshot(source)) and bool(_on_hub(source))
    if not is_revision(source):
        return os.path.isdir(source)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
    from onnxdiff.sources.git import GitPath

    found = GitPath.parse(source).find()
    return found is not None and found.kind == "tree"


def files_in(folder: str) -> list[str]:
    """Every file below `folder`, leaving out what is hidden, such as `.git` and `.venv`."""
    if is_on_hub(folder):
        if not (found := _on_hub(folder)):
            raise OnnxdiffError(f"{folder}: the repository has no such folder")
        return found
    if is_revision(folder):
        from onnxdiff.sources import git

        if (tree := git.GitPath.parse(folder).require()).kind != "tree":
            _refuse(NotADirectoryError(0, "", folder))
        names = git.files_in(tree)
        return sorted(name for name in names if not is_hidden(name))
    return walk(folder, _refuse)


def _on_hub(folder: str) -> list[str]:
    from onnxdiff.sources.hub import HubPath

    return sorted(name for name in HubPath.parse(folder).files_below() if not is_hidden(name))


def walk(folder: str | Path, on_error: Callable[[OSError], None]) -> list[str]:
    """`files_in` for a folder on disk. `on_error` hears of each folder that cannot be read."""
    found = []
    for parent, children, files in os.walk(folder, onerror=on_error, followlinks=True):
        inside = Path(parent).relative_to(folder)
        if any(Path(folder, above).samefile(parent) for above in inside.parents):
            children[:] = []  # a link back to a folder above
            continue
        children[:] = [name for name in children if not is_hidden(name)]
        found += [(inside / name).as_posix() for name in files if not is_hidden(name)]
    return sorted(found)


def is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _refuse(error: OSError) -> NoReturn:
    mismatch = "is a file, and the other side is a directory. Give two of a kind."
    cause = mismatch if isinstance(error, NotADirectoryError) else error.strerror
    raise OnnxdiffError(f"{error.filename}: {cause}")


def member(folder: str, name: str) -> str:
    """The source for one of `files_in(folder)`."""
    in_git = is_revision(folder)
    has_separator = folder.endswith(("/", os.sep)) or (in_git and folder.endswith(":"))
    source = folder + name if has_separator else f"{folder}/{name}"
    if in_git and not is_revision(source):
        raise OnnxdiffError(f"{source}: a file on disk has this name, and hides the revision's")
    return source


def pair_names(base: list[str], candidate: list[str]) -> list[Pair]:
    """Pairs by path without the extension, and then what was plainly moved or given a suffix."""
    unpaired = {_stem(name): name for name in candidate}
    partners = {name: unpaired.pop(_stem(name), None) for name in base}
    lost = [name for name in base if partners[name] is None]
    heirs: dict[str, list[str]] = {name: [] for name in lost}
    for name in unpaired.values():
        if origins := [origin for origin in lost if _derives(name, origin)]:
            heirs[max(origins, key=len)].append(name)
    partners.update({name: found[0] for name, found in heirs.items() if len(found) == 1})
    added = sorted(set(candidate).difference(partners.values()))
    return [*partners.items(), *((None, name) for name in added)]


def other_families(base: str, names: list[str]) -> list[str]:
    """The `names` that are another model or its variants, as a decoder's are beside an encoder's.

    That shows when a name which is not the base's plus a suffix takes a suffix that the base's
    takes too: `decoder_int8` beside `encoder_int8`. Any other name may be a variant of the base.
    """
    stems = {name: PurePosixPath(name).stem for name in names}
    own = PurePath(base.rpartition(":")[2]).stem

    def suffixes(root: str) -> set[str]:
        return {stem.removeprefix(root) for stem in stems.values() if _extends(stem, root)}

    foreign = {stem for stem in stems.values() if stem != own and not _extends(stem, own)}
    roots = {stem for stem in foreign if suffixes(stem) & suffixes(own)}
    return [
        name
        for name, stem in stems.items()
        if stem in foreign and any(stem == root or _extends(stem, root) for root in roots)
    ]


def _extends(stem: str, root: str) -> bool:
    return bool(re.match(re.escape(root) + r"[-_.][^/]*\Z", stem))


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _derives(name: str, origin: str) -> bool:
    is_moved = PurePosixPath(name).stem == PurePosixPath(origin).stem
    return is_moved or _extends(_stem(name), _stem(origin))
