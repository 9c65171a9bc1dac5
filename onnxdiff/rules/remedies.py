"""How to lower an error that rounding explains: spare a few nodes, or round less everywhere."""

from collections.abc import Sequence

import msgspec

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Agreement
from onnxdiff.ir.encodings import Grade
from onnxdiff.runtime.records import Measure, OutputDiff, Precision, RunResult

_WORTH_A_LIST = 1 / 3  # of the error
_SQUARED = (Measure.KL_DIVERGENCE, Measure.COSINE)  # their loss goes with the square of an error
_PER_CHANNEL = ("MatMul", "Gemm", "Conv")


class Remedy(msgspec.Struct, frozen=True):
    fix: str
    nodes: Sequence[str] = ()


def for_rounding(diff: Diff, run: RunResult, output: OutputDiff) -> Remedy:
    """The list of nodes leads if it should be enough, and is left out if it would hardly help."""
    nodes, share = run.nodes_to_exclude, _share(run, output)
    is_half, finer = run.precision is Precision.FLOAT16, _finer_encoding(diff)
    fewer = "Convert less of the model to float16." if is_half else _last_resort(diff)
    if not nodes:
        return Remedy(finer or fewer)
    percent = f"{min(round(share * 20) * 5, 95) or 5}%"
    option = "converter's `node_block_list`" if is_half else "quantizer's `nodes_to_exclude`"
    spare = f"these nodes to the {option}"
    if output.strain * (1 - share) ** (1 if output.measure in _SQUARED else 0.5) <= 1:
        return Remedy(f"Add {spare}.", nodes)
    if share < _WORTH_A_LIST:
        spread = f"the worst cause only about {percent} of the error"
        return Remedy(f"{finer or fewer} A list of nodes will not do: {spread}.")
    lead = f"{finer} Or add" if finer else "Add"
    extent = f"they cause about {percent} of the error, so a second round may be needed"
    return Remedy(f"{lead} {spare}: {extent}.", nodes)


def _share(run: RunResult, output: OutputDiff) -> float:
    """Of the squared error, since independent errors add in squares.

    Only some layers were tried, so the whole is at least the output's error on the worst feed.
    """
    squares = [(layer.node, (layer.output_error or 0) ** 2) for layer in run.layers]
    listed = sum(square for node, square in squares if node in run.nodes_to_exclude)
    whole = max(sum(square for _, square in squares), (output.worst_error or 0) ** 2)
    return listed / whole if 0 < whole < float("inf") else 1.0


def _last_resort(diff: Diff) -> str:
    """In a calibrated model, a node that is left out still reads and gives rounded values."""
    changes = diff.graph.precision if diff.graph and diff.graph.is_calibrated else []
    if any(change.element in ("int8", "uint8") for change in changes):
        return "Give activations 16 bits (`activation_type=QuantType.QUInt16`, in the QDQ format)."
    return "Quantize fewer operators."


def _finer_encoding(diff: Diff) -> str:
    """The next step up from the encoding of the weights, if a quantizer has one."""
    coded = [
        tensor
        for tensor in (diff.weights.tensors if diff.weights else [])
        if tensor.candidate_grade is Grade.COARSE and tensor.agreement is Agreement.EXPLAINED
    ]
    if any(tensor.candidate_bits < 8 for tensor in coded):
        return "Quantize to 8 bits (`bits=8`)."
    one_scale = {t.op for t in coded if t.has_one_scale and t.shape[1:]}
    if "Conv" in one_scale and "ConvInteger" in diff.candidate.needed_operators:  # it takes no more
        return "Leave convolutions in float (`op_types_to_quantize=['MatMul']`)."
    if not one_scale.isdisjoint(_PER_CHANNEL):
        return "Quantize per channel (`per_channel=True`)."
    return ""
