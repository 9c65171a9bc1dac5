"""Installs the runtimes that the tables are made from, and asks them what they have and load."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from onnx import ModelProto

# The last patch of each release. The registry cannot be read before 1.16.
CPU_WHEELS = [
    *("1.16.3", "1.17.3", "1.18.1", "1.19.2", "1.20.1", "1.21.1", "1.22.1", "1.23.2", "1.24.4"),
    *("1.25.1", "1.26.0", "1.27.0", "1.28.0", "1.29.0", "1.30.0", "1.31.1", "1.32.0"),
]
CUDA_WHEELS = CPU_WHEELS[CPU_WHEELS.index("1.23.2") :]  # older ones crash without a GPU
WEB_PACKAGE = "1.31.1"
OPENVINO_WHEEL = "2026.5.1"

_HERE = Path(__file__).parent
type Registry = dict[str, list[dict[str, Any]]]  # as `dump_registry.py` prints it


class Loader(NamedTuple):
    """A command that loads models in a real runtime: `load_models.py` or `load_models.cjs`."""

    command: list[str]
    environment: Mapping[str, str] = {}

    def refusals(self, models: Sequence[ModelProto]) -> list[str | None]:
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.onnx") for number in range(len(models))]
            for path, model in zip(paths, models, strict=True):
                path.write_bytes(model.SerializeToString())
            return self.refusals_of_files([str(path) for path in paths])

    def refusals_of_files(self, paths: Sequence[str]) -> list[str | None]:
        """A model that kills the runtime is refused, and the rest go to a new process."""
        answers: list[str | None] = []
        while rest := paths[len(answers) :]:
            done = subprocess.run(
                self.command,
                input="\n".join(rest),
                capture_output=True,
                text=True,
                errors="replace",
                env={**os.environ, **self.environment},
            )
            if done.returncode > 0:
                raise RuntimeError(f"{self.command} failed: {done.stderr[-2000:]}")
            answers += map(json.loads, done.stdout.splitlines())
            if len(answers) < len(paths):
                answers.append(f"killed by signal {-done.returncode}")
        return answers


def python_loader(python: Path | str, runtime: str) -> Loader:
    return Loader([str(python), str(_HERE / "load_models.py"), runtime])


def web_loader(modules: Path | str) -> Loader:
    return Loader(["node", str(_HERE / "load_models.cjs")], {"NODE_PATH": str(modules)})


def release_of(version: str) -> str:
    return version.rpartition(".")[0]


def wheel(work: Path, package: str, version: str) -> Path:
    """The Python of an environment that has the wheel. The older ones need numpy 1."""
    if not (home := work / f"{package}-{version}").exists():
        _output("uv", "venv", "--python", "3.11", home)
        _output("uv", "pip", "install", "-n", "-p", home, f"{package}=={version}", "numpy<2")
    return home / "bin" / "python"


def node_modules(work: Path) -> Path:
    if not (home := work / f"onnxruntime-web-{WEB_PACKAGE}").exists():
        package = f"onnxruntime-web@{WEB_PACKAGE}"
        _output("npm", "install", "--ignore-scripts", "--prefix", home, package)
    return home / "node_modules"


def registry(python: Path | str, **environment: str) -> Registry:
    found: Registry = json.loads(_output(python, _HERE / "dump_registry.py", **environment))
    return found


def cpu_registry(work: Path, version: str) -> Registry:
    return registry(wheel(work, "onnxruntime", version))


def cuda_registry(work: Path, version: str) -> Registry:
    """Only the dump is kept, since each wheel takes half a gigabyte."""
    if not (dump := work / f"onnxruntime-gpu-{version}.json").exists():
        home = wheel(work, "onnxruntime-gpu", version).parent.parent
        _stand_in_for_cuda(home)
        dump.write_text(json.dumps(registry(home / "bin" / "python", LD_LIBRARY_PATH=str(home))))
        shutil.rmtree(home)
    found: Registry = json.loads(dump.read_text())
    return found


def _stand_in_for_cuda(home: Path) -> None:
    """The providers list their kernels once they have loaded, and need no working GPU for that.

    So each NVIDIA library that they link is replaced by one whose functions report success.
    """
    providers = [p for n in ("cuda", "tensorrt") for p in home.rglob(f"*_providers_{n}.so")]
    imports = re.findall(r" U (\w+)(?:@lib(?:cu|nv)\S+)?$", _output("nm", "-Du", *providers), re.M)
    source = home / "stand_in.c"
    functions = set(imports) - {"Provider_GetHost"}  # onnxruntime's own
    source.write_text("".join(f"long {name}() {{ return 0; }}\n" for name in functions))
    headers = _output("objdump", "-p", *providers)
    for library in set(re.findall(r"NEEDED +(lib(?:cu|nv)\S+)", headers)):
        naming = f"-Wl,--default-symver,-soname,{library}"
        _output("cc", "-shared", source, "-o", home / library, naming)


def _output(*command: Path | str, **environment: str) -> str:
    env = {**os.environ, **environment}
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout
