"""Full disks, closed pipes, interruptions and awkward paths."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from programs import commit, repository  # noqa: F401
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.cli import output

posix = pytest.mark.skipif(os.name != "posix", reason="the fault is staged with POSIX calls")


@pytest.fixture
def failing(tmp_path):
    return save(dense(), tmp_path / "a.onnx"), save(dense(output="z"), tmp_path / "b.onnx")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def room_for(size):
    resource = pytest.importorskip("resource")
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # or Python would cache half a module
    }


def test_a_full_disk_leaves_every_old_report(cli, failing, tmp_path):
    (tmp_path / "r.md").write_text("old")
    done = cli(*failing, "-o", "r.md", "-o", "r.html", **room_for(8000))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("onnxdiff: r.html: cannot be written: ")
    assert (tmp_path / "r.md").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["a.onnx", "b.onnx", "r.md"]  # noqa: PTH208


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize("room", [0, 1000])
def test_a_full_disk_refuses_a_revision(cli, scratch, room):
    save(dense(), "m.onnx")
    commit()
    done = cli("main:m.onnx", "m.onnx", cwd=".", **room_for(room))
    assert done.returncode == 2 and done.stderr.startswith("onnxdiff: main:m.onnx: ")
    assert not list(scratch.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_full_standard_output_is_no_verdict(cli, failing):
    with Path("/dev/full").open("wb") as full:
        done = cli(*failing, capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and "standard output: No space" in done.stderr


@pytest.mark.usefixtures("failing")
@pytest.mark.parametrize(
    ("command", "status"),
    [("a.onnx a.onnx", 0), ("a.onnx b.onnx", 1), ("--help", 0), ("ops -h", 0), ("--version", 0)],
)
def test_a_closed_pipe_keeps_the_status(cli, command, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = cli(*command.split(), capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")


@posix
def test_no_standard_output_keeps_the_verdict(cli, failing, tmp_path):
    assert cli(*failing, "-o", "r.md", preexec_fn=lambda: os.close(1)).returncode == 1
    assert "Do not ship" in (tmp_path / "r.md").read_text("utf-8")


@posix
def test_no_standard_error_keeps_the_verdict(cli, failing):
    done = cli(*failing, preexec_fn=lambda: os.close(2))
    assert done.returncode == 1 and "Do not ship" in done.stdout


@posix
def test_no_standard_output_is_needed_to_check_a_legacy_operator(cli, tmp_path):
    proto = dense()
    proto.graph.node.add(op_type="Scale", input=[proto.graph.input[0].name], output=["scaled"])
    path = save(proto, tmp_path / "legacy.onnx")
    assert cli("inspect", path, preexec_fn=lambda: os.close(1)).returncode == 0


@pytest.mark.parametrize(
    ("module", "fault", "status"),
    [
        ("typer", "KeyboardInterrupt", 130),
        ("onnx", "BrokenPipeError(32, '')", 2),
        ("onnx", "EOFError", 2),
    ],
)
def test_a_fault_during_an_import_is_no_verdict(failing, module, fault, status, monkeypatch):
    monkeypatch.delenv("ONNXDIFF_DEBUG")
    program = f"""
import sys
def fail(event, details):
    if event == "import" and details[0] == "{module}":
        raise {fault}
sys.addaudithook(fail)
import onnxdiff.__main__
"""
    done = subprocess.run([sys.executable, "-c", program, *failing], capture_output=True)
    assert (done.returncode, done.stdout) == (status, b"") and b"Traceback" not in done.stderr


@posix
@pytest.mark.parametrize("later", ["", "Harmless()"])
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_that_arrives_in_a_finalizer_is_not_lost(name, status, later):
    program = f"""
import signal, onnxdiff.cli.commands
signal.signal(signal.SIGINT, signal.default_int_handler)
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.{name})
class Harmless:
    def __del__(self):
        pass
def judge():
    print("verdict")
def app(prog_name):
    try:
        Doomed()
        {later}
        judge()
    finally:
        print("cleaned up")
onnxdiff.cli.commands.app = app
onnxdiff.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"cleaned up\n", b"")


@posix
def test_a_signal_is_not_blamed_on_the_users_code(cli, failing, tmp_path):
    code = tmp_path / "feeds.py"
    code.write_text("import signal\ndef feeds():\n    signal.raise_signal(signal.SIGTERM)\n")
    done = cli(failing[0], failing[0], "--run", "--inputs", f"{code}:feeds")
    assert (done.returncode, done.stdout, done.stderr) == (143, "", "")


@posix
@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_is_no_verdict_and_leaves_no_file(scratch, name, status):
    number = signal.Signals[name]
    save(dense(), "m.onnx")
    commit()
    os.mkfifo("policy.toml")  # holds the command up, once it has copied the revision
    arguments = ["main:m.onnx", "m.onnx", "--policy", "policy.toml", "-o", "r.md"]
    process = subprocess.Popen(
        [sys.executable, "-m", "onnxdiff", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    with Path("policy.toml").open("w"):
        assert list(scratch.iterdir())
        process.send_signal(number)
    assert (process.communicate(timeout=60), process.returncode) == ((b"", b""), status)
    assert not list(scratch.iterdir()) and not Path("r.md").exists()


@posix
def test_nohup_still_outlives_its_terminal(failing, tmp_path):
    os.mkfifo(policy := tmp_path / "policy.toml")
    process = subprocess.Popen(
        [sys.executable, "-m", "onnxdiff", *failing, "--quick", "--policy", policy],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    with policy.open("w"):
        process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=60) == 1


def test_a_windows_console_is_switched_to_colour(monkeypatch):
    colorama = Mock()
    monkeypatch.setitem(sys.modules, "colorama", colorama)
    monkeypatch.setattr(output, "sys", Mock(platform="win32"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert output.wants_color()
    colorama.just_fix_windows_console.assert_called_once()


def test_ctrl_c_in_a_run_leaves_no_child(scratch):
    me = psutil.Process()
    before = set(me.children())

    def interrupt(*_):
        if set(me.children()) - before:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        onnxdiff.compare(dense(), dense(seed=1), run=True, progress=interrupt)
    assert set(me.children()) <= before and not list(scratch.glob("onnxdiff-*"))


@posix
@pytest.mark.parametrize("locked", ["out", "out/r.md"])
def test_a_read_only_place_is_refused_before_any_work(tmp_path, monkeypatch, locked):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/r.md").touch()
    (tmp_path / locked).chmod(0o555)
    if os.getuid() == 0:  # who may write anywhere
        monkeypatch.setattr(os, "access", lambda path, _: path.stat().st_mode & 0o200)
    with pytest.raises(OnnxdiffError, match=f"{locked} is read-only"):
        output.require_writable([tmp_path / "out/r.md"], [])


@pytest.mark.parametrize("target", ["old/a.json", "new/weights.txt", "policy.txt"])
@pytest.mark.parametrize("pair", [("old/a.json", "new/a.onnx"), ("old", "new")])
def test_no_input_is_overwritten(cli, tmp_path, pair, target):
    path = save(dense(), tmp_path / "new/a.onnx", "weights.txt")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.json").write_text(onnxdiff.render(onnxdiff.inspect(path), "json"))
    (tmp_path / "policy.txt").write_text("max-opset = 20")
    content = (tmp_path / target).read_bytes()
    done = cli(*pair, "--policy", "policy.txt", "-o", tmp_path / target)
    assert (done.returncode, done.stdout) == (2, "") and "is an input" in done.stderr
    assert (tmp_path / target).read_bytes() == content


def test_spaces_letters_and_a_windows_editor_make_no_difference(cli, tmp_path):
    def as_windows_saves(name, text):
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")

    old = save(dense(), tmp_path / "mes modèles/古い 1.onnx", "poids é.bin")
    save(dense(output="z"), tmp_path / "mes modèles/новая 2.onnx")
    as_windows_saves("état 1.json", onnxdiff.render(onnxdiff.inspect(old), "json"))
    waiver = "{rule = 'contract.renamed', reason = 'Prévu.'}"
    as_windows_saves("pyproject.toml", f"[tool]\nother = 1\nonnxdiff.waivers = [{waiver}]\n")
    for base in ("état 1.json", old):
        done = cli(base, "mes modèles/новая 2.onnx", "-o", "mes modèles/résumé 1.md")
        assert done.returncode == 0 and "Prévu." in done.stdout
        assert "новая 2.onnx" in (tmp_path / "mes modèles/résumé 1.md").read_text("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_is_spelled_out(cli, tmp_path):
    name = os.fsdecode(b"caf\xe9.onnx")
    (tmp_path / name).write_bytes(dense().SerializeToString())
    reports = [part for kind in ("md", "html", "json", "xml") for part in ("-o", f"r.{kind}")]
    for command in ([name, name, *reports], [".", ".", *reports], ["inspect", name], ["ops", "."]):
        done = cli(*command)
        assert done.returncode == 0 and "caf\\xe9" in done.stdout
