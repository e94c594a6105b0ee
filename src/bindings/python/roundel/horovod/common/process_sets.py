"""Process sets. Each is a context of its own, and the global one is the context of all ranks."""

import operator
from collections.abc import Iterable
from typing import Any

from roundel.context import Context
from roundel.errors import Error, UsageError
from roundel.horovod.common.exceptions import HorovodInternalError


class ProcessSet:
    """Some of the ranks, given as a list or as a communicator of mpi4py.

    It can be used once it has been passed to `init` or to `add_process_set`.
    """

    def __init__(self, ranks_or_comm: Any) -> None:
        self.process_set_id: int | None = None
        self.ranks: list[int] | None = None
        self.mpi_comm: Any = None
        self._context: Context | None = None
        if hasattr(ranks_or_comm, "py2f"):
            self.mpi_comm = ranks_or_comm
            return
        try:
            self.ranks = sorted(map(operator.index, ranks_or_comm))
        except TypeError:
            raise ValueError(
                f"a process set takes ranks or a communicator of mpi4py, not {ranks_or_comm!r}"
            ) from None

    def size(self) -> int | None:
        """Returns the number of members, or None if the set has not been added."""
        return None if self.process_set_id is None else len(self.ranks or ())

    def rank(self) -> int | None:
        """Returns this process's rank in the set, or None if the set has not been added."""
        return None if self.process_set_id is None else context_of(self).rank

    def included(self) -> bool | None:
        """Returns whether this process is a member, or None if the ranks are not known yet."""
        return None if self.ranks is None else world().rank in self.ranks

    def __repr__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, "
            f"mpi_comm={self.mpi_comm})"
        )


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
_added: dict[int, ProcessSet] = {}


def world() -> Context:
    if global_process_set._context is None:
        raise ValueError("Horovod has not been initialized; call hvd.init() first")
    return global_process_set._context


def context_of(process_set: ProcessSet) -> Context:
    if context := process_set._context:
        return context
    rank = world().rank
    if process_set.process_set_id is None:
        raise ValueError(f"{process_set} has been removed, or was never given to add_process_set()")
    raise ValueError(f"rank {rank} is not a member of {process_set}")


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Makes a set usable, and returns it. All ranks must call this, with the same members."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    if process_set.ranks is None:
        raise NotImplementedError("only hvd.init() takes a process set made from a communicator")
    if any(process_set.ranks == other.ranks for other in (global_process_set, *_added.values())):
        raise ValueError(f"there already is a process set of the ranks {process_set.ranks}")
    try:
        process_set._context = world().subset(process_set.ranks)
    except UsageError:
        raise
    except Error as error:
        raise HorovodInternalError(error) from error
    process_set.process_set_id = min(set(range(1, len(_added) + 2)) - set(_added))
    _added[process_set.process_set_id] = process_set
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """All ranks must call this. Returns False for the global set, and for one that is not added."""
    if _added.pop(process_set.process_set_id or 0, None) is None:
        return False
    context, process_set._context, process_set.process_set_id = process_set._context, None, None
    if context is not None:
        context.close()
    return True


def open_sets(context: Context, comm: Any, process_sets: Iterable[ProcessSet]) -> None:
    global_process_set._context, global_process_set.mpi_comm = context, comm
    global_process_set.ranks = list(range(context.size))
    for process_set in process_sets:
        if process_set is global_process_set:
            continue
        if process_set.mpi_comm is None:
            add_process_set(process_set)
            continue
        if comm is None:
            raise NotImplementedError("a set made from a communicator needs hvd.init(comm=...)")
        # After a Split, one argument stands for a different set on each part of the ranks.
        own = sorted(process_set.mpi_comm.allgather(context.rank)) if process_set.mpi_comm else []
        process_set.ranks = own
        for ranks in sorted({tuple(ranks) for ranks in comm.allgather(own) if ranks}):
            add_process_set(process_set if list(ranks) == own else ranks)


def close_sets() -> None:
    context, global_process_set._context = world(), None
    for process_set in list(_added.values()):
        remove_process_set(process_set)
    context.close()
