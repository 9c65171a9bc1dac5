"""Load time, latency and memory, from runs that take turns."""

from collections.abc import Callable
from contextlib import suppress
from itertools import product
from math import prod, sqrt
from time import monotonic
from weakref import WeakKeyDictionary

import numpy as np
import psutil

from onnxdiff.progress import Progress
from onnxdiff.runtime import slowness
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.process.child import ModelError
from onnxdiff.runtime.process.requests import Step
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import Performance, Timing

_ROUNDS = (6, 30)  # the least, and the most
_SECONDS = (0.5, 2.0)  # for the rounds: if more would change nothing, and else
_TURN_SECONDS = 0.01
_MOST_REPEATS = 50
_STANDARD_ERRORS = 3
_LEAST_DIFFERENCE = 0.05  # two processes with the same model differ by a few percent
_SAME_PACE = 1.02  # a later turn may lie this far outside the usual range of the earlier ones
_PROFILED_RUNS = 3
_BUSY = 0.25  # of all cores, taken by other programs
_UNSTEADY = 1.5  # the upper quartile of a model's turns over the lower

type Turns = list[list[float]]
type Call = tuple[Step, list[str]]


class _Record:
    """Of a base that is timed beside several candidates. A step's key is whether it `resumes`."""

    def __init__(self) -> None:
        self.repeats: dict[bool, int] = {}  # the runs in a turn, once it is warmed up
        self.turns: dict[bool, Turns] = {}  # from a quiet moment
        self.profile: tuple[slowness.Times, float] | None = None  # with its median then


_records: WeakKeyDictionary[Session, _Record] = WeakKeyDictionary()


def time_both(
    sessions: tuple[Session, Session],
    bridge: Bridge,
    steps: list[Step],
    tokens: str | None,
    progress: Progress,
) -> Performance:
    """Times the first step. `tokens` names a language model's ids: its last step is timed too.

    Each session needs a worker that has run only these steps, so that its peak memory is theirs.
    """

    def calls(step: Step) -> tuple[Call, Call]:
        return (step, list(bridge.outputs)), (bridge.step(step), list(bridge.outputs.values()))

    for session in sessions:
        _ = session.child.runtime  # neither may still be starting while the other is timed
    for session in sessions:
        if session not in _records:
            session.load()
            _records[session] = _Record()
    start, others = monotonic(), _other_programs_seconds(sessions)
    turns, feed = _take_turns(sessions, calls(steps[0]), progress), steps[0].feed
    load = (_other_programs_seconds(sessions) - others) / (monotonic() - start)
    is_doubtful = is_unreliable(load / (psutil.cpu_count() or 1), *turns)
    own = {False: turns[0]}
    timings = [_timing(*each) for each in zip(sessions, turns, strict=True)]
    if tokens:
        for timing in timings:
            timing.prefill_tokens_per_second = prod(feed[tokens].shape[:2]) / timing.median_ms * 1e3
    if tokens and steps[1:] and bridge.carries(steps[0]):
        unready = [side for side in (0, 1) if True not in _records[sessions[side]].repeats]
        for step, side in product(steps[:-1], unready):  # a base may still have its cache
            sessions[side].take(calls(step)[side][0], [])
        decoding = _take_turns(sessions, calls(steps[-1]), progress)
        own[True] = decoding[0]
        for timing, each in zip(timings, decoding, strict=True):
            timing.decode_tokens_per_second = len(feed[tokens]) / float(np.median(each))
    if not is_doubtful:
        _records[sessions[0]].turns = own | _records[sessions[0]].turns
    performance = Performance(
        base=timings[0],
        candidate=timings[1],
        within_noise=is_within_noise(*turns),
        shapes={
            name: list(value.shape)
            for name, value in feed.items()
            if isinstance(value, np.ndarray) and not (tokens and name in steps[0].keeps)
        },
        is_unreliable=is_doubtful,
    )
    if not performance.within_noise and timings[1].median_ms > timings[0].median_ms:
        progress("Profiling", 0, 1)
        _explain_slowness(performance, sessions, calls(steps[0]))
    return performance


def _explain_slowness(
    performance: Performance, sessions: tuple[Session, Session], calls: tuple[Call, Call]
) -> None:
    """Profiling takes a new load, so both do it in the candidate's worker, which is done."""

    def profiled(session: Session, call: Call) -> slowness.Times:
        twin = session.moved_to(sessions[1].child)
        return slowness.milliseconds(twin.profile(call[0].feed, call[1], _PROFILED_RUNS))

    base, median = _records[sessions[0]], performance.base.median_ms
    with suppress(ModelError):  # the timing stands without its explanation
        after = profiled(sessions[1], calls[1])
        before, then = base.profile = base.profile or (profiled(sessions[0], calls[0]), median)
        performance.slow_operators = slowness.slow_operators(before, after, median / then)
        performance.unfused_pairs = slowness.unfused_pairs(after)


def _take_turns(
    sessions: tuple[Session, Session], calls: tuple[Call, Call], progress: Progress
) -> tuple[Turns, Turns]:
    repeats = [_warmed_up(*each) for each in zip(sessions, calls, strict=True)]

    def turn(side: int) -> list[float]:
        seconds: list[float] = sessions[side].call("time", *calls[side], repeats[side])
        return seconds

    start = monotonic()
    turns = first_rounds(turn, _records[sessions[0]].turns.get(calls[0][0].resumes, []))
    for number in range(len(turns[0]), _ROUNDS[1]):
        if number >= _ROUNDS[0] and monotonic() > start + _SECONDS[not is_settled(*turns)]:
            break
        progress("Timing", number, max(_ROUNDS[0], number + 1))
        for side in (0, 1) if number % 2 else (1, 0):
            turns[side].append(turn(side))
    return turns


def first_rounds(turn: Callable[[int], list[float]], earlier: Turns) -> tuple[Turns, Turns]:
    """A base that was timed before takes a turn only before and after the candidate's first ones.

    If both are like its `earlier` turns, the machine has kept its pace, and those stand in for the
    turns between. Else no round counts.
    """
    if not earlier:
        return [], []
    low, high = np.percentile(np.median(earlier, axis=1), [10, 90])

    def is_alike(seconds: list[float]) -> bool:
        return bool(low / _SAME_PACE <= np.median(seconds) <= high * _SAME_PACE)

    if is_alike(before := turn(0)):
        candidate = [turn(1) for _ in range(_ROUNDS[0])]
        if is_alike(after := turn(0)):
            return [before, *earlier[: _ROUNDS[0] - 2], after], candidate
    return [], []


def _warmed_up(session: Session, call: Call) -> int:
    """The runs in one of its turns."""
    known, resumes = _records[session].repeats, call[0].resumes
    if resumes not in known:
        _, warm = session.call("time", *call, 2)
        known[resumes] = int(np.clip(_TURN_SECONDS / max(warm, 1e-9), 1, _MOST_REPEATS))
    return known[resumes]


def _other_programs_seconds(sessions: tuple[Session, Session]) -> float:
    """Of processor time, from an arbitrary start."""
    machine, own = psutil.cpu_times(), sum(psutil.Process().cpu_times()[:2])
    busy = (
        machine.user + machine.system + getattr(machine, "nice", 0) + getattr(machine, "steal", 0)
    )
    return float(busy - own - sum(session.child.cpu_seconds for session in sessions))


def is_unreliable(load: float, *models: Turns) -> bool:
    """`load` is the share of the machine that other programs took meanwhile."""
    quartiles = (np.percentile(np.median(turns, axis=1), [25, 75]) for turns in models)
    return load > _BUSY or any(high > _UNSTEADY * low for low, high in quartiles)


def is_within_noise(base: Turns, candidate: Turns) -> bool:
    difference, doubt = _difference(base, candidate)
    return difference <= max(doubt, _LEAST_DIFFERENCE)


def is_settled(base: Turns, candidate: Turns) -> bool:
    """What doubt is left is too small to be told, or small beside the difference."""
    difference, doubt = _difference(base, candidate)
    return doubt <= max(_LEAST_DIFFERENCE, difference / _STANDARD_ERRORS)


def _difference(base: Turns, candidate: Turns) -> tuple[float, float]:
    """In logarithms, and its doubt. It compares each round's two turns, which met the same load."""
    ratios = np.log(np.median(candidate, axis=1) + 1e-9) - np.log(np.median(base, axis=1) + 1e-9)
    middle = np.median(ratios)
    deviation = 1.4826 * np.median(np.abs(ratios - middle))  # one slow turn does not move it
    standard_error = 1.2533 * deviation / sqrt(ratios.size)  # of a median
    return float(abs(middle)), float(_STANDARD_ERRORS * standard_error)


def _timing(session: Session, turns: list[list[float]]) -> Timing:
    median, p95 = np.percentile(turns, [50, 95]) * 1e3
    return Timing(
        load_ms=session.load_seconds * 1e3,
        median_ms=float(median),
        p95_ms=float(p95),
        peak_bytes=session.child.peak_bytes - session.child.idle_bytes,
    )
