"""Which execution provider the user means, and whether this onnxruntime has it."""

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.options import CPU, RunOptions
from onnxdiff.runtime.process.child import Child, ModelError
from onnxdiff.words import code, names

_OLDEST = (1, 24)  # the first release that tells which provider took each node


def provider_named(options: RunOptions, child: Child) -> str:
    """The full name. A plugin is registered in `child`, so call this once for each."""
    wanted, library = options.provider, options.provider_library
    if wanted == CPU and not library:  # every build has it, so there is no need to wait
        return wanted
    version, providers = child.runtime
    is_old = tuple(map(int, version.split(".")[:2])) < _OLDEST
    if is_old and (library or _matching(wanted, [CPU]) is None):
        raise OnnxdiffError(
            f"--provider: onnxruntime {version} cannot show whether a provider took the model. "
            "Upgrade the package that you have, such as onnxruntime-gpu, to "
            f"{_OLDEST[0]}.{_OLDEST[1]} or later."
        )
    if library:
        providers = _plugged(library, child, options.timeout)
        if wanted == CPU:
            return providers[0]
    if found := _matching(wanted, providers):
        return found
    raise OnnxdiffError(
        f"--provider: onnxruntime {version} has no {code(wanted)}, only {names(providers)}. "
        "Uninstall this build before you install one that has it, since they share their files. "
        "A plugin needs `--provider-library`."
    )


def _matching(wanted: str, providers: list[str]) -> str | None:
    spellings = wanted.lower(), f"{wanted.lower()}executionprovider"
    return next((provider for provider in providers if provider.lower() in spellings), None)


def _plugged(library: str, child: Child, timeout: float) -> list[str]:
    child.send("plug", library)
    try:
        providers: list[str] = child.receive(timeout)
    except ModelError as error:
        raise OnnxdiffError(f"--provider-library: {library} does not load: {error}") from None
    if not providers:
        raise OnnxdiffError(f"--provider-library: {library} finds no device on this machine")
    return providers
