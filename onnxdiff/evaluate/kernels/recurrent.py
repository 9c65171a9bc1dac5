"""RNN, GRU and LSTM: one loop over time, and a cell for each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.kernels import elementwise
from onnxdiff.evaluate.kernels.operands import (
    Table,
    ranked,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless

_ACTIVATIONS = {op.encode(): elementwise.KERNELS[op] for op in ("Relu", "Sigmoid", "Tanh")}
_DIRECTIONS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}


class _Direction(NamedTuple):
    """What a cell needs, with one matrix or vector for each gate."""

    recurrence: Array
    bias: Array
    peepholes: Array
    activations: list[Callable[[Array], Array]]
    linear_before_reset: int
    input_forget: int


def _rnn(d: _Direction, x: Array, h: Array) -> list[Array]:
    return [d.activations[0]((x + h @ d.recurrence + d.bias)[0])]


def _gru(d: _Direction, x: Array, h: Array) -> list[Array]:
    update, reset = d.activations[0](x[:2] + h @ d.recurrence[:2] + d.bias[:2])
    if d.linear_before_reset:
        recalled = reset * (h @ d.recurrence[2] + d.bias[2])
    else:
        recalled = (reset * h) @ d.recurrence[2] + d.bias[2]
    return [(1 - update) * d.activations[1](x[2] + recalled) + update * h]


def _lstm(d: _Direction, x: Array, h: Array, c: Array) -> list[Array]:
    (i, o, f, new), (gate, squash, emit) = x + h @ d.recurrence + d.bias, d.activations
    admitted = gate(i + d.peepholes[0] * c)
    kept = 1 - admitted if d.input_forget else gate(f + d.peepholes[2] * c)
    c = kept * c + admitted * squash(new)
    return [gate(o + d.peepholes[1] * c) * emit(c), c]


def _clipped(function: Callable[[Array], Array], limit: float, x: Array) -> Array:
    return function(x.clip(-limit, limit))


class _Cell(NamedTuple):
    step: Callable[..., list[Array]]
    gates: int
    states: int
    activations: tuple[bytes, ...]


def _recurrent(
    cell: _Cell,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    hidden_size: int,
    direction: bytes,
    activations: tuple[bytes, ...] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
    clip: float | None = None,
    layout: int = 0,
) -> list[Array]:
    """A sequence keeps its state past its end, where its output is zero."""
    backwards, size, gates = _DIRECTIONS[direction], hidden_size, cell.gates
    count, each = len(backwards), len(cell.activations)
    steps, batch, width = ranked(x, "X", 3).shape
    decline_unless(x.size, "runtimes disagree on an empty sequence")
    decline_unless(clip is None or clip > 0, "a clip that is not positive")
    shaped(r, f"R, for a hidden_size of {size},", count, gates * size, size)
    shaped(w, "W", count, gates * size, width)

    def given(operand: Array | None, name: str, *shape: int) -> Array:
        full = (count, *shape)
        return np.zeros(full, x.dtype) if operand is None else shaped(operand, name, *full)

    biases = given(b, "B", 2 * gates * size).reshape(count, 2, gates, 1, size)
    peepholes = given(p, "P", 3 * size).reshape(count, 3, size)
    starts = [
        given(initial_h, "initial_h", batch, size),
        given(initial_c, "initial_c", batch, size),
    ]
    ends = np.full(batch, steps) if lengths is None else shaped(lengths, "sequence_lens", batch)
    within(ends, "sequence_lens", steps + 1, wraps=False)
    decline_unless(ends.all(), "runtimes disagree on the state of an empty sequence")
    names = activations or cell.activations * count
    is_known = len(names) >= each * count and set(names) <= _ACTIVATIONS.keys()
    decline_unless(is_known and (gates == 1 or len(names) == each * count), "other activations")
    y, finals = np.zeros((steps, count, batch, size), x.dtype), []
    for i, is_backward in enumerate(backwards):
        functions = [_ACTIVATIONS[name] for name in names[i * each :][:each]]
        if clip is not None:  # LSTM's third function reads the cell, which is not clipped
            functions[:2] = [partial(_clipped, function, clip) for function in functions[:2]]
        recurrence = r[i].reshape(gates, size, size).mT
        d = _Direction(
            recurrence, biases[i, 1], peepholes[i], functions, linear_before_reset, input_forget
        )
        fed = (x.reshape(-1, width) @ w[i].T).reshape(steps, batch, gates, size)
        fed, state = fed.swapaxes(1, 2) + biases[i, 0], [s[i] for s in starts[: cell.states]]
        for t in range(steps)[:: -1 if is_backward else 1]:
            is_live, new = (t < ends)[:, None], cell.step(d, fed[t], *state)
            state = [np.where(is_live, *both) for both in zip(new, state, strict=True)]
            np.copyto(y[t, i], new[0], where=is_live)
        finals.append(state)
    return [y, *np.stack(finals, 1)]


KERNELS: Table = {
    "GRU": partial(_recurrent, _Cell(_gru, 3, 1, (b"Sigmoid", b"Tanh"))),
    "LSTM": partial(_recurrent, _Cell(_lstm, 4, 2, (b"Sigmoid", b"Tanh", b"Tanh"))),
    "RNN": partial(_recurrent, _Cell(_rnn, 1, 1, (b"Tanh",))),
}
