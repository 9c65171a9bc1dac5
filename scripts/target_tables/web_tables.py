"""The tables of onnxruntime-web: how WebAssembly differs from the CPU build, and WebGPU's list."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from onnxdiff.targets.table import ONNXRUNTIME, Kernel, Operator, Table, newest, target_named
from target_tables import examples, installs, onnxruntime_tables, probes
from target_tables.installs import WEB_PACKAGE, Loader, Registry, release_of
from target_tables.onnxruntime_tables import OPEN_END, encoded, grouped

_RELEASE = release_of(WEB_PACKAGE)
_WEBASSEMBLY = "onnxruntime-web"
_LACKS_KERNEL = re.compile(r"not a registered function|not find an implementation|to find kernel")
_ROW = re.compile(r"^\| (\w+) \| ([a-z].*?) \|", re.M)
_RANGES = re.compile(r"([\w.]+)\((.*?)\)")


def webassembly(work: Path) -> Table:
    loader = installs.web_loader(installs.node_modules(work))
    return Table(
        source=f"test loads in onnxruntime-web {WEB_PACKAGE} of each kernel that the CPU build has",
        releases=[_RELEASE],
        is_confirmed=True,
        is_onnxruntime=True,
        like=ONNXRUNTIME,
        port_types=probes.loading_types(loader, probes.with_port),
        refused_flaws=onnxruntime_tables.FLAWS,
        quirks=examples.quirks(loader),
        memory_bytes=2**32,
        operators=encoded(dict(_differences(_registry(work), loader))),
    )


def _registry(work: Path) -> Registry:
    (version,) = (v for v in installs.CPU_WHEELS if release_of(v) == _RELEASE)
    return installs.cpu_registry(work, version)


def _differences(registry: Registry, loader: Loader) -> Iterator[tuple[str, Operator]]:
    """Tries each kernel with each of its types, and drops the types that find no kernel."""
    desktop = target_named(f"{ONNXRUNTIME} {_RELEASE}")
    schemas = {(schema["op"], schema["since"]): schema for schema in registry["schemas"]}
    trials, models = [], []
    for op in desktop.table.operators:
        for index, kernel in enumerate(desktop.operator(op).kernels):
            usual = {name: kinds.split()[0] for name, kinds in kernel.types.items()}
            schema = schemas[op, kernel.opsets[0] if kernel.opsets else 1]
            for name, kind in [(n, k) for n, kinds in kernel.types.items() for k in kinds.split()]:
                trials.append((op, index, name, kind))
                models.append(onnxruntime_tables.minimal_model(schema, {**usual, name: kind}))
    answers = zip(trials, loader.refusals(models), strict=True)
    lacking = {trial for trial, refusal in answers if _LACKS_KERNEL.search(refusal or "")}
    for op in sorted({trial[0] for trial in lacking}):
        kernels = []
        for index, kernel in enumerate(desktop.operator(op).kernels):
            types = {
                name: " ".join(k for k in kinds.split() if (op, index, name, k) not in lacking)
                for name, kinds in kernel.types.items()
            }
            kernels += [Kernel(kernel.opsets, types)] if all(types.values()) else []
        yield op, Operator(kernels, limits=desktop.operator(op).limits)


def webgpu(work: Path) -> Table:
    page = installs.node_modules(work) / "onnxruntime-web" / "docs" / "webgpu-operators.md"
    spans = onnxruntime_tables.opset_spans(_registry(work))
    kernels = [
        (op, Kernel(opsets))
        for op, versions in _listed(page.read_text("utf-8"))
        for since, opsets in spans.get(op, {}).items()
        if onnxruntime_tables.covers(versions, since)
    ]
    return replace(
        newest(_WEBASSEMBLY).table,
        source=f"docs/webgpu-operators.md in onnxruntime-web {WEB_PACKAGE}, which has no types",
        is_confirmed=False,
        falls_back_to=_WEBASSEMBLY,
        like=None,
        memory_bytes=None,  # external weights go straight to the GPU
        operators=encoded(grouped(kernels)),
    )


def _listed(page: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """A row has a name, and then such as `ai.onnx(7-12,13,14+); com.microsoft(1+)`."""
    for name, domains in _ROW.findall(page):
        for domain, ranges in _RANGES.findall(domains):
            for text in ranges.split(","):
                bounds = [int(number) for number in re.findall(r"\d+", text)]
                op = name if domain == "ai.onnx" else f"{domain}::{name}"
                yield op, (bounds[0], OPEN_END if text.endswith("+") else bounds[-1])
