"""Writes pairs that stress one path each, as OUT/NAME/base.onnx and candidate.onnx (5 GB in all).

python benchmarks/synthetic.py OUT [NAME ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, tensors, width):
    nodes[-1].output[0] = "y"
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", width])] for n in "xy"]
    graph = helper.make_graph(nodes, "g", *ports, tensors)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def chain(steps):
    """Each step is an operator and its constant operands."""
    names = ["x", *(f"t{index}" for index in range(len(steps)))]
    return [
        helper.make_node(op, [source, *constants], [result])
        for (op, *constants), source, result in zip(steps, names, names[1:], strict=False)
    ]


def typed_fields(folder):
    """100 MB in float_data, against float16 in int32_data."""
    for file, kind in [("base", TensorProto.FLOAT), ("candidate", TensorProto.FLOAT16)]:
        shape = (1024, 1024)
        tensors = [helper.make_tensor(f"w{i}", kind, shape, normal(i, *shape)) for i in range(24)]
        casts = [helper.make_node("Cast", [f"w{i}"], [f"c{i}"], to=1) for i in range(24)]
        nodes = chain([("MatMul", f"c{i}") for i in range(24)])
        save(folder / f"{file}.onnx", casts + nodes, tensors, 1024)


def constant_nodes(folder):
    """200 MB in Constant nodes, against initializers."""
    tensors = [numpy_helper.from_array(normal(i, 512, 512), f"w{i}") for i in range(200)]
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in tensors]
    steps = [("MatMul", tensor.name) for tensor in tensors]
    save(folder / "base.onnx", constants + chain(steps), [], 512)
    save(folder / "candidate.onnx", chain(steps), tensors, 512)


def tiny_tensors(count, folder):
    """Tensors of 16 values, against their float16 copies."""
    values, steps = normal(0, count, 16), [("Add", f"c{i}") for i in range(count)]
    tensors = [numpy_helper.from_array(row, f"c{i}") for i, row in enumerate(values)]
    save(folder / "base.onnx", chain(steps), tensors, 16)
    halves = [numpy_helper.from_array(row, f"c{i}") for i, row in enumerate(values.astype("e"))]
    nodes = chain([("Cast",), *steps, ("Cast",)])
    nodes[0].attribute.append(helper.make_attribute("to", TensorProto.FLOAT16))
    nodes[-1].attribute.append(helper.make_attribute("to", TensorProto.FLOAT))
    save(folder / "candidate.onnx", nodes, halves, 16)


def transposed(side, folder):
    """One square tensor in an external file, against its transpose."""
    weight = normal(0, side, side)
    for file, values, flag in [("base", weight, 0), ("candidate", weight.T, 1)]:
        np.ascontiguousarray(values).tofile(folder / f"{file}.data")
        tensor = TensorProto(name="w", dims=values.shape, data_type=1, data_location=1)
        tensor.external_data.add(key="location", value=f"{file}.data")
        nodes = [helper.make_node("Gemm", ["x", "w"], ["y"], transB=flag)]
        save(folder / f"{file}.onnx", nodes, [tensor], side)


def wide(count, folder):
    """Branches of one shape, against the same in another order with other names."""
    values = normal(0, count, 8, 8)
    shuffled = np.random.default_rng(0).permutation(count)
    for file, order in [("base", range(count)), ("candidate", shuffled)]:
        nodes, tensors = [], []
        for i in order:
            tensors.append(numpy_helper.from_array(values[i], f"{file}w{i}"))
            nodes.append(helper.make_node("MatMul", ["x", tensors[-1].name], [f"{file}m{i}"]))
            nodes.append(helper.make_node("Relu", [f"{file}m{i}"], [f"{file}r{i}"]))
        nodes.append(helper.make_node("Sum", [f"{file}r{i}" for i in range(count)], ["y"]))
        save(folder / f"{file}.onnx", nodes, tensors, 8)


def rewritten(count, folder):
    """A rewrite in every layer: Div becomes Mul."""
    tensors = [numpy_helper.from_array(row, f"w{i}") for i, row in enumerate(normal(0, count, 16))]
    for file, op, factor in [("base", "Div", 4), ("candidate", "Mul", 0.25)]:
        steps = [s for i in range(count) for s in [("Add", f"w{i}"), ("Tanh",), (op, "k")]]
        scalar = numpy_helper.from_array(np.float32(factor), "k")
        save(folder / f"{file}.onnx", chain(steps), [*tensors, scalar], 16)


def unrelated(folder):
    """Two models of 6,000 nodes with nothing in common but their ports."""
    for seed, file in enumerate(["base", "candidate"]):
        rng = np.random.default_rng(seed)
        values = enumerate(normal(seed, 3000, 64, 64))
        tensors = [numpy_helper.from_array(weight, f"w{i}") for i, weight in values]
        ops = rng.choice(["Relu", "Tanh", "Sigmoid", "Softmax", "Abs"], len(tensors))
        steps = [s for t, op in zip(tensors, ops, strict=True) for s in [("MatMul", t.name), (op,)]]
        save(folder / f"{file}.onnx", chain(steps), tensors, 64)


# A name that ends in "_tenth" has a tenth of the nodes or bytes, to show how the time grows.
PAIRS = {
    "typed_fields": typed_fields,
    "constant_nodes": constant_nodes,
    "tiny_tensors": partial(tiny_tensors, 50_000),
    "tiny_tensors_tenth": partial(tiny_tensors, 5_000),
    "transposed": partial(transposed, 22_400),
    "transposed_tenth": partial(transposed, 7_084),
    "wide": partial(wide, 20_000),
    "wide_tenth": partial(wide, 2_000),
    "rewritten": partial(rewritten, 10_000),
    "rewritten_tenth": partial(rewritten, 1_000),
    "unrelated": unrelated,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or PAIRS:
        (folder := Path(sys.argv[1]) / name).mkdir(parents=True, exist_ok=True)
        PAIRS[name](folder)
