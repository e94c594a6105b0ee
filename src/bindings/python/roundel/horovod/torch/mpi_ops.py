"""Horovod's collective operations, with Horovod's names and order of arguments.

A name that ends in `_` works in place. One with `_async` returns a handle for synchronize(). The
others return new tensors, and are differentiable.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.errors import Error
from roundel.horovod.common.exceptions import HorovodInternalError
from roundel.horovod.common.process_sets import ProcessSet, context_of, global_process_set, world
from roundel.horovod.torch import _operations
from roundel.horovod.torch._autograd import differentiable
from roundel.horovod.torch._basics import (
    cross_rank,
    cross_size,
    init,
    is_homogeneous,
    is_initialized,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)
from roundel.horovod.torch._handles import poll, submit, synchronize
from roundel.horovod.torch._operations import Adasum, Average, Max, Min, Product, Sum, first
from roundel.horovod.torch.compression import Compression

# Scripts import the basics from this module too, since Horovod defines them here.
__all__ = [
    "Adasum",
    "Average",
    "Max",
    "Min",
    "Product",
    "Sum",
    "allgather",
    "allgather_async",
    "allreduce",
    "allreduce_",
    "allreduce_async",
    "allreduce_async_",
    "alltoall",
    "alltoall_async",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_async",
    "broadcast_async_",
    "cross_rank",
    "cross_size",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_allreduce_async",
    "grouped_allreduce_async_",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "init",
    "is_homogeneous",
    "is_initialized",
    "join",
    "local_rank",
    "local_size",
    "poll",
    "rank",
    "reducescatter",
    "reducescatter_async",
    "shutdown",
    "size",
    "sparse_allreduce_async",
    "synchronize",
]


def _choose_op(average: bool | None, op: int | None) -> int:
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("give either op or average, not both")
    warnings.warn("`average` is deprecated; use `op`", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


def _root_in(process_set: ProcessSet, root_rank: int) -> int:
    """Horovod names a root by its rank in the whole job, and a context by its rank in the set."""
    if process_set is global_process_set:
        return root_rank
    if process_set.ranks is None or root_rank not in process_set.ranks:
        raise ValueError(f"the root {root_rank} is not a member of {process_set}")
    return process_set.ranks.index(root_rank)


def _compressed(
    compression: Any, tensors: Sequence[Tensor], run: Callable[[list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    pairs = [compression.compress(tensor) for tensor in tensors]
    results = zip(run([tensor for tensor, _ in pairs]), pairs, strict=True)
    return [compression.decompress(result, ctx) for result, (_, ctx) in results]


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    how = _choose_op(average, op), prescale_factor, postscale_factor
    return submit(_operations.allreduce, context_of(process_set), name, tensor, False, *how)


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    how = _choose_op(average, op), prescale_factor, postscale_factor
    return submit(_operations.allreduce, context_of(process_set), name, tensor, True, *how)


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    how = _choose_op(average, op), prescale_factor, postscale_factor, process_set
    return synchronize(allreduce_async_(tensor, None, name, *how))


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Reduces over the ranks, by default to their average. The gradient is reduced likewise."""
    how = _choose_op(average, op), prescale_factor, postscale_factor, process_set
    if compression is Compression.none and not getattr(tensor, "requires_grad", False):
        return synchronize(allreduce_async(tensor, None, name, *how))
    compressed, ctx = compression.compress(tensor)
    (result,) = differentiable(
        [compressed],
        lambda inputs: [synchronize(allreduce_async(inputs[0], None, name, *how))],
        lambda gradients: [allreduce(gradients[0], None, None, Compression.none, *how)],
    )
    return compression.decompress(result, ctx)


def grouped_allreduce_async(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    how = False, _choose_op(average, op), prescale_factor, postscale_factor
    return submit(_operations.grouped_allreduce, context_of(process_set), name, tensors, *how)


def grouped_allreduce_async_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    how = True, _choose_op(average, op), prescale_factor, postscale_factor
    return submit(_operations.grouped_allreduce, context_of(process_set), name, tensors, *how)


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    how = _choose_op(average, op), prescale_factor, postscale_factor, process_set
    return list(synchronize(grouped_allreduce_async_(tensors, None, name, *how)))


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """Like allreduce() of each tensor, but as one operation."""
    how = _choose_op(average, op), prescale_factor, postscale_factor, process_set

    def forward(inputs: list[Tensor]) -> Any:
        return synchronize(grouped_allreduce_async(inputs, None, name, *how))

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        return grouped_allreduce(gradients, None, None, Compression.none, *how)

    return _compressed(compression, tensors, lambda sent: differentiable(sent, forward, backward))


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Starts to reduce a sparse COO tensor. Returns a function that waits for the result."""
    handle = submit(_operations.sparse_allreduce, context_of(process_set), name, tensor, op)
    return lambda: synchronize(handle)


def allgather_async(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return submit(_operations.allgather, context_of(process_set), name, [tensor], first)


def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """Concatenates the ranks' tensors along the first dimension, in which they may differ."""
    return grouped_allgather([tensor], name, process_set)[0]


def grouped_allgather_async(
    tensors: Sequence[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return submit(_operations.allgather, context_of(process_set), name, tensors, list)


def grouped_allgather(
    tensors: Sequence[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Tensor]:
    """Like allgather() of each tensor. A rank's gradient is the average of those for its rows."""
    shapes = [getattr(tensor, "shape", []) for tensor in tensors]

    def forward(inputs: list[Tensor]) -> Any:
        return synchronize(grouped_allgather_async(inputs, name, process_set))

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        rows = [shape[0] for shape in shapes]
        table = allgather(torch.tensor([rows], device="cpu"), None, process_set)
        starts = table[: process_set.rank()].sum(0).tolist()
        averages = grouped_allreduce(gradients, process_set=process_set)
        ranges = zip(averages, starts, rows, strict=True)
        return [whole.narrow(0, start, count) for whole, start, count in ranges]

    return differentiable(tensors, forward, backward)


def broadcast_async(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    root = _root_in(process_set, root_rank)
    return submit(_operations.broadcast, context_of(process_set), name, tensor, False, root)


def broadcast_async_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    root = _root_in(process_set, root_rank)
    return submit(_operations.broadcast, context_of(process_set), name, tensor, True, root)


def broadcast_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    return synchronize(broadcast_async_(tensor, root_rank, name, process_set))


def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Returns the root's tensor. The root's gradient is the average, and the others' is zero."""

    def forward(inputs: list[Tensor]) -> list[Tensor]:
        return [synchronize(broadcast_async(inputs[0], root_rank, name, process_set))]

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        average = allreduce(gradients[0], process_set=process_set)
        return [average if rank() == root_rank else average * 0]

    return differentiable([tensor], forward, backward)[0]


def alltoall_async(
    tensor: Tensor,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """The result is always a pair: the rows, and how many came from each rank."""
    return submit(_operations.alltoall, context_of(process_set), name, tensor, splits)


def alltoall(
    tensor: Tensor,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends the next `splits[r]` rows, or an equal share, to each rank r.

    Returns the rows received and, if `splits` is given, how many came from each rank.
    """
    received, shape = None, getattr(tensor, "shape", [])

    def forward(inputs: list[Tensor]) -> list[Tensor]:
        nonlocal received
        rows, received = synchronize(alltoall_async(inputs[0], splits, name, process_set))
        return [rows]

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        sent, _ = alltoall(gradients[0], received, None, process_set)
        unsent = shape[0] - len(sent)
        return [torch.cat([sent, sent.new_zeros((unsent, *shape[1:]))]) if unsent else sent]

    (rows,) = differentiable([tensor], forward, backward)
    return rows if splits is None else (rows, received)


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    how = op, prescale_factor, postscale_factor, first
    return submit(_operations.reducescatter, context_of(process_set), name, [tensor], *how)


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """Reduces, and returns this rank's share of the rows. The first ranks get any extra."""
    how = op, process_set, prescale_factor, postscale_factor
    return grouped_reducescatter([tensor], name, compression, *how)[0]


def grouped_reducescatter_async(
    tensors: Sequence[Tensor],
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    how = op, prescale_factor, postscale_factor, list
    return submit(_operations.reducescatter, context_of(process_set), name, tensors, *how)


def grouped_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    """Like reducescatter() of each tensor."""
    how = op, process_set, prescale_factor, postscale_factor

    def forward(inputs: list[Tensor]) -> Any:
        return synchronize(grouped_reducescatter_async(inputs, name, *how))

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        # This is Horovod's factor, which is the true one times the number of ranks.
        ranks = context_of(process_set).size if op == Sum else 1
        factor = ranks * prescale_factor * postscale_factor
        return grouped_allgather([gradient * factor for gradient in gradients], None, process_set)

    return _compressed(compression, tensors, lambda sent: differentiable(sent, forward, backward))


def barrier(process_set: ProcessSet = global_process_set) -> None:
    synchronize(submit(_operations.barrier, context_of(process_set), None))


def join(device: int = -1) -> int:
    """Gives zeros to the others' allreduces until all ranks have joined. Returns the last to join.

    `device` is not needed, because the zeros are never made.
    """
    try:
        return world().join()
    except Error as error:
        raise HorovodInternalError(error) from error
