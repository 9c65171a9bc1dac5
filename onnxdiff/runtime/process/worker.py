"""The child process: it holds one session, and answers pickled requests on its standard input."""

import ctypes
import os
import pickle
import queue
import re
import sys
import threading
from importlib import import_module
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from onnxdiff.runtime.process.requests import Load, Skeleton, Step, Values

_FATAL_ONLY = 4
_NVIDIA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_NARROW = re.compile(r"bfloat16|float[48]e|int[24]\b")


class Worker:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._session: Any = None
        self._plugged: list[Any] = []  # the devices of a plugin provider
        self._fed: Values = {}
        self._kept: Values = {}

    def start(self) -> tuple[int, str, list[str]]:
        import onnxruntime

        self._ort = onnxruntime
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        onnxruntime.disable_telemetry_events()
        return os.getpid(), onnxruntime.__version__, onnxruntime.get_available_providers()

    def plug(self, library: str) -> list[str]:
        """Registers a plugin, given as a file or a module. The providers that found a device."""
        is_module = all(map(str.isidentifier, library.split("."))) and not Path(library).is_file()
        path = import_module(library).get_library_path() if is_module else library
        before = {device.ep_name for device in self._ort.get_ep_devices()}
        self._ort.register_execution_provider_library("plugin", os.path.realpath(path))
        self._plugged = [d for d in self._ort.get_ep_devices() if d.ep_name not in before]
        return [device.ep_name for device in self._plugged]

    def load(self, request: Load) -> tuple[float, list[str]]:
        """The seconds that it took, and the providers that the session has."""
        self._session, self._fed, self._kept = None, {}, {}
        options = self._options(request)
        providers: Any = [(request.provider, dict(request.provider_options))]
        if devices := [device for device in self._plugged if device.ep_name == request.provider]:
            options.add_provider_for_devices(devices[:1], dict(request.provider_options))
            providers = None
        elif request.provider in _NVIDIA:
            self._ort.preload_dlls()  # finds the CUDA libraries that pip installed
        source = request.model() if callable(request.model) else request.model
        if isinstance(source, Skeleton):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, source.folder)
        model = source.content if isinstance(source, Skeleton) else source
        self._ort.set_seed(0)
        start = perf_counter()
        session = self._ort.InferenceSession(model, options, providers, enable_fallback=0)
        seconds, self._session = perf_counter() - start, session
        self._gives_narrow_types = any(_NARROW.search(port.type) for port in session.get_outputs())
        return seconds, session.get_providers()

    def _options(self, request: Load) -> Any:
        options = self._ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = request.threads or 0
        # Idle threads that spin would slow the other model down.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not request.runs_alone:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not request.optimized:
            level = "ORT_ENABLE_BASIC" if request.runs_often else "ORT_DISABLE_ALL"
            options.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, level)
            options.enable_mem_pattern = False  # its one large block is slow to get, for few runs
        if not request.packs_weights:
            options.add_session_config_entry("session.disable_prepacking", "1")
        if request.records_placement:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if request.profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, request.profile_prefix
        for library in request.custom_ops:
            options.register_custom_ops_library(library)
        return options

    def placement(self) -> set[str]:
        """The providers that took nodes."""
        return {part.ep_name for part in self._session.get_provider_graph_assignment_info()}

    def run(self, feed: Values, names: list[str]) -> Values:
        if not self._is_plain(feed):
            return self._run_with_narrow_types(feed, names)
        return dict(zip(names, self._session.run(names, feed), strict=True))

    def step(self, step: Step, names: list[str]) -> Values:
        kept = self._kept if step.resumes else {}
        self._fed = kept | step.feed
        found = self.run(self._fed, list(dict.fromkeys([*names, *step.keeps.values()])))
        self._kept = kept | {
            name: found[output].astype(self._fed[name].dtype, copy=False)
            for name, output in step.keeps.items()
        }
        return {name: _tail(found[name], step.last) for name in names}

    def fed(self) -> Values:
        """The last step's whole feed."""
        return self._fed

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

    def beyond(
        self, feed: Values, ranges: dict[str, tuple[float, float]]
    ) -> dict[str, tuple[Any, ...]]:
        """For each tensor: its ends, its size, the count outside its range, and two sums of
        squares: of what lies outside, and of all of it.
        """
        found = {}
        for name, value in self.run(feed, list(ranges)).items():
            flat = np.asarray(value, np.float64).ravel()
            if (flat := flat[np.isfinite(flat)]).size:
                cut = flat - np.clip(flat, *ranges[name])
                ends = flat.min(), flat.max()
                found[name] = *ends, flat.size, np.count_nonzero(cut), cut @ cut, flat @ flat
        return found

    def time(self, step: Step, names: list[str], repeats: int) -> list[float]:
        feed, seconds = (self._kept if step.resumes else {}) | step.feed, []
        for _ in range(repeats):
            start = perf_counter()
            self.run(feed, names)
            seconds.append(perf_counter() - start)
        return seconds

    def end_profile(self) -> str:
        """The path of the profiler's file."""
        return str(self._session.end_profiling())

    def _is_plain(self, feed: Values) -> bool:
        return not self._gives_narrow_types and not any(map(_is_narrow, feed.values()))

    def _run_with_narrow_types(self, feed: Values, names: list[str]) -> Values:
        """onnxruntime does not convert types such as bfloat16 and int4 to and from numpy."""
        from onnxdiff.inspection import dtypes

        wrap = self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type
        buffers = {name: _packed(value) for name, value in feed.items()}
        wrapped = {name: wrap(buffers[name], dtypes.of_array(feed[name]).code) for name in feed}
        results, values = {}, self._session.run_with_ort_values(names, wrapped)
        for name, value in zip(names, values, strict=True):
            raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            flat = dtypes.decode(np.frombuffer(raw, np.uint8), dtypes.dtype(value.element_type()))
            results[name] = flat[: prod(value.shape())].reshape(value.shape())
        return results


def _tail(value: Any, positions: int | None) -> Any:
    return value[:, -positions:].copy() if positions and np.ndim(value) > 2 else value


def _packed(value: Any) -> Any:
    """numpy gives each int4 a byte. onnxruntime reads them packed, from the buffer's start."""
    from onnx.numpy_helper import from_array

    if not _is_narrow(value):
        return value
    raw = np.frombuffer(from_array(value).raw_data, np.uint8)
    buffer = np.zeros(value.nbytes, np.uint8)
    buffer[: raw.size] = raw
    return buffer.view(value.dtype).reshape(value.shape)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes"


def _listen(requests: queue.SimpleQueue[tuple[str, tuple[Any, ...]]]) -> None:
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
