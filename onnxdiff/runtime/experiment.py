"""The steps of a run, each taken only if the one before gives a reason."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from onnxdiff.differ import contract
from onnxdiff.differ.diff import Diff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.evaluate.feeds.values import quantized_ranges
from onnxdiff.progress import Progress
from onnxdiff.runtime import timing, trials
from onnxdiff.runtime.accuracy import calibration, clipping, decisions, drift, overflow, states
from onnxdiff.runtime.accuracy.judge import Judge
from onnxdiff.runtime.accuracy.tolerance import tolerance_for
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.data import reading
from onnxdiff.runtime.data.metric import Metric
from onnxdiff.runtime.inputs import recorded, supplied
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.script import Script, Workload
from onnxdiff.runtime.inputs.synthetic import Noise
from onnxdiff.runtime.language import passages, summary
from onnxdiff.runtime.operators import computes_in_float16
from onnxdiff.runtime.options import CPU, Tolerances, located
from onnxdiff.runtime.pair import Comparison, Moment, Pair, error_at
from onnxdiff.runtime.process.child import Child, ModelError, OutOfMemoryError
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import InputKind, Measure, OutputDiff, Overflow, RunResult, Symptom
from onnxdiff.runtime.saturation.estimate import estimate

_TELLING = 0.7  # of the worst feed's error
_QUIET = 0.02  # of the tolerance: with less noise on the worst feed, the others are not tried
_GREEDY = 4  # times the base's memory: beyond this, running out is the candidate's own fault
_CLIPPING_FEEDS = 16


class Experiment:
    def __init__(
        self, base: Baseline, candidate: Session, diff: Diff, own: Tolerances, progress: Progress
    ) -> None:
        """The candidate has started to load."""
        self._base, self._candidate, self._diff = base, candidate, diff
        self._options, self._progress = base.options, progress
        self._source = located(base.options.inputs) if base.options.inputs else None
        self._bridge = Bridge(diff.ports)
        traced = base.once("decisions", partial(decisions.trace, base.model))
        metric = Metric(located(base.options.metric)) if base.options.metric else None
        self._pair = Pair(base.model, base.play, candidate, self._bridge, traced, metric)
        has_floats = any(element_type(port.dtype).is_float for port in diff.base.outputs)
        self._judge = Judge(tolerance_for(diff, own), traced, has_floats)
        self._states = states.among(diff.base, self._judge.tolerance.is_lossy)
        self._worst: Moment | None = None
        candidate.rival = base.session

    def conduct(self) -> RunResult:
        self._require_inputs_kept()
        workload, result = self._plain_workload(), self._blank_result()
        if obstacle := self._bridge.obstacle:
            result.candidate_failure, result.candidate_at_fault = obstacle, False
            return result
        with self._failure_noted(result, self._base.session, self._candidate):
            self._progress("Loading both models", 0, 1)
            self._base.session.finish_loading()
            # The base writes its text while the candidate, which is not mapped, may still load.
            workload = passages.for_model(self._base, self._bridge, self._source) or workload
            result.candidate_loads = False
            self._candidate.finish_loading()
            result.candidate_loads = True
            found = self._measure(workload, result)
            self._look_for_overflow(workload, result)
            with suppress(ModelError):  # the verdict stands without its explanation
                self._look_for_clipping(workload, result)
                self._locate_drift(workload, found, result)
            self._estimate_saturation(workload, result)
        self._save(self._worst or self._pair.current)
        if self._options.timing and result.outputs:
            self._time(workload, result)
        return result

    def _require_inputs_kept(self) -> None:
        if not (target := self._options.save_inputs) or not Path(target).exists():
            return
        read = [*self._diff.base.files, *self._diff.candidate.files]
        read += reading.files(self._source) if self._source else []
        if any(file.exists() and file.samefile(target) for file in read):
            raise OnnxdiffError(f"{target}: is an input, so --save-inputs cannot replace it")

    def _plain_workload(self) -> Workload:
        if self._source:
            return supplied.Data(self._source, self._base, self._candidate.model, self._bridge)
        return Noise(self._base, self._candidate.model, self._bridge)

    def _blank_result(self) -> RunResult:
        is_synthetic, models = self._source is None, (self._base.model, self._candidate.model)
        return RunResult(
            onnxruntime=self._candidate.child.runtime[0],
            provider=self._candidate.provider,
            synthetic_inputs=is_synthetic,
            input_kind=InputKind.NOISE if is_synthetic else InputKind.DATA,
            input_ranges=quantized_ranges(*models) if is_synthetic else {},
            precision=self._judge.tolerance.precision,
            tolerance=self._judge.tolerance.passes,
            unmeasured=self._bridge.unmeasured,
        )

    def _measure(self, workload: Workload, result: RunResult) -> Comparison:
        """All that needs the candidate as its users load it comes first, and then the judgement."""
        result.input_kind = workload.kind
        overstates = 1.0 if calibration.has_wrong_weights(self._diff) else workload.overstates
        self._judge = self._judge._replace(inputs=workload.kind, overstates=overstates)
        scripts = workload.scripts()
        trials.realign(self._base, self._pair)
        found = self._pair.compare(self._announced(scripts))
        self._progress("Trying padding and long inputs", 0, 1)
        attempts = list(trials.attempts(self._pair, self._base, workload, self._diff))
        if isinstance(workload, passages.OwnText) and workload.decoder.can_write:
            logits = found.tallies[workload.decoder.logits]
            result.language = summary.summarize(workload, self._base, self._pair, logits)
        result.feeds, result.outputs = found.scripts, self._judged(found, workload.kind)
        self._worst = found.worst(_astray(result.outputs) or list(found.tallies))[0]
        judged = partial(self._judged, kind=workload.kind if result.language else InputKind.NOISE)
        for trial, shown, _ in trials.concluded(attempts, judged, result.outputs):
            result.trials.append(trial)
            if shown and not trial.is_excused:
                self._worst = shown.moments[0]
        return found

    def _announced(self, scripts: Iterable[Script]) -> Iterator[Script]:
        for number, script in enumerate(scripts):
            self._progress("Running both models", number, number + 1)
            yield script

    def _judged(self, found: Comparison, kind: InputKind) -> list[OutputDiff]:
        def judged(own: Comparison) -> list[OutputDiff]:
            outputs = [
                judge.output(name, tally, own.tallies.get(name))
                for name, tally in found.tallies.items()
            ]
            if kind is not InputKind.DATA and calibration.needs_data(profile, self._diff.graph):
                outputs = [calibration.on_noise(output, self._diff) for output in outputs]
            return states.gathered(outputs, self._states, found.fed_back)

        judge, profile = self._judge._replace(inputs=kind), self._diff.base
        outputs = judged(Comparison())
        if any(map(_may_be_noise, outputs)):
            return judged(self._own_noise(found.worst(_astray(outputs))))
        return outputs

    def _own_noise(self, worst: list[Moment]) -> Comparison:
        """The base against itself, with graph optimizations on and off."""
        self._progress("Measuring the base's own noise", 0, 1)
        base, profile, scripts = self._base, self._diff.base, [moment.script for moment in worst]
        twin = base.session.moved_to(self._candidate.child)
        bridge = Bridge(contract.compare(profile, profile))
        itself = Pair(base.model, base.play, twin, bridge, self._judge.decisions)
        with suppress(ModelError):
            if twin.is_random:
                base.session.load()
            twin.load(optimized=False)
            own = itself.compare(scripts[:1])
            if error_at(own.moments[0], own.tallies) < _QUIET * self._judge.tolerance.passes:
                return own
            return itself.compare(scripts)
        return Comparison()

    def _look_for_overflow(self, workload: Workload, result: RunResult) -> None:
        if result.provider != CPU or not computes_in_float16(self._candidate.model):
            return
        self._progress("Looking for float16 overflow", 0, 1)
        usual = [output for output in result.outputs if not output.members]
        try:
            found = overflow.find(self._pair, self._base, workload, self._judge, usual)
        except ModelError as error:
            found = Overflow(tensors=[], outputs=[], failure=str(error))
        result.float16_overflow = found

    def _look_for_clipping(self, workload: Workload, result: RunResult) -> None:
        if workload.kind is InputKind.DATA and (graph := self._diff.graph) and graph.is_calibrated:
            self._progress("Looking for clipped activations", 0, 1)
            feeds = (s.steps()[0].feed for s in islice(workload.scripts(), _CLIPPING_FEEDS))
            twin = self._base.session.moved_to(self._candidate.child)
            result.clipping = clipping.find(twin, self._candidate.model, self._diff, feeds)

    def _locate_drift(self, workload: Workload, found: Comparison, result: RunResult) -> None:
        astray = [name for name in _astray(result.outputs) if name in found.tallies]
        if not astray or result.overflow_is_cause:
            return
        self._progress("Locating the drift", 0, 1)
        # Every inner tensor is kept, so a small feed is better, as long as it drifts.
        worst = found.worst(astray)
        telling = [m for m in worst if error_at(m, astray) >= _TELLING * error_at(worst[0], astray)]
        moment = min(telling, key=lambda moment: moment.size)
        brief = workload.brief([moment.script])[0]
        feed = self._base.feed_at(moment.steps() if brief is moment.script else brief.steps())
        located = drift.locate(
            self._base.session, self._pair, self._diff, self._judge, feed, astray
        )
        result.layers, result.first_divergence, result.nodes_to_exclude = located

    def _estimate_saturation(self, workload: Workload, result: RunResult) -> None:
        if result.provider == CPU:
            self._progress("Estimating int8 saturation", 0, 1)
            judged = partial(self._judged, kind=workload.kind)
            with suppress(ModelError):
                result.saturation = estimate(self._pair, workload.scripts(), judged)

    def _save(self, moment: Moment | None) -> None:
        if (target := self._options.save_inputs) and moment:
            with suppress(ModelError):
                recorded.save(self._base.feed_at(moment.steps()), Path(target))

    def _time(self, workload: Workload, result: RunResult) -> None:
        with self._failure_noted(result, self._base.session, self._candidate):
            steps = workload.timed().steps()
            tokens = workload.decoder.ids if isinstance(workload, passages.OwnText) else None
            self._candidate.child.stop()
            with self._base.for_timing(steps[0]) as base, Child(thrifty=False) as child:
                candidate = Session(child, self._candidate.model, self._options)
                candidate.rival = base
                with self._failure_noted(result, base, candidate):
                    result.performance = timing.time_both(
                        (base, candidate), self._bridge, steps, tokens, self._progress
                    )

    @staticmethod
    @contextmanager
    def _failure_noted(result: RunResult, base: Session, candidate: Session) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            if not candidate.failed:
                result.base_failure = str(error)
                return
            result.candidate_failure = str(error)
            if isinstance(error, OutOfMemoryError):  # both models are in memory at once
                used = candidate.child.peak_bytes / max(base.child.peak_bytes, 1)
                result.candidate_at_fault = used > _GREEDY


def _astray(outputs: list[OutputDiff]) -> list[str]:
    return [output.name for output in outputs if trials.is_astray(output)]


def _may_be_noise(output: OutputDiff) -> bool:
    is_distance = output.symptom is Symptom.ERROR and output.measure is Measure.RELATIVE_ERROR
    return (is_distance and not output.members) or output.symptom is Symptom.NOT_FINITE
