"""Rules for what the candidate computes on another CPU than this one."""

from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.runtime.records import Measure, OutputDiff
from onnxdiff.words import code, names


@rule(
    "portability.int8-saturation",
    Severity.WARNING,
    why="x86 CPUs without VNNI, which many servers and CI runners are, add pairs of uint8 x int8 "
    "products in 16 bits and clip the sum. On the inputs of the run, that alone takes an output "
    "out of its tolerance. The estimate is the same on whichever CPU it is made.",
    fix="Quantize again with `reduce_range=True`, which keeps the weights to 7 bits, or with "
    "uint8 weights. Waive this if the model runs only on ARM, on a GPU, or on CPUs with VNNI.",
)
def int8_saturation(facts: Facts) -> Hits:
    found = facts.run.saturation if facts.run else None
    if found and found.leaves_tolerance and found.without_vnni and found.with_vnni:
        there, elsewhere = found.without_vnni, found.with_vnni
        yield Hit(
            found.nodes,
            f"On an x86 CPU without VNNI, sums saturate in {names(found.nodes)}. By estimate, "
            f"{code(there.name)} then {there.detail}.{_contrast(elsewhere)}",
        )


def _contrast(output: OutputDiff) -> str:
    if output.value is None:
        return ""
    form = ".1%" if output.measure is Measure.TOP1_AGREEMENT else ".3g"
    return f" With VNNI, its {output.measure} is {output.value:{form}}."
