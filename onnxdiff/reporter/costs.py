"""What one run of a model costs, for one model or for two."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from onnxdiff.evaluate.cost.records import Cost
from onnxdiff.reporter import figures
from onnxdiff.reporter.document import Document, Grid, Paragraph, Section
from onnxdiff.reporter.figures import Figure, amount, size
from onnxdiff.reporter.grids import CHANGES, cut, more
from onnxdiff.words import code, listing

_MACS = "multiply-accumulates"


def of_one(cost: Cost, most: int) -> Section:
    rows = [[name, written(value)] for name, (value,), written in _measures(cost) if value]
    blocks: Document = [Grid(["Measure", "Amount"], rows, 1), *_gaps("Not counted", cost)]
    shown, rest = cut(cost.costliest, most)
    if shown:
        columns = ["Costliest layer", "Operator", "Precision", _MACS.capitalize(), "Share"]
        layers = [
            [code(x.node), code(x.op), x.precision, amount(x.macs), figures.part(x.macs, cost.macs)]
            for x in shown
        ]
        blocks.append(Grid(columns, layers, 3, more(len(rest), columns)))
    return Section("cost", _work(cost) + _sizes(cost), blocks)


def of_candidate(cost: Cost) -> Section:
    """Where the base is a snapshot, which has no graph to count."""
    section = of_one(cost, len(cost.costliest))
    return replace(section, label="Cost", text=f"the candidate has {section.text}", folded=True)


def of_both(base: Cost, candidate: Cost) -> Section:
    def row(name: str, values: list[int | None], written: Callable[[int], Figure]) -> list[str]:
        old, new = values
        change = "" if old is None or new is None else figures.growth(old, new)
        return [name, *("unknown" if value is None else written(value) for value in values), change]

    rows = [row(*measure) for measure in _measures(base, candidate) if any(measure[1])]
    blocks: Document = [Grid(["Measure", *CHANGES], rows, 1)] if rows else []
    if base.uncounted == candidate.uncounted:
        blocks += _gaps("Not counted in either", base)
    else:
        blocks += _gaps("Not counted before", base) + _gaps("Not counted after", candidate)
    return Section("Cost", _work(base, candidate) + _sizes(base), blocks, folded=True)


def _measures(*costs: Cost) -> Iterator[tuple[str, list[int | None], Callable[[int], Figure]]]:
    yield "parameters", [cost.parameters for cost in costs], amount
    yield _MACS, list(map(_macs, costs)), amount
    precisions = dict.fromkeys(name for cost in costs for name in cost.macs_by_precision)
    for precision in precisions if len(precisions) > 1 or len(costs) == 1 else ():
        counts = [_macs(cost) and cost.macs_by_precision.get(precision, 0) for cost in costs]
        yield f"of them in {precision}", counts, amount
    yield "peak activation memory", [cost.peak_activation_bytes for cost in costs], size
    yield "cache per token", [cost.cache_bytes_per_token for cost in costs], size


def _macs(cost: Cost) -> int | None:
    """None where nothing could be counted, which is not to say that nothing is done."""
    return None if cost.uncounted and not cost.macs else cost.macs


def _work(*costs: Cost) -> str:
    if not any(_macs(cost) is not None for cost in costs):
        return f"{_MACS} not counted"
    texts = [
        "unknown" if _macs(cost) is None else "at least " * bool(cost.uncounted) + amount(cost.macs)
        for cost in costs
    ]
    return f"{figures.change(texts[0], texts[-1])} {_MACS}"


def _sizes(cost: Cost) -> str:
    stated = listing((code(f"{axis}={length}") for axis, length in cost.sizes.items()), 6)
    return f" at {stated}" if stated else ""


def _gaps(lead: str, cost: Cost) -> Document:
    def told(ops: dict[str, int]) -> str:
        return listing(f"{count:,} {code(op)}" for op, count in ops.items()) or "the model"

    return [Paragraph(f"{lead}: {told(gap.ops)}, because {gap.reason}.") for gap in cost.uncounted]
