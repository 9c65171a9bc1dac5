"""The GitHub Action and the GitLab job, with their own shell steps, on scratch repositories."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml
from programs import commit, git, require, track_with_lfs
from samples import dense, save

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
BIN = str(Path(sys.executable).parent)
PAGE = "https://example.invalid/artifacts/1"


def documented(marker):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.S)
    return next(block for block in blocks if marker in block)


class Runner:
    """Runs the steps as GitHub would, and stands in for the two that are other actions."""

    takes_artifacts = True

    def __init__(self, folder, env, **inputs):
        self.folder, self.env, self.log, self.uploaded = folder, env, "", None
        defaults = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
        given = defaults | {"token": env.get("GITHUB_TOKEN", "")} | inputs
        self.values = {f"inputs.{name}": value for name, value in given.items()}
        self.values["steps.python.outputs.python-path"] = sys.executable
        self.values["steps.install.outputs.bin"] = BIN

    def evaluate(self, expression):
        code = re.sub(
            r"\b(inputs|steps)\.[\w.-]+", lambda m: repr(self.values.get(m[0], "")), expression
        )
        return eval(code.replace("&&", "and").replace("||", "or").replace("!cancelled()", "True"))

    def expand(self, text):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(self.evaluate(match[1].strip())), text)

    def run(self, *ids):
        """The status of the first step that fails, or 0."""
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "True").removeprefix("${{ ").removesuffix("}}")
            if step["id"] not in ids or not self.evaluate(condition):
                continue
            if step["id"] == "upload" and not self.takes_artifacts:
                self.values["steps.upload.outcome"] = "failure"
                if not step.get("continue-on-error"):
                    return 1
            elif step["id"] == "upload":
                self.uploaded = Path(self.expand(step["with"]["path"])).read_text("utf-8")
                self.values["steps.upload.outputs.artifact-url"] = PAGE
            elif status := self.run_shell(step):
                return status
        return 0

    def run_shell(self, step):
        outputs = self.folder / "outputs"
        outputs.write_text("")
        env = {name: self.expand(value) for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": str(self.folder), "GITHUB_OUTPUT": str(outputs)}
        done = bash(step["run"], self.env | env)
        self.log += done.stdout
        for name, value in (line.split("=", 1) for line in outputs.read_text().splitlines()):
            self.values[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode

    def review(self):
        status = self.run("compare", "upload", "comment", "status")
        return status, self.expand(ACTION["outputs"]["verdict"]["value"])


def bash(script, env):
    command = [require("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(command, env=os.environ | env, timeout=300, **output)


@pytest.fixture
def pull_request(repository):
    """Leaves a branch checked out, and returns the tip of main, which has moved on since."""
    for name in ("encoder", "decoder"):
        save(dense(), f"models/{name}.onnx", f"{name}.data")
    commit()
    git("branch", "change")
    save(dense(output="on_main"), "models/decoder.onnx", "decoder.data")
    main = commit()
    git("switch", "--quiet", "change")
    return main


def test_a_pull_request_from_start_to_finish(pull_request, forge, github, tmp_path):
    def push(**inputs):
        runner = Runner(tmp_path, github, base=pull_request, head=commit(), **inputs)
        return runner.review(), runner

    Path("README.md").write_text("No model changes.")
    outcome, runner = push()
    assert (outcome, forge.comments, runner.uploaded) == ((0, "pass"), [], None)

    save(dense(output="z"), "models/encoder.onnx", "encoder.data")
    outcome, runner = push(args="--select contract,validity")
    (comment,) = forge.comments
    assert outcome == (1, "fail")
    assert "::error file=models/encoder.onnx,title=contract.renamed::" in runner.log
    assert "contract.renamed" in runner.uploaded
    assert all(part in comment["body"] for part in ("encoder.onnx", "contract.renamed", PAGE))
    assert "decoder" not in comment["body"]
    assert push(path="models", **{"fail-on": "never"})[0] == (0, "fail")

    Path("models/encoder.onnx").write_bytes(b"")
    assert push()[0] == (2, "none")
    assert "could not compare" in comment["body"]
    assert "encoder.onnx: is empty" in comment["body"]

    save(dense(), "models/encoder.onnx", "encoder.data")
    assert (push()[0], forge.comments) == ((0, "pass"), [comment])
    assert "encoder" not in comment["body"]


def test_a_failed_upload_changes_neither_status_nor_comment(pull_request, forge, github, tmp_path):
    save(dense(inputs="float[k, 32] x"), "models/encoder.onnx", "encoder.data")
    runner = Runner(tmp_path, github, base=pull_request, head=commit())
    runner.takes_artifacts = False
    assert runner.review() == (0, "pass")
    (comment,) = forge.comments
    assert "encoder.onnx" in comment["body"] and "Download" not in comment["body"]
    assert "::warning title=onnxdiff::The page could not be uploaded." in runner.log


def test_a_forks_change_to_lfs_data_in_a_shallow_clone(
    repository, forge, github, tmp_path, monkeypatch
):
    track_with_lfs("*.onnx", "*.data")
    save(dense(), "model.onnx", "model.data")
    base = commit()
    Path("model.data").write_bytes(b"too short")
    head = commit()
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    git("clone", "--quiet", "--depth", "1", repository.as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    forge.scripted["POST"] = [(403, {}, {"message": "Resource not accessible by integration"})]
    assert Runner(tmp_path, github, base=base, head=head).review() == (1, "fail")
    assert "storage.data-missing" in (tmp_path / "summary.md").read_text("utf-8")


@pytest.mark.parametrize("base", ["", "0" * 40, "no-such-branch"])
def test_no_base_is_no_pass(pull_request, github, tmp_path, base):
    runner = Runner(tmp_path, github, base=base, head="HEAD", comment="false")
    assert runner.review() == (2, "none")
    assert "could not compare" in (tmp_path / "summary.md").read_text("utf-8")


def test_it_installs_from_its_own_checkout(tmp_path):
    checkout = tmp_path / "action checkout"
    for name in ("onnxdiff", "templates"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    # Dependencies come from the environment of the tests, and not from the network.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_DEPS": "1"}
    env = {**offline, "PYTHONPATH": sysconfig.get_path("purelib")}
    runner = Runner(tmp_path, env | {"GITHUB_ACTION_PATH": str(checkout)}, run="true")
    assert runner.run("install") == 0, runner.log
    program = runner.values["steps.install.outputs.bin"] + "/onnxdiff"
    assert program.startswith(str(tmp_path))
    assert "contract.renamed" in bash(f"'{program}' rules", env).stdout


def test_actionlint_accepts_the_action_and_the_documented_workflow(repository):
    require("shellcheck")
    workflows = Path(".github/workflows")
    workflows.mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", repository)
    workflow = documented("pull-requests: write")
    (workflows / "documented.yml").write_text(re.sub(r"\S+/onnxdiff@\S+", "./", workflow))
    # actionlint reads steps only in a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    defaults = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
    outputs = {name: spec["value"] for name, spec in ACTION["outputs"].items()}
    steps = [*ACTION["runs"]["steps"], {"uses": "./", "with": defaults}]
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": steps}
    unrolled = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(unrolled))
    done = subprocess.run([require("actionlint")], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_documented_gitlab_job(pull_request, forge, gitlab):
    job = yaml.safe_load(documented("merge_request_event"))["onnxdiff"]

    def push():
        env = gitlab | {
            "PATH": BIN + os.pathsep + os.environ["PATH"],
            "CI_COMMIT_SHA": commit(),
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": git("merge-base", pull_request, "HEAD"),
        }
        return bash("\n".join(job["script"]), env).returncode

    save(dense(output="z"), "models/encoder.onnx", "encoder.data")
    assert push() == 1
    (note,) = forge.comments
    assert "contract.renamed" in note["body"]
    assert Path(job["artifacts"]["reports"]["junit"]).exists()
    Path("models/encoder.onnx").write_bytes(b"")
    assert push() == 2
    assert "could not compare" in note["body"]
