"""Load time, latency and memory, from runs that take turns."""

from contextlib import suppress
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
_PROFILED_RUNS = 3
_BUSY = 0.25  # of all cores, taken by other programs
_UNSTEADY = 1.5  # the upper quartile of a model's turns over the lower

Turns = list[list[float]]
Call = tuple[Step, list[str]]

# What is known of a base that is timed beside several candidates: the runs in a turn of each step
# that it is warmed up for, and what its nodes took, with its median then.
_repeats: WeakKeyDictionary[Session, dict[bool, int]] = WeakKeyDictionary()
_profiles: WeakKeyDictionary[Session, tuple[slowness.Times, float]] = WeakKeyDictionary()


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
        if not session.is_plain:
            session.load()
    start, others = monotonic(), _other_programs_seconds(sessions)
    turns, feed = _take_turns(sessions, calls(steps[0]), progress), steps[0].feed
    load = (_other_programs_seconds(sessions) - others) / (monotonic() - start)
    timings = [_timing(*each) for each in zip(sessions, turns, strict=True)]
    if tokens:
        for timing in timings:
            timing.prefill_tokens_per_second = prod(feed[tokens].shape[:2]) / timing.median_ms * 1e3
    if tokens and steps[1:] and bridge.carries(steps[0]):
        for step in steps[:-1]:
            for session, (own, _) in zip(sessions, calls(step), strict=True):
                if steps[-1].resumes not in _repeats[session]:  # else it still has that cache
                    session.take(own, [])
        decoding = _take_turns(sessions, calls(steps[-1]), progress)
        for timing, each in zip(timings, decoding, strict=True):
            timing.decode_tokens_per_second = len(feed[tokens]) / float(np.median(each))
    performance = Performance(
        base=timings[0],
        candidate=timings[1],
        within_noise=is_within_noise(*turns),
        shapes={
            name: list(value.shape)
            for name, value in feed.items()
            if isinstance(value, np.ndarray) and not (tokens and name in steps[0].keeps)
        },
        is_unreliable=is_unreliable(load / (psutil.cpu_count() or 1), *turns),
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

    base, median = sessions[0], performance.base.median_ms
    with suppress(ModelError):  # the timing stands without its explanation
        after = profiled(sessions[1], calls[1])
        if base not in _profiles:
            _profiles[base] = profiled(base, calls[0]), median
        before, then = _profiles[base]
        performance.slow_operators = slowness.slow_operators(before, after, median / then)
        performance.unfused_pairs = slowness.unfused_pairs(after)


def _take_turns(
    sessions: tuple[Session, Session], calls: tuple[Call, Call], progress: Progress
) -> tuple[Turns, Turns]:
    repeats = [_warmed_up(*each) for each in zip(sessions, calls, strict=True)]
    turns: tuple[Turns, Turns] = [], []
    start = monotonic()
    for number in range(_ROUNDS[1]):
        if number >= _ROUNDS[0] and monotonic() > start + _SECONDS[not is_settled(*turns)]:
            break
        progress("Timing", number, max(_ROUNDS[0], number + 1))
        for side in (0, 1) if number % 2 else (1, 0):
            turns[side].append(sessions[side].call("time", *calls[side], repeats[side]))
    return turns


def _warmed_up(session: Session, call: Call) -> int:
    """The runs in one of its turns."""
    known, resumes = _repeats.setdefault(session, {}), call[0].resumes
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
