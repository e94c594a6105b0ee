"""What belongs to the whole process: how it was started, its forks, and how it ends."""

import atexit
import os
import queue
import shlex
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType

from roundel.errors import SettingError, UsageError

_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
_SECONDS_FOR_A_TRACEBACK = 5

is_forked = False
# Maps each open context to its abort().
open_contexts: dict[object, Callable[[str], None]] = {}
_exception: str | None = None
_is_watching = False


def refuse_child() -> UsageError:
    return UsageError(
        "this process is a child of a rank, such as a data loader's worker, and only the rank "
        "itself can communicate"
    )


def check_launch() -> None:
    """Refuses ways of starting in which MPI would hang, or would see every rank as a job of one."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        ranks = os.environ.get("WORLD_SIZE", "N")
        raise SettingError(
            "torchrun starts no MPI job, so its processes cannot find each other through Roundel. "
            f"Run this instead: mpirun -np {ranks} python {shlex.join(sys.orig_argv[1:])}"
        )
    if is_forked:
        raise refuse_child()
    if any(name in os.environ for name in _LAUNCHER_VARIABLES):
        # A spawned child inherits the launcher's variables, and would start MPI as the same rank.
        process = str(os.getpid())
        if os.environ.setdefault("_ROUNDEL_RANK_PROCESS", process) != process:
            raise refuse_child()


def run_interruptibly(call: Callable[[], None]) -> None:
    """Makes a blocking call of the library on a thread, so that this one can answer Ctrl-C."""
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            call()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # Python 3.12 and later start no threads in exit handlers.
        run()
    if error := outcome.get():
        raise error


def summary_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def has_failed() -> bool:
    """Returns whether the process is ending because of an uncaught exception."""
    return _exception is not None


def _after_fork() -> None:
    global is_forked
    is_forked = is_forked or _is_watching
    open_contexts.clear()


def _abort_after_exception() -> None:
    if _exception is not None:
        for abort in list(open_contexts.values()):
            abort(_exception)


def watch_for_exceptions() -> None:
    """From now on, an uncaught exception fails the other ranks, whose errors then quote it."""
    global _is_watching
    if _is_watching:
        return
    _is_watching = True
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        global _exception
        previous(kind, error, trace)
        if hasattr(sys, "ps1") or sys.flags.inspect or is_forked:
            return
        _exception = summary_of(error)
        # The launcher kills every rank once one has exited, and an outer hook may not have printed
        # the traceback yet. So the abort waits for the exit, or for this timer if that is blocked.
        timer = threading.Timer(_SECONDS_FOR_A_TRACEBACK, _abort_after_exception)
        timer.daemon = True
        timer.start()

    sys.excepthook = hook
    atexit.register(_abort_after_exception)


os.register_at_fork(after_in_child=_after_fork)
