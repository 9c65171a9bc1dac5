"""Reads the profile that `onnxdiff inspect -o model.json` wrote, in this or an earlier release."""

import json

import msgspec

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.profile import SCHEMA_VERSION, Profile
from onnxdiff.sources.file import ModelFile

_REMAKE = "Make one with `onnxdiff inspect MODEL -o FILE.json`."


class NotASnapshotError(OnnxdiffError):
    """The file is JSON of another kind."""


def read_snapshot(file: ModelFile) -> Profile:
    try:
        document = json.loads(file.path.read_bytes())
        is_ours = isinstance(document, dict) and "schema_version" in document
        if not is_ours or "verdict" in document:
            kind = "a report, not a snapshot" if is_ours else "not an onnxdiff snapshot"
            raise NotASnapshotError(f"{file.label}: is {kind}. {_REMAKE}")
        if isinstance(version := document["schema_version"], int) and version != SCHEMA_VERSION:
            raise OnnxdiffError(
                f"{file.label}: has snapshot format {version}, and this onnxdiff reads format "
                f"{SCHEMA_VERSION}. Upgrade onnxdiff, or make the snapshot again."
            )
        profile = msgspec.json.decode(msgspec.json.encode(document), type=Profile)
    except OSError as error:
        raise OnnxdiffError(f"{file.label}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise OnnxdiffError(f"{file.label}: is not a valid snapshot: {error}. {_REMAKE}") from None
    return msgspec.structs.replace(profile, path=file.label)
