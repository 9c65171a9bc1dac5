"""Looks for valid inputs on which the whole models disagree. Only that makes a difference an error.

A region's probes may be values that the real model never produces, and what it gets wrong may
never reach an output.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.probes import Aim, Probe
from onnxdiff.differ.regions.region import Lead, Region
from onnxdiff.evaluate import feeds, masks
from onnxdiff.evaluate.feeds import Feed, Padding
from onnxdiff.evaluate.feeds.roles import Meaning, roles
from onnxdiff.evaluate.large import LARGEST_TENSOR
from onnxdiff.evaluate.results import Failure, Result
from onnxdiff.evaluate.runner import TOTAL_WORK, Runner
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op, Value, cone
from onnxdiff.words import code, listing

_BUDGET = 16 * TOTAL_WORK  # one pass through both models of 7 billion weights takes a quarter
_LARGEST_IN_ONE_ROW = 3 * LARGEST_TENSOR  # the scores of 20 heads over 1,500 positions
_MOST_ATTEMPTS = 24
_NOISE_MARGIN = 30  # times what the base does to inputs that are off by a few roundings
_FAINT_ROW = 0.1  # of the typical row: a fainter one is judged as if it were this strong
_PLAUSIBLE = 1e5  # no witness rests on a larger number, nor on a float below its inverse root
_LONGEST_COUNT = 1 << 16
_FALLBACKS = [
    Probe(10, (-100, 100)),
    Probe(1, (0, 2), sign=1),
    Probe(1, (-10, 1), sign=-1),
    probes.OVERFLOWING,
]

type Attempt = tuple[Trace, Probe, tuple[float, ...]]  # sizes, a probe and its constants


class Witness(NamedTuple):
    proof: str
    feed: Feed
    op: Op | None = None  # of the candidate: the one that fails, or the output of another shape


class Standard(NamedTuple):
    tolerance: float  # the error of an output that nothing else explains
    rounds: bool  # whether activations lose precision as they do in the models
    flipped: float = 0.0  # the share of an integer output that ties among codes can change


class Search:
    def __init__(
        self, checker: Checker, regions: Sequence[Region], hints: dict[Lead, Lead]
    ) -> None:
        self._match, self._sizings, self._regions = checker.match, checker.sizings, regions
        self._ranges, self._runner = checker.ranges, Runner(_BUDGET)
        self._leads = list(dict.fromkeys(filter(None, (r.judgement.lead for r in regions))))
        self._leads[:0] = filter(None, map(hints.get, self._leads[:]))
        self._checker = checker

    def by_shapes(self) -> Witness | None:
        """Sizes that the base accepts, at which the candidate fails or gives another shape."""
        for base in dict.fromkeys([*self._sizings.usual, *(lead.trace for lead in self._leads)]):
            found = None if base.conflict or not base.made_up else self._misfit(base)
            if found and not base.may_fail(self._match.base.ops):
                feed = feeds.generate(base.model, base.shapes, 0, padding=Padding.NONE)
                return Witness(f"at {_sizes(base)}, {found[1]}", feed, found[0])
        return None

    def by_values(self, standard: Standard) -> Witness | None:
        """Evaluates both models, first on ordinary inputs and then on those like a probe's."""
        match = self._match
        if not all(value in match.values for value in match.candidate.inputs.values()):
            return None
        outputs = {n: op for n, op in match.base.outputs.items() if self._is_computable(op)}
        ends = [
            [op.outputs[0] for op in side]  # an output, too, can be rounded
            for side in (outputs.values(), map(match.ops.__getitem__, outputs.values()))
        ]
        sides = [(cone(values, match.producers.get), values) for values in ends]
        attempts = dict.fromkeys(filter(self._is_fair, self._attempts())) if outputs else {}
        for seed, (at, probe, numbers) in enumerate(list(attempts)[:_MOST_ATTEMPTS]):
            if at.conflict or at.shapes.keys() != match.base.inputs.keys():
                continue
            if (base := self._affordable(at, [ops for ops, _ in sides])) is not None:
                feed = self._feed(base, probe, Aim(numbers=numbers), seed)
                if found := self._compare(list(outputs), sides, feed, base, probe, standard):
                    where = f" at {_sizes(base)}" if base not in self._sizings.usual else ""
                    side = f", padded on the {probe.padding.value}" * (
                        probe.padding is not Padding.NONE
                    )
                    return found._replace(proof=f"on valid inputs{where}{side}, {found.proof}")
        return None

    def _affordable(self, wanted: Trace, sides: list[list[Op]]) -> Trace | None:
        """These sizes, or else one row of them, which may hold larger tensors."""

        def fits(base: Trace, largest: int) -> bool:
            both = zip((base, self._checker.candidate_at(base)), sides, strict=True)
            return self._runner.afford(sum(at.work(ops, largest=largest) for at, ops in both))

        if fits(wanted, LARGEST_TENSOR):
            return wanted
        one_row = self._sizings.at(self._sizings.in_one_row(wanted))
        return one_row if not one_row.conflict and fits(one_row, _LARGEST_IN_ONE_ROW) else None

    def _misfit(self, base: Trace) -> tuple[Op, str] | None:
        candidate = self._checker.candidate_at(base)
        suspects = (op for r in self._regions if r.judgement.lead for op in r.candidate)
        if failure := candidate.conflict or candidate.first_rejection(suspects):
            return failure.op, str(failure)
        for name, op in self._match.base.outputs.items():
            other = self._match.ops[op]
            old, new = base[op.operands[0]], candidate[other.operands[0]]
            if old and new and not (old.is_assumed or new.is_assumed) and old.shape != new.shape:
                return other, f"{code(name)} has shape {list(new.shape)}, not {list(old.shape)}"
        return None

    def _is_computable(self, output: Op) -> bool:
        ops = cone(
            [output.operands[0], self._match.ops[output].operands[0]], self._match.producers.get
        )
        return all(map(self._runner.can_run, ops))

    def _attempts(self) -> Iterator[Attempt]:
        """From the likeliest and the smallest."""
        leads = self._leads or [Lead(self._sizings.usual[0])]
        has_extremes = any(op.traits.takes_extremes for r in self._regions for op in r.base)
        for lead in leads:
            yield lead.trace, Probe(1, padding=(lead.probe or probes.ORDINARY).padding), ()
        for lead in leads:
            numbers = tuple(number for number in lead.numbers if abs(number) <= _PLAUSIBLE) or (0,)
            aimed = [lead.probe] if lead.probe and _is_plausible(lead.probe) else []
            for probe in [
                *aimed,
                *_FALLBACKS,
                *probes.uneven(1 if has_extremes else 0),
                *probes.PADDED[: 1 if self._checker.counts_from_the_left else 2],
                Probe(1, sweep=0),
                Probe(1, sweep=1),
                Probe(0, (0, 1)),
            ]:
                yield lead.trace, probe, numbers
        yield from ((other, probes.ORDINARY, ()) for other in self._sizings.usual)
        for lead in leads:  # a count or a position passes a constant only on a long enough input
            largest = max((span.high for span in lead.spans if span.is_whole), default=0)
            for axis in self._sizings.free_axes(lead.trace)[::-1] if largest > 1 else ():
                longer = self._sizings.resized(
                    lead.trace, {axis: int(min(largest, _LONGEST_COUNT)) + 2}
                )
                for probe in (probes.ORDINARY, _FALLBACKS[1]):
                    yield self._sizings.at(longer), probe, ()

    def _is_fair(self, attempt: Attempt) -> bool:
        return attempt[1]._replace(padding=Padding.NONE) in probes.MODERATE or not self._may_tie

    @cached_property
    def _may_tie(self) -> bool:
        """If a Sigmoid has moved past a TopK, loud inputs only show how it rounds to ties."""
        has_moved = any(
            len({any(op.traits.saturates for op in ops) for ops in region.sides}) > 1
            for region in self._regions
        )
        ranks = (op.traits.ranks or op.traits.selects for op in self._match.base.ops)
        return has_moved and any(ranks)

    def _feed(self, base: Trace, probe: Probe, aim: Aim, seed: int) -> Feed:
        feed = feeds.generate(base.model, base.shapes, seed, padding=probe.padding)
        is_ordinary = probe._replace(padding=Padding.NONE) == probes.ORDINARY
        for index, (name, role) in enumerate(roles(base.model).items()):
            value = self._match.base.inputs[name]
            is_free = role.kind is Meaning.DATA or (
                role.kind is Meaning.INDEX and probe.sweep is not None
            )
            if is_free and not is_ordinary and value.dtype.bits and name in feed:
                drawn = probes.draw(
                    probe, feed[name].shape, value.dtype, seed + index, self._ranges[value], aim
                )
                feed[name] = drawn.astype(value.dtype.numpy)
        return feed

    def _compare(
        self,
        names: list[str],
        sides: list[tuple[list[Op], list[Value]]],
        feed: Feed,
        base: Trace,
        probe: Probe,
        standard: Standard,
    ) -> Witness | None:
        before = self._evaluate(*sides[0], feed, standard)
        if not all(
            isinstance(old, np.ndarray) and np.isfinite(old).all()
            for old in before
            if _is_numeric(old)
        ):
            return None
        real, axis = masks.real_tokens(base.model, feed), self._sizings.landmarks.sequence
        shaken: list[Result] = []
        for index, (name, old, new) in enumerate(
            zip(names, before, self._evaluate(*sides[1], feed, standard), strict=True)
        ):
            if isinstance(new, Failure) and new.is_rejection:
                return Witness(str(new), feed, new.op)
            if isinstance(old, Failure) or isinstance(new, Failure) or not _is_numeric(old):
                continue
            if old.shape != new.shape:
                return Witness(
                    f"{code(name)} has shape {list(new.shape)}, not {list(old.shape)}", feed
                )
            if real is not None and axis and not real.all():
                new = masks.as_before_at_padding(old, new, real, axis.size(base.shapes))
            if (
                _are_flipped_ties(old, new, standard)
                or (error := _error(old, new)) <= standard.tolerance
            ):
                continue
            if probe.is_for_overflow and error < np.inf:
                continue
            if any(array.dtype.kind == "f" for array in feed.values()):
                shaken = shaken or self._evaluate(
                    *sides[0], {n: probes.nudged(a) for n, a in feed.items()}, standard
                )
                noisy = shaken[index]
                is_steady = (
                    isinstance(noisy, np.ndarray)
                    and noisy.shape == old.shape
                    and _NOISE_MARGIN * _error(old, noisy) < error
                )
                if not is_steady and probe.is_smooth and probe.magnitude:
                    continue
            how = "has NaN or infinity" if error == np.inf else f"is off by {error:.0%}"
            return Witness(f"output {code(name)} {how}", feed)
        return None

    def _evaluate(
        self, ops: list[Op], wanted: list[Value], feed: Feed, standard: Standard
    ) -> list[Result]:
        given = {}
        for name, value in self._match.base.inputs.items():
            for one in (value, self._match.values.get(value, value)):
                given[one] = np.asarray(feed[name], one.dtype.computed_as)
        return self._runner.evaluate(ops, given, wanted, rounds=standard.rounds)


def _are_flipped_ties(old: Array, new: Array, standard: Standard) -> bool:
    """Whether few of some labels have changed, or some counts by little."""
    if old.dtype.kind == "f" or not standard.flipped:
        return False
    is_few = np.sum(old != new) <= standard.flipped * old.size
    return bool(is_few or _error(old.astype(float), new.astype(float)) <= standard.flipped)


def _is_numeric(result: Result) -> bool:
    """A failure counts, so that a base which fails is noticed."""
    return isinstance(result, Failure) or result.dtype.kind in "fiub"


def _is_plausible(probe: Probe) -> bool:
    largest = max(probe.magnitude**2, probe.offset, *map(abs, probe.integers or (0,)))
    return (
        probe.is_finite and largest <= _PLAUSIBLE and not 0 < probe.magnitude**2 < 0.1 / _PLAUSIBLE
    )


def _error(old: Array, new: Array) -> float:
    """The relative L2 error of the worst row, so that a long output does not dilute it."""
    if not np.isfinite(new).all():
        return float(np.inf)
    if old.dtype.kind != "f" or not old.size:
        return float(np.any(old != new))
    was, now = (x.astype(np.float64).reshape(-1, x.shape[-1] if x.ndim else 1) for x in (old, new))
    apart, *sizes = (np.linalg.norm(rows, axis=1) for rows in (was - now, was, now))
    size = np.maximum(*sizes)
    return float(
        (apart / np.maximum(size, max(_FAINT_ROW * np.sqrt(np.mean(size**2)), 1e-4))).max()
    )


def _sizes(at: Trace) -> str:
    symbols = listing(code(f"{name}={size}") for name, size in at.symbols.items())
    return symbols or listing(code(f"{name} {list(shape)}") for name, shape in at.shapes.items())
