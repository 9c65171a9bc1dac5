"""What a runtime has, as `tables/` records it. `scripts/build_targets.py` writes those files."""

import re
from functools import cache
from pathlib import Path

import msgspec

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.runtimes import RELEASES, Version, parsed
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.words import listing

TABLES = Path(__file__).with_name("tables")
ONNXRUNTIME = "onnxruntime"


class Dated(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A fact that holds from one release to another. Both are included, and None is open."""

    since: str | None = None
    until: str | None = None

    def holds(self, release: Version) -> bool:
        is_early = self.since is not None and release < parsed(self.since)
        return not is_early and (self.until is None or release <= parsed(self.until))


class Kernel(Dated):
    opsets: tuple[int, int] | None = None  # of the model's import; None is any
    types: dict[str, str] = {}  # by type parameter, with spaces between. One left out is free


class Signature(Dated):
    """An operator's schema. An operand is its type parameter, with `?` if it is optional."""

    inputs: list[str]
    outputs: list[str]
    is_variadic: bool = False
    types: dict[str, str] = {}
    attributes: list[str] | None = None  # None if it takes any
    required: list[str] = []


class Limit(Dated):
    """The only values that an attribute, or each item of it, may have."""

    attribute: str
    allowed: list[int | str]


class Quirk(Dated):
    name: str  # among `quirks.PATTERNS`


class Operator(msgspec.Struct, omit_defaults=True):
    kernels: list[Kernel] = []
    signatures: list[Signature] = []  # only of an operator that onnx does not define
    limits: list[Limit] = []
    absent_inputs: list[int] = []  # that the runtime does not take
    absent_outputs: list[int] = []
    zero_inputs: list[int] = []  # that must hold nothing but zeros


class Table(msgspec.Struct, kw_only=True, omit_defaults=True):
    source: str
    releases: list[str]
    is_confirmed: bool = False  # tests see the real runtime refuse what the table does
    is_onnxruntime: bool = False  # so it has its versions, schemas, function bodies and casts
    falls_back_to: str | None = None  # the table of what runs the nodes that this one lacks
    like: str | None = None  # the table that has its operators, but for those listed here
    opsets: tuple[int, int] | None = None
    types: str | None = None  # of any tensor
    port_types: str | None = None  # of the model's inputs and outputs
    refused_ports: list[str] = []  # "sequence", "map", "optional", or "unranked" for an input
    refused_flaws: list[Flaw] = []
    quirks: list[Quirk] = []
    memory_bytes: int | None = None
    operators: dict[str, msgspec.Raw] = {}  # each is decoded when a model uses it


class Target(msgspec.Struct, frozen=True):
    name: str
    release: Version

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def version(self) -> str:
        return ".".join(map(str, self.release))

    @property
    def table(self) -> Table:
        return _table(self.name)

    @property
    def fallback(self) -> Target | None:
        return Target(name, self.release) if (name := self.table.falls_back_to) else None

    @property
    def is_on_record(self) -> bool:
        """Older releases of onnxruntime are known by their versions alone."""
        return self.release >= parsed(self.table.releases[0])

    @property
    def successors(self) -> list[Target]:
        later = (release for release in map(parsed, self.table.releases) if release > self.release)
        return [Target(self.name, release) for release in later]

    def operator(self, op: str) -> Operator:
        return _operator(self, op)


def target_named(text: str) -> Target:
    """A table's name, and a release unless it is the newest. A patch number is ignored."""
    named = re.fullmatch(r"\s*([a-z-]+)[\s=]*(?:(\d{1,4}\.\d{1,4})(?:\.\d+)?)?\s*", text.lower())
    known = sorted(path.stem for path in TABLES.glob("*.json"))
    if not named or named[1] not in known:
        raise OnnxdiffError(
            f'the target "{text}" is not of the form "onnxruntime 1.17" or "onnxruntime". '
            f"The names are {listing(known, len(known))}."
        )
    releases = _table(named[1]).releases
    first, last = RELEASES[0].version if named[1] == ONNXRUNTIME else releases[0], releases[-1]
    if not parsed(first) <= (release := parsed(named[2] or last)) <= parsed(last):
        span = first if first == last else f"{first} to {last}"
        raise OnnxdiffError(f'the target "{text}" is not among those known, {span}.')
    return Target(named[1], release)


def newest(name: str) -> Target:
    return Target(name, parsed(_table(name).releases[-1]))


@cache
def _table(name: str) -> Table:
    return msgspec.json.decode((TABLES / f"{name}.json").read_bytes(), type=Table)


@cache
def _operator(target: Target, op: str) -> Operator:
    """What holds of `op` in the target's release."""
    table = target.table
    if op not in table.operators:
        return Target(table.like, target.release).operator(op) if table.like else Operator()
    found = msgspec.json.decode(table.operators[op], type=Operator)
    release = max(target.release, parsed(table.releases[0]))
    found.kernels = [kernel for kernel in found.kernels if kernel.holds(release)]
    found.signatures = [signature for signature in found.signatures if signature.holds(release)]
    found.limits = [limit for limit in found.limits if limit.holds(release)]
    return found
