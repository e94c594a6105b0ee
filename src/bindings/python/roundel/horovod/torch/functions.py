"""Sends parameters, optimizer state and Python objects."""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from roundel.horovod import _pickling
from roundel.horovod.common.process_sets import ProcessSet, global_process_set, world
from roundel.horovod.torch._handles import submit, synchronize
from roundel.horovod.torch._operations import broadcast_many, part_name
from roundel.horovod.torch.mpi_ops import broadcast_, grouped_allgather, rank


def broadcast_parameters(params: Mapping[str, Tensor] | Iterable[Any], root_rank: int) -> None:
    """Gives every rank the root's values of a state dict, of (name, tensor) pairs or of tensors."""
    if isinstance(params, Tensor | str) or not isinstance(params, Iterable):
        raise ValueError(f"params is a {type(params).__name__}, not a state dict or a list")
    items = params.items() if isinstance(params, Mapping) else params
    named = [item if isinstance(item, tuple) else (None, item) for item in items]
    for name, tensor in named:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"the parameter {name!r} is a {type(tensor).__name__}, not a tensor")
    sent = [(name, tensor.contiguous()) for name, tensor in named]
    results = synchronize(submit(broadcast_many, world(), None, sent, root_rank))
    for (_, tensor), result in zip(named, results, strict=True):
        if result is not tensor:
            tensor.data.copy_(result.data)


@dataclasses.dataclass
class _Placeholder:
    """Stands for a tensor of the root's optimizer, so that the tensor need not be pickled."""

    shape: tuple[int, ...]
    dtype: Any
    is_cuda: bool
    sparse: Tensor | None  # A sparse tensor is pickled after all, since it cannot be broadcast.

    @classmethod
    def of(cls, tensor: Tensor) -> "_Placeholder":
        sparse = tensor.cpu() if tensor.is_sparse else None
        return cls(tuple(tensor.shape), tensor.dtype, tensor.is_cuda, sparse)

    def allocate(self, parameter: Tensor | None) -> Tensor:
        device = f"cuda:{world().gpu}" if self.is_cuda else "cpu"
        if self.sparse is not None:
            return self.sparse.to(device)
        if parameter is not None and parameter.shape == self.shape:
            # Fused optimizers need their moments to have the parameter's strides.
            return torch.empty_like(parameter, dtype=self.dtype, device=device)
        return torch.empty(self.shape, dtype=self.dtype, device=device)


def _replace(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Copies nested lists, tuples and dicts, with every value of one kind changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is dict:
        return {key: _replace(item, kind, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replace(item, kind, change) for item in value)
    return value


def _give_zero_gradients(parameters: list[Tensor], model: Any) -> None:
    """Horovod leaves an optimizer that has no state with gradients, and scripts may read them."""
    modules = [] if model is None else model.modules()
    tables = [m for m in modules if isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag)]
    sparse = {table.weight for table in tables if table.sparse}
    for parameter in parameters:
        if parameter.requires_grad and parameter.grad is None:
            zeros = torch.zeros_like(parameter)
            parameter.grad = zeros.to_sparse(1) if parameter in sparse else zeros


def broadcast_optimizer_state(optimizer: Any, root_rank: int, model: Any = None) -> None:
    """Gives every rank the root's moments, step counts and hyperparameters.

    The other ranks need not have any state yet. `model` tells which gradients are sparse.
    """
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError("the state of torch.optim.LBFGS cannot be broadcast")
    groups = optimizer.param_groups
    parameters = [parameter for group in groups for parameter in group["params"]]
    if not optimizer.state and not isinstance(optimizer, torch.optim.SparseAdam):
        _give_zero_gradients(parameters, model)
    counts = [len(group["params"]) for group in groups]

    def contents() -> list[dict[str, Any]]:
        options = [{key: group[key] for key in group if key != "params"} for group in groups]
        return options + [dict(optimizer.state.get(parameter, {})) for parameter in parameters]

    is_root = rank() == root_rank
    outline = (counts, _replace(contents(), Tensor, _Placeholder.of)) if is_root else None
    root_counts, entries = broadcast_object(outline, root_rank)
    if counts != root_counts:
        raise ValueError(
            f"the optimizer's groups have {counts} parameters on rank {rank()}, but {root_counts} "
            f"on rank {root_rank}"
        )
    if is_root:
        entries = contents()
    else:
        for index, parameter in enumerate([None] * len(groups) + parameters):
            optimizer.state.pop(parameter, None)
            allocate = functools.partial(_Placeholder.allocate, parameter=parameter)
            entries[index] = _replace(entries[index], _Placeholder, allocate)
            if parameter is None:
                groups[index].update(entries[index])
            elif entries[index]:
                optimizer.state[parameter] = entries[index]
    tensors: list[Tensor] = []
    _replace(entries, Tensor, tensors.append)
    dense = {f"optimizer.{index}": item for index, item in enumerate(tensors) if not item.is_sparse}
    broadcast_parameters(dense, root_rank)


def _to_bytes(value: object) -> Tensor:
    return torch.frombuffer(bytearray(_pickling.dumps(value)), dtype=torch.uint8)


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Returns the root's object, which must be picklable."""
    data = _to_bytes(obj) if rank() == root_rank else None
    length = torch.tensor(0 if data is None else len(data), device="cpu")
    broadcast_(length, root_rank, part_name(name, "length"), process_set)
    if data is not None:
        broadcast_(data, root_rank, name, process_set)
        return obj
    data = torch.empty(length.item(), dtype=torch.uint8, device="cpu")
    return pickle.loads(broadcast_(data, root_rank, name, process_set).numpy())


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    """Returns every rank's object, in rank order."""
    data = _to_bytes(obj)
    lengths, joined = grouped_allgather([torch.tensor([len(data)], device="cpu"), data], name)
    return [pickle.loads(part.numpy()) for part in joined.split(lengths.tolist())]
