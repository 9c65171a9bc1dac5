"""Fourier transforms. A complex number is a last axis of size 2."""

from functools import partial

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    affordable,
    axis_of,
    scalar,
    shaped,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless


def _complex(x: Array, onesided: int) -> Array:
    decline_unless(x.ndim > 2 and x.size and x.shape[-1] < 3, "a signal without its last axis")
    decline_unless(x.shape[-1] == 1 or not onesided, "one side of a complex signal")
    return np.asarray(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0])


def _spectrum(signal: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    found = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    found = found.take(np.arange(length // 2 + 1), axis) if onesided else found
    return np.stack([found.real, found.imag], -1)


def _dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int, onesided: int
) -> Array:
    decline_unless(not (inverse and onesided), "the inverse of one side")
    signal, at = (
        _complex(x, onesided),
        axis_of(x, -2 if axis is None else scalar(axis, "axis", True)),
    )
    decline_unless(at < signal.ndim, "a transform along the complex axis")
    size = x.shape[at] if length is None else scalar(length, "dft_length", lenient=True)
    reject_unless(size > 0, f"dft_length is {size}, and must be positive")
    affordable((x.size // x.shape[at], size))
    return _spectrum(signal, size, at, inverse, onesided)


def _stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    x = x[..., None] if x.ndim == 2 else x  # as torch exports it, and onnxruntime accepts
    signal, stride = _complex(x, onesided), scalar(step, "frame_step", lenient=True)
    decline_unless(x.ndim == 3 and (window is None or window.ndim == 1), "operands of odd ranks")
    size = (0 if window is None else len(window)) if length is None else scalar(length, "", True)
    decline_unless(min(size, stride) > 0, "frames of no samples")
    reject_unless(size <= x.shape[1], f"a frame has {size} samples, and the signal {x.shape[1]}")
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)[:, ::stride]
    affordable(frames.shape)
    frames = frames if window is None else frames * shaped(window, "window", size)
    return _spectrum(frames, size, 2, 0, onesided)


def _window(terms: tuple[float, ...], size: Array, *, periodic: int, output_datatype: int) -> Array:
    """A sum of cosines, with `terms` as their weights."""
    decline_unless((length := scalar(size, "size", lenient=True)) > 1, "a window of no width")
    angles = np.arange(*affordable([length])) * 2 * np.pi / (length if periodic else length - 1)
    return np.asarray(sum(term * np.cos(i * angles) for i, term in enumerate(terms)), np.float32)


KERNELS: Table = {
    "BlackmanWindow": partial(_window, (0.42, -0.5, 0.08)),
    "HammingWindow-28": partial(_window, (25 / 46, -21 / 46)),
    "HannWindow": partial(_window, (0.5, -0.5)),
    "DFT": _dft,
    "DFT-19": lambda x, length=None, *, axis, **how: _dft(x, length, np.array(axis), **how),
    "STFT": _stft,
}
