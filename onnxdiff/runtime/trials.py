"""Inputs aimed at what ordinary feeds do not reach: left padding, long contexts and a witness."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.diff import Diff
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.inputs.script import Aimed, Script, Workload, single
from onnxdiff.runtime.pair import Comparison, Pair
from onnxdiff.runtime.process.child import ModelError, StoppedError
from onnxdiff.runtime.records import Outcome, OutputDiff, Trial

_LONGEST = 4096  # attention over more than this takes a CPU minutes, and many gigabytes
_WORSE = 3  # times the control's loss: few values differ by less than this from chance alone
_UNMOVED = 0.01  # of an output's spread


type Judged = Callable[[Comparison], list[OutputDiff]]


class Attempt(NamedTuple):
    trial: Trial
    found: Comparison | None = None
    control: Comparison | None = None


def attempts(pair: Pair, baseline: Baseline, workload: Workload, diff: Diff) -> Iterator[Attempt]:
    def compared(script: Script) -> Comparison:
        realign(baseline, pair)
        return pair.compare([script], by_metric=False)  # it expects the user's samples

    def attempted(trial: Trial, aimed: Aimed) -> Attempt:
        try:
            found = compared(aimed.script)
        except ModelError as error:
            if isinstance(error, StoppedError) or not pair.candidate.failed:
                raise
            if not trial.is_excused:
                raise ModelError(f"cannot take {trial.condition}, and {error}") from None
            return Attempt(trial, Comparison())
        return Attempt(trial, found, compared(aimed.control))

    if aimed := workload.left_padded():
        is_excused = _needs_right_padding(baseline, aimed)
        yield attempted(Trial(condition="left padding", is_excused=is_excused), aimed)
    for length in sorted(set(diff.graph.lengths if diff.graph else ())):
        trial = Trial(condition=f"a length beyond {length:,}")
        if length > _LONGEST and max(baseline.options.dims.values(), default=0) <= length:
            trial.failure = f"a run goes beyond {_LONGEST:,} only if `--dim` asks for it"
            yield Attempt(trial)
        elif length <= _LONGEST and (aimed := workload.beyond(length)):
            yield attempted(trial, aimed)
    witnesses = [single(partial(dict, diff.witness))] if diff.witness else []
    if script := baseline.any_accepted(witnesses):
        trial = Trial(condition="the inputs that the static comparison found", is_witness=True)
        yield Attempt(trial, compared(script))


def concluded(tried: list[Attempt], judged: Judged, usual: list[OutputDiff]) -> Iterator[Attempt]:
    """Those that tell more than the `usual` outputs and the trials before: one for each cause."""
    worst = _worst_rank(usual)
    for attempt in tried:
        if worst == Outcome.BROKEN.rank:
            return
        if not (trial := _concluded(attempt, judged)):
            continue
        if trial.failure or trial.is_excused:
            yield attempt
        elif _worst_rank(trial.outputs) > worst:
            worst = _worst_rank(trial.outputs)
            yield attempt


def _worst_rank(outputs: list[OutputDiff]) -> int:
    return max((output.outcome.rank for output in outputs), default=0)


def _concluded(attempt: Attempt, judged: Judged) -> Trial | None:
    """None if the outputs fared no worse than without the condition."""
    trial, found, control = attempt
    if found is None:
        return trial
    trial.outputs = [output for output in judged(found) if is_astray(output)]
    if trial.outputs and control:
        usual = {output.name: output for output in judged(control)}
        trial.outputs = [
            o for o in trial.outputs if o.name in usual and _is_worse(o, usual[o.name])
        ]
    return trial if trial.outputs else None


def is_astray(output: OutputDiff) -> bool:
    return output.outcome in (Outcome.DRIFTED, Outcome.BROKEN)


def realign(baseline: Baseline, pair: Pair) -> None:
    """Random models draw the same numbers only from a fresh load on."""
    if baseline.session.is_random:
        baseline.session.start_loading()
        pair.candidate.load()


def _is_worse(output: OutputDiff, usual: OutputDiff) -> bool:
    if output.value is None:  # another shape, or not finite
        return output.symptom is not usual.symptom
    return output.strain > _WORSE * max(usual.strain, 1 / 2)


def _needs_right_padding(baseline: Baseline, aimed: Aimed) -> bool:
    """The base's own results move with the padding, as BERT's do: it counts from column 0."""
    left, right = map(partial(_at_real_tokens, baseline), aimed)
    return any(
        a.shape != b.shape or not np.std(a - b) <= _UNMOVED * np.std(b)
        for a, b in zip(left, right, strict=True)
        if b.size
    )


def _at_real_tokens(baseline: Baseline, script: Script) -> list[np.ndarray]:
    """The float outputs of its first step."""
    steps = script.steps()
    step, (outputs, *_) = steps[0], baseline.play(steps)
    padding, found = Padding(baseline.model, step.feed), []
    for name, value in outputs.items():
        is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if is_float and name not in step.keeps.values():
            tokens = padding.tokens(value.shape)
            found.append((value if tokens is None else value[tokens]).astype(np.float64))
    return found
