"""Starting and stopping, and questions about the job and the build."""

import os
from collections.abc import Iterable
from typing import Any

import torch

from roundel._library import build_info
from roundel.context import Context
from roundel.horovod.common.process_sets import (
    ProcessSet,
    close_sets,
    global_process_set,
    open_sets,
    world,
)
from roundel.horovod.torch import _handles
from roundel.torch._tensors import open_context

_local_ranks: list[int] = []  # It has the local rank of every rank.
_whole_job: list[Context] = []  # It has the context of all processes, if init() took only some.


def init(comm: Any = None, process_sets: Iterable[ProcessSet] | str | None = None) -> None:
    """Joins the job. Further calls do nothing until shutdown().

    `comm` is a list of ranks or a communicator of mpi4py, and by default all ranks take part.
    """
    if is_initialized():
        return
    if isinstance(process_sets, str):
        if process_sets.lower() != "dynamic":
            raise ValueError(f'process_sets is {process_sets!r}, but must be a list or "dynamic"')
        process_sets = None
    if comm is None or hasattr(comm, "py2f"):
        context = open_context(comm)
    elif isinstance(comm, Iterable):
        context, comm = _open_among(list(comm)), None
    else:
        raise ValueError(f"comm is {comm!r}, but must be ranks or a communicator of mpi4py")
    _local_ranks[:] = context.allgather(torch.tensor([context.local_rank], device="cpu")).tolist()
    open_sets(context, comm, process_sets or ())


def _open_among(ranks: list[int]) -> Context:
    job = open_context()
    if not ranks:
        return job
    _whole_job.append(job)
    if job.gpu >= 0:
        job.expect_subsets()
    context = job.subset(ranks, by_members=True) if job.rank in ranks else None
    if context is None:
        raise ValueError(
            f"rank {job.rank} called hvd.init() with the ranks {ranks}, without itself"
        )
    return context


def shutdown() -> None:
    """Waits for every rank, and leaves the job. init() may be called again."""
    if is_initialized():
        _handles.forget_all()
        close_sets()
    while _whole_job:
        _whole_job.pop().close()


def is_initialized() -> bool:
    return global_process_set._context is not None


def rank() -> int:
    return world().rank


def size() -> int:
    return world().size


def local_rank() -> int:
    return world().local_rank


def local_size() -> int:
    return world().local_size


def cross_rank() -> int:
    """Returns this rank's place among the ranks that have its local rank."""
    return _local_ranks[: rank()].count(local_rank())


def cross_size() -> int:
    """Returns the number of nodes that have a rank with this local rank."""
    return _local_ranks.count(local_rank())


def is_homogeneous() -> bool:
    """Returns whether all nodes have equally many ranks."""
    return size() == world().nodes * (max(_local_ranks) + 1)


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """All ranks must call this. Roundel has no cycles to mark."""
    world().start_timeline(file_path)


def stop_timeline() -> None:
    world().stop_timeline()


def mpi_threads_supported() -> bool:
    return world().mpi_threads


def cuda_built() -> bool:
    return build_info()[0]


def nccl_built() -> int:
    """Returns NCCL's version code, or 0."""
    return build_info()[1]


def mpi_built() -> bool:
    return True


def gloo_built() -> bool:
    return False


mpi_enabled = mpi_built
gloo_enabled = ddl_built = ccl_built = rocm_built = gloo_built
