"""Concrete shapes for inputs with dynamic axes."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from math import prod
from types import MappingProxyType
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds import axes, state
from onnxdiff.evaluate.feeds.axes import Axis, Shapes
from onnxdiff.inspection.ports import Port
from onnxdiff.words import code, names, suggestion

_BATCHES = (2, 3, 1, 4, 5)  # by variant
_LENGTHS = (7, 10, 17, 24, 32)
_SMALL_ROW = 256  # elements: a table this narrow is cheap, and needs more rows to be tested
_CLASSIC_IMAGES = (224, 256, 384)
_TEXT_LINES = ((48, 320), (32, 320))
_WHISPER_FEATURES = (80, 3000)
_CHUNKS = (576, 512, 288, 256)  # samples, as streaming detectors take them at 16 and 8 kHz
_WAVEFORM = re.compile(r"audio|wav|speech|pcm|samples|input_values", re.I)


class _Rung(NamedTuple):
    """One way to choose sizes. A field that is None leaves those axes small and distinct."""

    tied: bool = False  # by position, whatever their symbols
    batch: int | None = None
    sequence: int | None = None
    past: int | None = None
    mask_spans_cache: bool = True
    image: tuple[int, ...] | None = None
    signal: tuple[int, ...] | None = None  # the last axes of a waveform or a spectrogram


def plans(
    inputs: list[Port],
    variant: int,
    dims: Mapping[str, int] = MappingProxyType({}),
    realistic: bool = False,
) -> Iterator[Shapes]:
    """Shapes to try in order, until the model accepts one. `dims` is keyed as `axis_names` is.

    Each variant has other sizes, except on the last rungs, which try the sizes that models with
    a falsely dynamic axis usually need. Inputs that are not tensors of known rank are left out.
    `realistic` starts with images and sound of the sizes that a model is made for.
    """
    ports = [port for port in inputs if port.shape is not None and "(" not in port.dtype]
    sizer, seen = _Sizer(ports, variant, dims), []
    for rung in [*(_realistic(ports, variant) if realistic else ()), *_ladder(ports, variant)]:
        if (shapes := sizer.shapes(rung)) not in seen:
            seen.append(shapes)
            yield shapes


def axis_names(inputs: list[Port]) -> set[str]:
    """What `dims` can set: a symbol, a term of one such as `past + seq`, or INPUT:AXIS."""
    found = set()
    for port in inputs:
        for axis in axes.dynamic_axes(port):
            found.add(axis.name)
            if isinstance(symbol := (port.shape or ())[axis.position], str):
                found |= {symbol, *(f for t in _terms(symbol) for f in t if not f.isdecimal())}
    return found


def require_known(dims: Mapping[str, int], ports: list[Port]) -> None:
    known = sorted(axis_names(ports), key=lambda name: (":" in name, name))
    for name, size in dims.items():
        if size < 0:
            raise OnnxdiffError(f"--dim: the size of {code(name)} cannot be negative")
        if name not in known:
            others = f" Its dynamic axes are {names(known)}." if known else ""
            hint = suggestion(name, known) or others
            raise OnnxdiffError(f"--dim: the base has no dynamic input axis {code(name)}.{hint}")


def _ladder(ports: list[Port], variant: int) -> list[_Rung]:
    side = 32 * (variant + 2)
    rungs = [_Rung(), _Rung(tied=True), _Rung(image=(side, side + 32)), _Rung(image=(side, side))]
    if variant > 1:  # the larger variants are for measuring, where a tiny image tells little
        rungs.insert(0, rungs.pop(2))
    if axes.find(ports).past:
        rungs[1:1] = [_Rung(sequence=1), _Rung(past=0), _Rung(mask_spans_cache=False)]
    rungs.append(_Rung(signal=(3200 + 1600 * variant,)))
    usual = [_Rung(image=(size, size)) for size in _CLASSIC_IMAGES]
    usual.append(_Rung(signal=_WHISPER_FEATURES))
    return [r._replace(batch=b) for group in (rungs, usual) for b in (None, 1) for r in group]


def _realistic(ports: list[Port], variant: int) -> list[_Rung]:
    rungs = []
    if any(map(is_image, ports)):
        side = 32 * (variant + 4)
        rungs += [_Rung(image=(side + 5, side + 27))] * (variant < 2)  # fits no stride
        rungs += [_Rung(image=size) for size in ((side, side + 32), (side, side))]
        rungs += [_Rung(image=(high, wide + 16 * variant)) for high, wide in _TEXT_LINES]
    if _is_sound(ports) and any(map(state.is_recurrent, ports)):
        rungs += [_Rung(signal=(size,)) for size in _CHUNKS]
    elif _is_sound(ports):
        rungs.append(_Rung(signal=(16000 + 1600 * variant,)))
    return rungs


def is_image(port: Port) -> bool:
    shape = port.shape or ()
    has_channels = len(shape) == 4 and any(
        dim in (1, 3, 4) or "channel" in str(dim).lower() for dim in (shape[1], shape[3])
    )
    return has_channels and not axes.is_cache(port) and not axes.is_mask(port)


def _is_sound(ports: list[Port]) -> bool:
    has_rate = any(port.name in ("sr", "sample_rate", "sampling_rate") for port in ports)
    flat = (port for port in ports if len(port.shape or ()) == 2)
    return has_rate or any(_WAVEFORM.search(f"{port.name} {port.shape}") for port in flat)


def _terms(symbol: str) -> list[list[str]]:
    """A symbol as a sum of products."""
    return [[f.strip() for f in term.split("*")] for term in re.split(r"\+|_plus_", symbol)]


def _by_variant(table: tuple[int, ...], variant: int) -> int:
    return table[variant] if variant < len(table) else table[-1] + variant - len(table) + 1


class _Sizer:
    def __init__(self, ports: list[Port], variant: int, dims: Mapping[str, int]) -> None:
        self._ports, self._variant, self._dims = ports, variant, dims
        self._axes = axes.find(ports)
        self._symbols: dict[Axis, str] = {}
        declared = {a: (p.shape or ())[a.position] for p in ports for a in axes.dynamic_axes(p)}
        by_position = {a.position: str(dim) for a, dim in reversed(declared.items()) if dim}
        for axis, dim in declared.items():
            is_past = axis == self._axes.past or self._is_like_past(axis)
            unnamed = "#past" if is_past else by_position.get(axis.position, f"#{axis.position}")
            self._symbols[axis] = str(dim or unnamed)
        for port in filter(state.is_recurrent, ports):
            for axis in axes.dynamic_axes(port):  # a state has one row for each of the batch
                if not declared[axis] and not axes.is_cache(port) and self._axes.batch:
                    self._symbols[axis] = self._symbols[self._axes.batch]

    def shapes(self, rung: _Rung) -> Shapes:
        sizes = self._preset(rung)
        self._unused = count(_by_variant(_LENGTHS, self._variant), 2)
        found = {p.name: [d if type(d) is int else 0 for d in p.shape or ()] for p in self._ports}
        for axis, symbol in self._symbols.items():
            if rung.tied and symbol not in sizes:
                first = next(s for a, s in self._symbols.items() if a.position == axis.position)
                sizes[symbol] = self._size(first, sizes)
            found[axis.input][axis.position] = self._dims.get(axis.name, self._size(symbol, sizes))
        past, sequence = self._axes.past, self._axes.sequence
        if past and sequence and rung.mask_spans_cache:
            for axis in self._total_lengths():
                found[axis.input][axis.position] = past.size(found) + sequence.size(found)
        return {name: tuple(shape) for name, shape in found.items()}

    def _is_like_past(self, axis: Axis) -> bool:
        port = next(port for port in self._ports if port.name == axis.input)
        past = self._axes.past
        return past is not None and axes.is_cache(port) and axis.position == past.position

    def _preset(self, rung: _Rung) -> dict[str, int]:
        """The sizes that the user or the rung dictates, by symbol."""
        wanted = {
            self._axes.batch: rung.batch or self._batch_size(),
            self._axes.sequence: rung.sequence,
            self._axes.past: rung.past,
        }
        for port in self._ports:
            if not (axes.is_cache(port) or axes.is_mask(port) or state.is_recurrent(port)):
                wanted |= _media_sizes(port, rung)
        sizes = {
            self._symbols[axis]: size
            for axis, size in wanted.items()
            if axis in self._symbols and size is not None
        }
        for axis, symbol in self._symbols.items():  # an axis takes those tied to it along
            if axis.name in self._dims:
                sizes[symbol] = self._dims[axis.name]
        return sizes | dict(self._dims)

    def _batch_size(self) -> int:
        row = sum(prod(d for d in p.shape or () if type(d) is int) for p in self._ports)
        is_table = len(set(self._symbols.values())) == 1 and row <= _SMALL_ROW
        if is_table and self._variant > 2:
            return 8 * self._variant
        return _by_variant(_BATCHES, self._variant)

    def _size(self, symbol: str, sizes: dict[str, int]) -> int:
        if symbol not in sizes:
            if symbol.isdecimal():
                return int(symbol)
            if (terms := _terms(symbol)) == [[symbol]]:
                sizes[symbol] = next(self._unused)
            else:
                sizes[symbol] = sum(prod(self._size(f, sizes) for f in term) for term in terms)
        return sizes[symbol]

    def _total_lengths(self) -> Iterator[Axis]:
        """The axes that cover the cache and the new tokens, whatever the exporter called them."""
        masks = {
            Axis(port.name, len(port.shape or ()) - 1)
            for port in self._ports
            if axes.is_mask(port) and not axes.is_cross_attention(port)
        }
        cached = self._symbols.get(self._axes.past) if self._axes.past else None
        for axis, symbol in self._symbols.items():
            is_set = symbol in self._dims or axis.name in self._dims
            is_shared = axis in masks and symbol == self._symbols.get(self._axes.sequence or axis)
            is_total = axis in masks or ("total" in symbol.lower() and symbol != cached)
            if is_total and (is_shared or not is_set):
                yield axis


def _media_sizes(port: Port, rung: _Rung) -> dict[Axis | None, int | None]:
    shape = port.shape or ()
    rank, sizes = len(shape), tuple[int, ...]()
    if rung.image and rank >= 4:
        is_channels_last = shape[-1] in (1, 3, 4) or "channel" in str(shape[-1]).lower()
        sizes = (*rung.image, 3) if is_channels_last else (3, *rung.image)
    elif rung.signal and rank in (2, 3) and ("FLOAT" in port.dtype or port.dtype == "DOUBLE"):
        is_frames_first = rank == 3 and type(shape[-1]) is int
        sizes = (rung.signal[-1] // 16, 0) if is_frames_first else rung.signal[1 - rank :]
    return {Axis(port.name, rank - len(sizes) + i): size for i, size in enumerate(sizes)}
