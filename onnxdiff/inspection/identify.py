"""Says what a file is, when it is not an ONNX model."""

import re

_EXPORT = "Export the model to ONNX first."
_DOWNLOAD = "Download or copy it again."
_SIGNATURES = [
    (rb"\Z", f"is empty. {_DOWNLOAD}"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the content.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)",
        "is an HTML page. Download the file itself: on Hugging Face, use /resolve/, not /blob/.",
    ),
    (rb".{4}ORTM", "is in onnxruntime's .ort format. Compare the .onnx file it was made from."),
    (rb'.{4}\0{4}\{\s*"', f"is a safetensors file, which holds weights and no graph. {_EXPORT}"),
    (rb"PK\x03\x04", f"is a zip archive, such as a PyTorch checkpoint. Unpack it, or: {_EXPORT}"),
    (rb"\x1f\x8b", "is gzip-compressed. Unpack it first."),
    (rb"GGUF", f"is a GGUF file. {_EXPORT}"),
    (rb".{4}TFL3", f"is a TensorFlow Lite model. {_EXPORT}"),
    (rb"\x89HDF", f"is an HDF5 file, such as a Keras model. {_EXPORT}"),
    (rb"\x80[\x02-\x05]", f"is a Python pickle. {_EXPORT}"),
    (
        rb"(\xef\xbb\xbf)?[\t\n\r -~]{16}",
        "is text, not a binary ONNX model. If it is a model, save it with onnx.save as .onnx.",
    ),
]

TRUNCATED = f"is truncated: it ends in the middle of the model. {_DOWNLOAD}"
NO_GRAPH = "holds no graph: it is truncated, or is another protobuf, such as a saved tensor."


def describe(head: bytes, suspicion: str | None) -> str:
    """Why a file that starts with `head` is no model, and what to do about it."""
    for signature, description in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return description
    if suspicion and head[0] == 0x08:  # every writer puts ir_version first
        return suspicion
    return "is not an ONNX model, or is corrupt. Check that this is the .onnx file itself."
