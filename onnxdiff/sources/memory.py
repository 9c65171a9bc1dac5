"""A ModelProto, written to a temporary file so that it is read like any other model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.scratch import scratch_folder

if TYPE_CHECKING:
    from onnx import ModelProto

LABEL = "<ModelProto>"


@contextmanager
def spooled(proto: "ModelProto") -> Iterator[ModelFile]:
    from google.protobuf.message import EncodeError

    with scratch_folder(LABEL) as folder:
        path = folder / "model.onnx"
        try:
            path.write_bytes(proto.SerializeToString())
        except EncodeError:
            raise OnnxdiffError(f"{LABEL}: is over 2 GiB. Save it and pass the path.") from None
        except OSError as error:
            raise OnnxdiffError(
                f"{LABEL}: cannot be written to {folder}: {error.strerror}"
            ) from None
        yield ModelFile(path, LABEL, has_folder=False)
