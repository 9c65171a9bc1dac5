"""The parent's handle on a worker: requests under a limit on time and on memory."""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import IO, Any, Self, cast
from weakref import WeakSet

import psutil

from onnxdiff.errors import OnnxdiffError
from onnxdiff.words import code, size

_START_SECONDS = 120.0
_POLL_SECONDS = 0.02
_FINE_POLL_SECONDS = 0.005  # where the peak of memory is reported
_PIPE_BYTES = 1 << 20  # a request then seldom waits for a worker that is busy
_SPARE_MEMORY = 0.03  # of the machine's: below this the system starts to kill other programs
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Else importing onnxruntime starts an uploader, and leaves files in the cache and in TMPDIR.
    "ORT_DISABLE_TELEMETRY": "1",
}
# glibc then gives large blocks back at once, or else a loaded model keeps up to twice its size.
# It takes them in huge pages, which halves the time that loading spends in the kernel.
_THRIFTY = f"glibc.malloc.mmap_threshold={1 << 18}:glibc.malloc.hugetlb=1"
_LONGEST_MESSAGE = 400
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?|"
    r"\S+\.(cc|h|cpp):\d+ "  # a source line, and then a C++ signature or a function's name
    r"([\w<>,&* ]*::[\w:<>,&*~ ]*(\(([^()]|\([^()]*\))*\))+( const)?( \[with [^\]]*\])?|\w+) |"
    r"Status Message: "
)
_NODE = re.compile(r"Non-zero status code returned while running (\w+) node\. Name:'(.*?)' ")

_children: WeakSet[Child] = WeakSet()


class ModelError(Exception):
    """A request failed. The message completes a sentence that starts with the model."""


class StoppedError(ModelError):
    """The worker is gone."""


class OutOfMemoryError(StoppedError):
    pass


class Child:
    """Starts at once, and is killed on leaving its `with` block."""

    def __init__(self, thrifty: bool = True) -> None:
        """Time and memory are measured without `thrifty`, as in a user's own program."""
        self.is_thrifty = thrifty
        self._poll_seconds = _POLL_SECONDS if thrifty else _FINE_POLL_SECONDS
        self.peak_bytes = self.idle_bytes = self._unanswered = 0
        self._replies: queue.SimpleQueue[tuple[Any, str | None] | None] = queue.SimpleQueue()
        self._watched: psutil.Process | None = None
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "onnxdiff.runtime.process.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pipesize=_PIPE_BYTES,
                env=_environment(thrifty),
            )
        except OSError as error:
            raise OnnxdiffError(f"cannot start a process for onnxruntime: {error}") from None
        self._requests = cast(IO[bytes], self._process.stdin)
        _children.add(self)
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @cached_property
    def runtime(self) -> tuple[str, list[str]]:
        """The version of onnxruntime, and its providers."""
        try:
            pid, version, providers = _result(*self._next_reply(_START_SECONDS))
        except ModelError as error:
            raise OnnxdiffError(f"onnxruntime is installed, but does not start: {error}") from None
        self._watched = psutil.Process(pid)  # on Windows, `Popen` may hold only a launcher
        self.peak_bytes = self.idle_bytes = self._watched.memory_info().rss
        return version, providers

    def send(self, method: str, *arguments: Any) -> None:
        self._unanswered += 1
        with suppress(OSError, ValueError):  # it has died, and `receive` says how
            pickle.dump((method, arguments), self._requests, protocol=5)
            self._requests.flush()

    def receive(self, limit: float) -> Any:
        """The answer to the last request. Those to earlier ones are no longer wanted."""
        _ = self.runtime
        while True:
            reply = self._next_reply(limit)
            self._unanswered -= 1
            if not self._unanswered:
                return _result(*reply)

    def _next_reply(self, limit: float) -> tuple[Any, str | None]:
        deadline = monotonic() + limit
        while True:
            try:
                reply = self._replies.get(timeout=self._poll_seconds)
                break
            except queue.Empty:
                self._watch_memory()
                if monotonic() > deadline:
                    self.stop()
                    raise StoppedError(f"no answer in {limit:.3g} s") from None
        if reply is None:
            self._replies.put(None)
            raise self._cause_of_death()
        self._note_memory()
        return reply

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def cpu_seconds(self) -> float:
        return float(sum(self._watched.cpu_times()[:2])) if self._watched else 0.0

    def kill(self) -> None:
        self._process.kill()

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(OSError):
            self._requests.close()

    def _listen(self) -> None:
        try:
            with cast(IO[bytes], self._process.stdout) as replies:
                while True:
                    self._replies.put(pickle.load(replies))
        except EOFError, pickle.UnpicklingError, MemoryError:
            self._replies.put(None)

    def _note_memory(self) -> None:
        with suppress(psutil.Error):
            if self._watched:
                self.peak_bytes = max(self.peak_bytes, self._watched.memory_info().rss)

    def _watch_memory(self) -> None:
        """Of every worker that is busy, for another may grow while this one is waited for."""
        for child in [self, *(c for c in list(_children) if c._unanswered and c is not self)]:
            before = child.peak_bytes
            child._note_memory()
            if child.peak_bytes > before:
                machine = psutil.virtual_memory()
                if machine.available < min(_SPARE_MEMORY * machine.total, child.peak_bytes):
                    child.stop()
                    if child is self:
                        raise OutOfMemoryError(f"out of memory at {size(self.peak_bytes)}")

    def _cause_of_death(self) -> StoppedError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.stop()
        status = self._process.returncode
        name = {-each.value: each.name for each in signal.Signals}.get(status)
        if name == "SIGKILL":
            return OutOfMemoryError(f"killed at {size(self.peak_bytes)}, probably out of memory")
        return StoppedError(f"onnxruntime crashed with {name or f'exit status {status}'}")


def _result(result: Any, error: str | None) -> Any:
    if error is not None:
        raise ModelError(_tidied(error))
    return result


def _tidied(message: str) -> str:
    """onnxruntime's message, less its status codes and C++ source lines."""
    text = _NODE.sub(
        lambda at: f"at {at[1]} {code(at[2])}, " if at[2] else f"at {at[1]}, ", message
    )
    return " ".join(_NOISE.sub("", text).split())[:_LONGEST_MESSAGE].rstrip(".")


def _environment(thrifty: bool) -> dict[str, str]:
    """The worker finds the packages that this process found."""
    found = os.environ | _ENVIRONMENT
    found["PYTHONPATH"] = os.pathsep.join(str(entry) or os.curdir for entry in sys.path)
    if thrifty:  # of two values for one tunable, glibc takes the later: the user's
        found["GLIBC_TUNABLES"] = ":".join(filter(None, [_THRIFTY, found.get("GLIBC_TUNABLES")]))
    return found
