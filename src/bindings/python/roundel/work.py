"""The handle of an operation that is in flight."""

import collections
import ctypes
import threading
import time
import warnings
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Generic, Protocol, TypeVar

from roundel import _process, _tensors
from roundel._library import Tensor, check, error_of, library

T = TypeVar("T")

# Python runs signal handlers, and so raises KeyboardInterrupt, between waits of this length.
_WAIT_SLICE_MS = 100

# Work that nobody holds any more, but whose tensors the library may still use.
abandoned: collections.deque["Work[Any]"] = collections.deque()
# The library's threads outlive the interpreter, so these tensors must not be freed at its end.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(abandoned))


class Observer(Protocol):
    """Is told when a thread blocks on other ranks, so that a step's exchange can be timed."""

    def before_wait(self) -> None: ...
    def after_wait(self) -> None: ...
    def future_made(self) -> None: ...


observer: Observer | None = None


class Owned:
    """Frees a handle of the library when the last array on its memory goes."""

    def __init__(self, handle: c_void_p, destroy: Callable[[c_void_p], int]) -> None:
        self.handle, self._destroy = handle, destroy

    def __del__(self, process: Any = _process) -> None:
        if not process.is_forked:
            self._destroy(self.handle)


class Work(Generic[T]):
    """Leave the operation's tensors alone until wait() returns. They stay alive without you."""

    __slots__ = ("_ended", "_error", "_gpu", "_handle", "_lock", "_result", "_tensors")

    def __init__(self, handle: c_void_p, tensors: tuple[Any, ...], result: Any, gpu: int | None):
        self._handle: c_void_p | None = handle
        self._tensors = tensors
        self._result = result
        self._gpu = gpu  # It is None if the tensors are on the host.
        self._error: Exception | None = None
        self._ended = False
        self._lock = threading.Lock()  # The library lets one thread at a time use a handle.

    def wait(self, timeout: float | None = None) -> T:
        """Returns the result, or raises the operation's error.

        For PyTorch's CUDA tensors it is the current stream that waits, and not the host. After a
        TimeoutError the operation goes on, and may be waited for again.
        """
        if _process.is_forked:
            raise _process.refuse_child()
        if not self._lock.acquire(timeout=-1 if timeout is None else timeout):
            raise TimeoutError(f"the operation has not ended after {timeout} s")
        watching = observer if self._handle is not None else None
        try:
            if watching:
                watching.before_wait()
            if self._handle is not None:
                self._wait(self._handle, timeout)
        finally:
            self._lock.release()
            if watching:
                watching.after_wait()
        if self._error is not None:
            raise self._error
        result: T = self._result
        return result

    def done(self) -> bool:
        """Returns whether the operation has ended, on the GPU too, or has failed."""
        if _process.is_forked:
            raise _process.refuse_child()
        if not self._lock.acquire(blocking=False):
            return False
        try:
            done = c_bool(True)
            if self._handle is not None:
                check(library.roundel_work_done(self._handle, byref(done)))
            return done.value
        finally:
            self._lock.release()

    def _wait(self, handle: c_void_p, timeout: float | None) -> None:
        gpu, stream = self._gpu, None
        if gpu is not None and _tensors.is_torch(self._tensors[0].owner):
            stream = _tensors.current_stream(gpu)
        done = c_bool()
        deadline = None if timeout is None else time.monotonic() + timeout
        limit = _WAIT_SLICE_MS if timeout is None else min(_WAIT_SLICE_MS, int(timeout * 1000))
        while True:
            check(library.roundel_work_wait_for(handle, limit, stream is not None, byref(done)))
            if done:
                break
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"the operation has not ended after {timeout} s")
        self._error = self._end(handle, stream)
        self._ended = True
        if stream is None:
            self._release()

    def _end(self, handle: c_void_p, stream: int | None, rows: Any = None) -> Exception | None:
        if stream is None:
            status = library.roundel_work_wait(handle, rows)
        else:
            status = library.roundel_work_wait_on_stream(handle, stream, rows)
        return error_of(status) if status else None

    def _release(self) -> None:
        handle, self._handle = self._handle, None
        status = library.roundel_work_destroy(handle)
        self._tensors = ()
        if status and not self._ended:
            message = f"an operation that nobody waited for failed: {error_of(status)}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def __del__(self, keep: Callable[[Any], None] = abandoned.append) -> None:
        if self._handle:  # It is null if the library refused the operation.
            keep(self)


class RowsWork(Work[Any]):
    """Work whose result has a number of rows that is known only at the end.

    After wait(), `splits` has the number of rows that came from each rank.
    """

    __slots__ = ("splits",)
    splits: list[int]

    def _end(self, handle: c_void_p, stream: int | None, rows: Any = None) -> Exception | None:
        if self._ended:
            return super()._end(handle, stream)
        rows = c_void_p()
        if error := super()._end(handle, stream, byref(rows)):
            return error
        owned = Owned(rows, library.roundel_rows_destroy)
        self.splits = _read_list(library.roundel_rows_splits, rows)
        if self._result is None:
            self._result = self._read_result(owned)
        return None

    def _read_result(self, rows: Owned) -> Any:
        found = Tensor.sized()
        check(library.roundel_rows_tensor(rows.handle, found))
        shape, like = found.shape[: found.dimensions], self._tensors[0].owner
        if _tensors.is_torch(like):
            return _tensors.as_torch(found.data, shape, like.dtype, self._gpu, rows)
        return _tensors.as_array(found.data or 0, shape, found.type, found.memory, rows)


class SparseWork(RowsWork):
    __slots__ = ()

    def _read_result(self, rows: Owned) -> tuple[list[int], Any]:
        return _read_list(library.roundel_rows_indices, rows.handle), super()._read_result(rows)


class ReceiveWork(Work[int]):
    __slots__ = ()

    def _end(self, handle: c_void_p, stream: int | None, rows: Any = None) -> Exception | None:
        if error := super()._end(handle, stream):
            return error
        source = c_int()
        check(library.roundel_work_source(handle, byref(source)))
        self._result = source.value
        return None


def _read_list(function: Callable[..., int], rows: c_void_p) -> list[int]:
    items, count = POINTER(c_int64)(), c_size_t()
    check(function(rows, byref(items), byref(count)))
    return list(items[: count.value]) if count else []


def release_abandoned() -> None:
    """Frees the abandoned work that has ended, without waiting for the rest."""
    for _ in range(len(abandoned)):
        try:
            work = abandoned.popleft()
        except IndexError:  # Another thread is doing the same.
            return
        ended = False
        try:
            ended = work.done()
        finally:
            if ended:
                work._release()
            else:
                abandoned.append(work)
