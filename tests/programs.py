"""Real programs and repositories for tests."""

import os
import shutil
import subprocess

import pytest

_IN_CI = os.environ.get("CI") == "true"
_CI_VARIABLES = ("GIT", "GH_", "CI", "RUNNER_", "ACTIONS_")


def require(program):
    """The program's path. Without it the test is skipped, except in CI, which installs it."""
    if path := shutil.which(program):
        return path
    if _IN_CI:
        pytest.fail(f"{program} is not installed")
    return pytest.skip(f"{program} is not installed; .ci/run shows where to get it")


def isolate(monkeypatch, home):
    """Hides the CI job, its tokens and proxies, and the user's git settings."""
    for name in list(os.environ):
        if name.startswith(_CI_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = home / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "*")


def git(*arguments):
    done = subprocess.run(["git", *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit():
    git("add", "--all")
    git("commit", "--quiet", "--allow-empty", "--message", "Change")
    return git("rev-parse", "HEAD")


def track_with_lfs(*patterns):
    require("git-lfs")
    git("lfs", "install", "--skip-repo")
    git("lfs", "track", *patterns)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """An empty git repository, which is the current folder."""
    require("git")
    isolate(monkeypatch, tmp_path)
    folder = tmp_path / "work tree"
    git("init", "--quiet", "--initial-branch", "main", folder)
    monkeypatch.chdir(folder)
    return folder
