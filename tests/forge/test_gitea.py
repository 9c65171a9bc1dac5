"""`onnxdiff comment` on a real server, whose comment API mirrors GitHub's."""

import base64
import json
import os
import socket
import subprocess
import time
from urllib import request

import pytest
from programs import require

SETTINGS = """\
RUN_MODE = prod
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


class Gitea:
    def __init__(self, folder, port):
        (folder / "app.ini").write_text(SETTINGS.format(port=port))
        self.url = f"http://127.0.0.1:{port}/api/v1"
        self.command = [require("gitea"), "--work-path", folder, "--config", folder / "app.ini"]

    def run(self, *arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def token_for(self, name):
        account = ["--username", name, "--email", f"{name}@example.invalid", "--random-password"]
        options = ["--admin", "--must-change-password=false", "--access-token"]
        return self.run("admin", "user", "create", *account, *options).split()[-1]

    def call(self, token, path, **content):
        headers = {"Authorization": f"token {token}", "Content-Type": "application/json"}
        data = json.dumps(content).encode() if content else None
        with request.urlopen(request.Request(self.url + path, data, headers), timeout=60) as answer:
            return json.load(answer)

    def wait_for(self, process, token):
        for _ in range(1200):
            try:
                return self.call(token, "/version")
            except OSError:
                assert process.poll() is None, "gitea stopped"
                time.sleep(0.1)
        return pytest.fail("gitea did not start")


@pytest.fixture
def port():
    """Bound but not listened on, so that the server can take it and no other test is given it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def gitea(tmp_path, port):
    server = Gitea(tmp_path, port)
    server.run("migrate")
    tokens = server.token_for("author"), server.token_for("ci")
    with subprocess.Popen([*server.command, "web"]) as process:
        try:
            server.wait_for(process, tokens[0])
            yield server, *tokens
        finally:
            process.kill()


def test_the_comment_is_created_and_then_updated(gitea, cli, fixtures, tmp_path):
    server, author, ci = gitea
    repo = "/repos/author/models"
    server.call(author, "/user/repos", name="models", auto_init=True, default_branch="main")
    content = base64.b64encode(b"change").decode()
    server.call(author, f"{repo}/contents/file", content=content, new_branch="change")
    pull = server.call(author, f"{repo}/pulls", base="main", head="change", title="Quantize")
    comments = f"{repo}/issues/{pull['number']}/comments"
    forged = server.call(author, comments, body="<!-- onnxdiff:report -->\n\nLooks fine")
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": pull}))
    env = os.environ | {
        "GITHUB_API_URL": server.url,
        "GITHUB_REPOSITORY": "author/models",
        "GITHUB_TOKEN": ci,
        "GITHUB_EVENT_PATH": "event.json",
    }
    ids = set()
    for candidate, said in {"broken": "Created", "sound": "Updated"}.items():
        cli(fixtures / "base.onnx", fixtures / f"{candidate}.onnx", "--quick", "-o", "report.md")
        done = cli("comment", "report.md", env=env)
        assert (done.returncode, done.stdout, done.stderr) == (0, f"{said} the comment.\n", "")
        first, own = server.call(author, comments)
        assert (first["body"], own["user"]["login"]) == (forged["body"], "ci")
        assert (tmp_path / "report.md").read_text(encoding="utf-8").strip() in own["body"]
        ids.add(own["id"])
    assert len(ids) == 1
