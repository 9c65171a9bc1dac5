"""Single faults, planted in one node. Each returns what it did, or None if it does not apply."""

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper, shape_inference

_SIBLINGS = [
    "Add Sub",
    "Mul Div",
    "Min Max",
    "And Or Xor",
    "Greater GreaterOrEqual",
    "Less LessOrEqual",
    "Floor Ceil Round",
    "Relu Abs Softplus",
    "Tanh Erf Softsign",
    "Sigmoid HardSigmoid",
    "LeakyRelu Elu",
    "Softmax LogSoftmax",
    "ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2",
    "ArgMax ArgMin",
    "MaxPool AveragePool",
    "GlobalAveragePool GlobalMaxPool",
]
_WORDS = [
    "constant edge reflect",
    "forward reverse",
    "nearest linear",
    "half_pixel asymmetric align_corners",
    "Relu Tanh Sigmoid",
    "DCR CRD",
]
_OPTIONS = {  # attributes that a node may have left at their default
    "ArgMax": {"select_last_index": 1},
    "AveragePool": {"count_include_pad": 1, "ceil_mode": 1},
    "BatchNormalization": {"epsilon": 0.1},
    "CumSum": {"exclusive": 1, "reverse": 1},
    "Gemm": {"alpha": 0.5, "beta": 0.0},
    "GroupQueryAttention": {"local_window_size": 16, "rotary_interleaved": 1, "softcap": 30.0},
    "GRU": {"linear_before_reset": 1},
    "HardSigmoid": {"alpha": 1 / 6},
    "LSTM": {"clip": 3.0, "input_forget": 1},
    "MaxPool": {"ceil_mode": 1},
    "Mod": {"fmod": 1},
    "MultiHeadAttention": {"scale": 1.0, "mask_filter_value": -1.0},
    "Attention": {"scale": 1.0, "softcap": 30.0},
    "Reshape": {"allowzero": 1},
    "Resize": {"nearest_mode": "ceil"},
    "TopK": {"largest": 0},
}


def _other(word, groups, pick):
    others = [w for group in groups if word in group.split() for w in group.split() if w != word]
    return pick(others) if others else None


def _operator(site, pick):
    if other := _other(site.node.op_type, _SIBLINGS, pick):
        site.node.op_type = other
        return f"became {other}"
    return None


def _attribute(site, pick):
    if not site.node.attribute:
        return None
    value = helper.get_attribute_value(attribute := pick(site.node.attribute))
    if attribute.type == AttributeProto.INT:
        new = pick([value + 1, value - 1, value * 2]) if value not in (0, 1) else 1 - value
    elif attribute.type == AttributeProto.FLOAT:
        new = value * pick([0.5, 2, 100])
    elif attribute.type == AttributeProto.INTS and value:
        new = pick([value[::-1], [*value[:-1], value[-1] + 1], [value[0] - 1, *value[1:]]])
    elif attribute.type != AttributeProto.STRING or not (
        new := _other(value.decode(), _WORDS, pick)
    ):
        return None
    attribute.CopyFrom(helper.make_attribute(attribute.name, new))
    return f"{attribute.name} {value} became {new}" if new != value else None


def _option(site, pick):
    given = {attribute.name for attribute in site.node.attribute}
    unset = [item for item in _OPTIONS.get(site.node.op_type, {}).items() if item[0] not in given]
    if not unset:
        return None
    site.node.attribute.append(helper.make_attribute(*(chosen := pick(unset))))
    return "got {}={}".format(*chosen)


def _constant(site, pick):
    tensors = {tensor.name: tensor for tensor in site.model.graph.initializer}
    slots = [slot for slot, name in enumerate(site.node.input) if name in tensors]
    if not slots:
        return None
    old = numpy_helper.to_array(tensors[site.node.input[slot := pick(slots)]])
    if not 0 < old.size <= 12 or old.dtype == bool:  # a larger weight may be a new checkpoint
        return None
    new, at = old.copy(), pick(range(old.size))
    value = old.flat[at]
    new.flat[at] = pick([value + 1, value - 1, value * (1.1 if old.dtype.kind == "f" else 2)])
    site.node.input[slot] = site.constant(new)
    return f"operand {slot}: {value} became {new.flat[at]}" if value != new.flat[at] else None


def _swapped(site, pick):
    names = site.node.input
    if site.node.op_type not in ("Sub", "Div", "Where", "Concat", "Greater", "Less", "Pow"):
        return None
    names[-2:] = names[-2:][::-1]
    return "has its operands swapped"


def _bypassed(site, pick):
    node = site.node
    if len(node.output) > 1 or not node.input or node.op_type == "Identity":
        return None
    if site.kind(node.input[0]) != site.kind(node.output[0]):
        return None
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
    return "was dropped"


def _inserted(site, pick):
    """What is right on most inputs: a clamp, an offset, a narrow type or a window."""
    kind = site.kind(site.node.output[0])
    if kind not in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64):
        return None
    limit = np.array(pick([4, 30, 100]), helper.tensor_dtype_to_np_dtype(kind))
    narrow = TensorProto.INT32 if kind == TensorProto.FLOAT else TensorProto.INT8
    steps = pick(
        [
            [("Min", [limit], {})],
            [("Clip", [-limit, limit], {})],
            [("Abs", [], {})],
            [("Add", [limit * 10**6], {}), ("Sub", [limit * 10**6], {})],
            [("Mod", [limit * 2], {"fmod": 1})],
            [("Cast", [], {"to": narrow}), ("Cast", [], {"to": kind})],
            [("Slice", [[0], [pick([8, 32])], [pick([0, 1])]], {})],
        ]
    )
    for op, operands, attributes in reversed(steps):
        result, site.node.output[0] = site.node.output[0], f"{site.node.output[0]}_"
        inputs = [site.node.output[0], *map(site.constant, operands)]
        site.graph.node.insert(site.index + 1, helper.make_node(op, inputs, [result], **attributes))
    return "is followed by " + " ".join(
        f"{op}{[np.ravel(x).item() for x in given]}" for op, given, _ in steps
    )


class _Site:
    def __init__(self, model, pick):
        self.model = ModelProto.FromString(model.SerializeToString())
        places = [(g, i) for g in _graphs(self.model.graph) for i in range(len(g.node))]
        self.graph, self.index = pick(places)
        self.node = self.graph.node[self.index]

    def constant(self, value):
        tensors = self.model.graph.initializer
        tensors.append(numpy_helper.from_array(np.asarray(value), f"planted{len(tensors)}"))
        return tensors[-1].name

    def kind(self, name):
        graphs = _graphs(shape_inference.infer_shapes(self.model).graph)
        infos = [info for g in graphs for info in (*g.input, *g.value_info, *g.output)]
        return next((i.type.tensor_type.elem_type for i in infos if i.name == name), None)


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _graphs(attribute.g)


_MUTATIONS = [_operator, _attribute, _option, _constant, _constant, _swapped, _bypassed, _inserted]


def mutate(model, pick):
    """A copy with one fault, and a line that describes it."""
    while True:
        mutation = pick(_MUTATIONS)
        for site in (_Site(model, pick) for _ in range(4)):
            where = f"{site.node.op_type} {site.node.output[0]}"
            with np.errstate(over="ignore"):
                if what := mutation(site, pick):
                    if pick(range(4)):  # most tools infer the shapes anew
                        for graph in _graphs(site.model.graph):
                            del graph.value_info[:]
                    return site.model, f"{where} {what}"
