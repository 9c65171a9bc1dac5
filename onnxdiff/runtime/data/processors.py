"""Loads Hugging Face preprocessing from local files. It runs no code of theirs, and is offline."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model


class Loader(NamedTuple):
    auto_class: str  # of transformers
    files: tuple[str, ...]  # any one of which marks a folder as the right one
    packages: tuple[str, ...]
    purpose: str


_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model")
TEXT = Loader("AutoTokenizer", _VOCABULARIES, ("transformers",), "text")
IMAGES = Loader("AutoImageProcessor", _CONFIGS, ("transformers", "PIL"), "images")
AUDIO = Loader("AutoFeatureExtractor", _CONFIGS, ("transformers", "soundfile", "soxr"), "audio")


def folder_for(loader: Loader, base: Model, named: Path | None) -> Path:
    """The folder of `--processor`, or else the base's, or the one above that."""
    beside = Path(os.path.abspath(base.source.path)).parent  # noqa: PTH100 (links stay)
    folders = [Path(named)] if named else [beside, beside.parent] * base.source.has_folder
    for folder in folders:
        if any((folder / name).is_file() for name in loader.files):
            return folder
    where = f"in {folders[0]}" if named else f"beside {base.source.label} or one folder up"
    raise OnnxdiffError(
        f"To prepare {loader.purpose}, onnxdiff needs the model's {loader.files[0]}, and there is "
        f"none {where}. Name its folder with `--processor`, or make the feeds with "
        "`--inputs FILE.py:FUNCTION`."
    )


def load(loader: Loader, folder: Path, **options: object) -> Any:
    if not all(map(find_spec, loader.packages)):
        raise OnnxdiffError(
            f"To prepare {loader.purpose}, onnxdiff needs the extra `onnxdiff[data]`. Install it "
            'with `pip install ".[data]"` in a clone, or with '
            "`pip install transformers pillow soundfile soxr`."
        )
    with blaming(f"{folder}: its preprocessing for {loader.purpose} does not load"):
        import transformers

        return getattr(transformers, loader.auto_class).from_pretrained(
            folder.absolute(), local_files_only=True, trust_remote_code=False, **options
        )


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Around calls into transformers and the decoders, which log much and raise anything."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except OnnxdiffError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = (
                "it needs code from the model's repository, which onnxdiff never runs. "
                "Make the feeds with `--inputs FILE.py:FUNCTION`."
            )
        elif "`model_type`" in cause:
            cause = "it does not say which kind of model it is for. Add the model's config.json."
        raise OnnxdiffError(f"{subject}: {cause}") from None
    finally:
        logging.disable(level)
