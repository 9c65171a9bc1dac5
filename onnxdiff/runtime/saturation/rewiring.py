"""Makes each product exact on any CPU, gives out its codes, and lets a feed add to its sums."""

from collections import defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.saturation.products import Slots

_PREFIX = "onnxdiff/saturation/"

type Branches = tuple[tuple[int, str], ...]  # each If around a graph: its position and branch


class Place(NamedTuple):
    branches: Branches
    position: int


class Site(NamedTuple):
    """One product, told by places and names alone, so that it can be sent to a worker."""

    number: int
    node: Place
    weight_reader: Place
    slots: Slots
    weight_zero: Array  # for uint8 weights
    activation: str
    scale: str  # of the activation. Empty if the node measures it, or gives plain sums.
    is_signed: bool
    output_scale: str

    @property
    def codes(self) -> str:
        """A new output: the uint8 activation, or an empty tensor if its branch is not taken."""
        return f"{_PREFIX}codes/{self.number}"

    @property
    def error(self) -> str:
        """A new input: what to add to the sums, times the weight's scale."""
        return f"{_PREFIX}error/{self.number}"


def rewire(sites: list[Site], model: ModelProto) -> None:
    editor = _Editor(model.graph)
    for site in {site.weight_reader: site for site in sites}.values():
        _make_exact(editor, site)
    for site in sites:
        codes = _add_error(editor, site)
        for depth in range(len(site.node.branches), 0, -1):
            codes = _lifted(editor, site.node.branches[:depth], codes)
        editor.at_end(())
        editor.add("Identity", codes, output=site.codes)
        model.graph.output.add(name=site.codes)
        model.graph.input.add(name=site.error).type.tensor_type.elem_type = TensorProto.FLOAT
    editor.finish()


class _Editor:
    """Adds nodes at a cursor. They are put in only at the end, so that places stay valid."""

    def __init__(self, main: GraphProto) -> None:
        self._main, self._numbers = main, count()
        self._new: dict[Branches, list[tuple[float, NodeProto]]] = defaultdict(list)
        self._cursor: tuple[Branches, float] = (), 0

    def graph(self, branches: Branches) -> GraphProto:
        graph = self._main
        for position, branch in branches:
            graph = helper.get_node_attr_value(graph.node[position], branch)
        return graph

    def beside(self, place: Place, after: bool) -> NodeProto:
        self._cursor = place.branches, place.position + (0.25 if after else -0.25)
        return self.graph(place.branches).node[place.position]

    def at_end(self, branches: Branches) -> GraphProto:
        self._cursor = branches, float("inf")
        return self.graph(branches)

    def name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def put(self, node: NodeProto) -> None:
        self._new[self._cursor[0]].append((self._cursor[1], node))

    def add(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        self.put(helper.make_node(op, inputs, [output := output or self.name()], **attributes))
        return output

    def constant(self, value: Any, kind: type = np.float32) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, kind)))

    def unsigned(self, codes: str) -> str:
        wide = self.add("Cast", codes, to=TensorProto.INT32)
        shifted = self.add("Add", wide, self.constant(128, np.int32))
        return self.add("Cast", shifted, to=TensorProto.UINT8)

    def finish(self) -> None:
        for branches in sorted(self._new, key=len, reverse=True):  # inner graphs first
            graph = self.graph(branches)
            nodes = sorted([*enumerate(graph.node), *self._new[branches]], key=lambda at: at[0])
            graph.ClearField("node")
            graph.node.extend(node for _, node in nodes)


def _make_exact(editor: _Editor, site: Site) -> None:
    """No CPU clips products of uint8 and uint8."""
    reader = editor.beside(site.weight_reader, after=False)
    weight, zero = site.slots.weight, site.slots.weight_zero
    reader.input.extend([""] * (zero + 1 - len(reader.input)))
    reader.input[weight] = editor.unsigned(reader.input[weight])
    reader.input[zero] = editor.constant(site.weight_zero, np.uint8)


def _add_error(editor: _Editor, site: Site) -> str:
    """Returns the name of the codes."""
    node, add = editor.beside(site.node, after=True), editor.add
    codes, scale = site.activation, site.scale
    if node.op_type == "DynamicQuantizeMatMul":
        codes, scale, zero = (editor.name() for _ in range(3))
        editor.put(helper.make_node("DynamicQuantizeLinear", node.input[:1], [codes, scale, zero]))
    result, exact = node.output[0], editor.name()
    node.output[0] = exact
    if not scale:
        add("Add", exact, add("Cast", site.error, to=TensorProto.INT32), output=result)
    elif not site.output_scale:
        add("Add", exact, add("Mul", site.error, scale), output=result)
    else:  # a result that is clipped to the range of its codes is taken to stay so
        level, one = add("Cast", exact, to=TensorProto.FLOAT), editor.constant(1)
        is_free = add("Min", level, add("Sub", editor.constant(255), level), one)
        steps = add("Mul", site.error, add("Div", scale, site.output_scale))
        moved = add("Add", level, add("Mul", steps, is_free))
        add("QuantizeLinear", moved, one, editor.constant(0, np.uint8), output=result)
    return editor.unsigned(codes) if site.is_signed else codes


def _lifted(editor: _Editor, branches: Branches, codes: str) -> str:
    """Passes the codes out of their branch, as a further output of the If."""
    outer, (position, taken) = branches[:-1], branches[-1]
    for branch in ("then_branch", "else_branch"):
        graph = editor.at_end((*outer, (position, branch)))
        result = editor.add("Identity", codes if branch == taken else editor.constant([], np.uint8))
        graph.output.add(name=result).type.tensor_type.elem_type = TensorProto.UINT8
    editor.graph(outer).node[position].output.append(name := editor.name())
    return name
