"""Builds a graph one operator at a time: `g.Add(x, 1.0)` adds a node and returns its output."""

import random
from functools import partial
from itertools import count

import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference

FLOAT, INT32, INT64, BOOL = (
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
)
VENDOR = {"domain": "com.microsoft"}
VOCABULARY = 50  # the input `ids` stays below it


class Builder:
    """Blocks draw the same numbers whether or not they are `respelled` in an equivalent form."""

    def __init__(self, seed, respelled=False):
        self.random, self.respelled = random.Random(seed), respelled
        self.pick, self.number = self.random.choice, self.random.randint
        self._normal = np.random.default_rng(self.random.getrandbits(64)).standard_normal
        self.opset = self.pick([13, 17, 17, 18, 21, 23])
        self.inputs, self.outputs, self._nodes, self._constants = {}, [], [], []
        self._numbers = count()
        self.width = 0  # of the current tensor's channel axis
        self.tokens = None  # its batch and length, while they are those of the input

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def node(self, op, *operands, outputs=1, **attributes):
        """Floats become float32 constants, and integers and lists int64."""
        inputs = [x if type(x) is str else self.constant(x) for x in operands]
        names = [self.name(op.lower()) for _ in range(outputs)]
        self._nodes.append(helper.make_node(op, inputs, names, f"n_{names[0]}", **attributes))
        return names if outputs > 1 else names[0]

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def constant(self, value):
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self._constants.append(numpy_helper.from_array(array, self.name("c")))
        return self._constants[-1].name

    def weight(self, *shape, scale=0.5):
        return (self._normal(shape) * scale).astype(np.float32)

    def input(self, name, kind, shape):
        self.inputs[name] = helper.make_tensor_value_info(name, kind, shape)
        return name

    def output(self, value, rank, kind=FLOAT):
        name = f"y{len(self.outputs)}"
        self._nodes.append(helper.make_node("Identity", [value], [name], f"n_{name}"))
        self.outputs.append(helper.make_tensor_value_info(name, kind, [None] * rank))

    def reduce(self, kind, x, axes, keepdims=1):
        if kind == "Sum" or self.opset >= 18:
            return self.node(f"Reduce{kind}", x, axes, keepdims=keepdims)
        return self.node(f"Reduce{kind}", x, axes=axes, keepdims=keepdims)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def shape(self, *sizes):
        """From integers, and from scalars that the graph computes."""
        parts = [self.Unsqueeze(n, [0]) if type(n) is str else [n] for n in sizes]
        return self.Concat(*parts, axis=0)

    def subgraph(self, body, inputs, outputs):
        """`inputs` and `outputs` list the type and the rank of each."""
        outer, self._nodes = self._nodes, []
        names = [self.name("arg") for _ in inputs]
        results = [self.Identity(result) for result in body(*names)]
        nodes, self._nodes = self._nodes, outer
        ports = [
            [
                helper.make_tensor_value_info(name, kind, [None] * rank)
                for name, (kind, rank) in side
            ]
            for side in (zip(names, inputs, strict=True), zip(results, outputs, strict=True))
        ]
        return helper.make_graph(nodes, self.name("body"), *ports)

    def model(self, keeps_shapes):
        graph = helper.make_graph(
            self._nodes, "generated", list(self.inputs.values()), self.outputs, self._constants
        )
        imports = {"": self.opset} | {node.domain: 1 for node in self._nodes if node.domain}
        imports = [helper.make_opsetid(*entry) for entry in imports.items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        inferred = shape_inference.infer_shapes(model)
        for port, found in zip(model.graph.output, inferred.graph.output, strict=True):
            port.CopyFrom(found)
        return inferred if keeps_shapes else model
