"""Makes pairs, and holds onnxdiff's verdict on each to onnxruntime's results."""

import contextlib
import io
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

import onnxdiff
from differential.generate import generate
from differential.mutations import mutate
from differential.optimizers import OPTIMIZERS
from differential.truth import is_shown_by, judge

_HARMLESS = ("portability.", "validity.off-spec")
_SECONDS = 120  # for one pair, since a mutated loop may never end


class Outcome(NamedTuple):
    seed: str
    truth: str  # "wrong", "sound" from an optimizer, "respelled", "unknown" or "skipped"
    verdict: str = ""  # or "error"
    story: str = ""
    warnings: tuple = ()
    models: tuple = ()
    is_shown: bool | None = None  # whether onnxruntime sees a fault on onnxdiff's witness

    @property
    def miss(self):
        """How the verdict falls short, if it does."""
        if self.verdict == "error":
            return "internal error"
        if self.is_shown is False:
            return "idle witness" if self.truth == "wrong" else "false fail"
        if self.truth == "wrong":
            return {"pass": "false pass", "warn": "wrong but only warned"}.get(self.verdict)
        if self.verdict == "fail":
            return "unconfirmed fail" if self.truth == "unknown" else "false fail"
        return f"{self.truth} but warned" if self.warnings and self.truth != "unknown" else None


def make_pair(seed):
    """A base, a candidate, the truth about them, and how they came about."""
    source, (base, story) = random.Random(f"pair {seed}"), generate(seed)
    tool = source.choice([*OPTIMIZERS, "respelled", None])
    candidate = ModelProto.FromString(base.SerializeToString())
    if tool == "respelled":
        candidate = generate(seed, respelled=True)[0]
    elif tool:
        with contextlib.redirect_stdout(io.StringIO()):
            candidate = OPTIMIZERS[tool](candidate)
    story = f"{' '.join(story)}; {tool or 'as it is'}"
    truth, evidence = judge(base, candidate, rounds_alike=False) if tool else ("same", "")
    if truth != "same":
        return base, candidate, truth, f"{story}; {evidence}"
    if tool and source.random() < 0.55:
        return base, candidate, "respelled" if tool == "respelled" else "sound", story
    while True:
        mutant, fault = mutate(candidate, source.choice)
        truth, evidence = judge(base, mutant, rounds_alike=not tool)
        if evidence != "does not load" or source.random() < 0.2:  # those are the easy ones
            truth = "unknown" if truth == "same" else truth
            return base, mutant, truth, f"{story}; {fault}; {evidence}"


def trial(seed):
    signal.alarm(_SECONDS)
    try:
        base, candidate, truth, story = make_pair(seed)
    except Exception as error:  # an optimizer gave up
        return Outcome(seed, "skipped", story=repr(error))
    models = base.SerializeToString(), candidate.SerializeToString()
    try:
        report, is_shown = _compared(base, candidate)
    except Exception:
        return Outcome(seed, truth, "error", story, (traceback.format_exc(-2),), models)
    finally:
        signal.alarm(0)
    truth = "wrong" if truth == "unknown" and is_shown else truth
    warnings = tuple(
        f"{found.rule}: {found.subject}: {found.message}"
        for found in report.findings
        if found.severity != "info" and not found.rule.startswith(_HARMLESS)
    )
    return Outcome(seed, truth, report.verdict, story, warnings, models, is_shown)


def _compared(base, candidate):
    """The report, and whether onnxruntime bears out its witness, if it has one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "witness.npz"
        report = onnxdiff.compare(base, candidate, hashes=False, save_inputs=path)
        if not report.saved_witness:
            return report, None
        with np.load(path) as saved:
            return report, is_shown_by(base, candidate, dict(saved))


def _prepare():
    os.environ["ONNXDIFF_DEBUG"] = "1"
    logging.disable()


def outcomes(seeds):
    """In one worker, which is replaced when onnxruntime or an optimizer takes it down."""
    waiting, context = list(seeds)[::-1], multiprocessing.get_context("spawn")
    while waiting:
        with ProcessPoolExecutor(1, context, _prepare) as worker:
            try:
                while waiting:
                    yield worker.submit(trial, seed := waiting.pop()).result()
            except BrokenProcessPool:
                yield Outcome(seed, "skipped", story="the worker crashed or timed out")


def summary(found):
    truths, misses = Counter(o.truth for o in found), Counter(o.miss for o in found)

    def share(truth, is_met):
        met = sum(o.truth == truth and is_met(o) for o in found)
        return f"{met} of {truths[truth]} ({met / max(truths[truth], 1):.1%})"

    return "\n".join(
        [
            f"pairs: {len(found)} ({truths['unknown']} unknown, {truths['skipped']} skipped)",
            f"false passes: {misses['false pass']}",
            f"false fails: {misses['false fail']}",
            f"fails that onnxruntime did not confirm: {misses['unconfirmed fail']}",
            f"wrong pairs whose witness shows nothing: {misses['idle witness']}",
            f"internal errors: {misses['internal error']}",
            f"wrong pairs that fail: {share('wrong', lambda o: o.verdict == 'fail')}",
            f"sound optimizer output without a warning: {share('sound', lambda o: not o.miss)}",
            f"equivalent spellings without a warning: {share('respelled', lambda o: not o.miss)}",
        ]
    )
