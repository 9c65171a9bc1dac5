"""Keeps one current comment on a request."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from onnxdiff.errors import OnnxdiffError
from onnxdiff.forge.http import ForbiddenError
from onnxdiff.forge.threads import Environment, NowhereToCommentError, Thread, current_thread

_CUT = "\n\n(The rest is cut off, as it does not fit.)\n"
_LONGEST_SUMMARY = 2**20 // 4  # characters that are sure to fit in 1 MiB


class Comment(NamedTuple):
    text: str
    key: str  # tells apart the comments of several jobs
    author: str  # who the token comments as, if the server will not say
    update_only: bool

    @property
    def marker(self) -> str:
        return f"<!-- onnxdiff:{quote(self.key, '').replace('-', '%2D')} -->"


def publish(comment: Comment, env: Environment, number: int | None) -> str:
    """Says what it did."""
    try:
        return _post(comment, current_thread(env, number))
    except (ForbiddenError, NowhereToCommentError) as error:
        if not (summary := env.get("GITHUB_STEP_SUMMARY")):
            raise
        _append(Path(summary), _fitted(comment.text, _LONGEST_SUMMARY))
        return f"Wrote the report to the step summary, as it could not be a comment: {error}"
    except LookupError, TypeError, AttributeError:
        raise OnnxdiffError("the server's answer is not that of a GitHub or GitLab API") from None


def _post(comment: Comment, thread: Thread) -> str:
    body = _fitted(f"{comment.marker}\n\n{comment.text}", thread.longest)
    # Anyone can paste the marker, and a token may be allowed to edit what others wrote.
    me = _login(thread) or comment.author
    for found in thread.client.pages(thread.comments):
        author = (found.get(thread.author_key) or {}).get(thread.login_key)
        if author == me and (found.get("body") or "").startswith(comment.marker):
            if found["body"].strip() == body.strip():
                return "The comment is up to date."
            path = f"{thread.comment}/{quote(str(found['id']), '')}"
            thread.client.call(thread.edit_method, path, {"body": body})
            return "Updated the comment."
    if comment.update_only:
        return "There is no comment to update."
    thread.client.call("POST", thread.comments, {"body": body})
    return "Created the comment."


def _login(thread: Thread) -> str | None:
    try:
        return str(thread.client.call("GET", "/user")[thread.login_key])
    except ForbiddenError:  # the token of GitHub Actions, or of an app, is no user's
        return None


def _fitted(text: str, longest: int) -> str:
    """Cuts after a whole line, since half a code span would expose the name in it."""
    if len(text) <= longest:
        return text
    return text[: longest - len(_CUT)].rpartition("\n")[0] + _CUT


def _append(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(f"{text}\n")
    except OSError as error:
        raise OnnxdiffError(f"{path}: cannot be written: {error.strerror}") from None
