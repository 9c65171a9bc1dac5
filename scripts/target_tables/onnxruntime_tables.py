"""The tables of onnxruntime's CPU and CUDA providers, from each release's own registry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from onnx import ModelProto

from onnxdiff.inspection import schemas
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.targets import signatures
from onnxdiff.targets.table import ONNXRUNTIME, Dated, Kernel, Limit, Operator, Signature, Table
from onnxdiff.words import dtype_name
from target_tables import examples, installs, probes
from target_tables.installs import Loader, Registry, release_of

OPEN_END = 2**31 - 1  # of a kernel's versions
FLAWS = [Flaw.UNDEFINED, Flaw.BAD_DATA, Flaw.TYPE_CONFLICT, Flaw.UNLOADABLE]
_LAST_OPSET = 999

type Facts[Fact: Dated] = Sequence[tuple[str, Fact]]  # each with its operator
type Schema = dict[str, Any]
type Types = dict[str, frozenset[str]]
type Spans = dict[
    str, dict[int, tuple[int, int]]
]  # by operator and version, the opsets that mean it


def cpu(work: Path) -> Table:
    spans = opset_spans(installs.cpu_registry(work, installs.CPU_WHEELS[-1]))
    kernels, vendors, limits, quirks = {}, {}, {}, {}
    for version in installs.CPU_WHEELS:
        registry, release = installs.cpu_registry(work, version), release_of(version)
        loader = installs.python_loader(installs.wheel(work, ONNXRUNTIME, version), ONNXRUNTIME)
        kernels[release] = list(_kernels(registry, "CPUExecutionProvider", spans))
        vendors[release] = list(_signatures(registry, loader))
        limits[release] = list(probes.limits(loader))
        quirks[release] = [("", quirk) for quirk in examples.quirks(loader)]
    return Table(
        source="the kernel registry of each onnxruntime wheel for x86-64 Linux, and test loads",
        releases=list(kernels),
        is_confirmed=True,
        is_onnxruntime=True,
        refused_flaws=FLAWS,
        quirks=[quirk for _, quirk in _dated(quirks)],
        operators=encoded(grouped(_dated(kernels), _dated(vendors), _dated(limits))),
    )


def cuda(work: Path) -> Table:
    spans, kernels = opset_spans(installs.cpu_registry(work, installs.CPU_WHEELS[-1])), {}
    for version in installs.CUDA_WHEELS:
        registry = installs.cuda_registry(work, version)
        kernels[release_of(version)] = list(_kernels(registry, "CUDAExecutionProvider", spans))
    return Table(
        source="the kernel registry of each onnxruntime-gpu wheel",
        releases=list(kernels),
        is_onnxruntime=True,
        falls_back_to=ONNXRUNTIME,
        refused_flaws=FLAWS,
        operators=encoded(grouped(_dated(kernels))),
    )


def grouped(
    kernels: Facts[Kernel], vendors: Facts[Signature] = (), limits: Facts[Limit] = ()
) -> dict[str, Operator]:
    operators: dict[str, Operator] = defaultdict(Operator)
    for op, kernel in kernels:
        _add_kernel(operators[op].kernels, kernel)
    for op, signature in vendors:
        operators[op].signatures.append(signature)
    for op, limit in limits:
        operators[op].limits.append(limit)
    return dict(operators)


def encoded(operators: Mapping[str, Operator]) -> dict[str, msgspec.Raw]:
    return {op: msgspec.Raw(msgspec.json.encode(entry)) for op, entry in operators.items()}


def _add_kernel(known: list[Kernel], kernel: Kernel) -> None:
    """It joins one that differs only in ending at the opset before."""
    for other in known:
        is_alike = replace(other, opsets=kernel.opsets) == kernel
        if is_alike and other.opsets and kernel.opsets and other.opsets[1] + 1 == kernel.opsets[0]:
            other.opsets = other.opsets[0], kernel.opsets[1]
            return
    known.append(kernel)


def opset_spans(registry: Registry) -> Spans:
    versions = defaultdict(set)
    for schema in registry["schemas"]:
        versions[schema["op"]].add(schema["since"])
    return {
        op: {v: (v, min([w - 1 for w in known if w > v] or [_LAST_OPSET])) for v in sorted(known)}
        for op, known in versions.items()
    }


def covers(versions: Sequence[int], since: int) -> bool:
    """A range that is open covers its first version alone: a later one may mean something else."""
    first, last = versions
    return since == first or (last != OPEN_END and first < since <= last)


def _kernels(registry: Registry, provider: str, spans: Spans) -> Iterator[tuple[str, Kernel]]:
    by_op = defaultdict(list)
    for kernel in registry["kernels"]:
        if kernel["provider"] == provider:
            by_op[kernel["op"]].append(kernel)
    for schema in sorted(registry["schemas"], key=lambda schema: (schema["op"], schema["since"])):
        op, since = schema["op"], schema["since"]
        found = [_types(k, schema) for k in by_op[op] if covers(k["versions"], since)]
        opsets = spans.get(op, {}).get(since, (since, _LAST_OPSET))
        for types in _united(found):
            spelled = {name: " ".join(sorted(kinds)) for name, kinds in sorted(types.items())}
            yield op, Kernel(None if opsets == (1, _LAST_OPSET) else opsets, spelled)


def _types(kernel: dict[str, Any], schema: Schema) -> Types:
    """A kernel names a type parameter or an operand. Both become the parameter of today's onnx."""
    formals = [*schema["inputs"], *schema["outputs"]]
    parameters = [formal[1] for formal in formals]
    if standard := signatures.standard(schema["op"], schema["since"]):
        parameters = [*standard.inputs, *standard.outputs]
    renamed = {n: p for formal, p in zip(formals, parameters, strict=True) for n in formal[:2]}
    types = {renamed.get(name): _tensors(kinds) for name, kinds in kernel["types"].items()}
    return {name: kinds for name, kinds in types.items() if name and kinds and "(" not in name}


def _tensors(spelled: Iterable[str]) -> frozenset[str]:
    return frozenset(dtype_name(t[7:-1].upper()) for t in spelled if t.startswith("tensor("))


def _united(kernels: list[Types]) -> list[Types]:
    """Kernels that differ in one type parameter are one kernel."""
    united: list[Types] = []
    for kernel in sorted(kernels, key=lambda k: sorted((n, sorted(t)) for n, t in k.items())):
        for other in united:
            if other.keys() == kernel.keys() and sum(other[n] != kernel[n] for n in kernel) <= 1:
                other.update({name: other[name] | kernel[name] for name in kernel})
                break
        else:
            united.append(kernel)
    return united if len(united) == len(kernels) else _united(united)


def _signatures(registry: Registry, loader: Loader) -> Iterator[tuple[str, Signature]]:
    """The registry does not say which schemas take any attribute, so each is offered one."""
    own = [
        schema
        for schema in sorted(registry["schemas"], key=lambda schema: schema["op"])
        if not schemas.schema(schema["op"], schema["since"]) and "internal" not in schema["op"]
    ]
    offers = [minimal_model(schema, {}, {"made_up": 1}) for schema in own]
    for schema, refusal in zip(own, loader.refusals(offers), strict=True):
        inputs, outputs = (
            [parameter + "?" * (option != "Single") for _, parameter, option in schema[side]]
            for side in ("inputs", "outputs")
        )
        is_checked = "Unrecognized attribute: made_up" in (refusal or "")
        signature = Signature(
            inputs,
            outputs,
            any(formal[2] == "Variadic" for formal in [*schema["inputs"], *schema["outputs"]]),
            {n: " ".join(sorted(_tensors(t))) for n, t in sorted(schema["types"].items())},
            sorted(schema["attributes"]) if is_checked else None,
            sorted(name for name, (_, is_required) in schema["attributes"].items() if is_required),
        )
        yield schema["op"], signature


def minimal_model(
    schema: Schema,
    types: Mapping[str, str],
    attributes: Mapping[str, Any] = {},
    shape: Sequence[int] | None = None,
) -> ModelProto:
    """A node with what its schema requires. A type parameter that `types` lacks gets any type."""

    def operands(side: str) -> list[Any]:
        formals = schema[side]
        count = max([n for n, f in enumerate(formals, 1) if f[2] != "Optional"] or [1])
        allowed = [(p, _tensors(schema["types"].get(p, [p]))) for _, p, _ in formals[:count]]
        return [types.get(p) or min(kinds or ["float32"], key=_preference) for p, kinds in allowed]

    required = {n: probes.filler(kind) for n, (kind, must) in schema["attributes"].items() if must}
    settings = {**required, **attributes}
    op, since = schema["op"], schema["since"]
    return probes.one_node(op, since, operands("inputs"), operands("outputs"), settings, shape)


def allowing(schema: Schema, kind: str) -> list[str]:
    """The type parameters that may be `kind`."""
    return [name for name, kinds in schema["types"].items() if kind in _tensors(kinds)]


def _preference(kind: str) -> tuple[bool, bool, bool, str]:
    return kind != "float32", kind != "int64", kind != "uint8", kind


def _dated[Fact: Dated](by_release: Mapping[str, Facts[Fact]]) -> Facts[Fact]:
    """Each fact once for each run of releases that have it."""
    releases = list(by_release)
    facts: dict[tuple[str, bytes], Fact] = {}
    holders = defaultdict(set)
    for release, found in by_release.items():
        for op, fact in found:
            facts[key := (op, msgspec.json.encode(fact))] = fact
            holders[key].add(release)
    dated = []
    for key, fact in facts.items():
        for is_held, group in groupby(releases, holders[key].__contains__):
            if is_held:
                run = list(group)
                since = None if run[0] == releases[0] else run[0]
                until = None if run[-1] == releases[-1] else run[-1]
                dated.append((key[0], replace(fact, since=since, until=until)))
    return dated
