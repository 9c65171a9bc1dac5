"""hf:// addresses, through the real client, against a mock of the Hub on loopback."""

import hashlib
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.sources.hub import HubPath

TOKEN = "hf_mock0123456789"
COMMITS = {"main": "a" * 40, "refs/pr/1": "b" * 40}
BASE = "hf://team/net/onnx/model.onnx"


class Hub(BaseHTTPRequestHandler):
    """`team/net` is private, and each commit is a folder under the server's `root`."""

    def answer(self):
        path = urlsplit(self.path).path
        route = r"(/api/models)?/(\w+/\w+)/(?:resolve|tree)/([^/]+)/?(.*)"
        if not (parts := re.fullmatch(route, path)):
            return 404, {}, b""
        is_listing, repository, revision, name = (unquote(part or "") for part in parts.groups())
        if repository == "team/gated":
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if repository == "team/echo":
            return 400, {"X-Error-Message": self.headers["Authorization"]}, b""
        if repository != "team/net" or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if not (folder := self.server.root / COMMITS.get(revision, revision)).is_dir():
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if is_listing:
            files = [f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()]
            entries = [{"type": "file", "path": f, "size": 1, "oid": "0" * 40} for f in files]
            return 200, {}, json.dumps(entries).encode()
        if not (folder / name).is_file():
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": folder.name}, b""
        content = (folder / name).read_bytes()
        self.server.sent += [name] * (self.command == "GET")
        tag = hashlib.sha256(content).hexdigest()
        return 200, {"X-Repo-Commit": folder.name, "ETag": f'"{tag}"'}, content

    def serve(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_GET = do_HEAD = serve

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, cli):
    """Its `compare` runs the command with a cache that starts empty."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.sent = tmp_path / "hub", []
    server.main = server.root / COMMITS["main"]
    save(dense(), server.main / "onnx/model.onnx", "model.onnx_data")
    env = {k: v for k, v in os.environ.items() if not re.match("(?i)hf_|hugging|.*_proxy$", k)}
    env |= {"HF_HOME": str(tmp_path / "cache"), "HF_TOKEN": TOKEN, "no_proxy": "*"}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_DISABLE_XET": "1"}

    def compare(*arguments, **more):
        done = cli(*arguments, "--format", "json", "--no-cost", env=env | more)
        assert TOKEN not in done.stdout + done.stderr
        return done.stderr if done.returncode == 2 else json.loads(done.stdout)

    server.compare = compare
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["variants"]}


def test_a_folder_from_an_empty_cache_and_then_offline(hub):
    save(dense(), hub.main / "onnx/model_same.onnx", "data/same.bin")
    save(dense(), hub.main / "onnx/model_lost.onnx", "lost.bin")
    (hub.main / "onnx/lost.bin").unlink()
    (hub.main / "tokenizer.json").write_text("{}")
    report = hub.compare(BASE, "hf://team/net/onnx")
    assert verdicts(report) == {"model_lost.onnx": "fail", "model_same.onnx": "pass"}
    assert report["variants"][0]["cause"]["rule"] == "storage.data-missing"
    assert report["models"]["model_same.onnx"]["base"]["path"] == BASE
    assert len(hub.sent) == len(set(hub.sent)) and "tokenizer.json" not in hub.sent
    offline = hub.compare(BASE, "hf://team/net/onnx", HF_HUB_OFFLINE="1")
    assert verdicts(offline) == {"model_lost.onnx": None, "model_same.onnx": "pass"}
    assert "lost.bin: is not in the cache" in offline["findings"][0]["message"]


def test_data_comes_from_the_models_own_revision(hub):
    save(dense(seed=1), hub.root / COMMITS["refs/pr/1"] / "onnx/model.onnx", "model.onnx_data")
    report = hub.compare("hf://team/net/onnx", "hf://team/net@refs/pr/1/onnx/")
    (tensor,) = report["models"]["model.onnx"]["weights"]["tensors"]
    assert tensor["agreement"] == "unexplained"


def test_a_run_fetches_the_bases_preprocessing_files_and_no_others(hub, tmp_path):
    wanted = ["onnx/preprocessor_config.json", "special_tokens_map.json", "vocab.txt"]
    for name in [*wanted, "model.safetensors", "results.json", "other/config.json"]:
        (hub.main / name).parent.mkdir(exist_ok=True)
        (hub.main / name).write_text(json.dumps({"name": name}))
    report = hub.compare(BASE, save(dense(), tmp_path / "m.onnx"), "--run", "--no-timing")
    assert report["verdict"] == "pass"
    assert sorted(name for name in hub.sent if "model.onnx" not in name) == wanted


def test_each_refusal_is_explained_without_the_token(hub, tmp_path):
    causes = {
        "hf://team/net/absent.onnx": "the repository has no such file",
        "hf://team/net@v9/m.onnx": "the repository has no such revision",
        "hf://team/absent/m.onnx": "no such repository. If it is private, log in",
        "hf://team/gated/m.onnx": "is gated",
        "hf://team/echo/m.onnx": "",
    }
    report = hub.compare(BASE, save(dense(), tmp_path / "m.onnx"), *causes)
    for row, (address, cause) in zip(report["variants"][1:], causes.items(), strict=True):
        assert f"{address}: {cause}" in row["cause"]["message"]
    assert "no such repository" in hub.compare(BASE, "hf://team/net/onnx", HF_TOKEN="")


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://a/b", ("model", "a/b", None, "")),
        ("hf://a/b.c@v1.0/x//./y.onnx", ("model", "a/b.c", "v1.0", "x/y.onnx")),
        ("hf://a/b@refs/pr/12/x/", ("model", "a/b", "refs/pr/12", "x")),
        ("hf://datasets/a/b@my%2Fbranch/x@y", ("dataset", "a/b", "my/branch", "x@y")),
    ],
)
def test_addresses(address, parts):
    assert HubPath.parse(address)[1:] == parts


@pytest.mark.parametrize(
    "address", ["hf://", "hf://gpt2", "hf://a/b@/m.onnx", "hf://a/b/../m.onnx"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(OnnxdiffError, match="is not of the form hf://ORG/REPO"):
        HubPath.parse(address)


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(OnnxdiffError, match=r"needs the extra `onnxdiff\[hub\]`"):
        onnxdiff.inspect(BASE)
