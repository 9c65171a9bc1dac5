"""Cases with one thing changed, most of them invalid, on which kernels must still be right."""

import numpy as np


def variants(case):
    for position, operand in enumerate(case.operands):
        for other in [] if operand is None or operand.dtype == object else _other_operands(operand):
            operands = [*case.operands[:position], other, *case.operands[position + 1 :]]
            while operands and operands[-1] is None:
                operands.pop()
            yield case._replace(operands=tuple(operands))
    for size in {size for x in case.operands if x is not None for size in x.shape}:
        yield case._replace(operands=tuple(_emptied(x, size) for x in case.operands))
    for name, value in case.attributes.items():
        yield case._replace(attributes={k: v for k, v in case.attributes.items() if k != name})
        for other in _other_values(value):
            yield case._replace(attributes={**case.attributes, name: other})


def _other_operands(x):
    yield from (None, x[None], x[..., None], x.ravel())
    if x.ndim and len(x):
        yield x[0, ...]
    for axis, size in enumerate(x.shape):
        for length in {0, 1, size + 1} - {size} if size else ():
            yield x.take(np.arange(length), axis, mode="wrap")
    if x.size and (x.dtype.kind == "i" or (x.dtype.kind == "f" and x.size < 5)):
        for position, value in (0, 0), (0, -1), (-1, 1), (-1, 11), (-1, -11):
            changed = x.copy()
            changed.flat[position] = value
            yield changed


def _emptied(x, size):
    """Without elements on each axis of this size."""
    return x if x is None else x[..., *(slice(0 if n == size else n) for n in x.shape)]


def _other_values(value):
    if isinstance(value, tuple) and value and isinstance(value[0], int):
        return [value[1:] or value * 3, (*value, 1), *((*value[:-1], n) for n in (-1, 0, 9))]
    if isinstance(value, int):
        return {-9, -1, 0, 2, value + 1, 9} - {value}
    return [0.0, -value, 5.0] if isinstance(value, float) else []
