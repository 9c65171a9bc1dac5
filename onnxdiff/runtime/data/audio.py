"""Sound, as one channel at the model's sample rate, in pieces of bounded length."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data import processors
from onnxdiff.runtime.data.intake import Intake
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.process.requests import Values

# With formats that libsndfile cannot read, so that those are refused and not passed over.
SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".m4a", ".aac"}
_PIECE_SECONDS = 30  # Whisper's window. The memory of attention grows with its square.
_UNREADABLE = "cannot be read as audio (WAV, FLAC, MP3 and Ogg can)"


def samples(files: Mapping[str, Path], intake: Intake, processor: Path | None) -> Iterator[Sample]:
    folder = processors.folder_for(processors.AUDIO, intake.base, processor)
    extract = processors.load(processors.AUDIO, folder)
    import soundfile

    length = intake.fixed_size(-1) if extract.feature_size == 1 else None  # of a plain waveform
    seconds = length / extract.sampling_rate if length else _PIECE_SECONDS
    for name, path in files.items():
        with processors.blaming(f"{path}: {_UNREADABLE}"):
            header = soundfile.info(path)
        if not header.frames:
            raise OnnxdiffError(f"{path}: holds no sound")
        step = ceil(seconds * header.samplerate)
        # A last scrap of under a second may be too short for the model.
        starts = range(0, max(1, header.frames - min(step, header.samplerate) + 1), step)
        for start in starts:
            piece = f"{name} at {start / header.samplerate:g} s" if len(starts) > 1 else name
            make = partial(_feed, path, range(start, start + step), length, extract, intake)
            yield Sample(piece, make, (piece,))


def _feed(path: Path, frames: range, length: int | None, extract: Any, intake: Intake) -> Values:
    import soundfile
    import soxr

    with processors.blaming(f"{path}: {_UNREADABLE}"):
        channels, rate = soundfile.read(
            path, len(frames), frames.start, dtype="float32", always_2d=True
        )
    options = {"padding": "max_length", "max_length": length, "truncation": True} if length else {}
    with processors.blaming(f"{path}: the feature extractor fails on it"):
        wave = channels.mean(axis=1)
        if rate != extract.sampling_rate:
            wave = soxr.resample(wave, rate, extract.sampling_rate)
        arrays = extract(
            wave,
            sampling_rate=extract.sampling_rate,
            return_attention_mask=True,
            return_tensors="np",
            **options,
        )
    return intake.feed(arrays, str(path))
