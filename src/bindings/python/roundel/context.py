"""Context, the Python form of roundel::Context."""

import contextlib
import ctypes
import functools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from ctypes import byref, c_char_p, c_int, c_int64, c_void_p
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from roundel import _process, _tensors
from roundel._library import Options, Placement, ReduceOptions, Tensor, check, error_of, library
from roundel._tensors import describe
from roundel.errors import UsageError
from roundel.work import (
    Owned,
    ReceiveWork,
    RowsWork,
    SparseWork,
    Work,
    abandoned,
    release_abandoned,
)

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W", bound=Work[Any])

# Each of these is in the order of its enumeration in roundel.h.
_REDUCTIONS = ("sum", "average", "min", "max", "product", "weighted_average", "adasum")
_COMPRESSIONS = ("none", "float16", "bfloat16")
_DEVICES = ("cpu", "auto", "cuda")
_LOG_LEVELS = ("trace", "debug", "info", "warning", "error")
_ANY_RANK = -1

# While this is set, operations that were given no name take theirs from it.
automatic_names: ContextVar[Iterator[str] | None] = ContextVar("automatic_names", default=None)


def _choice(value: str, choices: tuple[str, ...], what: str) -> int:
    if value not in choices:
        raise UsageError(f"{what} is {value!r}, but must be one of {', '.join(choices)}")
    return choices.index(value)


def _integer(value: int, what: str) -> int:
    """ctypes would silently cut a larger number to 32 bits."""
    if not -(2**31) <= operator.index(value) < 2**31:
        raise UsageError(f"{what} is {value}, which is out of range")
    return operator.index(value)


@functools.lru_cache(maxsize=256)
def _how(op: str, prescale: float, postscale: float, weight: float, compression: str) -> Any:
    reduction = _choice(op, _REDUCTIONS, "op")
    code = _choice(compression, _COMPRESSIONS, "compression")
    return ReduceOptions(ctypes.sizeof(ReduceOptions), reduction, prescale, postscale, weight, code)


def _c_name(name: str | None) -> bytes | None:
    if name is None:
        names = automatic_names.get()
        return None if names is None else next(names).encode()
    if not isinstance(name, str) or "\0" in name:
        raise UsageError(f"an operation's name must be a string without nulls, not {name!r}")
    return name.encode(errors="backslashreplace")


def _blocking(start: Callable[P, Work[T]]) -> Callable[P, T]:
    @functools.wraps(start)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        return start(*arguments, **keywords).wait()

    return run


class Context:
    """One rank's handle on a group of processes. Every rank must make the same collective calls.

    Named operations match by name, in any order, and unnamed ones by the order of the calls. Each
    has a form that ends in `_async` and returns a Work. Tensors must be contiguous.
    """

    def __init__(
        self,
        comm: Any = None,
        *,
        device: str = "cpu",
        gpu: int = -1,
        timeout: float | None = None,
    ) -> None:
        """Joins all ranks of the job, or those of `comm`, a communicator of mpi4py.

        `device` is "cpu", "cuda" or "auto". `gpu` is by default chosen from the local rank.
        `timeout` is the seconds to wait for a late rank. ROUNDEL_* variables set the rest.
        """
        _process.check_launch()
        options, handle = Options(), c_void_p()
        check(library.roundel_options_init(options, ctypes.sizeof(options)))
        options.device = _choice(device, _DEVICES, "device")
        options.gpu = _integer(gpu, "gpu")
        if timeout is not None:
            options.timeout_ms = round(timeout * 1000)
        if comm is None:
            check(library.roundel_context_create(options, byref(handle)))
        else:
            check(library.roundel_context_create_on_fortran(comm.py2f(), options, byref(handle)))
        self._adopt(handle)

    def _adopt(self, handle: c_void_p) -> None:
        # The handle is never destroyed. That would close the context, which is collective and so
        # cannot be left to the garbage collector. At exit the library closes it, unless that fails.
        self._context = handle
        self._around_close: Callable[[], contextlib.AbstractContextManager[None]] | None = None
        _process.open_contexts[self] = self.abort
        _process.watch_for_exceptions()
        placement = Placement.sized()
        check(library.roundel_context_placement(handle, placement))
        self.rank: int = placement.rank
        self.size: int = placement.size
        self.local_rank: int = placement.local_rank
        self.local_size: int = placement.local_size
        self.node: int = placement.node
        self.nodes: int = placement.nodes
        self.gpu: int = placement.gpu  # It is -1 if the context has no GPU.
        self.core_share: float = placement.core_share
        self.mpi_threads: bool = placement.mpi_threads

    @property
    def _handle(self) -> c_void_p:
        if _process.is_forked:
            raise _process.refuse_child()
        return self._context

    def _start(
        self, kind: type[W], function: Any, tensors: tuple[Any, ...], result: Any, *arguments: Any
    ) -> W:
        if abandoned and not _process.is_forked:
            release_abandoned()
        handle = c_void_p()
        on_gpu = tensors and tensors[0].memory == _tensors.DEVICE
        # The Work exists first, so that a KeyboardInterrupt cannot free tensors that are in flight.
        work = kind(handle, tensors, result, self.gpu if on_gpu else None)
        if status := function(self._handle, *arguments, byref(handle)):
            raise error_of(status)
        return work

    def _call_blocking(self, function: Any, *arguments: Any) -> None:
        handle = self._handle
        if self.mpi_threads:
            _process.run_interruptibly(lambda: check(function(handle, *arguments)))
        else:
            check(function(handle, *arguments))

    def _rows(self, call: str, tensor: Any, out: Any, name: str | None) -> tuple[Any, Any]:
        source = describe(tensor, self.gpu, False, call, name, "its input")
        if out is None:
            return source, None
        return source, describe(out, self.gpu, True, call, name, "its output")

    def allreduce_async(
        self,
        tensor: Any,
        op: str = "sum",
        *,
        out: Any = None,
        name: str | None = None,
        prescale: float = 1,
        postscale: float = 1,
        weight: float = 1,
        compression: str = "none",
    ) -> Work[Any]:
        """Reduces over all ranks, into `out` or else in place. Every rank gets the same bits.

        `op` is "sum", "average", "min", "max", "product", "weighted_average" or "adasum".
        `compression` is "none", "float16" or "bfloat16".
        """
        if out is None:
            source = describe(tensor, self.gpu, True, "allreduce", name, "its tensor")
            out, target = tensor, None
        else:
            source, target = self._rows("allreduce", tensor, out, name)
        how = _how(op, prescale, postscale, weight, compression)
        function = library.roundel_allreduce_async
        return self._start(
            Work, function, (source, target), out, source, target, how, _c_name(name)
        )

    def allreduce_group_async(
        self,
        tensors: Sequence[Any],
        op: str = "sum",
        *,
        name: str | None = None,
        prescale: float = 1,
        postscale: float = 1,
        compression: str = "none",
    ) -> Work[Any]:
        """Reduces tensors of one type in place, as a single operation."""
        all_ = tuple(
            describe(tensor, self.gpu, True, "allreduce", name, f"its tensor {index}")
            for index, tensor in enumerate(tensors)
        )
        array, how = (Tensor * len(all_))(*all_), _how(op, prescale, postscale, 1, compression)
        function = library.roundel_allreduce_group_async
        return self._start(Work, function, all_, tensors, array, len(all_), how, _c_name(name))

    def allreduce_sparse_async(
        self, indices: Sequence[int], values: Any, op: str = "sum", *, name: str | None = None
    ) -> Work[tuple[list[int], Any]]:
        """Sums or averages rows, of which `values[i]` is row `indices[i]`. Gives such a pair."""
        source, _ = self._rows("sparse allreduce", values, None, name)
        rows = (c_int64 * len(indices))(*indices)
        arguments = rows, len(rows), source, _choice(op, _REDUCTIONS, "op"), _c_name(name)
        function = library.roundel_allreduce_sparse_async
        return self._start(SparseWork, function, (source,), None, *arguments)

    def reduce_async(
        self,
        tensor: Any,
        root: int,
        op: str = "sum",
        *,
        name: str | None = None,
        prescale: float = 1,
    ) -> Work[Any]:
        """Reduces into the root's tensor, and leaves the others as they are."""
        source = describe(tensor, self.gpu, root == self.rank, "reduce", name, "its tensor")
        arguments = source, _integer(root, "root"), _how(op, prescale, 1, 1, "none"), _c_name(name)
        return self._start(Work, library.roundel_reduce_async, (source,), tensor, *arguments)

    def reduce_scatter_async(
        self,
        tensor: Any,
        op: str = "sum",
        *,
        out: Any = None,
        name: str | None = None,
        prescale: float = 1,
        postscale: float = 1,
        compression: str = "none",
    ) -> RowsWork:
        """Reduces, and gives each rank its share of the rows. The first ranks get any extra."""
        pair = self._rows("reduce_scatter", tensor, out, name)
        how = _how(op, prescale, postscale, 1, compression)
        function = library.roundel_reduce_scatter_async
        return self._start(RowsWork, function, pair, out, *pair, how, _c_name(name))

    def broadcast_async(self, tensor: Any, root: int, *, name: str | None = None) -> Work[Any]:
        """Copies the root's tensor into every other rank's."""
        source = describe(tensor, self.gpu, True, "broadcast", name, "its tensor")
        arguments = source, _integer(root, "root"), _c_name(name)
        return self._start(Work, library.roundel_broadcast_async, (source,), tensor, *arguments)

    def allgather_async(self, tensor: Any, *, out: Any = None, name: str | None = None) -> RowsWork:
        """Gives every rank all ranks' rows, in rank order. The numbers of rows may differ."""
        pair = self._rows("allgather", tensor, out, name)
        function = library.roundel_allgather_async
        return self._start(RowsWork, function, pair, out, *pair, _c_name(name))

    def gather_async(
        self, tensor: Any, root: int, *, out: Any = None, name: str | None = None
    ) -> RowsWork:
        """Like allgather, but the other ranks than the root get no rows."""
        pair = self._rows("gather", tensor, out, name)
        arguments = *pair, _integer(root, "root"), _c_name(name)
        return self._start(RowsWork, library.roundel_gather_async, pair, out, *arguments)

    def scatter_async(
        self, tensor: Any, root: int, *, out: Any, name: str | None = None
    ) -> Work[Any]:
        """Cuts the root's tensor into equal parts, one for each `out`. Other ranks pass None."""
        target = describe(out, self.gpu, True, "scatter", name, "its output")
        source = None if tensor is None else self._rows("scatter", tensor, None, name)[0]
        arguments = source, target, _integer(root, "root"), _c_name(name)
        return self._start(Work, library.roundel_scatter_async, (target, source), out, *arguments)

    def alltoall_async(
        self,
        tensor: Any,
        splits: Sequence[int] | None = None,
        *,
        out: Any = None,
        name: str | None = None,
    ) -> RowsWork:
        """Sends the next `splits[r]` rows, or an equal share, to each rank r."""
        pair = self._rows("alltoall", tensor, out, name)
        counts = None if splits is None else (c_int64 * len(splits))(*splits)
        arguments = *pair, counts, len(counts or ()), _c_name(name)
        return self._start(RowsWork, library.roundel_alltoall_async, pair, out, *arguments)

    def barrier_async(self, *, name: str | None = None) -> Work[None]:
        """Ends when every rank has called it."""
        return self._start(Work, library.roundel_barrier_async, (), None, _c_name(name))

    def send_async(self, tensor: Any, destination: int, tag: int = 0) -> Work[None]:
        """Sends to one rank, which must receive with the same tag."""
        source = describe(tensor, self.gpu, False, "send", None, "its tensor")
        arguments = source, _integer(destination, "destination"), _integer(tag, "tag")
        return self._start(Work, library.roundel_send_async, (source,), None, *arguments)

    def recv_async(self, tensor: Any, source: int | None = None, tag: int = 0) -> Work[int]:
        """Receives into `tensor` from `source`, or from any rank. Gives the sender's rank."""
        target = describe(tensor, self.gpu, True, "recv", None, "its tensor")
        sender = _ANY_RANK if source is None else _integer(source, "source")
        arguments = target, sender, _integer(tag, "tag")
        return self._start(ReceiveWork, library.roundel_recv_async, (target,), None, *arguments)

    allreduce = _blocking(allreduce_async)
    allreduce_group = _blocking(allreduce_group_async)
    allreduce_sparse = _blocking(allreduce_sparse_async)
    reduce = _blocking(reduce_async)
    reduce_scatter = _blocking(reduce_scatter_async)
    broadcast = _blocking(broadcast_async)
    allgather = _blocking(allgather_async)
    gather = _blocking(gather_async)
    scatter = _blocking(scatter_async)
    alltoall = _blocking(alltoall_async)
    barrier = _blocking(barrier_async)
    send = _blocking(send_async)
    recv = _blocking(recv_async)

    def join(self) -> int:
        """Lets the others go on without this rank until all have joined. Returns the last."""
        last = c_int()
        self._call_blocking(library.roundel_join, byref(last))
        return last.value

    def subset(self, ranks: Sequence[int], *, by_members: bool = False) -> "Context | None":
        """Makes a process set, numbered in the order of `ranks`. Other ranks get None.

        Every rank makes the call, or with `by_members` only those in `ranks`.
        """
        members, handle = (c_int * len(ranks))(*[_integer(r, "a rank") for r in ranks]), c_void_p()
        create = library.roundel_subset_by_members if by_members else library.roundel_subset
        self._call_blocking(create, members, len(members), byref(handle))
        if not handle:
            return None
        subset = Context.__new__(Context)
        subset._adopt(handle)
        return subset

    def expect_subsets(self) -> None:
        """Collective. On NCCL it must precede the first subset() that is made `by_members`."""
        self._call_blocking(library.roundel_expect_subsets)

    def zeros(self, shape: Sequence[int], dtype: Any, *, on_gpu: bool = False) -> Any:
        """Collective. Allocates an array that ranks on one node can allreduce without a copy.

        It is a PyTorch tensor if `dtype` is PyTorch's, and otherwise a NumPy array.
        """
        for_torch = type(dtype).__module__ == "torch"
        if not for_torch:
            import numpy

            dtype = numpy.dtype(dtype)
        if any(size < 0 for size in shape):
            raise UsageError(f"the shape {tuple(shape)} has a negative size")
        code, width = _tensors.element_type(dtype)
        handle, address, count = c_void_p(), c_void_p(), math.prod(shape) * width
        if count >= 2**63:
            raise MemoryError(f"the shape {tuple(shape)} is too large")
        self._call_blocking(library.roundel_buffer_create, count, int(on_gpu), byref(handle))
        owned = Owned(handle, library.roundel_buffer_destroy)
        check(library.roundel_buffer_data(handle, byref(address)))
        if for_torch:
            gpu = self.gpu if on_gpu else None
            return _tensors.as_torch(address.value or 0, shape, dtype, gpu, owned)
        return _tensors.as_array(address.value or 0, shape, code, int(on_gpu), owned)

    def host_name(self, rank: int) -> str:
        name = c_char_p()
        check(library.roundel_host_name(self._context, _integer(rank, "rank"), byref(name)))
        return os.fsdecode(name.value or b"")

    def log(self, level: str, message: str) -> None:
        """Writes a line to the library's log, marked with the rank."""
        text = message.encode(errors="backslashreplace")
        check(library.roundel_log(self._handle, _choice(level, _LOG_LEVELS, "level"), text))

    def start_timeline(self, path: str | os.PathLike[str]) -> None:
        """Collective. Traces all ranks into rank 0's `path`, until stop_timeline() or close()."""
        self._call_blocking(library.roundel_start_timeline, os.fsencode(path))

    def stop_timeline(self) -> None:
        self._call_blocking(library.roundel_stop_timeline)

    def check(self) -> None:
        """Raises the context's error if it has failed."""
        check(library.roundel_check(self._handle))

    def close(self) -> None:
        """Finishes the operations in flight, and waits until every rank has closed."""
        if _process.is_forked:
            raise _process.refuse_child()
        around, self._around_close = self._around_close or contextlib.nullcontext, None
        with around():
            self._call_blocking(library.roundel_close)
            release_abandoned()
            _process.open_contexts.pop(self, None)

    def abort(self, reason: str) -> None:
        """Fails the context on every rank, with an error that quotes `reason`."""
        check(library.roundel_abort(self._handle, reason.encode(errors="backslashreplace")))
        _process.open_contexts.pop(self, None)

    def __enter__(self) -> "Context":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self.abort(_process.summary_of(error))
