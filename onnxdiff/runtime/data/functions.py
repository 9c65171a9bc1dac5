"""The user's own code: FILE.py:FUNCTION, or a callable given to the API."""

import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from functools import cache
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.data.feeds import fitted
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.words import code, names, suggestion

_ADDRESS = re.compile(r"(.+\.py)(?::(\w*))?", re.IGNORECASE)
_END = object()


def file_of(address: Path) -> Path | None:
    """The FILE.py of FILE.py:FUNCTION, and None for a path that is not of that form."""
    return Path(match[1]) if (match := _ADDRESS.fullmatch(str(address))) else None


class UserFunction:
    def __init__(self, source: Path | Callable[..., Any]) -> None:
        if callable(source):
            self.name: str = getattr(source, "__name__", type(source).__name__)
            self.label, self.call = f"{self.name}()", source
            return
        if not (match := _ADDRESS.fullmatch(str(source))) or not match[2]:
            raise OnnxdiffError(f"{source}: name a function in a Python file, as FILE.py:FUNCTION")
        self.name, self.label, path = match[2], str(source), Path(match[1])
        if not path.is_file():
            raise OnnxdiffError(f"{path}: there is no such file")
        with _guarded(str(path), str(path.absolute())):
            members = vars(_module(path.absolute(), path.read_bytes()))
        functions = {name: member for name, member in members.items() if callable(member)}
        if self.name not in functions:
            hint = suggestion(self.name, functions)
            raise OnnxdiffError(f"{path}: has no function {code(self.name)}.{hint}")
        self.call = functions[self.name]

    @contextmanager
    def running(self, on: str) -> Iterator[None]:
        file = getattr(getattr(self.call, "__code__", None), "co_filename", "")
        with _guarded(f"{self.label}, on {on}", file):
            yield


def samples(function: UserFunction, base: Model, carried: Collection[str]) -> Iterator[Sample]:
    with function.running("sample 1"):
        items = function.call()
        items = iter([items] if isinstance(items, Mapping) else () if items is None else items)
    for number in count(1):
        name = f"sample {number}"
        with function.running(name):
            if (item := next(items, _END)) is _END:
                break
        if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str | Path):
            name, item = str(item[0]), item[1]
        label = f"{function.label}, {name}"
        feed = fitted(_by_name(item, base, label), base, label, carried)
        yield Sample(name, deepcopy(feed).copy)  # the function may fill one buffer again and again
    if number == 1:
        raise OnnxdiffError(f"{function.label}: yields no feed")


def _by_name(item: Any, base: Model, label: str) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if len(base.required_inputs) == 1 and hasattr(item, "__array__"):
        return {base.required_inputs[0]: item}
    raise OnnxdiffError(
        f"{label}: is of type {type(item).__name__}, not a dict of arrays for "
        f"{names(base.required_inputs)}"
    )


@cache
def _module(path: Path, content: bytes) -> ModuleType:
    """Runs a file once, as `python FILE.py` would but for its name. It leaves no __pycache__."""
    module = sys.modules[f"onnxdiff_user_{path.stem}"] = ModuleType(f"onnxdiff_user_{path.stem}")
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    exec(compile(content, path, "exec"), vars(module))
    return module


@contextmanager
def _guarded(label: str, file: str) -> Iterator[None]:
    """What the code prints stays out of the report, and what it raises names its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f" in line {frame.lineno}" for frame in frames if frame.filename == file]
        where = own[-1] if own else ""
        raise OnnxdiffError(f"{label}: {type(error).__name__}{where}: {error}") from error
