"""Questions about the nodes and tensors of one model."""

from onnxdiff.inspection.queries.nodes import custom_nodes, find_node, find_uses, list_nodes
from onnxdiff.inspection.queries.records import Answer
from onnxdiff.inspection.queries.stored import find_tensor

__all__ = ["Answer", "custom_nodes", "find_node", "find_tensor", "find_uses", "list_nodes"]
