"""The options of `--run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from onnxdiff.errors import OnnxdiffError
from onnxdiff.words import code

if TYPE_CHECKING:
    from onnxdiff.runtime.options import RunOptions

Run = Annotated[bool, Option("--run", help="Also run both models and compare their outputs.")]
Inputs = Annotated[
    Path | None,
    Option(help="With --run: real data, as text, images, audio, CSV, .npz or FILE.py:FUNCTION."),
]
Processor = Annotated[
    Path | None, Option(help="With --run: the folder of the tokenizer or preprocessor files.")
]
Metric = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="With --run: your own score of outputs.")
]
ProviderOptions = Annotated[
    list[str] | None,
    Option("--provider-option", metavar="KEY=VALUE", help="With --run: an option of the provider."),
]
ProviderLibrary = Annotated[
    str | None, Option(help="With --run: a plugin provider's library or Python module.")
]
CustomOps = Annotated[
    list[Path] | None, Option("--custom-ops", help="With --run: a library of custom operators.")
]
Provider = Annotated[str | None, Option(help="With --run: the execution provider, such as cuda.")]
Threads = Annotated[int | None, Option(min=1, help="With --run: the threads for each model.")]
Timing = Annotated[bool, Option(help="With --run: measure latency and memory.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="With --run: the limit for one load or run (120).")
]


def run_options(
    run: bool,
    dims: list[str] | None,
    inputs: Path | None,
    provider: str | None,
    threads: int | None,
    timing: bool,
    timeout: float | None,
    processor: Path | None = None,
    metric: str | None = None,
    provider_options: list[str] | None = None,
    provider_library: str | None = None,
    custom_ops: list[Path] | None = None,
    save_inputs: Path | None = None,
) -> RunOptions | None:
    chosen = {
        "--dim": ("dims", sizes(dims) or None),
        "--inputs": ("inputs", inputs),
        "--save-inputs": ("save_inputs", save_inputs),
        "--provider": ("provider", provider),
        "--threads": ("threads", threads),
        "--no-timing": ("timing", None if timing else False),
        "--timeout": ("timeout", timeout),
        "--processor": ("processor", processor),
        "--metric": ("metric", metric),
        "--provider-option": (
            "provider_options",
            provider_options and dict(map(_provider_option, provider_options)),
        ),
        "--provider-library": ("provider_library", provider_library),
        "--custom-ops": ("custom_ops", custom_ops),
    }
    given: dict[str, Any] = {f: pair for f, pair in chosen.items() if pair[1] not in (None, [])}
    if not run:
        if stray := [flag for flag in given if flag not in ("--dim", "--save-inputs")]:
            raise OnnxdiffError(f"{stray[0]} has no effect without --run")
        return None
    from onnxdiff.runtime.options import RunOptions

    return RunOptions(**dict(given.values()))


def sizes(dims: list[str] | None) -> dict[str, int]:
    return dict(map(dim, dims or []))


def dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal() and len(size) < 19):
        raise OnnxdiffError(f"--dim: {code(text)} is not NAME=SIZE, such as `batch_size=8`")
    return name, int(size)


def _provider_option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise OnnxdiffError(
            f"--provider-option: {code(text)} is not KEY=VALUE, such as `device_id=1`"
        )
    return key, value
