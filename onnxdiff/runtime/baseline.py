"""The base's side of a run, which many candidates can share."""

import pickle
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import psutil

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.options import CPU, RunOptions
from onnxdiff.runtime.process.child import Child, ModelError, StoppedError
from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.runtime.process.session import Session

if TYPE_CHECKING:
    from onnxdiff.runtime.inputs.script import Script

_MOST_BYTES = 256 << 20  # of outputs to remember
_ENTRY_BYTES = 4096  # charged for each step, so that many tiny outputs are bounded too
_ROOMY = 4  # times a worker's memory: with so much free, it may wait for the next candidate


class Baseline:
    """The base is loaded only when an answer is needed that it has not yet given."""

    def __init__(self, model: Model, options: RunOptions, is_shared: bool = False) -> None:
        self.model, self.options, self._is_shared = model, options, is_shared
        self._session: Session | None = None
        self._refusal: ModelError | None = None
        self._timed: tuple[bytes, Session] | None = None
        self._answers: dict[bytes, Values] = {}
        self._results: dict[Hashable, Any] = {}
        self._room = 0 if options.inputs and not is_shared else _MOST_BYTES  # data comes only once

    def prepare(self) -> None:
        """For the next candidate."""
        if self._session:
            self._session.failed = False
        if not (self._answers or self.session.is_plain):
            self.session.start_loading(mapped=True)

    @property
    def session(self) -> Session:
        """In a live worker, with whatever was last loaded there."""
        if self._session is None:
            self._session = Session(Child(), self.model, self.options)
        elif not self._session.child.is_alive and not self._session.failed:
            self._session = self._session.moved_to(Child())
        return self._session

    def loaded(self) -> Session:
        session = self.session
        if not session.is_plain:
            session.start_loading(mapped=True)
        session.finish_loading()
        return session

    @contextmanager
    def for_timing(self, step: Step) -> Iterator[Session]:
        """In a worker that does nothing else, so that its memory is what a user would see.

        That worker serves the next candidate too, unless it could crowd that one out.
        """
        key = _key(b"", step)
        if self._session:
            self._session.child.stop()
        if not (self._timed and self._timed[0] == key and self._timed[1].child.is_alive):
            self.stop()
            self._timed = key, Session(Child(thrifty=False), self.model, self.options)
        session = self._timed[1]
        yield session
        is_roomy = psutil.virtual_memory().available > _ROOMY * session.child.peak_bytes
        if session.failed or not (self._is_shared and is_roomy and session.provider == CPU):
            self.stop()

    def stop(self) -> None:
        for session in filter(None, [self._session, self._timed and self._timed[1]]):
            session.child.stop()

    def once[T](self, key: Hashable, work: Callable[[], T]) -> T:
        """For work that depends on the base alone."""
        if key not in self._results:
            self._results[key] = work()
        result: T = self._results[key]
        return result

    def play(self, steps: list[Step]) -> Iterator[Values]:
        """The start of a script that it has played is known too."""
        keys = list(accumulate(steps, _key, initial=b""))[1:]
        if all(key in self._answers for key in keys):
            yield from (self._answers[key] for key in keys)
            return
        session = self.loaded()
        for key, outputs in zip(keys, play(session, steps), strict=True):
            size = _ENTRY_BYTES + sum(map(_bytes, outputs.values()))
            if size <= self._room and not session.is_random and key not in self._answers:
                self._answers[key], self._room = outputs, self._room - size
            yield outputs

    def first_success[T](self, tries: Iterable[Callable[[], T | None]]) -> T | None:
        """The result of the first that has one. The base may refuse the others."""
        self._refusal = None
        for attempt in tries:
            try:
                if (result := attempt()) is not None:
                    return result
            except StoppedError:
                raise
            except ModelError as error:
                if not self.session.is_plain:  # it did not load
                    raise StoppedError(str(error)) from None
                self._refusal, self.session.failed = self._refusal or error, False
        return None

    def any_accepted(self, ladder: Iterable[Script]) -> Script | None:
        def played(script: Script) -> Script:
            deque(self.play(script.steps()), maxlen=0)
            return script

        return self.first_success(partial(played, script) for script in ladder)

    def first_accepted(self, ladder: Iterable[Script]) -> Script:
        """Raises the first script's error if the base accepts none."""
        if script := self.any_accepted(ladder):
            return script
        self.session.failed = True
        raise self._refusal or ModelError("has inputs that are too large to generate")

    def feed_at(self, steps: list[Step]) -> Values:
        """The last step's feed, with the state that the base has by then."""
        if not steps[-1].resumes:
            return steps[-1].feed
        for _ in play(self.loaded(), steps):
            pass
        feed: Values = self.session.call("fed")
        return feed


def play(session: Session, steps: list[Step]) -> Iterator[Values]:
    for step in steps:
        yield session.take(step, asked_for(session.model.graph.outputs, step, steps[0]))


def asked_for(outputs: Iterable[str], step: Step, first: Step) -> list[str]:
    """Those that are fed back come only from a whole first step."""
    fed_back = {*first.keeps.values()} if step.resumes or step.last else ()
    return [name for name in outputs if name not in fed_back]


def _key(before: bytes, step: Step) -> bytes:
    """Of a step and all that led to it."""
    contents = [(name, pickle.dumps(value)) for name, value in step.feed.items()]
    return sha256(before + pickle.dumps([*step[1:4], contents])).digest()


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 1024)
