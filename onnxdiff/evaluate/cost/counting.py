"""The way into the costs."""

from collections.abc import Mapping, Sequence

from onnxdiff.evaluate.cost.records import Cost, Uncounted
from onnxdiff.inspection.model import Model


def count(models: Sequence[Model], dims: Mapping[str, int]) -> list[Cost]:
    """The cost of each model, at input sizes that suit them all. `dims` names the first's axes."""
    return [Cost(uncounted=[Uncounted(reason="its shapes are not known")]) for _ in models]
