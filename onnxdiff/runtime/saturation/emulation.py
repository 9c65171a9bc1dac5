"""A session that answers as a CPU with VNNI would, or as one without."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.runtime.process.requests import Edit, Step, Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.saturation import clipping
from onnxdiff.runtime.saturation.products import Product, operand
from onnxdiff.runtime.saturation.rewiring import Place, Site, rewire

_NO_ERROR = np.zeros((), np.float32)
_READING_ROWS = 32  # searching a weight for large pairs costs as much as multiplying so many


class Emulation(Session):
    """Takes each step twice: exactly, to see the codes, then with the errors that they cause.

    It is an estimate, because a real CPU makes each error from codes that hold the earlier ones.
    """

    def __init__(self, candidate: Session, products: list[Product]) -> None:
        super().__init__(candidate.child, candidate.model, candidate.options)
        self.saturates = True
        self.work = 0  # so far, in multiply-accumulates
        self.clipped = defaultdict[str, float](float)  # by node: the share of its sums, added up
        self._sites = [(product, _site(n, product)) for n, product in enumerate(products)]
        self.load(Edit(change=partial(rewire, [site for _, site in self._sites])))

    def start_taking(self, step: Step, names: list[str]) -> Callable[[], Values]:
        feed = step.feed | {site.error: _NO_ERROR for _, site in self._sites}
        if self.saturates:
            look = Step(feed, resumes=step.resumes)
            codes = super().start_taking(look, [site.codes for _, site in self._sites])()
            for product, site in self._sites:
                if codes[site.codes].size and codes[site.codes].dtype == np.uint8:
                    feed[site.error] = self._noted(product, _error(product, codes[site.codes]))
        return super().start_taking(step._replace(feed=feed), names)

    def _noted(self, product: Product, error: Array) -> Array:
        rows = error.size // error.shape[1 if product.is_conv else -1]
        self.work += (rows + _READING_ROWS) * product.weight.size
        if not (count := np.count_nonzero(error)):
            return _NO_ERROR
        self.clipped[product.node.label] += count / error.size
        return error


def _error(product: Product, codes: Array) -> Array:
    weight, attributes = product.weight.values(), product.node.attributes
    if product.is_conv:
        zero = product.constant(product.activation_reader, product.slots.zero)
        padding = (zero.values().item() if zero else 0) + 128 * product.is_signed
        error = clipping.of_convolution(codes, padding, weight, attributes)
    else:
        codes = codes.T if attributes.get("transA") else codes
        error = clipping.of_product(codes, weight.T if attributes.get("transB") else weight)
    if scale := product.constant(product.weight_reader, product.slots.weight_scale):
        error *= scale.values().ravel() * attributes.get("alpha", 1)
    return np.ascontiguousarray(np.moveaxis(error, -1, 1) if product.is_conv else error)


def _site(number: int, product: Product) -> Site:
    slots, reader = product.slots, product.weight_reader
    zero, scale = (product.constant(reader, at) for at in (slots.weight_zero, slots.weight_scale))
    return Site(
        number,
        _place(product.graph, product.node),
        _place(product.graph.home_of(reader.outputs[0]), reader),
        slots,
        128 + (zero.values().astype(int) if zero else np.zeros(scale.shape if scale else ())),
        operand(product.activation_reader, 0),
        operand(product.activation_reader, slots.scale),
        product.is_signed,
        operand(product.node, slots.output_scale),
    )


def _place(graph: GraphIndex, node: Node) -> Place:
    position = graph.graph.nodes.index(node)
    if not (parent := graph.parent):
        return Place((), position)
    (owner,) = (each for each, children in parent.children.items() if graph in children)
    branch = "then_branch" if owner.attributes["then_branch"] is graph.graph else "else_branch"
    outer = _place(parent, owner)
    return Place((*outer.branches, (outer.position, branch)), position)
