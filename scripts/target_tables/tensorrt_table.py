"""The table of TensorRT, from the list that its ONNX parser publishes.

The list's types for each operator describe its layers, and leave out operands that the parser
takes, such as the booleans of Equal and NonZero. So they are read only for quantization.
"""

import re
from pathlib import Path
from urllib.request import urlopen

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.targets.table import Kernel, Limit, Operator, Table
from target_tables.onnxruntime_tables import encoded

ADDRESS = "https://raw.githubusercontent.com/onnx/onnx-tensorrt/main/docs/operators.md"

_HEAD = re.compile(r"TensorRT (\d+\.\d+) .*?opset (\d+) to opset (\d+)")
_TYPES = re.compile(r"ONNX data types: (.*)")
_ROW = re.compile(r"^\| *(\w+) *\| *Y\b[^|]*\|([^|\n]*)", re.M)
_SPELLINGS = {"double": "float64", "fp8": "float8e4m3fn", "fp4": "float4e2m1"}

# What the list's last column says in prose. Read it again for a new release.
_UNDILATED = [Limit("dilations", [1])]
_COORDINATES = "half_pixel pytorch_half_pixel tf_half_pixel_for_nn asymmetric align_corners"
_RESTRICTIONS = {
    "Attention": Operator(absent_inputs=[4, 5, 6], absent_outputs=[1, 2, 3]),
    "AveragePool": Operator(limits=_UNDILATED),
    "DequantizeLinear": Operator(zero_inputs=[2]),
    "LayerNormalization": Operator(absent_outputs=[1, 2]),
    "LpPool": Operator(limits=_UNDILATED),
    "LSTM": Operator(limits=[Limit("input_forget", [0]), Limit("layout", [0])]),
    "MaxPool": Operator(limits=_UNDILATED, absent_outputs=[1]),
    "QuantizeLinear": Operator(zero_inputs=[2]),
    "Resize": Operator(
        limits=[
            Limit("coordinate_transformation_mode", [*_COORDINATES.split()]),
            Limit("mode", ["nearest", "linear"]),
            Limit("keep_aspect_ratio_policy", ["stretch"]),
            Limit("antialias", [0]),
        ]
    ),
    "ScatterND": Operator(limits=[Limit("reduction", ["none"])]),
    "TopK": Operator(limits=[Limit("sorted", [1])]),
}


def build(where: str) -> Table:
    page = (urlopen(where).read() if "://" in where else Path(where).read_bytes()).decode()
    head, types, rows = _HEAD.search(page), _TYPES.search(page), dict(_ROW.findall(page))
    if not head or not types or "DequantizeLinear" not in rows:
        raise SystemExit(f"{where}: is not the list of operators of TensorRT 10 or later")
    operators = {op: _RESTRICTIONS.get(op) or Operator() for op in rows}
    for operator in operators.values():
        operator.kernels = [Kernel()]
    codes = _spelled(rows["DequantizeLinear"])
    operators["DequantizeLinear"].kernels = [
        Kernel((1, 18), {"T": codes}),
        Kernel((19, int(head[3])), {"T1": codes}),
    ]
    return Table(
        source=f"docs/operators.md of onnx-tensorrt for TensorRT {head[1]}",
        releases=[head[1]],
        opsets=(int(head[2]), int(head[3])),
        types=_spelled(types[1]),
        refused_ports=["sequence", "optional", "map"],
        refused_flaws=[Flaw.UNDEFINED, Flaw.BAD_DATA],
        operators=encoded(operators),
    )


def _spelled(listed: str) -> str:
    names = [name.lower() for name in re.findall(r"[A-Z]{2}\w+", listed)]
    return " ".join(sorted(_SPELLINGS.get(name, name) for name in names))
