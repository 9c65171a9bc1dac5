"""The steps of a run, each taken only if the one before gives a reason."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path

from onnxdiff.differ import contract
from onnxdiff.differ.diff import Diff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.feeds.values import quantized_ranges
from onnxdiff.inspection.model import Model
from onnxdiff.progress import Progress
from onnxdiff.runtime import timing
from onnxdiff.runtime.accuracy import decisions, drift, overflow
from onnxdiff.runtime.accuracy.judge import Judge, badness
from onnxdiff.runtime.accuracy.tolerance import tolerance_for
from onnxdiff.runtime.inputs import recorded, synthetic
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.operators import computes_in_float16
from onnxdiff.runtime.options import CPU, RunOptions
from onnxdiff.runtime.pair import Pair, Samples
from onnxdiff.runtime.process.child import Child, ModelError, OutOfMemoryError, StoppedError
from onnxdiff.runtime.process.session import Session, provider_named
from onnxdiff.runtime.records import Outcome, RunResult, Symptom

_TELLING = 0.7  # of the worst feed's error
_GREEDY = 4  # times the base's memory: beyond this, running out is the candidate's own fault


class Experiment:
    def __init__(
        self, base: Model, candidate: Model, diff: Diff, options: RunOptions, progress: Progress
    ) -> None:
        self._base, self._candidate, self._diff = base, candidate, diff
        self._options, self._progress = options, progress
        self._bridge = Bridge(diff.ports)
        self._judge = Judge(tolerance_for(diff), decisions.trace(base))
        self._feeds: list[synthetic.LazyFeed] = []  # those that the base accepts
        self._worst: synthetic.LazyFeed | None = None

    def conduct(self) -> RunResult:
        ladders = self._ladders()
        with self._pair() as pair:
            result = self._blank_result(pair.base.child)
            if obstacle := self._bridge.obstacle:
                result.candidate_failure, result.candidate_at_fault = obstacle, False
            elif found := self._compare(pair, ladders, result):
                self._explain(pair, found, result)
        if self._options.save_inputs and self._worst:
            recorded.save(self._worst(), Path(self._options.save_inputs))
        if self._options.timing and result.outputs:
            with self._pair() as pair, self._failure_noted(pair, result):
                feed = self._feeds[len(self._feeds) // 2]()
                result.performance = timing.time_both(pair, feed, self._progress)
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

    @contextmanager
    def _pair(self) -> Iterator[Pair]:
        with Child() as first, Child() as second:
            base = Session(first, self._base, self._options)
            yield Pair(base, Session(second, self._candidate, self._options), self._bridge)

    def _blank_result(self, child: Child) -> RunResult:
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

    @contextmanager
    def _failure_noted(self, pair: Pair, result: RunResult) -> Iterator[None]:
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

    def _compare(self, pair: Pair, ladders: list[synthetic.Ladder], result: RunResult) -> Samples:
        """Empty if a model failed."""
        found: Samples = {}
        with self._failure_noted(pair, result):
            self._progress("Loading both models", 0, 1)
            pair.load()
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

    def _explain(self, pair: Pair, found: Samples, result: RunResult) -> None:
        result.outputs = [self._judge.output(name, found[name], None) for name in found]
        if any(o.symptom in (Symptom.ERROR, Symptom.NOT_FINITE) for o in result.outputs):
            own = self._own_noise(pair)
            result.outputs = [self._judge.output(n, found[n], own.get(n)) for n in found]
        astray = [o.name for o in result.outputs if o.outcome in (Outcome.DRIFTED, Outcome.BROKEN)]
        ranks = [
            max(each) for each in zip(*(badness(found[n]) for n in astray or found), strict=True)
        ]
        self._worst = self._feeds[ranks.index(max(ranks))]
        is_broken = any(output.outcome is Outcome.BROKEN for output in result.outputs)
        if not is_broken and result.provider == CPU and computes_in_float16(self._candidate):
            self._progress("Looking for float16 overflow", 0, 1)
            with suppress(ModelError):
                result.float16_overflow = overflow.find(
                    pair, self._feeds, self._judge, result.outputs
                )
        if astray:
            self._progress("Locating the drift", 0, 1)
            # Every inner tensor is kept, so a small feed is better, as long as it drifts.
            sizes = [sum(prod(found[n][i].shape) for n in astray) for i in range(len(ranks))]
            bad = [i for i, rank in enumerate(ranks) if rank >= _TELLING * max(ranks)]
            telling = self._feeds[min(bad, key=lambda i: (sizes[i], -ranks[i]))]
            with suppress(ModelError):  # the verdict stands without its explanation
                located = drift.locate(pair, self._diff, self._judge, telling(), astray)
                result.layers, result.first_divergence, result.nodes_to_exclude = located

    def _own_noise(self, pair: Pair) -> Samples:
        """The base against itself, with graph optimizations on and off."""
        self._progress("Measuring the base's own noise", 0, 1)
        twin = Session(pair.candidate.child, self._base, self._options)
        itself = Bridge(contract.compare(self._diff.base, self._diff.base))
        with suppress(ModelError):
            if pair.base.is_random:
                pair.base.load()
            twin.load(optimized=False)
            return Pair(pair.base, twin, itself).compare(self._feeds)
        return {}
