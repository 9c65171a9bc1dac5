"""A small JSON client that gives its token to one server, and waits out rate limits."""

import json
import re
import time
from collections.abc import Iterator
from email.message import Message
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib import request
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

from onnxdiff.errors import OnnxdiffError

_TIMEOUT = 30  # seconds, as is the next
_PATIENCE = 300
_ATTEMPTS = 6
_MOST_PAGES = 1000


class ForbiddenError(OnnxdiffError):
    """The token is not allowed to do this."""


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


class _NoRedirects(request.HTTPRedirectHandler):
    """urllib would repeat the token to wherever a redirect leads."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Client:
    def __init__(self, root: str, token: str) -> None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[!-~]*)?", root, re.ASCII):
            raise OnnxdiffError("the API address in the environment is not a plain http(s) URL")
        if not re.fullmatch(r"[!-~]+", token):
            raise OnnxdiffError("the token holds a space or another character that no token has")
        self._root, self._token = root.rstrip("/"), token
        self._opener = request.build_opener(_NoRedirects)

    def call(self, method: str, path: str, content: Any = None) -> Any:
        return self._request(method, self._root + path, content)[0]

    def pages(self, path: str) -> Iterator[Any]:
        """Every item of a listing."""
        url = f"{self._root}{path}?per_page=100"
        for _ in range(_MOST_PAGES):
            items, headers = self._request("GET", url)
            yield from items
            links = ",".join(headers.get_all("link", []))
            if not (following := re.search(r'<([^<>]+)>\s*;\s*rel="next"', links)):
                return
            url = urljoin(url, following[1])
            if urlsplit(url)[:2] != urlsplit(self._root)[:2]:
                raise OnnxdiffError(f"{self._root}: its next page is on another server")
        raise OnnxdiffError(f"{self._root}: lists over {_MOST_PAGES:,} pages of comments")

    def _request(self, method: str, url: str, content: Any = None) -> tuple[Any, Message]:
        deadline = time.monotonic() + _PATIENCE
        for attempt in range(1, _ATTEMPTS + 1):
            response = self._send(method, url, content)
            delay = _delay(method, response, attempt)
            if delay is None or attempt == _ATTEMPTS or time.monotonic() + delay > deadline:
                break
            time.sleep(delay)
        if response.status < 300:
            try:
                return json.loads(response.body), response.headers
            except ValueError:
                raise OnnxdiffError(
                    self._redacted(f"{method} {url}: the answer is not JSON")
                ) from None
        said = " ".join(self._redacted(response.body.decode(errors="replace")).split())[:200]
        message = self._redacted(f"{method} {url}: HTTP {response.status} {said}".strip())
        if _is_rate_limit(response):
            raise OnnxdiffError(f"the rate limit did not lift in time. Run again later. {message}")
        raise (ForbiddenError if response.status == 403 else OnnxdiffError)(message)

    def _send(self, method: str, url: str, content: Any) -> Response:
        headers = {
            "Accept": "application/json",
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": "onnxdiff",
        }
        data = None if content is None else json.dumps(content).encode()
        try:
            try:
                asked = request.Request(url, data, headers, method=method)
                answer = self._opener.open(asked, timeout=_TIMEOUT)
            except HTTPError as refusal:
                answer = refusal
            with answer:
                return Response(answer.status, answer.headers, answer.read())
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise OnnxdiffError(self._redacted(f"{method} {url}: {cause}")) from None

    def _redacted(self, text: str) -> str:
        return text.replace(self._token, "***")


def _is_rate_limit(response: Response) -> bool:
    return response.status == 429 or (
        response.status == 403
        and (
            "retry-after" in response.headers
            or response.headers.get("x-ratelimit-remaining") == "0"
            or b"rate limit" in response.body.lower()
        )
    )


def _delay(method: str, response: Response, attempt: int) -> float | None:
    """How many seconds to wait before trying again, if that could help."""
    headers = response.headers
    if not _is_rate_limit(response):
        # A POST that failed at a gateway may have got through, and would be posted twice.
        return 2.0 ** (attempt - 1) if response.status >= 500 and method != "POST" else None
    if (after := headers.get("retry-after", "")).isdecimal():
        return int(after)
    for prefix in ("x-ratelimit", "ratelimit"):  # GitHub's and GitLab's
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(0, int(reset) - time.time()) + 1
    return 60 * 2.0 ** (attempt - 1)
