"""Load time, latency and memory, from runs that take turns."""

from math import sqrt
from time import monotonic

import numpy as np

from onnxdiff.progress import Progress
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.requests import Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import Performance, Timing

_ROUNDS = (6, 30)  # the least, and the most
_BUDGET_SECONDS = 2.0
_TURN_SECONDS = 0.01
_MOST_REPEATS = 50
_STANDARD_ERRORS = 3
_LEAST_DIFFERENCE = 0.05  # two processes with the same model differ by a few percent


def time_both(pair: Pair, feed: Values, progress: Progress) -> Performance:
    """`pair` needs fresh workers, so that their peak memory is that of one plain load."""
    names = pair.bridge.outputs
    sessions = pair.base, pair.candidate
    calls = (feed, list(names)), (pair.bridge.feed(feed), list(names.values()))
    for session in sessions:
        _ = session.child.runtime  # neither may still be starting while the other is timed
    repeats = []
    for session, call in zip(sessions, calls, strict=True):
        session.load()
        session.ask("time", *call, 1)
        (warm,) = session.ask("time", *call, 1)
        repeats.append(int(np.clip(_TURN_SECONDS / max(warm, 1e-9), 1, _MOST_REPEATS)))
    turns: tuple[list[list[float]], list[list[float]]] = [], []
    deadline = monotonic() + _BUDGET_SECONDS
    for number in range(_ROUNDS[1]):
        if number >= _ROUNDS[0] and monotonic() > deadline:
            break
        progress("Timing", number, max(_ROUNDS[0], number + 1))
        for side in (0, 1) if number % 2 else (1, 0):
            turns[side].append(sessions[side].ask("time", *calls[side], repeats[side]))
    return Performance(
        base=_timing(pair.base, turns[0]),
        candidate=_timing(pair.candidate, turns[1]),
        within_noise=is_within_noise(*turns),
        shapes={name: list(v.shape) for name, v in feed.items() if isinstance(v, np.ndarray)},
    )


def is_within_noise(base: list[list[float]], candidate: list[list[float]]) -> bool:
    """Compares each round's two turns, which met the same load on the machine."""
    ratios = np.log(np.median(candidate, axis=1) + 1e-9) - np.log(np.median(base, axis=1) + 1e-9)
    middle = np.median(ratios)
    deviation = 1.4826 * np.median(np.abs(ratios - middle))  # one slow turn does not move it
    standard_error = 1.2533 * deviation / sqrt(ratios.size)  # of a median
    return bool(abs(middle) <= max(_STANDARD_ERRORS * standard_error, _LEAST_DIFFERENCE))


def _timing(session: Session, turns: list[list[float]]) -> Timing:
    median, p95 = np.percentile(turns, [50, 95]) * 1e3
    return Timing(
        load_ms=session.load_seconds * 1e3,
        median_ms=float(median),
        p95_ms=float(p95),
        peak_bytes=session.child.peak_bytes - session.child.idle_bytes,
    )
