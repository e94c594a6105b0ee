"""Records a PyTorch job's steps, for ROUNDEL_RUN_FOLDER and for the timeline."""

import atexit
import contextlib
import operator
import os
import resource
import sys
import threading
from collections.abc import Iterator
from ctypes import byref, c_bool
from typing import Any

import torch

from roundel import _process
from roundel._library import check, library
from roundel._profiler import Profiler
from roundel._run_folder import RunFolder
from roundel.context import Context
from roundel.errors import Error, SettingError, UsageError
from roundel.torch._step_clock import Phases, StepClock
from roundel.torch._step_hooks import StepHooks

_UNSET, _READY, _REFUSED = range(3)
_SPLIT = ("data", "compute", "exchange", "wait", "update")

_recording: "Recording | None" = None


def log(*, loss: Any = None, global_batch: int | None = None) -> None:
    """Gives the run folder what only the script knows. Without one, it does nothing.

    `loss` is a number or a tensor of one element; metrics.jsonl has the mean since its last line.
    `global_batch` is the number of samples that all ranks together take in one step of the
    optimizer, and holds until it is given again. Only rank 0's values are recorded.
    """
    if isinstance(loss, torch.Tensor) and loss.numel() != 1:
        raise UsageError(f"log: the loss has the shape {tuple(loss.shape)}, not one element")
    if global_batch is not None and not 1 <= operator.index(global_batch) <= 10**9:
        raise UsageError(f"log: global_batch is {global_batch}, but must be from 1 to 10**9")
    if _recording is None or (folder := _recording.folder) is None:
        return
    if loss is not None:
        folder.add_loss(loss.detach().float() if isinstance(loss, torch.Tensor) else float(loss))
    if global_batch is not None:
        folder.global_batch = operator.index(global_batch)


def record_if_asked(context: Context) -> None:
    """Collective. Raises SettingError on every rank if rank 0 cannot use its folder."""
    global _recording
    state, folder, refusal = _UNSET, None, None
    if context.rank == 0 and (path := os.environ.get("ROUNDEL_RUN_FOLDER")):
        if _recording is not None:
            context.log("warning", "ROUNDEL_RUN_FOLDER records only a process's first context.")
        else:
            try:
                state, folder = _READY, RunFolder(path, os.path.basename(sys.argv[0]))
            except SettingError as error:
                state, refusal = _REFUSED, str(error)
    # Every rank gets the reason, since the launcher may kill rank 0 before it has printed it.
    sent = bytes([state]) + (refusal or "").encode(errors="backslashreplace")
    rows = torch.tensor(list(sent if context.rank == 0 else b""), dtype=torch.uint8, device="cpu")
    state, *reason = context.allgather(rows, name="ROUNDEL_RUN_FOLDER").tolist()
    if state == _REFUSED:
        context.close()
        raise SettingError(bytes(reason).decode())
    has_timeline = c_bool()
    check(library.roundel_records_timeline(context._handle, byref(has_timeline)))
    if state == _READY or (has_timeline and _recording is None):
        _recording = Recording(context, folder, Profiler(context) if state == _READY else None)


class Recording:
    """Only rank 0 has the folder. For a timeline alone, there is no profiler either."""

    def __init__(self, context: Context, folder: RunFolder | None, profiler: Profiler | None):
        self.folder, self._context, self._profiler = folder, context, profiler
        self._clock = StepClock(context, self._add_phases)
        self._hooks = StepHooks(self._clock, self._add_step)
        context._around_close = self._finish
        if profiler is not None:
            atexit.register(self._close_at_exit, profiler.context)

    def _add_phases(self, phases: Phases) -> None:
        if self._profiler is not None:
            self._profiler.add_step(phases)

    def _add_step(self, seconds: float, rate: Any) -> None:
        try:
            if self.folder is not None:
                self.folder.add_step(seconds, rate)
        except OSError as error:  # A full disk is no reason to end the training.
            self.folder = None
            self._context.log("warning", f"The run folder is no longer written: {error}")

    @contextlib.contextmanager
    def _finish(self) -> Iterator[None]:
        """Gathers only once the context has closed, which shows that every rank is at its end.

        A rank that left early and gathered first would wait for ranks that wait for it.
        """
        error = sys.exc_info()[1]
        has_failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        self._hooks.remove()
        yield
        if self._profiler is None:
            return
        try:
            self._context.check()  # A context that has failed closes without the other ranks.
            self._summarise(self._profiler, has_failed)
            self._profiler.context.close()
        except Error as cause:
            self._context.log("warning", "The run folder gets no summary: the job has failed.")
            self._profiler.context.abort(str(cause))
        except OSError as cause:
            self._context.log("warning", f"The run folder gets no summary: {cause}")
            _close_quietly(self._profiler.context)

    def _summarise(self, profiler: Profiler, has_failed: bool) -> None:
        context = profiler.context
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        mine = torch.tensor([has_failed, peak_mib], dtype=torch.int64, device="cpu")
        any_has_failed, peak_mib = context.allreduce(mine, "max").tolist()
        if any_has_failed:
            if self.folder is not None:
                self.folder.write_line()
                context.log("warning", "The run folder gets no summary: a rank has an exception.")
            return
        self._clock.report_steps(wait=True)
        verdict, figures = profiler.gather()
        if self.folder is None:
            return
        by_rank = [
            {"rank": rank, "host": context.host_name(rank)}
            | {phase: 1e3 * getattr(own, phase) for phase in _SPLIT}
            for rank, own in enumerate(figures)
        ]
        self._context.log("info", f"Speed: {verdict['text']}")
        self.folder.write_summary(
            {
                "version": library.roundel_version().decode(),
                "pytorch": str(torch.__version__),
                "ranks": context.size,
                "nodes": context.nodes,
                "threads": torch.get_num_threads(),
                "peak_rss_mib": peak_mib,
                "exchanged_bytes_per_step": figures[0].bytes if figures[0].steps else None,
                "step_ms_by_rank": by_rank,
                "verdict": verdict,
            }
        )

    def _close_at_exit(self, own: Context) -> None:
        if _process.has_failed() or self._context not in _process.open_contexts:
            return
        # A rank may be waiting for this one in any subgroup, so all are closed at once.
        others: list[Any] = [c for c in _process.open_contexts if c not in (own, self._context)]
        threads = []
        for context in reversed(others):
            if context.mpi_threads:
                with contextlib.suppress(RuntimeError):  # Python 3.12 may refuse a thread here.
                    thread = threading.Thread(target=_close_quietly, args=[context], daemon=True)
                    thread.start()
                    threads.append(thread)
                    continue
            _close_quietly(context)
        _close_quietly(self._context)
        for thread in threads:
            thread.join()


def _close_quietly(context: Context) -> None:
    # The library has logged it, and a traceback would add nothing.
    with contextlib.suppress(Error):
        context.close()
