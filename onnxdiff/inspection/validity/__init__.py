"""Whether a model is valid, and if not, everything that is wrong with it."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from onnx import checker

from onnxdiff.inspection import runtimes
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.validity import inference, structure, ties
from onnxdiff.inspection.validity.problem import THE_MODEL, Flaw, Problem, first_sentence

_MILD = (Flaw.OFF_SPEC, Flaw.SHAPE_CONFLICT)
_LARGE_GRAPH = 2 << 20  # bytes


class Validity(NamedTuple):
    checker_error: str | None
    problems: list[Problem]
    misdeclared_outputs: list[Port]


def check(model: Model, infer: bool = True) -> Validity:
    """The checker stops at its first complaint, so a rejected model is searched for all of them."""
    problems = list(structure.missed_by_checker(model))
    error = _checker_error(model)
    if error is not None:
        found = list(structure.rejected_by_checker(model))
        if not found and not model.storage.malformed:
            found = [Problem(Flaw.OFF_SPEC, THE_MODEL, f"fails the checker: {error}")]
        problems += found
    misdeclared = []
    if infer and not model.recursive_functions:
        problems += inference.conflicts(model, is_well_formed=error is None)
        if any(problem.flaw in (Flaw.TYPE_CONFLICT, Flaw.SHAPE_CONFLICT) for problem in problems):
            misdeclared = inference.misdeclared_outputs(model)
        if all(problem.flaw in _MILD for problem in problems):
            problems += ties.problems(model)
    if len(model.skeleton) > _LARGE_GRAPH:
        _release_freed_memory()
    unusable = (f"{f.location} {f.problem}" for f in model.storage.external_files if f.problem)
    return Validity(error or next(unusable, None), _one_per_cause(problems), misdeclared)


def _one_per_cause(problems: list[Problem]) -> list[Problem]:
    """A warning about something that has an error already only repeats it."""
    broken = {
        problem.subject for problem in problems if problem.flaw not in (*_MILD, Flaw.TYPE_CONFLICT)
    }
    broken |= {THE_MODEL} if broken else set()
    return [p for p in dict.fromkeys(problems) if p.flaw not in _MILD or p.subject not in broken]


def _checker_error(model: Model) -> str | None:
    is_noisy = not runtimes.ONNXRUNTIME_ONLY.isdisjoint(model.operators_everywhere)
    try:
        with _stdout_discarded() if is_noisy and sys.stdout else nullcontext():
            checker.check_model(model.skeleton)
    except (checker.ValidationError, ValueError, RuntimeError) as error:
        return first_sentence(error)
    return None


def _release_freed_memory() -> None:
    """glibc keeps what onnx's C++ code freed, twelve times the graph, of no use to Python."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)


@contextmanager
def _stdout_discarded() -> Iterator[None]:
    """The checker's C++ code prints a warning for legacy operators, which would corrupt JSON."""
    sys.stdout.flush()
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)
