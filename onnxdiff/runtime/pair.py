"""Two models, given the same scripts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.runtime.accuracy import samples
from onnxdiff.runtime.accuracy.decisions import Decisions
from onnxdiff.runtime.accuracy.means import Mean
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.tally import Names, Tally
from onnxdiff.runtime.baseline import asked_for, play
from onnxdiff.runtime.data.metric import Metric
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.script import Script
from onnxdiff.runtime.language.decoder import vocabulary
from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import Measure

_SPOILED = 1e30  # a new NaN or infinity is worse than any error
_MOST_MOMENTS = 8

type Player = Callable[[list[Step]], Iterator[Values]]


class Moment(NamedTuple):
    """The step of a script at which the models were furthest apart."""

    script: Script
    step: int
    errors: dict[str, float]  # by output
    size: int  # of the outputs

    def steps(self) -> list[Step]:
        return self.script.steps()[: self.step + 1]


class Comparison:
    def __init__(self, metric: Metric | None = None) -> None:
        self.metric = metric
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self.scripts = 0
        self.fed_back: set[str] = set()  # the outputs whose effect a later step showed
        self.moments: list[Moment] = []  # the worst few

    def worst(self, outputs: list[str]) -> list[Moment]:
        """The worst first."""
        return sorted(self.moments, key=lambda moment: -error_at(moment, outputs))

    def note(self, moment: Moment) -> None:
        self.scripts += 1
        self.moments.append(moment)
        self.moments = self.worst([n for n in self.tallies if n not in self.fed_back])
        del self.moments[_MOST_MOMENTS:]


def error_at(moment: Moment, outputs: Iterable[str]) -> float:
    return max((moment.errors.get(name, 0.0) for name in outputs), default=0.0)


class Pair:
    def __init__(
        self,
        model: Model,
        base: Player,
        candidate: Session,
        bridge: Bridge,
        decisions: Decisions,
        metric: Metric | None = None,
    ) -> None:
        """`model` is the base's."""
        self.model, self.base, self.candidate, self.bridge = model, base, candidate, bridge
        self._decisions, self._metric = decisions, metric
        self.current: Moment | None = None  # where it is, should the candidate fail
        logits = words.logits.name if (words := vocabulary(model)) else None
        self._outputs = [
            samples.Output(each, each.name == logits, each.name in decisions.unordered)
            for each in map(port, model.proto.graph.output)
            if each.name in bridge.outputs
        ]

    def against(self, base: Session) -> Pair:
        """With another session of the base."""
        player = partial(play, base)
        return Pair(self.model, player, self.candidate, self.bridge, self._decisions, self._metric)

    def compare(self, scripts: Iterable[Script], by_metric: bool = True) -> Comparison:
        found = Comparison(self._metric if by_metric else None)
        for script in scripts:
            steps = script.steps()
            steps = steps if self.bridge.carries(steps[0]) else steps[:1]
            fed_back = {*steps[0].keeps.values()} if steps[1:] else set()
            found.fed_back |= fed_back
            answers = self.base(steps)
            moments = [self._take(found, script, steps, n, answers) for n in range(len(steps))]
            judged = [name for name in self.bridge.outputs if name not in fed_back]
            found.note(max(moments, key=lambda moment: error_at(moment, judged)))
        return found

    def _take(
        self,
        found: Comparison,
        script: Script,
        steps: list[Step],
        number: int,
        answers: Iterator[Values],
    ) -> Moment:
        """Both models take the step at once. If both fail, it is the base's failure that counts."""
        step, moment, size = steps[number], Moment(script, number, {}, 0), 0
        outputs = self.bridge.outputs
        names = {name: outputs[name] for name in asked_for(outputs, step, steps[0])}
        answer = self.candidate.start_taking(self.bridge.step(step), list(names.values()))
        expected, self.current = next(answers), moment
        given = answer()
        actual = {old: given[new] for old, new in names.items()}
        padding = Padding(
            self.model, {n: _real_rows(v, script, step) for n, v in step.feed.items()}
        )
        agreement = found.metric and _agreement(found.metric, expected, actual, script, step)
        for output in (output for output in self._outputs if output.port.name in names):
            name = output.port.name
            old, new = (_real_rows(each[name], script, step) for each in (expected, actual))
            is_part = script.rows and (step.resumes or step.last)  # of a sample
            labels = Names() if is_part else _names(script, old)
            targets = None if step.targets is None else step.targets[: len(script.rows)]
            sample = samples.compare(
                old, new, output._replace(is_fed_back=name in found.fed_back), padding, targets
            )
            tally = found.tallies[name]
            tally.add(sample, labels, step.resumes)
            is_spoiled = sample.new_nans or sample.new_infinities
            moment.errors[name] = _SPOILED if is_spoiled else sample.error
            size += sample.count
            if agreement is not None:
                mean = tally.means.setdefault(Measure.METRIC, Mean(Measure.METRIC))
                mean.add(np.array([[agreement]]), [script.name] if script.name else ())
        return moment._replace(size=size)


def _agreement(metric: Metric, old: Values, new: Values, script: Script, step: Step) -> float:
    """The base's score against itself is the perfect one, so a metric may count either way."""
    score = partial(metric.score, name=script.name or "a synthetic feed", feed=step.feed)
    return 1 - abs(score(old, new) - score(old, old))


def _real_rows(value: Any, script: Script, step: Step) -> Any:
    """Less the copies that only fill a fixed batch."""
    batch = np.shape(next(iter(step.feed.values())))[:1] if script.rows else None
    is_batched = isinstance(value, np.ndarray) and value.shape[:1] == batch != ()
    return value[: len(script.rows)] if is_batched else value


def _names(script: Script, value: Any) -> Names:
    if script.rows or not script.name:
        return Names(script.name, script.rows)
    rows = len(value) if isinstance(value, list) or np.ndim(value) else 1
    return Names(script.name, [f"{script.name}[{row}]" for row in range(rows) if rows > 1])
