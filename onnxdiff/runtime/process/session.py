"""One model in one worker."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

_providers: WeakKeyDictionary[Child, str] = WeakKeyDictionary()


class Session:
    """A ModelError from here names the step that failed. `failed` tells whose it was."""

    def __init__(self, child: Child, model: Model, options: RunOptions) -> None:
        self.child, self.model, self.options = child, model, options
        self.rival: Session | None = None
        self.failed = False
        self.longest_seconds = self.load_seconds = 0.0
        self.is_random = any(traits.of(op).is_random for op in model.operators_everywhere)
        self.is_plain = False  # the worker holds the model as its users load it, or soon will
        self._is_loading = False
        self._profile_prefix: str | None = None
        self._skeleton = cache(partial(skeleton.relocated, model))
        files = model.storage.external_files
        self._unusable_data = [_why_unusable(file) for file in files if file.problem]

    def moved_to(self, child: Child) -> "Session":
        """The same model in another worker, whose own session it will replace."""
        twin = Session(child, self.model, self.options)
        twin._skeleton = self._skeleton
        return twin

    @property
    def provider(self) -> str:
        if self.child not in _providers:
            _providers[self.child] = provider_named(self.options, self.child)
        return _providers[self.child]

    def start_loading(self, edit: Edit | None = None, optimized: bool = True) -> None:
        self._is_loading, self.is_plain = True, edit in (None, Edit()) and optimized
        if self._unusable_data:
            return
        edit = (edit or Edit())._replace(seeded=self.is_random)
        # Only a plain load of the file itself shows that it loads for its users.
        self._is_file = edit == Edit() and optimized
        path = str(self.model.source.path.absolute())
        self._send_load(path if self._is_file else self._edited(edit), optimized, bool(edit.taps))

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
            if isinstance(error, StoppedError) or not (self._is_file and self._has_linked_data()):
                raise
            # Some releases of onnxruntime refuse the links of a Hugging Face cache.
            self._send_load(self._edited(Edit()), True)
            self.load_seconds, providers = self._receive("does not load")
        self.longest_seconds = max(self.longest_seconds, self.load_seconds)
        self._refuse_fallback(providers)
        self.is_plain = is_plain

    def load(self, edit: Edit | None = None, optimized: bool = True) -> None:
        self.start_loading(edit, optimized)
        self.finish_loading()

    def ask(self, method: str, feed: Values, *arguments: Any) -> Any:
        self.child.send(method, feed, *arguments)
        return self._receive(f"fails on {_describe(feed)}" if feed else "fails")

    def take(self, step: Step, names: list[str]) -> Values:
        self.child.send("step", step._replace(targets=None), names)
        where = f" on {_describe(step.feed)}" if step.feed else ""
        outputs: Values = self._receive(f"fails{where}{', with its own state' * step.resumes}")
        return outputs

    def call(self, method: str, *arguments: Any) -> Any:
        """A request that takes no feed."""
        self.child.send(method, *arguments)
        return self._receive("fails")

    def profile(self, feed: Values, names: list[str], runs: int) -> list[dict[str, Any]]:
        """Loads the model again, and gives the events of onnxruntime's profiler."""
        with TemporaryDirectory() as folder:
            self._profile_prefix = str(Path(folder, "profile"))
            try:
                self.load()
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

    def _send_load(
        self,
        model: str | Skeleton | Callable[[], Skeleton],
        optimized: bool,
        runs_often: bool = False,
    ) -> None:
        self._checks_placement = optimized and self.provider != CPU
        request = Load(
            model,
            self.provider,
            self.options.threads,
            optimized,
            runs_often,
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


def _describe(feed: Values) -> str:
    name, value = next(iter(feed.items()))
    shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
    return code(name) + shape


@contextmanager
def sessions(
    base: Model, candidate: Model, options: RunOptions
) -> Iterator[tuple[Session, Session]]:
    """In two fresh workers, with nothing loaded yet."""
    with Child(thrifty=False) as first, Child(thrifty=False) as second:
        yield Session(first, base, options), Session(second, candidate, options)
        first.kill()  # so that both end at once
