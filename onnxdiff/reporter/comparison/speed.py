"""What a run measured of time and memory, in words and tables."""

from collections.abc import Callable, Iterator

from onnxdiff.reporter import figures
from onnxdiff.reporter.document import Details, Grid, Section
from onnxdiff.reporter.figures import duration, growth, number
from onnxdiff.reporter.grids import CHANGES, cut, more
from onnxdiff.rules import summary
from onnxdiff.runtime.records import Performance
from onnxdiff.words import code, listing, plural


def clause(performance: Performance) -> str:
    """For the headline, such as "2.1x slower at [1, 3, 48, 320]". Empty unless it is clear."""
    whole, decoding = summary.speedup(performance), summary.decoding_speedup(performance)
    shape = next((f" at {shape}" for shape in performance.shapes.values()), "")
    prefill = "prefill " * (performance.base.decode_tokens_per_second is not None)
    parts = [f"{prefill}{times(whole)}{shape}"] if whole else []
    return ", ".join(parts + ([f"decoding {times(decoding)}"] if decoding else []))


def times(speedup: float) -> str:
    return f"{max(speedup, 1 / speedup):.1f}x {'faster' if speedup > 1 else 'slower'}"


def medians(performance: Performance) -> str:
    return f"{duration(performance.base.median_ms)} -> {duration(performance.candidate.median_ms)}"


def effect(performance: Performance) -> str:
    if performance.is_unreliable:
        return "unreliable: the machine was busy"
    times = performance.base.median_ms, performance.candidate.median_ms
    return "within noise" if performance.within_noise else growth(*times)


def timed_feed(performance: Performance) -> str:
    feed = listing(f"{code(name)} {shape}" for name, shape in performance.shapes.items())
    return f"Timed with {feed}" if feed else "Latency and memory"


def sections(performance: Performance, most: int) -> Iterator[Section]:
    text = f"{medians(performance)} ({effect(performance)})"
    old, new = (t.decode_tokens_per_second for t in (performance.base, performance.candidate))
    if old and new:
        text = f"decoding {number(old)} -> {number(new)} tokens a second; prefill {text}"
    table = Details(timed_feed(performance), [_timings(performance)])
    yield Section("Latency", text, [table], folded=True)
    if summary.is_slower(performance) and (performance.slow_operators or performance.unfused_pairs):
        yield _slowness(performance, most)


def _timings(performance: Performance) -> Grid:
    measures: dict[str, tuple[str, Callable[..., str]]] = {
        "median latency": ("median_ms", duration),
        "95th percentile": ("p95_ms", duration),
        "prefill tokens a second": ("prefill_tokens_per_second", number),
        "decoded tokens a second": ("decode_tokens_per_second", number),
        "load time": ("load_ms", duration),
        "peak memory": ("peak_bytes", figures.size),
    }
    rows = []
    for name, (field, written) in measures.items():
        old, new = getattr(performance.base, field), getattr(performance.candidate, field)
        if old is not None and new is not None:
            rows.append([name, written(old), written(new), growth(old, new)])
    return Grid(["Measure", *CHANGES], rows, 1)


def _slowness(performance: Performance, most: int) -> Section:
    run = "a profiled prefill" if performance.base.decode_tokens_per_second else "a profiled run"
    parts = [
        f"in {run}, {code(worst.op)} takes {duration(worst.candidate_ms)} "
        f"in {plural(worst.count, 'node')}"
        for worst in performance.slow_operators[:1]
    ]
    if pairs := performance.unfused_pairs:
        parts.append(f"onnxruntime could not fuse {plural(pairs, 'quantize and dequantize pair')}")
    shown, rest = cut(performance.slow_operators, most)
    rows = [
        [code(x.op), figures.count(x.count), duration(x.base_ms), duration(x.candidate_ms)]
        for x in shown
    ]
    columns = ["Operator", "Nodes", "Time before", "Time after"]
    grid = Grid(columns, rows, 1, more(len(rest), columns))
    return Section("Slower", "; ".join(parts), [grid] if rows else [], folded=True)
