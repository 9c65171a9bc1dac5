"""Loads models in a real runtime, and prints one line of JSON for each: its refusal, or null.

    python load_models.py onnxruntime|openvino|openvino-reader < paths

It needs nothing but that runtime, so it runs in an environment of any release.
"""

import json
import os
import sys
from collections.abc import Callable


def onnxruntime_loader() -> Callable[[str], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return lambda path: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def openvino_loader(compiles: bool = True) -> Callable[[str], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it reports each import
    import openvino

    core = openvino.Core()
    if not compiles:
        return lambda path: core.read_model(path)
    alike_on_each_cpu = {"INFERENCE_PRECISION_HINT": "f32"}  # else some compute in bfloat16
    return lambda path: core.compile_model(core.read_model(path), "CPU", alike_on_each_cpu)


LOADERS: dict[str, Callable[[], Callable[[str], object]]] = {
    "onnxruntime": onnxruntime_loader,
    "openvino": openvino_loader,
    "openvino-reader": lambda: openvino_loader(compiles=False),
}


def main() -> None:
    load = LOADERS[sys.argv[1]]()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the runtimes print warnings to stdout
    for path in sys.stdin.read().splitlines():
        try:
            load(path)
            refusal = None
        except Exception as error:
            refusal = str(error)
        print(json.dumps(refusal), file=answers, flush=True)


if __name__ == "__main__":
    main()
