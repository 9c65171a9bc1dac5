"""One model in one worker."""

import os
from pathlib import Path
from time import monotonic
from typing import Any

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.operators import RANDOM
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.process.child import Child, ModelError
from onnxdiff.runtime.process.requests import Edit, Load, Values
from onnxdiff.words import code, names

_SLOWER = 10  # a model that is this much slower than its rival is slow, and has not hung


def provider_named(wanted: str, child: Child) -> str:
    """The full name of a provider that this onnxruntime has."""
    version, providers = child.runtime
    for provider in providers:
        if provider.lower() in (wanted.lower(), f"{wanted.lower()}executionprovider"):
            return provider
    raise OnnxdiffError(
        f"--provider: onnxruntime {version} has no {code(wanted)}, only {names(providers)}. "
        "Install the build of onnxruntime that has it."
    )


class Session:
    """A ModelError from here names the step that failed. `failed` tells whose it was."""

    def __init__(self, child: Child, model: Model, options: RunOptions) -> None:
        self.child, self.model, self.options = child, model, options
        self.rival: Session | None = None
        self.failed = False
        self.longest_seconds = self.load_seconds = 0.0
        self.is_random = not RANDOM.isdisjoint(model.operators_everywhere)

    def start_loading(self, edit: Edit | None = None, optimized: bool = True) -> None:
        self.failed = True
        for file in self.model.storage.external_files:
            if file.problem:  # onnxruntime is not to open what onnxdiff would not
                raise ModelError(f"does not load: {file.location} {file.problem}")
        self.failed = False
        path = self.model.source.path.absolute()
        folder, data = Path(os.path.realpath(path.parent)), self.model.storage.external_paths
        self._provider = provider_named(self.options.provider, self.child)
        edit = (edit or Edit())._replace(seeded=self.is_random)
        is_linked = not all(file.is_relative_to(folder) for file in data.values())
        request = Load(str(path), self._provider, self.options.threads, optimized, edit, is_linked)
        self.child.send("load", request)

    def finish_loading(self) -> None:
        self.load_seconds, providers = self._receive("does not load")
        if self._provider not in providers:
            raise OnnxdiffError(
                f"--provider: {code(self._provider)} is installed but does not start, so "
                "onnxruntime would use the CPU. Check its driver and libraries."
            )

    def load(self, edit: Edit | None = None, optimized: bool = True) -> None:
        self.start_loading(edit, optimized)
        self.finish_loading()

    def ask(self, method: str, feed: Values, *arguments: Any) -> Any:
        self.child.send(method, feed, *arguments)
        return self._receive(f"fails on {describe(feed)}" if feed else "fails")

    def _receive(self, step: str) -> Any:
        start, allowance = monotonic(), _SLOWER * self.rival.longest_seconds if self.rival else 0
        try:
            reply = self.child.receive(self.options.timeout + allowance)
        except ModelError as error:
            self.failed = True
            raise type(error)(f"{step}: {error}") from None
        self.failed, self.longest_seconds = False, max(self.longest_seconds, monotonic() - start)
        return reply


def describe(feed: Values) -> str:
    name, value = next(iter(feed.items()))
    shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
    return code(name) + shape
