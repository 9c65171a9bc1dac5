"""The child process: it holds one session, and answers pickled requests on its standard input."""

import ctypes
import os
import pickle
import queue
import re
import sys
import threading
from math import prod
from time import perf_counter
from typing import Any

import numpy as np

from onnxdiff.runtime.process.requests import Load, Skeleton, Values

_FATAL_ONLY = 4
_NARROW = re.compile(r"bfloat16|float[48]e|int[24]\b")


class Worker:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._session: Any = None

    def start(self) -> tuple[int, str, list[str]]:
        import onnxruntime

        self._ort = onnxruntime
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        onnxruntime.disable_telemetry_events()
        return os.getpid(), onnxruntime.__version__, onnxruntime.get_available_providers()

    def load(self, request: Load) -> tuple[float, list[str]]:
        """The seconds that it took, and the providers that the session has."""
        self._session = None
        options = self._ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = request.threads or 0
        # Idle threads that spin would slow the other model down.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not request.optimized:
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if not request.optimized and not request.runs_often:
            options.add_session_config_entry("session.disable_prepacking", "1")  # loads sooner
        if request.records_placement:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        source = request.model() if callable(request.model) else request.model
        if isinstance(source, Skeleton):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, source.folder)
        model = source.content if isinstance(source, Skeleton) else source
        self._ort.set_seed(0)
        start = perf_counter()
        session = self._ort.InferenceSession(model, options, [request.provider], enable_fallback=0)
        seconds, self._session = perf_counter() - start, session
        self._gives_narrow_types = any(_NARROW.search(port.type) for port in session.get_outputs())
        return seconds, session.get_providers()

    def placement(self) -> set[str]:
        """The providers that took nodes."""
        return {part.ep_name for part in self._session.get_provider_graph_assignment_info()}

    def run(self, feed: Values, names: list[str]) -> Values:
        if not self._is_plain(feed):
            return self._run_with_narrow_types(feed, names)
        return dict(zip(names, self._session.run(names, feed), strict=True))

    def floats(self, feed: Values, names: list[str], most_bytes: int) -> Values:
        """The float tensors among `names` that fit the limit. Earlier names come first."""
        found = {}
        for name, value in self.run(feed, names).items():
            is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            if is_float and value.nbytes <= most_bytes:
                found[name], most_bytes = value, most_bytes - value.nbytes
        return found

    def infinities(self, feed: Values, names: list[str]) -> dict[str, bool]:
        """The float16 tensors that are not finite, and whether each has a positive infinity."""
        return {
            name: bool(np.isposinf(value).any())
            for name, value in self.run(feed, names).items()
            if getattr(value, "dtype", None) == np.float16 and not np.isfinite(value).all()
        }

    def time(self, feed: Values, names: list[str], repeats: int) -> list[float]:
        seconds = []
        for _ in range(repeats):
            start = perf_counter()
            self.run(feed, names)
            seconds.append(perf_counter() - start)
        return seconds

    def _is_plain(self, feed: Values) -> bool:
        return not self._gives_narrow_types and not any(map(_is_narrow, feed.values()))

    def _run_with_narrow_types(self, feed: Values, names: list[str]) -> Values:
        """onnxruntime does not convert types such as bfloat16 and int4 to and from numpy."""
        from onnxdiff.inspection import dtypes

        wrap = self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type
        wrapped = {name: wrap(value, dtypes.of_array(value).code) for name, value in feed.items()}
        results, values = {}, self._session.run_with_ort_values(names, wrapped)
        for name, value in zip(names, values, strict=True):
            raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            flat = dtypes.decode(np.frombuffer(raw, np.uint8), dtypes.dtype(value.element_type()))
            results[name] = flat[: prod(value.shape())].reshape(value.shape())
        return results


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes"


def _listen(requests: "queue.SimpleQueue[tuple[str, tuple[Any, ...]]]") -> None:
    """Ends the process when the parent goes, even in the middle of an endless Loop."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    requests: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
    worker, listener = Worker(), threading.Thread(target=_listen, args=[requests], daemon=True)
    method, arguments = "start", tuple[Any, ...]()
    while True:
        try:
            reply = pickle.dumps((getattr(worker, method)(*arguments), None), protocol=5)
        except Exception as error:
            reply = pickle.dumps((None, str(error) or type(error).__name__))
        replies.write(reply)
        replies.flush()
        if not listener.is_alive():
            listener.start()  # after the imports: on Windows a pending read blocks loading a DLL
        method, arguments = requests.get()


if __name__ == "__main__":
    serve()
