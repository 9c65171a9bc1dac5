"""A node on its way into the flat graph, which notes what a lowering reads of it."""

from collections.abc import Sequence
from typing import Any

from onnxdiff.inspection import schemas
from onnxdiff.ir.graph import Kind, Value
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.views.basic import View

type Operands = Sequence[Value | None]


class Call:
    """A lowering gets at attributes and inputs only through these methods.

    Whatever it did not read, it cannot have accounted for. So its result is then thrown away, and
    no option is ever dropped in silence, not even one that a later opset adds.
    """

    __slots__ = ("_inputs", "_kind", "_read", "names", "op", "opset")

    def __init__(self, kind: Kind, inputs: Operands, names: Sequence[str]) -> None:
        self._kind, self._inputs, self.names = kind, inputs, names
        self.op, self.opset = kind.op, kind.opset
        self._read: set[int | str] = set()

    def given(self, slot: int) -> Value | None:
        self._read.add(slot)
        return self._inputs[slot] if slot < len(self._inputs) else None

    def input(self, slot: int) -> Value:
        if (value := self.given(slot)) is None:
            raise DeclinedError(f"input {slot} is absent")
        return value

    def view(self, slot: int) -> View:
        return constant(self.input(slot))

    def inputs(self) -> Operands:
        """All of them, to be passed on."""
        self._read.update(range(len(self._inputs)))
        return self._inputs

    def attribute[T](self, name: str, default: T) -> T:
        self._read.add(name)
        value = self._kind.attributes.get(name, default)
        if type(value) is not type(default):
            raise DeclinedError(f"{name} has the wrong type")
        return value

    def count(self, name: str) -> int:
        """An attribute that must be there, and positive."""
        if (value := self.attribute(name, 0)) < 1:
            raise DeclinedError(f"{name} is not a positive number")
        return value

    def other_attributes(self) -> dict[str, Any]:
        """Those not read so far, to be passed on."""
        others = {n: v for n, v in self._kind.attributes.items() if n not in self._read}
        self._read.update(others)
        return others

    def kind(self) -> Kind:
        """The operator with all its attributes, to be passed on."""
        self._read.update(self._kind.attributes)
        return self._kind

    def ignore(self, *names: int | str) -> None:
        """For inputs and attributes that cannot change the result."""
        self._read.update(names)

    def require_accounted_for(self, outputs: int) -> None:
        """An attribute at its default is accounted for: that is what the lowering implements."""
        for slot, value in enumerate(self._inputs):
            if value is not None and slot not in self._read:
                raise DeclinedError(f"input {slot} is not accounted for")
        defaults = schemas.default_attributes(self.op, self.opset)
        for name, setting in self._kind.attributes.items():
            if name not in self._read and setting != defaults.get(name):
                raise DeclinedError(f"{name} is not accounted for")
        if outputs < len(self.names):
            raise DeclinedError(f"output {outputs} is not accounted for")


def constant(value: Value) -> View:
    if value.constant is None:
        raise DeclinedError("an operand is not a constant")
    return value.constant
