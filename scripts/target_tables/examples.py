"""For each of `onnxdiff.targets.quirks.PATTERNS`, a model that has it and no other flaw."""

import numpy as np
from onnx import ModelProto, helper, numpy_helper, parser

from onnxdiff.inspection.dtypes import Array
from onnxdiff.targets.table import Quirk
from target_tables.installs import Loader


def parsed(graph: str, **weights: Array) -> ModelProto:
    header = '<ir_version: 8, opset_import: ["": 14, "com.microsoft": 1, "own": 1]>'
    model = parser.parse_model(f"{header} example {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def _sparse_weight() -> ModelProto:
    model = parsed("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.ones(1, np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([2])), [4])
    model.graph.sparse_initializer.append(sparse)
    return model


def _half_normalizations() -> ModelProto:
    layer = (
        "p{0} = Pow(x{0}, two) m{0} = ReduceMean<axes = [-1]>(p{0}) a{0} = Add(m{0}, epsilon) "
        "s{0} = Sqrt(a{0}) d{0} = Div(x{0}, s{0}) h{0} = Mul(d{0}, g{0}) x{1} = Add(h{0}, x{0}) "
    )
    body = f"x0 = Add(x, x) {layer.format(0, 1)} {layer.format(1, 2)} y = Neg(x2)"
    values = {"two": 2, "epsilon": 1e-3, "g0": np.arange(8), "g1": np.arange(1, 9)}
    weights = {name: np.asarray(value, np.float16) for name, value in values.items()}
    return parsed(f"(float16[b, n, 8] x) => (float16[b, n, 8] y) {{ {body} }}", **weights)


EXAMPLES = {
    "empty-graph": parsed("() => () {}"),
    "repeated-input": parsed("(float[2] x, float[2] x) => (float[2] y) { y = Relu(x) }"),
    "local-function": parsed(
        """(float[2] x) => (float[2] y) { y = own.F(x) }
        <domain: "own", opset_import: ["": 14]> F (a) => (b) { b = Relu(a) }"""
    ),
    "stale-shape": parsed("(float[2] x) => (float[3] y) { y = Relu(x) }"),
    "float-remainder": parsed("(float[2] x, float[2] d) => (float[2] y) { y = Mod(x, d) }"),
    "blocks-without-size": parsed(
        "(int8[2, 4] x) => (float[2, 4] y) { y = DequantizeLinear(x, scale) }",
        scale=np.ones((2, 4), np.float32),
    ),
    "sparse-weight": _sparse_weight(),
    "mixed-arithmetic": parsed("(float[2] x, float16[2] h) => (float[2] y) { y = Add(x, h) }"),
    "empty-branch": parsed(
        """(bool[1] c, float[n, 4] x) => (float[n, 4] y) { y = If <
            then_branch = cached () => (float[n, 4] a) { a = Constant<value = float[0, 4] {}>() },
            else_branch = fresh () => (float[n, 4] b) { b = Relu(x) }> (c) }"""
    ),
    "half-normalizations": _half_normalizations(),
}


def quirks(loader: Loader) -> list[Quirk]:
    refusals = loader.refusals(list(EXAMPLES.values()))
    return [Quirk(name) for name, refusal in zip(EXAMPLES, refusals, strict=True) if refusal]
