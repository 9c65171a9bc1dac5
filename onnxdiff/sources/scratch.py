"""A model that is not on disk is written to a temporary folder, and read like any other."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import PROTO_LABEL

if TYPE_CHECKING:
    from onnx import ModelProto


@contextmanager
def scratch_folder(label: str) -> Iterator[Path]:
    """Its parent is ours too, because preprocessing files are also looked for one folder up."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="onnxdiff-", ignore_cleanup_errors=True)
    except OSError as error:
        cause = f"needs a temporary folder: {error.strerror}. Point TMPDIR at a disk with room."
        raise OnnxdiffError(f"{label}: {cause}") from None
    with folder as name:
        (inner := Path(name, "model")).mkdir()
        yield inner


@contextmanager
def spooled(proto: ModelProto) -> Iterator[ModelFile]:
    from google.protobuf.message import EncodeError

    with scratch_folder(PROTO_LABEL) as folder:
        path = folder / "model.onnx"
        try:
            path.write_bytes(proto.SerializeToString())
        except EncodeError:
            raise OnnxdiffError(
                f"{PROTO_LABEL}: is over 2 GiB. Save it and pass the path."
            ) from None
        except OSError as error:
            raise OnnxdiffError(
                f"{PROTO_LABEL}: cannot be written to {folder}: {error.strerror}"
            ) from None
        yield ModelFile(path, PROTO_LABEL, has_folder=False)
