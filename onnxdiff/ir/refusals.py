"""The two ways in which a step says no. Any other exception is a fault of onnxdiff's own."""


class DeclinedError(Exception):
    """The step does not cover this input. That says nothing about the model."""


class RejectedError(Exception):
    """onnxruntime refuses this node on these operands. It is a claim about the model."""


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise DeclinedError(reason)


def reject_unless(condition: object, complaint: str) -> None:
    if not condition:
        raise RejectedError(complaint)
