"""What the torch.distributed back end and Horovod's API both need of PyTorch."""

import math
import os
from collections.abc import Callable
from typing import Any

import torch

from roundel.context import Context
from roundel.torch._diagnosis import record_if_asked
from roundel.work import Work

_OWN_WIDTH = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


def open_context(
    comm: Any = None, *, device: str | None = None, timeout: float | None = None
) -> Context:
    """Opens a context, and gives PyTorch this rank's GPU and its share of the cores.

    With a run folder or a timeline, the script's steps are recorded until the context closes.
    """
    if device is None:
        device = "auto" if torch.cuda.is_available() else "cpu"
    context = Context(comm, device=device, timeout=timeout)
    if context.gpu >= 0:
        torch.cuda.set_device(context.gpu)
    # Otherwise every rank of a node would start a thread for each of its cores.
    share = max(1, int(context.core_share))
    if "OMP_NUM_THREADS" not in os.environ and share < torch.get_num_threads():
        torch.set_num_threads(share)
    record_if_asked(context)
    return context


def wire_format(tensor: torch.Tensor, op: str) -> str:
    """Returns the compression under which a 16-bit tensor travels in 16 bits, as with NCCL."""
    return _OWN_WIDTH.get(tensor.dtype, "none") if op in ("sum", "average") else "none"


def allreduce_sparse(
    context: Context, tensor: torch.Tensor, op: str, name: str | None = None
) -> tuple[Work[Any], Callable[[], torch.Tensor]]:
    """Starts to reduce a COO tensor. Returns the work, and a function that waits for the result."""
    merged = tensor.detach().coalesce()
    sizes = merged.shape[: merged.sparse_dim()]
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    # The script may have made CUDA the default device.
    strides, limits = torch.tensor([steps, sizes], device="cpu")[:, :, None]
    rows = (merged.indices().cpu() * strides).sum(0).tolist()
    work = context.allreduce_sparse_async(rows, merged.values().contiguous(), op, name=name)

    def result() -> torch.Tensor:
        found, values = work.wait()
        indices = torch.tensor(found, dtype=torch.int64, device="cpu") // strides % limits
        return torch.sparse_coo_tensor(
            indices.to(values.device), values, merged.shape, check_invariants=False
        ).coalesce()

    return work, result
