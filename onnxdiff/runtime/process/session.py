"""One model in one worker."""

import json
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.external import ExternalFile
from onnxdiff.inspection.model import Model
from onnxdiff.ir import traits
from onnxdiff.runtime.options import CPU, RunOptions
from onnxdiff.runtime.process import edits, skeleton
from onnxdiff.runtime.process.child import Child, ModelError, StoppedError
from onnxdiff.runtime.process.providers import provider_named
from onnxdiff.runtime.process.requests import Edit, Load, Skeleton, Step, Values
from onnxdiff.sources.file import ModelFile
from onnxdiff.words import code

_SLOWER = 10  # a model that is this much slower than its rival is slow, and has not hung
_WORTH_MAPPING = 64 << 20  # bytes of a file

_providers: WeakKeyDictionary[Child, str] = WeakKeyDictionary()


type _Source = str | Skeleton | Callable[[], Skeleton]


class Session:
    """A ModelError from here names the step that failed. `failed` tells whose it was."""

    def __init__(self, child: Child, model: Model, options: RunOptions) -> None:
        self.child, self.model, self.options = child, model, options
        self.rival: Session | None = None
        self.failed = False
        self.longest_seconds = self.load_seconds = 0.0
        self.is_random = any(traits.of(op).is_random for op in model.operators_everywhere)
        self._is_quantized = any(traits.of(op).is_quantized for op in model.operators_everywhere)
        self.is_plain = False  # the worker holds the model as its users load it, or soon will
        self._is_loading = False
        self._profile_prefix: str | None = None
        self._skeleton = cache(partial(skeleton.relocated, model))
        files = model.storage.external_files
        self._unusable_data = [_why_unusable(file) for file in files if file.problem]

    def moved_to(self, child: Child) -> Session:
        """The same model in another worker, whose own session it will replace."""
        twin = Session(child, self.model, self.options)
        twin._skeleton = self._skeleton
        return twin

    @property
    def provider(self) -> str:
        if self.child not in _providers:
            _providers[self.child] = provider_named(self.options, self.child)
        return _providers[self.child]

    def start_loading(
        self, edit: Edit | None = None, optimized: bool = True, mapped: bool = False
    ) -> None:
        """Only a plain load of the file itself shows that it loads for its users, and at what cost.

        Where that is not the question, large weights are `mapped`, which spares two copies of them.
        """
        self._is_loading, self.is_plain = True, edit in (None, Edit()) and optimized
        if self._unusable_data:
            return
        edit = (edit or Edit())._replace(seeded=self.is_random)
        file, edited = partial(str, self.model.source.path.absolute()), partial(self._edited, edit)
        ways: list[Callable[[], _Source]]
        if edit != Edit() or not optimized:
            ways = [edited]
        elif mapped and self._is_worth_mapping():
            ways = [edited, file]
        else:  # some releases of onnxruntime refuse the links of a Hugging Face cache
            ways = [file, edited] if self._has_linked_data() else [file]
        self._other_ways = ways[1:]
        self._send_load(ways[0](), optimized, edit.runs_often)

    def finish_loading(self) -> None:
        if not self._is_loading:
            return
        is_plain, self.is_plain, self._is_loading = self.is_plain, False, False
        if self._unusable_data:  # onnxruntime is not to open what onnxdiff would not
            self.failed = True
            raise ModelError(self._unusable_data[0])
        try:
            self.load_seconds, providers = self._receive("does not load")
        except ModelError as error:
            if isinstance(error, StoppedError) or not self._other_ways:
                raise
            self._send_load(self._other_ways[0](), True)
            self.load_seconds, providers = self._receive("does not load")
        self.longest_seconds = max(self.longest_seconds, self.load_seconds)
        self._refuse_fallback(providers)
        self.is_plain = is_plain

    def load(self, edit: Edit | None = None, optimized: bool = True) -> None:
        self.start_loading(edit, optimized)
        self.finish_loading()

    def start_asking(self, method: str, feed: Values, *arguments: Any) -> Callable[[], Any]:
        """Gives what waits for the answer. Meanwhile another worker can be asked."""
        self.child.send(method, feed, *arguments)
        return partial(self._receive, f"fails{_on(feed)}")

    def ask(self, method: str, feed: Values, *arguments: Any) -> Any:
        return self.start_asking(method, feed, *arguments)()

    def start_taking(self, step: Step, names: list[str]) -> Callable[[], Values]:
        self.child.send("step", step._replace(targets=None), names)
        ending = ", with its own state" if step.resumes else ""
        return partial(self._receive, f"fails{_on(step.feed)}{ending}")

    def take(self, step: Step, names: list[str]) -> Values:
        return self.start_taking(step, names)()

    def call(self, method: str, *arguments: Any) -> Any:
        """A request that takes no feed."""
        self.child.send(method, *arguments)
        return self._receive("fails")

    def profile(self, feed: Values, names: list[str], runs: int) -> list[dict[str, Any]]:
        """Loads the model again, and gives the events of onnxruntime's profiler."""
        with TemporaryDirectory() as folder:
            self._profile_prefix = str(Path(folder, "profile"))
            try:
                self.start_loading(mapped=True)
                self.finish_loading()
            finally:
                self._profile_prefix = None
            self.call("time", Step(feed), names, runs)
            events: list[dict[str, Any]] = json.loads(Path(self.call("end_profile")).read_bytes())
        return events

    def _refuse_fallback(self, providers: list[str]) -> None:
        if self.provider not in providers:
            raise OnnxdiffError(
                f"--provider: {code(self.provider)} is installed but does not start, so "
                "onnxruntime would use the CPU. Check its driver and libraries."
            )
        if self._checks_placement and self.call("placement") == {CPU}:
            raise OnnxdiffError(
                f"--provider: {code(self.provider)} takes none of the nodes of "
                f"{self.model.source.label}, so onnxruntime would use the CPU."
            )

    def _send_load(self, model: _Source, optimized: bool, runs_often: bool = False) -> None:
        self._checks_placement = optimized and self.provider != CPU
        request = Load(
            model,
            self.provider,
            self.options.threads,
            optimized,
            runs_often,
            # Packing float weights takes longer than a few runs gain. Quantized kernels need it.
            optimized or runs_often or self._is_quantized,
            not self.child.is_thrifty,
            self._checks_placement,
            self.options.provider_options,
            tuple(os.path.realpath(library) for library in self.options.custom_ops),
            self._profile_prefix,
        )
        self.child.send("load", request)

    def _edited(self, edit: Edit) -> Skeleton | Callable[[], Skeleton]:
        if not skeleton.is_light(self.model):  # weights are never read into this process
            return partial(_edited_in_worker, self.model.source.path.absolute(), edit)
        return _with_edit(self._skeleton(), edit)

    def _is_worth_mapping(self) -> bool:
        is_large = self.model.source.size > _WORTH_MAPPING
        return is_large and self.provider == CPU and skeleton.is_light(self.model)

    def _has_linked_data(self) -> bool:
        folder = os.path.realpath(self.model.source.path.parent)
        return not all(p.is_relative_to(folder) for p in self.model.storage.external_paths.values())

    def _receive(self, step: str) -> Any:
        start, allowance = monotonic(), _SLOWER * self.rival.longest_seconds if self.rival else 0
        try:
            reply = self.child.receive(self.options.timeout + allowance)
        except ModelError as error:
            self.failed = True
            raise type(error)(f"{step}: {error}") from None
        self.failed, self.longest_seconds = False, max(self.longest_seconds, monotonic() - start)
        return reply


def _why_unusable(file: ExternalFile) -> str:
    step = "was not run" if file.is_refused else "does not load"
    return f"{step}: {file.location} {file.problem}"


def _with_edit(plain: Skeleton, edit: Edit) -> Skeleton:
    return plain._replace(content=edits.edited(plain.content, edit))


def _edited_in_worker(path: Path, edit: Edit) -> Skeleton:
    return _with_edit(skeleton.relocated(Model(ModelFile(path))), edit)


def _on(feed: Values) -> str:
    if not feed:
        return ""
    name, value = next(iter(feed.items()))
    shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
    return f" on {code(name)}{shape}"
