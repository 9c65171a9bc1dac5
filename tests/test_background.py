"""Work in other processes gives what it would in the first. Each test needs a lone thread."""

import os
import subprocess
import sys

import onnx
import pytest
from models import model, normal

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="nothing is forked here"
)
START = "import os, threading; from onnxdiff.background import *; me = os.getpid()\n"


def printed(script):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    done = subprocess.run(
        [sys.executable, "-c", START + script], capture_output=True, text=True, env=environment
    )
    return done.stdout.split() + done.stderr.splitlines()[-1:]


@pytest.mark.parametrize(
    ("before", "is_long", "is_forked"),
    [
        ("", True, True),
        ("", False, False),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", True, False),
    ],
)
def test_only_long_work_of_a_lone_thread_is_forked(before, is_long, is_forked):
    script = f"{before}\nwith started(os.getpid, {is_long}) as result: print(result() != me)"
    assert printed(script) == [str(is_forked)]


def test_an_error_is_raised_in_the_first_process():
    script = "with started(lambda: 1 / 0, True) as result: result()"
    assert printed(script) == ["ZeroDivisionError: division by zero"]


def test_work_whose_process_dies_is_done_again():
    script = "with started(lambda: os.getpid() == me or os._exit(9), True) as done: print(done())"
    assert printed(script) == ["True"]


def test_no_process_is_left_behind_and_no_output_is_written_twice():
    script = """import sys, time
print("once")
with started(lambda: sys.stdout.flush() or time.sleep(60), True): time.sleep(0.1)
os.wait()"""
    assert printed(script) == ["once", "ChildProcessError: [Errno 10] No child processes"]


def test_a_large_graph_has_its_flaws_reported(tmp_path):
    steps = " ".join(f"activation_{n + 1} = Tanh(activation_{n})" for n in range(3000))
    for name, last in (("base", "Neg"), ("candidate", "Not")):
        text = f"(float[4] activation_0) => (float[4] y) {{ {steps} y = {last}(activation_3000) }}"
        onnx.save(model(text), tmp_path / f"{name}.onnx")
    command = [sys.executable, "-m", "onnxdiff", "base.onnx", "candidate.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "validity.type-conflict" in done.stdout


SQUARES = """import time
def square(n):
    time.sleep(0.01)
    {fault}
    return n * n, os.getpid()
found = list(on_all_cores(square, range(40)))
print(sorted((n, result[0]) for n, result in found) == [(n, n * n) for n in range(40)])
print(any(result[1] != me for _, result in found))"""


@pytest.mark.parametrize(
    ("before", "fault", "is_shared"),
    [
        ("", "", True),
        ("", "os.getpid() == me or os._exit(9)", False),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", "", False),
    ],
)
def test_each_job_has_one_result_whoever_does_it(before, fault, is_shared):
    assert printed(f"{before}\n{SQUARES.format(fault=fault)}") == ["True", str(is_shared)]


def test_one_changed_value_is_found_among_weights_that_are_shared_out(tmp_path):
    weights = {f"w{n}": normal(1024, 1024) + n for n in range(6)}
    steps = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(6))
    for name in ("base", "candidate"):
        text = f"(float[1, 1024] h0) => (float[1, 1024] h6) {{ {steps} }}"
        onnx.save(model(text, **weights), tmp_path / f"{name}.onnx")
        for array in weights.values():
            array[-1, -1] += 1
    command = [sys.executable, "-m", "onnxdiff", "base.onnx", "candidate.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "6 weights" in done.stdout and "1 of 1,048,576 values" in done.stdout
