"""Images, prepared as transformers prepares them."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.data import processors
from onnxdiff.runtime.data.intake import Intake
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.process.requests import Values

if TYPE_CHECKING:
    from PIL.Image import Image

# With formats that pillow cannot read, so that those are refused and not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".heic"),
}
_CHANNELS = (1, 3)


def samples(files: Mapping[str, Path], intake: Intake, processor: Path | None) -> Iterator[Sample]:
    if (shape := intake.main.port.shape) is not None and len(shape) < 3:
        raise OnnxdiffError(
            f"{next(iter(files.values()))}: is an image, but the base takes "
            f"{intake.main.port.type_text}"
        )
    folder = processors.folder_for(processors.IMAGES, intake.base, processor)
    prepare = processors.load(processors.IMAGES, folder, backend="pil")
    for name, path in files.items():
        yield Sample(name, partial(_feed, path, prepare, intake), (name,))


def _feed(path: Path, prepare: Any, intake: Intake) -> Values:
    """A size that the base fixes wins over the processor's: the image is scaled to it."""
    is_channels_last = intake.fixed_size(-1) in _CHANNELS and intake.fixed_size(-3) not in _CHANNELS
    axes = (-1, -3, -2) if is_channels_last else (-3, -2, -1)
    channels, height, width = map(intake.fixed_size, axes)
    with processors.blaming(f"{path}: cannot be read as an image"):
        image = _opened(path, "L" if channels == 1 else "RGB")
    with processors.blaming(f"{path}: the image processor fails on it"):
        arrays = _prepared(image, prepare)
        found = arrays["pixel_values"].shape[-2:]
        if found != (height or found[0], width or found[1]):
            scale = height / image.height if height else (width or 0) / image.width
            size = (width or round(image.width * scale), height or round(image.height * scale))
            scaled = image.resize(size, prepare.resample)
            arrays = _prepared(scaled, prepare, do_resize=False, do_center_crop=False)
    if is_channels_last:
        arrays["pixel_values"] = np.moveaxis(arrays["pixel_values"], -3, -1)
    return intake.feed(arrays, str(path))


def _opened(path: Path, mode: str) -> Image:
    from PIL import Image, ImageOps

    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # of 16 bits, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert(mode)


def _prepared(image: Image, prepare: Any, **options: bool) -> dict[str, Array]:
    pixels = np.atleast_3d(np.asarray(image))
    return dict(prepare(pixels, input_data_format="channels_last", return_tensors="np", **options))
