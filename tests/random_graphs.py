"""Small generated graphs, their other spellings, and single edits to them."""

import random

import numpy as np
from models import normal, typed
from onnx import TensorProto, helper, numpy_helper

UNARY = ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Sin", "Softmax", "LeakyRelu", "Identity"]
BINARY = ["Add", "Sub", "Mul", "Max"]
WEIGHTED = {"MatMul": (6, 6), "Add": (6,), "Mul": (6,), "Sub": ()}


class Step:
    """Reads earlier steps by number. Step 0 is the input."""

    def __init__(self, op, reads, weight=None, **attributes):
        self.op, self.reads, self.weight, self.attributes = op, list(reads), weight, attributes


def random_step(rng, count):
    first, second = max(0, count - rng.choice([1, 1, 1, 2, 3])), rng.randrange(count)
    match rng.randrange(3):
        case 0:
            return Step(rng.choice(UNARY), [first])
        case 1:
            return Step(rng.choice(BINARY), [first, second])
    op = rng.choice(list(WEIGHTED))
    return Step(op, [first], np.asarray(normal(*WEIGHTED[op], seed=rng.randrange(6))))


def random_steps(seed):
    rng = random.Random(seed)
    return [random_step(rng, count) for count in range(1, rng.randrange(2, 20))]


def spelled(steps, seed=None):
    """With a seed: other names, order, operand order and storage, and equivalent operators."""
    rng = random.Random(seed)

    def sometimes():
        return seed is not None and rng.random() < 0.4

    names = ["x", *(f"t{rng.getrandbits(40) if seed else i}" for i in range(len(steps)))]
    nodes, weights = [], []
    for step, name in zip(steps, names[1:], strict=True):
        op, inputs, attributes = step.op, [names[i] for i in step.reads], dict(step.attributes)
        if (weight := step.weight) is not None:
            if op == "MatMul" and sometimes():
                op, weight, attributes = "Gemm", weight.T.copy(), {"transB": 1}
            tensor = typed(weight) if sometimes() else numpy_helper.from_array(weight)
            tensor.name = f"{name}.w"
            inputs.append(tensor.name)
            if sometimes():
                nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
            else:
                weights.append(tensor)
        if op in ("Add", "Mul", "Max") and sometimes():
            inputs.reverse()
        elif op == "Sub" and sometimes():
            nodes.append(helper.make_node("Neg", inputs[1:], [f"{name}.n"]))
            op, inputs = "Add", [inputs[0], f"{name}.n"]
        elif op == "Softmax" and not attributes and sometimes():
            attributes = {"axis": 1}
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
    nodes.append(helper.make_node("Identity", names[-1:], ["y"]))
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 6])] for n in "xy"]
    nodes = nodes if seed is None else shuffled(nodes, rng)
    graph = helper.make_graph(nodes, "g", *ports, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def shuffled(nodes, rng):
    ordered = []
    while nodes:
        pending = {node.output[0] for node in nodes}
        ordered.append(rng.choice([node for node in nodes if pending.isdisjoint(node.input)]))
        nodes = [node for node in nodes if node is not ordered[-1]]
    return ordered


def edit(steps, rng):
    index = rng.randrange(len(steps))
    step = steps[index]
    match rng.randrange(5):
        case 0:
            steps[index] = random_step(rng, index + 1)
        case 1:
            step.reads[rng.randrange(len(step.reads))] = rng.randrange(index + 1)
        case 2:
            step.reads.reverse()
        case 3 if step.weight is not None:
            step.weight = step.weight.copy()
            step.weight.flat[rng.randrange(step.weight.size)] += rng.choice([0.05, 1])
        case _:
            changed = {"Softmax": {"axis": 0}, "LeakyRelu": {"alpha": 0.02}}.get(step.op)
            steps[index] = Step(step.op if changed else "Identity", step.reads[:1], **changed or {})
