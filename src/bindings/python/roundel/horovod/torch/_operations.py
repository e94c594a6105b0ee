"""Starts Horovod's operations on a context, and makes up for where the library's results differ.

The library leaves out a rank that has joined, where Horovod counts zeros for it or refuses the
operation. The library also scales only floats.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from roundel.context import Context
from roundel.errors import MismatchError, UsageError
from roundel.horovod.torch._handles import Combined, Operation
from roundel.torch._tensors import allreduce_sparse, wire_format

Average, Sum, Adasum, Min, Max, Product = range(6)
_REDUCTIONS = {
    Average: "sum",  # It is scaled afterwards, since the library would divide by fewer ranks.
    Sum: "sum",
    Adasum: "adasum",
    Min: "min",
    Max: "max",
    Product: "product",
}


def part_name(name: str | None, part: object) -> str | None:
    return f"{name}[{part}]" if name else None


def require_tensors(call: str, name: str | None, tensors: Sequence[Tensor]) -> None:
    """Checks all tensors before any is submitted, so that a refused call leaves nothing behind."""
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            problem = f"is a {type(tensor).__name__}, not a PyTorch tensor"
        elif tensor.layout is not torch.strided:
            problem = f"has the layout {tensor.layout}. Call to_dense() on it"
        elif not tensor.is_contiguous():
            problem = f"is not contiguous: its strides are {tensor.stride()}. Call contiguous()"
        elif call in ("allgather", "reducescatter", "alltoall") and tensor.dim() == 0:
            problem = "is a scalar, which has no rows. Call unsqueeze(0) on it"
        else:
            continue
        label = f'{call} "{name}"' if name else call
        raise UsageError(f"{label}: its tensor{f' {index}' * (len(tensors) > 1)} {problem}")


def _find_joined(context: Context, name: str | None) -> Operation:
    """Starts a small operation whose result lists the ranks that have joined."""
    present = numpy.zeros(context.size, "uint8")
    present[context.rank] = 1
    work = context.allreduce_async(present, "max", name=part_name(name, "ranks"))
    return Combined([work], lambda _: [] if present.all() else (present == 0).nonzero()[0].tolist())


def _needing_every_rank(
    context: Context,
    call: str,
    name: str | None,
    parts: list[Operation],
    finish: Callable[[list[Any]], Any],
) -> Operation:
    def check(results: list[Any]) -> Any:
        if joined := results.pop():
            label = f'{call} "{name}"' if name else call
            ranks = f"rank{'s' * (len(joined) > 1)} {', '.join(map(str, joined))}"
            raise MismatchError(
                f"{label} cannot run without {ranks}, which joined. Submit it before or after the "
                "join."
            )
        return finish(results)

    return Combined([*parts, _find_joined(context, name)], check)


def first(results: list[Any]) -> Any:
    return results[0]


def _scale(tensor: Tensor, factor: float, divisor: int = 1) -> Tensor:
    """Scales in place. Integers are scaled as doubles, and then rounded towards zero."""
    if factor != 1:
        tensor.data.copy_(tensor.data.double() * factor / divisor)
    elif divisor != 1:
        tensor.data.div_(divisor, rounding_mode="trunc")
    return tensor


def _reduction(op: int, tensor: Tensor) -> str:
    if op not in _REDUCTIONS:
        raise UsageError(f"op is {op!r}, but must be hvd.Average, Sum, Adasum, Min, Max or Product")
    # The library refuses an average of booleans, and says what to use instead.
    return "average" if op == Average and tensor.dtype is torch.bool else _REDUCTIONS[op]


def allreduce(
    context: Context,
    name: str | None,
    tensor: Tensor,
    in_place: bool,
    op: int,
    pre: float,
    post: float,
) -> Operation:
    if op in (Average, Sum) and isinstance(tensor, Tensor) and tensor.is_floating_point():
        # Nearly all calls are of this kind, so it takes no detour.
        return context.allreduce_async(
            tensor,
            out=None if in_place else torch.empty_like(tensor),
            name=name,
            prescale=pre,
            postscale=post / context.size if op == Average else post,
            compression=wire_format(tensor, "sum"),
        )
    return Combined([grouped_allreduce(context, name, [tensor], in_place, op, pre, post)], _only)


def _only(results: list[Any]) -> Any:
    return results[0][0]


def grouped_allreduce(
    context: Context,
    name: str | None,
    tensors: Sequence[Tensor],
    in_place: bool,
    op: int,
    pre: float,
    post: float,
) -> Operation:
    require_tensors("allreduce", name, tensors)
    outputs = [tensor if in_place else tensor.detach().clone() for tensor in tensors]
    divisor = context.size if op == Average else 1
    zeros_matter = op in (Min, Max, Product)
    # One operation of the library takes one type, in one kind of memory.
    kinds: dict[tuple[Any, bool], list[Tensor]] = {}
    for output in outputs:
        kinds.setdefault((output.dtype, output.is_cuda), []).append(output)
    parts: list[Operation] = []
    scaled_here: list[Tensor] = []
    for index, alike in enumerate(kinds.values()):
        reduction = _reduction(op, alike[0])
        options: dict[str, Any] = {"name": part_name(name, index) if index else name}
        if alike[0].is_floating_point() and not zeros_matter:
            compression = wire_format(alike[0], reduction)
            options.update(prescale=pre, postscale=post / divisor, compression=compression)
        else:
            scaled_here += [_scale(output, pre) for output in alike]
        parts.append(context.allreduce_group_async(alike, reduction, **options))
    if zeros_matter:
        parts.append(_find_joined(context, name))

    def finish(results: list[Any]) -> list[Tensor]:
        for output in scaled_here:
            if zeros_matter and results[-1]:
                combine = {Min: torch.minimum, Max: torch.maximum, Product: torch.mul}[op]
                combine(output.data, output.new_zeros(()), out=output.data)
            _scale(output, post, divisor)
        return outputs

    return Combined(parts, finish)


def sparse_allreduce(context: Context, name: str | None, tensor: Tensor, op: int) -> Operation:
    if not isinstance(tensor, Tensor) or not tensor.is_sparse:
        raise UsageError(f'sparse allreduce "{name}": its tensor is not a sparse COO tensor')
    if op not in (Average, Sum):
        raise UsageError(f'sparse allreduce "{name}": its op must be hvd.Average or hvd.Sum')
    work, result = allreduce_sparse(context, tensor, "sum", name)
    return Combined([work], lambda _: result() / context.size if op == Average else result())


def _names(name: str | None, count: int) -> list[str | None]:
    return [name] if count == 1 else [part_name(name, index) for index in range(count)]


def allgather(
    context: Context, name: str | None, tensors: Sequence[Tensor], pack: Callable[[list[Any]], Any]
) -> Operation:
    require_tensors("allgather", name, tensors)
    pairs = zip(tensors, _names(name, len(tensors)), strict=True)
    parts: list[Operation] = [context.allgather_async(tensor, name=own) for tensor, own in pairs]
    return _needing_every_rank(context, "allgather", name, parts, pack)


def broadcast(
    context: Context, name: str | None, tensor: Tensor, in_place: bool, root: int
) -> Operation:
    require_tensors("broadcast", name, [tensor])
    work = context.broadcast_async(tensor if in_place else tensor.detach().clone(), root, name=name)
    return _needing_every_rank(context, "broadcast", name, [work], first)


def broadcast_many(
    context: Context, name: str | None, named: Sequence[tuple[str | None, Tensor]], root: int
) -> Operation:
    parts: list[Operation] = [context.broadcast_async(item, root, name=own) for own, item in named]
    return _needing_every_rank(context, "broadcast", name, parts, list)


def reducescatter(
    context: Context,
    name: str | None,
    tensors: Sequence[Tensor],
    op: int,
    pre: float,
    post: float,
    pack: Callable[[list[Any]], Any],
) -> Operation:
    require_tensors("reducescatter", name, tensors)
    if op == Adasum:
        raise UsageError("reducescatter cannot use hvd.Adasum, which needs whole tensors")
    divisor = context.size if op == Average else 1
    parts: list[Operation] = []
    for tensor, own in zip(tensors, _names(name, len(tensors)), strict=True):
        reduction = _reduction(op, tensor)
        options: dict[str, Any] = {}
        if tensor.is_floating_point():
            compression = wire_format(tensor, reduction)
            options.update(prescale=pre, postscale=post / divisor, compression=compression)
        elif pre != 1:
            tensor = _scale(tensor.clone(), pre)
        # With an output of PyTorch's, the result comes from its caching allocator.
        rows = (len(tensor) + context.size - 1 - context.rank) // context.size
        out = tensor.new_empty((rows, *tensor.shape[1:]))
        parts.append(context.reduce_scatter_async(tensor, reduction, out=out, name=own, **options))

    def finish(shares: list[Tensor]) -> Any:
        return pack([s if s.is_floating_point() else _scale(s, post, divisor) for s in shares])

    return _needing_every_rank(context, "reducescatter", name, parts, finish)


def alltoall(context: Context, name: str | None, tensor: Tensor, splits: Any) -> Operation:
    require_tensors("alltoall", name, [tensor])
    device, counts = "cpu", None
    if isinstance(splits, Tensor):
        device, splits = splits.device, splits.tolist()
    if splits is not None:
        try:
            counts = [operator.index(count) for count in splits] or None
        except TypeError:
            raise UsageError(f"alltoall: its splits must be integers, not {splits!r}") from None
    if counts:
        tensor = tensor[: sum(counts)]  # Horovod lets the splits leave out the last rows.
    work = context.alltoall_async(tensor, counts, name=name)
    return Combined(
        [work], lambda rows: (rows[0], torch.tensor(work.splits, dtype=torch.int32, device=device))
    )


def barrier(context: Context, name: str | None) -> Operation:
    return context.barrier_async(name=name)
