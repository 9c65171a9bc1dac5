import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from programs import isolate, repository  # noqa: F401


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


class Forge(HTTPServer):
    """The comment API of GitHub and of GitLab, on loopback. `scripted` answers come first."""

    token = "secret-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.requests, self.scripted = [], [], {}
        self.login, self.has_user = "github-actions[bot]", False

    def add(self, body, login):
        who = {"user": {"login": login}, "author": {"username": login}}
        self.comments.append({"id": len(self.comments) + 1, "body": body, **who})
        return self.comments[-1]

    def answer(self, method, target, content):
        path, query = urlsplit(target).path, parse_qs(urlsplit(target).query)
        if path.endswith("/user"):
            if self.has_user:
                return 200, {}, {"login": self.login, "username": self.login}
            return 403, {}, {"message": "Resource not accessible by integration"}
        if self.scripted.get(method):
            return self.scripted[method].pop(0)
        if method == "POST":
            return 201, {}, self.add(content["body"], self.login)
        if method != "GET":
            self.comments[int(path.rpartition("/")[2]) - 1].update(content)
            return 200, {}, {}
        page, size = int(query.get("page", [1])[0]), int(query["per_page"][0])
        link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next", <x>; rel="last"'
        headers = {"Link": link} if page * size < len(self.comments) else {}
        return 200, headers, self.comments[(page - 1) * size : page * size]


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        forge = self.server
        forge.requests.append(f"{self.command} {self.path}")
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        status, headers, body = (
            forge.answer(self.command, self.path, content)
            if self.headers["Authorization"] == f"Bearer {forge.token}"
            else (401, {}, {"message": f"Bad credentials: {self.headers['Authorization']}"})
        )
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = do_PUT = serve

    def log_message(self, *_):
        pass


@pytest.fixture
def start_forge():
    started = []

    def start():
        started.append(Forge())
        threading.Thread(target=started[-1].serve_forever, args=[0.01], daemon=True).start()
        return started[-1]

    yield start
    for forge in started:
        forge.shutdown()
        forge.server_close()


@pytest.fixture
def forge(start_forge):
    return start_forge()


@pytest.fixture
def github(forge, tmp_path):
    """The environment of a job for pull request 7."""
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    return {
        "GITHUB_API_URL": forge.url,
        "GITHUB_REPOSITORY": "team/models",
        "GITHUB_TOKEN": forge.token,
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }


@pytest.fixture
def gitlab(forge):
    """The environment of a job for merge request 7."""
    forge.login, forge.has_user = "project_5_bot", True
    return {
        "GITLAB_CI": "true",
        "CI_API_V4_URL": f"{forge.url}/api/v4",
        "CI_PROJECT_ID": "9",
        "CI_MERGE_REQUEST_PROJECT_ID": "5",
        "CI_MERGE_REQUEST_IID": "7",
        "GITLAB_TOKEN": forge.token,
    }
