"""The command line's process: its settings, and the exit status of whatever goes wrong."""

import gc
import os
import signal
import sys
from typing import NoReturn

from onnxdiff.cli.deferring import defer_unused_imports
from onnxdiff.errors import OnnxdiffError

CANNOT_COMPARE = 2
INTERRUPTED = 128 + signal.SIGINT


class _Stopped(BaseException):
    """To SIGTERM and SIGHUP what KeyboardInterrupt is to Ctrl-C: it lets clean-up run."""


def main() -> None:
    # Weights are streamed on one thread per core, so BLAS threads would only add start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # a failure is one message, of our own
    sys.setswitchinterval(0.0005)  # lets the hashing threads keep up beside pure Python
    gc.disable()  # a large graph is millions of objects, and none of them is garbage
    for stop in signal.Signals:  # Windows has no SIGHUP, and `nohup` ignores it
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, _stop)
    sys.unraisablehook = _stop_at_next_call
    defer_unused_imports()
    try:
        from onnxdiff.cli.commands import app  # here, so that Ctrl-C is caught during it too

        app(prog_name="onnxdiff")
    except SystemExit as end:
        if not isinstance(end.code, int) or os.environ.get("ONNXDIFF_DEBUG"):
            raise
        os._exit(end.code)  # all output is flushed, and freeing every object would only take time
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except _Stopped as stopped:
        sys.exit(*stopped.args)
    except OnnxdiffError as error:
        _give_up(str(error))
    except Exception as error:  # a crash must not exit 1, which means that the model failed
        if os.environ.get("ONNXDIFF_DEBUG"):
            raise
        _give_up(f"internal error: {error!r}. Set ONNXDIFF_DEBUG=1 for details, and report it.")


def _stop(number: int, _frame: object) -> NoReturn:
    raise _Stopped(128 + number)


def _stop_at_next_call(dropped: sys.UnraisableHookArgs) -> None:
    """Python drops what a signal's handler raises inside a finalizer, as during any import.

    It drops what is raised in this hook too, so sending the signal again would be a race. A trace
    function is first called after the hook has returned, and is removed once it raises.
    """
    error = dropped.exc_value
    if isinstance(error, _Stopped | KeyboardInterrupt):

        def raise_again(*_: object) -> NoReturn:
            raise error

        sys.settrace(raise_again)
    else:
        sys.__unraisablehook__(dropped)


def _give_up(message: str) -> NoReturn:
    from onnxdiff.cli.output import remark

    remark(message)
    sys.exit(CANNOT_COMPARE)
