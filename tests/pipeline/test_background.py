"""Work in a second process gives what it would in the first. Each test needs a lone thread."""

import os
import subprocess
import sys

import onnx
import pytest
from models import model

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="nothing is forked here"
)
START = "import os, threading; from onnxdiff.pipeline.background import started; me = os.getpid()\n"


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
