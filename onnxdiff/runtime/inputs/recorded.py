"""Feeds in files: read from .npz, .npy and ONNX test data, and saved as .npz. Never with pickle."""

import io
import re
import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.profile import Profile
from onnxdiff.runtime.inputs.synthetic import Ladder
from onnxdiff.runtime.process.requests import Values
from onnxdiff.sources.atomic import replace_file
from onnxdiff.words import code, names, suggestion

_UNREADABLE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def files_in(path: Path) -> list[Path]:
    """One numpy file or one folder of `input_*.pb` files for each feed."""
    if path.is_file() or any(path.glob("input_*.pb")):
        return [path]
    if not path.is_dir():
        raise OnnxdiffError(f"{path}: there is no such file or folder of inputs")
    found = [file for file in path.glob("*.np[yz]") if not file.name.startswith(".")]
    found += [folder for folder in path.glob("test_data_set_*") if folder.is_dir()]
    if not found:
        raise OnnxdiffError(f"{path}: holds no .npz or .npy file, and no test_data_set_* folder")
    return sorted(found, key=_natural_order)


def ladders(path: Path, base: Profile) -> list[Ladder]:
    return [iter([partial(_read, file, base)]) for file in files_in(path)]


def save(feed: Values, path: Path) -> None:
    content = io.BytesIO()
    # np.savez would take an input named `file` for its own argument.
    with zipfile.ZipFile(content, "w") as archive:
        for name, value in feed.items():
            array = np.asarray(value)
            if array.dtype == object:
                array = array.astype(str)
            elif array.dtype.type.__module__ == "ml_dtypes":
                array = array.astype(dtypes.of_array(array).computed_as)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    replace_file(path, content.getvalue())


def _natural_order(path: Path) -> list[tuple[int, str]]:
    return [(len(p) if p.isdecimal() else 0, p) for p in re.split(r"(\d+)", path.name)]


def _read(path: Path, base: Profile) -> Values:
    ports = {port.name: port for port in base.inputs + base.overridable_inputs}
    arrays = _read_test_data(path, list(ports)) if path.is_dir() else _read_numpy(path)
    if path.suffix == ".npy" and len(needed := [p.name for p in base.inputs]) > 1:
        raise OnnxdiffError(
            f"{path}: holds one array, but the base takes {names(needed)}. "
            "Save them together, by name, with `numpy.savez`."
        )
    if ports.keys().isdisjoint(arrays) and list(arrays) == [f"arr_{i}" for i in range(len(arrays))]:
        arrays = dict(zip([*ports, *list(arrays)[len(ports) :]], arrays.values(), strict=False))
    for port in base.inputs:
        if port.name not in arrays and not port.is_optional:
            held = f"it holds {names(arrays)}" if arrays else "it is empty"
            raise OnnxdiffError(
                f"{path}: lacks the input {code(port.name)}, {port.type_text}; {held}"
            )
    for name in arrays:
        if name not in ports:
            hint = suggestion(name, ports) or f" It takes {names(ports)}."
            raise OnnxdiffError(f"{path}: {code(name)} is not an input of the base.{hint}")
    return {name: _fitted(arrays[name], ports[name], path) for name in ports if name in arrays}


def _read_numpy(path: Path) -> dict[str, Array]:
    name = "arr_0"  # what numpy calls an array that has no name
    try:
        if path.suffix == ".npy":
            with path.open("rb") as lone:
                return {name: np.lib.format.read_array(lone, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for entry in archive.namelist():
                name = entry.removesuffix(".npy")
                with archive.open(entry) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            return arrays
    except (*_UNREADABLE, RuntimeError) as error:
        if "allow_pickle" in str(error):
            cause = f"{code(name)} holds Python objects, which need pickle. Save a plain array."
        elif path.suffix == ".npy":
            cause = f"cannot be read as an .npy file, as `numpy.save` writes: {error}"
        else:
            cause = f"cannot be read as an .npz file, as `numpy.savez` writes: {error}"
        raise OnnxdiffError(f"{path}: {cause}") from None


def _read_test_data(folder: Path, inputs: list[str]) -> dict[str, Array]:
    """A tensor goes to the input of its name, and else to the input in its place."""
    arrays = {}
    for position, file in enumerate(sorted(folder.glob("input_*.pb"), key=_natural_order)):
        try:
            tensor = TensorProto.FromString(file.read_bytes())
            if tensor.data_location == TensorProto.EXTERNAL:
                raise ValueError("its data is external")
            array = numpy_helper.to_array(tensor)
        except (*_UNREADABLE, DecodeError, TypeError, KeyError) as error:
            raise OnnxdiffError(f"{file}: cannot be read as an ONNX tensor: {error}") from None
        is_placed = tensor.name not in inputs and position < len(inputs)
        arrays[inputs[position] if is_placed else tensor.name or file.name] = array
    return arrays


def _fitted(array: Array, port: Port, path: Path) -> Array | list[Array]:
    """A sequence is stored with its elements stacked."""
    is_sequence = "sequence(" in port.dtype
    shape, value = array.shape[is_sequence:], _converted(array, element_type(port.dtype))
    fits = port.shape is None or (
        len(shape) == len(port.shape)
        and all(not isinstance(d, int) or d == n for d, n in zip(port.shape, shape, strict=True))
    )
    if value is None or not fits or (is_sequence and not array.ndim):
        found = f"{array.dtype.name} {list(array.shape)}"
        raise OnnxdiffError(
            f"{path}: {code(port.name)} is {found}, but the base takes {port.type_text}"
        )
    return [np.asarray(element) for element in value] if is_sequence else value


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
