"""Finds the policy file. A project that has none does not wait for a TOML parser."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxdiff.errors import OnnxdiffError

# Whatever could spell [tool.onnxdiff], or be a file in UTF-16 that hides it.
_TABLE = rb"(?m)tool\W+onnxdiff|^[^\w\n]*tool\W*[\]=]|\0"


def find_policy() -> Path | None:
    """The nearest one. The search climbs only inside a git repository, and stops at its root."""
    here = Path.cwd()
    roots = (up for up, folder in enumerate([here, *here.parents]) if (folder / ".git").exists())
    for up in range(next(roots, 0) + 1):
        own, project = (Path(*[".."] * up, name) for name in ("onnxdiff.toml", "pyproject.toml"))
        if own.exists() or own.is_symlink():
            return own
        if project.is_file() and _holds_policy(project):
            return project
    return None


def _holds_policy(project: Path) -> bool:
    with suppress(OSError):  # which `read_toml` reports
        if not re.search(_TABLE, project.read_bytes()):
            return False
    return tool_table(read_toml(project)) is not None


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OnnxdiffError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OnnxdiffError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise OnnxdiffError(f"{path}: is not valid TOML: {error}") from None


def tool_table(document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    return tools.get("onnxdiff") if isinstance(tools, dict) else None
