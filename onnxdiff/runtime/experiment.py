"""The steps of a run, each taken only if the one before gives a reason."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path

from onnxdiff.differ import contract
from onnxdiff.differ.diff import Diff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.evaluate.feeds.values import quantized_ranges
from onnxdiff.progress import Progress
from onnxdiff.runtime import timing
from onnxdiff.runtime.accuracy import decisions, drift, overflow
from onnxdiff.runtime.accuracy.judge import Judge, badness
from onnxdiff.runtime.accuracy.tolerance import tolerance_for
from onnxdiff.runtime.inputs import recorded, synthetic
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.operators import computes_in_float16
from onnxdiff.runtime.options import CPU
from onnxdiff.runtime.pair import Pair, Samples
from onnxdiff.runtime.process.child import ModelError, OutOfMemoryError, StoppedError
from onnxdiff.runtime.process.session import Session, provider_named, sessions
from onnxdiff.runtime.records import Outcome, Overflow, RunResult, Symptom

_TELLING = 0.7  # of the worst feed's error
_QUIET = 0.02  # of the tolerance: with less noise on the worst feed, the others are not tried
_GREEDY = 4  # times the base's memory: beyond this, running out is the candidate's own fault


class Experiment:
    def __init__(self, base: Session, candidate: Session, diff: Diff, progress: Progress) -> None:
        """Both sessions have started to load."""
        self._base, self._candidate, self._diff = base.model, candidate.model, diff
        self._options, self._progress = base.options, progress
        self._bridge = Bridge(diff.ports)
        self._pair = Pair(base, candidate, self._bridge)
        has_floats = any(element_type(port.dtype).is_float for port in diff.base.outputs)
        self._judge = Judge(tolerance_for(diff), decisions.trace(base.model), has_floats)
        self._feeds: list[synthetic.LazyFeed] = []  # those that the base accepts
        self._worst: synthetic.LazyFeed | None = None

    def conduct(self) -> RunResult:
        ladders, result = self._ladders(), self._blank_result()
        if obstacle := self._bridge.obstacle:
            result.candidate_failure, result.candidate_at_fault = obstacle, False
        elif found := self._compare(ladders, result):
            self._judge_outputs(found, result)
            self._look_for_overflow(result)
            self._locate_drift(found, result)
        if self._options.save_inputs and self._worst:
            recorded.save(self._worst(), Path(self._options.save_inputs))
        if self._options.timing and result.outputs:
            self._time(result)
        return result

    def _ladders(self) -> list[synthetic.Ladder]:
        inputs, target = self._options.inputs, self._options.save_inputs
        read = [*self._diff.base.files, *self._diff.candidate.files]
        read += recorded.files_in(Path(inputs)) if inputs else []
        replaces = target is not None and Path(target).exists()
        if target and replaces and any(file.exists() and file.samefile(target) for file in read):
            raise OnnxdiffError(f"{target}: is an input, so --save-inputs cannot replace it")
        if inputs:
            return recorded.ladders(Path(inputs), self._diff.base)
        return synthetic.ladders(self._base, self._candidate, self._bridge, self._options.dims)

    def _blank_result(self) -> RunResult:
        child = self._pair.base.child
        is_synthetic = self._options.inputs is None
        return RunResult(
            onnxruntime=child.runtime[0],
            provider=provider_named(self._options.provider, child),
            synthetic_inputs=is_synthetic,
            input_ranges=quantized_ranges(self._base, self._candidate) if is_synthetic else {},
            precision=self._judge.tolerance.name,
            tolerance=self._judge.tolerance.passes,
            unmeasured=self._bridge.unmeasured,
        )

    def _compare(self, ladders: list[synthetic.Ladder], result: RunResult) -> Samples:
        """Empty if a model failed."""
        pair = self._pair
        found: Samples = {}
        with _failure_noted(pair, result):
            self._progress("Loading both models", 0, 1)
            pair.finish_loading()
            refusal = None
            for number, ladder in enumerate(ladders):
                self._progress("Running both models", number, len(ladders))
                try:
                    self._worst, expected = pair.find_feed(ladder)
                except ModelError as error:
                    if isinstance(error, StoppedError) or not result.synthetic_inputs:
                        raise
                    refusal = refusal or error  # other sizes or values may suit the base
                    continue
                self._feeds.append(self._worst)
                pair.record(found, self._worst(), expected)
            if refusal and not found:
                raise refusal
            result.feeds = len(self._feeds)
            return found
        return {}

    def _judge_outputs(self, found: Samples, result: RunResult) -> None:
        result.outputs = [self._judge.output(name, found[name], None) for name in found]
        if any(o.symptom in (Symptom.ERROR, Symptom.NOT_FINITE) for o in result.outputs):
            own = self._own_noise(self._ranked_feeds(found, _astray(result)))
            result.outputs = [self._judge.output(n, found[n], own.get(n)) for n in found]
        self._worst = self._ranked_feeds(found, _astray(result) or list(found))[0]

    def _ranked_feeds(self, found: Samples, outputs: list[str]) -> list[synthetic.LazyFeed]:
        """The worst first."""
        ranks = badness(*(found[name] for name in outputs))
        return [self._feeds[i] for i in sorted(range(len(ranks)), key=lambda i: -ranks[i])]

    def _own_noise(self, feeds: list[synthetic.LazyFeed]) -> Samples:
        """The base against itself, with graph optimizations on and off."""
        self._progress("Measuring the base's own noise", 0, 1)
        base, profile = self._pair.base, self._diff.base
        twin = base.moved_to(self._pair.candidate.child)
        itself = Pair(base, twin, Bridge(contract.compare(profile, profile)))
        with suppress(ModelError):
            if base.is_random:
                base.load()
            twin.load(optimized=False)
            own = itself.compare(feeds[:1])
            if max(badness(*own.values())) < _QUIET * self._judge.tolerance.passes:
                return own
            rest = itself.compare(feeds[1:])
            return {name: own[name] + rest.get(name, []) for name in own}
        return {}

    def _look_for_overflow(self, result: RunResult) -> None:
        is_broken = any(output.outcome is Outcome.BROKEN for output in result.outputs)
        if is_broken or result.provider != CPU or not computes_in_float16(self._candidate):
            return
        self._progress("Looking for float16 overflow", 0, 1)
        try:
            found = overflow.find(self._pair, self._feeds, self._judge, result.outputs)
        except ModelError as error:
            found = Overflow(tensors=[], outputs=[], failure=str(error))
        result.float16_overflow = found

    def _locate_drift(self, found: Samples, result: RunResult) -> None:
        if not (astray := _astray(result)):
            return
        self._progress("Locating the drift", 0, 1)
        # Every inner tensor is kept, so a small feed is better, as long as it drifts.
        ranks = badness(*(found[name] for name in astray))
        sizes = [sum(prod(found[name][i].shape) for name in astray) for i in range(len(ranks))]
        telling = [i for i, rank in enumerate(ranks) if rank >= _TELLING * max(ranks)]
        feed = self._feeds[min(telling, key=lambda i: (sizes[i], -ranks[i]))]()
        with suppress(ModelError):  # the verdict stands without its explanation
            located = drift.locate(self._pair, self._diff, self._judge, feed, astray)
            result.layers, result.first_divergence, result.nodes_to_exclude = located

    def _time(self, result: RunResult) -> None:
        self._pair.base.child.stop()
        self._pair.candidate.child.stop()
        feed = self._feeds[len(self._feeds) // 2]()
        with sessions(self._base, self._candidate, self._options) as fresh:
            pair = Pair(*fresh, self._bridge)
            with _failure_noted(pair, result):
                result.performance = timing.time_both(pair, feed, self._progress)


def _astray(result: RunResult) -> list[str]:
    return [o.name for o in result.outputs if o.outcome in (Outcome.DRIFTED, Outcome.BROKEN)]


@contextmanager
def _failure_noted(pair: Pair, result: RunResult) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if pair.base.failed:
            result.base_failure = str(error)
            return
        result.candidate_failure = str(error)
        if isinstance(error, OutOfMemoryError):  # both models are in memory at once
            used = pair.candidate.child.peak_bytes / pair.base.child.peak_bytes
            result.candidate_at_fault = used > _GREEDY
