"""Roundel as a back end of torch.distributed. Importing this registers the name "roundel"."""

import os
import traceback
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from roundel.context import Context
from roundel.errors import SettingError, UsageError
from roundel.torch._diagnosis import log
from roundel.torch._store import LazyStore
from roundel.torch._tensors import open_context
from roundel.torch.process_group import BACKEND, ProcessGroupRoundel

__all__ = ["ProcessGroupRoundel", "init_process_group", "log"]

_starting: list[Context] = []  # The context that init_process_group() has made for the world.
# PyTorch's C++ code calls back into these objects, but does not keep them alive.
_kept: list[object] = []


def _check_start(refused: list[str], timeout: object) -> None:
    """Names what is left over from a script's former way of starting."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if "torch.multiprocessing.spawn" in callers:
        raise SettingError(
            "torch.multiprocessing.spawn starts no MPI job, so each of its processes would train "
            "alone. Call the function directly, and start the script with mpirun."
        )
    if refused:
        raise UsageError(
            f"roundel.torch.init_process_group() takes only timeout= and device=. Remove "
            f"{', '.join(refused)}: Roundel is the back end, and mpirun or srun gives the ranks."
        )
    if not isinstance(timeout, timedelta | None):
        raise UsageError(f"timeout is {timeout!r}, but must be a datetime.timedelta")
    if dist.is_initialized():
        if dist.get_backend() == BACKEND:
            raise SettingError(
                f'torch.distributed already runs on "{BACKEND}". Call init_process_group() only '
                "once, or call torch.distributed.destroy_process_group() in between."
            )
        raise SettingError(
            f'torch.distributed already runs on "{dist.get_backend()}". Call '
            "roundel.torch.init_process_group() instead of its own init_process_group()."
        )


def init_process_group(
    *refused: object,
    timeout: timedelta | None = None,
    device: str | torch.device | None = None,
    **refused_by_name: object,
) -> Context:
    """Makes Roundel the default back end, in a job that mpirun or srun has started.

    It sets RANK, LOCAL_RANK, WORLD_SIZE and LOCAL_WORLD_SIZE as torchrun does, and selects this
    rank's GPU. `device` is "cpu" or "cuda"; by default GPUs are used if PyTorch sees any. `timeout`
    is how long to wait for a late rank. PyTorch's other arguments are refused. Returns the context
    of all ranks.
    """
    _check_start([*map(repr, refused), *(f"{name}=" for name in refused_by_name)], timeout)
    device = None if device is None else str(device)
    context = open_context(device=device, timeout=timeout.total_seconds() if timeout else None)
    os.environ.update(
        RANK=str(context.rank),
        LOCAL_RANK=str(context.local_rank),
        WORLD_SIZE=str(context.size),
        LOCAL_WORLD_SIZE=str(context.local_size),
    )
    if device == "cpu" or not torch.cuda.is_available():
        # Without this, Hugging Face's Trainer would train a separate model on each CPU rank.
        os.environ.setdefault("ACCELERATE_USE_CPU", "true")
    store = LazyStore(context)
    _kept.append(store)
    _starting[:] = [context]
    dist.init_process_group(BACKEND, store=store, rank=context.rank, world_size=context.size)
    return context


def _create_group(options: Any, _backend_options: Any) -> ProcessGroupRoundel:
    if options.global_ranks_in_group:
        world = dist.group.WORLD
        if not isinstance(world, ProcessGroupRoundel):
            raise SettingError(
                f'a group can use "{BACKEND}" only if the default group does. '
                "Start with roundel.torch.init_process_group()."
            )
        context = world.context.subset(options.global_ranks_in_group, by_members=True)
        assert context is not None
    else:
        # The script has called PyTorch's own init_process_group("roundel").
        context = _starting.pop() if _starting else open_context()
        if context.gpu >= 0:
            context.expect_subsets()
    if (context.rank, context.size) != (options.group_rank, options.group_size):
        raise SettingError(
            f"PyTorch takes this process for rank {options.group_rank} of {options.group_size}, "
            f"but to MPI it is rank {context.rank} of {context.size}. Start the job with mpirun or "
            "srun, and call roundel.torch.init_process_group()."
        )
    group = ProcessGroupRoundel(context)
    _kept.append(group)
    return group


def _register() -> None:
    dist.Backend.register_backend(BACKEND, _create_group, True, devices=["cpu", "cuda"])


_register()
