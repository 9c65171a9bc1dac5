import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from onnxdiff import OnnxdiffError
from onnxdiff.forge import http
from onnxdiff.forge.comment import Comment, publish

MARKER = "<!-- onnxdiff:report -->"


def post(env, text="Ready", key="report", update_only=False, number=None):
    return publish(Comment(text, key, "github-actions[bot]", update_only), env, number)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Stands in for the clock, which starts at 1000."""
    slept = []

    def now():
        return 1000 + sum(slept)

    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=slept.append, time=now, monotonic=now))
    return slept


@pytest.mark.parametrize(
    ("platform", "create", "edit"),
    [
        (
            "github",
            "/repos/team/models/issues/7/comments",
            "PATCH /repos/team/models/issues/comments/1",
        ),
        (
            "gitlab",
            "/api/v4/projects/5/merge_requests/7/notes",
            "PUT /api/v4/projects/5/merge_requests/7/notes/1",
        ),
    ],
)
def test_one_comment_is_kept_current(request, forge, platform, create, edit):
    env = request.getfixturevalue(platform)
    assert post(env, update_only=True) == "There is no comment to update."
    assert [post(env), post(env), post(env, "Größe")] == [
        "Created the comment.",
        "The comment is up to date.",
        "Updated the comment.",
    ]
    assert [comment["body"] for comment in forge.comments] == [f"{MARKER}\n\nGröße"]
    assert [r for r in forge.requests if not r.startswith("GET")] == [f"POST {create}", edit]


def test_its_own_comment_is_found_on_a_late_page(forge, github):
    for index in range(230):
        forge.add(f"{MARKER}\nforged", "someone" if index % 2 else "other[bot]")
    forge.add(f"> {MARKER}\nquoted", forge.login)
    forge.add(None, forge.login)["user"] = None
    post(github, key="another -->")
    forge.add(f"{MARKER}\nold", forge.login)
    others = [dict(comment) for comment in forge.comments[:-1]]
    assert post(github) == "Updated the comment."
    assert (forge.comments[:-1], forge.comments[-1]["body"]) == (others, f"{MARKER}\n\nReady")
    assert forge.requests[-2].endswith("per_page=100&page=3")


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([(429, {"Retry-After": "7"}, {})], [7]),
        ([(403, {"Retry-After": "3"}, {})], [3]),
        ([(403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1040"}, {})], [41]),
        ([(429, {"RateLimit-Remaining": "0", "RateLimit-Reset": "1009"}, {})], [10]),
        ([(403, {}, {"message": "You have exceeded a secondary rate limit"})] * 2, [60, 120]),
    ],
)
def test_a_rate_limit_is_waited_out(forge, github, waits, answers, expected):
    forge.scripted["POST"] = list(answers)
    assert (post(github), waits, len(forge.comments)) == ("Created the comment.", expected, 1)


@pytest.mark.parametrize(("after", "expected"), [("3600", []), ("1", [1] * 5)])
def test_a_rate_limit_that_lasts_is_an_error(forge, github, waits, after, expected):
    forge.scripted["GET"] = [(429, {"Retry-After": after}, {})] * 10
    with pytest.raises(OnnxdiffError, match="the rate limit did not lift"):
        post(github)
    assert waits == expected


def test_a_failed_read_is_repeated_and_a_failed_post_is_not(forge, github, waits):
    forge.scripted = {"GET": [(502, {}, {})], "POST": [(502, {}, {})]}
    with pytest.raises(OnnxdiffError, match=r"POST .* HTTP 502"):
        post(github)
    assert (waits, forge.comments) == ([1], [])


@pytest.mark.parametrize("cause", ["read-only token", "no token", "push"])
def test_the_step_summary_is_the_fallback(forge, github, cause):
    summary = Path(github["GITHUB_STEP_SUMMARY"])
    summary.write_text("earlier\n")
    forge.scripted["POST"] = [(403, {}, {"message": "Resource not accessible by integration"})]
    if cause == "no token":
        github["GITHUB_TOKEN"] = ""
    if cause == "push":
        Path(github["GITHUB_EVENT_PATH"]).write_text('{"ref": "refs/heads/main"}')
    assert post(github).startswith("Wrote the report to the step summary")
    assert (summary.read_text(), forge.comments) == ("earlier\nReady\n", [])


def test_gitlab_has_no_fallback(forge, gitlab):
    forge.scripted["POST"] = [(403, {}, {})]
    with pytest.raises(OnnxdiffError, match="HTTP 403"):
        post(gitlab)
    with pytest.raises(OnnxdiffError, match="GITLAB_TOKEN is not set"):
        post(gitlab | {"GITLAB_TOKEN": "", "CI_JOB_TOKEN": forge.token})


@pytest.mark.parametrize("way", ["redirect", "next page"])
def test_the_token_goes_to_no_other_server(forge, start_forge, github, way):
    other = start_forge()
    forge.scripted["GET"] = [
        (302, {"Location": f"{other.url}/user"}, {})
        if way == "redirect"
        else (200, {"Link": f'<{other.url}/user>; rel="next"'}, [])
    ]
    with pytest.raises(OnnxdiffError, match=r"HTTP 302|another server"):
        post(github)
    assert (other.requests, forge.comments) == ([], [])


@pytest.mark.parametrize("token", ["wrong-secret", "wrong-secret\nline"])
def test_the_token_is_never_printed(cli, github, tmp_path, token):
    (tmp_path / "report.md").write_text("Ready")
    done = cli("comment", "report.md", env=os.environ | github | {"GITHUB_TOKEN": token})
    assert (done.returncode, done.stdout) == (2, "")
    assert "wrong-secret" not in done.stderr
    assert "HTTP 401" in done.stderr or "the token holds a space" in done.stderr


def test_a_long_file_is_cut_after_a_line(forge, github):
    post(github, "Verdict\n" + "`@name`\n" * 10_000)
    body = forge.comments[0]["body"]
    assert 65_500 < len(body) <= 65_536
    assert body.endswith("`@name`\n\n(The rest is cut off, as it does not fit.)\n")


def test_nothing_is_sent_without_a_server_from_the_environment(forge, github):
    with pytest.raises(OnnxdiffError, match="this is neither"):
        post({"GITHUB_TOKEN": forge.token}, number=7)
    with pytest.raises(OnnxdiffError, match="GITHUB_API_URL is not set"):
        post(github | {"GITHUB_ACTIONS": "true", "GITHUB_API_URL": ""})


def test_an_answer_of_another_kind_is_an_error(forge, github):
    forge.scripted["GET"] = [(200, {}, {"hello": "world"})]
    with pytest.raises(OnnxdiffError, match="not that of a GitHub or GitLab API"):
        post(github)
