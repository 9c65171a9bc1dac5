"""Ready feeds: .npz, .npy and ONNX test data. Nothing is read with pickle."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.data.feeds import fitted, input_ports
from onnxdiff.runtime.data.folders import natural_order
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.process.requests import Values
from onnxdiff.sources.names import printable
from onnxdiff.words import code, names

_UNREADABLE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def files_in(path: Path) -> list[Path]:
    """One numpy file or one folder of `input_*.pb` files for each feed, if `path` has any."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in (".npz", ".npy") else []
    if any(path.glob("input_*.pb")):
        return [path]
    found = [*path.glob("[!.]*.[nN][pP][yYzZ]"), *path.glob("test_data_set_*/")]
    return sorted(found, key=natural_order)


def samples(files: list[Path], base: Model, carried: Collection[str]) -> Iterator[Sample]:
    for file in files:
        yield Sample(printable(file.name), partial(_read, file, base, carried))


def _read(path: Path, base: Model, carried: Collection[str]) -> Values:
    ports = input_ports(base)
    arrays = _read_test_data(path, list(ports)) if path.is_dir() else _read_numpy(path)
    needed = [name for name in base.required_inputs if name not in carried]
    if path.suffix.lower() == ".npy" and len(needed) > 1:
        raise OnnxdiffError(
            f"{path}: holds one array, but the base takes {names(needed)}. "
            "Save them together, by name, with `numpy.savez`."
        )
    if ports.keys().isdisjoint(arrays) and list(arrays) == [f"arr_{i}" for i in range(len(arrays))]:
        places = needed if len(arrays) == len(needed) else [*ports, *list(arrays)[len(ports) :]]
        arrays = dict(zip(places, arrays.values(), strict=False))
    return fitted(arrays, base, str(path), carried)


def _read_numpy(path: Path) -> dict[str, Array]:
    name = "arr_0"  # what numpy calls an array that has no name
    try:
        if path.suffix.lower() == ".npy":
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
        elif path.suffix.lower() == ".npy":
            cause = f"cannot be read as an .npy file, as `numpy.save` writes: {error}"
        else:
            cause = f"cannot be read as an .npz file, as `numpy.savez` writes: {error}"
        raise OnnxdiffError(f"{path}: {cause}") from None


def _read_test_data(folder: Path, inputs: list[str]) -> dict[str, Array]:
    """A tensor goes to the input of its name, and else to the input in its place."""
    arrays = {}
    for position, file in enumerate(sorted(folder.glob("input_*.pb"), key=natural_order)):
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
