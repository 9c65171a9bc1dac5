import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from models import finding, model, saved
from msgspec.structs import replace
from runs import run, run_rules, scaled, unary

from onnxdiff.runtime.process import session
from onnxdiff.runtime.process.child import Child, OutOfMemoryError, _environment

ENDLESS = """y = Loop<body = step (int64 i, bool go, float[n, 8] a) => (bool on, float[n, 8] b) {
    on = Identity(go)  b = Neg(a) }>(never, yes, x)"""


def endless():
    return unary(ENDLESS, never=np.int64(2**62), yes=np.True_)


@pytest.fixture
def new_children():
    """An earlier test may have left multiprocessing's resource tracker running."""
    before = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - before


def test_a_candidate_that_hangs_is_an_error(monkeypatch, new_children):
    start_taking = session.Session.start_taking

    def impatiently(self, *arguments):
        if self.rival:  # only the step that never ends gets a short limit, however busy the machine
            self.options = replace(self.options, timeout=0.01)
        return start_taking(self, *arguments)

    monkeypatch.setattr(session.Session, "start_taking", impatiently)
    report = run(scaled(1), endless(), timeout=1e6)
    assert "no answer in" in finding(report, "outputs.candidate-fails").message
    assert not new_children()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_candidate_that_crashes_is_an_error(monkeypatch):
    send, runs = Child.send, []

    def crash_in_second_worker(self, method, *arguments):
        runs.extend([self] * (method == "step"))
        if len(set(runs)) == 2:
            self._process.send_signal(signal.SIGSEGV)
        send(self, method, *arguments)

    monkeypatch.setattr(Child, "send", crash_in_second_worker)
    report = run(scaled(1), scaled(1))
    assert "crashed with SIGSEGV" in finding(report, "outputs.candidate-fails").message


def test_a_candidate_that_rejects_a_size_is_an_error_and_the_feed_is_kept(tmp_path):
    rigid = unary("y = Reshape(x, s)", s=[2, 8])
    report = run(unary("y = Identity(x)"), rigid, save_inputs=tmp_path / "bad.npz")
    message = finding(report, "outputs.candidate-fails").message
    assert "`x` of shape [3, 8]: at Reshape" in message and ".h:" not in message
    assert np.load(tmp_path / "bad.npz")["x"].shape == (3, 8)


def test_a_model_that_does_not_load_fails_only_as_the_candidate():
    custom = model("(float[n, 8] x) => (float[n, 8] y) { y = my.Op(x) }", imports={"my": 1})
    assert run_rules(run(scaled(1), custom)) == {"outputs.candidate-fails"}
    report = run(custom, custom)
    assert run_rules(report) == {"outputs.not-measured"}
    assert (report.verdict, report.evidence.outputs) == ("warn", "not_checked")


def test_an_invalid_candidate_has_one_error():
    report = run(scaled(1), unary("y = MatMul(x, gone)"))
    assert [f.rule for f in report.findings if f.severity == "error"] == [
        "validity.undefined-tensor"
    ]


def test_a_growing_worker_is_stopped_before_the_machine_runs_out(monkeypatch, new_children):
    with Child() as child:
        _ = child.runtime
        monkeypatch.setattr(
            psutil, "virtual_memory", lambda: SimpleNamespace(total=99, available=1)
        )
        child.peak_bytes = 1
        with pytest.raises(OutOfMemoryError):
            child.receive(60)
        assert not new_children()


def test_a_busy_worker_is_watched_while_another_is_waited_for(monkeypatch):
    with Child() as waited_for, Child() as other:
        _ = other.runtime
        other.send("fed")
        other.peak_bytes, machine = 1, SimpleNamespace(total=99, available=1)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
        waited_for._watch_memory()
        assert waited_for.is_alive and not other.is_alive


def test_the_users_tunables_come_after_ours_and_so_prevail(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", own := "glibc.malloc.hugetlb=0")
    assert _environment(thrifty=False)["GLIBC_TUNABLES"] == own
    assert _environment(thrifty=True)["GLIBC_TUNABLES"].endswith(f"hugetlb=1:{own}")


@pytest.mark.parametrize("is_refused", [False, True])
def test_only_the_base_is_mapped_and_its_file_is_the_fallback(monkeypatch, is_refused):
    loaded, send = [], Child.send

    def noting(self, method, *arguments):
        if method == "load":
            loaded.append(is_file := isinstance(arguments[0].model, str))
            arguments = [arguments[0]._replace(model="")] if is_refused > is_file else arguments
        send(self, method, *arguments)

    monkeypatch.setattr(Child, "send", noting)
    monkeypatch.setattr(session, "_WORTH_MAPPING", 0)
    assert run(scaled(1), scaled(1)).run.within_tolerance
    assert loaded == [False, True] + [True] * is_refused


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_no_worker_or_file_outlives_the_command(tmp_path, name):
    path, scratch = saved(endless(), tmp_path / "m.onnx"), tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "onnxdiff", path, path, "--run"]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as parent:
        workers = []
        while not any(worker.cpu_times().user > 0.7 for worker in workers):
            assert parent.poll() is None
            workers = psutil.Process(parent.pid).children()
            time.sleep(0.05)
        parent.send_signal(getattr(signal, name))
        assert b"Traceback" not in parent.communicate()[1]
    for _ in range(600):
        if not (alive := [worker for worker in workers if is_alive(worker)]):
            break
        time.sleep(0.05)
    assert not alive
    assert not [file for file in scratch.iterdir() if "onnxdiff" in file.name]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
