"""Holds the user's arrays to the base's inputs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port, port
from onnxdiff.runtime.process.requests import Values
from onnxdiff.words import code, names, suggestion


def input_ports(base: Model) -> dict[str, Port]:
    """The required inputs, then those with a default."""
    declared = {info.name: info for info in base.proto.graph.input}
    return {name: port(declared[name]) for name in base.required_inputs + base.overridable_inputs}


def fitted(
    arrays: Mapping[str, Any], base: Model, label: str, carried: Collection[str] = ()
) -> Values:
    """A feed in the base's own types. `label` starts the message if the arrays make none."""
    ports = input_ports(base)
    for name in base.required_inputs:
        if name not in arrays and name not in carried and not ports[name].is_optional:
            held = f"it holds {names(arrays)}" if arrays else "it is empty"
            raise OnnxdiffError(
                f"{label}: lacks the input {code(name)}, {ports[name].type_text}; {held}"
            )
    for name in arrays:
        if name not in ports:
            hint = suggestion(name, ports) or f" It takes {names(ports)}."
            raise OnnxdiffError(f"{label}: {code(name)} is not an input of the base.{hint}")
    return {name: _value(arrays[name], ports[name], label) for name in ports if name in arrays}


def _value(given: Any, port: Port, label: str) -> Any:
    """A sequence is a list, or an array with its elements stacked."""
    if given is None and port.is_optional:
        return None
    if "sequence(" not in port.dtype:
        return _tensor(given, port, label)
    if not isinstance(given, list | tuple) and not np.ndim(given):
        raise _misfit(np.asarray(given), port, label)
    return [_tensor(element, port, label) for element in given]


def _tensor(given: Any, port: Port, label: str) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise OnnxdiffError(f"{label}: {code(port.name)} is not an array: {error}") from None
    fits = port.shape is None or (
        array.ndim == len(port.shape)
        and all(type(d) is not int or d == n for d, n in zip(port.shape, array.shape, strict=True))
    )
    value = _converted(array, element_type(port.dtype))
    if value is None or not fits:
        raise _misfit(array, port, label)
    return value


def _misfit(array: Array, port: Port, label: str) -> OnnxdiffError:
    found = f"{array.dtype.name} {list(array.shape)}"
    return OnnxdiffError(
        f"{label}: {code(port.name)} is {found}, but the base takes {port.type_text}"
    )


def _converted(array: Array, kind: dtypes.DType) -> Array | None:
    """numpy's default types are welcome: floats may be rounded, and other values must survive."""
    if array.dtype.kind in "USO":
        if kind is not dtypes.STRING:
            return None
        text = np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
        return text.astype(object)
    if array.dtype != kind.numpy and (array.dtype.kind not in "biuf" or not kind.bits):
        return None
    with np.errstate(all="ignore"):
        value = array.astype(kind.numpy, order="C", copy=False)
        if array.dtype == kind.numpy or (array.dtype.kind == "f" and kind.is_float):
            return value
        # Bytes for a float input are raw pixels, which most likely need scaling first.
        is_raw = kind.is_float and array.dtype == np.uint8
        return value if not is_raw and (value == array).all() else None
