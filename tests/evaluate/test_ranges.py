"""A range is never too narrow, and is narrow enough to be of use."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import model, normal, opened

from onnxdiff.evaluate.ranges import LONGEST_AXIS, Ranges
from onnxdiff.evaluate.runner import Runner
from onnxdiff.evaluate.shapes.trace import trace
from onnxdiff.ir.flatten import flatten
from onnxdiff.ir.traits import OUTPUT

UNARY = "Abs Neg Relu Sigmoid Tanh Sin Exp Sqrt Reciprocal Floor Ceil Round Sign Softmax Softplus"
STEPS = [
    *(f"{{y}} = {op}({{a}})" for op in UNARY.split()),
    *(
        f"{{y}} = {op}({{a}}, {{b}})"
        for op in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Mod<fmod=1>", "Pow"]
    ),
    *(f"{{y}} = {op}({{a}}, last)" for op in ("ReduceSum", "ReduceMean", "ReduceMax")),
    *(
        f"{{y}}c = {op}({{a}}, {{b}}) {{y}} = Where({{y}}c, {{a}}, half)"
        for op in ("Less", "Equal")
    ),
    *(
        f"{{y}}c = {op}({{a}}, {{b}}) {{y}} = Cast<to=1>({{y}}c)"
        for op in ("GreaterOrEqual", "Greater")
    ),
    *(
        f"{{y}}s = Sin({{a}}) {{y}}m = Mul({{y}}s, {{b}}) {{y}}t = Clip({{y}}m, low, high) "
        f"{{y}}w = Cast<to=6>({{y}}t) {{y}}c = Cast<to={to}>({{y}}w) {{y}} = Cast<to=1>({{y}}c)"
        for to in (2, 3, 7, 9)
    ),
    "{y} = CumSum({a}, axis)",
]
NUMBERS = {"half": 0.5, "two": 2, "low": -3, "high": 300}
WEIGHTS = {name: np.float32(n) for name, n in NUMBERS.items()} | {"last": [-1], "axis": -1}


def ranges_of(graph, *sizes):
    return Ranges.of_graph(graph, lambda: [trace(graph, {"x": shape}) for shape in sizes])


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)),
        min_size=1,
        max_size=6,
    )
)
def test_every_value_lies_within_its_range(steps):
    names, lines = ["x"], []
    for step, first, second in steps:
        choices = [*names, *NUMBERS]
        lines.append(
            step.format(
                y=f"v{len(names)}",
                a=names[-1 - first % 2 % len(names)],
                b=choices[second % len(choices)],
            )
        )
        names.append(f"v{len(names)}")
    text = f"(float[3, 16] x) => (float[?, ?] y) {{ {' '.join(lines)} y = Identity({names[-1]}) }}"
    with opened(model(text, 18, **WEIGHTS)) as source, np.errstate(all="ignore"):
        graph = flatten(source)
        ops, ranges = [op for op in graph.ops if op.op != OUTPUT], ranges_of(graph, (3, 16))
        values, x = [op.outputs[0] for op in ops], normal(3, 16) * np.float32([[0.1], [1], [9]])
        results = Runner().evaluate(ops, {graph.inputs["x"]: x}, values)
        for value, result in zip(values, results, strict=True):
            if not isinstance(result, np.ndarray) or not np.isfinite(result).all():
                break  # ranges do not speak of what follows from NaN
            found, slack = ranges[value], 1e-5 * np.abs(result.astype(float)).max()
            assert found.low - slack <= result.min() <= result.max() <= found.high + slack
            assert not found.is_whole or (result == np.round(result.astype(float))).all()


@pytest.mark.parametrize(
    ("port", "body", "expected"),
    [
        ("float[n, 4] x", "s = Sigmoid(x) y = Mul(s, two)", (0, 2, False)),
        ("float[n, 4] x", "y = Mul(x, x)", (0, inf, False)),
        ("bool[n, 4] x", "c = Cast<to=7>(x) y = ReduceSum(c, last)", (0, 4, True)),
        ("bool[4, n] x", "c = Cast<to=7>(x) y = ReduceSum(c, last)", (0, LONGEST_AXIS, True)),
        ("int64[n, 4] x", "g = Gather(table, x) s = Shape(g) y = Expand(x, s)", (-50, 49, True)),
        ("int64[n, 4] x", "y = Cast<to=2>(x)", (0, 255, True)),
    ],
)
def test_a_range_is_as_narrow_as_the_graph_shows(port, body, expected):
    proto = model(f"({port}) => (float[] y) {{ {body} }}", 18, table=normal(50), **WEIGHTS)
    sizes = [(4, 5), (4, 7)] if "[4, n]" in port else [(5, 4), (7, 4)]
    with opened(proto) as source:
        graph = flatten(source)
        assert ranges_of(graph, *sizes)[graph.outputs["y"].operands[0]] == expected
