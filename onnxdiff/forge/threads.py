"""The comments on one pull request or merge request, as the CI environment names it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from onnxdiff.errors import OnnxdiffError
from onnxdiff.forge.http import Client

type Environment = Mapping[str, str]


class NowhereToCommentError(OnnxdiffError):
    """This job has no request or no token, as is normal for a push or a fork."""


class Thread(NamedTuple):
    """All that differs between GitHub, which Gitea mirrors, and GitLab."""

    client: Client
    comments: str  # the path that lists and creates them
    comment: str  # the path under which each is edited
    edit_method: str
    author_key: str
    login_key: str
    longest: int  # in characters


def current_thread(env: Environment, number: int | None) -> Thread:
    """There is no default server: the token goes only where the environment says."""
    if env.get("GITLAB_CI"):
        return _gitlab(env, number)
    if env.get("GITHUB_ACTIONS") or env.get("GITHUB_API_URL"):
        return _github(env, number)
    raise OnnxdiffError("`comment` runs in a GitHub Actions or GitLab CI job, and this is neither")


def _github(env: Environment, number: int | None) -> Thread:
    root, repository = _required(env, "GITHUB_API_URL"), _required(env, "GITHUB_REPOSITORY")
    if not (number := number or _pull_request(env)):
        raise NowhereToCommentError("this job is not for a pull request")
    if not (token := (env.get("GITHUB_TOKEN") or env.get("GH_TOKEN") or "").strip()):
        raise NowhereToCommentError("GITHUB_TOKEN is not set")
    issues = f"/repos/{quote(repository)}/issues"
    comments, comment = f"{issues}/{number}/comments", f"{issues}/comments"
    return Thread(Client(root, token), comments, comment, "PATCH", "user", "login", 65_536)


def _pull_request(env: Environment) -> int | None:
    if not (path := env.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = json.loads(Path(path).read_bytes())
        issue = event.get("issue") or {}
        request = event.get("pull_request") or (issue.get("pull_request") and issue)
        return int(request["number"]) if request else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OnnxdiffError(f"{path}: is not a GitHub event: {error}") from None


def _gitlab(env: Environment, number: int | None) -> Thread:
    root = _required(env, "CI_API_V4_URL")
    project = env.get("CI_MERGE_REQUEST_PROJECT_ID") or _required(env, "CI_PROJECT_ID")
    if not (request := str(number or env.get("CI_MERGE_REQUEST_IID", ""))):
        raise NowhereToCommentError("this job is not for a merge request")
    if not (token := env.get("GITLAB_TOKEN", "").strip()):
        raise NowhereToCommentError("GITLAB_TOKEN is not set. It needs a token with the api scope")
    notes = f"/projects/{quote(project, '')}/merge_requests/{quote(request, '')}/notes"
    return Thread(Client(root, token), notes, notes, "PUT", "author", "username", 1_000_000)


def _required(env: Environment, name: str) -> str:
    if not env.get(name):
        raise OnnxdiffError(f"{name} is not set")
    return env[name]
