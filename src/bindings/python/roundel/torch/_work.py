"""torch.distributed's Work, and the futures that DDP waits on."""

import atexit
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from roundel import work as core
from roundel.errors import Error
from roundel.torch._callbacks import is_in_callback, name_callbacks
from roundel.work import Work

Step = Callable[[], object]


class FutureThread:
    """Waits for work in the order given, and completes its futures.

    The library's own thread must not do that, since it would need the GIL. A script that held the
    GIL for long would then stop the heartbeats, and look dead to the other ranks.
    """

    def __init__(self) -> None:
        self.group = ""  # The name of the process group.
        self._tasks: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def submit(self, task: Step) -> None:
        if is_in_callback():
            # A callback may wait for a future that it has just made, as PowerSGD's hook does.
            threading.Thread(target=task, daemon=True).start()
            return
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="roundel futures", daemon=True)
            self._thread.start()
            # A daemon thread that is inside PyTorch when the interpreter ends aborts the process.
            atexit.register(self.stop)
        self._tasks.put(task)

    def stop(self) -> None:
        if thread := self._thread:
            self._thread = None
            self._tasks.put(None)
            thread.join(timeout=1)

    def _run(self) -> None:
        while task := self._tasks.get():
            task()
            del task


class TorchWork(dist.Work):
    """Operations of the library, and then the copies that put their results where PyTorch wants."""

    def __init__(
        self,
        works: Sequence[Work[Any]],
        outputs: Sequence[torch.Tensor],
        steps: list[Step],
        futures: FutureThread | None,
        number: int = 0,
    ) -> None:
        super().__init__()
        self._works, self._outputs, self._steps, self._futures = works, outputs, steps, futures
        self._number = number  # It counts the collectives of the group, so the ranks agree on it.
        self._future: Any = None
        self._error: Exception | None = None
        self._copied: tuple[Any, torch.device] | None = None  # A CUDA event after the steps.

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else None
        for work in self._works:
            work.wait(seconds)
        if self._future is None:
            self._finish()
        else:
            self._future.wait()
        return True

    def _finish(self) -> None:
        if self._error is not None:
            raise self._error
        if self._copied is not None:  # The steps may have been queued on another stream.
            event, gpu = self._copied
            torch.cuda.current_stream(gpu).wait_event(event)
        if self._steps:
            steps, self._steps = self._steps, []
            try:
                # Tensors that were made in inference mode can be written only in that mode.
                inference = any(tensor.is_inference() for tensor in self._outputs)
                with torch.inference_mode(inference), torch.no_grad():
                    for step in steps:
                        step()
            except Error as error:
                self._error = error
                raise
            if gpus := [tensor.device for tensor in self._outputs if tensor.is_cuda]:
                self._copied = torch.cuda.current_stream(gpus[0]).record_event(), gpus[0]

    def is_completed(self) -> bool:
        if not all(work.done() for work in self._works):
            return False
        self.exception()  # The caller may read the results without waiting.
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if all(work.done() for work in self._works):
                self.wait()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[torch.Tensor]:
        return list(self._outputs)

    def synchronize(self) -> None:
        self.wait()

    def _source_rank(self) -> int:
        source: int = self._works[0].wait()
        return source

    source_rank = _source_rank

    def get_future(self) -> Any:
        if self._future is None:
            if observer := core.observer:
                observer.future_made()
            gpus = list({tensor.device for tensor in self._outputs if tensor.is_cuda})
            ended = torch.futures.Future(devices=gpus)
            # DDP's C++ code sees the error only if a callback has raised it.
            self._future = ended.then(lambda future: future.value())
            if self._futures is None:
                threading.Thread(target=self._complete, args=(ended, gpus), daemon=True).start()
            else:
                name_callbacks(self._future, f"callback {self._futures.group}/{self._number}")
                self._futures.submit(lambda: self._complete(ended, gpus))
        return self._future

    def _complete(self, future: Any, gpus: list[torch.device]) -> None:
        if gpus:
            # A new thread starts on GPU 0, and leaving the stream below would make a context there.
            torch.cuda.set_device(gpus[0])
        # A side stream waits for the exchange, so that the backward pass's own stream does not.
        with torch.cuda.stream(torch.cuda.Stream(gpus[0])) if gpus else contextlib.nullcontext():
            try:
                for work in self._works:
                    work.wait()
                self._finish()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(list(self._outputs))
