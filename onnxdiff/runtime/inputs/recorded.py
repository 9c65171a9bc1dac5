"""Saves a feed as an .npz file, which `--inputs` replays."""

import io
import zipfile
from pathlib import Path

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.runtime.process.requests import Values
from onnxdiff.sources.atomic import replace_file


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
