"""The base's side of a run, which many candidates can share."""

import pickle
from collections.abc import Callable, Hashable, Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.process.child import Child, ModelError, StoppedError
from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.runtime.process.session import Session

if TYPE_CHECKING:
    from onnxdiff.runtime.inputs.script import Ladder, Script

_MOST_BYTES = 256 << 20  # of outputs to remember
_ENTRY_BYTES = 4096  # charged for each step, so that many tiny outputs are bounded too

_T = TypeVar("_T")


class Baseline:
    """The base is loaded only when an answer is needed that it has not yet given."""

    def __init__(self, model: Model, options: RunOptions) -> None:
        self.model, self.options = model, options
        self._session: Session | None = None
        self._answers: dict[bytes, list[Values]] = {}
        self._results: dict[Hashable, Any] = {}
        self._room = 0 if options.inputs else _MOST_BYTES  # one run over data keeps none of it

    def prepare(self) -> None:
        """For the next candidate."""
        if self._session:
            self._session.failed = False
            self._room = self._room if self._answers else _MOST_BYTES
        if not self._answers:
            self.session.start_loading()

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
            session.start_loading()
        session.finish_loading()
        return session

    def stop(self) -> None:
        if self._session:
            self._session.child.stop()

    def once(self, key: Hashable, work: Callable[[], _T]) -> _T:
        """For work that depends on the base alone."""
        if key not in self._results:
            self._results[key] = work()
        result: _T = self._results[key]
        return result

    def play(self, steps: list[Step]) -> Iterator[Values]:
        key = sha256(pickle.dumps([(*step[1:4], _contents(step.feed)) for step in steps])).digest()
        if key in self._answers:
            yield from self._answers[key]
            return
        session, answers, size = self.loaded(), list[Values](), 0
        for number, outputs in enumerate(play(session, steps), 1):
            size += _ENTRY_BYTES + sum(map(_bytes, outputs.values()))
            answers = [*answers, outputs] if size <= self._room and not session.is_random else []
            if len(answers) == number == len(steps):
                self._answers[key], self._room = answers, self._room - size
            yield outputs

    def first_accepted(self, ladder: "Ladder") -> "Script":
        """Raises the first script's error if the base accepts none."""
        refusal = None
        for script in ladder:
            try:
                for _ in self.play(script.steps()):
                    pass
            except StoppedError:
                raise
            except ModelError as error:
                if not self.session.is_plain:  # it did not load
                    raise StoppedError(str(error)) from None
                refusal = refusal or error
                continue
            self.session.failed = False
            return script
        self.session.failed = True
        raise refusal or ModelError("has inputs that are too large to generate")

    def any_accepted(self, ladder: "Ladder") -> "Script | None":
        try:
            return self.first_accepted(ladder)
        except StoppedError:
            raise
        except ModelError:
            self.session.failed = False
            return None

    def feed_at(self, steps: list[Step]) -> Values:
        """The last step's feed, with the state that the base has by then."""
        if not steps[-1].resumes:
            return steps[-1].feed
        for _ in play(self.loaded(), steps):
            pass
        feed: Values = self.session.call("fed")
        return feed


def play(session: Session, steps: list[Step]) -> Iterator[Values]:
    """The outputs of each step. Those that are fed back come only from a whole first step."""
    for step in steps:
        fed_back = {*steps[0].keeps.values()} if step.resumes or step.last else ()
        yield session.take(step, [n for n in session.model.graph.outputs if n not in fed_back])


def _contents(feed: Values) -> list[Any]:
    return [(name, pickle.dumps(value)) for name, value in feed.items()]


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 1024)
