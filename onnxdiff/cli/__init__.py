"""The command line's process: its settings, and the exit status of whatever goes wrong."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from onnxdiff.errors import OnnxdiffError

CANNOT_COMPARE = 2
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM


def main() -> None:
    # Weights are streamed on one thread per core, so BLAS threads would only add start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(0.0005)  # lets the hashing threads keep up beside pure Python
    gc.disable()  # a large graph is millions of objects, and none of them is garbage
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))  # so that clean-up runs
    try:
        from onnxdiff.cli.commands import app  # here, so that Ctrl-C is caught during it too

        app(prog_name="onnxdiff")
    except SystemExit as end:
        if not isinstance(end.code, int) or os.environ.get("ONNXDIFF_DEBUG"):
            raise
        os._exit(end.code)  # all output is flushed, and freeing every object would only take time
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OnnxdiffError as error:
        _give_up(str(error))
    except Exception as error:  # a crash must not exit 1, which means that the model failed
        if os.environ.get("ONNXDIFF_DEBUG"):
            raise
        _give_up(f"internal error: {error!r}. Set ONNXDIFF_DEBUG=1 for details, and report it.")


def _give_up(message: str) -> NoReturn:
    from onnxdiff.reporter.document import one_line

    with suppress(OSError):
        os.write(2, f"onnxdiff: {one_line(message)}\n".encode(errors="backslashreplace"))
    sys.exit(CANNOT_COMPARE)
