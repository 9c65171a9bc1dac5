"""Files of the Hugging Face Hub, through its own client, which has the user's cache and token."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from onnxdiff.errors import OnnxdiffError

_ADDRESS = re.compile(
    r"hf://(?:(model|dataset|space)s/)?([\w.-]+/[\w.-]+)"
    r"(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?",
    re.ASCII,
)


class NoSuchFileError(OnnxdiffError):
    """The repository and the revision exist."""


class HubPath(NamedTuple):
    label: str
    kind: str
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, source: str) -> HubPath:
        if not (parts := _ADDRESS.fullmatch(source)) or ".." in re.split(r"[/\\]", source):
            raise OnnxdiffError(f"{source}: is not of the form hf://ORG/REPO[@REVISION]/PATH")
        if find_spec("huggingface_hub") is None:
            raise OnnxdiffError(
                f"{source}: needs the extra `onnxdiff[hub]`. Install it with "
                '`pip install ".[hub]"` in a clone, or with `pip install huggingface_hub`.'
            )
        kind, repository, revision, path = parts.groups()
        path = "/".join(part for part in (path or "").split("/") if part not in ("", "."))
        return cls(source, kind or "model", repository, revision and unquote(revision), path)

    def download(self) -> Path:
        """Its place in the cache, where each commit has a folder that mirrors the repository."""
        from huggingface_hub import hf_hub_download

        with self._explained():
            return Path(hf_hub_download(self.repository, self.path, **self._version))

    def download_beside(self, downloaded: Path, locations: Iterable[str]) -> None:
        """From the commit that this file was `downloaded` from. What that lacks stays absent."""
        commit = downloaded.parents[self.path.count("/")].name
        for location in locations:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(self.path), location))
            label = f"{self.label}: {location}"
            with suppress(NoSuchFileError):
                self._replace(label=label, revision=commit, path=path).download()

    def files_below(self) -> list[str]:
        """By their paths from here. In the client's offline mode, those that are in the cache."""
        from huggingface_hub import constants, list_repo_files, snapshot_download

        with self._explained():
            if constants.HF_HUB_OFFLINE:
                root = Path(snapshot_download(self.repository, allow_patterns=[], **self._version))
                paths = [f.relative_to(root).as_posix() for f in root.rglob("*") if f.is_file()]
            else:
                paths = list_repo_files(self.repository, **self._version)
        start = posixpath.join(self.path, "")
        return [path.removeprefix(start) for path in paths if path.startswith(start)]

    @property
    def _version(self) -> dict[str, Any]:
        return {"repo_type": self.kind, "revision": self.revision}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """In words of our own, because the client's may quote a header, and so the token."""
        from huggingface_hub import errors

        log_in = "log in with `hf auth login`, or set HF_TOKEN"
        causes = {
            errors.GatedRepoError: f"is gated. Ask for access on its page, and {log_in}.",
            errors.RepositoryNotFoundError: f"no such repository. If it is private, {log_in}.",
            errors.RevisionNotFoundError: "the repository has no such revision",
            errors.HFValidationError: "is not a valid name of a repository",
            errors.LocalEntryNotFoundError: "is not in the cache, and the Hub cannot be reached",
        }
        try:
            yield
        except errors.RemoteEntryNotFoundError:
            raise NoSuchFileError(f"{self.label}: the repository has no such file") from None
        except Exception as error:  # those of the client's HTTP library are not its own
            known = (cause for kind, cause in causes.items() if isinstance(error, kind))
            cause = next(known, None) or f"cannot be fetched from the Hub ({_gist(error)})"
            raise OnnxdiffError(f"{self.label}: {cause}") from None


def _gist(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return getattr(error, "strerror", None) or type(error).__name__
