"""Whether saturation alone takes an output out of its tolerance."""

from collections.abc import Callable, Iterable
from copy import copy
from itertools import islice, takewhile, tee

from onnxdiff.runtime.inputs.script import Script
from onnxdiff.runtime.pair import Comparison, Pair
from onnxdiff.runtime.records import Measure, OutputDiff, Saturation
from onnxdiff.runtime.saturation import products
from onnxdiff.runtime.saturation.emulation import Emulation
from onnxdiff.runtime.trials import is_astray

_MOST_SCRIPTS = 32
_MOST_WORK = 4e10  # multiply-accumulates: about ten images for ResNet-50
_MOST_STEPS = 2  # of a script. Each step reads the weights again.
_TELLING = 1.25  # times the loss with VNNI. Less is the chance of which way some codes round.


def estimate(
    pair: Pair, scripts: Iterable[Script], judged: Callable[[Comparison], list[OutputDiff]]
) -> Saturation | None:
    """None if no sum saturates, or if the base has such products too, or the runs cannot repeat.

    It takes over the candidate's worker.
    """
    found = products.find(pair.candidate.model)
    if not found or products.find(pair.model) or pair.candidate.is_random:
        return None
    pair = copy(pair)
    pair.candidate = emulation = Emulation(pair.candidate, found)
    affordable = takewhile(lambda _: emulation.work < _MOST_WORK, islice(scripts, _MOST_SCRIPTS))
    first, again = tee(map(_shortened, affordable))
    saturated = pair.compare(first)
    if not (clipped := emulation.clipped):
        return None
    emulation.saturates = False
    exact = {output.name: output for output in judged(pair.compare(again))}
    outputs = [output for output in judged(saturated) if output.measure is not Measure.EFFECT]
    spoiled = [output for output in outputs if _is_spoiled(output, exact[output.name])]
    worst = max(spoiled or outputs, key=lambda output: (output.outcome.rank, _loss(output)))
    return Saturation(
        nodes=sorted(clipped, key=lambda node: -clipped[node]),
        relative_error=max(output.relative_error or 0.0 for output in outputs),
        leaves_tolerance=bool(spoiled),
        without_vnni=worst,
        with_vnni=exact[worst.name],
    )


def _shortened(script: Script) -> Script:
    return script._replace(steps=lambda: script.steps()[:_MOST_STEPS])


def _is_spoiled(saturated: OutputDiff, exact: OutputDiff) -> bool:
    is_worse = is_astray(saturated) and saturated.outcome.rank > exact.outcome.rank
    return is_worse and _loss(saturated) > _TELLING * _loss(exact)


def _loss(output: OutputDiff) -> float:
    return 0.0 if output.value is None else output.measure.loss(output.value)
