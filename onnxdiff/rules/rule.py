"""What a rule is, and the catalogue that the `rule` decorator fills."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import msgspec

from onnxdiff.differ.diff import Diff
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.report import Scope, Severity, Table
from onnxdiff.runtime.records import RunResult


class Facts(msgspec.Struct, frozen=True):
    diff: Diff
    scope: Scope = Scope.FULL
    run: RunResult | None = None
    policy: Policy = Policy()
    without_sqnr: Container[str] = ()  # the base's tensors that an SQNR budget is not about


class Hit(NamedTuple):
    """What a rule found. `stays` keeps it a warning even after a run within tolerance.

    `fix` is advice that fits this finding better than the rule's own.
    """

    subjects: list[str]
    message: str
    table: Table | None = None
    stays: bool = False
    fix: str | None = None
    nodes: Sequence[str] = ()  # of the base, which the fix asks to leave in full precision


type Hits = Iterator[Hit]
type Check = Callable[[Facts], Hits]


class Rule(msgspec.Struct, frozen=True):
    id: str
    severity: Severity
    explanation: str
    fix: str
    cleared_by_run: bool
    check: Check | None

    @property
    def group(self) -> str:
        return self.id.partition(".")[0]


CATALOGUE: dict[str, Rule] = {}


def rule(
    id: str, severity: Severity, *, why: str, fix: str, cleared_by_run: bool = False
) -> Callable[[Check], Check]:
    """Registers a check. `why` says what the rule looks for and who is hurt."""

    def register(check: Check) -> Check:
        CATALOGUE[id] = Rule(id, severity, why, fix, cleared_by_run, check)
        return check

    return register


def declare(id: str, severity: Severity, *, why: str, fix: str) -> Rule:
    """Registers a rule that is about more than one pair's facts. `--select` never drops it."""
    CATALOGUE[id] = Rule(id, severity, why, fix, cleared_by_run=False, check=None)
    return CATALOGUE[id]
