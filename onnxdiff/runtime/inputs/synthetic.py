"""Seeded feeds at several sizes, for a user who has no data at hand."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from math import inf, prod

import numpy as np

from onnxdiff.evaluate.feeds import Padding, axes, generate, sizes
from onnxdiff.evaluate.feeds.axes import Shapes
from onnxdiff.evaluate.feeds.roles import Meaning, element_type, roles
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.script import Aimed, Script, single
from onnxdiff.runtime.inputs.streams import Stream
from onnxdiff.runtime.process.child import ModelError, StoppedError
from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.runtime.records import InputKind

FEEDS = 5
_CHUNKS = 8  # of a stream: enough for an error in its state to show
_MOST_ELEMENTS = 1 << 30
_LIKELY_RANKS = (2, 1, 4, 3, 0)
_PADDED_VARIANT = 3  # has several rows
_SHORT = 32


class Noise:
    kind = InputKind.NOISE

    def __init__(self, baseline: Baseline, candidate: Model, bridge: Bridge) -> None:
        self._baseline, self._base, self._candidate = baseline, baseline.model, candidate
        self._stream = Stream(self._base)
        ports, dims = [role.port for role in roles(self._base).values()], baseline.options.dims
        sizes.require_known(dims, ports)
        # An axis that the user set by its symbol is no longer the candidate's to freeze.
        chosen = {f"{p.name}:{i}" for p in ports for i, d in enumerate(p.shape or ()) if d in dims}
        self._frozen = {axis: n for axis, n in bridge.frozen_axes.items() if axis not in chosen}
        self._ports, self._dims = bridge.narrowed(ports), self._frozen | dims
        self._axes = axes.find(self._ports)
        # Only a cache that the model does not give back gets noise, on which any may look broken.
        self.overstates = inf if any(map(axes.is_cache, ports)) else 1.0

    def scripts(self) -> list[Script]:
        return self._accepted

    def brief(self, worst: list[Script]) -> list[Script]:
        return worst

    def timed(self) -> Script:
        return self._accepted[len(self._accepted) // 2]

    def left_padded(self) -> Aimed | None:
        """The same tokens as with padding on the right, moved to the end of their rows."""
        masks = [
            r for r in roles(self._base).values() if r.kind in (Meaning.MASK, Meaning.PADDING_MASK)
        ]
        if self._axes.past or len(masks) != 1 or len(masks[0].port.shape or ()) != 2:
            return None
        if not (control := self._baseline.any_accepted(self._ladder(_PADDED_VARIANT, self._dims))):
            return None
        feed = control.steps()[0].feed
        tokens = feed[masks[0].port.name].astype(bool) ^ (masks[0].kind is Meaning.PADDING_MASK)
        order = np.arange(len(tokens))[:, None], np.argsort(tokens, axis=1, kind="stable")
        moved = {n: v[order] if np.shape(v)[:2] == tokens.shape else v for n, v in feed.items()}
        script = None if tokens.all() else self._baseline.any_accepted([single(lambda: moved)])
        return script and Aimed(script, control)

    def beyond(self, length: int) -> Aimed | None:
        dynamic = [axis for port in self._ports for axis in axes.dynamic_axes(port)]
        axis = self._axes.sequence if self._axes.sequence in dynamic else next(iter(dynamic), None)
        if axis is None or axis.name in self._frozen:
            return None
        batch = {self._axes.batch.name: 1} if self._axes.batch else {}
        script, control = (
            self._baseline.any_accepted(
                self._ladder(0, batch | self._frozen | {axis.name: size}, Padding.NONE)
            )
            for size in (length + max(_SHORT, length // 4), min(length, _SHORT))
        )
        return script and Aimed(script, control or self._accepted[0])

    @cached_property
    def _accepted(self) -> list[Script]:
        found, refusal = [], None
        for variant in range(FEEDS):
            try:
                found.append(self._baseline.first_accepted(self._ladder(variant, self._dims)))
            except StoppedError:
                raise
            except ModelError as error:
                refusal = refusal or error  # other sizes or values may suit the base
        if refusal and not found:
            raise refusal
        return found

    def _ladder(
        self, variant: int, dims: Mapping[str, int], padding: Padding = Padding.RIGHT
    ) -> Iterator[Script]:
        for rank in _LIKELY_RANKS if any(port.shape is None for port in self._ports) else [0]:
            tensors = [_as_tensor(port, rank) for port in self._ports]
            for shapes in sizes.plans(tensors, variant, dims, realistic=True):
                if sum(map(prod, shapes.values())) <= _MOST_ELEMENTS:
                    yield Script(partial(self._steps, shapes, variant, padding))

    def _steps(self, shapes: Shapes, seed: int, padding: Padding) -> list[Step]:
        first = self._feed(shapes, seed, padding)
        if not self._stream.carried:
            return [Step(first)]
        feeds = [first | {name: np.zeros_like(first[name]) for name in self._stream.carried}]
        for chunk in range(1, _CHUNKS):  # a setting, such as the sample rate, stays as it is
            fresh = self._feed(shapes, seed + chunk * FEEDS, padding)
            feeds.append(first | {name: v for name, v in fresh.items() if np.size(v) > 1})
        return self._stream.steps(feeds)

    def _feed(self, shapes: Shapes, seed: int, padding: Padding) -> Values:
        draw = partial(generate, self._base, shapes, counterpart=self._candidate, padding=padding)
        feed: Values = draw(seed)
        for name, role in roles(self._base).items():
            if "sequence(" in role.port.dtype:
                feed[name] = [feed[name], draw(seed + FEEDS)[name]]
        return feed


def _as_tensor(port: Port, rank: int) -> Port:
    shape = (None,) * rank if port.shape is None else port.shape
    return Port(port.name, element_type(port.dtype).name, shape)
