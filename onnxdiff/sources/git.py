"""Files of a git revision, streamed to disk, with Git LFS pointers replaced by their content."""

import os
import posixpath
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from onnxdiff.errors import OnnxdiffError

_LONGEST_POINTER = 1024
_POINTER = re.compile(rb"version https://git-lfs.*\noid sha256:([0-9a-f]{64})\s+size (\d+)", re.S)
# Git streams only the packed objects that it counts as big, and LFS filters what it fetches.
_SETTINGS = ["core.bigFileThreshold=1m", "core.packedGitLimit=32m", "core.packedGitWindowSize=8m"]
_SETTINGS += ["lfs.fetchinclude=", "lfs.fetchexclude="]


class GitObject(NamedTuple):
    id: str
    kind: str  # "blob" or "tree"
    size: int


class GitPath(NamedTuple):
    """`path` is relative to the repository's root. An empty `revision` is the index."""

    revision: str
    path: str

    @classmethod
    def parse(cls, source: str) -> GitPath:
        """Reads `REV:path` as git does: from the root, or from here if it starts with a dot."""
        revision, _, path = source.partition(":")
        try:
            here = os.fsdecode(git("rev-parse", "--show-prefix")).removesuffix("\n")
        except OnnxdiffError as error:
            raise OnnxdiffError(f"{source}: is no file, nor a git revision: {error}") from None
        is_relative = path.split("/")[0] in (".", "..")
        path = posixpath.normpath(here + path if is_relative else path)
        if path.split("/")[0] == "..":
            raise OnnxdiffError(f"{source}: is outside the repository")
        return cls(revision, "" if path == "." else path)

    def __str__(self) -> str:
        return f"{self.revision}:{self.path}"

    def find(self) -> GitObject | None:
        return look_up([str(self)])[0]

    def require(self) -> GitObject:
        if found := self.find():
            return found
        if self.revision and not GitPath(self.revision, "").find():
            fix = "In a shallow clone, fetch it first."
            raise OnnxdiffError(f"{self}: is no file, and git has no such revision. {fix}")
        nearby = f"{self.revision}:./{self.path}"
        hint = f" Did you mean `{nearby}`?" if GitPath.parse(nearby).find() else ""
        raise OnnxdiffError(f"{self}: is not in {self.revision or 'the index'}.{hint}")

    def names(self) -> list[str]:
        """Of what is in this folder. For the index, also the paths of what is below."""
        if self.revision:
            listed = git("ls-tree", "-z", "--name-only", "--full-tree", self.require().id)
        else:
            listed = git("ls-files", "-z", "--full-name", "--", f":(top,literal){self.path}")
        start = "" if self.revision else posixpath.join(self.path, "")
        return [name.removeprefix(start) for name in os.fsdecode(listed).split("\0")[:-1]]

    def beside(self, locations: list[str]) -> list[GitObject | None]:
        """The files at `locations` from this one's folder. No link leads out of that folder."""
        folder = GitPath(self.revision, posixpath.dirname(self.path))
        tree = folder.find() if self.revision else None
        start = f"{tree.id}:" if tree else posixpath.join(str(folder), "") if folder.path else ":"
        found = look_up(start + posixpath.normpath(location) for location in locations)
        return [entry if entry and entry.kind == "blob" else None for entry in found]


def git(*arguments: str, stdin: bytes = b"", stdout: IO[bytes] | None = None) -> bytes:
    settings = [part for setting in _SETTINGS for part in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", *settings, *arguments],
            input=stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "GIT_LFS_SKIP_SMUDGE": "0"},
        )
    except OSError as error:
        raise OnnxdiffError(f"git cannot be started: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or ["git failed"]
        cause = next((line for line in lines if re.match("(?i)fatal|error", line)), lines[0])
        raise OnnxdiffError(cause.removeprefix("fatal: "))
    return done.stdout


def look_up(names: Iterable[str]) -> list[GitObject | None]:
    """Resolves names such as `main:model.onnx`. On stdin, none can be taken for an option."""
    lines = [os.fsencode(name).replace(b"\n", b"?").replace(b"\0", b"?") for name in names]
    asked = b"".join(line + b"\n" for line in lines)
    answers = git("cat-file", "--batch-check", "--follow-symlinks", stdin=asked)
    found: list[GitObject | None] = []
    for _ in lines:
        answer, _, answers = answers.partition(b"\n")
        if broken_link := re.fullmatch(rb"(?:symlink|dangling|loop|notdir) (\d+)", answer):
            answers = answers[int(broken_link[1]) + 1 :]
        entry = re.fullmatch(rb"([0-9a-f]+) (blob|tree) (\d+)", answer)
        found.append(entry and GitObject(entry[1].decode(), entry[2].decode(), int(entry[3])))
    return found


def files_in(tree: GitObject) -> dict[str, str]:
    """The object id of each file in a tree and below it."""
    rows = os.fsdecode(git("ls-tree", "-r", "-z", "--full-tree", tree.id)).split("\0")[:-1]
    entries = (row.split("\t", 1) for row in rows)
    return {path: head.split()[2] for head, path in entries if head.split()[1] == "blob"}


def extract(blob: GitObject, destination: Path, label: str) -> None:
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        head = git("cat-file", "blob", blob.id) if blob.size <= _LONGEST_POINTER else b""
        if pointer := _POINTER.match(head):
            _extract_lfs(head, pointer[1].decode(), int(pointer[2]), destination)
        else:
            with destination.open("wb") as file:
                git("cat-file", "blob", blob.id, stdout=file)
    except OSError as error:
        raise OnnxdiffError(
            f"{label}: cannot be copied to {destination}: {error.strerror}"
        ) from None
    except OnnxdiffError as error:
        raise OnnxdiffError(f"{label}: {error}") from None


def _extract_lfs(pointer: bytes, oid: str, size: int, destination: Path) -> None:
    folder = Path(os.fsdecode(git("rev-parse", "--git-common-dir")).removesuffix("\n"))
    stored = folder / "lfs" / "objects" / oid[:2] / oid[2:4] / oid
    with suppress(OSError):  # a link saves copying gigabytes, if both are on one file system
        if stored.stat().st_size == size:
            return destination.hardlink_to(stored)
    try:
        with destination.open("wb") as file:
            git("lfs", "smudge", "--", destination.name, stdin=pointer, stdout=file)
        if destination.stat().st_size != size:
            raise OnnxdiffError("its content did not arrive")
    except OnnxdiffError as error:
        fix = "Install git-lfs, and `git lfs fetch` this revision."
        raise OnnxdiffError(f"is in Git LFS and could not be fetched ({error}). {fix}") from None
