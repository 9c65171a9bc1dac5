"""Models with one flaw each. A flaw is a function that edits a sound model."""

import numpy as np
from models import model, normal
from onnx import TensorProto, helper, numpy_helper

FLAWED = {}  # name -> the model, and the flaws that inspection must find in it

IF = """If (c) <
    then_branch = a () => (float[2, 3] a_out) { a_out = Neg(h) },
    else_branch = b () => (float[2, 3] b_out) { b_out = Abs(h) }>"""
TWICE = '<domain: "local", opset_import: ["": 17, "local": 1]> Twice (a) => (b) {{ {} }}'


def sound(body="y = Relu(h)", **options):
    text = f"(float[2, 3] x, bool c) => (float[2, 3] y) {{ h = Add(x, w) {body} }}"
    return model(text, **{"w": normal(2, 3), **options})


def branching(then="a_out = Neg(h)", **options):
    return sound("y = " + IF.replace("a_out = Neg(h)", then), **options)


def defining(body, main="y = Relu(h)"):
    return sound(main, imports={"local": 1}, functions=TWICE.format(body))


def calling(body):
    return defining(body, "y = local.Twice(h)")


def flawed(name, flaws, proto=None, *edits):
    proto = proto or sound()
    for edit in edits:
        edit(proto)
    FLAWED[name] = proto, set(flaws.split())


def part(proto, path):
    for step in filter(None, path.split(".")):
        proto = proto[int(step)] if step.isdigit() else getattr(proto, step)
    return proto


def put(path, **fields):
    def edit(proto):
        for name, value in fields.items():
            if isinstance(value, list):
                getattr(part(proto, path), name)[:] = value
            elif value is None:
                part(proto, path).ClearField(name)
            else:
                setattr(part(proto, path), name, value)

    return edit


def add(path, *items):
    return lambda proto: part(proto, path).extend(items)


def repeat(path):
    return lambda proto: part(proto, path).append(part(proto, path)[0])


def unsort(path="graph"):
    return lambda proto: part(proto, path).node.reverse()


def sparse(indices, count=2):
    values = numpy_helper.from_array(normal(count), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    return put("graph", initializer=None), add("graph.sparse_initializer", tensor)


def declared(name, kind, shape):
    return add("graph.value_info", helper.make_tensor_value_info(name, kind, shape))


X, Y, W = "graph.input.0.type.tensor_type", "graph.output.0.type.tensor_type", "graph.initializer.0"
THEN = "graph.node.1.attribute.0.g"
MS, HALF = {"com.microsoft": 1}, normal(2, 3).astype(np.float16)
CUSTOM = "k = com.microsoft.Gelu(x)"
INT4 = helper.make_tensor("", TensorProto.INT4, [2, 3], [1] * 6)
PADDED = "(float[1, 1, 5] x) => (float[1, 1, n] y) {{ y = Conv <{}> (x, w) }}"

# onnxruntime runs these, and nothing needs saying
flawed("sound", "")
flawed("unused value_info without an element type", "", None, declared("gone", 0, [2]))
flawed(
    "weight returned as another type",
    "",
    None,
    add("graph.output", helper.make_tensor_value_info("w", 10, [2, 3])),
)
flawed(
    "int64 Constant at opset 8",
    "",
    sound("k = Constant <value = int64[2] {2, 3}> () y = Reshape(h, k)", opset=8),
)
flawed("branches", "", branching())
flawed("function", "", calling("b = Add(a, a)"))
flawed("NaN weights", "", sound(w=normal(2, 3) * np.nan))
flawed("opset 21 at IR 7", "", sound(opset=21, ir_version=7))
flawed("import named ai.onnx", "", None, put("opset_import.0", domain="ai.onnx"))
flawed("negative dimension", "", None, put(f"{X}.shape.dim.0", dim_value=-1))
flawed("sparse operand", "", None, *sparse([1, 4]))
flawed("vendor operator", "", sound("y = com.microsoft.Gelu(h)", imports=MS))
for name, body in {
    "a Constant": "a_out = Constant <value = float[2, 3] {1, 2, 3, 4, 5, 6}> ()",
    "a vendor node's result": "a_out = com.microsoft.Gelu(h)",
}.items():
    beside = sound(f"{CUSTOM} y = " + IF.replace("a_out = Neg(h)", body), imports=MS)
    flawed(f"branch returns {name}, beside a vendor node", "", beside)
flawed(
    "branch returns a vendor node's result, undeclared",
    "",
    branching("a_out = com.microsoft.Gelu(h)", imports=MS),
    put(f"{THEN}.output.0", type=None),
)
flawed(
    "loop returns its inputs, beside a vendor node",
    "",
    sound(
        f"{CUSTOM} y = Loop(n, c, h) <body = b (int64 i, bool go, float[2, 3] v) "
        "=> (bool go, float[2, 3] v) { unused = Neg(v) }>",
        imports=MS,
        n=np.int64(2),
    ),
)
flawed(
    "two Constants of one name",
    "",
    sound("[n] a = Constant <value_int = 1> () [n] b = Constant <value_int = 1> () y = Relu(h)"),
)
flawed("output listed twice", "", None, repeat("graph.output"))
flawed("stale initializer type", "", None, declared("w", 10, [2, 3]))
flawed("stale type of an unused initializer", "", sound(u=normal(2)), declared("u", 10, [2]))
flawed("stale input type", "", None, declared("x", 10, [2, 3]))
flawed("stale type of an output", "", None, declared("y", 10, [2, 3]))
flawed(
    "stale Constant type",
    "",
    sound("k = Constant <value_float = 1.0> () y = Mul(h, k)"),
    declared("k", 10, []),
)

# The checker rejects these, and onnxruntime runs them
flawed("unsorted", "off-spec", None, unsort())
flawed(
    "early LayerNormalization",
    "off-spec",
    sound("y = LayerNormalization(h, s)", opset=14, s=normal(3)),
)
flawed(
    "SimplifiedLayerNormalization",
    "off-spec",
    sound("y = SimplifiedLayerNormalization(h, s)", s=normal(3)),
)
flawed("vendor import missing", "off-spec", sound("y = com.microsoft.Gelu(h)"))
flawed(
    "default import missing",
    "off-spec",
    None,
    put("opset_import.0", domain="ai.onnx.ml", version=2),
)
flawed("no graph name", "off-spec", None, put("graph", name=""))
flawed(
    "INT4 at IR 8",
    "off-spec",
    sound("y = DequantizeLinear(q, s)", opset=21, ir_version=8, q=INT4, s=np.float32(1)),
)
flawed("initializer twice", "off-spec", None, repeat("graph.initializer"))
flawed("input of unknown rank", "off-spec", None, put(X, shape=None))
flawed("output without a type", "off-spec", None, put("graph.output.0", type=None))
flawed("initializer not an input at IR 3", "off-spec", sound(opset=8, ir_version=3))
flawed("node domain ai.onnx", "off-spec", None, put("graph.node.0", domain="ai.onnx"))
flawed("two data fields", "off-spec", None, put(W, float_data=[1.0] * 6))
flawed(
    "metadata key twice", "off-spec", None, lambda m: [m.metadata_props.add(key="k") for _ in "12"]
)
flawed(
    "early value_float",
    "off-spec shape-conflict",
    sound("k = Constant <value_float = 1.0> () y = Mul(h, k)", opset=11),
)
flawed("undefined in an unused function", "off-spec", defining("b = Neg(z)"))
flawed("unknown operator in an unused function", "off-spec", defining("b = Nope(a)"))
flawed(
    "function at another opset",
    "off-spec",
    calling("b = Relu(a)"),
    put("functions.0.opset_import.0", version=13),
)
flawed("sparse unsorted", "off-spec", None, *sparse([4, 1]))
flawed(
    "unused initializer too short",
    "off-spec",
    sound(u=normal(4)),
    put("graph.initializer.1", raw_data=b"1"),
)
flawed("unnamed initializer", "off-spec", sound(u=normal(4)), put("graph.initializer.1", name=""))
flawed(
    "constant twice",
    "off-spec",
    sound("k = Constant <value_float = 1.0> () k = Constant <value_float = 1.0> () y = Mul(h, k)"),
)
flawed("constant is an input", "off-spec", sound("c = Constant <value = bool {1}> () y = Relu(h)"))
flawed("unsorted around a branch", "off-spec", branching(), unsort())

# Inference rejects these, and onnxruntime runs some
flawed("wrong output shape", "shape-conflict", None, put(f"{Y}.shape.dim.0", dim_value=5))
flawed("stale shape", "shape-conflict", None, declared("h", 1, [7]))
flawed("operands do not fit", "shape-conflict", sound(w=normal(5)))
flawed(
    "conflict after a vendor node",
    "shape-conflict",
    sound(f"{CUSTOM} y = Add(h, v)", imports=MS, v=normal(5)),
)
flawed(
    "kernel_shape is not the weight's",
    "shape-conflict",
    model(PADDED.format("kernel_shape = [2]"), w=normal(1, 1, 3)),
)
flawed(
    "pads of the wrong length",
    "shape-conflict",
    model(PADDED.format("pads = [0]"), w=normal(1, 1, 3)),
)

# onnxruntime rejects these
flawed(
    "late Constant in a branch",
    "unloadable",
    branching("a_out = Mul(h, k) k = Constant <value_float = 1.0> ()"),
)
flawed("unsorted function", "unloadable", calling("t = Neg(a) b = Abs(t)"), unsort("functions.0"))
flawed("unsorted branch", "unloadable", branching("t = Neg(h) a_out = Neg(t)"), unsort(THEN))
flawed("branch without a name", "unloadable", branching(), put(THEN, name=""))
flawed("recursive unused function", "unloadable", defining("b = local.Twice(a)"))
flawed(
    "function without an import",
    "unloadable shape-conflict",
    calling("b = Relu(a)"),
    put("functions.0", opset_import=None),
)
flawed("function twice", "unloadable", calling("b = Relu(a)"), repeat("functions"))
flawed(
    "sparse without entries",
    "bad-data",
    None,
    *sparse(np.zeros(0, int), 0),
    put("graph.sparse_initializer.0", indices=None),
)
flawed("no IR version", "unloadable", None, put("", ir_version=None))
flawed("output shadows an initializer", "unloadable", sound("w = Neg(x) y = Relu(h)"))
flawed("cycle", "unloadable", None, put("graph.node.0", input=["x", "y"]))
flawed("cycle through a branch", "unloadable", branching(), put("graph.node.0", input=["x", "y"]))
flawed("recursive function", "unloadable", calling("b = local.Twice(a)"))
flawed("IR 15", "unloadable", sound(ir_version=15))
flawed("no import at all", "unloadable", None, put("", opset_import=None))
flawed(
    "node name twice",
    "unloadable",
    None,
    put("graph.node.0", name="n"),
    put("graph.node.1", name="n"),
)
flawed("tensor defined twice", "unloadable", sound("h = Neg(x) y = Relu(h)"))
flawed("input twice", "unloadable", None, repeat("graph.input"))
flawed("input without a type", "unloadable", None, put("graph.input.0", type=None))
flawed("input without an element type", "unloadable shape-conflict", None, put(X, elem_type=None))
flawed("unknown operator", "unloadable", sound("y = Nope(h)"))
flawed(
    "function in the default domain",
    "unloadable",
    sound(
        "y = Nope(h)", functions='<domain: "", opset_import: ["": 17]> Nope (a) => (b) {b = Neg(a)}'
    ),
)
flawed("operator of a later opset", "unloadable", sound("y = Gelu(h)"))
flawed("deprecated operator", "unloadable", sound("y = Upsample(h, s)", s=np.ones(2, "f")))
flawed("unknown attribute", "unloadable", sound("y = Relu <alpha = 1.0> (h)"))
flawed("attribute of the wrong type", "unloadable", sound("y = Elu <alpha = 1> (h)"))
flawed(
    "scalar value of a ConstantOfShape",
    "unloadable",
    sound("s = Shape(h) y = ConstantOfShape <value = float {1}> (s)"),
)
flawed("attribute missing", "unloadable", sound("y = Cast(h)"))
flawed("operand missing", "unloadable", sound("y = Add(h)"))
flawed("branch missing", "unloadable", branching(), lambda m: m.graph.node[1].attribute.pop())
flawed("branch redefines an outer tensor", "unloadable", branching("h = Neg(x) a_out = Neg(h)"))
flawed(
    "branch returns an outer tensor", "unloadable", branching(), put(f"{THEN}.output.0", name="h")
)
flawed("Constant without a value", "bad-data", sound("k = Constant() y = Relu(h)"))
flawed("undefined operand", "undefined-tensor", sound("y = Relu(z)"))
flawed("undefined output", "undefined-tensor", sound("z = Relu(h)"))
flawed("undefined in a branch", "undefined-tensor", branching("a_out = Neg(z)"))
flawed("undefined in a function", "undefined-tensor", calling("b = Neg(z)"))
flawed("data too short", "bad-data", None, put(W, raw_data=bytes(20)))
flawed("data too long", "bad-data", None, put(W, raw_data=bytes(28)))
flawed("no data", "bad-data", None, put(W, raw_data=None))
flawed(
    "Constant's data too short",
    "bad-data",
    sound("k = Constant <value = float[3] {1, 2}> () y = Mul(h, k)"),
)
flawed("unknown element type", "bad-data", None, put(W, data_type=99))
flawed("sparse index out of range", "bad-data", None, *sparse([1, 6]))
flawed("float and float16", "type-conflict", sound(w=HALF))
flawed("stale type", "type-conflict", None, declared("h", 10, [2, 3]))
flawed("wrong output type", "type-conflict", None, put(Y, elem_type=10))
flawed("unsupported type", "type-conflict", sound("y = Where(h, h, h)"))
flawed("type conflict in a branch", "type-conflict", branching("a_out = Add(h, v)", v=HALF))
flawed(
    "stale type in a branch",
    "type-conflict",
    branching(),
    put(f"{THEN}.output.0.type.tensor_type", elem_type=10),
)
flawed(
    "type conflict in a function", "type-conflict", calling("t = Cast <to = 10> (a) b = Add(a, t)")
)
flawed(
    "type conflict after a vendor node",
    "type-conflict",
    sound(f"{CUSTOM} y = Add(h, v)", imports=MS, v=HALF),
)
flawed(
    "default of another type",
    "type-conflict",
    None,
    add("graph.input", helper.make_tensor_value_info("w", 10, [2, 3])),
)
flawed("branch redefines an input", "unloadable", branching("x = Neg(h) a_out = Neg(x)"))
flawed("branch redefines a weight", "unloadable", branching("w = Neg(h) a_out = Neg(w)"))
flawed("unused input without a type", "unloadable", None, put("graph.input.1", type=None))
flawed("output without an element type", "unloadable", None, put(Y, elem_type=None))
flawed("value_info without an element type", "unloadable", None, declared("h", 0, [2, 3]))

# The first complaint must not hide a worse one
flawed("IR 3, then types", "off-spec type-conflict", sound(opset=8, ir_version=3, w=HALF))
flawed("unsorted, then types", "off-spec type-conflict", sound(w=HALF), unsort())
flawed(
    "unnamed, then undefined",
    "off-spec undefined-tensor",
    sound("y = Relu(z)"),
    put("graph", name=""),
)
flawed("no rank, then unknown", "off-spec unloadable", sound("y = Nope(h)"), put(X, shape=None))
flawed(
    "shapes, then types",
    "shape-conflict type-conflict",
    sound("k = Add(x, u) y = Add(x, v)", u=normal(5), v=HALF),
)
flawed(
    "shapes, then types downstream",
    "shape-conflict type-conflict",
    sound("y = Add(h, v)", w=normal(5), v=HALF),
)
flawed(
    "stale shape, then types",
    "shape-conflict type-conflict",
    sound("y = Add(h, v)", v=HALF),
    declared("h", 1, [7]),
)
flawed(
    "two data fields, then data",
    "bad-data",
    sound("y = Add(h, v)", v=normal(3)),
    put(W, float_data=[1.0] * 6),
    put("graph.initializer.1", raw_data=b"1"),
)
flawed(
    "stale initializer type, then types",
    "type-conflict",
    sound("y = Add(h, v)", v=HALF),
    declared("w", 10, [2, 3]),
)
flawed(
    "default of another shape, then types",
    "shape-conflict type-conflict",
    sound("y = Add(h, v)", v=HALF),
    add("graph.input", helper.make_tensor_value_info("w", 1, [7])),
)
