"""Writes pairs that stress one path each, as OUT/NAME/base.onnx and candidate.onnx (21 GB in all).

python benchmarks/synthetic.py OUT [NAME ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 4096


def save(path, nodes, tensors, width):
    nodes[-1].output[0] = "y"
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", width])] for n in "xy"]
    graph = helper.make_graph(nodes, "g", *ports, tensors)
    opsets = [helper.make_opsetid(d, 1 if d else 17) for d in {"", *(n.domain for n in nodes)}]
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


def appended(file, name, values):
    """A tensor whose values are added to an open data file."""
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = TensorProto(name=name, dims=values.shape, data_type=kind, data_location=1)
    tensor.external_data.add(key="location", value=Path(file.name).name)
    tensor.external_data.add(key="offset", value=str(file.tell()))
    tensor.external_data.add(key="length", value=str(values.nbytes))
    file.write(np.ascontiguousarray(values))
    return tensor


def dense(count):
    return [step for i in range(count) for step in [("MatMul", f"w{i}"), ("Tanh",)]]


def in_float16(steps):
    nodes = chain([("Cast",), *steps, ("Cast",)])
    nodes[0].attribute.append(helper.make_attribute("to", TensorProto.FLOAT16))
    nodes[-1].attribute.append(helper.make_attribute("to", TensorProto.FLOAT))
    return nodes


def inline(count, folder):
    """Layers of 67 MB inside the file, against their float16 copies."""
    steps = dense(count)
    for file, kind, nodes in [("base", "f", chain(steps)), ("candidate", "e", in_float16(steps))]:
        weights = ((normal(i, SIDE, SIDE) / 64).astype(kind) for i in range(count))
        tensors = (numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights))
        save(folder / f"{file}.onnx", nodes, list(tensors), SIDE)


def quantized(layer, count, folder):
    """Layers of 67 MB in a data file, against what `layer` makes of each MatMul."""
    nodes, replaced, floats, codes = chain(dense(count)), [], [], []
    with (folder / "base.data").open("wb") as old, (folder / "candidate.data").open("wb") as new:
        for index, (product, activation) in enumerate(zip(nodes[::2], nodes[1::2], strict=True)):
            weight = normal(index, SIDE, SIDE) / 64
            floats.append(appended(old, product.input[1], weight))
            names = [f"codes{index}", f"scales{index}"]
            replacement, *arrays = layer(product, names, weight)
            codes += [appended(new, *part) for part in zip(names, arrays, strict=True)]
            replaced += [*replacement, activation]
    save(folder / "base.onnx", nodes, floats, SIDE)
    save(folder / "candidate.onnx", replaced, codes, SIDE)


def int8_layer(product, names, weight):
    scales = np.abs(weight).max(axis=0) / 127
    decoder = helper.make_node("DequantizeLinear", names, product.input[1:], axis=1)
    return [decoder, product], np.rint(weight / scales).astype(np.int8), scales


def int4_layer(product, names, weight):
    blocks = np.ascontiguousarray(weight.T).reshape(SIDE, -1, 32)
    scales = np.abs(blocks).max(axis=2) / 7
    pairs = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8).reshape(SIDE, -1, 16, 2)
    sizes = {"K": SIDE, "N": SIDE, "bits": 4, "block_size": 32}
    inputs = [product.input[0], *names]
    node = helper.make_node("MatMulNBits", inputs, product.output, domain="com.microsoft", **sizes)
    return [node], pairs[..., 0] + 16 * pairs[..., 1], scales


def deep(count, folder):
    """Residual layers of four nodes, against a copy with other names and without the Identity."""
    for file, skipped in [("base", ()), ("candidate", ("Identity",))]:
        nodes, tensors, last = [], [], "x"
        for index, row in enumerate(normal(0, count, 8)):
            tensors.append(numpy_helper.from_array(row, weight := f"{file[0]}{index}w"))
            for op, *others in [("Mul", weight), ("Add", last), ("Identity",), ("Tanh",)]:
                if op not in skipped:
                    name = f"{file[0]}{index}{op}"
                    nodes.append(helper.make_node(op, [last, *others], [name], name=name))
                    last = name
        save(folder / f"{file}.onnx", nodes, tensors, 8)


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
    save(folder / "candidate.onnx", in_float16(steps), halves, 16)


def transposed(side, folder):
    """One square tensor in an external file, against its transpose."""
    weight = normal(0, side, side)
    for file, values, flag in [("base", weight, 0), ("candidate", weight.T, 1)]:
        with (folder / f"{file}.data").open("wb") as data:
            tensor = appended(data, "w", values)
        nodes = [helper.make_node("Gemm", ["x", "w"], ["y"], transB=flag)]
        save(folder / f"{file}.onnx", nodes, [tensor], side)


def wide(count, kind, folder):
    """Branches of one shape, against the same in another order with other names, as `kind`."""
    exact = normal(0, count, 8, 8)
    shuffled = np.random.default_rng(0).permutation(count)
    rounded = exact.astype(kind).astype(np.float32)
    for file, order, values in [("base", range(count), exact), ("candidate", shuffled, rounded)]:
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
    "inline": partial(inline, 24),
    "external": partial(quantized, int8_layer, 96),
    "external_tenth": partial(quantized, int8_layer, 10),
    "nbits": partial(quantized, int4_layer, 48),
    "nbits_tenth": partial(quantized, int4_layer, 5),
    "deep": partial(deep, 25_000),
    "deep_tenth": partial(deep, 2_500),
    "typed_fields": typed_fields,
    "constant_nodes": constant_nodes,
    "tiny_tensors": partial(tiny_tensors, 50_000),
    "tiny_tensors_tenth": partial(tiny_tensors, 5_000),
    "transposed": partial(transposed, 22_400),
    "transposed_tenth": partial(transposed, 7_084),
    "wide": partial(wide, 20_000, np.float32),
    "wide_tenth": partial(wide, 2_000, np.float32),
    "wide_rounded": partial(wide, 20_000, np.float16),
    "wide_rounded_tenth": partial(wide, 2_000, np.float16),
    "rewritten": partial(rewritten, 10_000),
    "rewritten_tenth": partial(rewritten, 1_000),
    "unrelated": unrelated,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or PAIRS:
        (folder := Path(sys.argv[1]) / name).mkdir(parents=True, exist_ok=True)
        PAIRS[name](folder)
